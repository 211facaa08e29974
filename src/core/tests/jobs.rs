//! Sharing a device's busy seconds, memory and energy among its users.

use super::{seeded, settings};
use crate::model::*;
use crate::monitor::{accounts::Accounts, busy::Span, sharing::Sharing};
use proptest::prelude::*;
use std::rc::Rc;

const UUID: &str = "GPU-a0c0de00";
const MIB: u64 = 1 << 20;
/// Pids below this are the jobs `slot<pid>`, which all began at time 0.
const OUTSIDER: u32 = 4;

const UNKNOWN: u32 = 900;

/// A process's pid, percent and MiB.
type Load = (u32, u32, u64);

#[derive(Default)]
struct Bench {
    accounts: Accounts,
    now: Seconds,
    millijoules: u64,
    unlisted: u64,
    no_weights: bool,
    empty_weights: bool,
    slow_weights: bool,
    no_usage: bool,
    no_list: bool,
}

fn unless<T>(failing: bool, value: T) -> Probe<T> {
    if failing { Err(Fault::new(FaultKind::Other, "failed")) } else { Ok(value) }
}

fn owner_of(pid: u32) -> Owner {
    match pid {
        ..OUTSIDER => {
            Owner::Job(Rc::new(Job { slot: format!("slot{pid}"), starter: pid, started_ms: 0 }))
        }
        UNKNOWN => Owner::Unknown { pid, why: "" },
        _ => Owner::Outside { pid, name: "".into() },
    }
}

impl Bench {
    fn watched_since(&mut self) -> Option<Seconds> {
        let device = &mut self.accounts.cards.get_mut(UUID).unwrap().devices[0];
        device.report(self.now, true, &settings()).watched_since
    }

    #[track_caller]
    fn assert_average(&self, job: usize, truth: f64) {
        let average = self.jobs()[job].average_usage.unwrap();
        assert!((average - truth).abs() < 0.01, "{average} for {truth}");
    }

    fn run(&mut self, seconds: u32, loads: &[Load]) {
        self.accounts.found(Identity { uuid: UUID.into(), name: String::new() }, 0.0);
        for _ in 0..seconds {
            self.now += 1.0;
            let percent = loads.iter().map(|load| load.1).sum::<u32>().min(100);
            self.millijoules += 50_000 + 2_000 * u64::from(percent);
            let rate = Some(Rate { percent: percent.into(), seconds: 1.0, source: Source::Rates });
            let used = (self.unlisted + loads.iter().map(|load| load.2).sum::<u64>()) * MIB;
            let process =
                |&(pid, _, mib): &Load| Process { pid, bytes: Some(mib * MIB), proxied: false };
            let weights = loads.iter().map(|load| (load.0, load.1)).chain([(999, 50), (998, 1000)]);
            let device = DeviceReading {
                ids: vec![UUID.into()],
                activity: unless(self.no_usage, Activity { ring: None, rate }),
                memory: Ok(Memory { used, total: 1 << 40, source: Source::MemoryV2 }),
                processes: Some(unless(self.no_list, loads.iter().map(process).collect())),
                weights: Some(unless(
                    self.no_weights,
                    weights.filter(|_| !self.empty_weights).collect(),
                ))
                .filter(|_| !self.slow_weights || self.now % 3.0 == 0.0),
            };
            let power = Some(Power { milliwatts: None, millijoules: Some(self.millijoules) });
            let reading = CardReading {
                at: self.now,
                devices: vec![device],
                power,
                ..CardReading::default()
            };
            self.accounts.read(UUID, reading, 0.0, &settings(), &mut owner_of);
        }
    }

    fn jobs(&self) -> Vec<JobReport> {
        self.accounts.jobs(self.now, &settings())
    }
}

/// Stretches of time, each with some of five processes that add up to 100% at the most.
fn stretches() -> impl Strategy<Value = Vec<(u32, Vec<Load>)>> {
    let loads = prop::collection::btree_map(1..6_u32, (0..=20_u32, 1..9000_u64), 0..5);
    let loads = loads.prop_map(|loads| {
        loads.into_iter().map(|(pid, (percent, mib))| (pid, percent, mib)).collect()
    });
    prop::collection::vec((1..20_u32, loads), 1..12)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_job_gets_its_own_usage_and_peak_and_the_energy_adds_up(stretches in stretches()) {
        // The first poll is at time 0, when the jobs begin.
        let mut bench = Bench { now: -1.0, ..Bench::default() };
        bench.run(1, &[]);
        stretches.iter().for_each(|(seconds, loads)| bench.run(*seconds, loads));
        for job in bench.jobs() {
            let own = || stretches.iter().flat_map(|(s, loads)| loads.iter().filter(|l| l.0 == job.job.starter).map(|l| (*s, l)));
            let busy: f64 = own().map(|(seconds, load)| f64::from(seconds * load.1) / 100.0).sum();
            prop_assert!((job.average_usage.unwrap() - busy / bench.now).abs() < 1e-9);
            prop_assert_eq!(job.memory_mib, own().map(|(_, load)| load.2).max());
            prop_assert_eq!(job.attribution, Attribution::Job);
            prop_assert!(job.recent_usage.is_some_and(|usage| (0.0..=0.2001).contains(&usage)));
        }
        let parts = sum_known(bench.jobs().iter().map(|job| job.energy_joules)).unwrap_or(0.0);
        prop_assert!(parts <= bench.accounts.cards[UUID].energy.joules.unwrap_or(0.0) + 1e-6);
    }
}

