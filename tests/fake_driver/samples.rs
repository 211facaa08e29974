//! Utilization: the ring of samples, the latest rate and each process's share.

use crate::abi::*;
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
    sm: u32,
    memory: u32,
    codecs: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ProcessInfo {
    timestamp: u64,
    pid: u32,
    sm: u32,
    memory: u32,
    codecs: [u32; 2],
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

fn percent(fraction: f64) -> u32 {
    (fraction * 100.0).round() as u32
}

impl Device<'_> {
    /// An `nvmlValue_t` whose `uiVal` is set.
    pub fn union(&self, value: u32) -> u64 {
        let mut bytes = [if self.gpu.keys.garbage { 0xa5 } else { 0 }; 8];
        bytes[..4].copy_from_slice(&value.to_ne_bytes());
        u64::from_ne_bytes(bytes)
    }

    /// What the driver's clock read at `time`.
    fn stamp(&self, time: Micros) -> u64 {
        let gpu = self.gpu;
        let epoch = if gpu.keys.clock == "boot" { gpu.added - 86_400 * SECOND } else { 0 };
        let steps = gpu.steps.iter().filter(|step| step.0 <= time).map(|step| step.1);
        (time - epoch + steps.sum::<Micros>()).max(1) as u64
    }

    fn utilization(&self, tick: Micros) -> u32 {
        let (started, spike) = (self.driver.nvml.started, micros(self.gpu.keys.spike));
        let spiked = (started + spike.min(0)..started + spike.max(0)).contains(&tick);
        if spiked { 100 } else { percent(self.gpu.sample(tick)) }
    }

    fn memory_utilization(&self, tick: Micros) -> u32 {
        percent(self.gpu.fullness(1, None, tick - self.gpu.period(), tick))
    }

    fn ring(&self, kind: u32, last_seen: u64) -> Vec<Sample> {
        let (gpu, keys) = (self.gpu, &self.gpu.keys);
        let (period, size) = (gpu.period(), Micros::from(keys.ring));
        let latest = self.driver.now / period;
        let mut samples = Vec::with_capacity(keys.ring as usize);
        for serial in latest - size + 1..=latest {
            let tick = serial * period;
            let timestamp = self.stamp(tick);
            if keys.unfilled && tick < gpu.added {
                samples.extend((last_seen == 0).then(Sample::default));
                continue;
            }
            if timestamp <= last_seen && !keys.repeated {
                continue;
            }
            let value = match self.utilization(tick) {
                0 if keys.silent => continue,
                _ if keys.out_of_range > 0 && serial % 5 == 0 => keys.out_of_range,
                _ if kind == MEMORY_UTILIZATION_SAMPLES => self.memory_utilization(tick),
                value => value,
            };
            samples.push(Sample { timestamp, value: self.union(value) });
        }
        if keys.repeated {
            // What the caller has seen comes again, then the newest sample twice.
            let seen = samples.partition_point(|sample| sample.timestamp < last_seen);
            samples.drain(..seen);
            samples.extend(samples.last().copied());
        }
        if keys.zeroed && !samples.is_empty() {
            samples.insert(samples.len() / 2, Sample::default());
        }
        samples.drain(..samples.len().saturating_sub(keys.ring as usize));
        if keys.unordered {
            let middle = samples.len() / 2;
            samples.rotate_left(middle);
        }
        samples
    }

    /// One entry for each process that was busy since `last_seen`, with its mean over that time.
    fn shares(&self, last_seen: u64) -> Vec<ProcessSample> {
        let (gpu, keys) = (self.gpu, &self.gpu.keys);
        let to = gpu.tick(self.driver.now);
        let timestamp = self.stamp(to);
        let from = to - timestamp.saturating_sub(last_seen).min(gpu.history() as u64) as Micros;
        let asked: f64 = gpu.processes.iter().map(|p| p.activity.mean(from, to)).sum();
        let scale = keys.under_read * gpu.activity.mean(from, to) / asked.max(f64::MIN_POSITIVE);
        let entry = |pid, sm, codecs| ProcessSample { pid, timestamp, sm, memory: sm / 2, codecs };
        let shares = gpu.processes.iter().filter_map(|process| {
            let mean = process.activity.mean(from, to);
            let codecs = process.video.each_ref().map(|engine| percent(engine.mean(from, to)));
            let pid = process.pid.wrapping_add(keys.pid_offset);
            (mean > 0.0 || codecs != [0; 2]).then(|| entry(pid, percent(mean * scale), codecs))
        });
        let mut shares: Vec<_> = shares.collect();
        if let Some(first) = shares.first_mut()
            && keys.over_100
        {
            first.sm += 1000;
        }
        shares.extend((keys.dead_pid > 0).then(|| entry(keys.dead_pid, 50, [0; 2])));
        shares
    }

    /// What both calls for per-process utilization do. `count` comes as the room that there is.
    fn shares_that_fit(&self, last_seen: u64, count: &mut u32) -> Status<Vec<ProcessSample>> {
        let keys = &self.gpu.keys;
        require(self.gpu.mig.is_none(), NOT_SUPPORTED)?;
        require(keys.lists != "denied", NO_PERMISSION)?;
        let shares = self.shares(last_seen);
        let needed = keys.min_buffer.max(shares.len() as u32);
        if *count < needed {
            *count = needed;
            return Err(INSUFFICIENT_SIZE);
        }
        require(!shares.is_empty() && keys.lists == "shown", NOT_FOUND)?;
        *count = shares.len() as u32;
        Ok(shares)
    }

    /// The last sample of the video encoder (0) or decoder (1).
    fn video(&self, engine: usize, out: Ptr<u32>, period: Ptr<u32>) -> Status {
        require(self.gpu.mig.is_none(), NOT_SUPPORTED)?;
        let tick = self.gpu.tick(self.driver.now);
        out.put(percent(self.gpu.video(engine, None, tick - self.gpu.period(), tick)))?;
        period.put(self.gpu.period() as u32)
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
        require(device.gpu.mig.is_none() && capacity > 0, NOT_SUPPORTED)?;
        value_type.put(UNSIGNED_INT)?;
        if out.is_null() {
            return count.put(capacity);
        }
        require(count.get()? > 0, INVALID_ARGUMENT)?;
        let mut samples = device.ring(kind, last_seen);
        require(!samples.is_empty(), NOT_FOUND)?;
        samples.truncate(count.get()? as usize);
        count.put(samples.len() as u32)?;
        out.put_all(&samples)
    }

    fn nvmlDeviceGetUtilizationRates(device: _, handle: Handle, rates: Ptr<[u32; 2]>) {
        require(device.gpu.mig.is_none(), NOT_SUPPORTED)?;
        let tick = device.gpu.tick(device.driver.now);
        rates.put([device.utilization(tick), device.memory_utilization(tick)])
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
        out.put_all(&shares?)
    }

    #[cfg(not(any(build = "r450", build = "r535-early", build = "v3-only")))]
    fn nvmlDeviceGetProcessesUtilizationInfo(device: _, handle: Handle, at: Ptr<ProcessesQuery>) {
        let query = at.get()?;
        let version = size_of::<ProcessesQuery>() as u32 | 1 << 24;
        require(query.version == version, ARGUMENT_VERSION_MISMATCH)?;
        let mut count = if query.out.is_null() { 0 } else { query.count };
        let shares = device.shares_that_fit(query.last_seen, &mut count);
        at.put(ProcessesQuery { count, ..query })?;
        let info = |ProcessSample { pid, timestamp, sm, memory, codecs }| {
            ProcessInfo { timestamp, pid, sm, memory, codecs, other_engines: [0; 2] }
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
