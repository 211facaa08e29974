//! The lists of running processes, in each layout that drivers have used.

use crate::abi::*;
use crate::cuda::CONTEXT_MIB;
use crate::directive::{COMPUTE, GRAPHICS, MPS};
use crate::nvml::{Device, Handle, on_device};

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry<const TAIL: usize> {
    pid: u32,
    memory: u64,
    /// The GPU and compute instance ids, then early R535's protected memory.
    tail: [u32; TAIL],
}

type V1 = Entry<0>;
type V2 = Entry<2>;
type V3 = Entry<{ if cfg!(any(build = "r535-early", build = "v3-only")) { 4 } else { 2 } }>;

/// Above the kernel's highest pid.
const FIRST_PHANTOM: u32 = 5_000_000;

fn list<const TAIL: usize>(
    device: Device,
    kind: u8,
    count: Ptr<u32>,
    out: Ptr<Entry<TAIL>>,
) -> Status {
    let (keys, place) = (&device.gpu.keys, device.place);
    device.permitted()?;
    require(keys.lists != "denied", NO_PERMISSION)?;
    if keys.lists == "hidden" {
        return count.put(0);
    }
    let loads = device
        .gpu
        .running()
        .filter(|p| p.load.lists & kind != 0)
        .map(|p| (p.pid, p.load.listed_mib(), p.instance));
    let contexts =
        device.driver.cuda.contexts().filter(|at| kind == COMPUTE && at.gpu == place.gpu);
    let overflows = &device.driver.nvml.overflows;
    let phantoms = 0..keys.grow * overflows.get().min(3);
    let entries: Vec<_> = loads
        .chain(contexts.map(|at| (std::process::id(), CONTEXT_MIB, at.instance)))
        .chain(phantoms.map(|index| (FIRST_PHANTOM + index, 1, place.instance)))
        .filter(|entry| place.instance.is_none() || entry.2 == place.instance)
        .map(|(pid, mib, instance)| {
            let ids = device.gpu.instance_ids(instance);
            Entry {
                pid: pid.wrapping_add(keys.pid_offset),
                memory: match (keys.unknown_memory || keys.model == "wddm", keys.zero_memory) {
                    (true, _) => u64::MAX,
                    (_, true) => 0,
                    _ => mib * MIB,
                },
                tail: std::array::from_fn(|index| ids.get(index).copied().unwrap_or(0)),
            }
        })
        .collect();
    let fits = entries.len() <= count.get()? as usize;
    overflows.set(if fits { 0 } else { overflows.get().saturating_add(1) });
    count.put(entries.len() as u32)?;
    require(fits, INSUFFICIENT_SIZE)?;
    if entries.is_empty() { Ok(()) } else { out.put_all(&entries) }
}

macro_rules! lists {
    ($($absent:meta => $name:ident($kind:ident, $entry:ty);)*) => {
        export! { on_device; $(
            #[cfg(not($absent))]
            fn $name(device: _, handle: Handle, count: Ptr<u32>, out: Ptr<$entry>) {
                list(device, $kind, count, out)
            }
        )*}
    };
}

// Each line starts with the builds that lack the symbol.
lists! {
    build = "v3-only" => nvmlDeviceGetComputeRunningProcesses(COMPUTE, V1);
    build = "v3-only" => nvmlDeviceGetGraphicsRunningProcesses(GRAPHICS, V1);
    any(build = "r450", build = "v3-only") => nvmlDeviceGetMPSComputeRunningProcesses(MPS, V1);
    any(build = "r450", build = "v3-only") => nvmlDeviceGetComputeRunningProcesses_v2(COMPUTE, V2);
    any(build = "r450", build = "v3-only") => nvmlDeviceGetGraphicsRunningProcesses_v2(GRAPHICS, V2);
    any(build = "r450", build = "v3-only") =>
        nvmlDeviceGetMPSComputeRunningProcesses_v2(MPS, V2);
    build = "r450" => nvmlDeviceGetComputeRunningProcesses_v3(COMPUTE, V3);
    build = "r450" => nvmlDeviceGetGraphicsRunningProcesses_v3(GRAPHICS, V3);
    build = "r450" => nvmlDeviceGetMPSComputeRunningProcesses_v3(MPS, V3);
}
