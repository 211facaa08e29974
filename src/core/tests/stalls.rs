//! A job that has stopped working and still reads as busy, and the working jobs that look like it.

use super::gpu::{Gpu, uuid};
use super::node::*;
use super::{assert_near, seeded};
use crate::model::Attribution;
use proptest::prelude::*;

/// Job 1 is this busy, with this part of the multiprocessors, so much memory traffic for that, and
/// these watts when it is fully busy.
fn set(gpu: &mut Gpu, percent: u32, fill: f64, memory_part: f64, watts: f64) {
    (gpu.loads, gpu.memory_part, gpu.busy_watts) = (vec![(1, percent, 9000)], memory_part, watts);
    gpu.fills.insert(1, fill);
}

fn work(gpu: &mut Gpu) {
    set(gpu, 90, 0.8, 0.5, 250.0);
}

fn spin(gpu: &mut Gpu) {
    set(gpu, 100, 0.02, 0.0, 80.0);
}

fn after_work(gpus: usize, seconds: f64) -> Node {
    let mut node = Node::warm(gpus);
    node.start_job(1, &Vec::from_iter(0..gpus));
    node.gpus.iter_mut().for_each(work);
    node.run(seconds);
    node
}

#[track_caller]
fn assert_never_stalled(
    node: &mut Node,
    seconds: u32,
    mut each_second: impl FnMut(&mut Node, u32),
) {
    for second in 0..seconds {
        each_second(node, second);
        node.run(1.0);
        let job = node.job(1);
        assert!(job.stalled_seconds <= Some(0.0) && job.stalled_usage <= Some(0.0), "{job:?}");
    }
}

#[test]
fn a_hung_collective_keeps_its_usage_and_is_stalled_until_it_works_again() {
    for (worked, late_by) in [(10.0, 5.0), (1000.0, 20.0)] {
        let mut node = after_work(2, worked);
        assert_eq!(node.job(1).stalled_seconds, Some(0.0));
        node.gpus.iter_mut().for_each(spin);
        node.run(4000.0);
        let (job, run) = (node.job(1), worked + 4000.0);
        assert_eq!((job.attribution, job.idle_seconds), (Attribution::Job, Some(0.0)));
        assert_near(job.average_usage, (1.8 * worked + 8000.0) / run, 0.01);
        assert_near(job.stalled_seconds, 4000.0 - late_by / 2.0, late_by / 2.0);
        assert_near(job.stalled_usage, 8000.0 / run, 0.01);

        work(&mut node.gpus[1]);
        node.run(6.0);
        assert_eq!([node.job(1).stalled_seconds, node.job(1).stalled_usage], [Some(0.0); 2]);
    }
}

#[test]
fn the_gpu_that_the_others_wait_for_may_be_idle_but_not_at_work() {
    let mut node = after_work(2, 20.0);
    spin(&mut node.gpus[0]);
    assert_never_stalled(&mut node, 100, |_, _| {});
    // So little counts as idle, but it is progress.
    assert_never_stalled(&mut node, 100, |node, second| {
        set(&mut node.gpus[1], u32::from(second % 20 == 0), 0.8, 0.5, 250.0);
        node.run(0.2);
        node.gpus[1].loads[0].1 = 0;
    });
    work(&mut node.gpus[1]);
    node.run(1.0);
    node.gpus[1].loads.clear();
    node.run(120.0);
    assert_near(node.job(1).stalled_seconds, 117.0, 3.0);
    assert_near(node.job(1).stalled_usage, 120.0 / 361.0, 0.01);
}

#[test]
fn a_stall_stays_in_the_record_of_a_job_that_gives_up_and_not_of_one_that_goes_on_lightly() {
    let mut node = after_work(2, 10.0);
    node.gpus.iter_mut().for_each(spin);
    node.run(110.0);
    node.gpus.iter_mut().for_each(|gpu| gpu.loads.clear());
    node.run(80.0);
    assert_eq!(node.job(1).stalled_seconds, Some(0.0));
    assert_near(node.job(1).stalled_usage, 2.0 * 107.0 / 200.0, 0.04);
    set(&mut node.gpus[0], 50, 0.02, 0.0, 80.0);
    node.run(30.0);
    assert_eq!(node.job(1).stalled_usage, Some(0.0));
}

#[test]
fn a_wait_for_a_gpu_that_worked_is_no_stall_afterwards() {
    let mut node = after_work(2, 10.0);
    spin(&mut node.gpus[0]);
    node.run(110.0);
    node.gpus.iter_mut().for_each(|gpu| gpu.loads.clear());
    assert_never_stalled(&mut node, 200, |_, _| {});
}

#[test]
fn a_stall_outlasts_a_restart_but_not_a_long_silence() {
    let mut node = after_work(1, 20.0);
    spin(&mut node.gpus[0]);
    node.run(100.0);
    node.restart(5.0);
    node.run(20_000.0);
    assert_near(node.job(1).stalled_seconds, 20_100.0, 10.0);
    node.restart(100.0);
    node.run(50.0);
    assert_near(node.job(1).stalled_seconds, 45.0, 5.0);
}

