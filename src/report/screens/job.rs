//! The screen of `-report` for one job.

use super::words::{PREVENT_SURPLUS, advice_lines, ending, paragraph};
use crate::model::{Attribution, UnixTime, Usages, one_line};
use crate::render::text::*;
use crate::report::job::Job;
use crate::report::run::{Ending, Run};

const LABEL: usize = 13;
const BAR: usize = 24;
/// With more GPUs than this, their bars stand in two columns, and are this long.
const MOST_LONG_BARS: usize = 4;
const SHORT_BAR: usize = 16;
const TIMELINE_ROWS: usize = 3;
const TIMELINE_WIDTH: usize = 48;

pub fn lines(job: &Job, now: UnixTime) -> Vec<String> {
    let mut lines =
        vec![format!("Job {} of {}: {}", job.job_id, cut(&one_line(&job.owner), 32), job.status)];
    if let Some(reason) = &job.hold_reason {
        let label = if job.status == "held" { "Held" } else { "Was held" };
        lines.extend(wrap(&format!("{label}: {}", one_line(reason)), "  ", WIDTH));
    }
    if let Some(run) = job.runs.last() {
        lines.extend(run_lines(run, now));
    }
    if job.runs.len() > 1 || job.unrecorded_seconds.is_some() {
        lines.push(String::new());
        lines.extend(all_runs(job));
    }
    lines.extend((!job.advice.is_empty()).then(String::new));
    lines.extend(job.advice.iter().flat_map(advice_lines));
    let notes =
        Vec::from_iter(job.runs.last().and_then(surplus).into_iter().chain(job.notes.clone()));
    lines.extend((!notes.is_empty()).then(String::new));
    lines.extend(notes.iter().flat_map(|note| paragraph(note, "")));
    lines.iter().map(|line| cut(one_line(line).trim_end(), WIDTH)).collect()
}

fn surplus(run: &Run) -> Option<String> {
    let asked = run.requested_gpus.filter(|asked| *asked < run.gpu_count)?;
    let whose = match run.gpu_count - run.owed_count() {
        0 => "All of them worked, so they count as its own.".to_owned(),
        spare => format!("The pool answers for {spare} of them, and not the job."),
    };
    Some(format!(
        "It asked for {} and was given {}. {whose} {PREVENT_SURPLUS}",
        count(asked, "GPU"),
        run.gpu_count
    ))
}

/// What a running job has done lately.
fn present(run: &Run, now: UnixTime) -> Vec<String> {
    let figures = &run.figures;
    let recent = figures.recent_usage.map(|usage| {
        format!(
            "{:LABEL$}{}  in its last minutes",
            "Recently",
            bar(usage / run.devices() as f64, BAR)
        )
    });
    let since = |label: &str, seconds: Option<f64>| {
        let age = now.seconds_since(figures.updated?);
        let [since, age] = [seconds.filter(|it| *it > 0.0)? + age, age].map(length_of_time);
        Some(format!("{label:LABEL$}since {since} ago, and still so {age} ago"))
    };
    let all =
        [recent, since("Idle", figures.idle_seconds), since("No work", figures.stalled_seconds)];
    all.into_iter().flatten().collect()
}

fn host(run: &Run, width: usize) -> String {
    cut(&one_line(run.host.as_deref().unwrap_or("?")), width)
}

fn run_lines(run: &Run, now: UnixTime) -> Vec<String> {
    let (figures, devices) = (&run.figures, run.devices() as f64);
    let (time, ending) = (length_of_time(run.seconds), ending(run.ending));
    let title = format!("Run {}: {time} from {} UTC, {ending}, on ", run.number, date(run.start));
    let host = host(run, WIDTH.saturating_sub(title.len()));
    let mut lines = vec![title + &host, String::new()];
    let held = (run.held_gpus * 100.0).round() / 100.0;
    let held = match run.nodes {
        1 => count(held, "GPU"),
        nodes => format!("{} on {nodes} nodes", count(held, "GPU")),
    };
    match figures.attribution {
        None if run.ending == Ending::Running => {
            lines.push(format!(
                "It holds {held}, and has no figures yet. They usually come within a minute."
            ));
            return lines;
        }
        None => {
            lines.push(format!("It held {held}, but there are no figures for this run."));
            return lines;
        }
        Some(_) if run.nodes > 1 => {
            lines.push(format!("DEVICE FIGURES of one node only. The job had {held}."));
        }
        Some(Attribution::Device) => {
            let mark =
                "DEVICE FIGURES, or partial ones: they may have others' work, or lack the job's.";
            lines.push(mark.to_owned());
        }
        Some(Attribution::Job) => {}
    }
    if let Some(measured) = figures.measured_seconds.filter(|_| run.figures.is_cut_short) {
        let measured = length_of_time(measured);
        lines.push(format!("CUT SHORT: the figures are from only {measured} of the run."));
    }
    let line = |label: &str, part: Option<f64>, text: &str| match part {
        Some(part) => format!("{label:LABEL$}{}  {text}", bar(part, BAR)),
        None => format!("{label:LABEL$}unknown"),
    };
    let of_all = |usage: Option<f64>| usage.map(|usage| usage / devices);
    let usage = figures.average_usage.unwrap_or_default();
    let share = Some(run.share()).filter(|share| *share < 1.0);
    let used = match share {
        _ if run.nodes > 1 => format!("used {usage:.2} on that node"),
        Some(_) => format!("{} of its share of {held}", percent(Some(usage / run.held_gpus))),
        None => format!("used {usage:.2}, held {held}"),
    };
    lines.push(line("Busy", of_all(figures.average_usage), &used));
    let stalled = figures.stalled_usage.filter(|usage| *usage > 0.0);
    lines.extend(stalled.map(|_| line("Stalled", of_all(stalled), "busy, but doing no work")));
    lines.extend(present(run, now));
    lines.extend(figures.per_device_usage.iter().flat_map(|usages| device_bars(run, usages)));
    lines.push(line("Compute", of_all(figures.compute_usage), "of the multiprocessors"));
    lines.push(line("Tensor", of_all(figures.tensor_usage), "of the tensor cores"));
    lines.push(line("Bandwidth", of_all(figures.bandwidth_usage), "of the memory bandwidth"));
    lines.push(match (figures.memory_mib, figures.memory_total_mib) {
        (Some(peak), Some(total)) => {
            let share = share.map(|share| format!(", share {:.0}", share * total as f64));
            let text = format!("{peak} of {total} MiB{}", share.unwrap_or_default());
            line("Peak memory", Some(peak as f64 / total as f64), &text)
        }
        (Some(peak), None) => format!("{:LABEL$}{peak} MiB", "Peak memory"),
        (None, _) => line("Peak memory", None, ""),
    });
    let energy = figures.energy_kwh.map(|kwh| format!("{} kWh", amount(Some(kwh))));
    lines.push(format!("{:LABEL$}{}", "Energy", energy.as_deref().unwrap_or("unknown")));
    match &figures.timeline_usage {
        Some(parts) => lines.extend(timeline(parts, run)),
        None => lines.push(line("Timeline", None, "")),
    }
    lines
}

