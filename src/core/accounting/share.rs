//! One job on one device.

use super::alone::{Alone, Outcome, Presumed};
use super::course::Course;
use super::device::{Device, Step};
use super::fullness::OwnFullness;
use super::memory::Baseline;
use super::settlement::{Part, Settlement};
use super::span::Span;
use crate::model::{BootTime, JobKey, Verdict, Whose};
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
    /// Whether it has a process there now, traced or not.
    pub is_active: bool,
    /// The highest memory of the job's own, and the highest with all that may be its own.
    pub own_peak: Option<u64>,
    pub possible_peak: Option<u64>,
    pub baseline: Baseline,
    pub alone: Alone,
    /// Earlier values of `total`, for the recent usage.
    pub history: VecDeque<(BootTime, Span)>,
    pub course: Course,
    pub fullness: OwnFullness,
    /// The memory that the device has.
    pub total_mib: Option<u64>,
}

impl Share {
    /// `step` is the first reading that the share will take.
    pub fn new(job: JobKey, step: &Step) -> Self {
        Self {
            read_until: job.started,
            baseline: step.memory.as_ref().map(Baseline::before).unwrap_or_default(),
            // Work that began before the job may go on unseen during it.
            alone: Alone::from(step.outside_work_before.map_or(job.started, |at| at + ALONE_AFTER)),
            history: [(job.started, Span::default())].into(),
            ..Self::default()
        }
    }

    /// Counts a stretch in which the device was read and the job is known to have been off it.
    pub fn add_absence(&mut self, job: JobKey, from: BootTime, to: BootTime) {
        let from = from.max(self.read_until);
        if from < to {
            self.extend(to, to.since(from));
            self.total += Span::idle(to.since(from));
            self.course.add(to.since(job.started), Span::idle(to.since(from)));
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
            self.extend(step.sampled_at, step.measured);
        }
        let verdict = |whose: &Whose| whose.verdict(job, may_hold);
        let users = &device.users;
        self.opened |= users.listed_or_elusive().any(|whose| whose.job() == Some(job));
        let part = step.settlement.as_ref().map(|settlement| settlement.part_of(job, may_hold));
        let has_company = step.holders.iter().any(|holder| *holder != job)
            || part.as_ref().is_some_and(|part| part.has_active_outsider)
            || self.has_sign_of_outsider(&verdict, (device, step));

        let work = part.as_ref().map_or(Duration::ZERO, |part| part.if_alone);
        let unlisted = may_hold.then(|| self.unlisted_memory(job, (device, step), has_company));
        let unlisted = unlisted.flatten();
        let bytes = self.raise_peaks(job, may_hold, (device, step), unlisted);
        match self.alone.read(step.at, Presumed { work, bytes }, has_company) {
            Outcome::Own(presumed) => self.own_peak = self.own_peak.max(presumed.bytes),
            Outcome::Doubtful(presumed) => self.doubtful += presumed.work,
        }
        let is_own = |whose| match verdict(whose) {
            Verdict::OwnIfAlone => self.alone.is_at(step.at),
            other => other == Verdict::Own,
        };
        self.is_active = users.all().any(is_own);
        if let Some(mut part) = part {
            // New memory that no list shows may be that of a process which no weight shows either.
            // A neighbour's frees can hide that memory later.
            if unlisted.is_some() || (!self.opened && self.possible_peak.is_some()) {
                part.span.busy += part.spread_on_others;
                part.unknown += part.spread_on_others;
            }
            let end = step.settlement.as_ref().and_then(|it| it.timeline.end());
            self.course.add(end.unwrap_or(step.sampled_at).since(job.started), part.span);
            self.add(part, step.at, recent);
        }
        // With no usage to show who works, anybody else who may be there is in the way.
        if device.usage_fault.is_some()
            && (device.coverage.lacks_processes()
                || users.listed_or_elusive().any(|whose| verdict(whose) != Verdict::Own))
        {
            self.fullness.doubted_at = step.at;
        }
        if let Some(reading) = step.fullness {
            let alone_from = self.alone.from.max(job.started);
            self.fullness.read(reading, alone_from, self.total.busy);
        }
        self.total_mib = device.total_mib().or(self.total_mib);
        // Encoding and decoding do not count as usage, but a job that does them is not idle.
        if step.video_users.iter().any(|whose| verdict(whose) != Verdict::SomeoneElses) {
            self.idle = Duration::ZERO;
        }
    }

