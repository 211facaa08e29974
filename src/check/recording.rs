//! The file that `-save` writes: one JSON value a line, the header first. The replay test shares
//! this file, and must go on reading every version that was released.

use super::truth::Phase;
use crate::model::{BootTime, CardReading, DeviceId, Identity};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

pub const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Recording {
        version: u32,
        card: Identity,
        /// The card, or one of its MIG instances.
        device: DeviceId,
        /// What the check printed of the driver and the GPU.
        facts: Vec<(String, String)>,
        /// All of the monitor's arguments. Version 1 lacks them.
        #[serde(default)]
        monitor_options: Vec<String>,
    },
    Launches(Round),
    Phase(Phase),
    /// As the worker sent it, but for the times of its calls.
    Reading(CardReading),
    Sample(NamedSample),
}

/// Launches of a small kernel, one straight after another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub has_monitor: bool,
    pub times: LaunchTimes,
}

/// How many launches took each time, in nanoseconds to three digits, up to their kernel's end.
pub type LaunchTimes = BTreeMap<u64, u64>;

/// One of the driver's samples that has work in it, as the check itself read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct NamedSample {
    /// When it was read.
    pub at: BootTime,
    pub percent: u32,
    /// Per-process utilization over this sample alone: each pid with its percent.
    pub named: Vec<(u32, u32)>,
}

pub struct Recording(pub Vec<Line>);

impl Recording {
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        for line in &self.0 {
            writeln!(to, "{}", serde_json::to_string(line)?)?;
        }
        to.flush()
    }
}
