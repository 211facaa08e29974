//! Driver faults, as a pool sees them.

use crate::fake::short_id;
use crate::pool::{PATIENCE, User};
use crate::work::*;

#[test]
fn a_hung_gpu_costs_only_its_own_data_and_shows_in_every_slot() {
    let pool = with_arguments(ours("gpu 0\ngpu 1"), "-call-timeout 5s -retry-max 4s -interval 5s");
    let pool = pool.default_intervals().start();
    let work = Work::steady(&pool, 0.6, 4000, 70, "");
    pool.wait_running(work.job);
    assert_eq!(pool.queued(work.job).get("AssignedGPUs"), short_id(0));
    let monitor = pool.monitor_pid();

    pool.world.set("fault 1 * hang");
    let sick = format!(
        r#"GPUsMonitorStatus == "degraded" && regexp("{0}.*did not", GPUsMonitorReason)
           && stringListMember("{0}", GPUsMonitorUnresponsive) && stringListMember("{0}", GPUsMonitorUnhealthy)
           && !stringListMember("{1}", GPUsMonitorUnhealthy) && time() - GPUsMonitorLastReading < 60"#,
        short_id(1),
        short_id(0)
    );
    ["slot1", "slot1_1"].iter().for_each(|slot| wait_for_slot(&pool, slot, &sick));
    pool.world.set("fault 1 * off");
    wait_for_slot(
        &pool,
        "slot1",
        r#"GPUsMonitorStatus == "ok" && GPUsMonitorReason == "" && GPUsMonitorUnhealthy == """#,
    );

    work.assert_own_figures(&pool);
    assert_eq!(pool.monitor_pid(), monitor);
    pool.assert_startd_never_died();
}

#[test]
fn a_driver_that_never_worked_shows_and_is_picked_up() {
    let pool =
        ours("gpu 0\nfault all nvmlInit error:18\nfault all cuInit error:803\nbanner always");
    let pool =
        with_arguments(pool, "-retry-max 2s").listed_gpus(&short_id(0)).default_intervals().start();
    wait_for_slot(
        &pool,
        "slot1",
        r#"GPUsMonitorStatus == "failed" && regexp("differ in version", GPUsMonitorReason)"#,
    );
    assert_eq!(pool.slot("slot1").get("GPUsUsage ?: GPUsMonitorLastReading"), "undefined");
    pool.world.set("fault all * off");
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    Work::steady(&pool, 0.4, 1000, 40, "").assert_own_figures(&pool);
}

/// The late GPU's ad is merged after the job's, unless the job's tag changes too.
#[test]
fn a_gpu_that_turns_up_late_does_not_override_job_figures() {
    let ids = format!("{0}, {1}, {1}", short_id(0), short_id(1));
    let pool = ours("gpu 0\ngpu 1\nfault 1 * error:999").listed_gpus(&ids);
    let pool = with_arguments(pool, "-retry-max 2s -interval 2s").start();
    let early = pool.submit("gpu 0 0.5 100; hold 20", "");
    wait_for_slot(&pool, "slot1_1", "GPUsUsage > 0");
    pool.world.set("fault 1 * off");
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let works = [Work::steady(&pool, 0.1, 500, 40, ""), Work::steady(&pool, 0.7, 8000, 40, "")];
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    assert_eq!(pool.wait_finished(early, PATIENCE).get("GPUsMemoryUsage"), "100");
}

#[test]
fn a_dead_monitors_figures_expire_and_a_changed_power_limit_shows() {
    let pool = with_arguments(ours("gpu 0 limit=200"), "-interval 1s").start();
    let flagged = format!(r#"stringListMember("{}", GPUsMonitorPowerLimitChanged)"#, short_id(0));
    wait_for_slot(
        &pool,
        "slot1",
        &format!("{flagged} && GPUsPowerWatts_GPU_a0c0de00 == 50 && GPUsUsage == 0"),
    );
    pool.sh(User::Root, &format!("kill -STOP {}", pool.monitor_pid().unwrap()));
    wait_for_slot(&pool, "slot1", "GPUsUsage =?= undefined && GPUsPowerWatts =?= undefined");
    // The status lasts over ten minutes, so it is evaluated as of an hour from now.
    let later = pool.slot("slot1").raw("GPUsMonitorStatus").replace("time()", "(time() + 3600)");
    assert_eq!(pool.slot("slot1").get(&later), "stale");
}

#[test]
fn work_done_during_a_pause_is_unknown_and_not_zero() {
    let pool = with_arguments(ours("gpu 0"), "-interval 2s -pause-file /pool/marks/pause");
    let pool = pool.default_intervals().start();
    let script = "hold 12; mark pause; hold 3; gpu 0 1 5000; hold 60; release 0; rm /pool/marks/pause; hold 12";
    let record = pool.wait_finished(pool.submit(script, ""), 2 * PATIENCE);
    assert_eq!(
        record.get("GPUsAverageUsage ?: GPUsUsage ?: GPUsMemoryUsage"),
        "undefined",
        "{}",
        record.long()
    );
    let next = pool.wait_finished(Work::advertised(&pool, "hold 9").job, PATIENCE);
    assert_eq!([next.get("GPUsUsage"), next.get("GPUsMemoryUsage")], ["0.0", "0"]);
}

#[test]
fn a_passing_fault_takes_the_zeros_only_from_the_jobs_on_its_own_gpu() {
    let ids = format!("{0}, {0}, {1}", short_id(0), short_id(1));
    let pool = with_arguments(ours("gpu 0\ngpu 1").listed_gpus(&ids), "-interval 5s").start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let mut scripts = ["gpu 0 0.8 8000; hold 45", "hold 40", "hold 40"].into_iter();
    let [_, beside, on_it] = [(); 3].map(|()| {
        let job = pool.submit(scripts.next().unwrap(), "");
        pool.wait_running(job);
        job
    });
    assert_eq!(pool.queued(on_it).get("AssignedGPUs"), short_id(1));
    wait_for_slot(&pool, "slot1_3", "GPUsUsage == 0 && time() - JobStart > 7");
    pool.world.set("fault 1 nvmlDeviceGetComputeRunningProcesses error:999");
    pool.world.set_in(2.0, "fault 1 * off");
    let figures =
        r#"join(" ", {unparse(GPUsAverageUsage), unparse(GPUsUsage), unparse(GPUsMemoryUsage)})"#;
    assert_eq!(pool.wait_finished(beside, PATIENCE).get(figures), "0.0 0.0 0");
    assert_eq!(pool.wait_finished(on_it, PATIENCE).get("GPUsUsage"), "undefined");
}
