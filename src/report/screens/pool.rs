//! The screen of `-pool`. Names are never cut, since admins paste them.

use super::words::paragraph;
use crate::model::one_line;
use crate::render::text::{columns, count, length_of_time, or_dash};
use crate::report::pool::{IdleJob, Node, Pool};
use std::time::Duration;

pub fn lines(pool: &Pool) -> Vec<String> {
    let sum = |figure: fn(&Node) -> Option<usize>| {
        or_dash(pool.nodes.iter().filter_map(figure).reduce(|a, b| a + b))
    };
    let summary = format!(
        "{}, {} in trouble. GPUs: {}, held {}, idle {}, sick {}, offline {}.",
        count(pool.nodes.len(), "GPU node"),
        pool.nodes.iter().filter(|node| node.in_trouble).count(),
        sum(|node| Some(node.gpus)),
        sum(|node| Some(node.held)),
        sum(|node| node.idle),
        sum(|node| node.sick),
        sum(|node| Some(node.offline)),
    );
    let mut parts = vec![paragraph(&summary, ""), nodes(&pool.nodes)];
    if !pool.sick_gpus.is_empty() {
        let mut rows = vec![(["SICK GPU", "NODE", "STATE"].map(String::from), None)];
        rows.extend(pool.sick_gpus.iter().map(|gpu| {
            let state =
                format!("{}{}", gpu.state.name(), if gpu.offline { ", offline" } else { "" });
            ([one_line(&gpu.id), one_line(&gpu.node), state], gpu.reason.as_deref())
        }));
        parts.push(with_reasons(b"<<<", rows));
    }
    for (what, list) in [("STALLED", &pool.stalled_jobs), ("IDLE", &pool.idle_jobs)] {
        parts.extend((!list.is_empty()).then(|| jobs(what, list)));
    }
    parts.join(&String::new())
}

pub fn only_idle_jobs(pool: &Pool, least: Duration) -> Vec<String> {
    match pool.idle_jobs.is_empty() {
        true => vec![format!(
            "No job is known to have been idle for {}.",
            length_of_time(least.as_secs_f64())
        )],
        false => jobs("IDLE", &pool.idle_jobs),
    }
}

fn nodes(nodes: &[Node]) -> Vec<String> {
    let heading = ["", "NODE", "MONITOR", "STATUS", "GPUS", "HELD", "IDLE", "SICK", "OFFLINE"];
    let mut rows = vec![(heading.map(String::from), None)];
    rows.extend(nodes.iter().map(|node| {
        let monitor = match (&node.monitor_version, &node.status) {
            (_, None) => "none",
            (None, Some(_)) => "earlier",
            (Some(version), Some(_)) => version,
        };
        let cells = [
            if node.in_trouble { "!" } else { "" }.to_owned(),
            one_line(&node.name),
            one_line(monitor),
            or_dash(node.status.as_deref().map(one_line)),
            node.gpus.to_string(),
            node.held.to_string(),
            or_dash(node.idle),
            or_dash(node.sick),
            node.offline.to_string(),
        ];
        (cells, node.other_reason.as_deref().filter(|_| node.in_trouble))
    }));
    with_reasons(b"<<<<>>>>>", rows)
}

/// Each reason stands below its row.
fn with_reasons<const N: usize>(
    aligns: &[u8; N],
    rows: Vec<([String; N], Option<&str>)>,
) -> Vec<String> {
    let (cells, reasons): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let with_reason = |(line, reason): (String, Option<&str>)| {
        [vec![line], reason.map(|it| paragraph(it, "     ")).unwrap_or_default()].concat()
    };
    columns(aligns, &cells).into_iter().zip(reasons).flat_map(with_reason).collect()
}

fn jobs(what: &str, jobs: &[IdleJob]) -> Vec<String> {
    let heading = [&format!("{what} JOB"), "OWNER", "SLOT", &format!("{what} FOR"), "AS OF"];
    let mut rows = vec![heading.map(String::from)];
    rows.extend(jobs.iter().map(|job| {
        [
            one_line(&job.job_id),
            or_dash(job.owner.as_deref().map(one_line)),
            one_line(&job.slot),
            length_of_time(job.seconds()),
            format!("{} ago", length_of_time(job.age_seconds)),
        ]
    }));
    columns(b"<<<>>", &rows)
}
