//! Driver faults, as a pool sees them.

use crate::fake::short_id;
use crate::pool::{Delivery, Job, PATIENCE, User, Version};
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
    let pool = ours("gpu 0\ngpu 1\nfault 1 * error:999").listed_gpus(&ids).delivery(Delivery::Ad);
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

both_ways!(work_done_during_a_pause_is_unknown_and_not_zero);
fn work_done_during_a_pause_is_unknown_and_not_zero(delivery: Delivery) {
    let pool = with_arguments(ours("gpu 0"), "-interval 2s -pause-file /pool/marks/pause");
    let pool = pool.delivery(delivery).default_intervals().start();
    let script = "hold 12; mark pause; hold 3; gpu 0 1 5000; hold 30; release 0; rm /pool/marks/pause; hold 12";
    let record = pool.wait_finished(pool.submit(script, ""), PATIENCE);
    assert_eq!(record.get("GPUsUsage ?: GPUsMemoryUsage"), "undefined");
    // The driver's ring still has the last seconds of the work, which make a device figure.
    assert_ne!(record.number("GPUsAverageUsage"), Some(0.0));
    assert_eq!(figures(&pool.wait_finished(pool.submit("hold 20", ""), PATIENCE)), ZEROS);
}

both_ways!(a_second_run_during_a_pause_keeps_nothing_of_the_first);
fn a_second_run_during_a_pause_keeps_nothing_of_the_first(delivery: Delivery) {
    let pool = with_arguments(ours(&gpus(2)), "-pause-file /pool/marks/pause");
    let pool = pool.delivery(delivery).default_intervals().start();
    let script = "if [[ -e /pool/marks/pause ]]; then gpu 0 0.2 1000; hold 20
        else gpu 0 0.9 7000; hold 20; exit 1; fi";
    let jobs = [(); 2].map(|()| pool.submit(script, "on_exit_hold = ExitCode != 0"));
    for job in jobs {
        pool.wait_until("a first run's end", PATIENCE, || pool.queued(job).get("JobStatus") == "5");
        assert_near(pool.queued(job).number("GPUsUsage"), 0.75, 0.2);
    }
    let run_again = |job: Job| {
        wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "paused""#);
        pool.sh(User::Submitter, &format!("condor_release {}", job.0));
        let record = pool.wait_finished(job, PATIENCE);
        assert_eq!(record.get("NumJobStarts"), "2");
        assert_eq!(figures(&record), UNKNOWN);
    };
    pool.write("/pool/marks/pause", "");
    run_again(jobs[0]);

    // A monitor that starts paused has never read a GPU, and its startd has no ad for one.
    let startd = pool.startd_pid();
    pool.sh(User::Root, "condor_restart -fast -startd");
    pool.wait_until("a new startd", PATIENCE, || ![None, startd].contains(&pool.startd_pid()));
    run_again(jobs[1]);
}

/// The second run is too short for any figure of its own to reach it there, and the first run's
/// claim has ended before it.
#[test]
fn a_short_second_run_on_htcondor_23_9_keeps_nothing_of_the_first() {
    let pool = ours("gpu 0").version(Version::V23_9).config("CLAIM_WORKLIFE = 0");
    // The reconfig has the startd advertise the slot, which is when the file is written.
    let pool = pool.config("UPDATE_INTERVAL = 3600").default_intervals().start();
    let script = "if [[ -e /pool/marks/first ]]; then mark second; hold 15
        else gpu 0 0.9 7000; hold 15; mark first; hold 8; exit 1; fi";
    let job = pool.submit(script, "on_exit_hold = ExitCode != 0");
    pool.wait_for_mark("first");
    pool.sh(User::Root, "condor_reconfig -startd");
    pool.wait_until("the first run's end", PATIENCE, || pool.queued(job).get("JobStatus") == "5");
    assert_near(pool.queued(job).number("GPUsAverageUsage"), 0.75, 0.2);
    pool.sh(User::Submitter, &format!("condor_release {}", job.0));
    pool.wait_for_mark("second");
    pool.sh(User::Root, "sleep 3; condor_reconfig -startd");
    assert_eq!(figures(&pool.wait_finished(job, PATIENCE)), UNKNOWN);
}

both_ways!(only_a_gpu_that_goes_unread_costs_its_job_the_zeros);
fn only_a_gpu_that_goes_unread_costs_its_job_the_zeros(delivery: Delivery) {
    let ids = [0, 0, 1, 2].map(short_id).join(", ");
    let pool = with_arguments(ours(&gpus(3)).listed_gpus(&ids), "-interval 5s");
    let pool = pool.delivery(delivery).start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let idle = "until [[ -e /pool/marks/over ]]; do hold 1; done";
    let [_, beside, passing, unread] =
        ["gpu 0 0.8 8000; hold 200", idle, idle, idle].map(|script| {
            let job = pool.submit(script, "");
            pool.wait_running(job);
            job
        });
    let assigned = [beside, passing, unread].map(|job| pool.queued(job).get("AssignedGPUs"));
    assert_eq!(assigned, [0, 1, 2].map(short_id));
    wait_for_slot(&pool, "slot1_4", "GPUsUsage == 0");

    pool.world.set("fault 1 nvmlDeviceGetComputeRunningProcesses error:999");
    pool.world.set_in(2.0, "fault 1 * off");
    pool.world.set("fault 2 * error:999");
    pool.world.set_in(20.0, "fault 2 * off");
    std::thread::sleep(std::time::Duration::from_secs(30));
    pool.write("/pool/marks/over", "");
    let records = [beside, passing, unread].map(|job| figures(&pool.wait_finished(job, PATIENCE)));
    assert_eq!(records, [ZEROS, ZEROS, UNKNOWN]);
}
