//! How the startd ends a monitor, and what that leaves behind.

use crate::condor::Condor;
use crate::harness::*;
use crate::wine::*;

/// What an empty pipe of any usual size takes at once.
const PIPE_BUF: u32 = 4096;

#[test]
fn no_worker_outlives_a_killed_monitor_not_even_a_hung_one() {
    each(["off", "hang"], |fault| {
        let node = Windows::new(&format!("gpu 0 model=tcc; fault 0 nvmlDeviceGetSamples {fault}"));
        let condor = Condor::new(&node);
        let monitor = condor.unread_monitor("-call-timeout 1h");
        wait_for("the first call", || node.calls("nvmlDeviceGetSamples") > 0);
        assert!(node.monitor_processes().len() > 1);
        condor.kill(monitor);
        wait_for("the workers to end", || node.monitor_processes().is_empty());
    });
}

/// A new process is suspended at first, and only its parent can let it go.
#[test]
fn no_worker_outlives_a_monitor_that_is_killed_while_it_starts_one() {
    let node = Windows::new("gpu 0 model=tcc; fault all nvmlInit error:9");
    let condor = Condor::new(&node);
    for round in 0..10 {
        let tries = node.calls("nvmlInit");
        // So it spends most of its time on starting workers.
        let monitor = condor.unread_monitor("-retry-min 1ms -retry-max 1ms");
        wait_for("a few tries", || node.calls("nvmlInit") > tries + 2);
        sleep(f64::from(round) * 0.004);
        condor.kill(monitor);
        wait_for("the workers to end", || node.monitor_processes().is_empty());
    }
}

/// Wine never hands over part of a write that is waiting for room, as Windows does. So what keeps
/// an ad whole there is checked too: that the pipe is never near full.
#[test]
fn a_kill_while_the_reader_has_stalled_leaves_only_whole_ads() {
    let node = Windows::new("");
    (0..8).for_each(|n| node.set_at(now() - 60.0, &format!("gpu {n} model=tcc")));
    let mut condor = Condor::new(&node);
    let monitor = condor.unread_monitor("");
    condor.until_reading_after(0.0);
    for _ in 0..3 {
        condor.tell(&condor.startd, &format!("read {monitor} 1001"));
        condor.until_reading_after(now() + 1.0);
        let waiting = condor.on("waiting", monitor);
        assert!((1..=PIPE_BUF).contains(&waiting), "the pipe holds {waiting} bytes");
    }
    condor.kill(monitor);
    let left = condor.on("waiting", monitor);
    condor.tell(&condor.startd, &format!("read {monitor} {left}"));
    condor.output.until_ad(|_| true);
    wait_for("all that it wrote", || condor.output.stdout().len() == 3003 + left as usize);
    assert!(Ad::parse_all(&condor.output.stdout()).len() > 1);
}

#[test]
fn a_stalled_reader_stops_no_sampling_and_loses_no_busy_seconds() {
    let node = Windows::new("gpu 0 model=tcc ring=600 linear=yes");
    let mut condor = Condor::new(&node);
    let monitor = condor.unread_monitor("-interval 100ms");
    condor.until_reading_after(0.0);
    condor.until_reading_after(now() + 2.0);
    let from = soon();
    node.set_at(from, &format!("load 0 {NOBODY} 0.5 100"));
    node.set_at(from + 2.0, &format!("end 0 {NOBODY}"));
    condor.until_reading_after(from + 3.0);
    assert_near(condor.metric("busy_seconds_total", &short_id(0)), 1.0, 0.02);

    condor.on("follow", monitor);
    let mut seconds = 0.0;
    condor.output.until_ad(|ad| {
        seconds += busy_seconds(std::slice::from_ref(ad), 0);
        seconds > 0.98
    });
    assert_near(seconds, 1.0, 0.02);
}

#[test]
fn a_closed_stdout_ends_it() {
    let node = Windows::new("gpu 0 model=tcc");
    let condor = Condor::new(&node);
    let monitor = condor.unread_monitor("");
    condor.until_reading_after(0.0);
    condor.on("close", monitor);
    assert_eq!(condor.on("wait", monitor), 0);
    wait_for("the workers to end", || node.monitor_processes().is_empty());
}

