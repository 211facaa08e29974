//! Laying out plain text. All of it is ASCII by the time it comes here.

use crate::model::UnixTime;
use std::time::{Duration, UNIX_EPOCH};

/// Of a window whose size is not known.
pub const WIDTH: usize = 80;

/// Breaks text at spaces so that it fits, with `indent` before each line.
pub fn wrap(text: &str, indent: &str, width: usize) -> Vec<String> {
    let room = width.saturating_sub(indent.len()).max(1);
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').flat_map(|word| word.as_bytes().chunks(room)) {
        let word = String::from_utf8_lossy(word);
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

/// Text of at most `width` characters, which ends in `~` if it was longer.
pub fn cut(text: &str, width: usize) -> String {
    match text.len() > width && width > 0 {
        true => format!("{text:.0$}~", width - 1),
        false => format!("{text:.width$}"),
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn percent(fraction: Option<f64>) -> String {
    or_dash(fraction.map(|fraction| format!("{:.0}%", fraction * 100.0)))
}

/// Such as `2026-12-25T07:50:37Z`.
pub fn timestamp(time: UnixTime) -> String {
    let time = Duration::from_secs(time.seconds().clamp(0.0, 1e11) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string()
}

/// The start of a MIG id tells it apart; the older form also needs its `/<gi>/<ci>` ending.
pub fn abbreviate(id: &str) -> String {
    let ending = id.find('/').map_or("", |slash| &id[slash..]);
    format!("{:.12}{ending}", id.replace("MIG-GPU-", "MIG-"))
}
