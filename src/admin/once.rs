//! `-once`: one short measurement.

use crate::backend;
use crate::cli::{Cli, Exit, Format, Mode};
use crate::core::Measurement;
use crate::daemon::Runtime;
use crate::daemon::files::AtomicFile;
use crate::htcondor::ads;
use crate::model::{Report, Status};
use crate::os::{self, WaitSet, complain, terminal};
use crate::render::{json, prometheus, table};
use crate::tuning::once::MEASURE_FOR;
use anyhow::Result;
use std::time::Duration;

/// How much longer than the GPUs the startd may take to say whose its jobs are.
const WAIT_FOR_JOBS: Duration = Duration::from_secs(3);

pub fn run(cli: &Cli, format: Format) -> Result<Exit> {
    let mut runtime = Runtime::by_hand(cli, Mode::Once(format));
    let report = measure(&mut runtime, MEASURE_FOR, false);
    for fault in &report.findings.faults {
        complain(&format!("{fault}\n  fix: {}", backend::fix(fault)));
    }
    let measured = report.usage.is_some() || report.memory_mib.is_some();
    report
        .findings
        .flaws_and_notes()
        .filter(|_| !(cli.simulate && measured))
        .for_each(|note| _ = complain(note));
    let unwritten = cli.prometheus.as_ref().is_some_and(|path| {
        !runtime.log.replace(&mut AtomicFile::new(path), &prometheus::render(&report))
    });
    drop(runtime);

    os::print(&match format {
        Format::Json => json::line(&report),
        Format::Table => {
            table::lines(&report, terminal::window().map(|window| window.columns)).join("\n") + "\n"
        }
        Format::ClassAds if cli.long => ads::long(&report),
        Format::ClassAds => ads::once(&report),
    })?;
    Ok(match report.findings.status() {
        _ if !measured => Exit::Failed,
        Status::Ok if unwritten => Exit::Error,
        Status::Ok => Exit::Success,
        _ => Exit::Partial,
    })
}

/// Samples until each card has been read for `length` or has failed. Nothing is retried.
pub fn measure(runtime: &mut Runtime, length: Duration, needs_ordinals: bool) -> Report {
    let mut measurement =
        Measurement::new(&runtime.core, runtime.clock.now, length, needs_ordinals);
    let owners_by = runtime.clock.now + length + WAIT_FOR_JOBS;
    loop {
        runtime.step();
        let awaits_startd = runtime.awaits_startd() && runtime.clock.now < owners_by;
        if measurement.is_over(&runtime.core, runtime.clock.now) && !awaits_startd {
            return runtime.take_report();
        }
        runtime.wait(measurement.give_up_at, WaitSet::default());
    }
}
