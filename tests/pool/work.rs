//! Jobs whose true figures are known, and what HTCondor recorded for them.

use crate::pool::{Ad, Builder, Job, PATIENCE, Pool, User};

pub const USAGE_TOLERANCE: f64 = 0.03;

/// What [`figures`] gives for a job that never opened its GPU, and for one that was not measured.
pub const ZEROS: &str = "0.0 0.0 0";
pub const UNKNOWN: &str = "undefined undefined undefined";

/// Makes the tests `NAME::by_file` and `NAME::by_ad` of a function that takes a `Delivery`.
macro_rules! both_ways {
    ($name:ident) => {
        mod $name {
            #[test]
            fn by_file() {
                super::$name(crate::pool::Delivery::File);
            }

            #[test]
            fn by_ad() {
                super::$name(crate::pool::Delivery::Ad);
            }
        }
    };
}
pub(crate) use both_ways;

/// A pool with our monitor and the shipped configuration.
pub fn ours(world: &str) -> Builder {
    Pool::builder().world(world).config_file("90-gpu-monitor.conf")
}

/// A world of that many plain GPUs.
pub fn gpus(count: usize) -> String {
    (0..count).map(|n| format!("gpu {n}\n")).collect()
}

pub fn with_arguments(pool: Builder, arguments: &str) -> Builder {
    pool.config(&format!("STARTD_CRON_GPUs_MONITOR_ARGS = {arguments}"))
}

/// A script that goes on once the test has written this mark.
pub fn until(mark: &str) -> String {
    format!("until [[ -e /pool/marks/{mark} ]]; do hold 0.5; done")
}

/// Two static slots with one GPU each.
pub const STATIC_SLOTS: &str = "NUM_SLOTS_TYPE_1 = 2
    SLOT_TYPE_1 = cpus=1, gpus=1
    SLOT_TYPE_1_PARTITIONABLE = false";

/// Two partitionable slots with the same GPUs. The second takes jobs with `+BackfillJob = true`.
pub const BACKFILL_SLOTS: &str = "NUM_SLOTS_TYPE_1 = 1
    SLOT_TYPE_1 = 100%
    SLOT_TYPE_1_PARTITIONABLE = true
    SLOT_TYPE_1_START = TARGET.BackfillJob =!= true
    NUM_SLOTS_TYPE_2 = 1
    SLOT_TYPE_2 = 100%
    SLOT_TYPE_2_PARTITIONABLE = true
    SLOT_TYPE_2_BACKFILL = true
    SLOT_TYPE_2_START = TARGET.BackfillJob =?= true";

pub struct Work {
    pub job: Job,
    busy_seconds: f64,
    peak: f64,
    /// Its usage in its last seconds, if that is far from its average.
    last_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub true_usage: f64,
    pub true_peak: f64,
    /// How far the true usage moved in each of the job's last seconds.
    pub drift: f64,
    pub usage: Option<f64>,
    pub peak: Option<f64>,
}

impl Work {
    /// A script for `job.sh` that keeps GPUs busy for `busy_seconds`, with that peak in MiB.
    pub fn submit(pool: &Pool, script: &str, extra: &str, busy_seconds: f64, peak: u32) -> Self {
        let job = pool.submit(&format!("{script}\nrun_time"), extra);
        Self { job, busy_seconds, peak: peak.into(), last_rate: None }
    }

    pub fn ending_at(self, rate: f64) -> Self {
        Self { last_rate: Some(rate), ..self }
    }

    pub fn steady(pool: &Pool, usage: f64, mib: u32, seconds: u32, extra: &str) -> Self {
        let script = format!("gpu 0 {usage} {mib}; hold {seconds}");
        Self::submit(pool, &script, extra, usage * f64::from(seconds), mib)
    }

    pub fn outcome(&self, pool: &Pool) -> Outcome {
        let record = pool.wait_finished(self.job, 3 * PATIENCE);
        let run_time: f64 = pool.job_output(self.job).trim().parse().expect("the job's run time");
        let true_usage = self.busy_seconds / run_time;
        Outcome {
            true_usage,
            drift: self.last_rate.map_or(0.0, |rate| (rate - true_usage) / run_time),
            true_peak: self.peak,
            usage: record.number("GPUsAverageUsage"),
            peak: record.number("GPUsMemoryUsage"),
        }
    }

