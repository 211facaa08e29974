//! How much of which run a record covers, and the `GPUsUsage` that checks this for itself.
//!
//! A job's record is the last snapshot that reached the access point, and anything can stop the
//! snapshots. So `GPUsUsage` is an expression, which is undefined there unless the snapshot is from
//! the job's last run and reaches near its end. `docs/dev/startd.md` has the reason for each name in it.

use super::real;
use crate::model::{Clock, Run};
use std::time::Duration;

/// This is true only in a slot. The error also ends the negotiator's search for names, which would
/// otherwise match jobs separately by each of the dates that follow.
const IS_IN_A_SLOT: &str = "isError(SlotID.x)";
/// This follows the stalled part of the average, and is always true.
const IS_STALLED: &str = " <= GPUsAverageUsage";
/// A parallel job's ad gets the figures of only one of its nodes.
const HAS_ONE_NODE: &str = "(MaxHosts ?: 1) == 1";
const IS_RUNNING: &str = "member(JobStatus, {2, 6, 7}) && isUndefined(EpochWriteDate)";
/// A run begins with its starter. Dates that an earlier run has left are too early to count.
const BEGAN: &str =
    "max({JobCurrentStartDate, (JobCurrentStartExecutingDate - ActivationSetupDuration) ?: 0})";
/// A completed job's run ends with its starter's last word.
const LAST_WORD: &str = "LastJobLeaseRenewal";
/// Any other run ends when the access point saw it end. If that is more than `SLACK` before the last
/// word, the access point has missed the end, and the run's length is unknown.
const SEEN_TO_END: &str = "(EpochWriteDate ?: \
    max({LastVacateTime ?: 0, JobCurrentStartDate + (LastRemoteWallClockTime ?: 0)}))";
const SLACK: f64 = 2.0;
/// A job that is suspended and then held has its last update at the suspension, and stands still
/// for these seconds until the startd next looks at it.
const STANDS_STILL: f64 = 5.0;

/// What a record may lack of its run and still have `GPUsUsage`: the longer of a time and a part.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub least: Duration,
    pub part: f64,
}

/// All in whole seconds, as HTCondor's dates are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cover {
    /// When the run began, by the access point's clock if the slot says so, or else by the node's.
    pub start: f64,
    /// The figures reach to this age of the run, and lack `unread` before it.
    pub until: f64,
    pub unread: f64,
    /// The most that they may lack in all.
    pub allowance: f64,
    /// False if they lack too much already.
    pub is_whole: bool,
}

impl Cover {
    pub fn new(run: &Run, allowance: Allowance, clock: &Clock) -> Self {
        let start = run.info.as_ref().and_then(|info| info.start_at_access_point);
        let measured = run.reach.saturating_sub(run.unread).as_secs_f64();
        let part_of_run = measured * allowance.part / (1.0 - allowance.part);
        Self {
            start: start.unwrap_or(clock.unix_at(run.key.started)).seconds().floor(),
            until: run.reach.as_secs_f64().ceil(),
            unread: run.unread.as_secs_f64().round(),
            allowance: part_of_run.max(allowance.least.as_secs_f64()).round(),
            is_whole: run.is_whole,
        }
    }

