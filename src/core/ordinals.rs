//! Which GPU an id such as `CUDA1` names.
//!
//! The startd learned its ids once, when it started. If CUDA renumbers later, an id means one
//! GPU to running jobs and another to new ones, so it is no longer used for either.

use crate::model::{DeviceId, Identity};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Ordinals {
    /// The GPU that first had each ordinal.
    pub first: BTreeMap<u32, DeviceId>,
    latest: Option<Vec<DeviceId>>,
}

impl Ordinals {
    pub fn learn(&mut self, list: &[Identity]) {
        for (ordinal, gpu) in (0..).zip(list) {
            if !self.first.values().any(|uuid| *uuid == gpu.uuid) {
                self.first.entry(ordinal).or_insert_with(|| gpu.uuid.clone());
            }
        }
        self.latest = Some(list.iter().map(|gpu| gpu.uuid.clone()).collect());
    }

    pub fn of(&self, uuid: &DeviceId) -> Option<u32> {
        let (&ordinal, _) = self.first.iter().find(|(_, first)| *first == uuid)?;
        let latest = self.latest.as_ref()?;
        let holds = match latest.get(ordinal as usize) {
            Some(holder) => holder == uuid,
            // A GPU that is gone keeps an ordinal that no other has taken.
            None => !latest.iter().any(|other| other == uuid),
        };
        holds.then_some(ordinal)
    }

    /// The ids that are no longer used for figures, each with the GPU that the startd means by it.
    pub fn lapsed(&self) -> impl Iterator<Item = (String, &DeviceId)> {
        let lapsed = self.first.iter().filter(|(_, uuid)| self.of(uuid).is_none());
        lapsed.map(|(ordinal, uuid)| (format!("CUDA{ordinal}"), uuid))
    }

    pub fn has_lost_some(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.len() < self.first.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinal_never_passes_to_another_gpu() {
        let mut ordinals = Ordinals::default();
        let mut learn = |uuids: &str| {
            let id = |letter: char| DeviceId::try_from(format!("GPU-0000000{letter}")).unwrap();
            let gpu = |letter| Identity { uuid: id(letter), name: String::new() };
            ordinals.learn(&uuids.chars().map(gpu).collect::<Vec<_>>());
            ['a', 'b', 'c'].map(|letter| ordinals.of(&id(letter)))
        };
        assert_eq!(learn("abc"), [Some(0), Some(1), Some(2)]);
        assert_eq!(learn("ac"), [Some(0), None, None]);
        assert_eq!(learn("ab"), [Some(0), Some(1), Some(2)]);
    }
}
