//! The supervisor against workers that fail in every way, some beyond SIGKILL.

use super::{seeded, settings};
use crate::model::*;
use crate::monitor::supervisor::{Action, News, Supervisor};
use proptest::prelude::*;
use std::collections::{BTreeMap, VecDeque};

const CARDS: usize = 4;
const TICK: Seconds = 0.25;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Ill {
    #[default]
    No,
    Error,
    Crash,
    Hang,
}

#[derive(Default)]
struct Worker {
    lister: bool,
    started: bool,
    hung: bool,
    asked: VecDeque<u32>,
}

struct Bench {
    supervisor: Supervisor,
    now: Seconds,
    /// Each card's illness, then that of the driver's start.
    ills: [Ill; CARDS + 1],
    unkillable: bool,
    workers: BTreeMap<WorkerId, Worker>,
    stuck: Vec<WorkerId>,
    read_at: [Seconds; CARDS],
    longest_gap: [Seconds; CARDS],
}

impl Bench {
    fn new() -> Self {
        let (now, ills, unkillable, workers, stuck, read_at, longest_gap) = Default::default();
        let supervisor = Supervisor::new(settings().timing, 1);
        Self { supervisor, now, ills, unkillable, workers, stuck, read_at, longest_gap }
    }

    fn run(&mut self, seconds: Seconds) {
        for _ in 0..(seconds / TICK) as u32 {
            self.now += TICK;
            self.workers
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| self.work(id));
            if self.now.fract() == 0.0 {
                self.supervisor.poll(self.now, false, &|_| false);
            }
            self.supervisor.tick(self.now);
            for action in std::mem::take(&mut self.supervisor.actions) {
                match action {
                    Action::SpawnSampler(id) => drop(self.workers.insert(id, Worker::default())),
                    Action::SpawnLister(id) => {
                        drop(self.workers.insert(id, Worker { lister: true, ..Worker::default() }))
                    }
                    Action::Ask(id, Request { asks, .. }) => self
                        .workers
                        .get_mut(&id)
                        .unwrap()
                        .asked
                        .extend(asks.iter().map(|a| a.index)),
                    Action::Kill(id)
                        if self.workers.remove(&id).unwrap().hung && self.unkillable =>
                    {
                        self.stuck.push(id)
                    }
                    Action::Kill(id) => self.supervisor.reaped(id),
                    Action::Log(_) => {}
                }
            }
            assert!(self.workers.len() + self.stuck.len() <= 16);
        }
    }

    fn work(&mut self, id: WorkerId) {
        let fault = || Fault::new(FaultKind::Other, "ill");
        while let Some(worker) = self.workers.get_mut(&id).filter(|worker| !worker.hung) {
            let starting = !std::mem::replace(&mut worker.started, true);
            let Some(index) =
                starting.then_some(CARDS).or_else(|| Some(worker.asked.pop_front()? as usize))
            else {
                return;
            };
            let reply = match (self.ills[index], starting) {
                (Ill::Hang, _) => return worker.hung = true,
                (Ill::Crash, _) => return self.supervisor.fail(id, self.now, fault()),
                (Ill::Error, true) => Reply::Ready(Err(fault())),
                (Ill::Error, false) => Reply::Card(Err(fault())),
                (Ill::No, true) if worker.lister => Reply::Ordinals(Ok(Vec::new())),
                (Ill::No, true) => Reply::Ready(Ok(CARDS as u32)),
                (Ill::No, false) => {
                    let identity = Identity { uuid: index.to_string(), name: String::new() };
                    self.supervisor.reply(id, self.now, Reply::Found(identity));
                    Reply::Card(Ok(Box::default()))
                }
            };
            if let Some(News::Reading(uuid, _)) = self.supervisor.reply(id, self.now, reply) {
                assert_eq!(uuid, index.to_string());
                let gap = self.now - std::mem::replace(&mut self.read_at[index], self.now);
                self.longest_gap[index] = self.longest_gap[index].max(gap);
            }
        }
    }
}

fn ill() -> impl Strategy<Value = Ill> {
    prop_oneof![Just(Ill::No), Just(Ill::Error), Just(Ill::Crash), Just(Ill::Hang)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn healthy_cards_are_read_before_their_rings_overflow(
        unkillable: bool,
        events in prop::collection::vec((1..CARDS, ill(), 0.0..80.0), 1..20),
    ) {
        let mut bench = Bench { unkillable, ..Bench::new() };
        for (card, ill, seconds) in events {
            bench.ills[(card + 1) % CARDS] = ill;
            bench.run(seconds);
        }
        bench.run(10.0);
        prop_assert!(bench.longest_gap[1] < 10.0 && bench.now - bench.read_at[1] < 10.0, "{:?}", bench.longest_gap);
    }

    #[test]
    fn workers_are_capped_and_everything_recovers(
        unkillable: bool,
        events in prop::collection::vec((0..=CARDS, ill(), 0.0..400.0), 1..12),
    ) {
        let mut bench = Bench { unkillable, ..Bench::new() };
        for (part, ill, seconds) in events {
            bench.ills[part] = ill;
            bench.run(seconds);
        }
        (bench.ills, bench.unkillable) = Default::default();
        bench.stuck.drain(..).for_each(|id| bench.supervisor.reaped(id));
        bench.run(400.0);
        prop_assert!(bench.read_at.iter().all(|at| bench.now - at <= 1.0));
        prop_assert!(bench.supervisor.cards.iter().all(|card| card.fault.is_none()));
        prop_assert_eq!(&bench.supervisor.driver_fault, &None);
        prop_assert!(bench.workers.len() <= 2, "{} workers", bench.workers.len());
    }
}

#[test]
fn a_start_that_hangs_beyond_sigkill_is_not_tried_for_ever() {
    let mut bench = Bench { unkillable: true, ..Bench::new() };
    bench.ills[CARDS] = Ill::Hang;
    bench.run(5000.0);
    // Four for NVML, and one for CUDA.
    assert_eq!((bench.stuck.len(), bench.workers.len()), (5, 0));
}

#[test]
fn a_worker_set_apart_takes_the_other_cards_back_if_no_new_one_can_start() {
    let mut bench = Bench::new();
    bench.run(10.0);
    bench.ills[CARDS] = Ill::Error;
    for stalled in [true, false] {
        bench.workers.values_mut().for_each(|worker| worker.hung = stalled);
        bench.run(5.0);
    }
    assert!(bench.read_at.iter().all(|at| bench.now - at <= 1.0), "{:?}", bench.read_at);
    bench.ills[CARDS] = Ill::No;
    bench.run(40.0);
    assert_eq!(bench.supervisor.driver_fault, None);
}

#[test]
fn a_working_worker_is_kept_while_no_new_one_can_start() {
    let mut bench = Bench::new();
    bench.run(10.0);
    bench.ills[CARDS] = Ill::Error;
    bench.run(2000.0);
    assert!(bench.supervisor.driver_fault.is_some());
    assert!(bench.read_at.iter().all(|at| bench.now - at <= 1.0));
}
