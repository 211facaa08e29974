//! A reading of 100% that no work stands behind.
//!
//! After a process is killed in a kernel, a card can go on reading 100% until a context has been opened
//! and closed. Once a reading is seen to be stuck, only the other signs tell of work, until it falls.

use super::effort::{Effort, is_full};
use super::presence::{Bytes, Seen};
use super::span::{Samples, Span};
use super::window::{Slice, Window};
use crate::model::{BootTime, Source, Whose};
use crate::tuning::sharing::MEMORY_NOISE;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Within this long after a process has left, the power has been read, and compute twice after that.
const SIGNS_SETTLE: Duration = Duration::from_secs(15);

/// What a reading of 100% is worth, until it falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Trust {
    #[default]
    Sound,
    /// It may be stuck, but real work can look the same. So it is no job's own, and makes none idle.
    Doubted,
    Stuck,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Gauge {
    trust: Trust,
    /// By the last reading of compute, unless the users have changed since.
    effort: Option<Effort>,
    /// When a process left, if that was lately and the reading has not fallen since.
    left_at: Option<BootTime>,
}

impl Gauge {
    pub fn is_stuck(self) -> bool {
        self.trust == Trust::Stuck
    }

    /// Corrects the open slices by the newest one.
    pub fn correct(&mut self, window: &mut Window) {
        let [earlier @ .., last] = &window.slices[..] else { return };
        let before = earlier.iter().rfind(|slice| slice.samples.start().is_some());
        self.effort.take_if(|_| before.is_some_and(|before| !before.users().eq(last.users())));
        self.left_at = last_departure(window).or(self.left_at).filter(|at| {
            last.at.since(*at) < SIGNS_SETTLE
                && window.slices.iter().flat_map(|slice| samples_after(slice, *at)).all(is_full)
        });
        if last.samples.start().is_none() {
            return;
        }
        let (has_compute, is_full) = (last.compute_and_bandwidth.is_some(), last.reads_full());
        if has_compute {
            self.effort = last.effort();
        }
        let seems_idle = self.effort == Some(Effort::Nothing) && last.has_low_power();
        if self.trust == Trust::Sound && !is_full {
            return;
        }
        self.trust = self.trust.max(self.after_departure(window));
        let (idle, newest) = (self.idle_slices(window), window.slices.len() - 1);
        if idle.contains(&newest) {
            self.trust = Trust::Stuck;
        } else if self.is_stuck() && seems_idle && !has_compute {
            // A new worker's first reading has no compute. To call that work would end every idle time.
            window.slices[newest].samples = Samples::default();
        } else if self.trust > Trust::Sound || (seems_idle && has_compute) {
            window.slices[newest].is_in_doubt = true;
        }
        for index in idle {
            window.slices[index].samples.make_idle();
            window.slices[index].is_in_doubt = false;
        }
        if !is_full {
            self.trust = Trust::Sound;
        }
    }

    /// What follows if the reading has stayed full while processes left.
    fn after_departure(self, window: &Window) -> Trust {
        let [.., last] = &window.slices[..] else { return Trust::Sound };
        let has_outlasted_one =
            self.left_at.is_some_and(|at| samples_after(last, at).next().is_some());
        match last.power.is_some() && has_outlasted_its_users(window) {
            true if last.has_low_power() => Trust::Stuck,
            true => Trust::Doubted,
            false if has_outlasted_one && last.shows_no_work() => Trust::Doubted,
            false => Trust::Sound,
        }
    }

