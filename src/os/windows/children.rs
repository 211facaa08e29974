//! A child with all that it starts, and a pipe from it that never blocks.

use super::wait::{WaitSet, lock, wake};
use super::{check, own};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null;
use std::sync::{Arc, Mutex, OnceLock};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, GetCurrentProcess};

/// A pipe that has this much unread is taken to have ended.
const MOST_UNREAD: usize = 32 << 20;

/// A job object. Windows kills its processes when we drop it or end, however we end.
pub struct Family(OwnedHandle);

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let family = Self::new()?;
        let child = spawn_apart(command)?;
        // This fails for a tool that has ended already.
        let _ = family.adopt(child.as_raw_handle());
        Ok((child, family))
    }

    fn new() -> io::Result<Self> {
        // SAFETY: both arguments are optional, and the handle is new.
        let job = unsafe { own(CreateJobObjectW(null(), null())) }?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // Without the second, a crash would wait for an answer to a dialog that nobody sees.
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the handle is open, and `limits` is of this class and size.
        check(unsafe {
            SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size)
        })?;
        Ok(Self(job))
    }

    fn adopt(&self, process: RawHandle) -> io::Result<()> {
        // SAFETY: our handle is open, and Windows checks the other.
        check(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process) })
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }
}

/// The child dies with us. It gets no Ctrl-C, and no copy of our stdout, which it would keep open if
/// it hung.
pub(super) fn spawn_apart(command: &mut Command) -> io::Result<Child> {
    // A new process is suspended until its parent lets it go, and would stay so for ever if we were
    // killed in between. So we join a family ourselves, and each child is born into it.
    static OURS: OnceLock<Family> = OnceLock::new();
    if OURS.get().is_none() {
        let family = Family::new()?;
        // SAFETY: it gives a constant.
        family.adopt(unsafe { GetCurrentProcess() })?;
        // To drop it would kill us. Only the main thread starts children, so it is the first.
        OURS.get_or_init(|| family);
    }
    for handle in [io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: it changes only a flag, and fails for a handle that is not open.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()
}

#[derive(Default)]
struct Received {
    bytes: VecDeque<u8>,
    has_ended: bool,
}

#[derive(Clone)]
pub struct Inbox(Arc<Mutex<Received>>);

impl Inbox {
    pub fn new(pipe: PipeReader) -> io::Result<Self> {
        Self::watching(pipe, |_| {})
    }

    /// `look` is shown each piece once that can be read from the inbox.
    pub(super) fn watching(
        mut source: impl Read + Send + 'static,
        look: fn(&[u8]),
    ) -> io::Result<Self> {
        let inbox = Self(Arc::default());
        let shared = inbox.0.clone();
        let fill = move || {
            let (mut buffer, mut has_ended) = ([0; 8192], false);
            while !has_ended {
                let count = source.read(&mut buffer).unwrap_or(0);
                let mut received = lock(&shared);
                received.bytes.extend(&buffer[..count]);
                has_ended = count == 0 || received.bytes.len() > MOST_UNREAD;
                received.has_ended = has_ended;
                drop(received);
                look(&buffer[..count]);
                wake();
            }
        };
        std::thread::Builder::new().spawn(fill).map(|_| inbox)
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        set.add(|| self.has_bytes() || lock(&self.0).has_ended);
    }

    pub(super) fn has_bytes(&self) -> bool {
        !lock(&self.0).bytes.is_empty()
    }
}

impl Read for &Inbox {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut received = lock(&self.0);
        match received.bytes.is_empty() && !received.has_ended {
            true => Err(ErrorKind::WouldBlock.into()),
            false => received.bytes.read(buffer),
        }
    }
}
