//! `-report` for many jobs: finds out what its subject is, and adds up the runs of each schedd.

use super::advice::Advice;
use super::history::{self, Coverage, Schedd, Scope};
use super::hours::Period;
use super::job::Job;
use super::members::Members;
use super::models::Models;
use super::run::JobId;
use super::summary::{Summary, Tally};
use super::sweep::{Row, Sweep};
use crate::cli::{By, Cli, Month, When};
use crate::model::UnixTime;
use crate::render::text::date;
use anyhow::Result;
use std::collections::BTreeSet;
use std::time::Duration;

const DEFAULT_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const KEEP_MODELS: &str = "The collector does not know the GPUs of some runs. To have each record \
    name its model, set SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) GPUs_DeviceName on \
    the access point.";

pub struct Survey {
    pub summary: Summary,
    /// The schedds that were asked, unless that was only the local one.
    pub schedds: Vec<String>,
    pub sweep: Option<SweepResult>,
    /// Why some jobs may be missing.
    pub gaps: Vec<String>,
    pub notes: Vec<String>,
    /// Why there is nothing to show, if HTCondor has no job of the subject at all.
    pub unknown_subject: Option<String>,
}

pub struct SweepResult {
    pub title: String,
    pub rows: Vec<Row>,
    pub advice: Option<Advice>,
}

pub struct Surveyor<'a> {
    cli: &'a Cli,
    now: UnixTime,
    schedds: Vec<Schedd>,
    /// Those that have failed are not asked again.
    failed: BTreeSet<Schedd>,
    gaps: Vec<String>,
}

/// The period of the options. Without a beginning among them it has `since`, or else a week.
fn period(cli: &Cli, now: UnixTime, since: Option<UnixTime>) -> Period {
    let instant = |when: When| {
        UnixTime::from_seconds(when.date(Duration::from_secs_f64(now.seconds())).as_secs_f64())
    };
    let [first, last] = match cli.month {
        Some(Month(first, next)) => [first, next].map(|it| Some(When::Date(it))),
        None => [cli.since, cli.until],
    };
    let past = last.map(instant).filter(|until| *until < now);
    let until = past.unwrap_or(now);
    let a_week_before = UnixTime::from_seconds(until.seconds() - DEFAULT_PERIOD.as_secs_f64());
    let since = first.map(instant).or(since.filter(|it| *it <= until)).unwrap_or(a_week_before);
    Period { since, until, is_open: past.is_none() }
}

impl<'a> Surveyor<'a> {
    pub fn new(cli: &'a Cli, now: UnixTime) -> Result<Self> {
        let schedds = match &cli.name[..] {
            _ if cli.global => Schedd::all()?,
            [] => vec![Schedd::default()],
            names => Schedd::named(names),
        };
        let gaps = Vec::from_iter(cli.global.then(Schedd::local_fault).flatten());
        Ok(Self { cli, now, schedds, failed: BTreeSet::new(), gaps })
    }

    /// For one job, the options allow only one schedd.
    pub fn job(&self, id: JobId) -> Result<Job> {
        history::job(&self.schedds[0], id, self.now)
    }

    pub fn everybody(mut self) -> Result<Survey> {
        self.hours(Scope::Everybody)
    }

    pub fn cluster(mut self, id: u64) -> Result<Survey> {
        let unknown = format!("cluster {id} is not in the queue or the history");
        self.sweep(Scope::Cluster(id), format!("Cluster {id}"), unknown)
    }

    /// A user goes first, so that nobody's batch can pass for that user's hours.
    pub fn user_or_batch(mut self, name: &str) -> Result<Survey> {
        let mut survey = self.hours(Scope::User(name))?;
        let mut is_user = !survey.summary.rows.is_empty();
        self.each_schedd(|schedd| {
            is_user = is_user || Scope::User(name).is_known(schedd)?;
            Ok(())
        })?;
        if !is_user {
            let unknown = format!("the queue and the history have no user or batch called {name}");
            return self.sweep(Scope::Batch(name), format!("Batch {name}"), unknown);
        }
        if survey.summary.rows.is_empty() {
            survey.notes.insert(0, format!("Only the jobs of {name} were looked for."));
        }
        Ok(survey)
    }

