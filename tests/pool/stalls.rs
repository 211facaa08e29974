//! GPUs that read as busy and do no work.

use crate::fleet::{fleet, fleet_json};
use crate::policies::{idle_policy, wait_held};
use crate::pool::{Delivery, PATIENCE, User};
use crate::work::*;

const SPIN: &str = "1 9000 sm=0.02 bandwidth=0";

/// Works on the node's first two GPUs for 10 s, and then spins there at 30 W over idle.
/// It prints when it began to work and to spin, as ages of its run.
fn hang(seconds: u32) -> String {
    format!(
        "gpu 0 0.9 9000; gpu 1 0.9 9000; run_time; hold 10
         for k in 0 1; do world gpu $(device $k) busy-watts=30; gpu $k {SPIN}; done; run_time
         hold {seconds}"
    )
}

both_ways!(a_hung_collective_keeps_its_usage_and_is_called_stalled);
fn a_hung_collective_keeps_its_usage_and_is_called_stalled(delivery: Delivery) {
    // With the idle policy as it is shipped, but for its short times.
    let pool = idle_policy(ours(&gpus(2)).delivery(delivery), 0);
    let job =
        pool.submit(&format!("{}; {}; run_time", hang(70), until("seen")), "request_gpus = 2");
    let id = format!("{}.0", job.0);
    wait_for_slot(&pool, "slot1_1", "GPUsStalledSeconds >= 30 && GPUsIdleSeconds == 0");
    assert_says(&fleet(&pool, "", 0), &format!("STALLED FOR AS OF {id} submitter@localhost"));
    assert!(fleet_json(&pool, "", 0)["stalled_jobs"][0]["stalled_seconds"].as_f64() >= Some(30.0));
    let screen = report(&pool, &id);
    ["No work since", "It is probably stuck"].into_iter().for_each(|it| assert_says(&screen, it));
    let table = pool.sh(User::Submitter, "condor_gpu_monitor -once -table");
    assert_eq!(table.matches("! stalled for").count(), 2, "{table}");
    pool.write("/pool/marks/seen", "");

    assert_completes(&pool, job);
    let record = pool.history(job);
    let [worked_from, spun_from, end] = printed_times(&pool.job_output(job));
    let (worked, spun) = (0.9 * (spun_from - worked_from) / end, (end - spun_from) / end);
    assert_near(record.number("GPUsUsage"), 2.0 * (worked + spun), 2.0 * USAGE_TOLERANCE);
    // A stall shows at the second reading of compute, and a record by ad is renewed in steps.
    assert_near(record.number("GPUsStalledUsage"), 2.0 * spun - 0.1, 0.15);
    let screen = report(&pool, &id);
    assert!(screen.contains("It was probably stuck") && !screen.contains("batches"), "{screen}");
    assert_says(&screen, "% busy, but doing no work");
    let hours = &report_json(&pool, "")["total"];
    let part = |name: &str| Some(hours[name].as_f64()? / hours["gpu_hours_held"].as_f64()?);
    assert_near(part("gpu_hours_wasted"), 1.0 - worked - 0.05, 0.08);
    assert_near(
        part("gpu_hours_used").zip(part("gpu_hours_wasted")).map(|it| it.0 + it.1),
        1.0,
        0.01,
    );
    assert_says(&report(&pool, ""), "jobs were stalled");
}

#[test]
fn a_stalled_job_is_held_if_that_has_a_limit_and_no_working_job_is() {
    let world = format!("{}gpu 4 name=4 busy-watts=45 limit=100\n", gpus(4));
    let pool = idle_policy(ours(&world).config("GPU_STALLED_LIMIT = 15"), 0);
    let then = |load: &str| format!("gpu 0 0.9 100; hold 10; gpu 0 {load}; hold 55");
    let capped =
        pool.submit(&then("1 100 sm=0.02 bandwidth=0"), r#"require_gpus = DeviceName == "4""#);
    pool.wait_running(capped);
    let hung = pool.submit(&hang(200), "request_gpus = 2");
    let working = [
        pool.submit(&then("1 100 sm=0.9 bandwidth=0"), ""),
        pool.submit(&then("0.1 100 sm=0.02 bandwidth=0 burst=1:4"), ""),
        capped,
    ];
    wait_held(
        &pool,
        hung,
        "704",
        "probably stuck.*no work for [3-9][0-9] seconds, and the limit is 15",
    );
    assert_says(&report(&pool, &format!("{}.0", hung.0)), "It was probably stuck");
    for job in working {
        assert_completes(&pool, job);
        assert_eq!(pool.history(job).number("GPUsStalledUsage"), Some(0.0));
    }
}

#[test]
fn on_a_gpu_whose_reading_is_stuck_an_idle_job_has_0_and_is_held() {
    let pool = idle_policy(ours(&gpus(2)), 0);
    let killed = "for k in 0 1; do gpu $k 1 9000; done; hold 5; world stick 0; world stick 1";
    pool.wait_finished(pool.submit(killed, "request_gpus = 2"), PATIENCE);
    wait_for_slot(
        &pool,
        "slot1",
        r#"regexp("reading is stuck", GPUsMonitorReason) && GPUsUsage == 0"#,
    );
    pool.wait_until("the end of its claim", PATIENCE, || pool.slot("slot1").get("GPUs") == "2");
    for job in ["hold 200", "gpu 0 0 500; hold 200"].map(|script| pool.submit(script, "")) {
        wait_held(&pool, job, "701", "idle for");
        assert_eq!(pool.queued(job).get("GPUsAverageUsage"), "0.0");
    }
}

#[test]
fn a_reading_that_sticks_as_one_of_a_jobs_processes_is_killed_is_not_its_usage() {
    let pool = ours(&format!("{}gpu 2 arch=ampere\ngpu 3 arch=ampere\n", gpus(2))).start();
    let mut jobs = Vec::new();
    for name in ["NVIDIA H100", "NVIDIA A100"] {
        for (fault, is_sound) in [("world stick $(device 0)", false), ("true", true)] {
            let script = format!(
                "gpu 0 0 500; child 'gpu 0 1 9000; hold 200'; worker=$!; hold 15
                 {fault}; kill -9 $worker; world end $(device 0) $worker; hold 20"
            );
            let kind = format!(r#"require_gpus = regexp("{name}", DeviceName)"#);
            jobs.push((pool.submit(&script, &kind), is_sound));
        }
    }
    for (job, is_sound) in jobs {
        assert_completes(&pool, job);
        let usage = pool.history(job).number("GPUsUsage");
        assert_eq!(usage.is_some(), is_sound, "{job:?}: {usage:?}");
    }
}