    /// The open slices whose work the newest one shows to be none. A job's process can upset the
    /// counters, as with a profiler, so beside one they do not prove that a reading is stuck.
    fn idle_slices(self, window: &Window) -> Vec<usize> {
        let [.., last] = &window.slices[..] else { return Vec::new() };
        let has_only_outsiders = last.users.is_some()
            && !last.may_hide_a_process()
            && last.users().all(|it| matches!(it, Whose::SomeoneElse { .. }));
        let is_proof =
            last.effort() == Some(Effort::Nothing) && (self.is_stuck() || has_only_outsiders);
        let idle_from = last.compute_and_bandwidth.filter(|_| is_proof).map(|it| it.at - it.covers);
        let was_idle = |index: &usize| {
            let slice = &window.slices[*index];
            // A process can come and go in a gap.
            let was_watched = self.is_stuck() || !slice.follows_gap;
            let is_vacant = was_watched && last.may_have_low_power() && was_empty(window, *index);
            (slice.reads_full() || *index + 1 == window.slices.len())
                && (is_vacant || idle_from.is_some_and(|from| slice.sampled_at > from))
        };
        window.open().filter(was_idle).collect()
    }

    /// Whether power and compute are needed at the next poll, to tell what a reading of 100% means.
    pub fn is_suspect(self, window: &Window) -> bool {
        let is_suspect = |slice: &Slice| {
            // Without a job, compute is not read otherwise.
            let may_be_slight =
                self.effort.map_or(slice.holders.is_empty(), |it| it < Effort::Working);
            is_empty(slice) || (slice.has_low_power() && (may_be_slight || self.left_at.is_some()))
        };
        self.is_stuck() || window.slices.last().is_some_and(|it| it.reads_full() && is_suspect(it))
    }
}

/// The last look that found a process gone.
fn last_departure(window: &Window) -> Option<BootTime> {
    let lacks_one = |slice: &&Slice| {
        slice
            .memory
            .and_then(|level| level.departure)
            .is_some_and(|it| it.bytes != Bytes::default())
    };
    window.slices.iter().rfind(lacks_one).map(|slice| slice.at)
}

/// Those that are from after an instant, even if they have been laid a sample late.
fn samples_after(slice: &Slice, at: BootTime) -> impl Iterator<Item = Span> {
    let from = at + slice.lag;
    slice.samples.iter().filter(move |(end, span)| *end - span.known >= from).map(|(_, span)| span)
}

/// Whether the reading was full before any of the present users came, and none met the users before
/// them. A program that takes over a GPU cannot do that without a pause.
fn has_outlasted_its_users(window: &Window) -> bool {
    let [earlier @ .., last] = &window.slices[..] else { return false };
    let is_full = |slice: &&Slice| slice.samples.start().is_none() || slice.reads_full();
    let full = earlier.iter().rev().take_while(is_full);
    let Some(before) = full.clone().find(|slice| !slice.users().eq(last.users())) else {
        return false;
    };
    let mut since = window.slices.iter().filter(|slice| slice.at > before.at);
    full.clone().any(|slice| slice.at <= before.at && slice.reads_full())
        && since.all(|slice| !slice.follows_gap)
        && last.users().next().is_some()
        // One that ended before it was traced may be the same user's.
        && before.users().chain(last.users()).all(|it| it.ended_before().is_none())
        && (before.users().next().is_some() || is_empty(before))
        && before.users().all(|was| last.users().all(|is| is != was))
        && window.presence.listed.values().all(|stay| stay.from >= before.at)
}

/// Whether no process, listed or hidden, can have done the work in a slice.
fn was_empty(window: &Window, index: usize) -> bool {
    let [earlier @ .., slice] = &window.slices[..=index] else { return false };
    let from = slice.samples.start().unwrap_or(slice.at) - slice.lag;
    earlier.last().is_none_or(is_empty)
        && is_empty(slice)
        && window.presence.between(from, slice.at).all(|stay| stay.seen == Seen::Not)
}

/// Memory that is only the sum of the listed processes' says nothing of hidden ones.
fn is_empty(slice: &Slice) -> bool {
    slice.memory.is_some_and(|level| {
        level.has_list
            && level.memory.source != Source::Processes
            && level.memory.used + level.freed <= MEMORY_NOISE
    })
}
