//! Heavy use of a device that began while no job held it, as by a process that a job has left behind.

use super::presence::{Seen, Stay};
use super::split::Split;
use super::window::Window;
use crate::model::{BootTime, JobKey, Occupant, Verdict, as_seconds, mib};
use crate::tuning::polling::RESTING_POLL;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Use is heavy from this much memory on, or this much work. A display takes less of both.
const HEAVY_BYTES: u64 = 2 << 30;
const HEAVY_WORK: f64 = 0.5;
/// The processes of a job that has ended are gone well within this time.
const LASTING: Duration = Duration::from_secs(30);
/// The memory that is told follows the true one in steps of this part, since each step costs an ad.
const MEMORY_STEP: f64 = 0.1;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Occupancy {
    since: BootTime,
    /// The work beyond what is heavy. It bridges pauses of up to `LASTING`.
    #[serde(with = "as_seconds")]
    surplus: Duration,
    /// The process that has most of it, and its memory.
    pid: u32,
    bytes: Option<u64>,
    /// Whether it has lasted, on a GPU that the startd offers. What runs on any other is no concern of
    /// ours. That is not asked again, since a GPU that we have taken offline is no longer offered.
    pub is_confirmed: bool,
}

impl Occupancy {
    /// When it began, if it has lasted until `read_at` and has yet to be confirmed.
    pub fn lasting_since(self, read_at: BootTime) -> Option<BootTime> {
        Some(self.since).filter(|since| !self.is_confirmed && read_at.since(*since) >= LASTING)
    }

    pub fn occupant(self) -> Option<Occupant> {
        let memory_mib = self.bytes.map(mib);
        self.is_confirmed.then_some(Occupant { pid: self.pid, user: None, memory_mib })
    }
}

/// Carries it on to the newest slice, which has this `split`. `holders` are the jobs that may hold the
/// device. One that has been sent there since does not end it, or the next would be sent there too.
pub fn follow(
    before: Option<Occupancy>,
    (window, split): (&Window, &Split),
    holders: &[JobKey],
) -> Option<Occupancy> {
    // A list that fails is no evidence.
    let Some(slice) = window.slices.last().filter(|slice| slice.users.is_some()) else {
        return before;
    };
    // No poll need fall between two jobs, so it can also begin with what a new one finds there.
    let was_unheld = |stay: &Stay| {
        holders.iter().all(|job| {
            stay.from + RESTING_POLL < job.started && slice.at.since(job.started) <= RESTING_POLL
        })
    };
    let is_other = |stay: &&Stay| {
        stay.seen != Seen::MpsServer
            && (before.is_some() || was_unheld(stay))
            && holders.iter().all(|job| stay.whose.verdict(*job, true) == Verdict::SomeoneElses)
    };
    let others = window.presence.listed.values().filter(is_other);
    // Memory that is listed for nobody can be a mere cache, so it counts only where a lone process
    // is listed without any.
    let whole = slice.memory.filter(|level| level.listed.1 == 1).map(|level| level.memory.used);
    let bytes = |stay: &Stay| stay.bytes.filter(|it| slice.may_hold(*it)).or(whole);

    // A display must not be blamed for a reading that is stuck.
    let is_work = !(slice.is_in_doubt || (slice.reads_full() && slice.has_low_power()));
    let last_main = before.and_then(|before| others.clone().find(|stay| stay.pid == before.pid));
    let work = split.work_of_only(|whose| is_work && others.clone().any(|it| it.whose == *whose));
    let heavy_work = slice.samples.total().known.mul_f64(HEAVY_WORK);
    let surplus = last_main.and(before).map_or(Duration::ZERO, |before| before.surplus) + work;
    let surplus = surplus.saturating_sub(heavy_work).min(LASTING.mul_f64(HEAVY_WORK));

    let main = if others.clone().filter_map(bytes).fold(0, u64::saturating_add) >= HEAVY_BYTES {
        others.max_by_key(|stay| bytes(stay))?
    } else if work > heavy_work {
        // A display is usually the older.
        others.max_by_key(|stay| (split.work_of_only(|it| *it == stay.whose), stay.from))?
    } else {
        last_main.filter(|_| !surplus.is_zero())?
    };
    let is_much_the_same = |before: &Occupancy| {
        let [old, new] = [before.bytes, bytes(main)].map(|bytes| bytes.unwrap_or(0) as f64);
        before.pid == main.pid && (new - old).abs() <= old * MEMORY_STEP
    };
    let bytes = before.filter(is_much_the_same).map_or(bytes(main), |before| before.bytes);
    let (since, is_confirmed) = before.map_or((slice.at, false), |it| (it.since, it.is_confirmed));
    Some(Occupancy { since, surplus, pid: main.pid, bytes, is_confirmed })
}
