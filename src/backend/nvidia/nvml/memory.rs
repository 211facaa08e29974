//! A device's memory, and its processes' high-water marks.

use super::call::{or_next, raw};
use crate::backend::{Cadence, Calls};
use crate::model::{Memory, Probe, Source};
use crate::tuning::polling::HEALTH_EVERY;
use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::nvmlMemory_t;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct MemoryReader {
    /// The driver's reserve, if version 2 has ever said. Version 1 counts it as used.
    reserved: u64,
}

impl MemoryReader {
    pub fn read(&mut self, device: &Device, calls: &mut Calls) -> Probe<Memory> {
        let newer = calls.nvml("nvmlDeviceGetMemoryInfo_v2", || device.memory_info()).map(|info| {
            self.reserved = info.reserved;
            Memory::new(info.used, info.total, Source::MemoryV2)
        });
        or_next(newer, || {
            let mut info = nvmlMemory_t { total: 0, free: 0, used: 0 };
            // SAFETY: the handle is live, and `info` outlives the call.
            calls.nvml("nvmlDeviceGetMemoryInfo", || unsafe {
                raw!(device, nvmlDeviceGetMemoryInfo(device.handle(), &mut info))
            })?;
            let used = info.used.saturating_sub(self.reserved);
            Ok(Memory::new(used, info.total, Source::MemoryV1))
        })
    }
}

/// The driver keeps high-water marks only in accounting mode, which root has to switch on.
#[derive(Default)]
pub struct PeakReader {
    is_on: bool,
    mode_due: Cadence,
    /// The processes that were running at the last reading.
    running: BTreeMap<u32, Mark>,
}

#[derive(Clone, Copy)]
struct Mark {
    start_time: u64,
    bytes: u64,
}

impl PeakReader {
    /// The marks of the listed processes, and of those that have ended since the last reading.
    pub fn read(
        &mut self,
        device: &Device,
        listed: &BTreeSet<u32>,
        calls: &mut Calls,
    ) -> Vec<(u32, u64)> {
        if !listed.is_empty() && self.mode_due.due(calls.now(), HEALTH_EVERY) {
            let mode = calls.nvml("nvmlDeviceGetAccountingMode", || device.is_accounting_enabled());
            self.is_on = mode.unwrap_or(self.is_on);
        }
        let pids = listed.iter().chain(self.running.keys()).filter(|_| self.is_on);
        let pids: BTreeSet<u32> = pids.copied().collect();
        let marks = pids.into_iter().filter_map(|pid| Some((pid, self.mark(device, pid, calls)?)));
        let marks: Vec<(u32, Mark)> = marks.collect();
        self.running.extend(marks.iter().copied());
        self.running.retain(|pid, _| listed.contains(pid));
        marks.into_iter().map(|(pid, mark)| (pid, mark.bytes)).collect()
    }

    pub fn have_risen(&self, device: &Device, calls: &mut Calls) -> bool {
        let mut running = self.running.iter().filter(|_| self.is_on);
        running
            .any(|(pid, was)| self.mark(device, *pid, calls).is_some_and(|is| is.bytes > was.bytes))
    }

    fn mark(&self, device: &Device, pid: u32, calls: &mut Calls) -> Option<Mark> {
        let stats =
            calls.nvml_or_none("nvmlDeviceGetAccountingStats", || device.accounting_stats_for(pid));
        let stats = stats.ok()??;
        // The driver searches its dead processes first, and one of them may have had the same pid.
        let was_seen = self.running.get(&pid).is_some_and(|it| it.start_time == stats.start_time);
        let bytes = stats.max_memory_usage.filter(|_| stats.is_running || was_seen)?;
        Some(Mark { start_time: stats.start_time, bytes })
    }
}
