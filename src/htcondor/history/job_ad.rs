//! What a job's ad, or its slot's, says of a run.

use super::listing::Listed;
use crate::htcondor::items;
use crate::model::{Attribution, UnixTime};
use crate::report::run::{Ending, Figures, JobId, Run, Stretch};
use crate::tuning::timeline::MOST_PARTS;
use std::collections::BTreeSet;

/// What a job's ad and its slot's both have.
const SHARED: [&str; 13] = [
    "GlobalJobId",
    "AssignedGPUs",
    "GPUsUsage",
    "GPUsAverageUsage",
    "GPUsPerDeviceUsage",
    "GPUsTimelineUsage",
    "GPUsComputeUsage",
    "GPUsBandwidthUsage",
    "GPUsMemoryUsage",
    "GPUsMemoryCapacityUsage",
    "GPUsEnergyUsage",
    "GPUsHeldUsage",
    "GPUsJobStartUsage",
];
const OF_SLOT: [&str; 1] = ["GPUsJobUpdated"];
const OF_JOB: [&str; 21] = [
    "ClusterId",
    "ProcId",
    "Owner",
    "User",
    "JobStatus",
    "NumShadowStarts",
    "JobCurrentStartDate",
    "JobLastStartDate",
    "RemoteWallClockTime",
    "LastRemoteWallClockTime",
    "EpochWriteDate",
    "LastVacateTime",
    "ExitBySignal",
    "ExitSignal",
    "ExitCode",
    "RemoteHost",
    "LastRemoteHost",
    "StartdIpAddr",
    "GPUsProvisioned",
    "RequestGPUs",
    "GPUsMinMemory",
];

/// Anything beyond these is nonsense: in GPUs, in MiB, and as an id, a time or joules.
const MOST_GPUS: f64 = 1024.0;
const MOST_MIB: f64 = 1e8;
const MOST: f64 = 1e11;
const JOULES_PER_KWH: f64 = 3.6e6;

pub fn job_attributes() -> Vec<&'static str> {
    [&OF_JOB[..], &SHARED].concat()
}

pub fn slot_attributes() -> Vec<&'static str> {
    [&OF_SLOT[..], &SHARED].concat()
}

/// A job in the queue or the history, or one run's record.
pub struct JobAd {
    pub id: JobId,
    pub owner: String,
    pub status: &'static str,
    /// Its latest run. `None` if it has had none with a GPU.
    pub run: Option<Run>,
    pub has_run: bool,
    /// These find a running job's slot.
    pub global_id: Option<String>,
    pub startd_address: Option<String>,
}

impl JobAd {
    pub fn parse(ad: &Listed, now: UnixTime) -> Option<Self> {
        let id = (ad.number("ClusterId", MOST)? as u64, ad.number("ProcId", MOST)? as u64);
        let owner = ad.text("Owner").or_else(|| ad.text("User")).unwrap_or_default();
        let status = match ad.number("JobStatus", MOST).map(|status| status as u32) {
            Some(1) => "idle",
            Some(2 | 6 | 7) => "running",
            Some(3) => "removed",
            Some(4) => "completed",
            Some(5) => "held",
            _ => "unknown",
        };
        Some(Self {
            run: run(ad, status, now).map(|run| Run { job: id, owner: owner.clone(), ..run }),
            id,
            owner,
            status,
            has_run: ad.number("JobCurrentStartDate", MOST).is_some(),
            global_id: ad.text("GlobalJobId"),
            startd_address: ad.text("StartdIpAddr").filter(|address| address.starts_with('<')),
        })
    }
}

