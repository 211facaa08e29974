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
    interrupt(&mut monitor);
}

fn costs_only_its_own_gpu(fault: &str, cause: &str) {
    let node = Windows::new(&format!(
        "gpu 0 model=tcc ring=600 linear=yes; gpu 1 model=tcc; load 1 {NOBODY} 0.3 100"
    ));
    let mut monitor = node.json("-call-timeout 4s -retry-min 1s -retry-max 1s");
    let sick = a_fault_costs_only_its_own_gpu(&node, &mut monitor, NOBODY, fault);
    assert_has(sick.reason(), cause);
    interrupt(&mut monitor);
}

#[test]
fn a_hang_costs_only_its_own_gpu_which_comes_back() {
    costs_only_its_own_gpu("* hang", "did not answer");
}

#[test]
fn a_crash_costs_only_its_own_gpu_which_comes_back() {
    costs_only_its_own_gpu("nvmlDeviceGetSamples segv", "crash");
}
