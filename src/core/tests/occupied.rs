//! Use of a GPU that no job holds.

use super::gpu::{Load, UNLISTED};
use super::node::*;
use crate::core::Event;
use crate::model::*;

const LEAK: Load = (OUTSIDER, 0, 78_000);
const DISPLAY: Load = (OUTSIDER + 1, 15, 900);

/// The reason, where the startd offers every GPU.
fn reason(node: &mut Node) -> Option<String> {
    for (device, ..) in node.core.lasting_uses() {
        node.core.handle(node.now, Event::Occupied(device));
    }
    let mut report = node.report();
    report.tell_of_occupants(|_| Some("ann".to_owned()));
    let is_occupied = report.gpus[0].state == DeviceState::Occupied;
    assert_eq!(report.findings.status() != Status::Ok, is_occupied);
    report.gpus[0].reason.clone()
}

#[test]
fn a_process_that_outlives_its_job_is_named_after_half_a_minute_and_until_it_ends() {
    let mut node = Node::warm(1);
    node.start_job(1, &[0]);
    node.work(100.0, &[DISPLAY, LEAK, (1, 50, 100)]);
    assert_eq!(reason(&mut node), None);
    node.end_job(1);
    node.run(25.0);
    assert_eq!(reason(&mut node), None);
    node.run(15.0);
    let named = Some("occupied by pid 1000 of ann, with 78000 MiB".to_owned());
    assert_eq!(reason(&mut node), named);

    // None of these frees it, even for a moment.
    let events: [fn(&mut Node); 5] = [
        |node| node.restart(1.0),
        |node| node.gpus[0].list_fails = true,
        |node| node.start_undescribed_job(2, node.now),
        |node| node.start_job(3, &[0]),
        |node| node.gpus[0].loads[1].2 -= 500,
    ];
    for event in events {
        event(&mut node);
        assert_eq!(node.report().gpus[0].state, DeviceState::Occupied);
        for _ in 0..40 {
            node.run(1.0);
            assert_eq!(reason(&mut node), named);
        }
        node.gpus[0].list_fails = false;
    }
    node.work(6.0, &[DISPLAY, (3, 90, 70_000)]);
    assert_eq!(reason(&mut node), None);
}

#[test]
fn jobs_that_fail_there_one_after_another_do_not_hide_it() {
    let mut node = Node::warm(1);
    for job in 1..10 {
        node.start_job(job, &[0]);
        node.work(5.5, &[LEAK, (job, 0, 400)]);
        node.end_job(job);
    }
    assert!(reason(&mut node).is_some());
}

#[test]
fn pauses_in_the_work_are_bridged_but_not_its_end_or_that_of_the_process() {
    for (last, seconds) in [(&[DISPLAY][..], 6.0), (&[DISPLAY, (OUTSIDER, 0, 500)], 50.0)] {
        let mut node = Node::warm(1);
        node.work(5.0, &[DISPLAY]);
        for round in 0..10 {
            for (percent, seconds) in [(80, 17.0), (0, 3.0)] {
                node.work(seconds, &[DISPLAY, (OUTSIDER, percent, 500)]);
                assert_eq!(reason(&mut node).is_some(), round >= 1, "{round}");
            }
        }
        node.work(seconds, last);
        assert_eq!(reason(&mut node), None);
    }
}

#[test]
fn a_display_is_not_blamed_for_a_stuck_reading() {
    let mut node = Node::warm(1);
    (node.gpus[0].is_stuck, node.gpus[0].lacks_compute) = (true, true);
    node.work(100.0, &[DISPLAY]);
    assert_eq!(reason(&mut node), None);
}

#[test]
fn a_gpu_that_is_not_read_stays_occupied_and_no_pid_is_named() {
    let mut node = Node::warm(1);
    node.work(60.0, &[LEAK]);
    assert!(reason(&mut node).is_some());
    node.tell(Event::Paused(true));
    node.work(3600.0, &[]);
    assert_eq!((reason(&mut node), node.report().gpus[0].state), (None, DeviceState::Occupied));
    node.tell(Event::Paused(false));
    node.run(2.0);
    assert_eq!(node.report().gpus[0].state, DeviceState::Ok);
}

#[test]
fn heavy_use_counts_whoever_makes_it_and_a_display_or_a_cache_does_not() {
    let cases: [(&[Load], Option<&str>); 6] = [
        (&[DISPLAY], None),
        (&[DISPLAY, (UNLISTED, 0, 30_000)], None),
        (&[DISPLAY, (OUTSIDER, 80, 500)], Some("pid 1000 of ann, with 500 MiB")),
        (&[(OUTSIDER, 0, 1500), (OUTSIDER + 2, 0, 1600)], Some("pid 1002")),
        (&[(UNKNOWN, 0, 9000)], Some("pid 9000")),
        // A job that holds the other GPU.
        (&[(1, 50, 9000)], Some("pid 1 ")),
    ];
    for (loads, words) in cases {
        let mut node = Node::warm(2);
        node.start_job(1, &[1]);
        node.work(5.0, &[DISPLAY]);
        node.work(60.0, loads);
        let reason = reason(&mut node);
        assert_eq!(reason.is_some(), words.is_some(), "{loads:?}: {reason:?}");
        assert!(reason.unwrap_or_default().contains(words.unwrap_or_default()), "{loads:?}");
    }
}

#[test]
fn a_younger_display_is_not_taken_for_the_one_that_works() {
    let mut node = Node::warm(1);
    node.work(5.0, &[(OUTSIDER, 80, 500)]);
    node.work(60.0, &[(OUTSIDER, 80, 500), DISPLAY]);
    reason(&mut node);
    node.run(10.0);
    assert_eq!(reason(&mut node).unwrap(), "occupied by pid 1000 of ann, with 500 MiB");
}

#[test]
fn a_job_whose_processes_or_gpus_are_not_known_occupies_nothing() {
    for (pid, names) in [(UNKNOWN, vec!["GPU-a0c0de00".to_owned()]), (1, vec!["OCL7".to_owned()])] {
        let mut node = Node::warm(1);
        node.work(3.0, &[LEAK]);
        node.start_undescribed_job(1, node.now);
        node.describe_by_names(1, names);
        node.work(100.0, &[(pid, 90, 70_000)]);
        assert_eq!(reason(&mut node), None);
    }
}

#[test]
fn a_gpu_that_the_startd_does_not_offer_is_never_occupied() {
    let mut node = Node::warm(1);
    node.work(60.0, &[LEAK]);
    let report = node.report();
    assert_eq!((report.gpus[0].state, report.findings.reason()), (DeviceState::Ok, None));
    assert!(report.gpus[0].occupant.is_none());
}
