//! Which ad is sent next, and when.
//!
//! Nothing is queued. Each tag knows whether it is due, and its ad is made from the latest
//! figures when its turn comes.

use super::contents;
use super::devices::DeviceAd;
use super::jobs::{Figures, JobAd};
use super::machine::{MachineAd, RENEW_AFTER_INTERVALS};
use super::pacing::{Dates, Due, Waits};
use super::status::StatusAd;
use super::syntax::Ad;
use super::tags::{SavedTags, Tags};
use crate::htcondor::record::{Record, Route};
use crate::model::*;
use crate::tuning::ads::DEFAULT_UPDATE_INTERVAL;
use std::collections::BTreeMap;
use std::time::Duration;

/// One burst of ads has the startd try about this many stored ads on its slots. It then gets
/// this long for its own work.
const STORED_ADS_PER_BURST: usize = 60;
const BURST_GAP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether a startd is reading. If not, every ad is sent in every report.
    pub paced: bool,
    /// If not, the startd derives job figures from the device ads.
    pub per_job: bool,
    /// A person has no use for the blank ad.
    pub on_a_terminal: bool,
    pub interval: Duration,
    pub heartbeat: Duration,
}

/// Whose ad it is.
#[derive(Clone)]
enum Turn {
    Device(DeviceId),
    Blank,
    Machine,
    Job(JobKey),
    Retirement,
    Status,
}

pub struct Publisher {
    settings: Settings,
    born: BootTime,
    clock_steps: u64,
    tags: Tags,
    /// The latest, for the machine and status ads. `None` until the devices have been looked for.
    report: Option<Report>,
    devices: BTreeMap<DeviceId, DeviceAd>,
    blank_due: bool,
    machine: MachineAd,
    jobs: BTreeMap<JobKey, JobAd>,
    /// Whether the startd's copies of all job ads are no longer good.
    resend_jobs: bool,
    status: StatusAd,
    next_burst: BootTime,
    next_routine: BootTime,
}

impl Publisher {
    pub fn new(settings: Settings, clock: &Clock, saved: SavedTags) -> Self {
        Self {
            settings,
            born: clock.now,
            clock_steps: clock.steps,
            tags: Tags::restore(saved),
            report: None,
            devices: BTreeMap::new(),
            blank_due: false,
            machine: MachineAd::default(),
            jobs: BTreeMap::new(),
            resend_jobs: false,
            status: StatusAd::new(),
            next_burst: clock.now,
            next_routine: clock.now,
        }
    }

    pub fn save(&self) -> SavedTags {
        self.tags.save()
    }

    fn waits(&self) -> Waits {
        Waits::new(self.settings.interval, self.settings.heartbeat, self.tags.stored())
    }

    /// Takes an interval's report. Its jobs are then to be passed to `set_jobs`.
    pub fn set_report(&mut self, report: &Report, clock: &Clock) {
        let now = clock.now;
        // Every date that the startd holds is wrong after the host's clock has been stepped.
        let stepped = std::mem::replace(&mut self.clock_steps, clock.steps) != clock.steps;
        let everything =
            !self.settings.paced || stepped || report.findings.status() == Status::Stopped;
        let new_generation = self.tags.add_devices(report.gpus.iter().map(|gpu| &gpu.uuid));
        self.resend_jobs |= everything || new_generation;
        // Under a startd with no GPU to read, jobs can still be known, and their ads need it too.
        let has_slots =
            self.settings.paced || !(report.gpus.is_empty() || self.settings.on_a_terminal);
        self.blank_due |= has_slots && (everything || new_generation || self.report.is_none());

        let waits = self.waits();
        let longest = match self.settings.per_job {
            // The slot's DeviceGPUsAverageUsage lags by this wait, so it starts short.
            true => (2 * waits.heartbeat).min(now.since(self.born) / 2).max(waits.quiet),
            false => waits.news,
        };
        for gpu in &report.gpus {
            let ad =
                self.devices.entry(gpu.uuid.clone()).or_insert_with(|| DeviceAd::new(gpu.clone()));
            ad.update(gpu, now, waits, longest);
            if everything {
                ad.due = Due::Urgent(now);
            }
        }
        if !self.devices.is_empty() {
            self.machine.update(report, now, self.settings.interval);
            self.machine.due |= everything || new_generation;
        }
        self.status.update(report, now, waits);
        self.status.due |= everything;
        self.report = Some(Report { jobs: Vec::new(), ..report.clone() });
    }

    /// Takes the latest figures of all jobs. An ad takes up to `ad_delay` to reach its job.
    pub fn set_jobs(
        &mut self,
        jobs: &[JobReport],
        route_of: impl Fn(JobKey) -> Route,
        ad_delay: Duration,
        clock: &Clock,
    ) {
        if self.report.is_none() {
            return;
        }
        let now = clock.now;
        let (waits, resend) = (self.waits(), std::mem::take(&mut self.resend_jobs));
        let mut before = std::mem::take(&mut self.jobs);
        for job in jobs {
            let (key, route) = (job.run.key, route_of(job.run.key));
            let record = Record::for_ad(job, route, ad_delay, clock);
            let figures = Figures { job: job.clone(), record, route, ad_delay };
            let mut ad = before.remove(&key).unwrap_or_else(|| JobAd::new(figures.clone()));
            ad.update(figures, now, waits, resend);
            if !self.settings.paced {
                ad.due = Due::Urgent(now);
            }
            self.jobs.insert(key, ad);
        }
        let running: Vec<JobKey> = self.jobs.keys().copied().collect();
        self.tags.follow_jobs(&running, now, resend);
    }

