//! The GPU hours that a run has in a period.
//!
//! Each figure of a run is spread over its time in a way that does not depend on the period, and
//! the run itself counts where it ends. So the hours of adjoining periods add up.

use super::run::{Run, Stretch};
use crate::model::{UnixTime, sum_known};
use serde::Serialize;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub since: UnixTime,
    pub until: UnixTime,
    /// Whether it reaches to the present, so that runs which are still going count as its own.
    pub is_open: bool,
}

impl Period {
    /// The part of a stretch that lies in it, in seconds from the stretch's start.
    fn part_of(&self, stretch: Stretch) -> Range<f64> {
        let age = |at: UnixTime| at.seconds_since(stretch.start).min(stretch.seconds);
        age(self.since)..age(self.until)
    }

    fn has_end_of(&self, stretch: Stretch) -> bool {
        self.since <= stretch.end() && (stretch.end() < self.until || self.is_open)
    }

    pub fn touches(&self, stretch: Stretch) -> bool {
        self.has_end_of(stretch) || !self.part_of(stretch).is_empty()
    }
}

/// Used, wasted and kWh are those of the time that has figures of the job's own, and are unknown if
/// there is none. The serialized field names here are the JSON output.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Hours {
    pub runs: u64,
    pub gpu_hours_held: f64,
    pub gpu_hours_used: Option<f64>,
    pub gpu_hours_wasted: Option<f64>,
    pub gpu_hours_without_figures: f64,
    pub energy_kwh: Option<f64>,
    pub gpu_hours_without_energy: f64,
    /// Of runs with figures that do not say whether their GPUs were divided.
    pub gpu_hours_assumed_whole: f64,
    /// Of GPUs that jobs were given and had not asked for. They are in none of the others.
    pub gpu_hours_surplus: f64,
    /// Those of the wasted hours in which GPUs were busy with a stalled job.
    pub gpu_hours_stalled: Option<f64>,
}

impl Hours {
    pub const NAMES: [&str; 10] = [
        "runs",
        "gpu_hours_held",
        "gpu_hours_used",
        "gpu_hours_wasted",
        "gpu_hours_without_figures",
        "energy_kwh",
        "gpu_hours_without_energy",
        "gpu_hours_assumed_whole",
        "gpu_hours_surplus",
        "gpu_hours_stalled",
    ];

    /// For a stretch of so many runs on so many GPUs, with no figures.
    pub fn unknown(stretch: Stretch, runs: u32, gpus: f64, period: &Period) -> Self {
        let held = gpus * hours_in(&period.part_of(stretch));
        Self {
            runs: if period.has_end_of(stretch) { runs.into() } else { 0 },
            gpu_hours_held: held,
            gpu_hours_without_figures: held,
            gpu_hours_without_energy: held,
            ..Self::default()
        }
    }

    pub fn of(run: &Run, period: &Period) -> Self {
        let (gpus, whole) = (run.owed_gpus(), period.part_of(run.stretch()));
        let all = Self {
            gpu_hours_surplus: (run.held_gpus - gpus) * hours_in(&whole),
            ..Self::unknown(run.stretch(), 1, gpus, period)
        };
        let Some(figures) = run.own_figures() else { return all };
        let measured = figures.measured_seconds.unwrap_or(run.seconds);
        let part = period.part_of(Stretch { start: run.start, seconds: measured });
        if part.is_empty() && !whole.is_empty() {
            return all;
        }
        let share = |weight: &dyn Fn(f64) -> f64| share_of(run, &part, measured, weight);
        let over_the_run = |gpus: f64| gpus * measured / 3600.0;
        // A job can use more than its share of a divided GPU.
        let waste = |usage: f64| (gpus - usage).max(0.0);
        let (usage, held) = (figures.average_usage, gpus * hours_in(&part));
        let unmeasured = (all.gpu_hours_held - held).max(0.0);
        // A stall is the last of the run's busy time.
        let stalled = figures.stalled_usage.zip(usage).map(|(stalled, usage)| {
            let until = |age: f64| {
                (stalled - usage * (1.0 - share_of(run, &(0.0..age), measured, &|it| it))).max(0.0)
            };
            over_the_run(if stalled > 0.0 { until(part.end) - until(part.start) } else { 0.0 })
        });
        // Only what it held can it waste.
        let stalled_of_held = stalled.zip(usage).map(|(it, usage)| it * (gpus / usage).min(1.0));
        Self {
            gpu_hours_used: usage.map(|usage| {
                (over_the_run(usage) * share(&|usage| usage) - stalled.unwrap_or(0.0)).max(0.0)
            }),
            gpu_hours_wasted: usage.map(|usage| {
                over_the_run(waste(usage)) * share(&waste) + stalled_of_held.unwrap_or(0.0)
            }),
            gpu_hours_stalled: stalled_of_held,
            gpu_hours_without_figures: unmeasured,
            energy_kwh: figures.energy_kwh.map(|kwh| kwh * share(&|_| 1.0)),
            gpu_hours_without_energy: figures.energy_kwh.map_or(all.gpu_hours_held, |_| unmeasured),
            gpu_hours_assumed_whole: if run.knows_its_share { 0.0 } else { held },
            ..all
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.gpu_hours_held += other.gpu_hours_held;
        self.gpu_hours_used = sum_known([self.gpu_hours_used, other.gpu_hours_used]);
        self.gpu_hours_wasted = sum_known([self.gpu_hours_wasted, other.gpu_hours_wasted]);
        self.gpu_hours_without_figures += other.gpu_hours_without_figures;
        self.energy_kwh = sum_known([self.energy_kwh, other.energy_kwh]);
        self.gpu_hours_without_energy += other.gpu_hours_without_energy;
        self.gpu_hours_assumed_whole += other.gpu_hours_assumed_whole;
        self.gpu_hours_surplus += other.gpu_hours_surplus;
        self.gpu_hours_stalled = sum_known([self.gpu_hours_stalled, other.gpu_hours_stalled]);
    }
}

fn hours_in(seconds: &Range<f64>) -> f64 {
    (seconds.end - seconds.start) / 3600.0
}

/// The share of a figure that falls into `part` of a run's first `measured` seconds. Each second
/// weighs by the usage that the timeline gives it, so that a day does not get another day's work.
fn share_of(run: &Run, part: &Range<f64>, measured: f64, weight: &dyn Fn(f64) -> f64) -> f64 {
    if *part == (0.0..measured) {
        return 1.0;
    }
    let timeline = run.figures.timeline_usage.as_deref().unwrap_or_default();
    let (each, average) = (run.seconds / timeline.len() as f64, run.figures.average_usage);
    let until = |age: f64| -> f64 {
        let weigh = |(index, usage): (usize, &Option<f64>)| {
            (age - index as f64 * each).clamp(0.0, each) * usage.or(average).map_or(0.0, weight)
        };
        timeline.iter().enumerate().map(weigh).sum()
    };
    match until(measured) {
        all if all > 0.0 => (until(part.end) - until(part.start)) / all,
        _ => (part.end - part.start) / measured,
    }
}
