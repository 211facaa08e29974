//! What a card is: always an H100.

use crate::abi::{Params, Status, plain, put_text};
use crate::control::{Answer, accept};
use crate::device::Device;

pub const PCI_VENDOR: u16 = 0x10de;
pub const PCI_DEVICE: u16 = 0x2330;
pub const COMPUTE_CLASS: u32 = 0xcbc0;
pub const GRAPHICS_CLASS: u32 = 0xcb97;
const CHANNEL_CLASS: u32 = 0xc86f;
const PCI_SUBSYSTEM: u16 = 0x16c1;
const HOPPER: u32 = 0x180;
const REVISION: u32 = 0xa1;

pub const COMMANDS: &[(u32, Answer)] = &[
    // It is not virtual, has no sparse textures to set, and is of no special brand.
    (0x0080_0289, accept),
    (0x0080_028e, accept),
    (0x0080_0294, accept),
    (0x0080_0292, classes),
    (0x2080_0102, properties),
    (0x2080_0110, name),
    (0x2080_014a, uuid),
    (0x2080_1701, chip),
    (0x2080_1801, pci_ids),
];

plain! {
    struct Classes { count: u32, classes: [u32; 3] }
    struct Name { flags: u32, name: [u8; 64] }
    struct Uuid { index: u32, flags: u32, length: u32, uuid: [u8; 256] }
    struct Chip { architecture: u32, implementation: u32, revision: u32 }
    struct PciIds { own: [u16; 2], subsystem: [u16; 2], revision: u32, device: u32 }
}

fn classes(_: Device, mut params: Params) -> Status {
    params.put(Classes { count: 3, classes: [COMPUTE_CLASS, GRAPHICS_CLASS, CHANNEL_CLASS] })
}

fn properties(device: Device, params: Params) -> Status {
    const MIG_MODE: u32 = 0x2a;
    const ENABLED: u32 = 1;
    const DISABLED: u32 = 2;
    params.answer_each(|question| match question {
        MIG_MODE if device.gpu.mig.is_some() => ENABLED,
        MIG_MODE => DISABLED,
        _ => 0,
    })
}

fn name(device: Device, mut params: Params) -> Status {
    let name = device.gpu.keys.name.as_deref().unwrap_or(b"NVIDIA H100");
    put_text(&mut params.take::<Name>()?.name, name);
    Ok(())
}

fn uuid(device: Device, mut params: Params) -> Status {
    let request = params.take::<Uuid>()?;
    request.length = put_uuid(device.card(), request.flags, &mut request.uuid);
    Ok(())
}

/// Returns its length, in the form that `flags` asks for.
pub fn put_uuid(device: Device, flags: u32, out: &mut [u8; 256]) -> u32 {
    const BINARY: u32 = 2;
    let bytes = match flags & BINARY {
        0 => (device.uuid() + "\0").into_bytes(),
        _ => device.binary_uuid().into(),
    };
    put_text(out, &bytes);
    bytes.len() as u32
}

fn chip(_: Device, mut params: Params) -> Status {
    params.put(Chip { architecture: HOPPER, implementation: 0, revision: REVISION })
}

fn pci_ids(_: Device, mut params: Params) -> Status {
    params.put(PciIds {
        own: [PCI_VENDOR, PCI_DEVICE],
        subsystem: [PCI_VENDOR, PCI_SUBSYSTEM],
        revision: REVISION,
        device: PCI_DEVICE.into(),
    })
}
