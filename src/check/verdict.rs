//! The monitor's figures for a phase, beside the truth.

use super::monitor::{Gpu, Report};
use super::truth::{MEMORY_ERROR, Phase};
use crate::model::DeviceId;
use std::fmt;

pub const HEADING: &str = "PROCESSES       FIGURE                  TRUE  MEASURED  ALLOWED  RESULT";
/// A report can lack a usage because no sample has come yet, and the next one then covers its time
/// too. No figure is taken to cover more than this many seconds.
const MOST_COVERED: f64 = 2.5;
/// A usage counts as absent unless its figures cover this part of the phase.
const LEAST_COVERED: f64 = 0.75;

pub struct Row {
    phase: String,
    figure: String,
    /// Or why there can be none.
    comparison: Result<Comparison, String>,
}

struct Comparison {
    truth: f64,
    measured: Option<f64>,
    allowed: f64,
    decimals: usize,
}

impl Comparison {
    fn passes(&self) -> bool {
        self.measured.is_some_and(|measured| (measured - self.truth).abs() <= self.allowed)
    }
}

impl Row {
    pub fn unchecked(phase: &str, why: &str) -> Self {
        Self { phase: phase.into(), figure: "all".into(), comparison: Err(why.into()) }
    }
}

/// The rows of the last phase.
pub fn rows(phases: &[Phase], reports: &[Report], uuid: &DeviceId) -> Vec<Row> {
    let (Some(phase), Some(baseline)) = (phases.last(), phases.iter().rfind(|it| it.is_baseline))
    else {
        return Vec::new();
    };
    let (figures, obstacles) = (Figures { reports, uuid }, &phase.obstacles);
    let usage = |truth, busy: Option<f64>, allowed| Comparison {
        truth,
        measured: busy.map(|busy| busy / phase.seconds),
        allowed,
        decimals: 3,
    };
    let memory = |truth: u64, figure: &dyn Fn(&Gpu) -> Option<u64>| {
        let [now, before] = [phase, baseline].map(|phase| figures.last(phase, figure));
        let measured = now.zip(before).map(|(now, before)| now as f64 - before as f64);
        Comparison { truth: truth as f64, measured, allowed: MEMORY_ERROR, decimals: 0 }
    };
    let mut rows = Vec::new();
    let mut add = |figure: String, obstacle: Option<&String>, comparison| {
        let comparison = obstacle.cloned().map_or(Ok(comparison), Err);
        rows.push(Row { phase: phase.name.clone(), figure, comparison });
    };

    let truth = phase.loads.iter().map(|load| load.usage).sum();
    let busy = figures.busy_seconds(phase, |gpu, _| gpu.busy_seconds);
    add("GPU usage".into(), obstacles.usage.as_ref(), usage(truth, busy, phase.gpu_usage_error()));
    if !phase.is_baseline {
        let truth = phase.loads.iter().map(|load| load.mib).sum();
        add("GPU MiB added".into(), None, memory(truth, &|gpu| gpu.memory_mib));
    }
    for (number, load) in (1..).zip(&phase.loads) {
        let busy = figures.work_of(load.pid, phase);
        let comparison = usage(load.usage, busy, phase.process_usage_error(load));
        add(format!("process {number} usage"), obstacles.to_process_usage(), comparison);
        if !phase.is_baseline {
            let comparison = memory(load.mib, &|gpu| gpu.user(load.pid)?.memory_mib);
            add(format!("process {number} MiB added"), obstacles.processes.as_ref(), comparison);
        }
    }
    rows
}

/// What the monitor has reported of one device.
pub struct Figures<'a> {
    pub reports: &'a [Report],
    pub uuid: &'a DeviceId,
}

impl Figures<'_> {
    /// The figure as the phase ends. Its first report may still show the phase before, unless it
    /// is a baseline, in which nothing changes.
    pub fn last<T>(&self, phase: &Phase, figure: impl Fn(&Gpu) -> Option<T>) -> Option<T> {
        let reports = self.reports.iter().filter(|report| is_in(phase, report));
        let reports = reports.skip(usize::from(!phase.is_baseline));
        reports.filter_map(|report| figure(report.gpu(self.uuid)?)).last()
    }

    /// One process's busy seconds.
    pub fn work_of(&self, pid: u32, phase: &Phase) -> Option<f64> {
        self.busy_seconds(phase, |gpu, time| Some(gpu.user(pid)?.usage? * time))
    }

    /// Adds up what `busy` makes of each report, given the seconds that were measured since it last
    /// had a figure. `None` if it had none for much of the phase.
    fn busy_seconds(&self, phase: &Phase, busy: impl Fn(&Gpu, f64) -> Option<f64>) -> Option<f64> {
        let (mut last_figure, mut measured) = (self.reports.first()?.received, 0.0);
        let (mut covered, mut total) = (0.0, 0.0);
        for report in self.reports {
            let Some(gpu) = report.gpu(self.uuid) else { continue };
            measured += measured_seconds(gpu, report);
            let Some(busy) = busy(gpu, measured.min(MOST_COVERED)) else { continue };
            if is_in(phase, report) {
                covered += report.received.since(last_figure).as_secs_f64().min(MOST_COVERED);
                total += busy;
            }
            (last_figure, measured) = (report.received, 0.0);
        }
        (covered >= LEAST_COVERED * phase.seconds).then_some(total)
    }
}

/// The time that a report's samples stand for, which can be more or less than its interval.
fn measured_seconds(gpu: &Gpu, report: &Report) -> f64 {
    match gpu.usage.zip(gpu.busy_seconds) {
        None => 0.0,
        Some((0.0, _)) => report.interval_seconds,
        Some((usage, busy)) => busy / usage,
    }
}

fn is_in(phase: &Phase, report: &Report) -> bool {
    phase.from < report.received && report.received <= phase.to
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<16}{:<21}", self.phase, self.figure)?;
        let comparison = match &self.comparison {
            Ok(comparison) => comparison,
            Err(why) => return write!(f, "not checked: {why}"),
        };
        let &Comparison { truth, measured, allowed, decimals } = comparison;
        let measured = measured.map_or("absent".into(), |figure| format!("{figure:.decimals$}"));
        let result = if comparison.passes() { "pass" } else { "FAIL" };
        write!(f, "{truth:>7.decimals$}{measured:>10}{allowed:>9.decimals$}  {result}")
    }
}

#[derive(Default)]
pub struct Tally {
    pub passed: u32,
    pub failed: u32,
    pub unchecked: u32,
}

impl Tally {
    pub fn count(&mut self, row: &Row) {
        match &row.comparison {
            Ok(comparison) if comparison.passes() => self.passed += 1,
            Ok(_) => self.failed += 1,
            Err(_) => self.unchecked += 1,
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, unchecked } = self;
        let result = match self {
            Self { failed: 1.., .. } => "FAIL",
            Self { unchecked: 1.., .. } => "INCOMPLETE",
            _ => "PASS",
        };
        write!(f, "{result}: {passed} right, {failed} wrong or absent, {unchecked} not checked")
    }
}
