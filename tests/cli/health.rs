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
    // One readable GPU makes the status ok, and a GPU that fails before it is named has no id.
    wait_for("every GPU's name", || node.calls("nvmlDeviceGetName") >= 6);
    assert_near(ad.number("GPUsMonitorLastReading"), now(), 10.0);
    node.set("fault 1 * error:15; fault 2 * hang; gpu 3 recovery=1; gpu 4 remap=pending");
    node.set("fault 5 * error:16");
    let ad = monitor.until_ad(|ad| listed(ad, "Unhealthy") == [1, 2, 3, 4, 5]);
    assert!(ad.has_status("degraded"), "{ad:?}");
    assert_eq!(listed(&ad, "Lost"), [1]);
    assert_eq!(listed(&ad, "Unresponsive"), [2]);
    assert_eq!(listed(&ad, "NeedsReset"), [3, 4, 5]);
    assert_has(ad.get("GPUsMonitorReason"), "remapped");

    node.set("fault all * off; gpu 3 recovery=0; gpu 4 remap=none");
    let ad = monitor.until_ad(|ad| ad.has_status("ok"));
    for name in ["Reason", "Unhealthy", "Lost", "Unresponsive", "NeedsReset"] {
        assert_eq!(ad.get(&format!("GPUsMonitor{name}")), "");
    }
}

