//! Jobs that end at random moments and in random ways, while the monitor is hindered at random.

use crate::pool::{Delivery, PATIENCE, Pool, User};
use crate::work::*;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

const GPUS: usize = 16;
/// HTCondor's dates are whole seconds, so a record can pass that lacks this much more.
const DATES: f64 = 2.0;

/// Two phases, of which the second has the peak.
#[derive(Clone, Copy, Debug)]
struct Plan {
    seconds: [f64; 2],
    rates: [f64; 2],
    mib: [u32; 2],
    ending: &'static str,
}

impl Plan {
    fn new(index: u32, seconds: &RangeInclusive<u32>, random: &mut fastrand::Rng) -> Self {
        let length = f64::from(random.u32(seconds.start() * 10..=seconds.end() * 10)) / 10.0;
        let first = (length * random.f64() * 10.0).round() / 10.0;
        let endings = ["exit 0", "exit 1", "condor_rm $id", "condor_hold $id"];
        Self {
            seconds: [first, length - first],
            rates: [(); 2].map(|()| f64::from(random.u32(10..=100)) / 100.0),
            mib: [1000 + index, 9000 + index],
            ending: random.choice(endings).unwrap(),
        }
    }

    /// A job that is removed sends no output, so its times go into a mark.
    fn script(&self, index: usize) -> String {
        let Self { seconds: [t1, t2], rates: [r1, r2], mib: [m1, m2], ending } = self;
        format!(
            "id=1.{index}; gpu 0 {r1} {m1}; began=$EPOCHREALTIME; hold {t1:.1}
            gpu 0 {r2} {m2}; changed=$EPOCHREALTIME
            trap 'end_owned_loads; echo $began $changed $EPOCHREALTIME $(run_time) >/pool/marks/{index}' EXIT
            hold {t2:.1}; {ending}; hold 100"
        )
    }

    /// Whether a record that lacks as much as the manual allows could have these figures.
    fn allows(&self, times: &str, delivery: Delivery, usage: f64, peak: u32) -> bool {
        let times = Vec::from_iter(times.split_whitespace().flat_map(str::parse::<f64>));
        let [began, changed, ended, run] = times[..] else { panic!("a job printed {times:?}") };
        let [first, second] = self.rates;
        let truth = (first * (changed - began) + second * (ended - changed)) / run;
        let lacks = DATES + if delivery == Delivery::File { 3.0 } else { 30.0 };
        let of_work = 2.0 * first.max(second) / (run - lacks).max(1.0);
        (usage - truth).abs() <= (first - second).abs() * lacks / run + of_work + 0.005
            && (peak == self.mib[1] || (peak == self.mib[0] && ended - changed < lacks + 1.0))
    }
}

/// Kills, stops or freezes the monitor, for longer than a record may lack in some of the cases.
fn hinder(pool: &Pool, delivery: Delivery, random: &mut fastrand::Rng) {
    let longest = if delivery == Delivery::File { 20 } else { 50 };
    let faults = [
        "kill -9 $pid".to_owned(),
        "kill $pid".to_owned(),
        format!("kill -STOP $pid; sleep {}; kill -CONT $pid", random.u32(1..longest)),
        format!("kill -STOP $pid; sleep {}; kill -9 $pid", random.u32(1..longest)),
    ];
    let fault = random.choice(faults).unwrap();
    let pid = pool.wait_for("a monitor", PATIENCE, || pool.monitor_pid());
    std::thread::sleep(Duration::from_millis(random.u64(0..25_000)));
    pool.sh(User::Root, &format!("pid={pid}; {fault}; sleep 1"));
}

/// Checks every record that has `GPUsUsage`, and returns how many do.
pub fn run(delivery: Delivery, jobs: u32, seconds: RangeInclusive<u32>, has_faults: bool) -> u32 {
    let pool = ours(&gpus(GPUS)).delivery(delivery).default_intervals().start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let mut random = fastrand::Rng::with_seed(jobs.into());
    let plans = Vec::from_iter((0..jobs).map(|index| Plan::new(index, &seconds, &mut random)));
    let scripts = Vec::from_iter(plans.iter().enumerate().map(|(index, plan)| plan.script(index)));
    pool.submit_all(&scripts, "");
    let deadline = Instant::now() + Duration::from_secs(4 * PATIENCE);
    let is_over = || {
        let unfinished = "JobStatus != 5 || ShadowBday isnt undefined";
        pool.query(&format!("condor_q -constraint '{unfinished}'")).get("ProcId").is_empty()
    };
    while !is_over() {
        assert!(Instant::now() < deadline, "the jobs have not ended");
        match has_faults {
            true => hinder(&pool, delivery, &mut random),
            false => std::thread::sleep(Duration::from_secs(2)),
        }
    }
    let names = "-af ProcId GPUsUsage GPUsMemoryUsage";
    let records = pool.sh(User::Submitter, &format!("condor_q {names}; condor_history {names}"));
    assert_eq!(records.lines().count(), plans.len());
    let mut counted = 0;
    for record in records.lines() {
        let words = Vec::from_iter(record.split(' '));
        let (plan, times) = (plans[words[0].parse::<usize>().unwrap()], words[0]);
        let times = pool.read(&format!("/pool/marks/{times}"));
        let Ok(usage) = words[1].parse() else {
            println!("no GPUsUsage: {plan:?}");
            continue;
        };
        let peak = words[2].parse().unwrap_or(0);
        assert!(plan.allows(&times, delivery, usage, peak), "{record} for {plan:?} at {times}");
        counted += 1;
    }
    println!("{counted} of {jobs} jobs have GPUsUsage, and none of those is off");
    counted
}

both_ways!(under_random_faults_no_usage_is_off_by_more_than_the_manual_says);
fn under_random_faults_no_usage_is_off_by_more_than_the_manual_says(delivery: Delivery) {
    let (jobs, seconds) = if delivery == Delivery::File { (64, 5..=45) } else { (32, 20..=110) };
    assert!(run(delivery, jobs, seconds, true) > 0);
}
