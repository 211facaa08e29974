//! `-report` over histories that are written by hand, and read by HTCondor's own tools.

use crate::fake::now;
use crate::pool::{Monitor, PATIENCE, Pool, User, Version};
use crate::work::*;
use serde_json::json;

const EPOCHS: &str = "/var/spool/condor/epoch_history";

/// The record of a first run that held two GPUs between these many hours ago.
fn epoch(cluster: u32, owner: &str, [from, to]: [f64; 2], more: &str) -> String {
    let [start, end] = [from, to].map(|hours| (now() - 3600.0 * hours) as u64);
    format!(
        "ClusterId = {cluster}\nProcId = 0\nOwner = \"{owner}\"\nJobStatus = 2\nNumShadowStarts = 1\n\
         GPUsProvisioned = 2\nJobCurrentStartDate = {start}\nExitCode = 0\n{more}\n\
         EpochWriteDate = {end}\n\
         *** EPOCH ClusterId={cluster} ProcId=0 RunInstanceId=0 Owner=\"x\" CurrentTime={end}\n"
    )
}

#[track_caller]
fn complaint(pool: &Pool, command: &str) -> String {
    let [stdout, stderr] = run_expecting(pool, command, 3);
    assert_eq!(stdout, "", "{stderr}");
    stderr
}

fn a_week_of_odd_records(version: Version) {
    let pool = Pool::builder().version(version).monitor(Monitor::None).world("gpu 0");
    let pool = pool.config(&format!("JOB_EPOCH_HISTORY = {EPOCHS}")).start();
    let own =
        "GPUsUsage = 0.5\nGPUsAverageUsage = 0.5\nGPUsEnergyUsage = 7200000\nGPUsHeldUsage = 2";
    let nonsense = "GPUsUsage = 1e300\nGPUsAverageUsage = \"x\"\nGPUsMemoryUsage = -1\n\
        GPUsTimelineUsage = {\"a\", [b = 1]}\nGPUsHeldUsage = 500";
    let odd = "jos\u{e9}\t\x1b[31m\\\" and a name that is far too long for any column";
    let records = [
        epoch(101, "old", [300.0, 200.0], own),
        epoch(102, "alice", [178.0, 158.0], own),
        epoch(103, "alice", [30.0, 26.0], own),
        epoch(104, "bob", [20.0, 17.0], nonsense),
        epoch(105, "bob", [16.0, 15.0], "GPUsAverageUsage = 1.9\nGPUsMemoryUsage = 100"),
        epoch(
            106,
            odd,
            [3.0, 2.0],
            &format!("{own}\nRemoteHost = \"slot1@{odd}\"\nAssignedGPUs = \"{odd}\""),
        ),
    ];
    pool.write(EPOCHS, &records.concat());

    let screen = report(&pool, "");
    println!("{screen}");
    for words in [
        "alice 2 28.0 7.00 21.0 0 3.00",
        "bob 2 8.00 - - 8.00 -",
        "102.0 alice 1 20.0 5.00 15.0 0 1.00",
        "8.00 of the 38.0 GPU hours had no figures",
    ] {
        assert_says(&screen, words);
    }
    assert!(!screen.contains("old") && !screen.contains("begin only"), "{screen}");
    let runs = |arguments| report_json(&pool, arguments)["total"]["runs"].clone();
    assert_eq!(
        json!(["alice", "-since 1day", "-since 2020-01-01", "103", "nobody"].map(runs)),
        json!([2, 3, 6, 1, 0])
    );
    assert_says(&report(&pool, "-since 30days"), "records begin only at");
    let owner = report_json(&pool, "106.0")["owner"].as_str().unwrap().to_owned();
    assert!(owner.starts_with("jos\u{e9}") && owner.contains("\" and a name"), "{owner}");
    assert_says(&report(&pool, "106.0"), "Job 106.0 of jos?");
    assert_says(&report(&pool, "old"), "No job held a GPU. Only the jobs of old");
    for (subject, words) in
        [("alicia", "no user or batch called alicia"), ("99", "cluster 99 is not in")]
    {
        assert_says(&complaint(&pool, &format!("condor_gpu_monitor -report {subject}")), words);
        assert_says(report_json(&pool, subject)["notes"][0].as_str().unwrap(), words);
    }
    assert_says(&report(&pool, "104.0"), "It held 2 GPUs, but there are no figures for this run.");

    let cpu_job = pool.submit("true", "request_gpus = 0");
    pool.wait_finished(cpu_job, PATIENCE);
    assert_says(&report(&pool, &format!("{}.0", cpu_job.0)), "It held no GPU.");
    assert_says(&report(&pool, &cpu_job.0.to_string()), "no job was found that held a GPU");
    let waiting = pool.submit("true", "hold = true");
    assert_says(
        &report(&pool, &format!("{}.0", waiting.0)),
        "held Held: submitted on hold at user's request It has not run.",
    );
    assert_says(
        &complaint(&pool, "condor_gpu_monitor -report 999.0"),
        "job 999.0 is not in the queue or the history",
    );
    for subject in ["", "999.0"] {
        let command = format!(
            "_CONDOR_HISTORY= _CONDOR_JOB_EPOCH_HISTORY= condor_gpu_monitor -report {subject}"
        );
        assert_says(&complaint(&pool, &command), "the history is switched off");
    }

    pool.sh(User::Root, "condor_off -fast -schedd");
    pool.wait_until("the schedd to stop", PATIENCE, || {
        !pool.run(User::Submitter, "condor_q").status.success()
    });
    let screen = report(&pool, "");
    assert_says(&screen, "The jobs in the queue are left out: condor_q says:");
    assert_says(&screen, "alice 2 28.0");
}

