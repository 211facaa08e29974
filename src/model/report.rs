//! The figures for one interval. The serialized field names are the JSON output.

use super::{BootTime, Bounds, DeviceId, Findings, JobInfo, JobKey, Source, Throttle, UnixTime};
use serde::Serialize;
use std::collections::BTreeMap;

/// How the reason of an occupied GPU begins.
pub const OCCUPIED_BY: &str = "occupied by pid";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub time: UnixTime,
    pub interval_seconds: f64,
    pub simulated: bool,
    #[serde(flatten)]
    pub findings: Findings,
    pub last_reading: Option<UnixTime>,
    /// Busy fractions, summed over the devices that have one.
    pub usage: Option<f64>,
    /// The highest on one device.
    pub memory_mib: Option<u64>,
    pub power_watts: Option<f64>,
    pub gpus: Vec<DeviceReport>,
    pub jobs: Vec<JobReport>,
    /// Whether the driver fails a new process, in a way that a job would meet too.
    #[serde(skip)]
    pub driver_failed: bool,
    /// Whether a card has been sick since before it could say what its devices are called.
    #[serde(skip)]
    pub has_unread_sick_card: bool,
    /// Ids such as `CUDA2` that have passed to another GPU, or to none, because a GPU has gone.
    #[serde(skip)]
    pub shifted_ids: Vec<String>,
    /// Ids that are not among the names of `gpus`, and that no job should be given.
    #[serde(skip)]
    pub other_sick_ids: Vec<(String, DeviceState)>,
}

impl Report {
    /// Every name of the devices in these states.
    pub fn names_of(&self, wanted: impl Fn(DeviceState) -> bool) -> Vec<String> {
        let known = self.gpus.iter().filter(|gpu| wanted(gpu.state)).flat_map(DeviceReport::names);
        let others = self.other_sick_ids.iter().filter(|(_, state)| wanted(*state));
        known.chain(others.map(|(id, _)| id.clone())).collect()
    }

    /// Names the occupants in the reasons. Only the system knows whose they are.
    pub fn tell_of_occupants(&mut self, user_of: impl Fn(u32) -> Option<String>) {
        for gpu in &mut self.gpus {
            let Some(Occupant { pid, user, memory_mib }) = &mut gpu.occupant else { continue };
            *user = user_of(*pid);
            let user = user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
            let memory = memory_mib.map(|mib| format!(", with {mib} MiB")).unwrap_or_default();
            let reason = format!("{OCCUPIED_BY} {pid}{user}{memory}");
            self.findings.flaws.push(format!("{}: {reason}", gpu.id));
            gpu.reason.get_or_insert(reason);
        }
    }

