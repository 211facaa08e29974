//! Jobs' runs, from the tools of an access point.
//!
//! The epoch history has a record of every run. Where it is off, or does not reach back far enough,
//! the job history and the queue still have each job's last run, and the length of the others.

mod job_ad;
mod listing;

use crate::htcondor::{Ad, Client, Question};
use crate::model::{UnixTime, one_line};
use crate::render::text::{date, length_of_time};
use crate::report::run::{Ending, JobId, Run, id_text};
use crate::report::{advice, job::Job};
use anyhow::{Result, bail};
use job_ad::{HAS_FIGURES, JobAd, job_attributes, slot_attributes, take_from_slot};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const GPU_JOBS: &str = "(GPUsProvisioned ?: RequestGPUs) > 0";
const NO_EPOCHS: &str =
    "To keep the figures of every run, set JOB_EPOCH_HISTORY on the access point.";
/// A run that ends in a hold can have two records, with those of at most so many others between.
const RECENT_RUNS: usize = 1000;

/// Whose runs to count.
pub enum Scope {
    Everybody,
    /// With or without a domain.
    User(String),
    Cluster(u64),
}

impl Scope {
    fn constraint(&self) -> String {
        match self {
            Scope::Everybody => GPU_JOBS.to_owned(),
            Scope::User(name) => {
                format!("{GPU_JOBS} && (Owner =?= \"{name}\" || User =?= \"{name}\")")
            }
            Scope::Cluster(cluster) => format!("{GPU_JOBS} && ClusterId == {cluster}"),
        }
    }
}

fn each_job(
    tool: &str,
    arguments: &[&str],
    now: UnixTime,
    mut take: impl FnMut(JobAd),
) -> Result<()> {
    listing::each(tool, arguments, &job_attributes(), |ad| {
        JobAd::parse(ad, now).into_iter().for_each(&mut take)
    })
}

