//! The functions of glibc that answer from the world for its paths, and pass on all others.
//!
//! An open file or folder is a memfd named after its path, so there is no table to keep in step
//! with `close`, `dup` and `fork`. The file is filled whenever it is read from its start.

use crate::directive::amd::{EACCES, EINVAL, Fault};
use crate::interpose::{__errno_location, interpose};
use crate::machine;
use crate::tree::{self, ENOTDIR, Kind};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::Seek;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Path = *const c_char;
type Out = *mut c_void;

const AT_FDCWD: c_int = -100;
const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
const O_ACCMODE: c_int = 3;

/// Until it is set, no descriptor is looked into.
static HAS_OPENED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn memfd_create(name: Path, flags: u32) -> c_int;
    fn dirfd(folder: Out) -> c_int;
    fn strdup(text: Path) -> *mut c_char;
    safe fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
}

interpose! { next;
    // The mode is variadic in C, which on Linux's x86-64 and AArch64 is passed the same way.
    fn [open open64] (path: Path, flags: c_int, mode: u32) -> c_int, or -1, {
        ours(AT_FDCWD, path).map_or_else(|| Ok(next(path, flags, mode)), |path| opened(&path, flags))
    }

    fn [openat openat64] (at: c_int, path: Path, flags: c_int, mode: u32) -> c_int, or -1, {
        ours(at, path).map_or_else(|| Ok(next(at, path, flags, mode)), |path| opened(&path, flags))
    }

    fn [read] (fd: c_int, buffer: Out, size: usize) -> isize, or -1, {
        fill(fd, None)?;
        Ok(next(fd, buffer, size))
    }

    fn [pread pread64] (fd: c_int, buffer: Out, size: usize, offset: i64) -> isize, or -1, {
        fill(fd, Some(offset as u64))?;
        Ok(next(fd, buffer, size, offset))
    }

    fn [stat stat64] (path: Path, out: Out) -> c_int, or -1, {
        Ok(next(stand_in(AT_FDCWD, path, 0)?, out))
    }

    fn [lstat lstat64] (path: Path, out: Out) -> c_int, or -1, {
        Ok(next(stand_in(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)?, out))
    }

    fn [fstatat fstatat64] (at: c_int, path: Path, out: Out, flags: c_int) -> c_int, or -1, {
        Ok(next(at, stand_in(at, path, flags)?, out, flags))
    }

    fn [statx] (at: c_int, path: Path, flags: c_int, mask: u32, out: Out) -> c_int, or -1, {
        Ok(next(at, stand_in(at, path, flags)?, flags, mask, out))
    }

    fn [access eaccess euidaccess] (path: Path, mode: c_int) -> c_int, or -1, {
        ours(AT_FDCWD, path).map_or_else(|| Ok(next(path, mode)), |path| allowed(&path, mode))
    }

    fn [faccessat] (at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int, or -1, {
        ours(at, path).map_or_else(|| Ok(next(at, path, mode, flags)), |path| allowed(&path, mode))
    }

    fn [readlink] (path: Path, out: *mut u8, size: usize) -> isize, or -1, {
        let Some(path) = ours(AT_FDCWD, path) else { return Ok(next(path, out, size)) };
        let machine = machine::lock();
        let (path, entry) = machine.world.tree().find(&path, false)?;
        let Kind::Link(target) = &entry.kind else { return Err(EINVAL) };
        let text = tree::relative(path, target);
        out.copy_from(text.as_ptr(), text.len().min(size));
        Ok(text.len().min(size) as isize)
    }

    fn [realpath] (path: Path, out: *mut c_char) -> *mut c_char, or null_mut(), {
        let Some(path) = ours(AT_FDCWD, path) else { return Ok(next(path, out)) };
        let real = CString::new(machine::lock().world.tree().find(&path, true)?.0).unwrap();
        if out.is_null() {
            return Ok(strdup(real.as_ptr()));
        }
        out.copy_from(real.as_ptr(), real.count_bytes() + 1);
        Ok(out)
    }

    fn [opendir] (path: Path) -> Out, or null_mut(), {
        let Some(path) = ours(AT_FDCWD, path) else { return Ok(next(path)) };
        Ok(Box::into_raw(Box::new(Folder::open(&path)?)).cast())
    }

    fn [readdir readdir64] (folder: Out) -> *const Dirent, or std::ptr::null(), {
        if path_of(dirfd(folder)).is_none() {
            return Ok(next(folder));
        }
        let folder = &mut *folder.cast::<Folder>();
        folder.next += 1;
        Ok(folder.entries.get(folder.next - 1).map_or(std::ptr::null(), std::ptr::from_ref))
    }

    fn [closedir] (folder: Out) -> c_int, or -1, {
        if folder.is_null() || path_of(dirfd(folder)).is_none() {
            return Ok(next(folder));
        }
        drop(Box::from_raw(folder.cast::<Folder>()));
        Ok(0)
    }
}

/// The whole path, if the world answers for it.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn ours(at: c_int, path: Path) -> Option<String> {
    // SAFETY: it is not null, so it is a C string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    match path.to_bytes() {
        [] => None,
        bytes @ [b'/', ..] => tree::covers(bytes).then(|| path.to_string_lossy().into()),
        _ => Some(format!("{}/{}", path_of(at)?, path.to_string_lossy())),
    }
}

