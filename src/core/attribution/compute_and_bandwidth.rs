//! How full a device was: its compute, its bandwidth and its tensor cores.
//!
//! Drivers do not split these by process, so a job gets them only for time in which it was alone.

use super::busy::fraction;
use super::span::Span;
use crate::model::{BootTime, ComputeAndBandwidth, as_seconds};
use crate::tuning::samples::MOST_RATE_PERCENT;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A job's compute and bandwidth are given if it had each GPU to itself for this part of its
/// run, and did this part of its work then. Less would say little about the job.
const LEAST_PART_ALONE: f64 = 1.0 / 3.0;

/// The sum of some readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ComputeAndBandwidthSum {
    pub compute: Span,
    pub bandwidth: Span,
    #[serde(default)]
    pub tensor: Span,
}

impl ComputeAndBandwidthSum {
    pub fn add(&mut self, reading: ComputeAndBandwidth) {
        let figures = [
            (&mut self.compute, reading.compute),
            (&mut self.bandwidth, reading.bandwidth),
            (&mut self.tensor, reading.tensor),
        ];
        for (total, percent) in figures {
            if let Some(part) = percent.and_then(|percent| fraction(percent, MOST_RATE_PERCENT)) {
                *total += Span { known: reading.covers, busy: reading.covers.mul_f64(part) };
            }
        }
    }
}

/// One job's part of a device's readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OwnComputeAndBandwidth {
    totals: ComputeAndBandwidthSum,
    /// The job's busy time during those readings, and in all as of the device's last one.
    #[serde(with = "as_seconds")]
    work: Duration,
    #[serde(with = "as_seconds")]
    work_before: Duration,
    /// When the device last did work that may or may not be the job's.
    pub doubted_at: BootTime,
}

impl OwnComputeAndBandwidth {
    /// Takes a reading, of a job that has been alone since `alone_from` and has done `work` in all.
    /// Returns whether it is the job's own.
    pub fn read(
        &mut self,
        reading: ComputeAndBandwidth,
        alone_from: BootTime,
        work: Duration,
    ) -> bool {
        let new_work = work.saturating_sub(std::mem::replace(&mut self.work_before, work));
        let is_own = reading.at - reading.covers >= alone_from.max(self.doubted_at);
        if is_own {
            self.totals.add(reading);
            self.work += new_work;
        }
        is_own
    }

    /// The three means, where they stand for enough of a run with this `total`.
    /// Where the device gives no usage, that says nothing of the run, and its `age` does.
    pub fn means(&self, total: Span, age: Duration) -> [Option<f64>; 3] {
        let run = if total.known.is_zero() { age } else { total.known };
        let has_its_work = self.work >= total.busy.mul_f64(LEAST_PART_ALONE);
        [self.totals.compute, self.totals.bandwidth, self.totals.tensor].map(|span| {
            let has_its_time = span.known >= run.mul_f64(LEAST_PART_ALONE);
            span.fraction().filter(|_| has_its_work && has_its_time)
        })
    }
}
