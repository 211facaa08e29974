//! Whether a card is asleep. That depends on every process's reads, so they share a log.

use crate::card::Card;
use crate::directive::{Micros, micros};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

#[derive(Default)]
pub struct State {
    pub suspended: bool,
    /// Whether a read woke it so lately that it still shows a false load.
    pub waking: bool,
}

pub fn state(dir: &Path, card: &Card, now: Micros) -> State {
    if card.keys.runtime_pm == "off" {
        return State::default();
    }
    let (mut used, mut woken) = (card.last_used, 0);
    let (log, n) = (fs::read_to_string(dir.join("reads")).unwrap_or_default(), card.n.to_string());
    for line in log.lines() {
        if let [time, card, _, outcome @ ("awake" | "woken")] =
            line.split(' ').collect::<Vec<_>>()[..]
            && card == n
            && let Ok(time) = time.parse()
        {
            used = used.max(time);
            woken = if outcome == "woken" { time } else { woken };
        }
    }
    let delay = card.keys.autosuspend * 1000;
    State {
        suspended: card.processes.is_empty() && (0..=now - used).contains(&delay),
        waking: now < woken + micros(card.keys.false_load),
    }
}

pub fn log(dir: &Path, card: &Card, now: Micros, path: &str, outcome: &str) {
    if let Ok(mut file) = File::options().append(true).open(dir.join("reads")) {
        let name = path.rsplit('/').next().unwrap_or_default();
        // One write, so that concurrent readers do not mix their lines.
        let _ = file.write_all(format!("{now} {} {name} {outcome}\n", card.n).as_bytes());
    }
}
