//! Which jobs are known not to have opened a GPU unseen, and so can be given zeros.

use crate::model::{Clock, DeviceReport, Seconds};
use std::collections::BTreeSet;

/// Watches that begin within this long of each other count as one.
const TOGETHER: Seconds = 5.0;

/// The jobs that would have a job ad if they had ever opened a GPU. Times are Unix times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watched {
    pub ids: BTreeSet<String>,
    pub since: i64,
    /// The GPUs whose watch began later, as after a fault. That costs only their own jobs.
    pub late: BTreeSet<String>,
    pub late_since: i64,
    /// Slots whose job ad may fail to match, as when the job uses more GPUs than it holds.
    pub except: BTreeSet<String>,
}

impl Watched {
    pub fn follow(&mut self, gpus: &[DeviceReport], clock: &Clock) {
        let starts = || gpus.iter().filter_map(|gpu| gpu.watched_since);
        let ids_after = |time: Seconds| {
            let later = gpus.iter().filter(|gpu| gpu.watched_since > Some(time));
            later.flat_map(DeviceReport::ids).collect()
        };
        let early_until = starts().fold(f64::INFINITY, f64::min) + TOGETHER;
        let last_by = |time: Seconds| {
            let last = starts().filter(|since| *since <= time).reduce(f64::max);
            last.map(|since| clock.unix_at(since) as i64)
        };
        (self.ids, self.late) = (ids_after(f64::NEG_INFINITY), ids_after(early_until));
        self.since = last_by(early_until).unwrap_or(self.since);
        self.late_since = last_by(f64::INFINITY).unwrap_or(self.late_since);
    }

    /// The jobs that both cover.
    pub fn common(&self, other: &Self) -> Self {
        Self {
            ids: &self.ids & &other.ids,
            since: self.since.max(other.since),
            late: &self.late | &other.late,
            late_since: self.late_since.max(other.late_since),
            except: &self.except | &other.except,
        }
    }
}
