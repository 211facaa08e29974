//! A device's memory at one look.

use super::presence::{Bytes, Departure};
use crate::model::{Fault, FaultKind, Look, Memory, Probe, Source};
use crate::tuning::samples::MOST_BYTES;
use crate::tuning::sharing::MEMORY_NOISE;

/// Beyond `MEMORY_NOISE`, this much is allowed for each listed process, for what the driver keeps about
/// it.
const MEMORY_NOISE_PER_PROCESS: u64 = 16 << 20;

/// What one look has found of the memory.
#[derive(Clone, Copy)]
pub struct Level {
    /// Without what was `freed` before the list came. That may have been any process's.
    pub memory: Memory,
    pub freed: u64,
    /// That of all listed processes, and how many they are.
    pub listed: (Bytes, usize),
    /// Whether the driver gave a list, if only an empty one that hides them.
    pub has_list: bool,
    pub departure: Option<Departure>,
}

impl Level {
    /// `listed` is `None` if the driver gives no list, or one that hides processes. With unified memory
    /// there is no device figure, and the processes' sum stands in.
    pub fn new(
        look: &Look,
        has_list: bool,
        listed: Option<(Bytes, usize)>,
        departure: Option<Departure>,
    ) -> Probe<Self> {
        let by_processes = |fault| {
            let sum = listed.and_then(|(bytes, _)| bytes.whole()).filter(|sum| *sum <= MOST_BYTES);
            sum.map(|sum| Memory::new(sum, 0, Source::Processes)).ok_or(fault)
        };
        let memory = match look.memory.clone() {
            Ok(Memory { total: 0, .. }) => {
                by_processes(Fault::new(FaultKind::Unsupported, "no memory total"))
            }
            Ok(it) if it.used <= it.total && it.total <= MOST_BYTES => {
                Ok(Memory { used: it.used.saturating_sub(look.freed), ..it })
            }
            Ok(_) => Err(Fault::new(FaultKind::Other, "the driver gave an impossible figure")),
            Err(fault) if fault.kind == FaultKind::Unsupported => by_processes(fault),
            Err(fault) => Err(fault),
        }?;
        let listed = listed.unwrap_or_default();
        let first = look.memory.as_ref().map_or(0, |it| it.used);
        let freed = look.freed.min(first.saturating_sub(listed.0.known));
        Ok(Self { memory, freed, listed, has_list, departure })
    }

    pub fn unlisted(&self) -> u64 {
        self.memory.used.saturating_sub(self.listed.0.known)
    }

    /// Up to this much is unlisted on any device.
    pub fn noise(&self) -> u64 {
        MEMORY_NOISE + MEMORY_NOISE_PER_PROCESS * self.listed.1 as u64
    }

    /// So much can have been there all along, and be no process's.
    pub fn idle(&self) -> u64 {
        self.noise() + self.memory.most_reserved
    }

    pub fn may_hide_a_process(&self) -> bool {
        !self.listed.0.is_partial && self.unlisted() > self.idle()
    }

    /// Whether a process could have this much.
    pub fn is_possible(&self, bytes: u64) -> bool {
        bytes <= if self.memory.total > 0 { self.memory.total } else { MOST_BYTES }
    }

    pub fn has_risen_from(&self, before: Option<Level>) -> bool {
        self.unlisted() > before.map_or(0, |it| it.unlisted()) + MEMORY_NOISE
    }
}
