//! How full a whole GPU is: from GPM, or else its bandwidth alone from the memory controller.

use super::activity::samples;
use super::call::until_it_fits;
use super::gpm::GpmReader;
use crate::backend::ring::RingFollower;
use crate::backend::{Cadence, Calls};
use crate::model::{BootTime, ComputeAndBandwidth};
use crate::tuning::polling::ENERGY_EVERY;
use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::nvmlSamplingType_enum_NVML_MEMORY_UTILIZATION_SAMPLES as MEMORY;
use std::time::Duration;

#[derive(Default)]
pub struct ComputeAndBandwidthReader {
    due: Cadence,
    gpm: GpmReader,
    lacks_gpm: bool,
    /// When the memory controller was last read, and its ring.
    controller_read_at: Option<BootTime>,
    ring: RingFollower,
    /// A rate covers a second at most, so without a ring it is read at every poll.
    lacks_ring: bool,
}

impl ComputeAndBandwidthReader {
    pub fn new(may_use_gpm: bool) -> Self {
        Self { lacks_gpm: !may_use_gpm, ..Self::default() }
    }

    /// The means since the last time, once in `period`.
    pub fn read(
        &mut self,
        card: &Device<'static>,
        period: Duration,
        calls: &mut Calls,
    ) -> Option<ComputeAndBandwidth> {
        // The memory controller's ring holds only about 12 s.
        let period = self.controller_read_at.map_or(period, |_| period.min(ENERGY_EVERY));
        if !self.due.due(calls.now(), period) && !self.lacks_ring {
            return None;
        }
        if !self.lacks_gpm {
            match self.gpm.sample(card, None, calls) {
                Ok(()) => {
                    (self.controller_read_at, self.lacks_ring) = (None, false);
                    return self.gpm.compute_and_bandwidth(calls);
                }
                Err(fault) => self.lacks_gpm = fault.is_limitation(),
            }
        }
        let (bandwidth, now) = (self.controller_percent(card, calls), calls.now());
        let covers = now.since(self.controller_read_at.replace(now)?);
        Some(ComputeAndBandwidth { bandwidth, covers, at: now, ..Default::default() })
    }

    /// The part of the time in which memory was being read or written.
    fn controller_percent(&mut self, card: &Device, calls: &mut Calls) -> Option<f64> {
        let fetch = || until_it_fits(&mut 128, |count| samples(card, MEMORY, count, true));
        let ring = calls.nvml("nvmlDeviceGetSamples", fetch);
        self.lacks_ring = ring.is_err();
        let (ring, _) = self.ring.read(ring.unwrap_or_default(), 0, calls.last_call());
        let new = ring.samples.iter().map(|sample| sample.percent()).filter(|it| *it <= 100);
        let (count, sum) = new.fold((0, 0), |(count, sum), percent| (count + 1, sum + percent));
        if count > 0 {
            return Some(f64::from(sum) / f64::from(count));
        }
        let rate = calls.nvml("nvmlDeviceGetUtilizationRates", || card.utilization_rates());
        rate.ok().map(|rate| rate.memory.into())
    }
}