    /// Checks the job's record, with `GPUsUsage` as a second name for the average.
    #[track_caller]
    pub fn assert_own_figures(&self, pool: &Pool) {
        let outcome = self.outcome(pool);
        outcome.assert_true();
        assert_eq!(pool.history(self.job).number("GPUsUsage"), outcome.usage);
    }
}

impl Outcome {
    /// With the truth as it was this long before the job's end.
    pub fn seconds_earlier(self, seconds: f64) -> Self {
        Self { true_usage: self.true_usage - self.drift * seconds, ..self }
    }

    #[track_caller]
    pub fn assert_true(&self) {
        assert_near(self.usage, self.true_usage, USAGE_TOLERANCE);
        assert_near(self.peak, self.true_peak, 1.0);
    }
}

/// When a job's load began and ended, and its run time, as the job has printed them.
#[track_caller]
pub fn printed_times(output: &str) -> [f64; 3] {
    let times: Vec<f64> = output.split_whitespace().flat_map(str::parse).collect();
    times.try_into().unwrap_or_else(|_| panic!("a job printed {output:?}"))
}

/// `GPUsAverageUsage`, `GPUsUsage` and `GPUsMemoryUsage`, as written in a job's record.
pub fn figures(record: &Ad) -> String {
    ["GPUsAverageUsage", "GPUsUsage", "GPUsMemoryUsage"].map(|name| record.get(name)).join(" ")
}

#[track_caller]
pub fn assert_near(value: Option<f64>, truth: f64, tolerance: f64) {
    let near = value.is_some_and(|value| (value - truth).abs() <= tolerance);
    assert!(near, "{value:?} is not within {tolerance} of {truth}");
}

/// Waits until the startd's own copy of a slot satisfies `expression`.
#[track_caller]
pub fn wait_in_startd(pool: &Pool, slot: &str, expression: &str) {
    pool.wait_until(expression, PATIENCE, || pool.slot_in_startd(slot).get(expression) == "true");
}

/// The tag of each ad that the startd has logged with these words, under `D_CRON:2`.
pub fn logged_tags(pool: &Pool, words: &str) -> Vec<String> {
    let tag = |line: &str| Some(line.split_once("GPUs_MONITOR.")?.1.split('\'').next()?.to_owned());
    pool.log("StartLog").lines().filter(|line| line.contains(words)).filter_map(tag).collect()
}

/// Waits until the collector's copy of a slot satisfies `expression`.
#[track_caller]
pub fn wait_for_slot(pool: &Pool, slot: &str, expression: &str) {
    pool.wait_until(expression, PATIENCE, || pool.slot(slot).get(expression) == "true");
}

/// The stdout and stderr of a user's command, which must have this exit code.
#[track_caller]
pub fn run_expecting(pool: &Pool, command: &str, exit: i32) -> [String; 2] {
    let output = pool.run(User::Submitter, command);
    assert_eq!(output.status.code(), Some(exit), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// What `-report` prints, as a user on the access point.
#[track_caller]
pub fn report(pool: &Pool, arguments: &str) -> String {
    let text = pool.sh(User::Submitter, &format!("condor_gpu_monitor -report {arguments}"));
    let fits =
        |line: &str| line.len() <= 80 && line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    assert!(arguments.contains("-json") || text.lines().all(fits), "{text}");
    text
}

#[track_caller]
pub fn report_json(pool: &Pool, arguments: &str) -> serde_json::Value {
    serde_json::from_str(&report(pool, &format!("-json {arguments}"))).unwrap()
}

/// Checks for these words in a row, however they are spaced or wrapped.
#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    let all = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(all.contains(words), "no {words:?} in:\n{text}");
}

#[track_caller]
pub fn assert_completes(pool: &Pool, job: Job) {
    pool.wait_finished(job, PATIENCE);
    assert!(!pool.event_log(job).contains("held"), "{}", pool.event_log(job));
}
