//! AMD's GPUs, from the files of the kernel's amdgpu and KFD. It needs no library and no privilege.

mod activity;
mod card;
mod die;
pub mod environment;
mod files;
mod health;
mod metrics;
pub mod names;
mod processes;
mod sampler;
mod topology;

pub use topology::has_compute_gpu;

use super::{Calls, Driver, Options, device_id};
use crate::model::*;
use card::Card;
use files::Files;
use processes::Processes;
use std::path::Path;
use topology::Topology;

/// On the PCI bus.
pub const VENDOR: u32 = 0x1002;

pub fn fix(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::NoDriver => {
            "load the amdgpu kernel module; in a container, mount the host's /sys"
        }
        FaultKind::NoGpus => {
            "see whether rocminfo lists the GPU, and what amdgpu and kfd say of it in dmesg"
        }
        FaultKind::NoPermission => {
            "allow this process the GPU's /dev/dri/renderD* in its device cgroup"
        }
        FaultKind::Lost => "look for amdgpu's errors in dmesg, and reboot the node",
        FaultKind::NeedsReset => {
            "drain the GPU, and run amd-smi reset -G or reboot; if the fault stays, have the GPU repaired"
        }
        _ => "see whether amd-smi works, and look for amdgpu's errors in dmesg",
    }
}

pub struct AmdDriver {
    options: Options,
    files: Files,
    processes: Processes,
    generation: Option<u64>,
    /// As they were when this worker started. Their order never changes.
    cards: Vec<Probe<Card>>,
}

impl AmdDriver {
    pub fn load(options: Options, calls: &mut Calls) -> Probe<Self> {
        let mut files = Files::default();
        let generation = files.number(Path::new(topology::GENERATION), calls).ok();
        let topology = Topology::read(&mut files, calls)?;
        calls.reply(&Reply::Listed(topology.listing.clone()));
        let card = |dies: Probe<Vec<topology::Die>>| {
            let dies = dies?;
            Ok(Card::new(device_id(topology::id_of(&dies[0][0].listing.address))?, dies))
        };
        let cards = topology.cards.into_iter().map(card).collect();
        Ok(Self { options, files, processes: Processes::default(), generation, cards })
    }

    /// A card has come or gone, or has been divided anew. Until another worker takes over, this
    /// one must not read a card by its old partitions.
    fn follow_topology(&mut self, calls: &mut Calls) {
        let generation = self.files.number(Path::new(topology::GENERATION), calls).ok();
        if generation.is_none() || generation == self.generation {
            return;
        }
        let Ok(topology) = Topology::read(&mut self.files, calls) else { return };
        calls.reply(&Reply::Listed(topology.listing.clone()));
        for die in self.cards.iter_mut().flatten().flat_map(|card| &mut card.dies) {
            let mut found = topology.cards.iter().flatten().flatten();
            let nodes = found.find(|it| it[0].listing.address == die.nodes[0].listing.address);
            if let Some(nodes) = nodes.filter(|nodes| **nodes != die.nodes) {
                *die = die::Die::new(nodes.clone());
            }
        }
        self.generation = generation;
        calls.reply(&Reply::NeedsReplacing("the GPUs have changed".to_owned()));
    }
}

fn card(cards: &mut [Probe<Card>], index: u32) -> Probe<&mut Card> {
    let gone = || Fault::new(FaultKind::Lost, "the driver no longer lists this GPU");
    cards.get_mut(index as usize).ok_or_else(gone)?.as_mut().map_err(|fault| fault.clone())
}

impl Driver for AmdDriver {
    fn count(&mut self, _: &mut Calls) -> Probe<u32> {
        Ok(self.cards.len() as u32)
    }

    fn identify(&mut self, index: u32, calls: &mut Calls) -> Probe<Identity> {
        let card = card(&mut self.cards, index)?;
        let (die, node) = (&card.dies[0], &card.dies[0].nodes[0]);
        // Only server cards have a name of their own.
        let name = self.files.text(&die.folder.join("product_name"), calls).unwrap_or_default();
        let name = match name.trim() {
            "" => format!("AMD {} (device {:04x})", node.target, node.listing.model),
            name => one_line(name),
        };
        Ok(Identity { uuid: card.id.clone(), name })
    }

    fn read(&mut self, index: u32, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        self.follow_topology(calls);
        let pace = (slow, self.options.interval);
        card(&mut self.cards, index)?.read(pace, &mut self.processes, &mut self.files, calls)
    }
}
