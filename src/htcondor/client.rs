//! All that the monitor asks of its node's HTCondor, and how long it waits after a failure.

use super::classad::Ad;
use super::tool::{Failure, Tool};
use crate::model::BootTime;
use crate::os::{Startd, WaitSet};
use std::path::PathBuf;
use std::time::Duration;

/// The wait after a failure doubles from the first to the second. A startd that is still starting
/// soon answers, and a site may refuse a question for good.
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question<'a> {
    Version,
    /// From the configuration files, as the startd would read them now: one value, where that is
    /// set, or all whose names match a pattern.
    Setting(&'a str),
    Origin(&'a str),
    Settings(&'a [&'a str]),
    /// As the startd read them at its last reconfig.
    HeldSetting(&'a str),
    HeldSettings(&'a [&'a str]),
    /// These attributes of each slot, or all if none is named.
    Slots(&'a [&'a str]),
    /// The values of these expressions in each slot, each under its own text.
    SlotValues(&'a [&'a str]),
    /// Only `-report` asks this, on an access point.
    SlotsWhere {
        constraint: &'a str,
        names: &'a [&'a str],
        by_collector: bool,
    },
    /// The tool reads the configuration first, and so spares the startd one that is broken.
    Reconfig,
}

pub struct Answer {
    pub question: Question<'static>,
    pub asked_at: BootTime,
    pub text: Result<String, Failure>,
}

/// Has one question out at a time. The default one knows no startd, and can ask only about files.
#[derive(Default)]
pub struct Client {
    pub address: Option<String>,
    tools_folder: Option<PathBuf>,
    asked: Option<(Question<'static>, BootTime, Result<Tool, Failure>)>,
    /// Since the last answer that worked: why it failed, when, and how long to wait from then.
    failed: Option<(String, BootTime, Duration)>,
}

/// The pid and the address of the HTCondor daemon that our environment comes from.
pub fn daemon_above() -> Option<(u32, String)> {
    let inherited = std::env::var("CONDOR_INHERIT").ok()?;
    let mut words = inherited.split(' ');
    Some((words.next()?.parse().ok()?, words.next().unwrap_or_default().to_owned()))
}

/// The address in the text of a daemon's address file.
pub fn address_in(text: &str) -> Option<String> {
    text.lines().next().filter(|address| address.starts_with('<')).map(str::to_owned)
}

impl Client {
    pub fn at(address: String) -> Self {
        Self { address: Some(address), ..Self::default() }
    }

    /// For the startd that runs us. It has an address if the startd has passed that on.
    pub fn of(startd: &Startd) -> Self {
        let above = daemon_above().filter(|(pid, _)| *pid == startd.pid);
        let address = above.and_then(|(_, address)| address_in(&address));
        Self { address, tools_folder: startd.tools_folder(), ..Self::default() }
    }

    fn start(&self, question: Question) -> Result<Tool, Failure> {
        use Question::*;
        // Without an address, a tool would turn to the collector.
        let address =
            || self.address.as_deref().ok_or(Failure::new("the startd has not given its address"));
        let list = match question {
            Slots(names) | SlotsWhere { names, .. } => names.join(","),
            HeldSettings(names) => names.join("|"),
            _ => String::new(),
        };
        let (config, status) = ("condor_config_val", "condor_status");
        let (tool, arguments): (_, [&[&str]; 2]) = match question {
            Version => ("condor_version", [&[], &[]]),
            Setting(name) => (config, [&["-subsystem", "STARTD"], &[name]]),
            Origin(name) => (config, [&["-subsystem", "STARTD", "-verbose"], &[name]]),
            Settings(patterns) => {
                (config, [&["-subsystem", "STARTD", "-dump", "-expand"], patterns])
            }
            HeldSetting(name) => (config, [&["-address", address()?, "-startd"], &[name]]),
            HeldSettings(_) => {
                (config, [&["-address", address()?, "-startd", "-dump", "-expand"], &[&list]])
            }
            Slots([]) => (status, [&["-direct", address()?, "-long"], &[]]),
            Slots(_) => (status, [&["-direct", address()?, "-long"], &["-attributes", &list]]),
            SlotValues(expressions) => {
                (status, [&["-direct", address()?, "-af:lngV"], expressions])
            }
            SlotsWhere { constraint, by_collector, .. } => (
                status,
                [
                    if by_collector { &[] } else { &["-direct", address()?] },
                    &["-constraint", constraint, "-long", "-attributes", &list],
                ],
            ),
            Reconfig => ("condor_reconfig", [&["-addr", address()?], &[]]),
        };
        Tool::start(tool, &arguments.concat(), self.tools_folder.as_deref())
    }

    /// For the modes that have nothing else to do meanwhile.
    pub fn wait_for(&self, question: Question) -> Result<String, Failure> {
        checked(question, self.start(question)?.finish())
    }

    /// The answer comes from `poll`.
    pub fn ask(&mut self, question: Question<'static>, now: BootTime) {
        self.asked = Some((question, now, self.start(question)));
    }

    pub fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// When a question that is wanted from `wanted_at` on may be asked.
    pub fn due(&self, wanted_at: BootTime) -> BootTime {
        match &self.failed {
            _ if self.is_asking() => BootTime::NEVER,
            Some((_, at, wait)) => wanted_at.max(*at + *wait),
            None => wanted_at,
        }
    }

    /// Why the last question failed.
    pub fn fault(&self) -> Option<&str> {
        self.failed.as_ref().map(|(why, ..)| why.as_str())
    }

    /// Returns when to call `poll`, or to ask the question that is wanted from `wanted_at` on.
    pub fn wake_in<'a>(
        &'a self,
        set: &mut WaitSet<'a>,
        wanted_at: BootTime,
        now: BootTime,
    ) -> BootTime {
        match &self.asked {
            Some((.., Ok(tool))) => tool.wake_in(set, now),
            Some((.., Err(_))) => now,
            None => self.due(wanted_at),
        }
    }

    pub fn poll(&mut self, now: BootTime) -> Option<Answer> {
        let (question, asked_at, tool) = self.asked.as_mut()?;
        let (question, asked_at) = (*question, *asked_at);
        let text = match tool {
            Ok(tool) => checked(question, tool.outcome(now)?),
            Err(failure) => Err(failure.clone()),
        };
        let [first, longest] = RETRY_AFTER;
        // A tool that has hung has had the startd's time already.
        let wait =
            self.failed.as_ref().map_or(first, |(.., wait)| 2 * *wait).max(6 * now.since(asked_at));
        self.failed = text.as_ref().err().map(|why| (why.to_string(), now, wait.min(longest)));
        self.asked = None;
        Some(Answer { question, asked_at, text })
    }
}

/// A startd that is still starting shows no slots.
fn checked(question: Question, text: Result<String, Failure>) -> Result<String, Failure> {
    let text = text?;
    let is_for_slots = matches!(question, Question::Slots(_) | Question::SlotValues(_));
    match is_for_slots && Ad::parse(&text).entries().next().is_none() {
        true => Err(Failure::new("condor_status shows no slot")),
        false => Ok(text),
    }
}
