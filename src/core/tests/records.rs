//! The figures that a job ends with, against what it truly did.

use super::gpu::{UNLISTED, uuid};
use super::node::{Node, OUTSIDER, instant, settings};
use super::{assert_near, seconds};
use crate::core::{Event, Saved, Settings, Tracing};
use crate::model::*;

/// Whether the figures claim to be the job's own, over its whole run.
pub fn is_own(job: &JobReport) -> bool {
    job.attribution == Attribution::Job && job.run.is_whole
}

#[track_caller]
fn assert_own(job: &JobReport, usage: f64, mib: u64) {
    assert!(is_own(job), "{job:?}");
    assert_near(job.average_usage, usage, if usage == 0.0 { 0.0 } else { 0.01 });
    assert_eq!(job.memory_mib, Some(mib));
}

#[test]
fn unlisted_work_before_a_job_does_not_cost_it_its_idle_start() {
    let mut node = Node::warm(1);
    node.work(5.0, &[(UNLISTED, 100, 0)]);
    node.work(10.0, &[]);
    node.start_job(1, &[0]);
    node.run(25.0);
    node.work(25.0, &[(1, 100, 500)]);
    assert_own(node.job(1), 0.5, 500);
}

#[test]
fn energy_is_within_two_percent_at_any_end_from_five_minutes_on() {
    for delay in [0.0, 0.65, 1.9, 2.5, 3.75] {
        let mut node = Node::warm(1);
        node.gpus[0].busy_watts = 500.0;
        node.run(20.0 + delay);
        node.start_job(1, &[0]);
        node.work(300.0, &[(1, 100, 500)]);
        for quarters in 1200..2800 {
            let truth = 500.0 * f64::from(quarters) / 4.0;
            assert_near(node.job(1).energy_joules, truth, 0.02 * truth);
            node.run(0.25);
        }
    }
}

#[test]
fn memory_that_climbs_late_in_a_run_is_followed_to_its_peak() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(305.0, &[(1, 80, 2000)]);
    for step in 1..=26 {
        node.work(3.0, &[(1, 80, (2000.0 * 1.15_f64.powi(step)) as u64)]);
    }
    assert_own(&node.end_job(1).unwrap(), 0.8, 75_713);
}

#[test]
fn a_run_during_a_pause_has_no_figures_and_none_of_the_run_before() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(20.0, &[(1, 90, 500)]);
    assert_own(&node.end_job(1).unwrap(), 0.9, 500);
    node.tell(Event::Paused(true));
    node.run(1.0);
    node.start_job(1, &[0]);
    node.work(20.0, &[(1, 10, 100)]);
    let job = node.end_job(1).unwrap();
    assert_eq!((job.average_usage, job.memory_mib, job.energy_joules), (None, None, None));
}

#[test]
fn a_run_that_was_largely_unread_does_not_pass_for_the_whole() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(20.0, &[(1, 10, 500)]);
    node.tell(Event::Paused(true));
    node.work(60.0, &[(1, 100, 9000)]);
    assert!(!node.job(1).run.is_whole);
    node.tell(Event::Paused(false));
    node.run(20.0);
    assert!(!node.job(1).run.is_whole);
}

#[test]
fn a_job_that_never_opens_its_gpu_reads_zero_whatever_happens_around_it() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.work(10.0, &[(1, 100, 9000)]);
    node.end_job(1);
    node.run(0.05);
    node.start_job(2, &[0]);
    node.gpus[1].loads = vec![(UNLISTED, 100, 4000)];
    for loads in [&[][..], &[(OUTSIDER, 100, 700)], &[]] {
        for _ in 0..120 {
            node.work(1.0, loads);
            assert_own(node.job(2), 0.0, 0);
            assert_eq!(node.job(2).energy_joules, Some(0.0));
        }
    }
}

#[test]
fn the_last_work_of_a_process_that_no_poll_saw_is_not_the_next_jobs() {
    for hundredths in 0..17 {
        let mut node = Node::new(1);
        node.run(30.8 + f64::from(hundredths) / 100.0);
        node.work(0.4, &[(OUTSIDER, 100, 9000)]);
        node.work(0.05, &[]);
        node.start_job(1, &[0]);
        node.run(3.0);
        assert_own(node.job(1), 0.0, 0);
    }
}

