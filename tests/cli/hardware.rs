//! MIG, GPUs that lack a query, old drivers, and the CUDA back end.

use crate::harness::*;

#[test]
fn mig_instances_and_whole_gpus_mix() {
    let node = Node::new(
        "gpu 0; load 0 PID 0.1 100; gpu 1; mig 1 2; load 1/0 PID 0.2 200; load 1/1 PID 0.7 700;
         gpu 2 arch=ampere; gpu 3 gpm=denied; gpu 4 gpm=nan; gpu 5; mig 5 0;
         mig 2 1; mig 3 1; mig 4 1; load 2/0 PID 1 50; load 3/0 PID 1 50; load 4/0 PID 1 50",
    );
    let report = node.once("");
    assert_eq!(report.list("gpus").len(), 6);
    assert_eq!(report.usage(0), 0.1);
    for (i, usage, memory) in [(0, 0.2, 200), (1, 0.7, 700)] {
        let instance = report.device(&mig_uuid(1, i));
        assert_near(instance["usage"].clone(), usage, 0.01);
        assert_eq!(instance["memory_mib"], memory);
        assert_eq!([&instance["id"], &instance["usage_source"]], [&mig_uuid(1, i), "gpm"]);
    }
    for (n, why) in [(2, "Hopper"), (3, "permission"), (4, "no graphics activity")] {
        let instance = report.device(&mig_uuid(n, 0));
        assert!(instance["usage"].is_null(), "{instance}");
        assert_has(text(&instance["missing"]["usage"]), why);
        assert_has(report.reason(), why);
        assert_eq!(instance["memory_mib"], 50);
        assert_eq!(instance["users"][0]["pid"], std::process::id());
    }
    assert_has(report.reason(), "no instance");
}

#[test]
fn an_instance_with_no_graphics_activity_still_gives_its_compute() {
    let node = Node::new("gpu 0 gpm=no-graphics; mig 0 2");
    let mut startd = Startd::new(&node);
    let [alone, in_company] = ["alone", "in_company"].map(|slot| startd.job(slot));
    node.set(&format!("load 0/0 {alone} 0.5 100 sm=0.4"));
    node.set(&format!("load 0/1 {in_company} 0.2 100; load 0/1 PID 0.5 100"));
    startd.monitor("-json");
    let report = startd.output.until(|report| report.job("alone")["compute_usage"].is_number());
    assert_near(report.job("alone")["compute_usage"].clone(), 0.2, 0.01);
    assert!(report.job("alone")["average_usage"].is_null(), "{report:?}");
    assert!(report.job("in_company")["compute_usage"].is_null(), "{report:?}");
    assert_near(report.device(&mig_uuid(0, 0))["compute_usage"].clone(), 0.2, 0.01);
    assert_has(report.reason(), "no graphics activity");
}

#[test]
fn instances_are_not_searched_for_at_each_poll_and_keep_their_samples() {
    let node = Node::new("gpu 0; mig 0 7");
    let _monitor = node.json("-interval 10s");
    wait_for("four polls", || node.calls("nvmlGpmMigSampleGet") >= 28);
    let calls = ["nvmlDeviceGetMigDeviceHandleByIndex", "nvmlGpmSampleAlloc"];
    assert_eq!(calls.map(|name| node.calls(name)), [7, 14]);
}

#[test]
fn a_lost_gpu_is_not_kept_busy_by_its_last_rate() {
    let node = Node::new("gpu 0 ring=0; gpu 1; load 0 PID 0.6 100");
    let mut monitor = node.json("");
    monitor.until(|report| report.usage(0) == 0.6);
    node.set("remove 0");
    monitor.until(|report| report.gpu(0)["state"] == "lost" && report.usage(0).is_nan());
}

#[test]
fn old_mig_ids_are_matched_and_a_missing_usage_is_absent() {
    let node = Node::with(Build::R450, "gpu 0 arch=ampere reserve=0; mig 0 2; load 0/1 PID 1 70");
    let id = format!("MIG-{}/2/0", uuid(0));
    let mut monitor = node.ads("");
    let ad = monitor.until_ad(|ad| ad.get("SlotName").split(',').any(|name| name == id));
    assert_eq!(
        (ad.get("UptimeGPUsMemoryPeakUsage"), ad.get("UptimeGPUsSeconds")),
        ("70", "absent")
    );
}

