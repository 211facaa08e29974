//! A cron job, started as HTCondor does it: its name for a first argument, no stdin, and byte pipes
//! of 64 KiB. Rust's `Command` can do none of these.

use std::ffi::c_char;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::ptr::null_mut;
use std::thread;

/// `STARTUPINFOW`.
#[repr(C)]
struct Startup {
    size: u32,
    texts: [usize; 3],
    window: [u32; 7],
    flags: u32,
    unused: [usize; 2],
    stdio: [RawHandle; 3],
}

/// `PROCESS_INFORMATION`.
#[repr(C)]
struct Started {
    handles: [RawHandle; 2],
    ids: [u32; 2],
}

#[link(name = "kernel32")]
unsafe extern "system" {
    fn CreatePipe(read: &mut RawHandle, write: &mut RawHandle, security: usize, size: u32) -> i32;
    fn CreateProcessW(
        program: *const u16,
        command_line: *mut u16,
        process_security: usize,
        thread_security: usize,
        inherits: i32,
        flags: u32,
        environment: usize,
        folder: *const u16,
        startup: &Startup,
        started: &mut Started,
    ) -> i32;
    fn PeekNamedPipe(
        pipe: RawHandle,
        buffer: usize,
        size: u32,
        read: usize,
        waiting: &mut u32,
        left: usize,
    ) -> i32;
    fn GlobalAddAtomW(text: *const u16) -> u16;
    fn GetModuleHandleW(name: *const u16) -> RawHandle;
    fn GetProcAddress(module: RawHandle, name: *const c_char) -> usize;
    fn CreateRemoteThread(
        process: RawHandle,
        security: usize,
        stack: usize,
        function: usize,
        argument: usize,
        flags: u32,
        id: usize,
    ) -> RawHandle;
    // These check their handles, and take nothing else but numbers and references.
    safe fn SetHandleInformation(handle: RawHandle, mask: u32, flags: u32) -> i32;
    safe fn TerminateProcess(process: RawHandle, code: u32) -> i32;
    safe fn WaitForSingleObject(handle: RawHandle, milliseconds: u32) -> u32;
    safe fn GetExitCodeProcess(process: RawHandle, code: &mut u32) -> i32;
}

#[link(name = "user32")]
unsafe extern "system" {
    safe fn GetDesktopWindow() -> usize;
    fn SetPropW(window: usize, name: *const u16, value: usize) -> i32;
    fn FindWindowExW(parent: usize, after: usize, class: usize, title: usize) -> usize;
    safe fn GetWindowThreadProcessId(window: usize, pid: &mut u32) -> u32;
    fn PostMessageW(window: usize, message: u32, first: usize, second: usize) -> i32;
}

#[track_caller]
fn check(succeeded: i32) {
    assert!(succeeded != 0, "{}", io::Error::last_os_error());
}

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

/// Our end, and the one that a child inherits.
fn pipe() -> (File, OwnedHandle) {
    const INHERIT: u32 = 1;
    let (mut read, mut write) = (null_mut(), null_mut());
    // SAFETY: the security may be null, and after a success both handles are ours alone.
    unsafe {
        check(CreatePipe(&mut read, &mut write, 0, 64 << 10));
        check(SetHandleInformation(write, INHERIT, INHERIT));
        (File::from_raw_handle(read), OwnedHandle::from_raw_handle(write))
    }
}

/// Copies a line at a time, so that the lines of two jobs do not mix. A torn one is passed on too.
fn relay(pipe: File, mut out: impl Write + Send + 'static) {
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).unwrap() > 0 {
            out.write_all(&line).and_then(|()| out.flush()).unwrap();
            line.clear();
        }
    });
}

/// Wine makes no window until the desktop names a display, as its explorer.exe would have it do.
/// This one is in the prefix's registry.
pub fn prepare_desktop() {
    let [name, display] =
        ["__wine_display_device_guid", "00000000-0000-0000-0000-000000000000"].map(wide);
    // SAFETY: both texts end with a NUL, and outlive the calls.
    check(unsafe {
        SetPropW(GetDesktopWindow(), name.as_ptr(), GlobalAddAtomW(display.as_ptr()).into())
    });
}

