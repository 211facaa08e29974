//! Stdout, written so that a stalled reader, a full disk or a kill neither stops us nor tears an ad.

use super::wait::{WaitSet, lock, wake};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;
use windows_sys::Win32::Foundation::ERROR_PIPE_NOT_CONNECTED;
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_DISK, FILE_TYPE_PIPE, GetFileType};

/// What an empty pipe of the usual size takes at once. Before HTCondor 25.7 a startd's is no larger.
pub const PIPE_BUF: usize = 4096;
/// How long we wait for the reader as we stop. The last ads need several reads, and a startd that is
/// too busy to read is too busy to kill us.
pub const LAST_FLUSH: Duration = Duration::from_secs(5);
/// A reader of stderr that has not taken a line by then has stalled.
const STDERR_PATIENCE: Duration = Duration::from_secs(1);

/// Writes to stderr, unless an earlier text is still waiting for its reader. Returns false then.
pub fn write_to_stderr(text: &str) -> bool {
    static IS_WRITING: AtomicBool = AtomicBool::new(false);
    if IS_WRITING.swap(true, SeqCst) {
        return false;
    }
    let (text, (done, wait)) = (text.to_owned(), mpsc::channel::<()>());
    let write = move || {
        let _ = io::stderr().write_all(text.as_bytes());
        IS_WRITING.store(false, SeqCst);
        drop(done);
    };
    match thread::Builder::new().spawn(write) {
        Ok(_) => drop(wait.recv_timeout(STDERR_PATIENCE)),
        Err(_) => IS_WRITING.store(false, SeqCst),
    }
    true
}

#[derive(Default)]
pub struct Outbox {
    /// Each is an ad, or a whole report in another format. They wait here until `flush`.
    queue: VecDeque<String>,
    shared: Arc<Mutex<Shared>>,
    /// Whether the last write failed.
    pub failing: bool,
}

/// What the writing thread works on.
#[derive(Default)]
struct Shared {
    /// Each leaves only once it has been written.
    queue: VecDeque<String>,
    has_thread: bool,
    error: Option<io::Error>,
    /// The most that can be in the pipe.
    unread: usize,
}

impl Outbox {
    pub fn push(&mut self, text: String) {
        self.queue.push_back(text);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && lock(&self.shared).queue.is_empty()
    }

    /// Wakes us when the thread is done. That stdout has closed shows only at the next write.
    pub fn wake_in(&self, set: &mut WaitSet) {
        if !self.is_empty() && !self.failing {
            let shared = self.shared.clone();
            set.add(move || !lock(&shared).has_thread);
        }
    }

    /// Has all written that stdout will take. The rest is kept, after an error too, which the next
    /// call returns. A stdout that is closed gives `BrokenPipe`.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut shared = lock(&self.shared);
        self.failing = shared.error.is_some() || (self.failing && !shared.queue.is_empty());
        shared.queue.append(&mut self.queue);
        if let Some(error) = shared.error.take() {
            return Err(error);
        }
        if !shared.has_thread && !shared.queue.is_empty() {
            let theirs = self.shared.clone();
            let started = thread::Builder::new().spawn(move || write_queue(&theirs));
            started.inspect_err(|_| self.failing = true)?;
            shared.has_thread = true;
        }
        Ok(())
    }
}

fn write_queue(shared: &Mutex<Shared>) {
    let mut state = lock(shared);
    while let (Some(text), None) = (state.queue.front().cloned(), &state.error) {
        let mut unread = state.unread;
        drop(state);
        let result = write_whole(&text, &mut unread);
        state = lock(shared);
        state.unread = unread;
        match result {
            Ok(()) => drop(state.queue.pop_front()),
            Err(error) => state.error = Some(error),
        }
    }
    state.has_thread = false;
    drop(state);
    wake();
}

/// The reader of a pipe gets part of a write that is waiting for room, and if we are killed it never
/// gets the rest. So a write begins only when it is sure to fit. The startd's pipe cannot be asked
/// how much room it has, but a flush returns once it has been read empty.
fn write_whole(text: &str, unread: &mut usize) -> io::Result<()> {
    let mut file = File::from(io::stdout().as_handle().try_clone_to_owned()?);
    // SAFETY: the handle is open.
    let kind = unsafe { GetFileType(file.as_raw_handle()) };
    if *unread + text.len() > PIPE_BUF {
        // If the pipe has closed, the write will say so.
        let _ = (kind == FILE_TYPE_PIPE).then(|| file.sync_all());
        *unread = 0;
    }
    *unread += text.len();
    let length = (kind == FILE_TYPE_DISK).then(|| Some(file.metadata().ok()?.len())).flatten();
    let result = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
    // A full disk must not keep the start of an ad.
    if let (Err(_), Some(length)) = (&result, length) {
        let _ = file.set_len(length).and_then(|()| file.seek(io::SeekFrom::End(0)));
    }
    match result {
        Err(error) if error.raw_os_error() == Some(ERROR_PIPE_NOT_CONNECTED as i32) => {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        result => result,
    }
}
