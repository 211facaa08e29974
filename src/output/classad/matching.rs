//! Which slots each kind of ad is merged into.
//!
//! A tag's constraint is frozen at its first ad. What varies goes in the ad's `Name`, as a further
//! test, and in its `SlotName`, as ids: the startd updates those two in its stored ad, but never
//! copies them into a slot.
//!
//! The startd tries every ad on every slot again and again, so most tests start with a cheap part
//! that most slots fail. There the slot is called `.RIGHT`, which is what `TARGET` stands for and
//! is quicker to look up. `TotalSlotGPUs`, unlike `GPUs`, is not 0 on a full partitionable slot.

use super::ad::{string, whole_list};
use super::watched::Watched;
use crate::model::JobReport;
use std::collections::BTreeSet;

pub const MACHINE: &str = "TARGET.PartitionableSlot =?= true && Name";
pub const UNUSED: &str = ".RIGHT.TotalSlotGPUs && Name";
pub const JOB: &str = "Name";
pub const STATUS: &str = "Name";

/// A slot's ids are undefined if GPUs are only counted, and empty in HTCondor 23.9's backfill
/// slots after a reconfig. Either way it may hold any GPU.
const HAS_IDS: &str = "size(TARGET.AssignedGPUs) > 0";

/// Values stay in a slot, so the status need only be merged where its `stamp` is missing. But the
/// startd looks for the slots to `update` after merging, and then all must still match.
pub fn status(stamp: &str, update: bool) -> String {
    if update { "true".to_owned() } else { format!(".RIGHT.GPUsMonitorUpdated =!= {stamp}") }
}

/// The startd sorts the second list, so that is the short one.
pub fn device(uuid: &str) -> &'static str {
    if uuid.starts_with("MIG-") {
        // Where cards are divided most slots have an instance, and a first test only adds work.
        "stringListsIntersect(.RIGHT.AssignedGPUs, SlotName)"
    } else {
        ".RIGHT.TotalSlotGPUs && stringListsIntersect(.RIGHT.AssignedGPUs, SlotName)"
    }
}

/// How many GPUs a slot must hold for this usage to be possible; `None` if any number will do.
fn needs(job: &JobReport) -> Option<u32> {
    let most = job.average_usage.unwrap_or(0.0).max(job.recent_usage.unwrap_or(0.0));
    (most > 1.0).then_some(most.ceil() as u32)
}

/// The blind GPUs, if they leave a job ad in one block. Zeros would show between two.
fn blind_list(blind: &[String]) -> Option<String> {
    whole_list(blind, 3000)
}

/// The slots that their job's ad may fail to match, though their GPUs are all watched.
pub fn may_miss(jobs: &[JobReport], blind: &[String]) -> BTreeSet<String> {
    let all = blind_list(blind).is_none();
    jobs.iter().filter(|job| all || needs(job).is_some()).map(|job| job.slot.clone()).collect()
}

/// Whether the slot runs this job, and holds enough GPUs and none of the `blind` ones.
pub fn job(job: &JobReport, started_by: i64, blind: &[String], until: i64) -> String {
    // A dynamic slot's name ends in its number. A static slot's may look the same, and passes.
    let first = match job.slot.rsplit_once('_').map(|(_, number)| number.parse::<u32>()) {
        Some(Ok(number)) => format!("(.RIGHT.DSlotId ?: {number}) == {number}"),
        _ => ".RIGHT.TotalSlotGPUs".to_owned(),
    };
    let mut rest = vec![
        format!("splitSlotName(TARGET.Name)[0] == {}", string(&job.slot)),
        format!("TARGET.JobStart <= {started_by} && time() <= {until}"),
        needs(job).map_or("TARGET.TotalSlotGPUs > 0".to_owned(), |needs| {
            format!("TARGET.TotalSlotGPUs >= {needs}")
        }),
    ];
    if !blind.is_empty() {
        rest.push(blind_list(blind).map_or("false".to_owned(), |blind| {
            format!("{HAS_IDS} && !stringListsIntersect({blind}, TARGET.AssignedGPUs)")
        }));
    }
    format!("{first} && ({})", rest.join(" && "))
}

/// Whether the slot's job has been watched since its start, on all of its GPUs. A list that does
/// not fit in a block is replaced by a stricter test, as cutting it short would give false zeros.
pub fn unused(watched: &Watched, until: i64) -> String {
    let mut tests = vec![
        format!("TARGET.JobStart >= {} && time() <= {until}", watched.since),
        HAS_IDS.to_owned(),
        // Most slots have one GPU, which `member` finds much sooner.
        "(member(TARGET.AssignedGPUs, SlotName) \
        || stringListSubsetMatch(TARGET.AssignedGPUs, join(\",\", SlotName)))"
            .to_owned(),
    ];
    if !watched.late.is_empty() {
        let recent = format!("TARGET.JobStart >= {}", watched.late_since);
        tests.push(match whole_list(&watched.late, 2500) {
            Some(late) => {
                format!("({recent} || !stringListsIntersect({late}, TARGET.AssignedGPUs))")
            }
            None => recent,
        });
    }
    if !watched.except.is_empty() {
        tests.push(match whole_list(&watched.except, 1000) {
            Some(slots) => format!("!stringListMember(splitSlotName(TARGET.Name)[0], {slots})"),
            None => "false".to_owned(),
        });
    }
    tests.join(" && ")
}
