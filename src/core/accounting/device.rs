//! The account of one whole GPU or MIG instance.

use super::busy::BusyClock;
use super::coverage::{Coverage, Evidence};
use super::sharing::{Parts, Settlement, Sharing, Situation, matters_to_jobs};
use super::span::{Span, Timeline};
use super::users::Users;
use crate::core::Tracing;
use crate::model::*;
use crate::tuning::samples::MOST_BYTES;
use crate::tuning::sharing::{MEMORY_NOISE, SHORTEST_UNREAD, STRETCHES_KEPT};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// What one reading of a device means for its jobs.
pub struct Step {
    pub at: BootTime,
    /// The time since the reading before.
    pub elapsed: Duration,
    /// How much time this reading has measured.
    pub measured: Duration,
    /// The device's memory, if it could be read, and what no process accounted for before.
    pub used_bytes: Option<u64>,
    pub unlisted_bytes_before: Option<u64>,
    /// The time that could now be shared out, if any.
    pub settlement: Option<Settlement>,
    /// Whether it shows work or memory that may be any job's.
    pub has_unknown_use: bool,
}

/// The figures since the last report.
#[derive(Default)]
struct Interval {
    span: Span,
    peak_bytes: Option<u64>,
    shared_out: Duration,
    users: BTreeMap<Whose, UserInterval>,
}

#[derive(Default)]
struct UserInterval {
    slot: Option<String>,
    busy: Duration,
    /// Whether some of its work could not be told from a neighbour's.
    mixed: bool,
    peak_bytes: Option<u64>,
}

pub struct Device {
    /// Its UUID, then those of any other compute instances that share its hardware.
    pub ids: Vec<DeviceId>,
    pub busy: BusyClock,
    pub users: Users,
    pub sharing: Sharing,
    pub coverage: Coverage,
    evidence: Evidence,
    /// Earlier stretches of `Coverage::Measured`.
    pub measured_before: VecDeque<(BootTime, BootTime)>,
    pub read_at: Option<BootTime>,
    /// The last figure that could be read.
    memory: Option<Memory>,
    /// Why the last reading lacks a figure.
    usage_fault: Option<Fault>,
    memory_fault: Option<Fault>,
    /// The processes that an earlier monitor last saw on the card, until the first reading.
    pids_before_restart: Vec<u32>,
    /// An earlier monitor may have reported the device's busy time up to here.
    reports_from: BootTime,
    interval: Interval,
    /// Busy time that no report has had yet, and when a report last had any.
    unreported: Duration,
    reported_at: BootTime,
    reported_total: Option<Duration>,
}

impl Device {
    pub fn new(ids: Vec<DeviceId>, since: BootTime) -> Self {
        Self {
            ids,
            busy: BusyClock::new(since),
            users: Users::default(),
            sharing: Sharing::default(),
            coverage: Coverage::default(),
            evidence: Evidence::default(),
            measured_before: VecDeque::new(),
            read_at: None,
            memory: None,
            usage_fault: None,
            memory_fault: None,
            pids_before_restart: Vec::new(),
            reports_from: BootTime::BOOT,
            interval: Interval::default(),
            unreported: Duration::ZERO,
            reported_at: since,
            reported_total: None,
        }
    }

    /// A device that an earlier monitor last read at `read_at`. The sample ring usually still
    /// covers the time since, so that its jobs lose nothing to the restart.
    pub fn resumed(ids: Vec<DeviceId>, read_at: BootTime, pids: Vec<u32>, now: BootTime) -> Self {
        Self {
            busy: BusyClock::new(read_at),
            read_at: Some(read_at),
            pids_before_restart: pids,
            reports_from: now,
            ..Self::new(ids, now)
        }
    }

    pub fn last_pids(&self) -> impl Iterator<Item = u32> {
        self.users.pids().chain(self.pids_before_restart.iter().copied())
    }

    pub fn id(&self) -> &DeviceId {
        &self.ids[0]
    }

    pub fn is_shared_by_a_job(&self) -> bool {
        self.users.count() > 1 && matters_to_jobs(self.users.all())
    }

    /// The instances of one card weigh by their size in the split of its energy.
    pub fn size(&self) -> f64 {
        self.memory.map_or(1.0, |memory| memory.total.max(1) as f64)
    }

