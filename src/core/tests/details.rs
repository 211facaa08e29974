//! A job's figures for each GPU and over time, and how full it kept its GPUs.

use super::gpu::uuid;
use super::node::*;
use super::{assert_near, seeded};
use crate::core::Settings;
use proptest::prelude::*;

#[track_caller]
fn assert_list(list: &Option<Vec<Option<f64>>>, truth: &[f64], within: f64) {
    let list = list.as_ref().expect("no list");
    assert_eq!(list.len(), truth.len(), "{list:?}");
    let is_near =
        |(it, truth): (&Option<f64>, &f64)| it.is_some_and(|it| (it - truth).abs() <= within);
    assert!(list.iter().zip(truth).all(is_near), "{list:?} is not {truth:?}");
}

#[test]
fn each_gpu_that_a_job_holds_has_an_average_in_the_order_of_its_slot() {
    let mut node = Node::warm(4);
    node.start_job(1, &[2, 0, 2, 1]);
    node.gpus[1].loads = vec![(1, 30, 100)];
    node.gpus[2].loads = vec![(1, 90, 9000)];
    node.run(100.0);
    let job = node.job(1);
    assert_list(&job.per_device_usage, &[0.9, 0.0, 0.3], 0.01);
    assert_eq!(job.held_gpus, Some([2, 0, 1].map(uuid).to_vec()));
    assert_eq!((&job.unheld_gpus, job.memory_total_mib), (&Some(vec![]), Some(81_920)));
    assert_near(job.compute_usage, 1.2, 0.01);

    node.gpus[3].loads = vec![(1, 10, 100)];
    node.run(5.0);
    assert_eq!(node.job(1).unheld_gpus, Some(vec![uuid(3)]));
    assert_list(&node.job(1).per_device_usage, &[0.9, 0.0, 0.3], 0.01);
}

#[test]
fn a_job_whose_gpus_are_not_known_has_no_list_of_them() {
    let mut node = Node::warm(2);
    node.start_undescribed_job(1, node.now);
    node.work(20.0, &[(1, 50, 100)]);
    let job = node.job(1);
    assert_eq!((&job.per_device_usage, &job.held_gpus, &job.unheld_gpus), (&None, &None, &None));
    assert_near(job.compute_usage, 0.5, 0.01);
}

#[test]
fn the_timeline_has_24_equal_parts_however_long_the_run() {
    for half in [24.0, 600.0, 7200.0] {
        let mut node = Node::warm(1);
        node.start_job(1, &[0]);
        node.work(half, &[(1, 0, 100)]);
        node.work(half, &[(1, 80, 100)]);
        let parts = node.job(1).timeline_usage.clone().unwrap();
        assert_eq!(parts.len(), 24);
        assert_list(&Some(parts[..11].to_vec()), &[0.0; 11], 0.001);
        assert_list(&Some(parts[11..13].to_vec()), &[0.0, 0.8], 0.3);
        assert_list(&Some(parts[13..].to_vec()), &[0.8; 11], 0.01);
    }
}

#[test]
fn a_short_run_has_a_part_for_each_second() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(6.0, &[(1, 50, 100)]);
    assert_list(&node.job(1).timeline_usage, &[0.5; 5], 0.1);
}

#[test]
fn parts_that_were_not_read_are_unknown_and_a_restart_keeps_the_rest() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(100.0, &[(1, 20, 100)]);
    node.restart(60.0);
    node.work(80.0, &[(1, 70, 100)]);
    let parts = node.job(1).timeline_usage.clone().unwrap();
    assert_list(&Some(parts[..10].to_vec()), &[0.2; 10], 0.01);
    assert_eq!(parts[11..14], [None; 3]);
    assert_list(&Some(parts[17..].to_vec()), &[0.7; 7], 0.01);
    assert_near(node.job(1).compute_usage, (20.0 + 56.0) / 180.0, 0.02);

    node.gpus[0].calls = super::gpu::Call::Fails;
    node.run(240.0);
    assert_eq!(node.job(1).timeline_usage.as_ref().unwrap()[13..], [None; 11]);
}