fn bar(part: f64, length: usize) -> String {
    let filled = "#".repeat((part.min(1.0) * length as f64).round() as usize);
    format!("[{filled:.<length$}] {:>4}", percent(Some(part)))
}

fn device_bars(run: &Run, usages: &Usages) -> Vec<String> {
    let length = if usages.len() > MOST_LONG_BARS { SHORT_BAR } else { BAR };
    let cell = |(index, usage): (usize, &Option<f64>)| {
        // Several ids can stand for one MIG instance.
        let id = run.gpus.get(index).filter(|_| run.gpus.len() == usages.len());
        let label = id.map_or(format!("GPU {}", index + 1), |id| abbreviate(&one_line(id)));
        let bar = usage.map_or("unknown".to_owned(), |usage| bar(usage, length));
        format!("{:LABEL$}{bar:1$}", cut(&label, LABEL - 1), length + 7)
    };
    let cells: Vec<String> = usages.iter().enumerate().map(cell).collect();
    let columns = if usages.len() > MOST_LONG_BARS { 2 } else { 1 };
    cells.chunks(columns).map(|row| row.join("    ")).collect()
}

/// A column for each part of the run. A full one is all the job's GPUs busy.
fn timeline(parts: &Usages, run: &Run) -> Vec<String> {
    let each = (TIMELINE_WIDTH / parts.len().max(1)).max(1);
    let row = |row: usize| {
        let mark = |usage: &Option<f64>| {
            let Some(usage) = usage else { return if row == 0 { "?" } else { " " } };
            match usage / run.devices() as f64 * TIMELINE_ROWS as f64 - row as f64 {
                0.75.. => "#",
                0.4.. => "=",
                // The least work shows in the lowest row.
                height if height > if row == 0 { 0.0 } else { 0.1 } => ".",
                _ => " ",
            }
        };
        let label = if row == TIMELINE_ROWS - 1 { "Timeline" } else { "" };
        let marks: String = parts.iter().map(|usage| mark(usage).repeat(each)).collect();
        format!(
            "{label:LABEL$}|{marks}| {}",
            percent(Some((row + 1) as f64 / TIMELINE_ROWS as f64))
        )
    };
    let mut lines: Vec<String> = (0..TIMELINE_ROWS).rev().map(row).collect();
    let unknown = if parts.contains(&None) { "  ? is unknown" } else { "" };
    let width = (each * parts.len()).saturating_sub(4);
    lines.push(format!("{:LABEL$}start {:>width$}{unknown}", "", length_of_time(run.seconds)));
    lines
}

fn all_runs(job: &Job) -> Vec<String> {
    let row = |[number, start, time, host, usage, peak, kwh, ending]: [&str; 8]| {
        format!(
            "{number:>3} {start:11} {time:>8} {host:14} {usage:>7} {peak:>8} {kwh:>7}  {ending}"
        )
    };
    let mut lines = vec![row(["RUN", "START", "TIME", "HOST", "USED", "PEAK MiB", "kWh", "END"])];
    let mark = |run: &Run| match run.figures.attribution {
        Some(Attribution::Device) => "D ",
        _ if run.figures.is_cut_short => "C ",
        _ => "",
    };
    for run in &job.runs {
        let usage = or_dash(run.figures.average_usage.map(|usage| format!("{usage:.2}")));
        lines.push(row([
            &run.number.to_string(),
            &date(run.start)[5..],
            &length_of_time(run.seconds),
            &host(run, 14),
            &format!("{}{usage}", mark(run)),
            &or_dash(run.figures.memory_mib),
            &amount(run.figures.energy_kwh),
            &ending(run.ending),
        ]));
    }
    for (letter, meaning) in [("D ", "with device figures"), ("C ", "whose figures are cut short")]
    {
        let is_used = job.runs.iter().any(|run| mark(run) == letter);
        lines.extend(is_used.then(|| format!("{letter}marks a run {meaning}.")));
    }
    let unrecorded = job.unrecorded_seconds.map(length_of_time);
    lines.extend(
        unrecorded
            .map(|time| format!("HTCondor has no record of its other runs, which took {time}.")),
    );
    lines
}