#[test]
fn compute_instances_that_share_a_gpu_instance_count_once() {
    let report = Node::new("gpu 0; mig 0 4 share=2; load 0/1 PID 0.5 100").once("");
    assert_eq!(report.list("gpus").len(), 2);
    assert_eq!(report.device(&mig_uuid(0, 0))["aliases"], json!([mig_uuid(0, 1)]));
    assert_near(report["usage"].clone(), 0.5, 0.01);
    assert_eq!(report["memory_mib"], 100);
}

#[test]
fn mig_is_followed_as_it_is_set_up_reshaped_and_ended() {
    each(["reused", "die"], |handles| {
        let node = Node::new(&format!("gpu 0 handles={handles}; gpu 1"));
        let mut monitor = node.json("");
        monitor.until_status("ok");
        let end = node.work([1], 0.5, 2.0);
        for (generation, count, busy) in [(0, 2, 0.9), (1, 3, 0.2)] {
            node.set(&format!("mig 0 {count}; load 0/1 PID {busy} 100"));
            let id = crate::fake::mig_uuid_of(0, 1, generation);
            let report = monitor.until(|report| number(&report.device(&id)["usage"]) > 0.0);
            assert!(number(&report.device(&id)["usage"]) < busy + 0.01, "{report:?}");
            monitor.until(|report| report.list("gpus").len() == count + 1);
        }
        node.set("mig 0 off; load 0 PID 0.4 100");
        monitor.until(|r| r.usage(0) == 0.4 && r.list("gpus").len() == 2 && r["status"] == "ok");
        monitor.assert_busy(end, &[1], 1.0, 0.02);
    });
}

#[test]
fn without_a_ring_the_rates_are_integrated() {
    let node = Node::new("gpu 0 ring=0; load 0 PID 0.6 100");
    let mut monitor = node.json("-interval 1s");
    let first = monitor.until(|report| report.usage(0) == 0.6);
    let last = monitor.after(now() + 1.5);
    assert_eq!(last.gpu(0)["usage_source"], "rates");
    let elapsed = number(&last["last_reading"]) - number(&first["last_reading"]);
    assert_near((last.busy(0) - first.busy(0)) / elapsed, 0.6, 0.03);
}

#[test]
fn a_silent_ring_reads_as_idle_and_its_next_sample_stands_for_no_gap() {
    let node = Node::new("gpu 0 silent=yes");
    let mut monitor = node.json("");
    monitor.until(|report| report.usage(0) == 0.0);
    let end = node.work([0], 1.0, 1.0);
    monitor.assert_busy(end, &[0], 1.0, 0.18);
}

#[test]
fn a_peak_of_unified_memory_is_seen_although_the_devices_figure_never_moves() {
    each(["unsupported", "zero"], |kind| {
        let node = Node::new(&format!("gpu 0 unified={kind}; load 0 PID 0.5 500"));
        let mut monitor = node.json("");
        monitor.until(|report| report.gpu(0)["memory_mib"] == 500);
        // By then nothing else calls for a list.
        sleep(3.0);
        node.set("load 0 PID 0.5 9000");
        node.set_at(now() + 5.0, "load 0 PID 0.5 500");
        monitor.until(|report| report.gpu(0)["memory_mib"] == 9000);
    });
}

#[test]
fn unified_memory_is_the_sum_of_the_processes() {
    let node = Node::new(
        "gpu 0 unified=unsupported; gpu 1 unified=zero; gpu 2 unified=zero;
         gpu 3 unified=zero unknown-memory=yes; load 3 PID 0.5 100;
         load 0 PID 0.5 100 lists=compute,graphics; load 0 1 0 23; load 1 PID 0.5 100",
    );
    let report = node.once("");
    let memory: Vec<_> = report.list("gpus").iter().map(|gpu| gpu["memory_mib"].as_u64()).collect();
    assert_eq!(memory, [Some(123), Some(100), Some(0), None]);
    assert_eq!(report.gpu(0)["memory_source"], "processes");
    assert_eq!(report.usage(3), 0.5);
}

