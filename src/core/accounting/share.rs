//! One job on one device.

use super::device::{Device, Step};
use super::sharing::{Part, Settlement};
use super::span::Span;
use crate::model::{BootTime, JobKey, Whose};
use crate::tuning::polling::NOTABLE_PERCENT;
use crate::tuning::sharing::*;
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Share {
    /// The measured part of the job's run, and all the work in it that can be the job's.
    pub total: Span,
    /// How much of that work may be somebody else's.
    pub doubtful: Duration,
    /// The device has been read up to here, apart from `unread` in all.
    pub read_until: BootTime,
    pub unread: Duration,
    /// The last stretch that was added to `total`.
    pub latest: Span,
    /// How long the job has not worked.
    pub idle: Duration,
    /// Whether a process of the job has been seen on the device.
    pub opened: bool,
    /// The highest memory of the job's own, and the highest with all that may be its own.
    pub own_peak: Option<u64>,
    pub possible_peak: Option<u64>,
    /// Memory that was in use with no process before the job, and so is not the job's.
    pub unlisted_before: Option<u64>,
    /// Earlier values of `total`, for the recent usage.
    pub history: VecDeque<(BootTime, Span)>,
}

impl Share {
    pub fn new(job: JobKey, unlisted_before: Option<u64>) -> Self {
        let history = [(job.started, Span::default())].into();
        Self { read_until: job.started, unlisted_before, history, ..Self::default() }
    }

    /// Counts a stretch in which the device was read and the job is known to have been off it.
    pub fn add_absence(&mut self, from: BootTime, to: BootTime) {
        let from = from.max(self.read_until);
        if from < to {
            self.extend(to, to.since(from));
            self.total += Span::idle(to.since(from));
            self.idle += to.since(from);
            self.history.push_back((to, self.total));
        }
    }

    /// Notes that the last `measured` time up to `at` has been read, and any gap before it.
    fn extend(&mut self, at: BootTime, measured: Duration) {
        let gap = at.since(self.read_until).saturating_sub(measured);
        if gap > SHORTEST_UNREAD {
            self.unread += gap;
        }
        // The job may have worked in the gap. A short one, such as a restart, is let pass, or a
        // job could never be found idle for long.
        if gap > STALE_JOB {
            self.idle = Duration::ZERO;
        }
        self.read_until = at;
    }

    /// Takes one reading of the device. `may_hold` is false if the job is known not to hold it.
    pub fn read(
        &mut self,
        job: JobKey,
        may_hold: bool,
        (device, step): (&Device, &Step),
        recent: Duration,
    ) {
        if !step.measured.is_zero() {
            self.extend(step.at, step.measured);
        }
        let own = device.memory_by_user(step).find(|(whose, _)| whose.job() == Some(job));
        self.opened |= own.is_some();
        let own_bytes = own.and_then(|(_, bytes)| bytes);
        self.own_peak = self.own_peak.max(own_bytes);
        if may_hold {
            let possible = self.possible_bytes(own_bytes, device, step);
            self.possible_peak = self.possible_peak.max(possible);
        }
        if let Some(settlement) = &step.settlement {
            self.add(settlement.part_of(job, may_hold), step.at, recent);
        }
    }

    /// The most memory that can be the job's, if that may be more than its own.
    fn possible_bytes(&mut self, own: Option<u64>, device: &Device, step: &Step) -> Option<u64> {
        let users = &device.users;
        if let Some(unlisted) = device.unlisted_bytes() {
            self.unlisted_before = Some(self.unlisted_before.unwrap_or(unlisted).min(unlisted));
        }
        let unclaimed_work = step.settlement.as_ref().is_some_and(Settlement::is_unclaimed);
        // Without work to go with it, the memory may be that of a process that has just ended.
        let unclaimed_memory = users.count() == 0
            && (unclaimed_work || users.are_settled(step.at))
            && step.used_bytes > self.unlisted_before.map(|before| before + MEMORY_NOISE);
        if unclaimed_memory || device.coverage.lacks_processes() {
            step.used_bytes
        } else if !users.all().any(Whose::is_unknown) {
            None
        } else {
            let with_own = |unknown: u64| unknown.saturating_add(own.unwrap_or(0));
            let listed = users.memory_of(Whose::is_unknown).map(with_own);
            match (listed, step.used_bytes) {
                (Some(listed), Some(used)) if !users.all().all(Whose::is_unknown) => {
                    Some(listed.min(used))
                }
                (listed, used) => used.or(listed),
            }
        }
    }

    fn add(&mut self, Part { span, doubtful }: Part, at: BootTime, window: Duration) {
        self.total += span;
        self.latest = span;
        self.doubtful += doubtful;
        let worked = span.busy > span.known.mul_f64(IDLE_BELOW);
        self.idle = if worked { Duration::ZERO } else { self.idle + span.known };
        if self.history.back().is_none_or(|(last, _)| at.since(*last) >= window / RECENT_STEPS) {
            self.history.push_back((at, self.total));
        }
        while self.history.get(1).is_some_and(|(second, _)| at.since(*second) >= window) {
            self.history.pop_front();
        }
    }

    pub fn recent(&self, now: BootTime, window: Duration) -> Option<f64> {
        // The totals at the window's start lie between the two oldest points.
        let &(first_at, mut base) = self.history.front()?;
        if let Some(&(second_at, second)) = self.history.get(1).filter(|(at, _)| *at > first_at) {
            let part = (now - window).since(first_at).div_duration_f64(second_at.since(first_at));
            base += second.since(base).scaled(part.min(1.0));
        }
        self.total.since(base).fraction()
    }

    /// Whether the job works so differently from before that each second moves its average.
    pub fn is_drifting(&self) -> bool {
        let both = self.latest.fraction().zip(self.total.fraction());
        both.is_some_and(|(now, average)| (now - average).abs() * 100.0 > NOTABLE_PERCENT.into())
    }

    pub fn peak(&self) -> Option<u64> {
        self.own_peak.max(self.possible_peak)
    }

    /// Whether enough of the work or the memory may be somebody else's to matter.
    pub fn is_doubtful(&self) -> bool {
        let own_peak = self.own_peak.unwrap_or(0) as f64;
        self.doubtful > self.total.known.mul_f64(DOUBTFUL_USAGE)
            || self
                .possible_peak
                .is_some_and(|peak| peak as f64 > own_peak * (1.0 + DOUBTFUL_MEMORY))
    }

    /// Whether enough of the run so far has been read for the figures to stand for all of it.
    pub fn covers_run(&self, job: JobKey, now: BootTime) -> bool {
        let run = now.since(job.started);
        let allowed = run.mul_f64(MOST_UNREAD).max(SHORTEST_UNREAD);
        self.unread + now.since(self.read_until) <= allowed
    }
}
