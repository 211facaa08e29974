//! The seam for vendors. A back end keeps no totals, and reads GPUs only in a worker.

pub mod amd;
mod calls;
pub mod looks;
mod nvidia;
mod pci;
pub mod ring;
mod simulated;

pub use calls::Calls;
pub use looks::Looks;
#[cfg(unix)]
pub use nvidia::cuda::call as cuda_call;
pub use nvidia::{HIDING_VARIABLES, UNDER_WDDM};

use crate::model::*;
use crate::os;
use crate::tuning::polling::NORMAL_POLL;
use nvidia::{cuda, nvml};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    Nvml,
    Cuda,
    Amd,
    Simulated,
}

impl Backend {
    /// The back ends for the GPUs that this node has. With none it is NVML, which will say so.
    pub fn present() -> Vec<Self> {
        // Where there is no `/sys`, any user could make a folder of that name.
        if os::LIMITS.no_amd.is_some() {
            return vec![Self::Nvml];
        }
        match (has_nvidia_gpu(), pci::has_gpu(amd::VENDOR, &["amdgpu"])) {
            (false, true) => vec![Self::Amd],
            // Beside NVIDIA's GPUs, one of AMD's that cannot compute is there only for the display.
            (true, true) if amd::has_compute_gpu() => vec![Self::Nvml, Self::Amd],
            _ => vec![Self::Nvml],
        }
    }

    pub fn driver(self) -> DriverId {
        DriverId(u8::from(self == Self::Amd))
    }

    pub fn has_ordinals(self) -> bool {
        self != Self::Amd
    }
}

/// The driver loads only for a GPU, and stays when that has fallen off the bus.
fn has_nvidia_gpu() -> bool {
    pci::has_driver("nvidia") || pci::has_gpu(nvidia::VENDOR, &["nvidia"])
}

/// What an admin can do about a fault.
pub fn fix(fault: &Fault) -> &'static str {
    match fault.kind {
        FaultKind::Host => os::advice::RAISE_LIMITS,
        kind if fault.driver == Backend::Amd.driver() => match os::LIMITS.no_amd {
            Some(_) => "leave out -backend amd",
            None => amd::fix(kind),
        },
        kind => nvidia::fix(kind),
    }
}

pub trait Driver {
    fn count(&mut self, calls: &mut Calls) -> Probe<u32>;
    fn identify(&mut self, index: u32, calls: &mut Calls) -> Probe<Identity>;
    /// Reads a card that has been identified.
    fn read(&mut self, index: u32, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading>;
    /// Whether a card's memory, processes and utilization are known to be as at its last reading,
    /// and to have been so for a while.
    fn is_unchanged(&mut self, _index: u32, _calls: &mut Calls) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// The time between reports. No query waits much longer than that.
    pub interval: Duration,
    /// Whether a whole GPU's performance counters may be read.
    pub counters: bool,
}

pub fn load(backend: Backend, options: Options, calls: &mut Calls) -> Probe<Box<dyn Driver>> {
    Ok(match backend {
        Backend::Nvml => Box::new(nvml::NvmlDriver::load(options)?),
        Backend::Cuda => Box::new(cuda::CudaDriver::load()?),
        Backend::Amd => match os::LIMITS.no_amd {
            Some(why) => return Err(Fault::new(FaultKind::Unsupported, why)),
            None => Box::new(amd::AmdDriver::load(options, calls)?),
        },
        Backend::Simulated => Box::new(simulated::Simulated::default()),
    })
}

/// The GPUs in CUDA's order. Makes no context.
pub fn ordinals(backend: Backend, calls: &mut Calls) -> Probe<Vec<Identity>> {
    let lister = match backend {
        Backend::Simulated => backend,
        _ => Backend::Cuda,
    };
    let mut driver = load(lister, Options::default(), calls)?;
    (0..driver.count(calls)?).map(|index| driver.identify(index, calls)).collect()
}

fn device_id(text: String) -> Probe<DeviceId> {
    text.try_into().map_err(|why| Fault::new(FaultKind::Other, format!("the driver's id {why}")))
}

/// The string that a driver wrote into `buffer`, made safe to show.
fn c_text(buffer: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()))
}

/// Says when a query that is not made on every poll is due.
#[derive(Default)]
pub struct Cadence(Option<BootTime>);

impl Cadence {
    pub fn due(&mut self, now: BootTime, period: Duration) -> bool {
        // The slack keeps a poll that comes a moment early from costing a whole poll more.
        let slack = period.min(NORMAL_POLL) / 2;
        let due = self.0.is_none_or(|last| now.since(last) >= period - slack);
        if due {
            self.0 = Some(now);
        }
        due
    }
}
