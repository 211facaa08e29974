//! Whatever stops a job's snapshots, its record does not pass for its whole run.

use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User};
use crate::work::*;

const NO_OUTPUT: &str = "output = /dev/null\nerror = /dev/null\ntransfer_output_files = \"\"";

/// Light until the mark `fault`, and then heavy for longer than any record may lack.
fn two_phases(name: &str) -> String {
    format!("gpu 0 0.1 500; hold 15; mark {name}; {}; gpu 0 1 9000; hold 42", until("fault"))
}

fn no_restart(pool: Builder) -> Builder {
    pool.config("STARTD_CRON_GPUs_MONITOR_PERIOD = 600")
}

/// Runs such a job, with `fault` between its phases.
fn record_after(pool: &Pool, fault: &str) -> Job {
    let job = pool.submit(&two_phases("light"), "");
    pool.wait_for_mark("light");
    pool.sh(User::Root, &format!("{fault}; touch /pool/marks/fault"));
    pool.wait_finished(job, PATIENCE);
    job
}

#[track_caller]
fn assert_no_usage(pool: &Pool, job: Job) {
    for tool in ["condor_history", "condor_history -epochs"] {
        let record = pool.query(&format!("{tool} {}", job.0));
        assert_eq!(record.get("GPUsUsage"), "undefined", "{}", record.long());
    }
}

both_ways!(a_monitor_that_is_killed_for_good);
fn a_monitor_that_is_killed_for_good(delivery: Delivery) {
    let pool = no_restart(ours("gpu 0")).delivery(delivery).default_intervals().start();
    let job = record_after(&pool, &format!("kill -9 {}", pool.monitor_pid().unwrap()));
    assert_no_usage(&pool, job);
    assert_eq!(pool.history(job).raw("GPUsMemoryUsage"), "500");
    assert_near(pool.history(job).raw("GPUsAverageUsage").parse().ok(), 0.1, USAGE_TOLERANCE);

    let id = format!("{}.0", job.0);
    let run = report_json(&pool, &id)["runs"][0].take();
    let [seconds, measured] = ["seconds", "measured_seconds"].map(|it| run[it].as_f64().unwrap());
    assert!((9.0..=seconds - 42.0).contains(&(measured - 1.0)), "{run}");
    let parts = run["timeline_usage"].as_array().unwrap();
    let known = parts.iter().take_while(|part| part.is_number()).count() as f64;
    assert_near(Some(known), parts.len() as f64 * measured / seconds, 1.0);
    let screen = report(&pool, &id);
    println!("{screen}");
    assert_says(&screen, &format!("CUT SHORT: the figures are from only {measured}s of the run"));
    assert!(screen.contains("???|") && !screen.contains('*'), "{screen}");
    let total = report_json(&pool, "")["total"].take();
    let in_seconds = |name: &str| total[name].as_f64().map(|hours| hours * 3600.0);
    assert_near(in_seconds("gpu_hours_used"), 0.1 * measured, 0.5);
    assert_near(in_seconds("gpu_hours_without_figures"), seconds - measured, 1.1);
}

both_ways!(a_cron_job_that_is_dropped);
fn a_cron_job_that_is_dropped(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).default_intervals().start();
    let drop = "echo STARTD_CRON_JOBLIST = >>/etc/condor/config.d/zz-test.conf; condor_reconfig";
    assert_no_usage(&pool, record_after(&pool, drop));
}

both_ways!(a_disk_that_a_neighbour_keeps_full);
fn a_disk_that_a_neighbour_keeps_full(delivery: Delivery) {
    const EXECUTE: &str = "/var/lib/condor/execute";
    let small = format!("mount -t tmpfs -o size=16m,mode=755,uid=condor tmpfs {EXECUTE}");
    let pool = ours("gpu 0").before_start(&small).config("RESERVED_DISK = 0");
    let pool = pool.delivery(delivery).default_intervals().start();
    let keep_full = format!("while sleep 0.05; do cat /dev/zero >>{EXECUTE}/full; done");
    let script = format!(
        "gpu 0 1 500; hold 15; mark heavy; {}; world load $(device 0) $$ 0 500; hold 42",
        until("fault")
    );
    let job = pool.submit(&script, NO_OUTPUT);
    pool.wait_for_mark("heavy");
    pool.sh(User::Root, &format!("setsid --fork sh -c '{keep_full}' &>/dev/null"));
    pool.sh(User::Root, "sleep 1; touch /pool/marks/fault");
    // The monitor's lines may go on fitting into the file's last block.
    let record = pool.wait_finished(job, PATIENCE);
    let truth = 16.5 / record.number("RemoteWallClockTime").unwrap();
    assert!(
        record.number("GPUsUsage").is_none_or(|it| (it - truth).abs() < 0.05),
        "{}",
        record.long()
    );
}

