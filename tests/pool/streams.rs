//! Streams of short jobs under HTCondor's default update intervals. Each keeps a core busy, so
//! `run.sh` runs these after the other tests, and few at a time.

use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User, Version};
use crate::work::*;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// One job in this many never opens its GPU.
const IDLE_EVERY: usize = 8;
/// The driver's samples last 1/6 s, so a job's first and last can hold work that is not its own.
const SAMPLE_SLACK: f64 = 2.0 / 6.0;
const ROUNDING: f64 = 0.005;

struct Stream {
    gpus: usize,
    jobs: usize,
    seconds: RangeInclusive<u32>,
}

const SHORT: Stream = Stream { gpus: 16, jobs: 128, seconds: 3..=20 };
const TINY: Stream = Stream { gpus: 8, jobs: 160, seconds: 1..=3 };
const WIDE: Stream = Stream { gpus: 64, jobs: 128, seconds: 3..=30 };

/// What a job is told to do. No two jobs that work have the same memory.
#[derive(Clone, Copy, Debug)]
struct Plan {
    seconds: u32,
    rate: f64,
    mib: f64,
}

#[derive(Debug)]
struct Record {
    plan: Plan,
    /// By the job's own clock, as a loaded machine stretches it.
    busy_seconds: f64,
    run_time: f64,
    average: Option<f64>,
    usage: Option<f64>,
    peak: Option<f64>,
    gpu: String,
}

impl Plan {
    fn is_idle(&self) -> bool {
        self.mib == 0.0
    }

    /// The job prints when its load began and ended, and its run time.
    fn script(&self) -> String {
        let Self { seconds, rate, mib } = self;
        let load = if self.is_idle() { ":".into() } else { format!("gpu 0 {rate} {mib}") };
        format!(
            "{load}; began=$EPOCHREALTIME; hold {seconds}; echo $began $EPOCHREALTIME $(run_time)"
        )
    }
}

impl Record {
    /// A false 0, or a figure that this job cannot have caused. An undefined one is not false.
    fn is_false(&self) -> bool {
        let impossible = |usage: f64| match self.plan.is_idle() {
            true => usage != 0.0,
            false => usage <= 0.0 || usage > self.plan.rate + SAMPLE_SLACK / self.run_time,
        };
        self.peak.is_some_and(|peak| peak != self.plan.mib)
            || [self.average, self.usage].into_iter().flatten().any(impossible)
    }

    /// The exact peak, and usage within two seconds of the job's work.
    fn is_accurate(&self) -> bool {
        let truth = self.busy_seconds / self.run_time;
        let tolerance = 2.0 * self.plan.rate / self.run_time + ROUNDING;
        self.peak == Some(self.plan.mib)
            && self.usage == self.average
            && self.usage.is_some_and(|usage| (usage - truth).abs() <= tolerance)
    }
}

impl Stream {
    fn plans(&self) -> Vec<Plan> {
        let mut random = fastrand::Rng::with_seed(self.gpus as u64);
        let plan = |index: usize| {
            let seconds = random.u32(self.seconds.clone());
            let rate = f64::from(random.u32(20..=100)) / 100.0;
            match index % IDLE_EVERY == IDLE_EVERY - 1 {
                true => Plan { seconds, rate: 0.0, mib: 0.0 },
                false => Plan { seconds, rate, mib: 1000.0 + 10.0 * index as f64 },
            }
        };
        (0..self.jobs).map(plan).collect()
    }

    /// Runs the jobs, and checks what holds however the figures are delivered.
    fn run(&self, pool: Builder) -> Vec<Record> {
        let pool = pool.world(&gpus(self.gpus)).config("NUM_CPUS = 64").default_intervals().start();
        wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
        let plans = self.plans();
        let cluster = pool.submit_all(&plans.iter().map(Plan::script).collect::<Vec<_>>(), "");
        pool.wait_until("every job's record", 4 * PATIENCE, || {
            let history = pool.read("/var/spool/condor/history");
            history.lines().filter(|line| line.starts_with("***")).count() == self.jobs
        });
        let records = records(&pool, cluster, &plans);
        assert_eq!(records.len(), self.jobs);
        let used: BTreeSet<_> = records.iter().map(|record| &record.gpu).collect();
        assert_eq!(used.len(), self.gpus, "some GPUs had no job");
        expect(&records, "are not false", 100, |_| true, |record| !record.is_false());
        records
    }

    fn check(&self, delivery: Delivery) {
        let records = self.run(ours("").delivery(delivery));
        let (seconds, percent) = if delivery == Delivery::File { (3, 99) } else { (15, 95) };
        let long = |record: &Record| record.plan.seconds >= seconds;
        if *self.seconds.end() >= seconds {
            let claim = format!("of {seconds} s or more are accurate");
            expect(&records, &claim, percent, long, Record::is_accurate);
        }
        if delivery == Delivery::File {
            let idle = |record: &Record| long(record) && record.plan.is_idle();
            expect(&records, "that never opened a GPU read 0", 100, idle, Record::is_accurate);
        }
    }
}

fn records(pool: &Pool, cluster: Job, plans: &[Plan]) -> Vec<Record> {
    let names = "ProcId GPUsAverageUsage GPUsUsage GPUsMemoryUsage AssignedGPUs";
    let history = pool.sh(User::Submitter, &format!("condor_history {} -af {names}", cluster.0));
    let record = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let index: usize = words[0].parse().unwrap();
        let [began, ended, run_time] = printed_times(&pool.output_of(cluster, index));
        Record {
            plan: plans[index],
            busy_seconds: plans[index].rate * (ended - began),
            run_time,
            average: words[1].parse().ok(),
            usage: words[2].parse().ok(),
            peak: words[3].parse().ok(),
            gpu: words[4].into(),
        }
    };
    history.lines().map(record).collect()
}

/// At least `percent` of the records that are `chosen` must be `good`. Prints those that are not.
#[track_caller]
fn expect(
    records: &[Record],
    claim: &str,
    percent: usize,
    chosen: impl Fn(&Record) -> bool,
    good: impl Fn(&Record) -> bool,
) {
    let (right, wrong): (Vec<_>, Vec<_>) =
        records.iter().filter(|record| chosen(record)).partition(|record| good(record));
    let total = right.len() + wrong.len();
    println!("{} of {total} jobs {claim}", right.len());
    wrong.iter().for_each(|record| println!("  {record:?}"));
    assert!(total > 0 && right.len() * 100 >= total * percent, "{percent}% must be");
}

both_ways!(jobs_of_3_to_20_s_on_16_gpus);
fn jobs_of_3_to_20_s_on_16_gpus(delivery: Delivery) {
    SHORT.check(delivery);
}

both_ways!(jobs_of_1_to_3_s_on_8_gpus);
fn jobs_of_1_to_3_s_on_8_gpus(delivery: Delivery) {
    TINY.check(delivery);
}

both_ways!(jobs_of_3_to_30_s_in_64_slots);
fn jobs_of_3_to_30_s_in_64_slots(delivery: Delivery) {
    WIDE.check(delivery);
}

#[test]
fn jobs_that_exit_or_are_removed_or_held_at_random_have_their_usage_by_file() {
    assert!(crate::endings::run(Delivery::File, 100, 4..=14, false) >= 99);
}

/// There most jobs this short end with no figures, so the one promise is that none is false.
#[test]
fn jobs_of_3_to_20_s_on_htcondor_23_9() {
    SHORT.run(ours("").version(Version::V23_9));
}
