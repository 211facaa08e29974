//! One poll of one card.

use super::device::Reader;
use super::processes::Layout;
use super::{events, health, is_fatal, mig, sensors};
use crate::backend::{Cadence, Calls, Options};
use crate::model::*;
use crate::tuning::polling::{ENERGY_EVERY, HEALTH_EVERY};
use nvml_wrapper::Device;
use std::time::Duration;

pub struct Card {
    index: u32,
    pub handle: Device<'static>,
    pub uuid: DeviceId,
    pub events: events::Events,
    pub health: health::HealthReader,
    sensors: sensors::SensorReader,
    options: Options,
    layout: Layout,
    is_mig: bool,
    /// One for each device, and how each was at the last poll.
    readers: Vec<Reader>,
    shapes: Vec<Shape>,
    devices_due: Cadence,
    has_counter: bool,
    counter_due: Cadence,
    energy_due: Cadence,
}

impl Card {
    pub fn new(
        index: u32,
        handle: Device<'static>,
        uuid: DeviceId,
        driver_version: &str,
        options: Options,
    ) -> Self {
        Self {
            index,
            handle,
            uuid,
            events: events::Events::default(),
            health: health::HealthReader::new(driver_version),
            sensors: sensors::SensorReader::default(),
            options,
            layout: Layout::of(driver_version),
            is_mig: false,
            readers: Vec::new(),
            shapes: Vec::new(),
            devices_due: Cadence::default(),
            has_counter: false,
            counter_due: Cadence::default(),
            energy_due: Cadence::default(),
        }
    }

    pub fn is_unchanged(&mut self, calls: &mut Calls) -> bool {
        // Each device is looked at, whatever the others say.
        let answers = self.readers.iter_mut().map(|it| it.is_unchanged(&self.handle, calls));
        let changed = answers.filter(|is_unchanged| !is_unchanged).count();
        self.health.note_outcomes(calls);
        changed == 0 && !self.readers.is_empty()
    }

    pub fn read(&mut self, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        let interval = self.options.interval;
        let seldom = HEALTH_EVERY.min(3 * interval);
        let weights = slow.weights.map(|period| period.min(interval));
        let devices = self.read_devices(SlowCalls { weights, ..slow }, seldom, calls)?;
        // Energy is also read when processes come or go, so that it goes to those who drew it.
        // Without a counter it is summed from the power, which is then read at every poll.
        let processes_changed = self.readers.iter().any(|reader| reader.processes_changed);
        let energy_due = self.energy_due.due(calls.now(), slow.energy.min(interval));
        let power = (energy_due || processes_changed || !self.has_counter).then(|| {
            let retries = self.counter_due.due(calls.now(), ENERGY_EVERY.min(interval));
            let power = health::power(&self.handle, retries || self.has_counter, calls);
            self.has_counter = power.millijoules.is_some();
            power
        });
        let hears_xids = self.events.hears_xids();
        let sensors =
            slow.sensors.then(|| self.sensors.read(&self.handle, hears_xids, calls)).flatten();
        let health = self.health.read(&self.handle, seldom, calls);
        let at = calls.now();
        Ok(CardReading {
            at,
            devices,
            power,
            health,
            sensors,
            processes_changed,
            calls: Vec::new(),
        })
    }

    /// The devices are found again once in `period`, and when one stops answering or changes its
    /// size.
    fn read_devices(
        &mut self,
        slow: SlowCalls,
        period: Duration,
        calls: &mut Calls,
    ) -> Probe<Vec<DeviceReading>> {
        let (was_mig, is_due) = (self.is_mig, self.devices_due.due(calls.now(), period));
        if is_due {
            self.find_devices(calls)?;
        }
        let mut devices = self.read_each(Vec::new(), slow, calls);
        if !is_due && shapes(&devices) != self.shapes {
            self.find_devices(calls)?;
            devices = self.read_each(devices, slow, calls);
        }
        let before = std::mem::replace(&mut self.shapes, shapes(&devices));
        let is_same = |(was, is): (&Shape, &Shape)| {
            was.0 == is.0 && was.1.zip(is.1).is_none_or(|(was, is)| was == is)
        };
        // Until it is loaded afresh, the library gives a new instance the UUID of the one that it
        // has replaced. And after calls on one that has gone, it may refuse all calls.
        if was_mig
            && !(before.len() == devices.len() && before.iter().zip(&self.shapes).all(is_same))
        {
            calls.reply(&Reply::NeedsReplacing("the MIG instances have changed".to_owned()));
        }
        card_fault(&devices).map_or(Ok(devices), Err)
    }

    /// Reads the devices that have no reading among those `made` so far.
    fn read_each(
        &mut self,
        mut made: Vec<DeviceReading>,
        slow: SlowCalls,
        calls: &mut Calls,
    ) -> Vec<DeviceReading> {
        let read = |reader: &mut Reader| match made.iter().position(|it| it.ids == reader.ids) {
            Some(index) => made.swap_remove(index),
            None => reader.read(&self.handle, slow, calls),
        };
        self.readers.iter_mut().map(read).collect()
    }

    fn find_devices(&mut self, calls: &mut Calls) -> Probe<()> {
        // Until this has gone well, it is due at each poll.
        let due = std::mem::take(&mut self.devices_due);
        let is_mig = mig::is_on(&self.handle, calls);
        let is_answered = is_mig.as_ref().err().is_none_or(Fault::is_limitation);
        self.is_mig = is_mig.unwrap_or(self.is_mig);
        let found = match self.is_mig {
            true => mig::instances(&self.handle, calls)?,
            false => mig::whole(&self.handle, &self.uuid),
        };
        if is_answered && !found.is_incomplete {
            self.devices_due = due;
        }
        let mut before = std::mem::take(&mut self.readers);
        for target in found.targets {
            self.readers.push(match before.iter().position(|it| it.ids[0] == target.ids[0]) {
                Some(index) => before.swap_remove(index).renewed(target),
                None => {
                    Reader::new((self.index, target), self.layout, self.options.counters, calls)
                }
            });
        }
        Ok(())
    }
}

/// A device's ids, and the size of its memory if it answers.
type Shape = (Vec<DeviceId>, Option<u64>);

fn shapes(devices: &[DeviceReading]) -> Vec<Shape> {
    let size = |device: &DeviceReading| Some(device.look.memory.as_ref().ok()?.total);
    devices.iter().map(|device| (device.ids.clone(), size(device))).collect()
}

/// The card as a whole is at fault if both main queries fail on every device, and not just for
/// want of support. A lone failing query costs only its own figure.
fn card_fault(devices: &[DeviceReading]) -> Option<Fault> {
    let mut worst = None;
    for device in devices {
        let memory = device.look.memory.as_ref().err()?;
        let activity = match &device.activity {
            Err(fault) => fault,
            // The library goes on giving the last rate of a GPU that is lost.
            Ok(Activity { ring: None, rate: Some(_), .. }) if memory.kind == FaultKind::Lost => {
                memory
            }
            Ok(_) => return None,
        };
        let fatal = [activity, memory].into_iter().find(|fault| is_fatal(fault));
        let broken = !activity.is_limitation() && !memory.is_limitation();
        // A GPU that needs a reset, and merely lacks the other query, may still list processes.
        let fatal = fatal.filter(|fault| broken || fault.kind != FaultKind::NeedsReset);
        worst = Some(fatal.or(broken.then_some(memory))?);
    }
    worst.cloned()
}
