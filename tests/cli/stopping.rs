//! What becomes of running jobs' records when the monitor is stopped.

use crate::harness::*;

/// Returns the monitor, and a job in its fourth second that idles with 500 MiB on GPU 0.
fn idle_job(node: &Node, startd: &mut Startd) -> (u32, Job) {
    let monitor = startd.monitor("-pause-file pause");
    startd.output.until_ad(|ad| ad.has_status("ok"));
    let job = startd.gpu_job("slot1_1", 0);
    node.set(&format!("load 0 {} 0 500", job.pid));
    startd.output.until_ad(|ad| ad.is_for("slot1_1"));
    job.until_figure("GPUsUsage", "0.000");
    (monitor, job)
}

/// Has the startd stop the monitor. Returns the successor once it has delivered a peak of 9000 MiB.
fn hand_over(node: &Node, startd: &mut Startd, monitor: u32, job: &Job) -> u32 {
    startd.stop_monitor(monitor);
    startd.output.until_ad(|ad| ad.has_status("stopped"));
    let busy_from = now();
    node.set_at(busy_from, &format!("load 0 {} 1 9000", job.pid));
    job.until_figure("GPUsMemoryUsage", "9000");
    sleep(busy_from + 3.0 - now());
    job.assert_usage("GPUsUsage", 1.0, busy_from);
    let successors = startd.successors();
    assert_eq!(successors.len(), 1, "{successors:?}");
    successors[0]
}

#[track_caller]
fn until_ended(pids: &[u32]) {
    wait_for("the successor and its workers to end", || !pids.iter().any(|&pid| is_alive(pid)));
}

fn with_workers(pid: u32) -> Vec<u32> {
    [vec![pid], children(pid)].concat()
}

#[test]
fn a_successor_keeps_the_records_true_and_ends_with_the_last_job() {
    let node = Node::new("gpu 0; gpu 1");
    let mut startd = Startd::new(&node);
    let (monitor, job) = idle_job(&node, &mut startd);
    let last = startd.gpu_job("slot1_2", 1);
    node.set(&format!("load 1 {} 0.5 200", last.pid));
    last.until_figure("GPUsMemoryUsage", "200");
    let processes = with_workers(hand_over(&node, &mut startd, monitor, &job));

    node.set(&format!("end 0 {}", job.pid));
    startd.end_job(job.pid);
    node.set_at(now() + 1.0, &format!("load 1 {} 0.5 3000", last.pid));
    last.until_figure("GPUsMemoryUsage", "3000");
    startd.end_job(last.pid);
    until_ended(&processes);
}

#[test]
fn a_successor_ends_with_the_startd_and_leaves_no_usage_that_passes_for_the_whole() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let (monitor, job) = idle_job(&node, &mut startd);
    let processes = with_workers(hand_over(&node, &mut startd, monitor, &job));
    signal(startd.output.pid(), SIGKILL);
    until_ended(&processes);
    end(job.pid);
    assert!(job.usage_lasts() < 4.1 && job.figure("GPUsMemoryUsage") == "9000", "{}", job.file());
}

#[test]
fn a_successor_stays_behind_if_sigkill_follows_during_a_slow_call() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let (monitor, job) = idle_job(&node, &mut startd);
    node.set("fault 0 nvmlDeviceGetSamples slow:0.4");
    startd.stop_and_kill_monitor(monitor);
    node.set(&format!("load 0 {} 1 9000", job.pid));
    job.until_figure("GPUsMemoryUsage", "9000");
    let successors = startd.successors();
    startd.end_job(job.pid);
    until_ended(&successors);
}

#[test]
fn a_successor_honours_the_pause_file_and_gives_way_to_the_next_monitor() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let (monitor, job) = idle_job(&node, &mut startd);
    let successor = hand_over(&node, &mut startd, monitor, &job);
    node.set(&format!("load 0 {} 1 100", job.pid));
    fs::write(node.path("pause"), "").unwrap();
    wait_for("its workers to end", || children(successor).is_empty());
    assert!(is_alive(successor));

    startd.monitor("");
    until_ended(&[successor]);
    let ad = startd.output.until_ad(|ad| ad.is_for("slot1_1"));
    assert_eq!(ad.get("GPUsMemoryUsage"), "9000");
}

#[test]
fn stopped_by_hand_it_leaves_nothing_behind_and_no_usage_that_passes_for_the_whole() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let (monitor, job) = idle_job(&node, &mut startd);
    node.set(&format!("load 0 {} 1 500", job.pid));
    wait_for("a usage", || job.figure("GPUsUsage").parse().is_ok_and(|usage: f64| usage > 0.1));
    let workers = children(monitor);
    end(monitor);
    assert_eq!(startd.successors(), [0; 0]);
    until_ended(&workers);
    assert!(job.usage_lasts() < 4.1 && job.figure("GPUsMemoryUsage") == "500", "{}", job.file());
    startd.output.until_ad(|ad| ad.has_status("stopped"));
}

#[test]
fn nothing_stays_behind_where_no_job_gets_its_figures_by_file() {
    each([("", false), ("-delivery ad", true)], |(arguments, has_job)| {
        let node = Node::new("gpu 0");
        let mut startd = Startd::new(&node);
        let monitor = startd.monitor(arguments);
        startd.output.until_ad(|ad| ad.has_status("ok"));
        if has_job {
            node.set(&format!("load 0 {} 0.5 500", startd.gpu_job("slot1_1", 0).pid));
            startd.output.until_ad(|ad| ad.is_for("slot1_1") && ad.number("GPUsUsage") > 0.0);
        }
        startd.stop_monitor(monitor);
        assert_eq!(startd.successors(), [0; 0]);
    });
}
