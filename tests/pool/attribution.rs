//! Finding the slot of a process, and falling back to device figures where that is impossible.

use crate::pool::{Builder, PATIENCE, User};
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

#[test]
fn renamed_slots_starter_logs_named_by_job_and_strict_evaluation() {
    let config = "SLOT_TYPE_1 = 100%
        NUM_SLOTS_TYPE_1 = 1
        SLOT_TYPE_1_PARTITIONABLE = true
        SLOT_TYPE_1_NAME_PREFIX = a100_
        STARTER_LOG_NAME_APPEND = JobId
        STARTD.STRICT_CLASSAD_EVALUATION = true
        GPU_DISCOVERY_EXTRA = -repeat 2";
    let pool = ours("gpu 0").config(config).default_intervals().start();
    let works = [Work::steady(&pool, 0.2, 700, 40, ""), Work::steady(&pool, 0.6, 900, 40, "")];
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    assert!(pool.history(works[0].job).get("LastRemoteHost").starts_with("a100_1_"));
}

#[test]
fn a_second_startd_with_the_same_slot_names_is_kept_apart() {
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
        .config(second)
        .before_start("install -d -o condor /var/lib/condor/second")
        .start();
    let first = Work::steady(&pool, 0.2, 700, 45, r#"requirements = !regexp("second", Name)"#);
    let second = Work::steady(&pool, 0.6, 9000, 45, r#"requirements = regexp("second", Name)"#);
    first.assert_own_figures(&pool);
    second.assert_own_figures(&pool);
}

/// The startd's quotient begins up to an interval before the job, hence the short interval.
fn falls_back_to_device_figures(pool: Builder, arguments: &str, reason: &str) {
    let pool = with_arguments(pool, &format!("-interval 2s {arguments}")).start();
    let job = pool.submit("gpu 0 0.5 2000; hold 60", "");
    let flagged = format!(
        r#"GPUsAttribution == "device" && regexp("{reason}", GPUsMonitorReason) && GPUsMemoryUsage > 0"#
    );
    wait_for_slot(&pool, "slot1_1", &flagged);
    let record = pool.wait_finished(job, PATIENCE);
    assert_near(record.number("GPUsAverageUsage"), 0.5, 0.04);
    assert_near(record.number("GPUsMemoryUsage"), 2000.0, 1.0);
    assert_eq!(record.get("GPUsUsage"), "undefined");
}

#[test]
fn hidepid_gives_device_figures() {
    falls_back_to_device_figures(ours("gpu 0").hidepid(), "", "hidepid");
}

#[test]
fn a_foreign_pid_namespace_gives_device_figures() {
    falls_back_to_device_figures(ours("gpu 0 pid-offset=3000000"), "", "/proc does not show");
}

#[test]
fn a_driver_that_lists_no_processes_gives_device_figures() {
    falls_back_to_device_figures(ours("gpu 0 lists=hidden"), "", "lists no process");
}

#[test]
fn per_job_off_gives_device_figures() {
    falls_back_to_device_figures(ours("gpu 0"), "-per-job off", "^$");
}

#[test]
fn sharers_without_weights_get_the_devices_usage_and_their_records_say_so() {
    let pool = ours("gpu 0\nfault 0 nvmlDeviceGetProcessUtilization error:3");
    let pool = pool.config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    pool.wait_running(pool.submit("gpu 0 0.8 8000; hold 60", ""));
    let record = pool.wait_finished(pool.submit("gpu 0 0.05 500; hold 20", ""), PATIENCE);
    assert_near(record.number("GPUsAverageUsage"), 0.8, 0.1);
    assert_eq!([record.get("GPUsUsage"), record.get("GPUsMemoryUsage")], ["undefined", "500"]);
}
