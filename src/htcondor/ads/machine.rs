//! When the ad with the node's figures is worth sending.

use super::pacing::has_waited;
use crate::model::{BootTime, Report};
use std::time::Duration;

/// A figure has moved if it is off by more than this part. So any change to or from 0 counts.
const STEP: f64 = 0.1;
/// Figures that stand still are renewed after this many intervals. They lapse soon after that.
pub const RENEW_AFTER_INTERVALS: u32 = 6;

type Figures = [Option<f64>; 3];

fn figures(report: &Report) -> Figures {
    [report.usage, report.memory_mib.map(|mib| mib as f64), report.power_watts]
}

#[derive(Default)]
pub struct MachineAd {
    pub due: bool,
    sent: Option<(BootTime, Figures)>,
}

impl MachineAd {
    pub fn update(&mut self, report: &Report, now: BootTime, interval: Duration) {
        let has_moved = |pair| match pair {
            (&Some(old), Some(new)) => f64::abs(new - old) > old * STEP,
            (&old, new) => old != new,
        };
        self.due |= self.sent.as_ref().is_none_or(|(at, sent)| {
            has_waited(*at, now, interval * RENEW_AFTER_INTERVALS)
                || sent.iter().zip(figures(report)).any(has_moved)
        });
    }

    /// Takes the ad as sent.
    pub fn take(&mut self, report: &Report, now: BootTime) {
        (self.sent, self.due) = (Some((now, figures(report))), false);
    }
}
