//! The view for people: a row per device, and its users under it.

use super::text::{WIDTH, abbreviate, cut, length_of_time, or_dash, percent, timestamp, wrap};
use crate::model::{Attribution, DeviceReport, JobReport, Report, SensorReport, UserReport};
use crate::tuning::sharing::IDLE_NOISE;

const COLUMNS: usize = 9;
const HEADINGS: [&str; COLUMNS] =
    ["GPU", "BUSY", "SM", "BW", "MEMORY MiB", "POWER", "TEMP", "STATE", "OWNER"];
const FIGURES: std::ops::Range<usize> = 1..7;
const OWNER: usize = 8;
/// The columns that a narrow window loses, in that order.
const LEAST_NEEDED: [&str; 8] =
    ["BW", "SM", "TEMP", "POWER", "OWNER", "STATE", "MEMORY MiB", "BUSY"];
/// An owner's name is cut down to this length before any column goes.
const SHORTEST_OWNER: usize = 8;
const LONGEST_CELL: usize = 24;

enum Line {
    Row([String; COLUMNS]),
    Text(String),
}

/// No line is longer than `width`.
pub fn lines(report: &Report, width: Option<usize>) -> Vec<String> {
    let width = width.unwrap_or(WIDTH);
    let label = if report.simulated { "  SIMULATED" } else { "" };
    let status = format!("status: {}{label}", report.findings.status().name());
    let dated = format!("{}  {status}", timestamp(report.time));
    let mut lines = vec![Line::Text(if dated.len() <= width { dated } else { status })];
    lines.extend(
        report.findings.reason().iter().flat_map(|reason| wrap(reason, "", width)).map(Line::Text),
    );
    if !report.gpus.is_empty() {
        lines.push(Line::Row(HEADINGS.map(String::from)));
    }
    let (mut model, mut card) = ("", None);
    for gpu in &report.gpus {
        if gpu.name != model {
            model = &gpu.name;
            lines.push(Line::Text(format!("[{model}]")));
        }
        lines.push(device_row(gpu));
        if card.replace(&gpu.card_uuid) != Some(&gpu.card_uuid) {
            lines.extend(troubles(&gpu.sensors).map(|text| Line::Text(format!("! {text}"))));
        }
        lines.extend(user_lines(gpu, &report.jobs));
    }
    lay_out(&lines, width)
}

fn lay_out(lines: &[Line], width: usize) -> Vec<String> {
    let mut widths = [0; COLUMNS];
    for line in lines {
        if let Line::Row(cells) = line {
            widths = std::array::from_fn(|at| widths[at].max(cells[at].len().min(LONGEST_CELL)));
        }
    }
    let owner = std::mem::replace(&mut widths[OWNER], SHORTEST_OWNER);
    widths[OWNER] = widths[OWNER].min(owner);
    let needed =
        |widths: &[usize]| widths.iter().filter(|it| **it > 0).map(|it| it + 1).sum::<usize>();
    for lost in LEAST_NEEDED.iter().filter_map(|name| HEADINGS.iter().position(|it| it == name)) {
        if needed(&widths) > width + 1 {
            widths[lost] = 0;
        }
    }
    if widths[OWNER] > 0 {
        widths[OWNER] = owner.min(widths[OWNER] + width + 1 - needed(&widths));
    }
    let cell = |(at, text): (usize, &String)| match (widths[at], FIGURES.contains(&at)) {
        (0, _) => None,
        (room, true) => Some(format!("{text:>room$}")),
        (room, false) => Some(format!("{:room$}", cut(text, room))),
    };
    let text = |line: &Line| match line {
        Line::Text(text) => text.clone(),
        Line::Row(cells) => cells.iter().enumerate().filter_map(cell).collect::<Vec<_>>().join(" "),
    };
    lines.iter().map(|line| cut(text(line).trim_end(), width)).collect()
}

