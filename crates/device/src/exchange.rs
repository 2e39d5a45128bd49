//! Shares device memory with other libraries in the process, in the order of their streams.
#![allow(unsafe_code)]

use cudarc::driver::{result, sys};
use goalc_base::Result;

use crate::driver::{check, failure};
use crate::gpu::Gpu;

/// A stream of another library, on which it reads or writes memory that it shares with goalc.
#[derive(Clone, Copy, PartialEq)]
pub struct ForeignStream(usize);

impl ForeignStream {
    /// The stream of a `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// It must be a stream of the GPU that it is used with, and be alive whenever it is used.
    pub unsafe fn new(handle: usize) -> Self {
        Self(if handle == 0 { crate::gpu::DEFAULT_STREAM } else { handle })
    }

    fn raw(self) -> sys::CUstream {
        self.0 as sys::CUstream
    }
}

impl Gpu {
    /// Whether this is its own stream.
    #[doc(hidden)]
    pub fn runs_on(&self, stream: ForeignStream) -> bool {
        stream.raw() == self.queue.stream
    }

    /// Makes its later work wait for what another stream has been given so far.
    #[doc(hidden)]
    pub fn wait_for(&self, stream: ForeignStream) -> Result<()> {
        self.order(stream.raw(), self.queue.stream)
    }

    /// Makes another stream's later work wait for what has been queued here so far.
    #[doc(hidden)]
    pub fn hand_over_to(&self, stream: ForeignStream) -> Result<()> {
        self.order(self.queue.stream, stream.raw())
    }

    /// Waits for the work of all streams of the GPU.
    #[doc(hidden)]
    pub fn synchronize_all(&self) -> Result<()> {
        let _entered = self.enter()?;
        result::ctx::synchronize().map_err(failure)
    }

    fn order(&self, earlier: sys::CUstream, later: sys::CUstream) -> Result<()> {
        if earlier == later {
            return Ok(());
        }
        let _entered = self.enter()?;
        let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failure)?;
        // SAFETY: both streams are alive, and destroying an event does not change a wait that has been queued.
        unsafe {
            let waited =
                check(sys::cuEventRecord(event, earlier)).and_then(|()| check(sys::cuStreamWaitEvent(later, event, 0)));
            check(sys::cuEventDestroy_v2(event)).and(waited)
        }
    }
}
