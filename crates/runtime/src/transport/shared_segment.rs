//! Memory that the processes of one host share, in which the MPI transport keeps its rings.
//!
//! It is a System V segment and not an MPI window, for three reasons. Each process detaches by itself, where freeing a
//! window waits for all the others. A failure can be survived, where MPI aborts or raises `SIGBUS` later. And it takes
//! no room in `/dev/shm`, of which a container may have only 64 MiB.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ptr;

use crate::memory::Span;

/// Bytes before the data, which hold the token. Two cache lines keep the data aligned as the rings need it.
const HEADER_BYTES: usize = 128;
/// Only the processes of the same user may attach.
const PERMISSIONS: c_int = 0o600;

/// What another process needs to attach a segment.
#[derive(Clone, Copy)]
pub struct SegmentName {
    pub id: c_int,
    /// A random number that the segment starts with. In another container, the same id may name another segment.
    pub token: u64,
}

/// An attached segment. It starts zeroed, and its pages cost nothing until they are touched.
pub struct SharedSegment {
    start: *mut u8,
    data_bytes: usize,
}

impl SharedSegment {
    /// Makes a segment, which others can attach for as long as this is kept. `None` if the system refuses.
    pub fn create(data_bytes: usize) -> Option<(Self, SegmentName)> {
        // SAFETY: it takes no pointers.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, HEADER_BYTES + data_bytes, libc::IPC_CREAT | PERMISSIONS) };
        if id < 0 {
            return None;
        }
        let segment = Self::map(id, data_bytes);
        // Linux removes it when the last process detaches, however that process ends, and lets others attach until then.
        // SAFETY: this command takes no buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        let segment = segment?;
        let token = RandomState::new().hash_one(std::process::id());
        // SAFETY: the segment starts on a page with its header, and no other process knows of it yet.
        unsafe { segment.start.cast::<u64>().write(token) };
        Some((segment, SegmentName { id, token }))
    }

    /// Attaches another process's segment. `None` if it cannot be reached from here.
    pub fn attach(name: SegmentName, data_bytes: usize) -> Option<Self> {
        // SAFETY: the status is plain numbers, which the call overwrites.
        let has_right_size = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(name.id, libc::IPC_STAT, &mut status) == 0 && status.shm_segsz == HEADER_BYTES + data_bytes
        };
        if !has_right_size {
            return None;
        }
        // SAFETY: the segment starts on a page, and is longer than the token.
        Self::map(name.id, data_bytes).filter(|segment| unsafe { segment.start.cast::<u64>().read() } == name.token)
    }

    fn map(id: c_int, data_bytes: usize) -> Option<Self> {
        // SAFETY: the system picks an unused address.
        let start = unsafe { libc::shmat(id, ptr::null(), 0) };
        (start as isize != -1).then(|| Self { start: start.cast(), data_bytes })
    }

    /// The span must not be used once this is dropped.
    pub fn data(&self) -> Span {
        // SAFETY: that many bytes follow the header; the rest is this function's contract.
        unsafe { Span::new(self.start.add(HEADER_BYTES), self.data_bytes) }
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        // SAFETY: `map` attached it at this address.
        unsafe { libc::shmdt(self.start.cast()) };
    }
}
