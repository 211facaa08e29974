//! How far apart a job's bounds are, and so whether its figures are its own.

use super::job_on_device::JobOnDevice;
use crate::model::{Bounds, DeviceId, JobKey};
use crate::tuning::sharing::MOST_DOUBT;
use std::collections::BTreeMap;
use std::time::Duration;

/// A job's usage is also its own if its bounds are within the work that it does in this time.
const MOST_DOUBTFUL_WORK: Duration = Duration::from_secs(2);
/// A job's peak is its own if its bounds are within this part of it.
const MOST_DOUBTFUL_MEMORY: f64 = 0.02;

/// All times are summed over the job's devices.
#[derive(Default)]
pub struct Doubt {
    run: Duration,
    /// The work that is certainly the job's, that which may be, and the time that nobody read.
    certain: Duration,
    doubtful: Duration,
    unread: Duration,
    pub peak: Bounds<u64>,
    /// The low bound without what later evidence can take from it.
    pub certain_peak: u64,
}

impl Doubt {
    /// For figures of a `run` that count only some devices. Any use of the others may be lacking.
    pub fn of(
        job: JobKey,
        devices: &BTreeMap<DeviceId, JobOnDevice>,
        counted: &[DeviceId],
        run: Duration,
    ) -> Self {
        let mut doubt = Self { run, ..Self::default() };
        for (id, on_device) in devices {
            let (totals, is_counted) = (&on_device.totals, counted.contains(id));
            let certain = totals.measured.busy.saturating_sub(totals.doubtful);
            let certain = if is_counted { certain } else { Duration::ZERO };
            doubt.certain += certain;
            doubt.doubtful += totals.measured.busy - certain;
            doubt.unread += if is_counted { on_device.unread(job) } else { Duration::ZERO };
            let peak = if is_counted { totals.peak } else { Bounds { low: 0, ..totals.peak } };
            doubt.certain_peak = doubt.certain_peak.max(on_device.certain_peak().min(peak.low));
            doubt.peak = doubt.peak.with(peak, u64::max);
        }
        doubt
    }

    pub fn usage(&self) -> Bounds<f64> {
        let busy = Bounds { low: self.certain, high: self.certain + self.doubtful + self.unread };
        busy.map(|busy| busy.as_secs_f64() / self.run.as_secs_f64().max(f64::EPSILON))
    }

    /// How far apart the bounds of its busy time may be.
    fn allowance(&self) -> Duration {
        let usage = self.usage().low.min(f64::from(u16::MAX));
        self.run.mul_f64(MOST_DOUBT).max(MOST_DOUBTFUL_WORK.mul_f64(usage))
    }

    /// For the time that was read.
    pub fn has_own_usage(&self) -> bool {
        self.doubtful <= self.allowance()
    }

    /// Whether the bounds are still close enough with the time that nobody read. For device figures,
    /// only that time counts.
    pub fn was_read_enough(&self) -> bool {
        let doubtful = if self.has_own_usage() { self.doubtful } else { Duration::ZERO };
        doubtful + self.unread <= self.allowance()
    }

    pub fn has_own_peak(&self) -> bool {
        self.peak.high as f64 <= self.peak.low as f64 * (1.0 + MOST_DOUBTFUL_MEMORY)
    }
}
