//! A simulated GPU: what truly happens on it, and what its driver keeps of that.

use super::seconds;
use crate::backend::ring::Stamped;
use crate::model::*;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub const MIB: u64 = 1 << 20;
pub const SAMPLE: f64 = 1.0 / 6.0;
/// The pid of a process that the driver neither lists nor gives a weight for.
pub const UNLISTED: u32 = 0;

/// A process's pid, percent and MiB.
pub type Load = (u32, u32, u64);

/// What becomes of a call to the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Call {
    #[default]
    Works,
    Fails,
    Crashes,
    Hangs,
    /// It returns once the driver works again.
    Stalls,
}

type RingSpoiler = Box<dyn FnOnce(&mut Vec<Stamped>)>;
type Delay = Box<dyn FnMut(&str) -> f64>;

pub struct Entry {
    pub sample: Stamped,
    /// When it was taken, in microseconds of the GPU's life.
    pub taken: u64,
    /// The one process that it names.
    pub pid: Option<u32>,
}

/// How the firmware picks the process that a sample names. Each picks in proportion to the work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Naming {
    /// Those who have worked take turns, as time slices might.
    #[default]
    InTurn,
    /// Any of those who have worked, at random.
    Any,
    /// Whoever runs at a random instant, and so often nobody.
    Instant,
}

#[derive(Default)]
pub struct Gpu {
    pub loads: Vec<Load>,
    /// Processes that are missing from the list, but have weights.
    pub off_the_list: BTreeSet<u32>,
    /// The MiB that the list gives for a process, where that is not the truth.
    pub listed_mib: BTreeMap<u32, u64>,
    /// The MPS server, which is named for the work of these clients.
    pub mps: Option<(u32, Vec<u32>)>,
    pub naming: Naming,
    pub dice: Option<Rng>,
    pub idle_watts: f64,
    pub busy_watts: f64,
    pub busy_seconds: f64,
    /// The part of the multiprocessors that a process's kernels fill, where that is not all.
    pub fills: BTreeMap<u32, f64>,
    /// Busy seconds times that part.
    pub active_seconds: f64,
    /// The same for the memory's bandwidth, of which they fill this part as much.
    pub memory_seconds: f64,
    pub memory_part: f64,
    /// MiB/s over NVLink.
    pub traffic: f64,
    pub lacks_compute: bool,
    /// Without it, the driver tells nothing of health.
    pub limit_watts: Option<u32>,
    /// Whether every sample reads 100%.
    pub is_stuck: bool,
    pub joules: f64,
    /// When it was read, in seconds from the start.
    pub read_at: Vec<f64>,

    pub calls: Call,
    /// Says how many seconds a call of some name takes, where that is worth mentioning.
    pub delay: Option<Delay>,
    /// How often each call has been made.
    pub call_counts: BTreeMap<&'static str, u32>,
    pub xid: Option<u64>,
    /// Spoils what the next call finds in the ring.
    pub spoil_ring: Option<RingSpoiler>,
    pub ring_fails: bool,
    pub ring_is_silent: bool,
    pub list_fails: bool,
    pub has_rate: bool,

    pub ring: VecDeque<Entry>,
    pub capacity: usize,
    /// The driver's clock at the last sample, in microseconds.
    pub stamp: u64,
    /// How many seconds the host's clock has been stepped.
    pub host_step: f64,
    /// The last sample, even if the ring did not get it.
    pub percent: u32,
    /// The length of its life up to the last sample, in microseconds.
    pub age: u64,
    period: Duration,
    into_sample: Duration,
    work_in_sample: BTreeMap<u32, f64>,
    /// How much more each process has worked than it has been named for.
    owed: BTreeMap<u32, f64>,
}

pub fn uuid(index: usize) -> DeviceId {
    format!("GPU-a0c0de0{index}-0000-4000-8000-000000000000").try_into().unwrap()
}

impl Gpu {
    /// Its ring starts full of work from before the monitor's time. `phase` is the part of a
    /// sample that has passed since.
    pub fn new(period: f64, phase: f64) -> Self {
        let mut gpu = Self {
            idle_watts: 50.0,
            busy_watts: 250.0,
            memory_part: 0.5,
            limit_watts: Some(300),
            has_rate: true,
            capacity: 72,
            stamp: 1 << 52,
            period: seconds(period),
            loads: vec![(UNLISTED, 100, 0)],
            ..Self::default()
        };
        gpu.advance(gpu.period * gpu.capacity as u32);
        gpu.loads.clear();
        gpu.advance(seconds(period * phase));
        Self { busy_seconds: 0.0, ..gpu }
    }

