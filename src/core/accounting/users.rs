//! Who is on one device now.

use crate::model::{BootTime, Process, Whose};
use crate::tuning::sharing::SAME_USERS_FOR;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Users {
    by_pid: BTreeMap<u32, Whose>,
    /// Each user's listed memory, if the driver knows all of it. A job is one user, however many
    /// processes it has.
    memory: BTreeMap<Whose, Option<u64>>,
    /// When a user last came or went.
    pub changed_at: BootTime,
    /// Whether some work may be credited to a server process (MPS), so that weights mean nothing.
    pub proxied: bool,
}

impl Users {
    pub fn relist(&mut self, at: BootTime, list: &[Process], owners: &BTreeMap<u32, Whose>) {
        // A pid can be in several lists, with the same memory in each.
        let mut bytes: BTreeMap<u32, Option<u64>> = BTreeMap::new();
        for process in list {
            let known = bytes.entry(process.pid).or_default();
            *known = process.bytes.max(*known);
        }
        let untraced = |pid| Whose::Unknown { pid, why: "processes are not traced" };
        let whose = |pid: u32| owners.get(&pid).cloned().unwrap_or_else(|| untraced(pid));
        self.by_pid = bytes.keys().map(|&pid| (pid, whose(pid))).collect();
        let mut memory = BTreeMap::new();
        for (whose, bytes) in self.by_pid.values().zip(bytes.into_values()) {
            let total = memory.entry(whose.clone()).or_insert(Some(0_u64));
            *total = total.zip(bytes).and_then(|(total, bytes)| total.checked_add(bytes));
        }
        if !memory.keys().eq(self.memory.keys()) {
            self.changed_at = at;
        }
        self.memory = memory;
        self.proxied = list.iter().any(|process| process.proxied);
    }

    pub fn by_pid(&self) -> &BTreeMap<u32, Whose> {
        &self.by_pid
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    pub fn all(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.memory.keys()
    }

    pub fn count(&self) -> usize {
        self.memory.len()
    }

    pub fn with_memory(&self) -> impl Iterator<Item = (&Whose, Option<u64>)> {
        self.memory.iter().map(|(whose, bytes)| (whose, *bytes))
    }

    /// The listed memory of the users that `wanted` picks, or `None` if some of it is unknown.
    pub fn memory_of(&self, wanted: impl Fn(&Whose) -> bool) -> Option<u64> {
        let mut picked = self.with_memory().filter(|(whose, _)| wanted(whose));
        picked.try_fold(0_u64, |sum, (_, bytes)| sum.checked_add(bytes?))
    }

    /// Whether the memory of any user who has left has had time to be freed.
    pub fn are_settled(&self, at: BootTime) -> bool {
        at.since(self.changed_at) >= SAME_USERS_FOR
    }
}
