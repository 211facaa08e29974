//! When the GPUs are polled, what is asked of them, and when reports come.

use super::gpu::{Call, Load};
use super::node::{Node, OUTSIDER, settings};
use super::{assert_near, seconds};
use crate::core::{Event, Settings};
use crate::model::*;

/// The times at which the GPU has been read since `from`.
fn readings(node: &Node, gpu: usize, from: f64) -> Vec<f64> {
    node.gpus[gpu].read_at.iter().copied().filter(|at| *at > from).collect()
}

/// From `from` until now, the GPU has been read this often.
#[track_caller]
fn assert_pace(node: &Node, gpu: usize, from: f64, period: f64) {
    let times = readings(node, gpu, from);
    assert_near(times.len() as f64, (node.time() - from) / period, 1.0);
    assert!(times.windows(2).all(|pair| (pair[1] - pair[0] - period).abs() < 0.01), "{times:?}");
}

#[test]
fn polls_and_reports_keep_to_their_grid_even_after_a_stall() {
    let mut node = Node::with(1, Settings { may_rest: false, ..settings() });
    node.run(100.0);
    node.freeze(3.33);
    node.run_until(500.0);
    assert_pace(&node, 0, 104.0, 1.0);
    assert_near(node.polls.last().unwrap().0, 499.7, 1e-6);
    assert_eq!(node.reports.len(), 50);
    for (count, (at, _)) in node.reports.iter().enumerate().filter(|(count, _)| *count != 10) {
        assert_near(*at, 0.8 + 10.0 * count as f64, 1e-6);
    }
}

#[test]
fn the_first_report_has_figures_and_comes_within_a_second() {
    let mut node = Node::new(1);
    node.work(1.0, &[(OUTSIDER, 100, 700)]);
    let [(_, report)] = &node.reports[..] else { panic!("{:?}", node.reports) };
    assert_eq!((report.findings.status(), report.memory_mib), (Status::Ok, Some(700)));
    assert_near(report.usage, 1.0, 0.1);
}

#[test]
fn a_late_driver_is_reported_at_once() {
    let mut node = Node::new(1);
    node.driver_start = Call::Stalls;
    node.run(3.0);
    node.driver_start = Call::Works;
    node.run(1.0);
    let statuses: Vec<Status> =
        node.reports.iter().map(|(_, report)| report.findings.status()).collect();
    assert_eq!(statuses, [Status::Starting, Status::Ok]);
    assert_eq!(node.reports[1].1.usage, Some(0.0));
}

#[test]
fn a_steady_node_rests_and_still_polls_just_before_each_report() {
    let mut node = Node::new(1);
    node.work(100.0, &[(OUTSIDER, 50, 100)]);
    assert_pace(&node, 0, 15.0, 5.0);
    for (_, report) in &node.reports[1..] {
        assert_near(report.last_reading.map(UnixTime::seconds), report.time.seconds(), 0.11);
    }
    assert_near(node.reports.last().unwrap().1.usage, 0.5, 1e-6);
}

#[test]
fn a_change_ends_the_rest_for_ten_seconds() {
    let changes: [&[Load]; 4] =
        [&[(OUTSIDER, 50, 101)], &[(OUTSIDER, 70, 100)], &[(OUTSIDER + 1, 50, 100)], &[]];
    for loads in changes {
        let mut node = Node::new(1);
        node.work(31.0, &[(OUTSIDER, 50, 100)]);
        node.work(10.5, loads);
        assert_pace(&node, 0, 31.0, 1.0);
        node.run(30.0);
        assert_pace(&node, 0, 45.0, 5.0);
    }
}

#[test]
fn a_small_move_in_usage_does_not_end_the_rest() {
    let mut node = Node::new(1);
    node.work(31.0, &[(OUTSIDER, 50, 100)]);
    node.work(30.0, &[(OUTSIDER, 65, 100)]);
    assert_pace(&node, 0, 15.0, 5.0);
}

#[test]
fn there_is_no_rest_for_a_watcher_or_a_short_ring() {
    let watched = Node::with(1, Settings { may_rest: false, ..settings() });
    let mut short = Node::new(1);
    short.gpus[0].capacity = 40;
    for mut node in [watched, short] {
        node.run(60.0);
        assert_pace(&node, 0, 0.5, 1.0);
    }
}

#[test]
fn a_card_is_read_just_before_each_report_of_an_odd_interval() {
    let mut node = Node::with(1, Settings { interval: seconds(7.0), ..settings() });
    node.run(100.0);
    for (_, report) in &node.reports {
        assert_near(report.last_reading.map(UnixTime::seconds), report.time.seconds(), 0.11);
    }
}

#[test]
fn a_gpu_job_ends_the_rest_of_its_own_card_for_as_long_as_it_is_young() {
    let mut node = Node::new(2);
    node.run(31.0);
    node.start_job(1, &[0]);
    node.work(300.0, &[(1, 50, 100)]);
    assert_near(readings(&node, 0, 30.9)[0], 31.0, 0.01);
    assert_pace(&node, 0, 31.5, 1.0);
    assert_pace(&node, 1, 31.5, 5.0);
    node.run(60.0);
    assert_pace(&node, 0, 335.0, 5.0);
}

