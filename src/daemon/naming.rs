//! Joins a worker's list of AMD GPUs to the startd's ids, for the core, which knows only the result.

use crate::backend::Backend;
use crate::backend::amd::environment::Gpus;
use crate::backend::amd::names::{Devices, Names, Neighbours};
use crate::htcondor::{Client, offered};
use crate::model::*;
use crate::os::{Startd, WaitSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// It holds for as long as the startd runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedNames {
    devices: Devices,
    offered: Option<Offered>,
}

pub struct Naming {
    known: SavedNames,
    neighbours: Neighbours,
    /// Until the startd has answered.
    client: Option<Client>,
    names: Names,
}

impl Naming {
    pub fn new(saved: Option<SavedNames>, startd: Option<&Startd>) -> Self {
        let (known, neighbours) = (saved.unwrap_or_default(), Neighbours::find());
        let client = startd.filter(|_| known.offered.is_none()).map(Client::of);
        let client = client.filter(|client| client.address.is_some());
        Self { known, neighbours, client, names: Names::default() }
    }

    pub fn ask(&mut self, client: Client) {
        self.client = Some(client);
    }

    /// Whether the startd's first answer is on its way. Until then no GPU has an id, since a job
    /// keeps the first GPU that its id is matched to.
    pub fn is_asking(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.fault().is_none())
    }

    pub fn save(&self) -> SavedNames {
        self.known.clone()
    }

    /// Returns when to call `advance` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        self.client.as_ref().map_or(BootTime::NEVER, |client| client.wake_in(set, now, now))
    }

    /// Takes a worker's new list, if there is one. Returns each device's ids if they may have changed.
    pub fn advance(
        &mut self,
        listed: Option<Vec<Listing>>,
        now: BootTime,
    ) -> Option<BTreeMap<DeviceId, Vec<String>>> {
        let mut has_news = listed.is_some() || self.is_asking();
        listed.into_iter().for_each(|list| self.known.devices.learn(list));
        if let Some(client) = self.client.as_mut().filter(|client| client.due(now) <= now) {
            client.ask(offered::QUESTION, now);
        }
        if let Some(ads) = self.client.as_mut().and_then(|client| client.poll(now)?.text.ok()) {
            (self.known.offered, self.client, has_news) = (Some(offered::parse(&ads)), None, true);
        }
        (has_news && !self.is_asking()).then(|| {
            self.names = self.known.devices.names(self.known.offered.as_ref(), self.neighbours);
            self.names.of_devices.clone()
        })
    }

    /// The AMD GPU of each id that has one.
    pub fn gpus(&self) -> Gpus {
        let uuid = |id: &String| self.known.offered.as_ref()?.get(id)?.uuid.clone();
        let mut gpus = BTreeMap::new();
        for gpu in self.known.devices.latest() {
            let ids = self.names.of_devices.get(&gpu.device).into_iter().flatten();
            gpus.extend(ids.map(|id| (id.clone(), (gpu.clone(), uuid(id)))));
        }
        gpus
    }

    /// Adds the ids that get no figures, and those that no job should be given.
    pub fn complete(&self, report: &mut Report) {
        let Names { ambiguous, shifted, lost, .. } = &self.names;
        let known = report.names_of(|_| true);
        let amd = Backend::Amd.driver();
        // Another vendor's driver is of no concern to the jobs of a startd that offers only these.
        let (gpus, mut offered) = (self.gpus(), self.known.offered.iter().flatten().peekable());
        if offered.peek().is_some() && offered.all(|(id, _)| gpus.contains_key(id)) {
            report.driver_failed &= report.findings.faults.iter().all(|fault| fault.driver == amd);
        }
        for id in lost.iter().filter(|id| !known.contains(id)) {
            let fault = Fault::new(FaultKind::Lost, format!("{id}: the driver has no such GPU"));
            report.findings.faults.push(fault.of_driver(amd));
            report.other_sick_ids.push((id.clone(), DeviceState::Lost));
        }
        for (id, device) in shifted {
            report.add_lapsed_id(id.clone(), device, !lost.is_empty());
        }
        let shifted = shifted.iter().map(|(id, _)| id.clone()).collect();
        for (ids, why) in
            [(ambiguous, "could mean several GPUs"), (&shifted, "now mean other GPUs")]
        {
            let note = || format!("no figures for ids that {why}: {}", ids.join(", "));
            report.findings.notes.extend((!ids.is_empty()).then(note));
        }
    }
}
