//! NVML: finding cards and their MIG instances, and polling them.

mod activity;
mod call;
mod device;
mod events;
mod fullness;
mod gpm;
mod health;
mod memory;
mod processes;
mod sensors;
mod weights;

use crate::backend::{Cadence, Calls, Driver, Options, c_text, device_id};
use crate::model::*;
use crate::tuning::polling;
use activity::Meter;
use call::raw;
use device::Reader;
use nvml_wrapper::{Device, Nvml};
use std::collections::BTreeMap;
use std::time::Duration;

/// The library is never shut down, since that call can block; the worker is killed instead.
pub struct NvmlDriver {
    nvml: &'static Nvml,
    version: String,
    layout: processes::Layout,
    options: Options,
    cards: BTreeMap<u32, Card>,
}

struct Card {
    handle: Device<'static>,
    uuid: DeviceId,
    mig: Option<bool>,
    /// By the first id of each device.
    readers: BTreeMap<DeviceId, Reader>,
    events: events::Events,
    health: health::HealthReader,
    sensors: sensors::SensorReader,
    may_use_gpm: bool,
    has_counter: bool,
    periodic_due: Cadence,
    energy_due: Cadence,
}

/// A whole GPU or a MIG GPU instance. An instance's handle is good for one poll only: handles
/// are reused when MIG is reconfigured.
struct Target {
    ids: Vec<DeviceId>,
    /// The handles of its compute instances, and its id if known. None for a whole GPU.
    handles: Vec<Device<'static>>,
    instance: Option<u32>,
}

impl NvmlDriver {
    pub fn load(options: Options) -> Probe<Self> {
        let nvml = Nvml::builder().lib_path(crate::os::libraries::nvml().as_os_str()).init();
        let nvml = nvml.map_err(|error| call::fault("nvmlInit", &error))?;
        let nvml = Box::leak(Box::new(nvml));
        let version = nvml.sys_driver_version().unwrap_or_default();
        let layout = processes::Layout::of(&version);
        Ok(Self { nvml, version, layout, options, cards: BTreeMap::new() })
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
        let card = Card {
            handle,
            uuid: uuid.clone(),
            mig: None,
            readers: BTreeMap::new(),
            events: events::Events::default(),
            health: health::HealthReader::new(&self.version),
            sensors: sensors::SensorReader::default(),
            may_use_gpm: self.options.counters,
            has_counter: false,
            periodic_due: Cadence::default(),
            energy_due: Cadence::default(),
        };
        self.cards.insert(index, card);
        Ok(Identity { uuid, name: name.unwrap_or_default() })
    }

    fn read(&mut self, index: u32, slow: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        // Events die with this worker, which a fault may end, so they are sent first and last.
        calls.outcomes.clear();
        self.forward_events(index, calls);
        let card = self.cards.get_mut(&index);
        let card = card.ok_or_else(|| Fault::new(FaultKind::Other, "the GPU is not open"))?;
        let reading = card.read(slow, self.layout, self.options.interval, calls);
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
        let is_unchanged = card
            .readers
            .get_mut(&card.uuid)
            .is_some_and(|reader| reader.is_unchanged(&card.handle, self.layout, calls));
        card.health.note_outcomes(calls);
        is_unchanged
    }
}