pub struct CronJob {
    pub pid: u32,
    process: OwnedHandle,
    stdout: Option<File>,
}

impl CronJob {
    pub fn start(program: &str, command_line: &str) -> Self {
        const USE_STD_HANDLES: u32 = 0x100;
        let [(stdout, its_stdout), (stderr, its_stderr)] = [pipe(), pipe()];
        let startup = Startup {
            size: size_of::<Startup>() as u32,
            texts: [0; 3],
            window: [0; 7],
            flags: USE_STD_HANDLES,
            unused: [0; 2],
            stdio: [null_mut(), its_stdout.as_raw_handle(), its_stderr.as_raw_handle()],
        };
        let mut started = Started { handles: [null_mut(); 2], ids: [0; 2] };
        let (program, mut line, folder) =
            (wide(program), wide(command_line), wide(r"C:\condor\log"));
        // SAFETY: on Windows the environment may be changed at any time. The texts end with a NUL
        // and outlive the call, and after a success both handles are ours alone.
        let [process, _thread] = unsafe {
            std::env::set_var("CONDOR_INHERIT", format!("{} <stand-in>", std::process::id()));
            check(CreateProcessW(
                program.as_ptr(),
                line.as_mut_ptr(),
                0,
                0,
                1,
                0,
                0,
                folder.as_ptr(),
                &startup,
                &mut started,
            ));
            started.handles.map(|handle| OwnedHandle::from_raw_handle(handle))
        };
        relay(stderr, io::stderr());
        Self { pid: started.ids[0], process, stdout: Some(stdout) }
    }

    /// Does what a console of Windows does for that key. Those of Wine 8 pass on only Ctrl-C.
    fn press_ctrl_break(&self) {
        const CTRL_BREAK: usize = 1;
        let process = self.process.as_raw_handle();
        // SAFETY: both names end with a NUL. Every process has that library at the same address,
        // and the function is made to be a thread's start, with the event for its argument.
        let thread = unsafe {
            let library = GetModuleHandleW(wide("kernelbase.dll").as_ptr());
            let function = GetProcAddress(library, c"CtrlRoutine".as_ptr());
            check((function != 0).into());
            CreateRemoteThread(process, 0, 0, function, CTRL_BREAK, 0, 0)
        };
        check((!thread.is_null()).into());
    }

    /// The first of its top-level windows.
    fn window(&self) -> Option<usize> {
        // SAFETY: the texts may be null, and Windows checks the windows.
        let next = |&after: &usize| Some(unsafe { FindWindowExW(0, after, 0, 0) });
        let windows = std::iter::successors(next(&0), next);
        windows.take_while(|&window| window != 0).find(|&window| {
            let mut pid = 0;
            GetWindowThreadProcessId(window, &mut pid);
            pid == self.pid
        })
    }

    /// The commands are listed in process.rs.
    pub fn obey(&mut self, verb: &str, bytes: impl Fn() -> u32) -> u32 {
        const WM_CLOSE: u32 = 0x10;
        let (process, mut reply) = (self.process.as_raw_handle(), 0);
        match verb {
            "follow" => relay(self.stdout.take().unwrap(), io::stdout()),
            "read" => {
                let mut part = vec![0; bytes() as usize];
                self.stdout.as_ref().unwrap().read_exact(&mut part).unwrap();
                io::stdout().write_all(&part).and_then(|()| io::stdout().flush()).unwrap();
            }
            "waiting" => {
                let pipe = self.stdout.as_ref().unwrap().as_raw_handle();
                // SAFETY: the pipe is open, and the buffer and the other counts may be null.
                check(unsafe { PeekNamedPipe(pipe, 0, 0, 0, &mut reply, 0) });
            }
            "close" => self.stdout = None,
            "kill" => check(TerminateProcess(process, 0)),
            "break" => self.press_ctrl_break(),
            "window" => reply = self.window().unwrap_or(0) as u32,
            // SAFETY: this message has no parameters.
            "softkill" => check(unsafe { PostMessageW(self.window().unwrap(), WM_CLOSE, 0, 0) }),
            "wait" => {
                WaitForSingleObject(process, u32::MAX);
                check(GetExitCodeProcess(process, &mut reply));
            }
            _ => panic!("unknown command {verb}"),
        }
        reply
    }
}
