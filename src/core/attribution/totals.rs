//! One job's totals on one device, and what each slice adds to them.
//!
//! Use that is traced to the job raises both bounds. Untraced use raises the high one, and the low
//! one too if the job is alone. Somebody else's raises neither, and work that may be none only the high one.

use super::compute_and_bandwidth::OwnComputeAndBandwidth;
use super::memory::{self, Company, Foreign};
use super::span::Span;
use super::split::Split;
use super::stall::Spinning;
use super::standing::Standing;
use super::usage_timeline::UsageTimeline;
use super::window::Slice;
use crate::model::{BootTime, Bounds, JobKey, Verdict, Whose, as_seconds};
use crate::tuning::polling::NOTABLE_PERCENT;
use crate::tuning::sharing::{ALONE_AFTER, IDLE_NOISE, MEMORY_NOISE, MOST_DOUBT, STALE_JOB};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::Duration;

/// The sample that spans a job's start may hold the last work of the job before it, and is laid
/// up to one sample late. Untraced work counts for a job only from this long after its start.
const LAST_JOB_WORKS_FOR: Duration = Duration::from_millis(333);
/// A job that is less busy than this is idle.
const IDLE_BELOW: f64 = 0.005;
/// The window of recent usage slides in this many steps.
const RECENT_STEPS: u32 = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The measured part of the job's run, and all the work in it that can be the job's.
    pub measured: Span,
    /// How much of that work may be somebody else's.
    #[serde(with = "as_seconds")]
    pub doubtful: Duration,
    /// The run has been measured up to here, apart from any gaps.
    pub read_until: BootTime,
    /// Its highest memory, or 0.
    pub peak: Bounds<u64>,
    /// The highest that was traced to it, which no later sign of company can put in doubt.
    #[serde(skip)]
    pub traced_peak: u64,
    pub foreign: Foreign,
    /// From then on the job has the device to itself, unless there is a new sign of company.
    pub alone_from: BootTime,
    /// How long the job has not worked.
    #[serde(with = "as_seconds")]
    pub idle: Duration,
    #[serde(default)]
    pub spinning: Spinning,
    pub timeline: UsageTimeline,
    pub compute_and_bandwidth: OwnComputeAndBandwidth,
    /// Earlier values of `measured`, for the recent usage, and the last stretch that it gained.
    #[serde(skip)]
    pub history: VecDeque<(BootTime, Span)>,
    #[serde(skip)]
    pub latest: Span,
}

/// Whether the last of these slices shows another holder, or an outsider who is active.
pub fn has_company(job: &Standing, slices: &[Slice], split: &Split, foreign: Foreign) -> bool {
    let [earlier @ .., slice] = slices else { return false };
    if slice.holders.iter().any(|holder| *holder != job.job) {
        return true;
    }
    let in_run = slice.samples.after(job.job.started + LAST_JOB_WORKS_FOR);
    let hides_one = slice.memory.is_some_and(|it| memory::may_hide_a_neighbour(foreign, &it));
    let work = split.work_of_any(|it| job.is_company(it) || (hides_one && it.is_nameless()));
    let has_grown = |whose: &Whose, bytes: u64| {
        earlier.iter().rev().find_map(|slice| slice.users.as_ref()).is_some_and(|before| {
            let had = before.iter().find(|(it, _)| it == whose).map_or(0, |(_, had)| had.known);
            bytes.saturating_sub(had) > MEMORY_NOISE
        })
    };
    let mut users = slice.users.iter().flat_map(|users| users.iter());
    work.min(in_run.busy) > in_run.known.mul_f64(IDLE_NOISE)
        || users.any(|(whose, bytes)| job.is_company(whose) && has_grown(whose, bytes.known))
}

/// A slice as one job sees it.
pub struct Step<'a> {
    /// The slice, after all that came before it.
    pub slices: &'a [Slice],
    pub split: &'a Split,
    pub has_company: bool,
    /// Whether it or any later slice has.
    pub company_comes: bool,
}

impl Totals {
    pub fn new(job: JobKey, alone_from: BootTime) -> Self {
        let history = [(job.started, Span::default())].into();
        Self { read_until: job.started, alone_from, history, ..Self::default() }
    }

    /// Counts a stretch in which the device was read and the job is known to have been off it.
    pub fn add_absence(&mut self, job: JobKey, (from, to): (BootTime, BootTime), recent: Duration) {
        let from = from.max(self.read_until);
        if from < to {
            self.add_span(job, to, Span::idle(to.since(from)), recent);
        }
    }

