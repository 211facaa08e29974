//! GPU hours by user, group, project or model, and the jobs that wasted most.
//!
//! Runs pass through one at a time. Only the rows, the worst jobs, and the jobs whose earlier runs
//! are still to come are kept.

#[cfg(test)]
mod tests;

use super::hours::{Hours, Period};
use super::run::{Earlier, JobId, Run, Stretch, id_text};
use crate::cli::By;
use crate::model::UnixTime;
use serde::Serialize;
use std::cmp::Ordering;
use std::collections::BTreeMap;

/// So many of the jobs that waste most are named.
const WORST_JOBS: usize = 10;

/// The serialized field names are the JSON output.
#[derive(Debug, Serialize)]
pub struct WorstJob {
    pub job_id: String,
    /// `None` for the local one.
    pub schedd: Option<String>,
    pub owner: String,
    #[serde(flatten)]
    pub hours: Hours,
}

#[derive(Debug)]
pub struct Summary {
    pub period: Period,
    pub by: By,
    pub total: Hours,
    /// A row has no key if its runs have no group, no project or no known model. Both lists have
    /// the most wasteful first.
    pub rows: Vec<(Option<String>, Hours)>,
    pub worst_jobs: Vec<WorstJob>,
}

/// What the rows' key is called.
pub fn key_name(by: By) -> &'static str {
    match by {
        By::User => "user",
        By::Group => "group",
        By::Project => "project",
        By::Model => "model",
    }
}

fn most_wasteful_first(a: &Hours, b: &Hours) -> Ordering {
    let key = |hours: &Hours| (hours.gpu_hours_wasted, hours.gpu_hours_held);
    key(b).partial_cmp(&key(a)).unwrap_or(Ordering::Equal)
}

/// A job's hours so far, and what its oldest run so far says of those before it.
struct OpenJob {
    owner: String,
    hours: Hours,
    key: Option<String>,
    earlier: Option<Earlier>,
    number: u32,
    gpus: f64,
}

pub struct Tally {
    period: Period,
    by: By,
    rows: BTreeMap<Option<String>, Hours>,
    /// HTCondor ignores the case of a group's name, so each keeps the spelling that came first.
    groups: BTreeMap<String, String>,
    worst: Vec<WorstJob>,
    /// The schedd whose runs are being added, and its jobs whose earlier runs are still to come.
    schedd: Option<String>,
    open: BTreeMap<JobId, OpenJob>,
}

impl Tally {
    pub fn new(period: Period, by: By) -> Self {
        let (rows, groups, worst, schedd, open) = Default::default();
        Self { period, by, rows, groups, worst, schedd, open }
    }

    /// Each schedd has its own ids, so this closes the jobs of the last one.
    pub fn turn_to(&mut self, schedd: Option<&str>) {
        for (id, job) in std::mem::take(&mut self.open) {
            self.close(id, job);
        }
        self.schedd = schedd.map(str::to_owned);
    }

    /// Each job's runs must come newest first. `is_last_recorded` says that no earlier one will.
    pub fn add(&mut self, run: Run, is_last_recorded: bool) {
        let mut hours = Hours::default();
        if let Some(mut later) = self.open.remove(&run.job) {
            self.add_unrecorded(&mut later, Some(&run));
            hours = later.hours;
        }
        let key = match self.by {
            By::User => Some(run.owner.clone()),
            By::Group => run
                .group
                .clone()
                .map(|name| self.groups.entry(name.to_lowercase()).or_insert(name).clone()),
            By::Project => run.project.clone(),
            By::Model => run.model.clone(),
        };
        if self.period.touches(run.stretch()) {
            self.count(key.clone(), &Hours::of(&run, &self.period), &mut hours);
        }
        // Nothing tells where an earlier run was.
        let (key, gpus) = (key.filter(|_| self.by != By::Model), run.owed_gpus());
        let Run { job: id, owner, earlier, number, start, .. } = run;
        let job = OpenJob { owner, hours, key, earlier, number, gpus };
        match earlier.is_some() && start >= self.period.since && !is_last_recorded {
            true => _ = self.open.insert(id, job),
            false => self.close(id, job),
        }
    }

    fn count(&mut self, key: Option<String>, hours: &Hours, of_job: &mut Hours) {
        self.rows.entry(key).or_default().add(hours);
        of_job.add(hours);
    }

    /// The runs since the one `before`, or all earlier ones, have no record of their own, as when a
    /// shadow is killed. They count as hours without figures.
    ///
    /// Only the last of them has dates. The others are put as early as they can have been, so that
    /// they add nothing if their records are merely too old to have been read.
    fn add_unrecorded(&mut self, job: &mut OpenJob, before: Option<&Run>) {
        let is_unrecorded = |it: &Earlier| before.is_none_or(|run| it.last.start > run.start);
        let Some(earlier) = job.earlier.filter(is_unrecorded) else { return };
        let (recorded, runs) =
            before.map_or((0.0, 0), |run| (run.seconds_with_earlier(), run.number));
        let lost = (earlier.seconds - recorded).max(0.0);
        let last = Stretch { seconds: earlier.last.seconds.min(lost), ..earlier.last };
        let start = UnixTime::from_seconds(earlier.first_start.seconds() + recorded);
        let others = Stretch { start, seconds: lost - last.seconds };
        for (stretch, runs) in [(last, 1), (others, job.number.saturating_sub(runs + 2))] {
            if lost > 0.0 && (runs > 0 || stretch.seconds > 0.0) && self.period.touches(stretch) {
                let hours = Hours::unknown(stretch, runs, job.gpus, &self.period);
                self.count(job.key.clone(), &hours, &mut job.hours);
            }
        }
    }

    fn close(&mut self, id: JobId, mut job: OpenJob) {
        self.add_unrecorded(&mut job, None);
        let OpenJob { owner, hours, .. } = job;
        let place = self.worst.partition_point(|it| most_wasteful_first(&it.hours, &hours).is_le());
        if hours.gpu_hours_wasted > Some(0.0) && place < WORST_JOBS {
            let (job_id, schedd) = (id_text(id), self.schedd.clone());
            self.worst.insert(place, WorstJob { job_id, schedd, owner, hours });
            self.worst.truncate(WORST_JOBS);
        }
    }

    pub fn finish(mut self) -> Summary {
        self.turn_to(None);
        let (mut total, mut rows) = (Hours::default(), Vec::from_iter(self.rows));
        rows.iter().for_each(|(_, hours)| total.add(hours));
        rows.sort_by(|a, b| most_wasteful_first(&a.1, &b.1));
        Summary { period: self.period, by: self.by, total, rows, worst_jobs: self.worst }
    }
}
