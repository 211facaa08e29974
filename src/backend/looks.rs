//! A device's memory and processes from look to look, and when the processes are worth listing.
//!
//! Reading memory locks only its own GPU. A list locks all of the node's, which running jobs need
//! too, so the last one stands until there is a sign that it is out of date.

use super::Cadence;
use crate::model::{BootTime, Look, Memory, Probe, Process};
use crate::tuning::polling::{NO_REST_AFTER_CHANGE, NORMAL_POLL, NOTABLE_PERCENT};
use crate::tuning::sharing::CONTEXT_LISTED_WITHIN;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// So many calls can be ahead of a look that has fallen due, on a node with 8 GPUs.
const CALLS_AHEAD_OF_A_LOOK: u32 = 6;
/// A round of calls makes way for looks only if one at each device takes no longer than this in all.
const LONGEST_LOOKS: Duration = Duration::from_millis(500);
/// And it does so only for this long, since the rings hold about 12 s.
const LOOK_DURING_ROUND: Duration = Duration::from_secs(7);
/// Processes are listed this often even if nothing suggests that they have changed.
const ALL_LISTS_EVERY: Duration = Duration::from_secs(30);
/// The last list is sent again this often, since whose a process is can change. A move in
/// utilization has the processes listed no more often.
const RETRACE_EVERY: Duration = Duration::from_secs(10);

/// While the monitor asks for no reading, no more looks are kept for it than this.
const MOST_KEPT: usize = 32;

/// Whether a round of calls that has taken so long can make way for looks, where reading all
/// devices' memory takes `all_looks`. On a very slow driver they would keep the rings unread.
pub fn have_room(all_looks: Duration, round: Duration) -> bool {
    all_looks <= LONGEST_LOOKS && round <= LOOK_DURING_ROUND
}

#[derive(Default)]
pub struct Looks {
    /// How long it last took to read the memory.
    pub took: Duration,
    /// The last look, always with its processes.
    last: Option<Look>,
    /// Whether it has found a change that no reading has had yet, and the earlier ones that have.
    is_news: bool,
    earlier: Vec<Look>,
    changed_at: BootTime,
    /// When the graphics and MPS lists were last read, what they had, and the compute pids then.
    others: (BootTime, Vec<Process>, BTreeSet<u32>),
    /// The memory that the lists last left over, and when that last moved.
    unlisted: (Option<u64>, BootTime),
    retrace_due: Cadence,
    /// The utilization that last called for a list.
    percent: u32,
    percent_due: Cadence,
}

impl Looks {
    /// A look can wait behind some other calls, so on a slow driver it falls due sooner.
    pub fn next_due(&self) -> Option<BootTime> {
        Some(
            self.last.as_ref()?.at + NORMAL_POLL
                - (CALLS_AHEAD_OF_A_LOOK * self.took).min(NORMAL_POLL / 3),
        )
    }

    /// Whether this utilization calls for a list. A newcomer can take just the memory that another
    /// process frees.
    pub fn has_work_moved(&mut self, at: BootTime, percent: u32) -> bool {
        let has_moved = percent.abs_diff(self.percent) >= NOTABLE_PERCENT
            && self.percent_due.due(at, RETRACE_EVERY);
        if has_moved {
            self.percent = percent;
        }
        has_moved
    }

    /// Whether the last list may be out of date, now that memory has been read.
    pub fn needs_list(
        &self,
        at: BootTime,
        memory: &Probe<Memory>,
        exists: impl Fn(u32) -> bool,
    ) -> bool {
        let Some(Look { memory: Ok(was), processes: Some(Ok(list)), .. }) = &self.last else {
            return true;
        };
        memory.as_ref() != Ok(was)
            // With unified memory the figure is always 0.
            || was.total == 0
            // One process can take over from another with just as much memory.
            || !list.iter().all(|process| exists(process.pid))
            // A new process can have its memory before it is listed.
            || at.since(self.unlisted.1) < CONTEXT_LISTED_WITHIN
            || at.since(self.others.0) >= ALL_LISTS_EVERY
    }

    /// Whether this compute list leaves a change in memory unexplained. A process may then be in
    /// another list, or have ended since memory was read.
    pub fn is_unexplained(&self, memory: &Probe<Memory>, compute: &[Process]) -> bool {
        let unlisted = unlisted(memory, compute);
        unlisted.is_none() || unlisted != self.unlisted.0 || !self.others.1.is_empty()
    }

    /// Whether the graphics and MPS lists are due, although memory gives no reason to read them.
    pub fn are_others_due(&self, at: BootTime, compute: &[Process]) -> bool {
        at.since(self.others.0) >= ALL_LISTS_EVERY || pids(compute) != self.others.2
    }

    /// Takes the graphics and MPS lists that go with a compute list.
    pub fn add_others(&mut self, at: BootTime, others: Vec<Process>, compute: &[Process]) {
        self.others = (at, others, pids(compute));
    }

    /// Takes a look that has the compute list or none, and returns it with all its processes.
    pub fn add(&mut self, mut look: Look) -> Look {
        if let Some(Ok(list)) = &mut look.processes {
            list.extend(&self.others.1);
            let unlisted = unlisted(&look.memory, list).map(|it| it.wrapping_sub(look.freed));
            if unlisted != self.unlisted.0 {
                self.unlisted = (unlisted, look.at);
            }
        }
        let last = self.last.take();
        look.follows_gap =
            last.as_ref().is_some_and(|last| look.at > last.at + NORMAL_POLL * 3 / 2);
        look.processes = look.processes.or_else(|| last.as_ref()?.processes.clone());
        let is_same = |last: &Look| last.memory == look.memory && last.processes == look.processes;
        let is_news = !last.as_ref().is_some_and(is_same);
        self.earlier.extend(last.filter(|_| self.is_news));
        if self.earlier.len() > MOST_KEPT {
            let used = |index: &usize| self.earlier[*index].memory.as_ref().ok().map(|it| it.used);
            self.earlier.remove((0..MOST_KEPT).min_by_key(used).unwrap_or(0));
        }
        self.is_news = is_news;
        if is_news {
            self.note_change(look.at);
        }
        self.last.insert(look).clone()
    }

    /// Notes a change in something else than memory and processes.
    pub fn note_change(&mut self, at: BootTime) {
        self.changed_at = at;
    }

    /// Whether the monitor knows all, and nothing has changed lately.
    pub fn is_quiet(&self, now: BootTime) -> bool {
        !self.is_news
            && self.earlier.is_empty()
            && now.since(self.changed_at) >= NO_REST_AFTER_CHANGE
    }

    /// For a reading that ends with the look `last`: the earlier ones that found a change, and that.
    pub fn take(&mut self, mut last: Look) -> (Vec<Look>, Look) {
        let is_news = std::mem::take(&mut self.is_news) || !self.earlier.is_empty();
        if !self.retrace_due.due(last.at, RETRACE_EVERY) && !is_news {
            last.processes = None;
        }
        (std::mem::take(&mut self.earlier), last)
    }
}

fn pids(list: &[Process]) -> BTreeSet<u32> {
    list.iter().map(|process| process.pid).collect()
}

/// A pid can be in several lists, with the same memory in each.
fn unlisted(memory: &Probe<Memory>, list: &[Process]) -> Option<u64> {
    let bytes: BTreeMap<u32, u64> = list.iter().map(|it| (it.pid, it.bytes.unwrap_or(0))).collect();
    let listed = bytes.into_values().fold(0, u64::saturating_add);
    Some(memory.as_ref().ok()?.used.wrapping_sub(listed))
}
