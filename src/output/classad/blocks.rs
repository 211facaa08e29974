//! What each kind of ad says.
//!
//! Lists that only a constraint reads go in `SlotName` and `Name`: the startd updates those two
//! in its stored ad, but never copies them into a slot. Each constraint starts with a cheap test
//! that most slots fail, because the startd tries every ad on every slot again and again.
//! `TotalSlotGPUs` is the cheapest, and unlike `GPUs` is not 0 on a full partitionable slot.
//! A bare name is quicker still, but with `STRICT_CLASSAD_EVALUATION` it cannot be the slot's, so
//! that is used only in a test that may as well pass.

use super::ad::{Ad, list, real, string};
use super::watched::Watched;
use crate::model::*;

const DEVICE: &str = "TARGET.TotalSlotGPUs && stringListsIntersect(SlotName, TARGET.AssignedGPUs)";
const MACHINE: &str = "TARGET.PartitionableSlot =?= true && time() <= MY.GPUsMachineValidUntil";
const JOB: &str = "TARGET.TotalSlotGPUs && ((DSlotId != GPUsJobDSlotId) =!= true \
    && (splitSlotName(TARGET.Name)[0] == MY.GPUsJobSlot \
    && (TARGET.JobStart <= MY.GPUsJobStartedBy && time() <= MY.GPUsJobValidUntil \
    && TARGET.TotalSlotGPUs >= MY.GPUsJobNeeds \
    && stringListsIntersect(MY.SlotName, TARGET.AssignedGPUs) =!= true)))";
const UNUSED: &str = "TARGET.TotalSlotGPUs && (TARGET.JobStart >= MY.GPUsWatchedSince \
    && time() <= MY.GPUsJobValidUntil && TARGET.AssignedGPUs =!= undefined \
    && stringListSubsetMatch(TARGET.AssignedGPUs, MY.SlotName) \
    && (TARGET.JobStart >= MY.GPUsRewatchedSince \
    || !stringListsIntersect(MY.Name, TARGET.AssignedGPUs)) \
    && !stringListMember(splitSlotName(TARGET.Name)[0], MY.Name))";

/// Unix times: when an ad was made, until when it is current, and until when it applies at all.
#[derive(Clone, Copy)]
pub struct Dates {
    pub made: i64,
    pub current_until: i64,
    pub valid_until: i64,
}

fn device_base(gpu: &DeviceReport, simulated: bool) -> Ad {
    Ad::new(&gpu.uuid, DEVICE)
        .set("SlotName", list(&gpu.ids()))
        .set_known("GPUsMonitorSimulated", simulated.then_some(true))
}

/// The blocks of `-once`.
pub fn once(report: &Report) -> String {
    let block = |gpu: &DeviceReport| {
        device_base(gpu, report.simulated)
            .set_known("GPUsUsage", real(gpu.usage, 3))
            .set_known("GPUsMemoryUsage", gpu.memory_mib)
            .blocks()
    };
    report.gpus.iter().flat_map(block).collect()
}

/// `busy` and `peak` cover the time since this device's last ad.
pub fn device(
    gpu: &DeviceReport,
    busy: Option<Seconds>,
    peak: Option<u64>,
    simulated: bool,
    dates: Dates,
) -> Ad {
    let power = real(gpu.power.power_watts, 0);
    let power = power.map(|watts| format!("time() <= {} ? {watts} : undefined", dates.valid_until));
    device_base(gpu, simulated)
        .set_known("UptimeGPUsSeconds", real(busy, 6))
        .set_known("UptimeGPUsMemoryPeakUsage", peak)
        .set("GPUsAttribution", string(Attribution::Device.name()))
        .set_or_undefined(
            &format!("GPUsPowerWatts_{}", short_id(&gpu.card_uuid).replace(['-', '/'], "_")),
            power,
        )
}

/// Takes back the per-job figures that a device's jobs were given, where no later ad renews them.
pub fn without_job_figures(device: Ad) -> Ad {
    ["GPUsAverageUsage", "GPUsUsage", "RecentGPUsUsage", "GPUsEnergyUsage", "GPUsIdleSeconds"]
        .iter()
        .fold(device, |ad, name| ad.set(name, "undefined"))
}

/// Keeps the startd from deriving job figures, which would take unread time for idle time.
pub fn without_derived_figures(device: Ad) -> Ad {
    device.set("FirstUpdateUptimeGPUsSeconds", "undefined").set("GPUsMemoryUsage", "undefined")
}

pub fn machine(tag: &str, report: &Report, dates: Dates) -> Ad {
    Ad::new(tag, MACHINE)
        .set("GPUsMachineValidUntil", dates.valid_until)
        .set_or_undefined("GPUsUsage", real(report.usage, 3))
        .set_or_undefined("GPUsMemoryUsage", report.memory_mib)
        .set_or_undefined("GPUsPowerWatts", real(report.power_watts, 0))
}