impl Card {
    fn read(
        &mut self,
        slow: SlowCalls,
        layout: processes::Layout,
        interval: Duration,
        calls: &mut Calls,
    ) -> Probe<CardReading> {
        match uuid_of(&self.handle, calls) {
            Ok(uuid) if uuid != self.uuid => {
                return Err(Fault::new(FaultKind::NoDriver, "the driver has renumbered its GPUs"));
            }
            // A GPU that needs a reset may still answer other calls.
            Err(fault) if fault.kind != FaultKind::NeedsReset => return Err(fault),
            _ => {}
        }
        let periodic = self.periodic_due.due(calls.now(), polling::ENERGY.min(interval));
        if periodic || self.mig.is_none() {
            self.check_mig_mode(calls);
        }
        let weights = slow.weights.map(|period| period.min(interval));
        let devices = self.read_devices(layout, SlowCalls { weights, ..slow }, calls)?;
        let at = calls.now();
        // Energy is also read when processes come or go, so that it goes to those who drew it.
        // Without a counter it is summed from the power, which is then read at every poll.
        let processes_changed = self.readers.values().any(|reader| reader.processes_changed);
        let energy_due = self.energy_due.due(at, slow.energy.min(interval));
        let power = (energy_due || processes_changed || !self.has_counter).then(|| {
            let power = health::power(&self.handle, periodic || self.has_counter, calls);
            self.has_counter = power.millijoules.is_some();
            power
        });
        let hears_xids = self.events.hears_xids();
        let sensors =
            slow.sensors.then(|| self.sensors.read(&self.handle, hears_xids, calls)).flatten();
        let health = self.health.read(&self.handle, polling::HEALTH.min(3 * interval), calls);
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

    fn check_mig_mode(&mut self, calls: &mut Calls) {
        match calls.nvml("nvmlDeviceGetMigMode", || self.handle.mig_mode()) {
            Ok(mode) => self.mig = Some(mode.current == 1),
            Err(fault) if fault.is_limitation() => self.mig = Some(false),
            Err(_) => {}
        }
    }

    fn read_devices(
        &mut self,
        layout: processes::Layout,
        slow: SlowCalls,
        calls: &mut Calls,
    ) -> Probe<Vec<DeviceReading>> {
        let targets = self.targets(calls)?;
        self.readers.retain(|id, _| targets.iter().any(|target| target.ids[0] == *id));
        let mut devices = Vec::new();
        for Target { ids, handles, instance } in targets {
            let (handles, meter) = match handles.is_empty() {
                true => (vec![&self.handle], Meter::Whole),
                false => (handles.iter().collect(), Meter::Instance(&self.handle, instance)),
            };
            let reader =
                self.readers.entry(ids[0].clone()).or_insert_with(|| Reader::new(self.may_use_gpm));
            devices.push(reader.read(ids, &handles, meter, layout, slow, calls));
        }
        card_fault(&devices).map_or(Ok(devices), Err)
    }

    fn targets(&self, calls: &mut Calls) -> Probe<Vec<Target>> {
        if self.mig != Some(true) {
            return Ok(vec![Target {
                ids: vec![self.uuid.clone()],
                handles: Vec::new(),
                instance: None,
            }]);
        }
        let mut targets: Vec<Target> = Vec::new();
        let most =
            calls.nvml("nvmlDeviceGetMaxMigDeviceCount", || self.handle.mig_device_count())?;
        for index in 0..most.min(64) {
            let found = calls.nvml_or_none("nvmlDeviceGetMigDeviceHandleByIndex", || {
                self.handle.mig_device_by_index(index)
            });
            let named = found.and_then(|handle| match handle {
                Some(handle) => Ok(Some((uuid_of(&handle, calls)?, handle))),
                None => Ok(None),
            });
            let (uuid, handle) = match named {
                Ok(Some(named)) => named,
                Err(fault) if is_fatal(&fault) => return Err(fault),
                _ => continue,
            };
            let mut id = 0;
            // SAFETY: the handle is live, and `id` outlives the call.
            let instance = calls.nvml("nvmlDeviceGetGpuInstanceId", || unsafe {
                raw!(handle, nvmlDeviceGetGpuInstanceId(handle.handle(), &mut id))
            });
            let id = instance.ok().map(|()| id);
            // Compute instances of one GPU instance share its memory and activity.
            match targets.iter_mut().find(|target| id.is_some() && target.instance == id) {
                Some(target) => {
                    target.ids.push(uuid);
                    target.handles.push(handle);
                }
                None => {
                    targets.push(Target { ids: vec![uuid], handles: vec![handle], instance: id })
                }
            }
        }
        Ok(targets)
    }
}

fn is_fatal(fault: &Fault) -> bool {
    fault.ends_driver() || matches!(fault.kind, FaultKind::Lost | FaultKind::NeedsReset)
}

/// The card as a whole is at fault if both main queries fail on every device, and not just for
/// want of support. A lone failing query costs only its own figure.
fn card_fault(devices: &[DeviceReading]) -> Option<Fault> {
    let mut worst = None;
    for device in devices {
        let (Err(activity), Err(memory)) = (&device.activity, &device.memory) else {
            return None;
        };
        let fatal = [activity, memory].into_iter().find(|fault| is_fatal(fault));
        let broken = !activity.is_limitation() && !memory.is_limitation();
        // A GPU that needs a reset, and merely lacks the other query, may still list processes.
        let fatal = fatal.filter(|fault| broken || fault.kind != FaultKind::NeedsReset);
        worst = Some(fatal.or(broken.then_some(memory))?);
    }
    worst.cloned()
}
