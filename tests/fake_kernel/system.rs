//! The commands of a client, before it has opened any device.

use crate::abi::{INVALID_ARGUMENT, NONE, NOT_SUPPORTED, Params, Status, plain, put_text, zeroed};
use crate::card::put_uuid;
use crate::device::{Device, bus, card_with_id, gpu_id};
use crate::directive::Place;
use crate::kernel::Kernel;
use crate::objects::Object;

const VERSION: u32 = 0x101;
const ATTACHED_CARDS: u32 = 0x201;
const OLD_CARD_NUMBERS: u32 = 0x202;
const CARD_NUMBERS: u32 = 0x205;
const PROBED_CARDS: u32 = 0x214;
const ATTACH: u32 = 0x215;
const DETACH: u32 = 0x216;
const PCI_ADDRESS: u32 = 0x21b;
const UUID: u32 = 0x275;
const DRAIN_STATE: u32 = 0x279;
const BEGIN_ATTACH: u32 = 0x289;
const FINISH_ATTACH: u32 = 0x290;
const ACCOUNTING_MODE: u32 = 0xb02;
const ADDRESS_SPACE: u32 = 0xd01;
const OBJECT_INFO: u32 = 0xd02;
const CONFIDENTIAL_COMPUTING: u32 = 0xcb33_0101;

plain! {
    struct Version { size_of_each: u32, texts: [u64; 3] }

    struct AddressSpace { object: u32, flags: u32, space: u32 }
    struct ObjectInfo { object: u32, question: u32, answer: u64 }

    // Each of these follows a card's id.
    struct Numbers { flags: u32, device: u32, subdevice: u32 }
    struct MoreNumbers { sli: u32, board: u32, gpu: u32, numa_node: u32 }
    struct PciAddress { domain: u32, bus: u16, slot: u16 }
    struct Uuid { flags: u32, uuid: [u8; 256], length: u32 }
    struct AccountingMode { pid: u32, is_off: u32 }
}

/// Also returns the card that the command was about.
pub fn run(kernel: &Kernel, client: u32, command: u32, mut params: Params) -> (Option<u8>, Status) {
    if [ADDRESS_SPACE, OBJECT_INFO].contains(&command) {
        let object = about_object(kernel, client, command, params);
        return (object.ok().and_then(|object| object.card), object.map(drop));
    }
    if ![OLD_CARD_NUMBERS, CARD_NUMBERS, PCI_ADDRESS, UUID, ACCOUNTING_MODE].contains(&command) {
        return (None, about_all(kernel, command, params));
    }
    let card = params.take().ok().and_then(|id| card_with_id(*id));
    // The kernel knows these without asking the card, and so even of one that is lost.
    let device = card.and_then(|n| {
        let place = Place { gpu: n, instance: None };
        Some(Device { kernel, gpu: kernel.world.gpus.get(&n)?, place })
    });
    (card, device.ok_or(INVALID_ARGUMENT).and_then(|device| about_one(device, command, params)))
}

fn about_object(kernel: &Kernel, client: u32, command: u32, mut params: Params) -> Status<Object> {
    const SYSTEM_MEMORY: u32 = 1;
    const ASKS_FOR_PARENT: u32 = 1;
    let find = |handle| kernel.objects.find(client, handle).copied().ok_or(INVALID_ARGUMENT);
    if command == ADDRESS_SPACE {
        let request = params.take::<AddressSpace>()?;
        request.space = SYSTEM_MEMORY;
        return find(request.object);
    }
    let info = params.take::<ObjectInfo>()?;
    let object = find(info.object)?;
    info.answer =
        if info.question == ASKS_FOR_PARENT { object.parent } else { object.class }.into();
    Ok(object)
}

fn about_all(kernel: &Kernel, command: u32, mut params: Params) -> Status {
    match command {
        VERSION => version(kernel, params.take()?)?,
        ATTACHED_CARDS | PROBED_CARDS => {
            let mut ids = kernel.cards().map(gpu_id);
            params.rest()?.fill_with(|| ids.next().unwrap_or(NONE));
        }
        ATTACH | DETACH | BEGIN_ATTACH | FINISH_ATTACH | DRAIN_STATE | CONFIDENTIAL_COMPUTING => {}
        _ => return Err(NOT_SUPPORTED),
    }
    Ok(())
}

/// The library asks twice: for the size that the texts need, and then for them.
fn version(kernel: &Kernel, request: &mut Version) -> Status {
    for address in request.texts.into_iter().filter(|&address| address != 0) {
        // SAFETY: the library points to buffers of the size that it gives.
        let text = unsafe { Params::new(address, request.size_of_each as usize) };
        put_text(text.rest()?, kernel.version.as_bytes());
    }
    request.size_of_each = kernel.version.len() as u32 + 1;
    Ok(())
}

fn about_one(device: Device, command: u32, mut params: Params) -> Status {
    let n = device.place.gpu;
    match command {
        OLD_CARD_NUMBERS | CARD_NUMBERS => {
            params.put(Numbers { device: n.into(), ..zeroed() })?;
            if command == OLD_CARD_NUMBERS {
                let _name_pointer = params.take::<u64>()?;
            }
            params.put(MoreNumbers { sli: 0, board: gpu_id(n), gpu: n.into(), numa_node: NONE })?;
        }
        PCI_ADDRESS => params.put(PciAddress { bus: bus(n).into(), ..zeroed() })?,
        UUID => {
            let request = params.take::<Uuid>()?;
            request.length = put_uuid(device, request.flags, &mut request.uuid);
        }
        ACCOUNTING_MODE => params.take::<AccountingMode>()?.is_off = 1,
        _ => return Err(NOT_SUPPORTED),
    }
    Ok(())
}
