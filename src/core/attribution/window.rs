//! What has lately been observed on one device. Nothing here says what is which job's.

use super::level::Level;
use super::presence::{Presence, Users};
use super::span::{Samples, Span};
use crate::model::{BootTime, Bounds, ComputeAndBandwidth, JobKey, Weights, Whose};
use crate::tuning::samples::MOST_LAG;
use crate::tuning::sharing::WINDOW;
use std::ops::Range;
use std::time::Duration;

/// Cuts `WINDOW` short where polls are faster than normal, which bounds the work of a reading.
const MOST_CLOSED_SLICES: usize = 48;

/// One look at the device, with all that was read since the look before.
#[derive(Default)]
pub struct Slice {
    pub at: BootTime,
    /// Whether the device had gone unwatched since the look before, or during its samples.
    pub follows_gap: bool,
    /// The jobs that hold the device or have been on it.
    pub holders: Vec<JobKey>,
    /// `None` if the driver gives no list, or is known to leave processes out.
    pub users: Option<Users>,
    /// `None` if it could not be read.
    pub memory: Option<Level>,
    /// The most memory that a process has ever held, where the driver keeps that.
    pub peaks: Vec<(Whose, u64)>,
    pub samples: Samples,
    /// Whether they may show work that nobody did.
    pub is_in_doubt: bool,
    /// The card's last power, as a part of the higher and of the lower of its limit and its default.
    pub power: Option<Bounds<f64>>,
    /// When the samples were read, and those before them.
    pub sampled_at: BootTime,
    pub sampled_before: BootTime,
    /// The time between two, which is how far they can trail the work that they show.
    pub lag: Duration,
    pub weights: Option<Weights>,
    /// Who may be using the video encoder or decoder.
    pub video_users: Vec<Whose>,
    pub compute_and_bandwidth: Option<ComputeAndBandwidth>,
}

impl Slice {
    pub fn users(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.users.iter().flat_map(|users| users.iter().map(|(whose, _)| whose))
    }

    /// Whether it is known whose all its processes and all its memory are.
    pub fn is_traced(&self) -> bool {
        let is_listed = |it: Level| !it.listed.0.is_partial && it.unlisted() <= it.noise();
        self.users.is_some()
            && !self.is_in_doubt
            && !self.users().any(Whose::is_unknown)
            && self.memory.is_some_and(is_listed)
    }

    /// The most memory that the driver puts down to a job's own processes.
    pub fn bytes_of(&self, job: JobKey) -> u64 {
        let listed = self.users.iter().flat_map(|users| users.iter()).map(|it| (&it.0, it.1.known));
        let all = listed.chain(self.peaks.iter().map(|(whose, bytes)| (whose, *bytes)));
        all.filter(|(whose, _)| whose.job() == Some(job)).map(|(_, bytes)| bytes).max().unwrap_or(0)
    }

    /// Whether a process can have this much memory, as far as the device's is known.
    pub fn may_hold(&self, bytes: u64) -> bool {
        self.memory.is_none_or(|level| level.is_possible(bytes))
    }

    /// When the driver is likely to have taken the sample that is laid to end at `end`.
    pub fn taken_at(&self, end: BootTime) -> BootTime {
        (end - self.lag / 2).max(self.sampled_before + Duration::from_nanos(1))
    }

    /// Whether there is memory that belongs to no listed process, and may be a hidden one's.
    pub fn may_hide_a_process(&self) -> bool {
        self.users.is_some() && self.memory.is_some_and(|level| level.may_hide_a_process())
    }
}

/// The slices up to the last one that have both a list and a level, newest first.
pub fn levels(slices: &[Slice]) -> impl Iterator<Item = (&Slice, Level)> {
    slices.iter().rev().filter_map(|it| Some((it, it.memory.filter(|level| level.has_list)?)))
}

/// The last level among these that has a list.
pub fn last_level(slices: &[Slice]) -> Option<Level> {
    levels(slices).next().map(|(_, level)| level)
}

#[derive(Default)]
pub struct Window {
    /// Oldest first.
    pub slices: Vec<Slice>,
    /// So many of them are in the jobs' totals for good. Later evidence can still bear on the rest.
    pub closed: usize,
    pub presence: Presence,
}

impl Window {
    pub fn open(&self) -> Range<usize> {
        self.closed..self.slices.len()
    }

    /// Closes the first `due` slices, and forgets the oldest. The open ones need those just before
    /// them, and the weights of the whole window.
    pub fn close(&mut self, due: usize) {
        let (Some(open), Some(last)) = (self.slices.get(due), self.slices.last()) else { return };
        let is_needed = |slice: &Slice| {
            let has_draws = slice.weights.as_ref().is_some_and(|it| it.percents.is_ok());
            open.at.since(slice.at) <= MOST_LAG || (has_draws && last.at.since(slice.at) <= WINDOW)
        };
        let forgotten = self.slices.iter().position(is_needed).unwrap_or(0).saturating_sub(1);
        let forgotten = forgotten.max(due.saturating_sub(MOST_CLOSED_SLICES));
        self.slices.drain(..forgotten);
        self.closed = due - forgotten;
    }

    /// Whether an open slice shows work or memory that may be any job's.
    pub fn has_unknown_use(&self) -> bool {
        let Some(first) = self.slices.get(self.closed) else { return false };
        let has_risen = |index: usize| {
            let before = last_level(&self.slices[..index]);
            self.slices[index].memory.is_some_and(|level| level.has_risen_from(before))
        };
        self.presence.between(first.at, BootTime::NEVER).any(|stay| stay.whose.is_unknown())
            || self.open().any(|index| self.slices[index].users.is_none() || has_risen(index))
    }

    /// Weights that are read within half a sample of the samples cover the same ones. This gives the
    /// newest slice's weights the times of those.
    pub fn bring_weights_in_step(&mut self) {
        let Some(mut weights) = self.slices.last_mut().and_then(|it| it.weights.take()) else {
            return;
        };
        let half = self.slices.last().map_or(Duration::ZERO, |slice| slice.lag / 2);
        for at in [&mut weights.from, &mut weights.to] {
            let read = self.slices.iter().map(|slice| slice.sampled_at).rfind(|read| read <= at);
            *at = read.filter(|read| at.since(*read) < half).unwrap_or(*at);
        }
        let [.., slice] = &mut self.slices[..] else { return };
        slice.weights = Some(weights);
    }

    /// The samples that a set of weights is a mean of, as far as they have come.
    pub fn samples_of<'a>(&'a self, weights: &'a Weights) -> impl Iterator<Item = Span> + Clone {
        let first = self.slices.partition_point(|slice| slice.sampled_at <= weights.from);
        let slices = self.slices[first..].iter().take_while(|it| it.sampled_before < weights.to);
        let samples =
            slices.flat_map(|slice| slice.samples.iter().map(move |sample| (slice, sample)));
        samples.filter(|(slice, (end, _))| weights.covers(slice.taken_at(*end))).map(|(_, it)| it.1)
    }
}
