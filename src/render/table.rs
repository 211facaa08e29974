//! The view for people: 80 columns, a row per device, and its users under it.

use crate::model::{DeviceReport, Report, Source, UserReport};
use std::time::{Duration, UNIX_EPOCH};

const WIDTH: usize = 80;

pub fn lines(report: &Report) -> Vec<String> {
    let time = Duration::from_secs(report.time.seconds().clamp(0.0, 1e11) as u64);
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + time);
    let label = if report.simulated { "  SIMULATED" } else { "" };
    let mut lines = vec![format!("{time}  status: {}{label}", report.status.name())];
    if let Some(reason) = &report.reason {
        lines.extend(wrap(reason, ""));
    }
    if !report.gpus.is_empty() {
        lines.push(row(["GPU", "BUSY", "MEMORY MiB", "POWER", "STATE", "SOURCES"]));
    }
    let mut model = "";
    for gpu in &report.gpus {
        if gpu.name != model {
            model = &gpu.name;
            lines.push(format!("{:.WIDTH$}", format!("[{model}]")));
        }
        lines.push(device_row(gpu));
        lines.extend(gpu.users.iter().map(user_row));
    }
    lines
}

/// Breaks text at spaces so that it fits, with `indent` before each line.
pub fn wrap(text: &str, indent: &str) -> Vec<String> {
    let room = WIDTH - indent.len();
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').flat_map(|word| word.as_bytes().chunks(room)) {
        let word = String::from_utf8_lossy(word);
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

fn row([id, busy, memory, power, state, rest]: [&str; 6]) -> String {
    let row = format!("{id:<17.17} {busy:>4} {memory:>13} {power:>6} {state:<12} {rest}");
    format!("{row:.WIDTH$}").trim_end().to_owned()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn percent(fraction: Option<f64>) -> String {
    or_dash(fraction.map(|fraction| format!("{:.0}%", fraction * 100.0)))
}

/// The start of a MIG id tells it apart; the older form also needs its `/<gi>/<ci>` ending.
fn abbreviate(id: &str) -> String {
    let ending = id.find('/').map_or("", |slash| &id[slash..]);
    format!("{:.12}{ending}", id.replace("MIG-GPU-", "MIG-"))
}

fn device_row(gpu: &DeviceReport) -> String {
    let memory = format!("{}/{}", or_dash(gpu.memory_mib), or_dash(gpu.memory_total_mib));
    let power = or_dash(gpu.power.power_watts.map(|watts| format!("{watts:.0} W")));
    let sources = [gpu.usage_source, gpu.memory_source, gpu.power.energy_source];
    let sources = sources.map(|source| source.map_or("-", Source::name)).join(",");
    row([&abbreviate(&gpu.id), &percent(gpu.usage), &memory, &power, gpu.state.name(), &sources])
}

fn user_row(user: &UserReport) -> String {
    let (who, kind) = match (&user.slot, &user.command) {
        (Some(slot), _) => (slot.clone(), "job"),
        (None, command) => (
            format!("pid {}", or_dash(user.pid)),
            if command.is_some() { "outside" } else { "untraced" },
        ),
    };
    let command = user.command.as_deref().unwrap_or_default();
    row([&format!("  {who}"), &percent(user.usage), &or_dash(user.memory_mib), "", kind, command])
}
