//! Whose work it is: the job's, someone else's, or unknown.

use super::assert_near;
use super::gpu::{MIB, UNLISTED};
use super::node::{CHILDREN, Node, OUTSIDER, STRAY};
use crate::model::*;

pub fn node_with_jobs(count: u32) -> Node {
    let mut node = Node::warm(1);
    (1..=count).for_each(|job| node.start_job(job, &[0]));
    node
}

#[track_caller]
pub fn assert_own(job: &JobReport, usage: f64, mib: u64) {
    assert_eq!((job.attribution, job.memory_mib), (Attribution::Job, Some(mib)), "{job:?}");
    assert_near(job.average_usage, usage, 0.01);
}

#[track_caller]
pub fn assert_device(job: &JobReport, usage: f64, mib: u64) {
    assert_eq!((job.attribution, job.memory_mib), (Attribution::Device, Some(mib)), "{job:?}");
    assert_near(job.average_usage, usage, 0.01);
}

/// Its usage is its own, and its peak is known only to lie between these.
#[track_caller]
pub fn assert_peak_in_doubt(job: &JobReport, usage: f64, [low, high]: [u64; 2]) {
    assert_eq!((job.attribution, job.memory_mib), (Attribution::Job, None), "{job:?}");
    assert_eq!(job.memory_bounds_mib, Some(Bounds { low, high }));
    assert_near(job.average_usage, usage, 0.01);
}

#[test]
fn a_stray_on_a_gpu_that_a_job_holds_alone_is_the_jobs() {
    for time in [5.0, 300.0] {
        let mut node = node_with_jobs(1);
        node.work(time, &[(STRAY, 80, 6000)]);
        assert_near(node.job(1).busy_seconds, 0.8 * time, 1.0);
        assert_own(node.job(1), node.job(1).average_usage.unwrap(), 6000);
        assert_eq!(node.job(1).idle_seconds, Some(0.0));
        assert!(node.job(1).active);
        assert_near(node.job(1).energy_joules, 210.0 * time, 500.0 + 5.0 * time);
    }
}

#[test]
fn a_stray_stays_the_jobs_when_a_neighbour_comes_and_across_a_restart() {
    let mut node = node_with_jobs(1);
    node.work(50.0, &[(STRAY, 60, 6000)]);
    node.restart(1.0);
    node.run(50.0);
    node.start_job(2, &[0]);
    node.work(100.0, &[(STRAY, 60, 6000), (2, 20, 500)]);
    assert_own(node.job(1), 0.6, 6000);
    assert_own(node.job(2), 0.2, 500);
}

#[test]
fn jobs_that_share_a_gpu_keep_their_own_figures_across_a_restart() {
    let mut node = node_with_jobs(2);
    node.work(50.0, &[(1, 60, 6000), (2, 20, 500)]);
    node.restart(10.0);
    node.run(50.0);
    assert_own(node.job(1), 0.6, 6000);
    assert_own(node.job(2), 0.2, 500);
}

#[test]
fn a_stray_on_a_shared_gpu_gives_every_holder_device_figures() {
    let mut node = node_with_jobs(2);
    node.work(100.0, &[(STRAY, 50, 6000), (2, 20, 500)]);
    assert_device(node.job(1), 0.5, 6000);
    assert_device(node.job(2), 0.7, 6500);
}

#[test]
fn a_stray_beside_an_active_outsider_is_unknown_and_beside_an_idle_one_the_jobs() {
    for (percent, attribution) in [(0, Attribution::Job), (20, Attribution::Device)] {
        let mut node = node_with_jobs(1);
        node.work(100.0, &[(STRAY, 50, 6000), (OUTSIDER, percent, 4)]);
        assert_near(node.job(1).average_usage, 0.5, 0.01);
        assert_eq!((node.job(1).attribution, node.job(1).memory_mib), (attribution, Some(6000)));
    }
}

#[test]
fn a_stray_on_one_gpu_is_nothing_to_a_job_that_uses_its_own_or_holds_none() {
    for pid in [2, STRAY + 1] {
        let mut node = Node::warm(2);
        node.start_job(1, &[0]);
        node.start_job(2, &[1]);
        node.start_job(3, &[]);
        node.work(5.0, &[(STRAY, 50, 6000)]);
        node.gpus[1].loads = vec![(pid, 20, 700)];
        node.run(95.0);
        assert_own(node.job(1), 0.5, 6000);
        assert_own(node.job(2), 0.19, 700);
    }
}

#[test]
fn a_stray_on_an_older_jobs_gpu_may_be_that_of_a_job_that_leaves_its_own_empty() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0]);
    node.work(40.0, &[(1, 10, 500)]);
    node.start_job(2, &[1]);
    node.work(160.0, &[(1, 10, 500), (STRAY, 78, 9000)]);
    assert_device(node.job(1), 0.1 + 0.78 * 0.8, 9500);
    assert_device(node.job(2), 0.78, 9000);
    assert_eq!([1, 2].map(|job| node.job(job).least_memory_mib()), [Some(500), Some(0)]);
    assert_eq!(node.job(2).idle_seconds, Some(0.0));
}

