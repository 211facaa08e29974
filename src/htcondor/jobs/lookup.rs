//! Asks for the configuration once, and for the slots whenever the tracker wants them.

use super::slot_ad;
use crate::core::Tracker;
use crate::htcondor::client::address_in;
use crate::htcondor::config::{self, Config};
use crate::htcondor::{Ad, Client};
use crate::model::{BootTime, Clock};
use crate::os::{Startd, WaitSet};

pub struct Lookup {
    /// The defaults, until it has been read.
    pub config: Config,
    has_config: bool,
    /// By hand, no tool is run until there is a job to ask about.
    by_hand: bool,
    pub for_config: Client,
    pub for_slots: Client,
}

/// What has been answered.
#[derive(PartialEq)]
pub enum News {
    Config,
    Slots,
}

impl Lookup {
    pub fn new(startd: Option<&Startd>) -> Self {
        let [for_config, for_slots] = [(); 2].map(|()| startd.map(Client::of).unwrap_or_default());
        let (config, by_hand) = (Config::default(), startd.is_none());
        Self { config, has_config: false, by_hand, for_config, for_slots }
    }

    fn config_wanted_at(&self, tracker: &Tracker) -> BootTime {
        match (self.has_config, self.by_hand) {
            (true, _) => BootTime::NEVER,
            (false, true) => tracker.query_wanted_at(),
            (false, false) => BootTime::BOOT,
        }
    }

    /// Slots are read with the configuration's help, unless that has failed before.
    fn slots_wanted_at(&self, tracker: &Tracker) -> BootTime {
        let awaits_config = !self.has_config && self.for_config.fault().is_none();
        if awaits_config { BootTime::NEVER } else { tracker.query_due() }
    }

    /// Whether an answer is on its way that has not failed before.
    pub fn is_asking(&self, tracker: &Tracker, now: BootTime) -> bool {
        let is_busy = |client: &Client, wanted_at| {
            client.fault().is_none() && (client.is_asking() || wanted_at <= now)
        };
        is_busy(&self.for_config, self.config_wanted_at(tracker))
            || is_busy(&self.for_slots, self.slots_wanted_at(tracker))
    }

    /// Returns when to call `advance` at the latest.
    pub fn wake_in<'a>(
        &'a self,
        set: &mut WaitSet<'a>,
        tracker: &Tracker,
        now: BootTime,
    ) -> BootTime {
        let for_config = self.for_config.wake_in(set, self.config_wanted_at(tracker), now);
        for_config.min(self.for_slots.wake_in(set, self.slots_wanted_at(tracker), now))
    }

    /// Asks what is due, and passes an answer on to the tracker.
    pub fn advance(&mut self, tracker: &mut Tracker, clock: &Clock) -> Option<News> {
        let now = clock.now;
        if now >= self.for_config.due(self.config_wanted_at(tracker)) {
            self.for_config.ask(config::QUESTION, now);
        }
        if let Some(dump) = self.for_config.poll(now).and_then(|answer| answer.text.ok()) {
            (self.config, self.has_config) = (Config::parse(&dump), true);
            return Some(News::Config);
        }
        if now >= self.for_slots.due(self.slots_wanted_at(tracker)) {
            if self.by_hand {
                // A startd that has been restarted has a new address.
                let text = self.config.address_file.as_ref().map(std::fs::read_to_string);
                self.for_slots.address = text.and_then(|text| address_in(&text.ok()?));
                if self.for_slots.address.is_none() {
                    // This node has no startd, so none of the starters has a slot.
                    tracker.saw_slots(now, &[], clock);
                    return None;
                }
            }
            self.for_slots.ask(slot_ad::QUESTION, now);
        }
        let answer = self.for_slots.poll(now)?;
        let text = answer.text.ok()?;
        let slots = Ad::all(&text).filter_map(|ad| slot_ad::parse(&ad, &self.config.listed_gpus));
        tracker.saw_slots(answer.asked_at, &Vec::from_iter(slots), clock);
        Some(News::Slots)
    }
}
