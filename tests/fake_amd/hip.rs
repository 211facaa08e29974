//! As much of HIP as `condor_gpu_discovery` calls.

use crate::card::Card;
use crate::world::World;
use crate::{kfd, machine};

const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;

/// The start of `hipDeviceProp_tR0600`.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    luid: [u32; 3],
    memory: u64,
    shared_memory: u64,
    registers: u32,
    warp_size: u32,
    pitch: u64,
    dimensions: [u32; 7],
    kilohertz: u32,
    constant_memory: u64,
    major: u32,
    minor: u32,
    alignments: [u64; 2],
    overlap: u32,
    units: u32,
    timeout: u32,
    integrated: u32,
    modes_and_textures: [u32; 42],
    surface_alignment: u64,
    concurrent_kernels: u32,
    ecc: u32,
    bus: u32,
    device: u32,
    domain: u32,
}

fn devices(world: &World) -> impl Iterator<Item = (&Card, u8)> {
    kfd::nodes(world).filter(|(card, partition)| card.access[usize::from(*partition)] == "ok")
}

fn uuid(card: &Card, partition: u8) -> String {
    match card.partition_id(partition) {
        0 => "XX".into(),
        id => format!("{id:016x}"),
    }
}

/// For test jobs: a line for each device, with its name in directives and its UUID.
pub fn listing(world: &World) -> String {
    let line =
        |(card, index): (&Card, u8)| format!("amd{}/{index} {}\n", card.n, uuid(card, index));
    devices(world).map(line).collect()
}

#[unsafe(export_name = "hipDriverGetVersion")]
extern "C" fn version(version: &mut u32) -> u32 {
    *version = 60_443_484;
    0
}

#[unsafe(export_name = "hipGetDeviceCount")]
extern "C" fn count(count: &mut u32) -> u32 {
    *count = devices(&machine::lock().world).count() as u32;
    if *count == 0 { NO_DEVICE } else { 0 }
}

#[unsafe(export_name = "hipGetDevicePropertiesR0600")]
extern "C" fn properties(out: &mut Properties, index: u32) -> u32 {
    let machine = machine::lock();
    let Some((card, partition)) = devices(&machine.world).nth(index as usize) else {
        return INVALID_DEVICE;
    };
    let (keys, address) = (&card.keys, card.address());
    out.name = padded(keys.name.as_deref().unwrap_or_default());
    out.uuid = padded(uuid(card, partition).as_bytes());
    out.memory = card.partition_bytes();
    out.warp_size = if keys.is_instinct() { 64 } else { 32 };
    out.kilohertz = 2_100_000;
    (out.major, out.minor) = (keys.target / 10_000, keys.target / 100 % 100);
    out.units = keys.units / u32::from(keys.partitions());
    (out.integrated, out.ecc) = (keys.is_apu().into(), keys.ras.into());
    (out.domain, out.bus, out.device) = (address.domain, address.bus.into(), address.device.into());
    0
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
