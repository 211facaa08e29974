//! How often ads and collector updates may be sent.

use crate::model::Seconds;

/// HTCondor's default `UPDATE_INTERVAL`.
pub const DEFAULT_UPDATE_INTERVAL: Seconds = 300.0;

/// Allows one collector update per default interval on average, so twice the default in all.
#[derive(Clone, Copy, Debug)]
pub struct Ration {
    tokens: f64,
    most: f64,
    at: Seconds,
}

impl Ration {
    pub fn full(most: f64) -> Self {
        Self { tokens: most, most, at: 0.0 }
    }

    /// Takes a token, going up to `debt` below zero.
    pub fn take(&mut self, now: Seconds, debt: f64) -> bool {
        self.tokens = (self.tokens + (now - self.at) / DEFAULT_UPDATE_INTERVAL).min(self.most);
        self.at = now;
        let granted = self.tokens + debt >= 1.0;
        self.tokens -= f64::from(granted);
        granted
    }
}

/// The waits between the ads of one tag.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    /// For a young job's news.
    pub urgent: Seconds,
    /// For other news.
    pub news: Seconds,
    /// For a device whose jobs depend on its figures.
    pub fallback: Seconds,
    /// For the status and the ad for unused GPUs, with no news.
    pub pulse: Seconds,
    /// For devices and jobs with no news.
    pub heartbeat: Seconds,
}

impl Waits {
    /// Each arriving ad has the startd evaluate all `stored` ads, so a round of them costs their
    /// number squared. The waits grow likewise, which keeps the startd's share of a core level.
    pub fn new(interval: Seconds, heartbeat: Seconds, stored: usize) -> Self {
        let round = 0.04 * (stored * stored) as f64;
        let heartbeat = heartbeat.max(interval).max(round);
        let news = interval.max(round / 8.0);
        Self {
            urgent: round / 30.0,
            news,
            fallback: interval.max(round / 2.0),
            pulse: heartbeat.min(60.0).max(news),
            heartbeat,
        }
    }
}

/// Whether `wait` has passed. Ticks jitter, so one that is a moment early counts.
pub fn waited(since: Seconds, now: Seconds, wait: Seconds) -> bool {
    now - since >= wait - (wait / 2.0).min(0.5)
}
