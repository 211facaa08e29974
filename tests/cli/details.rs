//! Compute, bandwidth, temperature, throttling and counts of errors.

use crate::harness::*;

const SENSOR_CALLS: [&str; 3] =
    ["nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons", "nvmlGpm"];

#[test]
fn compute_and_bandwidth_come_from_whatever_the_gpu_offers() {
    let cases = [
        (Build::Current, "gpu 0", Some(0.05)),
        (Build::Current, "gpu 0 arch=ampere", None),
        (Build::Current, "gpu 0 arch=ampere ring=0", None),
        (Build::Current, "gpu 0 gpm=denied", None),
        (Build::Current, "gpu 0; fault 0 nvmlGpmSampleGet error:999", None),
        (Build::R450, "gpu 0", None),
    ];
    each(cases, |(build, gpu, compute)| {
        let node = Node::with(build, &format!("{gpu}; load 0 PID 0.5 100 sm=0.1 bandwidth=0.6"));
        let report = node.once("");
        assert_eq!(report.gpu(0)["compute_usage"].as_f64(), compute);
        assert_near(report.gpu(0)["bandwidth_usage"].clone(), 0.3, 0.001);
        assert_eq!(report["status"], "ok");
    });
}

#[test]
fn tensor_activity_and_traffic_come_with_them_in_the_same_calls() {
    let load = "0.5 100 tensor=0.4 pcie-tx=0.1 pcie-rx=0.2 nvlink-tx=0.6 nvlink-rx=0.8";
    let node = Node::new(&format!("gpu 0; load 0 PID {load}; gpu 1 arch=ampere"));
    let report = node.once("-prometheus m");
    let names = ["pcie_sent", "pcie_received", "nvlink_sent", "nvlink_received"];
    for (name, mib) in names.into_iter().zip([2500.0, 5000.0, 15_000.0, 20_000.0]) {
        let field = format!("{name}_mib_per_second");
        assert_near(report.gpu(0)[&field].clone(), mib, 0.1);
        assert!(report.gpu(1)[&field].is_null());
        let series = format!("condor_gpu_{name}_bytes_per_second{{gpu=\"{}\"}}", short_id(0));
        assert_has(&node.read("m"), &format!("{series} {}\n", mib * 1024.0 * 1024.0));
    }
    assert_eq!([0, 1].map(|n| report.gpu(n)["tensor_usage"].as_f64()), [Some(0.2), None]);
    assert!(node.calls("nvmlGpmMetricsGet") < node.calls("nvmlGpmSampleGet"));
}

#[test]
fn a_reading_that_is_stuck_counts_as_0_from_the_first_second() {
    let node = Node::new("gpu 0; stick 0; gpu 1 arch=ampere; stick 1");
    let report = node.once("");
    assert_eq!([0, 1].map(|n| report.gpu(n)["usage"].as_f64()), [Some(0.0); 2]);
    assert_has(text(&report["reason"]), "its utilization reading is stuck at 100%");
}

#[test]
fn once_has_them_even_if_it_gets_only_two_readings() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100 sm=0.1; fault 0 nvmlDeviceGetSamples slow:1");
    assert_eq!(node.once("").gpu(0)["compute_usage"], 0.05);
}

#[test]
fn with_gpm_off_a_whole_gpus_counters_are_left_alone() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100 bandwidth=0.6");
    let report = node.once("-gpm off");
    let figures = ["compute_usage", "bandwidth_usage"].map(|name| report.gpu(0)[name].as_f64());
    assert_eq!((figures, node.calls("nvmlGpm")), ([None, Some(0.3)], 0));
}

#[test]
fn each_mig_instance_has_its_own_and_garbage_is_left_out() {
    let node = Node::new("gpu 0; mig 0 2; load 0/1 PID 0.5 100 sm=0.2; gpu 1 gpm=nan");
    let report = node.once("");
    let compute = |index| report.device(&mig_uuid(0, index))["compute_usage"].as_f64();
    assert_eq!([compute(0), compute(1)], [Some(0.0), Some(0.1)]);
    assert!(report.gpu(1)["compute_usage"].is_null() && report.gpu(1)["bandwidth_usage"].is_null());
}

