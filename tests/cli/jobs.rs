//! Per-job figures, under a stand-in startd. Most of these jobs are found by their processes alone.

use crate::harness::*;

const STATE: &str = ".condor_gpu_monitor.state";
/// A sample names one process, so shares come in steps of 0.125 s. docs/figures.md allows the light
/// job's work in 2 s, and the error of sampling, of which this takes one step.
const SHARE_ERROR: f64 = 0.3 + 0.125;

/// Two jobs and an outsider work on one GPU for 4 s. Returns the report after that.
fn share(keys: &str, options: &str) -> Report {
    let node = Node::new(&format!("gpu 0 {keys}"));
    let mut startd = Startd::new(&node);
    startd.monitor("-json");
    startd.output.until_status("ok");
    let pids = [startd.job("slot1_1"), startd.job("slot1_2"), std::process::id()];
    let load = |time, loads: [f64; 3]| {
        for ((pid, busy), memory) in pids.iter().zip(loads).zip([500, 8000, 300]) {
            node.set_at(time, &format!("load 0 {pid} {busy} {memory} {options}"));
        }
    };
    load(now(), [0.0; 3]);
    startd.output.until(|report| report.usage(0) == 0.0);
    let start = clear_start(4.0);
    load(start, [0.15, 0.5, 0.1]);
    load(start + 4.0, [0.0; 3]);
    startd.output.after(start + 4.6)
}

#[test]
fn jobs_on_a_shared_gpu_get_their_own_figures_whatever_the_weights_quirks() {
    let quirks =
        ["", "under-read=0.7", "dead-pid=4999999", "min-buffer=500", "unlisted=2000", "clock=boot"];
    each(quirks, |keys| {
        let report = share(keys, "");
        for (slot, busy, memory) in [("slot1_1", 0.6, 500), ("slot1_2", 2.0, 8000)] {
            let job = report.job(slot);
            assert_near(job["busy_seconds"].clone(), busy, SHARE_ERROR);
            assert_eq!(job["memory_mib"], memory);
            assert_eq!(job["attribution"], "job");
        }
        let joules = report.list("jobs").iter().map(|job| number(&job["energy_joules"]));
        let joules: Vec<f64> = joules.collect();
        assert!(0.0 < joules[0] && joules[0] < joules[1], "{joules:?}");
        assert!(joules[0] + joules[1] < number(&report.gpu(0)["energy_joules_total"]));
    });
}

#[test]
fn without_usable_weights_a_job_is_right_or_marked_as_having_device_figures() {
    let neither_call = "; fault 0 nvmlDeviceGetProcessUtilization error:3
        ; fault 0 nvmlDeviceGetProcessesUtilizationInfo error:3";
    let cases = [("over-100=yes", ""), ("", "lists=mps"), (neither_call, "")];
    each(cases, |(keys, options)| {
        let report = share(keys, options);
        for (slot, busy, memory) in [("slot1_1", 0.6, 500), ("slot1_2", 2.0, 8000)] {
            let job = report.job(slot);
            let own = job["attribution"] == "job";
            let (busy, error) = if own { (busy, SHARE_ERROR) } else { (3.0, 0.15) };
            assert_near(job["busy_seconds"].clone(), busy, error);
            assert_eq!(job["memory_mib"], memory);
        }
    });
}

#[test]
fn untraceable_processes_mean_device_figures_and_never_zeros() {
    each(["lists=hidden", "lists=denied"], |keys| {
        let node = Node::new(&format!("gpu 0 {keys}; gpu 1"));
        let mut startd = Startd::new(&node);
        startd.monitor("-heartbeat 1s");
        startd.output.until_ad(|ad| ad.has_status("ok"));
        let (job, idle) = (startd.gpu_job("slot1_1", 0), startd.gpu_job("slot1_2", 1));
        let busy_from = now();
        node.set_at(busy_from, &format!("load 0 {} 0.5 100", job.pid));
        let ads = &mut startd.output;
        ads.until_ad(|ad| ad.get("GPUsMonitorReason").contains("no attribution"));
        let device = ads.until_ad(|ad| ad.tag == uuid(0) && ad.number("UptimeGPUsSeconds") > 0.0);
        assert_eq!(device.get("GPUsAttribution"), "device");
        let ad = ads.until_ad(|ad| ad.is_for("slot1_1") && now() > busy_from + 4.0);
        assert_eq!([ad.get("GPUsAttribution"), ad.get("GPUsUsage")], ["device", "undefined"]);
        assert_eq!([job.figure("GPUsUsage"), job.figure("GPUsMemoryUsage")], ["undefined", "100"]);
        job.assert_usage("GPUsAverageUsage", 0.5, busy_from);
        assert!(!job.file().contains("Usage = 0.000\n"), "{}", job.file());
        idle.until_figure("GPUsUsage", "0.000");
    });
}

