//! One device's figures since the last report.

use super::compute_and_bandwidth::ComputeAndBandwidthSum;
use super::span::Span;
use super::split::Split;
use crate::model::{UserReport, Whose, mib};
use crate::tuning::sharing::MOST_DOUBT;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Interval {
    pub span: Span,
    pub peak_bytes: Option<u64>,
    pub compute_and_bandwidth: ComputeAndBandwidthSum,
    split_time: Duration,
    users: BTreeMap<Whose, User>,
}

#[derive(Default)]
struct User {
    slot: Option<String>,
    /// All the work that can be its own, and how much of that may be another's.
    busy: Duration,
    doubtful: Duration,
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

    pub fn charge(&mut self, split: &Split, time: Duration) {
        self.split_time += time;
        for (whose, user) in &mut self.users {
            let busy = split.work_of_any(|it| it == whose);
            user.busy += busy;
            user.doubtful += busy - split.work_of_only(|it| it == whose);
        }
    }

    pub fn user_reports(&self) -> Vec<UserReport> {
        let report = |(whose, user): (&Whose, &User)| {
            let span = Span { known: self.split_time, busy: user.busy };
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
                usage: span.fraction().filter(|_| user.doubtful <= span.known.mul_f64(MOST_DOUBT)),
                memory_mib: user.peak_bytes.map(mib),
            }
        };
        self.users.iter().map(report).collect()
    }
}
