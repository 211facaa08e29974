//! Sharing a device's busy seconds, memory and energy among its users.

use super::gpu::{Call, Load, MIB, SAMPLE, UNLISTED, failure, uuid};
use super::node::{CHILDREN, Node, OUTSIDER, UNKNOWN, elapsed, settings};
use super::records::assert_true_or_not_own;
use super::whose::assert_own;
use super::{assert_near, seeded};
use crate::core::{Event, Settings};
use crate::model::*;
use proptest::prelude::*;

/// One GPU, held by the jobs 1 to `count`, which have just started.
fn node_with_jobs(count: u32) -> Node {
    let mut node = Node::warm(1);
    (1..=count).for_each(|job| node.start_job(job, &[0]));
    node
}

/// Likewise for one job that HTCondor never describes.
fn node_with_undescribed_job() -> Node {
    let mut node = Node::warm(1);
    node.start_undescribed_job(1, node.now);
    node
}

fn spoil_weights(node: &mut Node, weights: Probe<Vec<(u32, u32)>>) {
    node.spoil_readings(move |reading| {
        reading.devices[0].weights.iter_mut().for_each(|read| read.percents = weights.clone());
    });
}

/// Stretches of time, each with some of three jobs and two outsiders.
fn stretches() -> impl Strategy<Value = Vec<(u32, Vec<Load>)>> {
    let pid = prop::sample::select(vec![1, 2, 3, OUTSIDER, OUTSIDER + 1]);
    let loads = prop::collection::btree_map(pid, (0..=20_u32, 1..9000_u64), 0..5);
    let loads = loads.prop_map(|loads| {
        loads.into_iter().map(|(pid, (percent, mib))| (pid, percent, mib)).collect()
    });
    prop::collection::vec((1..20_u32, loads), 1..12)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_job_gets_its_own_usage_and_peak_and_the_energy_adds_up(stretches in stretches()) {
        let mut node = node_with_jobs(3);
        // Drivers also report processes that are long gone, and with any value.
        node.spoil_readings(|reading| {
            if let Some(Weights { percents: Ok(weights), .. }) = &mut reading.devices[0].weights {
                weights.extend([(999, 50), (998, 1000)]);
            }
        });
        stretches.iter().for_each(|(time, loads)| node.work(f64::from(*time), loads));
        node.work(2.0, &[]);
        for number in 1..=3 {
            let job = node.job(number);
            let all = stretches.iter().flat_map(|(time, loads)| loads.iter().map(move |load| (time, load)));
            let own = all.filter(|(_, load)| load.0 == number);
            let busy: f64 = own.clone().map(|(time, load)| f64::from(time * load.1) / 100.0).sum();
            // Each change of the loads falls within a sample, and within a set of weights.
            assert_near(job.busy_seconds, busy, SAMPLE * (stretches.len() + 1) as f64);
            prop_assert_eq!(job.memory_mib, own.map(|(_, load)| load.2).max().or(Some(0)));
            prop_assert_eq!(job.attribution, Attribution::Job);
            prop_assert!(job.recent_usage.is_some_and(|usage| (0.0..=0.21).contains(&usage)));
        }
        let parts = sum_known(node.published.iter().map(|job| job.energy_joules)).unwrap_or(0.0);
        prop_assert!(parts <= node.report().gpus[0].power.energy_joules_total.unwrap() + 1e-6);
    }
}

#[test]
fn without_weights_sharers_get_the_device_figure_and_successors_their_own() {
    let mut node = node_with_jobs(3);
    spoil_weights(&mut node, Err(failure()));
    node.work(50.0, &[(1, 80, 100)]);
    node.work(50.0, &[(2, 10, 100)]);
    assert!((1..=3).all(|job| node.job(job).attribution == Attribution::Job));
    node.work(100.0, &[(2, 10, 100), (3, 50, 100)]);
    assert_eq!(node.job(3).attribution, Attribution::Device);
    assert_near(node.job(3).recent_usage, 0.6, 1e-6);
}

