//! The account of one whole GPU, or of a part of one.

use super::busy::BusyClock;
use super::coverage::{Coverage, Evidence, Why};
use super::interval::Interval;
use super::memory::{DeviceMemory, MemoryStep};
use super::settlement::{Settlement, unlisted};
use super::sharing::{Sharing, Situation};
use super::span::{Span, Timeline};
use super::users::{Departure, Owners, Users};
use crate::core::Tracing;
use crate::model::*;
use crate::tuning::samples::MOST_LAG;
use crate::tuning::sharing::*;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// What one reading of a device, or one look between two, means for its jobs.
pub struct Step {
    /// When its memory and processes were read.
    pub at: BootTime,
    /// Where the device's samples so far end, and how much later that is than at the step before.
    pub sampled_at: BootTime,
    pub elapsed: Duration,
    /// How much time this reading has measured.
    pub measured: Duration,
    /// `None` if it could not be read.
    pub memory: Option<MemoryStep>,
    /// Further bytes that the device's only user may have had a moment before.
    pub fleeting: Option<u64>,
    /// The most memory that a process has ever held, where the driver keeps that.
    pub peaks: Vec<(Whose, u64)>,
    /// Who may be using the video encoder or decoder.
    pub video_users: Vec<Whose>,
    pub fullness: Option<Fullness>,
    /// The time that could now be shared out, if any.
    pub settlement: Option<Settlement>,
    /// The jobs that hold the device or have been on it.
    pub holders: BTreeSet<JobKey>,
    /// When an earlier reading last had work that was no job's.
    pub outside_work_before: Option<BootTime>,
    /// Whether it shows work or memory that may be any job's.
    pub has_unknown_use: bool,
}

impl Step {
    pub fn has_unseen_work(&self) -> bool {
        self.settlement.as_ref().is_some_and(Settlement::has_unseen_work)
    }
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
    /// Where the samples of the last reading end.
    pub read_at: Option<BootTime>,
    pub memory: DeviceMemory,
    /// Why the last reading lacks a usage.
    pub usage_fault: Option<Fault>,
    unseen_work_at: Option<BootTime>,
    outside_work_at: Option<BootTime>,
    /// When a job last had the device to itself.
    pub lone_job_at: Option<BootTime>,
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
            memory: DeviceMemory::default(),
            usage_fault: None,
            unseen_work_at: None,
            outside_work_at: None,
            lone_job_at: None,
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

    /// Whether per-process utilization could change the figures of a job on the device.
    pub fn needs_weights(&self, holders: &BTreeSet<JobKey>, now: BootTime) -> bool {
        let is_hidden = |it: &Whose| matches!(it, Whose::Unknown { why: Untraced::Hidden(_), .. });
        // A holder with no process on the list may be running short ones.
        (holders.len() > 1 && !self.users.all().all(is_hidden))
            || holders.iter().any(|job| self.users.need_telling_apart(*job))
            || (self.evidence.list_fault.is_none()
                && self.unseen_work_at.is_some_and(|at| now.since(at) < ALONE_AFTER))
    }

    pub fn total_mib(&self) -> Option<u64> {
        self.memory.last.map(|memory| mib(memory.total)).filter(|mib| *mib > 0)
    }

    /// The instances of one card weigh by their size in the split of its energy.
    pub fn size(&self) -> f64 {
        self.memory.last.map_or(1.0, |memory| memory.total.max(1) as f64)
    }

    /// Takes a look that was made between two readings.
    pub fn read_look(&mut self, look: Look, owners: &Owners, holders: BTreeSet<JobKey>) -> Step {
        let sampled_at = self.read_at.unwrap_or(look.at);
        self.take_look(look, (sampled_at, Span::default()), &[], owners, holders).0
    }