fn device_row(gpu: &DeviceReport) -> Line {
    Line::Row([
        // An id such as GPU0, which `condor_status` shows too, says more than a PCI address.
        abbreviate(gpu.other_ids.iter().find(|id| !id.starts_with("GPU-")).unwrap_or(&gpu.id)),
        percent(gpu.usage),
        percent(gpu.compute_usage),
        percent(gpu.bandwidth_usage),
        format!("{}/{}", or_dash(gpu.memory_mib), or_dash(gpu.memory_total_mib)),
        or_dash(gpu.power.power_watts.map(|watts| format!("{watts:.0} W"))),
        or_dash(gpu.sensors.temperature_celsius.map(|celsius| format!("{celsius} C"))),
        gpu.state.name().to_owned(),
        String::new(),
    ])
}

/// What slows a card down, and its errors, if there is any of that.
fn troubles(sensors: &SensorReport) -> Option<String> {
    let causes: Vec<&str> = sensors.throttling.iter().flatten().map(|cause| cause.name()).collect();
    let count = |count: Option<u64>, what: &str| {
        count.filter(|count| *count > 0).map(|count| format!("{what}: {count}"))
    };
    let all = [
        (!causes.is_empty()).then(|| format!("throttled: {}", causes.join(", "))),
        count(sensors.xid_errors, "Xids")
            .zip(sensors.last_xid)
            .map(|(xids, last)| format!("{xids}, last {last}")),
        count(sensors.ecc_uncorrected_errors, "uncorrected ECC"),
        count(sensors.ecc_corrected_errors, "corrected ECC"),
    ];
    all.into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))
}

/// Those who have used the device, and then the jobs that hold it and have not.
fn user_lines(gpu: &DeviceReport, jobs: &[JobReport]) -> Vec<Line> {
    let mut lines = Vec::new();
    for user in &gpu.users {
        let job = jobs.iter().find(|job| Some(job.run.key) == user.job);
        lines.push(user_row(user, job));
        if job.is_some_and(|job| job.unheld_gpus.iter().flatten().any(|id| *id == gpu.uuid)) {
            lines.push(Line::Text("  ! this job does not hold this GPU".to_owned()));
        }
        if let Some(seconds) = job.and_then(|job| job.stalled_seconds).filter(|it| *it > 0.0) {
            let length = length_of_time(seconds);
            lines.push(Line::Text(format!("  ! stalled for {length}: busy, but doing no work")));
        }
    }
    // A job that is not listed has done nothing, unless some work has no name to it.
    let is_named = |user: &UserReport| user.job.is_some() || user.command.is_some();
    let named: f64 = gpu.users.iter().filter_map(|user| user.usage).sum();
    let is_idle = gpu.attribution == Attribution::Job
        && gpu.users.iter().all(is_named)
        && gpu.usage.is_some_and(|usage| usage - named <= IDLE_NOISE);
    for job in jobs.iter().filter(|job| job.held_gpus.iter().flatten().any(|id| *id == gpu.uuid)) {
        if !gpu.users.iter().any(|user| user.job == Some(job.run.key)) {
            let (usage, memory_mib) = is_idle.then_some((0.0, 0)).unzip();
            let slot = Some(job.slot.clone());
            lines.push(user_row(
                &UserReport { slot, usage, memory_mib, ..UserReport::default() },
                Some(job),
            ));
        }
    }
    lines
}

fn user_row(user: &UserReport, job: Option<&JobReport>) -> Line {
    let pid = || format!("pid {}", or_dash(user.pid));
    let (who, kind, owner) = match (&user.slot, &user.command) {
        (Some(slot), _) => {
            let id = job.and_then(|job| job.job_id.as_deref());
            // Nearly all owners have the same domain.
            let owner = job.and_then(|job| job.owner.as_deref()?.split('@').next());
            (slot.clone(), id.map_or("job".to_owned(), |id| format!("job {id}")), owner)
        }
        (None, Some(command)) => (pid(), "outside".to_owned(), Some(command.as_str())),
        (None, None) => (pid(), "untraced".to_owned(), None),
    };
    let (usage, memory, none) = (percent(user.usage), or_dash(user.memory_mib), String::new);
    let owner = owner.unwrap_or_default().to_owned();
    Line::Row([format!("  {who}"), usage, none(), none(), memory, none(), none(), kind, owner])
}
