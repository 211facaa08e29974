//! Failed calls, restarts and devices that go missing. None may turn a doubt into a certainty.

use super::gpu::{Call, UNLISTED, failure};
use super::node::{Node, OUTSIDER, STRAY};
use super::records::{assert_true_or_not_own, is_own};
use super::whose::{assert_own, assert_peak_in_doubt, node_with_jobs};
use crate::model::*;
use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Gap {
    Restart,
    Freeze,
    Calls,
    List,
    Memory,
    Device,
}

const GAPS: [Gap; 6] = [Gap::Restart, Gap::Freeze, Gap::Calls, Gap::List, Gap::Memory, Gap::Device];

fn pass(node: &mut Node, gap: Gap, time: f64) {
    let lasts = Rc::new(Cell::new(true));
    let is_on = lasts.clone();
    node.spoil_readings(move |reading| match gap {
        Gap::Memory if is_on.get() => {
            let device = &mut reading.devices[0];
            let looks = device.earlier_looks.iter_mut().chain([&mut device.look]);
            looks.for_each(|look| look.memory = Err(failure()));
        }
        Gap::Device if is_on.get() => reading.devices.clear(),
        _ => {}
    });
    node.gpus[0].list_fails = gap == Gap::List;
    node.gpus[0].calls = if gap == Gap::Calls { Call::Fails } else { Call::Works };
    match gap {
        Gap::Restart => node.restart(time),
        Gap::Freeze => node.freeze(time),
        _ => node.run(time),
    }
    (node.gpus[0].list_fails, node.gpus[0].calls) = (false, Call::Works);
    lasts.set(false);
}

fn each_gap(test: impl Fn(Gap, f64)) {
    for (gap, time) in GAPS.into_iter().flat_map(|gap| [(gap, 1.5), (gap, 35.0), (gap, 200.0)]) {
        println!("{gap:?} of {time} s");
        test(gap, time);
    }
}

#[track_caller]
fn assert_no_peak_but(job: &JobReport, mib: u64) {
    assert_eq!(job.least_memory_mib(), Some(mib), "{job:?}");
    assert!(job.attribution == Attribution::Device || job.memory_mib.is_none_or(|it| it == mib));
}

#[test]
fn memory_that_is_left_behind_in_a_gap_is_not_the_jobs() {
    each_gap(|gap, time| {
        let mut node = node_with_jobs(1);
        node.work(60.0, &[(1, 30, 1000), (OUTSIDER, 0, 20_000)]);
        node.gpus[0].loads = vec![(1, 30, 1000), (UNLISTED, 0, 20_000)];
        pass(&mut node, gap, time);
        node.run(400.0);
        assert_no_peak_but(node.job(1), 1000);
    });
}

#[test]
fn what_began_in_company_stays_in_doubt_over_a_gap() {
    for pid in [UNLISTED, STRAY] {
        each_gap(|gap, time| {
            let mut node = node_with_jobs(2);
            node.work(40.0, &[(1, 30, 1000), (pid, 0, 20_000)]);
            node.end_job(2);
            node.run(20.0);
            pass(&mut node, gap, time);
            node.run(400.0);
            assert_no_peak_but(node.job(1), 1000);
        });
    }
}

#[test]
fn a_peak_just_before_a_gap_is_kept() {
    each_gap(|gap, time| {
        let mut node = node_with_jobs(1);
        node.work(50.0, &[(1, 30, 1000)]);
        node.work(1.5, &[(1, 30, 30_000)]);
        node.work(1.0, &[(1, 30, 1000)]);
        pass(&mut node, gap, time);
        node.run(400.0);
        assert_eq!(
            (node.job(1).memory_mib, node.job(1).least_memory_mib()),
            (Some(30_000), Some(30_000))
        );
        assert_true_or_not_own(node.job(1), 0.3, 0.002);
    });
}

#[test]
fn a_visitor_that_comes_and_goes_during_a_restart_is_not_a_jobs_own() {
    let cases = [(1, OUTSIDER, true), (2, 2, true), (2, 2, false)];
    for ((jobs, visitor, has_weights), looks) in cases.into_iter().flat_map(|it| [(it, 1), (it, 2)])
    {
        println!("{jobs} jobs, weights {has_weights}, {looks} looks to a reading");
        let mut node = node_with_jobs(jobs);
        node.spoil_readings(move |reading| {
            let device = &mut reading.devices[0];
            let weights = device.weights.iter_mut().filter(|_| !has_weights);
            weights.for_each(|it| it.percents = Err(failure()));
            // On a slow driver it is an earlier look that ends the gap.
            if looks > 1 + device.earlier_looks.len() {
                device.earlier_looks.push(device.look.clone());
            }
        });
        node.work(50.0, &[(1, 10, 500)]);
        let state = node.core.save(node.now);
        node.gpus[0].loads.push((visitor, 90, 5000));
        node.freeze(8.0);
        node.gpus[0].loads.pop();
        node.freeze(2.0);
        node.start_monitor(state);
        node.run(40.0);
        assert_true_or_not_own(node.job(1), 0.1, 0.005);
        assert!((1..=jobs).all(|job| !is_own(node.job(job))));
    }
}

#[test]
fn a_resting_outsiders_managed_memory_is_never_certainly_the_jobs() {
    let mut node = node_with_jobs(1);
    node.gpus[0].listed_mib.insert(OUTSIDER, 400);
    node.work(60.0, &[(1, 30, 1000), (OUTSIDER, 0, 400)]);
    node.work(60.0, &[(1, 30, 1000), (OUTSIDER, 0, 20_400)]);
    assert_peak_in_doubt(node.job(1), 0.3, [1000, 21_000]);
}

#[test]
fn untraced_memory_is_certain_only_once_no_neighbour_can_show() {
    let mut node = node_with_jobs(1);
    node.gpus[0].listed_mib.insert(1, 400);
    node.work(5.0, &[(1, 30, 9000)]);
    assert_eq!((node.job(1).memory_mib, node.job(1).least_memory_mib()), (Some(9000), Some(400)));
    node.run(10.0);
    assert_eq!(node.job(1).least_memory_mib(), Some(9000));
}

#[test]
fn rare_short_processes_are_not_taken_for_noise() {
    let mut node = node_with_jobs(1);
    for _ in 0..100 {
        node.work(1.07, &[]);
        node.work(0.2, &[(UNLISTED, 19, 0)]);
    }
    assert_true_or_not_own(node.job(1), 0.03, 0.003);
}

#[test]
fn a_job_that_opens_its_gpu_late_is_cleared_of_a_stray_on_anothers() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.start_job(2, &[1]);
    node.work(40.0, &[(STRAY, 80, 9000)]);
    node.gpus[1].loads = vec![(2, 50, 1000)];
    node.run(160.0);
    assert_own(node.job(2), 0.4, 1000);
}