    /// Notes an id such as `CUDA2` that no longer names the `device` which the startd means by it.
    /// Jobs are kept from it if that device is sick, or if the cause is a GPU that has gone.
    pub fn add_lapsed_id(&mut self, id: String, device: &DeviceId, has_lost_a_gpu: bool) {
        match self.gpus.iter().find(|gpu| gpu.uuid == *device && gpu.state.is_unhealthy()) {
            Some(gpu) => self.other_sick_ids.push((id, gpu.state)),
            None if has_lost_a_gpu => self.shifted_ids.push(id),
            None => {}
        }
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
        /// It works, but has an `Occupant`.
        Occupied = "occupied",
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
    /// Whether no job should be given the device.
    pub fn is_unhealthy(self) -> bool {
        !matches!(self, Self::Ok | Self::Unknown)
    }
}

/// A whole GPU or a part of one. Power, energy and sensors are those of the whole card.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceReport {
    pub id: String,
    pub uuid: DeviceId,
    /// Other MIG compute instances that share this one's hardware.
    pub aliases: Vec<DeviceId>,
    pub card_uuid: DeviceId,
    pub cuda_ordinal: Option<u32>,
    /// HTCondor's ids for it that follow from none of the above, such as `GPU0`.
    pub other_ids: Vec<String>,
    pub name: String,
    pub state: DeviceState,
    pub reason: Option<String>,
    pub usage: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub busy_seconds_total: Option<f64>,
    pub usage_source: Option<Source>,
    /// The shares of its multiprocessors, its memory's bandwidth and its tensor cores that were used.
    pub compute_usage: Option<f64>,
    pub bandwidth_usage: Option<f64>,
    pub tensor_usage: Option<f64>,
    #[serde(flatten)]
    pub traffic: TrafficReport,
    pub memory_mib: Option<u64>,
    pub memory_total_mib: Option<u64>,
    pub memory_source: Option<Source>,
    #[serde(flatten)]
    pub power: PowerReport,
    #[serde(flatten)]
    pub sensors: SensorReport,
    pub attribution: Attribution,
    /// Why a figure is absent, by the figure's name.
    pub missing: BTreeMap<&'static str, String>,
    pub users: Vec<UserReport>,
    pub occupant: Option<Occupant>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TrafficReport {
    pub pcie_sent_mib_per_second: Option<f64>,
    pub pcie_received_mib_per_second: Option<f64>,
    pub nvlink_sent_mib_per_second: Option<f64>,
    pub nvlink_received_mib_per_second: Option<f64>,
}

/// The main process in some heavy and lasting use of a device that began while no job held it.
#[derive(Clone, Debug, Serialize)]
pub struct Occupant {
    pub pid: u32,
    pub user: Option<String>,
    pub memory_mib: Option<u64>,
}

impl DeviceReport {
    pub fn names(&self) -> Vec<String> {
        self.uuid.names(&self.aliases, self.cuda_ordinal, &self.other_ids)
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

#[derive(Clone, Debug, Default, Serialize)]
pub struct SensorReport {
    pub temperature_celsius: Option<u32>,
    pub throttling: Option<Vec<Throttle>>,
    /// Since the monitor started.
    pub xid_errors: Option<u64>,
    pub last_xid: Option<u64>,
    /// Since the card was last reset.
    pub ecc_corrected_errors: Option<u64>,
    pub ecc_uncorrected_errors: Option<u64>,
}

/// A slot, or a process outside any, on one device in one interval.
#[derive(Clone, Debug, Default, Serialize)]
pub struct UserReport {
    #[serde(skip)]
    pub job: Option<JobKey>,
    pub slot: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub usage: Option<f64>,
    pub memory_mib: Option<u64>,
}

/// A list of usages, of which some may be unknown.
pub type Usages = Vec<Option<f64>>;

/// A job's figures over its whole run so far.
#[derive(Clone, Debug, Serialize)]
pub struct JobReport {
    pub slot: String,
    pub job_id: Option<String>,
    pub owner: Option<String>,
    /// The devices that its figures count.
    pub gpus: Vec<DeviceId>,
    /// The known devices that its slot names, in that order, and the others that it has been on.
    pub held_gpus: Option<Vec<DeviceId>>,
    pub unheld_gpus: Option<Vec<DeviceId>>,
    pub attribution: Attribution,
    pub average_usage: Option<f64>,
    /// The true average lies between these. Time that nobody read counts as busy in the high one.
    pub usage_bounds: Option<Bounds<f64>>,
    pub recent_usage: Option<f64>,
    /// The average on each of `held_gpus`.
    pub per_device_usage: Option<Usages>,
    /// The usage in equal parts of its run.
    pub timeline_usage: Option<Usages>,
    /// Like the average, but over the time in which it had each device to itself.
    pub compute_usage: Option<f64>,
    pub bandwidth_usage: Option<f64>,
    pub tensor_usage: Option<f64>,
    pub busy_seconds: Option<f64>,
    /// How long all of its GPUs have been idle, and the longest that any one that it holds has.
    pub idle_seconds: Option<f64>,
    pub partly_idle_seconds: Option<f64>,
    /// How long its GPUs have been busy without working, and how much of its average is from a stall
    /// that it has not recovered from.
    pub stalled_seconds: Option<f64>,
    pub stalled_usage: Option<f64>,
    /// The highest on one of its devices. It is left out where it would pass for the job's own,
    /// and may not be.
    pub memory_mib: Option<u64>,
    pub memory_bounds_mib: Option<Bounds<u64>>,
    /// What that device has.
    pub memory_total_mib: Option<u64>,
    pub energy_joules: Option<f64>,
    /// Whether it has a process on a GPU now.
    pub active: bool,
    #[serde(skip)]
    pub run: Run,
}

impl JobReport {
    /// The peak that is certainly its own, whatever else is in doubt.
    pub fn least_memory_mib(&self) -> Option<u64> {
        self.memory_bounds_mib.map(|peak| peak.low)
    }
}

/// What decides how, and whether, a job's figures go into its record.
#[derive(Clone, Debug)]
pub struct Run {
    pub key: JobKey,
    /// `None` until HTCondor has described the job.
    pub info: Option<JobInfo>,
    pub program_started: Option<BootTime>,
    /// When a process of the job was first seen on a GPU.
    pub first_process: Option<BootTime>,
    /// Its GPUs were last read then.
    pub measured_until: BootTime,
    /// The figures are of this much of the run from its start, and lack `unread` of that.
    pub reach: std::time::Duration,
    pub unread: std::time::Duration,
    /// Whether so little of the run went unread that the figures stand for all of it.
    pub is_whole: bool,
}
