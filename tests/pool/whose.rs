//! Work that does not descend from a job's starter, or that no list shows whole.

use crate::pool::{Delivery, PATIENCE, Pool, User};
use crate::work::*;

/// Stands in for Docker's daemon: as root, it starts a process under the uid of the job that asks.
/// The job calls `docker_run BUSY MIB SECONDS`.
fn start_daemon(pool: &Pool) -> &'static str {
    pool.sh(
        User::Root,
        r#"(until [ -e /pool/marks/request ]; do sleep 0.1; done
            setsid setpriv --reuid "$(stat -c %u /pool/marks/request)" sleep 500 &
            echo $! >/pool/marks/.container && mv /pool/marks/.container /pool/marks/container
            wait) >/dev/null 2>&1 &"#,
    );
    r#"docker_run() {
        mark request
        until [ -e /pool/marks/container ]; do hold 0.1; done
        world load 0 "$(</pool/marks/container)" "$1" "$2"
        hold "$3"
        world end 0 "$(</pool/marks/container)"
    }"#
}

#[test]
fn what_a_daemon_starts_for_a_job_that_is_alone_is_its_own_and_keeps_it_from_being_held() {
    let pool = with_arguments(ours("gpu 0"), "-heartbeat 3s -interval 3s")
        .config_file("policies/95-hold-idle-gpus.conf")
        .config("GPU_IDLE_LIMIT = 15\nGPU_IDLE_GRACE = 0")
        .start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let script = format!("{}\ndocker_run 0.8 6000 45", start_daemon(&pool));
    let work = Work::submit(&pool, &script, "", 0.8 * 45.0, 6000);
    work.assert_own_figures(&pool);
    assert!(!pool.event_log(work.job).contains("held"), "{}", pool.event_log(work.job));
}

#[test]
fn what_a_daemon_starts_on_a_shared_gpu_is_no_jobs_own_and_is_not_dropped() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    let neighbour = pool.submit("gpu 0 0.1 500; hold 35", "");
    pool.wait_running(neighbour);
    let script = format!("{}\ndocker_run 0.6 6000 25", start_daemon(&pool));
    let work = Work::submit(&pool, &script, "", 0.6 * 25.0, 6000);
    work.outcome(&pool).assert_true();
    for job in [work.job, neighbour] {
        assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsUsage"), "undefined");
    }
}

#[test]
fn what_a_daemon_starts_on_an_older_jobs_gpu_is_not_that_jobs_own_nor_a_zero_for_the_caller() {
    let pool = ours("gpu 0 name=0\ngpu 1 name=1").start();
    let on = |n| format!("require_gpus = DeviceName == \"{n}\"");
    let holder = pool.submit("gpu 0 0.1 500; mark holding; hold 40", &on(0));
    pool.wait_for_mark("holding");
    let script = format!("{}\ndocker_run 0.8 6000 25", start_daemon(&pool));
    let caller = Work::submit(&pool, &script, &on(1), 0.8 * 25.0, 6000);
    caller.outcome(&pool).assert_true();
    for job in [caller.job, holder] {
        assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsUsage"), "undefined");
    }
}

both_ways!(a_peak_that_falls_into_doubt_leaves_the_record_and_the_usage_stays);
fn a_peak_that_falls_into_doubt_leaves_the_record_and_the_usage_stays(delivery: Delivery) {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2");
    let pool = pool.delivery(delivery).default_intervals().start();
    let scripts =
        ["gpu 0 0.5 400; hold 20; gpu 0 0.5 9000 managed=8600; hold 20", "gpu 0 0 500; hold 40"];
    let works = [(scripts[0], 20.0), (scripts[1], 0.0)]
        .map(|(it, busy)| Work::submit(&pool, it, "", busy, 0));
    for work in works {
        let outcome = work.outcome(&pool);
        assert_near(pool.history(work.job).number("GPUsUsage"), outcome.true_usage, 0.05);
        assert_eq!(outcome.peak, None);
        assert_says(&report(&pool, &format!("{}.0", work.job.0)), "Peak memory unknown");
    }
}

#[test]
fn a_job_that_is_alone_under_the_sites_mps_server_has_its_own_figures() {
    let pool = ours("gpu 0\nload 0 1 0 30").start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let script = "gpu 0 0.6 4000 lists=mps; hold 25";
    Work::submit(&pool, script, "", 0.6 * 25.0, 4000).assert_own_figures(&pool);
}

#[test]
fn a_steady_job_is_not_billed_for_a_neighbour_made_of_short_processes() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    let script = "while ((SECONDS < 45)); do child 'gpu 0 0.4 700; hold 0.3'; wait; done";
    let short = pool.submit(script, "");
    pool.wait_running(short);
    let steady = Work::steady(&pool, 0.05, 500, 30, "");
    let outcome = steady.outcome(&pool);
    match pool.history(steady.job).number("GPUsUsage") {
        Some(_) => outcome.assert_true(),
        None => assert!(outcome.usage > Some(outcome.true_usage), "{outcome:?}"),
    }
    assert!(pool.wait_finished(short, PATIENCE).number("GPUsAverageUsage") > Some(0.25));
}

#[test]
fn a_job_has_its_managed_memory_and_none_that_was_left_behind() {
    let pool = ours("gpu 0 unlisted=10000\nload 0 1 0 4").start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let script = "gpu 0 0.5 30000 managed=29600; hold 25";
    Work::submit(&pool, script, "", 0.5 * 25.0, 30_000).assert_own_figures(&pool);
}

#[test]
fn under_wddm_a_job_has_its_own_gpus_figures_and_none_passes_for_its_own() {
    let world = "gpu 0 model=wddm unlisted=700\ngpu 1 model=wddm unlisted=700";
    let pool = ours(world).delivery(Delivery::Ad).start();
    let works =
        [(0.8, 9000), (0.2, 1500)].map(|(busy, mib)| (Work::steady(&pool, busy, mib, 30, ""), mib));
    wait_in_startd(&pool, "slot1_1", r#"GPUsAttribution == "device" && GPUsAverageUsage > 0"#);
    for (work, mib) in works {
        let outcome = work.outcome(&pool);
        assert_near(outcome.usage, outcome.true_usage, 0.05);
        let record = pool.history(work.job);
        assert_eq!(record.number("GPUsMemoryUsage"), Some(f64::from(mib + 700)));
        assert!(record.number("GPUsEnergyUsage") > Some(0.0));
        assert_eq!(record.get("GPUsUsage"), "undefined");
    }
}