#[test]
fn a_job_ad_has_its_figures_and_the_next_job_inherits_nothing() {
    let node = Node::new("gpu 0 unlisted=2000; gpu 1");
    let mut startd = Startd::new(&node);
    startd.monitor("");
    startd.output.until_ad(|ad| ad.has_status("ok"));
    startd.job("slot1_9");
    let heavy = startd.job("slot1_1");
    node.set(&format!("load 0 {heavy} 0.9 9000; load 1 {heavy} 0.8 100 lists=graphics"));
    let ad = startd.output.until_ad(|ad| {
        ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "9000" && ad.number("GPUsUsage") > 1.4
    });
    assert_eq!(ad.get("GPUsAverageUsage"), ad.get("GPUsUsage"));
    assert!(ad.number("GPUsUsage") <= 1.71 && ad.number("GPUsEnergyUsage") > 0.0, "{ad:?}");
    node.set(&format!("end 0 {heavy}; end 1 {heavy}"));
    startd.end_job(heavy);

    let light = startd.job("slot1_1");
    node.set(&format!("load 1 {light} 0.1 50"));
    let next = startd
        .output
        .until_ad(|ad| ad.is_for("slot1_1") && (ad.number("GPUsUsage") - 0.1).abs() < 0.03);
    assert_eq!((next.get("GPUsMemoryUsage"), &next.tag), ("50", &ad.tag));
    assert_has(&startd.output.stdout(), &format!("- {} update:true\n", ad.tag));
    assert!(!startd.output.stdout().contains("slot1_9"), "a job without a GPU got an ad");
}

#[test]
fn jobs_on_mig_instances_get_what_their_card_offers() {
    let node = Node::new("gpu 0; mig 0 2; gpu 1 arch=ampere; mig 1 1");
    let mut startd = Startd::new(&node);
    for (slot, load) in [("a", "0/0 JOB 0.2 200"), ("b", "0/1 JOB 0.7 700"), ("c", "1/0 JOB 1 50")]
    {
        node.set(&format!("load {}", load.replace("JOB", &startd.job(slot).to_string())));
    }
    startd.monitor("-json");
    let report = startd.output.until(|report| number(&report.job("b")["busy_seconds"]) > 1.0);
    for (slot, usage, memory) in [("a", 0.2, 200), ("b", 0.7, 700)] {
        assert_near(report.job(slot)["average_usage"].clone(), usage, 0.03);
        assert_eq!(report.job(slot)["memory_mib"], memory);
    }
    assert_eq!(report.job("c")["memory_mib"], 50);
    assert!(report.job("c")["average_usage"].is_null(), "{report:?}");
}

#[test]
fn per_job_off_leaves_device_figures_only() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_1");
    node.set(&format!("load 0 {job} 0.5 100; load 0 PID 0.2 50"));
    startd.monitor("-per-job off");
    for _ in 0..5 {
        let ad = startd.output.until_ad(|ad| ad.number("UptimeGPUsSeconds") > 0.0);
        assert_eq!(ad.get("UptimeGPUsMemoryPeakUsage"), "150");
    }
    assert!(!startd.output.stdout().contains("GPUsJob"));
    assert!(node.calls("nvmlDeviceGetProcessUtilization") <= 1);
}

/// Kills a monitor whose job has had a peak of 9000 MiB and now holds 100, has `meddle` change
/// the state file, and returns the job and stderr as the next monitor gives them.
fn restart(meddle: impl FnOnce(Value) -> Option<String>) -> (Value, String) {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_1");
    node.set(&format!("load 0 {job} 0.5 9000"));
    let first = startd.monitor("> ads");
    wait_for("the peak to be sent", || node.read("ads").contains("GPUsMemoryUsage = 9000\nGPUsEn"));
    signal(first, SIGKILL);
    wait_for("the monitor to end", || !is_alive(first));
    node.set(&format!("load 0 {job} 0.5 100"));
    match meddle(serde_json::from_str(&node.read(STATE)).unwrap()) {
        Some(state) => fs::write(node.path(STATE), state).unwrap(),
        None => fs::remove_file(node.path(STATE)).unwrap(),
    }
    startd.monitor("-json");
    let report = startd.output.after(now() + 1.5);
    (report.job("slot1_1").clone(), startd.output.stderr())
}

#[test]
fn the_state_file_carries_a_peak_over_a_restart_and_is_safe_to_lose() {
    let cases = [
        ("kept", 9000, false),
        ("deleted", 100, false),
        ("other startd", 100, false),
        ("cut short", 100, true),
        ("future", 100, true),
    ];
    each(cases, |(fate, peak, complaint)| {
        let (job, stderr) = restart(|mut state| {
            match fate {
                "deleted" => return None,
                "cut short" => return Some(state.to_string()[..60].to_owned()),
                "other startd" => state["scope"] = json!("other"),
                "future" => state["version"] = json!(3),
                _ => {}
            }
            Some(state.to_string())
        });
        assert_eq!(job["memory_mib"], peak);
        assert_near(job["average_usage"].clone(), 0.5, 0.15);
        assert_eq!(stderr.contains("ignoring"), complaint, "{stderr}");
    });
}

