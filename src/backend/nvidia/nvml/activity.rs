//! How busy a device is: the sample ring, the utilization rate, or GPM for a MIG instance.

use super::call::{raw, until_it_fits};
use super::gpm::GpmReader;
use crate::backend::Calls;
use crate::backend::ring::{RingFollower, Stamped};
use crate::model::*;
use crate::tuning::polling::NOTABLE_PERCENT;
use crate::tuning::samples::{RATE_COVERS, RING_SILENT_AFTER};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::UtilizationInfo;
use nvml_wrapper_sys::bindings as sys;

const BUSY: sys::nvmlSamplingType_t = sys::nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES;

#[derive(Clone, Copy)]
pub enum Meter {
    Whole,
    /// The GPU instance's id, if it is known.
    Instance(Option<u32>),
}

#[derive(Default)]
pub struct ActivityReader {
    capacity: u32,
    ring: RingFollower,
    last_news: Option<BootTime>,
    /// The mean of the samples that the last reading added.
    pub last_percent: u32,
    failing: bool,
    pub gpm: GpmReader,
}

impl ActivityReader {
    pub fn read(
        &mut self,
        device: &Device<'static>,
        meter: Meter,
        calls: &mut Calls,
    ) -> Probe<Activity> {
        if let Meter::Instance(id) = meter {
            return self.gpm.instance_activity(device, id, calls);
        }
        let ring = self.read_ring(device, calls);
        let now = calls.now();
        let last_news = self.last_news.get_or_insert(now);
        if ring.as_ref().is_ok_and(|(ring, _)| !ring.samples.is_empty()) {
            *last_news = now;
        }
        // A ring that fails for a moment keeps its samples, which are better than a rate.
        let first_failure = !std::mem::replace(&mut self.failing, ring.is_err()) && ring.is_err();
        let no_ring = ring.as_ref().is_err_and(Fault::is_limitation);
        let never_worked = ring.is_err() && self.capacity == 0;
        if !no_ring && !never_worked && (first_failure || now.since(*last_news) < RING_SILENT_AFTER)
        {
            return ring.map(|(ring, at)| Activity { at, ring: Some(ring), rate: None });
        }
        let rate = calls.nvml("nvmlDeviceGetUtilizationRates", || device.utilization_rates());
        let rate = rate.map(|rate| Rate {
            percent: rate.gpu.into(),
            covers: RATE_COVERS,
            source: Source::Rates,
        });
        match (ring, rate) {
            (Err(ring), Err(rate)) => Err(if no_ring { rate } else { ring }),
            (ring, rate) => Ok(Activity {
                at: calls.now(),
                ring: ring.ok().map(|(ring, _)| ring),
                rate: rate.ok(),
            }),
        }
    }

    /// `None` if the last reading did not get the ring.
    pub fn ring(&self) -> Option<&RingFollower> {
        Some(&self.ring).filter(|_| self.capacity > 0 && !self.failing)
    }

    /// Whether the utilization is near that of the last reading. A device that gives no rate is
    /// taken to be steady, as its ring loses nothing.
    pub fn is_as_busy_as_before(&self, device: &Device, calls: &mut Calls) -> bool {
        let rate = calls.nvml("nvmlDeviceGetUtilizationRates", || device.utilization_rates());
        rate.ok().is_none_or(|rate| rate.gpu.abs_diff(self.last_percent) < NOTABLE_PERCENT)
    }

    /// Reads the whole ring. Asking only for what is newer than the last timestamp would go
    /// blind after the driver's clock steps back.
    fn read_ring(&mut self, device: &Device, calls: &mut Calls) -> Probe<(Ring, BootTime)> {
        if self.capacity == 0 {
            let mut count = 0;
            calls.nvml_or_none("nvmlDeviceGetSamples", || {
                samples(device, BUSY, &mut count, false)
            })?;
            self.capacity = count.min(4096);
        }
        let mut room = self.capacity.max(128);
        let found = calls.nvml_or_none("nvmlDeviceGetSamples", || {
            until_it_fits(&mut room, |count| samples(device, BUSY, count, true))
        })?;
        let found = found.unwrap_or_default();
        self.capacity = self.capacity.max(found.len() as u32);
        let (ring, at) = self.ring.read(found, self.capacity, calls.last_call());
        let sum: u32 = ring.samples.iter().map(|sample| sample.percent().min(100)).sum();
        self.last_percent = sum.checked_div(ring.samples.len() as u32).unwrap_or(self.last_percent);
        Ok((ring, at))
    }

    /// Whether the video encoder or decoder is at work. A call that fails says that it is not.
    pub fn has_video(&self, device: &Device, meter: Meter, calls: &mut Calls) -> bool {
        if let Meter::Instance(..) = meter {
            return self.gpm.has_video(calls);
        }
        let is_busy = |engine: Probe<UtilizationInfo>| engine.is_ok_and(|it| it.utilization > 0);
        is_busy(calls.nvml("nvmlDeviceGetEncoderUtilization", || device.encoder_utilization()))
            || is_busy(
                calls.nvml("nvmlDeviceGetDecoderUtilization", || device.decoder_utilization()),
            )
    }
}

/// Fetches up to `count` samples, or with `fetch` false sets `count` to the ring's capacity.
pub fn samples(
    device: &Device,
    which: sys::nvmlSamplingType_t,
    count: &mut u32,
    fetch: bool,
) -> Result<Vec<Stamped>, NvmlError> {
    let empty = sys::nvmlSample_t { timeStamp: 0, sampleValue: sys::nvmlValue_t { ullVal: 0 } };
    let mut buffer = vec![empty; *count as usize];
    let pointer = if fetch { buffer.as_mut_ptr() } else { std::ptr::null_mut() };
    let mut kind = 0;
    // SAFETY: the handle is live, and the pointer is null or has room for `count` entries.
    unsafe {
        raw!(device, nvmlDeviceGetSamples(device.handle(), which, 0, &mut kind, count, pointer))
    }?;
    buffer.truncate(*count as usize);
    let percent = |value| integer(kind, value).and_then(|n| n.try_into().ok()).unwrap_or(u32::MAX);
    Ok(buffer.iter().map(|sample| (sample.timeStamp, percent(sample.sampleValue))).collect())
}

/// Reads the member of the union that `kind` names; the other bytes can hold anything.
pub fn integer(kind: sys::nvmlValueType_t, value: sys::nvmlValue_t) -> Option<u64> {
    // SAFETY: every member is a plain number, and callers zero the whole union first.
    unsafe {
        match kind {
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Some(value.uiVal.into()),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => Some(value.ullVal),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => value.siVal.try_into().ok(),
            _ => None,
        }
    }
}
