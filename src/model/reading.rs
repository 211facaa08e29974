//! What a driver said, before any checking or arithmetic.

use super::{BootTime, DeviceId, FaultKind, Probe};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// One poll of one physical GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardReading {
    pub at: BootTime,
    /// The whole GPU, or its parts: MIG instances, partitions or dies.
    pub devices: Vec<DeviceReading>,
    /// `None` between the polls that read it; likewise `health` and `sensors`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<Power>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sensors: Option<Sensors>,
    /// Whether a process has come or gone. It stays in the worker.
    #[serde(skip)]
    pub processes_changed: bool,
    /// Each driver call and its duration, when tracing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<(String, Duration)>,
}

/// One poll of something that a job can be assigned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceReading {
    /// Its UUID, then those of any other MIG compute instances that share its hardware.
    pub ids: Vec<DeviceId>,
    pub activity: Probe<Activity>,
    pub memory: Probe<Memory>,
    /// `None` if unchanged since this worker's last poll.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<Probe<Vec<Process>>>,
    /// Each pid's utilization in percent since the last time; `None` if not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Probe<Vec<(u32, u32)>>>,
    /// Present if the video encoder or decoder is at work, which does not count as utilization.
    /// It has the pids that use them, if the driver has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub video: Option<Vec<u32>>,
    /// The most bytes that each pid has ever held, where the driver keeps that. A pid comes once
    /// more after it has left the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peaks: Vec<(u32, u64)>,
    /// `None` between the polls that read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fullness: Option<Fullness>,
}

/// How much of a device was at work, in percent. Its usage says only whether any of it was.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fullness {
    /// The share of its multiprocessors that were active.
    pub compute: Option<f64>,
    /// The share of its memory's bandwidth that was used.
    pub bandwidth: Option<f64>,
    /// Both are means over this long before the reading.
    pub covers: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub ring: Option<Ring>,
    /// Present where there is no ring, or it has gone silent.
    pub rate: Option<Rate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ring {
    pub capacity: u32,
    /// The entries that this worker has not sent before, as found.
    pub samples: Vec<Sample>,
}

/// A timestamp in microseconds of unknown epoch, and the percent busy since the sample before.
pub type Sample = (u64, u32);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rate {
    pub percent: f64,
    /// The most time that this figure may stand for.
    pub covers: Duration,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub used: u64,
    pub total: u64,
    pub source: Source,
    /// Up to this much of `used` can be the driver's own, even with no process on the device.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub most_reserved: u64,
}

impl Memory {
    pub fn new(used: u64, total: u64, source: Source) -> Self {
        Self { used, total, source, most_reserved: 0 }
    }
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub bytes: Option<u64>,
    /// Its work may be credited to a server process (MPS), so weights mean nothing.
    pub proxied: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Power {
    pub milliwatts: Option<u32>,
    /// The driver's running total.
    pub millijoules: Option<u64>,
}

/// What only the outputs for people and scripts show. A query that fails gives `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sensors {
    pub celsius: Option<u32>,
    /// What is holding the card's clocks down.
    pub throttling: Option<Vec<Throttle>>,
    /// Corrected memory errors since the last reset.
    pub corrected_errors: Option<u64>,
    /// Whether the driver would tell of an Xid, so that none means none.
    pub hears_xids: bool,
}

words! {
    Throttle {
        PowerLimit = "power-limit",
        Thermal = "thermal",
        /// The power supply has asked the card to slow down.
        PowerBrake = "power-brake",
        /// The card has slowed itself down, for either of the last two or for no stated reason.
        Hardware = "hardware",
    }
}

/// A query that failed, or that the card lacks, gives `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// Whether the driver asks for a reset, a reboot or a drain.
    pub wants_recovery: Option<bool>,
    /// Uncorrectable memory errors since the last reset.
    pub memory_errors: Option<u64>,
    pub memory_repair: Option<MemoryRepair>,
    /// Whether one of these three is `None` because its query failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_query: bool,
    /// Every call on the card that has gone wrong since this worker last read its health, or that
    /// has not worked since it demanded a reset.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_calls: BTreeMap<String, FaultKind>,
    pub limit_milliwatts: Option<u32>,
    pub default_limit_milliwatts: Option<u32>,
}

/// Whether bad memory has yet to be taken out of use: by rows, or on older cards by pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MemoryRepair {
    #[default]
    None,
    RemapPending,
    RemapFailed,
    RetirementPending,
    RetirementFailed,
}

words! {
    /// Where a figure came from.
    Source {
        Ring = "ring",
        Rates = "rates",
        Gpm = "gpm",
        /// The card is left to sleep, and does no work.
        Asleep = "asleep",
        MemoryV2 = "memory-v2",
        MemoryV1 = "memory-v1",
        Vram = "vram",
        Processes = "processes",
        Cuda = "cuda",
        Counter = "counter",
        Power = "power",
        Simulated = "simulated",
    }
}