#[test]
fn a_week_of_odd_records_on_25() {
    a_week_of_odd_records(Version::V25);
}

#[test]
fn a_week_of_odd_records_on_23_9() {
    a_week_of_odd_records(Version::V23_9);
}

#[test]
fn a_batch_of_which_some_records_are_gone() {
    let pool = Pool::builder().monitor(Monitor::None).world("gpu 0").start();
    let ago = |hours: f64| (now() - 3600.0 * hours) as u64;
    let of = |batch: &str, submitted: u64, size: u32| {
        format!("JobBatchName = \"{batch}\"\nQDate = {submitted}\nTotalSubmitProcs = {size}")
    };
    let (old, new) = (ago(50.0), ago(30.0));
    let records = [
        epoch(101, "alice", [20.0, 19.0], &of("older", old, 3)),
        epoch(102, "alice", [18.0, 17.0], &of("older", ago(18.5), 1)),
        epoch(103, "alice", [16.0, 15.0], &of("whole", new, 1)),
        epoch(104, "alice", [14.0, 13.0], &of("part", new, 3)),
        epoch(105, "alice", [12.0, 11.0], &(of("spare", new, 1) + "\nRequestGPUs = 0")),
    ];
    pool.write(EPOCHS, &records.concat());
    let ended = |record: &String| {
        let dated = record.replace("EpochWriteDate", "EnteredCurrentStatus");
        dated.replace("JobStatus = 2", "JobStatus = 4").replace("*** EPOCH", "*** Offset = 0")
    };
    pool.write("/var/spool/condor/history", &String::from_iter(records[1..].iter().map(ended)));

    for (batch, is_complete, since, rows) in [
        ("older", false, old, 2),
        ("whole", true, new, 1),
        ("part", false, new, 1),
        ("spare", true, new, 0),
    ] {
        let found = report_json(&pool, batch);
        assert_eq!(
            json!([
                found["complete"],
                found["since"].as_f64(),
                found["jobs"].as_array().map(Vec::len)
            ]),
            json!([is_complete, since as f64, rows]),
            "{batch}"
        );
    }
    assert_says(&report(&pool, "part"), "lack 2 of its jobs");
    assert_says(&report(&pool, "whole -since 1h"), "Only the hours from");
}

#[test]
fn a_waiting_jobs_last_run_counts_though_it_has_left_no_record() {
    let pool = Pool::builder().monitor(Monitor::None).world("gpu 0").start();
    let job = pool.submit("true", "hold = true\nrequest_gpus = 2").0;
    pool.write(EPOCHS, &epoch(job, "submitter", [9.0, 6.0], ""));
    let first = pool.sh(User::Submitter, "condor_history -epochs -af JobCurrentStartDate");
    let first: u64 = first.trim().parse().unwrap();
    pool.sh(
        User::Submitter,
        &format!(
            "condor_qedit {job} JobStartDate={first} JobLastStartDate={first} JobCurrentStartDate={} \
             RemoteWallClockTime=14400 LastRemoteWallClockTime=3600",
            first + 5 * 3600
        ),
    );
    let found = report_json(&pool, &format!("{job} -since 1day"));
    let row = &found["jobs"][0];
    assert_eq!(json!([row["runs"], row["seconds"].as_f64()]), json!([2, 14400.0]));
    assert_near(found["total"]["gpu_hours_held"].as_f64(), 8.0, 0.001);
}
