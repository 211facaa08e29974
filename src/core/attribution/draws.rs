//! What per-process utilization, the weights, says of whose work a sample is.
//!
//! Each sample names one process at the most, drawn from those who worked in it. A weight is the
//! sum of the samples that name a pid, over the number that name anybody. The firmware may name
//! somebody for any work, or only whoever runs at that instant. It then passes over most light
//! samples, and to split those like the heavy ones would take a light job's work from it.

use super::presence::Seen;
use super::span::Span;
use super::window::{Slice, Window};
use crate::model::{Weights, Whose};
use crate::tuning::samples::MOST_SAMPLE_PERCENT;
use crate::tuning::sharing::IDLE_NOISE;
use std::time::Duration;

/// This much work goes without a sample that names anybody once in 100,000 times, if ever.
const MOST_UNNAMED_WORK: Duration = Duration::from_secs(2);

/// Each weight is rounded to a whole percent.
const ROUNDING: f64 = 0.01;

/// Whom some samples have named.
#[derive(Clone)]
pub struct Draw {
    /// How busy those samples were.
    pub load: f64,
    /// Each user's part of that. They add up to 1.
    pub parts: Vec<(Whose, f64)>,
}

/// One set of weights, checked against the samples that it covers.
pub struct Set<'a> {
    pub weights: &'a Weights,
    /// `None` if they name nobody.
    pub draw: Option<Draw>,
    /// The part of the samples that is named, of those lighter and of those heavier than the draw.
    named: [f64; 2],
}

impl<'a> Set<'a> {
    /// `None` if the slice has no weights that can be trusted.
    pub fn of(window: &'a Window, slice: &'a Slice) -> Option<Self> {
        let weights = slice.weights.as_ref().filter(|_| slice.users.is_some())?;
        let present = window.presence.between(weights.from, weights.to);
        if present.clone().any(|stay| stay.seen == Seen::MpsClient) {
            return None;
        }
        let loads = busy_loads(window, weights);
        let mut parts = entries(window, weights, loads.clone().fold(0.0, f64::max))?;
        let unseen = present.filter(|stay| stay.seen == Seen::Not && slice.may_hide_a_process());
        let (named, rounding) = (sum(&parts), ROUNDING * (1 + parts.len()) as f64);
        let mean = loads.clone().sum::<f64>() / loads.clone().count().max(1) as f64;
        // Weights can read low. Only beside somebody unseen is the rest taken for that one's.
        if let Some(stay) = unseen.last().filter(|_| named < mean - rounding) {
            parts.push((stay.whose.clone(), mean - named));
        }
        let load = sum(&parts);
        if load == 0.0 {
            let is_chance = !is_unnamed_for_too_long(window, weights);
            return is_chance.then_some(Self { weights, draw: None, named: [0.0; 2] });
        }
        // The named samples have the mean `load`, so one side of it is named only in part.
        let lighter: f64 = loads.clone().map(|it| (load - it).max(0.0)).sum();
        let heavier: f64 = loads.map(|it| (it - load).max(0.0)).sum();
        let named = match load - mean {
            excess if excess > rounding && lighter > 0.0 => [heavier / lighter, 1.0],
            excess if excess < -rounding => [1.0, lighter / heavier],
            _ => [1.0; 2],
        };
        parts.iter_mut().for_each(|(_, part)| *part /= load);
        Some(Self { weights, draw: Some(Draw { load, parts }), named })
    }

    /// The part of a sample with this load that the draw stands for.
    pub fn stands_for(&self, load: f64) -> f64 {
        self.draw.as_ref().map_or(0.0, |draw| self.named[usize::from(load > draw.load)])
    }

    /// The last sample that named anybody. Amid heavy ones, only this tells of a light one alone.
    pub fn last_draw(&self, window: &Window) -> Option<Draw> {
        let (pid, percent) = self.weights.last_named?;
        let whose = &window.presence.of_pid(pid, self.weights.to)?.whose;
        let part = self.draw.as_ref()?.parts.iter().find(|(named, _)| named == whose)?;
        Some(Draw { load: f64::from(percent) / 100.0, parts: vec![(part.0.clone(), 1.0)] })
    }
}

fn sum(parts: &[(Whose, f64)]) -> f64 {
    parts.iter().map(|(_, part)| part).sum()
}

fn busy_loads<'a>(window: &'a Window, weights: &'a Weights) -> impl Iterator<Item = f64> + Clone {
    window.samples_of(weights).filter_map(Span::fraction).filter(|load| *load > 0.0)
}

/// Each user's weights, without the junk that some drivers add. `None` if a listed process's is junk.
fn entries(window: &Window, weights: &Weights, busiest: f64) -> Option<Vec<(Whose, f64)>> {
    let (mut listed, mut unlisted) = (Vec::new(), Vec::new());
    for &(pid, percent) in weights.percents.as_ref().ok()?.iter().filter(|it| it.1 > 0) {
        let Some(stay) = window.presence.of_pid(pid, weights.to) else { continue };
        let (entry, is_sound) =
            ((stay.whose.clone(), f64::from(percent) / 100.0), percent <= MOST_SAMPLE_PERCENT);
        match stay.seen {
            Seen::Listed if is_sound => listed.push(entry),
            Seen::Named if is_sound => unlisted.push(entry),
            Seen::Named | Seen::Stale | Seen::Not => {}
            Seen::Listed | Seen::MpsClient | Seen::MpsServer => return None,
        }
    }
    // Weights that the samples have no room for are no evidence of whose the rest is.
    let room = (busiest - sum(&listed)).max(0.0);
    if sum(&unlisted) > room + IDLE_NOISE + ROUNDING * (listed.len() + unlisted.len()) as f64 {
        unlisted = Vec::from_iter((room > IDLE_NOISE).then_some((Whose::UNSEEN, room)));
    }
    listed.append(&mut unlisted);
    Some(listed)
}

fn is_unnamed_for_too_long(window: &Window, weights: &Weights) -> bool {
    window.samples_of(weights).map(|span| span.busy).sum::<Duration>() > MOST_UNNAMED_WORK
}

/// Whether the weights fall short of the work by more than the luck of the draw can explain.
pub fn lack_somebody(window: &Window, weights: &Weights) -> bool {
    let Ok(percents) = &weights.percents else { return false };
    let named: f64 = percents.iter().map(|(_, percent)| f64::from(*percent) / 100.0).sum();
    let lightest = busy_loads(window, weights).reduce(f64::min).unwrap_or(0.0);
    match named == 0.0 {
        true => is_unnamed_for_too_long(window, weights),
        false => named + IDLE_NOISE + ROUNDING * (percents.len() as f64) < lightest,
    }
}
