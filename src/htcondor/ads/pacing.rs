//! How often each kind of ad is sent, and for how long it holds.

use crate::model::{BootTime, Clock, UnixTime};
use std::time::Duration;

/// The status is sent at least this often.
const STATUS_PERIOD: Duration = Duration::from_secs(120);
/// The default of `-interval`. A shorter one shortens the gaps between ads in proportion.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// Ads that no job's record waits for are this far apart for each stored ad, which keeps
/// their share of the startd's time level.
const ROUTINE_GAP_PER_STORED_AD: Duration = Duration::from_millis(90);
/// A round of all ads costs their number squared, so heartbeats are at least this far apart
/// for each pair. They then fit in the routine gaps.
const HEARTBEAT_PER_PAIR: Duration = Duration::from_millis(80);
/// An ad's dates allow for this much delay in sending the next.
const DATE_SLACK: Duration = Duration::from_secs(30);

/// The waits between ads. Each arriving ad has the startd try all that it has stored, so they
/// grow with the number of stored ads, which keeps the startd's share of a core level.
#[derive(Clone, Copy, Debug)]
pub struct Waits {
    /// Between two ads, of any tags, that no job's record is waiting for.
    pub routine_gap: Duration,
    /// Between two ads of one tag that has news, such as a higher peak.
    pub news: Duration,
    /// The least between two ads of a device that has none.
    pub quiet: Duration,
    pub status: Duration,
    /// Between two ads of a job that has no news. Devices wait twice as long.
    pub heartbeat: Duration,
}

impl Waits {
    pub fn new(interval: Duration, heartbeat: Duration, stored: usize) -> Self {
        let stored = stored as u32;
        let haste = interval.div_duration_f64(DEFAULT_INTERVAL).min(1.0);
        let quiet = interval.max((HEARTBEAT_PER_PAIR * stored * stored).mul_f64(haste));
        let heartbeat = heartbeat.max(quiet);
        Self {
            routine_gap: (ROUTINE_GAP_PER_STORED_AD * stored).mul_f64(haste),
            news: interval,
            quiet,
            status: heartbeat.min(STATUS_PERIOD).max(interval),
            heartbeat,
        }
    }
}

/// Whether `wait` has passed. Reports come a little early or late, so nearly counts.
pub fn has_waited(since: BootTime, now: BootTime, wait: Duration) -> bool {
    now.since(since) >= wait - wait.min(Duration::from_secs(1)) / 2
}

/// When an ad was made, until when it is current, and until when it applies at all.
#[derive(Clone, Copy)]
pub struct Dates {
    pub made: UnixTime,
    pub current_until: i64,
    pub valid_until: i64,
}

impl Dates {
    /// For an ad that is renewed every `period`, and applies for `periods` of them.
    pub fn new(clock: &Clock, period: Duration, periods: u32) -> Self {
        let after = |time: Duration| (clock.unix() + time + DATE_SLACK).whole_seconds();
        Self {
            made: clock.unix(),
            current_until: after(period),
            valid_until: after(period * periods),
        }
    }
}

/// Whether a tag's ad should be sent, and how soon.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Due {
    #[default]
    No,
    /// When the routine gap allows. The ad with the earliest instant goes first.
    Routine(BootTime),
    /// At once, and again the earliest first.
    Urgent(BootTime),
}

impl Due {
    /// The more pressing of the two. An ad keeps its place in line while its figures change.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Due::Urgent(a), Due::Urgent(b)) => Due::Urgent(a.min(b)),
            (Due::Routine(a), Due::Routine(b)) => Due::Routine(a.min(b)),
            (Due::Urgent(_), _) | (_, Due::No) => self,
            _ => other,
        }
    }
}
