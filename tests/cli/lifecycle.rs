//! Starting without a driver, signals, and ending.

use crate::harness::*;

#[test]
fn a_failed_start_gets_its_fix_said_once_and_mends_by_itself() {
    let cases = [
        ("", "cannot load NVML"),
        ("gpu 0; fault all nvmlInit error:9", "module is not loaded"),
        ("gpu 0; fault all nvmlInit error:4", "no permission"),
        ("gpu 0; fault all nvmlInit error:17", "blocked by"),
        ("gpu 0; fault all nvmlInit error:18", "differ in version"),
        ("gpu 0; fault all nvmlInit error:999", "nvmlInit"),
        ("gpu 0; fault all nvmlInit segv", "crashed"),
        ("gpu 0; fault all nvmlInit hang", "did not start"),
        ("gpu 0; fault all nvmlDeviceGetCount error:999", "nvmlDeviceGetCount"),
        ("driver 580.65.06", "sees no GPU"),
    ];
    each(cases, |(script, cause)| {
        let node = Node::new(script);
        if script.is_empty() {
            node.uninstall("lib");
        }
        let timeout = if script.ends_with("hang") { "-init-timeout 1s" } else { "" };
        let mut monitor = node.ads(timeout);
        for _ in 0..8 {
            let ad = monitor.until_ad(|ad| ad.has_status("failed"));
            assert_has(ad.get("GPUsMonitorReason"), cause);
            assert_eq!(ad.get("GPUsMonitorLastReading"), "undefined");
        }
        let log = monitor.stderr();
        let lines = log.lines().filter(|line| line.contains(cause));
        let (tries, fixes): (Vec<_>, Vec<_>) = lines.partition(|it| it.contains("trying again"));
        // The wait stops growing at the third try.
        assert!(fixes.len() == 1 && tries.len() <= 3, "{log}");
        node.set("gpu 0; fault all * off; load 0 PID 0.5 100");
        node.install(Build::Current);
        monitor.until_ad(|ad| ad.number("UptimeGPUsSeconds") > 0.0);
        monitor.until_ad(|ad| ad.has_status("ok") && ad.get("GPUsMonitorReason").is_empty());
    });
}

#[test]
fn retries_back_off_up_to_the_cap_in_fresh_processes() {
    // A process that stayed would stay failed: the library that it has loaded never changes.
    let node = Node::with(Build::Bare, "gpu 0; fault all nvmlInit error:9");
    let start = now();
    let mut monitor = node.json("-retry-min 50ms -retry-max 400ms");
    wait_for("ten tries", || node.calls("nvmlInit") >= 10);
    // Nine waits make 2.75 s, less up to a quarter in jitter; without the cap, 19 s or more.
    assert!((2.0..15.0).contains(&(now() - start)), "{}", now() - start);
    node.install(Build::Current);
    node.set("fault all * off");
    monitor.until(|report| report.gpu(0)["usage_source"] == "ring");
}

#[test]
fn a_late_driver_is_reported_without_waiting_for_the_interval() {
    let node = Node::new("gpu 0; fault all nvmlInit error:9");
    let mut monitor = node.json("-interval 1h");
    monitor.until(|report| report["status"] != "ok");
    node.set("fault all * off");
    monitor.until(|report| report["status"] == "ok" && report.usage(0) == 0.0);
}

#[test]
fn the_log_says_when_a_failed_start_is_tried_next_until_the_wait_stops_growing() {
    let node = Node::new("gpu 0; fault all nvmlInit error:9");
    let mut monitor = node.ads("");
    wait_for("six tries", || node.calls("nvmlInit") >= 6);
    let log = monitor.stop().stderr;
    assert_eq!(log.matches("is not loaded; trying again in ").count(), 3, "{log}");
    assert_has(&log, " ms, and from then on at least every 400 ms");
    assert!(!node.run("-once").expect(3).stderr.contains("trying again"));
}

