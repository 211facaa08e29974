//! Which AMD GPU each of HTCondor's ids stands for.
//!
//! `condor_gpu_discovery` numbers them as HIP does, after any of NVIDIA's: `GPU0`, or `X0` with
//! `-prefix X`. With `-fix-hip-guid` it makes a UUID of the serial number. Without HIP it numbers
//! them as OpenCL does. An id that could mean several GPUs means none.

#[cfg(test)]
mod tests;

use crate::backend::{has_nvidia_gpu, pci};
use crate::model::{DeviceId, Listing, Offered, OfferedGpu};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What discovery makes of the `XX` that HIP gives for a GPU with no serial number.
const NO_SERIAL: &str = "GPU-58580000-0000-0000-0000-000000000000";
const SHORT: usize = 12;

/// The GPUs of other vendors, which discovery may have numbered instead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Neighbours {
    pub nvidia: bool,
    /// Only OpenCL lists these.
    pub intel: bool,
}

impl Neighbours {
    pub fn find() -> Self {
        Self { nvidia: has_nvidia_gpu(), intel: pci::has_gpu(0x8086, &["i915", "xe"]) }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Names {
    pub of_devices: BTreeMap<DeviceId, Vec<String>>,
    /// The startd's ids that could mean several GPUs.
    pub ambiguous: Vec<String>,
    /// The ids whose GPU has another number now, each with that GPU. They mean one GPU to running
    /// jobs, and another to new ones.
    pub shifted: Vec<(String, DeviceId)>,
    /// The ids whose GPU has left the node.
    pub lost: Vec<String>,
}

/// The startd learned its ids once, so the GPUs are remembered as they were then. This is kept in
/// the state file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Devices {
    /// Each as it was first seen.
    first: Vec<Listing>,
    #[serde(skip)]
    latest: Option<Vec<Listing>>,
}

enum Meaning<'a> {
    One(&'a Listing),
    Ambiguous,
    NotOurs,
}

impl Devices {
    pub fn learn(&mut self, latest: Vec<Listing>) {
        for device in &latest {
            let is_taken = self.first.iter().any(|first| first.number == device.number);
            let number = device.number.filter(|_| !is_taken);
            match self.first.iter_mut().find(|first| first.device == device.device) {
                Some(first) => first.number = first.number.or(number),
                None => self.first.push(Listing { number, ..device.clone() }),
            }
        }
        self.latest = Some(latest);
    }

    pub fn latest(&self) -> &[Listing] {
        self.latest.as_deref().unwrap_or_default()
    }

