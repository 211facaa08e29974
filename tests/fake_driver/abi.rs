//! Return codes, and the only code that touches the caller's pointers.

use std::ffi::{CStr, c_char};

pub type Status<T = ()> = Result<T, u32>;

pub const UNINITIALIZED: u32 = 1;
pub const INVALID_ARGUMENT: u32 = 2;
pub const NOT_SUPPORTED: u32 = 3;
pub const NO_PERMISSION: u32 = 4;
pub const NOT_FOUND: u32 = 6;
pub const INSUFFICIENT_SIZE: u32 = 7;
pub const DRIVER_NOT_LOADED: u32 = 9;
pub const TIMEOUT: u32 = 10;
pub const GPU_IS_LOST: u32 = 15;
pub const LIB_RM_VERSION_MISMATCH: u32 = 18;
pub const ARGUMENT_VERSION_MISMATCH: u32 = 25;
pub const UNKNOWN: u32 = 999;

/// `NVML_VALUE_TYPE_UNSIGNED_INT`.
pub const UNSIGNED_INT: u32 = 1;
pub const MIB: u64 = 1 << 20;

pub fn code(status: Status) -> u32 {
    status.err().unwrap_or(0)
}

pub fn require(condition: bool, error: u32) -> Status {
    if condition { Ok(()) } else { Err(error) }
}

/// A pointer from the caller, to as many `T` as the function's C contract says, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T: Copy> Ptr<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn slice(&mut self, length: usize) -> Status<&mut [T]> {
        require(!self.is_null(), INVALID_ARGUMENT)?;
        // SAFETY: it is not null, and the C contract gives the caller's word for the length.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0, length) })
    }

    pub fn get(&self) -> Status<T> {
        Ok(Ptr(self.0).slice(1)?[0])
    }

    pub fn put(&self, value: T) -> Status {
        self.put_all(&[value])
    }

    pub fn put_all(&self, values: &[T]) -> Status {
        Ptr(self.0).slice(values.len())?.copy_from_slice(values);
        Ok(())
    }

    /// The array that follows this header.
    pub fn after<U>(&self) -> Ptr<U> {
        Ptr(self.0.wrapping_add(1).cast())
    }
}

impl Ptr<u8> {
    pub fn text(&self) -> Status<&[u8]> {
        require(!self.is_null(), INVALID_ARGUMENT)?;
        // SAFETY: it is not null, and the C contract says that it ends with a NUL.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_bytes())
    }

    pub fn put_text(&self, size: u32, text: &[u8]) -> Status {
        require(text.len() < size as usize, INSUFFICIENT_SIZE)?;
        self.put_all(&[text, &[0]].concat())
    }
}
