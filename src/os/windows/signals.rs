//! What stands in for signals.

use super::wait::{WaitSet, wake};
use super::{check, wide};
use crate::os::{Signal, Startd};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::UI::WindowsAndMessaging::{CreateWindowExW, GetMessageW, MSG, WM_CLOSE};

static STOP: AtomicBool = AtomicBool::new(false);
static CHANGE: AtomicBool = AtomicBool::new(false);

fn raise(signal: &AtomicBool) {
    signal.store(true, SeqCst);
    wake();
}

pub(super) fn note_change() {
    raise(&CHANGE);
}

/// Windows calls this on a thread of its own, and ends the process if it returns 0.
extern "system" fn on_console_event(event: u32) -> i32 {
    let is_key = [CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event);
    if is_key {
        raise(&STOP);
    }
    is_key.into()
}

/// A second before it kills us, a startd that shuts down has `condor_softkill` post `WM_CLOSE` to a
/// window of ours. Without one, the last ads could not be sent, nor the state saved.
fn await_softkill() {
    let (class, mut message, none) = (wide("STATIC"), MSG::default(), null_mut());
    // SAFETY: the class is one of the system's, and its name ends in a NUL. The other pointers are
    // optional, and `message` outlives the calls. The window is never shown.
    unsafe {
        let window =
            CreateWindowExW(0, class.as_ptr(), null(), 0, 0, 0, 0, 0, none, none, none, null());
        while !window.is_null() && GetMessageW(&mut message, none, 0, 0) > 0 {
            if message.message == WM_CLOSE {
                raise(&STOP);
            }
        }
    }
}

pub struct Signals(());

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // SAFETY: the handler has the right signature, and may run on any thread at any time.
        check(unsafe { SetConsoleCtrlHandler(Some(on_console_event), 1) })?;
        if Startd::find(None).is_some() {
            std::thread::Builder::new().spawn(await_softkill)?;
        }
        Ok(Self(()))
    }

    pub fn wake_in(&self, set: &mut WaitSet) {
        set.add(|| STOP.load(SeqCst) || CHANGE.load(SeqCst));
    }

    pub fn pending(&mut self) -> impl Iterator<Item = Signal> + use<> {
        let all = [(&STOP, Signal::Stop { sender: 0 }), (&CHANGE, Signal::Change)];
        all.into_iter().filter_map(|(raised, signal)| raised.swap(false, SeqCst).then_some(signal))
    }
}
