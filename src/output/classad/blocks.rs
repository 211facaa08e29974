//! What each kind of ad says.

use super::ad::{Ad, list, list_of_strings, real, string};
use super::matching::{self, JOB, MACHINE, STATUS, UNUSED};
use super::watched::Watched;
use crate::model::*;

/// Unix times: when an ad was made, until when it is current, and until when it applies at all.
#[derive(Clone, Copy)]
pub struct Dates {
    pub made: f64,
    pub current_until: i64,
    pub valid_until: i64,
}

fn device_base(gpu: &DeviceReport, simulated: bool) -> Ad {
    Ad::new(&gpu.uuid, matching::device(&gpu.uuid))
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
        .set("Name", format!("time() <= {}", dates.valid_until))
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
pub fn status(report: &Report, dates: Dates, update: bool) -> Ad {
    let status = string(report.status.name());
    let ad = Ad::new("status", STATUS)
        .set("GPUsMonitorStatus", format!("time() <= {} ? {status} : \"stale\"", dates.valid_until))
        .set("GPUsMonitorReason", string(report.reason.as_deref().unwrap_or_default()))
        .set_or_undefined("GPUsMonitorLastReading", real(report.last_reading.map(f64::floor), 0))
        .set("GPUsMonitorSimulated", report.simulated);
    let ad = lists(report).into_iter().fold(ad, |ad, (name, ids)| ad.set(name, ids));
    // The stamp follows the values, so that no slot has it before the last block of a long ad.
    let stamp = format!("{:.6}", dates.made);
    let mut ad = ad.set("GPUsMonitorUpdated", &stamp).set("Name", matching::status(&stamp, update));
    ad.update = update;
    ad
}

/// The status of a monitor that cannot start. It asks for no update, as the startd repeats it.
pub fn refusal(reason: &str, now: f64) -> String {
    const LASTS: i64 = 1200;
    let report =
        Report { status: Status::Failed, reason: Some(reason.to_owned()), ..Report::default() };
    let until = now as i64 + LASTS;
    let dates = Dates { made: now, current_until: until, valid_until: until };
    status(&report, dates, false).blocks().concat()
}

/// What the job ad and the ad for unused GPUs share. `job_test` tells policies which job the
/// figures are for, since they linger in the slot after it.
fn job_base(ad: Ad, attribution: Attribution, job_test: String, dates: Dates) -> Ad {
    ad.set("GPUsJobUpdated", dates.made as i64)
        .set("GPUsJobFiguresCurrent", format!("{job_test} && time() <= {}", dates.current_until))
        .set("GPUsAttribution", string(attribution.name()))
        // This keeps the startd from replacing GPUsAverageUsage with the device's quotient.
        .set("FirstUpdateUptimeGPUsSeconds", "undefined")
}

/// A job that holds one of the `blind` GPUs is left with the device figures.
pub fn job(tag: &str, job: &JobReport, started_by: i64, blind: &[String], dates: Dates) -> Ad {
    let ad = Ad::new(tag, JOB)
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
        .set("Name", matching::job(job, started_by, blind, dates.valid_until))
}

/// Makes a job ad, or the ad for unused GPUs, match nothing.
pub fn retired_job(tag: &str) -> Ad {
    Ad::new(tag, JOB).set("Name", false)
}

/// Zeros for every watched job. It precedes the job ads, which override it.
pub fn unused(tag: &str, watched: &Watched, dates: Dates) -> Ad {
    let ad = Ad::new(tag, UNUSED)
        .set("GPUsAverageUsage", "0.0")
        .set("GPUsUsage", "0.0")
        .set("RecentGPUsUsage", "0.0")
        .set("GPUsMemoryUsage", 0)
        .set("GPUsEnergyUsage", 0)
        .set("GPUsIdleSeconds", format!("max({{0, {} - MY.JobStart}})", dates.made as i64));
    let job_test = format!("MY.JobStart >= {}", watched.since);
    job_base(ad, Attribution::Job, job_test, dates)
        .set("SlotName", list_of_strings(&watched.ids))
        .once_whole(matching::unused(watched, dates.valid_until))
}