    pub fn read(
        &mut self,
        reading: DeviceReading,
        owners: &Owners,
        holders: BTreeSet<JobKey>,
        list_users: bool,
    ) -> Step {
        self.ids = reading.ids;
        let (timeline, sampled_at) = match &reading.activity {
            Ok(activity) => (self.busy.advance(activity), activity.at),
            Err(_) => (Timeline::default(), reading.look.at),
        };
        self.usage_fault = reading.activity.err();
        let to_report = timeline.after(self.reports_from);
        self.interval.span += to_report;
        self.unreported += to_report.busy;
        reading.fullness.into_iter().for_each(|fullness| self.interval.fullness.add(fullness));

        let percents = reading.weights.as_ref().map(|weights| weights.percents.as_deref());
        let named = percents.and_then(Result::ok).unwrap_or_default();
        let sampled = (sampled_at, timeline.total());
        let (step, left_unseen) = self.take_look(reading.look, sampled, named, owners, holders);
        let (at, holders) = (step.at, &step.holders);
        // With no weights, memory is the only sign that another holder works where no list shows it.
        let has_no_weights = matches!(percents, Some(Err(it)) if it.is_limitation());
        if has_no_weights && holders.len() > 1 && self.memory.has_more_than_its_processes() {
            self.sharing.hidden_user_until = at + REMEMBER_PROCESSES;
        }
        let situation = Situation {
            at,
            users: &self.users,
            holders,
            weights_will_come: list_users || self.needs_weights(holders, at),
            lacks_processes: self.coverage.lacks_processes() || left_unseen,
            just_vacated: self.users.count() == 0
                && sampled_at < self.users.changed_at + self.busy.period,
        };
        let samples = (timeline, sampled_at, self.busy.period);
        let settlement = self.sharing.settle(samples, reading.weights, situation);
        let has_unseen_work = settlement.as_ref().is_some_and(Settlement::has_unseen_work);
        // Samples trail the host, so a lone job's work can show just after its end.
        let had_lone_job =
            self.lone_job_at.is_some_and(|then| at.since(then) <= step.elapsed + MOST_LAG);
        if !had_lone_job && settlement.as_ref().is_some_and(Settlement::has_outside_work) {
            self.outside_work_at = Some(at);
        }
        if has_unseen_work {
            self.unseen_work_at = Some(at);
            if self.coverage == Coverage::Untraceable(Why::HiddenProcesses) {
                self.sharing.hidden_user_until = at + REMEMBER_PROCESSES;
            }
        }
        let peak = |(pid, bytes)| Some((self.users.owner(pid, at)?.clone(), bytes));
        Step {
            peaks: reading.peaks.into_iter().filter_map(peak).collect(),
            video_users: reading.video.map(|pids| self.video_users(&pids, at)).unwrap_or_default(),
            fullness: reading.fullness,
            settlement,
            has_unknown_use: step.has_unknown_use || has_unseen_work,
            ..step
        }
    }

    /// Takes a look, with the samples and the weights that came with it. Also says whether a process
    /// has left while no monitor ran. The work and memory since then may be that one's.
    fn take_look(
        &mut self,
        look: Look,
        (sampled_at, span): (BootTime, Span),
        weights: &[(u32, u32)],
        owners: &Owners,
        mut holders: BTreeSet<JobKey>,
    ) -> (Step, bool) {
        let at = look.at;
        let elapsed = sampled_at.since(self.read_at.replace(sampled_at).unwrap_or(sampled_at));
        let mut departed = None;
        if let Some(list) = look.processes {
            departed = self.users.relist(at, list.as_deref().unwrap_or_default(), owners);
            self.evidence.list_fault = list.err();
        }
        let working = weights.iter().filter(|(_, percent)| *percent > 0);
        self.users.note_working(at, working.map(|(pid, _)| *pid), owners);
        self.sharing.note_users(&self.users);
        self.update_coverage((at, sampled_at), elapsed, span);
        let pids_before = std::mem::take(&mut self.pids_before_restart);
        let left_unseen = pids_before.iter().any(|pid| self.users.owner(*pid, at).is_none());
        let departed = departed.or(left_unseen.then(Departure::default));
        // Memory that was freed before the list came is left out. With one user and no other sign, it
        // was either that user's peak or a passing visitor's.
        let has_one_user = self.users.count() == 1 && self.users.changed_at < at;
        let used = look.memory.as_ref().map_or(0, |memory| memory.used);
        let gone = look.freed.min(used.saturating_sub(self.users.all_memory().known));
        let fleeting = Some(gone).filter(|it| *it > 0 && has_one_user && departed.is_none());
        let memory =
            look.memory.map(|it| Memory { used: it.used.saturating_sub(look.freed), ..it });
        let listed = Some(&self.users).filter(|_| !self.coverage.lacks_processes());
        let memory = self.memory.read((at, look.follows_gap), memory, listed, departed);
        self.interval.peak_bytes =
            self.interval.peak_bytes.max(memory.map(|it| it.used + fleeting.unwrap_or(0)));

        // A job that has ended is no holder, though its last process may still be listed.
        let is_new = |job: &JobKey| owners.values().any(|whose| whose.job() == Some(*job));
        holders.extend(self.users.all().filter_map(Whose::job).filter(is_new));
        let step = Step {
            at,
            sampled_at,
            elapsed,
            measured: span.known,
            fleeting,
            peaks: Vec::new(),
            video_users: Vec::new(),
            fullness: None,
            settlement: None,
            holders,
            outside_work_before: self.outside_work_at,
            has_unknown_use: self.coverage.lacks_processes()
                || self.users.listed_or_elusive().any(Whose::is_unknown)
                || memory.is_some_and(|memory| memory.has_risen),
            memory,
        };
        (step, left_unseen)
    }

