//! The status ad, and what counts as a sick GPU.

use crate::harness::*;

/// The GPUs in one of the status ad's lists.
fn listed(ad: &Ad, list: &str) -> Vec<usize> {
    let ids: Vec<&str> = ad.get(&format!("GPUsMonitor{list}")).split(',').collect();
    (0..16).filter(|&n| ids.contains(&&*short_id(n)) && ids.contains(&&*uuid(n))).collect()
}

#[test]
fn the_status_ad_lists_sick_gpus_and_clears_on_recovery() {
    let node = Node::new("gpu 0; gpu 1; gpu 2; gpu 3; gpu 4; gpu 5");
    let mut monitor = node.ads("-call-timeout 1s");
    let ad = monitor.until_ad(|ad| ad.has_status("ok"));
    assert_near(ad.number("GPUsMonitorLastReading"), now(), 10.0);
    node.set("fault 1 * error:15; fault 2 * hang; gpu 3 recovery=1; gpu 4 ecc=2");
    node.set("fault 5 * error:16");
    let ad = monitor.until_ad(|ad| listed(ad, "Unhealthy") == [1, 2, 3, 4, 5]);
    assert!(ad.has_status("degraded"), "{ad:?}");
    assert_eq!(listed(&ad, "Lost"), [1]);
    assert_eq!(listed(&ad, "Unresponsive"), [2]);
    assert_eq!(listed(&ad, "NeedsReset"), [3, 4, 5]);
    assert_has(ad.get("GPUsMonitorReason"), "ECC");

    node.set("fault all * off; gpu 3 recovery=0; gpu 4 ecc=0");
    let ad = monitor.until_ad(|ad| ad.has_status("ok"));
    for name in ["Reason", "Unhealthy", "Lost", "Unresponsive", "NeedsReset"] {
        assert_eq!(ad.get(&format!("GPUsMonitor{name}")), "");
    }
}

#[test]
fn only_hardware_xids_call_for_a_reset_until_there_has_been_one() {
    each(["reload", "pause", "SIGHUP"], |reset| {
        let xids = [13, 31, 43, 48, 62, 64, 74, 79, 95, 119, 120];
        let node = Node::new("");
        (0..xids.len()).for_each(|n| node.set(&format!("gpu {n} events=8")));
        let mut monitor = node.ads("-pause-file pause");
        wait_for("registration", || node.calls("nvmlDeviceRegisterEvents") >= 11);
        sleep(0.1);
        (0..).zip(xids).for_each(|(n, xid)| node.set(&format!("xid {n} {xid}")));
        for _ in 0..5 {
            monitor.until_ad(|ad| listed(ad, "NeedsReset") == Vec::from_iter(3..11));
        }
        match reset {
            "reload" => node.set("reload"),
            "SIGHUP" => signal(monitor.pid(), SIGHUP),
            _ => {
                fs::write(node.path("pause"), "").unwrap();
                monitor.until_ad(|ad| ad.has_status("paused"));
                fs::remove_file(node.path("pause")).unwrap();
            }
        }
        monitor.until_ad(|ad| ad.has_status("ok") && ad.get("GPUsMonitorUnhealthy").is_empty());
    });
}

#[test]
fn stale_figures_are_withdrawn() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut monitor = node.ads("");
    monitor.until_ad(|ad| ad.get("GPUsPowerWatts") == "150");
    node.set("fault all * error:999");
    let failed = monitor.until_ad(|ad| ad.has_status("failed"));
    let device = monitor.until_ad(|ad| ad.tag == uuid(0));
    assert_eq!(device.get("UptimeGPUsSeconds"), "absent");
    assert_eq!(device.get("UptimeGPUsMemoryPeakUsage"), "absent");
    let machine = monitor.until_ad(|ad| ad.tag.starts_with("machine"));
    for name in ["GPUsUsage", "GPUsMemoryUsage", "GPUsPowerWatts"] {
        assert_eq!(machine.get(name), "undefined");
    }
    let later = [(); 6].map(|()| monitor.until_ad(|ad| ad.has_status("failed")));
    assert_eq!(later[5].get("GPUsMonitorLastReading"), failed.get("GPUsMonitorLastReading"));
}

#[test]
fn a_gpu_that_this_user_may_not_open_is_no_fault() {
    let report = Node::new("gpu 0; gpu 1; fault 0 nvmlDeviceGetHandleByIndex error:4").once("");
    assert_eq!(report.usage(1), 0.0);
    assert_has(report.reason(), "no permission");
}

#[test]
fn a_changed_power_limit_is_flagged_while_it_lasts() {
    let node = Node::new("gpu 0; gpu 1 limit=250");
    let mut monitor = node.ads("");
    let ad = monitor.until_ad(|ad| listed(ad, "PowerLimitChanged") == [1]);
    assert!(ad.has_status("ok") && listed(&ad, "Unhealthy").is_empty(), "{ad:?}");
    node.set("gpu 1 limit=300");
    monitor.until_ad(|ad| ad.get("GPUsMonitorPowerLimitChanged").is_empty());
}

#[test]
fn energy_comes_from_the_counter_or_else_from_power() {
    let kinds =
        [("ok", "counter"), ("stuck", "power"), ("absurd", "power"), ("unsupported", "power")];
    let node = Node::new("");
    for (n, (kind, _)) in kinds.iter().enumerate() {
        node.set_at(now() - 30.0, &format!("gpu {n} energy={kind}; load {n} PID 0.5 1"));
    }
    let mut monitor = node.json("");
    let first = monitor.until(|report| number(&report.gpu(3)["energy_joules_total"]) > 0.0);
    let last = monitor.after(now() + 2.5);
    let grown = |get: &dyn Fn(&Report) -> f64| get(&last) - get(&first);
    for (n, (_, source)) in kinds.iter().enumerate() {
        let joules = grown(&|report| number(&report.gpu(n)["energy_joules_total"]));
        assert_near(joules / grown(&|report| number(&report["last_reading"])), 150.0, 20.0);
        assert_eq!(last.gpu(n)["energy_source"], *source);
    }
    assert_eq!(last["power_watts"], 600.0);
}

#[test]
fn a_restart_of_the_monitor_heals_no_gpu() {
    let node = Node::new("gpu 0; gpu 1; gpu 2");
    let mut first = node.ads("-state-file state");
    first.until_ad(|ad| ad.has_status("ok"));
    node.set("xid 0 79; remove 1");
    first.until_ad(|ad| listed(ad, "Unhealthy") == [0, 1]);
    signal(first.pid(), SIGKILL);
    let mut second = node.ads("-state-file state");
    second.until_ad(|ad| listed(ad, "NeedsReset") == [0] && listed(ad, "Lost") == [1]);
}

#[test]
fn simulated_gpus_are_not_missed_after_a_restart() {
    let node = Node::new("gpu 0");
    let mut first = node.ads("-simulate -state-file state");
    first.until_ad(|ad| ad.has_status("ok"));
    first.stop();
    let report = node.json("-state-file state").after(now() + 1.0);
    assert_eq!((text(&report["status"]), report.list("gpus").len()), ("ok", 1));
}

#[test]
fn an_xid_is_kept_although_its_gpu_then_fails() {
    let node = Node::new("gpu 0; gpu 1");
    let mut monitor = node.ads("");
    monitor.until_ad(|ad| ad.has_status("ok"));
    node.set("xid 0 119; fault 0 * error:999");
    monitor.until_ad(|ad| listed(ad, "Unresponsive") == [0]);
    node.set("fault 0 * off");
    monitor.until_ad(|ad| listed(ad, "NeedsReset") == [0]);
}
