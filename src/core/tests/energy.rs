//! Energy counters that disagree with the power, and loads that only make it seem so.

use super::assert_near;
use super::node::{Node, OUTSIDER};
use crate::model::*;

/// A GPU with a limit of 250 W, whose counter is `counter` of the true one.
fn node_with(mut counter: impl FnMut(u64) -> u64 + 'static) -> Node {
    let mut node = Node::new(1);
    node.spoil_readings(move |reading| {
        let default_limit_milliwatts = Some(250_000);
        reading.health = Some(Health { default_limit_milliwatts, ..Health::default() });
        if let Some(power) = &mut reading.power {
            power.millijoules = power.millijoules.map(&mut counter);
        }
    });
    node.work(3.0, &[(OUTSIDER, 0, 100)]);
    node
}

/// Works flat out and idles by turns. Returns the energy reported over the true energy.
fn alternate(node: &mut Node, (busy, idle): (f64, f64), turns: u32) -> f64 {
    let both = |node: &mut Node| {
        // It ends just after a reading of the energy.
        let reported = |node: &Node| node.report().gpus[0].power.energy_joules_total;
        let before = reported(node);
        while reported(node) == before {
            node.run(0.1);
        }
        (reported(node).unwrap(), node.gpus[0].joules)
    };
    let before = both(node);
    for _ in 0..turns {
        node.work(busy, &[(OUTSIDER, 100, 100)]);
        node.work(idle, &[(OUTSIDER, 0, 100)]);
    }
    let after = both(node);
    (after.0 - before.0) / (after.1 - before.1)
}

#[test]
fn a_counter_that_disagrees_is_noted_and_used_whatever_the_load() {
    for factor in [2.5, 0.57] {
        let mut node = node_with(move |true_count| (true_count as f64 * factor) as u64);
        assert_near(alternate(&mut node, (100.0, 100.0), 2), factor, 0.01);
        let report = node.report();
        assert_eq!(report.findings.status(), Status::Ok);
        let note = format!("GPU-a0c0de00: its energy counter runs at {factor:.2} times its power");
        assert!(report.findings.reason().unwrap().starts_with(&note), "{report:?}");
    }
}

#[test]
fn the_note_follows_a_counter_whose_error_has_changed() {
    let (mut readings, mut last, mut shown) = (0, 0, 0);
    let mut node = node_with(move |true_count| {
        readings += 1;
        shown += (true_count - last) * if readings < 30 { 2 } else { 4 };
        last = true_count;
        shown
    });
    node.run(900.0);
    let reason = node.report().findings.reason().unwrap();
    assert!(reason.contains("runs at 4.00 times"), "{reason}");
}

#[test]
fn a_counter_that_is_nonsense_is_not_used_even_where_its_rise_is_possible() {
    let mut node = node_with(|true_count| 20 * true_count);
    node.run(250.0);
    assert_near(alternate(&mut node, (100.0, 100.0), 2), 1.0, 0.05);
    assert!(node.report().findings.reason().unwrap().ends_with("energy is from the power"));
}

#[test]
fn a_counter_that_catches_up_is_not_counted_twice() {
    let (mut readings, mut shown) = (0, 0);
    let mut node = node_with(move |true_count| {
        readings += 1;
        shown = if readings % 3 == 0 { shown } else { true_count };
        shown
    });
    assert_near(alternate(&mut node, (300.0, 100.0), 1), 1.0, 0.03);
    assert_eq!(node.report().findings.reason(), None);
}

#[test]
fn bursts_that_every_power_reading_misses_or_hits_raise_no_remark() {
    for (busy, idle) in [(4.0, 6.0), (1.0, 9.0), (1.0, 1.0), (0.3, 0.7), (7.0, 3.0)] {
        let mut node = node_with(|true_count| true_count);
        // Energy is read every 10 s, so each reading meets the same phase.
        assert_near(alternate(&mut node, (busy, idle), (300.0 / (busy + idle)) as u32), 1.0, 0.01);
        assert!(node.reports.iter().all(|(_, report)| report.findings.reason().is_none()));
    }
}
