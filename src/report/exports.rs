//! A survey as JSON and as CSV, which have the same names.

use super::hours::Hours;
use super::summary::key_name;
use super::survey::Survey;
use super::sweep::Row;
use crate::cli::By;
use crate::render::{csv, json};
use serde_json::{Value, json};

fn row(key_name: &str, (key, hours): &(Option<String>, Hours)) -> Value {
    let mut row = json!(hours);
    row[key_name] = json!(key);
    row
}

pub fn as_json(survey: &Survey) -> String {
    let Survey { summary, sweep, gaps, notes, unknown_subject, .. } = survey;
    let mut all = json!({
        "since": summary.period.since,
        "until": summary.period.until,
        "schedds": Some(&survey.schedds).filter(|names| !names.is_empty()),
        "complete": gaps.is_empty(),
        "total": summary.total,
        "worst_jobs": summary.worst_jobs,
        "jobs": sweep.as_ref().map(|sweep| &sweep.rows),
        "advice": sweep.as_ref().map(|sweep| sweep.advice.as_slice()),
        "notes": Vec::from_iter(unknown_subject.iter().chain(gaps).chain(notes)),
    });
    let name = key_name(summary.by);
    let field = if summary.by == By::User { "owner" } else { name };
    all[format!("{name}s")] = summary.rows.iter().map(|it| row(field, it)).collect();
    json::line(&all)
}

/// Each row has its period, so that the files of many periods can be joined.
pub fn as_csv(Survey { summary, sweep, .. }: &Survey) -> String {
    if let Some(sweep) = sweep {
        return csv::table(&Row::NAMES, &sweep.rows);
    }
    let (name, period) = (key_name(summary.by), summary.period);
    let dated = |it| {
        let mut row = row(name, it);
        (row["since"], row["until"]) =
            (json!(period.since.whole_seconds()), json!(period.until.whole_seconds()));
        row
    };
    let names = [&[name][..], &Hours::NAMES, &["since", "until"]].concat();
    csv::table(&names, summary.rows.iter().map(dated))
}
