//! The text format that node_exporter's textfile collector reads.

use crate::model::*;
use std::collections::BTreeMap;

/// A metric's name after `condor_gpu_`, its help text, and its value for one item.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn bytes(mib: Option<u64>) -> Option<f64> {
    mib.map(|mib| (mib << 20) as f64)
}

fn rate(mib_per_second: Option<f64>) -> Option<f64> {
    mib_per_second.map(|mib| (mib * f64::from(1 << 20)).round())
}

#[rustfmt::skip]
const DEVICE: [Metric<DeviceReport>; 11] = [
    ("busy_seconds_total", "Time that the device has been busy.", |g| g.busy_seconds_total),
    ("usage_ratio", "Busy fraction of the last interval.", |g| g.usage),
    ("compute_ratio", "Share of the multiprocessors that were active in the last interval.", |g| g.compute_usage),
    ("bandwidth_ratio", "Share of the memory bandwidth that was used in the last interval.", |g| g.bandwidth_usage),
    ("tensor_ratio", "Share of the tensor cores that were active in the last interval.", |g| g.tensor_usage),
    ("pcie_sent_bytes_per_second", "Traffic from the device over PCIe in the last interval.", |g| rate(g.traffic.pcie_sent_mib_per_second)),
    ("pcie_received_bytes_per_second", "Traffic to the device over PCIe in the last interval.", |g| rate(g.traffic.pcie_received_mib_per_second)),
    ("nvlink_sent_bytes_per_second", "Traffic from the device over NVLink in the last interval.", |g| rate(g.traffic.nvlink_sent_mib_per_second)),
    ("nvlink_received_bytes_per_second", "Traffic to the device over NVLink in the last interval.", |g| rate(g.traffic.nvlink_received_mib_per_second)),
    ("memory_used_bytes", "Highest memory use in the last interval.", |g| bytes(g.memory_mib)),
    ("memory_capacity_bytes", "Memory that the device has.", |g| bytes(g.memory_total_mib)),
];

#[rustfmt::skip]
const OCCUPANT: [Metric<Occupant>; 2] = [
    ("occupant_info", "The process that keeps jobs from the device.", |_| Some(1.0)),
    ("occupant_memory_bytes", "That process's memory, to within a tenth.", |o| bytes(o.memory_mib)),
];

#[rustfmt::skip]
const CARD: [Metric<PowerReport>; 4] = [
    ("power_watts", "Power that the card draws.", |p| p.power_watts),
    ("power_limit_watts", "The card's power limit.", |p| p.power_limit_watts),
    ("power_default_limit_watts", "The card's default power limit.", |p| p.power_default_limit_watts),
    ("energy_joules_total", "Energy that the card has drawn.", |p| p.energy_joules_total),
];

#[rustfmt::skip]
const SENSORS: [Metric<SensorReport>; 5] = [
    ("temperature_celsius", "The card's temperature.", |s| s.temperature_celsius.map(f64::from)),
    ("xid_errors_total", "Xid errors since the monitor started, those that jobs cause included.", |s| count(s.xid_errors)),
    ("last_xid", "The number of the last Xid error.", |s| count(s.last_xid)),
    ("ecc_corrected_errors_total", "Corrected memory errors since the card's last reset.", |s| count(s.ecc_corrected_errors)),
    ("ecc_uncorrected_errors_total", "Uncorrected memory errors since the card's last reset.", |s| count(s.ecc_uncorrected_errors)),
];

#[rustfmt::skip]
const SLOT: [Metric<JobReport>; 12] = [
    ("slot_busy_seconds_total", "Busy time of the slot's job, over all its GPUs.", |j| j.busy_seconds),
    ("slot_average_usage_ratio", "The job's busy time over its run time.", |j| j.average_usage),
    ("slot_recent_usage_ratio", "The job's usage in the recent window.", |j| j.recent_usage),
    ("slot_compute_ratio", "The job's active multiprocessors, in GPUs, while it had its GPUs to itself.", |j| j.compute_usage),
    ("slot_bandwidth_ratio", "The job's memory bandwidth, in GPUs, while it had its GPUs to itself.", |j| j.bandwidth_usage),
    ("slot_tensor_ratio", "The job's active tensor cores, in GPUs, while it had its GPUs to itself.", |j| j.tensor_usage),
    ("slot_held_gpus", "The GPUs that the job holds, where a share of a divided GPU counts as that share.", |j| j.run.info.as_ref()?.whole_gpus),
    ("slot_idle_seconds", "Time since the job last kept a GPU busy.", |j| j.idle_seconds),
    ("slot_stalled_seconds", "Time for which the job's GPUs have been busy without working.", |j| j.stalled_seconds),
    ("slot_memory_peak_bytes", "The job's highest memory use on one GPU.", |j| bytes(j.memory_mib)),
    ("slot_energy_joules_total", "The job's part of its GPUs' energy.", |j| j.energy_joules),
    ("slot_attributed", "1 if the figures are the job's own, 0 if the device's.", |j| flag(j.attribution == Attribution::Job)),
];

#[rustfmt::skip]
const MONITOR: [Metric<Report>; 3] = [
    ("monitor_report_timestamp_seconds", "When this file was written.", |r| Some(r.time.seconds())),
    ("monitor_last_reading_timestamp_seconds", "When a GPU was last read.", |r| r.last_reading.map(UnixTime::seconds)),
    ("monitor_simulated", "1 if the GPUs are simulated.", |r| flag(r.simulated)),
];

