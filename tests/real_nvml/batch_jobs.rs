//! Jobs in real pools, whose GPUs `condor_gpu_discovery` finds through NVIDIA's library too.

use crate::node::on_both;
use crate::pool::{Builder, PATIENCE, User};
use crate::real_nvml::Branch;
use crate::work::{Work, assert_near};

fn ours(branch: Branch, world: &str) -> Builder {
    branch.pool().world(world).config_file("90-gpu-monitor.conf").default_intervals()
}

on_both!(lone_jobs_get_their_own_figures);
fn lone_jobs_get_their_own_figures(branch: Branch) {
    let pool = ours(branch, "gpu 0\ngpu 1 naming=instant\ngpu 2\ngpu 3").start();
    let peaking = "gpu 0 0.5 1000; hold 20; gpu 0 0.5 30000; hold 5; gpu 0 0.5 1000; hold 20";
    let bursts = "gpu 0 1 4000 burst=0.7:0.8; hold 45";
    let works = [
        Work::submit(&pool, "gpu 0 0.8 9000; mark steady; hold 45", "", 36.0, 9000),
        Work::submit(&pool, peaking, "", 22.5, 30000),
        Work::submit(&pool, bursts, "", 21.0, 4000),
        Work::submit(&pool, "hold 45", "", 0.0, 0),
    ];
    let pid = pool.wait_for_mark("steady");
    let smi = "/pool/lib/nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader";
    let listed = pool.sh(User::Submitter, smi);
    assert!(listed.lines().any(|line| line == format!("{pid}, 9000 MiB")), "{listed}");

    works.iter().for_each(|work| work.assert_own_figures(&pool));
    let record = pool.history(works[0].job);
    assert_near(record.number("GPUsComputeUsage"), 0.8 * 0.8, 0.05);
    // The stand-in cannot give R535 power or energy.
    match (branch, record.number("GPUsEnergyUsage")) {
        (Branch::R535, energy) => assert_eq!(energy, None),
        (Branch::R550, energy) => assert_near(energy, 45.0 * 210.0, 7.0 * 210.0),
    }
    pool.assert_startd_never_died();
}

// The GPU's memory can read the same before and after the change of job.
on_both!(back_to_back_jobs_with_the_same_memory_are_told_apart);
fn back_to_back_jobs_with_the_same_memory_are_told_apart(branch: Branch) {
    let pool = ours(branch, "gpu 0").start();
    let works = [0.9, 0.2, 0.6].map(|usage| (Work::steady(&pool, usage, 5000, 20, ""), usage));
    for (work, usage) in works {
        let outcome = work.outcome(&pool);
        assert_eq!(outcome.peak, Some(5000.0));
        // A short job's record may lack two seconds of its work.
        assert_near(outcome.usage, outcome.true_usage, 2.0 * usage / 20.0);
    }
    let claims = pool.log("StartLog").matches("Request accepted").count();
    assert_eq!(claims, 1, "the claim was not reused");
}

on_both!(jobs_that_share_a_gpu_get_their_own_memory_and_a_part_of_its_work);
fn jobs_that_share_a_gpu_get_their_own_memory_and_a_part_of_its_work(branch: Branch) {
    let pool = ours(branch, "gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    let works =
        [(0.2, 500), (0.6, 8000)].map(|(usage, mib)| Work::steady(&pool, usage, mib, 50, ""));
    works.iter().for_each(|work| pool.wait_running(work.job));
    assert!(!pool.event_log(works[0].job).contains("Job terminated"), "the jobs did not overlap");
    for work in works {
        let outcome = work.outcome(&pool);
        assert_eq!(outcome.peak, Some(outcome.true_peak));
        // A sample names one process, so the split is an estimate.
        assert_near(outcome.usage, outcome.true_usage, 0.1);
    }
}

/// A steady 10% beside 2 s at 90% in every 6 s, on a GPU for each way in which firmware may name
/// processes.
fn light_jobs_beside_bursts(branch: Branch, draw: &str, seconds: u32) {
    let gpus = ["any", "instant"].iter().enumerate();
    let gpus = gpus.map(|(n, naming)| format!("gpu {n} name={n} naming={naming} draw={draw}\n"));
    let pool =
        ours(branch, &gpus.collect::<String>()).config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    let works = [0, 1].map(|n| {
        let on = format!("require_gpus = DeviceName == \"{n}\"");
        let bursts = format!("gpu 0 0.9 8000 burst=2:4; hold {seconds}");
        let bursts = Work::submit(&pool, &bursts, &on, 0.3 * f64::from(seconds), 8000);
        [Work::steady(&pool, 0.1, 500, seconds, &on), bursts]
    });
    for work in works.as_flattened() {
        let usage = pool.wait_finished(work.job, PATIENCE + u64::from(seconds)).number("GPUsUsage");
        let outcome = work.outcome(&pool);
        println!("{usage:?} for {:.3}", outcome.true_usage);
        assert_near(usage, outcome.true_usage, 0.025);
        assert_eq!(outcome.peak, Some(outcome.true_peak));
    }
}

on_both!(a_light_job_loses_no_work_to_a_bursty_one);
fn a_light_job_loses_no_work_to_a_bursty_one(branch: Branch) {
    light_jobs_beside_bursts(branch, "even", 96);
}

#[test]
#[ignore = "it takes seven minutes"]
fn six_minute_jobs_get_their_own_figures_from_random_draws() {
    light_jobs_beside_bursts(Branch::R550, "random", 360);
}

on_both!(mig_jobs_get_their_memory_and_compute_and_no_false_usage);
fn mig_jobs_get_their_memory_and_compute_and_no_false_usage(branch: Branch) {
    let pool = ours(branch, "gpu 0 gpm=no-graphics\nmig 0 2").start();
    let jobs = [(0.8, 9000), (0.2, 1500)].map(|(busy, mib)| {
        (pool.submit(&format!("gpu 0 {busy} {mib} sm=0.5; hold 45"), ""), busy, mib)
    });
    for (job, busy, mib) in jobs {
        let record = pool.wait_finished(job, 2 * PATIENCE);
        assert!(record.get("AssignedGPUs").starts_with("MIG-b0c000"), "{}", record.long());
        assert_eq!(record.number("GPUsMemoryUsage"), Some(mib.into()));
        assert_eq!(["GPUsAverageUsage", "GPUsUsage"].map(|it| record.get(it)), ["undefined"; 2]);
        assert_near(record.number("GPUsComputeUsage"), busy * 0.5, 0.04);
    }
}
