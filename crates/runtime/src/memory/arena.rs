//! Memory that the runtime owns: a run's scratch buffers, and the rings between threads.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use goalc_base::{Error, Result};

use super::span::Span;

/// Zeroed memory that starts on a cache line, and whose pages cost nothing until they are touched.
pub struct Arena {
    words: NonNull<[u64]>,
    len: usize,
}

// SAFETY: it owns plain bytes, and hands them out only as spans or under a borrow.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    /// The bytes of a cache line.
    pub const LINE: usize = 64;

    /// `purpose` names the memory in the error, if it cannot be had.
    pub fn new(bytes: u64, purpose: &str) -> Result<Self> {
        let refused = || Error::failed(format!("cannot allocate {bytes} bytes for {purpose}"));
        let len = usize::try_from(bytes).map_err(|_| refused())?;
        let words = if len == 0 { 0 } else { len.saturating_add(Self::LINE).div_ceil(8) };
        let words = bytemuck::try_zeroed_slice_box::<u64>(words).map_err(|()| refused())?;
        Ok(Self { words: NonNull::from(Box::leak(words)), len })
    }

    /// The span must not be used once the arena is dropped or borrowed.
    pub fn span(&self) -> Span {
        let start = self.words.as_ptr().cast::<u8>();
        // SAFETY: a line more than `len` was allocated; the rest is this function's contract.
        unsafe { Span::new(start.wrapping_add(start.align_offset(Self::LINE)), self.len) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and no span is used during the borrow.
        unsafe { std::slice::from_raw_parts_mut(self.span().as_ptr(), self.len) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.words.as_ptr()) });
    }
}