#[test]
fn ctrl_break_and_condor_softkill_stop_it_with_a_last_word() {
    each(["break", "softkill"], |verb| {
        let node = Windows::new("gpu 0 model=tcc ring=600 linear=yes");
        let mut condor = Condor::new(&node);
        condor.tell(&condor.startd, "desktop");
        let monitor = condor.monitor("");
        let job = condor.job("slot1_1", 0).pid();
        node.set(&format!("load 0 {job} 0.5 100"));
        condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.number("GPUsUsage") > 0.0);
        wait_for("its window", || condor.on("window", monitor) != 0);
        condor.on(verb, monitor);
        assert_eq!(condor.on("wait", monitor), 0);
        wait_for("its last status", || condor.output.stdout().contains("\"stopped\""));
    });
}

#[test]
fn the_last_ads_wait_for_a_startd_that_is_busy_with_its_shutdown() {
    let node = Windows::new("gpu 0 model=tcc ring=600 linear=yes");
    let mut condor = Condor::new(&node);
    condor.tell(&condor.startd, "desktop");
    let monitor = condor.unread_monitor("");
    let job = condor.job("slot1_1", 0).pid();
    node.set(&format!("load 0 {job} 0.5 100"));
    wait_for("its work", || condor.metric("slot_busy_seconds_total", "slot1_1") > 2.0);
    // It is full once the next ad does not fit, and a job's is long.
    wait_for("a full pipe", || {
        let waiting = condor.on("waiting", monitor);
        sleep(0.6);
        waiting > 0 && condor.on("waiting", monitor) == waiting
    });
    wait_for("its window", || condor.on("window", monitor) != 0);
    condor.on("softkill", monitor);
    sleep(0.6);
    condor.on("follow", monitor);
    assert_eq!(condor.on("wait", monitor), 0);
    wait_for("its last status", || condor.output.stdout().contains("\"stopped\""));
    condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.number("GPUsAverageUsage") > 0.0);
}

#[test]
fn a_jobs_total_and_peak_survive_a_kill() {
    let node = Windows::new("gpu 0 model=tcc; gpu 1 model=tcc ring=600 linear=yes");
    let mut condor = Condor::new(&node);
    let first = condor.monitor("");
    let job = condor.job("slot1_1", 1).pid();
    node.set(&format!("load 1 {job} 0 100"));
    condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "100");
    let from = soon();
    node.set_at(from, &format!("load 1 {job} 0.5 100"));
    node.set_at(from + 2.0, &format!("load 1 {job} 0 100"));
    condor.until_reading_after(from + 3.0);
    assert_near(condor.metric("slot_busy_seconds_total", "slot1_1"), 1.0, 0.1);
    // A new peak is saved at once, and the totals with it.
    node.set(&format!("load 1 {job} 0 9000"));
    condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "9000");
    condor.until_reading_after(now());
    condor.kill(first);

    // The driver forgets the work, so that only the state file can tell of it.
    node.set(&format!("load 1 {job} 0 100; gpu 1 ring=3"));
    let restarted = now();
    condor.on("follow", condor.unread_monitor(""));
    let ad = condor.output.until_ad(|ad| {
        ad.is_for("slot1_1") && ad.number("GPUsJobUpdated") > restarted.floor() && ad.update
    });
    assert_eq!(ad.get("GPUsMemoryUsage"), "9000");
    condor.until_reading_after(now());
    assert_near(condor.metric("slot_busy_seconds_total", "slot1_1"), 1.0, 0.1);
    assert_eq!(condor.metric("slot_memory_peak_bytes", "slot1_1"), 9000.0 * 1048576.0);
}

#[test]
fn a_second_monitor_stands_by() {
    let node = Windows::new("gpu 0 model=tcc");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    let second = condor.unread_monitor("");
    condor.output.until_logged("standing by, as GPUs_MONITOR is this startd's monitor already");
    condor.until_reading_after(now() + 2.0);
    assert_eq!(condor.on("waiting", second), 0);
}
