//! Jobs past their first five minutes. These are the longest tests, so their module's name has
//! them start first.

use crate::pool::{Delivery, PATIENCE, Pool, Version};
use crate::work::*;

const WATTS: f64 = 500.0;
/// 305 s at 2000 MiB, then 15% more every 3 s, 26 times.
const CLIMB: &str = "gpu 0 0.5 2000; hold 305
    for mib in $(awk 'BEGIN { for (n = 1; n <= 26; n++) print int(2000 * 1.15 ^ n) }'); do
        gpu 0 0.5 $mib; hold 3
    done";
const CLIMB_SECONDS: f64 = 305.0 + 26.0 * 3.0;
const LAST_STEPS: [f64; 2] = [65837.0, 75713.0];

fn wait_long(pool: &Pool, work: &Work) {
    pool.wait_finished(work.job, 400 + PATIENCE);
}

both_ways!(late_changes_and_energy_reach_the_record);
fn late_changes_and_energy_reach_the_record(delivery: Delivery) {
    let gpu = |n| format!("gpu {n} memory=81920 idle-watts=100 busy-watts=400\n");
    let pool = ours(&(0..7).map(gpu).collect::<String>());
    let pool = pool.delivery(delivery).default_intervals().start();
    let climb = Work::submit(&pool, CLIMB, "", 0.5 * CLIMB_SECONDS, 75713);
    let steps = "for mib in 4000 12000 20000 28000 36000; do gpu 0 1 $mib; hold 8; done";
    let surges = [
        Work::submit(&pool, &format!("gpu 0 0 1000; hold 335; {steps}"), "", 40.0, 36000),
        Work::submit(&pool, "gpu 0 0.5 1000; hold 340; gpu 0 0.5 39000; hold 6", "", 173.0, 39000),
        Work::submit(&pool, "gpu 0 0.5 1000; hold 340; gpu 0 0.5 1025; hold 6", "", 173.0, 1025),
        Work::submit(&pool, "gpu 0 0.1 1000; hold 325; gpu 0 1 1000; hold 50", "", 82.5, 1000),
    ];
    let steady = [300, 380].map(|seconds| (Work::steady(&pool, 1.0, 3000, seconds, ""), seconds));

    wait_long(&pool, &climb);
    surges.iter().for_each(|work| work.assert_own_figures(&pool));
    let outcome = climb.outcome(&pool);
    assert_near(outcome.usage, outcome.true_usage, USAGE_TOLERANCE);
    match delivery {
        Delivery::File => assert_eq!(outcome.peak, Some(outcome.true_peak)),
        // An ad takes about as long to reach the starter as the last step lasts.
        Delivery::Ad => assert!(LAST_STEPS.map(Some).contains(&outcome.peak), "{outcome:?}"),
    }
    for (work, seconds) in steady {
        work.assert_own_figures(&pool);
        let energy = pool.history(work.job).number("GPUsEnergyUsage");
        let part = energy.unwrap_or_default() / (WATTS * f64::from(seconds));
        // By ad, energy earns an update each time that it has grown by about a tenth.
        let least = if delivery == Delivery::File { 0.98 } else { 0.87 };
        assert!((least..=1.02).contains(&part), "{energy:?} J in {seconds} s");
    }
}

/// There figures wait for the next advertisement, a minute apart, and zeros for three of them.
#[test]
fn htcondor_23_9_gives_late_figures_and_no_false_zeros() {
    let pool = ours(&gpus(4)).version(Version::V23_9).default_intervals().start();
    let idle = pool.submit("hold 270", "");
    let last_moment = pool.submit("hold 130; gpu 0 1 5000; hold 5", "");
    let late_start = Work::submit(&pool, "hold 200; gpu 0 1 6000; hold 80", "", 80.0, 6000);
    let late_peak = "gpu 0 0.5 2000; hold 305; gpu 0 0.5 9000; hold 70";
    let late_peak = Work::submit(&pool, late_peak, "", 187.5, 9000);

    wait_long(&pool, &late_peak);
    late_peak.outcome(&pool).assert_true();
    let record = pool.wait_finished(idle, PATIENCE);
    assert_eq!([record.get("GPUsAverageUsage"), record.get("GPUsMemoryUsage")], ["0.0", "0"]);
    let record = pool.wait_finished(last_moment, PATIENCE);
    assert!(record.number("GPUsMemoryUsage").is_none_or(|mib| mib == 5000.0), "{}", record.long());
    assert_ne!(record.number("GPUsAverageUsage"), Some(0.0));
    let outcome = late_start.outcome(&pool);
    assert_eq!(outcome.peak, Some(6000.0));
    let most = outcome.true_usage + USAGE_TOLERANCE;
    assert!(outcome.usage.is_some_and(|usage| usage > 0.0 && usage <= most), "{outcome:?}");
}

/// There a record is up to a minute old, which is more than a tenth of these runs.
#[test]
fn on_htcondor_23_9_jobs_of_two_phases_have_a_true_usage_or_none() {
    let pool = ours(&gpus(16)).version(Version::V23_9).default_intervals().start();
    let works = Vec::from_iter((0..16).map(|n| {
        let half = 40.0 + 2.5 * f64::from(n);
        let script = format!("gpu 0 1 500; hold {half}; gpu 0 0.2 500; hold {half}");
        (Work::submit(&pool, &script, "", 1.2 * half, 500), 2.0 * half)
    }));
    let mut counted = 0;
    for (work, seconds) in works {
        let Outcome { true_usage: truth, usage: average, .. } = work.outcome(&pool);
        assert!(average.is_some(), "no figures after {seconds} s");
        let Some(usage) = pool.history(work.job).number("GPUsUsage") else { continue };
        let covered = 0.9 * seconds - 2.0;
        let highest = 0.2 + 0.4 * seconds / covered;
        assert!((truth - 0.02..highest + 0.01).contains(&usage), "{usage} after {seconds} s");
        counted += 1;
    }
    println!("{counted} of 16 have GPUsUsage");
}
