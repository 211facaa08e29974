//! The MIG instances that a process has handles of.
//!
//! NVML knows an instance by its two ids, and reads its UUID once. So an instance that is remade
//! between two searches keeps its handle and its old UUID, until NVML is shut down.

use crate::abi::*;
use crate::driver::Driver;
use crate::nvml::{Device, Handle};

#[derive(Clone)]
pub struct Instance {
    gpu: u8,
    pub ids: [u32; 2],
    pub uuid: String,
    generation: u8,
}

impl Instance {
    /// What has its ids now.
    pub fn on<'a>(&self, card: Device<'a>) -> Option<Device<'a>> {
        let has_ids = |it: &Device| card.gpu.instance_ids(it.place.instance) == self.ids;
        card.family().find(has_ids).filter(|_| !self.has_died(card))
    }

    fn has_died(&self, card: Device) -> bool {
        let generation = card.gpu.mig.as_ref().map(|mig| mig.generation);
        card.gpu.keys.handles == "die" && generation != Some(self.generation)
    }
}

impl Driver {
    /// `None` for the handle of a whole GPU.
    pub fn instance(&self, handle: Handle) -> Status<Option<Instance>> {
        let card = self.card_even_if_lost(handle)?;
        let known = |entry| {
            let instance: Option<Instance> = self.nvml.instances.borrow().get(entry).cloned()?;
            instance.filter(|instance| !instance.has_died(card))
        };
        handle.entry().map(|entry| known(entry).ok_or(INVALID_ARGUMENT)).transpose()
    }
}

impl Device<'_> {
    /// Ends the handles of the card's instances that have gone, and gives those of the rest.
    pub fn search(self) -> Vec<Handle> {
        let (gpu, mut table) = (self.place.gpu, self.driver.nvml.instances.borrow_mut());
        for entry in table.iter_mut() {
            entry.take_if(|known| known.gpu == gpu && known.on(self).is_none());
        }
        let generation = self.gpu.mig.as_ref().map_or(0, |mig| mig.generation);
        let handles = self.family().skip(1).map(|device| {
            let ids = self.gpu.instance_ids(device.place.instance);
            let is_it = |known: &Instance| (known.gpu, known.ids) == (gpu, ids);
            let entry = table.iter().position(|entry| entry.as_ref().is_some_and(is_it));
            let entry = entry.unwrap_or_else(|| {
                table.push(Some(Instance { gpu, ids, uuid: device.uuid(), generation }));
                table.len() - 1
            });
            Handle::new(gpu, Some(entry))
        });
        handles.collect()
    }
}
