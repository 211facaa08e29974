//! What the loads really did, and how near to it a figure has to be.

use crate::model::BootTime;
use serde::{Deserialize, Serialize};

/// Samples are whole percentages, and a launch takes some time that is no work.
const USAGE_ERROR: f64 = 0.03;
/// The driver notes only one pid for each sample, so the shares of two processes are estimates.
const SHARE_ERROR: f64 = 0.06;
/// Beside bursts a light process can lose half of its work, which that allowance would hide. Only
/// a third of the samples then have two processes to choose from.
const BURST_SHARE_ERROR: f64 = 0.015;
/// In seconds. At each end of a phase, one sample may fall on the wrong side of a report.
const EDGE_ERROR: f64 = 1.0 / 3.0;
/// In MiB. The driver adds page tables to an allocation.
pub const MEMORY_ERROR: f64 = 16.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    /// From one report to another. All the work lies in between, with a rest after it.
    pub from: BootTime,
    pub to: BootTime,
    /// The length without that rest. A usage is busy time divided by this.
    pub seconds: f64,
    /// Whether the memory of the next phases is counted from this one's.
    pub is_baseline: bool,
    /// Whether the last load works in bursts. Version 1 had no such phase.
    #[serde(default)]
    pub has_bursts: bool,
    pub loads: Vec<Truth>,
    pub obstacles: Obstacles,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Truth {
    pub pid: u32,
    pub usage: f64,
    /// What it has allocated since the baseline.
    pub mib: u64,
}

/// Why some figures cannot be checked, through no fault of the monitor's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Obstacles {
    /// Any usage.
    pub usage: Option<String>,
    /// Any figure of a process.
    pub processes: Option<String>,
    /// The usage of a process.
    pub shares: Option<String>,
}

impl Obstacles {
    pub fn to_process_usage(&self) -> Option<&String> {
        self.usage.as_ref().or(self.processes.as_ref()).or(self.shares.as_ref())
    }
}

impl Phase {
    pub fn gpu_usage_error(&self) -> f64 {
        self.allow(USAGE_ERROR)
    }

    /// The steady load, if the other works in bursts.
    pub fn beside_bursts(&self) -> Option<&Truth> {
        self.loads.first().filter(|_| self.has_bursts)
    }

    pub fn process_usage_error(&self, load: &Truth) -> f64 {
        let both_work = self.loads.iter().filter(|load| load.usage > 0.0).count() > 1;
        self.allow(match self.beside_bursts() {
            Some(light) if light.pid == load.pid => BURST_SHARE_ERROR,
            _ if both_work => SHARE_ERROR,
            _ => USAGE_ERROR,
        })
    }

    fn allow(&self, error: f64) -> f64 {
        match self.is_baseline {
            // An idle phase has no edges, but any noise goes on through its rest.
            true => error * self.to.since(self.from).as_secs_f64() / self.seconds,
            false => error + EDGE_ERROR / self.seconds,
        }
    }
}
