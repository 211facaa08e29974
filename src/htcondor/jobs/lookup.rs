//! Asks HTCondor's tools for the configuration and the slots, one at a time and never waiting.

use super::slot_ad::{ATTRIBUTES, SlotAd};
use crate::htcondor::config::{self, Config};
use crate::htcondor::rate_limit::RateLimit;
use crate::htcondor::tool::Tool;
use crate::model::BootTime;
use crate::os::WaitSet;
use crate::tuning::lookup::{FRUITLESS_BURST, FRUITLESS_GAP, HURRIED_GAP, QUERY_GAP, RETRY};
use std::path::PathBuf;

pub enum Answer {
    Config(Config),
    /// The startd's slots, as of some time after `asked_at`.
    Slots {
        asked_at: BootTime,
        slots: Vec<SlotAd>,
    },
}

enum Question {
    Config,
    Slots { asked_at: BootTime },
}

pub struct Lookup {
    pub startd_address: String,
    tools_folder: Option<PathBuf>,
    listed_gpus: String,
    running: Option<(Question, Tool)>,
    /// When each question may next be asked.
    config_at: BootTime,
    slots_at: BootTime,
    fruitless: RateLimit,
    /// Whether the next answer is likely to have a GPU job in it.
    pub hurried: bool,
    /// Why each question last failed, until it is answered.
    pub config_fault: Option<String>,
    pub slots_fault: Option<String>,
}

impl Lookup {
    pub fn new(startd_address: String, tools_folder: Option<PathBuf>) -> Self {
        Self {
            startd_address,
            tools_folder,
            listed_gpus: String::new(),
            running: None,
            config_at: BootTime::BOOT,
            slots_at: BootTime::BOOT,
            fruitless: RateLimit::new(FRUITLESS_BURST, FRUITLESS_GAP),
            hurried: false,
            config_fault: None,
            slots_fault: None,
        }
    }

    pub fn is_reading_config(&self) -> bool {
        matches!(self.running, Some((Question::Config, _)))
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether a question is out, or is about to be if the slots are wanted now.
    pub fn is_busy(&self, now: BootTime) -> bool {
        self.running.is_some() || now >= self.config_at.min(self.slots_due(now))
    }

    /// Notes that the last answer had no new GPU job in it.
    pub fn was_fruitless(&mut self, now: BootTime) {
        // A hurried question may have gone beyond the limit, and must not push the next one out.
        if now >= self.fruitless.allows_at(0) {
            self.fruitless.spend(now);
        }
    }

    fn slots_due(&self, wanted_at: BootTime) -> BootTime {
        let hurried_at = if self.hurried { self.slots_at + HURRIED_GAP } else { BootTime::NEVER };
        wanted_at.max(self.slots_at).max(self.fruitless.allows_at(0).min(hurried_at))
    }

    /// Returns when to call `advance` at the latest, if the slots are wanted from `wanted_at` on.
    pub fn wake_in<'a>(
        &'a self,
        set: &mut WaitSet<'a>,
        wanted_at: BootTime,
        now: BootTime,
    ) -> BootTime {
        match &self.running {
            Some((_, tool)) => tool.wake_in(set, now),
            None => self.config_at.min(self.slots_due(wanted_at)),
        }
    }

    /// Starts the question that is due, or collects the answer to the one that is running.
    pub fn advance(&mut self, slots_wanted_at: BootTime, now: BootTime) -> Option<Answer> {
        let (question, outcome) = match &mut self.running {
            Some((_, tool)) => {
                let outcome = tool.outcome(now)?;
                (self.running.take()?.0, outcome)
            }
            None => {
                let question = match now {
                    _ if now >= self.config_at => Question::Config,
                    _ if now >= self.slots_due(slots_wanted_at) => {
                        Question::Slots { asked_at: now }
                    }
                    _ => return None,
                };
                let folder = self.tools_folder.as_deref();
                let query = ["-direct", &self.startd_address, "-long", "-attributes", ATTRIBUTES];
                let started = match question {
                    Question::Config => Tool::start("condor_config_val", &config::DUMP, folder),
                    // Without an address the tool would turn to the collector.
                    Question::Slots { .. } if !self.startd_address.starts_with('<') => {
                        self.slots_at = BootTime::NEVER;
                        self.slots_fault = Some("the startd has not given its address".to_owned());
                        return None;
                    }
                    Question::Slots { .. } => Tool::start("condor_status", &query, folder),
                };
                match started {
                    Ok(tool) => {
                        self.running = Some((question, tool));
                        return None;
                    }
                    Err(failure) => (question, Err(failure)),
                }
            }
        };
        self.answer(question, outcome.map_err(|failure| failure.to_string()), now)
    }

    fn answer(
        &mut self,
        question: Question,
        outcome: Result<String, String>,
        now: BootTime,
    ) -> Option<Answer> {
        match question {
            Question::Config => {
                self.config_at = if outcome.is_ok() { BootTime::NEVER } else { now + RETRY };
                self.config_fault = outcome.as_ref().err().cloned();
                let config = Config::parse(&outcome.ok()?);
                self.listed_gpus.clone_from(&config.listed_gpus);
                Some(Answer::Config(config))
            }
            Question::Slots { asked_at } => {
                let slots = outcome.and_then(|text| {
                    let slots: Vec<SlotAd> = text
                        .split("\n\n")
                        .filter_map(|ad| SlotAd::parse(ad, &self.listed_gpus))
                        .collect();
                    if slots.is_empty() {
                        Err("condor_status shows no slot".to_owned())
                    } else {
                        Ok(slots)
                    }
                });
                self.slots_at = now + if slots.is_ok() { QUERY_GAP } else { RETRY };
                self.slots_fault = slots.as_ref().err().cloned();
                self.hurried = false;
                Some(Answer::Slots { asked_at, slots: slots.ok()? })
            }
        }
    }
}
