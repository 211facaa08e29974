//! A GPU that reads 100% with less work, or none.

use super::assert_near;
use super::gpu::UNLISTED;
use super::node::*;
use crate::model::*;

/// Job 1 has been killed in a kernel this long ago.
fn after_a_kill(seconds: f64) -> Node {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(20.0, &[(1, 100, 9000)]);
    node.end_job(1);
    node.gpus[0].is_stuck = true;
    node.run(seconds);
    node
}

fn says_stuck(node: &Node) -> bool {
    node.report().findings.reason().is_some_and(|reason| reason.contains("reading is stuck"))
}

#[test]
fn an_empty_gpu_that_reads_full_has_no_usage_and_the_reason_says_so_until_it_falls() {
    let mut node = after_a_kill(100.0);
    let gpu = &node.reports.last().unwrap().1.gpus[0];
    assert_eq!(
        (gpu.usage, gpu.state, gpu.attribution),
        (Some(0.0), DeviceState::Ok, Attribution::Job)
    );
    assert_near(node.reported_busy(0), 20.0, 2.0);
    assert!(says_stuck(&node));
    node.gpus[0].is_stuck = false;
    node.run(10.0);
    assert_eq!(node.report().findings.reason(), None);
}

#[test]
fn an_idle_job_there_has_0_and_is_idle_whenever_it_comes_and_whether_or_not_it_opens_the_gpu() {
    for wait in [0.3, 1.1, 3.0, 60.0] {
        for loads in [&[][..], &[(2, 0, 500)]] {
            let mut node = after_a_kill(wait);
            node.start_job(2, &[0]);
            node.work(100.0, loads);
            assert_near(node.job(2).average_usage, 0.0, 0.01);
            node.run(900.0);
            node.restart(1.0);
            node.run(3000.0);
            let job = node.job(2);
            assert_eq!((job.attribution, job.run.is_whole), (Attribution::Job, true));
            assert_near(job.average_usage, 0.0, 0.001);
            assert!(job.idle_seconds > Some(3950.0), "{job:?}");
            assert!(job.stalled_seconds <= Some(0.0) && says_stuck(&node));
        }
    }
}

#[test]
fn a_job_that_works_there_is_never_idle_and_the_reading_is_not_its_own() {
    // The percent, the part of the multiprocessors, and the seconds of work in every eight.
    let loads = [(30, 1.0, 8), (2, 0.02, 8), (90, 0.8, 1), (100, 0.008, 8)];
    for (percent, fill, seconds) in loads {
        for (lacks_compute, wait) in
            [(false, 60.0), (true, 60.0), (false, 0.1), (true, 0.6), (true, 1.2)]
        {
            let mut node = after_a_kill(wait);
            node.start_job(2, &[0]);
            let gpu = &mut node.gpus[0];
            (gpu.lacks_compute, gpu.memory_part, gpu.busy_watts) = (lacks_compute, 0.0, 80.0);
            gpu.fills.insert(2, fill);
            for second in 0..400 {
                node.work(1.0, &[(2, if second % 8 < seconds { percent } else { 0 }, 500)]);
                assert!(second < 2 || node.job(2).idle_seconds <= Some(0.0));
            }
            let (job, truth) = (node.job(2), f64::from(percent * seconds) / 800.0);
            let bounds = job.usage_bounds.unwrap();
            assert_eq!(job.attribution, Attribution::Device);
            assert!(bounds.low <= truth && truth <= bounds.high + 0.01, "{bounds:?}");
        }
    }
}

#[test]
fn a_job_that_takes_it_over_at_once_and_at_high_power_is_not_charged_the_reading() {
    let mut node = after_a_kill(0.1);
    node.start_job(2, &[0]);
    node.gpus[0].busy_watts = 350.0;
    node.work(100.0, &[(2, 70, 500)]);
    // A sound GPU looks the same if one job makes its context just as the other ends.
    assert_eq!((node.job(2).attribution, says_stuck(&node)), (Attribution::Device, false));
}

#[test]
fn a_reading_that_sticks_while_a_process_of_the_job_stays_is_not_its_work() {
    for lacks_compute in [false, true] {
        for (percent, seconds) in [(100, 20.0), (30, 20.4), (100, 700.0), (30, 707.7)] {
            let mut node = Node::warm(1);
            node.gpus[0].lacks_compute = lacks_compute;
            node.start_job(1, &[0]);
            node.work(seconds, &[(1, 0, 500), (CHILDREN, percent, 9000)]);
            node.gpus[0].is_stuck = true;
            node.work(100.0, &[(1, 0, 500)]);
            assert_eq!(node.job(1).attribution, Attribution::Device);
            // Nor is it once the job works again.
            node.work(10_000.0, &[(1, 30, 500)]);
            assert_eq!(node.job(1).attribution, Attribution::Device);
        }
    }
}

