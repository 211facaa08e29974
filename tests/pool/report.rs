//! The detailed figures in real jobs' records, and what `-report` makes of them.

use crate::fake::short_id;
use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User, Version};
use crate::work::*;
use serde_json::json;

both_ways!(a_job_that_uses_one_of_four_gpus_and_only_late);
both_ways!(four_jobs_that_keep_a_divided_gpu_full);

fn a_job_that_uses_one_of_four_gpus_and_only_late(delivery: Delivery) {
    let pool = ours(&gpus(4)).delivery(delivery).default_intervals().start();
    let script = "gpu 2 0 9000; hold 30; gpu 2 1 9000 sm=0.5 bandwidth=0.2 tensor=0.3; hold 30";
    let job = pool.submit(script, "request_gpus = 4");
    let id = format!("{}.0", job.0);

    pool.wait_running(job);
    let has_figures =
        || Some(report_json(&pool, &id)).filter(|it| it["runs"][0]["memory_mib"] == 9000);
    let running = pool.wait_for("figures from the slot", PATIENCE, has_figures);
    assert_eq!(
        (&running["status"], &running["runs"][0]["ending"]),
        (&json!("running"), &json!("running"))
    );
    assert_eq!(pool.queued(job).get("GPUsMemoryUsage"), "undefined", "the queue lags");
    assert_says(&report(&pool, &id), "The figures are at most");

    let record = pool.wait_finished(job, PATIENCE);
    let usage = record.number("GPUsUsage");
    assert_near(usage, 0.5, 0.05);
    assert_eq!(record.raw("GPUsPerDeviceUsage"), format!("{{ 0.0,0.0,{},0.0 }}", usage.unwrap()));
    assert_near(record.number("GPUsComputeUsage"), 0.23, 0.04);
    assert_near(record.number("GPUsBandwidthUsage"), 0.09, 0.02);
    assert_near(record.number("GPUsTensorUsage"), 0.14, 0.03);
    assert_eq!(record.get("size(GPUsTimelineUsage)"), "24");
    assert_eq!(record.get("GPUsTimelineUsage[10] == 0 && GPUsTimelineUsage[15] == 1"), "true");

    let screen = report(&pool, &id);
    println!("{screen}");
    assert!(screen.lines().count() <= 24, "{screen}");
    let working = record.get(r#"split(AssignedGPUs, ", ")[2]"#);
    for words in [
        &format!("Job {id} of submitter: completed"),
        &format!("{working} [###########"),
        "% of the tensor cores",
        "9000 of 40960 MiB",
        "request_gpus = 1",
        "The GPU waited for the first",
        "gpus_minimum_memory = 11GB would do",
    ] {
        assert_says(&screen, words);
    }
    let (total, joules) =
        (&report_json(&pool, "")["total"], record.number("GPUsEnergyUsage").unwrap());
    assert_near(total["gpu_hours_held"].as_f64(), 4.0 / 60.0, 0.004);
    assert_near(total["gpu_hours_used"].as_f64(), 0.5 / 60.0, 0.001);
    assert_near(total["energy_kwh"].as_f64(), joules / 3.6e6, 1e-6);
}

pub fn waste_lines(pool: &Pool, tool: &str) -> Vec<String> {
    let format = concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/gpu-waste.cpf");
    pool.copy_in(format, "/pool/gpu-waste.cpf");
    let command =
        format!("{tool} -constraint 'GPUsUsage >= 0' -wide -pr /pool/gpu-waste.cpf | sort -rn");
    pool.sh(User::Submitter, &command).lines().map(String::from).collect()
}

fn assert_shares_waste_nothing(pool: Builder) {
    let pool = pool.start();
    let jobs = [(); 4].map(|()| pool.submit("gpu 0 0.25 1000; hold 50", ""));
    for job in jobs {
        let record = pool.wait_finished(job, PATIENCE);
        assert_eq!(record.get("GPUsHeldUsage"), "0.25");
        assert_eq!(
            [record.get("GPUsComputeUsage"), record.get("GPUsBandwidthUsage")],
            ["undefined"; 2]
        );
    }
    let screen = report(&pool, &format!("{}.0", jobs[0].0));
    assert_says(&screen, "% of its share of 0.25 GPUs");
    assert_says(&screen, "1000 of 40960 MiB, share 10240");
    let total = &report_json(&pool, "submitter")["total"];
    assert_near(total["gpu_hours_held"].as_f64(), 50.5 / 3600.0, 3.0 / 3600.0);
    assert_near(total["gpu_hours_wasted"].as_f64(), 0.0, 3.0 / 3600.0);
    assert_eq!((&total["runs"], &total["gpu_hours_without_figures"]), (&json!(4), &json!(0.0)));
    let lines = waste_lines(&pool, "condor_history");
    assert_eq!(lines.len(), 4, "{lines:#?}");
    for line in lines {
        assert_says(&line, "0.000 GPU-hours idle");
        assert_says(&line, "holds 0.25");
    }
}

fn four_jobs_that_keep_a_divided_gpu_full(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).default_intervals();
    assert_shares_waste_nothing(pool.config("GPU_DISCOVERY_EXTRA = -divide 4"));
}

