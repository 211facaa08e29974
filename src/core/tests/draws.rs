//! The split of a shared GPU, whose samples each name one process or none.

use super::gpu::{Naming, SAMPLE};
use super::node::{Node, OUTSIDER, settings};
use super::records::is_own;
use super::{assert_near, seconds};
use crate::core::Settings;
use fastrand::Rng;

/// Each phase is a length, and the percent of two jobs in it. They repeat.
type Pattern = &'static [(f64, [u32; 2])];

const STEADY: [(&str, Pattern); 3] = [
    ("2% and 2%", &[(6.0, [2, 2])]),
    ("10% and 60%", &[(6.0, [10, 60])]),
    ("50% and 50%", &[(6.0, [50, 50])]),
];
const BURSTS: [(&str, Pattern); 4] = [
    ("10%, and 2 s at 90% every 6 s", &[(4.0, [10, 0]), (2.0, [10, 90])]),
    ("10%, and 0.7 s at 90% every 1.5 s", &[(0.8, [10, 0]), (0.7, [10, 90])]),
    ("20%, and 1.3 s at 30% every 3 s", &[(1.7, [20, 0]), (1.3, [20, 30])]),
    ("5% and 80%, by turns of 2.5 s", &[(2.5, [5, 0]), (2.5, [0, 80])]),
];

/// By how much each job's usage is off after a run, in which both must have had their own figures.
fn errors(pattern: Pattern, naming: Naming, run: f64, seed: u64) -> [f64; 2] {
    let (mut node, mut rng) = (Node::warm(1), Rng::with_seed(seed));
    node.run(rng.f64());
    (node.gpus[0].naming, node.gpus[0].dice) = (naming, Some(rng));
    [1, 2].into_iter().for_each(|job| node.start_job(job, &[0]));
    let (began, mut busy) = (node.time(), [0.0; 2]);
    while node.time() - began < run - 0.01 {
        for &(length, [first, second]) in pattern {
            node.work(length, &[(1, first, 500), (2, second, 900)]);
            busy = [0, 1].map(|job| busy[job] + length * f64::from([first, second][job]) / 100.0);
        }
    }
    node.work(1.2, &[(1, 0, 500), (2, 0, 900)]);
    [0, 1].map(|index| {
        let job = node.job(index as u32 + 1);
        assert!(is_own(job), "seed {seed}, {naming:?}, {pattern:?}: {job:?}");
        (job.busy_seconds.unwrap() - busy[index]) / run
    })
}

#[test]
fn a_light_job_loses_nothing_to_a_bursty_one_however_the_firmware_names_processes() {
    const RUNS: u64 = 12;
    for ((name, pattern), naming) in
        BURSTS.iter().flat_map(|it| [(it, Naming::Any), (it, Naming::Instant)])
    {
        let all: Vec<f64> = (0..RUNS).map(|seed| errors(pattern, naming, 360.0, seed)[0]).collect();
        let bias = all.iter().sum::<f64>() / RUNS as f64;
        assert!(bias.abs() < 0.004, "{name}, {naming:?}: off by {bias} on average");
        assert!(all.iter().all(|error| error.abs() < 0.025), "{name}, {naming:?}: {all:?}");
    }
}

#[test]
fn an_idle_job_stays_idle_beside_any_load_however_the_firmware_names_processes() {
    for naming in [Naming::Any, Naming::Instant] {
        let (mut node, mut rng) = (Node::warm(1), Rng::with_seed(1));
        node.gpus[0].naming = naming;
        [1, 2].into_iter().for_each(|job| node.start_job(job, &[0]));
        while node.time() < 600.0 {
            let percent = 100.0 * rng.f64().powi(3);
            node.work(3.0 * rng.f64(), &[(1, 0, 500), (2, percent as u32, 900)]);
        }
        assert!(is_own(node.job(1)) && node.job(1).idle_seconds > Some(580.0), "{:?}", node.job(1));
    }
}

#[test]
fn polls_that_come_faster_than_samples_split_the_work_no_differently() {
    for interval in [0.05, 0.11, 0.2, 0.5] {
        let mut node = Node::with(1, Settings { interval: seconds(interval), ..settings() });
        node.run(3.0);
        [1, 2].into_iter().for_each(|job| node.start_job(job, &[0]));
        node.work(1.0, &[(1, 0, 500), (2, 0, 900)]);
        node.work(6.0, &[(1, 15, 500), (2, 60, 900)]);
        node.work(1.0, &[(1, 0, 500), (2, 0, 900)]);
        assert_near(node.job(1).busy_seconds, 0.9, 0.75 * SAMPLE);
    }
}

/// NVML never gives the sample in the ring's first slot, which may be all that a reading has.
#[test]
fn in_the_list_of_users_work_that_names_nobody_waits_for_the_next_draw() {
    let mut node =
        Node::with(1, Settings { list_users: true, interval: seconds(1.0), ..settings() });
    node.work(10.0, &[(OUTSIDER, 60, 500), (OUTSIDER + 1, 0, 500)]);
    node.work(1.45, &[(OUTSIDER, 0, 500), (OUTSIDER + 1, 0, 500)]);
    let (before, mut is_first) = (node.reports.len(), true);
    node.spoil_readings(move |reading| {
        let weights = reading.devices[0].weights.iter_mut().flat_map(|it| &mut it.percents);
        weights.filter(|_| std::mem::take(&mut is_first)).for_each(Vec::clear);
    });
    node.work(5.0, &[(OUTSIDER, 0, 500), (OUTSIDER + 1, 60, 500)]);
    let usages = node.reports[before..].iter().filter_map(|(_, it)| it.gpus[0].users[0].usage);
    assert_eq!(Vec::from_iter(usages), [0.0; 4]);
}

#[test]
#[ignore = "it measures the table in docs/figures.md"]
fn errors_by_run_time_and_load() {
    const RUNS: u64 = 100;
    for (name, pattern) in STEADY.iter().chain(&BURSTS) {
        for naming in [Naming::Any, Naming::Instant] {
            let cells = [60.0, 360.0, 1800.0].map(|run| {
                let mut all: Vec<f64> =
                    (0..RUNS).map(|seed| errors(pattern, naming, run, seed)[0]).collect();
                let bias = all.iter().sum::<f64>() / RUNS as f64;
                all.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
                format!("{:.3} (bias {bias:+.4})", all[all.len() * 95 / 100].abs())
            });
            println!("| {name} | {naming:?} | {} |", cells.join(" | "));
        }
    }
}
