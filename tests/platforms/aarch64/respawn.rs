//! Preloaded into the Arm monitor, so that it can start its workers from `/proc/self/exe`. Without
//! binfmt_misc the host cannot run that file, so this puts the emulator in `$QEMU` before it.

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::{env, ptr};

type Opaque = *mut c_void;
type Words = *const *const c_char;
type Spawn = unsafe extern "C" fn(Opaque, *const c_char, Opaque, Opaque, Words, Words) -> c_int;

const RTLD_NEXT: Opaque = usize::MAX as Opaque;

unsafe extern "C" {
    fn dlsym(handle: Opaque, name: *const c_char) -> Opaque;
}

/// # Safety
/// As for glibc's function, and `argv` is not empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_spawnp(
    pid: Opaque,
    file: *const c_char,
    actions: Opaque,
    attributes: Opaque,
    argv: Words,
    envp: Words,
) -> c_int {
    let c_string = |text: OsString| CString::new(text.into_vec()).unwrap();
    // SAFETY: glibc has this function with this type. The caller gives C strings and lists that end
    // with a null, as `words` does, whose strings outlive the call.
    unsafe {
        let spawn: Spawn = std::mem::transmute(dlsym(RTLD_NEXT, c"posix_spawnp".as_ptr()));
        if CStr::from_ptr(file) != c"/proc/self/exe" {
            return spawn(pid, file, actions, attributes, argv, envp);
        }
        let qemu = c_string(env::var_os("QEMU").unwrap());
        let program = c_string(env::current_exe().unwrap().into());
        let mut words = vec![qemu.as_ptr(), c"-0".as_ptr(), *argv, program.as_ptr()];
        words.extend((1..).map(|n| *argv.add(n)).take_while(|word| !word.is_null()));
        words.push(ptr::null());
        spawn(pid, qemu.as_ptr(), actions, attributes, words.as_ptr(), envp)
    }
}
