//! Xid events. A process listens with an object, polls its descriptor and then takes the event.

use crate::abi::{OPERATING_SYSTEM, Status, plain};
use crate::directive::{Event, XID_EVENT};
use crate::kernel::Kernel;

const XID_NOTIFIER: u16 = 37;

#[derive(Clone, Copy)]
pub struct Listener {
    fd: i32,
    /// How many of the world's events are behind it.
    seen: usize,
}

plain! {
    pub struct EventParameters {
        client: u32,
        source: u32,
        class: u32,
        notifier: u16,
        flags: u16,
        fd: u32,
    }

    pub struct Notification {
        object: u32,
        notifier: u32,
        xid: u32,
        /// All ones if it concerns no MIG instance.
        gpu_instance: u16,
    }
}

impl Listener {
    /// Events of other kinds can be asked for, and never come.
    pub fn new(kernel: &Kernel, asked: EventParameters) -> Option<Self> {
        let listener = Self { fd: asked.fd as i32, seen: kernel.world.events.len() };
        (asked.notifier == XID_NOTIFIER).then_some(listener)
    }
}

/// The oldest Xid that waits on a descriptor: its index, its listener's index, and the event.
fn next(kernel: &Kernel, fd: i32) -> Option<(usize, usize, Event)> {
    let waiting = kernel.objects.all.iter().enumerate().filter_map(|(owner, object)| {
        let listener = object.listener.filter(|listener| listener.fd == fd)?;
        let mut later = kernel.world.events.iter().map(|it| it.1).enumerate().skip(listener.seen);
        let (index, event) =
            later.find(|(_, event)| event.kind == XID_EVENT && Some(event.via) == object.card)?;
        Some((index, owner, event))
    });
    waiting.min_by_key(|found| found.0)
}

pub fn is_waiting(kernel: &Kernel, fd: i32) -> bool {
    next(kernel, fd).is_some()
}

pub fn take(kernel: &mut Kernel, fd: i32) -> Status<Notification> {
    let (index, owner, event) = next(kernel, fd).ok_or(OPERATING_SYSTEM)?;
    let object = &mut kernel.objects.all[owner];
    object.listener = Some(Listener { fd, seen: index + 1 });
    let gpu = kernel.world.gpus.get(&event.place.gpu);
    Ok(Notification {
        object: object.handle,
        notifier: XID_NOTIFIER.into(),
        xid: event.data as u32,
        gpu_instance: gpu.map_or(u16::MAX, |gpu| gpu.instance_ids(event.place.instance)[0] as u16),
    })
}