fn count(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn flag(set: bool) -> Option<f64> {
    Some(u8::from(set).into())
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |text: &str| one_line(text).replace('\\', "\\\\").replace('"', "\\\"");
    let pairs: Vec<_> =
        pairs.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
    format!("{{{}}}", pairs.join(","))
}

fn family(name: &str, help: &str, series: impl Iterator<Item = (String, Option<f64>)>) -> String {
    let line =
        |(labels, value): (_, Option<f64>)| Some(format!("condor_gpu_{name}{labels} {}\n", value?));
    let lines: String = series.filter_map(line).collect();
    if lines.is_empty() {
        return lines;
    }
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP condor_gpu_{name} {help}\n# TYPE condor_gpu_{name} {kind}\n{lines}")
}

/// Items with the same labels, such as the instances of one card, appear once.
fn families<'a, T: 'a>(
    metrics: &[Metric<T>],
    items: impl Iterator<Item = (String, &'a T)>,
) -> String {
    let items: BTreeMap<String, &T> = items.collect();
    let one = |(name, help, value): &Metric<T>| {
        family(name, help, items.iter().map(|(labels, item)| (labels.clone(), value(item))))
    };
    metrics.iter().map(one).collect()
}

/// A family of series whose labels come from each item. The same labels appear once.
fn labelled(name: &str, help: &str, series: impl Iterator<Item = (String, bool)>) -> String {
    let series: BTreeMap<String, bool> = series.collect();
    family(name, help, series.into_iter().map(|(labels, is_set)| (labels, flag(is_set))))
}

/// Facts of jobs, to be joined to the other series by `slot` or `gpu`.
fn job_facts(jobs: &[JobReport]) -> String {
    // Of two startds' slots with one name, the last stands here, as it does in the figures.
    let jobs: BTreeMap<&str, &JobReport> = jobs.iter().map(|job| (&*job.slot, job)).collect();
    let info = jobs.iter().map(|(slot, job)| {
        let [id, owner] = [&job.job_id, &job.owner].map(|text| text.as_deref().unwrap_or_default());
        (labels(&[("slot", slot), ("job_id", id), ("owner", owner)]), true)
    });
    let gpus = jobs.iter().flat_map(|(slot, job)| {
        let held = job.held_gpus.iter().flatten().map(|gpu| (gpu, "true"));
        let all = held.chain(job.unheld_gpus.iter().flatten().map(|gpu| (gpu, "false")));
        all.map(|(gpu, held)| {
            (labels(&[("slot", slot), ("gpu", gpu.short()), ("held", held)]), true)
        })
    });
    labelled("slot_info", "The id and the owner of the slot's job.", info)
        + &labelled(
            "slot_gpu_info",
            "Each GPU that the job holds, or has used without holding it.",
            gpus,
        )
}

pub fn render(report: &Report) -> String {
    let gpus = || report.gpus.iter();
    let info = gpus().map(|g| {
        (
            labels(&[
                ("gpu", &g.id),
                ("uuid", g.uuid.as_str()),
                ("card", g.card_uuid.short()),
                ("name", &g.name),
            ]),
            Some(1.0),
        )
    });
    let states = gpus().flat_map(|g| {
        let each = DeviceState::ALL.iter();
        each.map(|&state| {
            (labels(&[("gpu", &g.id), ("state", state.name())]), flag(g.state == state))
        })
    });
    let occupants = gpus().filter_map(|g| {
        let occupant = g.occupant.as_ref()?;
        let (pid, user) = (occupant.pid.to_string(), occupant.user.as_deref().unwrap_or_default());
        Some((labels(&[("gpu", &g.id), ("pid", &pid), ("user", user)]), occupant))
    });
    let card = |g: &DeviceReport| labels(&[("card", g.card_uuid.short())]);
    let throttles = gpus().filter_map(|g| Some((g, g.sensors.throttling.as_ref()?)));
    let throttles = throttles.flat_map(|(g, causes)| {
        Throttle::ALL.iter().map(|cause| {
            (
                labels(&[("card", g.card_uuid.short()), ("reason", cause.name())]),
                causes.contains(cause),
            )
        })
    });
    let statuses = Status::ALL
        .iter()
        .map(|&s| (labels(&[("status", s.name())]), flag(report.findings.status() == s)));
    [
        family("monitor_status", "1 for the monitor's present status.", statuses),
        families(&MONITOR, [(String::new(), report)].into_iter()),
        family("info", "The device's names.", info),
        family("state", "1 for the device's present state.", states),
        families(&OCCUPANT, occupants),
        families(&DEVICE, gpus().map(|g| (labels(&[("gpu", &g.id)]), g))),
        families(&SENSORS, gpus().map(|g| (card(g), &g.sensors))),
        labelled("throttled", "1 if the card's clocks are held down for this reason.", throttles),
        families(&CARD, gpus().map(|g| (card(g), &g.power))),
        job_facts(&report.jobs),
        families(&SLOT, report.jobs.iter().map(|job| (labels(&[("slot", &job.slot)]), job))),
    ]
    .concat()
}
