//! `-diagnose`: checks a node in one go. Every step has a deadline.

mod condor;
mod config;
mod delivery;
mod node;
mod policies;

use super::once::measure;
use crate::cli::{Cli, Exit, Mode};
use crate::daemon::{Naming, Runtime};
use crate::htcondor::local_startd::LocalStartd;
use crate::model::{Fault, one_line};
use crate::render::json;
use crate::render::text::{WIDTH, wrap};
use crate::tuning::once::DIAGNOSE_FOR;
use crate::{backend, os};
use anyhow::Result;
use serde::Serialize;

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
        self.fail(check, &fault.text, backend::fix(fault));
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for Check { check, result, detail, fix } in &self.checks {
            let verdict = format!("{result:?}").to_uppercase();
            let first = lines.len();
            lines.extend(wrap(&format!("{check}: {detail}"), "      ", WIDTH));
            lines[first].replace_range(..verdict.len(), &verdict);
            lines.extend(fix.iter().flat_map(|fix| wrap(&format!("fix: {fix}"), "      ", WIDTH)));
        }
        lines.join("\n") + "\n"
    }
}

pub fn run(cli: &Cli, as_json: bool) -> Result<Exit> {
    let mut checks = Checks::default();
    let mut runtime = Runtime::by_hand(cli, Mode::Diagnose { json: as_json });
    if let Some(naming) = &mut runtime.naming {
        LocalStartd::find().into_iter().for_each(|startd| naming.ask(startd.client));
    }
    let report = measure(&mut runtime, DIAGNOSE_FOR, true);
    node::check(&mut checks, &runtime, &report, cli.per_job);
    let cuda_fault = runtime.core.drivers().into_iter().find_map(|driver| driver.ordinals_fault);
    let amd_gpus = runtime.naming.as_ref().map(Naming::gpus).unwrap_or_default();
    drop(runtime);
    condor::check(&mut checks, &report, cuda_fault.as_ref(), amd_gpus);
    os::print(&if as_json { json::line(&checks) } else { checks.text() })?;
    Ok(match checks.result {
        Some(Verdict::Fail) => Exit::Failed,
        Some(Verdict::Warn) => Exit::Partial,
        _ => Exit::Success,
    })
}
