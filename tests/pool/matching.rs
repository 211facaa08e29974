//! Which slots the ads reach, and for how long.

use crate::fake::now;
use crate::pool::{Builder, Delivery, PATIENCE, User, Version};
use crate::work::*;

fn unused_gpus_read_zero(pool: Builder, discovery: &str) {
    let pool = pool.world("gpu 0\ngpu 1\ngpu 2\nmig 2 2").head_start(3);
    let pool = pool.config(&format!("GPU_DISCOVERY_EXTRA = {discovery}")).start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let jobs = [1, 3, 0].map(|gpus| pool.submit("hold 18", &format!("request_gpus = {gpus}")));
    let records = jobs.map(|job| figures(&pool.wait_finished(job, PATIENCE)));
    assert_eq!(records, [ZEROS, ZEROS, UNKNOWN]);
}

both_ways!(zeros_reach_idle_jobs_of_one_gpu_or_several_and_no_cpu_job);
fn zeros_reach_idle_jobs_of_one_gpu_or_several_and_no_cpu_job(delivery: Delivery) {
    unused_gpus_read_zero(ours("").delivery(delivery).default_intervals(), "-uuid");
}

#[test]
fn zeros_reach_them_on_htcondor_23_9() {
    unused_gpus_read_zero(ours("").version(Version::V23_9), "");
}

#[test]
fn static_slots_may_be_named_like_dynamic_ones() {
    let config = format!(
        "{STATIC_SLOTS}
        SLOT_TYPE_1_NAME_PREFIX = h100_
        STARTD.STRICT_CLASSAD_EVALUATION = true
        GPU_DISCOVERY_EXTRA = -repeat 2"
    );
    let pool = ours("gpu 0").delivery(Delivery::Ad).config(&config).start();
    let works = [Work::steady(&pool, 0.2, 700, 40, ""), Work::steady(&pool, 0.6, 900, 40, "")];
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    // What steers an ad stays out of the slots.
    let slots = pool.query("condor_status -sort Name");
    assert_eq!(slots.get("Name"), "h100_1@localhost\nh100_2@localhost");
    assert_eq!(slots.get("SlotName"), "undefined\nundefined");
}

#[test]
fn a_dead_monitors_job_figures_expire_and_get_no_job_held() {
    let pool = with_arguments(ours("gpu 0\ngpu 1"), "-heartbeat 3s -interval 3s")
        .config_file("policies/95-hold-idle-gpus.conf")
        .config("GPU_IDLE_LIMIT = 25\nGPU_IDLE_GRACE = 0")
        .head_start(3)
        .start();
    let jobs = ["gpu 0 0.5 100; hold 2; gpu 0 0 100; hold 300", "hold 300"].map(|script| {
        let job = pool.submit(script, "");
        pool.wait_running(job);
        job
    });
    wait_for_slot(&pool, "slot1_1", "GPUsIdleSeconds > 0 && GPUsMemoryUsage == 100");
    wait_for_slot(&pool, "slot1_2", "GPUsUsage == 0");
    pool.sh(User::Root, &format!("kill -STOP {}", pool.monitor_pid().unwrap()));
    for slot in ["slot1_1", "slot1_2"] {
        let expired = r#"GPUsAttribution == "device" && GPUsIdleSeconds =?= undefined
            && (GPUsUsage ?: GPUsAverageUsage ?: GPUsMemoryUsage) =?= undefined"#;
        wait_for_slot(&pool, slot, expired);
    }
    assert_eq!(jobs.map(|job| pool.queued(job).get("JobStatus")), ["2"; 2]);
}

/// A routine status ad is merged only into slots that lack it.
fn the_status_stays_in_every_slot(version: Version) {
    let pool = with_arguments(ours("gpu 0"), "-heartbeat 3s -interval 3s").version(version).start();
    let healthy = r#"GPUsMonitorStatus == "ok" && GPUsMonitorUnhealthy == """#;
    wait_for_slot(&pool, "slot1", healthy);
    let first = pool.slot("slot1").number("GPUsMonitorUpdated").unwrap();
    let renewed = format!("{healthy} && GPUsMonitorUpdated > {first} + 5");
    wait_for_slot(&pool, "slot1", &renewed);

    // With no further ad, a new slot and a rebuilt one get the stored status.
    pool.sh(User::Root, &format!("kill -STOP {}", pool.monitor_pid().unwrap()));
    pool.submit("hold 300", "request_gpus = 0");
    wait_for_slot(&pool, "slot1_1", &renewed);
    pool.write(
        "/etc/condor/config.d/zzz.conf",
        "Rebuilt = true\nSTARTD_ATTRS = $(STARTD_ATTRS) Rebuilt",
    );
    pool.sh(User::Root, "condor_reconfig");
    for slot in ["slot1", "slot1_1"] {
        wait_for_slot(&pool, slot, &format!("Rebuilt && {renewed}"));
    }
}

#[test]
fn the_status_reaches_new_slots_and_outlasts_a_reconfig() {
    the_status_stays_in_every_slot(Version::V25);
}

#[test]
fn the_status_does_so_on_htcondor_23_9() {
    the_status_stays_in_every_slot(Version::V23_9);
}

/// A reconfig empties the `AssignedGPUs` of backfill slots on HTCondor 23.9.
#[test]
fn a_slot_that_has_lost_its_ids_gets_no_zeros() {
    let pool = with_arguments(ours("gpu 0\ngpu 1 lists=denied"), "-heartbeat 3s -interval 3s")
        .version(Version::V23_9)
        .config_file("policies/95-hold-idle-gpus.conf")
        .config(BACKFILL_SLOTS)
        .config("GPU_IDLE_LIMIT = 5\nGPU_IDLE_GRACE = 0")
        .head_start(4)
        .start();
    let job = pool.submit("gpu 0 0.8 700; hold 300", "+BackfillJob = true");
    wait_for_slot(&pool, "slot2_1", r#"GPUsAttribution == "device" && GPUsAverageUsage > 0.3"#);
    pool.sh(User::Root, "condor_reconfig");
    let later = format!(r#"AssignedGPUs == "" && GPUsMonitorUpdated > {}"#, now() + 15.0);
    wait_for_slot(&pool, "slot2_1", &later);
    assert_ne!(pool.slot("slot2_1").get("GPUsAttribution"), "job");
    assert_eq!(pool.queued(job).get("JobStatus"), "2");
}
