//! What a job's ad, or its slot's, says of a run.

use crate::htcondor::cover::Cover;
use crate::htcondor::{Ad, items};
use crate::model::{Attribution, UnixTime};
use crate::report::run::{Earlier, Ending, Figures, JobId, Run, Stretch, timeline_of_whole_run};
use crate::tuning::timeline::MOST_PARTS;
use std::collections::BTreeSet;

/// What a job's ad and its slot's both have.
const SHARED: [&str; 16] = [
    "GlobalJobId",
    "AssignedGPUs",
    "GPUsUsage",
    "GPUsAverageUsage",
    "RecentGPUsUsage",
    "GPUsPerDeviceUsage",
    "GPUsTimelineUsage",
    "GPUsComputeUsage",
    "GPUsBandwidthUsage",
    "GPUsTensorUsage",
    "GPUsStalledUsage",
    "GPUsMemoryUsage",
    "GPUsMemoryCapacityUsage",
    "GPUsEnergyUsage",
    "GPUsHeldUsage",
    "GPUsJobStartUsage",
];
const OF_SLOT: [&str; 3] = ["GPUsJobUpdated", "GPUsIdleSeconds", "GPUsStalledSeconds"];
const OF_JOB: [&str; 37] = [
    "ClusterId",
    "ProcId",
    "Owner",
    "User",
    "AcctGroup",
    "AcctGroupUser",
    "AccountingGroup",
    "ProjectName",
    "MachineAttrGPUs_DeviceName0",
    "JobUniverse",
    "JobStatus",
    "EnteredCurrentStatus",
    "QDate",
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
    "VacateReasonCode",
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
    "RequestCpus",
    "GPUsMinMemory",
];

/// Anything beyond these is nonsense: in GPUs, in MiB, and as an id, a time or joules.
const MOST_GPUS: f64 = 1024.0;
const MOST_MIB: f64 = 1e8;
const MOST: f64 = 1e11;
const JOULES_PER_KWH: f64 = 3.6e6;
const MOST_NODES: f64 = 1e5;
const PARALLEL_UNIVERSE: f64 = 11.0;

pub fn job_attributes() -> Vec<&'static str> {
    [&OF_JOB[..], &Cover::NAMES, &SHARED].concat()
}

pub fn slot_attributes() -> Vec<&'static str> {
    [&OF_SLOT[..], &SHARED].concat()
}

/// Where an ad is from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Queue { now: UnixTime },
    History,
    Epochs,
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
    pub may_be_a_dag: bool,
    /// These find a running job's slot.
    pub global_id: Option<String>,
    pub startd_address: Option<String>,
}

/// A job's id, its owner and its status.
pub fn basics(ad: &Ad) -> Option<(JobId, String, &'static str)> {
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
    Some((id, owner, status))
}

/// DAGMan runs in the scheduler universe.
pub fn may_be_a_dag(ad: &Ad) -> bool {
    ad.value("JobUniverse") == Some("7")
}

impl JobAd {
    pub fn parse(ad: &Ad, source: Source) -> Option<Self> {
        let (id, owner, status) = basics(ad)?;
        Some(Self {
            run: run(ad, status, source).map(|run| Run { job: id, owner: owner.clone(), ..run }),
            id,
            owner,
            status,
            hold_reason: ad.text("HoldReason").or_else(|| ad.text("LastHoldReason")),
            has_run: ad.number("JobCurrentStartDate", MOST).is_some(),
            may_be_a_dag: may_be_a_dag(ad),
            global_id: ad.text("GlobalJobId"),
            startd_address: ad.text("StartdIpAddr").filter(|address| address.starts_with('<')),
        })
    }
}

/// Turns a taker of jobs into one of ads.
pub fn jobs(source: Source, mut take: impl FnMut(JobAd)) -> impl FnMut(&Ad) {
    move |ad| JobAd::parse(ad, source).into_iter().for_each(&mut take)
}

