//! Busy seconds, memory, ids and the schedule of the stream.

use crate::harness::*;

#[test]
fn bursty_loads_are_measured_within_one_percent() {
    // A ring of twice the usual size comes to its first slot only when the usual ones do.
    let node = Node::new("gpu 0; gpu 1; gpu 2 ring=144; gpu 3 clock=boot");
    let mut monitor = node.json("-interval 1s");
    monitor.until_status("ok");
    let start = clear_start_of_bursts(4.0);
    // Each is busy for 40% of any 4 s.
    let loads = ["1 1 burst=0.4:0.6", "1 1 burst=0.02:0.03", "0.8 1 burst=1:1", "0.4 1"];
    for (n, load) in loads.iter().enumerate() {
        node.set_at(start, &format!("load {n} PID {load}"));
        node.set_at(start + 4.0, &format!("end {n} PID"));
    }
    monitor.assert_busy(start + 4.0, &[0, 1, 2, 3], 1.6, 0.01);
}

#[test]
fn each_quirk_of_the_ring_leaves_the_total_right() {
    let quirks = [
        "unordered=yes",
        "repeated=yes",
        "zeroed=yes",
        "garbage=yes",
        "silent=yes",
        "unfilled=yes",
        "clock=boot",
        "unordered=yes repeated=yes zeroed=yes garbage=yes clock=boot",
    ];
    let node = Node::new("");
    (0..).zip(quirks).for_each(|(n, quirk)| node.set(&format!("gpu {n} {quirk}")));
    let mut monitor = node.json("");
    monitor.until_status("ok");
    let gpus: Vec<usize> = (0..quirks.len()).collect();
    let end = node.work(gpus.clone(), 0.5, 3.0);
    monitor.assert_busy(end, &gpus, 1.5, 0.02);
}

/// The ring reads 100% for the second before the driver's start. Samples trail the host, so the
/// first reading can take as much of that second as the monitor has run by then.
#[test]
fn samples_from_before_the_monitors_start_are_not_counted() {
    let node = Node::new("gpu 0 spike=-1");
    let start = now();
    let mut monitor = node.json("");
    // The first call asks only for the size of the ring.
    wait_for("the first samples", || node.calls("nvmlDeviceGetSamples") > 1);
    let ours = now() - start;
    let end = node.work([0], 0.5, 2.0);
    let busy = monitor.after(end + 0.6).busy(0);
    assert!((0.98..=1.02 + ours).contains(&busy), "{busy} s, with a start of {ours} s");
}

#[test]
fn samples_out_of_range_count_for_nothing() {
    let node = Node::new("gpu 0 out-of-range=255; gpu 1 out-of-range=4294967295");
    node.set_at(now() - 30.0, "load 0 PID 0.3 1; load 1 PID 0.3 1");
    let start = now();
    let mut monitor = node.json("");
    let last = monitor.until(|report| report.busy(0) > 0.6 && report.busy(1) > 0.6);
    for n in 0..2 {
        assert!(last.busy(n) <= 0.3 * (now() - start), "{last:?}");
        assert!(monitor.reports().iter().all(|r| r.usage(n).is_nan() || r.usage(n) == 0.3));
    }
}

#[test]
fn steps_of_the_drivers_clock_neither_inflate_nor_freeze_the_total() {
    let steps = [3600.0, -3600.0, 0.7, -0.7, 5.0, -5.0];
    let node = Node::new("gpu 0; gpu 1; gpu 2; gpu 3; gpu 4; gpu 5 clock=boot");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    let end = node.work(0..6, 0.5, 4.0);
    (0..).zip(steps).for_each(|(n, step)| node.set_at(end - 3.0, &format!("step {n} {step}")));
    monitor.assert_busy(end, &[0, 1, 2, 3, 4, 5], 2.0, 0.1);
}

#[test]
fn steps_of_the_hosts_clock_change_neither_figures_nor_schedule() {
    let node = Node::new("gpu 0");
    let shim = node.path("clock.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/clock.rs");
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&shim);
    assert!(rustc.status().unwrap().success());
    let mut command = node.command(&format!("{FAST} -json"));
    command.env("LD_PRELOAD", std::env::join_paths([&shim, crate::fake_amd::library()]).unwrap());
    let mut monitor = Monitor::spawn(command);
    monitor.until_status("ok");
    let end = node.work([0], 0.5, 2.0);
    for offset in [86_400, -86_400, 0] {
        fs::write(node.path("offset.new"), offset.to_string()).unwrap();
        fs::rename(node.path("offset.new"), node.path("offset")).unwrap();
        for _ in 0..3 {
            monitor.until(|r| (number(&r["time"]) - now() - f64::from(offset)).abs() < 100.0);
        }
    }
    monitor.assert_busy(end, &[0], 1.0, 0.02);
    assert!(
        monitor.reports().iter().all(|r| (0.0..30.0).contains(&number(&r["interval_seconds"])))
    );
}

