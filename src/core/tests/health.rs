//! A sick GPU stays sick until there is evidence that it has healed.

use super::gpu::Call;
use super::node::{Node, settings};
use crate::core::{Event, Settings};
use crate::model::*;
use std::cell::RefCell;
use std::rc::Rc;

/// What the driver says of the one GPU, at every poll.
#[derive(Default)]
struct Driver {
    health: Health,
    /// The next readings of the energy counter, last first, in place of the true ones.
    glitches: Vec<u64>,
}

fn sound() -> Health {
    Health {
        wants_recovery: Some(false),
        memory_errors: Some(0),
        memory_repair: Some(MemoryRepair::None),
        ..Health::default()
    }
}

fn failing(kind: FaultKind) -> Health {
    let failed_calls = [("call".to_owned(), kind)].into();
    Health { failed_calls, has_failed_query: true, ..Health::default() }
}

/// One answer for each way in which a driver says that a GPU is sick.
fn complaints() -> [Health; 6] {
    let repair = |repair| Health { memory_repair: Some(repair), ..sound() };
    [
        Health { wants_recovery: Some(true), ..sound() },
        Health { wants_recovery: None, memory_errors: Some(1), ..sound() },
        repair(MemoryRepair::RemapPending),
        repair(MemoryRepair::RemapFailed),
        repair(MemoryRepair::RetirementPending),
        failing(FaultKind::NeedsReset),
    ]
}

fn node_with(health: Health) -> (Node, Rc<RefCell<Driver>>) {
    let driver = Rc::new(RefCell::new(Driver { health, ..Driver::default() }));
    let (mut node, said) =
        (Node::with(1, Settings { may_rest: false, ..settings() }), driver.clone());
    node.gpus[0].joules = 1e6;
    node.spoil_readings(move |reading| {
        reading.health = Some(said.borrow().health.clone());
        if let Some(power) = &mut reading.power {
            power.millijoules = said.borrow_mut().glitches.pop().or(power.millijoules);
        }
    });
    node.run(3.0);
    (node, driver)
}

fn node_after_xid() -> (Node, Rc<RefCell<Driver>>) {
    let (mut node, driver) = node_with(sound());
    node.gpus[0].xid = Some(79);
    node.run(2.0);
    (node, driver)
}

fn state(node: &Node) -> DeviceState {
    node.report().gpus[0].state
}

/// Looks often enough to see the moments in which a worker starts.
#[track_caller]
fn assert_stays(node: &mut Node, expected: DeviceState, time: f64) {
    for _ in 0..(time / 0.04) as u32 {
        node.run(0.04);
        assert_eq!(state(node), expected, "at {} s", node.time());
    }
}

/// A restart, SIGHUP, and a pause.
const FRESH_STARTS: [fn(&mut Node); 3] = [
    |node| node.restart(1.0),
    |node| node.tell(Event::Rediscover),
    |node| {
        node.tell(Event::Paused(true));
        assert_stays(node, state(node), 1.0);
        node.tell(Event::Paused(false));
    },
];

#[test]
fn only_a_good_answer_takes_back_a_complaint() {
    for complaint in complaints() {
        let (mut node, driver) = node_with(complaint.clone());
        for health in [complaint, failing(FaultKind::Other)] {
            driver.borrow_mut().health = health;
            assert_stays(&mut node, DeviceState::NeedsReset, 2.0);
            for start_afresh in FRESH_STARTS {
                start_afresh(&mut node);
                assert_stays(&mut node, DeviceState::NeedsReset, 2.0);
            }
        }
        driver.borrow_mut().health = sound();
        node.run(2.0);
        assert_eq!((state(&node), node.report().findings.reason()), (DeviceState::Ok, None));
    }
}

#[test]
fn a_complaint_whose_query_has_gone_lasts_until_the_admin_tells_of_a_reset() {
    let (mut node, driver) = node_with(complaints()[2].clone());
    driver.borrow_mut().health = Health::default();
    assert_stays(&mut node, DeviceState::NeedsReset, 10.0);
    node.tell(Event::Rediscover);
    node.run(1.0);
    assert_eq!(state(&node), DeviceState::Ok);
}

