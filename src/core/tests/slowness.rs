//! A driver whose calls take time, and a host whose clock steps.

use super::gpu::{SAMPLE, UNLISTED};
use super::node::{CHILDREN, Node, OUTSIDER};
use super::whose::{assert_own, assert_peak_in_doubt};
use super::{assert_near, seeded};
use crate::model::*;
use fastrand::Rng;
use proptest::prelude::*;

/// Has each of the GPU's next calls of this name take so long.
fn delay_next(node: &mut Node, call: &'static str, seconds: f64) {
    let mut once = Some(seconds);
    node.gpus[0].delay =
        Some(Box::new(move |name| once.take_if(|_| name == call).unwrap_or_default()));
}

/// Two jobs on one GPU, each with a random load that comes and goes. Returns their records, each
/// with its true busy time.
fn pair_of_jobs(node: &mut Node, rng: &mut Rng) -> [(JobReport, f64); 2] {
    const RUN: f64 = 60.0;
    [1, 2].into_iter().for_each(|job| node.start_job(job, &[0]));
    let percents = [rng.u32(5..=30), rng.u32(30..=65)];
    let spans = [(); 2].map(|()| (0.5 + 10.0 * rng.f64(), 30.0 + 22.0 * rng.f64()));
    let mut busy = [0.0; 2];
    for tick in 0..(RUN * 10.0) as u32 {
        let is_on =
            |job: &usize| (spans[*job].0..spans[*job].1).contains(&(f64::from(tick) / 10.0));
        let working: Vec<usize> = (0..2).filter(is_on).collect();
        working.iter().for_each(|job| busy[*job] += f64::from(percents[*job]) / 1000.0);
        let load = |job: &usize| (*job as u32 + 1, percents[*job], 1000 + 2000 * *job as u64);
        node.work(0.1, &working.iter().map(load).collect::<Vec<_>>());
    }
    [0, 1].map(|job| (node.end_job(job as u32 + 1).unwrap(), busy[job]))
}

/// A sample goes to one job whole, so each can be a few off. Together they have all the work.
#[track_caller]
fn assert_own_figures(pair: [(JobReport, f64); 2]) {
    for ((job, busy), mib) in pair.iter().zip([1000, 3000]) {
        assert_eq!((job.attribution, job.memory_mib), (Attribution::Job, Some(mib)), "{job:?}");
        assert_near(job.busy_seconds, *busy, 4.0 * SAMPLE);
    }
    let together = sum_known(pair.iter().map(|(job, _)| job.busy_seconds));
    assert_near(together, pair[0].1 + pair[1].1, 0.2);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn jobs_that_share_a_gpu_keep_their_own_figures_whatever_passes_between_the_calls(seed: u64) {
        let (mut node, mut rng) = (Node::warm(1), Rng::with_seed(seed));
        let mut delays = rng.fork();
        let delay = move |name: &str| match name {
            "samples" | "weights" => 1.5 * delays.f64(),
            _ => 0.0,
        };
        node.gpus[0].delay = Some(Box::new(delay));
        assert_own_figures(pair_of_jobs(&mut node, &mut rng));
    }

    #[test]
    fn jobs_that_share_a_gpu_keep_their_own_figures_across_a_step_of_the_hosts_clock(
        seed: u64,
        step in prop_oneof![-90.0..90.0, Just(86_400.0)],
    ) {
        let (mut node, mut rng) = (Node::warm(1), Rng::with_seed(seed));
        node.run(10.0 * rng.f64());
        node.gpus[0].host_step = step;
        node.run(40.0 * rng.f64());
        assert_own_figures(pair_of_jobs(&mut node, &mut rng));
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_peak_of_over_a_second_is_seen_on_eight_gpus_with_slow_calls(seed: u64, together: bool) {
        let (mut node, mut rng) = (Node::warm(8), Rng::with_seed(seed));
        node.gpus.iter_mut().for_each(|gpu| gpu.delay = Some(Box::new(|_| 0.05)));
        (0..8).for_each(|gpu| node.start_job(gpu as u32 + 1, &[gpu]));
        let first = rng.u32(10..400);
        let starts = [(); 8].map(|()| if together { first } else { rng.u32(10..400) });
        for tick in 0..500 {
            for (job, (gpu, start)) in (1..).zip(node.gpus.iter_mut().zip(starts)) {
                let mib = if (start..start + 12).contains(&tick) { 9000 } else { 500 };
                gpu.loads = vec![(job, 50, mib), (job * CHILDREN, 0, 300)];
            }
            node.run(0.1);
        }
        (1..=8).for_each(|job| assert_own(node.job(job), 0.5, 9300));
    }
}

#[test]
fn one_call_of_four_seconds_is_no_outage() {
    for call in ["events", "samples", "memory", "list", "counters", "power", "energy"] {
        // A usage of 0 is given only if nothing was missed.
        for percent in [0, 50] {
            let mut node = Node::warm(1);
            node.start_job(1, &[0]);
            node.work(5.0, &[(1, percent, 500)]);
            delay_next(&mut node, call, 4.0);
            node.work(15.0, &[(1, percent, 600)]);
            assert!(node.job(1).run.is_whole, "{call}: {:?}", node.job(1));
            assert_own(node.job(1), f64::from(percent) / 100.0, 600);
        }
    }
}

#[test]
fn a_step_of_the_hosts_clock_costs_no_busy_time() {
    for step in [-60.0, -2.0, 2.0, 60.0] {
        let (mut steady, mut bursty) = (Node::warm(1), Node::warm(1));
        for cycle in 0..40 {
            for node in [&mut steady, &mut bursty].into_iter().filter(|_| cycle == 3) {
                node.gpus[0].host_step = step;
            }
            steady.work(4.7, &[(OUTSIDER, 60, 100)]);
            bursty.work(1.3, &[(OUTSIDER, 90, 100)]);
            bursty.work(3.4, &[(OUTSIDER, 0, 100)]);
        }
        for (mut node, within) in [(steady, 0.2), (bursty, 0.05)] {
            node.work(20.0, &[]);
            assert_near(node.reported_busy(0), node.gpus[0].busy_seconds, within);
        }
    }
}

/// How often each call is made in the next minute.
fn calls_in_a_minute(node: &mut Node, gpu: usize, names: [&str; 3]) -> [u32; 3] {
    node.gpus[gpu].call_counts.clear();
    node.run(60.0);
    names.map(|name| node.gpus[gpu].call_counts.get(name).copied().unwrap_or(0))
}

#[test]
fn lists_wait_for_a_change_and_memory_is_watched_while_there_is_a_job() {
    let (mut node, names) = (Node::new(2), ["memory", "samples", "list"]);
    node.run(30.0);
    assert_eq!(calls_in_a_minute(&mut node, 0, names), [12, 12, 6]);
    node.start_job(1, &[0]);
    node.work(30.0, &[(1, 50, 500)]);
    assert_eq!(calls_in_a_minute(&mut node, 0, names), [60, 60, 6]);
    assert_eq!(calls_in_a_minute(&mut node, 1, names), [60, 12, 6]);
    node.run(200.0);
    assert_eq!(calls_in_a_minute(&mut node, 0, names), [60, 12, 6]);
}

#[test]
fn a_jobs_short_peak_is_seen_even_on_a_gpu_that_it_does_not_hold() {
    for wait in 0..10 {
        let mut node = Node::new(2);
        node.run(30.0);
        node.start_job(1, &[0]);
        node.work(20.0 + 0.47 * f64::from(wait), &[(1, 10, 500)]);
        node.gpus[1].loads = vec![(CHILDREN, 0, 9000)];
        node.run(1.05);
        node.gpus[1].loads.clear();
        node.run(5.0);
        assert_eq!(node.job(1).memory_mib, Some(9000));
    }
}

#[test]
fn a_process_that_takes_over_with_just_as_much_memory_is_noticed() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(40.0, &[(1, 20, 500)]);
    node.work(40.0, &[(OUTSIDER, 90, 500)]);
    assert_own(node.job(1), 0.1, 500);
}

