//! Splits a slice's work among those who may have done it.

use super::draws::{Draw, Set};
use super::window::{Slice, Window};
use crate::model::{BootTime, Weights, Whose};
use crate::tuning::samples::MOST_LAG;
use crate::tuning::sharing::{IDLE_NOISE, OPEN_FOR};
use std::cell::OnceCell;
use std::time::Duration;

/// Cuts `OPEN_FOR` short where polls are faster than normal, as in a job's first seconds. The work of a
/// reading would otherwise grow without limit as `-interval` falls.
const MOST_OPEN_SLICES: usize = 20;
/// Two loads are alike if they differ by no more than this factor. Per-process utilization has
/// been seen to read 67% for 87%.
const LIKE_LOAD_FACTOR: f64 = 1.5;

/// Work that was done by these users together. Nothing tells how much each of them did.
#[derive(Debug)]
pub struct Part {
    pub users: Vec<Whose>,
    pub busy: Duration,
}

#[derive(Debug, Default)]
pub struct Split(pub Vec<Part>);

impl Split {
    fn add(&mut self, users: &[&Whose], busy: Duration) {
        match self.0.iter_mut().find(|part| part.users.iter().eq(users.iter().copied())) {
            Some(part) => part.busy += busy,
            None if busy.is_zero() || users.is_empty() => {}
            None => self.0.push(Part { users: users.iter().copied().cloned().collect(), busy }),
        }
    }

    fn add_drawn(&mut self, draw: &Draw, busy: Duration) {
        draw.parts.iter().for_each(|(whose, part)| self.add(&[whose], busy.mul_f64(*part)));
    }

    /// Whether it is known whose all the work is.
    pub fn is_traced(&self) -> bool {
        self.0.iter().all(|part| matches!(&part.users[..], [whose] if !whose.is_unknown()))
    }

    /// The work that a user whom `wanted` picks may have done.
    pub fn work_of_any(&self, wanted: impl Fn(&Whose) -> bool) -> Duration {
        self.0.iter().filter(|part| part.users.iter().any(&wanted)).map(|part| part.busy).sum()
    }

    /// The work that only such users can have done.
    pub fn work_of_only(&self, wanted: impl Fn(&Whose) -> bool) -> Duration {
        self.0.iter().filter(|part| part.users.iter().all(&wanted)).map(|part| part.busy).sum()
    }
}

/// The splits of the window's open slices.
pub fn open_slices(window: &Window) -> Vec<Split> {
    let sets = Sets { window, of_slices: window.slices.iter().map(|_| OnceCell::new()).collect() };
    window.open().map(|index| split(&sets, &window.slices[index])).collect()
}

/// How many slices can be closed, the closed ones included. One in which all is traced waits
/// only for its weights.
pub fn due(window: &Window, splits: &[Split]) -> usize {
    let now = window.slices.last().map_or(BootTime::BOOT, |slice| slice.at);
    let is_due = |(slice, split): &(&Slice, &Split)| {
        let age = now.since(slice.at);
        age >= OPEN_FOR || (age >= MOST_LAG && slice.is_traced() && split.is_traced())
    };
    let first = window.closed.max(window.slices.len().saturating_sub(MOST_OPEN_SLICES));
    let open = window.slices[window.closed..].iter().zip(splits).skip(first - window.closed);
    first + open.take_while(is_due).count()
}

fn split(sets: &Sets, slice: &Slice) -> Split {
    let (mut split, total) = (Split::default(), slice.samples.total());
    let Some(from) = slice.samples.start().filter(|_| !total.busy.is_zero()) else { return split };
    let presence = &sets.window.presence;
    if slice.users.is_none() {
        // A list that fails says nothing of who is there. One that hides processes does.
        let hides = presence.between(from, slice.at).any(|stay| stay.whose == Whose::HIDDEN);
        let whose = if hides { Whose::HIDDEN } else { Whose::UNLISTABLE };
        split.add(&[&whose], total.busy);
        return split;
    }
    let covering = sets.between(from.min(slice.sampled_before), slice.sampled_at);
    let all = presence.users_between(from - slice.lag, slice.sampled_at);
    if covering.is_empty() && all.len() <= 1 && all != [&Whose::UNSEEN] {
        split.add(&all, total.busy);
    } else {
        for (end, span) in slice.samples.iter().filter(|(_, span)| !span.busy.is_zero()) {
            let load = span.fraction().unwrap_or(0.0);
            // Work that has named nobody is asked for again, so the last set is the best.
            let set = covering.iter().rfind(|(it, _)| it.covers(slice.taken_at(end)));
            let set = set.and_then(|(_, set)| *set);
            let named = span.busy.mul_f64(set.map_or(0.0, |set| set.stands_for(load)));
            set.iter().flat_map(|set| &set.draw).for_each(|draw| split.add_drawn(draw, named));
            let rest = span.busy.saturating_sub(named);
            if rest.is_zero() {
                continue;
            }
            let users = presence.users_between(end - span.known - slice.lag, end);
            match set.filter(|_| users.len() > 1).and_then(|_| sets.draw_like(end, load, &users)) {
                Some(draw) => split.add_drawn(&draw, rest),
                None if load <= IDLE_NOISE && users == [&Whose::UNSEEN] => {}
                None => split.add(&users, rest),
            }
        }
    }
    split
}

/// The window's weights, each checked when it is first needed.
struct Sets<'a> {
    window: &'a Window,
    of_slices: Vec<OnceCell<Option<Set<'a>>>>,
}

impl<'a> Sets<'a> {
    fn get(&self, index: usize) -> Option<&Set<'a>> {
        self.of_slices[index]
            .get_or_init(|| Set::of(self.window, &self.window.slices[index]))
            .as_ref()
    }

    /// The weights that reach into this time, each with its set if it can be trusted.
    fn between(&self, from: BootTime, to: BootTime) -> Vec<(&Weights, Option<&Set<'a>>)> {
        let slices =
            self.window.slices.iter().enumerate().skip(self.window.closed.saturating_sub(2));
        let weights = slices.filter_map(|(index, slice)| Some((index, slice.weights.as_ref()?)));
        let within = weights.filter(|(_, it)| it.from < to && it.to > from);
        within.map(|(index, weights)| (weights, self.get(index))).collect()
    }

    /// For a sample that has named nobody: the nearest draw among the same users, at a like load
    /// if there is one.
    fn draw_like(&self, at: BootTime, load: f64, users: &[&Whose]) -> Option<Draw> {
        let mut indices: Vec<(Duration, usize)> = (self.window.slices.iter().enumerate())
            .filter_map(|(index, slice)| Some((slice.weights.as_ref()?.distance_from(at), index)))
            .collect();
        indices.sort_unstable();
        let is_among_users = |set: &&Set| {
            let then = self.window.presence.users_between(set.weights.from, set.weights.to);
            users.iter().all(|whose| whose.is_unknown() || then.contains(whose))
                && set.draw.iter().flat_map(|it| &it.parts).all(|it| users.contains(&&it.0))
        };
        let sets = indices.into_iter().filter_map(|(_, index)| self.get(index));
        let mut draws = sets
            .filter(|set| set.draw.is_some())
            .filter(is_among_users)
            .flat_map(|set| [set.draw.clone(), set.last_draw(self.window)])
            .flatten();
        let is_like =
            |draw: &Draw| (load / LIKE_LOAD_FACTOR..=load * LIKE_LOAD_FACTOR).contains(&draw.load);
        let nearest = draws.next()?;
        Some(if is_like(&nearest) { nearest } else { draws.find(is_like).unwrap_or(nearest) })
    }
}
