//! The figures that a starter passes on to its job's record.

use super::cover::{Allowance, Cover};
use super::real;
use crate::model::{Attribution, BootTime, Clock, JobReport, UnixTime, Usages};
use crate::tuning::delivery::{UPDATE_DELAY, ZERO_AFTER_PROGRAM};
use std::time::Duration;

/// By file, a job with a GPU process gets a usage of 0 once that has been measured for this long.
const ZERO_AFTER_PROCESS: Duration = Duration::from_millis(1500);

/// What a record may lack by each route.
const LACKS_BY_FILE: Allowance = Allowance { least: Duration::from_secs(3), part: 0.02 };
const LACKS_BY_AD: Allowance = Allowance { least: Duration::from_secs(30), part: 0.1 };
/// Where the startd ignores requests for an update, an ad is late whatever the job has done.
const LACKS_BY_LATE_AD: Allowance = Allowance { least: Duration::from_secs(3), part: 0.1 };
/// By ad, zeros cannot be taken back quickly, so a job must have had them for this many delays.
const ZERO_AFTER_DELAYS: u32 = 3;

/// A usage below this is written as 0.000.
pub const ROUNDS_TO_ZERO: f64 = 0.0005;

/// How figures reach a job's record. Either way its slot gets them by ad.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    File,
    /// The job's ad asks for a collector update, which has the startd write the file.
    Ad,
}

/// A job can end at any moment, and keeps whatever it was given last. So a record says how much of
/// the run it covers, and holds no zero that the job's next moment may belie.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub average_usage: Option<f64>,
    /// Whether the figures are the job's own, and not device figures.
    pub is_own: bool,
    /// `None` without an average.
    pub cover: Option<Cover>,
    pub recent_usage: Option<f64>,
    pub memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
    pub per_device: Option<Usages>,
    pub timeline: Option<Usages>,
    pub compute: Option<f64>,
    pub bandwidth: Option<f64>,
    pub tensor: Option<f64>,
    /// How much of the average is from a stall that the job has not recovered from.
    pub stalled: Option<f64>,
    /// These three are no usage, but a starter passes on only names that end so. A job's own ad
    /// lacks the size of its GPU and of its share, and does not say which run a figure is from.
    pub memory_total_mib: Option<u64>,
    pub whole_gpus: Option<f64>,
    pub job_start: Option<UnixTime>,
}

impl Record {
    /// For the starter's file, which is renewed after every reading.
    pub fn for_file(job: &JobReport, clock: &Clock) -> Self {
        let run = &job.run;
        let measured_for = |since: BootTime| run.measured_until.since(since);
        let settled = match run.first_process {
            Some(at) => measured_for(at) >= ZERO_AFTER_PROCESS,
            None => run.program_started.is_some_and(|at| measured_for(at) >= ZERO_AFTER_PROGRAM),
        };
        Self::new(job, settled, Cover::new(run, LACKS_BY_FILE, clock))
    }

    /// For an ad, which takes up to `delay` to reach the job. It can do so by either `route`.
    pub fn for_ad(job: &JobReport, route: Route, delay: Duration, clock: &Clock) -> Self {
        let run = &job.run;
        let last_start = run.program_started.max(run.first_process);
        let settled =
            last_start.is_some_and(|at| run.measured_until.since(at) >= delay * ZERO_AFTER_DELAYS);
        let allowance = match route {
            Route::File => LACKS_BY_FILE,
            Route::Ad if delay <= UPDATE_DELAY => LACKS_BY_AD,
            Route::Ad => LACKS_BY_LATE_AD,
        };
        Self::new(job, settled, Cover::new(run, allowance, clock))
    }

    /// A job reads 0 until its work shows, so zeros are left out until they have `settled`.
    fn new(job: &JobReport, settled: bool, cover: Cover) -> Self {
        // A job whose slot has no GPU gets no figures, even if it helps itself to one.
        if job.run.info.as_ref().is_some_and(|info| info.gpu_count == 0) {
            return Self::default();
        }
        let zeros_stand = settled && job.run.is_whole;
        let average_usage =
            job.average_usage.filter(|usage| zeros_stand || *usage >= ROUNDS_TO_ZERO);
        // A MIG instance can give these without a usage.
        let is_telling = |part: &f64| average_usage.is_some() || *part >= ROUNDS_TO_ZERO;
        let info = job.run.info.as_ref();
        Self {
            average_usage,
            is_own: job.attribution == Attribution::Job,
            cover: average_usage.and(Some(cover)),
            recent_usage: average_usage.and(job.recent_usage),
            memory_mib: job.memory_mib.filter(|mib| zeros_stand || *mib > 0),
            energy_joules: job.energy_joules.filter(|joules| zeros_stand || *joules >= 1.0),
            per_device: average_usage.and_then(|_| job.per_device_usage.clone()),
            timeline: average_usage.and_then(|_| job.timeline_usage.clone()),
            compute: job.compute_usage.filter(is_telling),
            bandwidth: job.bandwidth_usage.filter(is_telling),
            tensor: job.tensor_usage.filter(is_telling),
            stalled: average_usage.and(job.stalled_usage),
            memory_total_mib: job.memory_total_mib,
            whole_gpus: info.and_then(|info| info.whole_gpus),
            job_start: info.and_then(|info| info.start),
        }
    }

    /// Whether the job would have `GPUsUsage` if it ended now.
    pub fn has_usage(&self) -> bool {
        self.is_own && self.cover.is_some_and(|cover| cover.is_whole)
    }

    /// By how many seconds this reaches further into the run than `old`.
    pub fn reach_beyond(&self, old: &Self) -> f64 {
        self.cover.zip(old.cover).map_or(0.0, |(new, old)| (new.until - old.until).abs())
    }

    /// Each figure's name and text. An unknown figure has to be said, or a job would keep that of
    /// its last run.
    pub fn attributes(&self) -> [(&'static str, String); 14] {
        let usage = |(average, cover): (f64, Cover)| {
            cover.expression((average, self.stalled.unwrap_or(0.0)), self.is_own, self.memory_mib)
        };
        [
            ("GPUsAverageUsage", real(self.average_usage, 3)),
            ("GPUsUsage", self.average_usage.zip(self.cover).map(usage)),
            ("RecentGPUsUsage", real(self.recent_usage, 3)),
            ("GPUsPerDeviceUsage", self.per_device.as_ref().map(|usages| list(usages, 3))),
            ("GPUsTimelineUsage", self.timeline.as_ref().map(|usages| list(usages, 2))),
            ("GPUsComputeUsage", real(self.compute, 3)),
            ("GPUsBandwidthUsage", real(self.bandwidth, 3)),
            ("GPUsTensorUsage", real(self.tensor, 3)),
            ("GPUsStalledUsage", real(self.stalled, 3)),
            ("GPUsHeldUsage", real(self.whole_gpus, 4)),
            ("GPUsJobStartUsage", self.job_start.map(|start| start.whole_seconds().to_string())),
            ("GPUsMemoryCapacityUsage", self.memory_total_mib.map(|mib| mib.to_string())),
            ("GPUsMemoryUsage", self.memory_mib.map(|mib| mib.to_string())),
            ("GPUsEnergyUsage", real(self.energy_joules.map(f64::floor), 0)),
        ]
        .map(|(name, value)| (name, value.unwrap_or_else(|| "undefined".to_owned())))
    }
}

fn list(usages: &Usages, decimals: usize) -> String {
    let text =
        |usage: &Option<f64>| real(*usage, decimals).unwrap_or_else(|| "undefined".to_owned());
    format!("{{{}}}", usages.iter().map(text).collect::<Vec<_>>().join(", "))
}