#[test]
fn work_whose_weights_were_garbage_is_neither_held_back_nor_given_to_the_next_to_work() {
    for seconds in [10.0, 11.0] {
        let mut node = node_with_jobs(2);
        node.spoil_readings(|reading| {
            let weights =
                reading.devices[0].weights.iter_mut().flat_map(|it| &mut it.percents).flatten();
            weights.filter(|it| it.0 == 1 && it.1 > 0).for_each(|it| it.1 += 1000);
        });
        node.work(seconds, &[(1, 90, 100), (2, 0, 100)]);
        node.work(3.0, &[(1, 0, 100), (2, 0, 100)]);
        assert_near(node.job(1).busy_seconds, 0.9 * seconds, 0.01);
        node.work(3.0, &[(1, 0, 100), (2, 50, 100)]);
        assert_near(node.job(1).busy_seconds, 0.9 * seconds, 0.01);
    }
}

#[test]
fn without_weights_jobs_whose_processes_take_turns_are_never_given_each_others_work() {
    for tenths in 0..10 {
        let mut node = node_with_jobs(2);
        spoil_weights(&mut node, Err(failure()));
        let pause = f64::from(tenths) / 10.0;
        for turn in 0..30 {
            node.work(1.9, &[(CHILDREN + turn, 10, 500)]);
            node.work(pause, &[]);
            node.work(1.9, &[(2 * CHILDREN + turn, 90, 900)]);
            node.work(pause, &[]);
        }
        for (job, percent) in [(1, 0.1), (2, 0.9)] {
            assert_true_or_not_own(node.job(job), percent * 1.9 / (3.8 + 2.0 * pause), 0.005);
        }
    }
}

#[test]
fn junk_among_the_weights_costs_the_good_ones_nothing() {
    let mut node = node_with_jobs(2);
    let mut dead = 2000..;
    node.spoil_readings(move |reading| {
        let weights = reading.devices[0].weights.iter_mut().flat_map(|it| &mut it.percents);
        weights.for_each(|it| it.extend(dead.by_ref().take(2).map(|pid| (pid, 40_000))));
    });
    node.work(100.0, &[(1, 10, 500), (2, 60, 900)]);
    assert_own(node.job(1), 0.1, 500);
    assert_own(node.job(2), 0.6, 900);
}

#[test]
fn empty_weights_at_a_change_of_jobs_cost_one_poll() {
    let mut node = node_with_jobs(2);
    spoil_weights(&mut node, Ok(Vec::new()));
    node.work(50.0, &[(1, 100, 100)]);
    node.work(50.0, &[(2, 80, 100)]);
    assert_near(node.job(1).average_usage, 0.5, 0.01);
    assert_near(node.job(2).average_usage, 0.4, 0.01);
}

#[test]
fn recent_usage_and_idle_time_follow_the_load_and_lapse_with_the_readings() {
    let mut node = node_with_jobs(1);
    node.work(100.0, &[(1, 90, 100)]);
    node.work(40.0, &[]);
    assert_near(node.job(1).recent_usage, 0.3, 0.01);
    assert_near(node.job(1).idle_seconds, 40.0, 1.5);
    assert!(!node.job(1).active);

    node.tell(Event::Paused(true));
    node.run(20.0);
    assert_eq!((node.job(1).recent_usage, node.job(1).idle_seconds), (None, None));
    assert_near(node.job(1).average_usage, 90.0 / 140.0, 0.005);
}

#[test]
fn only_time_in_which_the_program_runs_is_idle_time() {
    let mut node = node_with_jobs(1);
    node.run(1.0);
    let key = node.job(1).run.key;
    // Its input, its work, a checkpoint, more work and its output.
    for (runs, idle) in [(false, 0.0), (true, 40.0), (false, 0.0), (true, 40.0), (false, 0.0)] {
        let since = if runs { node.now } else { BootTime::NEVER };
        node.tell(Event::Job(JobEvent::ProgramRunsSince(key, since)));
        node.run(40.0);
        assert_near(node.job(1).idle_seconds, idle, 1.5);
        assert_near(node.job(1).partly_idle_seconds, idle, 1.5);
    }
}

#[test]
fn a_job_that_is_older_than_the_monitor_is_idle_from_when_it_is_measured() {
    let mut node = Node::new(1);
    node.start_undescribed_job(1, node.now - super::seconds(500.0));
    node.describe(1, &[0]);
    node.run(40.0);
    assert_near(node.job(1).idle_seconds, 37.5, 2.5);
    assert_eq!(node.job(1).average_usage, None);
}

#[test]
fn a_job_that_uses_one_of_its_gpus_is_partly_idle() {
    let mut node = Node::warm(2);
    node.start_job(1, &[0, 1]);
    node.work(40.0, &[(1, 50, 100)]);
    assert_eq!(node.job(1).idle_seconds, Some(0.0));
    assert_near(node.job(1).partly_idle_seconds, 40.0, 1.5);
}

