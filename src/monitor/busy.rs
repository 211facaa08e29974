//! Turns samples and rates into busy seconds.
//!
//! Two rules keep every figure possible. A sample counts once, known by its timestamp. And the
//! time credited never outruns the host by more than one sample, whatever the timestamps
//! say; they are never compared with the host's clock.

use crate::model::{Activity, Ring, Seconds, Source};
use std::collections::VecDeque;
use std::ops::AddAssign;

/// Samples are 1/6 s to 1 s apart. A wider gap is a silence or a step of the clock.
const USUAL_PERIOD: Seconds = 1.0 / 6.0;
const WIDEST_GAP: Seconds = 1.1;
/// How far samples may trail the host. Time further back that is still uncovered is unknown.
const MOST_LAG: Seconds = 2.5;

/// A stretch of measured time, and how much of it was busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub known: Seconds,
    pub busy: Seconds,
}

impl Span {
    pub fn fraction(&self) -> Option<f64> {
        (self.known > 0.0).then(|| (self.busy / self.known).clamp(0.0, 1.0))
    }

    /// Adds up to `seconds` at `percent`, within `budget` in all. Ignores impossible values.
    fn credit(&mut self, seconds: Seconds, percent: f64, budget: Seconds) {
        let seconds = seconds.min(budget - self.known);
        if seconds > 0.0 && (0.0..=100.0).contains(&percent) {
            *self += Span { known: seconds, busy: seconds * percent / 100.0 };
        }
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.known += other.known;
        self.busy += other.busy;
    }
}

pub struct BusyClock {
    /// The host time up to which the device has been accounted for.
    covered: Seconds,
    /// `None` while nothing has been measured.
    pub source: Option<Source>,
    /// The timestamps counted lately, oldest first.
    seen: VecDeque<u64>,
    period: Seconds,
    capacity: u32,
}

impl BusyClock {
    /// History from before `since` is not ours to bill.
    pub fn new(since: Seconds) -> Self {
        Self {
            covered: since,
            source: None,
            seen: VecDeque::new(),
            period: USUAL_PERIOD,
            capacity: 0,
        }
    }

    /// How much time the ring holds at the least, if there is a ring.
    pub fn ring_seconds(&self) -> Option<Seconds> {
        (self.capacity > 0).then(|| f64::from(self.capacity) * self.period.min(USUAL_PERIOD))
    }

    /// Whether the figures come from a ring that holds this much time.
    pub fn lasts(&self, seconds: Seconds) -> bool {
        self.source == Some(Source::Ring) && self.ring_seconds() >= Some(seconds)
    }

    /// Where the time credited so far ends, or at the earliest could have ended by `at`.
    pub fn reached(&self, at: Seconds) -> Seconds {
        self.covered.max(at - WIDEST_GAP)
    }

    pub fn advance(&mut self, at: Seconds, activity: &Activity) -> Span {
        let budget = at - self.covered;
        // Samples do not keep step with polls, so they may run one period ahead of the host.
        let ring_budget = budget + if self.seen.is_empty() { 0.0 } else { self.period };
        let mut span = Span::default();
        let fresh = activity.ring.as_ref().map(|ring| self.fresh(ring)).unwrap_or_default();
        // Newest first: if not all fit, it is the oldest that are from before our time.
        for (seconds, percent) in fresh.into_iter().rev() {
            span.credit(seconds, percent.into(), ring_budget);
        }
        let mut source = Source::Ring;
        if let (Some(rate), 0.0) = (activity.rate, span.known) {
            span.credit(rate.seconds, rate.percent, budget);
            source = rate.source;
        }
        if span.known > 0.0 {
            self.source = Some(source);
        }
        self.covered += span.known;
        if self.covered < at - MOST_LAG {
            self.covered = at - WIDEST_GAP;
        }
        span
    }

    /// The samples not counted before, in order, each with the time that it stands for.
    fn fresh(&mut self, ring: &Ring) -> Vec<(Seconds, u32)> {
        self.capacity = ring.capacity;
        let mut samples = ring.samples.clone();
        samples.sort_unstable();
        let mut newest = self.seen.iter().copied().max();
        let mut fresh = Vec::new();
        for (stamp, percent) in samples {
            if stamp == 0 || self.seen.contains(&stamp) {
                continue;
            }
            let gap = newest.and_then(|newest| stamp.checked_sub(newest));
            if let Some(gap) = gap.map(|gap| gap as f64 / 1e6).filter(|gap| *gap <= WIDEST_GAP) {
                self.period = gap;
            }
            fresh.push((self.period, percent));
            newest = newest.max(Some(stamp));
            self.seen.push_back(stamp);
        }
        // Twice the ring, as a new worker sends all of it again.
        let keep = 2 * ring.samples.len().max(ring.capacity as usize);
        self.seen.drain(..self.seen.len().saturating_sub(keep));
        fresh
    }
}