#[test]
fn a_gpu_that_cannot_be_read_is_sick_until_it_is_read() {
    for start_afresh in FRESH_STARTS {
        let mut node = Node::warm(1);
        node.gpus[0].calls = Call::Hangs;
        node.run(25.0);
        start_afresh(&mut node);
        assert_stays(&mut node, DeviceState::Unresponsive, 25.0);
        node.gpus[0].calls = Call::Works;
        node.run(30.0);
        assert_eq!(state(&node), DeviceState::Ok);
    }
}

#[test]
fn the_admin_can_clear_an_xid_unless_the_driver_still_complains() {
    let (mut node, driver) = node_after_xid();
    driver.borrow_mut().health = failing(FaultKind::NeedsReset);
    node.tell(Event::Rediscover);
    assert_stays(&mut node, DeviceState::NeedsReset, 2.0);
    driver.borrow_mut().health = sound();
    assert_stays(&mut node, DeviceState::NeedsReset, 2.0);
    node.tell(Event::Rediscover);
    node.run(1.0);
    assert_eq!(state(&node), DeviceState::Ok);
}

#[test]
fn an_xid_outlasts_a_spell_of_being_lost() {
    for kind in [FaultKind::Lost, FaultKind::NeedsReset] {
        let (mut node, _driver) = node_after_xid();
        while !node.core.is_reading() {
            node.run(0.001);
        }
        let worker = *node.workers.keys().next().unwrap();
        node.tell(Event::WorkerFailed(worker, Fault::new(kind, "for a moment")));
        node.run(0.1);
        assert_eq!(node.report().findings.faults[0].kind, kind);
        node.run(60.0);
        assert_eq!(node.report().findings.reason().unwrap(), "GPU-a0c0de00: hardware error Xid 79");
    }
}

#[test]
fn a_restart_of_the_energy_counter_clears_an_xid_and_a_glitch_does_not() {
    let (mut node, driver) = node_after_xid();
    for glitches in [vec![0], vec![0, 0, 0], vec![u64::MAX], vec![900_000_001, 900_000_000]] {
        driver.borrow_mut().glitches = glitches;
        assert_stays(&mut node, DeviceState::NeedsReset, 60.0);
    }
    node.gpus[0].joules = 0.0;
    node.run(25.0);
    assert_eq!(state(&node), DeviceState::Ok);
}

fn announce(node: &mut Node, event: HardwareEvent) {
    let worker = *node.workers.keys().next().unwrap();
    let uuid = node.report().gpus[0].uuid.clone();
    let reply = Reply::HardwareError(uuid, event);
    node.tell(Event::Reply { worker, reply, owners: Default::default() });
}

#[test]
fn an_event_of_containment_covers_only_the_error_that_it_came_with() {
    let count = |errors| Health { wants_recovery: None, memory_errors: Some(errors), ..sound() };
    let (mut node, driver) = node_with(count(0));
    let mut meet_errors = |errors, contained: bool| {
        if contained {
            announce(&mut node, HardwareEvent::ContainedError);
        }
        driver.borrow_mut().health = count(errors);
        node.run(6.0);
        node.restart(1.0);
        node.run(2.0);
        state(&node)
    };
    assert_eq!(meet_errors(2, true), DeviceState::Ok);
    assert_eq!(meet_errors(3, true), DeviceState::Ok);
    assert_eq!(meet_errors(4, false), DeviceState::NeedsReset);
    assert_eq!(meet_errors(5, true), DeviceState::NeedsReset);
}

#[test]
fn a_monitor_that_inherits_a_sick_gpu_has_not_failed_while_it_starts() {
    let (mut node, _driver) = node_after_xid();
    node.driver_start = Call::Stalls;
    node.restart(1.0);
    node.run(5.0);
    assert_eq!(
        (node.report().findings.status(), state(&node)),
        (Status::Starting, DeviceState::NeedsReset)
    );
}

