//! Instants. All accounting runs on time since boot; Unix time is only for the outside world.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::Duration;

/// Longer than any process lives, and short enough to add to any instant.
pub const FOR_EVER: Duration = Duration::from_secs(10_000_000_000);

/// An instant as time since boot, suspended time included. The monitor, its workers and the
/// system's start times of processes share this clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BootTime(#[serde(with = "as_seconds")] Duration);

impl BootTime {
    pub const BOOT: Self = Self(Duration::ZERO);
    pub const NEVER: Self = Self(FOR_EVER);

    /// The time from `earlier` to this instant, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The time between the two, whichever is first.
    pub fn apart_from(self, other: Self) -> Duration {
        self.0.abs_diff(other.0)
    }

    /// The first instant after this one that lies a whole number of `step`s after `origin`.
    pub fn next_on_grid(self, origin: Self, step: Duration) -> Self {
        if self < origin {
            return origin;
        }
        let into_step = self.since(origin).as_nanos() % step.as_nanos();
        self - Duration::from_nanos(into_step as u64) + step
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl Sub<Duration> for BootTime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}

/// An instant on the host's clock, which can be stepped either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
pub struct UnixTime(f64);

impl UnixTime {
    pub fn from_seconds(seconds: f64) -> Self {
        Self(seconds)
    }

    pub fn seconds(self) -> f64 {
        self.0
    }

    pub fn whole_seconds(self) -> i64 {
        self.0 as i64
    }

    /// It is 0 if `earlier` is later, as it can be by another host's clock.
    pub fn seconds_since(self, earlier: Self) -> f64 {
        (self.0 - earlier.0).max(0.0)
    }
}

impl Add<Duration> for UnixTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_secs_f64())
    }
}

/// The present instant, and how time since boot has mapped to Unix time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    pub now: BootTime,
    /// How often the host's clock has been stepped.
    pub steps: u64,
    /// From each instant on, the Unix time of the boot was taken to be this.
    boots: Vec<(BootTime, UnixTime)>,
}

impl Clock {
    const STEPS_KEPT: usize = 64;
    /// A smaller change, in seconds, is drift, or the time between reading the two clocks.
    const SMALLEST_STEP: f64 = 0.5;

    pub fn set(&mut self, now: BootTime, unix: UnixTime) {
        self.now = now;
        let boot = UnixTime(unix.0 - now.0.as_secs_f64());
        if self.boots.last().is_none_or(|(_, last)| (last.0 - boot.0).abs() > Self::SMALLEST_STEP) {
            if self.boots.len() == Self::STEPS_KEPT {
                self.boots.remove(0);
            }
            self.boots.push((now, boot));
            self.steps += 1;
        }
    }

    /// What the host's clock showed at `instant`, even if it has been stepped since.
    pub fn unix_at(&self, instant: BootTime) -> UnixTime {
        let then = self.boots.iter().rfind(|(from, _)| *from <= instant).or(self.boots.first());
        then.map_or(UnixTime::default(), |(_, boot)| *boot) + instant.0
    }

    pub fn unix(&self) -> UnixTime {
        self.unix_at(self.now)
    }

    /// The past instant at which the host's clock, as it is set now, showed `unix`.
    pub fn instant_of(&self, unix: UnixTime) -> BootTime {
        self.now - Duration::try_from_secs_f64(self.unix().0 - unix.0).unwrap_or_default()
    }
}

/// Stores a duration as a number of seconds, and refuses one that arithmetic could overflow on.
pub mod as_seconds {
    use super::{Duration, FOR_EVER};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(duration.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        // Rounding in earlier releases could store a duration a hair below zero.
        let seconds = f64::deserialize(from)?.max(0.0);
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|time| *time <= FOR_EVER);
        duration.ok_or_else(|| D::Error::custom(format!("{seconds:e} seconds is too long")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> BootTime {
        BootTime::BOOT + Duration::from_secs(seconds)
    }

    #[test]
    fn an_instant_before_a_step_keeps_its_unix_time() {
        let mut clock = Clock::default();
        clock.set(at(10), UnixTime(1010.0));
        clock.set(at(20), UnixTime(520.0));
        assert_eq!(clock.unix_at(at(5)), UnixTime(1005.0));
        assert_eq!(clock.unix_at(at(15)), UnixTime(1015.0));
        assert_eq!(clock.unix(), UnixTime(520.0));
        assert_eq!(clock.instant_of(UnixTime(517.0)), at(17));
    }

    #[test]
    fn the_next_instant_on_a_grid_is_always_ahead() {
        let next = |now| at(now).next_on_grid(at(3), Duration::from_secs(5));
        assert_eq!([0, 3, 7, 8].map(next), [3, 8, 8, 13].map(at));
    }
}
