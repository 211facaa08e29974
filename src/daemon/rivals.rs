//! Other GPU monitors under the same startd, which adds up the device figures of all of them.

use super::log::Log;
use crate::cli::{Format, Mode};
use crate::model::BootTime;
use crate::os::monitors::{self, Kind, Process, StandingBy};
use crate::os::{self, Signal, Signals, Startd, WaitSet};
use std::time::Duration;

/// How often the startd's processes are searched for another monitor.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const LOOK_WHILE_STANDING_BY: Duration = Duration::from_secs(5);
/// HTCondor's template restarts a monitor after 300 s. One that stands by waits longer, since
/// the ads of two that took turns would override each other.
const RESTART_TAKES: Duration = Duration::from_secs(330);

/// The monitors that a startd runs. Our program in any other mode is none.
pub fn running(startd: u32) -> Vec<Process> {
    let sends_ads = |words: &[String]| {
        let mode = crate::cli::parse_words(words).map(|cli| Mode::of(&cli));
        mode.is_ok_and(|mode| mode == Mode::Stream(Format::ClassAds))
    };
    let mut found = monitors::under(startd);
    found.retain(|it| it.kind == Kind::Stock || it.arguments.get(1..).is_some_and(sends_ads));
    found
}

fn is_us(process: &Process) -> bool {
    process.pid == std::process::id()
}

/// The other monitors, if we are one ourselves.
fn others(startd: u32) -> Vec<Process> {
    let (us, others): (Vec<_>, _) = running(startd).into_iter().partition(is_us);
    if us.is_empty() { us } else { others }
}

pub fn name(process: &Process) -> &str {
    process.arguments.first().map_or("", String::as_str)
}

/// Sends nothing for as long as the startd has an older monitor of ours. Returns false if we are
/// told to stop meanwhile.
pub fn stand_by(startd: &Startd, signals: &mut Signals, log: &mut Log) -> bool {
    let active = || running(startd.pid).into_iter().filter(|it| it.kind == Kind::Ours);
    let mut by_age = Vec::from_iter(active());
    by_age.sort_by_key(|it| (it.started, it.pid));
    // We are not among them if the startd does not read our output.
    let Some(1..) = by_age.iter().position(is_us) else { return true };
    log.say(&format!("standing by, as {} is this startd's monitor already", name(&by_age[0])));
    let _announced = StandingBy::announce();
    // One that is gone at the next look was only just ending. Any other may be restarted.
    let mut take_over_at = BootTime::BOOT;
    loop {
        let mut set = WaitSet::default();
        signals.wake_in(&mut set);
        set.wait(LOOK_WHILE_STANDING_BY);
        if signals.pending().any(|it| matches!(it, Signal::Stop { .. })) || !startd.is_running() {
            return false;
        }
        if active().next().is_some() {
            take_over_at = os::boot_time() + RESTART_TAKES;
        } else if os::boot_time() >= take_over_at {
            return true;
        }
    }
}

/// Looks for other monitors now and then.
pub struct Watch {
    startd: u32,
    born: BootTime,
    next_look: BootTime,
    others: Vec<Process>,
}

impl Watch {
    pub fn new(startd: &Startd, now: BootTime) -> Self {
        Self { startd: startd.pid, born: now, next_look: now, others: Vec::new() }
    }

    pub fn notes(&mut self, now: BootTime) -> Vec<String> {
        if now >= self.next_look {
            // The startd starts its other cron jobs at about the same time as us.
            self.next_look = now + now.since(self.born).min(LOOK_EVERY);
            self.others = others(self.startd);
        }
        let note = |other: &Process| {
            let effect = match other.kind {
                Kind::Stock => "is the stock one, and spoils the figures",
                Kind::Ours | Kind::StandingBy => "stands by",
            };
            format!("a second GPU monitor, {}, {effect}", name(other))
        };
        self.others.iter().map(note).collect()
    }

    /// The startd then mixes the stock monitor's figures into ours.
    pub fn has_seen_stock(&self) -> bool {
        self.others.iter().any(|other| other.kind == Kind::Stock)
    }
}
