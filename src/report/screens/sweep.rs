//! The screen of `-report` for a cluster, a DAG or a batch.

use super::summary::surplus;
use super::words::{advice_lines, ending, note_lines, paragraph};
use crate::model::one_line;
use crate::render::text::*;
use crate::report::survey::{Survey, SweepResult};
use crate::report::sweep::Row;
use std::collections::{BTreeMap, BTreeSet};

const NAME: usize = 22;
/// However low the window is.
const FEWEST_ROWS: usize = 3;

/// `height` is that of the terminal, if there is one.
pub fn lines(survey: &Survey, sweep: &SweepResult, height: Option<usize>) -> Vec<String> {
    let (SweepResult { title, rows, advice }, total) = (sweep, &survey.summary.total);
    if rows.is_empty() {
        let head =
            paragraph(&format!("{title}: no job was found that held a GPU, or waits for one."), "");
        return [head, note_lines(survey, Vec::new())].concat();
    }
    let owners = BTreeSet::from_iter(rows.iter().map(|row| &row.owner));
    let whose = if owners.len() > 1 { count(owners.len(), "user") } else { rows[0].owner.clone() };
    let mut head = paragraph(&format!("{title} of {whose}: {}", endings(rows)), "");
    let [held, used] = [Some(total.gpu_hours_held), total.gpu_hours_used].map(amount);
    let unknown = Some(total.gpu_hours_without_figures).filter(|hours| *hours > 0.0);
    let unknown = unknown.map(|hours| format!(", {} without figures", amount(Some(hours))));
    head.extend([
        format!("GPU hours: {held} held, {used} used{}", unknown.unwrap_or_default()),
        String::new(),
    ]);

    let mut foot = Vec::from_iter(
        advice.iter().flat_map(|it| [vec![String::new()], advice_lines(it)].concat()),
    );
    foot.extend(note_lines(survey, Vec::from_iter(surplus(total))));

    // The heading, the line on the rest and the shell's prompt take three more.
    let room = height.map_or(usize::MAX, |it| it.saturating_sub(head.len() + foot.len() + 3));
    let shown = &rows[..rows.len().min(room.max(FEWEST_ROWS))];
    let mut table = table(shown, owners.len() > 1, survey.schedds.len() > 1);
    let more = rows.len() - shown.len();
    table.extend((more > 0).then(|| format!("... and {more} more. A pipe gets them all.")));
    [head, table, foot].concat()
}

fn state(row: &Row) -> String {
    match (row.ending.map(ending), row.status) {
        (Some(ending), Some("held")) if ending != "held" => format!("{ending}, held"),
        (Some(ending), _) => ending,
        (None, Some("idle") | None) => "not run".to_owned(),
        (None, Some(status)) => format!("not run, {status}"),
    }
}

/// Such as `30 jobs (exit code 0: 28; held: 2)`, with the most frequent first.
fn endings(rows: &[Row]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    rows.iter().for_each(|row| *counts.entry(state(row)).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{state}: {count}")));
    format!("{} ({})", count(rows.len(), "job"), counts.join("; "))
}

fn table(rows: &[Row], has_owners: bool, has_schedds: bool) -> Vec<String> {
    let has_nodes = rows.iter().any(|row| row.dag_node.is_some());
    let shown_if =
        |is_shown, text: &str| if is_shown { cut(&one_line(text), NAME) } else { String::new() };
    let cells = |[job, schedd, owner, node, runs, time, busy, peak, end]: [&str; 9]| {
        let [schedd, owner, node] = [(has_schedds, schedd), (has_owners, owner), (has_nodes, node)]
            .map(|(is_shown, text)| shown_if(is_shown, text));
        [job, &schedd, &owner, &node, runs, time, busy, peak, end].map(String::from)
    };
    let heading =
        cells(["JOB", "SCHEDD", "OWNER", "NODE", "RUNS", "TIME", "BUSY", "PEAK MiB", "END"]);
    let line = |row: &Row| {
        cells([
            &row.job_id,
            row.schedd.as_deref().unwrap_or("-"),
            &row.owner,
            row.dag_node.as_deref().unwrap_or("-"),
            &row.runs.to_string(),
            &or_dash(row.ending.map(|_| length_of_time(row.seconds))),
            &percent(row.busy),
            &or_dash(row.memory_mib),
            &state(row),
        ])
    };
    columns(b"<<<<>>>><", &Vec::from_iter([heading].into_iter().chain(rows.iter().map(line))))
}