    /// Unless the driver has named them, it may be anybody.
    fn video_users(&self, pids: &[u32], at: BootTime) -> Vec<Whose> {
        let unknown = || unlisted(Untraced::Ended);
        let owner = |pid: &u32| self.users.owner(*pid, at).cloned().unwrap_or_else(unknown);
        match (pids, self.users.count()) {
            ([], 0) => vec![unknown()],
            ([], _) => self.users.listed_or_elusive().cloned().collect(),
            _ => pids.iter().map(owner).collect(),
        }
    }

    fn update_coverage(
        &mut self,
        (at, sampled_at): (BootTime, BootTime),
        elapsed: Duration,
        span: Span,
    ) {
        let unbroken_since = match self.coverage {
            Coverage::Measured { since } if elapsed <= span.known + SHORTEST_UNREAD => Some(since),
            _ => None,
        };
        let next = match self.evidence.weigh(at, &self.users, span) {
            Some(why) => Coverage::Untraceable(why),
            None if self.usage_fault.is_some() => Coverage::Interrupted,
            None => Coverage::Measured { since: unbroken_since.unwrap_or(sampled_at - span.known) },
        };
        let before = std::mem::replace(&mut self.coverage, next);
        if let (Coverage::Measured { since }, true) = (&before, before != self.coverage) {
            self.measured_before.push_back((*since, sampled_at - elapsed));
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

    /// Adds a reading to the interval's list of users.
    pub fn list_users(&mut self, step: &Step, slot_of: impl Fn(JobKey) -> Option<String>) {
        let is_alone = self.users.count() == 1 && self.users.are_settled(step.at);
        let whole = step.memory.filter(|_| is_alone).map(|memory| memory.used);
        for (whose, listed) in self.users.with_memory() {
            let bytes = listed.filter(|bytes| self.memory.is_possible(*bytes)).or(whole);
            self.interval.note_user(whose, bytes, || slot_of(whose.job()?));
        }
        step.settlement.iter().for_each(|settlement| self.interval.charge(settlement));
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
            ("memory", self.memory.fault.as_ref().filter(|_| peak.is_none()).map(Fault::to_string)),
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
            compute_usage: self.interval.fullness.compute.fraction(),
            bandwidth_usage: self.interval.fullness.bandwidth.fraction(),
            memory_mib: peak.map(mib),
            memory_total_mib: self.total_mib(),
            memory_source: peak.and(self.memory.last).map(|memory| memory.source),
            power: PowerReport::default(),
            sensors: SensorReport::default(),
            attribution: match (untraceable, self.read_at) {
                (None, Some(_)) => Attribution::Job,
                _ => Attribution::Device,
            },
            missing: missing.into_iter().filter_map(|(figure, why)| Some((figure, why?))).collect(),
            users: self.interval.user_reports(),
        }
    }
}
