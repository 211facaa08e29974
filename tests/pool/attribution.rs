//! Finding the slot of a process, and falling back to device figures where that is impossible.

use crate::pool::{Builder, Delivery, PATIENCE, User, Version};
use crate::work::*;

#[test]
fn children_and_daemons_count_and_outsiders_and_impostors_do_not() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 3").default_intervals().start();
    let outsider = pool.sh(User::Root, "setsid sleep 500 >/dev/null 2>&1 & echo $!");
    pool.world.set(&format!("load 0 {outsider} 0.2 7000"));
    let script = "child 'gpu 0 0.1 300; hold 45'; daemonize 'gpu 0 0.2 400; hold 45'; hold 45";
    let victim = Work::submit(&pool, script, "", 0.3 * 45.0, 700);
    pool.wait_running(victim.job);
    let script = r#"cp /bin/bash condor_starter
        ./condor_starter -c '/pool/job.sh <(echo "gpu 0 0.4 5000; hold 40"); true' -f -a slot1_1"#;
    let impostor = Work::submit(&pool, script, "", 16.0, 5000);
    victim.assert_own_figures(&pool);
    impostor.assert_own_figures(&pool);
}

both_ways!(renamed_slots_starter_logs_named_by_job_and_strict_evaluation);
fn renamed_slots_starter_logs_named_by_job_and_strict_evaluation(delivery: Delivery) {
    let config = "SLOT_TYPE_1 = 100%
        NUM_SLOTS_TYPE_1 = 1
        SLOT_TYPE_1_PARTITIONABLE = true
        SLOT_TYPE_1_NAME_PREFIX = a100_
        STARTER_LOG_NAME_APPEND = JobId
        STARTD.STRICT_CLASSAD_EVALUATION = true
        GPU_DISCOVERY_EXTRA = -repeat 2";
    let pool = ours("gpu 0").delivery(delivery).config(config).default_intervals().start();
    let works = [Work::steady(&pool, 0.2, 700, 40, ""), Work::steady(&pool, 0.6, 900, 40, "")];
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    assert!(pool.history(works[0].job).get("LastRemoteHost").starts_with("a100_1_"));
}