    /// When `take_blocks` will next have something.
    pub fn next_wake(&self) -> BootTime {
        if self.next_turn(false).is_some() {
            self.next_burst
        } else if self.next_turn(true).is_some() {
            self.next_burst.max(self.next_routine)
        } else {
            BootTime::NEVER
        }
    }

    /// The blocks that may be written now, or with `all` everything that is due.
    pub fn take_blocks(&mut self, clock: &Clock, all: bool) -> Vec<String> {
        let (now, all) = (clock.now, all || !self.settings.paced);
        let most = match all {
            true => usize::MAX,
            false if now >= self.next_burst => (STORED_ADS_PER_BURST / self.tags.stored()).max(1),
            false => 0,
        };
        let mut ads = Vec::new();
        while ads.len() < most {
            let turn = self.next_turn(false).or_else(|| {
                let routine = self.next_turn(all || now >= self.next_routine)?;
                self.next_routine = now + self.waits().routine_gap;
                Some(routine)
            });
            let Some(mut ad) = turn.and_then(|turn| self.take_ad(turn, clock)) else { break };
            ad.update &= self.settings.paced;
            ads.push(ad);
            self.next_burst = now + BURST_GAP;
        }
        ads.iter().flat_map(Ad::blocks).collect()
    }

    fn next_turn(&self, routine_too: bool) -> Option<Turn> {
        let earliest = |when: fn(Due) -> Option<BootTime>| {
            let devices = self
                .devices
                .iter()
                .filter_map(|(id, ad)| Some((when(ad.due)?, Turn::Device(id.clone()))));
            let jobs =
                self.jobs.iter().filter_map(|(job, ad)| Some((when(ad.due)?, Turn::Job(*job))));
            devices.chain(jobs).min_by_key(|(since, _)| *since).map(|(_, turn)| turn)
        };
        // A new device's tag has to appear before the blank ad's, and that before any job's.
        let new_device = self.devices.iter().find(|(_, ad)| ad.was_never_sent());
        let first = new_device.map(|(id, _)| Turn::Device(id.clone()));
        let first = first.or(self.blank_due.then_some(Turn::Blank));
        // By hand, and at the end, the status comes last and so closes the report.
        let status_first =
            self.settings.paced && self.report.as_ref()?.findings.status() != Status::Stopped;
        let status = self.status.due.then_some(Turn::Status);
        let machine = self.machine.due.then_some(Turn::Machine);
        first
            .or_else(|| machine.clone().or(status.clone()).filter(|_| status_first))
            .or_else(|| {
                earliest(|due| if let Due::Urgent(since) = due { Some(since) } else { None })
            })
            .or(machine)
            .or((!self.tags.retirements.is_empty()).then_some(Turn::Retirement))
            .or(status)
            .or_else(|| {
                let routine = |due| if let Due::Routine(since) = due { Some(since) } else { None };
                routine_too.then(|| earliest(routine))?
            })
    }

    fn take_ad(&mut self, turn: Turn, clock: &Clock) -> Option<Ad> {
        let (now, waits, report) = (clock.now, self.waits(), self.report.as_ref()?);
        Some(match turn {
            Turn::Device(id) => {
                let device = self.devices.get_mut(&id)?;
                let (busy, peak) = device.take();
                let dates = Dates::new(clock, waits.heartbeat, 3);
                contents::device(&device.latest, busy, peak, report.simulated, dates)
            }
            Turn::Blank => {
                self.blank_due = false;
                contents::blank(&self.tags.blank(), self.settings.per_job)
            }
            Turn::Machine => {
                self.machine.take(report, now);
                let dates = Dates::new(clock, self.settings.interval, RENEW_AFTER_INTERVALS + 1);
                contents::machine(&self.tags.machine(), report, dates)
            }
            Turn::Job(key) => {
                let job = self.jobs.get_mut(&key)?;
                let update = job.take(now);
                let tag = self.tags.for_job(key, &job.latest.job.slot);
                let dates = Dates::new(clock, waits.heartbeat, 3);
                let mut ad = contents::job(&tag, &job.latest, clock.unix_at(key.started), dates);
                ad.update = update;
                ad
            }
            Turn::Retirement => self.tags.retirements.pop()?,
            Turn::Status => {
                let update = self.status.take(report, now) && self.settings.paced;
                // The collector's copy must still be valid when the next regular update replaces it.
                contents::status(
                    report,
                    Dates::new(clock, waits.status + DEFAULT_UPDATE_INTERVAL, 2),
                    update,
                )
            }
        })
    }
}
