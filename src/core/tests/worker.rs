//! A simulated worker, which makes the same calls at the same times as one that hosts NVML.

use super::gpu::{Call, Gpu, failure, uuid};
use crate::model::*;
use crate::tuning::{polling, samples};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// The time from a request to its answers.
pub const LATENCY: Duration = Duration::from_millis(2);
const STALL_RETRY: Duration = Duration::from_millis(100);

pub enum Said {
    Reply(Reply),
    Change,
    Crashed,
}

pub struct Worker {
    /// When it next does something.
    pub due: BootTime,
    pub hung: bool,
    is_lister: bool,
    started: bool,
    interval: Duration,
    asked: VecDeque<(u32, SlowCalls)>,
    /// The cards to check between resting polls.
    to_check: Vec<u32>,
    readers: BTreeMap<u32, Reader>,
}

impl Worker {
    pub fn new(now: BootTime, is_lister: bool, interval: Duration) -> Self {
        let (hung, started, asked, to_check, readers) = Default::default();
        Self {
            due: now + 25 * LATENCY,
            hung,
            is_lister,
            started,
            interval,
            asked,
            to_check,
            readers,
        }
    }

    pub fn ask(&mut self, now: BootTime, request: &Request) {
        self.asked.extend(&request.cards);
        self.to_check =
            request.cards.iter().map(|card| card.0).filter(|_| request.resting).collect();
        self.due = if self.hung { BootTime::NEVER } else { now + LATENCY };
    }

    /// Does what is due. `start` is what becomes of loading the driver.
    pub fn work(&mut self, now: BootTime, gpus: &mut [Gpu], start: Call) -> Vec<Said> {
        let mut said = Vec::new();
        let outcome = match (self.started, self.asked.is_empty()) {
            (false, _) => self.start(gpus.len(), start, &mut said),
            (true, false) => self.answer(now, gpus, &mut said),
            (true, true) => self.check(gpus, &mut said),
        };
        self.hung = outcome == Call::Hangs;
        said.extend((outcome == Call::Crashes).then_some(Said::Crashed));
        self.due = match outcome {
            Call::Stalls => now + STALL_RETRY,
            Call::Works if !self.to_check.is_empty() => now + polling::NORMAL,
            _ => BootTime::NEVER,
        };
        said
    }

    fn start(&mut self, count: usize, call: Call, said: &mut Vec<Said>) -> Call {
        let count = match call {
            Call::Works => Ok(count),
            Call::Fails => Err(failure()),
            _ => return call,
        };
        self.started = true;
        said.push(Said::Reply(match self.is_lister {
            true => Reply::Ordinals(count.map(|count| (0..count).map(identity).collect())),
            false => Reply::Ready(count.map(|count| count as u32)),
        }));
        call
    }

    fn answer(&mut self, now: BootTime, gpus: &mut [Gpu], said: &mut Vec<Said>) -> Call {
        let mut processes_changed = false;
        while let Some(&(index, slow)) = self.asked.front() {
            let gpu = &mut gpus[index as usize];
            let reader = self.readers.entry(index).or_insert_with(|| {
                said.push(Said::Reply(Reply::Found(identity(index as usize))));
                Reader::default()
            });
            said.extend(take_xid(gpu, index));
            let reading = match gpu.calls {
                Call::Works => Ok(reader.read(now, (index as usize, gpu), slow, self.interval)),
                Call::Fails => Err(failure()),
                call => return call,
            };
            processes_changed |= reading.as_ref().is_ok_and(|reading| reading.processes_changed);
            said.push(Said::Reply(Reply::Card(reading.map(Box::new))));
            self.asked.pop_front();
        }
        said.extend(processes_changed.then_some(Said::Change));
        Call::Works
    }

    fn check(&mut self, gpus: &mut [Gpu], said: &mut Vec<Said>) -> Call {
        let mut unchanged = true;
        for index in &self.to_check {
            let gpu = &mut gpus[*index as usize];
            said.push(Said::Reply(Reply::Checking(Some(*index))));
            said.extend(take_xid(gpu, *index));
            unchanged = match gpu.calls {
                Call::Works => self.readers[index].is_unchanged(gpu),
                Call::Fails => false,
                call => return call,
            };
            if !unchanged {
                break;
            }
        }
        said.push(Said::Reply(Reply::Checking(None)));
        if !unchanged {
            self.to_check.clear();
            said.push(Said::Change);
        }
        Call::Works
    }
}

fn take_xid(gpu: &mut Gpu, index: u32) -> Option<Said> {
    let event = HardwareEvent::Xid(gpu.xid.take()?);
    Some(Said::Reply(Reply::HardwareError(uuid(index as usize), event)))
}

fn identity(index: usize) -> Identity {
    Identity { uuid: uuid(index), name: "simulated".to_owned() }
}

