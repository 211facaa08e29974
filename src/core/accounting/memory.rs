//! A device's memory, and how much of it can be one job's.
//!
//! Some memory is listed for no process: managed memory, that of hidden processes, and what earlier
//! ones have left behind. Only what has appeared during a job can be the job's.

use super::users::{Bytes, Departure, Users};
use crate::model::{BootTime, Fault, FaultKind, JobKey, Memory, Probe, Source, Verdict, Whose};
use crate::tuning::samples::MOST_BYTES;
use crate::tuning::sharing::*;

#[derive(Default)]
pub struct DeviceMemory {
    /// The last figure that could be read.
    pub last: Option<Memory>,
    /// Why the last reading lacks a figure.
    pub fault: Option<Fault>,
    step: Option<MemoryStep>,
    /// What was unlisted at the last reading that had the memory of every listed process.
    unowned: Option<u64>,
    risen_at: Option<BootTime>,
    /// The least that was ever in use with no process listed.
    least_empty: Option<u64>,
}

/// What one reading says of the memory.
#[derive(Clone, Copy)]
pub struct MemoryStep {
    pub used: u64,
    /// Whether this reading has a list of processes, and whether the one before had.
    has_list: bool,
    pub had_list: bool,
    /// What is listed for no process now, and what was at the reading before.
    unlisted: u64,
    unlisted_before: Option<u64>,
    /// How much of the earlier figure belonged to none of the listed processes. Unknown if more
    /// has appeared while nobody looked.
    unowned_before: Option<u64>,
    /// Up to this much is unlisted on any device.
    noise: u64,
    /// Up to this much more can be the driver's own, unless it is seen to appear.
    most_reserved: u64,
    /// Whether memory has appeared that is listed for no process: just now, and lately.
    pub has_risen: bool,
    rose_lately: bool,
    /// How much of any rise is known not to be new use.
    left_behind: u64,
    /// How much of any fall is only the driver's reserve, which the figure no longer counts.
    reserve_gone: u64,
    /// Whether there is a rise that can as well be left behind as new.
    is_ambiguous: bool,
    someone_left: bool,
}

impl MemoryStep {
    /// So much can have been there all along, and be no process's.
    fn idle_level(&self) -> u64 {
        self.noise + self.most_reserved
    }
}

impl DeviceMemory {
    /// `users` is `None` if the reading has no list of processes.
    pub fn read(
        &mut self,
        (at, follows_gap): (BootTime, bool),
        memory: Probe<Memory>,
        users: Option<&Users>,
        departed: Option<Departure>,
    ) -> Option<MemoryStep> {
        let listed = users.map(Users::all_memory);
        let memory = checked(memory, listed.and_then(Bytes::whole));
        self.fault = memory.as_ref().err().cloned();
        let memory = memory.ok()?;
        let last = self.last.replace(memory);
        let listed = listed.unwrap_or_default();
        let unlisted = memory.used.saturating_sub(listed.known);
        let unowned_before = self.unowned;
        let (mut left_behind, mut reserve_gone, mut is_ambiguous) = (0, 0, false);
        if !listed.is_partial {
            self.unowned = Some(unlisted);
            let rise = unlisted.saturating_sub(unowned_before.unwrap_or(0));
            // Another source may count the driver's reserve, or leave it out.
            if last.is_some_and(|last| last.source != memory.source) {
                left_behind = rise;
                reserve_gone = unowned_before.unwrap_or(0).saturating_sub(unlisted);
            } else if let Some(Departure { bytes, is_turnover }) = departed {
                left_behind = if is_turnover { 0 } else { rise.min(bytes) };
                is_ambiguous = rise > left_behind + MEMORY_NOISE;
            }
        }
        let unlisted_before = self.step.map(|step| step.unlisted.saturating_sub(reserve_gone));
        let has_risen = unlisted > unlisted_before.unwrap_or(0) + left_behind + MEMORY_NOISE;
        self.risen_at = has_risen.then_some(at).or(self.risen_at);
        let processes = users.map_or(0, |users| users.pids().count() as u64);
        if users.is_some() && processes == 0 {
            self.least_empty = Some(self.least_empty.unwrap_or(u64::MAX).min(memory.used));
        }
        self.step = Some(MemoryStep {
            used: memory.used,
            has_list: users.is_some(),
            had_list: self.step.is_some_and(|step| step.has_list),
            unlisted,
            unlisted_before,
            unowned_before: unowned_before.filter(|_| !(follows_gap && has_risen)),
            noise: MEMORY_NOISE + MEMORY_NOISE_PER_PROCESS * processes,
            most_reserved: memory.most_reserved,
            has_risen,
            rose_lately: self.risen_at.is_some_and(|then| at.since(then) < CONTEXT_LISTED_WITHIN),
            left_behind,
            reserve_gone,
            is_ambiguous,
            someone_left: departed.is_some(),
        });
        self.step
    }

    /// Whether there is memory that belongs to no listed process, and may be a hidden one's.
    pub fn may_hide_a_process(&self) -> bool {
        self.step.is_some_and(|step| step.has_list && self.unowned > Some(step.idle_level()))
    }