#[test]
fn every_driver_generation_gives_what_it_has() {
    each(ALL_BUILDS, |build| {
        let node = Node::with(build, "gpu 0; load 0 1 0.2 11; load 0 PID 0.3 22");
        if build == Build::Bare {
            let report = node.run("-once -json").expect(3).report();
            assert_has(text(&report.gpu(0)["missing"]["usage"]), "not in this driver");
            return;
        }
        let report = node.once("");
        let gpu = report.gpu(0);
        let memory =
            if build == Build::R450 { json!([533, "memory-v1"]) } else { json!([33, "memory-v2"]) };
        assert_eq!(json!([gpu["memory_mib"], gpu["memory_source"]]), memory);
        assert_eq!(report.usage(0), 0.5);
        let users = gpu["users"].as_array().unwrap().iter();
        let users: Value = users.map(|user| json!([user["pid"], user["memory_mib"]])).collect();
        assert_eq!(users, json!([[1, 11], [std::process::id(), 22]]));
    });
}

#[test]
fn lists_that_grow_between_calls_are_read_whole() {
    each(&ALL_BUILDS[..4], |&build| {
        let node = Node::with(build, "gpu 0 grow=150 unified=zero min-buffer=1000");
        (0..200).for_each(|n| node.set(&format!("load 0 {} 0 2", 6_000_000 + n)));
        let mib = number(&node.once("").gpu(0)["memory_mib"]);
        assert!([550.0, 700.0, 850.0].contains(&mib), "{mib}");
    });
}

#[test]
fn the_cuda_back_end_gives_memory_and_keeps_off_exclusive_gpus() {
    let node = Node::new(
        "gpu 0 reserve=0; gpu 1 compute-mode=exclusive; gpu 2 compute-mode=prohibited;
         load 0 PID 0.5 1000",
    );
    node.uninstall("libnvidia");
    let mut monitor = node.json("-backend cuda");
    let report = monitor.until(|report| report.gpu(2)["missing"]["memory"].is_string());
    assert_eq!(report.gpu(0)["memory_mib"], 1300);
    assert_eq!(report.gpu(0)["memory_source"], "cuda");
    assert!(report["usage"].is_null() && report.gpu(1)["memory_mib"].is_null(), "{report:?}");
    assert_has(text(&report.gpu(1)["missing"]["memory"]), "compute mode");
    node.set("gpu 0 compute-mode=exclusive");
    wait_for("the context's release", || node.calls("cuDevicePrimaryCtxRelease") == 1);
    assert_eq!((node.world.contexts(), node.calls("nvml")), (1, 0));
}

#[test]
fn the_cuda_back_end_survives_a_sick_gpu() {
    each(["error:999", "hang", "segv"], |effect| {
        let node = Node::new(&format!("gpu 0; gpu 1; fault 0 cuMemGetInfo {effect}"));
        let mut monitor = node.json("-backend cuda -call-timeout 1s");
        monitor.until(|r| r.gpu(0)["state"] == "unresponsive" && r.gpu(1)["memory_mib"].is_u64());
        node.set("fault 0 * off");
        monitor.until(|report| report["status"] == "ok" && report.gpu(0)["memory_mib"].is_u64());
    });
}

#[test]
fn without_nvml_only_auto_lists_the_gpus_and_neither_makes_a_context() {
    each([("auto", 2), ("nvml", 0)], |(backend, listed)| {
        let node = Node::new("gpu 0; gpu 1; load 0 PID 0.5 100; fault all nvmlInit error:999");
        let once = node.run(&format!("-once -json -backend {backend}")).expect(3);
        assert_eq!(once.report().list("gpus").len(), listed);
        assert_eq!(once.stderr.contains("-backend cuda"), backend == "auto");
        let mut monitor = node.json(&format!("-backend {backend}"));
        let report = monitor.until(|r| r["status"] == "failed" && r.list("gpus").len() == listed);
        assert!(report["usage"].is_null() && report["memory_mib"].is_null(), "{report:?}");
        node.set("fault all * off");
        monitor.until(|report| report.usage(0) == 0.5);
        assert_eq!(node.world.contexts(), 0);
    });
}
