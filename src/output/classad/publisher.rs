//! Which ads are sent, in which order and how fast.
//!
//! The startd merges ads in the order in which their tags first appeared, and the last value
//! wins. Device ads must come first, so the tags of all others carry a generation that changes
//! when a new device turns up. Job tags are numbered and reused, so there are only ever as many
//! as there have been GPU jobs at one time.

use super::ad::Ad;
use super::blocks::{self, Dates};
use super::devices::{DeviceTag, Round};
use super::jobs::{JobTag, Send};
use super::matching;
use super::ration::{DEFAULT_UPDATE_INTERVAL, Ration, Waits, waited};
use super::watched::Watched;
use crate::model::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

/// The startd notes a job's start within this long of starting its starter.
const START_SLACK: i64 = 2;
/// One burst holds the startd for this many evaluations of an ad against all slots.
const BURST: usize = 60;
const BURST_GAP: Seconds = 0.2;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether a startd is reading. If not, every ad is sent in every report.
    pub paced: bool,
    pub per_job: bool,
    pub interval: Seconds,
    pub heartbeat: Seconds,
}

/// The tags that the startd already holds from an earlier monitor.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedTags {
    devices: BTreeSet<String>,
    jobs: Vec<Option<Job>>,
    retired: usize,
}

pub struct Publisher {
    settings: Settings,
    born: Seconds,
    clock_steps: u64,
    queue: VecDeque<String>,
    next_burst: Seconds,
    devices: BTreeMap<String, DeviceTag>,
    generation: Option<String>,
    /// How many tags of earlier generations the startd still evaluates.
    retired: usize,
    jobs: Vec<Option<JobTag>>,
    blind: Vec<String>,
    watched: Watched,
    sent_watched: Option<(Seconds, Watched)>,
    /// The status that was last sent with its reason, and the one last advertised.
    sent_status: Option<(Seconds, String, Option<String>)>,
    advertised_status: String,
    status_ration: Ration,
    /// Whether tags, job figures or faults have been sent that a successor should know of.
    pub unsaved: bool,
}

impl Publisher {
    pub fn new(settings: Settings, clock: &Clock, saved: SavedTags) -> Self {
        let mut publisher = Self {
            settings,
            born: clock.now,
            clock_steps: clock.steps,
            queue: VecDeque::new(),
            next_burst: 0.0,
            devices: saved.devices.into_iter().map(|id| (id, DeviceTag::default())).collect(),
            generation: None,
            retired: saved.retired,
            jobs: saved
                .jobs
                .into_iter()
                .map(|job| Some(JobTag::new(Rc::new(job?), clock.now)))
                .collect(),
            blind: Vec::new(),
            watched: Watched::default(),
            sent_watched: None,
            sent_status: None,
            advertised_status: String::new(),
            status_ration: Ration::new(6.0, clock.now),
            unsaved: false,
        };
        publisher.generation = publisher.generation_now();
        publisher
    }

    pub fn save(&self) -> SavedTags {
        let job = |tag: &Option<JobTag>| tag.as_ref().map(|tag| Job::clone(&tag.job));
        SavedTags {
            devices: self.devices.keys().cloned().collect(),
            jobs: self.jobs.iter().map(job).collect(),
            retired: self.retired,
        }
    }

