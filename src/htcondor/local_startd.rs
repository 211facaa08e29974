//! This node's startd, as an admin's command reaches it: by its address, never by the collector.

use super::cron::setting;
use super::{address_in, items, tool};
use crate::model::UnixTime;
use std::collections::BTreeSet;
use std::path::PathBuf;

const UNDEFINED: &str = "Not defined";

pub struct LocalStartd {
    pub address: String,
    /// The startd writes it as the user that it runs its cron jobs as.
    pub address_file: PathBuf,
}

/// What the startd says of its slots.
#[derive(Default)]
pub struct Slots {
    pub assigned: BTreeSet<String>,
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

impl LocalStartd {
    pub fn find() -> Result<Self, String> {
        let file = setting("STARTD_ADDRESS_FILE").unwrap_or_default();
        let text = std::fs::read_to_string(&file)
            .map_err(|error| format!("not running: {file}: {error}"))?;
        let address = address_in(&text).ok_or(format!("not running: {file} holds no address"))?;
        Ok(Self { address: address.to_owned(), address_file: file.into() })
    }

    /// A value as the startd read it at its last reconfig.
    pub fn holds(&self, name: &str) -> Result<Option<String>, String> {
        // The tool has two ways to say that there is none.
        match tool::run("condor_config_val", &["-address", &self.address, "-startd", name]) {
            Ok(value) => Ok(Some(value).filter(|it| !it.is_empty() && !it.starts_with(UNDEFINED))),
            Err(failure) if failure.to_string().contains(UNDEFINED) => Ok(None),
            Err(failure) => Err(failure.to_string()),
        }
    }

    pub fn pid(&self) -> Result<u32, String> {
        let pid = self.holds("PID")?.and_then(|pid| pid.parse().ok());
        pid.ok_or("it does not give its pid".to_owned())
    }

    pub fn slots(&self) -> Result<Slots, String> {
        let query = [
            "-direct",
            &self.address,
            "-af:t",
            "TotalGPUs",
            "AssignedGPUs",
            "GPUsJobDelivery",
            r#"DynamicSlot is true || (unparse(Requirements) == "false" && Draining isnt true)"#,
            "string(GPUsMonitorUpdated)",
            "GPUsMonitorStatus",
            "GPUsMonitorReason",
        ];
        let rows = tool::run("condor_status", &query).map_err(|failure| failure.to_string())?;
        if rows.is_empty() {
            return Err("it shows no slots".to_owned());
        }
        let mut slots = Slots { is_shutting_down: true, ..Slots::default() };
        for row in rows.lines() {
            let mut fields = row.split('\t').map(str::trim);
            let [total, assigned, delivery, is_closed, sent, status, reason] =
                [(); 7].map(|()| fields.next().filter(|field| *field != "undefined"));
            let number = |field: Option<&str>| field?.parse::<f64>().ok();
            slots.total_gpus = number(total).unwrap_or(0.0) as usize;
            slots.assigned.extend(items(assigned.unwrap_or_default()).map(str::to_owned));
            slots.deliveries.extend(delivery.map(str::to_owned));
            slots.is_shutting_down &= is_closed == Some("true");
            let monitor = status.map(|status| MonitorStatus {
                status: status.to_owned(),
                reason: reason.unwrap_or_default().to_owned(),
                sent: number(sent).map(UnixTime::from_seconds),
            });
            slots.monitor = monitor.or(slots.monitor);
        }
        Ok(slots)
    }
}
