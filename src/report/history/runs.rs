//! Every run of a period.
//!
//! The epoch history has a record of every run. Where it is off, or does not reach back far enough,
//! the job history and the queue still have each job's last run, and the length of the others.

use super::job_ad::{HAS_FIGURES, Source, job_attributes, jobs, slot_attributes, take_from_slot};
use super::schedd::{NO_EPOCHS, Schedd};
use super::scope::Scope;
use crate::model::UnixTime;
use crate::report::listing;
use crate::report::run::{Ending, JobId, Run};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const GPU_JOBS: &str = "(GPUsProvisioned ?: RequestGPUs) > 0";
/// A run that ends in a hold can have two records, with those of at most so many others between.
const RECENT_RUNS: usize = 1000;
/// Records are read from this many seconds before the period. Their order can be that far off, and
/// so can the end of a run as the record of the next one has it.
const READ_BEFORE: i64 = 600;

/// How far the runs that were found are all that there were.
#[derive(Default)]
pub struct Coverage {
    /// Why the jobs in the queue are left out.
    pub queue_fault: Option<String>,
    /// When the records begin, if that is after the period does. If there are none, it is now.
    pub late_begin: Option<UnixTime>,
    /// Why some hours have no figures.
    pub notes: Vec<String>,
}

/// The last runs that were read from the epoch history.
#[derive(Default)]
struct Recent {
    keys: BTreeSet<(JobId, i64)>,
    order: VecDeque<(JobId, i64)>,
}

impl Recent {
    fn is_new(&mut self, run: &Run) -> bool {
        if self.order.len() > RECENT_RUNS {
            self.order.pop_front().map(|oldest| self.keys.remove(&oldest));
        }
        let is_new = self.keys.insert(run.key());
        self.order.extend(is_new.then(|| run.key()));
        is_new
    }
}

/// Passes on every run that ended after `since`, and some others. Each job's come newest first, and
/// with whether it is certain that no earlier one follows.
pub fn each_run(
    (schedd, scope): (&Schedd, Scope),
    since: UnixTime,
    now: UnixTime,
    mut take: impl FnMut(Run, bool),
) -> Result<Coverage> {
    let (constraint, names) = (format!("{GPU_JOBS} && {}", scope.constraint()), job_attributes());
    let mut coverage = Coverage::default();

    // The queue comes first, so that a run that ends meanwhile is seen twice and not missed.
    let (mut running, mut waiting) = (BTreeMap::new(), BTreeMap::new());
    let has_run = format!("{constraint} && JobCurrentStartDate > 0");
    let sort = jobs(Source::Queue { now }, |ad| match ad.run {
        Some(run) if run.ending == Ending::Running => {
            _ = running.insert((ad.global_id, ad.id), run)
        }
        run => waiting.extend(run.map(|run| (run.job, run))),
    });
    coverage.queue_fault = schedd.queue(&["-constraint", &has_run], &names, sort)?;
    let counted: BTreeSet<(JobId, i64)> = running.values().map(|run| run.key()).collect();
    if let Err(error) = take_from_collector(&mut running) {
        coverage.notes.push(format!("Running jobs have the queue's older figures: {error:#}"));
    }
    running.into_values().for_each(|run| take(run, false));

    let (has_epochs, epochs_begin) = schedd.oldest(&["-epochs"], "EpochWriteDate")?;
    let (mut recent, queued) = (Recent::default(), BTreeSet::from_iter(waiting.keys().copied()));
    if epochs_begin.is_some() {
        let is_too_old = format!("EpochWriteDate < {}", since.whole_seconds() - READ_BEFORE);
        let take_if_new = jobs(Source::Epochs, |ad| {
            let run = ad.run.filter(|run| !counted.contains(&run.key()) && recent.is_new(run));
            let Some(run) = run else { return };
            // The queue has a waiting job's last run even if that has left no record.
            let unrecorded = waiting.remove(&run.job).filter(|last| last.start > run.start);
            unrecorded.into_iter().chain([run]).for_each(|run| take(run, false));
        });
        let arguments = ["-epochs", "-constraint", &constraint, "-since", &is_too_old];
        schedd.history(&arguments, &names, take_if_new)?;
    }
    waiting.into_values().for_each(|run| take(run, true));
    if epochs_begin.is_some_and(|begin| begin <= since) {
        return Ok(coverage);
    }

    // The oldest records were read last, so those on the border are among the recent ones.
    let mut take_if_older = |run: Run| {
        let is_older = epochs_begin.is_none_or(|begin| run.stretch().end() <= begin);
        if is_older && !counted.contains(&run.key()) && !recent.keys.contains(&run.key()) {
            take(run, true);
        }
    };
    let mut constraint =
        format!("{constraint} && EnteredCurrentStatus >= {}", since.whole_seconds() - READ_BEFORE);
    constraint.extend(
        epochs_begin.map(|begin| format!(" && JobCurrentStartDate <= {}", begin.whole_seconds())),
    );
    let take_if_left = jobs(Source::History, |ad| {
        ad.run.filter(|run| !queued.contains(&run.job)).into_iter().for_each(&mut take_if_older);
    });
    schedd.history(&["-constraint", &constraint], &names, take_if_left)?;
    let (has_history, history_begins) = schedd.oldest(&[], "EnteredCurrentStatus")?;
    match (has_epochs, has_history) {
        (false, false) => bail!(
            "the history is switched off: set HISTORY, or JOB_EPOCH_HISTORY, on the access point"
        ),
        (false, true) => {
            coverage.notes.push(format!("Only each job's last run has figures. {NO_EPOCHS}"));
        }
        (true, _) => {}
    }
    let begins = [epochs_begin, history_begins].into_iter().flatten();
    coverage.late_begin =
        Some(begins.fold(now, |a, b| if a < b { a } else { b })).filter(|it| *it > since);
    Ok(coverage)
}

/// One query has all the slots.
fn take_from_collector(running: &mut BTreeMap<(Option<String>, JobId), Run>) -> Result<()> {
    if running.is_empty() {
        return Ok(());
    }
    listing::each("condor_status", &["-constraint", HAS_FIGURES], &slot_attributes(), |slot| {
        let id = slot.text("GlobalJobId");
        let found = running.range_mut((id.clone(), (0, 0))..).next().filter(|(key, _)| key.0 == id);
        found.into_iter().for_each(|(_, run)| take_from_slot(run, slot));
    })
}
