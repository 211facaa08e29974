//! Whether a job that has worked now only keeps its GPUs busy, as a hung collective does.
//!
//! Small kernels can look just the same, so a job that has never done more is not called stalled.

use super::effort::{Effort, is_full};
use super::span::Span;
use super::window::Slice;
use crate::model::{BootTime, as_seconds};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Shorter waits for other GPUs are part of any work.
const SHORTEST_STALL: Duration = Duration::from_secs(30);
/// Compute is read at least every 20 s, and a new worker misses a reading. After this long without
/// one, the job may have worked.
const STALE_EFFORT: Duration = Duration::from_secs(60);

/// A job that gives up on a hang is busy for less than this afterwards, its last slice of spinning included.
const MOST_WORK_AFTER: Duration = Duration::from_secs(10);

/// From when to when.
type Spin = (BootTime, BootTime);

/// Of one job on one device.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spinning {
    has_worked: bool,
    /// The last sign that it did anything else.
    broken_at: Option<BootTime>,
    /// When it was last busy at all. An idle job may still be, for moments.
    busy_at: Option<BootTime>,
    /// When the device last told of its effort for this job.
    until: Option<BootTime>,
    /// A long spin that has ended with no recovery, and the work since.
    ended: Option<Spin>,
    #[serde(with = "as_seconds")]
    work_after: Duration,
}

impl Spinning {
    /// Takes the last of these slices. `own` is the work in it that is certainly the job's. Anybody's sign
    /// of work ends a spin, but only a job that `is_alone` in the slice's compute can be known to spin.
    pub fn add(&mut self, slices: &[Slice], own: Span, is_alone: bool) {
        let [earlier @ .., slice] = slices else { return };
        let used = |slice: &Slice| slice.memory.map(|level| level.memory.used);
        let has_allocated =
            earlier.last().and_then(used).is_some_and(|was| used(slice) > Some(was));
        let is_at_work = has_allocated
            || !slice.video_users.is_empty()
            || slice.effort() == Some(Effort::Working)
            || (slice.power.is_some() && !slice.has_low_power());
        let has_gap = self.until.is_some_and(|until| slice.at.since(until) > STALE_EFFORT);
        if is_at_work
            || (!own.known.is_zero() && !is_full(own))
            || slice.effort().is_some_and(|effort| has_gap || effort != Effort::Spinning)
        {
            if let Some(spin) = self.present(None).filter(|spin| is_long(*spin)) {
                (self.ended, self.work_after) = (Some(spin), Duration::ZERO);
            }
            self.broken_at = Some(slice.at);
        }
        if !own.busy.is_zero() {
            self.busy_at = Some(slice.at);
        }
        self.work_after += own.busy;
        self.ended.take_if(|_| is_at_work || self.work_after > MOST_WORK_AFTER);

        let effort = slice.effort().filter(|_| is_alone);
        self.has_worked |= effort == Some(Effort::Working);
        self.until = effort.map(|_| slice.at).or(self.until);
    }

    fn present(self, told: Option<BootTime>) -> Option<Spin> {
        self.broken_at.or(told).filter(|_| self.has_worked || told.is_some()).zip(self.until)
    }
}

fn is_long((from, to): Spin) -> bool {
    to.since(from) >= SHORTEST_STALL
}

#[derive(Clone, Copy, Default)]
pub struct Stall {
    /// Zero unless it still goes on.
    pub length: Duration,
    /// How much of the job's average it makes, until the job recovers.
    pub usage: f64,
}

/// Each of the job's devices comes with its idle time and all that was measured. The one that the others
/// wait for is often idle. `None` if a device does not tell.
///
/// Run by hand, the program has not seen the job work, and is `told` by its slot when a stall began.
pub fn of_job(
    devices: &[(Spinning, Duration, Span)],
    told: Option<BootTime>,
    now: BootTime,
) -> Option<Stall> {
    let (mut from, mut spins, mut goes_on) = (BootTime::BOOT, Vec::new(), false);
    for &(spinning, idle, measured) in devices {
        spinning.until.filter(|until| now.since(*until) <= STALE_EFFORT)?;
        let present = spinning.present(told).filter(|spin| is_long(*spin));
        goes_on |= present.is_some();
        match present.or(spinning.ended) {
            Some(spin) => {
                from = from.max(spin.0);
                spins.push((spin, measured));
            }
            // Nor has it seen how long a GPU has been idle.
            None if told.is_some() && measured.busy.is_zero() => {}
            None => from = from.max(now - idle).max(spinning.busy_at.unwrap_or_default()),
        }
    }
    let Some(to) = spins.iter().map(|((_, to), _)| *to).max().filter(|to| is_long((from, *to)))
    else {
        return Some(Stall::default());
    };
    let usage = |&((_, to), measured): &(Spin, Span)| {
        Span { busy: to.since(from).min(measured.busy), ..measured }.fraction()
    };
    let length = if goes_on { to.since(from) } else { Duration::ZERO };
    Some(Stall { length, usage: spins.iter().map(usage).sum::<Option<f64>>()? })
}