#[test]
fn a_kernel_of_one_thread_is_busy_but_fills_nothing() {
    let mut node = Node::warm(1);
    node.gpus[0].fills.insert(1, 0.01);
    node.start_job(1, &[0]);
    node.work(40.0, &[(1, 100, 100)]);
    assert_near(node.job(1).average_usage, 1.0, 0.01);
    assert_near(node.job(1).compute_usage, 0.01, 0.001);
    assert_near(node.job(1).bandwidth_usage, 0.005, 0.001);
}

#[test]
fn a_job_that_is_never_or_hardly_alone_has_no_compute_or_bandwidth() {
    for (neighbour, head_start) in [(2, 0.0), (2, 10.0), (OUTSIDER, 0.0), (UNKNOWN, 0.0)] {
        let mut node = Node::warm(1);
        node.start_job(1, &[0]);
        node.work(head_start, &[(1, 20, 100)]);
        if neighbour == 2 {
            node.start_job(2, &[0]);
        }
        node.work(60.0, &[(1, 20, 100), (neighbour, 60, 100)]);
        let job = node.job(1);
        assert_eq!((job.compute_usage, job.bandwidth_usage), (None, None), "beside {neighbour}");
    }
}

#[test]
fn an_idle_start_alone_does_not_stand_for_work_done_in_company() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(60.0, &[(1, 0, 100)]);
    node.start_job(2, &[0]);
    node.work(40.0, &[(1, 50, 100), (2, 50, 100)]);
    assert_eq!(node.job(1).compute_usage, None);
}

#[test]
fn sensors_are_asked_for_once_a_report_and_only_if_they_are_shown() {
    for (shows_sensors, may_rest) in [(false, true), (true, true), (true, false)] {
        let mut node = Node::with(1, Settings { shows_sensors, may_rest, ..settings() });
        node.run(100.0);
        let slow = || node.polls.iter().map(|(_, request)| request.cards[0].1);
        let wanted = if shows_sensors { node.reports.len() } else { 0 };
        assert_eq!(slow().filter(|slow| slow.sensors).count(), wanted);
        assert_eq!(slow().any(|slow| slow.compute_and_bandwidth.is_some()), shows_sensors);
        let mut later = node.reports.iter().skip(1).map(|(_, report)| &report.gpus[0]);
        assert!(later.all(|gpu| gpu.compute_usage.is_some() == shows_sensors));
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_timeline_and_the_list_agree_with_the_average(
        phases in prop::collection::vec((5.0..300.0, 0..=100_u32, 0..=100_u32), 1..6),
    ) {
        let mut node = Node::warm(2);
        node.start_job(1, &[0, 1]);
        for (length, first, second) in phases {
            node.gpus[1].loads = vec![(1, second, 100)];
            node.work(length, &[(1, first, 100)]);
        }
        let job = node.job(1);
        let sum = |list: &Option<Vec<Option<f64>>>| list.iter().flatten().copied().sum::<Option<f64>>();
        let (average, parts) = (job.average_usage.unwrap(), job.timeline_usage.as_ref().unwrap().len());
        assert_near(sum(&job.per_device_usage), average, 1e-9);
        assert_near(sum(&job.timeline_usage).map(|sum| sum / parts as f64), average, 0.02);
    }

    /// The job fills a tenth of what its neighbours do, so a trace of their work would show.
    #[test]
    fn no_neighbours_work_gets_into_a_jobs_compute(
        phases in prop::collection::vec((0.5..90.0, prop::sample::select(vec![0, 0, 2, OUTSIDER, UNKNOWN])), 1..6),
    ) {
        let mut node = Node::warm(1);
        node.gpus[0].fills.insert(1, 0.1);
        node.start_job(3, &[0]);
        node.work(7.3, &[(3, 100, 100)]);
        node.end_job(3);
        node.start_job(1, &[0]);
        for (length, neighbour) in phases {
            if neighbour == 2 {
                node.start_job(2, &[0]);
            }
            node.work(length, &[(1, 30, 100), (neighbour, 70, 100)][..if neighbour == 0 { 1 } else { 2 }]);
            if neighbour == 2 {
                node.end_job(2);
            }
        }
        if let Some(compute) = node.job(1).compute_usage {
            assert_near(compute, 0.03, 0.005);
        }
    }
}
