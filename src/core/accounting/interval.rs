//! One device's figures since the last report.

use super::fullness::Totals;
use super::settlement::{Parts, Settlement};
use super::span::Span;
use crate::model::{UserReport, Whose, mib};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Interval {
    pub span: Span,
    pub peak_bytes: Option<u64>,
    pub fullness: Totals,
    shared_out: Duration,
    users: BTreeMap<Whose, User>,
}

#[derive(Default)]
struct User {
    slot: Option<String>,
    busy: Duration,
    /// Whether some of its work could not be told from a neighbour's.
    mixed: bool,
    peak_bytes: Option<u64>,
}

impl Interval {
    pub fn note_user(
        &mut self,
        whose: &Whose,
        bytes: Option<u64>,
        slot: impl FnOnce() -> Option<String>,
    ) {
        let user = self.users.entry(whose.clone()).or_default();
        user.slot = user.slot.take().or_else(slot);
        user.peak_bytes = user.peak_bytes.max(bytes);
    }

    pub fn charge(&mut self, settlement: &Settlement) {
        self.shared_out += settlement.timeline.total().known;
        for (whose, busy) in settlement.charges() {
            let Some(user) = self.users.get_mut(whose) else { continue };
            user.busy += busy;
            user.mixed |= matches!(settlement.parts, Parts::Together(_));
        }
    }

    pub fn user_reports(&self) -> Vec<UserReport> {
        let report = |(whose, user): (&Whose, &User)| {
            let usage = Span { known: self.shared_out, busy: user.busy }.fraction();
            let (pid, command) = match whose {
                Whose::Job(_) => (None, None),
                Whose::SomeoneElse { pid, name } => (Some(*pid), Some(name.to_string())),
                Whose::Unknown { pid, .. } => (Some(*pid), None),
            };
            UserReport {
                job: whose.job(),
                slot: user.slot.clone(),
                pid,
                command,
                usage: usage.filter(|_| !user.mixed),
                memory_mib: user.peak_bytes.map(mib),
            }
        };
        self.users.iter().map(report).collect()
    }
}
