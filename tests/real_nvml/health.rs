//! Sick GPUs, as the real library reports them.

use crate::harness::{assert_has, assert_near, now, text};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

const TWO_BUSY: &str = "gpu 0; gpu 1; load 0 PID 0.2 100; load 1 PID 0.5 900";

on_both!(a_lost_gpu_costs_only_its_own_figures);
fn a_lost_gpu_costs_only_its_own_figures(branch: Branch) {
    // New processes do not see a removed GPU, and cannot open one with this fault.
    for (loss, cure) in [("remove 0", "gpu 0"), ("fault 0 * error:15", "fault 0 * off")] {
        let node = Node::new(branch, TWO_BUSY);
        let mut monitor = node.start("-json -interval 200ms -retry-max 1s -rescan 2s");
        monitor.until_status("ok");
        node.set(loss);
        monitor.until(|report| report.gpu(0)["state"] == "lost");
        let listed = node.machine.smi("-L");
        assert!(!listed.contains("GPU-a0c0de00") && listed.contains("GPU-a0c0de01"), "{listed}");

        monitor.after(now() + 3.0);
        let report = monitor.until(|report| report.usage(1) > 0.0);
        assert_eq!([&report["status"], &report.gpu(0)["state"]], ["degraded", "lost"]);
        assert!(report.gpu(0)["usage"].is_null() && report.gpu(0)["memory_mib"].is_null());
        assert_near(report.usage(1), 0.5, 0.011);
        assert_eq!(report.gpu(1)["memory_mib"], 900);
        node.set(cure);
        monitor.until(|report| report["status"] == "ok" && report.gpu(0)["usage"].is_number());
    }
}

on_both!(only_a_hardware_xid_calls_for_a_reset);
fn only_a_hardware_xid_calls_for_a_reset(branch: Branch) {
    let node = Node::new(branch, TWO_BUSY);
    let mut monitor = node.json();
    monitor.until(|report| (0..2).all(|n| report.gpu(n)["xid_errors"] == 0));
    node.set("xid 0 13; xid 0 31; xid 1 48");
    let report = monitor.until(|r| r.gpu(0)["xid_errors"] == 2 && r.gpu(1)["xid_errors"] == 1);
    assert_eq!([0, 1].map(|n| &report.gpu(n)["last_xid"]), [31, 48]);
    assert_eq!([0, 1].map(|n| &report.gpu(n)["state"]), ["ok", "needs-reset"]);
    assert_has(text(&report.gpu(1)["reason"]), "48");
}

on_both!(a_gpu_that_needs_a_reset_says_so);
fn a_gpu_that_needs_a_reset_says_so(branch: Branch) {
    let node = Node::new(branch, &format!("{TWO_BUSY}; gpu 2"));
    let mut monitor = node.json();
    monitor.until_status("ok");
    node.set("fault 0 * error:16; gpu 2 remap=pending");
    let report = monitor.until(|r| [0, 2].iter().all(|&n| r.gpu(n)["state"] == "needs-reset"));
    assert_eq!(report.gpu(1)["state"], "ok");
    assert_has(&node.smi(0, "memory.used"), "reset");
    assert_has(text(&report.gpu(2)["reason"]), "remapped");
}

on_both!(diagnose_fails_on_a_lost_gpu);
fn diagnose_fails_on_a_lost_gpu(branch: Branch) {
    let node = Node::new(branch, &format!("{TWO_BUSY}; fault 0 * error:15"));
    let report = node.run("-diagnose -json").expect(3).report();
    let failed = report.find("checks", "check", "gpu");
    assert_eq!(failed["result"], "fail");
    assert_has(text(&failed["detail"]), "lost");
}

on_both!(a_gpu_whose_node_is_denied_is_left_out);
fn a_gpu_whose_node_is_denied_is_left_out(branch: Branch) {
    let node = Node::new(branch, &format!("{TWO_BUSY}; gpu 0 denied=yes"));
    let report = node.once();
    assert_eq!(node.machine.smi("-L").lines().count(), 1);
    assert_eq!(report.list("gpus").len(), 1, "{report:?}");
    assert_eq!(report.gpu(1)["memory_mib"], 900);
}