    pub fn read(
        &mut self,
        at: BootTime,
        reading: DeviceReading,
        owners: &BTreeMap<u32, Whose>,
        list_users: bool,
    ) -> Step {
        let elapsed = self.read_at.replace(at).map_or(Duration::ZERO, |last| at.since(last));
        let unlisted_bytes_before = self.unlisted_bytes();
        self.ids = reading.ids;
        let timeline = match &reading.activity {
            Ok(activity) => self.busy.advance(at, activity),
            Err(_) => Timeline::default(),
        };
        self.usage_fault = reading.activity.err();
        let span = timeline.total();
        let to_report = timeline.after(self.reports_from);
        self.interval.span += to_report;
        self.unreported += to_report.busy;

        if let Some(list) = reading.processes {
            self.users.relist(at, list.as_deref().unwrap_or_default(), owners);
            self.evidence.list_fault = list.err();
        }
        self.update_coverage(at, elapsed, span);
        let memory = self.checked(reading.memory);
        let used_bytes = memory.as_ref().ok().map(|memory| memory.used);
        self.memory = memory.as_ref().ok().copied().or(self.memory);
        self.memory_fault = memory.err();
        self.interval.peak_bytes = self.interval.peak_bytes.max(used_bytes);

        // The work since the restart may be that of a process which has gone meanwhile.
        let pids_before = std::mem::take(&mut self.pids_before_restart);
        let left_unseen = pids_before.iter().any(|pid| !self.users.by_pid().contains_key(pid));
        let situation = Situation {
            users: &self.users,
            weights: reading.weights,
            lacks_processes: self.coverage.lacks_processes() || left_unseen,
            just_vacated: self.users.count() == 0 && at < self.users.changed_at + self.busy.period,
            list_users,
        };
        let settlement = self.sharing.settle(timeline, situation);
        let has_unknown_use = self.coverage.lacks_processes()
            || self.users.all().any(Whose::is_unknown)
            || settlement.as_ref().is_some_and(Settlement::is_unclaimed)
            || (self.users.count() == 0
                && used_bytes > unlisted_bytes_before.map(|before| before + MEMORY_NOISE));
        let measured = span.known;
        Step {
            at,
            elapsed,
            measured,
            used_bytes,
            unlisted_bytes_before,
            settlement,
            has_unknown_use,
        }
    }

    fn update_coverage(&mut self, at: BootTime, elapsed: Duration, span: Span) {
        let unbroken_since = match self.coverage {
            Coverage::Measured { since } if elapsed <= span.known + SHORTEST_UNREAD => Some(since),
            _ => None,
        };
        let next = match self.evidence.weigh(at, &self.users, span) {
            Some(why) => Coverage::Untraceable(why),
            None if self.usage_fault.is_some() => Coverage::Interrupted,
            None => Coverage::Measured { since: unbroken_since.unwrap_or(at - span.known) },
        };
        let before = std::mem::replace(&mut self.coverage, next);
        if let (Coverage::Measured { since }, true) = (&before, before != self.coverage) {
            self.measured_before.push_back((*since, at - elapsed));
            if self.measured_before.len() > STRETCHES_KEPT {
                self.measured_before.pop_front();
            }
        }
    }

    /// The stretches in which every process on the device was seen and traced, oldest first.
    pub fn measured_stretches(&self) -> impl Iterator<Item = (BootTime, BootTime)> {
        let present = match self.coverage {
            Coverage::Measured { since } => self.read_at.map(|until| (since, until)),
            _ => None,
        };
        self.measured_before.iter().copied().chain(present)
    }

    /// With unified memory there is no device figure, and the processes' sum stands in.
    fn checked(&self, memory: Probe<Memory>) -> Probe<Memory> {
        let fault = match memory {
            Ok(Memory { total: 0, .. }) => Fault::new(FaultKind::Unsupported, "no memory total"),
            Ok(memory) if memory.used <= memory.total && memory.total <= MOST_BYTES => {
                return Ok(memory);
            }
            Ok(_) => {
                return Err(Fault::new(FaultKind::Other, "the driver gave an impossible figure"));
            }
            Err(fault) if fault.kind == FaultKind::Unsupported => fault,
            Err(fault) => return Err(fault),
        };
        let sum = self.users.memory_of(|_| true).filter(|_| !self.coverage.lacks_processes());
        let used = sum.filter(|sum| *sum <= MOST_BYTES).ok_or(fault)?;
        Ok(Memory { used, total: 0, source: Source::Processes })
    }

    /// The memory in use that is listed for no process.
    pub fn unlisted_bytes(&self) -> Option<u64> {
        Some(self.memory?.used.saturating_sub(self.users.memory_of(|_| true)?))
    }

