//! Whose work and memory it is, where the driver's lists do not simply say.

use crate::harness::*;

/// A monitor that has seen the node for some readings before any job starts.
fn watched(node: &Node) -> Startd<'_> {
    let mut startd = Startd::new(node);
    startd.monitor("-json");
    startd.output.until_status("ok");
    startd.output.after(now() + 0.5);
    startd
}

/// The slots' attribution and peak, once the present loads have lasted a while.
fn memory<const N: usize>(startd: &mut Startd, slots: [&str; N]) -> Value {
    let report = startd.output.after(now() + 2.5);
    let figures = |slot| json!([report.job(slot)["attribution"], report.job(slot)["memory_mib"]]);
    slots.into_iter().map(figures).collect()
}

#[test]
fn a_job_has_the_memory_that_appears_during_its_run_and_no_other() {
    let cases = [
        ("gpu 0; load 0 PID 0 4", "30000 managed=29600", 30_000),
        ("gpu 0 unlisted=10000", "1000", 1000),
        ("gpu 0 unlisted=10000", "1000 managed=600", 1000),
        ("gpu 0 zero-memory=yes", "500", 500),
        ("gpu 0 unknown-memory=yes; load 0 PID 0 300", "500", 500),
    ];
    each(cases, |(world, load, mib)| {
        let node = Node::new(world);
        let mut startd = watched(&node);
        let job = startd.job("slot1_1");
        node.set(&format!("load 0 {job} 0.5 {load}"));
        let figures = memory(&mut startd, ["slot1_1"]);
        // A neighbour whose memory the driver does not know may have grown meanwhile.
        let has_neighbour = world.contains("unknown-memory");
        assert_eq!(figures[0], json!(["job", (!has_neighbour).then_some(mib)]));
    });
}

#[test]
fn sharers_whose_memory_the_driver_does_not_know_get_its_bounds_and_never_zero() {
    each(["zero-memory=yes", "unknown-memory=yes"], |keys| {
        let node = Node::new(&format!("gpu 0 {keys}"));
        let mut startd = watched(&node);
        let (first, second) = (startd.job("a"), startd.job("b"));
        node.set(&format!("load 0 {first} 0.2 500; load 0 {second} 0.2 800"));
        assert_eq!(memory(&mut startd, ["a", "b"]), json!([["job", null], ["job", null]]));
        let report = startd.output.after(now());
        assert_eq!(report.job("a")["memory_bounds_mib"], json!({"low": 0, "high": 1300}));
    });
}

#[test]
fn under_wddm_even_a_lone_job_has_device_figures_and_under_the_other_models_its_own() {
    let cases = [
        (Build::Current, "wddm", json!(["device", 1200])),
        (Build::R535Early, "wddm", json!(["device", 1200])),
        (Build::Current, "tcc", json!(["job", 500])),
        (Build::Current, "mcdm", json!(["job", 500])),
    ];
    each(cases, |(build, model, expected)| {
        let node = Node::with(build, &format!("gpu 0 model={model} unlisted=700"));
        let mut startd = watched(&node);
        let job = startd.gpu_job("slot1_1", 0);
        node.set(&format!("load 0 {} 0.5 500", job.pid));
        assert_eq!(memory(&mut startd, ["slot1_1"])[0], expected);
    });
}

#[test]
fn jobs_on_compute_instances_of_one_gpu_instance_have_its_usage_as_device_figures() {
    let node = Node::new("gpu 0; mig 0 2 share=2");
    let mut startd = Startd::new(&node);
    let (first, second) = (startd.job("a"), startd.job("b"));
    node.set(&format!("load 0/0 {first} 0.4 500; load 0/1 {second} 0.4 800"));
    startd.monitor("-json");
    let report = startd.output.until(|report| number(&report.job("b")["busy_seconds"]) > 1.5);
    for (slot, mib) in [("a", 500), ("b", 800)] {
        let job = report.job(slot);
        assert_near(job["average_usage"].clone(), 0.8, 0.03);
        assert_eq!(json!([job["attribution"], job["memory_mib"]]), json!(["device", mib]));
    }
}

#[test]
fn a_job_that_only_encodes_or_decodes_is_not_idle_and_its_neighbour_is() {
    let cases = [
        ("gpu 0; gpu 1", ["0", "1"], "encode=0.4"),
        ("gpu 0", ["0", "0"], "decode=0.4"),
        ("gpu 0; mig 0 2", ["0/0", "0/1"], "encode=0.4"),
    ];
    each(cases, |(world, devices, work)| {
        let node = Node::new(world);
        let mut startd = watched(&node);
        let (video, idle) = (startd.job("video"), startd.job("idle"));
        node.set(&format!("load {} {video} 0 500 {work}", devices[0]));
        node.set(&format!("load {} {idle} 0 500", devices[1]));
        let report = startd.output.until(|r| number(&r.job("idle")["idle_seconds"]) > 12.0);
        assert_eq!(report.job("video")["idle_seconds"], 0.0);
        assert_eq!(report.job("video")["average_usage"], 0.0);
    });
}

#[test]
fn in_accounting_mode_a_last_allocation_between_two_readings_is_the_peak() {
    each([("yes", 39_000), ("no", 1000)], |(mode, peak)| {
        let node = Node::new(&format!("gpu 0 accounting={mode}"));
        let mut startd = watched(&node);
        let job = startd.job("a");
        node.set(&format!("load 0 {job} 0.5 1000"));
        assert_eq!(memory(&mut startd, ["a"]), json!([["job", 1000]]));
        node.set_at(now() + 0.3, &format!("load 0 {job} 0.5 39000; end 0 {job}"));
        assert_eq!(memory(&mut startd, ["a"]), json!([["job", peak]]));
    });
}

#[test]
fn the_high_water_mark_of_a_dead_process_with_the_same_pid_is_not_the_jobs() {
    let node = Node::new("gpu 0 accounting=yes");
    let mut startd = watched(&node);
    let job = startd.job("a");
    node.set_at(now() + 0.2, &format!("load 0 {job} 0 35000; end 0 {job}"));
    node.set_at(now() + 0.3, &format!("load 0 {job} 0.5 1000"));
    assert_eq!(memory(&mut startd, ["a"]), json!([["job", 1000]]));
    assert!(node.calls("nvmlDeviceGetAccountingStats") > 0);
}
