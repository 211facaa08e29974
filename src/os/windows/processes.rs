//! Looks at processes, and changes none.

use super::programs::{program_name, split_arguments};
use super::{check, clock, own, text_in, wide};
use crate::model::one_line;
use crate::os::process::Stat;
use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{FILETIME, GetLastError, STILL_ACTIVE};
use windows_sys::Win32::Security::*;
use windows_sys::Win32::System::Diagnostics::{Debug::ReadProcessMemory, ToolHelp::*};
use windows_sys::Win32::System::RemoteDesktop::ProcessIdToSessionId;
use windows_sys::Win32::System::Threading::*;

/// The bytes of a SID. Its name is never asked for, as that can go to a domain controller.
pub type Account = Vec<u8>;

pub struct Processes {
    sees_all: bool,
}

impl Processes {
    pub fn system() -> Self {
        static SEES_ALL: LazyLock<bool> = LazyLock::new(|| switch_on_debug_privilege().is_ok());
        Self { sees_all: *SEES_ALL }
    }

    /// `None` for a process that is hidden or has ended.
    pub fn stat(&self, pid: u32) -> Option<Stat> {
        let process = Process::open(pid, 0).ok().filter(Process::is_running)?;
        let (stamp, mut session) = (process.stamp()?, u32::MAX);
        // SAFETY: `session` outlives the call.
        unsafe { ProcessIdToSessionId(pid, &mut session) };
        // The kernel's own processes have no file.
        let program = process.program().unwrap_or_else(|| "system".into());
        Some(Stat {
            pid,
            name: one_line(&program_name(&program.to_string_lossy())),
            parent: process.basics()?.InheritedFromUniqueProcessId as u32,
            session,
            started: clock::start_of(pid, stamp),
            stamp,
        })
    }

    /// Whether there is such a process, even if it is hidden.
    pub fn exists(&self, pid: u32) -> bool {
        self.stat(pid).is_some() || self.refuses(pid)
    }

    /// Whether other accounts' processes are hidden from us.
    pub fn is_blind(&self) -> bool {
        !self.sees_all
    }

    /// Whether this one process keeps us from looking at it.
    pub fn refuses(&self, pid: u32) -> bool {
        Process::open(pid, 0).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    }

    /// Windows has one set of pids, in its containers too.
    pub fn has_host_pids(&self) -> bool {
        true
    }

    pub fn user(&self, pid: u32) -> Option<Account> {
        let token = Process::open(pid, 0).ok()?.token(TOKEN_QUERY).ok()?;
        let (mut buffer, mut size) = ([0_u64; 16], 0);
        let (room, answer) = (size_of_val(&buffer) as u32, buffer.as_mut_ptr());
        // SAFETY: the buffer is aligned and has this much room. On success it holds a `TOKEN_USER`,
        // which points to a whole SID further on in it.
        unsafe {
            check(GetTokenInformation(
                token.as_raw_handle(),
                TokenUser,
                answer.cast(),
                room,
                &mut size,
            ))
            .ok()?;
            let sid = (*answer.cast::<TOKEN_USER>()).User.Sid;
            Some(std::slice::from_raw_parts(sid.cast(), GetLengthSid(sid) as usize).to_vec())
        }
    }

    /// Whether it runs as Local System or as we do, so that its name is no user's choice.
    pub fn is_daemon(&self, pid: u32) -> bool {
        const LOCAL_SYSTEM: [u8; 12] = [1, 1, 0, 0, 0, 0, 0, 5, 18, 0, 0, 0];
        self.user(pid)
            .is_some_and(|it| it == LOCAL_SYSTEM || Some(it) == self.user(std::process::id()))
    }

    /// Windows has no forks.
    pub fn is_copy_of_parent(&self, _pid: u32) -> bool {
        false
    }

    pub fn arguments(&self, pid: u32) -> Vec<String> {
        let process = Process::open(pid, PROCESS_VM_READ).ok();
        process.and_then(|it| it.command_line()).map_or(Vec::new(), |line| split_arguments(&line))
    }

    pub fn program(&self, pid: u32) -> Option<PathBuf> {
        Process::open(pid, 0).ok()?.program()
    }

    /// These include the orphans of earlier processes with this pid.
    pub fn child_pids(&self, pid: u32) -> Option<Vec<u32>> {
        Some(list()?.into_iter().filter(|(_, parent)| *parent == pid).map(|it| it.0).collect())
    }

    /// Without the helper that Windows starts for a process's console.
    pub fn children(&self, pid: u32) -> Option<Vec<Stat>> {
        let parent = self.stat(pid)?;
        let children = self.child_pids(pid)?.into_iter().filter_map(|child| self.stat(child));
        // A job can take the helper's name, but not the starter's account.
        let is_helper = |it: &Stat| it.name == "conhost" && self.user(it.pid) == self.user(pid);
        Some(children.filter(|it| it.is_child_of(&parent) && !is_helper(it)).collect())
    }

    pub fn all(&self) -> Vec<Stat> {
        list().into_iter().flatten().filter_map(|(pid, _)| self.stat(pid)).collect()
    }
}