#[test]
fn a_job_is_not_idle_while_it_may_work_on_a_gpu_that_is_not_read() {
    let mut node = Node::warm(1);
    node.start_undescribed_job(1, node.now);
    node.describe_by_names(1, vec![uuid(0).short().to_owned(), "GPU-0badbad0".to_owned()]);
    node.run(40.0);
    assert_eq!(node.job(1).idle_seconds, None);
}

#[test]
fn idle_time_starts_over_after_an_unmeasured_stretch() {
    let mut node = node_with_jobs(1);
    node.work(30.0, &[(1, 0, 100)]);
    node.suspend(40.0);
    node.run(20.0);
    assert_near(node.job(1).idle_seconds, 20.0, 1.0);
}

#[test]
fn a_job_that_may_have_run_untraced_gets_no_zeros_afterwards() {
    let mut node = node_with_jobs(1);
    node.run(5.0);
    assert_eq!((node.job(1).average_usage, node.job(1).attribution), (Some(0.0), Attribution::Job));
    // Outsiders that come and go do not hide it.
    (0..5).for_each(|n| node.work(1.0, &[(UNKNOWN, 90, 100), (OUTSIDER + n, 1, 1)]));
    node.work(5.0, &[]);
    assert_eq!(node.job(1).attribution, Attribution::Device);
    assert_near(node.job(1).average_usage, 0.3, 0.02);

    node.start_job(2, &[0]);
    node.run(5.0);
    assert_eq!((node.job(2).average_usage, node.job(2).attribution), (Some(0.0), Attribution::Job));
}

#[test]
fn work_beside_an_untraced_process_counts_and_says_if_it_may_be_that_ones() {
    for (percent, mib, average, attribution) in [
        (0, 1, 0.72, Attribution::Job),
        (10, 1, 0.81, Attribution::Device),
        (0, 500, 0.72, Attribution::Job),
    ] {
        let mut node = node_with_jobs(1);
        node.work(19.0, &[(1, 0, 100)]);
        node.work(180.0, &[(1, 80, 100), (UNKNOWN, percent, mib)]);
        node.work(1.0, &[(1, 0, 100)]);
        assert_near(node.job(1).average_usage, average, 0.01);
        assert_eq!(node.job(1).attribution, attribution);
        assert_eq!(node.job(1).memory_mib, Some(101).filter(|_| mib == 1));
    }
}

#[test]
fn a_job_that_opens_its_gpu_while_usage_is_failing_gets_no_figure_for_its_whole_run() {
    let mut node = node_with_jobs(1);
    node.run(5.0);
    (node.gpus[0].ring_fails, node.gpus[0].has_rate) = (true, false);
    node.run(195.0);
    node.work(10.0, &[(1, 30, 100)]);
    assert!(!node.job(1).run.is_whole);
    node.gpus[0].ring_fails = false;
    node.run(200.0);
    // Its true average is 0.15, which what was measured cannot tell.
    assert!(!node.job(1).run.is_whole);
    assert_near(node.job(1).recent_usage, 0.3, 0.001);
    node.work(2.0, &[]);
    assert_near(node.job(1).busy_seconds, 63.0, 0.1);
}

#[test]
fn time_without_a_process_list_is_not_idle_time() {
    let mut node = node_with_jobs(2);
    node.work(30.0, &[(1, 90, 100)]);
    node.gpus[0].list_fails = true;
    node.run(200.0);
    node.gpus[0].list_fails = false;
    node.work(5.0, &[(1, 90, 100), (2, 0, 100)]);
    assert_near(node.job(1).average_usage, 0.9, 0.01);
    assert_eq!(node.job(2).idle_seconds, Some(0.0));
}

#[test]
fn holes_in_the_readings_keep_a_jobs_idle_start() {
    for (holes, length, is_whole) in [(6, 3.0, true), (1, 20.0, true), (6, 5.0, false)] {
        let mut node = node_with_undescribed_job();
        for _ in 0..holes {
            node.run(1800.0 / f64::from(holes) - length);
            node.suspend(length);
        }
        node.work(300.0, &[(1, 100, 100)]);
        assert_near(node.job(1).average_usage, 1.0 / 7.0, 0.005);
        assert_near(node.job(1).recent_usage, 1.0, 1e-6);
        assert_eq!(node.job(1).run.is_whole, is_whole);
    }
}

