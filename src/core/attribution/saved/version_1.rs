//! Reads the accounts of a state file of version 1. The oldest such files lack the optional fields.

use super::super::compute_and_bandwidth::OwnComputeAndBandwidth;
use super::super::span::Span;
use super::super::usage_timeline::UsageTimeline;
use super::*;

#[derive(Deserialize)]
struct Accounts {
    jobs: Vec<(SavedJob, Job)>,
    watches: BTreeMap<DeviceId, (BootTime, BootTime)>,
    ordinals: BTreeMap<u32, DeviceId>,
    cards: BTreeMap<DeviceId, OldCard>,
}

#[derive(Deserialize)]
struct OldCard {
    name: String,
    device_ids: Vec<Vec<DeviceId>>,
    errors: PastErrors,
    read_at: Option<BootTime>,
    /// Those of all its devices, with no owners.
    #[serde(default)]
    pids: Vec<u32>,
    energy: Option<(BootTime, Option<u64>)>,
    #[serde(default)]
    driver: DriverId,
}

#[derive(Deserialize)]
struct Job {
    first_seen: BootTime,
    peak_bytes: Option<u64>,
    joules: Option<f64>,
    shares: BTreeMap<DeviceId, OldOnDevice>,
}

#[derive(Deserialize)]
struct OldOnDevice {
    total: Span,
    #[serde(with = "as_seconds")]
    doubtful: Duration,
    #[serde(with = "as_seconds")]
    idle: Duration,
    measured_at: Option<BootTime>,
    more: Option<More>,
    #[serde(default)]
    course: UsageTimeline,
    #[serde(default)]
    fullness: OwnComputeAndBandwidth,
}

#[derive(Deserialize)]
struct More {
    opened: bool,
    own_peak: Option<u64>,
    possible_peak: Option<u64>,
    unlisted_before: Option<u64>,
    #[serde(default)]
    alone_from: BootTime,
}

pub fn upgrade(accounts: serde_json::Value) -> serde_json::Result<Saved> {
    let Accounts { jobs, watches, ordinals, cards } = serde_json::from_value(accounts)?;
    Ok(Saved {
        jobs: jobs
            .into_iter()
            .map(|(name, job)| (name.clone(), account(name.key(), job)))
            .collect(),
        ordinals,
        cards: cards.into_iter().map(|(uuid, old)| (uuid, card(old, &watches))).collect(),
    })
}

fn card(old: OldCard, watches: &BTreeMap<DeviceId, (BootTime, BootTime)>) -> SavedCard {
    // Nothing says which MIG instance had which pid. Instances keep no samples of the time in
    // which no monitor ran, so none of that time's work can go to the wrong job.
    let pids = if old.device_ids.len() == 1 { &old.pids[..] } else { &[] };
    let device = |ids: &Vec<DeviceId>| {
        let watched = ids.first().and_then(|id| watches.get(id)).copied();
        let read_at = old.read_at.or(watched.map(|(_, until)| until));
        let process = |pid: &u32| {
            let owner = SavedOwner::UnknownSince(read_at.unwrap_or_default());
            SavedProcess { pid: *pid, owner, seen: Seen::Listed, from: BootTime::BOOT, bytes: None }
        };
        let processes = pids.iter().map(process).collect();
        SavedDevice { ids: ids.clone(), read_at, processes, watched, ..SavedDevice::default() }
    };
    let devices = old.device_ids.iter().map(device).collect();
    let OldCard { name, driver, errors, energy, .. } = old;
    SavedCard { name, driver, errors, energy, devices }
}

fn account(key: JobKey, job: Job) -> SavedAccount {
    let on_device = |(id, old): (DeviceId, OldOnDevice)| {
        // Without these, a lone job had all of the device's memory.
        let more = old.more.unwrap_or(More {
            opened: true,
            own_peak: job.peak_bytes,
            possible_peak: None,
            unlisted_before: Some(0),
            alone_from: key.started,
        });
        let low = more.own_peak.unwrap_or(0);
        let totals = Totals {
            measured: old.total,
            doubtful: old.doubtful,
            read_until: old.measured_at.unwrap_or(key.started + old.total.known),
            peak: Bounds { low, high: low.max(more.possible_peak.unwrap_or(0)) },
            foreign: more.unlisted_before.map(Bounds::exactly),
            alone_from: more.alone_from,
            idle: old.idle,
            timeline: old.course,
            compute_and_bandwidth: old.fullness,
            ..Totals::default()
        };
        (id, SavedOnDevice { opened: more.opened, totals })
    };
    let devices: BTreeMap<DeviceId, SavedOnDevice> =
        job.shares.into_iter().map(on_device).collect();
    let first_process = devices.values().any(|it| it.opened).then_some(job.first_seen);
    SavedAccount { first_process, joules: job.joules, devices }
}
