//! The queue and the histories of one schedd.

use crate::htcondor::{Ad, Client, Question, items};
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

/// The default is the local one.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Schedd {
    pub name: Option<String>,
    is_remote: bool,
}

impl Schedd {
    pub fn all() -> Result<Vec<Self>> {
        let mut names = Vec::new();
        listing::each("condor_status", &["-schedd"], &["Name"], |ad| {
            names.extend(ad.text("Name"))
        })?;
        ensure!(!names.is_empty(), "the collector lists no schedd");
        Ok(Self::named(&names))
    }

    /// Each of these once. The tools find no schedd by a host name without a domain, so the one of
    /// this host is then asked as the local one. By its address, `-epochs` would give the job history.
    pub fn named(names: &[String]) -> Vec<Self> {
        let is_this_host = |name: &String| {
            let host = || Client::default().wait_for(Question::Setting("FULL_HOSTNAME"));
            !name.contains(['.', '@']) && host().is_ok_and(|host| host == *name)
        };
        let mut names = names.to_vec();
        names.sort_by_key(|name| name.to_lowercase());
        names.dedup_by_key(|name| name.to_lowercase());
        names
            .into_iter()
            .map(|name| Self { is_remote: !is_this_host(&name), name: Some(name) })
            .collect()
    }

    /// The collector forgets a schedd that has shut down. For this host's, that can be noticed.
    pub fn local_fault() -> Option<String> {
        let daemons = Client::default().wait_for(Question::Setting("DAEMON_LIST")).ok()?;
        items(&daemons).find(|name| name.eq_ignore_ascii_case("SCHEDD"))?;
        let fault = Self::default().queue(&["-limit", "1"], &["ClusterId"], |_| {}).ok()?;
        fault.map(|_| "This host's schedd does not answer, so its jobs may be missing.".to_owned())
    }

    fn remote_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.is_remote)
    }

    /// The local histories are worth reading even if their schedd is down. This then returns a note.
    pub fn queue(
        &self,
        arguments: &[&str],
        names: &[&str],
        take: impl FnMut(&Ad),
    ) -> Result<Option<String>> {
        let mut arguments = [&["-allusers"], arguments].concat();
        arguments.extend(self.remote_name().into_iter().flat_map(|name| ["-name", name]));
        match listing::each("condor_q", &arguments, names, take) {
            Err(error) if self.is_remote || error.is::<std::io::Error>() => Err(error),
            Err(error) => Ok(Some(format!("The jobs in the queue are left out: {error:#}"))),
            Ok(()) => Ok(None),
        }
    }

    /// Returns false if that history is switched off.
    pub fn history(
        &self,
        arguments: &[&str],
        names: &[&str],
        take: impl FnMut(&Ad),
    ) -> Result<bool> {
        let mut arguments = arguments.to_vec();
        let name = self.remote_name();
        arguments.extend(name.into_iter().flat_map(|name| [["-name", name], SCAN_ALL]).flatten());
        match listing::each("condor_history", &arguments, names, take) {
            Err(error) if IS_OFF.iter().any(|it| error.to_string().contains(it)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Whether a history is kept, and this date of its oldest record.
    pub fn oldest(&self, arguments: &[&str], date: &str) -> Result<(bool, Option<UnixTime>)> {
        let (arguments, mut begin) = ([arguments, &["-forwards", "-limit", "1"]].concat(), None);
        let is_kept = self.history(&arguments, &[date], |ad| begin = ad.number(date, f64::MAX))?;
        Ok((is_kept, begin.map(UnixTime::from_seconds)))
    }
}
