//! `-report` and `-pool`: what HTCondor knows of jobs and nodes. They need no GPU and no driver.

mod advice;
mod exports;
mod history;
mod hours;
mod job;
mod listing;
mod members;
mod models;
mod pool;
mod run;
mod screens;
mod summary;
mod survey;
mod sweep;

use crate::cli::{Cli, Exit, Subject};
use crate::model::{Clock, UnixTime, one_line};
use crate::os::{self, complain, terminal};
use crate::render::json;
use anyhow::{Result, bail};
use survey::{Survey, Surveyor};

/// What to print, and how to exit.
type Outcome = Result<(String, Exit)>;

pub fn run(cli: &Cli) -> Result<Exit> {
    finish(report(cli, now()))
}

pub fn run_pool(cli: &Cli) -> Result<Exit> {
    finish(pool(cli, now()))
}

fn now() -> UnixTime {
    let mut clock = Clock::default();
    os::read_clock(&mut clock);
    UnixTime::from_seconds(clock.unix().seconds().floor())
}

fn finish(outcome: Outcome) -> Result<Exit> {
    match outcome {
        Ok((text, exit)) => os::print(&text).map(|()| exit),
        Err(error) => {
            complain(&one_line(&format!("{error:#}")));
            Ok(Exit::Failed)
        }
    }
}

fn screen(lines: Vec<String>) -> String {
    lines.join("\n") + "\n"
}

fn report(cli: &Cli, now: UnixTime) -> Outcome {
    let surveyor = Surveyor::new(cli, now)?;
    let survey = match &cli.subject {
        None => surveyor.everybody(),
        Some(Subject::Name(name)) => surveyor.user_or_batch(name),
        Some(Subject::Cluster(id)) => surveyor.cluster(*id),
        Some(Subject::Job(cluster, process)) => match surveyor.job((*cluster, *process))? {
            job if cli.json => return Ok((json::line(&job), Exit::Success)),
            job if job.may_be_a_dag => surveyor.cluster(*cluster),
            job => return Ok((screen(screens::job::lines(&job, now)), Exit::Success)),
        },
    };
    show(cli, &survey?)
}

/// JSON and the screens tell of gaps themselves. CSV has no room for that.
fn show(cli: &Cli, survey: &Survey) -> Outcome {
    if cli.json {
        return Ok((exports::as_json(survey), Exit::Success));
    }
    if let Some(unknown) = &survey.unknown_subject {
        bail!("{unknown}. {}", survey.gaps.join(" "));
    }
    if cli.csv {
        survey.gaps.iter().for_each(|gap| _ = complain(&one_line(gap)));
        let exit = if survey.gaps.is_empty() { Exit::Success } else { Exit::Partial };
        return Ok((exports::as_csv(survey), exit));
    }
    let lines = match &survey.sweep {
        Some(sweep) => screens::sweep::lines(survey, sweep, terminal::window().map(|it| it.rows)),
        None => screens::summary::lines(survey),
    };
    Ok((screen(lines), Exit::Success))
}

fn pool(cli: &Cli, now: UnixTime) -> Outcome {
    let mut pool = pool::Pool::ask(cli.pool.as_ref().and_then(Option::as_deref), now)?;
    let (text, is_news) = match cli.idle {
        Some(least) => {
            pool.idle_jobs.retain(|job| job.seconds() >= least.as_secs_f64());
            let text = match cli.json {
                true => {
                    json::line(&serde_json::json!({ "time": now, "idle_jobs": pool.idle_jobs }))
                }
                false => screen(screens::pool::only_idle_jobs(&pool, least)),
            };
            (text, !pool.idle_jobs.is_empty())
        }
        None => {
            let text =
                if cli.json { json::line(&pool) } else { screen(screens::pool::lines(&pool)) };
            (text, pool.nodes.iter().any(|node| node.in_trouble))
        }
    };
    Ok((text, if is_news { Exit::Partial } else { Exit::Success }))
}
