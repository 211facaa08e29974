//! One job with all its runs.

use super::job_ad::{
    HAS_FIGURES, JobAd, Source, job_attributes, jobs, slot_attributes, take_from_slot,
};
use super::schedd::{NO_EPOCHS, Schedd};
use crate::htcondor::{Ad, Client, Question};
use crate::model::{UnixTime, one_line};
use crate::render::text::length_of_time;
use crate::report::run::{Ending, JobId, Run, id_text};
use crate::report::{advice, job::Job};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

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

pub fn job(schedd: &Schedd, id: JobId, now: UnixTime) -> Result<Job> {
    let (name, mut found) = (id_text(id), None);
    let mut notes = Vec::from_iter(schedd.queue(
        &[&name],
        &job_attributes(),
        jobs(Source::Queue { now }, |ad| found = Some(ad)),
    )?);
    let has_history = found.is_some()
        || schedd.history(
            &[&name, "-limit", "1"],
            &job_attributes(),
            jobs(Source::History, |ad| found = Some(ad)),
        )?;

    let mut runs = BTreeMap::new();
    let status = if notes.is_empty() { "no longer in the queue" } else { "unknown" };
    let has_epochs = schedd.history(
        &["-epochs", &name],
        &job_attributes(),
        jobs(Source::Epochs, |mut ad| {
            // A schedd that has lost its queue gives out the same ids again.
            if found.as_ref().is_none_or(|job: &JobAd| job.global_id == ad.global_id) {
                runs.extend(ad.run.take().map(|run| (run.key(), run)));
                found.get_or_insert(JobAd { status, ..ad });
            }
        }),
    )?;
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
        match run.earlier.map(|it| it.last.start) == before.map(|(start, _)| start) {
            true => run.number = before.map_or(1, |(_, number)| number + 1),
            false => lacks_runs = true,
        }
        before = Some((run.start, run.number));
    }
    let unrecorded_seconds = runs.last().filter(|_| lacks_runs).map(|last| {
        let recorded: f64 = runs.iter().map(|run| run.seconds).sum();
        (last.seconds_with_earlier() - recorded).max(0.0)
    });
    notes.extend((unrecorded_seconds.is_some() && !has_epochs).then(|| NO_EPOCHS.to_owned()));
    if runs.is_empty() {
        notes.push(match (ad.may_be_a_dag, ad.has_run) {
            (true, _) => format!("If it is a DAG, -report {} has its nodes.", id.0),
            (_, true) => "It held no GPU.".to_owned(),
            (_, false) => "It has not run.".to_owned(),
        });
    }
    let advice = advice::for_job(&runs);
    Ok(Job {
        job_id: name,
        owner: ad.owner,
        status: ad.status,
        hold_reason: ad.hold_reason,
        may_be_a_dag: ad.may_be_a_dag,
        runs,
        unrecorded_seconds,
        advice,
        notes,
    })
}

fn age_of_figures(run: &Run, now: UnixTime) -> Option<String> {
    let age = |at| length_of_time(now.seconds_since(at));
    match (run.figures.updated, run.figures.attribution) {
        (Some(at), _) => Some(format!("The figures are at most {} old.", age(at))),
        (None, Some(_)) => Some(
            "Its slot gives no newer figures. These are from the queue, and may be 20 minutes old."
                .to_owned(),
        ),
        (None, None) => None,
    }
}
