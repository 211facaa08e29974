//! A card's energy, and its split among the card's users.

mod comparison;

use crate::model::{BootTime, JobKey, Power, Source};
use crate::tuning::samples::{MOST_WATTS, WIDEST_ENERGY_GAP};
use comparison::Comparison;
use std::collections::BTreeMap;

/// A rise of the counter beyond this many times the most that the card can draw is a glitch.
/// It is far beyond what a module draws, since a check that only the busy intervals fail
/// would bias the sum.
const GLITCH_FACTOR: f64 = 5.0;

fn most_watts(limit_watts: Option<f64>) -> f64 {
    limit_watts.map_or(MOST_WATTS, |limit| 2.0 * limit)
}

/// `None` for a value that is garbage.
pub fn watts(power: Power, limit_watts: Option<f64>) -> Option<f64> {
    let watts = f64::from(power.milliwatts?) / 1e3;
    (watts > 0.0 && watts <= most_watts(limit_watts)).then_some(watts)
}

#[derive(Default)]
pub struct Meter {
    pub watts: Option<f64>,
    pub joules: Option<f64>,
    pub source: Option<Source>,
    /// The last usable reading's time and counter.
    pub last: Option<(BootTime, Option<u64>)>,
    pub comparison: Comparison,
    /// Whether the counter did not move in the last interval.
    stood_still: bool,
    /// Each job's weight since the last split. `None` stands for other processes, and for time in
    /// which the card had none.
    weights: BTreeMap<Option<JobKey>, f64>,
}

impl Meter {
    pub fn weigh(&mut self, job: Option<JobKey>, weight: f64) {
        // A card that gives neither power nor energy would never clear its weights.
        if self.last.is_some() {
            *self.weights.entry(job).or_default() += weight;
        }
    }

    /// Returns each job's part of the energy since the reading before.
    pub fn read(&mut self, power: Power, limit_watts: Option<f64>) -> Vec<(JobKey, f64)> {
        let (joules, weights) = (self.count(power, limit_watts), std::mem::take(&mut self.weights));
        let total: f64 = weights.values().sum();
        let part = |(job, weight): (Option<JobKey>, f64)| Some((job?, joules? * weight / total));
        weights.into_iter().filter(|_| total > 0.0).filter_map(part).collect()
    }

    /// Returns the joules, unless the reading before is too old to tell who drew them.
    fn count(&mut self, power: Power, limit_watts: Option<f64>) -> Option<f64> {
        let at = power.at;
        let (watts, most_watts) = (watts(power, limit_watts), most_watts(limit_watts));
        let watts_before = std::mem::replace(&mut self.watts, watts);
        let usable = watts.is_some() || power.millijoules.is_some();
        let last = std::mem::replace(&mut self.last, usable.then_some((at, power.millijoules)));
        let steady = self.comparison.end_interval();
        let (then, counter) = last.filter(|(then, _)| *then < at)?;
        let (seconds, unbroken) =
            (at.since(then).as_secs_f64(), at.since(then) <= WIDEST_ENERGY_GAP);

        // Counters have been seen stuck and absurd, and they restart with the driver.
        let counted = power.millijoules.zip(counter).and_then(|(new, old)| new.checked_sub(old));
        let counted = counted.map(|millijoules| millijoules as f64 / 1e3);
        // One that moves again may be catching up on what was taken from the power meanwhile.
        let was_still = std::mem::replace(&mut self.stood_still, counted == Some(0.0));
        let may_catch_up = was_still && watts.is_some() && unbroken;
        let counted = counted.filter(|joules| *joules > 0.0 && !may_catch_up);
        let is_glitch = counted > Some(GLITCH_FACTOR * most_watts * seconds);
        if let (Some(joules), Some(ends)) = (counted, watts_before.zip(watts))
            && ((steady && unbroken) || is_glitch)
        {
            self.comparison.compare(joules / seconds, ends);
        }
        let counted = counted.filter(|_| !is_glitch && self.comparison.trusts_counter());
        let (joules, source) = match (counted, watts) {
            (Some(joules), _) => (joules, Source::Counter),
            (None, Some(watts)) if unbroken => {
                ((watts + watts_before.unwrap_or(watts)) / 2.0 * seconds, Source::Power)
            }
            _ => return None,
        };
        *self.joules.get_or_insert(0.0) += joules;
        self.source = Some(source);
        unbroken.then_some(joules)
    }
}
