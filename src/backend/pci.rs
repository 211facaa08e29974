//! The GPUs on the PCI bus. The kernel answers these files itself, and wakes no card for them.

use std::fs;
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/bus/pci/devices";

/// `address` is such as `0000:c1:00.0`.
pub fn folder(address: &str) -> PathBuf {
    Path::new(DEVICES).join(address)
}

/// Whether there is a GPU of this vendor's that has one of `drivers`, or no driver yet. One that
/// is kept for a virtual machine has another.
pub fn has_gpu(vendor: u32, drivers: &[&str]) -> bool {
    const DISPLAY: u32 = 0x03;
    const ACCELERATOR: u32 = 0x12;
    addresses(vendor).iter().any(|address| match fs::read_link(folder(address).join("driver")) {
        Ok(driver) => drivers.iter().any(|name| driver.ends_with(name)),
        Err(_) => {
            matches!(number(address, "class").map(|it| it >> 16), Some(DISPLAY | ACCELERATOR))
        }
    })
}

pub fn has_driver(name: &str) -> bool {
    Path::new("/sys/bus/pci/drivers").join(name).exists()
}

/// This vendor's devices, in the order of the bus.
pub fn addresses(vendor: u32) -> Vec<String> {
    let entries = fs::read_dir(DEVICES).into_iter().flatten().flatten();
    let mut addresses: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    addresses.retain(|address| number(address, "vendor") == Some(vendor));
    addresses.sort();
    addresses
}

pub fn number(address: &str, file: &str) -> Option<u32> {
    let text = fs::read_to_string(folder(address).join(file)).ok()?;
    u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}