#[test]
fn a_stray_that_only_one_job_can_have_started_is_not_dropped_on_a_gpu_that_it_does_not_hold() {
    let mut node = Node::warm(2);
    node.start_job(1, &[1]);
    node.gpus[1].loads = vec![(1, 10, 500)];
    node.work(100.0, &[(STRAY, 60, 9000)]);
    assert_device(node.job(1), 0.7, 9000);
}

/// The site's MPS server is older than the jobs, and is named for all their work.
fn node_under_mps(jobs: u32) -> Node {
    let mut node = Node::new(1);
    node.gpus[0].mps = Some((OUTSIDER, vec![1, 2]));
    node.work(20.0, &[(OUTSIDER, 0, 30)]);
    (1..=jobs).for_each(|job| node.start_job(job, &[0]));
    node
}

#[test]
fn a_job_that_is_alone_under_an_mps_server_has_its_own_figures() {
    let mut node = node_under_mps(1);
    node.work(50.0, &[(OUTSIDER, 0, 30), (1, 60, 4000)]);
    node.restart(10.0);
    node.run(30.0);
    node.work(10.0, &[(OUTSIDER, 0, 30)]);
    assert_own(node.job(1), 0.54, 4000);
}

#[test]
fn under_mps_sharers_have_device_figures_and_certain_memory() {
    for neighbour in [2, OUTSIDER + 1] {
        let mut node = node_under_mps(if neighbour == 2 { 2 } else { 1 });
        node.work(100.0, &[(OUTSIDER, 0, 30), (1, 60, 36_222), (neighbour, 20, 500)]);
        assert_device(node.job(1), 0.8, 36_222);
        assert_eq!(node.job(1).least_memory_mib(), Some(36_222));
    }
}

/// Runs 0.3 s processes from `first_pid` on, one after another, beside those that are there.
fn run_short_processes(node: &mut Node, time: f64, first_pid: u32, percent: u32) {
    for pid in (first_pid..).take((time / 0.31) as usize) {
        node.gpus[0].loads.push((pid, percent, 700));
        node.run(0.31);
        node.gpus[0].loads.pop();
    }
}

#[test]
fn a_steady_job_is_never_given_a_neighbours_short_processes_as_its_own() {
    let mut node = node_with_jobs(2);
    node.gpus[0].loads = vec![(1, 5, 100)];
    run_short_processes(&mut node, 100.0, 2 * CHILDREN, 40);
    let (steady, short) = (node.job(1), node.job(2));
    assert!(steady.attribution == Attribution::Device || steady.average_usage < Some(0.06));
    assert!(steady.average_usage > Some(0.045) && short.average_usage > Some(0.39), "{short:?}");
}

#[test]
fn short_processes_on_a_gpu_that_a_job_holds_alone_are_its_own() {
    let mut node = node_with_jobs(1);
    node.gpus[0].loads = vec![(1, 5, 100)];
    run_short_processes(&mut node, 100.0, CHILDREN, 40);
    assert_own(node.job(1), 0.45, 800);
}

#[test]
fn the_last_jobs_short_processes_are_no_company_for_the_next() {
    let mut node = node_with_jobs(1);
    run_short_processes(&mut node, 60.0, CHILDREN, 40);
    node.run(1.0);
    node.end_job(1);
    node.run(2.0);
    node.start_job(2, &[0]);
    node.run(2.0);
    run_short_processes(&mut node, 200.0, 2 * CHILDREN, 40);
    assert_own(node.job(2), 0.4, 700);
}

#[test]
fn a_stray_is_nobodys_while_a_job_whose_gpus_are_not_known_yet_may_have_started_it() {
    let mut node = node_with_jobs(1);
    node.start_undescribed_job(2, node.now);
    node.work(15.0, &[(1, 10, 500), (STRAY, 60, 6000)]);
    node.describe(2, &[0]);
    node.run(200.0);
    assert_device(node.job(1), 0.7, 6500);
    assert_device(node.job(2), 0.6, 6000);
}

#[test]
fn managed_memory_is_the_jobs_beside_an_idle_display_server() {
    let mut node = Node::new(1);
    node.work(5.0, &[(OUTSIDER, 0, 4)]);
    node.start_job(1, &[0]);
    node.gpus[0].listed_mib.insert(1, 400);
    node.work(100.0, &[(OUTSIDER, 0, 4), (1, 50, 30_000)]);
    assert_own(node.job(1), 0.5, 30_000);
}