#[test]
fn beside_a_display_the_next_job_is_not_charged_the_reading() {
    const DISPLAY: (u32, u32, u64) = (OUTSIDER, 0, 400);
    for (lacks_compute, wait) in [(false, 0.1), (true, 0.1), (true, 60.0)] {
        let mut node = Node::warm(1);
        node.gpus[0].lacks_compute = lacks_compute;
        node.work(40.0, &[DISPLAY]);
        node.start_job(1, &[0]);
        node.work(20.0, &[DISPLAY, (1, 100, 9000)]);
        node.end_job(1);
        node.gpus[0].is_stuck = true;
        node.work(wait, &[DISPLAY]);
        node.start_job(2, &[0]);
        node.work(5.0, &[DISPLAY, (2, 0, 500)]);
        node.work(1000.0, &[DISPLAY, (2, 30, 500)]);
        assert_eq!(node.job(2).attribution, Attribution::Device);
    }
}

#[test]
fn a_full_load_that_outlasts_a_process_stays_the_jobs_own_with_any_sign_of_work_or_a_pause() {
    // Whether compute is lacking, the part of memory's bandwidth, the watts, and the seconds of pause.
    let loads = [
        (false, 0.0, 80.0, 0.0),
        (true, 0.5, 80.0, 0.0),
        (true, 0.0, 250.0, 0.0),
        (true, 0.0, 80.0, 2.0),
    ];
    for load @ (lacks_compute, memory_part, watts, pause) in loads {
        let mut node = Node::warm(1);
        let gpu = &mut node.gpus[0];
        (gpu.lacks_compute, gpu.memory_part, gpu.busy_watts) = (lacks_compute, memory_part, watts);
        gpu.fills.insert(1, 0.02);
        node.start_job(1, &[0]);
        node.work(20.0, &[(1, 50, 500), (CHILDREN, 50, 500)]);
        node.work(pause, &[(1, 0, 500)]);
        node.work(60.0, &[(1, 100, 500)]);
        let job = node.job(1);
        let seen = (job.attribution, job.idle_seconds, says_stuck(&node));
        assert_eq!(seen, (Attribution::Job, Some(0.0), false), "{load:?}");
    }
}

#[test]
fn the_samples_that_trail_a_process_are_no_stuck_reading() {
    for phase in 0..40 {
        let mut node = Node::warm(1);
        (node.gpus[0].lacks_compute, node.gpus[0].memory_part) = (true, 0.0);
        node.start_job(1, &[0]);
        node.work(10.0 + f64::from(phase) / 20.0, &[(1, 0, 500), (CHILDREN, 100, 500)]);
        for _ in 0..30 {
            node.work(0.2, &[(1, 0, 500)]);
            let bounds = node.job(1).usage_bounds.unwrap();
            assert_eq!(bounds.low, bounds.high, "{phase}");
        }
    }
}

#[test]
fn work_that_shows_in_no_sign_is_never_idle_or_stuck_for_following_a_process() {
    for lacks_compute in [false, true] {
        for later_by in [0.0, 100.0] {
            let mut node = Node::warm(1);
            node.gpus[0].lacks_compute = lacks_compute;
            node.start_job(1, &[0]);
            node.work(20.0, &[(1, 100, 9000), (CHILDREN, 0, 500)]);
            node.work(later_by, &[(1, 100, 9000)]);
            (node.gpus[0].busy_watts, _) = (115.0, node.gpus[0].fills.insert(1, 0.0));
            node.run(300.0);
            let job = node.job(1);
            assert_eq!((job.idle_seconds, says_stuck(&node)), (Some(0.0), false));
            assert_eq!(job.attribution == Attribution::Job, lacks_compute && later_by > 0.0);
            assert_near(job.average_usage, 1.0, 0.01);
        }
    }
}

#[test]
fn short_processes_at_full_load_put_nothing_in_doubt_and_cost_no_more_readings_of_compute() {
    for watts in [200.0, 290.0] {
        let readings = [0.437, 200.0].map(|life| {
            let mut node = Node::warm(1);
            node.gpus[0].busy_watts = watts;
            node.gpus[0].delay = Some(Box::new(|call| if call == "weights" { 0.03 } else { 0.0 }));
            node.start_job(1, &[0]);
            for pid in 0..(200.0 / life) as u32 {
                node.work(life, &[(CHILDREN + pid, 100, 500)]);
            }
            assert_eq!((node.job(1).attribution, says_stuck(&node)), (Attribution::Job, false));
            node.gpus[0].call_counts["counters"]
        });
        assert!(readings[0] <= readings[1] + 2, "{readings:?}");
    }
}

#[test]
fn the_next_job_has_its_own_figures_once_the_reading_has_fallen() {
    let mut node = after_a_kill(60.0);
    node.gpus[0].is_stuck = false;
    node.run(6.0);
    node.start_job(2, &[0]);
    node.work(60.0, &[(2, 100, 500)]);
    assert_eq!(node.job(2).attribution, Attribution::Job);
    assert_near(node.job(2).average_usage, 1.0, 0.01);
}