    /// Whether an outsider seems active, although no work has been put down to it.
    fn has_sign_of_outsider(
        &self,
        verdict: &dyn Fn(&Whose) -> Verdict,
        (device, step): (&Device, &Step),
    ) -> bool {
        let is_outsider = |it: &Whose| it.job().is_none() && verdict(it) == Verdict::SomeoneElses;
        let has_unlisted_work = step.settlement.as_ref().is_some_and(Settlement::has_unlisted_work);
        // One that had ended before the job began says nothing of who is there now.
        device.users.elusive().any(|it| is_outsider(it) && !it.ended_untraced())
            || step.memory.is_some_and(|memory| {
                (memory.had_list && device.users.growing.iter().any(is_outsider))
                    || (has_unlisted_work && self.baseline.may_hide_a_process(&memory))
            })
    }

    /// The memory that is listed for no process, and can be the job's.
    fn unlisted_memory(
        &mut self,
        job: JobKey,
        (device, step): (&Device, &Step),
        has_company: bool,
    ) -> Option<(Verdict, u64)> {
        let (users, memory) = (&device.users, step.memory?);
        if device.coverage.lacks_processes() {
            // A list that fails once costs only that reading.
            return Some((Verdict::Unknown, memory.used)).filter(|_| !memory.had_list);
        }
        let is_there = users.all().any(|it| it.verdict(job, true) != Verdict::SomeoneElses);
        let at_once = !has_company
            && if is_there { users.are_settled(step.at) } else { step.has_unseen_work() };
        self.baseline.read(job, users, &memory, at_once)
    }

    /// Returns the job's memory if it is alone, where that is more than is traced.
    fn raise_peaks(
        &mut self,
        job: JobKey,
        may_hold: bool,
        (device, step): (&Device, &Step),
        unlisted: Option<(Verdict, u64)>,
    ) -> Option<u64> {
        let users = &device.users;
        // The most that it has at one time with these verdicts, if any of it has the last one.
        let most = |verdicts: &[Verdict]| {
            let listed = |verdict: &Verdict| {
                let bytes = users.memory_of(|whose| whose.verdict(job, may_hold) == *verdict);
                let unlisted = unlisted.filter(|it| it.0 == *verdict).map(|it| it.1);
                Some(bytes.map_or(0, |it| it.known).saturating_add(unlisted.unwrap_or(0)))
                    .filter(|bytes| *bytes > 0)
            };
            let last = verdicts.last()?;
            let sum =
                listed(last).and(verdicts.iter().filter_map(listed).reduce(u64::saturating_add));
            let peaks =
                step.peaks.iter().filter(|(whose, _)| whose.verdict(job, may_hold) == *last);
            let figures = peaks.map(|(_, bytes)| *bytes).chain(sum);
            figures.filter(|bytes| device.memory.is_possible(*bytes)).max()
        };
        let if_alone = most(&[Verdict::Own, Verdict::OwnIfAlone]);
        let possible = most(&[Verdict::Own, Verdict::OwnIfAlone, Verdict::Unknown]);
        self.own_peak = self.own_peak.max(most(&[Verdict::Own]));
        let so_far = most(&[Verdict::Own]).max(if_alone).max(possible);
        let fleeting = step.fleeting.zip(so_far).map(|(more, so_far)| so_far.saturating_add(more));
        let fleeting = fleeting.filter(|bytes| device.memory.is_possible(*bytes));
        self.possible_peak = self.possible_peak.max(if_alone).max(possible).max(fleeting);
        if_alone
    }

    fn add(&mut self, Part { span, unknown, .. }: Part, at: BootTime, window: Duration) {
        self.total += span;
        self.latest = span;
        self.doubtful += unknown;
        if unknown > span.known.mul_f64(DOUBTFUL_USAGE) {
            self.fullness.doubted_at = at;
        }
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

    /// The highest memory that is the job's own, as far as is known by now.
    pub fn vouched_peak(&self) -> Option<u64> {
        self.own_peak.max(self.alone.recent_peak())
    }

    /// Whether it has any work or memory to speak of.
    pub fn shows_use(&self) -> bool {
        self.total.fraction() > Some(DOUBTFUL_USAGE) || self.peak() > Some(0)
    }

    /// Whether enough of the work or the memory may be somebody else's to matter.
    pub fn is_doubtful(&self) -> bool {
        let own_peak = self.vouched_peak().unwrap_or(0) as f64;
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
