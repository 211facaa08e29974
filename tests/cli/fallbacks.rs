//! A source that fails gives way to the next, and a check of a value does not bias the mean.

use crate::harness::*;

/// Not supported, no permission, an invalid argument, not found, and an unknown error.
const ERRORS: [u32; 5] = [3, 4, 2, 6, 999];

#[test]
fn memory_comes_from_version_1_whatever_the_error_of_version_2() {
    each(ERRORS, |code| {
        let fault = format!("fault 0 nvmlDeviceGetMemoryInfo_v2 error:{code}");
        let report = Node::new(&format!("gpu 0; load 0 PID 0.5 100; {fault}")).once("");
        let gpu = report.gpu(0);
        assert_eq!(json!([gpu["memory_mib"], gpu["memory_source"]]), json!([600, "memory-v1"]));
        assert_eq!(report["status"], "ok");
    });
}

#[test]
fn processes_come_from_version_3_whatever_the_error_of_version_2() {
    each(ERRORS, |code| {
        let node = Node::new("gpu 0; load 0 1 0.2 11; load 0 PID 0.3 22 lists=graphics");
        for list in ["Compute", "Graphics", "MPSCompute"] {
            for version in ["v1", "v2"] {
                node.set(&format!(
                    "fault 0 nvmlDeviceGet{list}RunningProcesses_{version} error:{code}"
                ));
            }
        }
        let report = node.once("");
        let users = report.gpu(0)["users"].as_array().unwrap().iter();
        let users: Value = users.map(|user| json!([user["pid"], user["memory_mib"]])).collect();
        assert_eq!(users, json!([[1, 11], [std::process::id(), 22]]));
    });
}

#[test]
fn weights_come_from_the_newer_call_whatever_the_error_of_the_older() {
    each(ERRORS, |code| {
        let node =
            Node::new(&format!("gpu 0; fault 0 nvmlDeviceGetProcessUtilization error:{code}"));
        let mut startd = Startd::new(&node);
        let (light, heavy) = (startd.job("light"), startd.job("heavy"));
        node.set(&format!("load 0 {light} 0.2 500; load 0 {heavy} 0.6 8000"));
        startd.monitor("-json");
        let report = startd.output.until(|r| number(&r.job("heavy")["busy_seconds"]) > 2.0);
        // A sample names one process, and each of these twenty moves a job's usage by 0.04.
        for (slot, usage) in [("light", 0.2), ("heavy", 0.6)] {
            assert_near(report.job(slot)["average_usage"].clone(), usage, 0.1);
            assert_eq!(report.job(slot)["attribution"], "job");
        }
    });
}

#[test]
fn activity_a_little_over_100_percent_counts_as_100() {
    let node = Node::new("gpu 0 gpm=over; mig 0 1; load 0/0 PID 1 100; gpu 1 out-of-range=101");
    node.set_at(now() - 30.0, "load 1 PID 1 100");
    let mut monitor = node.json("");
    let total = |report: &Report| number(&report.device(&mig_uuid(0, 0))["busy_seconds_total"]);
    let first = monitor.until(|report| total(report) > 0.0 && report.busy(1) > 0.0);
    let last = monitor.after(number(&first["last_reading"]) + 5.0);
    let passed = number(&last["last_reading"]) - number(&first["last_reading"]);
    assert_near(total(&last) - total(&first), passed, 0.5);
    assert_near(last.busy(1) - first.busy(1), passed, 0.5);
}
