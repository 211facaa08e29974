//! When a single measurement, as for `-once` and `-diagnose`, is over.

use super::Core;
use super::supervisor::Supervisor;
use crate::model::{BootTime, DeviceId};
use std::time::Duration;

/// A GPU whose sample ring stays silent needs this much longer to fall back on its rate.
const SILENT_RING_EXTRA: Duration = Duration::from_secs(2);
/// How long a failed back end waits for the other library's list of GPUs.
const WAIT_FOR_LIST: Duration = Duration::from_secs(3);

pub struct Measurement {
    length: Duration,
    needs_ordinals: bool,
    pub give_up_at: BootTime,
    driver_failed_at: Option<BootTime>,
}

impl Measurement {
    pub fn new(core: &Core, now: BootTime, length: Duration, needs_ordinals: bool) -> Self {
        // The worst case is a start, a card that hangs, and the same again for the other cards.
        let timing = core.settings.timing;
        let worst = 2 * (timing.init_timeout + timing.call_timeout);
        let give_up_at = now + worst + length + SILENT_RING_EXTRA + WAIT_FOR_LIST;
        Self { length, needs_ordinals, give_up_at, driver_failed_at: None }
    }

    pub fn is_over(&mut self, core: &Core, now: BootTime) -> bool {
        let unfinished = core.supervisors.iter().filter(|it| !self.is_done_with(it, core, now));
        unfinished.count() == 0 || now >= self.give_up_at
    }

    fn is_done_with(&mut self, supervisor: &Supervisor, core: &Core, now: BootTime) -> bool {
        let listing = supervisor.is_listing();
        let done = if supervisor.driver_fault.is_some() && !supervisor.has_reader() {
            let waited = now.since(*self.driver_failed_at.get_or_insert(now));
            !listing || !core.settings.list_without_driver || waited > WAIT_FOR_LIST
        } else {
            supervisor.paused || self.has_every_card(supervisor, core)
        };
        done && !(self.needs_ordinals && listing)
    }

    /// Whether every card has failed, or has been read for long enough.
    fn has_every_card(&self, supervisor: &Supervisor, core: &Core) -> bool {
        let is_measured = |uuid: &DeviceId| {
            let card = core.accounts.cards.get(uuid)?;
            let read_for = card.read_at?.since(card.first_read_at?);
            let complete = card.devices.iter().all(|device| device.is_measured());
            let extra = if complete { Duration::ZERO } else { SILENT_RING_EXTRA };
            Some(read_for >= self.length + extra)
        };
        let cards = &supervisor.cards;
        !cards.is_empty()
            && cards.iter().all(|card| {
                card.fault.is_some() || card.uuid.as_ref().and_then(is_measured) == Some(true)
            })
    }
}
