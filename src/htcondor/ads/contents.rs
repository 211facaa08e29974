//! What each kind of ad says.

use super::jobs::Figures;
use super::matching::{self, BLANK, MACHINE, RETIRED, STATUS};
use super::pacing::Dates;
use super::syntax::{Ad, list, string};
use crate::htcondor::real;
use crate::htcondor::record::{Record, Route};
use crate::model::*;
use std::time::Duration;

/// How long the ad of a monitor that has refused its arguments holds. The startd starts that monitor
/// again, by default after 300 s.
const REFUSAL_LASTS: Duration = Duration::from_secs(1200);
/// The list that has the GPUs in each unhealthy state.
pub const SICK_LISTS: [(&str, DeviceState); 4] = [
    ("GPUsMonitorLost", DeviceState::Lost),
    ("GPUsMonitorNeedsReset", DeviceState::NeedsReset),
    ("GPUsMonitorUnresponsive", DeviceState::Unresponsive),
    ("GPUsMonitorOccupied", DeviceState::Occupied),
];

fn device_base(gpu: &DeviceReport, simulated: bool) -> Ad {
    Ad::new(gpu.uuid.as_str(), matching::device(&gpu.uuid))
        .set("SlotName", list(&gpu.names()))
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

/// The ads of `-once -long`, for programs that read them as HTCondor's tools print them.
pub fn long(report: &Report) -> String {
    let ad = |gpu: &DeviceReport| {
        Ad::new("", "")
            .set("Id", string(&gpu.id))
            .set("DeviceName", string(&gpu.name))
            .set("GPUsState", string(gpu.state.name()))
            .set_known("GPUsMonitorReason", gpu.reason.as_deref().map(string))
            .set_known("GPUsUsage", real(gpu.usage, 3))
            .set_known("GPUsComputeUsage", real(gpu.compute_usage, 3))
            .set_known("GPUsBandwidthUsage", real(gpu.bandwidth_usage, 3))
            .set_known("GPUsTensorUsage", real(gpu.tensor_usage, 3))
            .set_known("GPUsMemoryUsage", gpu.memory_mib)
            .set_known("GPUsMemoryCapacityUsage", gpu.memory_total_mib)
            .set_known("GPUsPowerWatts", real(gpu.power.power_watts, 0))
            .set_known("GPUsMonitorSimulated", report.simulated.then_some(true))
            .plain()
    };
    report.gpus.iter().map(ad).collect()
}

/// `busy` and `peak` cover the time since this device's last ad.
pub fn device(
    gpu: &DeviceReport,
    busy: Option<f64>,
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
            &format!("GPUsPowerWatts_{}", gpu.card_uuid.short().replace(['-', '/'], "_")),
            power,
        )
}

/// Makes every job figure undefined, in each GPU slot whose job has no ad of its own. Otherwise the
/// startd would derive them from the device ads, mixing in other jobs' work, and a job that runs
/// again would keep those of its last run. The device ads cannot say this themselves, since the
/// startd deletes such attributes from them whenever a claim ends.
pub fn blank(tag: &str, per_job: bool) -> Ad {
    let ad = Ad::new(tag, BLANK);
    if !per_job {
        // An earlier monitor with other options may have left this ad in the startd.
        return ad.set("Name", false);
    }
    with_figures(ad, &Record::default(), None)
        .set("GPUsAttribution", string(Attribution::Device.name()))
        .set("Name", "TARGET.PartitionableSlot =!= true")
}

/// Those of the job's record, and those that only its slot has.
fn with_figures(ad: Ad, record: &Record, job: Option<&JobReport>) -> Ad {
    let ad = record.attributes().into_iter().fold(ad, |ad, (name, value)| ad.set(name, value));
    ad.set_or_undefined("GPUsIdleSeconds", real(job.and_then(|job| job.idle_seconds), 0))
        .set_or_undefined(
            "GPUsPartlyIdleSeconds",
            real(job.and_then(|job| job.partly_idle_seconds), 0),
        )
        .set_or_undefined("GPUsStalledSeconds", real(job.and_then(|job| job.stalled_seconds), 0))
        .set_or_undefined("GPUsMemoryAtLeast", job.and_then(JobReport::least_memory_mib))
        // Without this the startd would replace GPUsAverageUsage with a quotient of its own.
        .set("FirstUpdateUptimeGPUsSeconds", "undefined")
}

