//! NVML: finding cards, and passing on their events.

mod activity;
mod call;
mod card;
mod compute_and_bandwidth;
mod device;
mod events;
mod gauge;
mod gpm;
mod health;
mod memory;
mod mig;
mod processes;
mod sensors;
mod weights;

use crate::backend::{Calls, Driver, Options, c_text, device_id};
use crate::model::*;
use call::raw;
use card::Card;
use nvml_wrapper::{Device, Nvml};
use std::collections::BTreeMap;

/// The library is never shut down, since that call can block; the worker is killed instead.
pub struct NvmlDriver {
    nvml: &'static Nvml,
    version: String,
    options: Options,
    cards: BTreeMap<u32, Card>,
}

impl NvmlDriver {
    pub fn load(options: Options) -> Probe<Self> {
        let nvml = Nvml::builder().lib_path(crate::os::libraries::nvml().as_os_str()).init();
        let nvml = nvml.map_err(|error| call::fault("nvmlInit", &error))?;
        let nvml = Box::leak(Box::new(nvml));
        let version = nvml.sys_driver_version().unwrap_or_default();
        Ok(Self { nvml, version, options, cards: BTreeMap::new() })
    }

    /// Tells the monitor of the hardware errors in a card's queue, each as the named device's.
    fn forward_events(&mut self, index: u32, calls: &mut Calls) {
        let Some(card) = self.cards.get_mut(&index) else { return };
        let events = card.events.take(&card.handle, calls);
        card.health.note_outcomes(calls);
        for (device, event) in events {
            // SAFETY: the handle is only compared.
            let is_named = |card: &&Card| unsafe { card.handle.handle() } == device;
            // A GPU that has fallen off the bus no longer gives its UUID, so handles come first.
            let uuid = match self.cards.values().find(is_named) {
                Some(card) => Ok(card.uuid.clone()),
                // An event that names no device can only be from the card that was registered.
                None if device.is_null() => Ok(self.cards[&index].uuid.clone()),
                // SAFETY: this library has just given the handle.
                None => uuid_of(&unsafe { Device::new(device, self.nvml) }, calls),
            };
            if let Ok(uuid) = uuid {
                calls.reply(&Reply::HardwareError(uuid, event));
            }
        }
        // What went wrong in naming another GPU is not this card's trouble.
        calls.outcomes.clear();
    }
}

fn uuid_of(handle: &Device, calls: &mut Calls) -> Probe<DeviceId> {
    let uuid = calls.nvml("nvmlDeviceGetUUID", || handle.uuid())?;
    device_id(uuid)
}

/// The wrapper would refuse the whole name for one byte that is not UTF-8.
fn name_of(handle: &Device, calls: &mut Calls) -> Probe<String> {
    let mut name = [0_u8; 256];
    // SAFETY: the handle is live, and the length given is within the buffer.
    calls.nvml("nvmlDeviceGetName", || unsafe {
        raw!(handle, nvmlDeviceGetName(handle.handle(), name.as_mut_ptr().cast(), 255))
    })?;
    Ok(c_text(&name))
}

impl Driver for NvmlDriver {
    fn count(&mut self, calls: &mut Calls) -> Probe<u32> {
        calls.nvml("nvmlDeviceGetCount", || self.nvml.device_count())
    }

    fn identify(&mut self, index: u32, calls: &mut Calls) -> Probe<Identity> {
        let nvml = self.nvml;
        let handle = calls.nvml("nvmlDeviceGetHandleByIndex", || nvml.device_by_index(index))?;
        let uuid = uuid_of(&handle, calls)?;
        let name = name_of(&handle, calls);
        self.cards
            .insert(index, Card::new(index, handle, uuid.clone(), &self.version, self.options));
        Ok(Identity { uuid, name: name.unwrap_or_default() })
    }

    fn read(&mut self, index: u32, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        // Events die with this worker, which a fault may end, so they are sent first and last.
        calls.outcomes.clear();
        self.forward_events(index, calls);
        let card = self.cards.get_mut(&index);
        let card = card.ok_or_else(|| Fault::new(FaultKind::Other, "the GPU is not open"))?;
        let reading = card.read(slow, calls);
        // A count of memory errors must not get ahead of the event that says they were contained.
        if reading.as_ref().map_or(true, |reading| reading.health.is_some()) {
            self.forward_events(index, calls);
        }
        reading
    }

    fn is_unchanged(&mut self, index: u32, calls: &mut Calls) -> bool {
        calls.outcomes.clear();
        self.forward_events(index, calls);
        let Some(card) = self.cards.get_mut(&index) else { return false };
        card.is_unchanged(calls)
    }
}

fn is_fatal(fault: &Fault) -> bool {
    fault.ends_driver() || matches!(fault.kind, FaultKind::Lost | FaultKind::NeedsReset)
}