    /// Each user's memory. One that has been alone for a while also answers for what is listed for
    /// no process, such as managed memory.
    pub fn memory_by_user(&self, step: &Step) -> impl Iterator<Item = (&Whose, Option<u64>)> {
        let total = self.memory.map(|memory| memory.total).filter(|total| *total > 0);
        let possible = move |bytes: &u64| *bytes <= total.unwrap_or(MOST_BYTES);
        let alone = self.users.count() == 1 && self.users.are_settled(step.at);
        let whole = step.used_bytes.filter(|_| alone);
        let users = self.users.with_memory();
        users.map(move |(whose, listed)| (whose, listed.filter(possible).max(whole)))
    }

    /// Adds a reading to the interval's list of users.
    pub fn list_users(&mut self, step: &Step, slot_of: impl Fn(JobKey) -> Option<String>) {
        let mut users = std::mem::take(&mut self.interval.users);
        for (whose, bytes) in self.memory_by_user(step) {
            let user = users.entry(whose.clone()).or_default();
            user.slot = user.slot.take().or_else(|| slot_of(whose.job()?));
            user.peak_bytes = user.peak_bytes.max(bytes);
        }
        if let Some(settlement) = &step.settlement {
            self.interval.shared_out += settlement.timeline.total().known;
            for (whose, busy) in settlement.charges() {
                let Some(user) = users.get_mut(whose) else { continue };
                user.busy += busy;
                user.mixed |= matches!(settlement.parts, Parts::Together(_));
            }
        }
        self.interval.users = users;
    }

    /// Whether the present interval has a usage figure, or will not get one.
    pub fn is_measured(&self) -> bool {
        !self.interval.span.known.is_zero() || self.usage_fault.is_some()
    }

    pub fn has_figures_after(&self, instant: BootTime) -> bool {
        self.read_at > Some(instant) && self.is_measured()
    }

    /// Samples trail the host, so an interval can gather more busy time than its length. The
    /// excess is kept for the next report.
    fn reportable(&self, now: BootTime) -> Option<Duration> {
        self.interval.span.fraction().map(|_| self.unreported.min(now.since(self.reported_at)))
    }

    pub fn end_interval(&mut self, now: BootTime) {
        if let Some(busy) = self.reportable(now) {
            self.unreported -= busy;
            self.reported_at = now;
            *self.reported_total.get_or_insert_default() += busy;
        }
        self.interval = Interval::default();
    }

    /// The interval's figures. What concerns the whole card is left for the caller to fill in.
    pub fn report(&self, card: &DeviceId, now: BootTime, tracing: Tracing) -> DeviceReport {
        let (usage, peak) = (self.interval.span.fraction(), self.interval.peak_bytes);
        let busy_seconds = self.reportable(now).map(|busy| busy.as_secs_f64());
        let untraceable = tracing.why_not().or(match &self.coverage {
            Coverage::Untraceable(why) => Some(why.text()),
            _ => None,
        });
        let missing = [
            ("usage", self.usage_fault.as_ref().filter(|_| usage.is_none()).map(Fault::to_string)),
            ("memory", self.memory_fault.as_ref().filter(|_| peak.is_none()).map(Fault::to_string)),
            ("attribution", untraceable.map(str::to_owned)),
        ];
        DeviceReport {
            id: self.id().short().to_owned(),
            uuid: self.id().clone(),
            aliases: self.ids[1..].to_vec(),
            card_uuid: card.clone(),
            cuda_ordinal: None,
            name: String::new(),
            state: DeviceState::Unknown,
            reason: None,
            usage,
            busy_seconds,
            busy_seconds_total: sum_known([
                self.reported_total.map(|total| total.as_secs_f64()),
                busy_seconds,
            ]),
            usage_source: usage.and(self.busy.source),
            memory_mib: peak.map(mib),
            memory_total_mib: self.memory.map(|memory| mib(memory.total)).filter(|mib| *mib > 0),
            memory_source: peak.and(self.memory).map(|memory| memory.source),
            power: PowerReport::default(),
            attribution: match (untraceable, self.read_at) {
                (None, Some(_)) => Attribution::Job,
                _ => Attribution::Device,
            },
            missing: missing.into_iter().filter_map(|(figure, why)| Some((figure, why?))).collect(),
            users: self.interval.users.iter().map(|user| self.user_report(user)).collect(),
        }
    }

    fn user_report(&self, (whose, user): (&Whose, &UserInterval)) -> UserReport {
        let usage = Span { known: self.interval.shared_out, busy: user.busy }.fraction();
        let (pid, command) = match whose {
            Whose::Job(_) => (None, None),
            Whose::SomeoneElse { pid, name } => (Some(*pid), Some(name.to_string())),
            Whose::Unknown { pid, .. } => (Some(*pid), None),
        };
        UserReport {
            slot: user.slot.clone(),
            pid,
            command,
            usage: usage.filter(|_| !user.mixed),
            memory_mib: user.peak_bytes.map(mib),
        }
    }
}
