//! A job's usage of one device over its run, in bounded room.

use super::span::Span;
use crate::model::{Usages, as_seconds};
use crate::tuning::timeline::MOST_PARTS;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// No part of a record's timeline is shorter than a poll.
const SHORTEST_PART: Duration = Duration::from_secs(1);
/// The parts are made from at most this many slices. A change in usage is then blurred by under two
/// fifths of a part.
const MOST_SLICES: usize = 128;
/// Slices begin this short, and double as the run grows.
const FIRST_SLICE: Duration = Duration::from_millis(250);
/// A part is unknown unless this much of it was measured.
const LEAST_MEASURED_PART: f64 = 0.5;

/// Equal slices of time from the job's start. All times here are the job's age.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageTimeline {
    /// How often the slices have doubled in length.
    doublings: u8,
    /// The measured and the busy milliseconds of each.
    slices: Vec<[u64; 2]>,
    /// Where the last stretch ended.
    #[serde(with = "as_seconds")]
    pub until: Duration,
}

impl UsageTimeline {
    /// In seconds.
    fn slice_length(&self) -> f64 {
        FIRST_SLICE.as_secs_f64() * 2_f64.powi(self.doublings.into())
    }

    /// Adds a stretch that ends at `age`, as if its work were evenly spread.
    pub fn add(&mut self, age: Duration, span: Span) {
        let Some(usage) = span.fraction() else { return };
        let (from, to) = (age.saturating_sub(span.known).as_secs_f64(), age.as_secs_f64());
        while to > self.slice_length() * MOST_SLICES as f64 {
            let join = |pair: &[[u64; 2]]| {
                [0, 1].map(|at| pair.iter().fold(0_u64, |sum, it| sum.saturating_add(it[at])))
            };
            self.slices = self.slices.chunks(2).map(join).collect();
            self.doublings += 1;
        }
        let length = self.slice_length();
        self.slices.resize(self.slices.len().max((to / length).ceil() as usize), [0; 2]);
        for (index, [known, busy]) in
            self.slices.iter_mut().enumerate().skip((from / length) as usize)
        {
            let begins = index as f64 * length;
            let millis = 1e3 * (to.min(begins + length) - from.max(begins)).max(0.0);
            *known = known.saturating_add(millis.round() as u64);
            *busy = busy.saturating_add((millis * usage).round() as u64);
        }
        self.until = self.until.max(age);
    }

    /// The usage between two ages in seconds, if enough of that time was measured.
    fn usage(&self, from: f64, to: f64) -> Option<f64> {
        let (length, mut known, mut busy) = (self.slice_length(), 0.0, 0.0);
        let slices = self.slices.iter().enumerate().take((to / length).ceil() as usize);
        for (index, slice) in slices.skip((from / length) as usize) {
            // The last slice is filled only in part.
            let begins = index as f64 * length;
            let ends = (begins + length).min(self.until.as_secs_f64());
            let inside = (to.min(ends) - from.max(begins)) / (ends - begins);
            if ends > begins && inside > 0.0 {
                known += inside * slice[0] as f64 / 1e3;
                busy += inside * slice[1] as f64 / 1e3;
            }
        }
        (known >= LEAST_MEASURED_PART * (to - from) && known > 0.0).then(|| (busy / known).min(1.0))
    }
}

/// The usage of all `timelines` together, in equal parts of a run of this length. A part that one of
/// them lacks would be too low, and so is unknown.
pub fn equal_parts(timelines: &[&UsageTimeline], run: Duration) -> Usages {
    let count = (run.div_duration_f64(SHORTEST_PART) as usize).clamp(1, MOST_PARTS);
    let edge = |index: usize| run.as_secs_f64() * index as f64 / count as f64;
    let part = |index| timelines.iter().map(|it| it.usage(edge(index), edge(index + 1))).sum();
    (0..count).map(part).collect()
}
