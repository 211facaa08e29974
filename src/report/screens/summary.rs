//! The screen of `-report` for many jobs.

use crate::model::one_line;
use crate::render::text::{WIDTH, amount, cut, date, wrap};
use crate::report::summary::{Hours, Summary};

const NAME: usize = 25;

pub fn lines(summary: &Summary) -> Vec<String> {
    let Summary { total, users, worst_jobs, .. } = summary;
    let mut lines =
        vec![format!("GPU hours from {} to {} UTC", date(summary.since), date(summary.until))];
    let mut notes = Vec::new();
    if users.is_empty() {
        lines.push("No job held a GPU.".to_owned());
    } else {
        lines.extend([String::new(), heading("USER")]);
        lines.extend(users.iter().map(|user| row(&user.owner, &user.hours)));
        lines.extend((users.len() > 1).then(|| row("(all users)", total)));
    }
    if !worst_jobs.is_empty() {
        lines.extend([String::new(), heading("WORST JOBS")]);
        lines.extend(worst_jobs.iter().map(|job| {
            row(&format!("{} {}", job.job_id.as_deref().unwrap_or_default(), job.owner), &job.hours)
        }));
    }
    let hours = |hours: f64| {
        format!("{} of the {} GPU hours", amount(Some(hours)), amount(Some(total.gpu_hours_held)))
    };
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
    notes.extend(summary.notes.iter().cloned());
    lines.extend((!notes.is_empty()).then(String::new));
    lines.extend(notes.iter().flat_map(|note| wrap(&one_line(note), "", WIDTH)));
    lines
}

fn heading(name: &str) -> String {
    cells(name, ["RUNS", "HELD", "USED", "WASTED", "NO FIGURES", "kWh"].map(String::from))
}

fn row(name: &str, hours: &Hours) -> String {
    let figures = [
        hours.runs.to_string(),
        amount(Some(hours.gpu_hours_held)),
        amount(hours.gpu_hours_used),
        amount(hours.gpu_hours_wasted),
        amount(Some(hours.gpu_hours_without_figures)),
        amount(hours.energy_kwh),
    ];
    cells(name, figures)
}

fn cells(name: &str, [runs, held, used, wasted, unknown, kwh]: [String; 6]) -> String {
    let name = cut(&one_line(name), NAME);
    cut(
        &format!("{name:NAME$} {runs:>7} {held:>8} {used:>8} {wasted:>8} {unknown:>10} {kwh:>8}"),
        WIDTH,
    )
}
