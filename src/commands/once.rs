//! `-once`: one short measurement.

use super::files::AtomicFile;
use super::log::complain;
use super::sampler::Sampler;
use super::{Exit, outbox};
use crate::cli::Cli;
use crate::model::{Report, Seconds, Status};
use crate::output::{classad, json, prometheus, table};
use anyhow::Result;

/// How long a failed NVML waits for CUDA's list of GPUs.
const LIST_PATIENCE: Seconds = 3.0;

pub fn run(cli: &Cli) -> Result<Exit> {
    let mut sampler = Sampler::new(cli, None);
    let report = measure(&mut sampler, 0.95, false);
    for fault in &report.faults {
        complain(&format!("{fault}\n  fix: {}", fault.fix()));
    }
    let measured = report.usage.is_some() || report.memory_mib.is_some();
    report.notes.iter().filter(|_| !(cli.simulate && measured)).for_each(|note| complain(note));
    let unwritten = cli.prometheus.as_ref().is_some_and(|path| {
        !AtomicFile::new(path).write(&prometheus::render(&report), &mut sampler.log)
    });
    drop(sampler);

    outbox::print(&if cli.json {
        json::line(&report)
    } else if cli.table {
        table::lines(&report).join("\n") + "\n"
    } else {
        classad::once(&report)
    })?;
    Ok(match report.status {
        _ if !measured => Exit::Failed,
        Status::Ok if unwritten => Exit::Error,
        Status::Ok => Exit::Success,
        _ => Exit::Partial,
    })
}

/// Samples until each card has been read for `seconds` or has failed. Nothing is retried.
pub fn measure(sampler: &mut Sampler, seconds: Seconds, await_ordinals: bool) -> Report {
    let give_up = sampler.clock.now + sampler.monitor.patience();
    let mut failed_at = None;
    loop {
        sampler.step();
        let (now, supervisor) = (sampler.clock.now, &sampler.monitor.supervisor);
        let listing = supervisor.is_listing();
        let done = if supervisor.driver_fault.is_some() && !supervisor.has_driver() {
            let waited = now - *failed_at.get_or_insert(now);
            !listing || !sampler.monitor.lists_through_cuda() || waited > LIST_PATIENCE
        } else {
            supervisor.paused || sampler.monitor.has_measured(seconds)
        };
        if (done && !(await_ordinals && listing)) || now > give_up {
            return sampler.report();
        }
        sampler.wait(give_up, Vec::new());
    }
}
