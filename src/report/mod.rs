//! `-report`: what HTCondor has recorded of one job, or of many. It needs no GPU and no driver.

mod advice;
mod history;
mod job;
mod run;
mod screens;
mod summary;

use crate::cli::{Cli, Exit, Since, Subject};
use crate::model::{Clock, UnixTime};
use crate::os::{self, complain};
use crate::render::json;
use anyhow::Result;
use history::Scope;
use std::time::Duration;
use summary::Tally;

/// The default of `-since`.
const DEFAULT_SINCE: Duration = Duration::from_secs(7 * 86_400);

pub fn run(cli: &Cli) -> Result<Exit> {
    let mut clock = Clock::default();
    os::read_clock(&mut clock);
    match text(cli, clock.unix()) {
        Ok(text) => os::print(&text).map(|()| Exit::Success),
        Err(error) => {
            complain(&format!("{error:#}"));
            Ok(Exit::Failed)
        }
    }
}

fn text(cli: &Cli, now: UnixTime) -> Result<String> {
    let now = UnixTime::from_seconds(now.seconds().floor());
    let scope = match cli.subject.clone() {
        Some(Subject::Job(cluster, process)) => {
            let job = history::job((cluster, process), now)?;
            return Ok(if cli.json {
                json::line(&job)
            } else {
                screens::job::lines(&job).join("\n") + "\n"
            });
        }
        Some(Subject::Cluster(cluster)) => Scope::Cluster(cluster),
        Some(Subject::User(name)) => Scope::User(name),
        None => Scope::Everybody,
    };
    let since = UnixTime::from_seconds(match cli.since.unwrap_or(Since::Ago(DEFAULT_SINCE)) {
        Since::Ago(time) => now.seconds() - time.as_secs_f64(),
        Since::Date(since_1970) => since_1970.as_secs_f64(),
    });
    let mut tally = Tally::new(since);
    let notes = history::each_run(&scope, since, now, |run, is_last| tally.add(run, is_last))?;
    let mut summary = tally.finish(now, notes);
    if let (Some(subject), true) = (&cli.subject, summary.users.is_empty()) {
        summary.notes.insert(0, format!("Only the jobs of {subject} were looked for."));
    }
    Ok(if cli.json {
        json::line(&summary)
    } else {
        screens::summary::lines(&summary).join("\n") + "\n"
    })
}
