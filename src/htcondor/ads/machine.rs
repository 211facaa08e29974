//! When the ad with the node's figures is worth sending.

use super::pacing::has_waited;
use crate::model::{BootTime, Report};
use std::time::Duration;

/// A figure has moved if it is off by more than this part. So any change to or from 0 counts.
const STEP: f64 = 0.1;

type Figures = [Option<f64>; 3];

fn figures(report: &Report) -> Figures {
    [report.usage, report.memory_mib.map(|mib| mib as f64), report.power_watts]
}

#[derive(Default)]
pub struct MachineAd {
    pub due: bool,
    /// The last ad's time, the wait by which it was dated, and its figures.
    sent: Option<(BootTime, Duration, Figures)>,
}

impl MachineAd {
    pub fn update(&mut self, report: &Report, now: BootTime) {
        let has_moved = |pair| match pair {
            (&Some(old), Some(new)) => f64::abs(new - old) > old * STEP,
            (&old, new) => old != new,
        };
        self.due |= self.sent.as_ref().is_none_or(|(at, wait, sent)| {
            has_waited(*at, now, *wait) || sent.iter().zip(figures(report)).any(has_moved)
        });
    }

    /// Takes the ad as sent, to be renewed after `wait`.
    pub fn take(&mut self, report: &Report, now: BootTime, wait: Duration) {
        (self.sent, self.due) = (Some((now, wait, figures(report))), false);
    }
}
