//! A reading of 100% that no work stands behind.
//!
//! After a process is killed in a kernel, a card can go on reading 100% until a context has been opened
//! and closed. Once a reading is seen to be stuck, only the other signs tell of work, until it falls.

use super::effort::Effort;
use super::presence::Seen;
use super::span::Samples;
use super::window::{Slice, Window};
use crate::model::Source;
use crate::tuning::sharing::MEMORY_NOISE;

/// Corrects the open slices by the newest one, and returns whether the reading is stuck now.
pub fn correct(window: &mut Window, was_stuck: bool) -> bool {
    let newest = window.slices.len().saturating_sub(1);
    let Some(last) = window.slices.last().filter(|it| it.samples.start().is_some()) else {
        return was_stuck;
    };
    let is_full = last.reads_full();
    if !(was_stuck || is_full) {
        return false;
    }
    let idle_from = last.compute_and_bandwidth.map(|it| it.at - it.covers);
    let idle_from = idle_from.filter(|_| last.effort() == Some(Effort::Nothing));
    let was_idle = |index: &usize| {
        let slice = &window.slices[*index];
        let is_vacant = last.has_low_power() && was_empty(window, *index);
        (slice.reads_full() || *index == newest)
            && (is_vacant || idle_from.is_some_and(|from| slice.sampled_at > from))
    };
    let idle = Vec::from_iter(window.open().filter(was_idle));
    let is_stuck = is_full && (was_stuck || idle.contains(&newest));
    // A new worker's first reading has no compute. To call that work would end every idle time.
    let mut earlier =
        window.slices[..newest].iter().rev().filter(|it| it.samples.start().is_some());
    let lacks_compute_once =
        last.effort().is_none() && earlier.next().is_some_and(|it| it.effort().is_some());

    let last = &mut window.slices[newest];
    match was_stuck && !idle.contains(&newest) {
        true if lacks_compute_once => last.samples = Samples::default(),
        true => last.is_in_doubt = true,
        false => {}
    }
    for index in idle {
        window.slices[index].samples.make_idle();
        window.slices[index].is_in_doubt = false;
    }
    is_stuck
}

/// Whether the newest slice reads 100%, and some sign speaks against that.
pub fn is_suspect(window: &Window) -> bool {
    window.slices.last().is_some_and(|it| it.reads_full() && (it.has_low_power() || is_empty(it)))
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