#[test]
fn memory_listed_for_no_process_goes_only_to_a_settled_sole_user() {
    let mut bench = Bench { unlisted: 5000, ..Bench::default() };
    bench.run(5, &[(1, 10, 100), (OUTSIDER, 10, 100)]);
    bench.run(1, &[(1, 10, 100)]);
    assert_eq!(bench.jobs()[0].memory_mib, Some(100));
    bench.run(1, &[(1, 10, 100)]);
    assert_eq!(bench.jobs()[0].memory_mib, Some(5100));
}

#[test]
fn without_weights_sharers_get_the_device_figure_and_successors_their_own() {
    let mut bench = Bench { no_weights: true, ..Bench::default() };
    bench.run(50, &[(1, 80, 100)]);
    bench.run(50, &[(2, 10, 100)]);
    assert!(bench.jobs().iter().all(|job| job.attribution == Attribution::Job));
    bench.run(100, &[(2, 10, 100), (3, 50, 100)]);
    let third = &bench.jobs()[2];
    assert_eq!(third.attribution, Attribution::Device);
    assert!((third.recent_usage.unwrap() - 0.6).abs() < 1e-9);
}

#[test]
fn recent_usage_and_idle_time_follow_the_load_and_lapse_with_the_readings() {
    let mut bench = Bench::default();
    bench.run(100, &[(1, 90, 100)]);
    bench.run(40, &[]);
    let job = &bench.jobs()[0];
    assert!((job.recent_usage.unwrap() - 0.3).abs() < 0.01, "{job:?}");
    assert_eq!((job.idle_seconds, job.active), (Some(40.0), false));

    bench.now += 1000.0;
    let job = &bench.jobs()[0];
    assert_eq!((job.recent_usage, job.idle_seconds), (None, None));
    assert!((job.average_usage.unwrap() - 90.0 / 140.0).abs() < 1e-9);
}

#[test]
fn a_job_that_may_have_run_untraced_gets_no_zeros_afterwards() {
    let mut bench = Bench::default();
    bench.run(5, &[]);
    assert_eq!(bench.watched_since(), Some(1.0));
    // Outsiders that come and go do not hide it.
    (10..15).for_each(|outsider| bench.run(1, &[(UNKNOWN, 90, 100), (outsider, 1, 1)]));
    assert_eq!(bench.watched_since(), None);
    bench.run(5, &[]);
    assert_eq!(bench.watched_since(), Some(11.0));
}

#[test]
fn a_job_that_opens_its_gpu_while_usage_is_failing_gets_a_true_average() {
    let mut bench = Bench::default();
    bench.run(5, &[]);
    bench.no_usage = true;
    bench.run(595, &[]);
    bench.run(10, &[(1, 30, 100)]);
    assert_eq!(bench.jobs()[0].average_usage, None);
    bench.no_usage = false;
    bench.run(600, &[(1, 30, 100)]);
    bench.assert_average(0, 0.15);
}

#[test]
fn time_without_a_process_list_is_not_idle_time() {
    let mut bench = Bench::default();
    bench.run(100, &[(1, 90, 100)]);
    bench.no_list = true;
    bench.run(900, &[(1, 90, 100)]);
    bench.no_list = false;
    bench.run(5, &[(1, 90, 100), (2, 0, 100)]);
    bench.assert_average(0, 0.9);
    assert_eq!(bench.jobs()[1].idle_seconds, Some(0.0));
}

#[test]
fn short_holes_in_the_readings_keep_a_jobs_idle_start() {
    let mut bench = Bench::default();
    for _ in 0..6 {
        bench.run(595, &[]);
        bench.now += 5.0;
    }
    bench.run(600, &[(1, 100, 100)]);
    bench.assert_average(0, 1.0 / 7.0);
}

#[test]
fn empty_weights_at_a_change_of_jobs_cost_one_poll() {
    let mut bench = Bench { empty_weights: true, ..Bench::default() };
    bench.run(50, &[(1, 100, 100)]);
    bench.run(50, &[(2, 80, 100)]);
    bench.assert_average(0, 0.5);
    bench.assert_average(1, 0.4);
}

