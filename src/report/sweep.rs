//! The jobs of a cluster, a DAG or a batch: a row for each, and advice for them all.

use super::advice::{self, Advice, LOW_USAGE};
use super::history::Member;
use super::hours::{Hours, Period};
use super::run::{Ending, JobId, Run, id_text};
use crate::model::sum_known;
use crate::render::text::percent;
use serde::Serialize;
use std::collections::BTreeMap;

/// One job, over all its runs. The serialized field names are the JSON output.
#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub job_id: String,
    /// `None` for the local one.
    pub schedd: Option<String>,
    pub owner: String,
    pub dag_node: Option<String>,
    /// `None` if only its runs' own records are left.
    pub status: Option<&'static str>,
    /// That of its last run. `None` if it has not run.
    #[serde(flatten)]
    pub ending: Option<Ending>,
    pub runs: u32,
    pub seconds: f64,
    /// The part of what it held that it used, and its peak. Both are by its own figures only.
    pub busy: Option<f64>,
    pub memory_mib: Option<u64>,
    /// The GPU hours that `busy` is a part of.
    #[serde(skip)]
    measured_hours: f64,
    /// Any other run may have had a higher one.
    #[serde(skip)]
    runs_with_peak: u32,
    /// Whether its last run is long enough to say how busy it is, and the kind of advice on that run.
    #[serde(skip)]
    is_under_way: bool,
    #[serde(skip)]
    advice: Vec<&'static str>,
    #[serde(skip)]
    awaits_a_gpu: bool,
}

impl Row {
    pub const NAMES: [&str; 12] = [
        "job_id",
        "schedd",
        "owner",
        "dag_node",
        "status",
        "ending",
        "exit_code",
        "signal",
        "runs",
        "seconds",
        "busy",
        "memory_mib",
    ];

    fn never_opened_a_gpu(&self) -> bool {
        self.memory_mib == Some(0) && self.runs_with_peak >= self.runs && self.is_under_way
    }
}

#[derive(Default)]
pub struct Sweep {
    jobs: BTreeMap<(Option<String>, JobId), Row>,
    /// The run with the highest peak.
    fullest: Option<Run>,
}

impl Sweep {
    fn row(&mut self, schedd: Option<&str>, id: JobId, owner: &str) -> &mut Row {
        let schedd = schedd.map(str::to_owned);
        self.jobs.entry((schedd.clone(), id)).or_insert_with(|| Row {
            job_id: id_text(id),
            schedd,
            owner: owner.to_owned(),
            ..Row::default()
        })
    }

    pub fn add_member(&mut self, schedd: Option<&str>, member: Member) {
        let row = self.row(schedd, member.id, &member.owner);
        (row.status, row.dag_node) = (Some(member.status), member.dag_node);
        row.awaits_a_gpu = member.awaits_a_gpu;
    }

    /// Each job's runs must come newest first.
    pub fn add_run(&mut self, schedd: Option<&str>, run: &Run, period: &Period) {
        if !period.touches(run.stretch()) || run.owed_count() == 0 {
            return;
        }
        let peak = run.own_figures().and_then(|figures| figures.memory_mib);
        if peak > self.fullest.as_ref().and_then(|it| it.figures.memory_mib) {
            self.fullest = Some(run.clone());
        }
        let row = self.row(schedd, run.job, &run.owner);
        if row.ending.is_none() {
            // A run's own record does not say why it was evicted.
            row.ending = Some(match (run.ending, row.status) {
                (Ending::Evicted, Some("held")) => Ending::Held,
                (Ending::Evicted, Some("removed")) => Ending::Removed,
                (ending, _) => ending,
            });
            (row.runs, row.seconds) = (run.number, run.seconds_with_earlier());
            row.is_under_way = advice::is_under_way(run) && !run.figures.is_cut_short;
            row.advice =
                advice::for_job(std::slice::from_ref(run)).iter().map(|it| it.kind).collect();
        }
        let hours = Hours::of(run, period);
        let used =
            sum_known([row.busy.map(|busy| busy * row.measured_hours), hours.gpu_hours_used]);
        row.measured_hours += hours.gpu_hours_held - hours.gpu_hours_without_figures;
        row.busy = used.filter(|_| row.measured_hours > 0.0).map(|used| used / row.measured_hours);
        row.memory_mib = row.memory_mib.max(peak);
        row.runs_with_peak += u32::from(peak.is_some() && !run.figures.is_cut_short);
    }

    /// The jobs that have held a GPU or wait for one, the least busy first.
    pub fn finish(self) -> (Vec<Row>, Option<Advice>) {
        let has_a_gpu = |row: &Row| row.ending.is_some() || row.awaits_a_gpu;
        let mut rows = Vec::from_iter(self.jobs.into_values().filter(has_a_gpu));
        rows.sort_by(|a, b| {
            let busy = |row: &Row| row.busy.unwrap_or(f64::MAX);
            busy(a).total_cmp(&busy(b)).then(b.seconds.total_cmp(&a.seconds))
        });
        let memory = self.fullest.and_then(|run| memory_for_all(&rows, &run));
        let text = Vec::from_iter(findings(&rows).into_iter().chain(memory)).join(" ");
        (rows, (!text.is_empty()).then_some(Advice { kind: "sweep", text }))
    }
}

