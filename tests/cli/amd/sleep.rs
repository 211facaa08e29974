//! Radeons that suspend.

use super::*;

#[test]
fn a_suspended_card_is_idle_and_no_mode_asks_its_firmware_anything() {
    each(["wake", "ebusy", "eperm"], |how| {
        let node = node(&format!("amd 0 model=radeon runtime-pm={how}"));
        let gpu = card(&node.once(""), 0).clone();
        assert_eq!([&gpu["usage"], &gpu["usage_source"]], [&json!(0.0), &json!("asleep")]);
        assert!(gpu["power_watts"].is_null() && gpu["energy_joules_total"].is_null(), "{gpu}");
        node.run("-diagnose").expect(0);
        node.json("-prometheus metrics").after(now() + 1.0);
        assert!(node.firmware_reads(0).is_empty(), "{}", node.read("reads"));
    });
}

#[test]
fn a_card_whose_state_cannot_be_read_is_not_woken_and_not_called_idle() {
    each(["truncated", "garbage", "eio", "block", "text:dozing%0a"], |effect| {
        let script =
            format!("amd 0 model=radeon runtime-pm=wake; fault amd0 runtime_status {effect}");
        let node = node(&script);
        let report = node.once("");
        assert!(card(&report, 0)["usage"].is_null(), "{report:?}");
        assert_has(report.reason(), "it may be suspended");
        assert!(node.firmware_reads(0).is_empty(), "{}", node.read("reads"));
    });
}

#[test]
fn a_card_is_measured_while_it_works_and_then_let_go_back_to_sleep() {
    let node = node("amd 0 model=radeon runtime-pm=wake autosuspend=1000");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    for lists in ["", "lists=graphics"] {
        node.set(&format!("load amd0 PID 0.5 100 {lists}"));
        let report = monitor.until(|report| (number(&card(report, 0)["usage"]) - 0.5).abs() < 0.01);
        assert_eq!(card(&report, 0)["power_watts"], 170.0);
        node.set("end amd0 PID");
        let report = monitor.until(|report| card(report, 0)["power_watts"].is_null());
        assert_eq!(card(&report, 0)["usage"], 0.0);
    }
    assert!(node.firmware_reads(0).iter().all(|read| read.outcome == "awake"));
}

#[test]
fn a_card_that_was_left_alone_is_read_again_as_soon_as_it_has_a_user() {
    let node = node("amd 0 model=radeon runtime-pm=wake autosuspend=600000");
    let mut monitor = node.json("");
    monitor.until(|report| card(report, 0)["usage_source"] == "asleep");
    let start = now() + 0.5;
    node.set_at(start, "load amd0 PID 1 10 lists=graphics");
    node.set_at(start + 3.0, "end amd0 PID");
    monitor.after(start + 3.0);
    assert_near(card(&next(&mut monitor), 0)["busy_seconds_total"].clone(), 3.0, 0.5);
}
