//! What the supervisor's list of cards says about each: whether it is there, and why it is unread.

use super::{ListedCard, Supervisor};
use crate::model::{DeviceId, Fault, FaultKind};

impl Supervisor {
    pub fn has_fault(&self) -> bool {
        self.driver_fault.is_some() || self.cards.iter().any(|card| card.fault.is_some())
    }

    /// Whether there is no shared worker, and the last one failed.
    pub(super) fn cannot_start_shared_worker(&self) -> bool {
        self.driver_fault.is_some() && !self.has_driver()
    }

    /// The cards that go unread only because no new shared worker can start, with their indices.
    pub fn stranded_cards(&self) -> impl Iterator<Item = (usize, &ListedCard)> {
        let is_stranding = self.cannot_start_shared_worker();
        self.cards.iter().enumerate().filter(move |(_, card)| is_stranding && !card.isolated)
    }

    /// Whether every index has a name or a fault, so that a card which is not among them has gone.
    pub fn has_tried_all(&self) -> bool {
        !self.cards.is_empty()
            && self.cards.iter().all(|card| card.uuid.is_some() || card.fault.is_some())
    }

    /// Why this card cannot be read. `is_expected` says whether the driver has listed it before.
    pub fn card_fault(&self, uuid: &DeviceId, is_expected: bool) -> Option<Fault> {
        if let Some(listed) = self.cards.iter().find(|card| card.uuid.as_ref() == Some(uuid)) {
            return listed.fault.clone();
        }
        if !is_expected || !self.has_tried_all() {
            return None;
        }
        let nameless = self.nameless_faults().next().cloned();
        nameless
            .or_else(|| Some(Fault::new(FaultKind::Lost, "the driver no longer lists this GPU")))
    }

    /// Whether this card is listed, or may be one of those that fail before they give their UUID.
    pub fn may_list(&self, uuid: &DeviceId) -> bool {
        self.cards.iter().any(|card| card.uuid.as_ref() == Some(uuid))
            || self.nameless_faults().any(|fault| !fault.is_limitation())
    }

    fn nameless_faults(&self) -> impl Iterator<Item = &Fault> {
        self.cards.iter().filter(|card| card.uuid.is_none()).filter_map(|card| card.fault.as_ref())
    }
}
