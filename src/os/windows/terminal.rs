//! The console on which a person watches the table.

use super::check;
use super::children::Inbox;
use super::wait::WaitSet;
use crate::os::Window;
use std::io::{self, Read};
use std::os::windows::io::AsRawHandle;
use windows_sys::Win32::System::Console::*;

/// Changes the mode of a console, and returns the one that it had.
fn change_mode(console: impl AsRawHandle, change: impl FnOnce(u32) -> u32) -> io::Result<u32> {
    let mut mode = 0;
    // SAFETY: `mode` outlives the call, and both fail for a handle that is no console's.
    unsafe {
        check(GetConsoleMode(console.as_raw_handle(), &mut mode))?;
        check(SetConsoleMode(console.as_raw_handle(), change(mode))).map(|()| mode)
    }
}

/// A console obeys escape codes only when it is asked to, and an old one never.
pub fn can_redraw() -> bool {
    change_mode(io::stdout(), |mode| mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING).is_ok()
}

/// `None` unless stdout is a console.
pub fn window() -> Option<Window> {
    let mut screen = CONSOLE_SCREEN_BUFFER_INFO::default();
    // SAFETY: `screen` outlives the call, which fails for a handle that is no console's.
    check(unsafe { GetConsoleScreenBufferInfo(io::stdout().as_raw_handle(), &mut screen) }).ok()?;
    let (shown, count) = (screen.srWindow, |from: i16, to: i16| usize::from(to.abs_diff(from)) + 1);
    Some(Window { rows: count(shown.Top, shown.Bottom), columns: count(shown.Left, shown.Right) })
}

/// Single keys from the console, which gets its mode back when this is dropped.
pub struct Keys {
    /// Both are `None` if stdin is no console.
    mode: Option<u32>,
    inbox: Option<Inbox>,
}

impl Default for Keys {
    fn default() -> Self {
        let mode =
            change_mode(io::stdin(), |mode| mode & !(ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT)).ok();
        Self { mode, inbox: mode.and_then(|_| Inbox::watching(io::stdin(), |_| {}).ok()) }
    }
}

impl Keys {
    pub fn wake_in(&self, set: &mut WaitSet) {
        let inbox = self.inbox.clone();
        set.add(move || inbox.as_ref().is_some_and(Inbox::has_bytes));
    }

    /// What has been typed since the last time.
    pub fn typed(&self) -> Vec<u8> {
        let mut keys = Vec::new();
        let _ = self.inbox.as_ref().map(|mut inbox| inbox.read_to_end(&mut keys));
        keys
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        let _ = self.mode.map(|before| change_mode(io::stdin(), |_| before));
    }
}
