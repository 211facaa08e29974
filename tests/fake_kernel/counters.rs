//! The counters behind GPM, which NVML maps. Which counter is which was found by trial.

use crate::abi::{Params, Status, plain};
use crate::control::{Answer, accept};
use crate::device::Device;

/// SM activity is the second over the first.
const SM_CYCLES: usize = 0;
const SM_ACTIVE: usize = 2;
/// On a whole card, graphics activity is the second over the first. An instance's are unknown.
const GRAPHICS_CYCLES: usize = 80;
const GRAPHICS_ACTIVE: usize = 736;

pub const COMMANDS: &[(u32, Answer)] = &[
    (0xcbca_0101, subscribe),
    // Unsubscribes, and sets how the counters stream.
    (0xcbca_0102, accept),
    (0xcbca_0103, accept),
    (0xcbca_0104, are_running),
    // NVML asks this about the graphics engines before its first sample.
    (0x2080_1230, accept),
];

plain! {
    struct Subscription { buffer_size: u64, size_of_counters: u32 }
    /// A buffer is a time, the counters, and this. The times differ while it is being written.
    struct Trailer { time: u64, gpu_instance: u8, compute_instance: u8 }
}

fn count(device: Device) -> usize {
    if device.place.instance.is_none() { 2048 } else { 256 }
}

fn subscribe(device: Device, mut params: Params) -> Status {
    let size = count(device) * size_of::<u64>();
    let ids = if device.place.instance.is_none() { 1 } else { 2 };
    let buffer_size = (size + 2 * size_of::<u64>() + ids) as u64;
    let request = params.take::<Subscription>()?;
    (request.buffer_size, request.size_of_counters) = (buffer_size, size as u32);
    Ok(())
}

fn are_running(_: Device, mut params: Params) -> Status {
    params.put(1u8)
}

/// The counters tick once a microsecond.
pub fn renew(device: Device, mut memory: Params) -> Status {
    let (gpu, now) = (device.gpu, device.kernel.now);
    let (time, elapsed) = (now as u64 * 1000, (now - gpu.added) as u64);
    memory.put(time)?;
    let counters = memory.take_many::<u64>(count(device))?;
    if device.place.instance.is_none() {
        counters[GRAPHICS_CYCLES] = elapsed;
        counters[GRAPHICS_ACTIVE] = gpu.activity.busy(gpu.added, now) as u64;
    } else {
        counters.fill(elapsed);
    }
    counters[SM_CYCLES] = elapsed;
    counters[SM_ACTIVE] = (gpu.fullness(0, device.group(), gpu.added, now) * elapsed as f64) as u64;
    memory.put(Trailer { time, gpu_instance: device.gpu_instance_id() as u8, compute_instance: 0 })
}
