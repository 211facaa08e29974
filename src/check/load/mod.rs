//! A process that loads the GPU, as the check sees it.

mod work;

pub use work::serve;

use crate::check::child::Child;
use crate::check::monitor::Gpu;
use crate::model::BootTime;
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::time::Duration;

/// The one argument that makes this program a load.
pub const FLAG: &str = "--internal-load";

/// The answer to the first message, which is the ids that the GPU may have.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub driver: Option<String>,
    pub free_mib: u64,
    pub may_be_shared: bool,
}

/// Each later message.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The answer is `Work`.
    Play(Part),
    /// Launch a small kernel again and again for this long. The answer is `LaunchTimes`.
    TimeLaunches(Duration),
}

/// One process's part in a phase: to allocate, and then to run one kernel in each of its turns.
#[derive(Serialize, Deserialize)]
pub struct Part {
    /// Its place in `STEPS`, and in that step's loads.
    pub step: usize,
    pub index: usize,
    pub allocate_mib: u64,
    pub start: BootTime,
    pub cycles: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub kernels: u32,
    /// How long each took by the host's clock.
    pub each: Duration,
}

pub struct Load(Child);

impl Load {
    pub fn start(gpu: &Gpu) -> Result<Self> {
        let environment = [
            // CUDA numbers the GPUs in an order of its own, but also takes a UUID.
            ("CUDA_VISIBLE_DEVICES", gpu.uuid.as_str()),
            // An MPS daemon would start a server for us, which would take the credit and outlive us.
            ("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent"),
            // The driver would leave the compiled kernel in the user's home.
            ("CUDA_CACHE_DISABLE", "1"),
        ];
        let child = Child::start("a load", FLAG, &environment)?;
        // For a MIG instance, CUDA gives its own UUID or its card's, depending on its version.
        child.order(&[&gpu.uuid, &gpu.card_uuid])?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn order(&self, order: &Order) -> Result<()> {
        self.0.order(order)
    }

    /// `None` until it has come.
    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.0.answer()?.transpose().map_err(|fault| anyhow!("cannot load the GPU: {fault}"))
    }
}