#[test]
fn a_gpu_that_passes_from_one_full_load_to_the_next_is_not_stuck() {
    type Handover = fn(&mut Node);
    let handovers: [Handover; 4] = [
        |node| (_, _) = (node.end_job(1), node.run(0.1)),
        |node| (_, _) = (node.work(2.0, &[(1, 50, 500), (2, 50, 500)]), node.end_job(1)),
        |node| (_, _) = (node.end_job(1), node.work(3.0, &[(OUTSIDER, 50, 500), (2, 50, 500)])),
        |node| {
            node.end_job(1);
            node.gpus[0].loads = vec![(2, 100, 500)];
            node.restart(20.0);
        },
    ];
    for (index, handover) in handovers.into_iter().enumerate() {
        let mut node = Node::warm(1);
        node.gpus[0].busy_watts = 150.0;
        node.start_job(1, &[0]);
        node.start_job(2, &[0]);
        node.work(30.0, &[(1, 100, 500)]);
        if index == 2 {
            node.work(3.0, &[(1, 50, 500), (OUTSIDER, 50, 500)]);
        }
        handover(&mut node);
        // Its own processes take turns too.
        for pid in 0..20 {
            node.work(3.0, &[(2 * CHILDREN + pid, 100, 500)]);
            assert!(!says_stuck(&node), "{index}");
        }
    }
}

#[test]
fn a_display_or_a_lowered_power_limit_does_not_hide_it() {
    for (loads, limit_milliwatts) in [(&[(OUTSIDER, 0, 400)][..], 300_000), (&[], 100_000)] {
        let mut node = Node::new(1);
        node.spoil_readings(move |reading| {
            let (limit_milliwatts, default_limit_milliwatts) =
                (Some(limit_milliwatts), Some(300_000));
            reading.health =
                Some(Health { limit_milliwatts, default_limit_milliwatts, ..Health::default() })
        });
        node.gpus[0].is_stuck = true;
        node.work(65.0, loads);
        assert_eq!(
            (node.reports.last().unwrap().1.gpus[0].usage, says_stuck(&node)),
            (Some(0.0), true)
        );
    }
}

#[test]
fn signs_from_before_a_job_set_to_work_put_none_of_that_in_doubt() {
    for idle in [2.0, 31.0, 33.5, 400.0, 407.0, 700.0, 713.0] {
        let mut node = Node::warm(1);
        node.start_job(1, &[0]);
        node.work(idle, &[(1, 0, 500)]);
        node.work(30.0, &[(1, 100, 500)]);
        let bounds = node.job(1).usage_bounds.unwrap();
        assert_eq!(bounds.low, bounds.high, "{idle}");
    }
}

#[test]
fn counters_that_read_nothing_make_no_working_job_idle_and_no_sound_gpu_stuck() {
    for (seconds, is_own) in [(2.5, true), (1000.0, false)] {
        let mut node = Node::warm(1);
        node.start_job(1, &[0]);
        node.work(100.0, &[(1, 100, 500)]);
        (node.gpus[0].busy_watts, _) = (115.0, node.gpus[0].fills.insert(1, 0.0));
        node.run(seconds);
        assert_eq!((node.job(1).idle_seconds, says_stuck(&node)), (Some(0.0), false));
        (node.gpus[0].busy_watts, _) = (250.0, node.gpus[0].fills.remove(&1));
        node.run(600.0);
        assert_eq!(node.job(1).attribution == Attribution::Job, is_own);
        assert_near(node.job(1).average_usage, 1.0, 0.01);
    }
}

#[test]
fn work_that_no_list_shows_is_not_taken_for_a_stuck_reading() {
    for (mib, watts, limit) in [(500, 80.0, Some(300)), (0, 250.0, Some(300)), (0, 80.0, None)] {
        let mut node = Node::new(1);
        (node.gpus[0].busy_watts, node.gpus[0].limit_watts) = (watts, limit);
        node.work(65.0, &[(UNLISTED, 100, mib)]);
        assert_eq!(
            (node.reports.last().unwrap().1.gpus[0].usage, says_stuck(&node)),
            (Some(1.0), false)
        );
    }
}

#[test]
fn a_card_that_overstates_gives_no_job_its_full_reading_whatever_the_power() {
    let loads = [(10, true, false), (50, true, false), (96, true, false), (50, false, true)];
    for (percent, is_stuck, is_own) in loads {
        let mut node = Node::warm(1);
        node.spoil_readings(|reading| reading.devices[0].may_overstate = true);
        node.start_job(1, &[0]);
        node.start_job(2, &[0]);
        (node.gpus[0].is_stuck, node.gpus[0].lacks_compute) = (is_stuck, true);
        node.work(200.0, &[(1, percent, 9000)]);
        let (job, truth) = (node.job(1), f64::from(percent) / 100.0);
        assert_eq!((job.attribution == Attribution::Job, job.idle_seconds), (is_own, Some(0.0)));
        assert!(job.usage_bounds.unwrap().low <= truth + 0.01, "{job:?}");
        // Its neighbour has no process there.
        assert_eq!(node.job(2).attribution, Attribution::Job);
        assert_near(node.job(2).average_usage, 0.0, 0.01);
    }
}