#[test]
fn a_source_that_always_fails_keeps_no_healed_gpu_sick() {
    let calls = |calls: &[(&str, FaultKind)]| Health {
        failed_calls: calls.iter().map(|(call, kind)| (call.to_string(), *kind)).collect(),
        ..Health::default()
    };
    let all_refuse = calls(&[("v2", FaultKind::NeedsReset), ("v1", FaultKind::NeedsReset)]);
    for complaint in [all_refuse, complaints()[2].clone()] {
        let (mut node, driver) = node_with(complaint);
        assert_eq!(state(&node), DeviceState::NeedsReset);
        driver.borrow_mut().health = calls(&[("v2", FaultKind::Other)]);
        node.tell(Event::Rediscover);
        node.run(2.0);
        assert_eq!(state(&node), DeviceState::Ok);
    }
}

#[test]
fn an_event_of_containment_excuses_no_error_that_comes_much_later() {
    let count = |errors| Health { wants_recovery: None, memory_errors: Some(errors), ..sound() };
    let (mut node, driver) = node_with(count(0));
    announce(&mut node, HardwareEvent::ContainedError);
    node.run(10.0);
    driver.borrow_mut().health = count(5);
    node.run(2.0);
    assert_eq!(state(&node), DeviceState::NeedsReset);
}

fn time_out(node: &mut Node) {
    announce(node, HardwareEvent::Xid(119));
    announce(node, HardwareEvent::Unavailable);
}

#[test]
fn a_timeout_is_over_after_five_good_minutes_and_each_setback_starts_them_again() {
    let setbacks: [fn(&mut Node, &RefCell<Driver>); 4] = [
        |node, _| time_out(node),
        |node, _| node.gpus[0].calls = Call::Fails,
        |_, driver| driver.borrow_mut().health = failing(FaultKind::Other),
        |_, driver| driver.borrow_mut().health.memory_errors = None,
    ];
    for (setback, delay) in setbacks.into_iter().zip([200.0, 200.0, 200.0, 0.0]) {
        let (mut node, driver) = node_with(sound());
        time_out(&mut node);
        node.run(200.0);
        setback(&mut node, &driver);
        node.run(3.0);
        (node.gpus[0].calls, driver.borrow_mut().health) = (Call::Works, sound());
        node.run(delay + 90.0);
        assert_eq!(state(&node), DeviceState::NeedsReset);
        node.run(30.0);
        assert_eq!((state(&node), node.report().findings.reason()), (DeviceState::Ok, None));
    }
}

#[test]
fn time_ends_no_other_xid_and_no_timeout_that_the_driver_does_not_speak_for() {
    let (mut node, _driver) = node_after_xid();
    time_out(&mut node);
    node.run(1000.0);
    assert_eq!(node.report().findings.reason().unwrap(), "GPU-a0c0de00: hardware error Xid 79");

    for wants_recovery in [None, Some(true)] {
        let (mut node, _driver) = node_with(Health { wants_recovery, ..sound() });
        time_out(&mut node);
        node.run(1000.0);
        assert!(node.report().findings.reason().unwrap().contains("Xid 119"));
    }
}

#[test]
fn the_action_that_the_driver_asked_for_outlasts_failed_queries_and_a_restart() {
    let recovery = Some(Recovery::Reboot);
    let (mut node, driver) = node_with(Health { wants_recovery: Some(true), recovery, ..sound() });
    driver.borrow_mut().health = failing(FaultKind::Other);
    node.restart(1.0);
    node.run(5.0);
    let fault = &node.report().findings.faults[0];
    assert_eq!((fault.kind, state(&node)), (FaultKind::NeedsReboot, DeviceState::NeedsReset));
    assert!(fault.text.ends_with("asks for a reboot of the node"), "{fault}");
}
