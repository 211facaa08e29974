//! How NVML turns a GPU's clock into the host's: by a line through two readings of both, the first
//! from its start and the second renewed as it goes. Each renewal restamps the whole ring.

use crate::directive::{Micros, SECOND};
use crate::driver::random;
use crate::world::World;

/// By the host's clock, so that after a step back the old line stays for as much longer.
const RENEWAL: Micros = 5 * SECOND;
/// NVML's start takes about this long after its first reading.
const LEAST_BASELINE: Micros = 10_000;

#[derive(Clone, Copy)]
struct Reading {
    gpu: Micros,
    host: Micros,
    /// The host's clock is cut to whole microseconds, and is read a moment before the GPU's.
    error: f64,
}

impl Reading {
    fn take(world: &World, time: Micros) -> Self {
        Self { gpu: time, host: world.host_clock(time), error: -1.25 * random() }
    }
}

#[derive(Clone, Copy)]
pub struct Fit {
    first: Reading,
    last: Reading,
}

impl Fit {
    pub fn new(world: &World, started: Micros, now: Micros) -> Self {
        let first = Reading::take(world, started.min(now - LEAST_BASELINE));
        Self { first, last: Reading::take(world, now) }
    }

    pub fn renew(&mut self, world: &World, now: Micros) {
        if world.host_clock(now) - self.last.host >= RENEWAL {
            self.last = Reading::take(world, now);
        }
    }

    pub fn host_time(&self, gpu: Micros) -> Micros {
        let Self { first, last } = self;
        let rise = (last.host - first.host) as f64 + last.error - first.error;
        let slope = rise / (last.gpu - first.gpu) as f64;
        last.host + (last.error + slope * (gpu - last.gpu) as f64).round() as Micros
    }
}