#[test]
fn only_the_part_of_a_restart_that_the_ring_covers_counts() {
    for (gap, covered, is_whole) in [(10.0, 10.0, true), (300.0, 12.0, false)] {
        let mut node = node_with_jobs(1);
        node.run(20.0);
        node.restart(gap);
        node.work(80.0, &[(1, 100, 100)]);
        assert_near(node.job(1).average_usage, 80.0 / (100.0 + covered), 0.01);
        assert_eq!(node.job(1).run.is_whole, is_whole);
    }
}

#[test]
fn the_work_in_a_gap_is_not_split_by_who_worked_before_it() {
    let gaps: [fn(&mut Node); 2] = [
        |node| node.restart(5.0),
        |node| {
            node.gpus[0].calls = Call::Crashes;
            node.run(1.0);
            node.gpus[0].calls = Call::Works;
        },
    ];
    for gap in gaps {
        let mut node = node_with_jobs(2);
        node.work(30.0, &[(1, 90, 500), (2, 0, 500)]);
        node.work(1.0, &[(1, 0, 500), (2, 90, 500)]);
        gap(&mut node);
        node.run(30.0);
        let job = node.job(1);
        let run = job.run.measured_until.since(job.run.key.started).as_secs_f64();
        assert_eq!(job.attribution, Attribution::Job);
        assert_near(job.average_usage.map(|usage| usage * run), 27.0, 0.3);
    }
}

#[test]
fn an_ended_jobs_leftover_does_not_revive_it() {
    let mut node = node_with_jobs(1);
    node.work(5.0, &[(1, 50, 100)]);
    node.end_job(1);
    node.work(15.0, &[(1, 50, 100)]);
    assert!(node.published.is_empty());
}

#[test]
fn work_that_ended_in_a_hole_does_not_look_like_hidden_processes() {
    let mut node = Node::with(1, Settings { may_rest: false, ..settings() });
    node.run(3.0);
    node.gpus[0].loads = vec![(OUTSIDER, 100, 100)];
    node.freeze(11.0);
    node.work(0.2, &[]);
    assert_eq!(node.report().gpus[0].attribution, Attribution::Job);
    node.work(4.0, &[(UNLISTED, 100, 100)]);
    assert_eq!(node.report().gpus[0].attribution, Attribution::Device);
}

#[test]
fn energy_goes_by_busy_seconds_although_it_is_read_more_often_than_the_weights() {
    let mut node = node_with_jobs(2);
    node.work(300.0, &[(1, 70, 100), (2, 10, 100)]);
    // 210 W, split 0.7 + 0.1 to 0.1 + 0.1.
    for (job, watts) in [(1, 168.0), (2, 42.0)] {
        assert_near(node.job(job).energy_joules, 300.0 * watts, 0.02 * 300.0 * watts);
    }
}

#[test]
fn energy_is_split_although_two_instances_never_have_weights_in_the_same_poll() {
    let mut node = Node::new(1);
    node.gpus[0].idle_watts = 200.0;
    (2..6).for_each(|job| node.start_undescribed_job(job, node.now));
    node.gpus[0].loads = (2..6).map(|job| (job, 0, 1)).collect();
    node.spoil_readings(|reading| {
        let second = elapsed(reading.at) as u32;
        let instance = |n: u32| {
            let process = |pid| Process { pid, bytes: Some(MIB), proxied: false };
            let (at, memory) = (reading.at, Memory::new(2 * MIB, 1 << 34, Source::MemoryV2));
            let look = Look::new(at, Ok(memory), Ok(vec![process(2 * n), process(2 * n + 1)]));
            let activity = Activity { at, ring: None, rate: Some(super::reader::rate(50.0)) };
            let id = format!("MIG-0000000{n}").try_into().unwrap();
            let percents = Ok(vec![(2 * n, 25), (2 * n + 1, 25)]);
            let weights =
                Weights { from: at - super::seconds(2.0), to: at, percents, last_named: None };
            DeviceReading {
                weights: (second % 2 == n % 2).then_some(weights),
                ..DeviceReading::new(id, Ok(activity), look)
            }
        };
        reading.devices = vec![instance(1), instance(2)];
    });
    node.run(600.0);
    (2..6).for_each(|job| assert_near(node.job(job).energy_joules, 30_000.0, 900.0));
}
