//! Turns a device's samples and rates into busy time.
//!
//! The time credited never outruns the host by more than two samples, whatever a driver says.

use super::span::{Samples, Span};
use crate::model::{Activity, BootTime, Ring, Sample, Source};
use crate::tuning::samples::{
    MOST_LAG, MOST_RATE_PERCENT, MOST_SAMPLE_PERCENT, SHORTEST_SAMPLE, USUAL_GAP, WIDEST_GAP,
};
use std::time::Duration;

pub struct BusyClock {
    /// The host time up to which the device has been accounted for.
    covered: BootTime,
    /// `None` while nothing has been measured.
    pub source: Option<Source>,
    /// The timestamp of the last sample. It only tells where a new worker's samples begin.
    newest_timestamp: u64,
    /// The time between two samples.
    pub period: Duration,
    capacity: u32,
}

impl BusyClock {
    /// History from before `since` is not ours to bill.
    pub fn new(since: BootTime) -> Self {
        Self { covered: since, source: None, newest_timestamp: 0, period: USUAL_GAP, capacity: 0 }
    }

    /// How much time the ring holds at the least, if there is a ring.
    pub fn ring_length(&self) -> Option<Duration> {
        (self.capacity > 0).then(|| self.period.min(USUAL_GAP) * self.capacity)
    }

    /// Whether the figures come from a ring that holds this much time.
    pub fn has_ring_of(&self, length: Duration) -> bool {
        self.source == Some(Source::Ring) && self.ring_length() >= Some(length)
    }

    /// The time that this reading adds.
    pub fn advance(&mut self, activity: &Activity) -> Samples {
        let at = activity.at;
        let mut placed = activity.ring.as_ref().map(|ring| self.lay(at, ring)).unwrap_or_default();
        let mut source = Source::Ring;
        if let Some(rate) = activity.rate.filter(|_| placed.total().known.is_zero()) {
            let busy = fraction(rate.percent, MOST_RATE_PERCENT);
            placed = place(at, &[(rate.covers, busy)], at.since(self.covered));
            source = rate.source;
        }
        let known = placed.total().known;
        if !known.is_zero() {
            self.source = Some(source);
        }
        self.covered = self.covered + known;
        if at.since(self.covered) > MOST_LAG {
            self.covered = at - WIDEST_GAP;
        }
        placed
    }

    fn lay(&mut self, at: BootTime, ring: &Ring) -> Samples {
        self.capacity = ring.capacity;
        self.period = ring.samples.last().map_or(self.period, |sample| sample.length());
        let before = std::mem::replace(&mut self.newest_timestamp, ring.newest_timestamp);
        // Samples do not keep step with polls, so they may run one period ahead of the host. They run
        // another ahead if the newest was withheld from the first reading.
        let most = (at + 2 * self.period).since(self.covered);
        // Two workers' timestamps are within microseconds, unless the host's clock has stepped.
        let by_timestamps = Some(Duration::from_micros(ring.newest_timestamp.abs_diff(before)));
        let room = match ring.is_first {
            true => by_timestamps.filter(|time| *time <= most).unwrap_or(at.since(self.covered)),
            false => most,
        };
        let busy = |it: &Sample| (it.length(), fraction(it.percent().into(), MOST_SAMPLE_PERCENT));
        place(at, &ring.samples.iter().map(busy).collect::<Vec<_>>(), room)
    }
}

/// `None` for a value that is garbage.
pub fn fraction(percent: f64, most: u32) -> Option<f64> {
    (0.0..=most.into()).contains(&percent).then(|| percent.min(100.0) / 100.0)
}

/// Lays samples of a length and a busy fraction back from `end`, within `room` in all. If not all
/// fit, it is the oldest that are from before our time.
fn place(mut end: BootTime, samples: &[(Duration, Option<f64>)], mut room: Duration) -> Samples {
    let mut placed = Samples::default();
    for &(length, busy) in samples.iter().rev() {
        let known = length.min(room);
        if let Some(busy) = busy.filter(|_| known >= SHORTEST_SAMPLE) {
            placed.push_front(end, Span { known, busy: known.mul_f64(busy) });
            room -= known;
        }
        end = end - length;
    }
    placed
}
