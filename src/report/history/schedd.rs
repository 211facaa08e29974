//! The queue and the histories of one schedd.

use crate::htcondor::Ad;
use crate::model::UnixTime;
use crate::report::listing;
use anyhow::{Result, ensure};

pub const NO_EPOCHS: &str =
    "To keep the figures of every run, set JOB_EPOCH_HISTORY on the access point.";
/// How `condor_history` says that a history is switched off.
const IS_OFF: [&str; 3] =
    ["No Job Run Instance", "key HISTORY is unset", "undefined in remote configuration"];
/// Without this, a schedd of another host can stop after 50,000 records, and does not say so.
const SCAN_ALL: [&str; 2] = ["-scanlimit", "2000000000"];

/// It has no name if it is the local one.
#[derive(Clone, Copy)]
pub struct Schedd<'a>(pub Option<&'a str>);

/// The names of those that the collector lists.
pub fn all_schedds() -> Result<Vec<String>> {
    let mut names = Vec::new();
    listing::each("condor_status", &["-schedd"], &["Name"], |ad| names.extend(ad.text("Name")))?;
    ensure!(!names.is_empty(), "the collector lists no schedd");
    Ok(names)
}

impl Schedd<'_> {
    /// The local histories are worth reading even if their schedd is down. This then returns a note.
    pub fn queue(
        self,
        arguments: &[&str],
        names: &[&str],
        take: impl FnMut(&Ad),
    ) -> Result<Option<String>> {
        let mut arguments = [&["-allusers"], arguments].concat();
        arguments.extend(self.0.into_iter().flat_map(|name| ["-name", name]));
        match listing::each("condor_q", &arguments, names, take) {
            Err(error) if self.0.is_some() || error.is::<std::io::Error>() => Err(error),
            Err(error) => Ok(Some(format!("The jobs in the queue are left out: {error:#}"))),
            Ok(()) => Ok(None),
        }
    }

    /// Returns false if that history is switched off.
    pub fn history(
        self,
        arguments: &[&str],
        names: &[&str],
        take: impl FnMut(&Ad),
    ) -> Result<bool> {
        let mut arguments = arguments.to_vec();
        arguments.extend(self.0.into_iter().flat_map(|name| [["-name", name], SCAN_ALL]).flatten());
        match listing::each("condor_history", &arguments, names, take) {
            Err(error) if IS_OFF.iter().any(|it| error.to_string().contains(it)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Whether a history is kept, and this date of its oldest record.
    pub fn oldest(self, arguments: &[&str], date: &str) -> Result<(bool, Option<UnixTime>)> {
        let (arguments, mut begin) = ([arguments, &["-forwards", "-limit", "1"]].concat(), None);
        let is_kept = self.history(&arguments, &[date], |ad| begin = ad.number(date, f64::MAX))?;
        Ok((is_kept, begin.map(UnixTime::from_seconds)))
    }
}
