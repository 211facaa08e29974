//! Under a startd a quiet node is polled every 5 s, and checked for changes each second in between.

use crate::harness::*;

/// Waits until memory has been checked five times with at most one reading of the rings.
fn wait_until_resting(node: &Node, gpus: u64) {
    wait_for("the monitor to rest", || {
        let counts =
            || ["Samples", "MemoryInfo"].map(|name| node.calls(&format!("nvmlDeviceGet{name}")));
        let before = counts();
        wait_for("five checks", || counts()[1] >= before[1] + 5 * gpus);
        counts()[0] <= before[0] + gpus
    });
}

#[test]
fn a_short_spike_and_a_new_job_are_noticed_at_once() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut startd = Startd::new(&node);
    startd.monitor("-interval 10s");
    wait_until_resting(&node, 1);
    let job = startd.job("slot1_1");
    let start = now();
    node.set_at(start, &format!("load 0 {job} 0.2 7000"));
    node.set_at(start + 1.5, &format!("load 0 {job} 0.2 50"));
    let ad = startd.output.until_ad(|ad| ad.tag.starts_with("job"));
    assert_eq!(ad.number("GPUsMemoryUsage"), 7000.0);
}

/// Returns just after a reading of the rings, so that the next is 5 s away.
fn wait_for_poll(node: &Node) -> f64 {
    let before = node.calls("nvmlDeviceGetSamples");
    wait_for("a poll", || node.calls("nvmlDeviceGetSamples") > before);
    now()
}

#[test]
fn a_memory_spike_or_a_jump_in_utilization_ends_the_rest() {
    each([("0.1 7000", 7000.0), ("0.9 100", 100.0)], |(load, peak)| {
        let node = Node::new("gpu 0; load 0 PID 0.1 100");
        let mut startd = Startd::new(&node);
        let monitor = startd.monitor("-interval 5s");
        wait_until_resting(&node, 1);
        let start = wait_for_poll(&node);
        node.set_at(start + 0.3, &format!("load 0 PID {load}"));
        node.set_at(start + 2.8, "load 0 PID 0.1 100");
        // At rest even the first of these would be 5 s away.
        wait_for_poll(&node);
        wait_for_poll(&node);
        assert_sooner(start, 4.8);
        sleep(start + 3.0 - now());
        signal(monitor, SIGTERM);
        startd.output.until_ad(|ad| ad.has_status("stopped"));
        let ads = Ad::parse_all(&startd.output.stdout());
        let peaks = ads.iter().map(|ad| ad.number("UptimeGPUsMemoryPeakUsage"));
        assert_eq!(peaks.fold(0.0, f64::max), peak);
    });
}

#[test]
fn a_short_spike_is_noticed_by_a_new_worker() {
    // An idle node is not watched.
    let node = Node::new("gpu 0; load 0 1 0 100");
    let mut startd = Startd::new(&node);
    let monitor = startd.monitor("-interval 5s");
    wait_until_resting(&node, 1);
    let start = wait_for_poll(&node);
    signal(monitor, SIGHUP);
    node.set_at(start + 2.0, "load 0 PID 0 6900");
    node.set_at(start + 3.5, "end 0 PID");
    startd.output.until_ad(|ad| ad.number("UptimeGPUsMemoryPeakUsage") == 7000.0);
}

#[test]
fn an_idle_node_is_watched_again_as_soon_as_a_job_starts() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    startd.monitor("-interval 5s");
    wait_for("two polls with no check between them", || {
        let (at, before) = (wait_for_poll(&node), node.calls("nvmlDeviceGetMemoryInfo"));
        wait_for_poll(&node) > at + 4.0 && node.calls("nvmlDeviceGetMemoryInfo") <= before + 2
    });
    let (job, start) = (startd.job("slot1_1"), now());
    node.set_at(start + 1.0, &format!("load 0 {job} 0.2 7000"));
    node.set_at(start + 2.5, &format!("load 0 {job} 0.2 50"));
    let ad = startd.output.until_ad(|ad| ad.tag.starts_with("job"));
    assert_eq!(ad.number("GPUsMemoryUsage"), 7000.0);
}
