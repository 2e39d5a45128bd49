//! Streams whose work is polled by events, so that the scheduler of a running plan never has to wait for the GPU.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use cudarc::driver::{result, sys};
use goalc_base::Result;

use crate::driver::{check, failure};
use crate::gpu::Gpu;

/// A stream, and the labels of the work on it that has not been seen to finish.
pub struct Stream {
    gpu: Gpu,
    raw: sys::CUstream,
    pending: VecDeque<(u32, sys::CUevent)>,
    spare: Vec<sys::CUevent>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}

impl Stream {
    /// The stream of `gpu` itself.
    pub fn of(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), raw: gpu.queue.stream, pending: VecDeque::new(), spare: Vec::new() }
    }

    /// A new stream, whose work runs beside that of `gpu`.
    pub fn beside(gpu: &Gpu) -> Result<Self> {
        let _entered = gpu.enter()?;
        let mut stream = Self::of(gpu);
        stream.raw = result::stream::create(result::stream::StreamKind::NonBlocking).map_err(failure)?;
        Ok(stream)
    }

    fn record(&mut self, on: sys::CUstream) -> Result<sys::CUevent> {
        let create = || result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failure);
        let event = self.spare.pop().map_or_else(create, Ok)?;
        // SAFETY: both are alive.
        check(unsafe { sys::cuEventRecord(event, on) }).map(|()| event)
    }

    /// Makes later work wait for what the GPU's own stream has been given so far.
    pub fn catch_up(&mut self) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let event = self.record(self.gpu.queue.stream)?;
        self.spare.push(event);
        // SAFETY: both are alive, and recording the event again later does not change this wait.
        check(unsafe { sys::cuStreamWaitEvent(self.raw, event, 0) })
    }

    /// # Safety
    /// Both places, in pinned or device memory, must be valid for that many bytes until the copy has finished.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller promises it.
        check(unsafe { sys::cuMemcpyAsync(to as u64, from as u64, bytes, self.raw) })
    }

    /// [`Stream::finished`] will give this label once the work so far has finished.
    pub fn label(&mut self, label: u32) -> Result<()> {
        let _entered = self.gpu.enter()?;
        self.record(self.raw).map(|event| self.pending.push_back((label, event)))
    }

    pub fn finished(&mut self) -> Result<Option<u32>> {
        let Some(&(label, event)) = self.pending.front() else { return Ok(None) };
        let _entered = self.gpu.enter()?;
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(event) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => return Ok(None),
            status => check(status)?,
        }
        self.spare.extend(self.pending.pop_front().map(|_| event));
        Ok(Some(label))
    }

    /// Waits for all its work. A failure has ended that too.
    pub fn drain(&self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: the stream is alive.
            _ = unsafe { sys::cuStreamSynchronize(self.raw) };
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Ok(_entered) = self.gpu.enter() else { return };
        // SAFETY: the events are this stream's alone, and so is the stream unless it is the GPU's own.
        unsafe {
            for &event in self.spare.iter().chain(self.pending.iter().map(|(_, event)| event)) {
                _ = sys::cuEventDestroy_v2(event);
            }
            if self.raw != self.gpu.queue.stream {
                _ = sys::cuStreamDestroy_v2(self.raw);
            }
        }
    }
}
