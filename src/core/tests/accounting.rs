//! Busy seconds under every kind of fault in the sample ring.

use super::{seeded, settings};
use crate::model::*;
use crate::monitor::accounts::Accounts;
use proptest::prelude::*;
use std::collections::VecDeque;

const UUID: &str = "GPU-a0c0de00";
const RING: usize = 72;

#[derive(Clone, Debug)]
enum Event {
    Load(u32),
    /// Polls that fail or never happen, as in a worker restart or SIGSTOP.
    Missed(u32),
    /// The host is suspended, and the GPU with it.
    Suspend(f64),
    Step(i64),
    Silent(u32),
    Shuffle(u64),
    Repeat,
    Insert(Sample),
    Rate(f64),
}

fn harmless() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => (0..=100_u32).prop_map(Event::Load),
        1 => (1..9_u32).prop_map(Event::Missed),
        1 => any::<u64>().prop_map(Event::Shuffle),
        1 => Just(Event::Repeat),
        1 => Just(Event::Insert((0, 0))),
    ]
}

fn any_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        4 => harmless(),
        1 => (9..300_u32).prop_map(Event::Missed),
        1 => (0.0..1e5).prop_map(Event::Suspend),
        1 => prop_oneof![-20_000_000..20_000_000_i64, -(1_i64 << 45)..1 << 45].prop_map(Event::Step),
        1 => (1..200_u32).prop_map(Event::Silent),
        1 => (any::<u64>(), prop_oneof![0..=100_u32, any::<u32>()]).prop_map(Event::Insert),
        1 => prop_oneof![-10.0..200.0, Just(f64::NAN), Just(f64::INFINITY)].prop_map(Event::Rate),
    ]
}

/// A GPU, and the accounts that are given its whole ring each second.
struct Bench {
    accounts: Accounts,
    now: Seconds,
    stamp: u64,
    period: Seconds,
    owed: Seconds,
    percent: u32,
    ring: VecDeque<Sample>,
    true_busy: Seconds,
    reported: Seconds,
    last_figure_at: Seconds,
}

impl Bench {
    fn new(period: Seconds) -> Self {
        let mut accounts = Accounts::default();
        accounts.found(Identity { uuid: UUID.into(), name: String::new() }, 0.0);
        let stamp = 1 << 52;
        // The ring is full of history that is not ours.
        let history = (0..RING as u64).rev().map(|age| (stamp - age * (period * 1e6) as u64, 100));
        let (now, owed, true_busy, reported, last_figure_at) = Default::default();
        let mut bench = Self {
            accounts,
            now,
            stamp,
            period,
            owed,
            percent: 0,
            ring: history.collect(),
            true_busy,
            reported,
            last_figure_at,
        };
        bench.poll(bench.ring.clone().into(), None);
        bench
    }

    fn second(&mut self, sampling: bool) {
        self.now += 1.0;
        self.owed += 1.0;
        while self.owed >= self.period - 1e-9 {
            self.owed -= self.period;
            self.stamp += (self.period * 1e6) as u64;
            self.true_busy += self.period * f64::from(self.percent) / 100.0;
            if sampling {
                self.ring.pop_front();
                self.ring.push_back((self.stamp, self.percent));
            }
        }
    }

    fn poll(&mut self, samples: Vec<Sample>, rate: Option<Rate>) -> DeviceReport {
        let activity = Ok(Activity { ring: Some(Ring { capacity: RING as u32, samples }), rate });
        let memory = Ok(Memory { used: 0, total: 1, source: Source::MemoryV2 });
        let device = DeviceReading {
            ids: vec![UUID.into()],
            activity,
            memory,
            processes: None,
            weights: None,
        };
        let reading = CardReading { at: self.now, devices: vec![device], ..CardReading::default() };
        self.accounts.read(UUID, reading, 0.0, &settings(), &mut |_| unreachable!());

        let report = self.accounts.cards.get_mut(UUID).unwrap().devices[0].report(
            self.now,
            true,
            &settings(),
        );
        assert!(report.usage.is_none_or(|usage| (0.0..=1.0).contains(&usage)), "{report:?}");
        if let Some(seconds) = report.busy_seconds {
            assert!((0.0..=self.now - self.last_figure_at).contains(&seconds), "{report:?}");
            (self.reported, self.last_figure_at) = (self.reported + seconds, self.now);
        }
        report
    }

