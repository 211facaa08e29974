//! When the status ad is worth sending, and worth a collector update.

use super::contents;
use super::pacing::{Waits, has_waited};
use crate::core::RateLimit;
use crate::model::{BootTime, Report, Status};
use crate::tuning::delivery::UPDATE_REFILL;

/// Changes of the status earn a burst of so many collector updates.
const STATUS_UPDATE_BURST: u32 = 12;

/// What should reach the collector without delay.
#[derive(Clone, PartialEq)]
struct Health {
    status: Status,
    driver_failed: bool,
    gpu_lists: Vec<(&'static str, String)>,
}

impl Health {
    fn of(report: &Report) -> Self {
        Self {
            status: report.findings.status(),
            driver_failed: report.driver_failed,
            gpu_lists: contents::gpu_lists(report),
        }
    }
}

pub struct StatusAd {
    pub due: bool,
    /// The last ad's time, health and reason.
    sent: Option<(BootTime, Health, Option<String>)>,
    advertised: Option<Health>,
    updates: RateLimit,
}

impl StatusAd {
    pub fn new() -> Self {
        let updates = RateLimit::new(STATUS_UPDATE_BURST, UPDATE_REFILL);
        Self { due: false, sent: None, advertised: None, updates }
    }

    fn wants_update(&self, health: &Health, now: BootTime) -> bool {
        self.advertised.as_ref() != Some(health) && now >= self.updates.allows_at(0)
    }

    pub fn update(&mut self, report: &Report, now: BootTime, waits: Waits) {
        let health = Health::of(report);
        self.due |= self.wants_update(&health, now)
            || self.sent.as_ref().is_none_or(|(at, sent, reason)| {
                *sent != health
                    || *reason != report.findings.reason()
                    || has_waited(*at, now, waits.status)
            });
    }

    /// Takes the ad as sent, and returns whether it asks for a collector update.
    pub fn take(&mut self, report: &Report, now: BootTime) -> bool {
        let health = Health::of(report);
        let update = self.wants_update(&health, now);
        if update {
            self.updates.spend(now);
            self.advertised = Some(health.clone());
        }
        (self.sent, self.due) = (Some((now, health, report.findings.reason())), false);
        update
    }
}
