//! NVML restamps its whole ring every 5 s, and by far more once the host's clock has stepped.
//! No sample may be lost or counted twice for it.

use crate::harness::{assert_near, now, sleep};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

/// The seconds between two samples, as the stand-in rounds them.
const SAMPLE: f64 = 0.166_667;
/// NVML leaves out one slot of the ring's 72. With a cycle that divides them, that slot is always
/// in the middle of a burst, so that the samples which do come tell the whole truth.
const CYCLE: f64 = 8.0 * SAMPLE;
const BURST: f64 = 3.0 * SAMPLE;
/// After a step back of a minute, NVML restamps nothing until that minute has passed again.
const CYCLES: u32 = 75;
const STEP_AFTER: f64 = 10.0;
const STEADY: f64 = 0.6;

/// Runs bursts on GPU 0, the same on GPU 1 with its ring in order, and a steady load on GPU 2.
fn assert_busy_seconds(branch: Branch, step: i32) {
    let node = Node::new(branch, "gpu 0; gpu 1 linear=yes; gpu 2");
    let mut monitor = node.start("-json -interval 1s");
    monitor.until(|report| (0..3).all(|n| report.usage(n) == 0.0));
    let start = (now() / CYCLE + 3.0).ceil() * CYCLE - 2.0 * SAMPLE;
    let seconds = f64::from(CYCLES) * CYCLE;
    for began in (0..CYCLES).map(|cycle| start + f64::from(cycle) * CYCLE) {
        node.set_at(began, "load 0 PID 1 100; load 1 PID 1 100");
        node.set_at(began + BURST, "load 0 PID 0 100; load 1 PID 0 100");
    }
    node.set_at(start, &format!("load 2 PID {STEADY} 100"));
    node.set_at(start + STEP_AFTER, &format!("host-step {step}"));
    node.set_at(start + seconds, "end 0 PID; end 1 PID; end 2 PID");

    sleep(start + seconds - now());
    let report = monitor.after(start + seconds + 3.0);
    assert_eq!(report["status"], "ok", "{report:?}");
    let bursts = f64::from(CYCLES) * BURST;
    println!("busy seconds: {:?}", [0, 1, 2].map(|n| report.busy(n)));
    (0..2).for_each(|n| assert_near(report.busy(n), bursts, SAMPLE / 2.0));
    // Where all samples are alike and their timestamps have moved, only the time tells how many
    // are new, and that to within one or two.
    let samples = if step == 0 { 0.5 } else { 2.5 };
    assert_near(report.busy(2), STEADY * seconds, samples * STEADY * SAMPLE);
}

on_both!(across_restamps);
fn across_restamps(branch: Branch) {
    assert_busy_seconds(branch, 0);
}

on_both!(across_a_step_back);
fn across_a_step_back(branch: Branch) {
    assert_busy_seconds(branch, -60);
}

on_both!(across_a_step_forward);
fn across_a_step_forward(branch: Branch) {
    assert_busy_seconds(branch, 60);
}
