//! The five figures that a starter passes on to its job's record.

use super::ads::real;
use crate::model::{Attribution, BootTime, JobReport};
use crate::tuning::delivery::*;
use std::time::Duration;

/// A usage below this is written as 0.000.
const ROUNDS_TO_ZERO: f64 = 0.0005;

/// A job can end at any moment, and keeps whatever it was given last. So a record holds only what
/// would be true of the whole run if the job ended before the next one reached it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub average_usage: Option<f64>,
    /// The average again, but only if it is the job's own and covers its whole run.
    pub usage: Option<f64>,
    pub recent_usage: Option<f64>,
    pub memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
}

impl Record {
    /// For the starter's file, which is renewed after every reading.
    pub fn for_file(job: &JobReport) -> Self {
        let run = &job.run;
        let measured_for = |since: BootTime| run.measured_until.since(since);
        let settled = match run.first_process {
            Some(at) => measured_for(at) >= ZERO_AFTER_PROCESS,
            None => run.program_started.is_some_and(|at| measured_for(at) >= ZERO_AFTER_PROGRAM),
        };
        Self::new(job, settled)
    }

    /// For an ad, which takes up to `delay` to reach the job.
    pub fn for_ad(job: &JobReport, delay: Duration) -> Self {
        let run = &job.run;
        let last_start = run.program_started.max(run.first_process);
        let settled =
            last_start.is_some_and(|at| run.measured_until.since(at) >= delay * ZERO_AFTER_DELAYS);
        Self::new(job, settled)
    }

    /// A job reads 0 until its work shows, so zeros are left out until they have `settled`.
    fn new(job: &JobReport, settled: bool) -> Self {
        // A job whose slot has no GPU gets no figures, even if it helps itself to one.
        if job.run.info.as_ref().is_some_and(|info| info.gpu_count == 0) {
            return Self::default();
        }
        let zeros_stand = settled && job.run.is_whole;
        let average_usage =
            job.average_usage.filter(|usage| zeros_stand || *usage >= ROUNDS_TO_ZERO);
        Self {
            average_usage,
            usage: average_usage
                .filter(|_| job.attribution == Attribution::Job && job.run.is_whole),
            recent_usage: average_usage.and(job.recent_usage),
            memory_mib: job.memory_mib.filter(|mib| zeros_stand || *mib > 0),
            energy_joules: job.energy_joules.filter(|joules| zeros_stand || *joules >= 1.0),
        }
    }

    /// Whether a figure has become known or unknown, or has stopped being 0.
    pub fn differs_in_kind(&self, other: &Self) -> bool {
        let kind = |record: &Self| {
            let known = [record.usage, record.recent_usage, record.energy_joules]
                .map(|figure| figure.is_some());
            (record.average_usage.map(|usage| usage > 0.0), known, record.memory_mib.is_some())
        };
        kind(self) != kind(other)
    }

    /// Whether a file that holds `old` is worth writing to, for a job of this age.
    pub fn is_news_for_file(&self, old: &Self, age: Duration) -> bool {
        self.differs_in_kind(old)
            || self.memory_mib != old.memory_mib
            || distance(old.average_usage, self.average_usage)
                > FILE_WORK_STEP.div_duration_f64(age).clamp(ROUNDS_TO_ZERO, FILE_RECENT_STEP)
            || distance(old.recent_usage, self.recent_usage) > FILE_RECENT_STEP
            || has_grown(old.energy_joules, self.energy_joules, FILE_ENERGY_STEP)
    }

    /// Each figure's name and text. An unknown figure has to be said, or a job would keep that of
    /// its last run.
    pub fn attributes(&self) -> [(&'static str, String); 5] {
        [
            ("GPUsAverageUsage", real(self.average_usage, 3)),
            ("GPUsUsage", real(self.usage, 3)),
            ("RecentGPUsUsage", real(self.recent_usage, 3)),
            ("GPUsMemoryUsage", self.memory_mib.map(|mib| mib.to_string())),
            ("GPUsEnergyUsage", real(self.energy_joules.map(f64::floor), 0)),
        ]
        .map(|(name, value)| (name, value.unwrap_or_else(|| "undefined".to_owned())))
    }
}

/// Whether a figure has become known, or has grown by this part.
pub fn has_grown(old: Option<f64>, new: Option<f64>, by: f64) -> bool {
    new > old && new.zip(old).is_none_or(|(new, old)| (new - old) / old >= by)
}

/// How far a figure has moved, or 0 unless both values are known.
pub fn distance(old: Option<f64>, new: Option<f64>) -> f64 {
    old.zip(new).map_or(0.0, |(old, new)| (new - old).abs())
}
