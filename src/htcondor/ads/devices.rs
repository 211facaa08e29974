//! When a device's ad is worth sending. Its busy seconds and its peak gather until then.

use super::pacing::{Due, Waits, has_waited};
use crate::model::{BootTime, DeviceReport, sum_known};
use std::time::Duration;

/// A swing in power of this part is sent as often as the status.
const POWER_SWING: f64 = 0.25;

/// What the startd has been sent of a device.
struct Sent {
    /// The time of the last report that went into the ad.
    at: BootTime,
    names: Vec<String>,
    highest_peak: Option<u64>,
    watts: Option<f64>,
}

pub struct DeviceAd {
    pub latest: DeviceReport,
    latest_at: BootTime,
    pub due: Due,
    busy_seconds: Option<f64>,
    peak_mib: Option<u64>,
    sent: Option<Sent>,
}

impl DeviceAd {
    pub fn new(latest: DeviceReport) -> Self {
        Self {
            latest,
            latest_at: BootTime::BOOT,
            due: Due::No,
            busy_seconds: None,
            peak_mib: None,
            sent: None,
        }
    }

    pub fn was_never_sent(&self) -> bool {
        self.sent.is_none()
    }

    /// `longest` is the most that the ad may wait if it has no news.
    pub fn update(&mut self, gpu: &DeviceReport, now: BootTime, waits: Waits, longest: Duration) {
        self.busy_seconds = sum_known([self.busy_seconds, gpu.busy_seconds]);
        self.peak_mib = self.peak_mib.max(gpu.memory_mib);
        self.latest.clone_from(gpu);
        self.latest_at = now;
        let Some(sent) = self.sent.as_ref().filter(|sent| sent.names == gpu.names()) else {
            return self.due = self.due.or(Due::Urgent(now));
        };
        let watts = gpu.power.power_watts;
        let swung = |(new, old): (f64, f64)| (new - old).abs() > old * POWER_SWING;
        let wait = if self.peak_mib > sent.highest_peak || watts.is_some() != sent.watts.is_some() {
            waits.news
        } else if watts.zip(sent.watts).is_some_and(swung) {
            waits.status.max(waits.quiet)
        } else {
            longest
        };
        if has_waited(sent.at, now, wait.min(longest)) {
            self.due = self.due.or(Due::Routine(now));
        }
    }

    /// The busy seconds and the peak since the last ad, which is then taken as sent.
    pub fn take(&mut self) -> (Option<f64>, Option<u64>) {
        let highest_peak = self.sent.as_ref().and_then(|sent| sent.highest_peak).max(self.peak_mib);
        let (names, watts) = (self.latest.names(), self.latest.power.power_watts);
        (self.sent, self.due) =
            (Some(Sent { at: self.latest_at, names, highest_peak, watts }), Due::No);
        (self.busy_seconds.take(), self.peak_mib.take())
    }
}