    pub fn advance(&mut self, mut time: Duration) {
        while !time.is_zero() {
            let step = time.min(self.period - self.into_sample);
            self.joules += self.watts() * step.as_secs_f64();
            for &(pid, percent, _) in &self.loads {
                let busy = step.as_secs_f64() * f64::from(percent) / 100.0;
                self.busy_seconds += busy;
                let active = busy * self.fills.get(&pid).unwrap_or(&1.0);
                self.active_seconds += active;
                self.memory_seconds += active * self.memory_part;
                *self.work_in_sample.entry(pid).or_default() += busy;
            }
            (time, self.into_sample) = (time - step, self.into_sample + step);
            if self.into_sample == self.period {
                self.take_sample();
            }
        }
    }

    fn take_sample(&mut self) {
        let work = std::mem::take(&mut self.work_in_sample);
        self.percent = if self.is_stuck { 100 } else { self.as_percent(work.values().sum()) };
        self.into_sample = Duration::ZERO;
        self.stamp += self.period.as_micros() as u64;
        self.age += self.period.as_micros() as u64;
        let pid = self.draw(work).map(|pid| match &self.mps {
            Some((server, clients)) if clients.contains(&pid) => *server,
            _ => pid,
        });
        if !self.ring_is_silent {
            self.ring.push_back(Entry { sample: (self.stamp, self.percent), taken: self.age, pid });
            self.ring.drain(..self.ring.len().saturating_sub(self.capacity));
        }
    }

    fn draw(&mut self, mut work: BTreeMap<u32, f64>) -> Option<u32> {
        work.retain(|_, busy| *busy > 0.0);
        let all: f64 = work.values().sum();
        let dice = self.dice.get_or_insert_with(|| Rng::with_seed(1)).f64();
        let mut left = match self.naming {
            Naming::Any => dice * all,
            Naming::Instant => dice * all.max(self.period.as_secs_f64()),
            Naming::InTurn => {
                work.iter().for_each(|(pid, busy)| *self.owed.entry(*pid).or_default() += busy);
                let pid = work.into_keys().max_by(|a, b| self.owed[a].total_cmp(&self.owed[b]))?;
                *self.owed.get_mut(&pid)? -= all;
                return Some(pid);
            }
        };
        work.into_iter().find_map(|(pid, busy)| {
            left -= busy;
            (left < 0.0).then_some(pid)
        })
    }

    fn as_percent(&self, busy: f64) -> u32 {
        (100.0 * busy / self.period.as_secs_f64()).round() as u32
    }

    /// Counts a call, and says how long it takes.
    pub fn begin_call(&mut self, name: &'static str) -> Duration {
        *self.call_counts.entry(name).or_default() += 1;
        seconds(self.delay.as_mut().map_or(0.0, |delay| delay(name)))
    }

    /// Each pid's utilization over some of the entries, ended ones included: the sum of the samples
    /// that name it, over the number that name anybody, rounded up.
    pub fn weights(&self, is_wanted: impl Fn(&Entry) -> bool) -> Percents {
        let entries = self.ring.iter().filter(|entry| is_wanted(entry));
        let named: Vec<_> = entries.filter_map(|it| Some((it.pid?, it.sample.1))).collect();
        let mut sums: BTreeMap<u32, u32> = BTreeMap::new();
        named.iter().for_each(|(pid, percent)| *sums.entry(*pid).or_default() += percent);
        sums.remove(&UNLISTED);
        sums.into_iter().map(|(pid, sum)| (pid, sum.div_ceil(named.len() as u32))).collect()
    }

    pub fn watts(&self) -> f64 {
        let percent: u32 = self.loads.iter().map(|load| load.1).sum();
        self.idle_watts + (self.busy_watts - self.idle_watts) * f64::from(percent) / 100.0
    }

    pub fn memory(&self) -> Memory {
        let used = self.loads.iter().map(|load| load.2 * MIB).sum();
        Memory::new(used, 81_920 * MIB, Source::MemoryV2)
    }

    pub fn processes(&self) -> Probe<Vec<Process>> {
        let process = |&(pid, _, mib): &Load| {
            let mib = self.listed_mib.get(&pid).unwrap_or(&mib);
            let proxied = self.mps.as_ref().is_some_and(|(_, clients)| clients.contains(&pid));
            Process { pid, bytes: Some(mib * MIB), proxied }
        };
        let is_listed = |pid| pid != UNLISTED && !self.off_the_list.contains(&pid);
        let listed = self.loads.iter().filter(|load| is_listed(load.0));
        if self.list_fails { Err(failure()) } else { Ok(listed.map(process).collect()) }
    }
}

pub fn failure() -> Fault {
    Fault::new(FaultKind::Other, "the call failed")
}