#[test]
fn only_hardware_xids_call_for_a_reset_until_there_has_been_one() {
    each(["reload", "pause", "SIGHUP"], |reset| {
        let xids = [13, 31, 43, 94, 48, 62, 64, 74, 79, 95, 119, 120, 140];
        let node = Node::new("");
        (0..xids.len()).for_each(|n| node.set(&format!("gpu {n} events=8")));
        let mut monitor = node.ads("-pause-file pause");
        wait_for("registration", || node.calls("nvmlDeviceRegisterEvents") >= 13);
        sleep(0.1);
        (0..).zip(xids).for_each(|(n, xid)| node.set(&format!("xid {n} {xid}")));
        for _ in 0..5 {
            monitor.until_ad(|ad| listed(ad, "NeedsReset") == Vec::from_iter(4..13));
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
    let has_energy = |report: &Report, n| number(&report.gpu(n)["energy_joules_total"]) > 0.0;
    let first = monitor.until(|report| (0..kinds.len()).all(|n| has_energy(report, n)));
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

#[test]
fn a_gpu_that_asks_for_a_reset_in_any_way_needs_one_and_still_gives_its_memory() {
    let signs = [
        ("fault N * error:16; fault N nvmlDeviceGetMemoryInfo off", "needs a reset"),
        ("fault N nvmlDeviceGetSamples error:16", "nvmlDeviceGetSamples"),
        ("fault N nvmlDeviceGetPowerUsage error:16", "nvmlDeviceGetPowerUsage"),
        ("fault N nvmlDeviceGetTotalEccErrors error:16", "nvmlDeviceGetTotalEccErrors"),
        ("gpu N unified=zero; fault N nvmlDeviceGetSamples error:16", "needs a reset"),
        ("gpu N remap=pending", "waits to be remapped"),
        ("gpu N remap=failed", "could not be remapped"),
        ("gpu N remap=unsupported retirement=pending", "retired"),
        ("gpu N ecc=2", "2 uncorrectable ECC errors"),
    ];
    // This driver has no recovery action.
    let node = Node::new("driver 550.54.15");
    (0..signs.len()).for_each(|n| node.set(&format!("gpu {n}; load {n} PID 0.5 100")));
    let mut monitor = node.json("");
    monitor.until(|report| (0..signs.len()).all(|n| report.gpu(n)["state"] == "ok"));
    for (n, (sign, _)) in signs.into_iter().enumerate() {
        // Ahead of time, so that the driver never acts on half of it.
        node.set_at(now() + 0.5, &sign.replace(" N ", &format!(" {n} ")));
    }
    monitor.until(|report| (0..signs.len()).all(|n| report.gpu(n)["state"] == "needs-reset"));
    for (n, (_, reason)) in signs.into_iter().enumerate() {
        let report = monitor.until(|report| report.gpu(n)["memory_mib"] == 100);
        assert_eq!(report.gpu(n)["state"], "needs-reset");
        assert_has(text(&report.gpu(n)["reason"]), reason);
    }
    node.set("fault all * off; reload");
    let report =
        monitor.until(|report| (0..signs.len()).all(|n| n == 6 || report.gpu(n)["state"] == "ok"));
    assert_has(text(&report.gpu(6)["reason"]), "repair");
}

#[test]
fn every_recovery_action_counts() {
    let node = Node::new("");
    (0..7).for_each(|n| node.set(&format!("gpu {n} recovery={n}")));
    let report = node.run("-once -json").expect(4).report();
    for n in 0..7 {
        assert_eq!(report.gpu(n)["state"], if n == 0 { "ok" } else { "needs-reset" });
    }
}

#[test]
fn a_contained_ecc_error_is_only_noted() {
    each([("580.65.06", ""), ("550.54.15", "xid 0 94")], |(version, event)| {
        let node = Node::new(&format!("driver {version}; gpu 0"));
        let mut monitor = node.json("");
        monitor.until_status("ok");
        node.set(&format!("{event}; gpu 0 ecc=2"));
        let report = monitor.until(|report| report.reason().contains("ECC"));
        assert_eq!(report["status"], "ok");
        assert_has(report.reason(), "2 uncorrectable ECC errors were contained");
    });
}

#[test]
fn an_event_goes_to_the_gpu_that_it_names() {
    let node = Node::new("gpu 0; gpu 1; gpu 2; gpu 3 events=8; gpu 4 events=16384");
    let mut monitor = node.ads("");
    monitor.until_ad(|ad| ad.tag == uuid(4) && ad.number("UptimeGPUsSeconds") == 0.0);
    node.set("xid 1 79 via=0; unavailable 2; xid 3 79; unavailable 4");
    let ad = monitor.until_ad(|ad| listed(ad, "NeedsReset").len() >= 4);
    assert_eq!(listed(&ad, "NeedsReset"), [1, 2, 3, 4]);
    assert_has(ad.get("GPUsMonitorReason"), "unavailable");
}

#[test]
fn neither_failing_queries_nor_sighup_heal_a_gpu() {
    let node = Node::new("gpu 0 recovery=1; gpu 1 remap=pending; gpu 2; gpu 3; gpu 4");
    node.set("fault 2 nvmlDeviceGetPowerUsage error:16");
    let mut monitor = node.json("");
    monitor.until(|report| report.gpu(4)["state"] == "ok");
    node.set("fault 3 * error:15");
    let states = |report: &Report| [0, 1, 2, 3].map(|n| text(&report.gpu(n)["state"]).to_owned());
    let sick = ["needs-reset", "needs-reset", "needs-reset", "lost"];
    monitor.until(|report| states(report) == sick);
    for (n, query) in ["FieldValues", "RemappedRows", "PowerUsage"].iter().enumerate() {
        node.set(&format!("fault {n} nvmlDeviceGet{query} error:999"));
    }
    for _ in 0..2 {
        let end = now() + 1.0;
        monitor.until(|report| {
            assert_eq!(states(report), sick);
            number(&report["last_reading"]) > end
        });
        signal(monitor.pid(), SIGHUP);
    }
}

#[test]
fn a_call_that_is_not_made_again_has_not_taken_back_its_demand_for_a_reset() {
    // While memory stays the same, this call is rarer than the readings of health.
    let node = Node::new("gpu 0; fault 0 nvmlDeviceGetGraphicsRunningProcesses error:16");
    let mut monitor = node.json("");
    monitor.until(|report| report.gpu(0)["state"] == "needs-reset");
    let health_readings = node.calls("nvmlDeviceGetRemappedRows");
    wait_for("more readings", || node.calls("nvmlDeviceGetRemappedRows") > health_readings + 2);
    assert!(monitor.reports().iter().all(|report| report.gpu(0)["state"] != "ok"));
    node.set("fault all * off; load 0 PID 0.5 100");
    monitor.until_status("ok");
}

#[test]
fn a_fallback_that_is_no_longer_needed_keeps_no_gpu_sick() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100; fault 0 nvmlDeviceGetSamples error:16");
    node.set("fault 0 nvmlDeviceGetUtilizationRates error:16");
    let mut monitor = node.json("");
    monitor.until(|report| report.gpu(0)["state"] == "needs-reset");
    assert!(node.calls("nvmlDeviceGetUtilizationRates") > 0);
    node.set("fault all * off");
    monitor.until_status("ok");
}

#[test]
fn what_is_known_of_a_gpus_health_outlasts_the_startd() {
    let node = Node::new("driver 550.54.15; gpu 0; gpu 1");
    let mut first = Startd::new(&node);
    let monitor = first.monitor("-state-file state");
    first.output.until_ad(|ad| ad.has_status("ok"));
    node.set("xid 1 94; gpu 1 ecc=1");
    first.output.until_ad(|ad| ad.get("GPUsMonitorReason").contains("contained"));
    node.set("xid 0 79");
    first.output.until_ad(|ad| listed(ad, "NeedsReset") == [0]);
    end(monitor);
    let mut second = node.ads("-state-file state");
    let ad = second
        .until_ad(|ad| ["ok", "degraded", "failed"].iter().any(|status| ad.has_status(status)));
    assert!(ad.has_status("degraded"), "{ad:?}");
    assert_eq!(listed(&ad, "NeedsReset"), [0]);
}

#[test]
fn an_energy_counter_that_disagrees_with_the_power_is_noted() {
    let node = Node::new("gpu 0 energy-factor=2.5; gpu 1 energy-factor=0.57; gpu 2");
    (0..3).for_each(|n| node.set_at(now() - 30.0, &format!("load {n} PID 1 100")));
    let mut monitor = node.json("-interval 100ms");
    let report = monitor.until(|report| report.reason().matches("energy counter").count() == 2);
    assert!((0..3).all(|n| report.reason().contains(&short_id(n)) == (n < 2)), "{report:?}");
    assert!((0..3).all(|n| report.gpu(n)["energy_source"] == "counter"), "{report:?}");
    assert_eq!(report["status"], "ok");
}
