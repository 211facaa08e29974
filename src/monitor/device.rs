//! The account of one whole GPU or MIG instance.

use super::Settings;
use super::busy::{BusyClock, Span};
use super::energy::{Meter, PRESENCE};
use super::ledger::Ledger;
use super::sharing::Sharing;
use crate::model::*;
use std::collections::{BTreeMap, VecDeque};

/// After a longer hole in the readings, a job may have used the device unseen.
const FORGIVEN_GAP: Seconds = 15.0;
/// The same across a restart of the monitor, whose saved state is not the very latest.
const FORGIVEN_RESTART: Seconds = 60.0;
const MOST_STRETCHES: usize = 32;
/// How long a device stays under suspicion after it had processes that could not be traced.
const SUSPICION: Seconds = 86_400.0;
/// No device has this much memory.
const MOST_BYTES: u64 = 1 << 46;

/// What one reading needs besides the device itself.
pub struct Books<'a> {
    pub at: Seconds,
    pub settings: &'a Settings,
    pub ledger: &'a mut Ledger,
    pub energy: &'a mut Meter,
    pub owner_of: &'a mut dyn FnMut(u32) -> Owner,
}

#[derive(Default)]
struct Interval {
    span: Span,
    peak: Option<u64>,
    /// The time shared out, and each owner's busy seconds and peak in it.
    settled: Seconds,
    users: BTreeMap<Owner, (Option<Seconds>, Option<u64>)>,
}

pub struct Device {
    pub ids: Vec<String>,
    pub clock: BusyClock,
    pub sharing: Sharing,
    /// The first and last instants of the present watch for jobs.
    pub watch: Option<(Seconds, Seconds)>,
    /// Since when this monitor has seen every process on the device, and earlier such stretches.
    seen_since: Seconds,
    seen_before: VecDeque<(Seconds, Seconds)>,
    pub read_at: Option<Seconds>,
    interval: Interval,
    /// Busy seconds not yet reported, and since when they have been gathering.
    unreported: Seconds,
    reported_at: Seconds,
    busy_total: Option<Seconds>,
    memory: Option<Memory>,
    missing: BTreeMap<&'static str, String>,
    last_blind: Option<Seconds>,
}

impl Device {
    pub fn new(ids: Vec<String>, since: Seconds) -> Self {
        Self {
            ids,
            clock: BusyClock::new(since),
            sharing: Sharing::default(),
            watch: None,
            seen_since: 0.0,
            seen_before: VecDeque::new(),
            read_at: None,
            interval: Interval::default(),
            unreported: 0.0,
            reported_at: since,
            busy_total: None,
            memory: None,
            missing: BTreeMap::new(),
            last_blind: None,
        }
    }

    pub fn read(&mut self, reading: DeviceReading, books: &mut Books) {
        let at = books.at;
        let first = self.read_at.is_none();
        let elapsed = self.read_at.replace(at).map_or(0.0, |last| (at - last).max(0.0));
        self.ids = reading.ids;
        self.missing.clear();
        let span = match reading.activity {
            Ok(activity) => self.clock.advance(at, &activity),
            Err(fault) => {
                self.missing.insert("usage", fault.text);
                Span::default()
            }
        };
        self.interval.span += span;
        self.unreported += span.busy;

        if let Some(list) = reading.processes {
            self.sharing.relist(list, books.owner_of);
        }
        // Where the time not yet shared out begins.
        let unsettled = self.clock.reached(at) - span.known - self.sharing.pending.known;
        let settlement = self.sharing.settle(span, reading.weights);
        self.keep_watch(at, first);
        let memory = self.checked(reading.memory);
        let memory = memory.map_err(|fault| self.missing.insert("memory", fault.text)).ok();
        self.memory = memory.or(self.memory);
        self.interval.peak = self.interval.peak.max(memory.map(|memory| memory.used));

        // The instances of one card weigh by their size.
        let size = self.memory.map_or(1.0, |memory| memory.total.max(1) as f64);
        let most = self.memory.map(|m| m.total).filter(|total| *total > 0).unwrap_or(MOST_BYTES);
        let sole = memory.filter(|_| self.sharing.has_sole_user()).map(|memory| memory.used);
        for (owner, listed) in &self.sharing.holders {
            let bytes = listed.filter(|bytes| *bytes <= most).max(sole);
            if let Some(job) = owner.job() {
                let overlap = |(from, to): (Seconds, Seconds)| to - job.started().max(from);
                let earlier = self.seen_before.iter().map(|seen| overlap(*seen).max(0.0));
                let absence = (earlier.sum(), overlap((self.seen_since.min(unsettled), unsettled)));
                books.ledger.observe(job, &self.ids[0], at, bytes, absence);
            }
            if books.settings.list_users {
                let peak = &mut self.interval.users.entry(owner.clone()).or_default().1;
                *peak = bytes.max(*peak);
            }
            books.energy.weigh(owner, PRESENCE * elapsed * size);
        }
        if let Some(settlement) = settlement.filter(|settlement| settlement.known > 0.0) {
            // While processes go unlisted, no job is known to have been idle.
            let listed = self.watch.is_some() || !settlement.parts.is_empty();
            if listed && !settlement.is_unclaimed() {
                books.ledger.bill(&self.ids[0], at, &settlement, books.settings.recent);
            }
            self.interval.settled += settlement.known;
            for (owner, busy) in settlement.parts {
                books.energy.weigh(&owner, busy * size);
                if let Some(user) = self.interval.users.get_mut(&owner) {
                    let total = if settlement.whole_device { f64::NAN } else { busy };
                    *user.0.get_or_insert(0.0) += total;
                }
            }
        }
    }