    /// `recent` is the window of the recent usage.
    pub fn add(&mut self, job: &Standing, step: Step, recent: Duration) {
        let Step { slices, split, has_company, company_comes } = step;
        let [earlier @ .., slice] = slices else { return };
        // Time in which nobody could be seen does not show that company has gone.
        let was_alone = earlier.last().map_or(self.read_until, |it| it.at.max(job.job.started))
            >= self.alone_from;
        let is_blind = slice.follows_gap
            || earlier.is_empty()
            || slice.users.is_none()
            || slice.memory.is_none();
        if has_company || (is_blind && !was_alone) {
            self.alone_from = slice.at + ALONE_AFTER;
        }
        let is_alone = slice.at >= self.alone_from && !company_comes && !slice.follows_gap;

        let in_run = slice.samples.after(job.job.started);
        let certain = |most: Verdict| match slice.is_in_doubt {
            true => Duration::ZERO,
            false => split.work_of_only(|it| job.verdict(it) <= most),
        };
        let traced = certain(Verdict::Own);
        let beyond_traced = |busy: Duration| busy - traced;
        let presumed = beyond_traced(certain(Verdict::OwnIfAlone));
        let possible = beyond_traced(split.work_of_any(|it| job.verdict(it) <= Verdict::Unknown));
        let mixed = beyond_traced(split.work_of_any(|it| job.verdict(it) == Verdict::Own));
        // Work in which no process of the job has a part may be the last of the job before it.
        let traced = traced.min(in_run.busy);
        let surely_in_run = slice.samples.after(job.job.started + LAST_JOB_WORKS_FOR);
        let room = surely_in_run.busy.saturating_sub(traced).max(mixed.min(in_run.busy - traced));
        let (presumed, possible) = (presumed.min(room), possible.min(room));
        let doubtful = if is_alone { possible - presumed } else { possible };
        self.doubtful += doubtful;
        if !in_run.known.is_zero() {
            let span = Span { known: in_run.known, busy: traced + possible };
            self.add_span(job.job, slice.sampled_at, span, recent);
        }

        let has_unseen_work = !split.work_of_any(|it| it.ended_before().is_some()).is_zero();
        let company = Company { has_any: has_company, is_alone, has_unseen_work };
        let bytes = memory::of_job(job, slices, &company, &mut self.foreign);
        self.peak = self.peak.with(bytes, u64::max);
        self.traced_peak = self.traced_peak.max(slice.bytes_of(job.job).min(bytes.low));
        // Untraced use that began in company may be that of the company, for as long as it goes on.
        let is_in_doubt = !presumed.is_zero() || (slice.users.is_some() && bytes.high > bytes.low);
        if is_in_doubt && slice.at < self.alone_from {
            self.alone_from = slice.at + ALONE_AFTER;
        }

        // Where no sample shows who works, anybody else who may be there is in the way.
        let is_unmeasured =
            slice.samples.start().is_none() && slice.compute_and_bandwidth.is_some();
        let has_others =
            || slice.users.is_none() || slice.users().any(|it| job.verdict(it) != Verdict::Own);
        if possible - presumed > in_run.known.mul_f64(MOST_DOUBT) || (is_unmeasured && has_others())
        {
            self.compute_and_bandwidth.doubted_at = slice.at;
        }
        let alone_from = self.alone_from.max(job.job.started);
        let is_own = slice.compute_and_bandwidth.is_some_and(|reading| {
            self.compute_and_bandwidth.read(reading, alone_from, self.measured.busy)
        });
        let own = Span { known: in_run.known, busy: traced + possible - doubtful };
        self.spinning.add(slices, own, is_own);
        // Encoding and decoding do not count as usage, but a job that does them is not idle.
        if slice.video_users.iter().any(|it| job.verdict(it) <= Verdict::Unknown) {
            self.idle = Duration::ZERO;
        }
    }

    fn add_span(&mut self, job: JobKey, end: BootTime, span: Span, recent: Duration) {
        // The job may have worked in a gap. A short one, such as a restart, is let pass, or a job
        // could never be found idle for long.
        if end.since(self.read_until) > span.known + STALE_JOB {
            self.idle = Duration::ZERO;
        }
        let has_worked = span.busy > span.known.mul_f64(IDLE_BELOW);
        self.idle = if has_worked { Duration::ZERO } else { self.idle + span.known };
        self.measured += span;
        (self.read_until, self.latest) = (end, span);
        self.timeline.add(end.since(job.started), span);
        if self.history.back().is_none_or(|(last, _)| end.since(*last) >= recent / RECENT_STEPS) {
            self.history.push_back((end, self.measured));
        }
        while self.history.get(1).is_some_and(|(second, _)| end.since(*second) >= recent) {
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
        self.measured.since(base).fraction()
    }

    /// Whether the job works so differently from before that each second moves its average.
    pub fn is_drifting(&self) -> bool {
        let both = self.latest.fraction().zip(self.measured.fraction());
        both.is_some_and(|(now, average)| (now - average).abs() * 100.0 > NOTABLE_PERCENT.into())
    }
}