#[test]
fn shares_of_a_gpu_that_is_listed_by_hand_count_as_such() {
    let ids = [0; 4].map(short_id).join(", ");
    assert_shares_waste_nothing(ours("gpu 0").without_template().listed_gpus(&ids));
}

#[test]
fn on_23_9_which_offers_a_divided_gpu_only_once_a_job_holds_all_of_it() {
    let pool =
        ours("gpu 0").version(Version::V23_9).config("GPU_DISCOVERY_EXTRA = -divide 4").start();
    assert_eq!(pool.slot("slot1").get("TotalGPUs"), "1");
    let job = pool.submit("gpu 0 0.25 1000; hold 15", "");
    assert_eq!(pool.wait_finished(job, PATIENCE).number("GPUsHeldUsage"), Some(1.0));
}

/// After a plain `condor_vacate_job` the schedd can take minutes to look at the job again.
fn evict(pool: &Pool, job: Job) {
    pool.sh(User::Submitter, &format!("condor_hold {}", job.0));
    pool.wait_until("its run to end", PATIENCE, || {
        pool.queued(job).get("RemoteWallClockTime > 0") == "true"
    });
    pool.sh(User::Submitter, &format!("condor_release {}", job.0));
}

/// Its first run is evicted. Its second fills the GPU's memory, fails, and is held for that.
fn restarted_job(pool: &Pool) -> Job {
    let script = "if [[ -e /pool/marks/first ]]; then gpu 0 0.2 40000; hold 20; exit 1; fi
        gpu 0 0.9 1000; hold 20; mark first; hold 200";
    let job = pool.submit(script, "on_exit_hold = true");
    pool.wait_for_mark("first");
    evict(pool, job);
    pool.wait_until("the hold", PATIENCE, || {
        pool.queued(job).get("JobStatus == 5 && ExitCode == 1 && RemoteWallClockTime > 35")
            == "true"
    });
    job
}

#[test]
fn every_run_of_a_restarted_job_is_shown_and_counted_once() {
    let pool = ours("gpu 0").start();
    let id = format!("{}.0", restarted_job(&pool).0);
    let job = report_json(&pool, &id);
    let [first, second] = &job["runs"].as_array().unwrap()[..] else { panic!("{job}") };
    assert_eq!(
        json!([first["ending"], first["memory_mib"], second["exit_code"]]),
        json!(["evicted", 1000, 1])
    );
    assert_near(first["average_usage"].as_f64(), 0.87, 0.06);
    assert_near(second["average_usage"].as_f64(), 0.2, 0.03);
    let screen = report(&pool, &id);
    println!("{screen}");
    assert_says(&screen, "GPU memory was nearly full (40000 of 40960 MiB)");

    let seconds = [first, second].map(|run| run["seconds"].as_f64().unwrap());
    let summary = report_json(&pool, "-since 1h");
    assert_eq!(
        json!([summary["total"]["runs"], summary["worst_jobs"][0]["job_id"]]),
        json!([2, id])
    );
    // The job's record and that of its last run can put its end in different seconds.
    assert_near(
        summary["total"]["gpu_hours_held"].as_f64(),
        (seconds[0] + seconds[1]) / 3600.0,
        1.1 / 3600.0,
    );
    // To remove the job later does not change how its last run ended.
    let removed = pool.submit("gpu 0 0.5 1000; mark second; hold 200", "");
    pool.wait_for_mark("second");
    pool.sh(User::Submitter, "condor_rm -all");
    pool.wait_finished(removed, PATIENCE);
    let endings = [
        report_json(&pool, &id)["runs"][1].take(),
        report_json(&pool, &format!("{}.0", removed.0))["runs"][0].take(),
    ];
    assert_eq!(endings.map(|mut run| run["ending"].take()), ["exited", "removed"]);
    let sweep = report_json(&pool, &removed.0.to_string());
    assert_eq!(sweep["jobs"][0]["ending"], "removed");

    // The first run's line must not count the time that has passed since.
    let lines = waste_lines(&pool, &format!("condor_history -epochs {id}"));
    assert_says(lines.last().unwrap(), "1000 MiB");
    assert_near(
        lines.last().unwrap().split_whitespace().next().unwrap().parse().ok(),
        0.0005,
        0.0006,
    );
}

