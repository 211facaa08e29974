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

/// Rows whose columns are as wide as their text. `aligns` has a `<` or a `>` for each.
pub fn columns<const N: usize>(aligns: &[u8; N], rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cell = |at: usize| match aligns[at] {
            b'>' => format!("{:>1$}", row[at], widths[at]),
            _ => format!("{:1$}", row[at], widths[at]),
        };
        let cells = (0..N).filter(|at| widths[*at] > 0).map(cell);
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Such as `1 GPU` or `0.25 GPUs`.
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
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
/// A PCI address is shown as `lspci` shows it.
pub fn abbreviate(id: &str) -> String {
    if let ["PCI", domain, bus, slot, rest] = id.split('-').collect::<Vec<_>>()[..] {
        let domain = if domain == "0000" { String::new() } else { format!("{domain}:") };
        return format!("{domain}{bus}:{slot}.{rest}");
    }
    let ending = id.find('/').map_or("", |slash| &id[slash..]);
    format!("{:.12}{ending}", id.replace("MIG-GPU-", "MIG-"))
}

/// Such as `2026-12-25 07:50`, in UTC.
pub fn date(time: UnixTime) -> String {
    format!("{:.16}", timestamp(time).replace('T', " "))
}

/// In its two largest units, such as `3h 05m`.
pub fn length_of_time(seconds: f64) -> String {
    match seconds.round() as u64 {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {:02}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d {:02}h", s / 86_400, s / 3600 % 24),
    }
}

/// With as many decimals as a small amount needs in order not to look like none.
pub fn amount(value: Option<f64>) -> String {
    or_dash(value.map(|value| match value {
        0.0 => "0".to_owned(),
        ..0.00005 => "<0.0001".to_owned(),
        ..0.1 => format!("{value:.4}"),
        ..10.0 => format!("{value:.2}"),
        ..1000.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }))
}
