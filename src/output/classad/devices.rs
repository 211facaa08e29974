//! When a device's ad is worth sending. Its seconds and its peak gather until then.

use super::ad::Ad;
use super::blocks::{self, Dates};
use super::ration::{Waits, waited};
use crate::model::*;

/// What the startd has been told of a device.
#[derive(Default, PartialEq)]
struct Told {
    highest_peak: Option<u64>,
    ids: Vec<String>,
    has_power: bool,
    /// Since when the jobs on it get figures of their own, if they do.
    own_figures: Option<Seconds>,
}

#[derive(Default)]
pub struct DeviceTag {
    sent_at: Option<Seconds>,
    busy: Option<Seconds>,
    peak: Option<u64>,
    told: Told,
    told_watts: Option<f64>,
    /// Whether it has gone unread, so that the startd would derive wrong figures from its ads.
    has_gap: bool,
}

/// What holds for all devices in one report.
pub struct Round<'a> {
    pub report: &'a Report,
    pub now: Seconds,
    /// How long the monitor has run.
    pub age: Seconds,
    pub per_job: bool,
    pub forced: bool,
    pub waits: Waits,
    pub dates: Dates,
}

impl DeviceTag {
    pub fn report(&mut self, gpu: &DeviceReport, round: &Round) -> Option<Ad> {
        self.busy = sum_known([self.busy, gpu.busy_seconds]);
        self.peak = self.peak.max(gpu.memory_mib);
        let watts = gpu.power.power_watts;
        let news = Told {
            highest_peak: self.told.highest_peak.max(self.peak),
            ids: gpu.ids(),
            has_power: watts.is_some(),
            own_figures: gpu.watched_since.filter(|_| round.per_job),
        };
        let withdrawn =
            self.told.own_figures.is_some() && self.told.own_figures != news.own_figures;
        let went_unread = withdrawn && round.report.status != Status::Stopped;
        self.has_gap = !gpu.blind && (self.has_gap || went_unread);

        let waits = round.waits;
        let wait = if withdrawn || news.ids != self.told.ids {
            0.0
        } else if news != self.told {
            waits.news
        } else if !gpu.trusted && (self.busy.is_some() || self.peak.is_some()) {
            waits.fallback
        } else {
            let swung =
                watts.zip(self.told_watts).is_some_and(|(new, old)| (new - old).abs() > old / 4.0);
            let longest = if swung { waits.pulse } else { 2.0 * waits.heartbeat };
            // The slot's DeviceGPUsAverageUsage lags by this wait, so it starts short.
            longest.min(round.age / 2.0).max(waits.quiet)
        };
        if !round.forced && self.sent_at.is_some_and(|at| !waited(at, round.now, wait)) {
            return None;
        }
        (self.sent_at, self.told, self.told_watts) = (Some(round.now), news, watts);
        let mut ad = blocks::device(
            gpu,
            self.busy.take(),
            self.peak.take(),
            round.report.simulated,
            round.dates,
        );
        if withdrawn {
            ad = blocks::without_job_figures(ad);
        }
        if self.has_gap {
            ad = blocks::without_derived_figures(ad);
        }
        Some(ad)
    }
}
