//! This node's startd, as an admin's command reaches it: by its address, never by the collector.

use super::client::address_in;
use super::cron::setting;
use super::{Ad, Client, Question, items, offline};
use crate::model::{Status, UnixTime};
use std::collections::BTreeSet;
use std::path::PathBuf;

const IS_CLOSED: &str =
    r#"DynamicSlot is true || (unparse(Requirements) == "false" && Draining isnt true)"#;
/// As a number it would be cut to six digits.
const SENT: &str = "string(GPUsMonitorUpdated)";
const UNDEFINED: &str = "Not defined";

pub struct LocalStartd {
    pub client: Client,
    /// The startd writes it as the user that it runs its cron jobs as.
    pub address_file: PathBuf,
}

/// What the startd says of its slots.
#[derive(Default)]
pub struct Slots {
    pub assigned: BTreeSet<String>,
    pub offline: BTreeSet<String>,
    pub total_gpus: usize,
    /// Our monitor's latest word, if any has reached them.
    pub monitor: Option<MonitorStatus>,
    /// The `GPUsJobDelivery` of each running GPU job.
    pub deliveries: Vec<String>,
    /// Whether every slot refuses jobs for good, and not for a drain.
    pub is_shutting_down: bool,
}

pub struct MonitorStatus {
    pub status: String,
    pub reason: String,
    pub sent: Option<UnixTime>,
}

impl MonitorStatus {
    /// Otherwise what it last said may no longer hold, and the policies do nothing.
    pub fn is_running(&self) -> bool {
        !["stale", Status::Stopped.name()].contains(&self.status.as_str())
    }
}

impl LocalStartd {
    pub fn find() -> Result<Self, String> {
        let file = setting("STARTD_ADDRESS_FILE").unwrap_or_default();
        let text = std::fs::read_to_string(&file)
            .map_err(|error| format!("not running: {file}: {error}"))?;
        let address = address_in(&text).ok_or(format!("not running: {file} holds no address"))?;
        Ok(Self { client: Client::at(address), address_file: file.into() })
    }

    /// A value as the startd read it at its last reconfig.
    pub fn holds(&self, name: &str) -> Result<Option<String>, String> {
        // The tool has two ways to say that there is none.
        match self.client.wait_for(Question::HeldSetting(name)) {
            Ok(value) => Ok(Some(value).filter(|it| !it.is_empty() && !it.starts_with(UNDEFINED))),
            Err(failure) if failure.to_string().contains(UNDEFINED) => Ok(None),
            Err(failure) => Err(failure.to_string()),
        }
    }

    /// Its ids for the GPUs that it has offline at our monitor's request, which names each in every form.
    pub fn taken_offline(&self) -> Option<String> {
        let (ours, offline) = (self.holds(offline::OURS).ok()??, self.slots().ok()?.offline);
        let ids = Vec::from_iter(items(&ours).filter(|id| offline.contains(*id)));
        (!ids.is_empty()).then(|| ids.join(", "))
    }

    pub fn pid(&self) -> Result<u32, String> {
        let pid = self.holds("PID")?.and_then(|pid| pid.parse().ok());
        pid.ok_or("it does not give its pid".to_owned())
    }

    pub fn slots(&self) -> Result<Slots, String> {
        let question = Question::SlotValues(&[
            "TotalGPUs",
            "AssignedGPUs",
            "OfflineGPUs",
            "GPUsJobDelivery",
            IS_CLOSED,
            SENT,
            "GPUsMonitorStatus",
            "GPUsMonitorReason",
        ]);
        let text = self.client.wait_for(question).map_err(|failure| failure.to_string())?;
        let mut slots = Slots { is_shutting_down: true, ..Slots::default() };
        for ad in Ad::all(&text) {
            slots.total_gpus = ad.number("TotalGPUs", f64::MAX).unwrap_or(0.0) as usize;
            slots.assigned.extend(ad.items("AssignedGPUs"));
            slots.offline.extend(ad.items("OfflineGPUs"));
            slots.deliveries.extend(ad.text("GPUsJobDelivery"));
            slots.is_shutting_down &= ad.is_true(IS_CLOSED);
            let monitor = ad.text("GPUsMonitorStatus").map(|status| MonitorStatus {
                status,
                reason: ad.text("GPUsMonitorReason").unwrap_or_default(),
                sent: ad.text(SENT).and_then(|sent| sent.parse().ok()).map(UnixTime::from_seconds),
            });
            slots.monitor = monitor.or(slots.monitor);
        }
        Ok(slots)
    }
}
