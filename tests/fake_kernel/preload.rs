//! The functions of glibc by which NVML reaches the kernel, under the names that it uses.
//!
//! An open node is an eventfd, so that it can be polled, counted and leaked like the real one.

use crate::abi::{Params, zeroed};
use crate::directive::SECOND;
use crate::files::{self, EPERM, Node};
use crate::interpose::{__errno_location, interpose};
use crate::{events, ioctl, kernel, mappings};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

type Path = *const c_char;
type Out = *mut c_void;

const EINVAL: c_int = 22;
const EMFILE: c_int = 24;
const MAP_FAILED: Out = std::ptr::without_provenance_mut(usize::MAX);

/// What each descriptor is: a card's number, or one of the two values below. It needs no lock, so
/// that a child of `fork` can close descriptors.
static NODES: [AtomicU16; 4096] = [const { AtomicU16::new(NO_NODE) }; 4096];
const NO_NODE: u16 = u16::MAX;
const OTHER_NODE: u16 = u16::MAX - 1;
/// Until it is set, `munmap` takes no lock.
static HAS_MAPPED: AtomicBool = AtomicBool::new(false);

/// That of x86-64.
#[repr(C)]
struct Stat {
    device: u64,
    inode: u64,
    links: u64,
    mode: u32,
    owner_and_group: [u32; 2],
    node_number: u64,
    sizes_and_times: [u64; 12],
}

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: [u16; 2],
}

/// A `timespec` or a `timeval`.
#[repr(C)]
struct Time {
    seconds: i64,
    fraction: i64,
}

unsafe extern "C" {
    safe fn eventfd(count: u32, flags: c_int) -> c_int;
    safe fn eventfd_read(fd: c_int, count: &mut u64) -> c_int;
    safe fn eventfd_write(fd: c_int, count: u64) -> c_int;
    fn stat(path: Path, out: *mut Stat) -> c_int;
    fn mknod(path: Path, mode: u32, number: u64) -> c_int;
    fn fmemopen(buffer: Out, size: usize, mode: Path) -> Out;
    fn fwrite(bytes: *const u8, size: usize, count: usize, file: Out) -> usize;
    fn rewind(file: Out);
}

interpose! { next;
    // The last argument of these and of `ioctl` is variadic in C, which is passed the same way.
    fn [open open64] (path: Path, flags: c_int, mode: u32) -> c_int, or -1, {
        ours(path).map_or_else(|| Ok(next(path, flags, mode)), |path| open_node(path, flags))
    }

    fn [close] (fd: c_int) -> c_int, or -1, {
        NODES.get(fd as usize).inspect(|node| node.store(NO_NODE, Relaxed));
        Ok(next(fd))
    }

    fn [fopen] (path: Path, mode: Path) -> Out, or null_mut(), {
        let Some(text) = as_str(path).and_then(files::text) else { return Ok(next(path, mode)) };
        let file = fmemopen(null_mut(), text.len() + 1, c"w+".as_ptr());
        if !file.is_null() {
            fwrite(text.as_ptr(), 1, text.len(), file);
            rewind(file);
        }
        Ok(file)
    }

    fn [access] (path: Path, mode: c_int) -> c_int, or -1, {
        match ours(path) {
            Some(path) => Node::at(path).map(|_| 0),
            None if as_str(path).and_then(files::text).is_some() => Ok(0),
            None => Ok(next(path, mode)),
        }
    }

    fn [mkdir] (path: Path, mode: u32) -> c_int, or -1, {
        ours(path).map_or_else(|| Ok(next(path, mode)), |_| Err(EPERM))
    }

    fn [symlink] (target: Path, path: Path) -> c_int, or -1, {
        ours(path).map_or_else(|| Ok(next(target, path)), |_| Err(EPERM))
    }

    fn [ioctl] (fd: c_int, request: u64, argument: u64) -> c_int, or -1, {
        let Some(node) = node(fd) else { return Ok(next(fd, request, argument)) };
        // A request holds its number in the lowest byte, and its parameters' size in bits 16 to 29.
        let (number, size) = (request as u8, request as usize >> 16 & 0x3fff);
        let (card, params) = (u8::try_from(node).ok(), Params::new(argument, size));
        let result = kernel::with(|kernel| ioctl::call(kernel, fd, card, number.into(), params));
        result.map(|()| 0).or(Err(EINVAL))
    }

    fn [mmap mmap64] (
        at: Out, size: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64
    ) -> Out, or MAP_FAILED, {
        const READ_WRITE: c_int = 0x03;
        const FIXED: c_int = 0x10;
        const PRIVATE_ANONYMOUS: c_int = 0x22;
        if node(fd).is_none() {
            return Ok(next(at, size, protection, flags, fd, offset));
        }
        let memory = next(at, size, READ_WRITE, flags & FIXED | PRIVATE_ANONYMOUS, -1, 0);
        if memory != MAP_FAILED {
            HAS_MAPPED.store(true, Relaxed);
            // It is writable, and `munmap` below removes it.
            kernel::with(|kernel| mappings::add(kernel, memory.expose_provenance() as u64, size));
        }
        Ok(memory)
    }

    fn [munmap] (at: Out, size: usize) -> c_int, or -1, {
        if HAS_MAPPED.load(Relaxed) && !kernel::is_inside() {
            kernel::with(|kernel| mappings::remove(kernel, at.addr() as u64, size));
        }
        Ok(next(at, size))
    }

    // An Xid that comes during the wait is seen by the next one.
    fn [poll] (fds: *mut PollFd, count: usize, timeout: c_int) -> c_int, or -1, {
        for fd in (0..count).map(|index| (*fds.add(index)).fd).filter(|&fd| node(fd).is_some()) {
            eventfd_read(fd, &mut 0);
            if kernel::with(|kernel| events::is_waiting(kernel, fd)) {
                eventfd_write(fd, 1);
            }
        }
        Ok(next(fds, count, timeout))
    }

    fn [clock_gettime] (clock: c_int, time: *mut Time) -> c_int, or -1, {
        const REALTIME: c_int = 0;
        let result = next(clock, time);
        if result == 0 && clock == REALTIME {
            (*time).step(1000);
        }
        Ok(result)
    }

    fn [gettimeofday] (time: *mut Time, zone: Out) -> c_int, or -1, {
        let result = next(time, zone);
        if result == 0 && !time.is_null() {
            (*time).step(1);
        }
        Ok(result)
    }
}

