//! Worker processes, and the channel between one and the monitor.

use super::children::{Inbox, spawn_apart};
use super::wait::WaitSet;
use super::{check, libraries, own, signals};
use crate::model::FOR_EVER;
use crate::os::Footprint;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::process::{Child, Command};
use std::ptr::{null, null_mut, without_provenance_mut};
use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle};
use windows_sys::Win32::System::Diagnostics::Debug::*;
use windows_sys::Win32::System::Pipes::CreatePipe;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessHandleCount};

/// It wakes the monitor. JSON takes it for a space, and no reply has one.
const CHANGE: u8 = b'\r';

/// Requests go to the worker's stdin. Its replies have a pipe that no driver can print to.
pub struct Channel {
    inbox: Inbox,
    outlet: File,
    /// Whether a read waits for something to come, as it does at the worker's end.
    blocks: bool,
}

impl Channel {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            inbox: self.inbox.clone(),
            outlet: self.outlet.try_clone()?,
            blocks: self.blocks,
        })
    }
}

impl Read for &Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.blocks {
            let mut set = WaitSet::default();
            self.inbox.wake_in(&mut set);
            set.wait(FOR_EVER);
        }
        (&self.inbox).read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outlet.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts a worker with what `complete` adds to its command. Returns the monitor's end of its
/// channel too, which never blocks.
pub fn spawn(complete: impl FnOnce(&mut Command)) -> io::Result<(Child, Channel)> {
    let (replies, to_replies) = io::pipe()?;
    let inbox = Inbox::watching(replies, |bytes| {
        if bytes.contains(&CHANGE) {
            signals::note_change();
        }
    })?;
    let mut command = Command::new(std::env::current_exe()?);
    let (requests, mut outlet) = roomy_pipe()?;
    complete(command.stdin(requests));
    let child = spawn_apart(&mut command)?;
    // The first thing that it reads is its handle for the replies.
    let (ours, process, mut theirs) =
        (to_replies.as_raw_handle(), child.as_raw_handle(), null_mut());
    // SAFETY: the handles are open, and `theirs` outlives the call. The copy is the worker's to close.
    check(unsafe {
        DuplicateHandle(
            GetCurrentProcess(),
            ours,
            process,
            &mut theirs,
            0,
            0,
            DUPLICATE_SAME_ACCESS,
        )
    })?;
    outlet.write_all(&theirs.addr().to_le_bytes())?;
    Ok((child, Channel { inbox, outlet, blocks: false }))
}

/// A worker is sent at most two requests ahead, so a write to this pipe never blocks.
fn roomy_pipe() -> io::Result<(File, File)> {
    let (mut reader, mut writer) = (null_mut(), null_mut());
    // SAFETY: both outlive the call, which makes the two handles for us.
    unsafe {
        check(CreatePipe(&mut reader, &mut writer, null(), 64 << 10))?;
        Ok((own(reader)?.into(), own(writer)?.into()))
    }
}

/// Called first in the new process. Returns its end of the channel.
pub fn enter() -> io::Result<Channel> {
    libraries::restrict_search()?;
    // A library that is missing or crashes must show no dialog, and leave no dump on every try.
    // SAFETY: it takes plain flags.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX)
    };
    let (mut requests, mut handle) =
        (File::from(io::stdin().as_handle().try_clone_to_owned()?), [0; 8]);
    requests.read_exact(&mut handle)?;
    // SAFETY: `spawn` has made this handle in our process, for this call alone.
    let outlet = unsafe { own(without_provenance_mut(usize::from_le_bytes(handle))) }?.into();
    Ok(Channel { inbox: Inbox::watching(requests, |_| {})?, outlet, blocks: true })
}

/// Why the system has refused a process, a thread or a handle.
pub fn explain(error: &io::Error) -> String {
    error.to_string()
}

/// Windows sets no limit on an account's handles.
pub fn out_of_descriptors(_count: usize) -> Option<String> {
    None
}

/// Nor on its threads.
pub fn out_of_processes() -> Option<String> {
    None
}

pub fn wake_on_message<'a>(channel: &'a Channel, set: &mut WaitSet<'a>) {
    channel.inbox.wake_in(set);
}

/// Wakes a monitor that is leaving our replies unread until its next poll.
pub fn signal_change(channel: &Channel) {
    let _ = (&channel.outlet).write_all(&[CHANGE]);
}

impl Footprint {
    pub fn measure() -> Self {
        let (mut memory, mut handles) = (PROCESS_MEMORY_COUNTERS::default(), 0);
        // SAFETY: both outlive the calls, and the size is that of `memory`.
        unsafe {
            K32GetProcessMemoryInfo(GetCurrentProcess(), &mut memory, size_of_val(&memory) as u32);
            GetProcessHandleCount(GetCurrentProcess(), &mut handles);
        }
        Self { bytes: memory.WorkingSetSize as u64, descriptors: handles as usize }
    }
}
