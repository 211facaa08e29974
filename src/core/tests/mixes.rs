//! Random mixes of jobs, outsiders, short processes and hidden ones on one GPU.
//!
//! The truth lies between a job's bounds, its own figures are true, and it has them often enough.

use super::gpu::{Naming, UNLISTED, failure};
use super::node::{CHILDREN, Node, OUTSIDER, STRAY, UNKNOWN};
use super::records::{assert_true_or_not_own, is_own};
use crate::model::*;
use Style::*;
use fastrand::Rng;

/// How a user's processes show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Listed,
    /// Most of its memory is in no list.
    Managed,
    Short,
    /// It has weights, but is in no list.
    OffTheList,
    /// The driver never names it.
    Invisible,
    /// A daemon has started it.
    Stray,
    /// `/proc` does not show it.
    Hidden,
}

#[derive(Clone, Debug)]
struct User {
    /// `None` for an outsider.
    job: Option<u32>,
    style: Style,
    percent: u32,
    mib: u64,
    /// Seconds from the start of the jobs.
    from: f64,
    until: f64,
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    /// `None` for a driver with no utilization by process.
    naming: Option<Naming>,
    /// The ticks at which the monitor stops, and at which the next one starts.
    restart: Option<(i32, i32)>,
}

const TICK: f64 = 0.05;
const RUN: f64 = 120.0;
/// Outsiders can start this long before the jobs.
const LEAD: f64 = 20.0;

fn mix(styles: &[Style], has_weights: bool, rng: &mut Rng) -> (u32, Vec<User>) {
    let (jobs, count) = (rng.u32(1..=2), rng.u32(1..=4));
    let user = |_| {
        let job = Some(rng.u32(0..=jobs)).filter(|job| *job > 0);
        let style = *rng.choice(styles).unwrap();
        let style = if style == OffTheList && !has_weights { Invisible } else { style };
        let from = match (job, style) {
            // It shows only while it works alone. If it never does, it is no different from weights
            // that read low and memory that was left behind.
            (None, Invisible) => -LEAD,
            // What nobody can trace, and appears while a job is alone, is that job's by definition.
            (None, _) if style == Stray || rng.bool() => -LEAD / 2.0,
            _ => 1.0 + 40.0 * rng.f64(),
        };
        let until = if rng.bool() { RUN } else { 60.0 + 50.0 * rng.f64() };
        User { job, style, percent: rng.u32(10..=25), mib: rng.u64(1000..9000), from, until }
    };
    (jobs, (0..count).map(user).collect())
}

/// Runs the users, and returns each job's figures with its true usage and peak.
fn run_mix(
    jobs: u32,
    users: &[User],
    setting: Setting,
    rng: &mut Rng,
) -> Vec<(JobReport, f64, u64)> {
    let mut node = Node::new(1);
    (node.gpus[0].naming, node.gpus[0].dice) =
        (setting.naming.unwrap_or_default(), Some(rng.fork()));
    node.spoil_readings(move |reading| {
        let weights = reading.devices[0].weights.iter_mut().filter(|_| setting.naming.is_none());
        weights
            .for_each(|it| it.percents = Err(Fault { kind: FaultKind::Unsupported, ..failure() }));
    });
    let mut state = String::new();
    node.run(3.0 + rng.f64());
    let mut truth = vec![(0.0, 0); jobs as usize];
    // For each user: how many processes it has had, and until when the present one lives.
    let mut processes = vec![(0, -LEAD); users.len()];
    for tick in (-LEAD / TICK) as i32..(RUN / TICK) as i32 {
        let now = f64::from(tick) * TICK;
        (1..=jobs).filter(|_| tick == 0).for_each(|job| node.start_job(job, &[0]));
        let gpu = &mut node.gpus[0];
        gpu.loads.clear();
        let mut memory = vec![0; jobs as usize];
        let is_there = |(_, user): &(usize, &User)| (user.from..user.until).contains(&now);
        for (index, user) in users.iter().enumerate().filter(is_there) {
            let (count, until) = &mut processes[index];
            if user.style == Short && now >= *until {
                (*count, *until) = (*count + 1, now + 0.15 + 0.5 * rng.f64());
            }
            let serial = 1000 * index as u32 + *count;
            let pid = match (user.style, user.job) {
                (Invisible, _) => UNLISTED,
                (Stray, _) => STRAY + index as u32,
                (Hidden, _) => UNKNOWN + index as u32,
                (_, Some(job)) => job * CHILDREN + serial,
                (_, None) => OUTSIDER + serial,
            };
            gpu.off_the_list.extend((user.style == OffTheList).then_some(pid));
            gpu.listed_mib.extend((user.style == Managed).then_some((pid, 400)));
            gpu.loads.push((pid, user.percent, user.mib));
            if let Some(job) = user.job.map(|job| job as usize - 1) {
                truth[job].0 += TICK * f64::from(user.percent) / 100.0;
                memory[job] += user.mib;
                truth[job].1 = memory[job].max(truth[job].1);
            }
        }
        let (stops, starts) = setting.restart.unzip();
        if stops == Some(tick) {
            state = serde_json::to_string(&node.core.save(node.now)).unwrap();
        } else if starts == Some(tick) {
            node.start_monitor(serde_json::from_str(&std::mem::take(&mut state)).unwrap());
        }
        if state.is_empty() { node.run(TICK) } else { node.freeze(TICK) }
    }
    (1..).zip(truth).map(|(job, (busy, peak))| (node.job(job).clone(), busy / RUN, peak)).collect()
}