pub fn machine(tag: &str, report: &Report, dates: Dates) -> Ad {
    Ad::new(tag, MACHINE)
        .set("Name", format!("time() <= {}", dates.valid_until))
        .set_or_undefined("GPUsUsage", real(report.usage, 3))
        .set_or_undefined("GPUsMemoryUsage", report.memory_mib)
        .set_or_undefined("GPUsPowerWatts", real(report.power_watts, 0))
}

/// The id lists of the status ad.
pub fn gpu_lists(report: &Report) -> Vec<(&'static str, String)> {
    let sick = SICK_LISTS.map(|(name, state)| (name, list(&report.names_of(|it| it == state))));
    let changed = report.gpus.iter().filter(|gpu| gpu.power.limit_changed());
    let changed: Vec<String> = changed.flat_map(DeviceReport::names).collect();
    let unhealthy = ("GPUsMonitorUnhealthy", list(&report.names_of(DeviceState::is_unhealthy)));
    [&[unhealthy][..], &sick, &[("GPUsMonitorPowerLimitChanged", list(&changed))]].concat()
}

/// The status is an expression, so that it turns to "stale" by itself if the monitor dies.
pub fn status(report: &Report, dates: Dates, update: bool) -> Ad {
    let status = string(report.findings.status().name());
    let ad = Ad::new("status", STATUS)
        .set("GPUsMonitorStatus", format!("time() <= {} ? {status} : \"stale\"", dates.valid_until))
        .set("GPUsMonitorReason", string(&report.findings.reason().unwrap_or_default()))
        .set_or_undefined(
            "GPUsMonitorLastReading",
            report.last_reading.map(UnixTime::whole_seconds),
        )
        .set("GPUsMonitorDriverFailed", report.driver_failed)
        .set("GPUsMonitorSimulated", report.simulated)
        .set("GPUsMonitorVersion", string(env!("CARGO_PKG_VERSION")));
    let ad = gpu_lists(report).into_iter().fold(ad, |ad, (name, ids)| ad.set(name, ids));
    // The stamp follows the values, so that no slot has it before the last block of a long ad.
    let stamp = format!("{:.6}", dates.made.seconds());
    let mut ad = ad.set("GPUsMonitorUpdated", &stamp).set("Name", matching::status(&stamp, update));
    ad.update = update;
    ad
}

/// The status of a monitor that cannot start.
pub fn refusal(reason: &str, clock: &Clock, update: bool) -> String {
    let findings = Findings {
        base_status: Status::Failed,
        flaws: vec![reason.to_owned()],
        ..Findings::default()
    };
    let report = Report { findings, ..Report::default() };
    status(&report, Dates::new(clock, REFUSAL_LASTS, 1), update).blocks().concat()
}

/// `started` is when the job's starter began.
pub fn job(tag: &str, figures: &Figures, started: UnixTime, dates: Dates) -> Ad {
    let Figures { job, record, route, .. } = figures;
    // The figures linger in the slot after the job, so policies are told whose they are.
    let is_this_job = matching::job_start(job, started, "MY");
    with_figures(Ad::new(tag, matching::job_constraint(job)), record, Some(job))
        .set("GPUsJobUpdated", dates.made.whole_seconds())
        .set("GPUsJobFiguresCurrent", format!("{is_this_job} && time() <= {}", dates.current_until))
        .set("GPUsJobDelivery", string(if *route == Route::File { "file" } else { "ad" }))
        .set("GPUsAttribution", string(job.attribution.name()))
        .set("Name", matching::job(job, started, dates.valid_until))
}

/// Makes a job's tag match nothing.
pub fn retirement(tag: &str) -> Ad {
    Ad::new(tag, RETIRED).set("Name", false)
}
