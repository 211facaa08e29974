//! The driver's status codes, and the one way to reach the parameters that a caller points to.

use std::marker::PhantomData;

pub type Status<T = ()> = Result<T, u32>;

pub const GPU_IS_LOST: u32 = 0x0f;
pub const NO_PERMISSION: u32 = 0x1b;
pub const INVALID_ARGUMENT: u32 = 0x1f;
pub const NOT_SUPPORTED: u32 = 0x56;
pub const OPERATING_SYSTEM: u32 = 0x59;
pub const RESET_REQUIRED: u32 = 0x62;

/// In place of a pid or an id.
pub const NONE: u32 = u32::MAX;
pub const MIB: u64 = 1 << 20;

pub fn code(status: Status) -> u32 {
    status.err().unwrap_or(0)
}

/// # Safety
/// Every bit pattern is a value of the type.
pub unsafe trait Plain: Copy + 'static {}

// SAFETY: integers have no invalid values.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl Plain for u16 {}
// SAFETY: as above.
unsafe impl Plain for u32 {}
// SAFETY: as above.
unsafe impl Plain for u64 {}
// SAFETY: an array holds nothing but its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Declares structs with C's layout. One may be only the start of the driver's.
macro_rules! plain {
    ($($(#[$about:meta])* $vis:vis struct $name:ident {
        $($(#[$meaning:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name { $($(#[$meaning])* $field: $type),* }

        // SAFETY: it holds only its fields, and the bounds make sure that each of them is plain.
        unsafe impl $crate::abi::Plain for $name where $($type: $crate::abi::Plain),* {}
    )*};
}
pub(crate) use plain;

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: any bits will do for a plain type.
    unsafe { std::mem::zeroed() }
}

/// Writes a C string, cut to fit.
pub fn put_text(out: &mut [u8], text: &[u8]) {
    let length = text.len().min(out.len().saturating_sub(1));
    out.fill(0);
    out[..length].copy_from_slice(&text[..length]);
}

/// Memory of the caller's. Parameters that are too short, or misaligned, are an invalid argument.
pub struct Params<'a> {
    start: *mut u8,
    size: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Params<'a> {
    /// # Safety
    /// `address` is 0, or that of `size` bytes that nothing else uses during `'a`.
    pub unsafe fn new(address: u64, size: usize) -> Self {
        let start = std::ptr::with_exposed_provenance_mut(address as usize);
        Self { start, size: if address == 0 { 0 } else { size }, borrow: PhantomData }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes the next `size` bytes off the front.
    pub fn take_bytes(&mut self, size: usize) -> Status<Self> {
        self.size = self.size.checked_sub(size).ok_or(INVALID_ARGUMENT)?;
        let front = Self { size, ..*self };
        self.start = self.start.wrapping_add(size);
        Ok(front)
    }

    pub fn take_many<T: Plain>(&mut self, count: usize) -> Status<&'a mut [T]> {
        let first = self.take_bytes(count * size_of::<T>())?.start.cast::<T>();
        if first.is_null() || !first.is_aligned() {
            return Err(INVALID_ARGUMENT);
        }
        // SAFETY: the bytes are the caller's and aligned, they have been taken off so that they
        // are lent only once, and any bits will do for a plain type.
        Ok(unsafe { std::slice::from_raw_parts_mut(first, count) })
    }

    pub fn take<T: Plain>(&mut self) -> Status<&'a mut T> {
        Ok(&mut self.take_many(1)?[0])
    }

    /// As many as fit in what is left.
    pub fn rest<T: Plain>(mut self) -> Status<&'a mut [T]> {
        self.take_many(self.size / size_of::<T>())
    }

    pub fn put<T: Plain>(&mut self, value: T) -> Status {
        *self.take()? = value;
        Ok(())
    }

    pub fn zero(&mut self) {
        if self.size > 0 {
            // SAFETY: these bytes are the caller's, and have not been lent.
            unsafe { self.start.write_bytes(0, self.size) };
        }
    }

    /// Answers a count, and then that many pairs of a question's number and room for its answer.
    pub fn answer_each(mut self, answer: impl Fn(u32) -> u32) -> Status {
        let count = *self.take::<u32>()?;
        for [question, room] in self.take_many::<[u32; 2]>(count as usize)? {
            *room = answer(*question);
        }
        Ok(())
    }
}
