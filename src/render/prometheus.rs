//! The text format that node_exporter's textfile collector reads.

use crate::model::*;
use std::collections::BTreeMap;

/// A metric's name after `condor_gpu_`, its help text, and its value for one item.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn bytes(mib: Option<u64>) -> Option<f64> {
    mib.map(|mib| (mib << 20) as f64)
}

#[rustfmt::skip]
const DEVICE: [Metric<DeviceReport>; 4] = [
    ("busy_seconds_total", "Time that the device has been busy.", |g| g.busy_seconds_total),
    ("usage_ratio", "Busy fraction of the last interval.", |g| g.usage),
    ("memory_used_bytes", "Highest memory use in the last interval.", |g| bytes(g.memory_mib)),
    ("memory_capacity_bytes", "Memory that the device has.", |g| bytes(g.memory_total_mib)),
];

#[rustfmt::skip]
const CARD: [Metric<PowerReport>; 4] = [
    ("power_watts", "Power that the card draws.", |p| p.power_watts),
    ("power_limit_watts", "The card's power limit.", |p| p.power_limit_watts),
    ("power_default_limit_watts", "The card's default power limit.", |p| p.power_default_limit_watts),
    ("energy_joules_total", "Energy that the card has drawn.", |p| p.energy_joules_total),
];

#[rustfmt::skip]
const SLOT: [Metric<JobReport>; 7] = [
    ("slot_busy_seconds_total", "Busy time of the slot's job, over all its GPUs.", |j| j.busy_seconds),
    ("slot_average_usage_ratio", "The job's busy time over its run time.", |j| j.average_usage),
    ("slot_recent_usage_ratio", "The job's usage in the recent window.", |j| j.recent_usage),
    ("slot_idle_seconds", "Time since the job last kept a GPU busy.", |j| j.idle_seconds),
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
    let statuses =
        Status::ALL.iter().map(|&s| (labels(&[("status", s.name())]), flag(report.status == s)));
    [
        family("monitor_status", "1 for the monitor's present status.", statuses),
        families(&MONITOR, [(String::new(), report)].into_iter()),
        family("info", "The device's names.", info),
        family("state", "1 for the device's present state.", states),
        families(&DEVICE, gpus().map(|g| (labels(&[("gpu", &g.id)]), g))),
        families(&CARD, gpus().map(|g| (labels(&[("card", g.card_uuid.short())]), &g.power))),
        families(&SLOT, report.jobs.iter().map(|job| (labels(&[("slot", &job.slot)]), job))),
    ]
    .concat()
}
