//! Workers that fail in every way, some beyond SIGKILL.

use super::gpu::Call;
use super::node::{Node, OUTSIDER, settings};
use super::{assert_near, seconds, seeded};
use crate::core::{Event, Measurement, Settings};
use crate::model::*;
use crate::tuning::once::{MEASURE_FOR, POLL_EVERY};
use proptest::prelude::*;

const CARDS: usize = 3;

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![Just(Call::Works), Just(Call::Fails), Just(Call::Crashes), Just(Call::Hangs)]
}

/// The longest time for which the GPU has gone unread.
fn longest_gap(node: &Node, gpu: usize) -> f64 {
    let times = [&[0.0], &node.gpus[gpu].read_at[..], &[node.time()]].concat();
    times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
}

fn all_read_within(node: &Node, time: f64) -> bool {
    node.gpus.iter().all(|gpu| gpu.read_at.last().is_some_and(|at| node.time() - at <= time))
}

fn states(node: &Node) -> Vec<DeviceState> {
    node.report().gpus.iter().map(|gpu| gpu.state).collect()
}

/// A node at rest, whose last GPU has worked at 50% from its third second on.
fn resting_node() -> Node {
    let mut node = Node::warm(2);
    node.gpus[1].loads = vec![(OUTSIDER, 50, 100)];
    node.run_until(31.0);
    assert!(node.polls.last().unwrap().1.resting);
    node
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn healthy_cards_are_read_before_their_rings_overflow(
        unkillable: bool,
        may_rest: bool,
        events in prop::collection::vec((prop_oneof![Just(0), Just(2_usize)], call(), 0.0..60.0), 1..16),
    ) {
        let mut node = Node::with(CARDS, Settings { may_rest, ..settings() });
        node.unkillable = unkillable;
        for (card, call, time) in events {
            node.gpus[card].calls = call;
            node.run(time);
        }
        node.run(10.0);
        prop_assert!(longest_gap(&node, 1) < 10.0, "{}", longest_gap(&node, 1));
    }

    #[test]
    fn workers_are_capped_and_everything_recovers(
        unkillable: bool,
        events in prop::collection::vec((0..=CARDS, call(), 0.0..250.0), 1..10),
    ) {
        let mut node = Node::new(CARDS);
        node.unkillable = unkillable;
        for (part, call, time) in events {
            *node.gpus.get_mut(part).map_or(&mut node.driver_start, |gpu| &mut gpu.calls) = call;
            node.run(time);
        }
        node.gpus.iter_mut().for_each(|gpu| gpu.calls = Call::Works);
        (node.driver_start, node.unkillable) = (Call::Works, false);
        for worker in std::mem::take(&mut node.stuck) {
            node.tell(Event::WorkerGone(worker));
        }
        node.run(400.0);
        prop_assert!(all_read_within(&node, 5.0));
        prop_assert_eq!((node.report().findings.status(), node.report().findings.reason()), (Status::Ok, None));
        prop_assert!(node.workers.len() <= 2, "{} workers", node.workers.len());
    }
}

#[test]
fn a_start_that_hangs_beyond_sigkill_is_not_tried_for_ever() {
    let mut node = Node::new(CARDS);
    (node.unkillable, node.driver_start) = (true, Call::Hangs);
    node.run(5000.0);
    // Four that were to sample, and one that was to list the ordinals.
    assert_eq!((node.stuck.len(), node.workers.len()), (5, 0));
    assert_eq!(node.report().findings.status(), Status::Failed);
}

#[test]
fn an_isolated_worker_takes_the_other_cards_back_if_no_new_one_can_start() {
    let mut node = Node::with(CARDS, Settings { may_rest: false, ..settings() });
    node.run(3.0);
    node.driver_start = Call::Fails;
    for calls in [Call::Stalls, Call::Works] {
        node.gpus[0].calls = calls;
        node.run(5.0);
    }
    assert!(node.core.drivers()[0].fault.is_some() && all_read_within(&node, 1.0));
    node.driver_start = Call::Works;
    node.run(40.0);
    assert_eq!(node.core.drivers()[0].fault, None);
}

/// A node whose first GPU holds up the first round, and on which no second worker can start.
fn node_with_one_slow_worker(settings: Settings) -> Node {
    let mut node = Node::with(2, settings);
    (node.gpus[0].calls, node.gpus[1].loads) = (Call::Stalls, vec![(OUTSIDER, 50, 100)]);
    node.run(1.0);
    node.driver_start = Call::Fails;
    node.run(3.0);
    node
}

#[test]
fn a_gpu_behind_a_slow_one_is_named_and_then_read_although_no_new_worker_can_start() {
    let mut node = node_with_one_slow_worker(settings());
    let reason = node.report().findings.reason().unwrap();
    assert!(reason.contains("GPU at index 1 is not read, as no new worker can start"), "{reason}");
    for _ in 0..10 {
        node.gpus[0].calls = Call::Works;
        node.run(0.11);
        node.gpus[0].calls = Call::Stalls;
        node.run(4.0);
        assert_eq!(states(&node), [DeviceState::Ok; 2]);
    }
    assert_near(node.reports.last().unwrap().1.gpus[1].usage, 0.5, 0.01);
}

#[test]
fn a_single_measurement_waits_for_its_only_worker() {
    let mut node = node_with_one_slow_worker(Settings { interval: POLL_EVERY, ..settings() });
    let mut measurement = Measurement::new(&node.core, node.now, MEASURE_FOR, false);
    (node.takes_reports, node.gpus[0].calls) = (false, Call::Works);
    while !measurement.is_over(&node.core, node.now) {
        node.run(0.01);
    }
    assert_near(node.report().gpus[1].usage, 0.5, 0.1);
}

