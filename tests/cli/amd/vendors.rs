//! Which back ends a node gets.

use super::*;

const BOTH: &str = "gpu 0; amd 0; load 0 PID 0.3 100; load amd0 PID 0.6 100";

#[test]
fn a_node_with_both_vendors_reports_both_unless_one_is_chosen() {
    let node = Node::new(BOTH);
    let report = node.once("");
    assert_near(report.usage(0), 0.3, 0.03);
    assert_near(card(&report, 0)["usage"].clone(), 0.6, 0.03);
    assert_near(report["usage"].clone(), 0.9, 0.05);
    for (backend, expected) in [("amd", id(0)), ("nvml", uuid(0))] {
        let report = node.once(&format!("-backend {backend}"));
        assert_eq!(
            Vec::from_iter(report.list("gpus").iter().map(|it| text(&it["uuid"]))),
            [expected]
        );
    }
}

#[test]
fn a_node_with_one_vendor_says_nothing_of_the_other() {
    let amd = [
        "amd 0",
        "amd 0; pci 0000:01:00.0 10de 030200 driver=vfio-pci; pci 0000:02:00.0 10de 068000",
    ];
    let nvidia = [
        "gpu 0",
        "gpu 0; pci 0000:03:00.0 1002 030000 driver=amdgpu",
        "gpu 0; amd 0; access amd0 cgroup",
    ];
    let cases = amd.map(|it| (node(it), ["nvml", "cuda:", "nvidia"]));
    let cases = cases.into_iter().chain(nvidia.map(|it| (Node::new(it), ["amd", "kfd", "pci-"])));
    for (node, words) in cases {
        let outcomes = ["-once -json", "-diagnose"].map(|mode| node.run(mode).expect(0));
        let all = format!("{outcomes:?}").to_lowercase().replace("cuda_ordinal", "");
        assert!(!words.iter().any(|word| all.contains(word)), "{all}");
    }
}

#[test]
fn one_vendors_failing_driver_costs_the_other_nothing() {
    let node = Node::new(BOTH);
    node.uninstall("lib");
    let outcome = node.run("-once -json").expect(4);
    assert_near(card(&outcome.report(), 0)["usage"].clone(), 0.6, 0.03);
    assert_has(&outcome.stderr, "fix: install the NVIDIA driver's libraries");

    node.install(Build::Current);
    let mut monitor = node.json("");
    monitor.until(|report| report["status"] == "ok" && report.list("gpus").len() == 2);
    node.set("amdgpu unloaded");
    monitor.until(|report| report.reason().contains("amdgpu kernel module is not loaded"));
    let report = next(&mut monitor);
    assert_eq!([&report["status"], &report.gpu(0)["state"]], ["degraded", "ok"]);
    assert_eq!(card(&report, 0)["state"], "unresponsive");
    assert_near(report.usage(0), 0.3, 0.03);
}

#[test]
fn a_compute_driver_that_does_not_answer_holds_up_neither_vendor() {
    let report = Node::new(&format!("{BOTH}; fault amd0 gpu_id block")).once("");
    assert_near(report["usage"].clone(), 0.9, 0.05);
}

#[test]
fn the_amd_back_end_on_a_node_without_it_says_what_is_missing() {
    let outcome = Node::new("gpu 0").run("-once -backend amd").expect(3);
    assert_has(&outcome.stderr, "the amdgpu kernel module is not loaded");
}
