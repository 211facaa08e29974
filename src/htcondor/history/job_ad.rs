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
const OF_JOB: [&str; 24] = [
    "ClusterId",
    "ProcId",
    "Owner",
    "User",
    "JobStatus",
    "NumShadowStarts",
    "JobCurrentStartDate",
    "JobLastStartDate",
    "JobStartDate",
    "ShadowBday",
    "CompletionDate",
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

/// The length of the run that began at `start`, and all the runs before it.
///
/// The schedd adds to `RemoteWallClockTime` whenever a shadow ends. That is after the run's own
/// record is written, and also in the middle of a run if the schedd is restarted.
fn lengths(ad: &Listed, start: f64, running_until: Option<f64>) -> (f64, Stretch) {
    let time = |name| ad.number(name, MOST);
    let (total, last) =
        (time("RemoteWallClockTime").unwrap_or(0.0), time("LastRemoteWallClockTime"));
    let last_start = time("JobLastStartDate");
    let (seconds, earlier, last_took) = match running_until {
        Some(end) => {
            let before_this_shadow = time("ShadowBday").map_or(0.0, |born| (born - start).max(0.0));
            (end - start, total - before_this_shadow, last.filter(|_| before_this_shadow == 0.0))
        }
        None => {
            let ends = [time("CompletionDate"), time("LastVacateTime")].into_iter().flatten();
            let seconds = ends.map(|end| end - start).find(|seconds| *seconds > 0.0);
            let seconds = seconds.or(last.filter(|_| last_start.is_some())).unwrap_or(total);
            (seconds, total - seconds, None)
        }
    };
    let earlier = last_start.map_or(0.0, |_| earlier.max(0.0));
    let end = last_start.map_or(start, |at| start.min(at + last_took.unwrap_or(earlier)));
    (seconds.max(0.0), Stretch { seconds: earlier, end: UnixTime::from_seconds(end) })
}

/// How a run that is over has ended.
fn ending(ad: &Listed, status: &str, start: f64) -> Ending {
    let number = |name| ad.number(name, MOST);
    let is_first = number("JobLastStartDate").is_none();
    let was_vacated = number("LastVacateTime").is_some_and(|at| at > start || is_first);
    match (status, number("ExitCode")) {
        ("removed", _) if was_vacated => Ending::Removed,
        ("held", _) if was_vacated => Ending::Held,
        _ if was_vacated => Ending::Evicted,
        _ if ad.is_true("ExitBySignal") => {
            Ending::Killed { signal: number("ExitSignal").map(|signal| signal as i64) }
        }
        (_, Some(code)) => Ending::Exited { exit_code: code as i64 },
        ("removed", None) => Ending::Removed,
        _ => Ending::Unknown,
    }
}

fn run(ad: &Listed, status: &str, now: UnixTime) -> Option<Run> {
    let time = |name| ad.number(name, MOST);
    // A request that is an expression counts as one GPU until the slot's number has come.
    let asked = ad.value("RequestGPUs").map(|_| ad.number("RequestGPUs", MOST_GPUS).unwrap_or(1.0));
    let gpus = ad.number("GPUsProvisioned", MOST_GPUS).or(asked);
    let (gpus, start) = (gpus.filter(|gpus| *gpus > 0.0)?, time("JobCurrentStartDate")?);
    let last_start = time("JobLastStartDate");
    // A shadow that only reconnects is counted too, so beyond the second run this can be too high.
    let number = match last_start {
        None => 1,
        Some(_) if last_start == time("JobStartDate") => 2,
        Some(_) => time("NumShadowStarts").unwrap_or(0.0).max(2.0) as u32,
    };
    // A run's own record always says that the job is running.
    let written = time("EpochWriteDate");
    let is_running = status == "running" && written.is_none();
    let (seconds, earlier) = lengths(ad, start, written.or(is_running.then_some(now.seconds())));
    let ending = if is_running { Ending::Running } else { ending(ad, status, start) };
    let slot = ad.text("RemoteHost").or_else(|| ad.text("LastRemoteHost"));
    let mut run = Run {
        number,
        start: UnixTime::from_seconds(start),
        seconds,
        host: slot.and_then(|slot| Some(slot.rsplit('@').next()?.to_owned())),
        ending,
        gpu_count: gpus.ceil() as u32,
        held_gpus: gpus,
        minimum_memory_mib: mib(ad, "GPUsMinMemory").filter(|mib| *mib > 0),
        earlier,
        previous_start: last_start.map(UnixTime::from_seconds),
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

/// The slots whose figures are fresh, and those of the job that they run now. During a shutdown
/// a slot keeps the monitor's last figures, while the queue goes on getting new ones.
pub const HAS_FIGURES: &str = "GPUsJobFiguresCurrent && GPUsMonitorStatus =!= \"stopped\"";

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
    let held = ad.number("GPUsHeldUsage", most).filter(|held| *held > 0.0);
    (run.held_gpus, run.knows_its_share) = (held.unwrap_or(run.held_gpus), held.is_some());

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
