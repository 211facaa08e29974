//! The calls by which the simulated worker reads one card, and the library that answers them.

use super::gpu::{Entry, UNLISTED, failure, uuid};
use super::node::elapsed;
use super::worker::Host;
use crate::backend::ring::{Mark, RingFollower};
use crate::backend::{Cadence, Looks};
use crate::model::*;
use crate::tuning::polling::NOTABLE_PERCENT;
use crate::tuning::samples::{RATE_COVERS, RING_SILENT_AFTER};
use std::collections::BTreeSet;

/// What a worker remembers of one card.
#[derive(Default)]
pub struct Reader {
    pub looks: Looks,
    pub is_looking: bool,
    pids: BTreeSet<u32>,
    fit: Fit,
    ring: RingFollower,
    percent: u32,
    last_news: Option<BootTime>,
    ring_failed: bool,
    weighed: Option<Mark>,
    weights_due: Cadence,
    energy_due: Cadence,
    compute_and_bandwidth_due: Cadence,
    /// When compute was last read, and the GPU's active and memory seconds then.
    active: Option<(BootTime, [f64; 2])>,
}

/// NVML's line from the GPU's clock to the host's, through a reading of both at its start and
/// one that it renews every 5 s. In microseconds.
#[derive(Default)]
struct Fit {
    /// The GPU's clock at the start, and how far the host's was ahead of it.
    first: Option<(f64, f64)>,
    /// By the host's clock, so that a step back puts it off.
    due: f64,
    slope: f64,
}

impl Fit {
    fn renew(&mut self, now: BootTime, gpu_clock: u64, host_step: f64) {
        if self.first.is_none() || elapsed(now) + host_step >= self.due {
            self.due = elapsed(now) + host_step + 5.0;
            let noise = (gpu_clock % 41) as f64;
            let (x, y) = (gpu_clock as f64, 1e6 * host_step + noise);
            let (first_x, first_y) = *self.first.get_or_insert((x, y));
            self.slope = (y - first_y) / (x - first_x).max(1e6);
        }
    }

    fn stamp(&self, entry: &Entry) -> u64 {
        let (x, y) = self.first.unwrap_or_default();
        entry.sample.0.saturating_add_signed((y + self.slope * (entry.taken as f64 - x)) as i64)
    }
}

impl Host {
    pub async fn look(&mut self, index: u32, must_list: bool, has_time: bool) -> Look {
        self.reader(index).is_looking = true;
        let works = self.call(index, "memory").await;
        let memory = works.then(|| self.gpu(index).memory()).ok_or_else(failure);
        let mut look = Look::of_memory(self.now(), memory);
        let mut looks = std::mem::take(&mut self.reader(index).looks);
        looks.took = look.at.since(self.call_began);
        let needs_list = looks.needs_list(look.at, &look.memory, |pid| self.process_exists(pid));
        self.reader(index).looks = looks;
        if must_list || needs_list {
            self.list(index, &mut look, has_time).await;
        }
        self.reader(index).is_looking = false;
        self.reader(index).looks.add(look)
    }

    async fn list(&mut self, index: u32, look: &mut Look, has_time: bool) {
        let works = self.call(index, "list").await;
        let compute = if works { self.gpu(index).processes() } else { Err(failure()) };
        if let Ok(compute) = &compute {
            let looks = &self.reader(index).looks;
            let is_unexplained = looks.is_unexplained(&look.memory, compute);
            if is_unexplained || (has_time && looks.are_others_due(look.at, compute)) {
                self.call(index, "list").await;
                self.call(index, "list").await;
                self.reader(index).looks.add_others(look.at, Vec::new(), compute);
            }
            if let (true, Ok(first)) = (is_unexplained, &look.memory) {
                self.call(index, "memory").await;
                look.freed = first.used.saturating_sub(self.gpu(index).memory().used);
            }
        }
        look.processes = Some(compute);
    }

    pub async fn is_unchanged(&mut self, index: u32) -> bool {
        self.look(index, false, true).await;
        if !self.reader(index).pids.is_empty() {
            self.call(index, "rate").await;
            let (now, percent) = (self.now(), self.gpu(index).percent);
            if percent.abs_diff(self.reader(index).percent) >= NOTABLE_PERCENT {
                self.reader(index).looks.note_change(now);
            }
        }
        let now = self.now();
        self.reader(index).looks.is_quiet(now)
    }