#[test]
fn a_state_file_of_version_1_loads() {
    let (job, stderr) = restart(|live| {
        let mut old: Value =
            serde_json::from_str(include_str!("../fixtures/state-v1.json")).unwrap();
        // What names the boot, the startd and the starter has to be this run's.
        for path in ["/scope", "/accounts/jobs/0/0", "/tags/jobs/0"] {
            *old.pointer_mut(path).unwrap() = live.pointer(path).unwrap().clone();
        }
        Some(old.to_string())
    });
    assert!(!stderr.contains("ignoring"), "{stderr}");
    assert_eq!(job["memory_mib"], 12_345);
    assert_near(job["average_usage"].clone(), 0.25, 0.01);
    assert!(number(&job["energy_joules"]) >= 360_000.0, "{job}");
}

#[test]
fn mig_jobs_keep_their_own_figures_over_a_restart() {
    let node = Node::new("gpu 0; mig 0 2");
    let mut startd = Startd::new(&node);
    let jobs = [("slot1_1", 0.8, 9000), ("slot1_2", 0.3, 1500)];
    for (instance, (slot, busy, mib)) in jobs.iter().enumerate() {
        node.set(&format!("load 0/{instance} {} {busy} {mib}", startd.job(slot)));
    }
    let first = startd.monitor("> ads");
    wait_for("both jobs' ads", || {
        ["9000", "1500"]
            .iter()
            .all(|mib| node.read("ads").contains(&format!("GPUsMemoryAtLeast = {mib}")))
    });
    signal(first, SIGKILL);
    wait_for("the monitor to end", || !is_alive(first));
    startd.monitor("-json");
    let report = startd.output.after(now() + 2.5);
    for (slot, busy, mib) in jobs {
        let job = report.job(slot);
        assert_eq!(
            (&job["attribution"], &job["memory_mib"]),
            (&json!("job"), &json!(mib)),
            "{job}"
        );
        assert_near(job["average_usage"].clone(), busy, 0.1);
    }
}

#[test]
fn no_state_file_is_written_by_hand_when_declined_or_when_simulating() {
    let node = Node::new("gpu 0");
    let mut by_hand = node.ads("");
    by_hand.until_ad(|ad| ad.has_status("ok"));
    by_hand.stop();
    assert!(!node.path(STATE).exists());
    for arguments in ["-state-file none", "-simulate"] {
        let node = Node::new("gpu 0");
        let mut startd = Startd::new(&node);
        let monitor = startd.monitor(arguments);
        startd.output.until_ad(|ad| ad.has_status("ok"));
        end(monitor);
        assert!(!node.path(STATE).exists() && !node.path("none").exists());
    }
}

#[test]
fn slow_calls_are_made_no_more_often_than_their_figures_need() {
    // Weights are read in a worker's first poll, and then only where a job has a neighbour.
    each([("", 0), ("load 0 PID 0.2 50", 1)], |(neighbour, weighings_a_poll)| {
        let node = Node::new(&format!("gpu 0; {neighbour}"));
        let mut startd = Startd::new(&node);
        let job = startd.job("slot1_1");
        node.set(&format!("load 0 {job} 0.5 100"));
        let start = now();
        startd.monitor("-interval 10s");
        wait_for("seven polls", || node.calls("nvmlDeviceGetSamples") >= 8);
        let (seconds, calls) = (now() - start, |name| node.calls(&format!("nvml{name}")));
        assert!(seconds > 5.0, "{seconds}");
        let tens = (seconds / 9.0).ceil() as u64;
        assert!(
            calls("DeviceGetProcessUtilization")
                <= 1 + weighings_a_poll * calls("DeviceGetSamples"),
            "{:?}",
            node.world.calls()
        );
        // Energy is read every 2 s just after a process has come.
        assert!((1..=seconds as u64 / 2 + 2).contains(&calls("DeviceGetTotalEnergy")));
        for name in ["DeviceGetTotalEcc", "DeviceGetFieldValues", "Init"] {
            assert!((1..=tens).contains(&calls(name)), "{:?}", node.world.calls());
        }
    });
}

#[test]
fn by_hand_every_block_comes_every_interval_and_under_a_startd_only_news() {
    let node = Node::new("gpu 0; gpu 1");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_1");
    node.set(&format!("load 0 {job} 0.5 100"));
    startd.monitor("-interval 100ms");
    let mut by_hand = node.ads("-interval 100ms");
    let count = |monitor: &mut Monitor, times: usize, mib: &str| {
        monitor.until_ad(|ad| ad.is_for("slot1_1"));
        let mut tags = Vec::new();
        for _ in 0..times {
            monitor.until_ad(|ad| {
                tags.push(ad.tag.clone());
                ad.tag.starts_with("machine") && ad.get("GPUsMemoryUsage") == mib
            });
        }
        [&uuid(1), "status", "job"].map(|kind| tags.iter().filter(|t| t.starts_with(kind)).count())
    };
    let all = count(&mut by_hand, 20, "100");
    assert!(all.iter().all(|&count| count >= 19), "{all:?}");
    // This marks the end of the same time among the ads for the startd.
    node.set(&format!("load 0 {job} 0.5 200"));
    let news = count(&mut startd.output, 1, "200");
    assert!(news.iter().sum::<usize>() < 30, "{news:?}");
}
