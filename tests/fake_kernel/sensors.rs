//! Rates, power and energy. Most of these commands are in no open header: their layouts were
//! found by trying answers until NVML gave back the planted figure.

use crate::abi::{NOT_SUPPORTED, Params, Status, plain};
use crate::control::{Answer, accept};
use crate::device::Device;

pub const COMMANDS: &[(u32, Answer)] = &[
    (0x2080_2087, video_rate),
    (0x2080_a087, video_rate),
    // NVML asks these two before the rate, where there is no shared page.
    (0x2080_9009, |_, params| fill(params, u32::MAX)),
    (0x2080_9064, accept),
    (0x2080_a097, rate),
    // It asks this before the throttle reasons.
    (0x2080_a080, |_, params| fill(params, 1)),
    (0x2080_a61d, power_limit),
    (0x2080_a612, before_energy),
    (0x2080_a618, before_energy),
    (0x2080_a613, energy),
];

plain! {
    struct VideoRate { engine: u32, percent: u32, period_micros: u32 }
    struct Rate { unknown: [u32; 2], percent: u32 }
    struct PowerLimit { unknown: u32, milliwatts: u32 }
    struct Energy { question: [u32; 2], unknown: [u32; 125], millijoules: [u8; 8] }
}

pub fn percent(fraction: f64) -> u32 {
    (fraction * 100.0).round() as u32
}

pub fn milliwatts(watts: f64) -> u32 {
    (watts * 1e3).round() as u32
}

fn fill(params: Params, word: u32) -> Status {
    params.rest()?.fill(word);
    Ok(())
}

fn video_rate(device: Device, mut params: Params) -> Status {
    const ENCODER: u32 = 1;
    let request = params.take::<VideoRate>()?;
    let (engine, period) = (usize::from(request.engine != ENCODER), device.gpu.period());
    request.percent =
        percent(device.gpu.video(engine, None, device.tick() - period, device.tick()));
    request.period_micros = period as u32;
    Ok(())
}

fn rate(device: Device, mut params: Params) -> Status {
    params.take::<Rate>()?.percent = percent(device.gpu.sample(device.tick()));
    Ok(())
}

fn power_limit(device: Device, mut params: Params) -> Status {
    params.take::<PowerLimit>()?.milliwatts = milliwatts(device.gpu.keys.limit);
    Ok(())
}

/// No answer has been found that gives R535 its power or its energy.
fn before_energy(device: Device, params: Params) -> Status {
    if device.kernel.branch() < 550 { Err(NOT_SUPPORTED) } else { fill(params, 1) }
}

fn energy(device: Device, mut params: Params) -> Status {
    if device.gpu.keys.energy == "unsupported" {
        return Err(NOT_SUPPORTED);
    }
    let answer = params.take::<Energy>()?;
    answer.unknown.fill(1);
    answer.millijoules = (device.gpu.energy(device.kernel.now) as u64).to_ne_bytes();
    fill(params, 1)
}
