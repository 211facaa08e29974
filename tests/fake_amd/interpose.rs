//! How a preloaded library takes the place of glibc's functions. tests/fake_kernel shares it.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    pub fn dlsym(handle: isize, name: *const c_char) -> *mut ();
    pub safe fn __errno_location() -> *mut c_int;
}

/// Exports each function. Its body has glibc's own as `$next`, and an `Err` becomes `errno`.
///
/// A body is unsafe throughout. It uses its arguments only as glibc's function would: it reads
/// paths as C strings, and writes to buffers within the sizes that the caller gave or C implies.
macro_rules! interpose {
    ($next:ident; $(
        fn [$($name:ident)+] $arguments:tt -> $result:ty, or $failure:expr, $body:block
    )*) => {$($(interpose!(@one $next $name $arguments $result, $failure, $body);)+)*};
    (@one $next:ident $name:ident ($($arg:ident: $type:ty),*) $result:ty, $failure:expr, $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
            use $crate::interpose::{__errno_location, dlsym};
            const RTLD_NEXT: isize = -1;
            static NEXT: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
            // SAFETY: the name ends with a NUL, glibc's function of that name has this signature,
            // and the caller keeps that function's contract, on which alone the body relies.
            unsafe {
                if NEXT.load(Relaxed).is_null() {
                    let name = concat!(stringify!($name), "\0");
                    NEXT.store(dlsym(RTLD_NEXT, name.as_ptr().cast()), Relaxed);
                }
                type Next = unsafe extern "C" fn($($type),*) -> $result;
                let $next = std::mem::transmute::<*mut (), Next>(NEXT.load(Relaxed));
                let body = || -> Result<$result, std::ffi::c_int> { $body };
                body().unwrap_or_else(|code| {
                    *__errno_location() = code;
                    $failure
                })
            }
        }
    };
}
pub(crate) use interpose;
