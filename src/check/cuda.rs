//! A context on one GPU, with the kernel of `spin.ptx` in it.

use crate::backend::cuda_call::{self as call, check, cuda};
use crate::model::{Fault, FaultKind, Probe};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::time::Duration;

/// A `CUcontext`, `CUmodule`, `CUfunction` or `CUstream`.
type Handle = *mut c_void;

const PTX: &str = concat!(include_str!("spin.ptx"), "\0");
const ATTRIBUTE_COMPUTE_MODE: c_int = 20;
const COMPUTE_MODE_DEFAULT: c_int = 0;
const JIT_ERROR_LOG_BUFFER: c_int = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;

/// It lasts as long as the process, at whose end the driver frees all that it holds.
pub struct Context {
    library: Library,
    kernel: Handle,
    /// Whether the compute mode lets a second process onto the GPU.
    pub may_be_shared: bool,
}

impl Context {
    /// Makes it on CUDA's first device, but only if that has one of these ids.
    pub fn new(ids: &[&str]) -> Probe<Self> {
        let library = call::open(&crate::os::libraries::cuda())?;
        let (mut device, mut uuid, mut mode): (c_int, _, c_int) = (0, [0_u8; 16], -1);
        // SAFETY: the signatures are cuda.h's, a CUuuid is 16 bytes, and the outputs outlive the
        // calls.
        unsafe {
            cuda!(library, cuDeviceGet(&mut device => *mut c_int, 0 => c_int))?;
            cuda!(library, cuDeviceGetUuid(&mut uuid => *mut [u8; 16], device => c_int))?;
            cuda!(library, cuDeviceGetAttribute(
                &mut mode => *mut c_int, ATTRIBUTE_COMPUTE_MODE => c_int, device => c_int
            ))?;
        }
        let uuid = call::uuid_text(uuid);
        if !ids.iter().any(|id| id.ends_with(&uuid)) {
            return Err(Fault::new(FaultKind::Other, format!("CUDA offers another GPU, {uuid}")));
        }
        let mut context: Handle = null_mut();
        // SAFETY: the signatures are cuda.h's, and the context is never released.
        unsafe {
            cuda!(library, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => c_int))?;
            cuda!(library, cuCtxSetCurrent(context => Handle))?;
        }
        let kernel = compile(&library)?;
        Ok(Self { library, kernel, may_be_shared: mode == COMPUTE_MODE_DEFAULT })
    }

    pub fn free_mib(&self) -> Probe<u64> {
        let (mut free, mut total) = (0_usize, 0_usize);
        // SAFETY: the signature is cuda.h's, and both outputs outlive the call.
        unsafe {
            cuda!(self.library, cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize))
        }?;
        Ok(free as u64 >> 20)
    }

    pub fn allocate(&self, mib: u64) -> Probe<()> {
        let (mut address, bytes) = (0_u64, (mib << 20) as usize);
        // SAFETY: the signature is cuda.h's, where a CUdeviceptr has 64 bits, and `address`
        // outlives the call.
        unsafe { cuda!(self.library, cuMemAlloc_v2(&mut address => *mut u64, bytes => usize)) }
    }

    /// Runs the kernel in one thread, and waits for its end.
    pub fn spin(&self, length: Duration) -> Probe<()> {
        let mut nanoseconds = length.as_nanos() as u64;
        let mut parameters = [(&raw mut nanoseconds).cast::<c_void>()];
        // SAFETY: the signatures are cuda.h's. The kernel has one parameter, of 64 bits, which the
        // launch copies. A null stream is the default one, and there are no extra options.
        unsafe {
            cuda!(self.library, cuLaunchKernel(
                self.kernel => Handle,
                1 => c_uint, 1 => c_uint, 1 => c_uint, // the grid
                1 => c_uint, 1 => c_uint, 1 => c_uint, // the block
                0 => c_uint, // shared memory
                null_mut() => Handle,
                parameters.as_mut_ptr() => *mut *mut c_void,
                null_mut() => *mut *mut c_void
            ))?;
            cuda!(self.library, cuCtxSynchronize())
        }
    }
}

/// Has the driver compile the kernel for the current context's GPU.
fn compile(library: &Library) -> Probe<Handle> {
    let (mut module, mut kernel, mut log): (Handle, Handle, _) =
        (null_mut(), null_mut(), [0_u8; 1024]);
    let mut options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    // An option that is a number is passed in the place of a pointer.
    let mut values = [log.as_mut_ptr().cast::<c_void>(), (log.len() - 1) as *mut c_void];
    // SAFETY: the signature is cuda.h's, the PTX ends with a NUL, there are two options with two
    // values, and the size given for the log is within its buffer.
    let loaded = unsafe {
        cuda!(library, cuModuleLoadDataEx(
            &mut module => *mut Handle,
            PTX.as_ptr().cast() => *const c_void,
            2 => c_uint,
            options.as_mut_ptr() => *mut c_int,
            values.as_mut_ptr() => *mut *mut c_void
        ))
    };
    loaded.map_err(|fault| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Fault::new(fault.kind, format!("cannot compile the kernel: {fault} {log}").trim_end())
    })?;
    // SAFETY: the signature is cuda.h's, the module is never unloaded, and the name ends with a NUL.
    unsafe {
        cuda!(library, cuModuleGetFunction(
            &mut kernel => *mut Handle, module => Handle, c"spin".as_ptr() => *const c_char
        ))
    }?;
    Ok(kernel)
}
