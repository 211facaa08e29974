//! When a job's figures have moved enough to be worth an ad, or a collector update.

use super::ration::{Ration, Waits, waited};
use crate::model::{Job, JobReport, Seconds};
use std::rc::Rc;

/// For this long after its first GPU process, a job's updates are not rationed.
const YOUTH: Seconds = 300.0;
/// An update reaches a job only after its starter has reported in, so one is repeated this late.
const REPEAT_AT: Seconds = 10.0;

pub enum Send {
    Nothing,
    Ad,
    AdAndUpdate,
}

pub struct JobTag {
    pub job: Rc<Job>,
    /// Set when the ad has to be sent whatever its figures.
    pub outdated: bool,
    pub young: bool,
    sent: Option<(Seconds, JobReport)>,
    advertised: Option<(Seconds, JobReport)>,
    /// Whether its GPU processes have ended since the last update.
    ended: bool,
    was_active: bool,
    ration: Ration,
}

impl JobTag {
    pub fn new(job: Rc<Job>) -> Self {
        let ration = Ration::full(1.0);
        Self {
            job,
            outdated: true,
            young: true,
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
        self.young = young;
        let update = match &self.advertised {
            None => true,
            Some((at, _)) if !waited(*at, now, waits.urgent.max(1.0)) => false,
            Some((at, old)) => {
                let repeat = *at < job.first_seen + REPEAT_AT && now >= job.first_seen + REPEAT_AT;
                let grown = differ(
                    old.energy_joules,
                    job.energy_joules,
                    0.1 * job.energy_joules.unwrap_or(0.0),
                );
                let wanted = self.ended || repeat || grown || moved(old, job, young);
                // The end of its GPU work gives a job's last figures, so that may borrow.
                wanted && (young || self.ration.take(now, if self.ended { 3.0 } else { 0.0 }))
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
    differ(old.average_usage, new.average_usage, if young { 0.005 } else { 0.02 })
        || differ(old.recent_usage, new.recent_usage, 0.1)
        || old.memory_mib != new.memory_mib
        || old.attribution != new.attribution
}
