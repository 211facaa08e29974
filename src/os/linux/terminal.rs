//! The terminal on which a person watches the table.

use super::wait::WaitSet;
use crate::os::Window;
use rustix::event::PollFlags;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use std::cell::OnceCell;

pub fn can_redraw() -> bool {
    std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// `None` unless stdout is a terminal. One that does not tell its size is 80 wide, and endless.
pub fn window() -> Option<Window> {
    let size = termios::tcgetwinsize(stdout()).ok()?;
    let or = |told: u16, otherwise| if told > 0 { told.into() } else { otherwise };
    Some(Window { rows: or(size.ws_row, usize::MAX), columns: or(size.ws_col, 80) })
}

/// Single keys from the terminal, which gets its settings back when this is dropped.
#[derive(Default)]
pub struct Keys {
    /// As they were when we first had the terminal's foreground. Empty if stdin is no terminal.
    settings: OnceCell<Option<Termios>>,
}

/// A background job that touched its terminal would be stopped.
fn is_in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

impl Keys {
    /// `None` while the keys are not ours.
    fn settings(&self) -> Option<&Termios> {
        let first = || termios::tcgetattr(stdin()).ok();
        (!is_in_background()).then(|| self.settings.get_or_init(first))?.as_ref()
    }

    pub fn wake_in(&self, set: &mut WaitSet) {
        // A shell puts its own settings back when it suspends us, so ours are made each time.
        let Some(mut raw) = self.settings().cloned() else { return };
        raw.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        raw.special_codes[SpecialCodeIndex::VMIN] = 1;
        if termios::tcsetattr(stdin(), OptionalActions::Now, &raw).is_ok() {
            set.add(stdin(), PollFlags::IN);
        }
    }

    /// What has been typed since the last time.
    pub fn typed(&self) -> Vec<u8> {
        let mut keys = [0; 64];
        let is_ready = self.settings().is_some()
            && rustix::io::ioctl_fionread(stdin()).is_ok_and(|count| count > 0);
        let count = is_ready.then(|| rustix::io::read(stdin(), &mut keys).ok()).flatten();
        keys[..count.unwrap_or(0)].to_vec()
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        if let Some(settings) = self.settings() {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, settings);
        }
    }
}
