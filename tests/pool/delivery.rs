//! The starter's `.update.ad`: what the monitor does to it, and when it leaves it alone.

use crate::pool::{Builder, Delivery, PATIENCE, Pool, User, Version};
use crate::work::*;
use std::collections::BTreeSet;

const FIGURES: [&str; 5] =
    ["GPUsAverageUsage", "GPUsUsage", "RecentGPUsUsage", "GPUsMemoryUsage", "GPUsEnergyUsage"];
/// How far the file may outgrow what the startd wrote.
const ROOM: usize = 8192;

fn name(line: &str) -> &str {
    line.split('=').next().unwrap_or_default().trim()
}

/// The file of the only running job.
fn update_file(pool: &Pool) -> String {
    pool.wait_for("the job's .update.ad", PATIENCE, || pool.update_files().pop())
}

#[test]
fn the_file_stays_bounded_and_keeps_the_startds_lines() {
    let pool = ours("gpu 0").default_intervals().start();
    // New figures each second for long enough to fill the room.
    let script = "gpu 0 0.5 1000; hold 15; mark settled
        for step in $(seq 110); do gpu 0 0.5 $((1000 + step)); hold 1; done; mark done; hold 3";
    let job = pool.submit(script, "");
    pool.wait_for_mark("settled");
    wait_in_startd(&pool, "slot1_1", r#"GPUsJobDelivery == "file" && GPUsMemoryUsage >= 1000"#);

    let path = update_file(&pool);
    let names =
        |text: &str| text.lines().map(|line| name(line).to_owned()).collect::<BTreeSet<_>>();
    let from_startd = pool.wait_for("the startd's lines", PATIENCE, || {
        let text = pool.read(&path);
        // What is below the marker is the monitor's, and goes whenever the startd writes anew.
        let above_marker = text.split("# condor_gpu_monitor").next().unwrap_or_default();
        Some(names(above_marker)).filter(|names| names.contains("AssignedGPUs"))
    });
    let mut peaks = BTreeSet::new();
    pool.wait_until("the job's last step", 2 * PATIENCE, || {
        let text = pool.read(&path);
        let lost: Vec<_> = from_startd.difference(&names(&text)).cloned().collect();
        assert!(lost.is_empty(), "the file has lost {lost:?}");
        // The startd writes each name once.
        let mut seen = BTreeSet::new();
        let repeats = text.lines().filter(|line| !seen.insert(name(line)));
        let repeats: Vec<_> = repeats.collect();
        assert!(repeats.iter().map(|line| line.len() + 1).sum::<usize>() <= ROOM, "{text}");
        peaks.extend(text.lines().rfind(|line| name(line) == "GPUsMemoryUsage").map(String::from));
        !pool.read("/pool/marks/done").is_empty()
    });
    assert!(peaks.len() > 70, "the file showed only {} of 110 peaks", peaks.len());
    assert_eq!(pool.wait_finished(job, PATIENCE).get("GPUsMemoryUsage"), "1110");
}

/// The job's peak comes after `command`, which the monitor's user runs on the file `$file`.
fn falls_back_to_ads_after(command: &str) -> Pool {
    let pool = ours("gpu 0").default_intervals().start();
    let script = "gpu 0 0.5 1000; hold 25; gpu 0 0.5 5000; hold 15";
    let work = Work::submit(&pool, script, "", 20.0, 5000);
    wait_in_startd(&pool, "slot1_1", r#"GPUsJobDelivery == "file""#);
    pool.sh(User::Condor, &format!("file={}; {command}", update_file(&pool)));
    wait_in_startd(&pool, "slot1_1", r#"GPUsJobDelivery == "ad""#);
    work.assert_own_figures(&pool);
    pool
}

#[test]
fn a_link_in_place_of_the_file_is_not_followed() {
    let pool = falls_back_to_ads_after(
        "echo 'Untouched = true' >/pool/marks/other
         ln -s /pool/marks/other $file.link && mv -T $file.link $file",
    );
    assert_eq!(pool.read("/pool/marks/other"), "Untouched = true\n");
}

#[test]
fn a_file_that_cannot_be_written_means_ads() {
    falls_back_to_ads_after("cp $file $file.new && chmod 444 $file.new && mv $file.new $file");
}

#[test]
fn another_startds_closed_execute_folder_is_no_obstacle() {
    let pool = ours("gpu 0").config("SECOND.EXECUTE = /root/execute").default_intervals().start();
    pool.submit("gpu 0 0.5 1000; hold 100", "");
    wait_in_startd(&pool, "slot1_1", r#"GPUsJobDelivery == "file""#);
}

#[test]
fn with_delivery_ad_the_file_is_left_to_the_startd() {
    let pool = with_arguments(ours("gpu 0"), "-delivery ad").default_intervals().start();
    let work = Work::submit(&pool, "gpu 0 0.5 2000; hold 30; mark late; hold 10", "", 20.0, 2000);
    wait_for_slot(&pool, "slot1_1", r#"GPUsJobDelivery == "ad" && GPUsMemoryUsage == 2000"#);
    let path = update_file(&pool);
    pool.wait_until("most of the job", PATIENCE, || {
        let text = pool.read(&path);
        for figure in FIGURES {
            assert!(text.lines().filter(|line| name(line) == figure).count() <= 1, "{text}");
        }
        !pool.read("/pool/marks/late").is_empty()
    });
    work.assert_own_figures(&pool);
}

/// No ad could get these figures to jobs so short.
fn a_personal_pool_delivers_by_file(pool: Builder) {
    let pool = pool.personal().default_intervals().start();
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let (short, idle) = (Work::steady(&pool, 0.8, 7000, 4, ""), pool.submit("hold 4", ""));
    let outcome = short.outcome(&pool);
    assert_near(outcome.usage, outcome.true_usage, 2.0 * 0.8 / 4.0);
    assert_eq!(outcome.peak, Some(7000.0));
    assert_eq!(figures(&pool.wait_finished(idle, PATIENCE)), ZEROS);

    pool.submit("gpu 0 0.5 100; hold 200", "");
    pool.wait_until("a job's ad", PATIENCE, || {
        let ways =
            ["slot1_1", "slot1_2"].map(|slot| pool.slot_in_startd(slot).get("GPUsJobDelivery"));
        ways.contains(&"file".to_owned())
    });
}

#[test]
fn a_personal_pool_needs_no_nested_folder() {
    a_personal_pool_delivers_by_file(ours("gpu 0").delivery(Delivery::Ad));
}

#[test]
fn nor_does_one_of_htcondor_23_9() {
    a_personal_pool_delivers_by_file(ours("gpu 0").version(Version::V23_9));
}
