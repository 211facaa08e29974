//! A card's power, energy, limits and signs of hardware trouble.

use super::activity::integer;
use super::call::raw;
use crate::backend::{Cadence, Calls};
use crate::model::{FaultKind, Health, MemoryRepair, Power, Probe, Recovery};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::error::nvml_try;
use nvml_wrapper_sys::bindings as sys;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::zeroed;
use std::time::Duration;

/// The first driver branch with a recovery action. Before it, the field's number meant nothing.
const RECOVERY_BRANCH: u32 = 565;
/// The recovery actions, from number 1 on.
const RECOVERIES: [Recovery; 4] =
    [Recovery::Reset, Recovery::Reboot, Recovery::DrainPeers, Recovery::DrainAndReset];

pub fn power(card: &Device, with_counter: bool, calls: &mut Calls) -> Power {
    let counter = |calls: &mut Calls| {
        calls.nvml("nvmlDeviceGetTotalEnergyConsumption", || card.total_energy_consumption()).ok()
    };
    let milliwatts = calls.nvml("nvmlDeviceGetPowerUsage", || card.power_usage()).ok();
    let millijoules = with_counter.then(|| counter(calls)).flatten();
    Power { at: calls.now(), milliwatts, millijoules }
}

pub struct HealthReader {
    has_recovery_action: bool,
    due: Cadence,
    /// The calls on this card that have gone wrong since the last reading of its health.
    failed: BTreeMap<String, FaultKind>,
    /// The calls that have demanded a reset, and have not worked since. Some are seldom made.
    refusing: BTreeSet<String>,
    /// Whether the last reading had a call's demand for a reset.
    told_of_demand: bool,
}

impl HealthReader {
    pub fn new(driver_version: &str) -> Self {
        let branch = driver_version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        Self {
            has_recovery_action: branch.is_none_or(|branch| branch >= RECOVERY_BRANCH),
            due: Cadence::default(),
            failed: BTreeMap::new(),
            refusing: BTreeSet::new(),
            told_of_demand: false,
        }
    }

    /// Takes the calls that have just been made as this card's.
    pub fn note_outcomes(&mut self, calls: &mut Calls) {
        for (call, outcome) in calls.outcomes.drain(..) {
            match outcome {
                // One that works again speaks for those that may never be made again.
                Ok(()) if self.refusing.contains(&call) => self.refusing.clear(),
                Ok(()) => {}
                Err(FaultKind::NeedsReset) => {
                    self.refusing.insert(call.clone());
                    self.failed.insert(call, FaultKind::NeedsReset);
                }
                Err(kind) => {
                    self.failed.entry(call).or_insert(kind);
                }
            }
        }
    }

    fn has_demand_for_reset(&self) -> bool {
        self.failed.values().any(|kind| *kind == FaultKind::NeedsReset)
    }

    /// Reads the card's health once in `period`, and at once when a call first demands a reset.
    pub fn read(&mut self, card: &Device, period: Duration, calls: &mut Calls) -> Option<Health> {
        self.note_outcomes(calls);
        if self.has_demand_for_reset() && !self.told_of_demand {
            self.due = Cadence::default();
        }
        if !self.due.due(calls.now(), period) {
            return None;
        }
        let errors = || card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
        let limit = || card.power_management_limit();
        let default = || card.power_management_limit_default();
        // The count comes first, so that the recovery action has taken all of it into account.
        let memory_errors = calls.nvml("nvmlDeviceGetTotalEccErrors", errors).ok();
        let action = self.has_recovery_action.then(|| recovery_action(card, calls)).flatten();
        let memory_repair = memory_repair(card, calls).ok();
        let health = Health {
            has_failed_query: calls.outcomes.iter().any(|(_, outcome)| outcome.is_err()),
            wants_recovery: action.map(|action| action != 0),
            recovery: action
                .and_then(|action| RECOVERIES.get(action.checked_sub(1)? as usize).copied()),
            memory_errors,
            memory_repair,
            limit_milliwatts: calls.nvml("nvmlDeviceGetPowerManagementLimit", limit).ok(),
            default_limit_milliwatts: calls
                .nvml("nvmlDeviceGetPowerManagementDefaultLimit", default)
                .ok(),
            ..Health::default()
        };
        self.note_outcomes(calls);
        self.failed.extend(self.refusing.iter().map(|call| (call.clone(), FaultKind::NeedsReset)));
        self.told_of_demand = self.has_demand_for_reset();
        Some(Health { failed_calls: std::mem::take(&mut self.failed), ..health })
    }
}

/// Ampere and later remap rows, and older cards retire pages.
fn memory_repair(card: &Device, calls: &mut Calls) -> Probe<MemoryRepair> {
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and all four numbers outlive the call.
    let rows = calls.nvml("nvmlDeviceGetRemappedRows", || unsafe {
        raw!(
            card,
            nvmlDeviceGetRemappedRows(
                card.handle(),
                &mut corrected,
                &mut uncorrected,
                &mut pending,
                &mut failed
            )
        )
    });
    match rows {
        Ok(()) if failed != 0 => Ok(MemoryRepair::RemapFailed),
        Ok(()) if pending != 0 => Ok(MemoryRepair::RemapPending),
        Ok(()) => Ok(MemoryRepair::None),
        Err(fault) if fault.kind == FaultKind::Unsupported => {
            let query = || card.are_pages_pending_retired();
            let pending = calls.nvml("nvmlDeviceGetRetiredPagesPendingStatus", query)?;
            Ok(if pending { MemoryRepair::RetirementPending } else { MemoryRepair::None })
        }
        Err(fault) => Err(fault),
    }
}

/// 0 is none. New drivers add actions, so every other number counts.
fn recovery_action(card: &Device, calls: &mut Calls) -> Option<u64> {
    // SAFETY: the struct holds only numbers, for which zero is valid.
    let mut field: sys::nvmlFieldValue_t = unsafe { zeroed() };
    field.fieldId = sys::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
    let query = || {
        // SAFETY: the handle is live, and one field is passed.
        unsafe { raw!(card, nvmlDeviceGetFieldValues(card.handle(), 1, &mut field)) }?;
        nvml_try(field.nvmlReturn)
    };
    calls.nvml("nvmlDeviceGetFieldValues", query).ok()?;
    integer(field.valueType, field.value)
}
