//! The startd stops the monitor while its jobs run on, and what stays behind for them.

use crate::pool::{Delivery, Job, MONITOR, PATIENCE, Pool, User};
use crate::work::*;

/// Seconds in which a successor must notice that it is not needed.
const PROMPTLY: u64 = 15;

fn wait_for_successor(pool: &Pool) -> u32 {
    pool.wait_for("a successor", PATIENCE, || pool.successor_pid())
}

#[track_caller]
fn wait_for_no_successor(pool: &Pool) {
    pool.wait_until("the successor to end", PROMPTLY, || pool.successor_pid().is_none());
}

both_ways!(a_peaceful_restart);
fn a_peaceful_restart(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).default_intervals().start();
    let script = "gpu 0 0.1 500; hold 12; mark running; hold 8; gpu 0 1 9000; mark busy; hold 60";
    let work = Work::submit(&pool, script, "", 62.0, 9000);
    pool.wait_for_mark("running");
    let startd = pool.startd_pid();
    pool.sh(User::Root, "condor_restart -peaceful -startd");
    pool.wait_for_mark("busy");
    assert_eq!(pool.monitor_pid(), None);
    match delivery {
        Delivery::File => {
            assert!(pool.successor_pid().is_some());
            work.assert_own_figures(&pool);
        }
        Delivery::Ad => {
            assert_eq!([pool.successor_pid(), pool.worker_pid()], [None; 2]);
            assert_eq!(pool.wait_finished(work.job, PATIENCE).get("GPUsUsage"), "undefined");
        }
    }
    pool.wait_until("a new startd", PATIENCE, || ![None, startd].contains(&pool.startd_pid()));
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    assert_eq!(pool.successor_pid(), None);
}

#[test]
fn the_successor_honours_the_pause_file_and_ends_with_the_startd() {
    let pool = with_arguments(ours("gpu 0"), "-pause-file /pool/marks/pause");
    let pool = pool.default_intervals().start();
    pool.submit("gpu 0 0.5 1000; hold 5; mark running; hold 300", "");
    pool.wait_for_mark("running");
    pool.sh(User::Root, "condor_off -peaceful -startd");
    wait_for_successor(&pool);
    pool.wait_until("the monitor to end", PATIENCE, || pool.monitor_pid().is_none());
    pool.wait_until("the successor's worker", PROMPTLY, || pool.worker_pid().is_some());

    pool.write("/pool/marks/pause", "");
    pool.wait_until("the worker to end", PROMPTLY, || pool.worker_pid().is_none());
    let calls = pool.world.calls();
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!((pool.worker_pid(), pool.world.calls()), (None, calls));
    assert!(pool.successor_pid().is_some());
    pool.sh(User::Root, "rm /pool/marks/pause");
    pool.wait_until("a new worker", PROMPTLY, || pool.worker_pid().is_some());

    pool.sh(User::Root, "condor_off -fast -startd");
    pool.wait_until("the startd to end", PATIENCE, || pool.startd_pid().is_none());
    wait_for_no_successor(&pool);
    pool.wait_until("its worker to end", PROMPTLY, || pool.worker_pid().is_none());
}

/// A startd that sends the monitor SIGTERM every 20 s and starts the next, which waits while the
/// mark `delay` exists. A startd that is shutting down starts none and ends with its last job, and
/// one that drops the monitor at a reconfig sends SIGKILL, so neither could show these two ends.
fn startd_that_stops_its_monitor() -> Pool {
    let launcher = format!(
        r#"install /dev/stdin /usr/bin/delayed_monitor <<'END'
#!/bin/bash
while [[ -e /pool/marks/delay ]]; do sleep 0.2; done
exec -a GPUs_MONITOR {MONITOR} "$@"
END"#
    );
    let config = "GPU_MONITOR = /usr/bin/delayed_monitor
        STARTD_CRON_GPUs_MONITOR_MODE = Periodic
        STARTD_CRON_GPUs_MONITOR_PERIOD = 20
        STARTD_CRON_GPUs_MONITOR_KILL = true";
    ours("gpu 0\ngpu 1").before_start(&launcher).config(config).default_intervals().start()
}

fn leave_jobs_to_a_successor(pool: &Pool) {
    pool.write("/pool/marks/delay", "");
    pool.wait_until("a successor and no monitor", PATIENCE, || {
        pool.monitor_pid().is_none() && pool.successor_pid().is_some()
    });
}

/// Submits a job that is half busy throughout, with a peak of 9000 MiB after the mark `peak`.
fn half_busy(pool: &Pool, name: &str) -> Job {
    let script = format!(
        "gpu 0 0.5 1000; began=$EPOCHREALTIME; hold 15; mark {name}-running; {}
        gpu 0 0.5 9000; hold 4; gpu 0 0.5 1000; hold 10; mark {name}-past-peak; {}
        echo $began $EPOCHREALTIME $(run_time)",
        until("peak"),
        until(&format!("{name}-may-end")),
    );
    pool.submit(&script, "")
}

#[track_caller]
fn end_and_check(pool: &Pool, job: Job, name: &str) {
    pool.wait_for_mark(&format!("{name}-past-peak"));
    pool.write(&format!("/pool/marks/{name}-may-end"), "");
    let record = pool.wait_finished(job, PATIENCE);
    let [began, ended, run_time] = printed_times(&pool.job_output(job));
    assert_near(record.number("GPUsUsage"), 0.5 * (ended - began) / run_time, USAGE_TOLERANCE);
    assert_eq!(record.get("GPUsMemoryUsage"), "9000");
}

#[test]
fn the_successor_ends_with_the_last_job() {
    let pool = startd_that_stops_its_monitor();
    let [first, last] = ["first", "last"].map(|name| half_busy(&pool, name));
    pool.wait_for_mark("first-running");
    pool.wait_for_mark("last-running");
    leave_jobs_to_a_successor(&pool);
    let startd = pool.startd_pid();
    pool.write("/pool/marks/peak", "");

    end_and_check(&pool, first, "first");
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(pool.successor_pid().is_some());
    end_and_check(&pool, last, "last");
    wait_for_no_successor(&pool);
    pool.wait_until("its worker to end", PROMPTLY, || pool.worker_pid().is_none());
    assert_eq!(pool.startd_pid(), startd);
}

#[test]
fn the_next_monitor_takes_over_from_the_successor() {
    let pool = startd_that_stops_its_monitor();
    let job = half_busy(&pool, "job");
    pool.wait_for_mark("job-running");
    leave_jobs_to_a_successor(&pool);
    // Only the successor sees the peak.
    pool.write("/pool/marks/peak", "");
    pool.wait_for_mark("job-past-peak");
    let successor = wait_for_successor(&pool);

    pool.sh(User::Root, "rm /pool/marks/delay");
    pool.wait_until("the successor to give way", PROMPTLY, || {
        pool.monitor_pid().is_some() && pool.successor_pid() != Some(successor)
    });
    // A job that ends in the instant of a handover has no GPUsUsage, so this one ends between two.
    let monitor = pool.monitor_pid();
    pool.wait_until("another monitor", PATIENCE, || ![None, monitor].contains(&pool.monitor_pid()));
    std::thread::sleep(std::time::Duration::from_secs(5));
    end_and_check(&pool, job, "job");
}
