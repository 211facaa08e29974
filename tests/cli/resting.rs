//! Under a startd a quiet node is polled every 5 s, with glances in between.

use crate::harness::*;

/// Waits until memory has been looked at five times with at most one reading of the rings.
fn wait_until_resting(node: &Node, gpus: u64) {
    wait_for("the monitor to rest", || {
        let counts =
            || ["Samples", "MemoryInfo"].map(|name| node.calls(&format!("nvmlDeviceGet{name}")));
        let before = counts();
        wait_for("five looks", || counts()[1] >= before[1] + 5 * gpus);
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

#[test]
fn a_gpu_that_hangs_in_a_glance_is_named_and_the_others_lose_nothing() {
    let node = Node::new("gpu 0; gpu 1; gpu 2");
    let mut startd = Startd::new(&node);
    let monitor = startd.monitor("-interval 5s -call-timeout 4s -retry-min 1min -retry-max 1min");
    node.set("load 0 PID 0 100; load 2 PID 0 100");
    wait_until_resting(&node, 3);
    let start = now();
    node.set_at(start, "fault 1 * hang; load 0 PID 0.5 100; load 2 PID 0.5 100");
    node.set_at(start + 8.0, "load 0 PID 0 100; load 2 PID 0 100");
    let ad = startd.output.until_ad(|ad| ad.get("GPUsMonitorUnresponsive").contains("GPU-"));
    assert_eq!(ad.get("GPUsMonitorUnhealthy"), format!("{},{},CUDA1", short_id(1), uuid(1)));
    wait_for("the load to end", || now() > start + 10.0);
    signal(monitor, SIGTERM);
    startd.output.until_ad(|ad| ad.has_status("stopped"));
    let ads = Ad::parse_all(&startd.output.stdout());
    [0, 2].into_iter().for_each(|gpu| assert_near(busy_seconds(&ads, gpu), 4.0, 0.08));
}

/// Returns just after a reading of the rings, so that the next is 5 s away.
fn wait_for_poll(node: &Node) -> f64 {
    let before = node.calls("nvmlDeviceGetSamples");
    wait_for("a poll", || node.calls("nvmlDeviceGetSamples") > before);
    now()
}

#[test]
fn an_xid_is_kept_although_the_next_glance_hangs() {
    let node = Node::new("gpu 0; gpu 1");
    let mut startd = Startd::new(&node);
    startd.monitor("-interval 5s -call-timeout 3s");
    wait_until_resting(&node, 2);
    node.set_at(wait_for_poll(&node) + 0.5, "xid 0 119; fault 0 nvmlDeviceGetMemoryInfo hang");
    startd.output.until_ad(|ad| ad.get("GPUsMonitorNeedsReset").contains(&short_id(0)));
}

#[test]
fn a_short_spike_is_noticed_by_a_new_worker() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let monitor = startd.monitor("-interval 5s");
    wait_until_resting(&node, 1);
    let start = wait_for_poll(&node);
    signal(monitor, SIGHUP);
    node.set_at(start + 2.0, "load 0 PID 0 7000");
    node.set_at(start + 3.5, "end 0 PID");
    startd.output.until_ad(|ad| ad.number("UptimeGPUsMemoryPeakUsage") == 7000.0);
}

#[test]
fn one_failed_reading_of_the_ring_loses_nothing() {
    let node = Node::new("gpu 0; load 0 PID 0 100");
    let mut startd = Startd::new(&node);
    let monitor = startd.monitor("-interval 5s");
    wait_until_resting(&node, 1);
    let start = wait_for_poll(&node);
    node.set_at(start + 0.3, "load 0 PID 1 100");
    node.set_at(start + 3.3, "load 0 PID 0 100");
    node.set_at(start + 4.5, "fault 0 nvmlDeviceGetSamples error:999");
    node.set_at(start + 5.5, "fault 0 nvmlDeviceGetSamples off");
    wait_for("the poll after it", || now() > start + 10.5);
    signal(monitor, SIGTERM);
    startd.output.until_ad(|ad| ad.has_status("stopped"));
    assert_near(busy_seconds(&Ad::parse_all(&startd.output.stdout()), 0), 3.0, 0.06);
}
