//! The pool's GPU nodes, sick GPUs, and idle and stalled jobs, from one query to the collector.

#[cfg(test)]
mod tests;

use super::listing;
use crate::htcondor::Ad;
use crate::htcondor::ads::SICK_LISTS;
use crate::model::{DeviceId, DeviceState, Status, UnixTime};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Those that have GPUs, and the first of each node whose GPUs are all offline. `TotalGPUs` is then 0.
const SLOTS: &str = "AssignedGPUs != \"\" || TotalSlotGPUs > 0 || SlotID == 1 && DynamicSlot =!= true \
    && (TotalGPUs > 0 || OfflineGPUs isnt undefined || GPUsMonitorStatus isnt undefined)";
const NAMES: [&str; 21] = [
    "Name",
    "PartitionableSlot",
    "IsDataSlot",
    "Activity",
    "DetectedGPUs",
    "TotalGPUs",
    "GPUs",
    "AssignedGPUs",
    "OfflineGPUs",
    "JobId",
    "GlobalJobId",
    "JobStart",
    "RemoteUser",
    "GPUsJobUpdated",
    "GPUsIdleSeconds",
    "GPUsStalledSeconds",
    "GPUsMonitorUpdated",
    "GPUsMonitorVersion",
    "GPUsMonitorStatus",
    "GPUsMonitorReason",
    "LastHeardFrom",
];

/// The serialized field names here are the JSON output.
#[derive(Debug, Default, Serialize)]
pub struct Pool {
    pub time: UnixTime,
    /// Those in trouble come first.
    pub nodes: Vec<Node>,
    pub sick_gpus: Vec<SickGpu>,
    /// Both have the longest first.
    pub stalled_jobs: Vec<IdleJob>,
    pub idle_jobs: Vec<IdleJob>,
}

/// One startd. A GPU that it offers several times counts once.
#[derive(Debug, Serialize)]
pub struct Node {
    pub name: String,
    pub in_trouble: bool,
    pub monitor_version: Option<String>,
    /// `None` if it has no monitor of ours.
    pub status: Option<String>,
    pub reason: Option<String>,
    /// What of that is not about a sick GPU.
    #[serde(skip)]
    pub other_reason: Option<String>,
    pub gpus: usize,
    pub held: usize,
    /// Those that are held only by idle jobs. This and `sick` are unknown where a 0 would be a guess.
    pub idle: Option<usize>,
    pub sick: Option<usize>,
    pub offline: usize,
}

#[derive(Debug, Serialize)]
pub struct SickGpu {
    pub node: String,
    pub id: String,
    pub state: DeviceState,
    pub offline: bool,
    pub reason: Option<String>,
}

/// A job that does no work.
#[derive(Debug, Serialize)]
pub struct IdleJob {
    pub job_id: String,
    pub schedd: Option<String>,
    pub owner: Option<String>,
    pub slot: String,
    pub gpus: Vec<String>,
    #[serde(flatten)]
    pub time: TimeWithoutWork,
    /// How old that figure is.
    pub age_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeWithoutWork {
    IdleSeconds(f64),
    StalledSeconds(f64),
}

impl IdleJob {
    pub fn seconds(&self) -> f64 {
        let (TimeWithoutWork::IdleSeconds(it) | TimeWithoutWork::StalledSeconds(it)) = self.time;
        it
    }
}

/// What a node's slots say together.
#[derive(Default)]
struct Slots {
    /// What the slot that has heard most lately from the monitor says of the whole node, and when.
    newest: Option<([Option<f64>; 2], NodeAd)>,
    ids: BTreeSet<String>,
    /// For each GPU that a job holds, whether each such job is idle.
    holders: BTreeMap<String, Vec<Option<bool>>>,
    /// The held GPUs that are only counted, and have no ids.
    held_without_ids: usize,
}

#[derive(Default)]
struct NodeAd {
    version: Option<String>,
    status: Option<String>,
    reason: Option<String>,
    online: usize,
    offline: BTreeSet<String>,
    /// Every form of each sick GPU's id.
    sick: Vec<(String, DeviceState)>,
}

/// With any other status, what the monitor last said may no longer hold.
fn is_reading(status: Option<&str>) -> bool {
    [Status::Ok, Status::Degraded].iter().any(|it| status == Some(it.name()))
}

impl NodeAd {
    fn parse(slot: &Ad) -> Self {
        let sick = |(name, state)| slot.items(name).into_iter().map(move |id| (id, state));
        Self {
            version: slot.text("GPUsMonitorVersion"),
            status: slot.text("GPUsMonitorStatus"),
            reason: slot.text("GPUsMonitorReason").filter(|reason| !reason.is_empty()),
            online: slot.number("TotalGPUs", 1e6).unwrap_or(0.0) as usize,
            offline: slot.items("OfflineGPUs").into_iter().collect(),
            sick: SICK_LISTS.into_iter().flat_map(sick).collect(),
        }
    }

