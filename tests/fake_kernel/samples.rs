//! The firmware's ring of utilization samples, and the clock that stamps them.

use crate::abi::{NONE, NOT_SUPPORTED, Params, Status, plain, zeroed};
use crate::control::Answer;
use crate::device::Device;
use crate::directive::Micros;
use crate::kernel::gpu_clock;
use crate::memory::shown_pid;

const SLOTS: usize = 72;

pub const COMMANDS: &[(u32, Answer)] = &[(0x2080_0406, read_both_clocks), (0x2080_2096, ring)];

plain! {
    struct ClockRequest { host_clock: u8, count: u8, padding: [u8; 6] }
    struct ClockPair { host_micros: u64, gpu_nanos: u64 }

    /// The slots follow. Each is a timestamp and four engines, or six from R550 on.
    struct Ring { kind: u32, size: u32, count: u32, oldest_slot: u32 }

    struct Engine {
        hundredths_of_a_percent: u32,
        vgpu_scale: u32,
        pid: u32,
        subprocess: u32,
        subprocess_name: [u8; 100],
    }
}

/// As in the kernel, the host's clock is read first and in whole microseconds. So no two fits of
/// one clock to the other are quite the same.
fn read_both_clocks(device: Device, mut params: Params) -> Status {
    let count = params.take::<ClockRequest>()?.count;
    for pair in params.take_many::<ClockPair>(count.into())? {
        pair.host_micros = device.kernel.world.host_clock((gpu_clock() / 1000) as Micros) as u64;
        pair.gpu_nanos = gpu_clock();
    }
    Ok(())
}

fn ring(device: Device, mut params: Params) -> Status {
    if device.gpu.mig.is_some() {
        return Err(NOT_SUPPORTED);
    }
    let period = device.gpu.period();
    let serial = (device.tick() / period) as usize;
    let newest_slot = if device.gpu.keys.linear { SLOTS - 1 } else { serial % SLOTS };
    let ring = params.take::<Ring>()?;
    (ring.count, ring.oldest_slot) = (SLOTS as u32, ((newest_slot + 1) % SLOTS) as u32);
    let size = params.size() / SLOTS;
    (0..SLOTS).try_for_each(|slot| {
        let age = (newest_slot + SLOTS - slot) % SLOTS;
        sample(device, device.tick() - age as Micros * period, params.take_bytes(size)?)
    })
}

fn sample(device: Device, tick: Micros, mut slot: Params) -> Status {
    let (gpu, began) = (device.gpu, tick - device.gpu.period());
    let engine = |busy: f64, pid: Option<u32>| Engine {
        hundredths_of_a_percent: (busy * 1e4).round() as u32,
        pid: pid.map_or(NONE, |pid| shown_pid(device, pid)),
        subprocess: NONE,
        ..zeroed()
    };
    let video = |n| engine(gpu.video(n, None, began, tick), gpu.named_on_video(n, tick));
    let memory = engine(gpu.fullness(1, None, began, tick), gpu.named(tick));
    let graphics = engine(gpu.reading(tick), gpu.named(tick));
    slot.put(tick as u64 * 1000)?;
    slot.put([memory, graphics, video(0), video(1)])?;
    slot.rest()?.fill(engine(0.0, None));
    Ok(())
}