// Old programs call these three for `stat` and `mknod`. `dlsym` no longer finds glibc's.

#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat(_version: c_int, path: Path, out: *mut Stat) -> c_int {
    const CHARACTER_DEVICE: u32 = 0o020_000;
    // SAFETY: the caller gives a C string, and room for the answer.
    unsafe {
        match ours(path).map(Node::at) {
            None => return stat(path, out),
            Some(Err(error)) => return fail(error),
            Some(Ok(node)) => out.write(Stat {
                device: 0,
                inode: node.number(),
                links: 1,
                mode: CHARACTER_DEVICE | node.mode(),
                owner_and_group: [0; 2],
                node_number: node.number(),
                sizes_and_times: zeroed(),
            }),
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat64(version: c_int, path: Path, out: *mut Stat) -> c_int {
    // SAFETY: the two have the same contract, and on 64 bits the same layout.
    unsafe { __xstat(version, path, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __xmknod(_version: c_int, path: Path, mode: u32, number: &u64) -> c_int {
    // SAFETY: the caller gives a C string.
    unsafe { ours(path).map_or_else(|| mknod(path, mode, *number), |_| fail(EPERM)) }
}

fn fail(error: c_int) -> c_int {
    // SAFETY: glibc gives the address of this thread's `errno`.
    unsafe { *__errno_location() = error };
    -1
}

/// # Safety
/// `path` is null, or a C string that lasts for `'a`.
unsafe fn as_str<'a>(path: Path) -> Option<&'a str> {
    // SAFETY: it is not null, so it is a C string.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?.to_str().ok()
}

/// The path, if it is among the driver's nodes.
///
/// # Safety
/// As for [`as_str`].
unsafe fn ours<'a>(path: Path) -> Option<&'a str> {
    // SAFETY: the caller's promise is the same.
    unsafe { as_str(path) }.filter(|path| files::is_ours(path))
}

fn node(fd: c_int) -> Option<u16> {
    Some(NODES.get(fd as usize)?.load(Relaxed)).filter(|&node| node != NO_NODE)
}

fn open_node(path: &str, flags: c_int) -> Result<c_int, c_int> {
    const NONBLOCK: c_int = 0o4000;
    const CLOEXEC: c_int = 0o2_000_000;
    let node = Node::at(path)?;
    node.check_access()?;
    let fd = eventfd(0, NONBLOCK | flags & CLOEXEC);
    let value = if let Node::Card(n) = node { n.into() } else { OTHER_NODE };
    NODES.get(fd as usize).ok_or(EMFILE)?.store(value, Relaxed);
    Ok(fd)
}

impl Time {
    /// Adds the steps of the host's clock.
    fn step(&mut self, parts_in_a_microsecond: i64) {
        let fraction = self.fraction + kernel::clock_step() * parts_in_a_microsecond;
        self.seconds += fraction.div_euclid(SECOND * parts_in_a_microsecond);
        self.fraction = fraction.rem_euclid(SECOND * parts_in_a_microsecond);
    }
}
