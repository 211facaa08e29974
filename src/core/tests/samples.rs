//! Busy seconds under every kind of fault in the sample ring.

use super::gpu::{Gpu, SAMPLE};
use super::node::{Node, OUTSIDER, settings};
use super::reader::rate;
use super::{assert_near, seconds, seeded};
use crate::backend::ring::Stamped;
use crate::core::{Event, Settings};
use crate::model::*;
use proptest::prelude::*;

#[derive(Clone, Debug)]
enum Incident {
    Load(u32),
    Frozen(f64),
    Suspended(f64),
    /// The driver's clock is stepped by this many microseconds.
    Step(i64),
    Silent(f64),
    Shuffle(u64),
    Repeat,
    /// A new worker sends the whole ring again.
    NewWorker,
    Insert(Stamped),
    Rate(f64),
}

fn harmless() -> impl Strategy<Value = Incident> {
    prop_oneof![
        3 => (0..=100_u32).prop_map(Incident::Load),
        1 => (1.0..9.0).prop_map(Incident::Frozen),
        1 => any::<u64>().prop_map(Incident::Shuffle),
        1 => Just(Incident::Repeat),
        1 => Just(Incident::NewWorker),
        1 => Just(Incident::Insert((0, 0))),
    ]
}

fn any_incident() -> impl Strategy<Value = Incident> {
    let step = prop_oneof![-20_000_000..20_000_000_i64, -(1_i64 << 45)..1 << 45];
    prop_oneof![
        4 => harmless(),
        1 => (9.0..300.0).prop_map(Incident::Frozen),
        1 => (0.0..1e5).prop_map(Incident::Suspended),
        1 => step.prop_map(Incident::Step),
        1 => (1.0..100.0).prop_map(Incident::Silent),
        1 => (any::<u64>(), prop_oneof![0..=100_u32, any::<u32>()]).prop_map(Incident::Insert),
        1 => prop_oneof![-10.0..200.0, Just(f64::NAN), Just(f64::INFINITY)].prop_map(Incident::Rate),
    ]
}

fn period() -> impl Strategy<Value = f64> {
    prop_oneof![Just(SAMPLE), Just(0.2), Just(0.37), Just(1.0)]
}

/// One idle GPU, reported on every second.
fn node(period: f64, phase: f64) -> Node {
    let mut node = Node::with(1, Settings { interval: seconds(1.0), ..settings() });
    node.gpus[0] = Gpu::new(period, phase);
    node.gpus[0].has_rate = false;
    node.run(3.0);
    node
}

/// Lets the incident happen, and one more second pass.
fn apply(node: &mut Node, incident: &Incident) {
    match *incident {
        Incident::Load(percent) => node.gpus[0].loads = vec![(OUTSIDER, percent, 100)],
        Incident::Frozen(time) => node.freeze(time),
        Incident::Suspended(time) => node.suspend(time),
        Incident::Step(by) => node.gpus[0].stamp = node.gpus[0].stamp.saturating_add_signed(by),
        Incident::Silent(time) => {
            node.gpus[0].ring_is_silent = true;
            node.run(time);
        }
        Incident::NewWorker => node.tell(Event::Rediscover),
        _ => {}
    }
    node.gpus[0].ring_is_silent = matches!(incident, Incident::Rate(_));
    let spoiling = incident.clone();
    node.gpus[0].spoil_ring = Some(Box::new(move |samples| match spoiling {
        Incident::Shuffle(seed) => fastrand::Rng::with_seed(seed).shuffle(samples),
        Incident::Repeat => samples.extend(samples.clone()),
        Incident::Insert(sample) => samples.insert(samples.len() / 2, sample),
        _ => {}
    }));
    let mut once = Some(incident.clone());
    node.spoil_readings(move |reading| {
        if let Some(Incident::Rate(percent)) = once.take() {
            reading.devices[0].activity.as_mut().unwrap().rate = Some(rate(percent));
        }
    });
    node.run(1.0);
    node.gpus[0].ring_is_silent = false;
}

