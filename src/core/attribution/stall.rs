//! Whether a job that has worked now only keeps its GPUs busy, as a hung collective does.
//!
//! Small kernels can look just the same, so a job that has never done more is not called stalled.

use super::effort::{Effort, is_full};
use super::span::Span;
use super::window::Slice;
use crate::model::BootTime;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Shorter waits for other GPUs are part of any work.
const SHORTEST_STALL: Duration = Duration::from_secs(30);
/// Compute is read at least every 20 s, and a new worker misses a reading. After this long without
/// one, the job may have worked.
const STALE_EFFORT: Duration = Duration::from_secs(60);

/// Of one job on one device.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spinning {
    has_worked: bool,
    /// The last sign that it did anything else.
    broken_at: Option<BootTime>,
    /// When the device last told of its effort for this job.
    until: Option<BootTime>,
}

impl Spinning {
    /// `own` is the work in the slice that is certainly the job's. Anybody's sign of work ends the
    /// spinning, but only a job that `is_alone` in the slice's compute can be known to spin.
    pub fn add(&mut self, slice: &Slice, own: Span, is_alone: bool) {
        let has_gap = self.until.is_some_and(|until| slice.at.since(until) > STALE_EFFORT);
        if (!own.known.is_zero() && !is_full(own))
            || (slice.power.is_some() && !slice.has_low_power())
            || slice.effort().is_some_and(|effort| has_gap || effort != Effort::Spinning)
            || !slice.video_users.is_empty()
        {
            self.broken_at = Some(slice.at);
        }
        let effort = slice.effort().filter(|_| is_alone);
        self.has_worked |= effort == Some(Effort::Working);
        self.until = effort.map(|_| slice.at).or(self.until);
    }

    /// `None` if the device does not tell.
    fn length(self, told: Option<BootTime>, now: BootTime) -> Option<Duration> {
        let until = self.until.filter(|until| now.since(*until) <= STALE_EFFORT)?;
        let since = self.broken_at.or(told).filter(|_| self.has_worked || told.is_some());
        Some(since.map_or(Duration::ZERO, |since| until.since(since)))
    }
}

/// How long a job has been stalled, and how much of its average usage that makes. Each of its devices
/// comes with its idle time and all that was measured. The one that the others wait for is often idle.
///
/// Run by hand, the program has not seen the job work, and is `told` by its slot when a stall began.
pub fn of_job(
    devices: &[(Spinning, Duration, Span)],
    told: Option<BootTime>,
    now: BootTime,
) -> Option<(Duration, f64)> {
    let spun = devices.iter().map(|it| it.0.length(told, now)).collect::<Option<Vec<_>>>()?;
    let each = || spun.iter().zip(devices);
    // Nor has it seen how long a GPU has been idle.
    let known = each().filter(|(_, (.., measured))| told.is_none() || !measured.busy.is_zero());
    let without_work = known.map(|(spun, (_, idle, _))| *spun.max(idle)).min();
    let length = without_work.min(spun.iter().copied().max());
    let length = length.filter(|length| *length >= SHORTEST_STALL).unwrap_or_default();
    let usage = each().map(|(spun, (.., measured))| {
        Span { busy: length.min(*spun).min(measured.busy), ..*measured }.fraction()
    });
    Some((length, usage.sum::<Option<f64>>()?))
}
