//! A scripted stand-in for NVIDIA's NVML and CUDA driver libraries. See README.md.

// `--cfg 'build="r450"'` and the like come from tests/support/fake.rs, not from Cargo.
#![allow(unexpected_cfgs)]
#![allow(non_snake_case)]
// On Windows clippy asks for a `const` that is there already.
#![cfg_attr(windows, allow(clippy::missing_const_for_thread_local))]

/// Exports C functions that are counted, obey faults and return their body's error code.
///
/// `$enter` wraps each body. It receives the first argument, which tells it the GPU concerned.
macro_rules! export {
    ($enter:path; $(
        $(#[$attr:meta])*
        fn $name:ident($context:ident: _ $(, $arg:ident: $type:ty)* $(,)?) $body:block
    )*) => {$(
        $(#[$attr])*
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> u32 {
            let function = const { crate::functions::id(stringify!($name)) };
            crate::abi::code($enter(function, export!(@first $($arg)*), |$context| $body))
        }
    )*};
    (@first) => { () };
    (@first $first:ident $($rest:ident)*) => { $first };
}

mod abi;
#[cfg(not(build = "bare"))]
mod accounting;
mod activity;
#[cfg(not(build = "bare"))]
mod clock;
mod counters;
mod cuda;
#[cfg(not(build = "bare"))]
mod device;
mod directive;
mod driver;
#[cfg(not(build = "bare"))]
mod events;
mod functions;
#[cfg(not(any(build = "bare", build = "r450")))]
mod gpm;
mod instances;
mod keys;
mod nvml;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(not(build = "bare"))]
mod processes;
#[cfg(not(build = "bare"))]
mod samples;
mod script;
mod work;
mod world;
