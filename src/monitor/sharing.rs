//! Who is on one device, and how its busy seconds are shared among them.

use super::busy::Span;
use crate::model::{Fault, Job, Owner, Probe, Process, Seconds};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// How long busy seconds may wait for the weights to share them by.
const PATIENCE: Seconds = 7.0;
/// A device this busy, for this long, with no process listed has processes that we cannot see.
const HIDDEN_BUSY: f64 = 0.04;
const HIDDEN_AFTER: Seconds = 2.9;

/// Busy seconds that have found their owners.
#[derive(Debug, Default)]
pub struct Settlement {
    pub known: Seconds,
    busy: Seconds,
    pub parts: BTreeMap<Owner, Seconds>,
    /// With no weights to go by, each owner's part is the device's whole figure.
    pub whole_device: bool,
    /// The part of processes that could not be traced, and so may be any job's.
    untraced: Seconds,
}

impl Settlement {
    /// The most busy seconds that can be a job's, and how many of those may be a neighbour's.
    pub fn part_of(&self, job: &Rc<Job>) -> (Seconds, Seconds) {
        let own = self.parts.get(&Owner::Job(job.clone())).copied().unwrap_or(0.0);
        let most = (own + self.untraced).min(self.busy);
        (most, if self.whole_device { most } else { most - own })
    }

    /// Whether the device was busy for no listed process, such as one that lived between polls.
    pub fn is_unclaimed(&self) -> bool {
        self.parts.is_empty() && self.busy > HIDDEN_BUSY * self.known
    }
}

#[derive(Default)]
pub struct Sharing {
    /// The owners now, each with its memory if known.
    pub holders: BTreeMap<Owner, Option<u64>>,
    /// Busy seconds not yet shared out.
    pub pending: Span,
    pub list_fault: Option<Fault>,
    pids: BTreeMap<u32, Owner>,
    /// Everyone who was on the device during `pending`.
    present: BTreeMap<u32, Owner>,
    /// The number of owners in `present`, and the most that were there at once.
    owners: usize,
    at_once: usize,
    proxied: bool,
    /// How many unusable sets of weights `pending` has had.
    bad_weights: u32,
    /// How many polls in a row have found the same owners.
    steady_polls: u32,
    /// How many polls in a row have found an unknown owner.
    unknown_polls: u32,
    /// How long the device has been busy with no process listed.
    hidden: Seconds,
}

impl Sharing {
    pub fn relist(&mut self, list: Probe<Vec<Process>>, owner_of: &mut dyn FnMut(u32) -> Owner) {
        self.list_fault = list.as_ref().err().cloned();
        // A pid can be in several lists, with the same memory in each.
        let mut bytes: BTreeMap<u32, Option<u64>> = BTreeMap::new();
        self.proxied = false;
        for process in list.unwrap_or_default() {
            let known = bytes.entry(process.pid).or_default();
            *known = process.bytes.max(*known);
            self.proxied |= process.proxied;
        }
        self.pids = bytes.keys().map(|&pid| (pid, owner_of(pid))).collect();
        let mut holders = BTreeMap::new();
        for (owner, bytes) in self.pids.values().zip(bytes.into_values()) {
            let total = holders.entry(owner.clone()).or_insert(Some(0_u64));
            *total = total.zip(bytes).and_then(|(total, bytes)| total.checked_add(bytes));
        }
        if !holders.keys().eq(self.holders.keys()) {
            self.steady_polls = 0;
        }
        self.holders = holders;
        self.present.extend(self.pids.clone());
        self.owners = self.present.values().collect::<BTreeSet<_>>().len();
        self.at_once = self.at_once.max(self.holders.len());
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.pids.keys().copied()
    }

    /// Whether the device has had one owner, the same, for the last two polls. What the driver
    /// lists for no process is then that owner's, and not a predecessor's on its way out.
    pub fn has_sole_user(&self) -> bool {
        self.holders.len() == 1 && self.steady_polls >= 2
    }

