//! Whether a card's energy counter agrees with its power readings.
//!
//! A power reading stands for a second at most, and they are up to ten apart. Under a bursty load
//! they can all miss the bursts, so only intervals of steady load are compared.

use crate::model::DeviceReading;

/// A load is steady while all its samples are within this many points of each other.
const STEADY_PERCENT: f64 = 20.0;
/// A counter that is off by this factor, either way, is remarked on. Power readings are good
/// to 5%, and those counters that are known to disagree are off by 1.75 and more.
const FACTOR_TO_REMARK_ON: f64 = 1.4;
/// A counter that is off by this factor is not used. One that covers a whole module, CPU included,
/// stays below it.
const FACTOR_TO_REJECT: f64 = 10.0;
/// Power also varies under a steady load, so it takes this many intervals in a row to reach a
/// verdict on the counter, or to change it.
const INTERVALS_FOR_VERDICT: u32 = 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Verdict {
    #[default]
    Agrees,
    Higher,
    Lower,
    Nonsense,
}

/// Compared intervals in a row that point to the same verdict.
#[derive(Default)]
struct Run {
    verdict: Verdict,
    intervals: u32,
    counter_watts: f64,
    power_watts: f64,
}

#[derive(Default)]
pub struct Comparison {
    verdict: Verdict,
    /// The counter over the power when the verdict was reached. Only a far different one
    /// replaces it, since each change of the reason costs an ad.
    ratio: f64,
    run: Run,
    /// The utilization in percent: the latest, and the lowest and highest in this interval.
    percent: Option<f64>,
    range: Option<(f64, f64)>,
}

impl Comparison {
    pub fn note_load(&mut self, devices: &[DeviceReading]) {
        let activities = devices.iter().map(|device| device.activity.as_ref().ok());
        let Some(activities) = activities.collect::<Option<Vec<_>>>() else {
            return (self.percent, self.range) = (None, None);
        };
        // Only a whole GPU has a ring. MIG instances have a rate each, and their sum stands in.
        let samples = activities.iter().flat_map(|it| &it.ring).flat_map(|ring| &ring.samples);
        let valid = samples.map(|sample| sample.percent()).filter(|percent| *percent <= 100);
        let rates = activities.iter().map(|activity| Some(activity.rate?.percent));
        let rate = rates.sum::<Option<f64>>().filter(|_| !activities.is_empty());
        for percent in valid.map(f64::from).chain(rate) {
            self.range = self.range.map(|(low, high)| (low.min(percent), high.max(percent)));
            self.percent = Some(percent);
        }
    }

    /// Begins a new interval, and says whether the load was steady in the last.
    pub fn end_interval(&mut self) -> bool {
        let range = std::mem::replace(&mut self.range, self.percent.map(|now| (now, now)));
        range.is_some_and(|(low, high)| high - low <= STEADY_PERCENT)
    }

    /// Takes an interval's mean power by the counter, and the power readings at its two ends.
    pub fn compare(&mut self, counter_watts: f64, (first, last): (f64, f64)) {
        let (above, below) = (counter_watts / first.max(last), first.min(last) / counter_watts);
        let verdict = if above.max(below) > FACTOR_TO_REJECT {
            Verdict::Nonsense
        } else if above > FACTOR_TO_REMARK_ON {
            Verdict::Higher
        } else if below > FACTOR_TO_REMARK_ON {
            Verdict::Lower
        } else {
            Verdict::Agrees
        };
        let change = counter_watts / ((first + last) / 2.0) / self.ratio;
        let has_moved =
            verdict != Verdict::Agrees && change.max(1.0 / change) > FACTOR_TO_REMARK_ON;
        if verdict == self.verdict && !has_moved {
            return self.run = Run::default();
        }
        if verdict != self.run.verdict {
            self.run = Run { verdict, ..Run::default() };
        }
        self.run.intervals += 1;
        self.run.counter_watts += counter_watts;
        self.run.power_watts += (first + last) / 2.0;
        if self.run.intervals >= INTERVALS_FOR_VERDICT {
            (self.verdict, self.ratio) = (verdict, self.run.counter_watts / self.run.power_watts);
        }
    }

    pub fn trusts_counter(&self) -> bool {
        self.verdict != Verdict::Nonsense
    }

    pub fn remark(&self) -> Option<String> {
        let source = if self.trusts_counter() { "counter" } else { "power" };
        (self.verdict != Verdict::Agrees).then(|| {
            let ratio = self.ratio;
            format!("its energy counter runs at {ratio:.2} times its power, and energy is from the {source}")
        })
    }
}