    /// `GPUsUsage`, for a record with this average and peak. It tests those two as well, since
    /// another monitor may renew them and leave the rest.
    ///
    /// It also has the `stalled` part of the average. `GPUsStalledUsage` can be an earlier run's, or
    /// the owner's invention, on a node that lacks that metric.
    pub fn expression(
        &self,
        (average, stalled): (f64, f64),
        is_own: bool,
        peak_mib: Option<u64>,
    ) -> String {
        let stalled = real(Some(stalled.min(average)).filter(|it| *it > 0.0), 3);
        let stalled = stalled.map(|it| format!("{it}{IS_STALLED} && ")).unwrap_or_default();
        let Self { start, until, unread, allowance, is_whole } = self;
        let or_undefined = |text: Option<String>| text.unwrap_or_else(|| "undefined".to_owned());
        let own = or_undefined(real(Some(average).filter(|_| is_own), 3));
        let average = or_undefined(real(Some(average), 3));
        let peak = or_undefined(peak_mib.map(|mib| mib.to_string()));
        let still = format!("((TotalSuspensions ?: 0) > 0 ? {STANDS_STILL} : 0)");
        let length = format!(
            "(JobStatus == 4 ? {LAST_WORD} : {SEEN_TO_END} + {SLACK} < {LAST_WORD} ? undefined : \
             max({{{LAST_WORD}, {SEEN_TO_END} - {still}}})) - {BEGAN}"
        );
        format!(
            "{is_whole} && {stalled}GPUsAverageUsage == {average} && GPUsMemoryUsage =?= {peak} && \
             ({IS_IN_A_SLOT} || {HAS_ONE_NODE} && \
             ({IS_RUNNING} || {length} + {unread} <= {until} + {allowance}) && \
             (JobCurrentStartDate - {start} <= {start} - JobLastStartDate) =!= false) \
             ? {own} : undefined"
        )
    }

    /// Reads such an expression as HTCondor prints it. Gives the usage too, if it is the job's own.
    pub fn parse(expression: &str) -> Option<(Self, Option<f64>)> {
        let number = |word: &str| word.parse::<f64>().ok().filter(|it| (0.0..1e11).contains(it));
        let (test, own) = expression.strip_suffix(" : undefined")?.rsplit_once(" ? ")?;
        let mut numbers = test.rsplit([' ', '(', ')']).filter_map(number);
        let [start, _, allowance, until, unread] = [(); 5].map(|()| numbers.next());
        let is_whole = test.split(' ').next()?.parse().ok()?;
        let cover =
            Self { start: start?, until: until?, unread: unread?, allowance: allowance?, is_whole };
        Some((cover, number(own)))
    }

    pub fn stalled_usage(expression: &str) -> Option<f64> {
        let stalled = expression.split_once(IS_STALLED)?.0.rsplit(' ').next()?;
        stalled.parse().ok().filter(|usage| *usage >= 0.0)
    }

    pub fn is_for_peak(expression: &str, mib: u64) -> bool {
        expression.contains(&format!(" GPUsMemoryUsage =?= {mib} "))
    }

    /// What `length_of_run` needs of a job's ad, beyond what any reader of runs does.
    pub const NAMES: [&str; 4] = [
        "LastJobLeaseRenewal",
        "JobCurrentStartExecutingDate",
        "ActivationSetupDuration",
        "TotalSuspensions",
    ];

    /// The length that the expression finds in a job's ad that has these numbers.
    pub fn length_of_run(number: impl Fn(&'static str) -> Option<f64>) -> Option<f64> {
        let or_zero = |name| number(name).unwrap_or(0.0);
        let start = or_zero("JobCurrentStartDate");
        let began = number("JobCurrentStartExecutingDate").zip(number("ActivationSetupDuration"));
        let began = began.map_or(start, |(executing, setup)| start.max(executing - setup));
        let last_word = number("LastJobLeaseRenewal")?;
        if number("JobStatus") == Some(4.0) {
            return Some(last_word - began);
        }
        let by_the_queue =
            or_zero("LastVacateTime").max(start + or_zero("LastRemoteWallClockTime"));
        let seen_to_end = number("EpochWriteDate").unwrap_or(by_the_queue);
        let still = if or_zero("TotalSuspensions") > 0.0 { STANDS_STILL } else { 0.0 };
        (seen_to_end + SLACK >= last_word).then(|| last_word.max(seen_to_end - still) - began)
    }

    pub fn measured(&self) -> f64 {
        (self.until - self.unread).max(0.0)
    }

    /// Whether the figures stand for a run of this length.
    pub fn is_enough_for(&self, length: f64) -> bool {
        self.is_whole && length + self.unread <= self.until + self.allowance
    }
}
