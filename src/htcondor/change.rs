//! How far a job's record has moved since it was last sent, and how far is worth sending again.

use super::record::{ROUNDS_TO_ZERO, Record};
use crate::model::Usages;
use std::time::Duration;

/// As a row of thresholds, it is exceeded by a change that is further in any one respect.
#[derive(Clone, Copy)]
pub struct Change {
    /// Whether a figure has become known or unknown, or has stopped being 0.
    kind: bool,
    /// Whether the peak has moved at all, up or down.
    peak: bool,
    /// Rises, as parts of the old figure.
    peak_rise: f64,
    energy_rise: f64,
    /// In GPUs. The details are how full its GPUs were, the usage of each, and that of a stall.
    average: f64,
    recent: f64,
    details: f64,
    timeline: f64,
    /// How much further into the run it reaches, as a part of the run.
    reach: f64,
}

const NOTHING_COUNTS: Change = {
    let far = f64::INFINITY;
    Change {
        kind: false,
        peak: false,
        peak_rise: far,
        energy_rise: far,
        average: far,
        recent: far,
        details: far,
        timeline: far,
        reach: far,
    }
};

/// The starter's file costs only a write, and is the job's record if the job ends now.
const FOR_THE_FILE: Change = Change {
    kind: true,
    peak: true,
    energy_rise: 0.002,
    average: ROUNDS_TO_ZERO,
    recent: 0.01,
    details: 0.02,
    timeline: 0.02,
    reach: 0.002,
    ..NOTHING_COUNTS
};
/// Its average may also be off by this much work, up to the step of the recent usage.
const WORK_FOR_THE_FILE: Duration = Duration::from_millis(100);

/// An ad for the job's slot costs the startd a round of all ads. Policies go by these figures.
pub const FOR_THE_SLOT_SOON: Change = Change { kind: true, peak: true, ..NOTHING_COUNTS };
/// Only people look at these.
pub const FOR_THE_SLOT_LATER: Change =
    Change { average: 0.02, recent: 0.1, details: 0.1, ..NOTHING_COUNTS };

/// By ad, a record is renewed only by a collector update. A rise of the peak always earns one,
/// since it can come only a few hundred times in any run.
pub const UPDATE_FOR_THE_PEAK: Change = Change { peak_rise: 0.02, ..NOTHING_COUNTS };
/// So does a rise of the energy.
pub const UPDATE_FOR_ENERGY: Change = Change { energy_rise: 0.11, ..NOTHING_COUNTS };
/// Steps in usage can go on for ever, so a job has a limited number of updates for them.
pub const UPDATE_FOR_A_LARGE_STEP: Change = Change { kind: true, average: 0.02, ..NOTHING_COUNTS };
/// A small step earns one only while the job has more than a reserve left.
pub const UPDATE_FOR_A_SMALL_STEP: Change =
    Change { peak: true, average: 0.005, details: 0.1, ..NOTHING_COUNTS };

impl Change {
    /// `age` is the job's.
    pub fn between(old: &Record, new: &Record, age: Duration) -> Self {
        let mib = |record: &Record| record.memory_mib.map(|mib| mib as f64);
        Self {
            kind: kind(old) != kind(new),
            peak: old.memory_mib != new.memory_mib,
            peak_rise: rise(mib(old), mib(new)),
            energy_rise: rise(old.energy_joules, new.energy_joules),
            average: distance(old.average_usage, new.average_usage),
            recent: distance(old.recent_usage, new.recent_usage),
            details: distance(old.compute, new.compute)
                .max(distance(old.bandwidth, new.bandwidth))
                .max(distance(old.tensor, new.tensor))
                .max(distance(old.stalled, new.stalled))
                .max(widest_distance(&old.per_device, &new.per_device)),
            timeline: widest_distance(&old.timeline, &new.timeline),
            reach: new.reach_beyond(old) / age.as_secs_f64(),
        }
    }

    pub fn exceeds(&self, row: Self) -> bool {
        (self.kind && row.kind)
            || (self.peak && row.peak)
            || self.peak_rise >= row.peak_rise
            || self.energy_rise >= row.energy_rise
            || self.average > row.average
            || self.recent > row.recent
            || self.details > row.details
            || self.timeline > row.timeline
            || self.reach > row.reach
    }

    /// The same row, but letting the average be off by this much too. A young job's moves a lot.
    pub fn allowing(self, average: f64) -> Self {
        Self { average: self.average.max(average), ..self }
    }
}

/// Whether a file that holds `old` is worth writing to, for a job of this age.
pub fn is_news_for_file(old: &Record, new: &Record, age: Duration) -> bool {
    let by_work = WORK_FOR_THE_FILE.div_duration_f64(age).min(FOR_THE_FILE.recent);
    Change::between(old, new, age).exceeds(FOR_THE_FILE.allowing(by_work))
}

fn kind(record: &Record) -> impl PartialEq {
    let known = [
        record.has_usage(),
        record.recent_usage.is_some(),
        record.memory_mib.is_some(),
        record.energy_joules.is_some(),
        record.per_device.is_some(),
        record.compute.is_some(),
        record.bandwidth.is_some(),
        record.stalled > Some(0.0),
        record.job_start.is_some(),
    ];
    (record.average_usage.map(|usage| usage > 0.0), known)
}

/// It is 0 unless both values are known.
fn distance(old: Option<f64>, new: Option<f64>) -> f64 {
    old.zip(new).map_or(0.0, |(old, new)| (new - old).abs())
}

/// That of the entry which has moved most. One that has become known or unknown is far.
fn widest_distance(old: &Option<Usages>, new: &Option<Usages>) -> f64 {
    let moved = |(old, new): (&Option<f64>, &Option<f64>)| match old.is_some() == new.is_some() {
        true => distance(*old, *new),
        false => f64::MAX,
    };
    old.iter().flatten().zip(new.iter().flatten()).map(moved).fold(0.0, f64::max)
}

/// A figure that has become known, or was 0, has risen far.
fn rise(old: Option<f64>, new: Option<f64>) -> f64 {
    match (old, new) {
        _ if new <= old => 0.0,
        (Some(old), Some(new)) if old > 0.0 => (new - old) / old,
        _ => f64::MAX,
    }
}