fn run(ad: &Listed, status: &str, now: UnixTime) -> Option<Run> {
    let time = |name| ad.number(name, MOST);
    // A request that is an expression counts as one GPU until the slot's number has come.
    let asked = ad.value("RequestGPUs").map(|_| ad.number("RequestGPUs", MOST_GPUS).unwrap_or(1.0));
    let gpus = ad.number("GPUsProvisioned", MOST_GPUS).or(asked);
    let (gpus, start) = (gpus.filter(|gpus| *gpus > 0.0)?, time("JobCurrentStartDate")?);
    let number = time("NumShadowStarts").unwrap_or(1.0).max(1.0) as u32;
    let (total, last) =
        (time("RemoteWallClockTime").unwrap_or(0.0), time("LastRemoteWallClockTime"));
    let last_start = time("JobLastStartDate").filter(|_| number > 1);

    // A run's own record is written before the schedd adds its time to those two, and always says
    // that the job is running.
    let (written, is_running) = (time("EpochWriteDate"), status == "running");
    let (seconds, earlier, earlier_end) = match written.or(is_running.then_some(now.seconds())) {
        Some(end) => {
            (end - start, total, last_start.zip(last).map_or(start, |(at, took)| at + took))
        }
        None => (last.unwrap_or(total), total - last.unwrap_or(total), start),
    };
    let ending =
        match status {
            "running" if written.is_none() => Ending::Running,
            "removed" => Ending::Removed,
            _ if time("LastVacateTime")
                .is_some_and(|at| at > start || (at == start && number == 1)) =>
            {
                if status == "held" { Ending::Held } else { Ending::Evicted }
            }
            _ if ad.is_true("ExitBySignal") => {
                Ending::Killed { signal: time("ExitSignal").map(|signal| signal as i64) }
            }
            _ => time("ExitCode")
                .map_or(Ending::Unknown, |code| Ending::Exited { exit_code: code as i64 }),
        };
    let slot = ad.text("RemoteHost").or_else(|| ad.text("LastRemoteHost"));
    let mut run = Run {
        number,
        start: UnixTime::from_seconds(start),
        seconds: seconds.max(0.0),
        host: slot.and_then(|slot| Some(slot.rsplit('@').next()?.to_owned())),
        ending,
        gpu_count: gpus.ceil() as u32,
        held_gpus: gpus,
        minimum_memory_mib: mib(ad, "GPUsMinMemory").filter(|mib| *mib > 0),
        earlier: Stretch { seconds: earlier.max(0.0), end: UnixTime::from_seconds(earlier_end) },
        ..Run::default()
    };
    // A job keeps an earlier run's figures until it gets new ones, which it may never do. The two
    // machines' clocks differ, so the figures are taken to be those of the nearer start.
    let is_of_earlier_run = match (last_start, time("GPUsJobStartUsage")) {
        (Some(last_start), Some(measured)) => {
            (measured - last_start).abs() < (measured - start).abs()
        }
        (Some(_), None) => ending == Ending::Running,
        (None, _) => false,
    };
    if !is_of_earlier_run {
        take_figures(&mut run, ad);
    }
    Some(run)
}

fn mib(ad: &Listed, name: &str) -> Option<u64> {
    ad.number(name, MOST_MIB).map(|mib| mib.ceil() as u64)
}

/// The slots whose figures are fresh, and those of the job that they run now.
pub const HAS_FIGURES: &str = "GPUsJobFiguresCurrent";

/// Gives a running job the figures of its slot, which must be one of those.
pub fn take_from_slot(run: &mut Run, slot: &Listed) {
    take_figures(run, slot);
    run.figures.updated = slot.number("GPUsJobUpdated", MOST).map(UnixTime::from_seconds);
}

fn take_figures(run: &mut Run, ad: &Listed) {
    let (assigned, mut seen) = (ad.text("AssignedGPUs").unwrap_or_default(), BTreeSet::new());
    run.gpus = items(&assigned).filter(|id| seen.insert(*id)).map(str::to_owned).collect();
    run.gpu_count = run.gpu_count.max(items(&assigned).count() as u32);
    // A little is allowed for rounding.
    let most = f64::from(run.gpu_count) * 1.01;
    run.held_gpus =
        ad.number("GPUsHeldUsage", most).filter(|held| *held > 0.0).unwrap_or(run.held_gpus);

    let (own, average) = (ad.number("GPUsUsage", most), ad.number("GPUsAverageUsage", most));
    let (memory_mib, joules) = (mib(ad, "GPUsMemoryUsage"), ad.number("GPUsEnergyUsage", MOST));
    // The stock monitor renews the average, and leaves the rest as an earlier run had it.
    if own.is_some() && average.is_some() && own != average {
        let attribution = Some(Attribution::Device);
        run.figures =
            Figures { attribution, average_usage: average, memory_mib, ..Figures::default() };
        return;
    }
    let has_any = average.is_some() || memory_mib.is_some() || joules.is_some();
    run.figures = Figures {
        attribution: own.map(|_| Attribution::Job).or(has_any.then_some(Attribution::Device)),
        average_usage: average.or(own),
        per_device_usage: ad.numbers("GPUsPerDeviceUsage", 1.0, run.gpu_count as usize),
        timeline_usage: ad.numbers("GPUsTimelineUsage", MOST_GPUS, MOST_PARTS),
        compute_usage: ad.number("GPUsComputeUsage", most),
        bandwidth_usage: ad.number("GPUsBandwidthUsage", most),
        memory_mib,
        memory_total_mib: mib(ad, "GPUsMemoryCapacityUsage").filter(|mib| *mib > 0),
        energy_kwh: joules.map(|joules| joules / JOULES_PER_KWH),
        updated: None,
    };
}