/// Whether `condor_history` has read a history. It has failed for another reason if this does.
fn is_kept(outcome: Result<()>) -> Result<bool> {
    let is_off = |text: String| {
        ["No Job Run Instance", "key HISTORY is unset"].iter().any(|it| text.contains(it))
    };
    match outcome {
        Err(error) if is_off(error.to_string()) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The histories are worth reading even if the schedd is down.
fn queue(
    arguments: &[&str],
    now: UnixTime,
    notes: &mut Vec<String>,
    take: impl FnMut(JobAd),
) -> Result<()> {
    match each_job("condor_q", &[&["-allusers"], arguments].concat(), now, take) {
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        Err(error) => notes.push(format!("The jobs in the queue are left out: {error:#}")),
        Ok(()) => {}
    }
    Ok(())
}

/// Passes on every run that ended after `since`, and some others. Each job's come newest first, and
/// with whether it is certain that no earlier one follows. Returns notes on what is missing.
pub fn each_run(
    scope: &Scope,
    since: UnixTime,
    now: UnixTime,
    mut take: impl FnMut(Run, bool),
) -> Result<Vec<String>> {
    let (constraint, mut notes) = (scope.constraint(), Vec::new());
    let mut epochs_begin = None;
    let oldest = ["-epochs", "-forwards", "-limit", "1"];
    let has_epochs =
        is_kept(listing::each("condor_history", &oldest, &["EpochWriteDate"], |ad| {
            epochs_begin = ad.number("EpochWriteDate", f64::MAX).map(UnixTime::from_seconds);
        }))?;

    // The queue comes first, so that a run that ends meanwhile is seen twice and not missed.
    let (mut running, mut waiting) = (BTreeMap::new(), Vec::new());
    let has_run = format!("{constraint} && JobCurrentStartDate > 0");
    queue(&["-constraint", &has_run], now, &mut notes, |ad| match ad.run {
        Some(run) if run.ending == Ending::Running => {
            _ = running.insert((ad.global_id, ad.id), run)
        }
        run => waiting.extend(run),
    })?;
    let counted: BTreeSet<(JobId, i64)> = running.values().map(|run| run.key()).collect();
    if let Err(error) = take_from_collector(&mut running) {
        notes.push(format!("Running jobs have the queue's older figures: {error:#}"));
    }
    running.into_values().for_each(|run| take(run, false));

    let mut recent = VecDeque::new();
    if epochs_begin.is_some() {
        let until = format!("EpochWriteDate < {}", since.whole_seconds());
        each_job(
            "condor_history",
            &["-epochs", "-constraint", &constraint, "-since", &until],
            now,
            |ad| {
                let Some(run) = ad.run else { return };
                let key = run.key();
                if !counted.contains(&key) && !recent.contains(&key) {
                    recent.truncate(RECENT_RUNS);
                    recent.push_front(key);
                    take(run, false);
                }
            },
        )?;
    }
    if epochs_begin.is_some_and(|begin| begin <= since) {
        return Ok(notes);
    }

    // The oldest records were read last, so those on the border are among the recent ones.
    let queued: BTreeSet<JobId> = waiting.iter().map(|run| run.job).collect();
    let mut take_if_older = |run: Run| {
        let key = run.key();
        let is_older = epochs_begin.is_none_or(|begin| run.stretch().end <= begin);
        if is_older && !counted.contains(&key) && !recent.contains(&key) {
            take(run, true);
        }
    };
    waiting.into_iter().for_each(&mut take_if_older);
    let mut constraint =
        format!("{constraint} && EnteredCurrentStatus >= {}", since.whole_seconds());
    constraint.extend(
        epochs_begin.map(|begin| format!(" && JobCurrentStartDate <= {}", begin.whole_seconds())),
    );
    let has_history =
        is_kept(each_job("condor_history", &["-constraint", &constraint], now, |ad| {
            ad.run
                .filter(|run| !queued.contains(&run.job))
                .into_iter()
                .for_each(&mut take_if_older);
        }))?;
    let mut history_begins = None;
    if has_history {
        listing::each("condor_history", &oldest[1..], &["EnteredCurrentStatus"], |ad| {
            history_begins =
                ad.number("EnteredCurrentStatus", f64::MAX).map(UnixTime::from_seconds);
        })?;
    }
    match (has_epochs, has_history) {
        (false, false) => bail!(
            "the history is switched off: set HISTORY, or JOB_EPOCH_HISTORY, on the access point"
        ),
        (false, true) => notes.push(format!("Only each job's last run has figures. {NO_EPOCHS}")),
        (true, _) => {}
    }
    let begin = [epochs_begin, history_begins]
        .into_iter()
        .flatten()
        .reduce(|a, b| if a < b { a } else { b });
    let begin = begin.filter(|begin| *begin > since);
    notes.extend(
        begin.map(|begin| format!("HTCondor's records begin only at {} UTC.", date(begin))),
    );
    Ok(notes)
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

/// Asks the job's startd, or else the collector, whose copy can be minutes older.
fn take_from_own_slot(run: &mut Run, ad: &JobAd) {
    let names = slot_attributes();
    let is_its_slot = format!("JobId == \"{}\" && {HAS_FIGURES}", id_text(ad.id));
    let direct = ad.startd_address.iter().map(|address| Client::at(address.clone()));
    let direct = direct.map(|client| (client, false));
    for (client, by_collector) in direct.chain([(Client::default(), true)]) {
        let question =
            Question::SlotsWhere { constraint: &is_its_slot, names: &names, by_collector };
        // This has a deadline, since a firewall may swallow the question.
        let text = client.wait_for(question).unwrap_or_default();
        let mut slots = Ad::all(&text);
        let is_its = |slot: &Ad| ad.global_id.is_some() && slot.text("GlobalJobId") == ad.global_id;
        if let Some(slot) = slots.find(is_its) {
            return take_from_slot(run, &slot);
        }
    }
}

pub fn job(id: JobId, now: UnixTime) -> Result<Job> {
    let (name, mut notes, mut found) = (id_text(id), Vec::new(), None);
    queue(&[&name], now, &mut notes, |ad| found = Some(ad))?;
    let has_history = found.is_some()
        || is_kept(each_job("condor_history", &[&name, "-limit", "1"], now, |ad| {
            found = Some(ad)
        }))?;

    let mut runs = BTreeMap::new();
    let status = if notes.is_empty() { "no longer in the queue" } else { "unknown" };
    let has_epochs = is_kept(each_job("condor_history", &["-epochs", &name], now, |mut ad| {
        // A schedd that has lost its queue gives out the same ids again.
        if found.as_ref().is_none_or(|job: &JobAd| job.global_id == ad.global_id) {
            runs.extend(ad.run.take().map(|run| (run.key(), run)));
            found.get_or_insert(JobAd { status, ..ad });
        }
    }))?;
    let Some(mut ad) = found else {
        let places = match (has_history, has_epochs) {
            (false, false) => {
                "the queue, and the history is switched off: set HISTORY on the access point"
            }
            _ => "the queue or the history",
        };
        notes.insert(0, format!("job {name} is not in {places}."));
        bail!("{}", one_line(&notes.join(" ")));
    };
    if let Some(mut run) = ad.run.take() {
        if run.ending == Ending::Running {
            take_from_own_slot(&mut run, &ad);
            notes.extend(age_of_figures(&run, now));
        }
        // The run's own record knows best how long it was, and the job's ad why it was evicted.
        let recorded = runs.entry(run.key()).or_insert_with(|| run.clone());
        if recorded.ending == Ending::Evicted
            && matches!(run.ending, Ending::Held | Ending::Removed)
        {
            recorded.ending = run.ending;
        }
    }
    let mut runs: Vec<Run> = runs.into_values().collect();
    let (mut before, mut lacks_runs) = (None::<(UnixTime, u32)>, false);
    for run in &mut runs {
        match run.previous_start == before.map(|(start, _)| start) {
            true => run.number = before.map_or(1, |(_, number)| number + 1),
            false => lacks_runs = true,
        }
        before = Some((run.start, run.number));
    }
    let unrecorded_seconds = runs.last().filter(|_| lacks_runs).map(|last| {
        let recorded: f64 = runs.iter().map(|run| run.seconds).sum();
        (last.earlier.seconds + last.seconds - recorded).max(0.0)
    });
    notes.extend((unrecorded_seconds.is_some() && !has_epochs).then(|| NO_EPOCHS.to_owned()));
    if runs.is_empty() {
        notes.push(if ad.has_run { "It held no GPU." } else { "It has not run." }.to_owned());
    }
    let advice = advice::for_job(&runs);
    Ok(Job {
        job_id: name,
        owner: ad.owner,
        status: ad.status,
        hold_reason: ad.hold_reason,
        runs,
        unrecorded_seconds,
        advice,
        notes,
    })
}

fn age_of_figures(run: &Run, now: UnixTime) -> Option<String> {
    let age = |at: UnixTime| length_of_time((now.seconds() - at.seconds()).max(0.0));
    match (run.figures.updated, run.figures.attribution) {
        (Some(at), _) => Some(format!("The figures are from its slot, and {} old.", age(at))),
        (None, Some(_)) => Some(
            "Its slot gives no figures. These are from the queue, and may be 20 minutes old."
                .to_owned(),
        ),
        (None, None) => None,
    }
}