#[test]
fn work_ends_a_stall_even_if_only_the_power_or_a_shared_reading_shows_it() {
    let blinds: [fn(&mut Node); 3] = [
        |node| node.gpus[0].lacks_compute = true,
        |node| node.start_job(2, &[0]),
        |node| node.restart(10.0),
    ];
    for blind in blinds {
        let mut node = after_work(1, 20.0);
        spin(&mut node.gpus[0]);
        node.run(600.0);
        set(&mut node.gpus[0], 100, 0.8, 0.5, 250.0);
        blind(&mut node);
        node.run(6.0);
        assert_never_stalled(&mut node, 60, |_, _| {});
    }
}

#[test]
fn a_job_that_decodes_video_on_another_gpu_is_not_stalled() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0, 1]);
    node.gpus[1].loads = vec![(1, 0, 500)];
    node.spoil_readings(|reading| {
        let device = &mut reading.devices[0];
        device.video = (device.ids[0] == uuid(1)).then(Vec::new);
    });
    work(&mut node.gpus[0]);
    node.run(20.0);
    spin(&mut node.gpus[0]);
    assert_never_stalled(&mut node, 100, |_, _| {});
}

#[test]
fn a_full_load_at_low_power_costs_no_more_readings_of_compute() {
    let readings = [250.0, 110.0].map(|watts| {
        let mut node = after_work(1, 10.0);
        set(&mut node.gpus[0], 100, 0.5, 0.5, watts);
        node.run(3600.0);
        node.gpus[0].call_counts["counters"]
    });
    assert_eq!(readings[0], readings[1]);
}

#[test]
fn no_working_job_is_stalled_for_having_some_of_the_signs() {
    let loads: [fn(&mut Gpu, u32); 10] = [
        // Light, and with short kernels.
        |gpu, _| set(gpu, 2, 0.02, 0.0, 80.0),
        |gpu, _| set(gpu, 97, 0.02, 0.0, 80.0),
        // Bursts of work between waits, and waits between pauses.
        |gpu, second| if second % 25 == 0 { work(gpu) } else { spin(gpu) },
        |gpu, second| set(gpu, if second % 25 == 0 { 0 } else { 100 }, 0.02, 0.0, 80.0),
        // Only compute, even at little power.
        |gpu, _| set(gpu, 100, 0.9, 0.0, 250.0),
        |gpu, _| set(gpu, 100, 0.07, 0.0, 80.0),
        // At a low power limit.
        |gpu, _| (gpu.limit_watts, _) = (Some(100), spin(gpu)),
        // It moves data, or takes more memory.
        |gpu, second| (_, gpu.loads[0].2) = (spin(gpu), 9000 + u64::from(second) / 10 * 100),
        |gpu, _| set(gpu, 100, 0.02, 0.5, 80.0),
        |gpu, _| (gpu.traffic, _) = (1000.0, spin(gpu)),
    ];
    for load in loads {
        let mut node = after_work(1, 20.0);
        assert_never_stalled(&mut node, 400, |node, second| load(&mut node.gpus[0], second));
        assert_eq!(node.job(1).stalled_seconds, Some(0.0));
        assert!(node.job(1).idle_seconds == Some(0.0));
    }
}

#[test]
fn a_job_that_has_always_had_small_kernels_is_not_stalled() {
    let mut node = after_work(1, 20.0);
    node.end_job(1);
    node.start_job(1, &[0]);
    spin(&mut node.gpus[0]);
    node.run(5.0);
    assert_never_stalled(&mut node, 200, |_, _| {});
}

#[test]
fn a_stall_is_unknown_without_compute_a_power_limit_or_the_gpu_to_itself() {
    let lacks: [fn(&mut Node); 3] = [
        |node| node.gpus[0].lacks_compute = true,
        |node| (node.gpus[0].limit_watts, _) = (None, node.restart(1.0)),
        |node| node.start_job(2, &[0]),
    ];
    for lack in lacks {
        let mut node = after_work(1, 20.0);
        lack(&mut node);
        spin(&mut node.gpus[0]);
        node.run(100.0);
        assert_eq!([node.job(1).stalled_seconds, node.job(1).stalled_usage], [None; 2]);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_stall_is_never_longer_than_the_time_since_the_last_work(
        phases in prop::collection::vec((0..3, 1.0..120.0), 1..8),
    ) {
        let (mut node, mut without_work) = (after_work(1, 10.0), 0.0);
        for (kind, seconds) in phases {
            [spin, work, |gpu: &mut Gpu| set(gpu, 100, 0.6, 0.0, 110.0)][kind as usize](&mut node.gpus[0]);
            node.run(seconds);
            without_work = if kind == 0 { without_work + seconds } else { 0.0 };
            // The figures are of the last poll.
            if kind == 0 || seconds > 6.0 {
                prop_assert!(node.job(1).stalled_seconds <= Some(without_work + 1.0));
            }
        }
    }
}
