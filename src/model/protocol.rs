//! What the monitor and its workers say to each other, one JSON value a line.

use super::{BootTime, CardReading, DeviceId, DeviceReading, Probe};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub type WorkerId = u64;

/// One poll.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The cards to read, in order, by the driver's index. A card is one physical GPU.
    pub cards: Vec<(u32, SlowCalls)>,
    /// The cards whose memory the worker reads each second, however late or slow the polls are.
    pub watched: Vec<u32>,
    /// Whether the next poll is some seconds off. Until then the worker also checks their
    /// utilization, and signals the monitor if anything changes.
    pub resting: bool,
}

/// How often a card's slow calls are worth making, given who is on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowCalls {
    pub energy: Duration,
    /// Per-process utilization, which is needed only where several users share a device.
    pub weights: Option<Duration>,
    /// A new worker's first weights begin here, where the last worker's samples end. A mean that
    /// reached further back would split the work since by who worked before.
    pub read_until: BootTime,
    /// Compute and bandwidth, which are needed for a job that is alone, and for some outputs.
    pub compute_and_bandwidth: Option<Duration>,
    /// Whether a report that shows the sensors comes after this poll.
    pub sensors: bool,
    /// Until then the card is to be read only if something on it has changed lately.
    pub rests_until: BootTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: DeviceId,
    pub name: String,
}

/// What HTCondor's ids for a device are made from, where they are not made from its UUID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub device: DeviceId,
    /// Its card's PCI address, such as `0000:c1:00.0`.
    pub address: String,
    /// Its number in the order in which programs see the GPUs, if that is known.
    pub number: Option<u32>,
    pub serial: Option<u64>,
    /// The PCI device id.
    pub model: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HardwareEvent {
    /// An error that calls for a reset, by its number.
    Xid(u64),
    /// The driver has given up on the GPU, as after a fatal timeout of its firmware.
    Unavailable,
    /// An uncorrectable memory error has harmed only the process that met it.
    ContainedError,
    /// So many Xids of any kind have come, a job's own faults included.
    Xids { count: u64, last: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// All devices, where HTCondor does not know them by UUID. Sent before `Ready`, and on a change.
    Listed(Vec<Listing>),
    /// The number of cards, once the back end is loaded.
    Ready(Probe<u32>),
    /// The card being read is this one. Sent ahead, so that a hang has a name.
    Found(Identity),
    /// This device has had a hardware error. Sent at once, since a reading may fail or hang.
    HardwareError(DeviceId, HardwareEvent),
    /// Unasked, the worker is now checking this card for changes, or has finished.
    Checking(Option<u32>),
    /// A slow reading is still making progress.
    Alive,
    Card(Probe<Box<CardReading>>),
    /// In place of a reading that a resting card does not need.
    Unchanged,
    /// This worker should be replaced, for the given reason.
    NeedsReplacing(String),
    Ordinals(Probe<Vec<Identity>>),
}

impl Reply {
    /// The processes that it lists, or gives a weight for. A pid can come more than once.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        let devices = match self {
            Reply::Card(Ok(reading)) => &reading.devices[..],
            _ => &[],
        };
        let lists = devices.iter().flat_map(DeviceReading::looks);
        let lists = lists.filter_map(|look| look.processes.as_ref()?.as_ref().ok());
        let weights =
            devices.iter().filter_map(|device| device.weights.as_ref()?.percents.as_ref().ok());
        lists.flatten().map(|process| process.pid).chain(weights.flatten().map(|(pid, _)| *pid))
    }
}
