//! Built-in GPUs for `-simulate`, with the ids of `condor_gpu_discovery -simulate:1,2`.

use super::ring::RingFollower;
use super::{Calls, Driver, device_id};
use crate::model::*;
use std::time::Duration;

const MIB: u64 = 1 << 20;
const RING: u32 = 72;
const PERIOD_MICROS: u64 = 166_667;

#[derive(Default)]
pub struct Simulated([RingFollower; 2]);

fn uuid(index: u32) -> Probe<DeviceId> {
    let first = 0xa0 + 0x11 * index;
    device_id(format!("GPU-{first:02x}223334-4445-5667-899a-abbccddeeff0"))
}

/// The first GPU is steady; the second works for 20 s, then rests for 10 s.
fn percent(index: u32, micros: u64) -> u32 {
    match index {
        0 => 75,
        _ if micros / 1_000_000 % 30 < 20 => 40,
        _ => 10,
    }
}

impl Driver for Simulated {
    fn count(&mut self, _: &mut Calls) -> Probe<u32> {
        Ok(2)
    }

    fn identify(&mut self, index: u32, _: &mut Calls) -> Probe<Identity> {
        let name = "SIMULATED GPU".to_owned();
        Ok(Identity { uuid: uuid(index)?, name })
    }

    fn read(&mut self, index: u32, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        let at = calls.now();
        let micros = at.since(BootTime::BOOT).as_micros() as u64;
        let newest = micros / PERIOD_MICROS;
        let samples = (newest.saturating_sub(u64::from(RING) - 1)..=newest)
            .map(|n| (n * PERIOD_MICROS, percent(index, n * PERIOD_MICROS)))
            .collect();
        let (ring, _) = self.0[index as usize].read(samples, RING, at..=at);
        let no_processes = Fault::new(FaultKind::Unsupported, "simulated GPUs run no processes");
        let busy = f64::from(percent(index, micros));
        let memory = Memory::new((768 >> index) * MIB, 1024 * MIB, Source::Simulated);
        let activity = Activity { at, ring: Some(ring), rate: None };
        let device = DeviceReading {
            compute_and_bandwidth: slow.compute_and_bandwidth.map(|_| ComputeAndBandwidth {
                compute: Some(0.8 * busy),
                bandwidth: Some(0.4 * busy),
                tensor: Some(0.3 * busy),
                covers: Duration::from_micros(PERIOD_MICROS),
                at,
                ..ComputeAndBandwidth::default()
            }),
            ..DeviceReading::new(
                uuid(index)?,
                Ok(activity),
                Look::new(at, Ok(memory), Err(no_processes)),
            )
        };
        let milliwatts = Some(50_000 + 2_000 * percent(index, micros));
        Ok(CardReading {
            at,
            devices: vec![device],
            power: Some(Power { at, milliwatts, millijoules: None }),
            sensors: slow.sensors.then(|| Sensors {
                celsius: Some(30 + percent(index, micros) / 2),
                throttling: Some(Vec::new()),
                ..Sensors::default()
            }),
            ..CardReading::default()
        })
    }
}
