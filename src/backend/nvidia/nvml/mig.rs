//! Which devices a card has: itself, or its MIG instances.
//!
//! Finding one instance takes the driver about a hundred steps under every GPU's lock, so this is
//! not done at each poll.

use super::call::{copy_of, raw};
use super::{is_fatal, uuid_of};
use crate::backend::Calls;
use crate::model::{DeviceId, Probe};
use nvml_wrapper::Device;

const MOST_INSTANCES: u32 = 64;

/// A whole GPU or a MIG GPU instance.
pub struct Target {
    pub ids: Vec<DeviceId>,
    /// One for each id.
    pub handles: Vec<Device<'static>>,
    /// For a GPU instance, its id if that is known.
    pub instance: Option<Option<u32>>,
}

pub struct Found {
    pub targets: Vec<Target>,
    /// Whether an error may have hidden some.
    pub is_incomplete: bool,
}

pub fn is_on(card: &Device, calls: &mut Calls) -> Probe<bool> {
    calls.nvml("nvmlDeviceGetMigMode", || card.mig_mode()).map(|mode| mode.current == 1)
}

pub fn whole(card: &Device<'static>, uuid: &DeviceId) -> Found {
    let target = Target { ids: vec![uuid.clone()], handles: vec![copy_of(card)], instance: None };
    Found { targets: vec![target], is_incomplete: false }
}

pub fn instances(card: &Device<'static>, calls: &mut Calls) -> Probe<Found> {
    let (mut targets, mut is_incomplete) = (Vec::<Target>::new(), false);
    let most = calls.nvml("nvmlDeviceGetMaxMigDeviceCount", || card.mig_device_count())?;
    for index in 0..most.min(MOST_INSTANCES) {
        let found = calls.nvml_or_none("nvmlDeviceGetMigDeviceHandleByIndex", || {
            card.mig_device_by_index(index)
        });
        let named = found.and_then(|handle| match handle {
            Some(handle) => Ok(Some((uuid_of(&handle, calls)?, handle))),
            None => Ok(None),
        });
        let (uuid, handle) = match named {
            Ok(Some(named)) => named,
            Ok(None) => continue,
            Err(fault) if is_fatal(&fault) => return Err(fault),
            Err(fault) => {
                is_incomplete |= !fault.is_limitation();
                continue;
            }
        };
        let mut id = 0;
        // SAFETY: the handle is live, and `id` outlives the call.
        let answer = calls.nvml("nvmlDeviceGetGpuInstanceId", || unsafe {
            raw!(handle, nvmlDeviceGetGpuInstanceId(handle.handle(), &mut id))
        });
        is_incomplete |= answer.as_ref().is_err_and(|fault| !fault.is_limitation());
        let id = answer.ok().map(|()| id);
        // Compute instances of one GPU instance share its memory and activity.
        match targets.iter_mut().find(|target| id.is_some() && target.instance == Some(id)) {
            Some(target) => {
                target.ids.push(uuid);
                target.handles.push(handle);
            }
            None => {
                targets.push(Target { ids: vec![uuid], handles: vec![handle], instance: Some(id) })
            }
        }
    }
    Ok(Found { targets, is_incomplete })
}
