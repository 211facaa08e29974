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
    /// Load the back end, then answer each [`Request`].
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

/// One poll.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub asks: Vec<Ask>,
    /// Whether the next poll is some seconds off. Until then the worker glances at these cards
    /// each second, and signals the monitor if their memory or processes change.
    pub glance: bool,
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
    /// The card being read has raised this hardware error (Xid), even if the reading fails.
    HardwareError(u64),
    /// Between polls the worker is now glancing at this card, or has finished.
    Glancing(Option<u32>),
    /// A slow reading is still making progress.
    Alive,
    Card(Probe<Box<CardReading>>),
    /// This worker should be replaced, for the given reason.
    Worn(String),
    Ordinals(Probe<Vec<Identity>>),
}
