//! When a job's figures have moved enough to be worth an ad, or a collector update.

use super::ration::{Ration, Waits, waited};
use crate::model::{Job, JobReport, Seconds};
use std::rc::Rc;

/// For this long after its first GPU process, a job's updates are not rationed.
const YOUTH: Seconds = 300.0;
/// An update reaches a job only after its starter has reported in, so one is repeated this late.
const REPEAT_AT: Seconds = 10.0;

const AVERAGE_STEP: f64 = 0.02;
const LIVELY_FOR: Seconds = 30.0;

pub enum Send {
    Nothing,
    Ad,
    AdAndUpdate,
}

pub struct JobTag {
    pub job: Rc<Job>,
    /// Set when the ad has to be sent whatever its figures.
    pub outdated: bool,
    /// Whether it is young, or its figures have been moving.
    pub lively: bool,
    sent: Option<(Seconds, JobReport)>,
    advertised: Option<(Seconds, JobReport)>,
    /// Whether its GPU processes have ended since the last update.
    ended: bool,
    was_active: bool,
    ration: Ration,
}

impl JobTag {
    pub fn new(job: Rc<Job>, now: Seconds) -> Self {
        let ration = Ration::new(16.0, now);
        Self {
            job,
            outdated: true,
            lively: true,
            sent: None,
            advertised: None,
            ended: false,
            was_active: true,
            ration,
        }
    }

    /// Decides, and takes it that the ad is then sent.
    pub fn decide(&mut self, job: &JobReport, now: Seconds, waits: Waits) -> Send {
        self.ended |= std::mem::replace(&mut self.was_active, job.active) && !job.active;
        let young = now - job.first_seen < YOUTH;
        self.lively =
            young || self.advertised.as_ref().is_some_and(|(at, _)| now - at < LIVELY_FOR);
        let update = match &self.advertised {
            None => true,
            Some((at, _)) if !waited(*at, now, waits.urgent.max(1.0)) => false,
            Some((at, old)) if young => {
                let repeat = *at < job.first_seen + REPEAT_AT && now >= job.first_seen + REPEAT_AT;
                let tenth = 0.1 * job.energy_joules.unwrap_or(0.0);
                self.ended
                    || repeat
                    || moved(old, job, young)
                    || differ(old.energy_joules, job.energy_joules, tenth)
            }
            // A job may end at any moment, so lesser news leaves tokens for what its record needs.
            Some((_, old)) => {
                let leapt = job.memory_mib > old.memory_mib.map(|mib| mib + mib / 20);
                if leapt || differ(old.average_usage, job.average_usage, AVERAGE_STEP) {
                    self.ration.take(now, 0.0)
                } else if self.ended || job.memory_mib != old.memory_mib {
                    self.ration.take(now, 6.0)
                } else {
                    moved(old, job, young) && self.ration.take(now, 14.0)
                }
            }
        };
        let ad = self.sent.as_ref().is_none_or(|(at, old)| {
            // A policy must learn at once that a job is no longer known to be idle.
            let woke = old.idle_seconds > Some(0.0) && job.idle_seconds < old.idle_seconds;
            let wait = if moved(old, job, young) { waits.news } else { waits.heartbeat };
            woke || waited(*at, now, wait)
        });
        if !(update || ad || self.outdated) {
            return Send::Nothing;
        }
        (self.sent, self.outdated) = (Some((now, job.clone())), false);
        if !update {
            return Send::Ad;
        }
        (self.advertised, self.ended) = (self.sent.clone(), false);
        Send::AdAndUpdate
    }
}

fn differ(old: Option<f64>, new: Option<f64>, by: f64) -> bool {
    old.zip(new).map_or(old.is_some() != new.is_some(), |(old, new)| (new - old).abs() > by)
}

fn moved(old: &JobReport, new: &JobReport, young: bool) -> bool {
    differ(
        old.average_usage,
        new.average_usage,
        if young { AVERAGE_STEP / 4.0 } else { AVERAGE_STEP },
    ) || differ(old.recent_usage, new.recent_usage, 0.1)
        || old.memory_mib != new.memory_mib
        || old.attribution != new.attribution
}