    /// A hash of the devices (FNV-1a), so that a monitor without saved tags finds the same one.
    fn generation_now(&self) -> Option<String> {
        let bytes = self.devices.keys().flat_map(|id| id.bytes().chain([b',']));
        let hash =
            bytes.fold(0x811c_9dc5_u32, |h, byte| (h ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        (!self.devices.is_empty()).then(|| format!("{hash:08x}"))
    }

    fn stored(&self) -> usize {
        self.devices.len() + self.jobs.len() + 3 + self.retired
    }

    fn waits(&self) -> Waits {
        Waits::new(self.settings.interval, self.settings.heartbeat, self.stored())
    }

    fn push(&mut self, ad: &Ad) {
        self.queue.extend(ad.blocks());
    }

    /// Whether no job's figures are needed within the second.
    pub fn can_wait(&self) -> bool {
        self.settings.paced && !self.jobs.iter().flatten().any(|tag| tag.lively)
    }

    /// Whether so much is waiting that a further report should be put off.
    pub fn is_backlogged(&self) -> bool {
        self.queue.len() > 3 * self.stored() + 16
    }

    /// The blocks that may be written now.
    pub fn take_burst(&mut self, now: Seconds, all: bool) -> Vec<String> {
        if all || !self.settings.paced {
            return self.queue.drain(..).collect();
        }
        if self.next_burst().is_none_or(|at| now < at) {
            return Vec::new();
        }
        self.next_burst = now + BURST_GAP;
        let count = (BURST / self.stored()).clamp(1, self.queue.len());
        self.queue.drain(..count).collect()
    }

    pub fn next_burst(&self) -> Option<Seconds> {
        (!self.queue.is_empty()).then_some(self.next_burst)
    }

    pub fn report(&mut self, report: &Report, clock: &Clock) {
        // Every date that the startd holds is wrong after the host's clock has been stepped.
        let stepped = std::mem::replace(&mut self.clock_steps, clock.steps) != clock.steps;
        let everything = !self.settings.paced || stepped || report.status == Status::Stopped;
        let queued_before = self.queue.len();
        for gpu in &report.gpus {
            self.devices.entry(gpu.uuid.clone()).or_default();
        }
        let waits = self.waits();
        let round = Round {
            report,
            now: clock.now,
            age: clock.now - self.born,
            per_job: self.settings.per_job,
            forced: everything,
            waits,
            dates: dates(clock, waits.heartbeat, 3.0),
        };
        for gpu in &report.gpus {
            let ad = self.devices.get_mut(&gpu.uuid).and_then(|tag| tag.report(gpu, &round));
            ad.iter().for_each(|ad| self.push(ad));
        }
        let old_generation = self.generation.take();
        self.generation = self.generation_now();
        let renewed = self.generation != old_generation;
        self.unsaved |= renewed;
        if renewed && old_generation.is_some() {
            self.retired += self.jobs.len() + 2;
        }
        if let Some(generation) = &self.generation {
            let dates = dates(clock, self.settings.interval, 3.0);
            let ad = blocks::machine(&format!("machine-{generation}"), report, dates);
            // It keeps its interval by going ahead of ads that merely wait their turn.
            let settled = self.settings.paced && !renewed && queued_before == 0;
            let place = if settled { 0 } else { self.queue.len() };
            ad.blocks().into_iter().for_each(|block| self.queue.insert(place, block));
        }

        let blind: Vec<String> =
            report.gpus.iter().filter(|g| g.blind).flat_map(DeviceReport::ids).collect();
        if std::mem::replace(&mut self.blind, blind) != self.blind || everything || renewed {
            self.jobs.iter_mut().flatten().for_each(|tag| tag.outdated = true);
        }
        self.watched.follow(&report.gpus, clock);
        if renewed {
            self.sent_watched = None;
        } else if let (true, Some(sent)) = (everything, &mut self.sent_watched) {
            sent.0 = f64::NEG_INFINITY;
        }
        self.jobs(&report.jobs, clock);
        if let (true, true, Some(old)) = (renewed, self.settings.per_job, old_generation) {
            // A job that has just ended may still have an ad of the old generation.
            let jobs = (0..self.jobs.len()).map(|position| format!("job{position}-{old}"));
            for tag in [format!("unused-{old}")].into_iter().chain(jobs) {
                self.push(&blocks::retired_job(&tag));
            }
        }
        self.status(report, everything, clock);
    }

    /// Sends the jobs' news. Under a startd this is called after every poll.
    pub fn jobs(&mut self, jobs: &[JobReport], clock: &Clock) {
        let (true, Some(generation)) = (self.settings.per_job, self.generation.clone()) else {
            return;
        };
        let tag = |position: usize| format!("job{position}-{generation}");
        let mut unplaced: BTreeMap<&Job, &JobReport> =
            jobs.iter().map(|job| (&*job.job, job)).collect();
        let mut placed: Vec<Option<&JobReport>> =
            self.jobs.iter().map(|tag| unplaced.remove(&*tag.as_ref()?.job)).collect();
        for job in unplaced.into_values() {
            let position = placed.iter().position(Option::is_none).unwrap_or(placed.len());
            if position == placed.len() {
                placed.push(None);
                self.jobs.push(None);
            }
            placed[position] = Some(job);
            self.jobs[position] = Some(JobTag::new(job.job.clone(), clock.now));
        }

        let waits = self.waits();
        let mut ads = Vec::new();
        for (position, (entry, job)) in self.jobs.iter_mut().zip(placed).enumerate() {
            let (Some(state), Some(job)) = (entry.as_mut(), job) else {
                ads.extend(entry.take().map(|_| blocks::retired_job(&tag(position))));
                continue;
            };
            let update = match state.decide(job, clock.now, waits) {
                Send::Nothing => continue,
                Send::Ad => false,
                Send::AdAndUpdate => self.settings.paced,
            };
            let started_by = clock.unix_at(job.job.started()) as i64 + START_SLACK;
            // It outlasts the ad for unused GPUs, whose zeros would show if the monitor died.
            let dates = dates(clock, waits.heartbeat, 4.0);
            let mut ad = blocks::job(&tag(position), job, started_by, &self.blind, dates);
            ad.update = update;
            ads.push(ad);
        }
        self.unsaved |= !ads.is_empty();

        // Zeros must never show through for a job that has figures, even between two ads. So
        // they are taken back before the job ads, and extended only after them.
        self.watched.except = matching::may_miss(jobs, &self.blind);
        let unused = |watched: &Watched| {
            blocks::unused(
                &format!("unused-{generation}"),
                watched,
                dates(clock, waits.pulse, 1.25),
            )
        };
        let (mut at, mut sent) = self.sent_watched.take().unzip();
        if sent.as_ref() != Some(&self.watched) && !ads.is_empty() {
            let common = sent.clone().unwrap_or_default().common(&self.watched);
            if sent.as_ref() != Some(&common) {
                ads.insert(0, unused(&common));
                (at, sent) = (Some(clock.now), Some(common));
            }
        }
        if sent.as_ref() != Some(&self.watched)
            || at.is_none_or(|at| waited(at, clock.now, waits.pulse))
        {
            ads.push(unused(&self.watched));
            (at, sent) = (Some(clock.now), Some(self.watched.clone()));
        }
        self.sent_watched = at.zip(sent);
        ads.iter().for_each(|ad| self.push(ad));
    }

    fn status(&mut self, report: &Report, forced: bool, clock: &Clock) {
        let waits = self.waits();
        // Everything that should reach the collector, and the jobs, without delay.
        let state = format!("{:?}", (report.status, blocks::lists(report), &self.blind));
        let update = self.settings.paced
            && state != self.advertised_status
            && self.status_ration.take(clock.now, 0.0);
        let changed = self.sent_status.as_ref().is_none_or(|(_, sent, _)| *sent != state);
        let due = self.sent_status.as_ref().is_some_and(|(at, _, reason)| {
            *reason != report.reason || waited(*at, clock.now, waits.pulse)
        });
        self.unsaved |= changed;
        if !(forced || update || changed || due) {
            return;
        }
        // The collector's copy must still be valid when the next regular update replaces it.
        let dates = dates(clock, waits.pulse + DEFAULT_UPDATE_INTERVAL, 2.0);
        if update {
            self.advertised_status = state.clone();
        }
        self.sent_status = Some((clock.now, state, report.reason.clone()));
        self.push(&blocks::status(report, dates, update));
    }
}

/// For an ad that is renewed every `period`, and applies for `periods` of them.
fn dates(clock: &Clock, period: Seconds, periods: f64) -> Dates {
    const SLACK: Seconds = 30.0;
    let made = clock.unix();
    Dates {
        made,
        current_until: (made + period + SLACK) as i64,
        valid_until: (made + periods * period + SLACK) as i64,
    }
}
