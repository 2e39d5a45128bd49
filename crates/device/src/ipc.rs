//! Device memory that the other ranks of a host can read, through CUDA's handles between processes.
//!
//! CUDA forbids freeing memory that another process still maps, and ranks drop their plans without telling each other.
//! So a block is never freed, and serves the next plan of its size. A mapping is never closed either.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex};

use bytemuck::{Pod, Zeroable};
use bytesize::ByteSize;
use cudarc::driver::sys;
use goalc_base::{Error, Result};

use crate::driver::{check, fetch, lock};
use crate::gpu::Gpu;
use crate::memory::DeviceArray;

/// The driver maps no less than this.
const SMALLEST_BLOCK: u64 = 2 << 20;

/// Tells processes apart, which their ids do not in containers.
static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
/// The blocks that nothing uses, with their sizes.
static SPARE: Mutex<Vec<(u64, Ticket)>> = Mutex::new(Vec::new());
/// The blocks of other processes that are mapped here: each one's handle, the GPU that reads it, and its address.
static MAPPED: Mutex<Vec<([u8; 64], usize, u64)>> = Mutex::new(Vec::new());

/// Says where some bytes of an [`Exported`] block lie, to any rank of the host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    process: u64,
    device: u64,
    /// The block's address in that process.
    start: u64,
    offset: u64,
    handle: [u8; 64],
}

/// A block of device memory that other ranks can map.
pub struct Exported {
    bytes: u64,
    ticket: Ticket,
}

impl Exported {
    pub fn new(gpu: &Gpu, bytes: u64) -> Result<Self> {
        let (bytes, device) =
            (bytes.max(SMALLEST_BLOCK).checked_next_power_of_two().unwrap_or(bytes), gpu.ordinal() as u64);
        let mut spare = lock(&SPARE);
        if let Some(place) = spare.iter().position(|(size, ticket)| (*size, ticket.device) == (bytes, device)) {
            return Ok(Self { bytes, ticket: spare.swap_remove(place).1 });
        }
        let _entered = gpu.enter()?;
        // SAFETY: the first call writes an address, and the second a handle of plain bytes for it.
        unsafe {
            let start = fetch(|start| sys::cuMemAlloc_v2(start, bytes as usize));
            let start = start
                .map_err(|_| Error::too_large(format!("the GPU has no room for {} of messages", ByteSize(bytes))))?;
            let handle =
                fetch(|handle| sys::cuIpcGetMemHandle(handle, start)).inspect_err(|_| _ = sys::cuMemFree_v2(start))?;
            Ok(Self {
                bytes,
                ticket: Ticket { process: *PROCESS, device, start, offset: 0, handle: bytemuck::cast(handle.reserved) },
            })
        }
    }

    /// Its first so many bytes, which are valid for as long as it lives.
    pub fn array(&self, bytes: usize) -> DeviceArray<u8> {
        // SAFETY: the memory is never freed.
        unsafe { DeviceArray::from_raw(self.ticket.start as *const u8, bytes.min(self.bytes as usize)) }
    }

    /// The ticket for an address within it.
    pub fn ticket(&self, address: *const u8) -> Ticket {
        Ticket { offset: address as u64 - self.ticket.start, ..self.ticket }
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        lock(&SPARE).push((self.bytes, self.ticket));
    }
}

impl Gpu {
    /// The address at which this GPU reads the bytes of a ticket.
    #[doc(hidden)]
    pub fn redeem(&self, ticket: &Ticket) -> Result<*mut u8> {
        let start = if ticket.process != *PROCESS {
            self.mapped(ticket.handle)?
        } else if ticket.device == self.ordinal() as u64 {
            ticket.start
        } else {
            return Err(Error::failed("threads on different GPUs do not map each other's memory"));
        };
        Ok((start + ticket.offset) as *mut u8)
    }

    fn mapped(&self, handle: [u8; 64]) -> Result<u64> {
        let mut known = lock(&MAPPED);
        if let Some(found) = known.iter().find(|own| (own.0, own.1) == (handle, self.ordinal())) {
            return Ok(found.2);
        }
        let (_entered, mut start) = (self.enter()?, 0);
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: it writes an address, and the driver checks the handle.
        check(unsafe {
            sys::cuIpcOpenMemHandle_v2(&raw mut start, sys::CUipcMemHandle { reserved: bytemuck::cast(handle) }, flags)
        })?;
        known.push((handle, self.ordinal(), start));
        Ok(start)
    }
}