/// Checks so many mixes. Returns the percent of their jobs that have their own usage, and the percent
/// that have their own peak too.
fn check(styles: &[Style], naming: Option<Naming>, restarts: bool, count: u64) -> [usize; 2] {
    // The draws of two minutes are seldom further off.
    let off_by = match naming {
        None | Some(Naming::InTurn) => 0.02,
        Some(Naming::Any | Naming::Instant) => 0.06,
    };
    let mut all = Vec::new();
    for seed in 0..count {
        let rng = &mut Rng::with_seed(seed);
        let (jobs, users) = mix(styles, naming.is_some(), rng);
        let restart = restarts.then(|| rng.i32(100..1400)).map(|at| (at, at + rng.i32(1..360)));
        let setting = Setting { naming, restart };
        for (job, usage, peak) in run_mix(jobs, &users, setting, rng) {
            let context = format!(
                "seed {seed}, {setting:?}: {job:?} is not {usage} and {peak} among {users:?}"
            );
            assert_true_or_not_own(&job, usage, off_by);
            let Bounds { low, high } = job.memory_bounds_mib.unwrap_or_default();
            assert!((low..=high).contains(&peak), "{context}");
            let most = if is_own(&job) { peak + peak / 50 } else { u64::MAX };
            assert!(job.memory_mib.is_none_or(|mib| (peak..=most).contains(&mib)), "{context}");
            all.push(job);
        }
    }
    let own = all.iter().filter(|job| is_own(job));
    [own.clone().count(), own.filter(|job| job.memory_mib.is_some()).count()]
        .map(|it| 100 * it / all.len())
}

#[test]
fn a_hidden_process_of_a_job_counts_after_a_neighbour_has_freed_managed_memory() {
    let user = |job, style, mib, from, until| User { job, style, percent: 10, mib, from, until };
    let users = [
        user(Some(1), Invisible, 2000, 3.0, RUN),
        user(None, Managed, 6000, -10.0, 40.0),
        user(None, Listed, 1000, -10.0, RUN),
    ];
    let (job, usage, _) = &run_mix(
        1,
        &users,
        Setting { naming: Some(Naming::InTurn), restart: None },
        &mut Rng::with_seed(0),
    )[0];
    assert!(job.average_usage > Some(usage - 0.01), "{job:?}");
}

const TRACED: &[Style] = &[Listed];
const SOME_SHORT: &[Style] = &[Listed, Listed, Short];
const ALL: &[Style] = &[Listed, Listed, Managed, Short, OffTheList, Invisible, Stray, Hidden];
const NAMINGS: [Option<Naming>; 4] =
    [Some(Naming::InTurn), Some(Naming::Any), Some(Naming::Instant), None];

/// The least percents are what these seeds give, for each of `NAMINGS`. They must not fall.
#[track_caller]
fn assert_own_as_often(styles: &[Style], restarts: bool, least: [[usize; 2]; 4]) {
    let percents = NAMINGS.map(|naming| check(styles, naming, restarts, 24));
    let mut pairs = percents.as_flattened().iter().zip(least.as_flattened());
    assert!(pairs.all(|(percent, least)| percent >= least), "{percents:?}");
}

#[test]
fn jobs_among_traced_processes_have_true_figures_of_their_own() {
    assert_own_as_often(TRACED, false, [[100; 2], [100; 2], [100; 2], [36; 2]]);
}

#[test]
fn figures_among_short_processes_are_true_or_not_the_jobs_own() {
    assert_own_as_often(SOME_SHORT, false, [[47; 2], [47; 2], [47; 2], [36; 2]]);
}

#[test]
fn figures_among_all_kinds_of_process_are_true_or_not_the_jobs_own() {
    assert_own_as_often(ALL, false, [[30, 19], [30, 19], [30, 19], [16; 2]]);
}

#[test]
fn figures_across_a_restart_are_true_or_not_the_jobs_own() {
    assert_own_as_often(SOME_SHORT, true, [[36; 2], [36; 2], [36; 2], [11; 2]]);
}

#[test]
fn memory_that_appears_just_before_a_restart_may_still_turn_out_a_neighbours() {
    let user = |job, style, mib, from| User { job, style, percent: 10, mib, from, until: RUN };
    let users = [user(Some(1), Listed, 2000, 3.0), user(None, OffTheList, 6000, 33.0)];
    let setting = Setting { naming: Some(Naming::InTurn), restart: Some((685, 755)) };
    for seed in 0..10 {
        let (job, ..) = &run_mix(1, &users, setting, &mut Rng::with_seed(seed))[0];
        assert_eq!(job.memory_bounds_mib, Some(Bounds { low: 2000, high: 8000 }));
    }
}

#[test]
#[ignore = "it takes minutes, and measures the table in docs/dev/attribution.md"]
fn thousands_of_mixes() {
    for (styles, restarts) in
        [TRACED, SOME_SHORT, ALL].iter().flat_map(|it| [(it, false), (it, true)])
    {
        let percents = NAMINGS.map(|naming| check(styles, naming, restarts, 400));
        println!("{styles:?}, restarts {restarts}: {percents:?}");
    }
}