#[test]
fn the_status_shows_at_once_though_init_hangs() {
    let node = Node::new("gpu 0; fault all nvmlInit hang");
    let mut monitor = node.start("-interval 1h -init-timeout 1h");
    let ad = monitor.until_ad(|ad| ad.has_status("starting"));
    assert_eq!(ad.get("SlotMergeConstraint"), "Name");
    let lacks_it = format!(".RIGHT.GPUsMonitorUpdated =!= {}", ad.get("GPUsMonitorUpdated"));
    assert_eq!(ad.get("Name"), lacks_it);
}

/// It goes by the date in the last ad, which leaves out how long this machine takes to end a process.
fn stop_promptly(monitor: &mut Monitor, which: i32) -> Vec<Ad> {
    signal(monitor.pid(), which);
    let sent = now();
    let ads = monitor.finish().expect(0).ads();
    let last = ads.last().filter(|ad| ad.has_status("stopped")).expect("no last status");
    let took = last.get("GPUsMonitorUpdated").parse::<f64>().unwrap() - sent;
    assert!(took < 2.0, "{took} s");
    ads
}

#[test]
fn a_signal_writes_the_unreported_usage_and_exits() {
    each([SIGTERM, SIGINT], |which| {
        let node = Node::new("gpu 0");
        let mut monitor = node.start("-interval 1h");
        monitor.until_ad(|ad| ad.has_status("ok"));
        sleep(node.work([0], 0.8, 1.0) + 0.25 - now());
        // The last reading has a deadline that a loaded machine can miss, so a regular one comes first.
        let polls = node.calls("nvmlDeviceGetSamples");
        wait_for("a whole poll", || node.calls("nvmlDeviceGetSamples") > polls + 1);
        let ads = stop_promptly(&mut monitor, which);
        assert_near(busy_seconds(&ads, 0), 0.8, 0.01);
    });
}

#[test]
fn sigterm_during_a_hang_ends_everything_without_waiting() {
    each(["nvmlInit", "nvmlDeviceGetSamples", "cuInit"], |function| {
        let node = Node::new(&format!("gpu 0; fault all {function} hang"));
        let mut monitor = node.ads("-call-timeout 1h -init-timeout 1h");
        wait_for("the hang", || node.calls(function) > 0);
        let workers = monitor.workers();
        stop_promptly(&mut monitor, SIGTERM);
        wait_for("the workers to end", || !workers.iter().any(|&pid| is_alive(pid)));
    });
}

#[test]
fn no_worker_outlives_sigkill() {
    let node = Node::new("gpu 0; fault 0 nvmlDeviceGetSamples hang; fault all cuInit hang");
    let monitor = node.ads("");
    wait_for("both hangs", || node.calls("cuInit") > 0 && node.calls("nvmlDeviceGetSamples") > 0);
    let workers = monitor.workers();
    assert_eq!(workers.len(), 2);
    signal(monitor.pid(), SIGKILL);
    wait_for("the workers to end", || !workers.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn sighup_finds_new_gpus_and_forgets_those_that_have_gone() {
    let node = Node::new("gpu 0; gpu 1");
    let mut monitor = node.json("");
    monitor.until_status("ok");
    let end = node.work([0], 0.5, 2.0);
    node.set("gpu 2");
    signal(monitor.pid(), SIGHUP);
    monitor.until(|report| report.gpu(2)["state"] == "ok");
    node.set("remove 1");
    monitor.until(|report| report.gpu(1)["state"] == "lost");
    signal(monitor.pid(), SIGHUP);
    monitor.until(|report| report["status"] == "ok" && report.gpu(1).is_null());
    monitor.assert_busy(end, &[0], 1.0, 0.02);
}

#[test]
fn a_closed_stdout_ends_it_quietly() {
    each(["-interval 1h", "-interval 1h -json", "-table", "-once"], |arguments| {
        let node = Node::new("gpu 0");
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = node.command(arguments);
        command.stdout(writer);
        let mut monitor = Monitor::spawn(command);
        wait_for("a reading", || node.calls("nvmlDeviceGetSamples") > 0);
        drop(reader);
        let stderr = monitor.finish().expect(0).stderr;
        // On a slow host the first report comes before the driver has started.
        let is_usual =
            |line: &str| line.contains("status ") || line.contains("waiting for the driver");
        assert!(stderr.lines().all(is_usual), "{stderr}");
    });
}