#[test]
fn without_the_epoch_history_earlier_runs_are_hours_without_figures() {
    let pool = ours("gpu 0").version(Version::V23_9).start();
    let id = format!("{}.0", restarted_job(&pool).0);
    let screen = report(&pool, &id);
    for words in ["Run 2:", "nearly full", "no record of its other runs", "set JOB_EPOCH_HISTORY"] {
        assert_says(&screen, words);
    }
    let total = &report_json(&pool, "")["total"];
    assert_eq!(total["runs"], 2);
    assert_near(total["gpu_hours_without_figures"].as_f64(), 22.0 / 3600.0, 4.0 / 3600.0);
}

fn a_restart_of_the_schedd_does_not_split_a_run(version: Version) {
    let pool = ours("gpu 0").version(version).start();
    let job = pool.submit("gpu 0 0.5 1000; hold 20; mark old; until [[ -e /pool/marks/end ]]; do hold 1; done; run_time", "");
    pool.wait_for_mark("old");
    pool.sh(User::Root, "condor_restart -schedd");
    pool.wait_until("the new shadow", PATIENCE, || pool.event_log(job).contains("reconnected"));
    let assert_one_run = || {
        let (job, total) =
            (report_json(&pool, &format!("{}.0", job.0)), report_json(&pool, "")["total"].take());
        assert_eq!(
            json!([job["runs"][0]["number"], job["unrecorded_seconds"], total["runs"]]),
            json!([1, null, 1])
        );
        [
            job["runs"][0]["seconds"].as_f64(),
            total["gpu_hours_held"].as_f64().map(|hours| hours * 3600.0),
        ]
    };
    assert_one_run();
    pool.write("/pool/marks/end", "");
    assert_eq!(pool.wait_finished(job, PATIENCE).get("NumShadowStarts"), "2");
    assert_eq!(pool.history(job).get("GPUsUsage == GPUsAverageUsage"), "true");
    assert_eq!(report_json(&pool, "")["total"]["gpu_hours_without_figures"], 0.0);
    let run_time = pool.job_output(job).trim().parse().unwrap();
    assert_one_run().into_iter().for_each(|seconds| assert_near(seconds, run_time, 4.0));
}

#[test]
fn a_restart_of_the_schedd_with_the_epoch_history() {
    a_restart_of_the_schedd_does_not_split_a_run(Version::V25);
}

#[test]
fn a_restart_of_the_schedd_without_it() {
    a_restart_of_the_schedd_does_not_split_a_run(Version::V23_9);
}

both_ways!(a_job_that_outlives_its_monitor);
fn a_job_that_outlives_its_monitor(delivery: Delivery) {
    let pool = ours("gpu 0").delivery(delivery).start();
    let job = pool.submit(
        "gpu 0 0.5 1000; hold 20; mark old; until [[ -e /pool/marks/end ]]; do hold 1; done",
        "",
    );
    let run = || report_json(&pool, &format!("{}.0", job.0))["runs"][0].take();
    pool.wait_for_mark("old");
    pool.sh(User::Root, "condor_off -peaceful -startd");
    wait_for_slot(&pool, "slot1_1", r#"GPUsMonitorStatus == "stopped""#);
    // By file a successor goes on measuring. By ad the rest of the run is unknown.
    pool.sh(User::Root, "sleep 35");
    let running = run();
    assert_eq!(running["attribution"], "job");
    match delivery {
        Delivery::File => assert!(running["updated"].is_null(), "{running}"),
        Delivery::Ad => {
            let age = crate::fake::now() - running["updated"].as_f64().unwrap();
            assert!(age >= 35.0 && running["measured_seconds"].is_number(), "{running}");
        }
    }
    pool.write("/pool/marks/end", "");
    pool.wait_finished(job, PATIENCE);
    assert_eq!(run()["measured_seconds"].is_null(), delivery == Delivery::File, "{}", run());
}

#[test]
fn device_figures_are_marked_and_lead_to_no_advice() {
    let pool = ours(&gpus(2)).hidepid().start();
    let job = pool.submit("gpu 0 0.9 1000; hold 20", "request_gpus = 2");
    assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsComputeUsage"), "undefined");
    let screen = report(&pool, &format!("{}.0", job.0));
    assert_says(&screen, "DEVICE FIGURES");
    assert!(!screen.contains('*'), "{screen}");
    let total = &report_json(&pool, "")["total"];
    assert_eq!(total["gpu_hours_without_figures"], total["gpu_hours_held"]);
    assert!(total["gpu_hours_wasted"].is_null(), "{total}");
}
