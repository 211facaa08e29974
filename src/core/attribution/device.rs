//! The account of one whole GPU, or of a part of one.

use super::busy::BusyClock;
use super::interval::Interval;
use super::memory;
use super::observer::Observer;
use super::occupancy::Occupancy;
use super::presence::{Owners, Seen};
use super::split::Split;
use super::standing::Standing;
use super::window::{Slice, Window};
use crate::core::Tracing;
use crate::model::*;
use crate::tuning::samples::MOST_LAG;
use crate::tuning::sharing::{ALONE_AFTER, REMEMBER_PROCESSES, WAIT_FOR_WEIGHTS};
use std::time::Duration;

pub struct Device {
    /// Its UUID, then those of any other compute instances that share its hardware.
    pub ids: Vec<DeviceId>,
    pub busy: BusyClock,
    pub window: Window,
    pub observer: Observer,
    pub occupancy: Option<Occupancy>,
    /// Where the samples of the last reading end.
    pub read_at: Option<BootTime>,
    /// Why the last reading lacks a usage.
    pub usage_fault: Option<Fault>,
    /// An earlier monitor may have reported the device's busy time up to here.
    reports_from: BootTime,
    interval: Interval,
    /// The slices up to here have been in an interval's list of users.
    users_until: BootTime,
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
            window: Window::default(),
            observer: Observer::default(),
            occupancy: None,
            read_at: None,
            usage_fault: None,
            reports_from: BootTime::BOOT,
            interval: Interval::default(),
            users_until: BootTime::BOOT,
            unreported: Duration::ZERO,
            reported_at: since,
            reported_total: None,
        }
    }

    /// A device that an earlier monitor last read at `read_at`. The sample ring usually still
    /// covers the time since, so that a restart is only a long slice.
    pub fn resumed(ids: Vec<DeviceId>, read_at: BootTime, now: BootTime) -> Self {
        let (busy, read_at) = (BusyClock::new(read_at), Some(read_at));
        Self { busy, read_at, reports_from: now, ..Self::new(ids, now) }
    }

    pub fn id(&self) -> &DeviceId {
        &self.ids[0]
    }

    /// The listed users.
    pub fn users(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.window.slices.last().into_iter().flat_map(Slice::users)
    }

    pub fn may_hide_a_process(&self) -> bool {
        self.window.slices.last().is_some_and(Slice::may_hide_a_process)
    }

    /// Whether its power and its compute are needed to tell what its utilization means.
    pub fn needs_other_signs(&self) -> bool {
        self.observer.gauge.is_suspect(&self.window)
    }

    /// Whether per-process utilization could change the figures of a job on the device.
    pub fn needs_weights(&self, holders: &[JobKey], now: BootTime) -> bool {
        let presence = &self.window.presence;
        let is_hidden = |it: &Whose| matches!(it, Whose::Unknown { why: Untraced::Hidden(_), .. });
        // The last samples of one who has left are still to come.
        let users = presence.between(now - MOST_LAG, now).map(|stay| &stay.whose);
        let users = users.filter(|whose| whose.job().is_none_or(|job| holders.contains(&job)));
        let is_mixed = |job: &JobKey| {
            let standing = |claimants| Standing { job: *job, may_hold: true, claimants };
            let verdicts = users.clone().map(move |it| standing(it.suspects()).verdict(it));
            verdicts.clone().any(|it| it == Verdict::SomeoneElses)
                || (verdicts.clone().any(|it| it == Verdict::Unknown)
                    && verdicts.clone().any(|it| it < Verdict::Unknown))
        };
        let mut lately = presence.between(now - ALONE_AFTER + REMEMBER_PROCESSES, now);
        // A holder with no process on the list may be running short ones.
        (holders.len() > 1 && !self.users().all(is_hidden))
            || holders.iter().any(is_mixed)
            || (self.observer.list_fault.is_none()
                && lately.any(|it| it.seen == Seen::Not || it.whose.ended_before().is_some()))
    }

    pub fn total_mib(&self) -> Option<u64> {
        self.observer.memory.map(|memory| mib(memory.total)).filter(|mib| *mib > 0)
    }

    /// The instances of one card weigh by their size in the split of its energy.
    pub fn size(&self) -> f64 {
        self.observer.memory.map_or(1.0, |memory| memory.total.max(1) as f64)
    }

    /// Adds a reading to the window. `holders` are the jobs that hold the device or have been on it,
    /// and `power` is the card's. Returns the time since the reading before.
    pub fn read(
        &mut self,
        (mut reading, power): (DeviceReading, Option<Bounds<f64>>),
        owners: &Owners,
        holders: Vec<JobKey>,
        runs: &dyn Fn(JobKey) -> bool,
    ) -> Duration {
        self.ids = std::mem::take(&mut reading.ids);
        let samples = reading.activity.as_ref().map(|it| self.busy.advance(it)).unwrap_or_default();
        let sampled_at = reading.activity.as_ref().map_or(reading.look.at, |it| it.at);
        let before = self.read_at.replace(sampled_at);
        self.usage_fault = reading.activity.as_ref().err().cloned();
        reading
            .compute_and_bandwidth
            .into_iter()
            .for_each(|it| self.interval.add_compute_and_bandwidth(it));

        let first = self.window.slices.len();
        let (sampled_before, lag) = (before.unwrap_or_default(), self.busy.period);
        let mut slice =
            Slice { holders, samples, power, sampled_at, sampled_before, lag, ..Slice::default() };
        slice.is_in_doubt = reading.may_overstate && slice.reads_full();
        self.observer.read(&mut self.window, reading, slice, (owners, runs));
        let to_report = self.window.slices.last().map(|it| it.samples.after(self.reports_from));
        self.interval.span += to_report.unwrap_or_default();
        self.unreported += to_report.unwrap_or_default().busy;
        for slices in (first..self.window.slices.len()).map(|last| &self.window.slices[..=last]) {
            let used = slices.last().and_then(|slice| slice.memory).map(|level| level.memory.used);
            let used = used.map(|used| used + memory::fleeting(slices));
            self.interval.peak_bytes = self.interval.peak_bytes.max(used);
        }
        sampled_at.since(before.unwrap_or(sampled_at))
    }

    /// Adds the open slices to the interval's list of users, as far as their splits can be had.
    pub fn list_users(&mut self, splits: &[Split], slot_of: impl Fn(JobKey) -> Option<String>) {
        let Window { slices, .. } = &self.window;
        let now = slices.last().map_or(BootTime::BOOT, |slice| slice.at);
        let has_none = |it: &Weights| it.percents.as_ref().is_err_and(Fault::is_limitation);
        let will_have_weights = !slices.iter().flat_map(|slice| &slice.weights).any(has_none);
        let mut is_waiting = false;
        for (index, split) in self.window.open().zip(splits) {
            let slice = &slices[index];
            if slice.at <= self.users_until {
                continue;
            }
            // A lone process that is listed with no memory has the device's.
            let is_lone = slice.users().count() == 1;
            let whole = slice.memory.filter(|it| is_lone && it.departure.is_none());
            for (whose, bytes) in slice.users.iter().flat_map(|users| users.iter()) {
                let own = bytes.whole().filter(|it| slice.may_hold(*it));
                let bytes = own.or(whole.map(|it| it.memory.used));
                self.interval.note_user(whose, bytes, || slot_of(whose.job()?));
            }
            // Until a later draw has come, work that names nobody can go only by an earlier one.
            let names_any = |it: &Weights| it.percents.as_ref().is_ok_and(|it| !it.is_empty());
            let has_draw = slices[index..].iter().flat_map(|it| &it.weights).any(names_any);
            let is_mixed =
                split.0.iter().any(|part| part.users.len() > 1 || !(is_lone || has_draw));
            is_waiting |= is_mixed && will_have_weights && now.since(slice.at) < WAIT_FOR_WEIGHTS;
            if !is_waiting {
                self.interval.charge(split, slice);
                self.users_until = slice.at;
            }
        }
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
        let untraceable = tracing.why_not().or(self.observer.why_untraceable(&self.window));
        let missing = [
            ("usage", self.usage_fault.as_ref().filter(|_| usage.is_none()).map(Fault::to_string)),
            (
                "memory",
                self.observer
                    .memory_fault
                    .as_ref()
                    .filter(|_| peak.is_none())
                    .map(Fault::to_string),
            ),
            ("attribution", untraceable.map(str::to_owned)),
        ];
        DeviceReport {
            id: self.id().short().to_owned(),
            uuid: self.id().clone(),
            aliases: self.ids[1..].to_vec(),
            card_uuid: card.clone(),
            cuda_ordinal: None,
            other_ids: Vec::new(),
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
            compute_usage: self.interval.compute_and_bandwidth.compute.fraction(),
            bandwidth_usage: self.interval.compute_and_bandwidth.bandwidth.fraction(),
            tensor_usage: self.interval.compute_and_bandwidth.tensor.fraction(),
            traffic: self.interval.traffic(),
            memory_mib: peak.map(mib),
            memory_total_mib: self.total_mib(),
            memory_source: peak.and(self.observer.memory).map(|memory| memory.source),
            power: PowerReport::default(),
            sensors: SensorReport::default(),
            attribution: match (untraceable, self.read_at) {
                (None, Some(_)) => Attribution::Job,
                _ => Attribution::Device,
            },
            missing: missing.into_iter().filter_map(|(figure, why)| Some((figure, why?))).collect(),
            users: self.interval.user_reports(),
            occupant: self.occupancy.and_then(Occupancy::occupant),
        }
    }
}