    /// The same, but taking only as much for the driver's own as the empty device has shown.
    pub fn has_more_than_its_processes(&self) -> bool {
        self.step.is_some_and(|step| {
            let reserved = step.most_reserved.min(self.least_empty.unwrap_or(u64::MAX));
            step.has_list && self.unowned > Some(step.noise + reserved)
        })
    }

    /// Whether a process could have this much.
    pub fn is_possible(&self, bytes: u64) -> bool {
        bytes
            <= self.last.map(|memory| memory.total).filter(|total| *total > 0).unwrap_or(MOST_BYTES)
    }
}

/// With unified memory there is no device figure, and the processes' sum stands in.
fn checked(memory: Probe<Memory>, sum: Option<u64>) -> Probe<Memory> {
    let fault = match memory {
        Ok(Memory { total: 0, .. }) => Fault::new(FaultKind::Unsupported, "no memory total"),
        Ok(memory) if memory.used <= memory.total && memory.total <= MOST_BYTES => {
            return Ok(memory);
        }
        Ok(_) => return Err(Fault::new(FaultKind::Other, "the driver gave an impossible figure")),
        Err(fault) if fault.kind == FaultKind::Unsupported => fault,
        Err(fault) => return Err(fault),
    };
    let used = sum.filter(|sum| *sum <= MOST_BYTES).ok_or(fault)?;
    Ok(Memory::new(used, 0, Source::Processes))
}

/// The unlisted memory that is known not to be one job's, because it was there before the job or
/// has outlived its process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Baseline {
    /// `None` if that is not known, as when the job is older than the monitor.
    bytes: Option<u64>,
    /// Whether some of what lies above it may have outlived its process too.
    is_uncertain: bool,
}

impl Baseline {
    pub fn new(bytes: Option<u64>) -> Self {
        Self { bytes, is_uncertain: false }
    }

    /// For a job whose first reading is `step`.
    pub fn before(step: &MemoryStep) -> Self {
        // What was there may have gone with whoever has just left.
        Self::new(
            step.unowned_before.filter(|bytes| !step.someone_left || *bytes <= step.idle_level()),
        )
    }

    /// Whether it may be the memory of a hidden neighbour.
    pub fn may_hide_a_process(self, step: &MemoryStep) -> bool {
        self.bytes > Some(step.idle_level())
    }

    pub fn certain(self) -> Option<u64> {
        self.bytes.filter(|_| !self.is_uncertain)
    }

    /// Takes one reading of a device that the job may hold. Returns the unlisted memory that can be
    /// the job's. With `at_once` that need not have been there at the reading before.
    pub fn read(
        &mut self,
        job: JobKey,
        users: &Users,
        step: &MemoryStep,
        at_once: bool,
    ) -> Option<(Verdict, u64)> {
        let is_foreign = |whose: &Whose| whose.verdict(job, true) == Verdict::SomeoneElses;
        let (foreign, ours) = (users.memory_of(is_foreign), users.memory_of(|it| !is_foreign(it)));
        let is_partial = |bytes: Option<Bytes>| bytes.is_some_and(|bytes| bytes.is_partial);
        self.follow(step, ours.is_some(), users.all_memory().is_partial);

        // A process can have memory for a moment before it is listed, and after.
        let before = step.unlisted_before.unwrap_or(0);
        let at_once = at_once && !step.is_ambiguous;
        let unlisted = if at_once { step.unlisted } else { step.unlisted.min(before) };
        let new = unlisted.saturating_sub(self.bytes.unwrap_or(0));
        match (is_partial(ours), is_partial(foreign)) {
            // It is that of the neighbour whose memory the driver does not know.
            (_, true) if ours.is_none() => None,
            (false, _) if new <= step.noise => None,
            // It may be that of a neighbour's process which is about to be listed.
            (false, _) if !at_once && step.rose_lately && new <= CONTEXT_BYTES => None,
            (_, false) if self.certain().is_some() => Some((Verdict::OwnIfAlone, new)),
            _ => Some((Verdict::Unknown, new)),
        }
    }

    fn follow(&mut self, step: &MemoryStep, is_on_device: bool, is_partial: bool) {
        // A process that allocates between two driver calls makes a dip that lasts one reading.
        let may_dip = !step.someone_left;
        let level = step.unlisted.max(step.unlisted_before.filter(|_| may_dip).unwrap_or(0));
        let moved = |known: u64| (known + step.left_behind).saturating_sub(step.reserve_gone);
        self.bytes = match self.bytes.map(moved) {
            // Whoever left has freed some. What remains may be the job's, in place of the rest.
            Some(known) if step.someone_left && is_on_device && level + MEMORY_NOISE < known => {
                Some(level).filter(|level| *level <= MEMORY_NOISE + step.most_reserved)
            }
            Some(known) => Some(known.min(level)),
            None if level <= step.idle_level() || !(is_on_device || is_partial) => Some(level),
            None => None,
        };
        self.is_uncertain = (self.is_uncertain || step.is_ambiguous)
            && step.unlisted > self.bytes.unwrap_or(0) + step.noise;
    }
}
