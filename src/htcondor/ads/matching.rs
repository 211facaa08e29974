//! Which slots each kind of ad is merged into.
//!
//! A tag's constraint is frozen at its first ad. What varies goes in the ad's `Name`, as a further
//! test, and in its `SlotName`, as ids: the startd updates those two in its stored ad, but never
//! copies them into a slot.
//!
//! The startd tries every ad on every slot again and again, so most tests start with a cheap part
//! that most slots fail. There the slot is called `.RIGHT`, which is what `TARGET` stands for and
//! is quicker to look up. `TotalSlotGPUs`, unlike `GPUs`, is not 0 on a full partitionable slot.

use super::syntax::string;
use crate::model::{DeviceId, JobReport, UnixTime};
use crate::tuning::lookup::START_SLACK;

pub const MACHINE: &str = "TARGET.PartitionableSlot =?= true && Name";
pub const BLANK: &str = ".RIGHT.TotalSlotGPUs && Name";
pub const RETIRED: &str = "Name";
pub const STATUS: &str = "Name";

/// Values stay in a slot, so the status need only be merged where its `stamp` is missing. But the
/// startd looks for the slots to `update` after merging, and then all must still match.
pub fn status(stamp: &str, update: bool) -> String {
    if update { "true".to_owned() } else { format!(".RIGHT.GPUsMonitorUpdated =!= {stamp}") }
}

/// The startd sorts the second list, so that is the short one.
pub fn device(uuid: &DeviceId) -> &'static str {
    if uuid.is_instance() {
        // Where cards are divided most slots have an instance, and a first test only adds work.
        "stringListsIntersect(.RIGHT.AssignedGPUs, SlotName)"
    } else {
        ".RIGHT.TotalSlotGPUs && stringListsIntersect(.RIGHT.AssignedGPUs, SlotName)"
    }
}

/// Whether a slot runs the job whose starter began at `started`. A slot is reused by the next
/// job, which must not get this one's figures.
pub fn job_start(job: &JobReport, started: UnixTime, slot: &str) -> String {
    match job.run.info.as_ref().and_then(|info| info.start) {
        Some(start) => format!("{slot}.JobStart == {}", start.whole_seconds()),
        None => format!("{slot}.JobStart <= {}", (started + START_SLACK).whole_seconds()),
    }
}

/// The constraint of a job's ad. Both forms match the same slots, so a tag that has frozen one
/// serves any later job.
pub fn job_constraint(job: &JobReport) -> &'static str {
    match job.gpus.iter().any(DeviceId::is_instance) {
        // Where cards are divided most slots have an instance, and a first test only adds work.
        true => "Name",
        false => ".RIGHT.TotalSlotGPUs && Name",
    }
}

/// Whether this is the job's slot, while the job runs and at the latest `until`.
pub fn job(job: &JobReport, started: UnixTime, until: i64) -> String {
    // A dynamic slot's name ends in its number. A static slot's may look the same, and passes.
    let number = job.slot.rsplit_once('_').and_then(|(_, number)| number.parse::<u32>().ok());
    // A job that is known only by its processes may be using GPUs that it does not hold.
    let fewest_gpus =
        job.average_usage.filter(|_| job.run.info.is_none()).unwrap_or(0.0).ceil().max(1.0);
    let tests = [
        job_start(job, started, "TARGET"),
        format!("splitSlotName(TARGET.Name)[0] == {}", string(&job.slot)),
        format!("time() <= {until}"),
        format!("TARGET.TotalSlotGPUs > {}", fewest_gpus - 1.0),
    ];
    match number {
        Some(number) => {
            format!("(.RIGHT.DSlotId ?: {number}) == {number} && ({})", tests.join(" && "))
        }
        None => tests.join(" && "),
    }
}
