//! What one pool's monitor and startd use, while its jobs are young and once they are steady.

use crate::pool::Pool;
use condor_gpu_monitor::internal::usage::{Meter, Usage};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long after the last job's start the first one is still under five minutes old.
pub const YOUTH: Duration = Duration::from_secs(270);
/// The startd's own work in starting the jobs is over by then.
const SETTLE: Duration = Duration::from_secs(15);
const SLOW_CALLS: [&str; 4] = ["ProcessUtilization", "Energy", "Ecc", "FieldValues"];

#[derive(Clone, Copy)]
pub struct Periods {
    pub warm_up: Duration,
    pub measure: Duration,
}

pub struct Cost {
    /// From the warm-up's first five minutes.
    pub young: Rates,
    pub steady: Rates,
}

/// Per minute, but for the memory and the stretch.
pub struct Rates {
    pub monitor: Usage,
    pub startd_ms: f64,
    pub updates: f64,
    pub calls: f64,
    pub slow_calls: f64,
    /// The most CPU that the startd used without sleeping.
    pub longest_stretch_ms: f64,
}

/// Call this once the node is full.
pub fn cost(pool: &Pool, Periods { warm_up, measure }: Periods) -> Cost {
    let began = Instant::now();
    let node = Node { pool, proc: pool.path("/proc"), startd: pool.startd_pid().unwrap() };
    std::thread::sleep(SETTLE);
    let young = node.rates(warm_up.min(YOUTH).saturating_sub(SETTLE));
    std::thread::sleep(warm_up.saturating_sub(began.elapsed()));
    Cost { young, steady: node.rates(measure) }
}

struct Node<'a> {
    pool: &'a Pool,
    proc: PathBuf,
    startd: u32,
}

impl Node<'_> {
    fn rates(&self, duration: Duration) -> Rates {
        let mut meter = Meter::start(&self.proc, self.pool.monitor_pid());
        let (start, startd_before, counts_before) = (Instant::now(), self.startd(), self.counts());
        let (mut longest_stretch_ms, mut last_asleep) = (0.0, startd_before);
        // At least one round, so that the rates are numbers even with no warm-up.
        loop {
            self.watch(Duration::from_secs(2), &mut last_asleep, &mut longest_stretch_ms);
            meter.read();
            if start.elapsed() >= duration {
                break;
            }
        }
        let (minutes, counts_after) = (start.elapsed().as_secs_f64() / 60.0, self.counts());
        let [calls, slow_calls, updates] =
            [0, 1, 2].map(|n| (counts_after[n] - counts_before[n]) as f64 / minutes);
        let startd_ms = (self.startd().cpu_ms - startd_before.cpu_ms) / minutes;
        Rates {
            monitor: meter.rates(minutes),
            startd_ms,
            updates,
            calls,
            slow_calls,
            longest_stretch_ms,
        }
    }

    fn startd(&self) -> Usage {
        Usage::of(&self.proc, self.startd).expect("the startd has died")
    }

    /// Driver calls, slow driver calls and collector updates so far.
    fn counts(&self) -> [u64; 3] {
        let calls = self.pool.world.calls();
        let slow = calls.iter().filter(|call| SLOW_CALLS.iter().any(|name| call.0.contains(name)));
        [calls.values().sum(), slow.map(|call| call.1).sum(), self.pool.collector_updates() as u64]
    }

    /// Samples the startd every 10 ms. A stretch ends where it has gone to sleep.
    fn watch(&self, duration: Duration, last_asleep: &mut Usage, longest: &mut f64) {
        let start = Instant::now();
        while start.elapsed() < duration {
            std::thread::sleep(Duration::from_millis(10));
            let usage = self.startd();
            *longest = longest.max(usage.cpu_ms - last_asleep.cpu_ms);
            if usage.wakeups > last_asleep.wakeups {
                *last_asleep = usage;
            }
        }
    }
}
