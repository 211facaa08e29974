//! How busy the nodes of one die are: by their activity counters, or else by their percentages.
//!
//! A percentage is of one moment. A counter misses nothing, but no card has confirmed its scale,
//! so it is compared with the percentage whenever the load is steady.

#[cfg(test)]
mod tests;

use crate::model::{BootTime, Probe, Rate, Source};
use crate::tuning::samples::{MOST_SAMPLE_PERCENT, RATE_COVERS};
use crate::tuning::sharing::SILENT_AFTER;
use std::time::Duration;

/// Bursts of work can fall in step with the polls. So before an activity counter that disagrees with
/// the busy percentage is given up, both are read this many more times.
const CLOSE_READINGS: usize = 8;
/// They are this far apart.
pub const CLOSE_GAP: Duration = Duration::from_millis(9);
/// Those readings are made at most this often for a card.
const CLOSE_LOOK_EVERY: Duration = Duration::from_secs(5);

/// The activity counter is compared with the busy percentage while that stays within this many
/// points. They agree if they differ by at most these points plus this part of the percentage.
const STEADY_PERCENT: f64 = 5.0;
const AGREE_POINTS: f64 = 3.0;
const AGREE_PART: f64 = 0.2;
/// They would agree at any scale on an idle card, so that counts only from this load on.
const TELLING_PERCENT: f64 = 20.0;

/// What the firmware says of one node.
#[derive(Clone, Debug)]
pub struct Gauge {
    /// Read no later than the counters.
    pub percent: Probe<f64>,
    /// One for a whole die, or one for each compute die of a partition.
    pub counters: Option<Vec<u64>>,
}

/// What it says of all nodes at one time.
#[derive(Clone, Debug)]
pub struct Look {
    pub at: BootTime,
    /// The firmware's own count of milliseconds.
    pub ticks: Option<u64>,
    pub gauges: Vec<Gauge>,
}

/// Counters have 32 bits in most tables, and so wrap after 11.9 busy hours.
fn gain(before: u64, after: u64) -> f64 {
    (after as u32).wrapping_sub(before as u32).into()
}

fn agree(a: f64, b: f64) -> bool {
    (a - b).abs() <= AGREE_POINTS + AGREE_PART * a.min(b)
}

impl Look {
    /// A node's mean percentage since `before`, by its counters.
    fn counted_since(&self, before: &Look, node: usize) -> Option<f64> {
        let by_host = self.at.since(before.at).as_secs_f64() * 1e3;
        // Unlike the host's time, the ticks are of the same instant as the counters.
        let ticks = before.ticks.zip(self.ticks).map(|(before, after)| gain(before, after));
        let milliseconds = ticks.filter(|ticks| agree(*ticks, by_host)).unwrap_or(by_host);
        let [before, after] = [before, self].map(|look| look.gauges.get(node)?.counters.as_ref());
        let gains = before?.iter().zip(after?).map(|(before, after)| gain(*before, *after));
        Some(gains.sum::<f64>() / after?.len() as f64 / milliseconds).filter(|it| it.is_finite())
    }
}

/// Whether a node's counters agree with its percentage over these looks, if they can tell.
fn compare(looks: &[&Look], node: usize) -> Option<bool> {
    let percent = |look: &&Look| look.gauges.get(node)?.percent.clone().ok();
    let percents = looks.iter().map(percent).collect::<Option<Vec<f64>>>()?;
    let counted = looks.last()?.counted_since(looks[0], node)?;
    let lowest = percents.iter().copied().reduce(f64::min)?;
    let highest = percents.iter().copied().reduce(f64::max)?;
    (highest - lowest <= STEADY_PERCENT && highest.max(counted) >= TELLING_PERCENT)
        .then(|| agree(counted, (lowest + highest) / 2.0))
}

#[derive(Default)]
pub struct Meter {
    last: Option<Look>,
    distrusts_counters: bool,
    next_close_look: BootTime,
}

impl Meter {
    /// Each node's rate since the last look. `look_again` waits for `CLOSE_GAP` and then looks.
    pub fn rates(&mut self, look: Look, look_again: impl FnMut() -> Look) -> Vec<Probe<Rate>> {
        // The counters know of the work in a longer gap too, but nothing says whose that was.
        let last = self.last.take().filter(|last| look.at.since(last.at) <= SILENT_AFTER);
        if let Some(last) = &last {
            self.check_counters(last, &look, look_again);
        }
        let rate = |(node, gauge): (usize, &Gauge)| {
            let counted = last.as_ref().filter(|_| !self.distrusts_counters).and_then(|last| {
                let percent = look.counted_since(last, node)?;
                // A counter starts over with a reset, and one that misses present work is stuck.
                let is_stuck = percent == 0.0 && gauge.percent.as_ref().is_ok_and(|it| *it > 0.0);
                let rate =
                    Rate { percent, covers: look.at.since(last.at), source: Source::Counter };
                (percent <= MOST_SAMPLE_PERCENT.into() && !is_stuck).then_some(rate)
            });
            let of_moment = |percent| Rate { percent, covers: RATE_COVERS, source: Source::Rates };
            counted.map_or_else(|| gauge.percent.clone().map(of_moment), Ok)
        };
        let rates: Vec<Probe<Rate>> = look.gauges.iter().enumerate().map(rate).collect();
        self.last = Some(look);
        rates
    }

    /// The verdict changes only if a close look confirms what two polls suggest.
    fn check_counters(&mut self, last: &Look, look: &Look, look_again: impl FnMut() -> Look) {
        let contrary = Some(self.distrusts_counters);
        let suspect = (0..look.gauges.len()).find(|node| compare(&[last, look], *node) == contrary);
        let Some(node) = suspect.filter(|_| look.at >= self.next_close_look) else { return };
        self.next_close_look = look.at + CLOSE_LOOK_EVERY;
        let more: Vec<Look> = std::iter::repeat_with(look_again).take(CLOSE_READINGS).collect();
        let looks: Vec<&Look> = std::iter::once(look).chain(&more).collect();
        self.distrusts_counters ^= compare(&looks, node) == contrary;
    }
}
