//! Each output, and the exit codes.

use crate::harness::*;
use crate::wine::*;

fn two_gpus() -> Windows {
    Windows::new(&format!("gpu 0 model=tcc; gpu 1 model=wddm; load 0 {NOBODY} 0.4 1234"))
}

#[test]
fn once_prints_an_ad_for_each_gpu() {
    let node = two_gpus();
    let outcome = node.run("-once").expect(0);
    let ads = outcome.ads();
    let figures = ads.iter().map(|ad| [&ad.tag, ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")]);
    assert_eq!(Vec::from_iter(figures), [[&uuid(0), "0.400", "1234"], [&uuid(1), "0.000", "0"]]);
    assert_has(ads[1].get("SlotName"), "CUDA1");
    assert_eq!(node.world.contexts(), 0);
}

#[test]
fn json_the_table_and_prometheus_have_the_same_figures() {
    let node = two_gpus();
    let report = node.run("-once -json").expect(0).report();
    let figures = ["name", "usage", "memory_mib", "power_watts"].map(|name| &report.gpu(0)[name]);
    assert_eq!(json!(figures), json!(["NVIDIA H100", 0.4, 1234, 130.0]));
    assert_near(report["time"].clone(), now(), 30.0);

    fs::write(node.path("metrics.prom"), "an older file\n").unwrap();
    let table = node.run(r"-once -table -prometheus C:\metrics.prom").expect(0).stdout;
    let row = table.lines().find(|row| row.contains("1234")).expect(&table);
    assert_has(row, "40%");
    let metrics = node.read("metrics.prom");
    for (name, value) in [("usage_ratio", "0.4"), ("memory_used_bytes", "1293942784")] {
        let line = metrics.lines().find(|line| line.starts_with(&format!("condor_gpu_{name}{{")));
        assert_eq!(line.and_then(|line| line.rsplit(' ').next()), Some(value), "{metrics}");
    }
}

#[test]
fn the_exit_codes_are_those_of_linux() {
    let node = two_gpus();
    assert_has(&node.run("-version").expect(0).stdout, env!("CARGO_PKG_VERSION"));
    assert_has(&node.run("-nonsense").expect(2).stderr, "nonsense");
    assert_has(node.run("-once -json -backend amd").expect(3).report().reason(), "Linux");

    node.set("fault 1 * error:15");
    let partial = node.run("-once -json").expect(4).report();
    assert_eq!((&partial["status"], partial.usage(0)), (&json!("degraded"), 0.4));

    node.set("fault all nvmlInit error:9");
    let failed = node.run("-once -json").expect(3).report();
    assert_eq!(failed["status"], "failed");
    assert_has(failed.reason(), "not loaded");
}

#[test]
fn the_stream_adds_up_to_the_work_and_stops_at_ctrl_c() {
    let node = Windows::new("gpu 0 model=tcc ring=600 linear=yes; gpu 1 model=tcc; banner always");
    let mut monitor = node.start(FAST);
    monitor.until_ad(|ad| ad.has_status("ok"));
    let from = soon();
    node.set_at(from, &format!("load 0 {NOBODY} 0.5 3000"));
    monitor.until_ad(|ad| ad.tag == uuid(0) && ad.get("UptimeGPUsMemoryPeakUsage") == "3000");
    let end = soon() + 2.0;
    node.set_at(end, &format!("end 0 {NOBODY}"));
    monitor.until_ad(|ad| {
        ad.tag == uuid(0)
            && ad.number("UptimeGPUsSeconds") == 0.0
            && ad.get("UptimeGPUsMemoryPeakUsage") == "0"
    });
    let outcome = interrupt(&mut monitor);
    assert!(!outcome.stderr.contains("anner"), "{}", outcome.stderr);
    let ads = outcome.ads();
    assert_near(busy_seconds(&ads, 0), 0.5 * (end - from), 0.05);
    assert_eq!(busy_seconds(&ads, 1), 0.0);
    assert!(ads.last().unwrap().has_status("stopped"), "{:?}", ads.last());
    wait_for("the workers to end", || node.monitor_processes().is_empty());
}
