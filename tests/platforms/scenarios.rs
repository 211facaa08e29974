//! What the tests of both ports do alike.

use crate::harness::*;

/// A sample names one process, so on a shared GPU busy seconds come in steps of up to 0.15. This is
/// less than the work that docs/figures.md allows a job at 0.2.
pub const SHARE_ERROR: f64 = 0.35;

/// A time for a change of load, so far ahead that a busy host has scripted it by then.
pub fn soon() -> f64 {
    now() + 1.0
}

/// Gives GPU 1, which is 0.3 busy, a fault, and cures it. GPU 0 must lose none of the work that `pid`
/// does meanwhile. Returns a report from the time of the fault.
pub fn a_fault_costs_only_its_own_gpu(
    node: &Node,
    monitor: &mut Monitor,
    pid: u32,
    fault: &str,
) -> Report {
    monitor.until(|report| report.usage(0) == 0.0 && report.usage(1) == 0.3);
    let from = soon();
    node.set_at(from, &format!("load 0 {pid} 0.6 100; fault 1 {fault}"));
    let sick = monitor.until(|report| {
        report.gpu(1)["state"] == "unresponsive"
            && report.usage(1).is_nan()
            && report.usage(0) == 0.6
    });
    assert_eq!(sick["status"], "degraded");
    assert_has(sick.reason(), &short_id(1));

    node.set("fault 1 * off");
    monitor.until(|report| report["status"] == "ok" && report.usage(1) == 0.3);
    let end = soon();
    node.set_at(end, &format!("end 0 {pid}"));
    monitor.assert_busy(end, &[0], 0.6 * (end - from), 0.02);
    sick
}