/// Idles until all the busy time that was waiting has been reported.
fn drain(node: &mut Node) {
    node.work(3.0, &[]);
    while node.reports.last().unwrap().1.gpus[0].busy_seconds > Some(0.0) {
        node.run(1.0);
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn each_sample_counts_once(
        period in period(),
        phase in 0.0..0.99,
        incidents in prop::collection::vec(harmless(), 1..40),
    ) {
        let mut node = node(period, phase);
        incidents.iter().for_each(|incident| apply(&mut node, incident));
        drain(&mut node);
        // A sample in which the load changes is rounded to a whole percent.
        let rounding = 0.005 * period * (incidents.len() + 1) as f64;
        let truth = node.gpus[0].busy_seconds;
        assert_near(node.reported_busy(0), truth, rounding + 1e-4 * truth);
    }

    #[test]
    fn no_fault_gives_an_impossible_or_frozen_figure(
        period in period(),
        incidents in prop::collection::vec(any_incident(), 1..40),
    ) {
        let mut node = node(period, 0.5);
        incidents.iter().for_each(|incident| apply(&mut node, incident));
        drain(&mut node);
        // A made-up sample or rate is believed, but stands for about two seconds at the most.
        let made_up = |it: &&Incident| matches!(it, Incident::Insert(_) | Incident::Rate(_) | Incident::Step(_));
        let allowed = 2.2 * incidents.iter().filter(made_up).count() as f64;
        let rounding = 0.005 * period * (incidents.len() + 1) as f64;
        let (before, truth) = (node.reported_busy(0), node.gpus[0].busy_seconds);
        prop_assert!(before <= 1.001 * truth + allowed + rounding, "{before} of {truth}");

        node.work(20.0, &[(OUTSIDER, 40, 100)]);
        assert_near(node.reports.last().unwrap().1.usage, 0.4, 1e-6);
        drain(&mut node);
        assert_near(node.reported_busy(0) - before, 8.0, 0.41 * period);
    }

    #[test]
    fn a_step_of_the_drivers_clock_costs_little(period in period(), by in -30_000_000..30_000_000_i64) {
        let mut node = node(period, 0.5);
        node.work(20.0, &[(OUTSIDER, 50, 100)]);
        apply(&mut node, &Incident::Step(by));
        node.run(40.0);
        drain(&mut node);
        assert_near(node.reported_busy(0), 30.5, 0.6);
    }
}

#[test]
fn one_sample_does_not_stand_for_a_silence() {
    let mut node = node(1.0, 0.5);
    node.gpus[0].loads = vec![(OUTSIDER, 100, 100)];
    apply(&mut node, &Incident::Silent(300.0));
    assert_near(node.reported_busy(0), 1.0, 0.01);
}

#[test]
fn the_rate_stands_in_for_a_silent_ring() {
    let mut node = Node::warm(1);
    node.gpus[0].ring_is_silent = true;
    node.work(60.0, &[(OUTSIDER, 70, 100)]);
    let gpu = &node.reports.last().unwrap().1.gpus[0];
    assert_near(gpu.usage, 0.7, 1e-6);
    assert_eq!(gpu.usage_source, Some(Source::Rates));
}

#[test]
fn one_failed_reading_of_the_ring_loses_nothing() {
    let mut node = node(SAMPLE, 0.5);
    node.gpus[0].has_rate = true;
    node.work(5.0, &[(OUTSIDER, 20, 100)]);
    node.gpus[0].ring_fails = true;
    node.work(1.0, &[(OUTSIDER, 100, 100)]);
    assert_eq!(node.reports.last().unwrap().1.usage, None);
    node.gpus[0].ring_fails = false;
    node.work(5.0, &[(OUTSIDER, 20, 100)]);
    drain(&mut node);
    assert_near(node.reported_busy(0), 3.0, 0.01);
}

#[test]
fn a_stopped_monitor_catches_up_from_the_ring_and_invents_nothing() {
    // The ring holds the last 12 s.
    for (stopped_for, recovered) in [(8.0, 8.0), (100.0, 12.0)] {
        let mut node = node(SAMPLE, 0.0);
        node.gpus[0].loads = vec![(OUTSIDER, 100, 100)];
        node.freeze(stopped_for);
        drain(&mut node);
        assert_near(node.reported_busy(0), recovered, 0.01);
    }
}

#[test]
fn nothing_is_lost_later_if_the_newest_sample_is_withheld_from_the_first_reading() {
    for phase in [0.1, 0.5, 0.9] {
        let mut node = Node::with(1, Settings { interval: seconds(0.2), ..settings() });
        node.gpus[0] = Gpu::new(SAMPLE, phase);
        node.gpus[0].spoil_ring = Some(Box::new(|ring| _ = ring.pop()));
        node.run(0.4);
        let before = node.reported_busy(0);
        node.work(4.0, &[(OUTSIDER, 50, 100)]);
        drain(&mut node);
        assert_near(node.reported_busy(0) - before, 2.0, 0.005);
    }
}

#[test]
fn busy_seconds_never_exceed_the_time_elapsed() {
    for period in [SAMPLE, 0.37, 1.0] {
        // The ring is full of older work, and then its timestamps run ahead.
        let mut node = Node::with(1, Settings { interval: seconds(0.3), ..settings() });
        node.gpus[0] = Gpu::new(period, 0.0);
        for _ in 0..100 {
            node.gpus[0].stamp += 50_000;
            node.work(0.3, &[(OUTSIDER, 100, 100)]);
            assert!(node.reported_busy(0) <= node.time());
        }
        assert_near(node.reported_busy(0), 30.0, period + 0.5);
    }
}