both_ways!(a_job_that_closes_its_scratch_folder);
fn a_job_that_closes_its_scratch_folder(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).default_intervals().start();
    let script = "gpu 0 0.1 500; hold 15; name=$(device 0); chmod 000 $_CONDOR_SCRATCH_DIR
        world load $name $$ 1 9000; hold 42";
    let job = pool.submit(script, NO_OUTPUT);
    assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsMemoryUsage"), "500");
    assert_no_usage(&pool, job);
}

both_ways!(a_hold_by_a_policy_of_the_site);
fn a_hold_by_a_policy_of_the_site(delivery: Delivery) {
    let policy = "TOO_LONG = (TotalJobRunTime > 55 =?= true)
        use POLICY : WANT_HOLD_IF(TOO_LONG, 1, It ran for too long.)";
    let pool = ours("gpu 0").config(policy).delivery(delivery).default_intervals().start();
    let job = pool.submit("gpu 0 0.1 500; hold 15; gpu 0 1 9000; hold 200", "");
    pool.wait_until("the hold", PATIENCE, || pool.queued(job).get("JobStatus") == "5");
    for tool in ["condor_q", "condor_history -epochs"] {
        let record = pool.query(&format!("{tool} {}", job.0));
        pool.wait_until("a record", PATIENCE, || !record.get("ClusterId").is_empty());
        // The starter's last update races with the hold, and usually loses.
        let is_true = "GPUsUsage > 0.7 && GPUsUsage < 0.82 && GPUsMemoryUsage == 9000";
        assert_eq!(record.get(&format!("isUndefined(GPUsUsage) || {is_true}")), "true");
    }
    assert_says(&report(&pool, &format!("{}.0", job.0)), "It ran for too long.");
}

#[test]
fn a_job_that_does_all_its_work_while_the_monitor_restarts() {
    let pool = ours(&gpus(2)).default_intervals().start();
    let script = |name: &str, after: &str| {
        format!("hold 20; mark {name}; {}; gpu 0 1 9000; hold 7; {after}", until("fault"))
    };
    let ends = pool.submit(&script("ends", ":"), "");
    let goes_on = Work::submit(&pool, &script("goes-on", "release 0; hold 20"), "", 7.0, 9000);
    ["ends", "goes-on"].into_iter().for_each(|mark| _ = pool.wait_for_mark(mark));
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill -9 {monitor}; touch /pool/marks/fault"));
    assert_eq!(figures(&pool.wait_finished(ends, PATIENCE)), "0.0 undefined 0");
    // The driver has kept its samples for the next monitor, but no memory.
    let outcome = goes_on.outcome(&pool);
    assert_near(outcome.usage, outcome.true_usage, USAGE_TOLERANCE);
    assert_eq!(outcome.peak, None);
}

both_ways!(a_peak_that_the_state_file_could_not_keep);
fn a_peak_that_the_state_file_could_not_keep(delivery: Delivery) {
    let draft = "/var/log/condor/.condor_gpu_monitor.state.tmp";
    let pool = ours("gpu 0").config("STARTD_CRON_GPUs_MONITOR_PERIOD = 2");
    let pool = pool.delivery(delivery).default_intervals().start();
    let script = format!(
        "gpu 0 0.5 600; hold 12; mark low; {}; gpu 0 0.5 9000; hold 3; gpu 0 0.5 600; mark past; hold 30",
        until("fault")
    );
    let job = pool.submit(&script, "");
    pool.wait_for_mark("low");
    pool.sh(User::Root, &format!("until mkdir {draft}; do :; done; touch /pool/marks/fault"));
    pool.wait_for_mark("past");
    pool.sh(User::Root, &format!("kill -9 {}; rmdir {draft}", pool.monitor_pid().unwrap()));
    pool.wait_finished(job, PATIENCE);
    assert_no_usage(&pool, job);
}

#[test]
fn a_running_job_whose_past_is_lost_is_marked_in_its_report() {
    let pool = ours("gpu 0").config("STARTD_CRON_GPUs_MONITOR_PERIOD = 2").start();
    let job = pool.submit("gpu 0 1 9000; hold 30; gpu 0 0.1 500; mark light; hold 200", "");
    pool.wait_for_mark("light");
    let state = "/var/log/condor/.condor_gpu_monitor.state";
    pool.sh(User::Root, &format!("kill -9 {}; rm {state}", pool.monitor_pid().unwrap()));
    wait_in_startd(&pool, "slot1_1", "GPUsMemoryUsage == 500 && GPUsAverageUsage > 0");
    assert_says(&report(&pool, &format!("{}.0", job.0)), "CUT SHORT");
}

