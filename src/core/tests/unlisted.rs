//! Work and memory that no list of processes shows, and what only looks like them.

use super::gpu::{MIB, UNLISTED};
use super::node::{CHILDREN, Node, OUTSIDER};
use super::whose::{assert_device, assert_own, assert_peak_in_doubt, node_with_jobs};
use crate::model::*;

/// Makes every weight read as low as has been seen, and then lets `more` change them.
fn spoil_weights(node: &mut Node, mut more: impl FnMut(&mut Vec<(u32, u32)>) + 'static) {
    node.spoil_readings(move |reading| {
        if let Some(Weights { percents: Ok(weights), .. }) = &mut reading.devices[0].weights {
            weights.iter_mut().for_each(|(_, percent)| *percent = *percent * 77 / 100);
            more(weights);
        }
    });
}

#[test]
fn a_hidden_neighbour_that_has_rested_is_not_taken_for_the_job() {
    for pid in [OUTSIDER, UNLISTED] {
        let mut node = Node::new(1);
        node.gpus[0].off_the_list.insert(pid);
        node.work(45.0, &[(pid, 0, 3000)]);
        node.start_job(1, &[0]);
        node.work(100.0, &[(pid, 0, 3000), (1, 10, 500)]);
        node.work(100.0, &[(pid, 60, 3000), (1, 10, 500)]);
        match pid {
            OUTSIDER => assert_own(node.job(1), 0.1, 500),
            _ => assert_eq!(node.job(1).attribution, Attribution::Device),
        }
    }
}

#[test]
fn an_idle_display_server_does_not_hide_a_neighbour_from_before_the_job() {
    let mut node = Node::new(1);
    node.work(20.0, &[(OUTSIDER, 0, 4), (UNLISTED, 60, 3000)]);
    node.start_job(1, &[0]);
    node.work(200.0, &[(OUTSIDER, 0, 4), (UNLISTED, 60, 3000), (1, 10, 500)]);
    assert_device(node.job(1), 0.7, 500);
}

#[test]
fn a_weight_that_the_devices_work_has_no_room_for_is_no_evidence_of_an_outsider() {
    let mut node = node_with_jobs(2);
    node.gpus[0].off_the_list.insert(OUTSIDER);
    spoil_weights(&mut node, |weights| weights.push((OUTSIDER, 50)));
    node.work(200.0, &[(1, 60, 1000), (2, 20, 1000), (OUTSIDER, 0, 0)]);
    assert_device(node.job(1), 0.65, 1000);
}

#[test]
fn weights_that_come_less_often_than_polls_leave_no_work_unknown() {
    let (mut node, mut is_empty) = (node_with_jobs(2), false);
    spoil_weights(&mut node, move |weights| {
        is_empty = !is_empty;
        weights.retain(|_| !is_empty);
    });
    node.work(200.0, &[(1, 80, 1000)]);
    assert_own(node.job(1), 0.8, 1000);
    assert_own(node.job(2), 0.0, 0);
}

#[test]
fn a_little_unlisted_memory_for_each_process_costs_sharers_nothing() {
    let mut node = node_with_jobs(7);
    let loads = (1..=7).map(|job| (job, 12, 1000)).chain([(UNLISTED, 0, 7 * 15)]);
    node.work(100.0, &Vec::from_iter(loads));
    assert_own(node.job(1), 0.12, 1000);
}

#[test]
fn a_neighbours_context_that_is_listed_late_costs_a_job_nothing() {
    let mut node = node_with_jobs(2);
    node.work(50.0, &[(1, 30, 4000)]);
    node.work(1.5, &[(1, 30, 4000), (UNLISTED, 0, 500)]);
    node.work(50.0, &[(1, 30, 4000), (2, 30, 4000)]);
    assert_own(node.job(1), 0.3, 4000);
}

#[test]
fn managed_memory_that_comes_with_an_idle_outsider_is_unknown() {
    let mut node = node_with_jobs(1);
    node.gpus[0].listed_mib.insert(OUTSIDER, 400);
    node.work(50.0, &[(1, 30, 1000)]);
    node.work(50.0, &[(1, 30, 1000), (OUTSIDER, 0, 20_000)]);
    assert_peak_in_doubt(node.job(1), 0.3, [1000, 20_600]);
}

#[test]
fn managed_memory_is_not_dropped_beside_a_process_that_is_listed_with_none() {
    let mut node = Node::new(1);
    node.gpus[0].listed_mib.extend([(OUTSIDER, 0), (1, 400)]);
    node.work(5.0, &[(OUTSIDER, 0, 4)]);
    node.start_job(1, &[0]);
    node.work(100.0, &[(OUTSIDER, 0, 4), (1, 50, 30_000)]);
    assert_peak_in_doubt(node.job(1), 0.5, [400, 30_004]);
}

#[test]
fn unlisted_memory_that_changes_hands_between_two_readings_is_unknown() {
    // The next job has as much managed memory as the last.
    let mut node = node_with_jobs(1);
    node.gpus[0].listed_mib.extend([(1, 400), (2, 400)]);
    node.work(50.0, &[(1, 50, 30_000)]);
    node.end_job(1);
    node.start_job(2, &[0]);
    node.work(100.0, &[(2, 50, 30_000)]);
    assert_peak_in_doubt(node.job(2), 0.5, [400, 30_000]);

    // No memory is listed, and that of a job's first process lingers until the second comes.
    let mut node = node_with_jobs(1);
    node.gpus[0].listed_mib.extend([(1, 0), (CHILDREN, 0)]);
    node.work(30.0, &[(1, 50, 5000)]);
    node.work(1.0, &[(UNLISTED, 0, 5000)]);
    node.work(100.0, &[(CHILDREN, 50, 8000)]);
    assert_peak_in_doubt(node.job(1), 0.5, [5000, 8000]);

    // An outsider leaves its memory behind while the monitor restarts.
    let mut node = node_with_jobs(1);
    node.work(50.0, &[(OUTSIDER, 0, 10_000), (1, 50, 1000)]);
    node.gpus[0].loads = vec![(UNLISTED, 0, 10_000), (1, 50, 1000)];
    node.restart(5.0);
    node.run(100.0);
    assert_peak_in_doubt(node.job(1), 0.5, [1000, 11_000]);
}

#[test]
fn a_list_that_fails_once_adds_nobody_elses_memory_to_the_job() {
    for pid in [OUTSIDER, UNLISTED] {
        let mut node = Node::new(1);
        node.work(5.0, &[(pid, 0, 500)]);
        node.start_job(1, &[0]);
        node.work(100.0, &[(pid, 0, 500), (1, 50, 4000)]);
        for (fails, time) in [(true, 1.0), (false, 200.0)] {
            node.gpus[0].list_fails = fails;
            node.run(time);
        }
        assert_own(node.job(1), 0.5, 4000);
    }
}

#[test]
fn the_drivers_reserve_is_not_taken_off_a_figure_that_no_longer_has_it() {
    let (mut node, mut readings) = (Node::new(1), 0);
    node.spoil_readings(move |reading| {
        readings += 1;
        if let (..=20, Ok(memory)) = (readings, &mut reading.devices[0].look.memory) {
            (memory.used, memory.source) = (memory.used + 500 * MIB, Source::MemoryV1);
        }
    });
    node.run(3.0);
    node.start_job(1, &[0]);
    node.gpus[0].listed_mib.insert(1, 400);
    node.work(50.0, &[(1, 50, 2000)]);
    node.work(50.0, &[(1, 50, 9000)]);
    assert_own(node.job(1), 0.5, 9000);
}
