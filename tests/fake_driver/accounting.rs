//! Accounting mode: each process's high-water mark.

use crate::abi::*;
use crate::nvml::{Device, Handle, on_device};

#[derive(Clone, Copy)]
#[repr(C)]
struct Stats {
    utilization: [u32; 2],
    most_bytes: u64,
    milliseconds: u64,
    start_time: u64,
    is_running: u32,
    reserved: [u32; 5],
}

fn is_on(device: Device) -> Status<bool> {
    require(device.gpu.mig.is_none(), NOT_SUPPORTED)?;
    Ok(device.gpu.keys.accounting)
}

export! { on_device;
    fn nvmlDeviceGetAccountingMode(device: _, handle: Handle, mode: Ptr<u32>) {
        mode.put(is_on(device)?.into())
    }

    fn nvmlDeviceGetAccountingStats(device: _, handle: Handle, pid: u32, out: Ptr<Stats>) {
        require(is_on(device)?, NOT_SUPPORTED)?;
        let gpu = device.gpu;
        // The dead are searched first, from the one that ended last.
        let dead = gpu.dead.iter().rev().map(|(pid, life, ended)| (*pid, *life, Some(*ended)));
        let mut all = dead.chain(gpu.running().map(|process| (process.pid, process.life, None)));
        let found = all.find(|it| it.0.wrapping_add(gpu.keys.pid_offset) == pid);
        let (_, life, ended) = found.ok_or(NOT_FOUND)?;
        out.put(Stats {
            utilization: [u32::MAX; 2],
            most_bytes: if gpu.keys.model == "wddm" { u64::MAX } else { life.most_mib * MIB },
            milliseconds: ended.map_or(0, |ended| (ended - life.started) as u64 / 1000),
            start_time: life.started as u64,
            is_running: ended.is_none().into(),
            reserved: [0; 5],
        })
    }
}
