//! `-diagnose`: checks a node in one go. Every step has a deadline.

mod condor;
mod node;
mod tool;

use super::once::measure;
use super::sampler::Sampler;
use super::{Exit, outbox};
use crate::cli::Cli;
use crate::model::{Fault, Seconds, one_line};
use crate::output::{json, table};
use anyhow::Result;
use serde::Serialize;

/// Long enough to notice a GPU that is busy with processes that the driver does not list.
const MEASURE: Seconds = 3.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Skip,
    Pass,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    result: Verdict,
    detail: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Checks {
    result: Option<Verdict>,
    checks: Vec<Check>,
}

impl Checks {
    fn add(&mut self, check: &'static str, result: Verdict, detail: &str, fix: Option<&str>) {
        self.result = self.result.max(Some(result));
        self.checks.push(Check { check, result, detail: one_line(detail), fix: fix.map(one_line) });
    }

    fn skip(&mut self, check: &'static str, why: &str) {
        self.add(check, Verdict::Skip, why, None);
    }

    fn pass(&mut self, check: &'static str, detail: &str) {
        self.add(check, Verdict::Pass, detail, None);
    }

    fn warn(&mut self, check: &'static str, detail: &str, fix: &str) {
        self.add(check, Verdict::Warn, detail, Some(fix));
    }

    fn fail(&mut self, check: &'static str, detail: &str, fix: &str) {
        self.add(check, Verdict::Fail, detail, Some(fix));
    }

    fn fault(&mut self, check: &'static str, fault: &Fault) {
        self.fail(check, &fault.text, fault.fix());
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for Check { check, result, detail, fix } in &self.checks {
            let verdict = format!("{result:?}").to_uppercase();
            let first = lines.len();
            lines.extend(table::wrap(&format!("{check}: {detail}"), "      "));
            lines[first].replace_range(..verdict.len(), &verdict);
            lines.extend(fix.iter().flat_map(|fix| table::wrap(&format!("fix: {fix}"), "      ")));
        }
        lines.join("\n") + "\n"
    }
}

pub fn run(cli: &Cli) -> Result<Exit> {
    let mut checks = Checks::default();
    let mut sampler = Sampler::new(cli, None);
    let report = measure(&mut sampler, MEASURE, true);
    node::check(&mut checks, &sampler, &report, cli.per_job);
    let cuda_fault = sampler.monitor.supervisor.ordinals_fault.clone();
    drop(sampler);
    condor::check(&mut checks, &report, cuda_fault.as_ref());
    outbox::print(&if cli.json { json::line(&checks) } else { checks.text() })?;
    Ok(match checks.result {
        Some(Verdict::Fail) => Exit::Failed,
        Some(Verdict::Warn) => Exit::Partial,
        _ => Exit::Success,
    })
}
