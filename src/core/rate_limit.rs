//! A limit on how often something costly is asked of HTCondor.

use crate::model::BootTime;
use std::time::Duration;

/// Allows a burst, and after that one use in each `refill`.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    burst: u32,
    refill: Duration,
    /// When the whole burst will be available again.
    full_at: BootTime,
}

impl RateLimit {
    pub fn new(burst: u32, refill: Duration) -> Self {
        Self { burst, refill, full_at: BootTime::BOOT }
    }

    /// From when on one use is allowed that leaves `reserve` more.
    pub fn allows_at(&self, reserve: u32) -> BootTime {
        self.full_at - self.refill * self.burst.saturating_sub(1 + reserve)
    }

    pub fn spend(&mut self, now: BootTime) {
        self.full_at = self.full_at.max(now) + self.refill;
    }
}
