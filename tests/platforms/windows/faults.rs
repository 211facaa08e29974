//! A driver that fails, hangs or crashes.

use crate::harness::*;
use crate::wine::*;

#[test]
fn a_failing_init_is_tried_again_with_backoff_until_it_works() {
    let node = Windows::new(&format!(
        "gpu 0 model=tcc; load 0 {NOBODY} 0.5 100; fault all nvmlInit error:9"
    ));
    let start = now();
    let mut monitor = node.json("-retry-min 250ms -retry-max 2s");
    assert_has(monitor.until_status("failed").reason(), "not loaded");
    wait_for("six tries", || node.calls("nvmlInit") >= 6);
    // Five waits make 5.75 s, less up to a quarter in jitter.
    assert!(now() - start > 4.3, "six tries took {} s", now() - start);
    node.set("fault all * off");
    monitor.until(|report| report["status"] == "ok" && report.usage(0) == 0.5);
}

fn costs_only_its_own_gpu(fault: &str, cause: &str) {
    let node = Windows::new(&format!(
        "gpu 0 model=tcc ring=600; gpu 1 model=tcc; load 1 {NOBODY} 0.3 100"
    ));
    let mut monitor = node.json("-call-timeout 4s -retry-min 1s -retry-max 1s");
    monitor.until(|report| report.usage(0) == 0.0 && report.usage(1) == 0.3);
    let from = soon();
    node.set_at(from, &format!("load 0 {NOBODY} 0.6 100; fault 1 {fault}"));
    let sick = monitor.until(|report| {
        report.gpu(1)["state"] == "unresponsive"
            && report.usage(1).is_nan()
            && report.usage(0) == 0.6
    });
    assert_eq!(sick["status"], "degraded");
    assert_has(sick.reason(), &short_id(1));
    assert_has(sick.reason(), cause);

    node.set("fault 1 * off");
    monitor.until(|report| report["status"] == "ok" && report.usage(1) == 0.3);
    let end = soon();
    node.set_at(end, &format!("end 0 {NOBODY}"));
    monitor.assert_busy(end, &[0], 0.6 * (end - from), 0.02);
}

#[test]
fn a_hang_costs_only_its_own_gpu_which_comes_back() {
    costs_only_its_own_gpu("* hang", "did not answer");
}

#[test]
fn a_crash_costs_only_its_own_gpu_which_comes_back() {
    costs_only_its_own_gpu("nvmlDeviceGetSamples segv", "crash");
}