#[test]
fn a_run_that_ends_while_the_schedd_is_away_for_longer_than_its_lease() {
    let pool = ours("gpu 0").start();
    let job = pool.submit(
        &two_phases("light"),
        "job_lease_duration = 20\nrequirements = (NumJobStarts ?: 0) == 0",
    );
    pool.wait_for_mark("light");
    pool.sh(
        User::Root,
        "condor_off -fast -schedd; sleep 3; touch /pool/marks/fault; sleep 25; condor_on -schedd",
    );
    pool.wait_until("its removal", PATIENCE, || {
        pool.run(
            User::Submitter,
            &format!("condor_q -af JobStatus | grep -x 1 && condor_rm {}", job.0),
        )
        .status
        .success()
    });
    let record = pool.wait_finished(job, PATIENCE);
    assert_eq!([record.get("GPUsUsage"), record.get("GPUsMemoryUsage")], ["undefined", "500"]);
    assert_says(&report(&pool, &format!("{}.0", job.0)), "CUT SHORT");
}

both_ways!(a_parallel_job);
fn a_parallel_job(delivery: Delivery) {
    let dedicated = r#"DedicatedScheduler = "DedicatedScheduler@localhost"
        STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler
        RANK = Scheduler =?= $(DedicatedScheduler)"#;
    let pool = ours(&gpus(2)).config(STATIC_SLOTS).config(dedicated);
    let pool = pool.delivery(delivery).default_intervals().start();
    let script = "gpu 0 0.$((1 + 8 * _CONDOR_PROCNO)) 500; hold 20";
    let job = pool.submit(script, "universe = parallel\nmachine_count = 2");
    let record = pool.wait_finished(job, PATIENCE);
    assert_near(record.number("GPUsAverageUsage"), 0.1, USAGE_TOLERANCE);
    assert_eq!(record.get("GPUsUsage"), "undefined");
    let total = &report_json(&pool, "")["total"];
    assert_eq!(total["gpu_hours_without_figures"], total["gpu_hours_held"]);
    let seconds = record.number("RemoteWallClockTime").unwrap();
    assert_near(total["gpu_hours_held"].as_f64().map(|it| it * 3600.0), 2.0 * seconds, 4.0);
    let screen = report(&pool, &format!("{}.0", job.0));
    assert_says(&screen, "DEVICE FIGURES of one node only. The job had 2 GPUs on 2 nodes.");
    assert!(!screen.contains('*'), "{screen}");
}

/// Has the schedd and its shadows live this many seconds ahead of the node.
fn with_skew(pool: Builder, seconds: i32) -> Builder {
    pool.before_start("ln -s /usr/lib/*/faketime/libfaketime.so.1 /usr/lib").config(&format!(
        r#"SCHEDD_ENVIRONMENT = "LD_PRELOAD=libfaketime.so.1 FAKETIME={seconds:+} FAKETIME_DISABLE_SHM=1 NO_FAKE_STAT=1""#
    ))
}

/// The second run is measured and the third is not. Both are as long as the first.
fn three_runs(delivery: Delivery, skew: i32) {
    let pool = with_skew(ours("gpu 0"), skew).delivery(delivery).default_intervals().start();
    let script = "echo >>/pool/marks/runs; run=$(wc -l </pool/marks/runs)
        gpu 0 0.$((10 - 3 * run)) ${run}000; hold 16; mark run-$run; hold 1";
    let job = pool.submit(script, "on_exit_hold = true");
    let id = format!("{}.0", job.0);
    for (run, truth) in [(1, Some(0.7)), (2, Some(0.4)), (3, None)] {
        pool.wait_for_mark(&format!("run-{run}"));
        let queued = pool.queued(job);
        let is_over = "JobStatus == 5 && isUndefined(ShadowBday)";
        pool.wait_until("the run's end", PATIENCE, || queued.get(is_over) == "true");
        match truth {
            Some(truth) => assert_near(queued.number("GPUsUsage"), truth, 0.12),
            None => assert_eq!(queued.get("GPUsUsage"), "undefined"),
        }
        if run == 1 {
            let apart = queued.number("JobCurrentStartDate - GPUsJobStartUsage");
            assert_near(apart, skew.into(), 10.0);
        } else if run == 2 {
            let drop = "echo STARTD_CRON_JOBLIST = >>/etc/condor/config.d/zz-test.conf";
            pool.sh(User::Root, &format!("{drop}; condor_reconfig"));
        }
        pool.sh(
            User::Submitter,
            &format!("condor_{} {id}", if run < 3 { "release" } else { "rm" }),
        );
    }
    let record = pool.wait_finished(job, PATIENCE);
    assert_eq!([record.get("GPUsUsage"), record.get("GPUsMemoryUsage")], ["undefined", "2000"]);
    let runs = report_json(&pool, &id)["runs"].take();
    let peaks = Vec::from_iter(runs.as_array().unwrap().iter().map(|it| it["memory_mib"].as_u64()));
    assert_eq!(peaks, [Some(1000), Some(2000), None]);
}

both_ways!(a_later_run_without_a_monitor_on_a_node_whose_clock_is_ahead);
fn a_later_run_without_a_monitor_on_a_node_whose_clock_is_ahead(delivery: Delivery) {
    three_runs(delivery, -420);
}

#[test]
fn a_later_run_on_a_node_whose_clock_is_behind() {
    three_runs(Delivery::File, 420);
}
