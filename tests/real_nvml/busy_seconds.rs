//! NVML restamps its whole ring every 5 s, and by far more once the host's clock has stepped.
//! No sample may be lost or counted twice for it.

use crate::harness::{assert_near, now, sleep};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

/// The seconds between two samples, as the stand-in rounds them.
const SAMPLE: f64 = 0.166_667;
/// Bursts fill three samples in each seven, so NVML has nothing to round.
const CYCLE: f64 = 7.0 * SAMPLE;
const CYCLES: f64 = 30.0;
const STEADY: f64 = 0.6;

/// Runs bursts on GPU 0 and a steady load on GPU 1. The clock steps a third of the way through.
fn assert_busy_seconds(branch: Branch, step: i32, tolerance: f64) {
    let node = Node::new(branch, "gpu 0; gpu 1");
    let mut monitor = node.start("-json -interval 1s");
    monitor.until(|report| (0..2).all(|n| report.usage(n) == 0.0));
    let start = (now() / CYCLE + 2.0).ceil() * CYCLE;
    let (seconds, on, off) = (CYCLES * CYCLE, 3.0 * SAMPLE, 4.0 * SAMPLE);
    node.set_at(start, &format!("load 0 PID 1 100 burst={on}:{off}; load 1 PID {STEADY} 100"));
    node.set_at(start + seconds / 3.0, &format!("host-step {step}"));
    node.set_at(start + seconds, "end 0 PID; end 1 PID");

    sleep(start + seconds - now());
    let report = monitor.after(start + seconds + 3.0);
    assert_eq!(report["status"], "ok", "{report:?}");
    assert_near(report.busy(0), CYCLES * on, tolerance);
    assert_near(report.busy(1), STEADY * seconds, tolerance);
}

on_both!(across_restamps);
fn across_restamps(branch: Branch) {
    assert_busy_seconds(branch, 0, SAMPLE / 4.0);
}

on_both!(across_a_step_back);
fn across_a_step_back(branch: Branch) {
    assert_busy_seconds(branch, -60, SAMPLE);
}

on_both!(across_a_step_forward);
fn across_a_step_forward(branch: Branch) {
    assert_busy_seconds(branch, 60, SAMPLE);
}
