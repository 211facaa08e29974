//! Utilization: the ring of samples, the latest rate and each process's share.

use crate::abi::*;
use crate::clock::Fit;
use crate::device::on_page;
use crate::directive::{Micros, SECOND, micros};
use crate::nvml::{Device, Handle, on_device};

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Sample {
    timestamp: u64,
    value: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ProcessSample {
    pid: u32,
    timestamp: u64,
    percents: [u32; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ProcessInfo {
    timestamp: u64,
    pid: u32,
    percents: [u32; 4],
    other_engines: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ProcessesQuery {
    version: u32,
    count: u32,
    last_seen: u64,
    out: Ptr<ProcessInfo>,
}

const GPU_UTILIZATION_SAMPLES: u32 = 1;
const MEMORY_UTILIZATION_SAMPLES: u32 = 2;

/// NVML takes a sample for seen unless it is more than this after the caller's `last_seen`.
const SLACK: u64 = 100;

/// An entry of the firmware's ring.
struct Slot {
    tick: Micros,
    timestamp: u64,
}

impl Slot {
    fn is_after(&self, last_seen: u64) -> bool {
        self.timestamp > last_seen.saturating_add(SLACK)
    }
}

/// A process's mean use of the multiprocessors, the memory, the encoder and the decoder.
struct Share {
    pid: u32,
    timestamp: u64,
    percents: [f64; 4],
}

fn rounded(fraction: f64) -> u32 {
    (fraction * 100.0).round() as u32
}

/// The ring holds hundredths of a percent, which NVML cuts off.
fn truncated(fraction: f64) -> u32 {
    rounded(fraction * 100.0) / 100
}

impl Device<'_> {
    /// An `nvmlValue_t` whose `uiVal` is set.
    pub fn union(&self, value: u32) -> u64 {
        let mut bytes = [if self.gpu.keys.garbage { 0xa5 } else { 0 }; 8];
        bytes[..4].copy_from_slice(&value.to_ne_bytes());
        u64::from_ne_bytes(bytes)
    }

    /// The ring as NVML reads it: in the order of its slots, and never the first of them.
    fn slots(&self) -> Vec<Slot> {
        let (Self { driver, gpu, .. }, now) = (self, self.driver.now);
        let mut clocks = driver.nvml.clocks.borrow_mut();
        let first_fit = || Fit::new(&driver.world, driver.nvml.started, now);
        let fit = clocks.entry(self.place.gpu).or_insert_with(first_fit);
        fit.renew(&driver.world, now);
        let epoch = if gpu.keys.clock == "boot" { gpu.added - 86_400 * SECOND } else { 0 };
        let (size, oldest) = (gpu.slots(), now / gpu.period() - gpu.slots() + 1);
        let slots = (1..size).map(|slot| {
            let age = if gpu.keys.linear { slot } else { (slot - oldest).rem_euclid(size) };
            let tick = (oldest + age) * gpu.period();
            let steps = gpu.steps.iter().filter(|step| step.0 <= tick).map(|step| step.1);
            let timestamp = fit.host_time(tick) - epoch + steps.sum::<Micros>();
            Slot { tick, timestamp: timestamp.max(1) as u64 }
        });
        slots.collect()
    }

    fn utilization(&self, tick: Micros) -> f64 {
        let (started, spike) = (self.driver.nvml.started, micros(self.gpu.keys.spike));
        let spiked = (started + spike.min(0)..started + spike.max(0)).contains(&tick);
        if spiked { 1.0 } else { self.gpu.reading(tick) }
    }

    fn memory_utilization(&self, tick: Micros) -> f64 {
        self.gpu.fullness(1, None, tick - self.gpu.period(), tick)
    }

    fn video_utilization(&self, engine: usize, tick: Micros) -> f64 {
        self.gpu.video(engine, None, tick - self.gpu.period(), tick)
    }

    fn ring(&self, kind: u32, last_seen: u64) -> Vec<Sample> {
        let (gpu, keys) = (self.gpu, &self.gpu.keys);
        let mut samples = Vec::with_capacity(keys.ring as usize);
        for slot @ Slot { tick, timestamp } in self.slots() {
            if keys.unfilled && tick < gpu.added {
                samples.extend((last_seen == 0).then(Sample::default));
                continue;
            }
            let comes_again = keys.repeated && timestamp + SLACK >= last_seen;
            if !slot.is_after(last_seen) && !comes_again {
                continue;
            }
            let is_fifth = tick / gpu.period() % 5 == 0;
            let value = match truncated(self.utilization(tick)) {
                0 if keys.silent => continue,
                _ if keys.out_of_range > 0 && is_fifth => keys.out_of_range,
                _ if kind == MEMORY_UTILIZATION_SAMPLES => truncated(self.memory_utilization(tick)),
                value => value,
            };
            samples.push(Sample { timestamp, value: self.union(value) });
        }
        if keys.repeated {
            samples.extend(samples.iter().copied().max_by_key(|sample| sample.timestamp));
        }
        if keys.zeroed && !samples.is_empty() {
            samples.insert(samples.len() / 2, Sample::default());
        }
        if keys.unordered {
            let middle = samples.len() / 2;
            samples.rotate_left(middle);
        }
        samples
    }

    /// Each sample goes wholly to the process that it names, and the sums are divided by the
    /// number of samples that name anybody. The terms are added one by one, as NVML does, since
    /// their rounding errors show in the answer.
    fn shares(&self, last_seen: u64) -> Vec<Share> {
        let (gpu, keys) = (self.gpu, &self.gpu.keys);
        let unseen = self.slots().into_iter().filter(|slot| slot.is_after(last_seen));
        let named: Vec<_> = unseen.filter_map(|slot| Some((gpu.named(slot.tick)?, slot))).collect();
        let mut shares: Vec<Share> = Vec::new();
        for &(pid, Slot { tick, timestamp }) in &named {
            let engines = [
                (Some(pid), gpu.sample(tick) * keys.under_read),
                (Some(pid), self.memory_utilization(tick)),
                (gpu.named_on_video(0, tick), self.video_utilization(0, tick)),
                (gpu.named_on_video(1, tick), self.video_utilization(1, tick)),
            ];
            for (engine, (pid, busy)) in engines.into_iter().enumerate() {
                let Some(pid) = pid.map(|pid| pid.wrapping_add(keys.pid_offset)) else { continue };
                let index = shares.iter().position(|share| share.pid == pid).unwrap_or_else(|| {
                    shares.insert(0, Share { pid, timestamp, percents: [0.0; 4] });
                    0
                });
                shares[index].timestamp = timestamp;
                shares[index].percents[engine] += f64::from(truncated(busy)) / named.len() as f64;
            }
        }
        if let Some(first) = shares.last_mut()
            && keys.over_100
        {
            first.percents[0] += 1000.0;
        }
        if keys.dead_pid > 0 {
            let timestamp = self.slots().iter().map(|slot| slot.timestamp).max().unwrap_or(0);
            shares.push(Share { pid: keys.dead_pid, timestamp, percents: [50.0, 25.0, 0.0, 0.0] });
        }
        shares
    }

    /// What both calls for per-process utilization do. `count` comes as the room that there is.
    fn shares_that_fit(&self, last_seen: u64, count: &mut u32) -> Status<Vec<Share>> {
        let keys = &self.gpu.keys;
        let mut need = |needed: u32| {
            let fits = *count >= needed;
            *count = needed.max(*count);
            require(fits, INSUFFICIENT_SIZE)
        };
        need(keys.min_buffer)?;
        self.physical()?;
        require(self.gpu.mig.is_none(), NOT_SUPPORTED)?;
        require(keys.lists != "denied", NO_PERMISSION)?;
        let shares = self.shares(last_seen);
        need(shares.len() as u32)?;
        require(!shares.is_empty() && keys.lists == "shown", NOT_FOUND)?;
        *count = shares.len() as u32;
        Ok(shares)
    }

    /// The last sample of the video encoder (0) or decoder (1).
    fn video(&self, engine: usize, out: Ptr<u32>, period: Ptr<u32>) -> Status {
        self.physical()?;
        require(self.gpu.mig.is_none(), NOT_SUPPORTED)?;
        out.put(rounded(self.video_utilization(engine, self.last_tick())))?;
        period.put(self.gpu.period() as u32)
    }
}

export! { on_page;
    fn nvmlDeviceGetUtilizationRates(device: _, handle: Handle, rates: Ptr<[u32; 2]>) {
        require(device.gpu.mig.is_none(), NOT_SUPPORTED)?;
        let tick = device.last_tick();
        rates.put([device.utilization(tick), device.memory_utilization(tick)].map(rounded))
    }
}

export! { on_device;
    fn nvmlDeviceGetSamples(
        device: _,
        handle: Handle,
        kind: u32,
        last_seen: u64,
        value_type: Ptr<u32>,
        count: Ptr<u32>,
        out: Ptr<Sample>,
    ) {
        let capacity = device.gpu.keys.ring;
        require([GPU_UTILIZATION_SAMPLES, MEMORY_UTILIZATION_SAMPLES].contains(&kind), NOT_SUPPORTED)?;
        device.physical()?;
        require(capacity > 0, NOT_SUPPORTED)?;
        value_type.put(UNSIGNED_INT)?;
        if out.is_null() {
            return count.put(capacity);
        }
        require(count.get()? > 0, INVALID_ARGUMENT)?;
        require(device.gpu.mig.is_none(), NOT_SUPPORTED)?;
        let mut samples = device.ring(kind, last_seen);
        require(!samples.is_empty(), NOT_FOUND)?;
        samples.truncate(count.get()? as usize);
        count.put(samples.len() as u32)?;
        out.put_all(&samples)
    }

    fn nvmlDeviceGetProcessUtilization(
        device: _,
        handle: Handle,
        out: Ptr<ProcessSample>,
        count: Ptr<u32>,
        last_seen: u64,
    ) {
        let mut room = if out.is_null() { 0 } else { count.get()? };
        let shares = device.shares_that_fit(last_seen, &mut room);
        count.put(room)?;
        let entry = |Share { pid, timestamp, mut percents }| {
            percents[0] = percents[0].ceil();
            ProcessSample { pid, timestamp, percents: percents.map(|it| it as u32) }
        };
        out.put_all(&shares?.into_iter().map(entry).collect::<Vec<_>>())
    }

    #[cfg(not(any(build = "r450", build = "r535-early", build = "v3-only")))]
    fn nvmlDeviceGetProcessesUtilizationInfo(device: _, handle: Handle, at: Ptr<ProcessesQuery>) {
        let query = at.get()?;
        let version = size_of::<ProcessesQuery>() as u32 | 1 << 24;
        require(query.version == version, ARGUMENT_VERSION_MISMATCH)?;
        let mut count = if query.out.is_null() { 0 } else { query.count };
        let shares = device.shares_that_fit(query.last_seen, &mut count);
        at.put(ProcessesQuery { count, ..query })?;
        let info = |Share { pid, timestamp, percents }| {
            ProcessInfo { timestamp, pid, percents: percents.map(|it| it as u32), other_engines: [0; 2] }
        };
        query.out.put_all(&shares?.into_iter().map(info).collect::<Vec<_>>())
    }

    fn nvmlDeviceGetEncoderUtilization(device: _, handle: Handle, out: Ptr<u32>, period: Ptr<u32>) {
        device.video(0, out, period)
    }

    fn nvmlDeviceGetDecoderUtilization(device: _, handle: Handle, out: Ptr<u32>, period: Ptr<u32>) {
        device.video(1, out, period)
    }
}