#[test]
fn under_hidepid_a_job_gets_its_gpus_figures_over_its_own_run_only() {
    let mut node =
        Node::with(2, Settings { tracing: Tracing::Impossible("hidepid"), ..settings() });
    node.gpus[1].loads = vec![(OUTSIDER, 100, 30_000)];
    node.work(60.0, &[(OUTSIDER + 1, 100, 9000)]);
    node.work(0.5, &[]);
    node.start_undescribed_job(1, node.now);
    node.work(2.0, &[(1, 30, 500)]);
    node.describe(1, &[0]);
    node.run(28.0);
    let job = node.end_job(1).unwrap();
    assert_eq!((job.attribution, job.run.is_whole), (Attribution::Device, true));
    assert_eq!((job.memory_mib, job.gpus), (Some(500), vec![uuid(0)]));
    assert_near(job.average_usage, 0.3, 0.01);
}

#[test]
fn in_a_container_a_job_gets_its_gpus_figures_and_no_zeros() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(30.0, &[(UNLISTED, 60, 500)]);
    let job = node.job(1);
    assert_eq!((job.attribution, job.memory_mib), (Attribution::Device, Some(500)));
    assert_near(job.average_usage, 0.6, 0.01);
}

#[test]
fn a_poachers_work_is_its_own_and_not_that_of_the_gpus_holder() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.start_job(2, &[1]);
    node.start_job(3, &[]);
    node.run(50.0);
    node.work(50.0, &[(1, 20, 100), (2, 50, 2000), (3, 30, 3000)]);
    assert_own(node.job(1), 0.1, 100);
    assert_own(node.job(2), 0.25, 2000);
    assert_own(node.job(3), 0.15, 3000);
}

#[test]
fn a_poacher_never_reads_above_the_number_of_gpus_that_it_holds() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.gpus[1].loads = vec![(1, 90, 100)];
    node.work(50.0, &[(1, 80, 100)]);
    assert_eq!((node.job(1).attribution, &node.job(1).gpus), (Attribution::Device, &vec![uuid(0)]));
    assert_near(node.job(1).average_usage, 0.8, 0.01);
}

#[test]
fn a_job_on_several_gpus_has_their_sum_and_their_highest_peak() {
    let mut node = Node::warm(3);
    node.start_undescribed_job(1, node.now);
    node.describe_by_names(1, vec![uuid(0).to_string(), "CUDA1".into(), uuid(2).short().into()]);
    node.gpus[1].loads = vec![(1, 90, 700)];
    node.work(50.0, &[(1, 80, 100)]);
    assert_own(node.job(1), 1.7, 700);
    assert_eq!(node.job(1).gpus.len(), 3);
}

#[test]
fn ids_that_match_no_device_give_no_zeros_but_the_jobs_processes_count() {
    let mut node = Node::warm(1);
    node.start_undescribed_job(1, node.now);
    node.describe_by_names(1, vec!["GPU-ffffffff".into()]);
    node.run(30.0);
    assert_eq!((node.job(1).average_usage, node.job(1).memory_mib), (None, None));
    node.work(30.0, &[(1, 100, 500)]);
    assert_own(node.job(1), 0.5, 500);
}

#[test]
fn a_job_that_is_described_late_or_never_is_measured_from_its_start() {
    for described in [true, false] {
        let mut node = Node::new(2);
        node.gpus[1].loads = vec![(OUTSIDER, 100, 4000)];
        node.run(32.0);
        node.start_undescribed_job(1, node.now);
        node.run(10.0);
        if described {
            node.describe(1, &[0]);
        }
        node.run(40.0);
        node.work(50.0, &[(1, 100, 500)]);
        assert_own(node.job(1), 0.5, 500);
    }
}

#[test]
fn totals_and_peaks_outlive_the_monitor() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.start_job(2, &[1]);
    node.work(12.0, &[(1, 10, 12_000)]);
    node.work(1.0, &[(1, 10, 500)]);
    node.restart(0.2);
    node.run(6.8);
    node.work(60.0, &[(1, 100, 9000)]);
    assert_own(node.job(1), 0.775, 12_000);
    assert_own(node.job(2), 0.0, 0);
    // 20 s at 70 W and 60 s at 250 W, less the two seconds that energy may trail by.
    assert_near(node.job(1).energy_joules, 16_400.0, 700.0);
}

#[test]
fn saved_totals_do_not_pass_to_a_later_job_with_the_same_starter_pid() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(30.0, &[(1, 100, 9000)]);
    let saved = node.core.save(node.now);
    node.end_job(1);
    node.start_monitor(saved);
    node.run(2.0);
    node.start_job(1, &[0]);
    node.work(30.0, &[(1, 20, 100)]);
    assert_own(node.job(1), 0.2, 100);
}

