//! How often ads and collector updates may be sent.

use crate::model::Seconds;

/// HTCondor's default `UPDATE_INTERVAL`.
pub const DEFAULT_UPDATE_INTERVAL: Seconds = 300.0;

/// The time in which a ration gains one update. It is longer than the default interval, so that
/// with the first tokens the long-run total stays under twice the default rate.
const REFILL: Seconds = 400.0;

/// Collector updates that may be spent in a burst, and come back slowly.
#[derive(Clone, Copy, Debug)]
pub struct Ration {
    tokens: f64,
    most: f64,
    at: Seconds,
}

impl Ration {
    /// Unspent, it grows to twice what it starts with.
    pub fn new(tokens: f64, at: Seconds) -> Self {
        Self { tokens, most: 2.0 * tokens, at }
    }

    /// Takes a token if that leaves `reserve` for greater needs.
    pub fn take(&mut self, now: Seconds, reserve: f64) -> bool {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        self.tokens = (self.tokens + elapsed / REFILL).min(self.most);
        let granted = self.tokens >= 1.0 + reserve;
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
    /// The least for a device with no news.
    pub quiet: Seconds,
    /// For the status and the ad for unused GPUs, with no news.
    pub pulse: Seconds,
    /// For jobs with no news; devices wait twice as long.
    pub heartbeat: Seconds,
}

impl Waits {
    /// Each arriving ad has the startd evaluate all `stored` ads, so a round of them costs their
    /// number squared. The waits grow likewise, which keeps the startd's share of a core level.
    pub fn new(interval: Seconds, heartbeat: Seconds, stored: usize) -> Self {
        let round = 0.04 * (stored * stored) as f64;
        let quiet = interval.max(2.0 * round);
        let heartbeat = heartbeat.max(quiet);
        let news = interval.max(round / 8.0);
        Self {
            urgent: round / 30.0,
            news,
            fallback: interval.max(round / 2.0),
            quiet,
            pulse: heartbeat.min(120.0).max(news),
            heartbeat,
        }
    }
}

/// Whether `wait` has passed. Ticks jitter, so one that is a moment early counts.
pub fn waited(since: Seconds, now: Seconds, wait: Seconds) -> bool {
    now - since >= wait - (wait / 2.0).min(0.5)
}
