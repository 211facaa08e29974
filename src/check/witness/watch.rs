//! The witness's own side: it reads each new sample, and per-process utilization over just that one.

use crate::check::child::Parent;
use crate::check::recording::NamedSample;
use crate::model::{Fault, FaultKind, Probe};
use crate::os::boot_time;
use anyhow::{Context, Result};
use nvml_wrapper::enum_wrappers::device::Sampling;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings as sys;
use std::collections::BTreeMap;
use std::mem::zeroed;
use std::time::Duration;

/// Less than the usual time between samples, so that hardly any is missed.
const PAUSE: Duration = Duration::from_millis(100);
/// A driver wants room for as many entries as its ring has, which is 72 or 100.
const ROOM: u32 = 1024;

/// A timestamp in microseconds, a pid and its percent.
type Entry = (u64, u32, u32);

pub fn serve() -> Result<()> {
    let mut parent = Parent::connect()?;
    let card: String = parent.order()?;
    watch(&card, &parent).or_else(|error| {
        parent.answer(Probe::<NamedSample>::Err(Fault::new(FaultKind::Other, format!("{error:#}"))))
    })
}

fn watch(card: &str, parent: &Parent) -> Result<()> {
    let nvml = Nvml::builder().lib_path(crate::os::libraries::nvml().as_os_str()).init()?;
    let device = nvml.device_by_uuid(card)?;
    let mut seen = 0;
    loop {
        std::thread::sleep(PAUSE);
        let mut ring = ring(&device).context("nvmlDeviceGetSamples")?;
        let Some(((newest, percent), (before, _))) = ring.pop_last().zip(ring.pop_last()) else {
            continue;
        };
        // NVML moves all the timestamps a little every few seconds, so only the nearest counts.
        let half_gap = (newest - before) / 2;
        let is_newest = |timestamp: u64| timestamp.abs_diff(newest) < half_gap;
        if is_newest(std::mem::replace(&mut seen, newest)) || percent == 0 {
            continue;
        }
        let entries = entries(&device, newest - half_gap).context("per-process utilization")?;
        // If the next sample has come meanwhile, it may hide whom this one names.
        if entries.iter().any(|entry| is_newest(entry.0.saturating_sub(2 * half_gap))) {
            continue;
        }
        let own = entries.into_iter().filter(|entry| is_newest(entry.0));
        let named = own.map(|(_, pid, percent)| (pid, percent)).collect();
        parent.answer(Ok(NamedSample { at: boot_time(), percent, named }))?;
    }
}

/// Each sample's percent by its timestamp. An entry that was never filled has none.
fn ring(device: &Device) -> Result<BTreeMap<u64, u32>, NvmlError> {
    let samples = none_if_not_found(device.samples(Sampling::GpuUtilization, None))?;
    let filled = samples.into_iter().filter_map(|sample| match sample.value {
        SampleValue::U32(percent) if sample.timestamp > 0 => Some((sample.timestamp, percent)),
        _ => None,
    });
    Ok(filled.collect())
}

/// From whichever of the two calls works. One that has stopped working may just find nothing.
fn entries(device: &Device, since: u64) -> Result<Vec<Entry>, NvmlError> {
    match none_if_not_found(older_call(device, since)) {
        Ok(found) if !found.is_empty() => Ok(found),
        older => none_if_not_found(newer_call(device, since)).or(older),
    }
}

fn none_if_not_found<T>(result: Result<Vec<T>, NvmlError>) -> Result<Vec<T>, NvmlError> {
    if let Err(NvmlError::NotFound) = result { Ok(Vec::new()) } else { result }
}

fn older_call(device: &Device, since: u64) -> Result<Vec<Entry>, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    // SAFETY: an entry holds only numbers, for which zero is valid.
    let empty: sys::nvmlProcessUtilizationSample_t = unsafe { zeroed() };
    let (mut buffer, mut count) = (vec![empty; ROOM as usize], ROOM);
    // SAFETY: the handle is live, and the buffer has room for `count` entries.
    nvml_try(unsafe { call(device.handle(), buffer.as_mut_ptr(), &mut count, since) })?;
    Ok(buffer.iter().take(count as usize).map(|it| (it.timeStamp, it.pid, it.smUtil)).collect())
}

fn newer_call(device: &Device, since: u64) -> Result<Vec<Entry>, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessesUtilizationInfo.as_ref())?;
    // SAFETY: an entry holds only numbers, for which zero is valid.
    let empty: sys::nvmlProcessUtilizationInfo_v1_t = unsafe { zeroed() };
    let mut buffer = vec![empty; ROOM as usize];
    let mut query = sys::nvmlProcessesUtilizationInfo_v1_t {
        version: size_of::<sys::nvmlProcessesUtilizationInfo_v1_t>() as u32 | 1 << 24,
        processSamplesCount: ROOM,
        lastSeenTimeStamp: since,
        procUtilArray: buffer.as_mut_ptr(),
    };
    // SAFETY: the handle is live, and the buffer has room for as many entries as the query says.
    nvml_try(unsafe { call(device.handle(), &mut query) })?;
    let filled = buffer.iter().take(query.processSamplesCount as usize);
    Ok(filled.map(|it| (it.timeStamp, it.pid, it.smUtil)).collect())
}
