//! A record that covers its run has `GPUsUsage`, whatever else happens, and for every reader.

use crate::policies::with_slow_plugin;
use crate::pool::{Delivery, Job, PATIENCE, Pool, User, Version};
use crate::switch::both_versions;
use crate::work::*;

#[track_caller]
fn assert_counts(pool: &Pool, job: Job, busy_seconds: f64) {
    let record = pool.wait_finished(job, 2 * PATIENCE);
    let seconds = record.number("RemoteWallClockTime").unwrap();
    assert!(record.number("GPUsUsage").is_some(), "{}", record.long());
    assert_eq!(record.get("GPUsUsage"), record.get("GPUsAverageUsage"));
    assert_near(record.number("GPUsUsage"), busy_seconds / seconds, 0.06);
    let epoch = pool.query(&format!("condor_history -epochs {} -limit 1", job.0));
    assert_eq!(epoch.get("GPUsUsage"), record.get("GPUsUsage"), "{}", epoch.long());
}

both_ways!(transfers_suspension_and_checkpoints);
fn transfers_suspension_and_checkpoints(delivery: Delivery) {
    let pool = with_slow_plugin(ours(&gpus(4))).delivery(delivery).default_intervals().start();
    let work = "gpu 0 0.5 100; hold 20";
    let input = pool.submit(work, "transfer_input_files = slow://store/in");
    let output = pool.submit(
        &format!("{work}; touch out"),
        "transfer_output_files = out\ntransfer_output_remaps = \"out = slow://store/out\"",
    );
    let checkpoints = pool.submit(
        &format!("{work}; echo >>steps; (($(wc -l <steps) == 3)) || exit 85"),
        "checkpoint_exit_code = 85\ntransfer_checkpoint_files = steps",
    );
    let suspended =
        pool.submit(&format!("{work}; release 0; mark idle; {}; hold 3", until("resumed")), "");
    pool.wait_for_mark("idle");
    let (id, mark) = (suspended.0, "touch /pool/marks/resumed");
    pool.sh(
        User::Submitter,
        &format!("condor_suspend {id}; sleep 35; condor_continue {id}; {mark}"),
    );
    for (job, busy_seconds) in
        [(input, 10.0), (output, 10.0), (checkpoints, 30.0), (suspended, 10.0)]
    {
        assert_counts(&pool, job, busy_seconds);
    }
    assert_says(&pool.event_log(suspended), "Job was suspended");
}

both_ways!(a_job_that_is_removed_held_or_vacated);
fn a_job_that_is_removed_held_or_vacated(delivery: Delivery) {
    let pool = ours(&gpus(3)).delivery(delivery).default_intervals().start();
    let tools = ["rm", "hold", "vacate_job"];
    let once = "requirements = (NumJobStarts ?: 0) == 0";
    let jobs =
        tools.map(|it| pool.submit(&format!("gpu 0 0.5 700; hold 20; mark {it}; hold 200"), once));
    for (tool, job) in tools.into_iter().zip(jobs) {
        pool.wait_for_mark(tool);
        pool.sh(User::Submitter, &format!("condor_{tool} {}", job.0));
    }
    // A later removal leaves the record as it is.
    pool.sh(User::Submitter, "sleep 8");
    jobs[1..].iter().for_each(|job| assert_near(pool.queued(*job).number("GPUsUsage"), 0.5, 0.05));
    pool.sh(User::Submitter, "condor_rm -all");
    for job in jobs {
        assert_counts(
            &pool,
            job,
            0.5 * pool.wait_finished(job, PATIENCE).number("RemoteWallClockTime").unwrap(),
        );
    }
}

both_versions!(every_tool_reads_a_number_and_the_negotiator_sees_no_new_name);
fn every_tool_reads_a_number_and_the_negotiator_sees_no_new_name(version: Version) {
    let pool = ours("gpu 0").version(version).config("SCHEDD_NAME = ap@localhost");
    let pool = with_arguments(pool, "-heartbeat 2s -interval 2s").start();
    let job = pool.submit(&format!("gpu 0 0.5 700; hold 40; {}", until("end")), "");
    wait_for_slot(&pool, "slot1_1", "GPUsUsage > 0.45");
    for slot in [pool.slot("slot1_1"), pool.slot_in_startd("slot1_1")] {
        assert_near(slot.number("GPUsUsage"), 0.5, 0.05);
    }
    pool.wait_until("the queue", PATIENCE, || pool.queued(job).number("GPUsUsage") > Some(0.45));

    let waiting = pool.submit("hold 1", "request_gpus = 2");
    let cycles = || pool.log("NegotiatorLog").matches("Finished Negotiation Cycle").count();
    let before = cycles();
    pool.wait_until("the negotiator", PATIENCE, || cycles() > before + 3);
    let grouped_by = pool.queued(waiting).get("AutoClusterAttrs");
    let new_names =
        ["Date", "JobStatus", "Lease", "Vacate", "Wall", "MaxHosts", "Activation", "Susp"];
    assert!(grouped_by.contains("RequestGPUs"), "{grouped_by}");
    assert!(!new_names.iter().any(|name| grouped_by.contains(name)), "{grouped_by}");

    pool.write("/pool/marks/end", "");
    let record = pool.wait_finished(job, PATIENCE);
    assert_near(record.number("GPUsUsage"), 0.5, 0.05);
    let remote = pool.query(&format!("condor_history -name ap@localhost {}", job.0));
    assert_eq!(remote.get("GPUsUsage"), record.get("GPUsUsage"));
    assert_eq!(
        pool.query("condor_history -constraint 'GPUsUsage >= 0'").number("ClusterId"),
        Some(job.0.into())
    );
    let run = report_json(&pool, &format!("{}.0", job.0))["runs"][0].take();
    assert!(run["attribution"] == "job" && run["measured_seconds"].is_null(), "{run}");
}
