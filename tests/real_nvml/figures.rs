//! `-once`, the stream and `-diagnose`, against the script and against `nvidia-smi`.

use crate::harness::{FAST, assert_has, assert_near, busy_seconds, now, number, uuid};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

const TWO_GPUS: &str = "gpu 0 memory=81559 reserve=480; gpu 1; load 0 PID 0.6 3000";

on_both!(once_agrees_with_nvidia_smi);
fn once_agrees_with_nvidia_smi(branch: Branch) {
    let node = Node::new(branch, TWO_GPUS);
    let report = node.once();
    assert_eq!(report["status"], "ok", "{report:?}");
    assert_eq!(node.smi(0, "driver_version")[..3], *branch.number());
    for (n, usage, mib) in [(0, 0.6, 3000.0), (1, 0.0, 0.0)] {
        let gpu = report.gpu(n);
        assert_eq!(node.smi(n, "uuid"), uuid(n));
        assert_eq!(gpu["name"], node.smi(n, "name"));
        assert_eq!(gpu["memory_total_mib"], node.smi_number(n, "memory.total"));
        assert_eq!(node.smi_number(n, "memory.used"), mib);
        assert_eq!(gpu["memory_mib"], mib);
        assert_near(node.smi_number(n, "utilization.gpu") / 100.0, usage, 0.011);
        assert_near(report.usage(n), usage, 0.011);
        assert_eq!([&gpu["usage_source"], &gpu["memory_source"]], ["ring", "memory-v2"]);
    }
}

on_both!(a_process_has_the_figures_that_nvidia_smi_gives_it);
fn a_process_has_the_figures_that_nvidia_smi_gives_it(branch: Branch) {
    let node =
        Node::new(branch, "gpu 0; load 0 PID 0.5 3000 sm=0.4; load 0 1 0 200 lists=graphics");
    let pid = std::process::id();
    let listed = node.machine.smi("--query-compute-apps=pid,used_memory --format=csv,noheader");
    assert_eq!(listed, format!("{pid}, 3000 MiB\n"));
    assert_eq!(node.smi_number(0, "memory.used"), 3200.0);

    let report = node.json().until(|report| {
        let gpu = report.gpu(0);
        gpu["compute_usage"].is_number() && gpu["users"].as_array().is_some_and(|it| it.len() == 2)
    });
    let users = report.gpu(0)["users"].as_array().unwrap();
    let memory = |pid: u32| &users.iter().find(|user| user["pid"] == pid).unwrap()["memory_mib"];
    assert_eq!([memory(pid), memory(1), &report.gpu(0)["memory_mib"]], [3000, 200, 3200]);
    assert_near(report.gpu(0)["compute_usage"].clone(), 0.2, 0.01);
}

#[test]
fn sensors_agree_with_nvidia_smi() {
    let node = Node::new(Branch::R550, "gpu 0 temperature=67 corrected=5; load 0 PID 0.5 100");
    let mut monitor = node.json();
    let first = monitor.until(|report| number(&report.gpu(0)["energy_joules_total"]) > 0.0);
    for (key, field, truth) in [
        ("power_watts", "power.draw", 150.0),
        ("temperature_celsius", "temperature.gpu", 67.0),
        ("ecc_corrected_errors", "ecc.errors.corrected.volatile.total", 5.0),
    ] {
        assert_eq!(node.smi_number(0, field), truth, "{field}");
        assert_near(first.gpu(0)[key].clone(), truth, truth / 20.0);
    }
    let last = monitor.after(now() + 15.0);
    let joules = [&first, &last].map(|report| number(&report.gpu(0)["energy_joules_total"]));
    let seconds = number(&last["last_reading"]) - number(&first["last_reading"]);
    assert_near((joules[1] - joules[0]) / seconds, 150.0, 20.0);
    assert_eq!(last.gpu(0)["energy_source"], "counter");
}

/// The stand-in cannot give R535 these, which is how a card without the sensors answers.
#[test]
fn sensors_that_nvidia_smi_lacks_are_absent() {
    let node = Node::new(Branch::R535, TWO_GPUS);
    let report = node.once();
    assert_eq!(["power.draw", "temperature.gpu"].map(|field| node.smi(0, field)), ["[N/A]"; 2]);
    for key in ["power_watts", "energy_joules_total", "temperature_celsius"] {
        assert!(report.gpu(0)[key].is_null(), "{report:?}");
    }
}

on_both!(the_stream_of_ads_adds_up_to_the_work);
fn the_stream_of_ads_adds_up_to_the_work(branch: Branch) {
    let node = Node::new(branch, "gpu 0; gpu 1");
    let mut monitor = node.start(FAST);
    monitor.until_ad(|ad| ad.has_status("ok"));
    let start = now() + 1.0;
    node.set_at(start, "load 0 PID 0.5 7000");
    node.set_at(start + 8.0, "end 0 PID");
    monitor.until_ad(|ad| ad.tag == uuid(0) && ad.number("UptimeGPUsMemoryPeakUsage") == 7000.0);
    monitor.until_ad(|ad| ad.number("GPUsMonitorLastReading") > start + 10.0);
    monitor.until_ad(|ad| ad.tag == uuid(0));
    let ads = monitor.stop().ads();
    // The sample that NVML leaves out of each ring may be the first of the work, or its last.
    assert_near(busy_seconds(&ads, 0), 4.0, 0.5 / 6.0 + 0.01);
    assert_eq!(busy_seconds(&ads, 1), 0.0);
}

on_both!(diagnose_passes);
fn diagnose_passes(branch: Branch) {
    let node = Node::new(branch, TWO_GPUS);
    let report = node.run("-diagnose -json").report();
    for name in ["driver", "cuda", "tracing"] {
        assert_eq!(report.find("checks", "check", name)["result"], "pass", "{report:?}");
    }
    // A loaded machine can earn a GPU a warning, for a slow call.
    assert_ne!(report["result"], "fail", "{report:?}");
    for part in [&uuid(0), &uuid(1), "CUDA1", "usage from ring"] {
        assert_has(&report.to_string(), part);
    }
}
