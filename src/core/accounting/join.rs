//! Pairs per-process utilization with the samples of the same time.
//!
//! It is read after them. On a slow driver it then covers work whose samples come only with the
//! next reading, and it waits for those.

use super::span::Timeline;
use crate::model::{BootTime, Weights};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Join {
    /// Weights that reach beyond the samples so far, and the samples that are theirs.
    ahead: Option<Weights>,
    samples: Timeline,
}

impl Join {
    /// Takes a reading whose samples are `period` apart and end at `sampled_at`. Returns the
    /// samples that can be shared out now, with their weights if those were read.
    pub fn take(
        &mut self,
        (samples, sampled_at, period): (Timeline, BootTime, Duration),
        weights: Option<Weights>,
    ) -> Option<(Timeline, Option<Weights>)> {
        self.samples.append(samples);
        let mut ready = self.ahead.take();
        match weights {
            Some(new) if new.to > sampled_at + period / 2 => self.ahead = Some(new),
            Some(new) => ready = Some(ready.map_or(new.clone(), |old| joined(old, new))),
            None => {}
        }
        let until = match &ready {
            Some(weights) => weights.to + period / 2,
            None if self.ahead.is_some() => return None,
            None => BootTime::NEVER,
        };
        Some((self.samples.take_until(until), ready))
    }

    /// The time that has been measured, and is held back.
    pub fn held(&self) -> Duration {
        self.samples.total().known
    }
}

/// The mean of two sets that follow each other.
fn joined(first: Weights, second: Weights) -> Weights {
    let (from, to) = (first.from.min(second.from), second.to);
    let mut sums = Ok(BTreeMap::<u32, f64>::new());
    for set in [first, second] {
        let part = set.to.since(set.from).div_duration_f64(to.since(from));
        sums = sums.and_then(|mut sums| {
            for (pid, percent) in set.percents? {
                *sums.entry(pid).or_default() += f64::from(percent) * part;
            }
            Ok(sums)
        });
    }
    let rounded = |(pid, percent): (u32, f64)| (pid, percent.ceil() as u32);
    Weights { from, to, percents: sums.map(|sums| sums.into_iter().map(rounded).collect()) }
}
