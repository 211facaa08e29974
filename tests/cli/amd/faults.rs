//! Files that fail, and cards that do.

use super::*;

const EFFECTS: [&str; 9] =
    ["truncated", "oversized", "ones", "garbage", "missing", "ebusy", "eperm", "eio", "block"];
const FIGURES: [&str; 6] = [
    "usage",
    "memory_mib",
    "power_watts",
    "power_limit_watts",
    "temperature_celsius",
    "ecc_corrected_errors",
];

/// Each effect strikes `file`. All figures must be as on a sound card, but for the `changes`.
fn spoil(keys: &str, file: &str, changes: &[(&str, Value)]) {
    let script = format!("amd 0 {keys}; load amd0 PID 0.57 1000");
    let sound = node(&script).once("");
    each(EFFECTS, |effect| {
        let report = node(&format!("{script}; fault amd0 {file} {effect}")).once("");
        for figure in FIGURES {
            let sound = &card(&sound, 0)[figure];
            let change = changes.iter().find(|(name, _)| *name == figure);
            let (found, expected) = (&card(&report, 0)[figure], change.map_or(sound, |it| &it.1));
            let is_right = found == expected || (number(found) - number(expected)).abs() < 0.05;
            assert!(is_right && !sound.is_null(), "{file} {effect}: {figure} is {found}");
        }
    });
}

#[test]
fn a_bad_file_of_the_firmwares_costs_only_its_own_figure() {
    spoil("", "gpu_metrics", &[]);
    spoil("", "gpu_busy_percent", &[]);
    spoil("model=mi210 metrics=4.1", "power1_average", &[("power_watts", Value::Null)]);
    spoil("model=mi210 metrics=4.1", "gpu_busy_percent", &[("usage", Value::Null)]);
}

#[test]
fn a_bad_file_of_the_sensors_costs_only_its_own_figure() {
    spoil("", "power1_cap", &[("power_limit_watts", Value::Null)]);
    spoil("", "temp2_input", &[("temperature_celsius", Value::Null)]);
    spoil("", "umc_err_count", &[("ecc_corrected_errors", Value::Null)]);
    spoil("retired-pages=3", "gpu_vram_bad_pages", &[]);
}

#[test]
fn a_bad_file_of_the_drivers_costs_only_its_own_figure() {
    spoil("", "mem_info_vram_used", &[("memory_mib", Value::Null)]);
    spoil("", "mem_info_vram_total", &[("memory_mib", json!(1000))]);
    spoil("", "runtime_status", &[]);
    spoil("", "gpu_id", &[]);
}

#[test]
fn a_blocked_file_is_read_again_once_it_answers_and_ties_up_one_thread_until_then() {
    let node = node("amd 0; load amd0 PID 0.5 100");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    node.set("fault amd0 gpu_metrics block");
    monitor.until(|report| card(report, 0)["usage_source"] == "rates");
    monitor.after(now() + 6.0);
    let [worker] = monitor.workers()[..] else { panic!("{:?}", monitor.workers()) };
    // The others are its main thread, the next reader, and a sampler that ends as another starts.
    assert!(fs::read_dir(format!("/proc/{worker}/task")).unwrap().count() <= 5);
    node.set("fault amd0 gpu_metrics off");
    monitor.until(|report| card(report, 0)["usage_source"] == "counter");
}

#[test]
fn a_node_that_cannot_be_read_leaves_those_after_it_without_a_number() {
    let node = node("amd 0; amd 1; amd 2; fault amd1 properties garbage");
    let report = node.run("-once -json").expect(4).report();
    assert_eq!([0, 2].map(|n| text(&card(&report, n)["other_ids"][0])), ["GPU0", "GPU-a2ff74a1"]);
    assert_has(report.reason(), "properties: its content makes no sense");
}

