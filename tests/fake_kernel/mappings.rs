//! Memory that the firmware shares with a process. It is renewed whenever the process calls.

use crate::abi::Params;
use crate::directive::{Micros, Place};
use crate::kernel::Kernel;
use crate::objects::class;
use crate::{counters, page};

/// Renewing more often than this would only slow a long run of ioctls.
const FRESH_FOR: Micros = 500;

#[derive(Default)]
pub struct Mappings {
    /// An ioctl says what the next `mmap` is for: an object's class, and its device.
    next: Option<(u32, Place)>,
    all: Vec<Mapping>,
    renewed: Micros,
}

struct Mapping {
    address: u64,
    size: usize,
    class: u32,
    place: Place,
}

pub fn prepare(kernel: &mut Kernel, client: u32, handle: u32) {
    let class = kernel.objects.find(client, handle).map(|object| object.class);
    kernel.mappings.next = class.zip(kernel.objects.place(client, handle));
}

/// # Safety
/// The memory is writable, and stays mapped until [`remove`] is called for it.
pub unsafe fn add(kernel: &mut Kernel, address: u64, size: usize) {
    if let Some((class, place)) = kernel.mappings.next.take() {
        let mapping = Mapping { address, size, class, place };
        mapping.renew(kernel);
        kernel.mappings.all.push(mapping);
    }
}

pub fn remove(kernel: &mut Kernel, address: u64, size: usize) {
    let gone = address..address + size as u64;
    kernel.mappings.all.retain(|mapping| !gone.contains(&mapping.address));
}

pub fn renew(kernel: &mut Kernel) {
    if kernel.now - kernel.mappings.renewed >= FRESH_FOR {
        kernel.mappings.renewed = kernel.now;
        kernel.mappings.all.iter().for_each(|mapping| mapping.renew(kernel));
    }
}

impl Mapping {
    /// What a lost card or a destroyed instance has written stays as it is.
    fn renew(&self, kernel: &Kernel) {
        let Ok(device) = kernel.device(self.place) else { return };
        // SAFETY: it is still mapped, as `add` was promised, and the library only reads it.
        let memory = unsafe { Params::new(self.address, self.size) };
        let written = match self.class {
            class::SHARED_PAGE => page::renew(device.card(), memory),
            class::COUNTERS => counters::renew(device, memory),
            _ => Ok(()),
        };
        written.expect("a mapping is too small");
    }
}
