//! Brings a recording of version 1 up to version 2.
//!
//! There a reading had one time for all its parts, and a ring had the driver's own entries, less
//! those that the reading before had.

use crate::backend::ring::{RingFollower, Stamped};
use crate::model::BootTime;
use serde_json::{Value, from_value, json};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Upgrade {
    is_needed: bool,
    /// By the device's ids.
    devices: BTreeMap<String, Device>,
}

#[derive(Default)]
struct Device {
    entries: Vec<Stamped>,
    ring: RingFollower,
    read_at: Option<BootTime>,
}

impl Upgrade {
    /// Takes the lines in their order. Those of a later version stay as they are.
    pub fn line(&mut self, mut line: Value) -> serde_json::Result<Value> {
        if let Some(version) = line.pointer_mut("/recording/version").filter(|it| **it == 1) {
            (*version, self.is_needed) = (json!(2), true);
        }
        if let Some(reading) = line.get_mut("reading").filter(|_| self.is_needed) {
            let at = from_value(reading["at"].clone())?;
            date(reading, "/power", at);
            for device in reading["devices"].as_array_mut().into_iter().flatten() {
                self.devices.entry(device["ids"].to_string()).or_default().upgrade(device, at)?;
            }
        }
        Ok(line)
    }
}

fn date(value: &mut Value, part: &str, at: BootTime) {
    if let Some(part) = value.pointer_mut(part).filter(|part| part.is_object()) {
        part["at"] = json!(at);
    }
}

impl Device {
    fn upgrade(&mut self, device: &mut Value, at: BootTime) -> serde_json::Result<()> {
        date(device, "/activity/Ok", at);
        date(device, "/fullness", at);
        device["look"] =
            json!({"at": at, "memory": device["memory"], "processes": device["processes"]});
        let from = self.read_at.replace(at).unwrap_or(at);
        if let Some(weights) = device.get_mut("weights") {
            *weights = json!({"from": from, "to": at, "percents": weights});
        }
        if let Some(ring) = device.pointer_mut("/activity/Ok/ring").filter(|it| it.is_object()) {
            let capacity: u32 = from_value(ring["capacity"].clone())?;
            let new: Vec<Stamped> = from_value(ring["samples"].clone())?;
            // Where the ring has been restamped, all of it is there again.
            let restamped_from = new.iter().map(|entry| entry.0).min().unwrap_or(u64::MAX);
            self.entries.retain(|entry| entry.0 < restamped_from);
            self.entries.extend(new);
            let room = (capacity as usize).saturating_sub(1).max(1);
            self.entries.drain(..self.entries.len().saturating_sub(room));
            *ring = json!(self.ring.read(self.entries.clone(), capacity, at..=at).0);
        }
        Ok(())
    }
}
