//! The screen of `-report` for many jobs.

use super::words::{PREVENT_SURPLUS, note_lines};
use crate::cli::By;
use crate::model::one_line;
use crate::render::text::{WIDTH, amount, cut, date};
use crate::report::hours::Hours;
use crate::report::summary::{Summary, key_name};
use crate::report::survey::Survey;

const NAME: usize = 25;

pub fn lines(survey: &Survey) -> Vec<String> {
    let Summary { period, by, total, rows, worst_jobs } = &survey.summary;
    let mut lines =
        vec![format!("GPU hours from {} to {} UTC", date(period.since), date(period.until))];
    if rows.is_empty() {
        let found = if survey.gaps.is_empty() { "" } else { " that was found" };
        lines.push(format!("No job{found} held a GPU."));
    } else {
        let (name, none) = (key_name(*by), if *by == By::Model { "(unknown)" } else { "(none)" });
        lines.extend([String::new(), heading(&name.to_uppercase())]);
        lines.extend(
            rows.iter().flat_map(|(key, hours)| row(key.as_deref().unwrap_or(none), hours)),
        );
        lines.extend(
            (rows.len() > 1).then(|| row(&format!("(all {name}s)"), total)).into_iter().flatten(),
        );
    }
    if !worst_jobs.is_empty() {
        lines.extend([String::new(), heading("WORST JOBS")]);
        lines.extend(worst_jobs.iter().flat_map(|job| {
            let schedd = job.schedd.as_ref().filter(|_| survey.schedds.len() > 1);
            let schedd = schedd.map(|name| format!(" on {name}")).unwrap_or_default();
            row(&format!("{} {}{schedd}", job.job_id, job.owner), &job.hours)
        }));
    }
    lines.extend(note_lines(survey, notes_on(total)));
    lines
}

fn notes_on(total: &Hours) -> Vec<String> {
    let mut notes = Vec::new();
    let hours = |hours: f64| {
        format!("{} of the {} GPU hours", amount(Some(hours)), amount(Some(total.gpu_hours_held)))
    };
    if let Some(stalled) = total.gpu_hours_stalled.filter(|hours| *hours > 0.0) {
        let hours = hours(stalled);
        notes.push(format!(
            "In {hours} jobs were stalled: busy, but doing no work. They are in WASTED."
        ));
    }
    if total.gpu_hours_without_figures > 0.0 {
        let hours = hours(total.gpu_hours_without_figures);
        notes.push(format!("{hours} had no figures, or only device figures. They are in none of USED, WASTED and kWh."));
    }
    if total.gpu_hours_without_energy > total.gpu_hours_without_figures * (1.0 + 1e-9) {
        notes.push(format!("kWh leaves out {}.", hours(total.gpu_hours_without_energy)));
    }
    let parts = [total.gpu_hours_used, total.gpu_hours_wasted].into_iter().flatten().sum::<f64>();
    if parts + total.gpu_hours_without_figures > total.gpu_hours_held * 1.001 {
        notes.push("The columns exceed HELD, as some jobs used more than their share.".to_owned());
    }
    if total.gpu_hours_assumed_whole > 0.0 {
        let hours = hours(total.gpu_hours_assumed_whole);
        notes.push(format!(
            "{hours} count as whole GPUs, as their nodes did not tell of any shares."
        ));
    }
    notes.extend(surplus(total));
    notes
}

pub fn surplus(total: &Hours) -> Option<String> {
    let hours = amount(Some(Some(total.gpu_hours_surplus).filter(|hours| *hours > 0.0)?));
    Some(format!(
        "Another {hours} GPU hours are the pool's surplus: jobs were given GPUs that they had not \
        asked for. {PREVENT_SURPLUS}"
    ))
}

fn heading(name: &str) -> String {
    cells(name, ["RUNS", "HELD", "USED", "WASTED", "NO FIGURES", "kWh"].map(String::from))
}

/// A long name has a line to itself, since many differ only at their end.
fn row(name: &str, hours: &Hours) -> Vec<String> {
    let figures = [
        hours.runs.to_string(),
        amount(Some(hours.gpu_hours_held)),
        amount(hours.gpu_hours_used),
        amount(hours.gpu_hours_wasted),
        amount(Some(hours.gpu_hours_without_figures)),
        amount(hours.energy_kwh),
    ];
    match one_line(name) {
        name if name.len() > NAME => vec![cut(&name, WIDTH), cells("", figures)],
        name => vec![cells(&name, figures)],
    }
}

fn cells(name: &str, [runs, held, used, wasted, unknown, kwh]: [String; 6]) -> String {
    cut(
        &format!("{name:NAME$} {runs:>7} {held:>8} {used:>8} {wasted:>8} {unknown:>10} {kwh:>8}"),
        WIDTH,
    )
}