    /// Without `offered` the ids are those that discovery gives by default.
    pub fn names(&self, offered: Option<&Offered>, neighbours: Neighbours) -> Names {
        let (usual, mut names) = (usual_ids(&self.first, neighbours), Names::default());
        let Some(latest) = &self.latest else { return names };
        let ids = offered.unwrap_or(&usual);
        // These had gone before any monitor saw them.
        let is_gone = |gpu: &OfferedGpu| {
            !neighbours.nvidia && !self.first.iter().any(|it| may_be_at(it, gpu))
        };
        let gone = ids.iter().filter(|(_, gpu)| is_gone(gpu)).map(|(id, _)| id.clone());
        names.lost.extend(gone);
        let has_gap = !names.lost.is_empty();
        for (id, gpu) in ids {
            let meaning = match number_in(id) {
                Some(numbered) => by_number(numbered, gpu, ids, &self.first, neighbours),
                None => by_serial(id, gpu, &self.first, neighbours),
            };
            let device = match meaning {
                Meaning::One(first) => {
                    let now = latest.iter().find(|now| now.device == first.device);
                    let number = number_in(id).map(|(_, number)| Some(number));
                    let number = number.map(|number| if has_gap { number } else { first.number });
                    if number.zip(now).is_some_and(|(number, now)| now.number != number) {
                        names.shifted.push((id.clone(), first.device.clone()));
                        continue;
                    }
                    if latest.iter().all(|now| now.address != first.address) {
                        names.lost.push(id.clone());
                    }
                    Some(first.device.clone())
                }
                Meaning::Ambiguous => {
                    names.ambiguous.extend(offered.map(|_| id.clone()));
                    None
                }
                Meaning::NotOurs => nvidia_gpu_of(id, gpu),
            };
            device
                .into_iter()
                .for_each(|it| names.of_devices.entry(it).or_default().push(id.clone()));
        }
        names.of_devices.values_mut().for_each(|ids| ids.sort_by_key(String::len));
        names
    }
}

/// Once discovery has loaded HIP, it calls NVIDIA's GPUs `GPU0` too, and not `CUDA0`.
fn nvidia_gpu_of(id: &str, gpu: &OfferedGpu) -> Option<DeviceId> {
    number_in(id).filter(|(prefix, _)| *prefix != "CUDA")?;
    format!("GPU-{}", gpu.uuid.as_ref()?).try_into().ok()
}

fn usual_ids(devices: &[Listing], neighbours: Neighbours) -> Offered {
    let ids = |device: &Listing| {
        let uuid = uuid(device, &format!("{:04x}", device.model));
        let numbered = device.number.filter(|_| !neighbours.nvidia).map(|n| format!("GPU{n}"));
        numbered.into_iter().chain([uuid[..SHORT].to_owned(), uuid])
    };
    devices.iter().flat_map(ids).map(|id| (id, OfferedGpu::default())).collect()
}

/// `magic` is the argument of `-fix-hip-guid`, in four digits.
fn uuid(device: &Listing, magic: &str) -> String {
    let Some(serial) = device.serial.map(|serial| format!("{serial:016x}")) else {
        return NO_SERIAL.to_owned();
    };
    format!("GPU-{}ff{magic}-0000-1000-80{}-{}", &serial[..2], &serial[2..4], &serial[4..])
}

/// The UUID that ROCm's own tools show. An admin can list it by hand.
pub fn hip_uuid(device: &Listing) -> Option<String> {
    device.serial.map(|serial| format!("GPU-{serial:016x}"))
}

/// The prefix and the number of an id such as `GPU3`.
fn number_in(id: &str) -> Option<(&str, u32)> {
    let prefix = id.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_uuid = id.len() >= SHORT && (id.starts_with("GPU-") || id.starts_with("MIG-"));
    Some((prefix, id[prefix.len()..].parse().ok().filter(|_| !is_uuid)?))
}

/// Discovery writes the address in capitals, and its function as 0.
fn may_be_at(device: &Listing, gpu: &OfferedGpu) -> bool {
    let without_function = |address: &str| address.split('.').next().map(str::to_lowercase);
    gpu.address.as_ref().is_none_or(|it| without_function(it) == without_function(&device.address))
}

fn only<'a>(mut devices: impl Iterator<Item = &'a Listing>) -> Meaning<'a> {
    match (devices.next(), devices.next()) {
        (Some(device), None) => Meaning::One(device),
        _ => Meaning::Ambiguous,
    }
}

fn by_serial<'a>(
    id: &str,
    gpu: &OfferedGpu,
    devices: &'a [Listing],
    neighbours: Neighbours,
) -> Meaning<'a> {
    // One in 256 of NVIDIA's short ids has the same form.
    let may_be_nvidias = neighbours.nvidia && gpu.address.is_none();
    let found = devices.iter().filter(|device| {
        let model = format!("{:04x}", device.model);
        let uuid = uuid(device, id.get(8..SHORT).filter(|_| !may_be_nvidias).unwrap_or(&model));
        id == uuid || Some(id) == uuid.get(..SHORT) || Some(id) == hip_uuid(device).as_deref()
    });
    match found.clone().any(|device| may_be_at(device, gpu)) {
        true => only(found),
        false => Meaning::NotOurs,
    }
}

fn by_number<'a>(
    (prefix, number): (&str, u32),
    gpu: &OfferedGpu,
    offered: &Offered,
    devices: &'a [Listing],
    neighbours: Neighbours,
) -> Meaning<'a> {
    let mut in_place: Vec<&Listing> = devices.iter().filter(|it| may_be_at(it, gpu)).collect();
    in_place.sort_by_key(|device| device.number);
    let siblings = offered.iter().filter(|(_, other)| other.address == gpu.address);
    let numbers: Vec<u32> = siblings.filter_map(|(id, _)| Some(number_in(id)?.1)).collect();
    // A number beyond the last device shows that discovery saw other devices than these.
    let saw_others = neighbours.nvidia || numbers.iter().any(|it| *it as usize >= devices.len());
    match (&gpu.address, prefix) {
        _ if in_place.is_empty() => Meaning::NotOurs,
        // The address tells the card, and the order tells its partitions apart.
        (Some(_), _) if numbers.len() == in_place.len() => {
            Meaning::One(in_place[numbers.iter().filter(|other| **other < number).count()])
        }
        (None, "CUDA" | "") if neighbours.nvidia => Meaning::NotOurs,
        _ if saw_others => Meaning::Ambiguous,
        // OpenCL's order depends on which of its implementations are installed.
        (None, "OCL") if neighbours.intel => Meaning::Ambiguous,
        (None, "OCL") => only(in_place.into_iter()),
        _ => only(in_place.into_iter().filter(|device| device.number == Some(number))),
    }
}
