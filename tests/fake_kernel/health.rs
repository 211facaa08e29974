//! Memory errors and their repair.

use crate::abi::{Params, Status, plain, zeroed};
use crate::control::{Answer, accept};
use crate::device::Device;

pub const COMMANDS: &[(u32, Answer)] = &[
    (0x2080_012f, ecc),
    // Turns a kind of event on.
    (0x2080_0301, accept),
    (0x2080_1344, remapped_rows),
];

plain! {
    struct EccUnit {
        is_enabled: u8,
        is_scrubbed: u8,
        is_supported: u8,
        uncorrected: u64,
        uncorrected_ever: u64,
        corrected: u64,
        corrected_ever: u64,
    }

    struct RemappedRows { count: u32, flags: u8 }
}

fn ecc(device: Device, mut params: Params) -> Status {
    const UNITS: usize = 24;
    const DRAM: usize = 2;
    let units = params.take::<[EccUnit; UNITS]>()?;
    units.fill(EccUnit { is_enabled: 1, is_scrubbed: 1, is_supported: 1, ..zeroed() });
    let keys = &device.gpu.keys;
    (units[DRAM].uncorrected, units[DRAM].corrected) = (keys.ecc, keys.corrected);
    Ok(())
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