#[test]
fn a_brief_memory_spike_is_caught_between_reports() {
    let node = Node::new("gpu 0 reserve=700; load 0 PID 0 100");
    let mut monitor = node.start("");
    let first = monitor.until_ad(|ad| ad.tag == uuid(0));
    assert_eq!(first.get("UptimeGPUsMemoryPeakUsage"), "100");
    let start = now() + 0.1;
    node.set_at(start, "load 0 PID 0 9000");
    node.set_at(start + 1.5, "load 0 PID 0 100");
    sleep(start + 2.0 - now());
    let ads = monitor.stop().ads();
    let last = ads.iter().rfind(|ad| ad.tag == uuid(0)).unwrap();
    assert_eq!(last.get("UptimeGPUsMemoryPeakUsage"), "9000");
}

#[test]
fn memory_is_rounded_up() {
    let node = Node::new("gpu 0 extra-bytes=1; gpu 1; load 0 PID 0 100; load 1 PID 0 100");
    let report = node.once("");
    assert_eq!([&report.gpu(0)["memory_mib"], &report.gpu(1)["memory_mib"]], [101, 100]);
}

#[test]
fn blocks_name_each_gpu_in_every_form_whatever_the_environment_hides() {
    let node = Node::new("gpu 0; gpu 1; cuda-order reverse; load 0 PID 0.25 300");
    node.set_at(now() - 30.0, "load 1 PID 0.5 200");
    let mut command = node.command(FAST);
    for variable in ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES"] {
        command.env(variable, "1");
    }
    let mut monitor = Monitor::spawn(command);
    for (n, memory) in [(0, "300"), (1, "200")] {
        let ad = monitor.until_ad(|ad| {
            ad.tag == uuid(n)
                && ad.get("SlotName").contains("CUDA")
                && ad.number("UptimeGPUsSeconds") > 0.0
        });
        assert_eq!(ad.get("SlotName"), format!("{},{},CUDA{}", short_id(n), uuid(n), 1 - n));
        assert_eq!(ad.get("UptimeGPUsMemoryPeakUsage"), memory);
    }
    let machine = monitor.until_ad(|ad| ad.tag.starts_with("machine"));
    assert_eq!((machine.get("GPUsUsage"), machine.get("GPUsMemoryUsage")), ("0.750", "300"));
    assert_has(machine.get("SlotMergeConstraint"), "TARGET.PartitionableSlot");
    assert_eq!(node.world.contexts(), 0);
}

#[test]
fn trouble_with_cuda_never_blocks_nvml() {
    each(["missing", "error:999", "slow:2", "hang", "segv"], |trouble| {
        let node = Node::new("gpu 0; gpu 1; cuda-order reverse; load 0 PID 0.5 100");
        match trouble {
            "missing" => node.uninstall("libcuda"),
            _ => node.set(&format!("fault all cuInit {trouble}")),
        }
        let mut monitor = node.json("-init-timeout 3s");
        let report = monitor.until(|report| report.usage(0) == 0.5);
        assert_eq!(report["status"], "ok");
        assert!(report.gpu(0)["cuda_ordinal"].is_null(), "{report:?}");
        if trouble != "slow:2" {
            monitor.until(|report| report.reason().contains("CUDA0") && report["status"] == "ok");
            node.install(Build::Current);
            node.set("fault all cuInit off");
        }
        let report = monitor.until(|report| !report.gpu(0)["cuda_ordinal"].is_null());
        assert_eq!([&report.gpu(0)["cuda_ordinal"], &report.gpu(1)["cuda_ordinal"]], [1, 0]);
        wait_for("CUDA's process to end", || monitor.workers().len() == 1);
    });
}

#[test]
fn either_name_of_the_cuda_library_will_do() {
    each(["lib/libcuda.so", "lib/libcuda.so.1"], |absent| {
        let node = Node::new("gpu 0");
        fs::remove_file(node.path(absent)).unwrap();
        fs::write(node.path(absent), "").unwrap();
        node.json("").until(|report| report.gpu(0)["cuda_ordinal"] == 0);
    });
}
