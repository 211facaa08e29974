//! The values that people type: times, dates, and what to report on.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[derive(Clone, Debug)]
pub enum Subject {
    Job(u64, u64),
    Cluster(u64),
    /// Of a user, or else of a batch.
    Name(String),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Job(cluster, process) => write!(f, "{cluster}.{process}"),
            Self::Cluster(cluster) => write!(f, "{cluster}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    Ago(Duration),
    /// As the time since 1970.
    Date(Duration),
}

impl When {
    /// Like `now`, it is the time since 1970.
    pub fn date(self, now: Duration) -> Duration {
        match self {
            Self::Ago(time) => now.saturating_sub(time),
            Self::Date(date) => date,
        }
    }

    pub fn is_before(self, other: Self) -> bool {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        self.date(now) < other.date(now)
    }
}

/// The dates on which it and the next one begin.
#[derive(Clone, Copy, Debug)]
pub struct Month(pub Duration, pub Duration);

pub fn subject(text: &str) -> Result<Subject, &'static str> {
    // HTCondor's ids have 31 bits.
    let number = |text: &str| text.parse::<i32>().ok().and_then(|number| number.try_into().ok());
    let id = match text.split_once('.') {
        Some((cluster, process)) => {
            number(cluster).zip(number(process)).map(|(c, p)| Subject::Job(c, p))
        }
        None => number(text).map(Subject::Cluster),
    };
    // A name goes into a ClassAd string, for which HTCondor has two rules of escaping.
    let is_name = text.chars().any(|c| !c.is_ascii_digit() && c != '.')
        && !text.chars().any(|c| c.is_control() || c == '"' || c == '\\');
    id.or(is_name.then(|| Subject::Name(text.to_owned())))
        .ok_or("expected a job such as 123.0, a cluster such as 123, or a batch's or a user's name")
}

pub fn when(text: &str) -> Result<When, &'static str> {
    date(text).filter(is_past).map(When::Date).or(time("1s", "10years")(text).ok().map(When::Ago)).ok_or(
        "expected a time such as 12h or 30days, up to 10years, or a past date such as 2026-01-31",
    )
}

pub fn month(text: &str) -> Result<Month, &'static str> {
    let bounds = || {
        let since = date(&format!("{text}-01")).filter(is_past)?;
        let (year, month) = text.split_once('-')?;
        let next = 12 * year.parse::<u32>().ok()? + month.parse::<u32>().ok()?;
        Some(Month(since, date(&format!("{}-{:02}-01", next / 12, next % 12 + 1))?))
    };
    bounds().ok_or("expected a month that has begun, such as 2026-11")
}

/// A date in UTC, as the time since 1970.
fn date(text: &str) -> Option<Duration> {
    let parse = |rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok();
    ["", ":00", " 00:00:00"].into_iter().find_map(parse)?.duration_since(UNIX_EPOCH).ok()
}

fn is_past(date: &Duration) -> bool {
    UNIX_EPOCH + *date <= SystemTime::now()
}

/// A parser for a time from `least` to `most`.
pub fn time(
    least: &'static str,
    most: &'static str,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let parse = |text: &str| match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    move |text| {
        let in_range = |time: &Duration| (parse(least)..=parse(most)).contains(&Some(*time));
        parse(text)
            .filter(in_range)
            .ok_or_else(|| format!("expected a time from {least} to {most}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_ends_where_the_next_begins() {
        for (text, days) in [("2024-02", 29), ("2025-02", 28), ("2025-11", 30), ("2025-12", 31)] {
            let Month(since, until) = month(text).unwrap();
            assert_eq!((until - since).as_secs(), days * 86_400, "{text}");
        }
        assert_eq!(month("2025-12").unwrap().1.as_secs(), 1_767_225_600);
    }
}