    fn apply(&mut self, event: &Event) -> DeviceReport {
        match *event {
            Event::Load(percent) => self.percent = percent,
            Event::Missed(seconds) => (0..seconds).for_each(|_| self.second(true)),
            Event::Suspend(seconds) => self.now += seconds,
            Event::Step(micros) => self.stamp = self.stamp.saturating_add_signed(micros),
            Event::Silent(seconds) => (0..seconds).for_each(|_| self.second(false)),
            _ => {}
        }
        self.second(!matches!(event, Event::Rate(_)));
        let (mut samples, mut rate): (Vec<Sample>, _) = (self.ring.clone().into(), None);
        match *event {
            Event::Shuffle(seed) => fastrand::Rng::with_seed(seed).shuffle(&mut samples),
            Event::Repeat => samples.extend(samples.clone()),
            Event::Insert(sample) => samples.insert(RING / 2, sample),
            Event::Rate(percent) => {
                rate = Some(Rate { percent, seconds: 2.0, source: Source::Rates })
            }
            _ => {}
        }
        self.poll(samples, rate)
    }

    /// Idles until all that was waiting has been reported.
    fn drain(&mut self) {
        (0..400).for_each(|_| drop(self.apply(&Event::Load(0))));
    }
}

fn period() -> impl Strategy<Value = Seconds> {
    prop_oneof![Just(1.0 / 6.0), Just(0.2), Just(0.37), Just(1.0)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn each_sample_counts_once(period in period(), phase in 0.0..0.99, events in prop::collection::vec(harmless(), 1..40)) {
        let mut bench = Bench { owed: phase * period, ..Bench::new(period) };
        events.iter().for_each(|event| drop(bench.apply(event)));
        bench.drain();
        prop_assert!((bench.reported - bench.true_busy).abs() <= 1e-3 * bench.true_busy + 1e-6);
    }

    #[test]
    fn no_fault_gives_an_impossible_or_frozen_figure(period in period(), events in prop::collection::vec(any_event(), 1..40)) {
        let mut bench = Bench::new(period);
        events.iter().for_each(|event| drop(bench.apply(event)));
        bench.drain();
        // A made-up sample or rate is believed, but stands for two seconds at the most.
        let invented = events.iter().filter(|e| matches!(e, Event::Insert(_) | Event::Rate(_) | Event::Step(_))).count();
        prop_assert!(bench.reported <= 1.001 * bench.true_busy + 2.0 * invented as f64 + 1e-6);

        let before = bench.reported;
        let usages: Vec<_> = (0..20).map(|_| bench.apply(&Event::Load(40)).usage).collect();
        prop_assert!(usages[19].is_some_and(|usage| (usage - 0.4).abs() < 1e-9), "{usages:?}");
        prop_assert!((bench.reported - before - 8.0).abs() <= 0.41 * period, "{}", bench.reported - before);
    }

    #[test]
    fn a_step_of_the_drivers_clock_costs_little(period in period(), micros in -30_000_000..30_000_000_i64) {
        let mut bench = Bench::new(period);
        (0..20).for_each(|_| drop(bench.apply(&Event::Load(50))));
        bench.apply(&Event::Step(micros));
        (0..40).for_each(|_| drop(bench.apply(&Event::Load(50))));
        prop_assert!((bench.reported - bench.true_busy).abs() <= 0.6, "{} of {}", bench.reported, bench.true_busy);
    }
}

#[test]
fn one_sample_does_not_stand_for_a_silence() {
    let mut bench = Bench::new(1.0);
    bench.apply(&Event::Load(0));
    bench.percent = 100;
    assert_eq!(bench.apply(&Event::Silent(300)).busy_seconds, Some(1.0));
}
