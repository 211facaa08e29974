//! What a driver said, and for which time, before any checking.

use super::{BootTime, DeviceId, FaultKind, Probe};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// One poll of one physical GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardReading {
    /// When its last call ended. Calls can take seconds, so each part has a time of its own.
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
    pub look: Look,
    /// The looks since the last reading that found a change, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_looks: Vec<Look>,
    /// `None` if not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Weights>,
    /// Present if the video encoder or decoder is at work, which does not count as utilization.
    /// It has the pids that use them, if the driver has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub video: Option<Vec<u32>>,
    /// The most bytes that each pid has ever held, where the driver keeps that. A pid comes once
    /// more after it has left the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peaks: Vec<(u32, u64)>,
    /// Whether it is of a kind that can read 100% for a program that merely has it open, and does now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_overstate: bool,
    /// `None` between the polls that read it. Stored recordings have it under an older name.
    #[serde(rename = "fullness", default, skip_serializing_if = "Option::is_none")]
    pub compute_and_bandwidth: Option<ComputeAndBandwidth>,
}

impl DeviceReading {
    /// One with nothing but these.
    pub fn new(id: DeviceId, activity: Probe<Activity>, look: Look) -> Self {
        let (earlier_looks, weights, video, peaks, compute_and_bandwidth) = Default::default();
        Self {
            ids: vec![id],
            activity,
            look,
            earlier_looks,
            weights,
            video,
            peaks,
            may_overstate: false,
            compute_and_bandwidth,
        }
    }

    /// All its looks, oldest first.
    pub fn looks(&self) -> impl Iterator<Item = &Look> {
        self.earlier_looks.iter().chain([&self.look])
    }
}

/// A device's memory at one instant, and its processes just after.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    pub at: BootTime,
    /// Whether the device had gone unwatched, so that any change may be some seconds old.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_gap: bool,
    pub memory: Probe<Memory>,
    /// How many of those bytes had been freed again once the processes were listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub freed: u64,
    /// `None` if they are as this worker last said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<Probe<Vec<Process>>>,
}

impl Look {
    pub fn new(at: BootTime, memory: Probe<Memory>, processes: Probe<Vec<Process>>) -> Self {
        Self { processes: Some(processes), ..Self::of_memory(at, memory) }
    }

    pub fn of_memory(at: BootTime, memory: Probe<Memory>) -> Self {
        Self { at, follows_gap: false, memory, freed: 0, processes: None }
    }
}

/// Per-process utilization over a stretch of time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights {
    pub from: BootTime,
    pub to: BootTime,
    pub percents: Probe<Percents>,
    /// The last sample that named anybody, where that can be told: the pid, and its utilization.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_named: Option<(u32, u32)>,
}

impl Weights {
    pub fn covers(&self, at: BootTime) -> bool {
        self.from < at && at <= self.to
    }

    pub fn distance_from(&self, at: BootTime) -> Duration {
        self.from.since(at).max(at.since(self.to))
    }
}

/// Pids, each with its utilization.
pub type Percents = Vec<(u32, u32)>;

/// How much of a device was at work, in percent. Its usage says only whether any of it was.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ComputeAndBandwidth {
    /// The share of its multiprocessors that were active.
    pub compute: Option<f64>,
    /// The share of its memory's bandwidth that was used.
    pub bandwidth: Option<f64>,
    /// The share of its tensor cores that were active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor: Option<f64>,
    /// Its traffic in MiB/s: sent and received over PCIe, and then over NVLink.
    #[serde(default)]
    pub traffic: [Option<f64>; 4],
    /// All are means over this long, up to `at`.
    pub covers: Duration,
    pub at: BootTime,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// When the newest sample ends, or the stretch of the rate.
    pub at: BootTime,
    pub ring: Option<Ring>,
    /// Present where there is no ring, or it has gone silent.
    pub rate: Option<Rate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ring {
    pub capacity: u32,
    /// Those that this worker has not sent before, oldest first.
    pub samples: Vec<Sample>,
    /// A worker's first reading has the whole ring, of which an earlier worker may have sent most.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
    /// By the driver's clock, in microseconds of unknown epoch. 0 if there is no sample.
    pub newest_timestamp: u64,
}

/// A length in microseconds, and the percent of it in which the device was busy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample(u32, u32);

impl Sample {
    pub fn new(length: Duration, percent: u32) -> Self {
        Self(length.as_micros().try_into().unwrap_or(u32::MAX), percent)
    }

    pub fn length(self) -> Duration {
        Duration::from_micros(self.0.into())
    }

    pub fn percent(self) -> u32 {
        self.1
    }
}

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
    pub at: BootTime,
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
    /// Which of those, if it is one that we know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recovery {
    Reset,
    /// All of a node's GPUs can ask for this when one has fallen off the bus.
    Reboot,
    /// The traffic between this GPU and its peers has to end.
    DrainPeers,
    DrainAndReset,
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
