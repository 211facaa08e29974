//! A card's energy, and its split among the card's users.

use crate::model::{Job, Owner, Power, Seconds, Source};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A second with a process on the GPU weighs this much beside a busy second.
pub const PRESENCE: f64 = 0.1;
/// The most that a card can draw, if its limit is unknown; else twice its limit.
const MOST_WATTS: f64 = 3000.0;
/// Power is integrated only between readings that are this close.
const WIDEST_GAP: Seconds = 15.0;
/// How long a split waits for its busy seconds. MIG instances may never all be settled at once.
const PATIENCE: Seconds = 10.0;

#[derive(Default)]
pub struct Meter {
    pub watts: Option<f64>,
    pub joules: Option<f64>,
    pub source: Option<Source>,
    last: Option<(Seconds, Option<u64>)>,
    /// The time of the first reading since the last split, and the energy found since.
    due_since: Option<Seconds>,
    unsplit: f64,
    /// Each job's weight since the last split; `None` stands for all other processes.
    weights: BTreeMap<Option<Rc<Job>>, f64>,
}

impl Meter {
    pub fn weigh(&mut self, owner: &Owner, weight: f64) {
        if self.last.is_some() {
            *self.weights.entry(owner.job().cloned()).or_default() += weight;
        }
    }

    pub fn read(&mut self, at: Seconds, power: Power, limit: Option<f64>) {
        let most = limit.map_or(MOST_WATTS, |limit| 2.0 * limit);
        let before = self.watts;
        self.watts =
            power.milliwatts.map(|mw| f64::from(mw) / 1e3).filter(|w| *w > 0.0 && *w <= most);
        self.due_since.get_or_insert(at);
        // A card that tells neither keeps no weights.
        let usable = self.watts.is_some() || power.millijoules.is_some();
        let last = std::mem::replace(&mut self.last, usable.then_some((at, power.millijoules)));
        let Some((then, counter)) = last.filter(|last| last.0 < at) else { return };

        // Counters have been seen stuck and absurd, and they restart with the driver.
        let counted = power.millijoules.zip(counter).and_then(|(new, old)| new.checked_sub(old));
        let counted =
            counted.map(|mj| mj as f64 / 1e3).filter(|j| *j > 0.0 && *j <= most * (at - then));
        let (joules, source) = match (counted, self.watts) {
            (Some(joules), _) => (joules, Source::Counter),
            (None, Some(watts)) if at - then <= WIDEST_GAP => {
                ((watts + before.unwrap_or(watts)) / 2.0 * (at - then), Source::Power)
            }
            _ => return,
        };
        *self.joules.get_or_insert(0.0) += joules;
        self.source = Some(source);
        // After a hole in the readings nobody knows who was there.
        if at - then <= WIDEST_GAP {
            self.unsplit += joules;
        }
    }

    /// Each job's part of the energy read since the last split. `settled` says whether all busy
    /// seconds so far have been weighed.
    pub fn split(&mut self, at: Seconds, settled: bool) -> Vec<(Rc<Job>, f64)> {
        if self.due_since.take_if(|since| settled || at - *since >= PATIENCE).is_none() {
            return Vec::new();
        }
        let (joules, weights) =
            (std::mem::take(&mut self.unsplit), std::mem::take(&mut self.weights));
        let total: f64 = weights.values().sum();
        let part = |(job, weight): (Option<Rc<Job>>, f64)| Some((job?, joules * weight / total));
        weights.into_iter().filter(|_| joules > 0.0 && total > 0.0).filter_map(part).collect()
    }
}