    /// The parts of the reason, each with the sick GPU's id that it begins with, if any.
    fn reasons(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.reason.iter().flat_map(|reason| reason.split("; ")).map(|part| {
            let named =
                part.split_once(": ").filter(|(id, _)| self.sick.iter().any(|it| it.0 == *id));
            named.map_or((None, part), |(id, rest)| (Some(id), rest))
        })
    }

    /// A reason names a GPU by its short UUID. The lists have an id such as `CUDA0` just after the UUID.
    fn reason_for(&self, index: usize) -> Option<String> {
        let mut ids = self.sick[index.saturating_sub(1)..=index].iter().rev();
        let uuid = ids.find_map(|(id, _)| DeviceId::try_from(id.clone()).ok())?;
        self.reasons().find(|(id, _)| *id == Some(uuid.short())).map(|(_, why)| why.to_owned())
    }
}

impl Pool {
    pub fn ask(collector: Option<&str>, now: UnixTime) -> Result<Self> {
        let mut arguments = vec!["-constraint", SLOTS];
        arguments.extend(collector.into_iter().flat_map(|name| ["-pool", name]));
        let (mut pool, mut nodes) = (Self { time: now, ..Self::default() }, BTreeMap::new());
        let names = [&NAMES[..], &SICK_LISTS.map(|(name, _)| name)].concat();
        listing::each_slot(&arguments, &names, |slot| pool.add_slot(slot, &mut nodes))?;
        ensure!(!nodes.is_empty(), "the collector lists no node with GPUs");
        Ok(pool.with_nodes(nodes))
    }

    fn add_slot(&mut self, slot: &Ad, nodes: &mut BTreeMap<String, Slots>) {
        let Some(name) = slot.text("Name") else { return };
        let number = |name| slot.number(name, 1e11);
        let startd = name.split_once('@').map_or(&*name, |(_, startd)| startd);
        let node = nodes.entry(startd.to_owned()).or_default();
        let heard = ["GPUsMonitorUpdated", "LastHeardFrom"].map(number);
        if node.newest.as_ref().is_none_or(|(newest, _)| heard > *newest) {
            node.newest = Some((heard, NodeAd::parse(slot)));
        }
        let gpus = slot.items("AssignedGPUs");
        node.ids.extend(slot.items("DetectedGPUs").into_iter().chain(gpus.iter().cloned()));

        let activity = slot.text("Activity").unwrap_or_default();
        let holds =
            activity != "Idle" && !slot.is_true("PartitionableSlot") && !slot.is_true("IsDataSlot");
        let Some(job_id) = slot.text("JobId").filter(|_| holds) else { return };
        // The last job's figures can linger in a slot.
        let updated = number("GPUsJobUpdated").filter(|at| Some(*at) > number("JobStart"));
        let updated = updated.filter(|_| is_reading(slot.text("GPUsMonitorStatus").as_deref()));
        // Neither a suspension nor a sick GPU is the job's doing.
        let sick = SICK_LISTS.iter().filter(|(_, state)| *state != DeviceState::Occupied);
        let is_excused = activity == "Suspended"
            || sick.flat_map(|(name, _)| slot.items(name)).any(|id| gpus.contains(&id));
        let [idle, stalled] = ["GPUsIdleSeconds", "GPUsStalledSeconds"].map(|name| {
            updated.and(number(name)).map(|seconds| if is_excused { 0.0 } else { seconds })
        });
        let is_idle = idle.map(|seconds| seconds > 0.0);
        gpus.iter().for_each(|id| node.holders.entry(id.clone()).or_default().push(is_idle));
        if gpus.is_empty() {
            node.held_without_ids += number("GPUs").unwrap_or(0.0).ceil() as usize;
        }
        let (jobs, time) = match (idle.filter(|it| *it > 0.0), stalled.filter(|it| *it > 0.0)) {
            (Some(seconds), _) => (&mut self.idle_jobs, TimeWithoutWork::IdleSeconds(seconds)),
            (_, Some(seconds)) => {
                (&mut self.stalled_jobs, TimeWithoutWork::StalledSeconds(seconds))
            }
            _ => return,
        };
        if let Some(updated) = updated {
            jobs.push(IdleJob {
                job_id,
                schedd: slot
                    .text("GlobalJobId")
                    .and_then(|id| Some(id.split_once('#')?.0.to_owned())),
                owner: slot.text("RemoteUser"),
                slot: name,
                gpus,
                time,
                age_seconds: self.time.seconds_since(UnixTime::from_seconds(updated)),
            });
        }
    }

