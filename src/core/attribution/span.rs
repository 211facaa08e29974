//! Measured time, and how much of it was busy.

use crate::model::{BootTime, as_seconds};
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    #[serde(with = "as_seconds")]
    pub known: Duration,
    #[serde(with = "as_seconds")]
    pub busy: Duration,
}

impl Span {
    pub fn idle(known: Duration) -> Self {
        Self { known, busy: Duration::ZERO }
    }

    /// The busy part, or `None` if nothing was measured.
    pub fn fraction(self) -> Option<f64> {
        (!self.known.is_zero()).then(|| self.busy.div_duration_f64(self.known).min(1.0))
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { known: self.known.mul_f64(factor), busy: self.busy.mul_f64(factor) }
    }

    /// What has been added since the total was `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            known: self.known.saturating_sub(earlier.known),
            busy: self.busy.saturating_sub(earlier.busy),
        }
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.known += other.known;
        self.busy += other.busy;
    }
}

/// Samples, each with the instant at which it ended. A job that started among them gets only
/// those from its own run.
#[derive(Debug, Default)]
pub struct Samples(Vec<(BootTime, Span)>);

impl Samples {
    /// Adds a sample before the others.
    pub fn push_front(&mut self, end: BootTime, span: Span) {
        self.0.insert(0, (end, span));
    }

    pub fn make_idle(&mut self) {
        self.0.iter_mut().for_each(|(_, span)| span.busy = Duration::ZERO);
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (BootTime, Span)> + Clone {
        self.0.iter().copied()
    }

    pub fn start(&self) -> Option<BootTime> {
        self.0.first().map(|(end, span)| *end - span.known)
    }

    pub fn total(&self) -> Span {
        let mut total = Span::default();
        self.0.iter().for_each(|(_, span)| total += *span);
        total
    }

    /// The part that lies after `start`.
    pub fn after(&self, start: BootTime) -> Span {
        let mut total = Span::default();
        for &(end, span) in &self.0 {
            let inside = end.since(start);
            total += match inside < span.known {
                true => span.scaled(inside.div_duration_f64(span.known)),
                false => span,
            };
        }
        total
    }
}
