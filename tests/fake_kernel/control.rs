//! Control commands, which is how NVML asks nearly everything.

use crate::abi::{NOT_SUPPORTED, Params, Status, code, plain};
use crate::device::Device;
use crate::kernel::Kernel;
use crate::log::Entry;
use crate::{card, counters, health, memory, mig, samples, sensors, system};

plain! {
    pub struct Control {
        client: u32,
        object: u32,
        command: u32,
        flags: u32,
        parameters: u64,
        size: u32,
        status: u32,
    }
}

pub type Answer = fn(Device, Params) -> Status;

/// Each module lists the commands that it answers for a device.
const COMMANDS: [&[(u32, Answer)]; 7] = [
    card::COMMANDS,
    counters::COMMANDS,
    health::COMMANDS,
    memory::COMMANDS,
    mig::COMMANDS,
    samples::COMMANDS,
    sensors::COMMANDS,
];

/// For a command that only has to succeed.
pub fn accept(_: Device, _: Params) -> Status {
    Ok(())
}

pub fn run(kernel: &Kernel, request: &mut Control) -> Entry {
    let Control { client, object, command, .. } = *request;
    // SAFETY: the library points to the command's parameters, and gives their size.
    let params = unsafe { Params::new(request.parameters, request.size as usize) };
    let (card, status) = match kernel.objects.place(client, object) {
        Some(place) => {
            (Some(place.gpu), kernel.device(place).and_then(|it| on_device(it, command, params)))
        }
        None => system::run(kernel, client, command, params),
    };
    request.status = code(status);
    let kind = if memory::LISTS.contains(&command) { "list" } else { "control" };
    Entry { card, kind, number: command, status }
}

fn on_device(device: Device, command: u32, params: Params) -> Status {
    let (_, answer) =
        COMMANDS.into_iter().flatten().find(|it| it.0 == command).ok_or(NOT_SUPPORTED)?;
    answer(device, params)
}