#[test]
fn an_ended_jobs_leftover_does_not_revive_it() {
    let mut bench = Bench::default();
    bench.run(5, &[(1, 50, 100)]);
    bench.accounts.sweep(true, &mut |_| false);
    bench.run(5, &[(1, 50, 100)]);
    assert!(bench.jobs().is_empty());
}

#[test]
fn idle_time_starts_over_after_an_unmeasured_stretch() {
    let mut bench = Bench::default();
    bench.run(30, &[(1, 0, 100)]);
    bench.now += 40.0;
    bench.run(20, &[(1, 0, 100)]);
    assert_eq!(bench.jobs()[0].idle_seconds, Some(20.0));
}

#[test]
fn energy_goes_by_busy_seconds_although_it_is_read_more_often_than_the_weights() {
    let mut bench = Bench { slow_weights: true, ..Bench::default() };
    bench.run(300, &[(1, 70, 100), (2, 10, 100)]);
    // 210 W, split 0.7 + 0.1 to 0.1 + 0.1.
    for (job, watts) in bench.jobs().iter().zip([168.0, 42.0]) {
        assert!((job.energy_joules.unwrap() / 300.0 - watts).abs() < 1.0, "{job:?}");
    }
}

#[test]
fn work_that_ended_in_a_hole_does_not_look_like_hidden_processes() {
    let mut sharing = Sharing::default();
    sharing.settle(Span { known: 12.0, busy: 12.0 }, None);
    assert_eq!(sharing.blindness(), None);
    (0..2).for_each(|_| drop(sharing.settle(Span { known: 1.0, busy: 1.0 }, None)));
    assert!(sharing.blindness().is_some());
}

#[test]
fn a_long_hole_in_the_readings_keeps_the_idle_time_before_it() {
    let mut bench = Bench::default();
    bench.run(3600, &[]);
    bench.now += 20.0;
    bench.run(5, &[]);
    bench.run(600, &[(1, 100, 100)]);
    bench.assert_average(0, 1.0 / 7.0);
    assert_eq!(bench.jobs()[0].recent_usage, Some(1.0));
}

#[test]
fn work_beside_an_untraced_process_counts_and_says_if_it_may_be_that_ones() {
    for (percent, average, attribution) in
        [(0, 0.72, Attribution::Job), (10, 0.81, Attribution::Device)]
    {
        let mut bench = Bench::default();
        bench.run(95, &[(1, 0, 100)]);
        bench.run(900, &[(1, 80, 100), (UNKNOWN, percent, 1)]);
        bench.run(5, &[(1, 0, 100)]);
        bench.assert_average(0, average);
        assert_eq!(bench.jobs()[0].attribution, attribution);
    }
}

#[test]
fn energy_is_split_although_two_instances_never_settle_in_the_same_poll() {
    let mut accounts = Accounts::default();
    accounts.found(Identity { uuid: UUID.into(), name: String::new() }, 0.0);
    for second in 1..=600_u32 {
        let instance = |n: u32| {
            let process = |pid| Process { pid, bytes: Some(MIB), proxied: false };
            let rate = Some(Rate { seconds: 1.0, percent: 50.0, source: Source::Gpm });
            DeviceReading {
                ids: vec![format!("MIG-0000000{n}")],
                activity: Ok(Activity { ring: None, rate }),
                memory: Ok(Memory { used: MIB, total: 1 << 34, source: Source::MemoryV2 }),
                processes: Some(Ok(vec![process(2 * n), process(2 * n + 1)])),
                weights: (second % 2 == n).then(|| Ok(vec![(2 * n, 25), (2 * n + 1, 25)])),
            }
        };
        let reading = CardReading {
            at: second.into(),
            devices: vec![instance(0), instance(1)],
            power: Some(Power { milliwatts: None, millijoules: Some(u64::from(second) * 200_000) }),
            ..CardReading::default()
        };
        accounts.read(UUID, reading, 0.0, &settings(), &mut owner_of);
    }
    let jobs = accounts.jobs(600.0, &settings());
    let watts: Vec<f64> = jobs.iter().map(|job| job.energy_joules.unwrap() / 600.0).collect();
    assert!(watts.len() == 4 && watts.iter().all(|w| (w - 50.0).abs() < 1.5), "{watts:?}");
}

#[test]
fn the_time_that_a_restart_takes_is_not_idle_time() {
    for (gap, still_watched) in [(10.0, true), (300.0, false)] {
        let mut bench = Bench::default();
        bench.run(20, &[]);
        let saved = std::mem::take(&mut bench.accounts).save();
        bench.accounts.restore(saved);
        bench.now += gap;
        bench.run(80, &[(1, 100, 100)]);
        bench.assert_average(0, 0.8);
        assert_eq!(bench.watched_since() == Some(1.0), still_watched);
    }
}