both_ways!(a_second_startd_with_the_same_slot_names_is_kept_apart);
fn a_second_startd_with_the_same_slot_names_is_kept_apart(delivery: Delivery) {
    let second = r#"SECOND = $(STARTD)
        SECOND_ARGS = -local-name second
        DAEMON_LIST = $(DAEMON_LIST) SECOND
        DC_DAEMON_LIST = + SECOND
        SECOND.STARTD_NAME = second
        SECOND.STARTD_LOG = $(LOG)/SecondLog
        SECOND.STARTD_ADDRESS_FILE = $(LOG)/.second_address
        SECOND.STARTD_CLAIM_ID_FILE = $(LOG)/.second_claim_id
        SECOND.EXECUTE = /var/lib/condor/second"#;
    let pool = ours("gpu 0")
        .delivery(delivery)
        .config(second)
        .before_start("install -d -o condor /var/lib/condor/second")
        .start();
    let first = Work::steady(&pool, 0.2, 700, 45, r#"requirements = !regexp("second", Name)"#);
    let second = Work::steady(&pool, 0.6, 9000, 45, r#"requirements = regexp("second", Name)"#);
    first.assert_own_figures(&pool);
    second.assert_own_figures(&pool);
}

/// A heavy job and then a light one on the same GPU, each with that GPU's figures over its own run.
/// Their usage may be off by `seconds_off` of their work.
fn short_jobs_get_device_figures(pool: Builder, seconds_off: f64, reason: &str) {
    const SECONDS: u32 = 20;
    let pool = pool.start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let heavy = Work::steady(&pool, 0.9, 30000, SECONDS, "priority = 1");
    let light = Work::steady(&pool, 0.2, 2000, SECONDS, "");
    let flagged = format!(
        r#"GPUsAttribution == "device" && regexp("{reason}", GPUsMonitorReason) && GPUsMemoryUsage > 0"#
    );
    wait_in_startd(&pool, "slot1_1", &flagged);
    for (work, rate) in [(heavy, 0.9), (light, 0.2)] {
        let outcome = work.outcome(&pool);
        assert_near(outcome.usage, outcome.true_usage, seconds_off * rate / f64::from(SECONDS));
        assert_near(outcome.peak, outcome.true_peak, 1.0);
        assert_eq!(pool.history(work.job).get("GPUsUsage"), "undefined");
    }
}

both_ways!(hidepid_gives_device_figures);
fn hidepid_gives_device_figures(delivery: Delivery) {
    let pool = ours("gpu 0").hidepid().delivery(delivery).default_intervals();
    short_jobs_get_device_figures(pool, 2.0, "hidepid");
}

/// There a job's figures wait for an advertisement, so these come every 2 s. Its account opens
/// only when the startd has been asked about it, and so can lack its first seconds.
#[test]
fn hidepid_gives_device_figures_on_htcondor_23_9() {
    short_jobs_get_device_figures(ours("gpu 0").hidepid().version(Version::V23_9), 3.0, "hidepid");
}

both_ways!(a_foreign_pid_namespace_gives_device_figures);
fn a_foreign_pid_namespace_gives_device_figures(delivery: Delivery) {
    let pool = ours("gpu 0 pid-offset=3000000").delivery(delivery).default_intervals();
    short_jobs_get_device_figures(pool, 2.0, "/proc does not show");
}

#[test]
fn a_driver_that_lists_no_processes_gives_device_figures() {
    let pool = ours("gpu 0 lists=hidden").default_intervals();
    short_jobs_get_device_figures(pool, 2.0, "lists no process");
}

#[test]
fn under_hidepid_a_job_of_seconds_has_figures_and_an_idle_gpu_gives_zeros() {
    let pool = ours("gpu 0").hidepid().default_intervals().start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let busy = Work::steady(&pool, 0.8, 7000, 5, "");
    let outcome = busy.outcome(&pool);
    assert_near(outcome.usage, outcome.true_usage, 2.0 * 0.8 / 5.0);
    assert_eq!(outcome.peak, Some(7000.0));
    assert_eq!(figures(&pool.wait_finished(pool.submit("hold 5", ""), PATIENCE)), ZEROS);
}

#[test]
fn under_hidepid_a_job_that_began_while_the_monitor_was_frozen_gets_no_zeros() {
    let pool = ours("gpu 0").hidepid().default_intervals().start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill -STOP {monitor}"));
    let job = pool.submit("gpu 0 1 9000; hold 5; release 0; hold 15; mark idle; hold 15", "");
    pool.wait_for_mark("idle");
    pool.sh(User::Root, &format!("kill -CONT {monitor}"));
    // The worker has seen the peak unless the idle node had already come to rest.
    let figures = figures(&pool.wait_finished(job, PATIENCE));
    assert!([UNKNOWN, "undefined undefined 9000"].contains(&figures.as_str()), "{figures}");
}

/// The startd's quotient begins up to an interval before the job, hence the short interval. It
/// makes none for a job that began before it had any busy seconds of the device.
#[test]
fn per_job_off_leaves_device_figures_to_the_startd() {
    let pool = with_arguments(ours("gpu 0"), "-interval 2s -per-job off");
    let pool = pool.config("ADVERTISE_CMR_UPTIME_SECONDS = true").start();
    wait_for_slot(&pool, "slot1", "UptimeGPUsSeconds isnt undefined");
    let work = Work::steady(&pool, 0.5, 2000, 60, "");
    let flagged =
        r#"GPUsAttribution == "device" && GPUsMonitorReason == "" && GPUsMemoryUsage > 0"#;
    wait_for_slot(&pool, "slot1_1", flagged);
    let outcome = work.outcome(&pool);
    assert_near(outcome.usage, outcome.true_usage, 0.04);
    assert_near(outcome.peak, outcome.true_peak, 1.0);
    assert_eq!(pool.history(work.job).get("GPUsUsage"), "undefined");
}

#[test]
fn sharers_without_weights_get_the_devices_usage_and_their_records_say_so() {
    let pool = ours(
        "gpu 0
        fault 0 nvmlDeviceGetProcessUtilization error:3
        fault 0 nvmlDeviceGetProcessesUtilizationInfo error:3",
    );
    let pool = pool.config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    pool.wait_running(pool.submit("gpu 0 0.8 8000; hold 60", ""));
    let record = pool.wait_finished(pool.submit("gpu 0 0.05 500; hold 20", ""), PATIENCE);
    assert_near(record.number("GPUsAverageUsage"), 0.8, 0.1);
    assert_eq!([record.get("GPUsUsage"), record.get("GPUsMemoryUsage")], ["undefined", "500"]);
}
