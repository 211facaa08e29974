//! A device's memory, and the processes that hold it.

use crate::abi::{MIB, Params, Status, plain, zeroed};
use crate::card::{COMPUTE_CLASS, GRAPHICS_CLASS};
use crate::control::Answer;
use crate::device::Device;
use crate::directive::{COMPUTE, GRAPHICS};
use crate::objects::class;

const LIST_PIDS: u32 = 0x2080_018d;
const DESCRIBE_PIDS: u32 = 0x2080_018e;
pub const LISTS: [u32; 2] = [LIST_PIDS, DESCRIBE_PIDS];

pub const COMMANDS: &[(u32, Answer)] =
    &[(0x2080_1303, sizes), (LIST_PIDS, list_pids), (DESCRIBE_PIDS, describe_pids)];

plain! {
    /// Asks for the processes that have an object of a class.
    struct Pids { kind_of_id: u32, class: u32, count: u32, pids: [u32; 950] }
    struct PidCount { count: u32, padding: u32 }

    struct PidInfo {
        pid: u32,
        question: u32,
        status: u32,
        private_bytes: u64,
        other_bytes: [u64; 5],
        compute_instance: u32,
        gpu_instance: u32,
    }
}

/// The device's total and its reserve, in MiB. GPU instances split the card's equally.
pub fn capacity(device: Device) -> (u64, u64) {
    let keys = &device.gpu.keys;
    let parts = device.group().map_or(1, |_| device.instances().count() as u64);
    (keys.memory / parts, keys.reserve.min(keys.memory) / parts)
}

fn sizes(device: Device, params: Params) -> Status {
    const RAM: u32 = 0x07;
    const TOTAL_RAM: u32 = 0x08;
    const HEAP: u32 = 0x09;
    const FREE_HEAP: u32 = 0x16;
    const USABLE_RAM: u32 = 0x20;
    let (total, reserve) = capacity(device);
    let used = device.processes().map(|it| it.load.mib).sum::<u64>() + device.gpu.keys.unlisted;
    params.answer_each(|question| {
        let mib = match question {
            RAM | TOTAL_RAM | USABLE_RAM => total,
            HEAP => total - reserve,
            FREE_HEAP => (total - reserve).saturating_sub(used),
            _ => 0,
        };
        (mib * 1024) as u32
    })
}

/// As the driver gives it, in lists and in samples.
pub fn shown_pid(device: Device, pid: u32) -> u32 {
    pid.wrapping_add(device.gpu.keys.pid_offset)
}

fn list_pids(device: Device, mut params: Params) -> Status {
    // The classes of one engine end in the same byte, whatever their generation.
    let is_like = |class: u32, known: u32| class as u8 == known as u8;
    let request = params.take::<Pids>()?;
    let lists = match request.class {
        _ if device.gpu.keys.lists == "hidden" => 0,
        class::SUBDEVICE => COMPUTE | GRAPHICS,
        class if is_like(class, COMPUTE_CLASS) => COMPUTE,
        class if is_like(class, GRAPHICS_CLASS) => GRAPHICS,
        _ => 0,
    };
    let listed = device.processes().filter(|process| process.load.lists & lists != 0);
    request.count = 0;
    for (room, process) in request.pids.iter_mut().zip(listed) {
        *room = shown_pid(device, process.pid);
        request.count += 1;
    }
    Ok(())
}

fn describe_pids(device: Device, mut params: Params) -> Status {
    let count = params.take::<PidCount>()?.count;
    for info in params.take_many::<PidInfo>(count as usize)? {
        let PidInfo { pid, question, .. } = *info;
        let process = device.processes().find(|it| shown_pid(device, it.pid) == pid);
        let instance = process.and_then(|process| process.instance);
        let [gpu_instance, compute_instance] = device.gpu.instance_ids(instance);
        let private_bytes = process.map_or(0, |process| process.load.listed_mib() * MIB);
        *info =
            PidInfo { pid, question, private_bytes, compute_instance, gpu_instance, ..zeroed() };
    }
    Ok(())
}