    /// Why jobs on this device may have processes that we cannot trace, if so.
    pub fn blindness(&self) -> Option<String> {
        if let Some(fault) = &self.list_fault {
            return Some(fault.text.clone());
        }
        if self.hidden > HIDDEN_AFTER {
            return Some("the GPU is busy, but the driver lists no process".to_owned());
        }
        // Unknown owners sort last. One that shows for a single poll has merely just ended.
        match self.holders.keys().next_back() {
            Some(Owner::Unknown { why, .. }) if self.unknown_polls >= 2 => Some((*why).to_owned()),
            _ => None,
        }
    }

    /// Takes one poll's busy seconds, and shares out what is pending if that can be done yet.
    pub fn settle(
        &mut self,
        span: Span,
        weights: Option<Probe<Vec<(u32, u32)>>>,
    ) -> Option<Settlement> {
        self.steady_polls = self.steady_polls.saturating_add(1);
        let unknown = matches!(self.holders.keys().next_back(), Some(Owner::Unknown { .. }));
        self.unknown_polls = if unknown { self.unknown_polls.saturating_add(1) } else { 0 };
        self.pending += span;
        if self.owners > 0 || self.list_fault.is_some() {
            self.hidden = 0.0;
        } else if span.fraction().is_some_and(|busy| busy > HIDDEN_BUSY) {
            // One poll proves little, however much it catches up on.
            self.hidden += span.known.min(1.1);
        } else if self.hidden <= HIDDEN_AFTER && span.known > 0.0 {
            self.hidden = 0.0;
        }

        let Span { known, busy } = self.pending;
        let mut settlement = Settlement { known, busy, ..Settlement::default() };
        if self.owners <= 1 || busy == 0.0 {
            settlement
                .parts
                .extend(self.present.values().next().map(|owner| (owner.clone(), busy)));
        } else {
            let parts = weights.map(|weights| self.weigh(busy, &weights.ok()?));
            self.bad_weights += u32::from(matches!(parts, Some(None)));
            // One bad answer may be a fluke. With no sharers left, no second one is asked for.
            let hopeless = self.bad_weights >= 2 || self.holders.len() <= 1 || known > PATIENCE;
            settlement.parts = parts.flatten().unwrap_or_default();
            if settlement.parts.is_empty() {
                if !hopeless {
                    return None;
                }
                // Owners who merely followed each other split the one poll that they share.
                settlement.whole_device = self.at_once > 1;
                let part = if settlement.whole_device { busy } else { busy / self.owners as f64 };
                settlement.parts.extend(self.present.values().map(|owner| (owner.clone(), part)));
            }
        }
        if self.unknown_polls >= 2 {
            let unknown = settlement.parts.iter().filter(|p| matches!(p.0, Owner::Unknown { .. }));
            settlement.untraced = unknown.map(|part| part.1).sum();
        }
        (self.pending, self.bad_weights) = (Span::default(), 0);
        if self.present.len() != self.pids.len() {
            self.present = self.pids.clone();
        }
        (self.owners, self.at_once) = (self.holders.len(), self.holders.len());
        Some(settlement)
    }

    /// `None` if the weights cannot be trusted. Drivers report dead pids, which are passed over,
    /// and values over 100, which would hide a process's real share.
    fn weigh(&self, busy: Seconds, weights: &[(u32, u32)]) -> Option<BTreeMap<Owner, Seconds>> {
        let mut parts: BTreeMap<Owner, f64> = BTreeMap::new();
        for &(pid, percent) in weights {
            match self.present.get(&pid) {
                Some(_) if percent > 100 => return None,
                Some(owner) if percent > 0 => {
                    *parts.entry(owner.clone()).or_default() += f64::from(percent)
                }
                _ => {}
            }
        }
        let total: f64 = parts.values().sum();
        parts.values_mut().for_each(|part| *part *= busy / total);
        (!self.proxied).then_some(parts)
    }
}
