//! What HTCondor tells us, and what we tell it. `docs/startd.md` has the rules behind this.

pub mod ads;
pub mod config;
pub mod cover;
pub mod cron;
pub mod delivery;
pub mod drop_ins;
mod job_file;
pub mod jobs;
pub mod local_startd;
pub mod offered;
pub mod offline;
mod rate_limit;
mod record;
pub mod tool;

/// The pid and the address of the HTCondor daemon that our environment comes from.
pub fn daemon_above() -> Option<(u32, String)> {
    let inherited = std::env::var("CONDOR_INHERIT").ok()?;
    let mut words = inherited.split(' ');
    Some((words.next()?.parse().ok()?, words.next().unwrap_or_default().to_owned()))
}

/// The startd's address, if it has passed that on to us.
pub fn address_of(startd: &crate::os::Startd) -> Option<String> {
    let (pid, address) = daemon_above()?;
    (pid == startd.pid && address.starts_with('<')).then_some(address)
}

/// The address in the text of a daemon's address file. Without one, tools would turn to the collector.
fn address_in(text: &str) -> Option<&str> {
    text.lines().next().filter(|address| address.starts_with('<'))
}

/// The entries of a list in the configuration or in an ad.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t', '"']).filter(|item| !item.is_empty())
}

/// The names and values of the `name = value` lines in an ad or a dump of the configuration.
pub fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(" = "))
}

/// The value of one of them. HTCondor's names ignore case.
fn value_of<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    assignments(text).find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
}

/// The text of a value that is one whole string.
fn string_in(value: &str) -> Option<&str> {
    value.strip_prefix('"')?.strip_suffix('"').filter(|text| quotes_in(text) == 0)
}

/// Whether a line of an ad ends within a string. HTCondor prints a newline in a job's string as it
/// is, so the lines that follow may be the job's and not the startd's.
fn has_open_string(ad: &str) -> bool {
    ad.lines().any(|line| quotes_in(line) % 2 == 1)
}

/// A quote within a string has a backslash before it.
fn quotes_in(text: &str) -> usize {
    text.match_indices('"').filter(|(at, _)| !text[..*at].ends_with('\\')).count()
}

fn real(value: Option<f64>, decimals: usize) -> Option<String> {
    // Adding zero turns -0 into 0.
    value.filter(|value| value.is_finite()).map(|value| format!("{:.decimals$}", value + 0.0))
}
