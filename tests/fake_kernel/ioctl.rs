//! The ioctls themselves, which NVIDIA calls escapes.

use crate::abi::{INVALID_ARGUMENT, NONE, NOT_SUPPORTED, Params, Status, code, plain, zeroed};
use crate::card::{PCI_DEVICE, PCI_VENDOR};
use crate::device::{bus, gpu_id};
use crate::events::{self, Notification};
use crate::kernel::Kernel;
use crate::log::Entry;
use crate::objects::{self, Allocation};
use crate::{control, mappings};

const FREE: u32 = 0x29;
const CONTROL: u32 = 0x2a;
const ALLOCATE: u32 = 0x2b;
const MAP: u32 = 0x4e;
const UNMAP: u32 = 0x4f;
const TAKE_EVENT: u32 = 0x52;
const MOVE_MAPPING: u32 = 0x5e;
const LIST_CARDS: u32 = 200;
const REGISTER_DESCRIPTOR: u32 = 201;
const OPEN_EVENTS: u32 = 206;
const CLOSE_EVENTS: u32 = 207;
const CHECK_VERSION: u32 = 210;
/// Wraps another, whose parameters are too large for the request's size field.
const INDIRECT: u32 = 211;
const ATTACH_CARDS: u32 = 212;
const SYSTEM_PARAMETERS: u32 = 214;
const NUMA_NODE: u32 = 215;
const WAIT_UNTIL_OPEN: u32 = 218;

plain! {
    struct Indirect { number: u32, size: u32, parameters: u64 }
    /// For freeing an object. Opening and closing a descriptor for events have the same shape.
    struct Free { client: u32, parent: u32, handle: u32, status: u32 }
    struct AllocationEnd { size: u32, status: u32 }
    struct LongAllocationEnd { rights: u64, size: u32, flags: u32, status: u32 }
    struct Map { client: u32, device: u32, memory: u32, range: [u64; 2], address: u64, status: u32 }
    struct Unmap { client: u32, device: u32, memory: u32, address: u64, status: u32 }
    struct MoveMapping { client: u32, device: u32, memory: u32, from: u64, to: u64, status: u32 }
    struct TakeEvent { notification: u64, has_more: u32, status: u32 }
    struct Version { command: u32, is_accepted: u32, text: [u8; 64] }

    struct Card {
        is_valid: u8,
        domain: u32,
        bus: u8,
        slot: u8,
        function: u8,
        vendor: u16,
        device: u16,
        id: u32,
        interrupt: u16,
        address_ranges: [u64; 4],
        minor: u32,
        name: [u8; 10],
    }
}

/// Answers an ioctl on the node of `card`, or on another of the driver's. An error is the ioctl's
/// own; most failures are a status in the parameters.
pub fn call(
    kernel: &mut Kernel,
    fd: i32,
    card: Option<u8>,
    number: u32,
    mut params: Params,
) -> Status {
    if number == INDIRECT {
        let inner = params.take::<Indirect>()?;
        // SAFETY: the library points to the wrapped ioctl's parameters, and gives their size.
        let params = unsafe { Params::new(inner.parameters, inner.size as usize) };
        return call(kernel, fd, card, inner.number, params);
    }
    mappings::renew(kernel);
    let mut entry = Entry { card, kind: "escape", number, status: Ok(()) };
    let result = answer(kernel, fd, params, &mut entry);
    entry.status = entry.status.and(result);
    kernel.log.add(kernel.now, entry);
    result
}

fn answer(kernel: &mut Kernel, fd: i32, mut params: Params, entry: &mut Entry) -> Status {
    let card_of = |kernel: &Kernel, client, handle| kernel.objects.find(client, handle)?.card;
    match entry.number {
        CONTROL => *entry = control::run(kernel, params.take()?),
        ALLOCATE => {
            let request = params.take::<Allocation>()?;
            let status = objects::allocate(kernel, request);
            match params.size() == size_of::<AllocationEnd>() {
                true => params.take::<AllocationEnd>()?.status = code(status),
                false => params.take::<LongAllocationEnd>()?.status = code(status),
            }
            let (client, handle) = request.names();
            let card = card_of(kernel, client, handle);
            *entry = Entry { card, kind: "allocate", number: request.class(), status };
        }
        FREE => {
            let request = params.take::<Free>()?;
            entry.card = card_of(kernel, request.client, request.handle);
            kernel.objects.free(request.client, request.handle);
            request.status = 0;
        }
        MAP => {
            let request = params.take::<Map>()?;
            entry.card = card_of(kernel, request.client, request.memory);
            mappings::prepare(kernel, request.client, request.memory);
            request.status = 0;
        }
        UNMAP => {
            let request = params.take::<Unmap>()?;
            entry.card = card_of(kernel, request.client, request.memory);
            request.status = 0;
        }
        MOVE_MAPPING => params.take::<MoveMapping>()?.status = 0,
        OPEN_EVENTS | CLOSE_EVENTS => params.take::<Free>()?.status = 0,
        TAKE_EVENT => {
            let request = params.take::<TakeEvent>()?;
            // SAFETY: the library points to room for one notification.
            let mut out = unsafe { Params::new(request.notification, size_of::<Notification>()) };
            entry.status = events::take(kernel, fd).and_then(|event| out.put(event));
            (request.has_more, request.status) = (0, code(entry.status));
        }
        LIST_CARDS => list_cards(kernel, params)?,
        CHECK_VERSION => {
            let request = params.take::<Version>()?;
            let text = std::ffi::CStr::from_bytes_until_nul(&request.text);
            kernel.version = text.or(Err(INVALID_ARGUMENT))?.to_string_lossy().into();
            request.is_accepted = 1;
        }
        NUMA_NODE => params.put([NONE; 2])?,
        WAIT_UNTIL_OPEN => params.zero(),
        REGISTER_DESCRIPTOR | ATTACH_CARDS | SYSTEM_PARAMETERS => {}
        _ => return Err(NOT_SUPPORTED),
    }
    Ok(())
}

fn list_cards(kernel: &Kernel, mut params: Params) -> Status {
    params.zero();
    kernel.cards().try_for_each(|n| {
        let (vendor, device) = (PCI_VENDOR, PCI_DEVICE);
        let (bus, id, minor) = (bus(n), gpu_id(n), n.into());
        params.put(Card { is_valid: 1, bus, vendor, device, id, minor, ..zeroed() })
    })
}
