//! Memory errors and their repair.

use crate::abi::{Params, Status, plain};
use crate::control::{Answer, accept};
use crate::device::Device;

pub const COMMANDS: &[(u32, Answer)] = &[
    (0x2080_012f, ecc),
    // Turns a kind of event on.
    (0x2080_0301, accept),
    (0x2080_1344, remapped_rows),
];

plain! {
    struct EccUnit { is_enabled: u8, is_scrubbed: u8, is_supported: u8, counts: [u64; 4] }
    struct RemappedRows { count: u32, flags: u8 }
}

/// ECC is on in every unit. R550 takes its counts from the shared page, and R535's stay at 0.
fn ecc(_: Device, mut params: Params) -> Status {
    const UNITS: usize = 24;
    params.put([EccUnit { is_enabled: 1, is_scrubbed: 1, is_supported: 1, counts: [0; 4] }; UNITS])
}

fn remapped_rows(device: Device, mut params: Params) -> Status {
    const PENDING: u8 = 1;
    const FAILED: u8 = 2;
    let flags = match device.gpu.keys.remap {
        "pending" => PENDING,
        "failed" => FAILED,
        _ => 0,
    };
    params.put(RemappedRows { count: 0, flags })
}