#[test]
fn sensors_and_error_counts_show_in_every_output() {
    let node =
        Node::new("gpu 0 temperature=83 throttle=36 corrected=7; gpu 1 events=0 temperature=0");
    node.set("fault 1 nvmlDeviceGetCurrentClocksThrottleReasons error:3; fault 1 nvmlDeviceGetTotalEccErrors error:3");
    let (mut monitor, table) = (node.json("-prometheus m"), node.ads("-table"));
    monitor.until(|report| report.gpu(0)["xid_errors"] == 0);
    wait_for("a table", || table.stdout().contains("83 C"));
    node.set("xid 0 13; xid 0 13; xid 0 31");
    let report = monitor.until(|report| report.gpu(0)["xid_errors"] == 3);
    let names = [
        "temperature_celsius",
        "throttling",
        "last_xid",
        "ecc_corrected_errors",
        "ecc_uncorrected_errors",
    ];
    assert_eq!(
        json!(names.map(|name| &report.gpu(0)[name])),
        json!([83, ["power-limit", "thermal"], 31, 7, 0])
    );
    assert!(
        names.iter().chain(&["xid_errors"]).all(|name| report.gpu(1)[name].is_null()),
        "{report:?}"
    );
    assert_eq!(report["status"], "ok", "those Xids are a job's own fault");

    let troubles = "! throttled: power-limit, thermal; Xids: 3, last 31; corrected ECC: 7\n";
    wait_for("the table", || table.stdout().contains(troubles));
    let card = format!("card=\"{}\"", short_id(0));
    wait_for("the metrics", || node.read("m").contains(&format!("xid_errors_total{{{card}}} 3\n")));
    let metrics = node.read("m");
    assert_has(&metrics, &format!("condor_gpu_temperature_celsius{{{card}}} 83\n"));
    assert_has(&metrics, &format!("condor_gpu_throttled{{{card},reason=\"thermal\"}} 1\n"));
    assert_has(&metrics, &format!("condor_gpu_throttled{{{card},reason=\"power-brake\"}} 0\n"));
    assert!(!metrics.contains(&format!("throttled{{card=\"{}", short_id(1))), "{metrics}");
}

#[test]
fn what_no_output_shows_is_not_read_until_a_job_needs_it() {
    let node = Node::new("gpu 0; load 0 PID 0 100");
    node.run("-once").expect(0);
    let mut startd = Startd::new(&node);
    startd.monitor("");
    for _ in 0..2 {
        startd.output.until_ad(|ad| ad.tag.starts_with("machine"));
    }
    assert_eq!(SENSOR_CALLS.map(|name| node.calls(name)), [0; 3]);

    let job = startd.gpu_job("slot1_1", 0);
    node.set(&format!("load 0 {} 1 700 sm=0.01 bandwidth=0.2", job.pid));
    wait_for("its compute", || job.figure("GPUsComputeUsage").starts_with("0.0"));
    job.until_figure("GPUsMemoryCapacityUsage", "40960");
    assert_near(job.figure("GPUsBandwidthUsage").parse::<f64>().unwrap(), 0.2, 0.05);
    assert_eq!(SENSOR_CALLS.map(|name| node.calls(name) > 0), [false, false, true]);
}

#[test]
fn sensors_are_read_once_for_each_report() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut monitor = node.json("-interval 3s");
    (0..3).for_each(|_| drop(monitor.until(|report| report.gpu(0)["temperature_celsius"] == 40)));
    let reports = monitor.stop().stdout.lines().count() as u64;
    for call in ["nvmlDeviceGetTemperature", "nvmlGpmSampleGet"] {
        assert!((3..=reports).contains(&node.calls(call)), "{call}: {}", node.calls(call));
    }
}
