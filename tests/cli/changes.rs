//! Drivers and GPUs that change under a running monitor.

use crate::harness::*;

#[test]
fn a_reload_or_upgrade_of_the_driver_is_followed() {
    each([Build::Current, Build::R450], |old| {
        let node = Node::with(old, "gpu 0 clock=boot; gpu 1; load 0 PID 0.2 100");
        let mut monitor = node.json("");
        monitor.until(|report| report.usage(0) == 0.2);
        node.install(Build::Current);
        node.set("reload; load 0 PID 0.7 200");
        let report =
            monitor.until(|r| r["status"] == "ok" && r.usage(0) == 0.7 && r.usage(1) == 0.0);
        assert_eq!(report.gpu(0)["memory_source"], "memory-v2");
        assert_eq!(report.gpu(0)["memory_mib"], 200);
    });
}

#[test]
fn a_library_upgraded_under_the_module_does_not_stop_a_working_worker() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut monitor = node.json("-rescan 1s");
    monitor.until_status("ok");
    node.set("fault all nvmlInit error:18");
    monitor.until(|report| report.reason().contains("differ in version"));
    let report = monitor.after(now() + 0.5);
    assert_eq!(report.gpu(0)["memory_mib"], 100);
    node.set("fault all * off; reload");
    monitor.until(|report| report["status"] == "ok" && report.usage(0) == 0.0);
}

#[test]
fn figures_stay_with_their_gpu_as_others_vanish_and_appear() {
    let load = |n: usize| format!("gpu {n}; load {n} PID 0.{} {}00", n + 1, n + 1);
    let node = Node::new(&[load(1), load(2), load(3)].join(";"));
    let mut monitor = node.json("-rescan 1s");
    let read = |r: &Report, gpus: &[usize]| gpus.iter().all(|&n| r.usage(n) > 0.0);
    monitor.until(|report| read(report, &[1, 2, 3]) && report.gpu(3)["cuda_ordinal"] == 2);
    node.set("remove 1");
    let gone = monitor.until(|report| report.reason().contains("no longer lists"));
    assert_eq!(gone.gpu(1)["state"], "lost");
    monitor.until(|report| read(report, &[2, 3]) && report.gpu(1)["memory_mib"].is_null());
    node.set(&load(0));
    monitor.until(|report| read(report, &[0, 2, 3]));
    node.set(&format!("remove 2; {}", load(4)));
    monitor.until(|report| read(report, &[0, 3, 4]));
    node.set(&[load(1), load(2)].join(";"));
    monitor.until(|report| read(report, &[0, 1, 2, 3, 4]) && report["status"] == "ok");
    for (report, n) in monitor.reports().iter().flat_map(|r| (0..5).map(move |n| (r, n))) {
        let (gpu, own) = (report.gpu(n), n as u64 + 1);
        assert!(gpu["usage"].as_f64().is_none_or(|usage| usage <= own as f64 / 10.0), "{gpu}");
        assert!(gpu["memory_mib"].as_u64().is_none_or(|mib| mib == own * 100 || mib == 0), "{gpu}");
        let first_had = gpu["cuda_ordinal"].as_u64().filter(|&ordinal| ordinal < 3);
        assert!(first_had.is_none_or(|ordinal| ordinal + 1 == n as u64), "{gpu}");
    }
}

#[test]
fn a_worker_that_leaks_is_recycled_without_loss() {
    each([("leak 300000 0", "leaks memory"), ("leak 0 1", "leaks file")], |(leak, why)| {
        let node = Node::new(&format!("gpu 0; {leak}"));
        let mut monitor = node.json("-interval 50ms");
        monitor.until(|report| report.gpu(0)["cuda_ordinal"] == 0);
        let first = monitor.workers();
        let end = node.work([0], 0.5, 2.0);
        monitor.until_logged(why);
        wait_for("the worker to be replaced", || !first.iter().any(|&pid| is_alive(pid)));
        monitor.assert_busy(end, &[0], 1.0, 0.02);
    });
}

#[test]
fn nothing_holds_the_driver_while_the_pause_file_exists() {
    let node = Node::new("gpu 0; gpu 1; load 0 PID 0.5 100");
    let pause = node.path("pause");
    fs::write(&pause, "").unwrap();
    let mut monitor = node.json("-pause-file pause");
    monitor.until_status("paused");
    assert_eq!(node.calls(""), 0);
    fs::remove_file(&pause).unwrap();
    monitor.until(|report| report.usage(0) == 0.5);

    node.set("fault 1 * hang");
    sleep(0.4);
    fs::write(&pause, "").unwrap();
    monitor.until_status("paused");
    wait_for("the workers to end", || monitor.workers().is_empty());
    let calls = node.calls("");
    let maps = fs::read_to_string(format!("/proc/{}/maps", monitor.pid())).unwrap();
    assert!(!maps.contains("libnvidia") && !maps.contains("libcuda"));
    let since = now();
    let paused = monitor.until(|report| number(&report["time"]) > since + 0.6);
    assert!(["usage", "memory_mib", "power_watts"].iter().all(|key| paused[key].is_null()));
    assert_eq!(node.calls(""), calls);

    node.set("fault all * off; reload; mig 1 1; load 1/0 PID 0.3 50");
    fs::remove_file(&pause).unwrap();
    monitor.until(|r| r["status"] == "ok" && r.device(&mig_uuid(1, 0))["memory_mib"] == 50);
}