#[test]
fn a_restart_loses_no_work_no_energy_and_no_zeros() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.start_job(2, &[1]);
    node.work(20.0, &[(1, 0, 500)]);
    node.gpus[0].loads = vec![(1, 100, 500)];
    node.restart(10.0);
    node.work(20.0, &[(1, 0, 500)]);
    assert_own(node.job(1), 0.2, 500);
    assert_near(node.job(1).energy_joules, 50.0 * 50.0 + 10.0 * 200.0, 300.0);
    assert_own(node.job(2), 0.0, 0);
    // The device's own total could count that time twice, so it begins with the new monitor.
    assert_near(node.report().gpus[0].busy_seconds_total, 0.0, 0.17);
}

#[test]
fn the_work_of_a_neighbour_that_left_during_a_restart_is_not_a_jobs_own() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(20.0, &[(1, 10, 500), (OUTSIDER, 80, 500)]);
    let state = node.core.save(node.now);
    node.freeze(8.0);
    node.gpus[0].loads = vec![(1, 10, 500)];
    node.freeze(2.0);
    node.start_monitor(state);
    node.run(10.0);
    assert_eq!(node.job(1).attribution, Attribution::Device);
}

#[test]
fn no_work_seen_around_a_gap_is_no_zero() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(500.0, &[(1, 0, 500)]);
    node.restart(30.0);
    node.run(100.0);
    assert_eq!((node.job(1).average_usage, node.job(1).memory_mib), (None, Some(500)));
}

#[test]
fn a_short_run_that_ends_in_a_hang_is_not_whole() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(22.0, &[(1, 50, 500)]);
    node.suspend(9.0);
    assert!(!node.core.jobs(node.now)[0].run.is_whole);
}

#[test]
fn a_late_burst_on_a_shared_gpu_is_in_the_record_within_a_poll() {
    for age in [66.0, 67.0, 68.0, 401.0, 403.0] {
        let mut node = Node::warm(1);
        node.start_job(1, &[0]);
        node.start_job(2, &[0]);
        node.work(age, &[(1, 0, 500), (2, 90, 500)]);
        node.work(3.0, &[(1, 40, 500), (2, 50, 500)]);
        assert_near(node.job(1).busy_seconds, 1.0, 0.3);
    }
}

fn first_releases_accounts() -> serde_json::Value {
    let text = include_str!("../../../tests/fixtures/state-v1.json");
    serde_json::from_str::<serde_json::Value>(text).unwrap()["accounts"].take()
}

#[test]
fn the_first_releases_state_file_opens_whole() {
    let accounts = first_releases_accounts();
    let saved: Saved = serde_json::from_value(accounts.clone()).unwrap();
    let mut again = serde_json::to_value(&saved).unwrap();
    let share = &mut again["jobs"][0][1]["shares"][uuid(0).as_str()];
    let added = ["more", "course", "fullness"];
    share.as_object_mut().unwrap().retain(|name, _| !added.contains(&name.as_str()));
    let card = again["cards"][uuid(0).as_str()].as_object_mut().unwrap();
    card.retain(|name, _| !["read_at", "pids", "energy"].contains(&name.as_str()));
    assert_eq!(again, accounts);

    let mut node = Node::new(1);
    node.start_undescribed_job(2000, BootTime::BOOT + seconds(60.0));
    node.describe(2000, &[0]);
    node.start_monitor(saved);
    node.work(100.0, &[(2000, 100, 500)]);
    let job = node.job(2000);
    assert_eq!(job.memory_mib, Some(12_345));
    // The ring adds 12 busy seconds from before this monitor.
    assert_near(job.average_usage, 1012.0 / 3712.0, 0.001);
    assert_near(job.energy_joules, 385_000.0, 2600.0);
    // That release kept no timeline and no compute, and the rest is too short to stand for the run.
    let parts = job.timeline_usage.as_ref().unwrap();
    assert_eq!((&parts[..21], parts[23], job.compute_usage), (&[None; 21][..], Some(1.0), None));
    let gpu = &node.report().gpus[0];
    assert_eq!((gpu.name.as_str(), gpu.cuda_ordinal), ("NVIDIA H100", Some(0)));
}

#[test]
fn the_first_releases_watches_give_a_job_its_idle_start() {
    // That release watched the GPU until now, and saw nothing of a job that began 60 s ago.
    let mut accounts = first_releases_accounts();
    accounts["watches"][uuid(0).as_str()] = serde_json::json!([instant(-500.0), instant(0.0)]);
    let mut node = Node::new(1);
    node.start_undescribed_job(1, instant(-60.0));
    node.describe(1, &[0]);
    node.start_monitor(serde_json::from_value(accounts).unwrap());
    node.work(40.0, &[(1, 100, 500)]);
    assert_own(node.job(1), 0.4, 500);
}
