//! One device's figures since the last report.

use super::compute_and_bandwidth::ComputeAndBandwidthSum;
use super::span::Span;
use super::split::Split;
use super::window::Slice;
use crate::model::{ComputeAndBandwidth, TrafficReport, UserReport, Whose, mib};
use crate::tuning::sharing::MOST_DOUBT;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Interval {
    pub span: Span,
    pub peak_bytes: Option<u64>,
    pub compute_and_bandwidth: ComputeAndBandwidthSum,
    /// For each link and direction, the MiB that it carried and the seconds that those took.
    traffic: [(f64, f64); 4],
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
    pub fn add_compute_and_bandwidth(&mut self, reading: ComputeAndBandwidth) {
        self.compute_and_bandwidth.add(reading);
        let covers = reading.covers.as_secs_f64();
        for ((mib, seconds), rate) in self.traffic.iter_mut().zip(reading.traffic) {
            if let Some(rate) = rate {
                (*mib, *seconds) = (*mib + rate * covers, *seconds + covers);
            }
        }
    }

    pub fn traffic(&self) -> TrafficReport {
        let rates = self.traffic.map(|(mib, seconds)| (seconds > 0.0).then(|| mib / seconds));
        TrafficReport {
            pcie_sent_mib_per_second: rates[0],
            pcie_received_mib_per_second: rates[1],
            nvlink_sent_mib_per_second: rates[2],
            nvlink_received_mib_per_second: rates[3],
        }
    }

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

    pub fn charge(&mut self, split: &Split, slice: &Slice) {
        self.split_time += slice.samples.total().known;
        for (whose, user) in &mut self.users {
            let busy = split.work_of_any(|it| it == whose);
            user.busy += busy;
            user.doubtful += busy - split.work_of_only(|it| it == whose && !slice.is_in_doubt);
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
