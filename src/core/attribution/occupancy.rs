//! Heavy use of a device that began while no job held it, as by a process that a job has left behind.

use super::presence::{Seen, Stay};
use super::split::Split;
use super::window::Window;
use crate::model::{BootTime, JobKey, Occupant, Verdict, Whose, mib};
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
    if before.is_none() && !holders.is_empty() {
        return None;
    }
    // A list that fails is no evidence.
    let Some(slice) = window.slices.last().filter(|slice| slice.users.is_some()) else {
        return before;
    };
    let is_no_holders = |whose: &Whose| {
        !whose.is_nameless()
            && holders.iter().all(|job| whose.verdict(*job, true) == Verdict::SomeoneElses)
    };
    let listed = window.presence.listed.values().filter(|stay| stay.seen != Seen::MpsServer);
    let others = listed.filter(|stay| is_no_holders(&stay.whose));
    // Memory that is listed for nobody can be a mere cache, so it counts only where a lone process
    // is listed without any.
    let whole = slice.memory.filter(|level| level.listed.1 == 1).map(|level| level.memory.used);
    let is_possible = |bytes: &u64| slice.memory.is_none_or(|level| level.is_possible(*bytes));
    let bytes = |stay: &Stay| stay.bytes.filter(is_possible).or(whole);
    let has_much_memory =
        others.clone().filter_map(bytes).fold(0, u64::saturating_add) >= HEAVY_BYTES;
    let known = slice.samples.total().known;
    let has_much_work = match known.is_zero() {
        true => before.is_some(),
        false => {
            !slice.is_in_doubt && split.work_of_only(is_no_holders) >= known.mul_f64(HEAVY_WORK)
        }
    };
    let work = |stay: &Stay| split.work_of_only(|whose| *whose == stay.whose);
    let main = match (has_much_memory, has_much_work) {
        (true, _) => others.max_by_key(|stay| bytes(stay))?,
        (false, true) => others.max_by_key(|stay| (work(stay), stay.from))?,
        (false, false) => return None,
    };
    let (pid, bytes) = (main.pid, bytes(main));
    let is_much_the_same = |before: &Occupancy| {
        let [old, new] = [before.bytes, bytes].map(|bytes| bytes.unwrap_or(0) as f64);
        before.pid == pid && (new - old).abs() <= old * MEMORY_STEP
    };
    let (since, is_confirmed) = before.map_or((slice.at, false), |it| (it.since, it.is_confirmed));
    before.filter(is_much_the_same).or(Some(Occupancy { since, pid, bytes, is_confirmed }))
}