/// The length of the run that began at `start`, and all the runs before it.
///
/// The schedd adds to `RemoteWallClockTime` whenever a shadow ends. That is after the run's own
/// record is written, and also in the middle of a run if the schedd is restarted.
fn lengths(ad: &Ad, start: f64, running_until: Option<f64>) -> (f64, Option<Earlier>) {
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
            // After a crash of the access point, `last` is still that of the run before.
            let longest = time("EnteredCurrentStatus").map_or(MOST, |at| (at - start).max(0.0));
            let last = last.filter(|_| last_start.is_some()).map(|last| last.min(longest));
            let seconds = seconds.or(last).unwrap_or(total);
            (seconds, total - seconds, None)
        }
    };
    let earlier = last_start.map(|last_start| {
        let (seconds, first_start) = (earlier.max(0.0), time("JobStartDate").unwrap_or(last_start));
        let vacated = time("LastVacateTime").filter(|at| last_start < *at && *at <= start);
        let last_took = (last_took.or((first_start == last_start).then_some(seconds)))
            .or(vacated.map(|at| at - last_start));
        let last = Stretch {
            start: UnixTime::from_seconds(last_start),
            seconds: last_took.map_or(0.0, |it| it.min(start - last_start).max(0.0)),
        };
        Earlier { seconds, first_start: UnixTime::from_seconds(first_start), last }
    });
    (seconds.max(0.0), earlier)
}

/// HTCondor goes by `AccountingGroup`. That is a group, a user, or both with a dot between, and
/// a submit file or a site can set it without the other two.
fn group(ad: &Ad) -> Option<String> {
    let Some(whole) = ad.text("AccountingGroup") else { return ad.text("AcctGroup") };
    let (group, user) = (ad.text("AcctGroup"), ad.text("AcctGroupUser"));
    let group = group.filter(|group| format!("{whole}.").starts_with(&format!("{group}.")));
    let group = match (user.as_deref().and_then(|user| whole.strip_suffix(user)), &group) {
        (Some(""), _) => return None,
        (Some(rest), _) if rest.ends_with('.') => &rest[..rest.len() - 1],
        (_, Some(group)) => group,
        _ => whole.rsplit_once('.').map_or(&*whole, |(group, _)| group),
    };
    Some(group.to_owned())
}

/// How many GPUs it asked for. Among its requests, none for GPUs means 0. An expression is unknown.
fn requested(ad: &Ad) -> Option<u32> {
    match ad.value("RequestGPUs") {
        Some(_) => ad.number("RequestGPUs", MOST_GPUS).map(|gpus| gpus.ceil() as u32),
        None => ad.value("RequestCpus").map(|_| 0),
    }
}

