//! A card of the world, or one of its MIG instances, as a client of the driver sees it.

use crate::abi::{GPU_IS_LOST, INVALID_ARGUMENT, RESET_REQUIRED, Status};
use crate::directive::{Fault, Micros, Place};
use crate::functions;
use crate::kernel::Kernel;
use crate::world::{Gpu, Process};

/// The most cards that the driver's tables hold.
pub const MOST_CARDS: usize = 32;

#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub kernel: &'a Kernel,
    pub gpu: &'a Gpu,
    pub place: Place,
}

/// The driver's id for card `n`, which holds its PCI bus.
pub fn gpu_id(n: u8) -> u32 {
    u32::from(bus(n)) << 8
}

pub fn card_with_id(id: u32) -> Option<u8> {
    u8::try_from(id >> 8).ok()?.checked_sub(1)
}

pub fn bus(n: u8) -> u8 {
    n + 1
}

impl Kernel {
    pub fn cards(&self) -> impl Iterator<Item = u8> {
        self.world.present().map(|(n, _)| n).filter(|&n| usize::from(n) < MOST_CARDS)
    }

    /// Fails as each of the device's commands does, if it is not there or not well.
    pub fn device(&self, place: Place) -> Status<Device<'_>> {
        let gpu = self.world.gpus.get(&place.gpu).ok_or(INVALID_ARGUMENT)?;
        if !gpu.present {
            return Err(GPU_IS_LOST);
        }
        self.fault(place.gpu)?;
        if place.instance.is_some() && place.instance >= gpu.mig.as_ref().map(|mig| mig.count) {
            return Err(INVALID_ARGUMENT);
        }
        Ok(Device { kernel: self, gpu, place })
    }

    /// Faults are written in NVML's terms. These are the two that the driver has a status for.
    fn fault(&self, n: u8) -> Status {
        const NVML_GPU_IS_LOST: u32 = 15;
        const NVML_RESET_REQUIRED: u32 = 16;
        let mut faults = self.world.faults.iter().rev();
        match faults.find(|it| it.0.is_none_or(|gpu| gpu == n) && it.1 == functions::matching("*"))
        {
            Some((.., Fault::Error(NVML_GPU_IS_LOST))) => Err(GPU_IS_LOST),
            Some((.., Fault::Error(NVML_RESET_REQUIRED))) => Err(RESET_REQUIRED),
            _ => Ok(()),
        }
    }
}

impl<'a> Device<'a> {
    /// The same as the fake driver's.
    pub fn uuid(&self) -> String {
        let n = self.place.gpu;
        match (self.place.instance, &self.gpu.mig) {
            (Some(i), Some(mig)) => {
                format!("MIG-b0c0{n:02x}{i:02x}-0000-4000-8000-0000000000{:02x}", mig.generation)
            }
            _ => format!("GPU-a0c0de{n:02x}-0000-4000-8000-0000000000{n:02x}"),
        }
    }

    pub fn binary_uuid(&self) -> [u8; 16] {
        let digits = self.uuid()["GPU-".len()..].replace('-', "");
        u128::from_str_radix(&digits, 16).unwrap().to_be_bytes()
    }

    pub fn card(self) -> Self {
        Self { place: Place { instance: None, ..self.place }, ..self }
    }

    /// The card's GPU instances, each as its first compute instance.
    pub fn instances(self) -> impl Iterator<Item = Self> {
        let all = self.gpu.mig.iter().flat_map(|mig| (0..mig.count).step_by(mig.share.into()));
        all.map(move |i| Self { place: Place { instance: Some(i), ..self.place }, ..self })
    }

    pub fn gpu_instance_id(&self) -> u32 {
        self.gpu.instance_ids(self.place.instance)[0]
    }

    /// Which of the card's GPU instances this is, counting from 0.
    pub fn group(&self) -> Option<u8> {
        self.gpu.group(self.place.instance)
    }

    pub fn processes(self) -> impl Iterator<Item = &'a Process> {
        let group = self.group();
        self.gpu.running().filter(move |it| group.is_none() || self.gpu.group(it.instance) == group)
    }

    /// When the firmware took its latest sample.
    pub fn tick(&self) -> Micros {
        self.gpu.tick(self.kernel.now)
    }
}