    pub async fn read(&mut self, index: u32, slow: SlowCalls) -> CardReading {
        let began = elapsed(self.now());
        self.gpu(index).read_at.push(began);
        let activity = self.activity(index).await;
        let sampled_at = activity.as_ref().map_or(self.now(), |activity| activity.at);
        let (now, reader) = (self.now(), self.reader(index));
        let must_list = reader.looks.has_work_moved(now, reader.percent) || slow.weights.is_some();
        let look = self.look(index, must_list, true).await;
        let (now, interval) = (self.now(), self.interval);
        let reader = self.reader(index);
        let (earlier_looks, look) = reader.looks.take(look);
        let mut device = DeviceReading::new(uuid(index as usize), activity, look);
        device.earlier_looks = earlier_looks;

        let (mut involved, mut processes_changed) = (reader.pids.clone(), false);
        for list in device.looks().filter_map(|look| look.processes.as_ref()?.as_ref().ok()) {
            let pids = list.iter().map(|process| process.pid).collect();
            processes_changed |= std::mem::replace(&mut reader.pids, pids) != reader.pids;
            involved.extend(&reader.pids);
        }
        reader.weighed.get_or_insert(reader.ring.mark(slow.read_until));
        if slow.weights.is_some_and(|period| reader.weights_due.due(now, period.min(interval)))
            || (processes_changed && involved.len() > 1)
        {
            device.weights = Some(self.weights(index).await);
        } else if slow.weights.is_none() {
            reader.weighed = Some(reader.ring.mark(sampled_at));
        }
        if slow
            .compute_and_bandwidth
            .is_some_and(|period| self.reader(index).compute_and_bandwidth_due.due(now, period))
        {
            device.compute_and_bandwidth = self.compute_and_bandwidth(index).await;
        }
        let mut power = None;
        if self.reader(index).energy_due.due(now, slow.energy.min(interval)) || processes_changed {
            power = Some(self.power(index).await);
        }
        let (at, devices) = (self.now(), vec![device]);
        let limit_milliwatts = self.gpu(index).limit_watts.map(|watts| watts * 1000);
        let health = limit_milliwatts.map(|_| Health { limit_milliwatts, ..Health::default() });
        CardReading { at, devices, power, health, processes_changed, ..CardReading::default() }
    }

    async fn activity(&mut self, index: u32) -> Probe<Activity> {
        let began = self.now();
        self.call(index, "samples").await;
        let (now, fit) = (self.now(), self.take_fit(index));
        let (found, fails, capacity, has_rate) = {
            let mut gpu = self.gpu(index);
            let mut found = gpu.ring.iter().map(|it| (fit.stamp(it), it.sample.1)).collect();
            gpu.spoil_ring.take().into_iter().for_each(|spoil| spoil(&mut found));
            (found, gpu.ring_fails, gpu.capacity as u32, gpu.has_rate)
        };
        let reader = self.reader(index);
        reader.fit = fit;
        let (ring, at) = (!fails).then(|| reader.ring.read(found, capacity, began..=now)).unzip();
        if let Some(Ring { samples, .. }) = ring.as_ref().filter(|ring| !ring.samples.is_empty()) {
            let sum: u32 = samples.iter().map(|sample| sample.percent().min(100)).sum();
            (reader.percent, reader.last_news) = (sum / samples.len() as u32, Some(now));
        }
        let first_failure = !std::mem::replace(&mut reader.ring_failed, fails) && fails;
        let silent = now.since(*reader.last_news.get_or_insert(now)) >= RING_SILENT_AFTER;
        if silent && !first_failure && has_rate {
            self.call(index, "rate").await;
            let rate = Some(rate(self.gpu(index).percent.into()));
            return Ok(Activity { at: self.now(), ring, rate });
        }
        at.map(|at| Activity { at, ring, rate: None }).ok_or_else(failure)
    }

    fn take_fit(&mut self, index: u32) -> Fit {
        let mut fit = std::mem::take(&mut self.reader(index).fit);
        let gpu = self.gpu(index);
        let (clock, host_step) = (gpu.age, gpu.host_step);
        drop(gpu);
        fit.renew(self.now(), clock, host_step);
        fit
    }

    async fn weights(&mut self, index: u32) -> Weights {
        let reader = self.reader(index);
        let (from, since) = reader.ring.after(reader.weighed);
        self.call(index, "weights").await;
        let (to, fit) = (self.now(), self.take_fit(index));
        let percents = self.gpu(index).weights(|entry| fit.stamp(entry) > since);
        let named = |it: &Entry| Some((it.pid.filter(|pid| *pid != UNLISTED)?, fit.stamp(it)));
        let last = self.gpu(index).ring.iter().rev().find_map(named).filter(|it| it.1 > since);
        let reader = self.reader(index);
        let last_named = last.and_then(|(pid, stamp)| Some((pid, reader.ring.percent_at(stamp)?)));
        reader.fit = fit;
        if !percents.is_empty() || reader.percent == 0 {
            reader.weighed = Some(reader.ring.mark(to));
        }
        Weights { from, to, percents: Ok(percents), last_named }
    }

    async fn compute_and_bandwidth(&mut self, index: u32) -> Option<ComputeAndBandwidth> {
        self.call(index, "counters").await;
        let (at, gpu) = (self.now(), self.gpu(index));
        let (active, traffic, lacks_compute) =
            ([gpu.active_seconds, gpu.memory_seconds], gpu.traffic, gpu.lacks_compute);
        drop(gpu);
        let (then, active_then) = self.reader(index).active.replace((at, active))?;
        let covers = at.since(then);
        let percent =
            |at: usize| Some(100.0 * (active[at] - active_then[at]) / covers.as_secs_f64());
        Some(ComputeAndBandwidth {
            compute: percent(0).filter(|_| !lacks_compute),
            bandwidth: percent(1),
            tensor: None,
            traffic: [None, None, Some(traffic), Some(traffic)],
            covers,
            at,
        })
    }

    async fn power(&mut self, index: u32) -> Power {
        self.call(index, "power").await;
        let milliwatts = Some((self.gpu(index).watts() * 1e3) as u32);
        self.call(index, "energy").await;
        let millijoules = Some((self.gpu(index).joules * 1e3) as u64);
        Power { at: self.now(), milliwatts, millijoules }
    }
}

pub fn rate(percent: f64) -> Rate {
    Rate { percent, covers: RATE_COVERS, source: Source::Rates }
}
