//! MIG instances. Over the stand-in they give compute, and no graphics activity.

use crate::fake::mig_uuid_of;
use crate::harness::{FAST, Monitor, Report, assert_near, mig_uuid, now, number, text};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

const CARD: &str = "gpu 0 gpm=no-graphics; mig 0 2";

on_both!(each_instance_has_its_own_memory_and_processes);
fn each_instance_has_its_own_memory_and_processes(branch: Branch) {
    let node = Node::new(branch, &format!("{CARD}; load 0/1 PID 0.5 700; gpu 1; load 1 1 0.3 50"));
    let pid = std::process::id();
    let listed =
        node.machine.smi("-i 0 --query-compute-apps=pid,used_memory --format=csv,noheader");
    assert_eq!(listed, format!("{pid}, 700 MiB\n"));
    assert_eq!(node.smi(0, "mig.mode.current"), "Enabled");

    let report = node.once();
    let [idle, busy] = [0, 1].map(|i| report.device(&mig_uuid(0, i)));
    assert_eq!(report.list("gpus").len(), 3, "{report:?}");
    assert_eq!([&idle["memory_mib"], &busy["memory_mib"]], [0, 700]);
    assert_eq!(busy["memory_total_mib"], node.smi_number(0, "memory.total") / 2.0);
    assert_eq!([&busy["users"][0]["pid"], &busy["users"][0]["memory_mib"]], [pid, 700]);
    assert!(idle["users"][0].is_null(), "{idle}");
    assert_near(report.usage(1), 0.3, 0.011);
}

on_both!(compute_is_given_and_usage_has_a_reason);
fn compute_is_given_and_usage_has_a_reason(branch: Branch) {
    let node = Node::new(branch, &format!("{CARD}; load 0/1 PID 0.5 700 sm=0.6"));
    let compute = |report: &Report, i| number(&report.device(&mig_uuid(0, i))["compute_usage"]);
    let mut monitor = node.json();
    monitor.until(|report| (0..2).all(|i| !compute(report, i).is_nan()));
    // Whether there is usage shows only once it has been asked of a pair of samples.
    monitor.after(now() + 1.0);
    let report = monitor.until(|report| (0..2).all(|i| !compute(report, i).is_nan()));
    assert_eq!(compute(&report, 0), 0.0);
    assert_near(compute(&report, 1), 0.3, 0.01);
    let busy = report.device(&mig_uuid(0, 1));
    assert!(busy["usage"].is_null() && !text(&busy["missing"]["usage"]).is_empty(), "{busy}");
    assert_eq!([&report["status"], &busy["state"]], ["ok"; 2]);
}

/// Remakes the instances, and waits until the monitor reads the new ones and no others.
fn assert_follows(node: &Node, monitor: &mut Monitor, generation: usize, count: usize) {
    let mib = 1000 + generation;
    node.set(&format!("mig 0 {count}; load 0/0 PID 0.5 {mib}"));
    let new = Vec::from_iter((0..count).map(|i| mig_uuid_of(0, i, generation)));
    monitor.until(|report| {
        let read = report.list("gpus").iter().filter(|gpu| gpu["memory_mib"].is_number());
        read.map(|gpu| text(&gpu["uuid"])).eq(&new) && report.device(&new[0])["memory_mib"] == mib
    });
}

// NVML goes on giving an instance's old UUID until it is shut down, even to a new lookup.
on_both!(a_new_layout_is_noticed);
fn a_new_layout_is_noticed(branch: Branch) {
    let node = Node::new(branch, CARD);
    let mut monitor = node.json();
    monitor.until_status("ok");
    assert_follows(&node, &mut monitor, 1, 3);
    assert_follows(&node, &mut monitor, 2, 1);
}

// So only a fresh process can tell that an instance has been remade just as it was.
on_both!(the_same_layout_remade_is_noticed_by_the_rescan);
fn the_same_layout_remade_is_noticed_by_the_rescan(branch: Branch) {
    let node = Node::new(branch, CARD);
    let mut monitor = node.start(&format!("{FAST} -json -rescan 3s"));
    monitor.until_status("ok");
    assert_follows(&node, &mut monitor, 1, 2);
}