#[test]
fn a_gpu_whose_own_worker_the_host_refuses_is_not_blamed() {
    let mut node = Node::warm(2);
    node.gpus[0].calls = Call::Stalls;
    node.run(5.0);
    let isolated = *node.workers.keys().next().unwrap();
    node.tell(Event::WorkerFailed(isolated, Fault::new(FaultKind::Host, "out of processes")));
    node.run(0.1);
    assert_eq!(states(&node), [DeviceState::Unknown, DeviceState::Ok]);
    assert_eq!(node.report().findings.reason().unwrap(), "GPU-a0c0de00: out of processes");
}

#[test]
fn a_working_worker_is_kept_while_no_new_one_can_start() {
    let mut node = Node::warm(CARDS);
    node.driver_start = Call::Fails;
    node.run(1000.0);
    assert!(node.core.drivers()[0].fault.is_some());
    assert!((0..CARDS).all(|gpu| longest_gap(&node, gpu) < 5.1));
}

#[test]
fn a_hang_does_not_hold_up_the_other_gpus_for_the_whole_timeout() {
    let mut node = Node::with(CARDS, Settings { may_rest: false, ..settings() });
    node.run(3.0);
    node.gpus[1].calls = Call::Hangs;
    node.run(25.0);
    assert!(longest_gap(&node, 0) < 3.5 && longest_gap(&node, 2) < 3.5);
    assert_eq!(states(&node), [DeviceState::Ok, DeviceState::Unresponsive, DeviceState::Ok]);
    assert_eq!(node.report().findings.status(), Status::Degraded);
}

#[test]
fn a_hang_while_resting_is_named_and_the_other_gpus_lose_nothing() {
    for delay in [0.0, 1.0, 2.0, 3.0, 4.0] {
        let mut node = resting_node();
        node.run(delay);
        node.gpus[0].calls = Call::Hangs;
        node.run(30.0);
        assert_eq!(states(&node), [DeviceState::Unresponsive, DeviceState::Ok]);
        let reason = node.report().findings.reason().unwrap();
        assert_eq!(reason, "GPU-a0c0de00: the driver did not answer within 20 s");
        node.gpus[1].loads.clear();
        node.run(10.0);
        assert_near(node.reported_busy(1), node.gpus[1].busy_seconds, 0.01);
    }
}

#[test]
fn an_xid_is_kept_although_the_next_check_hangs() {
    let mut node = resting_node();
    node.gpus[0].xid = Some(79);
    node.run(1.0);
    node.gpus[0].calls = Call::Hangs;
    node.run(30.0);
    assert_eq!(states(&node)[0], DeviceState::Unresponsive);
    node.gpus[0].calls = Call::Works;
    node.run(60.0);
    assert_eq!(states(&node), [DeviceState::NeedsReset, DeviceState::Ok]);
    node.restart(1.0);
    node.run(3.0);
    assert_eq!(node.report().findings.reason().unwrap(), "GPU-a0c0de00: hardware error Xid 79");
}

/// The waits between these tries double from 1 s to 30 s, less a quarter at the most.
#[track_caller]
fn assert_backoff(tries: &[f64]) {
    assert!(tries.len() > 8, "{tries:?}");
    for (pair, nominal) in tries.windows(2).zip([1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0, 30.0]) {
        assert!((0.75 * nominal..nominal + 0.2).contains(&(pair[1] - pair[0])), "{tries:?}");
    }
}

#[test]
fn a_driver_that_does_not_start_is_retried_with_backoff() {
    let mut node = Node::new(1);
    node.driver_start = Call::Fails;
    node.run(130.0);
    assert_backoff(&node.samplers_started);
}

#[test]
fn a_sick_gpu_is_retried_with_backoff_and_then_rejoins_the_others() {
    let mut node = Node::new(2);
    node.gpus[0].calls = Call::Fails;
    node.run(130.0);
    assert_backoff(&node.samplers_started);
    assert!(longest_gap(&node, 1) < 5.1);
    node.gpus[0].calls = Call::Works;
    node.run(31.0);
    assert_eq!((node.report().findings.status(), node.workers.len()), (Status::Ok, 2));
    node.run(35.0);
    assert_eq!((node.report().findings.status(), node.workers.len()), (Status::Ok, 1));
}

#[test]
fn a_stalled_monitor_blames_no_worker() {
    let mut node = Node::warm(2);
    // The worker has been asked, and has not answered yet.
    let polls = node.polls.len();
    while node.polls.len() == polls {
        node.run(0.001);
    }
    assert!(node.core.is_reading());
    node.freeze(100.0);
    node.run(10.0);
    assert_eq!((node.samplers_started.len(), node.report().findings.status()), (1, Status::Ok));
    assert!(node.reports.iter().all(|(_, report)| report.findings.faults.is_empty()));
}

#[test]
fn a_single_measurement_takes_a_second_or_waits_out_one_hang() {
    for (calls, takes, status) in
        [(Call::Works, 1.1, Status::Ok), (Call::Hangs, 5.1, Status::Degraded)]
    {
        let mut settings = Settings { interval: POLL_EVERY, may_rest: false, ..settings() };
        settings.timing.call_timeout = seconds(5.0);
        let mut node = Node::with(2, settings);
        node.takes_reports = false;
        (node.gpus[0].calls, node.gpus[1].loads) = (calls, vec![(OUTSIDER, 60, 100)]);
        let mut measurement = Measurement::new(&node.core, node.now, MEASURE_FOR, false);
        while !measurement.is_over(&node.core, node.now) {
            node.run(0.01);
        }
        assert_near(node.time(), takes, 0.15);
        let report = node.report();
        assert_eq!(report.findings.status(), status);
        assert_near(report.gpus[1].usage, 0.6, 0.1);
    }
}
