//! Whether a card is sick, and its power limits.
//!
//! A sick card stays sick until there is evidence that it has healed. A query that fails is no
//! evidence, and neither is a new worker or a new monitor.

use crate::model::*;
use crate::tuning::samples::MOST_WATTS;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

/// At a timeout of its firmware the driver gives this Xid. R565 to R590 also declare the GPU
/// unavailable, and then carry on. They ask for a reset only after three timeouts in a row.
const TIMEOUT_XID: u64 = 119;
/// A card has got over a timeout once it has been read for this long, and has asked for no recovery.
const TIMEOUT_IS_OVER_AFTER: Duration = Duration::from_secs(300);

/// All that is known of a card's troubles. It is kept in the state file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PastErrors {
    /// This and the next are events, which the driver tells once. A reset ends them, and time ends
    /// those of a timeout.
    xid: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    unavailable: bool,
    #[serde(skip_serializing_if = "is_default")]
    answers: Answers,
    /// Why the last try to read the card failed. Only a reading ends it.
    #[serde(skip_serializing_if = "is_default")]
    pub read_fault: Option<Fault>,
    /// The energy counter, which starts over when the driver is reloaded, and when it was read.
    millijoules: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    counted_at: BootTime,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The driver's last answer to each question about the card's health.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Answers {
    wants_recovery: bool,
    recovery: Option<Recovery>,
    /// The calls that have answered that the card needs a reset.
    refusing_calls: BTreeSet<String>,
    memory_repair: MemoryRepair,
    memory_errors: u64,
    /// How many of those errors are known to have harmed only the process that met them.
    contained_errors: u64,
}

#[derive(Default)]
pub struct CardHealth {
    pub past: PastErrors,
    latest: Option<Health>,
    /// Whether there is a sign of a reset, which the driver's next answers may still disprove.
    may_be_reset: bool,
    /// For how many more readings the count may yet show a contained error that was announced.
    expects_contained_error: u8,
    /// A low reading of the energy counter, until the next shows whether it was a glitch.
    counter_fell_to: Option<u64>,
    /// Since then every reading has been good, and the driver has said that no recovery is needed.
    sound_since: Option<BootTime>,
}

impl CardHealth {
    pub fn event(&mut self, event: HardwareEvent) {
        match event {
            HardwareEvent::Xid(TIMEOUT_XID) => _ = self.past.xid.get_or_insert(TIMEOUT_XID),
            HardwareEvent::Xid(xid) => self.past.xid = Some(xid),
            HardwareEvent::Unavailable => self.past.unavailable = true,
            HardwareEvent::ContainedError => return self.expects_contained_error = 2,
            HardwareEvent::Xids { .. } => return,
        }
        // A reset from before this event cannot have cured it.
        (self.may_be_reset, self.counter_fell_to, self.sound_since) = (false, None, None);
    }

    /// The admin may have reset the card, which some drivers show in no way.
    pub fn expect_reset(&mut self) {
        self.may_be_reset = true;
    }

    pub fn read(&mut self, reading: &CardReading) {
        if self.past.read_fault.take().is_some() {
            self.sound_since = None;
        }
        if let Some(counter) = reading.power.and_then(|power| power.millijoules) {
            self.may_be_reset |= self.counter_has_restarted(reading.at, counter);
        }
        match &reading.health {
            Some(health) => {
                self.take_answers(health);
                self.outlast_timeout(health, reading.at);
                self.latest = Some(health.clone());
            }
            // A back end that knows nothing of health cannot disprove a reset.
            None if self.may_be_reset && self.latest.is_none() => {
                self.take_answers(&Health::default());
            }
            None => {}
        }
    }

    fn take_answers(&mut self, health: &Health) {
        let answers = &mut self.past.answers;
        let was_reset = std::mem::take(&mut self.may_be_reset)
            || (answers.wants_recovery && health.wants_recovery == Some(false))
            || (answers.memory_errors > 0 && health.memory_errors == Some(0))
            || (answers.memory_repair != MemoryRepair::None
                && health.memory_repair == Some(MemoryRepair::None));
        // A reset that turns ECC off or MIG on ends a query for good. Its last answer must not
        // stand for ever.
        if was_reset && !health.has_failed_query {
            *answers = Answers {
                refusing_calls: std::mem::take(&mut answers.refusing_calls),
                memory_errors: health.memory_errors.map_or(0, |_| answers.memory_errors),
                contained_errors: answers.contained_errors,
                ..Answers::default()
            };
        }
        answers.update(health, &mut self.expects_contained_error);
        if was_reset && answers.complaint().is_none() {
            (self.past.xid, self.past.unavailable) = (None, false);
        }
    }

    fn outlast_timeout(&mut self, health: &Health, at: BootTime) {
        let is_sound = health.wants_recovery == Some(false)
            && !health.has_failed_query
            && self.past.answers.complaint().is_none();
        self.sound_since = self.sound_since.or(Some(at)).filter(|_| is_sound);
        if self.sound_since.is_some_and(|since| at.since(since) >= TIMEOUT_IS_OVER_AFTER) {
            self.past.xid.take_if(|xid| *xid == TIMEOUT_XID);
            self.past.unavailable = false;
        }
    }