/// Every pid, with its parent's.
fn list() -> Option<Vec<(u32, u32)>> {
    // SAFETY: it takes plain numbers, and the handle is new.
    let snapshot = unsafe { own(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0)) }.ok()?;
    let size = size_of::<PROCESSENTRY32W>() as u32;
    let (mut entry, mut all) = (PROCESSENTRY32W { dwSize: size, ..Default::default() }, Vec::new());
    // SAFETY: the handle is open, and `entry` says its own size.
    unsafe {
        check(Process32FirstW(snapshot.as_raw_handle(), &mut entry)).ok()?;
        all.push((entry.th32ProcessID, entry.th32ParentProcessID));
        while Process32NextW(snapshot.as_raw_handle(), &mut entry) != 0 {
            all.push((entry.th32ProcessID, entry.th32ParentProcessID));
        }
    }
    Some(all)
}

/// It lets us look at any process. Local System has it on, and an administrator has it but off.
fn switch_on_debug_privilege() -> io::Result<()> {
    let token = Process::open(std::process::id(), 0)?.token(TOKEN_ADJUST_PRIVILEGES)?;
    let mut wanted = TOKEN_PRIVILEGES { PrivilegeCount: 1, ..Default::default() };
    wanted.Privileges[0].Attributes = SE_PRIVILEGE_ENABLED;
    // SAFETY: the name ends in a NUL, the token is open, and `wanted` has the one entry that it counts.
    unsafe {
        check(LookupPrivilegeValueW(
            null(),
            wide("SeDebugPrivilege").as_ptr(),
            &mut wanted.Privileges[0].Luid,
        ))?;
        check(AdjustTokenPrivileges(token.as_raw_handle(), 0, &wanted, 0, null_mut(), null_mut()))?;
        // The call succeeds even for an account that lacks the privilege, and says so only here.
        check((GetLastError() == 0).into())
    }
}

/// While it is open, its pid cannot become another's.
struct Process(OwnedHandle);

impl Process {
    fn open(pid: u32, more_rights: u32) -> io::Result<Self> {
        // SAFETY: it takes plain numbers, and the handle is new.
        unsafe { own(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | more_rights, 0, pid)) }
            .map(Self)
    }

    /// One that has ended can be opened for as long as anybody has a handle to it.
    fn is_running(&self) -> bool {
        let mut code = 0;
        // SAFETY: the handle is open, and `code` outlives the call.
        unsafe { GetExitCodeProcess(self.0.as_raw_handle(), &mut code) };
        code == STILL_ACTIVE as u32
    }

    fn stamp(&self) -> Option<u64> {
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: the handle is open, and all four outlive the call.
        check(unsafe {
            GetProcessTimes(
                self.0.as_raw_handle(),
                &mut created,
                &mut ended,
                &mut kernel,
                &mut user,
            )
        })
        .ok()?;
        Some(u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime))
    }

    fn program(&self) -> Option<PathBuf> {
        // No path is longer.
        let mut path = vec![0; 1 << 15];
        let mut length = path.len() as u32;
        // SAFETY: the handle is open, and the length is the buffer's.
        check(unsafe {
            QueryFullProcessImageNameW(self.0.as_raw_handle(), 0, path.as_mut_ptr(), &mut length)
        })
        .ok()?;
        Some(text_in(&path).into())
    }

    fn token(&self, rights: u32) -> io::Result<OwnedHandle> {
        let mut token = null_mut();
        // SAFETY: the process's handle is open, and the token's is new.
        unsafe {
            check(OpenProcessToken(self.0.as_raw_handle(), rights, &mut token))
                .and_then(|()| own(token))
        }
    }

    fn basics(&self) -> Option<PROCESS_BASIC_INFORMATION> {
        let mut basics = PROCESS_BASIC_INFORMATION::default();
        let (size, answer) = (size_of_val(&basics) as u32, (&raw mut basics).cast());
        // SAFETY: the handle is open, and `basics` is of this class and size.
        let status = unsafe {
            NtQueryInformationProcess(
                self.0.as_raw_handle(),
                ProcessBasicInformation,
                answer,
                size,
                null_mut(),
            )
        };
        (status >= 0).then_some(basics)
    }

    fn command_line(&self) -> Option<String> {
        let (mut block, mut parameters) =
            ([PEB::default()], [RTL_USER_PROCESS_PARAMETERS::default()]);
        // SAFETY: these hold only numbers and raw pointers, and we follow none of those.
        unsafe {
            self.copy(self.basics()?.PebBaseAddress.cast(), &mut block)?;
            self.copy(block[0].ProcessParameters.cast(), &mut parameters)?;
            let line = parameters[0].CommandLine;
            let mut units = vec![0_u16; usize::from(line.Length) / 2];
            self.copy(line.Buffer.cast(), &mut units)?;
            Some(String::from_utf16_lossy(&units))
        }
    }

    /// Fills `buffer` from an address in that process.
    ///
    /// # Safety
    /// Any bytes must be a valid `T`.
    unsafe fn copy<T>(&self, address: *const c_void, buffer: &mut [T]) -> Option<()> {
        let (size, to) = (size_of_val(buffer), buffer.as_mut_ptr().cast());
        // SAFETY: the handle is open, the size is the buffer's, and Windows checks the address.
        check(unsafe { ReadProcessMemory(self.0.as_raw_handle(), address, to, size, null_mut()) })
            .ok()
    }
}