#[test]
fn an_old_job_that_works_far_from_its_average_ends_the_rest() {
    let mut node = Node::new(1);
    node.start_job(1, &[0]);
    node.work(400.0, &[(1, 0, 100)]);
    assert_pace(&node, 0, 320.0, 5.0);
    node.work(100.0, &[(1, 100, 100)]);
    assert_pace(&node, 0, 402.0, 1.0);
}

#[test]
fn cpu_jobs_do_not_end_the_rest() {
    let mut node = Node::new(1);
    node.run(20.0);
    for job in 1..30 {
        node.start_undescribed_job(job, node.now);
        node.run(1.1);
        node.describe(job, &[]);
        node.run(1.1);
        assert!(node.end_job(job).is_none());
    }
    // The first job has a poll of its own, which tells the worker to watch.
    assert_pace(&node, 0, 20.1, 5.0);
}

#[test]
fn quick_polls_are_for_the_card_of_a_new_job_and_last_five_seconds() {
    let mut node = Node::warm(2);
    node.start_job(1, &[1]);
    node.run(5.0);
    assert_pace(&node, 1, 3.1, 0.25);
    assert_pace(&node, 0, 3.1, 1.0);
    node.run(20.0);
    assert_pace(&node, 1, 8.3, 1.0);
}

#[test]
fn quick_polls_end_with_the_jobs_first_work() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.run(1.0);
    node.work(10.0, &[(1, 50, 100)]);
    assert_pace(&node, 0, 4.5, 1.0);
}

#[test]
fn a_small_ring_is_read_before_it_overflows() {
    for capacity in [2, 4, 8] {
        let mut node = Node::new(1);
        node.gpus[0].capacity = capacity;
        node.run(3.0);
        node.work(30.0, &[(OUTSIDER, 50, 100)]);
        assert_pace(&node, 0, 3.0, capacity as f64 / 12.0);
        node.work(2.0, &[]);
        assert_near(node.reported_busy(0), 15.0, 0.01);
    }
}

#[test]
fn slow_calls_are_asked_for_by_the_age_and_company_of_a_cards_jobs() {
    let mut node = Node::with(3, Settings { may_rest: false, ..settings() });
    node.run(3.0);
    [(1, 0), (2, 0), (3, 1)].into_iter().for_each(|(job, gpu)| node.start_job(job, &[gpu]));
    node.gpus[0].loads = vec![(1, 30, 100), (2, 30, 100)];
    node.gpus[1].loads = vec![(3, 30, 100)];
    node.gpus[2].loads = vec![(OUTSIDER, 30, 100), (OUTSIDER + 1, 30, 100)];
    let slow = |energy, weights: Option<f64>| SlowCalls {
        energy: seconds(energy),
        weights: weights.map(seconds),
        ..SlowCalls::default()
    };
    let ages =
        [(29, 2.0, 2.0), (32, 5.0, 5.0), (299, 5.0, 5.0), (599, 5.0, 20.0), (610, 10.0, 20.0)];
    for (age, energy, compute_and_bandwidth) in ages {
        node.run_until(3.0 + f64::from(age));
        let alone = SlowCalls {
            compute_and_bandwidth: Some(seconds(compute_and_bandwidth)),
            ..slow(energy, None)
        };
        let wanted = [(0, slow(energy, Some(0.0))), (1, alone), (2, slow(10.0, None))];
        assert_eq!(node.polls.last().unwrap().1.cards, wanted, "at {age} s");
    }
}

#[test]
fn energy_is_read_no_more_often_at_rest() {
    let mut node = Node::new(1);
    node.run(20.0);
    let (readings, counted) = std::sync::mpsc::channel();
    node.spoil_readings(move |reading| readings.send(reading.power.is_some()).unwrap());
    node.run(100.0);
    assert_eq!(counted.try_iter().filter(|has_energy| *has_energy).count(), 10);
}

#[test]
fn a_paused_monitor_has_no_worker_and_still_reports() {
    let mut node = Node::warm(1);
    node.tell(Event::Paused(true));
    node.run(30.0);
    assert!(node.workers.is_empty() && readings(&node, 0, 3.0).is_empty());
    assert_eq!((node.reports.len(), node.reports[3].1.findings.status()), (4, Status::Paused));
    node.tell(Event::Paused(false));
    node.run(1.0);
    assert_eq!(node.report().findings.status(), Status::Ok);
}

#[test]
fn stopping_takes_one_last_reading_at_once() {
    let mut node = Node::new(1);
    node.work(33.5, &[(OUTSIDER, 50, 100)]);
    node.tell(Event::Stopping);
    node.run(0.01);
    assert!(!node.core.is_reading());
    assert_near(node.reported_busy(0), 16.75, 0.2);
    node.run(20.0);
    assert_eq!(readings(&node, 0, 33.0).len(), 1);
}