/// Such as "2 of 30 never opened a GPU, and 6 were under 30%."
fn findings(rows: &[Row]) -> Option<String> {
    let count = |is_so: &dyn Fn(&Row) -> bool| rows.iter().filter(|row| is_so(row)).count();
    let is_low = |row: &Row| row.is_under_way && row.busy.is_some_and(|busy| busy < LOW_USAGE);
    let is_stalled = |row: &Row| row.advice.contains(&"stalled");
    let low = count(&|row| is_low(row) && !row.never_opened_a_gpu() && !is_stalled(row));
    let under =
        format!("{} under {}", if low == 1 { "was" } else { "were" }, percent(Some(LOW_USAGE)));
    let found = [
        (count(&Row::never_opened_a_gpu), "never opened a GPU"),
        (count(&is_stalled), "probably got stuck"),
        (low, &*under),
        (count(&|row| row.advice.contains(&"fewer-gpus")), "left some GPUs idle"),
        (count(&|row| row.advice.contains(&"memory-full")), "failed with GPU memory nearly full"),
    ];
    let mut of_all = Some(format!(" of {}", count(&|row| row.ending.is_some())));
    let clause = |(count, what): &(usize, &str)| {
        format!("{count}{} {what}", of_all.take().unwrap_or_default())
    };
    let clauses = Vec::from_iter(found.iter().filter(|(count, _)| *count > 0).map(clause));
    Some(match &clauses[..] {
        [] => return None,
        [only] => format!("{only}."),
        [first @ .., last] => format!("{}, and {last}.", first.join(", ")),
    })
}

/// A job that has not completed may have its peak still to come.
fn memory_for_all(rows: &[Row], fullest: &Run) -> Option<String> {
    let peak = fullest.figures.memory_mib.filter(|peak| *peak > 0)?;
    let enough = advice::memory_to_ask_for(fullest, peak)?;
    let is_done = |row: &&Row| {
        row.ending == Some(Ending::Exited { exit_code: 0 }) && row.runs_with_peak >= row.runs
    };
    rows.iter().filter(is_done).find(|row| row.memory_mib > Some(0))?;
    let whom = match rows.iter().filter(is_done).count() {
        done if done == rows.len() => "all".to_owned(),
        done => format!("the {done} that completed with figures"),
    };
    Some(format!("gpus_minimum_memory = {enough} would do for {whom}."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attribution, UnixTime};
    use crate::report::run::Figures;

    const DONE: Ending = Ending::Exited { exit_code: 0 };

    fn sweep(jobs: &[(Ending, Option<(f64, u64)>)]) -> (Vec<String>, String) {
        sweep_of(3600.0, jobs)
    }

    /// Each job has one run of that length on a GPU of 80 GiB, with this usage and peak of its own.
    fn sweep_of(seconds: f64, jobs: &[(Ending, Option<(f64, u64)>)]) -> (Vec<String>, String) {
        let [since, until] = [0.0, 1e6].map(UnixTime::from_seconds);
        let mut sweep = Sweep::default();
        for (process, &(ending, own)) in (0..).zip(jobs) {
            let figures = Figures {
                attribution: Some(own.map_or(Attribution::Device, |_| Attribution::Job)),
                average_usage: Some(own.map_or(0.0, |it| it.0)),
                memory_mib: Some(own.map_or(70_000, |it| it.1)),
                memory_total_mib: Some(81_920),
                ..Figures::default()
            };
            let (job, gpu_count, nodes, held_gpus) = ((7, process), 1, 1, 1.0);
            let run = Run {
                number: 1,
                job,
                seconds,
                ending,
                gpu_count,
                nodes,
                held_gpus,
                figures,
                ..Run::default()
            };
            sweep.add_run(None, &run, &Period { since, until, is_open: true });
        }
        let (rows, advice) = sweep.finish();
        (
            rows.into_iter().map(|row| row.job_id).collect(),
            advice.map(|it| it.text).unwrap_or_default(),
        )
    }

    #[test]
    fn the_least_busy_come_first_and_the_advice_is_for_them_all() {
        let kinds = [((0.9, 9000), 22), ((0.2, 5000), 6), ((0.0, 0), 2)];
        let jobs =
            Vec::from_iter(kinds.iter().flat_map(|(own, count)| vec![(DONE, Some(*own)); *count]));
        let (ids, advice) = sweep(&jobs);
        assert_eq!([&ids[0], &ids[2], &ids[8]], ["7.28", "7.22", "7.0"]);
        let expected = "2 of 30 never opened a GPU, and 6 were under 30%. \
            gpus_minimum_memory = 11GB would do for all.";
        assert_eq!(advice, expected);
    }

    #[test]
    fn the_advice_claims_nothing_of_jobs_whose_figures_are_not_known_or_not_final() {
        let good = (DONE, Some((0.9, 9000)));
        for other in [(DONE, None), (Ending::Running, Some((0.9, 100))), (Ending::Evicted, good.1)]
        {
            let (ids, advice) = sweep(&[other, good]);
            assert!(
                advice.ends_with("11GB would do for the 1 that completed with figures."),
                "{advice}"
            );
            assert!(advice.starts_with("gpus_minimum_memory"), "{advice}");
            assert_eq!(ids[0] == "7.1", other.1.is_none());
        }
        let failed = (Ending::Exited { exit_code: 1 }, Some((0.9, 81_000)));
        assert_eq!(sweep(&[good, failed]).1, "1 of 2 failed with GPU memory nearly full.");
        assert_eq!(sweep(&[(DONE, Some((0.9, 70_000)))]).1, "");
        assert_eq!(sweep_of(2.0, &[(DONE, Some((0.0, 0)))]).1, "");
    }
}