    fn with_nodes(mut self, nodes: BTreeMap<String, Slots>) -> Self {
        nodes.into_iter().for_each(|(name, slots)| self.add_node(name, slots));
        // A node that lacks our monitor is the least of troubles.
        self.nodes.sort_by_key(|node| (!node.in_trouble, node.status.is_none()));
        for jobs in [&mut self.stalled_jobs, &mut self.idle_jobs] {
            jobs.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()));
        }
        self
    }

    fn add_node(&mut self, name: String, slots: Slots) {
        let Slots { newest, mut ids, holders, held_without_ids } = slots;
        let (_, ad) = newest.unwrap_or_default();
        let (has_ids, offline) = (!ids.is_empty(), ad.offline.len());
        ids.extend(ad.offline.iter().cloned());
        let gpus = if has_ids { ids.len() } else { ad.online + offline };

        // Where GPUs are only counted, the monitor's own id stands for one.
        let is_short_uuid =
            |id: &String| DeviceId::try_from(id.clone()).is_ok_and(|it| it.short() == id);
        let is_named =
            |id: &String| if ids.is_empty() { is_short_uuid(id) } else { ids.contains(id) };
        let sick = ad.sick.iter().enumerate().filter(|(_, (id, _))| is_named(id));
        let sick = Vec::from_iter(sick.map(|(index, (id, state))| SickGpu {
            node: name.clone(),
            id: id.clone(),
            state: *state,
            offline: ad.offline.contains(id),
            reason: ad.reason_for(index),
        }));
        let is_told = |why: &str| sick.iter().any(|gpu| gpu.reason.as_deref() == Some(why));
        let others = ad.reasons().filter(|(id, why)| id.is_none() || !is_told(why));
        let others = others.map(|(id, why)| id.map_or(why.to_owned(), |id| format!("{id}: {why}")));
        let other_reason = Some(Vec::from_iter(others).join("; ")).filter(|it| !it.is_empty());

        let status = ad.status.as_deref();
        let idle = holders.values().filter(|jobs| jobs.iter().all(|it| *it == Some(true))).count();
        let knows_all_jobs =
            held_without_ids == 0 && holders.values().flatten().all(Option::is_some);
        self.nodes.push(Node {
            name,
            in_trouble: status != Some(Status::Ok.name())
                || !sick.is_empty()
                || (offline > 0 && offline == gpus),
            gpus,
            held: holders.len() + held_without_ids,
            idle: (idle > 0 || knows_all_jobs).then_some(idle),
            sick: (!sick.is_empty() || is_reading(status)).then_some(sick.len()),
            offline,
            other_reason,
            monitor_version: ad.version,
            status: ad.status,
            reason: ad.reason,
        });
        self.sick_gpus.extend(sick);
    }
}
