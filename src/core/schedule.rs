//! When to poll, when to report, and when to listen to the workers.
//!
//! Polls and reports keep to one grid, so that they never drift and a poll comes just before each
//! report.

use crate::model::BootTime;
use crate::tuning::polling::{NO_REST_AFTER_CHANGE, NORMAL_POLL, RESTING_POLL};
use std::time::Duration;

/// The time between polls of a GPU whose job has just started and has not worked yet, so that
/// a job of a second or two does not end with the zeros that it began with.
const QUICK_POLL: Duration = Duration::from_millis(250);
/// The first poll comes after this part of a period, so that the first report can follow it
/// within one period of the start.
const FIRST_POLL_AFTER: f64 = 0.7;
/// A poll's replies are left to gather for this part of a period, and are read in one waking.
const REPLIES_GATHER_FOR: f64 = 0.1;

/// What the rest of the core knows that bears on the pace of polls.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// The longest time between polls that loses no sample.
    pub period: Duration,
    /// Whether nothing would be lost or late if polls were `RESTING_POLL` apart.
    pub may_rest: bool,
    /// Whether the node has no job and no GPU process, so that a peak would be nobody's.
    pub is_idle: bool,
    /// Whether some GPU's job has just started, and has not worked yet.
    pub quick: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Poll {
    Normal,
    /// The next poll is some seconds off.
    Resting,
    /// The same, and nothing is watched meanwhile.
    Idle,
    /// An extra poll between two normal ones, of the cards whose jobs have just started.
    Quick,
}

impl Poll {
    pub fn is_resting(self) -> bool {
        matches!(self, Poll::Resting | Poll::Idle)
    }
}

pub struct Schedule {
    interval: Duration,
    first_poll: BootTime,
    last_poll: (BootTime, Poll),
    next_poll: BootTime,
    /// Until then the last poll's replies are left to gather.
    gathering_until: BootTime,
    no_rest_until: BootTime,
    next_report: BootTime,
}

impl Schedule {
    pub fn new(now: BootTime, interval: Duration) -> Self {
        let period = interval.min(NORMAL_POLL);
        let first_poll = now + period.mul_f64(FIRST_POLL_AFTER);
        Self {
            interval,
            first_poll,
            last_poll: (now, Poll::Normal),
            next_poll: first_poll,
            gathering_until: now,
            no_rest_until: now,
            next_report: first_poll + period.mul_f64(REPLIES_GATHER_FOR),
        }
    }

    pub fn longest_period(&self) -> Duration {
        self.interval.min(NORMAL_POLL)
    }

    pub fn is_resting(&self) -> bool {
        self.last_poll.1.is_resting()
    }

    pub fn note_change(&mut self, now: BootTime) {
        self.no_rest_until = now + NO_REST_AFTER_CHANGE;
    }

    /// The poll that is due, if any. It is then taken as made.
    pub fn take_poll(&mut self, now: BootTime, needs: Needs) -> Option<Poll> {
        // Only then does a resting poll fall just before each report.
        let fits_interval = self.interval.as_nanos().is_multiple_of(RESTING_POLL.as_nanos());
        let rest = needs.may_rest && fits_interval && now >= self.no_rest_until;
        let (poll, step) = match (rest, needs.is_idle) {
            (true, true) => (Poll::Idle, RESTING_POLL),
            (true, false) => (Poll::Resting, RESTING_POLL),
            (false, _) => (Poll::Normal, needs.period),
        };
        let must_wake = self.is_resting() && ![self.last_poll.1, Poll::Idle].contains(&poll);
        let (poll, period) = if now >= self.next_poll || must_wake {
            self.next_poll = now.next_on_grid(self.first_poll, step);
            (poll, needs.period)
        } else if now >= self.next_quick_poll(needs) {
            (Poll::Quick, QUICK_POLL)
        } else {
            return None;
        };
        self.last_poll = (now, poll);
        self.gathering_until = now + period.mul_f64(REPLIES_GATHER_FOR);
        Some(poll)
    }

    fn next_quick_poll(&self, needs: Needs) -> BootTime {
        match needs.quick && needs.period > QUICK_POLL {
            true => self.last_poll.0.next_on_grid(self.first_poll, QUICK_POLL),
            false => BootTime::NEVER,
        }
    }

    /// After the last poll no other is made, and its replies are read as they come.
    pub fn end(&mut self, now: BootTime) {
        (self.last_poll, self.gathering_until) = ((now, Poll::Normal), now);
        (self.next_poll, self.next_report) = (BootTime::NEVER, BootTime::NEVER);
    }

    /// Whether a report is due. It is then taken as made.
    pub fn take_report(&mut self, now: BootTime) -> bool {
        let due = now >= self.next_report;
        if due {
            self.next_report = now.next_on_grid(self.next_report, self.interval);
        }
        due
    }

    pub fn reports_before_next_poll(&self) -> bool {
        self.next_report <= self.next_poll
    }

    /// Whether an extra report now would leave the next regular one a reading of its own.
    pub fn has_room_for_report(&self, now: BootTime) -> bool {
        self.next_report.since(now) > self.longest_period()
    }

    pub fn is_gathering(&self, now: BootTime) -> bool {
        now < self.gathering_until
    }

    pub fn next_wake(&self, now: BootTime, needs: Needs) -> BootTime {
        let gathered = if self.is_gathering(now) { self.gathering_until } else { BootTime::NEVER };
        gathered.min(self.next_poll).min(self.next_quick_poll(needs)).min(self.next_report)
    }
}