    /// Extends the watch, or ends it if jobs may have used the device unseen.
    fn keep_watch(&mut self, at: Seconds, first: bool) {
        let blind = self.sharing.blindness().is_some();
        let forgiven = if first { FORGIVEN_RESTART } else { FORGIVEN_GAP };
        let unbroken = self.watch.filter(|(_, last)| !blind && at - last <= forgiven);
        if first || unbroken.is_none() {
            if let Some((since, last)) = self.watch {
                self.seen_before.push_front((since.max(self.seen_since), last));
                self.seen_before.truncate(MOST_STRETCHES);
            }
            self.seen_since = at;
        }
        self.watch = (!blind).then(|| (unbroken.map_or(at, |watch| watch.0), at));
        self.last_blind = blind.then_some(at).or(self.last_blind);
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
        let mut listed = self.sharing.holders.values();
        let sum = listed.try_fold(0_u64, |sum, bytes| sum.checked_add((*bytes)?));
        let complete = self.sharing.list_fault.is_none()
            && (!self.sharing.holders.is_empty() || self.sharing.blindness().is_none());
        let used = sum.filter(|sum| complete && *sum <= MOST_BYTES).ok_or(fault)?;
        Ok(Memory { used, total: 0, source: Source::Processes })
    }

    /// Whether the present interval has a usage figure, or will not get one.
    pub fn is_measured(&self) -> bool {
        self.interval.span.known > 0.0 || self.missing.contains_key("usage")
    }

    /// Ends the interval. `readable` is false while the card is sick or the monitor paused.
    pub fn report(&mut self, now: Seconds, readable: bool, settings: &Settings) -> DeviceReport {
        let interval = std::mem::take(&mut self.interval);
        let usage = interval.span.fraction();
        // Samples trail the host, so an interval can gather more than its length. That waits.
        let busy_seconds = usage.map(|_| {
            let seconds = self.unreported.min(now - self.reported_at).max(0.0);
            self.unreported -= seconds;
            self.reported_at = now;
            *self.busy_total.get_or_insert(0.0) += seconds;
            seconds
        });
        let blindness = match &settings.no_attribution {
            Some(why) => Some(why.clone()),
            None => self.sharing.blindness(),
        };
        let blind = blindness.is_some();
        let mut missing = self.missing.clone();
        missing.retain(
            |figure, _| if *figure == "usage" { usage.is_none() } else { interval.peak.is_none() },
        );
        missing.extend(blindness.map(|why| ("attribution", why)));
        let watching = readable && !blind && !self.missing.contains_key("usage");
        let user = |(owner, (busy, peak)): (Owner, (Option<Seconds>, Option<u64>))| {
            let busy = busy.unwrap_or(0.0);
            let usage = Span { known: interval.settled, busy }.fraction().filter(|u| !u.is_nan());
            let mut user = UserReport { usage, memory_mib: peak.map(mib), ..UserReport::default() };
            match owner {
                Owner::Job(job) => user.slot = Some(job.slot.clone()),
                Owner::Outside { pid, name } => {
                    (user.pid, user.command) = (Some(pid), Some(name.to_string()))
                }
                Owner::Unknown { pid, .. } => user.pid = Some(pid),
            }
            user
        };
        DeviceReport {
            id: short_id(&self.ids[0]).to_owned(),
            uuid: self.ids[0].clone(),
            aliases: self.ids[1..].to_vec(),
            usage,
            busy_seconds,
            busy_seconds_total: self.busy_total,
            usage_source: usage.and(self.clock.source),
            memory_mib: interval.peak.map(mib),
            memory_total_mib: self.memory.map(|memory| mib(memory.total)).filter(|mib| *mib > 0),
            memory_source: interval.peak.and(self.memory).map(|memory| memory.source),
            attribution: if blind || self.read_at.is_none() {
                Attribution::Device
            } else {
                Attribution::Job
            },
            missing,
            users: interval.users.into_iter().map(user).collect(),
            watched_since: self.watch.filter(|_| watching).map(|watch| watch.0),
            blind,
            trusted: !blind && self.last_blind.is_none_or(|then| now - then > SUSPICION),
            ..DeviceReport::default()
        }
    }
}