/// A path of the host that is of the same kind, for `stat`.
///
/// # Safety
/// As for [`ours`].
unsafe fn stand_in(at: c_int, path: Path, flags: c_int) -> Result<Path, c_int> {
    // SAFETY: the caller's promise is the same.
    let Some(path) = (unsafe { ours(at, path) }) else { return Ok(path) };
    let follow = flags & AT_SYMLINK_NOFOLLOW == 0;
    Ok(match machine::lock().world.tree().find(&path, follow)?.1.kind {
        Kind::Folder => c"/proc".as_ptr(),
        Kind::Link(_) => c"/proc/self".as_ptr(),
        Kind::Device(_) => c"/dev/null".as_ptr(),
        _ => c"/proc/version".as_ptr(),
    })
}

/// The path that a descriptor stands for, if it is one of ours. Leaves `errno` alone.
fn path_of(fd: c_int) -> Option<String> {
    const F_GET_SEALS: c_int = 1034;
    if fd < 0 || !HAS_OPENED.load(Relaxed) {
        return None;
    }
    // SAFETY: glibc gives the address of this thread's `errno`.
    let errno = unsafe { *__errno_location() };
    let link = (fcntl(fd, F_GET_SEALS) == 0).then(|| fs::read_link(format!("/proc/self/fd/{fd}")));
    // SAFETY: as above.
    unsafe { *__errno_location() = errno };
    Some(link?.ok()?.to_str()?.strip_prefix("/memfd:fake:")?.strip_suffix(" (deleted)")?.into())
}

fn allowed(path: &str, mode: c_int) -> Result<c_int, c_int> {
    const W_OK: c_int = 2;
    let machine = machine::lock();
    let (path, entry) = machine.world.tree().find(path, true)?;
    match entry.kind {
        _ if mode == 0 => Ok(0),
        _ if machine.world.fault(entry.owner, path) == Some(&Fault::Error(EACCES)) => Err(EACCES),
        Kind::Device(error) => error.map_or(Ok(0), Err),
        _ if mode & W_OK != 0 => Err(EACCES),
        _ => Ok(0),
    }
}

fn opened(path: &str, flags: c_int) -> Result<c_int, c_int> {
    const CLOEXEC_AND_SEALABLE: u32 = 3;
    allowed(path, if flags & O_ACCMODE == 0 { 4 } else { 6 })?;
    let name = format!("fake:{}", machine::lock().world.tree().find(path, true)?.0);
    HAS_OPENED.store(true, Relaxed);
    // SAFETY: the name is a C string that outlives the call.
    match unsafe { memfd_create(CString::new(name).unwrap().as_ptr(), CLOEXEC_AND_SEALABLE) } {
        -1 => Err(code(std::io::Error::last_os_error())),
        fd => Ok(fd),
    }
}

fn code(error: std::io::Error) -> c_int {
    error.raw_os_error().unwrap_or(EINVAL)
}

/// Gives one of our files its content, if it is about to be read from the start.
fn fill(fd: c_int, offset: Option<u64>) -> Result<(), c_int> {
    let Some(path) = path_of(fd) else { return Ok(()) };
    // SAFETY: the descriptor is open, and is never closed from here.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    if offset.map_or_else(|| file.stream_position(), Ok).map_err(code)? == 0 {
        let bytes = machine::read(&path)?;
        file.set_len(0).and_then(|()| file.write_all_at(&bytes, 0)).map_err(code)?;
    }
    Ok(())
}

/// Begins with its descriptor, as glibc's `DIR` does, so that `dirfd` works on both.
#[repr(C)]
struct Folder {
    fd: OwnedFd,
    entries: Vec<Dirent>,
    next: usize,
}

#[repr(C)]
struct Dirent {
    inode: u64,
    offset: i64,
    length: u16,
    kind: u8,
    name: [u8; 256],
}

impl Folder {
    fn open(path: &str) -> Result<Self, c_int> {
        let machine = machine::lock();
        let (real, entry) = machine.world.tree().find(path, true)?;
        match (&entry.kind, machine.world.fault(entry.owner, real)) {
            (Kind::Folder, Some(&Fault::Error(code))) => return Err(code),
            (Kind::Folder, _) => {}
            _ => return Err(ENOTDIR),
        }
        let dots = [(".", &Kind::Folder), ("..", &Kind::Folder)];
        let listed = dots.into_iter().chain(machine.world.tree().list(real));
        let entries = listed.map(|(name, kind)| Dirent::new(name, kind)).collect();
        drop(machine);
        // SAFETY: the descriptor is new, and nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(opened(path, 0)?) };
        Ok(Self { fd, entries, next: 0 })
    }
}

impl Dirent {
    fn new(text: &str, kind: &Kind) -> Self {
        let mut name = [0; 256];
        name[..text.len()].copy_from_slice(text.as_bytes());
        let kind = match kind {
            Kind::Device(_) => 2,
            Kind::Folder => 4,
            Kind::Link(_) => 10,
            _ => 8,
        };
        Self { inode: 1, offset: 0, length: size_of::<Self>() as u16, kind, name }
    }
}