/// What a worker remembers of one card.
#[derive(Default)]
struct Reader {
    previous: Option<(Memory, Probe<Vec<Process>>)>,
    pids: BTreeSet<u32>,
    percent: u32,
    /// The last entries of the ring that were sent as samples, and as weights.
    sent: u64,
    weighed: u64,
    last_news: Option<BootTime>,
    ring_failed: bool,
    listed_at: Option<BootTime>,
    weights_at: Option<BootTime>,
    energy_at: Option<BootTime>,
    fullness_at: Option<BootTime>,
    /// The GPU's active seconds at that time.
    active_seconds: f64,
}

fn is_due(last: &mut Option<BootTime>, now: BootTime, period: Duration) -> bool {
    let due = last.is_none_or(|last| now.since(last) >= period - period.min(polling::NORMAL) / 2);
    if due {
        *last = Some(now);
    }
    due
}

impl Reader {
    fn is_unchanged(&self, gpu: &Gpu) -> bool {
        self.previous == Some((gpu.memory(), gpu.processes()))
            && (self.pids.is_empty()
                || gpu.percent.abs_diff(self.percent) < polling::NOTABLE_PERCENT)
    }

    fn read(
        &mut self,
        at: BootTime,
        (index, gpu): (usize, &mut Gpu),
        slow: SlowCalls,
        interval: Duration,
    ) -> CardReading {
        gpu.read_at.push(super::node::elapsed(at));
        let current = Some((gpu.memory(), gpu.processes()));
        let relist = is_due(&mut self.listed_at, at, polling::ALL_PROCESS_LISTS);
        let processes = (relist || current != self.previous).then(|| gpu.processes());
        self.previous = current;
        let before = self.pids.clone();
        if let Some(Ok(list)) = &processes {
            self.pids = list.iter().map(|process| process.pid).collect();
        }
        let processes_changed = self.pids != before;
        let weigh = slow.weights.is_some_and(|p| is_due(&mut self.weights_at, at, p.min(interval)))
            || (processes_changed && self.pids.union(&before).count() > 1);
        let weights = weigh
            .then(|| Ok(gpu.weights_after(std::mem::replace(&mut self.weighed, gpu.newest()))));
        if slow.weights.is_none() {
            self.weighed = gpu.newest();
        }
        let energy_due = is_due(&mut self.energy_at, at, slow.energy.min(interval));
        let power = (energy_due || processes_changed).then(|| Power {
            milliwatts: Some((gpu.watts() * 1e3) as u32),
            millijoules: Some((gpu.joules * 1e3) as u64),
        });
        let (activity, memory) = (self.activity(at, gpu), Ok(gpu.memory()));
        let device = DeviceReading {
            ids: vec![uuid(index)],
            activity,
            memory,
            processes,
            weights,
            video: None,
            peaks: Vec::new(),
            fullness: slow.fullness.and_then(|period| self.fullness(at, gpu, period)),
        };
        CardReading {
            at,
            devices: vec![device],
            power,
            processes_changed,
            ..CardReading::default()
        }
    }

    fn fullness(&mut self, at: BootTime, gpu: &Gpu, period: Duration) -> Option<Fullness> {
        let last = self.fullness_at;
        is_due(&mut self.fullness_at, at, period).then_some(())?;
        let active =
            gpu.active_seconds - std::mem::replace(&mut self.active_seconds, gpu.active_seconds);
        let covers = at.since(last?);
        let percent = 100.0 * active / covers.as_secs_f64();
        Some(Fullness { compute: Some(percent), bandwidth: Some(percent / 2.0), covers })
    }

    fn activity(&mut self, at: BootTime, gpu: &Gpu) -> Probe<Activity> {
        let ring = (!gpu.ring_fails).then(|| {
            let new = gpu.entries_after(std::mem::replace(&mut self.sent, gpu.newest()));
            Ring { capacity: gpu.capacity as u32, samples: new.map(|entry| entry.sample).collect() }
        });
        if let Some(Ring { samples, .. }) = ring.as_ref().filter(|ring| !ring.samples.is_empty()) {
            let sum: u32 = samples.iter().map(|&(_, percent)| percent.min(100)).sum();
            (self.percent, self.last_news) = (sum / samples.len() as u32, Some(at));
        }
        let first_failure =
            !std::mem::replace(&mut self.ring_failed, gpu.ring_fails) && gpu.ring_fails;
        let silent = at.since(*self.last_news.get_or_insert(at)) >= samples::SILENCE;
        let rate = (silent && !first_failure && gpu.has_rate).then(|| rate(gpu.percent.into()));
        if ring.is_none() && rate.is_none() { Err(failure()) } else { Ok(Activity { ring, rate }) }
    }
}

pub fn rate(percent: f64) -> Rate {
    Rate { percent, covers: samples::RATE_COVERS, source: Source::Rates }
}
