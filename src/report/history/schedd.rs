//! The queue and the histories of one schedd.

use crate::htcondor::Ad;
use crate::model::UnixTime;
use crate::report::listing;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;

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
    /// As the collector has it. The tools find a name without an `@` only if DNS knows it.
    address: Option<String>,
}

impl Schedd {
    pub fn all() -> Result<Vec<Self>> {
        let mut all = BTreeSet::new();
        listing::each("condor_status", &["-schedd"], &["Name", "MyAddress"], |ad| {
            let address = ad.text("MyAddress").filter(|address| address.starts_with('<'));
            all.extend(ad.text("Name").map(|name| Self { name: Some(name), address }));
        })?;
        ensure!(!all.is_empty(), "the collector lists no schedd");
        Ok(all.into_iter().collect())
    }

    /// Each of these once. A name that the collector does not list as it is, is left to the tools.
    pub fn named(names: &[String]) -> Vec<Self> {
        let listed = Self::all().unwrap_or_default();
        let find = |name: &String| {
            let is_it =
                |it: &&Self| it.name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
            listed
                .iter()
                .find(is_it)
                .cloned()
                .unwrap_or(Self { name: Some(name.clone()), address: None })
        };
        names.iter().map(find).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The local histories are worth reading even if their schedd is down. This then returns a note.
    pub fn queue(
        &self,
        arguments: &[&str],
        names: &[&str],
        take: impl FnMut(&Ad),
    ) -> Result<Option<String>> {
        let mut arguments = [&["-allusers"], arguments].concat();
        let by_address = self.address.as_deref().map(|address| ["-address", address]);
        arguments.extend(
            by_address.or(self.name.as_deref().map(|name| ["-name", name])).into_iter().flatten(),
        );
        match listing::each("condor_q", &arguments, names, take) {
            Err(error) if self.name.is_some() || error.is::<std::io::Error>() => Err(error),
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
        let name = self.address.as_deref().or(self.name.as_deref());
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