    /// Counters have glitches both ways. One that has restarted falls to no more than the card can
    /// have drawn since the last reading, and then rises from there.
    fn counter_has_restarted(&mut self, at: BootTime, counter: u64) -> bool {
        let most_millijoules = 1e3 * MOST_WATTS * at.since(self.past.counted_at).as_secs_f64();
        let is_low = Some(counter) < self.past.millijoules && counter as f64 <= most_millijoules;
        let fell_to = std::mem::replace(&mut self.counter_fell_to, is_low.then_some(counter));
        let has_restarted = is_low && fell_to.is_some_and(|first| first < counter);
        if has_restarted || !is_low {
            (self.past.millijoules, self.past.counted_at) = (Some(counter), at);
            self.counter_fell_to = None;
        }
        has_restarted
    }

    pub fn is_sick(&self) -> bool {
        self.past.read_fault.is_some() || self.past.need_of_reset().is_some()
    }

    /// What an admin should know, although the card is fit for work.
    pub fn remark(&self) -> Option<String> {
        let errors = self.past.answers.memory_errors;
        (errors > 0 && !self.is_sick())
            .then(|| format!("{errors} uncorrectable ECC errors were contained"))
    }

    /// The count of uncorrectable memory errors, if the driver gave it when it was last asked.
    pub fn memory_errors(&self) -> Option<u64> {
        self.latest.as_ref()?.memory_errors
    }

    /// The power limit and its default, in watts.
    pub fn limits(&self) -> [Option<f64>; 2] {
        let Some(health) = &self.latest else { return [None; 2] };
        [health.limit_milliwatts, health.default_limit_milliwatts].map(|mw| {
            mw.filter(|mw| (1_000..=10_000_000).contains(mw)).map(|mw| f64::from(mw) / 1e3)
        })
    }
}

impl PastErrors {
    /// Whether a monitor that lacked this record would judge the card wrongly.
    pub fn is_needed_later(&self) -> bool {
        self.need_of_reset().is_some() || self.answers.contained_errors > 0
    }

    pub fn need_of_reset(&self) -> Option<Fault> {
        let event = match self.xid {
            Some(xid) => Some(format!("hardware error Xid {xid}")),
            None => self.unavailable.then(|| "the driver has declared it unavailable".to_owned()),
        };
        let text = [event, self.answers.complaint()].into_iter().flatten();
        let kind = match self.answers.recovery {
            Some(Recovery::Reboot) => FaultKind::NeedsReboot,
            Some(Recovery::DrainPeers) => FaultKind::NeedsDrain,
            _ => FaultKind::NeedsReset,
        };
        Some(Fault::new(kind, text.reduce(|a, b| format!("{a}, and {b}"))?))
    }
}

impl Answers {
    fn update(&mut self, health: &Health, expects_contained_error: &mut u8) {
        if let Some(wants_recovery) = health.wants_recovery {
            (self.wants_recovery, self.recovery) = (wants_recovery, health.recovery);
        }
        self.memory_repair = health.memory_repair.unwrap_or(self.memory_repair);
        // A call that now fails in another way has taken nothing back. But some always fail, so one
        // that works again speaks for the others.
        if !self.refusing_calls.iter().all(|call| health.failed_calls.contains_key(call)) {
            self.refusing_calls.clear();
        }
        let refusing = health.failed_calls.iter().filter(|call| *call.1 == FaultKind::NeedsReset);
        self.refusing_calls.extend(refusing.map(|(call, _)| call.clone()));

        // The count does not tell a contained error from one that is not. The driver does: by
        // asking for no recovery in spite of it, or by an event, which covers no earlier error.
        if let Some(errors) = health.memory_errors {
            let was_announced =
                errors > self.memory_errors && std::mem::take(expects_contained_error) > 0;
            *expects_contained_error = expects_contained_error.saturating_sub(1);
            if health.wants_recovery == Some(false)
                || (was_announced && self.memory_errors == self.contained_errors)
            {
                self.contained_errors = errors;
            }
            self.memory_errors = errors;
        }
        self.contained_errors = self.contained_errors.min(self.memory_errors);
    }

    /// The gravest thing that the driver says is wrong.
    fn complaint(&self) -> Option<String> {
        let text = match (self.memory_repair, self.refusing_calls.first()) {
            (MemoryRepair::RemapFailed, _) => {
                "a bad memory row could not be remapped, which calls for repair"
            }
            (MemoryRepair::RetirementFailed, _) => "a bad memory page could not be retired",
            _ if self.wants_recovery => match self.recovery {
                Some(Recovery::Reset) => "the driver asks for a reset",
                Some(Recovery::Reboot) => "the driver asks for a reboot of the node",
                Some(Recovery::DrainPeers) => "the driver asks for an end to peer-to-peer traffic",
                Some(Recovery::DrainAndReset) => "the driver asks for a drain and then a reset",
                None => "the driver asks for a recovery action",
            },
            (_, Some(call)) => return Some(format!("{call}: the GPU needs a reset")),
            (MemoryRepair::RemapPending, _) => "a bad memory row waits to be remapped by a reset",
            (MemoryRepair::RetirementPending, _) => {
                "a bad memory page waits to be retired by a reset or a reboot"
            }
            _ if self.memory_errors > self.contained_errors => {
                return Some(format!("{} uncorrectable ECC errors", self.memory_errors));
            }
            _ => return None,
        };
        Some(text.to_owned())
    }
}