#[test]
fn a_process_that_is_listed_only_after_it_has_its_memory_is_noticed() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.gpus[0].off_the_list.insert(1);
    node.work(2.0, &[(1, 0, 500)]);
    node.gpus[0].off_the_list.clear();
    node.run(1.1);
    assert!(node.job(1).run.first_process.is_some());
}

#[test]
fn memory_that_appears_on_an_idle_node_just_before_a_job_is_not_the_jobs() {
    let mut node = Node::new(1);
    node.run(31.0);
    node.work(3.0, &[(UNLISTED, 0, 7000)]);
    node.start_job(1, &[0]);
    node.run(0.5);
    node.work(60.0, &[(UNLISTED, 0, 7000), (1, 50, 500)]);
    assert_own(node.job(1), 0.5, 500);
}

#[test]
fn a_newcomer_that_takes_just_what_the_job_frees_is_noticed_by_its_work() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(40.0, &[(1, 20, 500)]);
    node.work(40.0, &[(1, 20, 300), (OUTSIDER, 70, 200)]);
    assert_own(node.job(1), 0.2, 500);
}

#[test]
fn a_visitor_that_leaves_before_the_list_is_never_the_jobs_own_peak() {
    for phase in 0..20 {
        let mut node = Node::warm(2);
        // It lives on, so that it can be traced whenever it is listed.
        node.gpus[1].loads = vec![(OUTSIDER, 0, 100)];
        node.gpus[0].delay = Some(Box::new(|name| if name == "list" { 0.3 } else { 0.0 }));
        node.start_job(1, &[0]);
        node.work(40.0 + 0.05 * f64::from(phase), &[(1, 50, 500)]);
        node.work(0.5, &[(1, 50, 500), (OUTSIDER, 0, 9000)]);
        node.work(60.0, &[(1, 50, 500)]);
        match node.job(1).memory_mib {
            Some(_) => assert_own(node.job(1), 0.5, 500),
            None => assert_peak_in_doubt(node.job(1), 0.5, [500, 9500]),
        }
    }
}

#[test]
fn looks_at_memory_do_not_keep_a_very_slow_drivers_rings_unread() {
    for (call, only_memory) in [(0.05, false), (0.06, false), (0.1, false), (0.5, true)] {
        let mut node = Node::warm(8);
        for (job, gpu) in (1..).zip(&mut node.gpus) {
            let delay = move |name: &str| if only_memory && name != "memory" { 0.0 } else { call };
            gpu.delay = Some(Box::new(delay));
            gpu.loads = vec![(job, 50, 500)];
        }
        (0..8).for_each(|gpu| node.start_job(gpu as u32 + 1, &[gpu]));
        node.run(120.0);
        let gaps = node.gpus.iter().flat_map(|gpu| gpu.read_at.windows(2).map(|it| it[1] - it[0]));
        let longest = gaps.fold(0.0, f64::max);
        assert!(longest < 12.0, "{longest} s with calls of {call} s");
        (1..=8).for_each(|job| assert_own(node.job(job), 0.5, 500));
    }
}
