//! What the monitor and its workers say to each other, one JSON value a line.

use super::{CardReading, Probe, Seconds};
use serde::{Deserialize, Serialize};

pub type WorkerId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    Nvml,
    Cuda,
    Simulated,
}

/// What a worker is started for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Load the back end, then answer each list of [`Ask`]s in order.
    Sample {
        backend: Backend,
        /// The time between two readings of power and energy.
        power_period: Seconds,
        /// Whether readings carry the time that each driver call took.
        trace: bool,
    },
    /// List the GPUs in CUDA's order.
    ListOrdinals(Backend),
}

/// A request to read one card, which is one physical GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub index: u32,
    /// Whether several owners use the card, so that per-process utilization is needed.
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: String,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The number of cards, once the back end is loaded.
    Ready(Probe<u32>),
    /// The card being read is this one. Sent ahead, so that a hang has a name.
    Found(Identity),
    /// A slow reading is still making progress.
    Alive,
    Card(Probe<Box<CardReading>>),
    /// This worker should be replaced, for the given reason.
    Worn(String),
    Ordinals(Probe<Vec<Identity>>),
}
