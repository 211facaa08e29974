//! The page of readings that the firmware shares with user space, from R550 on.

use crate::abi::{Params, Status, plain, zeroed};
use crate::device::Device;
use crate::kernel::gpu_clock;
use crate::sensors::{milliwatts, percent};

plain! {
    /// NVML takes a section whose time is 0 as not supported.
    struct Page {
        memory_and_clocks: [u64; 7],
        throttle: Throttle,
        rates: Rates,
        ecc: Ecc,
        performance_state: [u64; 2],
        limits: Limits,
        temperatures: Temperatures,
        rows: Rows,
        mean_power: Power,
        present_power: Power,
    }

    struct Throttle { time: u64, reasons: u32 }
    struct Rates { time: u64, gpu_percent: u8, memory_percent: u8 }
    struct Ecc { time: u64, total: EccCounts, dram: EccCounts, sram: EccCounts }
    struct EccCounts { corrected: u64, all_corrected: u64, uncorrected: u64, all_uncorrected: u64 }
    struct Limits { time: u64, requested_milliwatts: u32, enforced_milliwatts: u32 }
    /// In 256ths of a degree.
    struct Temperatures { time: u64, gpu: u32, memory: u32 }
    struct Rows { time: u64, histogram: [u32; 5], counts: [u32; 2], is_pending: u8, has_failed: u8 }
    struct Power { time: u64, milliwatts: u32, of_module_and_memory: [u32; 2] }
}

pub fn renew(device: Device, mut memory: Params) -> Status {
    let (gpu, keys, time, tick) = (device.gpu, &device.gpu.keys, gpu_clock(), device.tick());
    let (busy, bandwidth) = (gpu.sample(tick), gpu.fullness(1, None, tick - gpu.period(), tick));
    let is_idle = gpu.running().next().is_none();
    let errors = EccCounts { corrected: keys.corrected, uncorrected: keys.ecc, ..zeroed() };
    let (limit, degrees) = (milliwatts(keys.limit), keys.temperature << 8);
    let watts = keys.idle_watts + keys.busy_watts * busy;
    let power = Power { time, milliwatts: milliwatts(watts), ..zeroed() };
    let [is_pending, has_failed] = ["pending", "failed"].map(|state| u8::from(keys.remap == state));
    let [gpu_percent, memory_percent] = [busy, bandwidth].map(|part| percent(part) as u8);
    memory.put(Page {
        throttle: Throttle { time, reasons: keys.throttle as u32 | u32::from(is_idle) },
        rates: Rates { time, gpu_percent, memory_percent },
        ecc: Ecc { time, total: errors, dram: errors, sram: zeroed() },
        limits: Limits { time, requested_milliwatts: limit, enforced_milliwatts: limit },
        temperatures: Temperatures { time, gpu: degrees, memory: degrees },
        rows: Rows { time, is_pending, has_failed, ..zeroed() },
        mean_power: power,
        present_power: power,
        ..zeroed()
    })
}
