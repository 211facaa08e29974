//! A card's signs of hardware trouble, its power limits and its temperature.

use super::die::{Die, SILENT};
use super::files::{Files, field, nonsense, thousandths};
use crate::backend::{Cadence, Calls};
use crate::model::{FaultKind, Health, MemoryRepair, Probe, Sensors};
use crate::tuning::polling::SENSORS_EVERY;
use std::time::Duration;

/// The driver queries the hardware for its counts of memory errors, so they are read only at
/// every so many readings of a card's health, which comes to five minutes.
const ERROR_COUNTS_EVERY: u32 = 10;

#[derive(Default)]
pub struct HealthReader {
    due: Cadence,
    counts_due: Cadence,
    sensors_due: Cadence,
    /// Uncorrectable and corrected memory errors, as last read.
    counts: Option<Probe<[u64; 2]>>,
    silence: Option<FaultKind>,
}

impl HealthReader {
    /// Reads the card's health once in `period`, and at once when its firmware's silence changes.
    pub fn read(
        &mut self,
        dies: &[Die],
        period: Duration,
        files: &mut Files,
        calls: &mut Calls,
    ) -> Option<Health> {
        let now = calls.now();
        let kind = match dies.iter().any(|die| die.is_sick(now)) {
            true => FaultKind::NeedsReset,
            false => FaultKind::Hung,
        };
        let silence = dies.iter().any(|die| die.silent_since.is_some()).then_some(kind);
        let has_changed = std::mem::replace(&mut self.silence, silence) != silence;
        if !self.due.due(now, period) && !has_changed {
            return None;
        }
        // Each further file of a silent firmware could take until its deadline.
        if let Some(kind) = silence {
            let failed_calls = [(SILENT.to_owned(), kind)].into();
            return Some(Health { failed_calls, has_failed_query: true, ..Health::default() });
        }
        if self.counts_due.due(now, ERROR_COUNTS_EVERY * period) {
            self.counts = Some(dies.iter().try_fold([0_u64; 2], |sums, die| {
                let counts = error_counts(die, files, calls)?;
                Ok([0, 1].map(|kind| sums[kind].saturating_add(counts[kind])))
            }));
        }
        let repair = memory_repair(dies, files, calls);
        let failures = [self.counts.as_ref()?.as_ref().err(), repair.as_ref().err()];
        let mut limit = |file| dies[0].sensor(file, files, calls).ok().and_then(thousandths);
        Some(Health {
            has_failed_query: failures.iter().flatten().any(|it| it.kind != FaultKind::Unsupported),
            // The driver deals with an uncorrectable error itself, and keeps counting it afterwards.
            wants_recovery: Some(false),
            memory_errors: self.count(0),
            memory_repair: repair.ok(),
            limit_milliwatts: limit("power1_cap"),
            default_limit_milliwatts: limit("power1_cap_default"),
            ..Health::default()
        })
    }

    fn count(&self, kind: usize) -> Option<u64> {
        Some(self.counts.as_ref()?.as_ref().ok()?[kind])
    }

    pub fn sensors(
        &mut self,
        dies: &[Die],
        files: &mut Files,
        calls: &mut Calls,
    ) -> Option<Sensors> {
        if !self.sensors_due.due(calls.now(), SENSORS_EVERY) {
            return None;
        }
        // The first is at the die's edge. An MI300 has only the second, at its hottest spot.
        let celsius = |die: &Die| {
            let mut files =
                ["temp1_input", "temp2_input"].iter().map(|it| die.sensor(it, files, calls));
            files.find(|it| !it.as_ref().is_err_and(|it| it.kind == FaultKind::Unsupported))?.ok()
        };
        let answering = dies.iter().filter(|die| die.silent_since.is_none());
        Some(Sensors {
            celsius: answering.filter_map(celsius).max().and_then(thousandths),
            corrected_errors: self.count(1),
            ..Sensors::default()
        })
    }
}

fn error_counts(die: &Die, files: &mut Files, calls: &mut Calls) -> Probe<[u64; 2]> {
    let path = die.folder.join("ras/umc_err_count");
    let text = files.text(&path, calls)?;
    field(&text, "ue:").zip(field(&text, "ce:")).map(Into::into).ok_or_else(|| nonsense(&path))
}

/// Each bad page has a line that ends in R if it is retired, P if that is pending, or F if it
/// failed. But some kernels before 6.10 say F for every retired page, and never R.
fn memory_repair(dies: &[Die], files: &mut Files, calls: &mut Calls) -> Probe<MemoryRepair> {
    let mut flags = String::new();
    for die in dies {
        let path = die.folder.join("ras/gpu_vram_bad_pages");
        for page in files.text(&path, calls)?.lines() {
            let flag = page.rsplit_once(" : ").filter(|(_, flag)| ["R", "P", "F"].contains(flag));
            flags += flag.ok_or_else(|| nonsense(&path))?.1;
        }
    }
    Ok(match ['R', 'P', 'F'].map(|flag| flags.contains(flag)) {
        [true, _, true] => MemoryRepair::RetirementFailed,
        [_, true, _] => MemoryRepair::RetirementPending,
        _ => MemoryRepair::None,
    })
}
