//! What a job's ad, or its slot's, says of a run.

use crate::htcondor::cover::Cover;
use crate::htcondor::{Ad, items};
use crate::model::{Attribution, UnixTime};
use crate::report::run::{Ending, Figures, JobId, Run, Stretch, timeline_of_whole_run};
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
const OF_JOB: [&str; 27] = [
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
    "HoldReason",
    "LastHoldReason",
    "MaxHosts",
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
    [&OF_JOB[..], &Cover::NAMES, &SHARED].concat()
}

pub fn slot_attributes() -> Vec<&'static str> {
    [&OF_SLOT[..], &SHARED].concat()
}

/// A job in the queue or the history, or one run's record.
pub struct JobAd {
    pub id: JobId,
    pub owner: String,
    pub status: &'static str,
    pub hold_reason: Option<String>,
    /// Its latest run. `None` if it has had none with a GPU.
    pub run: Option<Run>,
    pub has_run: bool,
    /// These find a running job's slot.
    pub global_id: Option<String>,
    pub startd_address: Option<String>,
}

impl JobAd {
    pub fn parse(ad: &Ad, now: UnixTime) -> Option<Self> {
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
            hold_reason: ad.text("HoldReason").or_else(|| ad.text("LastHoldReason")),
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
fn lengths(ad: &Ad, start: f64, running_until: Option<f64>) -> (f64, Stretch) {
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
fn ending(ad: &Ad, status: &str, start: f64) -> Ending {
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

fn run(ad: &Ad, status: &str, now: UnixTime) -> Option<Run> {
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
    // A job keeps an earlier run's figures until it gets new ones, which it may never do. The start
    // that they name can be by the node's clock, so they are taken to be those of the nearer one.
    let measured_start = usage(ad).0.map(|cover| cover.start).or(time("GPUsJobStartUsage"));
    let is_of_earlier_run = match (last_start, measured_start) {
        (Some(last_start), Some(measured)) => start - measured > measured - last_start,
        (Some(_), None) => is_running,
        (None, _) => false,
    };
    if !is_of_earlier_run {
        let length = if is_running { Some(seconds) } else { Cover::length_of_run(time) };
        take_figures(&mut run, ad, length);
    }
    // A parallel job's figures are those of one of its nodes.
    if time("MaxHosts") > Some(1.0) {
        run.figures.attribution = run.figures.attribution.and(Some(Attribution::Device));
    }
    Some(run)
}

/// What `GPUsUsage` covers, and its number if that is the job's own. Records of earlier releases
/// have just the number.
fn usage(ad: &Ad) -> (Option<Cover>, Option<f64>) {
    match ad.value("GPUsUsage").and_then(Cover::parse) {
        Some((cover, own)) => (Some(cover), own),
        None => (None, ad.number("GPUsUsage", MOST_GPUS)),
    }
}

fn mib(ad: &Ad, name: &str) -> Option<u64> {
    ad.number(name, MOST_MIB).map(|mib| mib.ceil() as u64)
}

/// The slots whose figures are fresh, and those of the job that they run now. During a shutdown
/// a slot keeps the monitor's last figures, while the queue goes on getting new ones.
pub const HAS_FIGURES: &str = "GPUsJobFiguresCurrent && GPUsMonitorStatus =!= \"stopped\"";

/// Gives a running job the figures of its slot, which must be one of those.
pub fn take_from_slot(run: &mut Run, slot: &Ad) {
    take_figures(run, slot, Some(run.seconds));
    run.figures.updated = slot.number("GPUsJobUpdated", MOST).map(UnixTime::from_seconds);
}

/// `length` is that of the run, as `GPUsUsage` reckons it.
fn take_figures(run: &mut Run, ad: &Ad, length: Option<f64>) {
    let (assigned, mut seen) = (ad.text("AssignedGPUs").unwrap_or_default(), BTreeSet::new());
    run.gpus = items(&assigned).filter(|id| seen.insert(*id)).map(str::to_owned).collect();
    run.gpu_count = run.gpu_count.max(items(&assigned).count() as u32);
    // A little is allowed for rounding.
    let most = f64::from(run.gpu_count) * 1.01;
    let held = ad.number("GPUsHeldUsage", most).filter(|held| *held > 0.0);
    (run.held_gpus, run.knows_its_share) = (held.unwrap_or(run.held_gpus), held.is_some());

    let (cover, own) = usage(ad);
    let (own, average) = (own.filter(|own| *own <= most), ad.number("GPUsAverageUsage", most));
    let (memory_mib, joules) = (mib(ad, "GPUsMemoryUsage"), ad.number("GPUsEnergyUsage", MOST));
    // The stock monitor renews the average, and leaves the rest as an earlier run had it.
    if own.is_some() && average.is_some() && own != average {
        let attribution = Some(Attribution::Device);
        run.figures =
            Figures { attribution, average_usage: average, memory_mib, ..Figures::default() };
        return;
    }
    // It can also renew just the peak, which is then the device's.
    let is_ours = |mib: &u64| ad.value("GPUsUsage").is_some_and(|it| Cover::is_for_peak(it, *mib));
    let memory_mib = memory_mib.filter(|mib| cover.is_none() || is_ours(mib));
    let has_any = average.is_some() || memory_mib.is_some() || joules.is_some();
    // A run whose end the access point has missed lasted at least as long as its figures.
    let reach = cover.map_or(0.0, |cover| cover.until);
    run.seconds = run.seconds.max(if length.is_none() { reach } else { 0.0 });
    let covered = cover.map_or(1.0, |_| (reach / length.unwrap_or(run.seconds).max(1.0)).min(1.0));
    let timeline = ad.numbers("GPUsTimelineUsage", MOST_GPUS, MOST_PARTS);
    let length_so_far = if run.ending == Ending::Running { Some(reach) } else { length };
    let too_little_for = |length: Option<f64>| {
        cover.filter(|cover| length.is_none_or(|length| !cover.is_enough_for(length)))
    };
    run.figures = Figures {
        attribution: own.map(|_| Attribution::Job).or(has_any.then_some(Attribution::Device)),
        average_usage: average.or(own),
        per_device_usage: ad.numbers("GPUsPerDeviceUsage", 1.0, run.gpu_count as usize),
        timeline_usage: timeline.and_then(|parts| timeline_of_whole_run(&parts, covered)),
        compute_usage: ad.number("GPUsComputeUsage", most),
        bandwidth_usage: ad.number("GPUsBandwidthUsage", most),
        memory_mib,
        memory_total_mib: mib(ad, "GPUsMemoryCapacityUsage").filter(|mib| *mib > 0),
        energy_kwh: joules.map(|joules| joules / JOULES_PER_KWH),
        measured_seconds: too_little_for(length).map(|cover| cover.measured().min(run.seconds)),
        is_cut_short: too_little_for(length_so_far).is_some(),
        updated: None,
    };
}
