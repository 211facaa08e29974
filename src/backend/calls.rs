//! What goes with every call to a driver: it is timed, and memory keeps its pace meanwhile.

use super::looks::{Looks, have_room};
use crate::model::{BootTime, FaultKind, Reply};
use crate::tuning::polling::LOOK_LATE_BY;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::{Rc, Weak};
use std::time::Duration;

/// A worker reports progress after this long in calls, so that slow is not taken for hung.
const PROGRESS_AFTER: Duration = Duration::from_millis(50);

unsafe extern "C" {
    fn fflush(stream: *mut std::ffi::c_void) -> std::ffi::c_int;
}

/// Calls in their order, and how each went.
pub type Outcomes = Vec<(String, Result<(), FaultKind>)>;

/// A device's memory. It has no high-water mark, so it cannot wait for a slow round of calls.
pub trait Watched {
    fn looks(&self) -> &Looks;
    fn look(&mut self, calls: &mut Calls);
}

/// Times driver calls, and shows the monitor that a slow driver is not a hung one.
pub struct Calls {
    clock: fn() -> BootTime,
    send: Box<dyn FnMut(&Reply)>,
    trace: Option<Vec<(String, Duration)>>,
    last_call: RangeInclusive<BootTime>,
    /// Time spent in calls since the last reply.
    silent: Duration,
    /// Those of the calls made since this was last taken.
    pub(super) outcomes: Outcomes,
    /// Every device that has been read, with its card's index, and the cards to watch.
    devices: Vec<(u32, Weak<RefCell<dyn Watched>>)>,
    cards_to_watch: BTreeSet<u32>,
    round_began: BootTime,
    /// The card that the monitor has been told is being checked.
    checking: Option<u32>,
}

impl Calls {
    pub fn new(clock: fn() -> BootTime, send: Box<dyn FnMut(&Reply)>, trace: bool) -> Self {
        let (silent, outcomes, devices, cards_to_watch, checking) = Default::default();
        let (trace, round_began) = (trace.then(Vec::new), BootTime::BOOT);
        let last_call = BootTime::BOOT..=BootTime::BOOT;
        Self {
            clock,
            send,
            trace,
            last_call,
            silent,
            outcomes,
            devices,
            cards_to_watch,
            round_began,
            checking,
        }
    }

    pub fn now(&self) -> BootTime {
        (self.clock)()
    }

    pub fn reply(&mut self, reply: &Reply) {
        // A worker ends by SIGKILL, which would lose what a driver has printed for `-verbose`.
        // SAFETY: a null stream means all of C's output streams.
        unsafe { fflush(std::ptr::null_mut()) };
        self.silent = Duration::ZERO;
        (self.send)(reply);
    }

    pub fn take_trace(&mut self) -> Vec<(String, Duration)> {
        self.trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn timed<T>(&mut self, name: &str, call: impl FnOnce() -> T) -> T {
        let each = self.watched().filter_map(|(_, it, _)| Some(it.try_borrow().ok()?.looks().took));
        if have_room(each.sum(), self.now().since(self.round_began)) {
            self.look_where_late();
        }
        let start = self.now();
        let result = call();
        self.last_call = start..=self.now();
        let took = self.last_call.end().since(start);
        if let Some(trace) = &mut self.trace {
            trace.push((name.to_owned(), took));
        }
        self.silent += took;
        if self.silent > PROGRESS_AFTER {
            self.reply(&Reply::Alive);
        }
        result
    }

    /// When the last call began and ended.
    pub(super) fn last_call(&self) -> RangeInclusive<BootTime> {
        self.last_call.clone()
    }

    pub fn begin_round(&mut self, cards_to_watch: &[u32]) {
        self.cards_to_watch = cards_to_watch.iter().copied().collect();
        self.round_began = self.now();
    }

    /// Has a device of this card watched for as long as the device is kept.
    pub(super) fn watch(&mut self, card: u32, device: Weak<RefCell<dyn Watched>>) {
        self.devices.retain(|(_, device)| device.strong_count() > 0);
        self.devices.push((card, device));
    }

    /// The watched devices that are not being looked at, each with the time for its next look.
    fn watched(&self) -> impl Iterator<Item = (u32, Rc<RefCell<dyn Watched>>, BootTime)> {
        let watched = self.devices.iter().filter(|(card, _)| self.cards_to_watch.contains(card));
        watched.filter_map(|(card, device)| {
            let device = device.upgrade()?;
            let due = device.try_borrow().ok()?.looks().next_due()?;
            Some((*card, device, due))
        })
    }

    pub fn next_look(&self) -> BootTime {
        self.watched().map(|(.., due)| due).min().unwrap_or(BootTime::NEVER)
    }

    pub fn cards_due_by(&self, time: BootTime) -> BTreeSet<u32> {
        self.watched().filter(|(.., due)| *due <= time).map(|(card, ..)| card).collect()
    }

    /// Looks at the devices that no poll has got to in time.
    pub fn look_where_late(&mut self) {
        let late_since = self.now() - LOOK_LATE_BY;
        let mut late: Vec<_> = self.watched().filter(|(.., due)| *due <= late_since).collect();
        if late.is_empty() {
            return;
        }
        // The calls that follow must not start on this again.
        let (cards, was_checking) = (std::mem::take(&mut self.cards_to_watch), self.checking);
        late.sort_by_key(|(.., due)| *due);
        for (card, device, _) in late {
            self.now_checking(Some(card));
            device.borrow_mut().look(self);
        }
        self.now_checking(was_checking);
        self.cards_to_watch = cards;
    }

    /// Tells the monitor which card a hang would be due to, where that is not the one it asked for.
    pub fn now_checking(&mut self, card: Option<u32>) {
        if std::mem::replace(&mut self.checking, card) != card {
            self.reply(&Reply::Checking(card));
        }
    }
}
