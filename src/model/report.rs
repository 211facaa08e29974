//! The figures for one interval. The serialized field names are the JSON output.

use super::{Fault, Job, Seconds, Source, short_id};
use serde::Serialize;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Unix time, like `last_reading`.
    pub time: f64,
    pub interval_seconds: Seconds,
    pub simulated: bool,
    pub status: Status,
    pub reason: Option<String>,
    pub last_reading: Option<f64>,
    /// Busy fractions, summed over the devices that have one.
    pub usage: Option<f64>,
    /// The highest on one device.
    pub memory_mib: Option<u64>,
    pub power_watts: Option<f64>,
    pub gpus: Vec<DeviceReport>,
    pub jobs: Vec<JobReport>,
    /// What has gone wrong, each with the GPU or library that it concerns.
    #[serde(skip)]
    pub faults: Vec<Fault>,
    /// Limits that are no fault. With the faults, they make up `reason`.
    #[serde(skip)]
    pub notes: Vec<String>,
}

words! {
    /// The monitor's own state.
    #[derive(Default)]
    Status {
        #[default]
        Starting = "starting",
        Ok = "ok",
        Degraded = "degraded",
        Failed = "failed",
        Paused = "paused",
        Stopped = "stopped",
    }
}

words! {
    #[derive(Default)]
    DeviceState {
        Ok = "ok",
        /// Not being read, through no known fault of its own.
        #[default]
        Unknown = "unknown",
        Lost = "lost",
        Unresponsive = "unresponsive",
        NeedsReset = "needs-reset",
    }
}

words! {
    /// Whether figures are a job's own, or those of the whole device.
    #[derive(Default)]
    Attribution {
        Job = "job",
        #[default]
        Device = "device",
    }
}

impl DeviceState {
    pub fn is_unhealthy(self) -> bool {
        !matches!(self, Self::Ok | Self::Unknown)
    }
}

/// A whole GPU or a MIG instance. Power and energy are those of the whole card.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DeviceReport {
    pub id: String,
    pub uuid: String,
    /// Other MIG compute instances that share this one's hardware.
    pub aliases: Vec<String>,
    pub card_uuid: String,
    pub cuda_ordinal: Option<u32>,
    pub name: String,
    pub state: DeviceState,
    pub reason: Option<String>,
    pub usage: Option<f64>,
    pub busy_seconds: Option<Seconds>,
    pub busy_seconds_total: Option<Seconds>,
    pub usage_source: Option<Source>,
    pub memory_mib: Option<u64>,
    pub memory_total_mib: Option<u64>,
    pub memory_source: Option<Source>,
    #[serde(flatten)]
    pub power: PowerReport,
    pub attribution: Attribution,
    /// Why a figure is absent, by the figure's name.
    pub missing: BTreeMap<&'static str, String>,
    pub users: Vec<UserReport>,
    /// Since when any job that used this device would have been seen, and measured.
    #[serde(skip)]
    pub watched_since: Option<Seconds>,
    /// Whether it has, or may have, processes that cannot be traced to their slots.
    #[serde(skip)]
    pub blind: bool,
    /// Whether jobs are unlikely to need this device's own figures.
    #[serde(skip)]
    pub trusted: bool,
}

impl DeviceReport {
    /// Every id by which a slot's `AssignedGPUs` can name this device.
    pub fn ids(&self) -> Vec<String> {
        let mut ids = vec![short_id(&self.uuid).to_owned(), self.uuid.clone()];
        ids.dedup();
        ids.extend(self.aliases.iter().cloned());
        ids.extend(self.cuda_ordinal.map(|n| format!("CUDA{n}")));
        ids
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PowerReport {
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    pub power_default_limit_watts: Option<f64>,
    pub energy_joules_total: Option<f64>,
    pub energy_source: Option<Source>,
}

impl PowerReport {
    pub fn limit_changed(&self) -> bool {
        let limits = self.power_limit_watts.zip(self.power_default_limit_watts);
        limits.is_some_and(|(limit, default)| limit != default)
    }
}

/// A slot, or a process outside any, on one device in one interval.
#[derive(Clone, Debug, Default, Serialize)]
pub struct UserReport {
    pub slot: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub usage: Option<f64>,
    pub memory_mib: Option<u64>,
}

/// A job's figures over its whole run so far.
#[derive(Clone, Debug, Serialize)]
pub struct JobReport {
    #[serde(skip)]
    pub job: Rc<Job>,
    pub slot: String,
    pub gpus: Vec<String>,
    pub attribution: Attribution,
    pub average_usage: Option<f64>,
    pub recent_usage: Option<f64>,
    pub busy_seconds: Option<Seconds>,
    pub idle_seconds: Option<Seconds>,
    /// The highest on one of its devices.
    pub memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
    /// Whether it has a process on a GPU now.
    pub active: bool,
    #[serde(skip)]
    pub first_seen: Seconds,
}
