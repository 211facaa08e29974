//! Each process's utilization, from whichever of two calls works on this driver and GPU.

use super::call::{or_next, raw, until_it_fits};
use crate::backend::Calls;
use crate::backend::ring::{Mark, RingFollower};
use crate::model::{BootTime, Probe};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;
use std::mem::zeroed;
use std::ops::RangeInclusive;

pub struct Weight {
    pub pid: u32,
    pub percent: u32,
    pub has_video: bool,
    timestamp: u64,
}

#[derive(Default)]
pub struct WeightReader {
    /// Up to here weights have been read, or were not needed.
    until: Option<Mark>,
    /// Without a ring to say which timestamp that is, the newest that a weight has had stands in.
    newest_timestamp: u64,
}

impl WeightReader {
    /// The weights since the last time, and which time they cover.
    pub fn read(
        &mut self,
        device: &Device,
        is_busy: bool,
        ring: Option<&RingFollower>,
        calls: &mut Calls,
    ) -> (RangeInclusive<BootTime>, Probe<Vec<Weight>>) {
        type Fetch = fn(&Device, u64, &mut u32) -> Result<Vec<Weight>, NvmlError>;
        let (from, since) = match ring {
            Some(ring) => ring.after(self.until),
            None => (self.until.map_or(BootTime::BOOT, |mark| mark.at), self.newest_timestamp),
        };
        let mut ask = |name: &str, fetch: Fetch| {
            // Drivers want room for 72 or 100 entries.
            let call = || until_it_fits(&mut 128, |count| fetch(device, since, count));
            calls.nvml_or_none(name, call).map(Option::unwrap_or_default)
        };
        let older = ask("nvmlDeviceGetProcessUtilization", older_call);
        let mut newer = || ask("nvmlDeviceGetProcessesUtilizationInfo", newer_call);
        let found = match older {
            // A call that has stopped working may just find nothing.
            Ok(none) if none.is_empty() && is_busy => Ok(newer().unwrap_or(none)),
            older => or_next(older, newer),
        };
        let to = calls.now();
        let newest = found.iter().flatten().map(|weight| weight.timestamp).max();
        // Work that has no weights yet is asked for again. The driver's clock may have stepped back.
        if newest.is_some() || !is_busy {
            self.skip_to(to, ring);
        }
        self.newest_timestamp = newest.unwrap_or(if is_busy { 0 } else { self.newest_timestamp });
        (from..=to, found)
    }

    /// Has the first reading begin at `at`, as far as the ring tells which samples those are.
    pub fn begin_at(&mut self, at: BootTime, ring: Option<&RingFollower>) {
        self.until = self.until.or_else(|| Some(ring?.mark(at)));
    }

    /// Leaves the time up to `at` out of the next reading.
    pub fn skip_to(&mut self, at: BootTime, ring: Option<&RingFollower>) {
        self.until = Some(ring.unwrap_or(&RingFollower::default()).mark(at));
    }
}

/// An entry has the timestamp of a sample that names its pid. Returns the pid and the utilization
/// of the newest of those.
pub fn last_named(weights: &[Weight], ring: &RingFollower) -> Option<(u32, u32)> {
    let samples = weights.iter().filter(|it| it.percent > 0);
    let last = samples.max_by_key(|it| it.timestamp)?;
    Some((last.pid, ring.percent_at(last.timestamp)?))
}

/// The two calls' entries differ in layout, but not in the names of their fields.
macro_rules! weights {
    ($buffer:expr, $count:expr) => {
        Ok(($buffer.iter().take($count as usize))
            .map(|entry| Weight {
                pid: entry.pid,
                percent: entry.smUtil,
                has_video: entry.encUtil > 0 || entry.decUtil > 0,
                timestamp: entry.timeStamp,
            })
            .collect())
    };
}

fn older_call(device: &Device, since: u64, count: &mut u32) -> Result<Vec<Weight>, NvmlError> {
    // SAFETY: an entry holds only numbers, for which zero is valid.
    let empty: sys::nvmlProcessUtilizationSample_t = unsafe { zeroed() };
    let mut buffer = vec![empty; *count as usize];
    let entries = buffer.as_mut_ptr();
    // SAFETY: the handle is live, and the buffer has room for `count` entries.
    unsafe {
        raw!(device, nvmlDeviceGetProcessUtilization(device.handle(), entries, count, since))
    }?;
    weights!(buffer, *count)
}

fn newer_call(device: &Device, since: u64, count: &mut u32) -> Result<Vec<Weight>, NvmlError> {
    // SAFETY: an entry holds only numbers, for which zero is valid.
    let empty: sys::nvmlProcessUtilizationInfo_v1_t = unsafe { zeroed() };
    let mut buffer = vec![empty; *count as usize];
    let mut query = sys::nvmlProcessesUtilizationInfo_v1_t {
        version: size_of::<sys::nvmlProcessesUtilizationInfo_v1_t>() as u32 | 1 << 24,
        processSamplesCount: *count,
        lastSeenTimeStamp: since,
        procUtilArray: buffer.as_mut_ptr(),
    };
    // SAFETY: the handle is live, and the buffer has room for as many entries as the query says.
    let result =
        unsafe { raw!(device, nvmlDeviceGetProcessesUtilizationInfo(device.handle(), &mut query)) };
    *count = query.processSamplesCount;
    result?;
    weights!(buffer, *count)
}
