//! A monitor that ends in mid-job under a startd that runs on.

use crate::pool::{BUILT_MONITOR, Delivery, MONITOR, PATIENCE, Pool, User, last_release};
use crate::work::*;

/// The peak comes before the mark, so only the state file can carry it past a restart.
const EARLY_PEAK: &str = "gpu 0 0.5 9000; hold 12; gpu 0 0.5 1000; hold 3; mark past-peak; hold 50";

/// The manual promises to lose nothing only where the driver's 12 s of samples cover the restart.
const QUICK_RESTART: &str = "STARTD_CRON_GPUs_MONITOR_PERIOD = 4";

fn terminate_monitor(pool: &Pool) -> u32 {
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill {monitor}"));
    pool.wait_until("the monitor to end", PATIENCE, || pool.monitor_pid() != Some(monitor));
    monitor
}

both_ways!(stopped_by_hand_it_leaves_nothing_behind_and_no_usage);
fn stopped_by_hand_it_leaves_nothing_behind_and_no_usage(delivery: Delivery) {
    let pool = ours("gpu 0").config("STARTD_CRON_GPUs_MONITOR_PERIOD = 600");
    let pool = pool.delivery(delivery).default_intervals().start();
    let job =
        pool.submit("gpu 0 0.1 500; hold 15; mark running; hold 3; gpu 0 1 9000; hold 35", "");
    pool.wait_for_mark("running");
    terminate_monitor(&pool);
    pool.wait_until("its worker to end", 5, || pool.worker_pid().is_none());
    assert_eq!(pool.successor_pid(), None);
    assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsUsage"), "undefined");
    assert_eq!(pool.monitor_pid(), None);
}

#[test]
fn restarted_by_hand_it_keeps_a_jobs_totals_and_an_idle_jobs_zeros() {
    let pool = ours("gpu 0\ngpu 1").config(QUICK_RESTART).default_intervals().start();
    let idle = pool.submit("hold 65", "");
    let work = Work::submit(&pool, EARLY_PEAK, "", 32.5, 9000);
    pool.wait_for_mark("past-peak");
    terminate_monitor(&pool);
    work.assert_own_figures(&pool);
    assert_eq!(figures(&pool.wait_finished(idle, PATIENCE)), ZEROS);
}

#[test]
fn processes_that_come_and_go_during_a_restart_cost_a_job_nothing() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2");
    let pool = pool.config("STARTD_CRON_GPUs_MONITOR_PERIOD = 6").default_intervals().start();
    let until_gone = format!("mark first; {}; hold 2", until("gone"));
    pool.submit(&format!("gpu 0 0.7 8000; {}; hold 3", until("gone")), "");
    let script =
        format!("child 'gpu 0 0.2 500; hold 12; {until_gone}'; wait; gpu 0 0.2 700; hold 35");
    let job = pool.submit(&script, "");
    pool.wait_for_mark("first");
    terminate_monitor(&pool);
    pool.write("/pool/marks/gone", "");
    let record = pool.wait_finished(job, 2 * PATIENCE);
    assert_near(record.number("GPUsUsage"), 0.2, 0.03);
    assert_eq!(record.get("GPUsMemoryUsage"), "700");
}

both_ways!(without_the_state_file_part_of_a_run_does_not_pass_for_the_whole);
fn without_the_state_file_part_of_a_run_does_not_pass_for_the_whole(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).default_intervals().start();
    let script = "gpu 0 0.5 1000; hold 12; mark running; hold 48";
    let work = Work::submit(&pool, script, "", 30.0, 1000);
    pool.wait_for_mark("running");
    let monitor = pool.monitor_pid().unwrap();
    let state = "/var/log/condor/.condor_gpu_monitor.state";
    pool.sh(User::Root, &format!("kill -9 {monitor}; rm {state}"));
    work.outcome(&pool).assert_true();
    assert_eq!(pool.history(work.job).get("GPUsUsage"), "undefined");
    assert!(pool.monitor_pid().is_some_and(|pid| pid != monitor));
}

both_ways!(an_upgrade_from_the_last_release_in_mid_job);
fn an_upgrade_from_the_last_release_in_mid_job(delivery: Delivery) {
    let pool = ours("gpu 0\ngpu 1").program(last_release()).config(QUICK_RESTART);
    let pool = pool.delivery(delivery).default_intervals().start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let work = Work::submit(&pool, EARLY_PEAK, "", 32.5, 9000);
    pool.wait_for_mark("past-peak");
    pool.copy_in(BUILT_MONITOR, &format!("{MONITOR}.new"));
    pool.sh(User::Root, &format!("mv {MONITOR}.new {MONITOR}"));
    terminate_monitor(&pool);

    // Only the new program sets this.
    wait_in_startd(&pool, "slot1_1", "GPUsMemoryAtLeast == 9000");
    // The old program's ads are still in the startd, and must not give this job their zeros.
    let brief = pool.wait_finished(pool.submit("gpu 0 0.9 4000; hold 2", ""), PATIENCE);
    assert!(brief.number("GPUsMemoryUsage").is_none_or(|mib| mib == 4000.0), "{}", brief.long());
    assert_eq!(figures(&pool.wait_finished(pool.submit("hold 20", ""), PATIENCE)), ZEROS);
    work.assert_own_figures(&pool);
}

/// The last status has the startd replace the job's file, so the slot must have the figures too.
#[test]
fn a_young_job_that_ends_while_the_monitor_restarts_keeps_its_partial_figures() {
    let pool = ours("gpu 0").default_intervals().config("STARTD_CRON_GPUs_MONITOR_PERIOD = 300");
    let pool = pool.head_start(12).start();
    let job = pool.submit(
        "gpu 0 0.9 5000; hold 5; mark working; until [[ -e /pool/marks/end ]]; do hold 1; done",
        "",
    );
    pool.wait_for_mark("working");
    pool.sh(User::Root, &format!("kill {}", pool.monitor_pid().unwrap()));
    wait_for_slot(&pool, "slot1_1", r#"GPUsMonitorStatus == "stopped""#);
    pool.write("/pool/marks/end", "");
    let record = pool.wait_finished(job, PATIENCE);
    assert_eq!(record.get("GPUsMemoryUsage"), "5000");
}