/// How a run that is over has ended.
fn ending(ad: &Ad, status: &str, start: f64, source: Source) -> Ending {
    let number = |name| ad.number(name, MOST);
    let is_first = number("JobLastStartDate").is_none();
    // A later run's own record can still have the date of an earlier one, but not its reason.
    let was_vacated = number("LastVacateTime").is_some_and(|at| at > start || is_first)
        || (source == Source::Epochs && number("VacateReasonCode").is_some());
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

fn run(ad: &Ad, status: &str, source: Source) -> Option<Run> {
    // Anywhere else, that date is the owner's invention.
    let is_real = |name| name != "EpochWriteDate" || source == Source::Epochs;
    let time = |name| ad.number(name, MOST).filter(|_| is_real(name));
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
    // A job that is held or removed keeps its GPUs for as long as it has a shadow.
    let is_on_a_node =
        status == "running" || (status != "completed" && time("ShadowBday").is_some());
    let until = match source {
        Source::Queue { now } => is_on_a_node.then_some(now.seconds()),
        _ => time("EpochWriteDate"),
    };
    let is_running = until.is_some() && source != Source::Epochs;
    let (seconds, earlier) = lengths(ad, start, until);
    let ending = if is_running { Ending::Running } else { ending(ad, status, start, source) };
    let slot = ad.text("RemoteHost").or_else(|| ad.text("LastRemoteHost"));
    let is_parallel = time("JobUniverse") == Some(PARALLEL_UNIVERSE);
    let nodes = ad
        .number("MaxHosts", MOST_NODES)
        .filter(|_| is_parallel)
        .map_or(1, |nodes| (nodes as u32).max(1));
    let mut run = Run {
        group: group(ad),
        project: ad.text("ProjectName").filter(|name| !name.is_empty()),
        model: ad.text("MachineAttrGPUs_DeviceName0"),
        submitted: UnixTime::from_seconds(time("QDate").unwrap_or(start).min(start)),
        number,
        start: UnixTime::from_seconds(start),
        seconds,
        host: slot.and_then(|slot| Some(slot.rsplit('@').next()?.to_owned())),
        ending,
        gpu_count: gpus.ceil() as u32,
        requested_gpus: requested(ad),
        nodes,
        held_gpus: gpus * f64::from(nodes),
        minimum_memory_mib: mib(ad, "GPUsMinMemory").filter(|mib| *mib > 0),
        earlier,
        ..Run::default()
    };
    if !is_of_earlier_run(&run, ad) {
        let length = if is_running { Some(seconds) } else { Cover::length_of_run(time) };
        take_figures(&mut run, ad, length);
    }
    Some(run)
}

/// A job keeps an earlier run's figures until it gets new ones, which it may never do. The start
/// that they name can be by the node's clock, so they are taken to be those of the nearer one.
fn is_of_earlier_run(run: &Run, ad: &Ad) -> bool {
    let Some(last_start) = run.earlier.map(|it| it.last.start.seconds()) else { return false };
    match usage(ad).0.map(|cover| cover.start).or(ad.number("GPUsJobStartUsage", MOST)) {
        Some(measured) => run.start.seconds() - measured > measured - last_start,
        None => run.ending == Ending::Running,
    }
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

/// The slots whose figures, however old, are those of the job that they run now.
pub const HAS_FIGURES: &str = "GPUsJobUpdated > JobStart";

/// Gives a running job the figures of such a slot, unless its own reach further. They do during a
/// shutdown, when a slot keeps the monitor's last ones. The collector can also still have the slot of
/// the job's last run.
pub fn take_from_slot(run: &mut Run, slot: &Ad) {
    if is_of_earlier_run(run, slot) {
        return;
    }
    let mut with_slots = run.clone();
    take_figures(&mut with_slots, slot, Some(run.seconds));
    let is_newer = with_slots.figures.reach >= run.figures.reach;
    if is_newer {
        *run = with_slots;
    }
    // Only a slot has these times. The job's own figures can be newer, and know that a stall is over.
    let idle = slot.number("GPUsIdleSeconds", MOST);
    let stalled = slot.number("GPUsStalledSeconds", MOST);
    let stalled = stalled.filter(|_| is_newer || run.figures.stalled_usage > Some(0.0));
    if is_newer || idle > Some(0.0) || stalled > Some(0.0) {
        (run.figures.idle_seconds, run.figures.stalled_seconds) = (idle, stalled);
        run.figures.updated = slot.number("GPUsJobUpdated", MOST).map(UnixTime::from_seconds);
    }
}

/// `length` is that of the run, as `GPUsUsage` reckons it.
fn take_figures(run: &mut Run, ad: &Ad, length: Option<f64>) {
    let (assigned, mut seen) = (ad.text("AssignedGPUs").unwrap_or_default(), BTreeSet::new());
    run.gpus = items(&assigned).filter(|id| seen.insert(*id)).map(str::to_owned).collect();
    let count = (items(&assigned).count() as f64).min(MOST_GPUS);
    if count > f64::from(run.gpu_count) {
        (run.gpu_count, run.held_gpus) = (count as u32, count * f64::from(run.nodes));
    }
    // A little is allowed for rounding.
    let most = f64::from(run.gpu_count) * 1.01;
    let held = ad.number("GPUsHeldUsage", most).filter(|held| *held > 0.0);
    let held = held.map(|held| held * f64::from(run.nodes));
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
    let stalled = ad.value("GPUsUsage").and_then(Cover::stalled_usage);
    let stalled = stalled.or(ad.number("GPUsStalledUsage", most).filter(|usage| *usage == 0.0));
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
        // A parallel job's figures are those of one of its nodes.
        attribution: (own.filter(|_| run.nodes == 1).map(|_| Attribution::Job))
            .or((has_any || own.is_some()).then_some(Attribution::Device)),
        average_usage: average.or(own),
        per_device_usage: ad.numbers("GPUsPerDeviceUsage", 1.0, run.gpu_count as usize),
        timeline_usage: timeline.and_then(|parts| timeline_of_whole_run(&parts, covered)),
        compute_usage: ad.number("GPUsComputeUsage", most),
        bandwidth_usage: ad.number("GPUsBandwidthUsage", most),
        tensor_usage: ad.number("GPUsTensorUsage", most),
        stalled_usage: own.zip(stalled).map(|(own, stalled)| stalled.min(own)),
        memory_mib,
        memory_total_mib: mib(ad, "GPUsMemoryCapacityUsage").filter(|mib| *mib > 0),
        energy_kwh: joules.map(|joules| joules / JOULES_PER_KWH),
        measured_seconds: too_little_for(length).map(|cover| cover.measured().min(run.seconds)),
        is_cut_short: too_little_for(length_so_far).is_some(),
        reach: cover.map(|cover| cover.until),
        recent_usage: ad.number("RecentGPUsUsage", most).filter(|_| run.ending == Ending::Running),
        idle_seconds: None,
        stalled_seconds: None,
        updated: None,
    };
}

#[cfg(test)]
mod tests;