#[test]
fn managed_memory_on_a_shared_gpu_leaves_the_peaks_of_both_jobs_in_doubt() {
    let mut node = node_with_jobs(2);
    node.gpus[0].listed_mib.insert(1, 400);
    node.work(100.0, &[(1, 50, 30_000), (2, 10, 500)]);
    assert_peak_in_doubt(node.job(1), 0.5, [400, 30_000]);
    assert_peak_in_doubt(node.job(2), 0.1, [500, 30_100]);
}

#[test]
fn memory_from_before_the_job_is_not_the_jobs_even_after_a_restart() {
    let mut node = Node::new(1);
    node.work(5.0, &[(UNLISTED, 0, 10_000)]);
    node.start_job(1, &[0]);
    node.work(50.0, &[(UNLISTED, 0, 10_000), (1, 50, 1000)]);
    node.restart(1.0);
    node.run(50.0);
    assert_own(node.job(1), 0.5, 1000);
}

#[test]
fn memory_that_a_neighbour_leaves_behind_is_not_the_jobs() {
    let mut node = node_with_jobs(2);
    node.work(50.0, &[(1, 50, 1000), (2, 10, 10_000)]);
    node.end_job(2);
    node.work(100.0, &[(1, 50, 1000), (UNLISTED, 0, 10_000)]);
    assert_own(node.job(1), 0.5, 1000);
}

#[test]
fn an_unlisted_neighbour_from_before_the_job_is_never_in_its_own_figures() {
    for pid in [OUTSIDER, UNLISTED] {
        let mut node = Node::new(1);
        node.gpus[0].off_the_list.insert(pid);
        node.work(20.0, &[(pid, 60, 3000)]);
        node.start_job(1, &[0]);
        node.work(200.0, &[(pid, 60, 3000), (1, 10, 500)]);
        // Only a weight with a pid is evidence of whose it is.
        match pid {
            OUTSIDER => assert_own(node.job(1), 0.1, 500),
            _ => assert_device(node.job(1), 0.7, 500),
        }
    }
}

#[test]
fn where_every_process_is_listed_with_no_memory_a_lone_job_has_the_devices_and_sharers_no_own() {
    for count in [1, 2] {
        let mut node = node_with_jobs(count);
        node.gpus[0].listed_mib.extend([(1, 0), (2, 0)]);
        node.work(100.0, &[(1, 30, 500), (2, 30, 800)][..count as usize]);
        match count {
            1 => assert_own(node.job(1), 0.3, 500),
            _ => assert_peak_in_doubt(node.job(1), 0.3, [0, 1300]),
        }
    }
}

#[test]
fn only_the_job_that_uses_a_video_engine_is_kept_from_being_idle() {
    for (pids, is_second_idle) in [(vec![1], true), (vec![], false)] {
        let mut node = node_with_jobs(2);
        node.spoil_readings(move |reading| reading.devices[0].video = Some(pids.clone()));
        node.work(100.0, &[(1, 0, 300), (2, 0, 300)]);
        assert_own(node.job(1), 0.0, 300);
        assert_eq!(node.job(1).idle_seconds, Some(0.0));
        assert_eq!(node.job(2).idle_seconds > Some(95.0), is_second_idle);
    }
}

#[test]
fn a_high_water_mark_counts_for_its_owner_alone_even_after_the_process_has_ended() {
    let mut node = node_with_jobs(2);
    node.work(100.0, &[(1, 30, 300), (2, 30, 400)]);
    node.spoil_readings(|reading| reading.devices[0].peaks = vec![(1, 39_000 * MIB), (2, 1 << 60)]);
    node.work(2.0, &[(2, 30, 400)]);
    assert_own(node.job(1), 0.295, 39_000);
    assert_own(node.job(2), 0.3, 400);
}

#[test]
fn memory_that_appears_as_one_process_follows_another_may_be_left_behind_or_the_jobs() {
    let mut node = node_with_jobs(1);
    node.work(50.0, &[(1, 50, 10_000)]);
    node.gpus[0].listed_mib.insert(CHILDREN, 400);
    node.work(50.0, &[(CHILDREN, 50, 15_000)]);
    assert_peak_in_doubt(node.job(1), 0.5, [10_000, 15_000]);
}

#[test]
fn weights_clear_a_lone_job_of_the_work_of_an_unlisted_outsider_that_comes_later() {
    let mut node = node_with_jobs(1);
    node.gpus[0].off_the_list.insert(OUTSIDER);
    node.work(20.0, &[(1, 10, 500)]);
    node.work(200.0, &[(1, 10, 500), (OUTSIDER, 60, 3000)]);
    assert_peak_in_doubt(node.job(1), 0.1, [500, 3500]);
}

#[test]
fn work_that_no_weight_explains_is_in_the_figures_of_a_job_whose_process_may_be_hidden() {
    let mut node = Node::new(1);
    node.work(5.0, &[(OUTSIDER, 60, 3000)]);
    node.start_job(1, &[0]);
    node.work(200.0, &[(OUTSIDER, 60, 3000), (UNLISTED, 20, 500)]);
    assert_device(node.job(1), 0.2, 500);
}