    /// One schedd's fault is a gap, unless no other is left.
    fn each_schedd(&mut self, mut ask: impl FnMut(&Schedd) -> Result<()>) -> Result<()> {
        for schedd in &self.schedds {
            if !self.failed.contains(schedd)
                && let Err(error) = ask(schedd)
            {
                let Some(name) = &schedd.name else { return Err(error) };
                self.failed.insert(schedd.clone());
                self.gaps
                    .push(format!("Some or all jobs of the schedd {name} are missing: {error:#}"));
            }
        }
        anyhow::ensure!(self.failed.len() < self.schedds.len(), "{}", self.gaps.join(" "));
        Ok(())
    }

    fn sweep(&mut self, scope: Scope, title: String, unknown: String) -> Result<Survey> {
        let mut members = Members::new(self.cli.by.is_none());
        self.each_schedd(|schedd| {
            scope.each_member(schedd, |member| members.add(schedd.name.as_deref(), member))
        })?;
        // It counts from its beginning. A batch's older clusters may be left only in the epochs.
        let known = members.first_submitted.filter(|_| matches!(scope, Scope::Cluster(_)));
        let to_read = period(self.cli, self.now, Some(known.unwrap_or_default()));
        let mut survey = self.add_up(scope, to_read, Some(&mut members))?;
        let period = period(self.cli, self.now, members.first_submitted);
        survey.summary.period = period;
        let absent = members.absent();
        if absent > 0 {
            survey.notes.push(format!(
                "The queue and the job history lack {absent} of its jobs, as too new or too old."
            ));
        }
        if self.cli.since.or(self.cli.until).is_some() || self.cli.month.is_some() {
            let [since, until] = [period.since, period.until].map(date);
            survey
                .notes
                .push(format!("Only the hours from {since} to {until} UTC were looked for."));
        }
        survey.unknown_subject = members.first_submitted.is_none().then_some(unknown);
        let finished = members.sweep.map(Sweep::finish);
        survey.sweep = finished.map(|(rows, advice)| SweepResult { title, rows, advice });
        Ok(survey)
    }

    fn hours(&mut self, scope: Scope) -> Result<Survey> {
        self.add_up(scope, period(self.cli, self.now, None), None)
    }

    fn add_up(
        &mut self,
        scope: Scope,
        period: Period,
        mut members: Option<&mut Members>,
    ) -> Result<Survey> {
        let (by, now) = (self.cli.by.unwrap_or(By::User), self.now);
        let (mut tally, mut gaps, mut notes) = (Tally::new(period, by), Vec::new(), Vec::new());
        let models = (by == By::Model).then(Models::of_pool).transpose().unwrap_or_else(|error| {
            gaps.push(format!("The GPUs' models are not known: {error:#}"));
            None
        });
        self.each_schedd(|schedd| {
            tally.turn_to(schedd.name.as_deref());
            let coverage =
                history::each_run((schedd, scope), period.since, now, |mut run, is_last| {
                    run.model = run.model.take().or_else(|| models.as_ref()?.of(&run));
                    if let Some(members) = &mut members {
                        members.add_run(schedd.name.as_deref(), &run, &period);
                    }
                    tally.add(run, is_last);
                })?;
            let Coverage { queue_fault, late_begin, notes: more } = coverage;
            let late = late_begin
                .filter(|begin| members.as_ref().is_none_or(|it| it.may_lack_some(*begin)));
            let late =
                late.map(|begin| format!("HTCondor's records begin only at {} UTC.", date(begin)));
            let named = |text: String| {
                schedd.name.as_deref().map_or(text.clone(), |name| format!("{name}: {text}"))
            };
            gaps.extend(queue_fault.into_iter().chain(late).map(named));
            notes.extend(more.into_iter().map(named));
            Ok(())
        })?;
        let summary = tally.finish();
        let lacks_models = models.is_some() && summary.rows.iter().any(|(key, _)| key.is_none());
        notes.extend(lacks_models.then(|| KEEP_MODELS.to_owned()));
        let (schedds, gaps) = (
            self.schedds.iter().flat_map(|it| it.name.clone()).collect(),
            [self.gaps.clone(), gaps].concat(),
        );
        Ok(Survey { summary, schedds, sweep: None, gaps, notes, unknown_subject: None })
    }
}
