//! The figures that a job ends with, against what it truly did.

use super::assert_near;
use super::gpu::{Call, Load, UNLISTED, failure, uuid};
use super::node::{CHILDREN, Node, OUTSIDER, settings};
use crate::core::{Event, Settings, Tracing};
use crate::model::*;

/// Whether the figures claim to be the job's own, over its whole run.
pub fn is_own(job: &JobReport) -> bool {
    job.attribution == Attribution::Job && job.run.is_whole
}

/// The promise: the truth lies between the bounds, and a usage that is the job's own is near it.
/// The record may lack its last second, and samples are drawn, which can make it `off_by` more.
#[track_caller]
pub fn assert_true_or_not_own(job: &JobReport, truth: f64, off_by: f64) {
    let Bounds { low, high } = job.usage_bounds.unwrap();
    assert!((low - off_by..=high + off_by).contains(&truth), "{truth} is not in {job:?}");
    if is_own(job) {
        let two_seconds = truth * 2.0 / job.run.reach.as_secs_f64();
        assert_near(job.average_usage, truth, two_seconds.max(0.01) + off_by);
    }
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
fn a_job_keeps_its_figures_in_the_moment_that_it_is_found_to_hold_more_gpus() {
    let mut node = Node::warm(4);
    node.start_undescribed_job(1, node.now);
    node.work(15.3, &[(1, 90, 500)]);
    node.describe(1, &[0, 1, 2, 3]);
    for _ in 0..100 {
        node.run(0.05);
        let job = &node.report().jobs[0];
        assert_own(job, 0.9, 500);
        assert!(job.run.is_whole && job.gpus.len() == 4, "{job:?}");
    }
}

#[test]
fn an_idle_job_that_is_found_late_reads_zero_unless_its_gpu_had_unseen_work_meanwhile() {
    for (percent, usage) in [(0, Some(0.0)), (50, None)] {
        let mut node = Node::warm(1);
        let started = node.now;
        node.work(2.0, &[(UNLISTED, percent, 0)]);
        node.work(30.0, &[]);
        node.start_undescribed_job(1, started);
        node.run(6.0);
        node.describe(1, &[0]);
        node.run(10.0);
        assert_eq!(node.job(1).average_usage, usage);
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

/// Job 1 works at 10% for 40 s. For 10 s of that no monitor runs, and the loads change halfway.
fn restart_amid_a_change(before: &[Load], after: &[Load], has_weights: bool) -> JobReport {
    let mut node = Node::warm(1);
    node.spoil_readings(move |reading| {
        let weights = reading.devices[0].weights.iter_mut().filter(|_| !has_weights);
        weights.for_each(|it| it.percents = Err(failure()));
    });
    node.start_job(1, &[0]);
    before.iter().filter(|load| load.0 == 2).for_each(|_| node.start_job(2, &[0]));
    node.work(20.0, before);
    let state = serde_json::to_string(&node.core.save(node.now)).unwrap();
    node.freeze(5.0);
    before.iter().filter(|load| load.0 == 2).for_each(|_| _ = node.end_job(2));
    node.gpus[0].loads = after.to_vec();
    node.freeze(5.0);
    node.start_monitor(serde_json::from_str(&state).unwrap());
    node.run(10.0);
    node.job(1).clone()
}

#[test]
fn a_neighbour_that_leaves_during_a_restart_takes_only_its_own_work_with_it() {
    for neighbour in [2, OUTSIDER] {
        let loads = [(1, 10, 500), (neighbour, 80, 900)];
        assert_own(&restart_amid_a_change(&loads, &loads[..1], true), 0.1, 500);
        let job = restart_amid_a_change(&loads, &loads[..1], false);
        assert_eq!(job.attribution, Attribution::Device);
        assert_true_or_not_own(&job, 0.1, 0.0);
    }
}

#[test]
fn a_lone_job_that_moves_to_its_next_process_during_a_restart_keeps_its_own_figures() {
    for has_weights in [true, false] {
        let job = restart_amid_a_change(&[(1, 10, 500)], &[(CHILDREN, 10, 700)], has_weights);
        assert_own(&job, 0.1, 700);
    }
}

#[test]
fn time_that_nobody_read_raises_the_high_bound() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(100.0, &[(1, 1, 500)]);
    node.gpus[0].calls = Call::Fails;
    node.work(26.0, &[(1, 100, 500)]);
    node.gpus[0].calls = Call::Works;
    node.work(174.0, &[(1, 1, 500)]);
    assert!(!is_own(node.job(1)));
    assert_true_or_not_own(node.job(1), (26.0 + 2.74) / 300.0, 0.001);
    // In a long run the same hole is too small to matter.
    node.run(3000.0);
    assert!(is_own(node.job(1)));
    assert_true_or_not_own(node.job(1), (26.0 + 32.74) / 3300.0, 0.001);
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
