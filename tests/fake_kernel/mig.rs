//! MIG's layout. Every GPU instance is one slice of its card, and has one compute instance.

use crate::abi::{MIB, NO_PERMISSION, Params, Status, plain, put_text, zeroed};
use crate::control::Answer;
use crate::device::Device;
use crate::files::may_configure_mig;
use crate::memory::capacity;

/// The flags of the two profiles. Bits 0 and 1 are the memory's size, and the next the compute's.
const WHOLE: u32 = 0;
const EIGHTH: u32 = 3 | 5 << 2;
const EIGHTH_OF_COMPUTE: u32 = 5;
const SLICES: u32 = 7;
const MULTIPROCESSORS_IN_A_SLICE: u32 = 16;
const MOST_INSTANCES: usize = 8;

pub const COMMANDS: &[(u32, Answer)] = &[
    (0x2080_0175, describe_instances),
    (0x2080_0181, how_many_fit),
    (0x2080_0185, profiles),
    (0x2080_018b, instance_ids),
    (0xc637_0103, describe_compute_instances),
    (0xc637_0104, compute_instance_ids),
    // That of a GPU instance, and that of a compute instance.
    (0xc637_01aa, uuid),
    (0xc638_0101, uuid),
];

plain! {
    struct Instance {
        id: u32,
        profile: u32,
        graphics_engines: u32,
        subcontexts: u32,
        multiprocessors: u32,
        other_engines: [u32; 5],
        slices: u32,
        virtual_slices: u32,
        graphics_slices: u32,
        slices_by_engine: [u32; 8],
        virtual_slices_by_engine: [u32; 8],
        more_by_engine: [u32; 16],
        bytes: u64,
        span: [u64; 2],
        is_valid: u8,
    }

    /// It follows the instances.
    struct InstanceCount { count: u32, wants_all: u8 }

    struct Capacity { profile: u32, free: u32, spans: [[u64; 2]; 8], free_spans: u32, total: u32 }
    struct Profiles { count: u32, profiles: [Profile; 2] }

    struct Profile {
        flags: u32,
        graphics_engines: u32,
        engines_for_graphics: u32,
        slices: u32,
        virtual_slices: u32,
        graphics_slices: u32,
        subcontexts: u32,
        multiprocessors: u32,
        other_engines: [u32; 5],
        bytes: u64,
    }

    struct InstanceIds { ids: [u32; 9], count: u32 }
    /// A description of each follows, or its UUID.
    struct ComputeInstanceIds { count: u32, ids: [u32; 8] }

    struct ComputeInstance {
        slices: u32,
        engines: [u32; 9],
        multiprocessors: u32,
        span_start: u32,
        size: u32,
    }

    struct Uuid { binary: [u8; 16], text: [u8; 41] }
}

/// Without privileges a client may only ask about the instance that it has allocated.
fn describe_instances(device: Device, mut params: Params) -> Status {
    let size = (params.size() - size_of::<InstanceCount>()) / MOST_INSTANCES;
    let mut table = params.take_bytes(size * MOST_INSTANCES)?;
    let request = params.take::<InstanceCount>()?;
    let wants_all = request.wants_all != 0;
    if wants_all && !may_configure_mig(device.kernel) {
        return Err(NO_PERMISSION);
    }
    table.zero();
    request.count = 0;
    for instance in device.instances().filter(|it| wants_all || it.place == device.place) {
        table.take_bytes(size)?.put(describe(instance))?;
        request.count += 1;
    }
    Ok(())
}

fn describe(instance: Device) -> Instance {
    let one_engine = std::array::from_fn(|engine| u32::from(engine == 0));
    Instance {
        id: instance.gpu_instance_id(),
        profile: EIGHTH,
        graphics_engines: 1,
        multiprocessors: MULTIPROCESSORS_IN_A_SLICE,
        slices: 1,
        virtual_slices: 1,
        slices_by_engine: one_engine,
        virtual_slices_by_engine: one_engine,
        bytes: capacity(instance).0 * MIB,
        span: [instance.group().unwrap_or(0).into(); 2],
        is_valid: 1,
        ..zeroed()
    }
}

fn how_many_fit(_: Device, mut params: Params) -> Status {
    let request = params.take::<Capacity>()?;
    (request.free, request.total) = (0, if request.profile == EIGHTH { SLICES } else { 1 });
    Ok(())
}

fn profiles(device: Device, mut params: Params) -> Status {
    let profile = |flags, slices, mib: u64| Profile {
        flags,
        graphics_engines: slices,
        slices,
        virtual_slices: slices,
        multiprocessors: slices * MULTIPROCESSORS_IN_A_SLICE,
        bytes: mib * MIB,
        ..zeroed()
    };
    let whole = device.gpu.keys.memory;
    let slice = device.instances().next().map_or(whole / 8, |instance| capacity(instance).0);
    let profiles = [profile(WHOLE, SLICES, whole), profile(EIGHTH, 1, slice)];
    params.put(Profiles { count: 2, profiles })
}

fn instance_ids(device: Device, mut params: Params) -> Status {
    let mut answer: InstanceIds = zeroed();
    for (room, instance) in answer.ids.iter_mut().zip(device.instances()) {
        *room = instance.gpu_instance_id();
        answer.count += 1;
    }
    params.put(answer)
}

fn describe_compute_instances(_: Device, mut params: Params) -> Status {
    params.put(ComputeInstanceIds { count: 1, ..zeroed() })?;
    let (multiprocessors, size) = (MULTIPROCESSORS_IN_A_SLICE, EIGHTH_OF_COMPUTE);
    params.put(ComputeInstance { slices: 1, multiprocessors, size, ..zeroed() })
}

fn compute_instance_ids(device: Device, mut params: Params) -> Status {
    params.put(ComputeInstanceIds { count: 1, ..zeroed() })?;
    put_text(params.take::<[u8; 41]>()?, device.uuid().as_bytes());
    Ok(())
}

fn uuid(device: Device, mut params: Params) -> Status {
    let answer = params.take::<Uuid>()?;
    answer.binary = device.binary_uuid();
    put_text(&mut answer.text, device.uuid().as_bytes());
    Ok(())
}