/// The id lists of the status ad.
pub fn lists(report: &Report) -> [(&'static str, String); 5] {
    let ids = |wanted: fn(&DeviceReport) -> bool| {
        let ids: Vec<String> =
            report.gpus.iter().filter(|gpu| wanted(gpu)).flat_map(DeviceReport::ids).collect();
        list(&ids)
    };
    [
        ("GPUsMonitorUnhealthy", ids(|gpu| gpu.state.is_unhealthy())),
        ("GPUsMonitorLost", ids(|gpu| gpu.state == DeviceState::Lost)),
        ("GPUsMonitorUnresponsive", ids(|gpu| gpu.state == DeviceState::Unresponsive)),
        ("GPUsMonitorNeedsReset", ids(|gpu| gpu.state == DeviceState::NeedsReset)),
        ("GPUsMonitorPowerLimitChanged", ids(|gpu| gpu.power.limit_changed())),
    ]
}

/// The status is an expression, so that it turns to "stale" by itself if the monitor dies.
pub fn status(report: &Report, dates: Dates) -> Ad {
    let status = string(report.status.name());
    let ad = Ad::new("status", "true")
        .set("GPUsMonitorStatus", format!("time() <= {} ? {status} : \"stale\"", dates.valid_until))
        .set("GPUsMonitorReason", string(report.reason.as_deref().unwrap_or_default()))
        .set_or_undefined("GPUsMonitorLastReading", real(report.last_reading.map(f64::floor), 0))
        .set("GPUsMonitorSimulated", report.simulated);
    lists(report).into_iter().fold(ad, |ad, (name, ids)| ad.set(name, ids))
}

/// The status of a monitor that cannot start. It asks for no update, as the startd repeats it.
pub fn refusal(reason: &str, now: f64) -> String {
    const LASTS: i64 = 1200;
    let report =
        Report { status: Status::Failed, reason: Some(reason.to_owned()), ..Report::default() };
    let (made, until) = (now as i64, now as i64 + LASTS);
    status(&report, Dates { made, current_until: until, valid_until: until }).blocks().concat()
}

/// What the job ad and the ad for unused GPUs share. `job_test` tells policies which job the
/// figures are for, since they linger in the slot after it.
fn job_base(ad: Ad, attribution: Attribution, job_test: String, dates: Dates) -> Ad {
    ad.set("GPUsJobUpdated", dates.made)
        .set("GPUsJobValidUntil", dates.valid_until)
        .set("GPUsJobFiguresCurrent", format!("{job_test} && time() <= {}", dates.current_until))
        .set("GPUsAttribution", string(attribution.name()))
        // This keeps the startd from replacing GPUsAverageUsage with the device's quotient.
        .set("FirstUpdateUptimeGPUsSeconds", "undefined")
}

/// How many GPUs a slot must hold for this usage to be possible; 0 if any number will do.
pub fn needs(job: &JobReport) -> u32 {
    let most = job.average_usage.unwrap_or(0.0).max(job.recent_usage.unwrap_or(0.0));
    if most > 1.0 { most.ceil() as u32 } else { 0 }
}

/// A job that holds one of the `blind` GPUs is left with the device figures.
pub fn job(tag: &str, job: &JobReport, started_by: i64, blind: &[String], dates: Dates) -> Ad {
    // A dynamic slot's name ends in its number, which is quicker to compare.
    let number = job.slot.rsplit_once('_').and_then(|(_, number)| number.parse::<u32>().ok());
    let ad = Ad::new(tag, JOB)
        .set("GPUsJobSlot", string(&job.slot))
        .set_or_undefined("GPUsJobDSlotId", number)
        .set("GPUsJobStartedBy", started_by)
        .set("GPUsJobNeeds", needs(job))
        .set_or_undefined("GPUsAverageUsage", real(job.average_usage, 3))
        // The attribution stays in the slot, so this is how a job's record tells of it.
        .set_or_undefined(
            "GPUsUsage",
            real(job.average_usage.filter(|_| job.attribution == Attribution::Job), 3),
        )
        .set_or_undefined("RecentGPUsUsage", real(job.recent_usage, 3))
        .set_or_undefined("GPUsMemoryUsage", job.memory_mib)
        .set_or_undefined("GPUsEnergyUsage", real(job.energy_joules.map(f64::floor), 0))
        .set_or_undefined("GPUsIdleSeconds", real(job.idle_seconds, 0));
    job_base(ad, job.attribution, format!("MY.JobStart <= {started_by}"), dates)
        .set("SlotName", list(blind))
}

/// Makes a job ad, or the ad for unused GPUs, match nothing.
pub fn retired_job(tag: &str) -> Ad {
    Ad::new(tag, JOB).set("GPUsJobValidUntil", 0)
}

/// Zeros for every watched job. It precedes the job ads, which override it.
pub fn unused(tag: &str, watched: &Watched, dates: Dates) -> Ad {
    let ad = Ad::new(tag, UNUSED)
        .set("GPUsWatchedSince", watched.since)
        .set("GPUsRewatchedSince", watched.late_since)
        .set("Name", list(watched.except.iter().chain(&watched.late)))
        .set("GPUsAverageUsage", "0.0")
        .set("GPUsUsage", "0.0")
        .set("RecentGPUsUsage", "0.0")
        .set("GPUsMemoryUsage", 0)
        .set("GPUsEnergyUsage", 0)
        .set("GPUsIdleSeconds", format!("max({{0, {} - MY.JobStart}})", dates.made));
    let job_test = format!("MY.JobStart >= {}", watched.since);
    job_base(ad, Attribution::Job, job_test, dates).set("SlotName", list(&watched.ids))
}
