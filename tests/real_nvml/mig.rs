//! MIG instances. Over the stand-in they give compute, and no graphics activity.

use crate::fake::mig_uuid_of;
use crate::harness::{Report, assert_near, mig_uuid, now, number, text};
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
    let report = node.json().until(|report| (0..2).all(|i| !compute(report, i).is_nan()));
    assert_eq!(compute(&report, 0), 0.0);
    assert_near(compute(&report, 1), 0.3, 0.01);
    let busy = report.device(&mig_uuid(0, 1));
    assert!(busy["usage"].is_null() && !text(&busy["missing"]["usage"]).is_empty(), "{busy}");
    assert_eq!([&report["status"], &busy["state"]], ["ok"; 2]);
}

// NVML goes on giving the old UUID for a handle that was kept.
on_both!(a_remade_instance_is_noticed);
fn a_remade_instance_is_noticed(branch: Branch) {
    let node = Node::new(branch, &format!("{CARD}; load 0/1 PID 0.5 700"));
    let mut monitor = node.json();
    monitor.until(|report| report.device(&mig_uuid(0, 1))["memory_mib"] == 700);
    // The same layout first, and then more instances and fewer.
    for (generation, count, mib) in [(1, 2, 1100), (2, 3, 1200), (3, 1, 1300)] {
        node.set(&format!("mig 0 {count}; load 0/{} PID 0.5 {mib}", count - 1));
        let new = mig_uuid_of(0, count - 1, generation);
        monitor.until(|report| report.device(&new)["memory_mib"] == mib);
        let report = monitor.after(now() + 1.0);
        let read = report.list("gpus").iter().filter(|gpu| gpu["memory_mib"].is_number());
        let uuids: Vec<_> = read.map(|gpu| text(&gpu["uuid"]).to_owned()).collect();
        assert_eq!(uuids, Vec::from_iter((0..count).map(|i| mig_uuid_of(0, i, generation))));
        let before = monitor.reports();
        let mut old = before.iter().flat_map(|it| it.list("gpus")).filter(|it| it["uuid"] != *new);
        assert_eq!(old.find(|gpu| gpu["memory_mib"] == mib), None, "given to the old instance");
    }
}