#[test]
fn a_reset_costs_usage_and_makes_a_card_sick_only_if_it_never_ends() {
    let radeon = "amd 3 model=radeon runtime-pm=ebusy; load amd3 PID 0.5 1000";
    let node = node(&format!("amd 0; amd 1; amd 2; load amd0 PID 0.5 1000; {radeon}"));
    let mut monitor = node.json("-interval 1s");
    monitor.until_status("ok");
    let began = now();
    node.set("amd 0 resetting=yes; amd 3 resetting=yes");
    node.set("fault amd2 gpu_metrics eremoteio; fault amd2 gpu_busy_percent etime");
    let report = monitor.until(|it| {
        text(&card(it, 0)["missing"]["usage"]).contains("busy")
            && card(it, 0)["memory_mib"].is_u64()
    });
    assert_eq!(
        [&card(&report, 0)["state"], &card(&report, 0)["memory_mib"]],
        [&json!("ok"), &json!(1283)]
    );
    monitor.after(began + 15.0);
    let report =
        monitor.until(|it| [0, 2, 3].iter().all(|n| card(it, *n)["state"] == "needs-reset"));
    assert!(number(&report["time"]) > began + 29.0 && card(&report, 1)["state"] == "ok");
    assert_has(report.reason(), "the firmware does not answer");

    signal(monitor.pid(), SIGHUP);
    let replaced = now() + 3.0;
    monitor.until(|report| {
        assert_eq!(card(report, 0)["state"], "needs-reset");
        number(&report["last_reading"]) > replaced
    });
    node.set("end amd3 PID; amd 3 autosuspend=1");
    monitor.until(|report| card(report, 3)["state"] == "ok");
    node.set("amd 0 resetting=no activity=0 energy=0; fault amd2 * off");
    monitor.until_status("ok");
    assert_near(card(&next(&mut monitor), 0)["usage"].clone(), 0.5, 0.02);
}

#[test]
fn bad_memory_makes_a_card_sick_only_until_it_is_retired() {
    for (keys, state, reason) in [
        ("ecc=2 retired-pages=2", "ok", "2 uncorrectable ECC errors were contained"),
        // As some kernels show retired pages.
        ("ecc=2 failed-pages=2", "ok", "2 uncorrectable ECC errors were contained"),
        ("ecc=1 retired-pages=2 pending-pages=1", "needs-reset", "waits to be retired"),
        ("retired-pages=1 pending-pages=1 failed-pages=1", "needs-reset", "could not be retired"),
    ] {
        let node = node(&format!("amd 0 {keys}"));
        let mut monitor = node.json("");
        let report = monitor.until(|report| report.reason().contains(reason));
        assert_eq!(card(&report, 0)["state"], state);
        node.set("amd 0 pending-pages=0 failed-pages=0");
        monitor.until_status("ok");
    }
}

#[test]
fn a_card_that_vanishes_is_lost_and_its_number_passes_to_no_other() {
    let node = node("amd 0; amd 1; amd 2; load amd2 PID 0.5 100");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    node.set("remove amd1");
    monitor.until(|report| card(report, 1)["state"] == "lost");
    let report = monitor.until(|it| card(it, 2)["usage"].is_f64() && it.reason().contains("GPU2"));
    let numbers = [0, 1, 2].map(|n| text(&card(&report, n)["other_ids"][0]));
    assert_eq!(numbers, ["GPU0", "GPU1", "GPU-a2ff74a1"]);
    node.set("amd 1");
    let report = monitor.until_status("ok");
    assert_eq!(card(&report, 2)["other_ids"][0], "GPU2");
}

#[test]
fn a_card_that_is_divided_anew_is_followed() {
    let node = node("amd 0");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    node.set("amd 0 partition=dpx; load amd0/1 PID 0.5 100");
    let report = monitor.until(|report| card(report, 0).is_null() && report["status"] == "ok");
    assert_near(report.device(&(id(0) + "/1"))["usage"].clone(), 0.5, 0.05);
}

#[test]
fn a_driver_that_is_loaded_late_or_reloaded_is_waited_for() {
    let node = node("amd 0; amdgpu unloaded");
    let outcome = node.run("-once").expect(3);
    assert_has(&outcome.stderr, "fix: load the amdgpu kernel module");
    let mut monitor = node.json("");
    for _ in 0..2 {
        node.set("amdgpu unloaded");
        monitor.until_status("failed");
        node.set("amdgpu loaded; load amd0 PID 0.3 10");
        monitor
            .until(|it| it["status"] == "ok" && (number(&card(it, 0)["usage"]) - 0.3).abs() < 0.02);
    }
}
