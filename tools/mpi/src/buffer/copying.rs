//! Copies a buffer's data to and from plain memory.

use std::ffi::c_int;

use goalc::{Error, ErrorKind};
use mpi::ffi::*;

use super::{Buffer, Layout, PADDED_PAIR_BYTES, goalc_packed};
use crate::{gpu, log};

/// Plain memory that stands in for a buffer, aligned for every type that goalc reduces.
pub type Staging = Vec<u64>;

pub fn staging(bytes: usize) -> Staging {
    vec![0; bytes.div_ceil(size_of::<u64>())]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Pack,
    Unpack,
}

impl Buffer {
    /// A copy of its data.
    #[cold]
    pub fn stage(&self) -> Staging {
        let mut staged = staging(self.bytes);
        let mut rest: &mut [u8] = bytemuck::cast_slice_mut(&mut staged);
        for block in 0..self.num_blocks {
            self.read_block(block, rest);
            rest = &mut rest[self.block_bytes(block)..];
        }
        staged
    }

    /// Fills it with staged data.
    #[cold]
    pub fn unstage(&self, staged: &[u64]) {
        let mut rest: &[u8] = bytemuck::cast_slice(staged);
        for block in 0..self.num_blocks {
            let (data, after) = rest.split_at(self.block_bytes(block));
            self.write_block(block, data);
            rest = after;
        }
    }

    /// Copies a block's data to the start of `into`.
    #[inline(always)]
    pub fn read_block(&self, block: usize, into: &mut [u8]) {
        let (start, into) = (self.block_start(block), &mut into[..self.block_bytes(block)]);
        // SAFETY: the block is valid, as the constructor was promised, and is as long as the slice.
        unsafe {
            if self.layout.is_dense && !self.is_on_gpu {
                copy_bytes(start, into.as_mut_ptr(), into.len());
            } else {
                self.convert(start, into.as_mut_ptr(), into.len(), Direction::Pack);
            }
        }
    }

    /// Copies data to the start of a block, as a receive does, and says whether there was room for all of it.
    #[inline(always)]
    pub fn write_block(&self, block: usize, data: &[u8]) -> bool {
        let (start, room) = (self.block_start(block), self.block_bytes(block));
        let fitting = &data[..data.len().min(room)];
        // SAFETY: the block is valid, as the constructor was promised, and is at least as long as the slice.
        unsafe {
            if self.layout.is_dense && !self.is_on_gpu {
                copy_bytes(fitting.as_ptr(), start, fitting.len());
            } else {
                self.unpack_prefix(start, fitting);
            }
        }
        data.len() <= room
    }

    /// Unpacks data that may end inside an element, whose other bytes then stay as they are.
    ///
    /// # Safety
    /// There must be enough elements at `start`.
    #[cold]
    unsafe fn unpack_prefix(self, start: *mut u8, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        let size = self.layout.size as usize;
        let (whole, rest) = data.split_at(data.len() / size * size);
        // SAFETY: the caller promises it, and unpacking only reads the plain bytes.
        unsafe {
            self.convert(start, whole.as_ptr().cast_mut(), whole.len(), Direction::Unpack);
            if !rest.is_empty() {
                let last = start.wrapping_offset((whole.len() / size) as isize * self.layout.extent as isize);
                let mut element = vec![0_u8; size];
                self.convert(last, element.as_mut_ptr(), size, Direction::Pack);
                element[..rest.len()].copy_from_slice(rest);
                self.convert(last, element.as_mut_ptr(), size, Direction::Unpack);
            }
        }
    }

    /// Has MPI copy between whole elements at `start` and plain bytes.
    ///
    /// # Safety
    /// Both must be valid for that many bytes of data.
    #[cold]
    unsafe fn convert(self, start: *mut u8, packed: *mut u8, bytes: usize, direction: Direction) {
        if bytes == 0 {
            return;
        }
        let Layout { size, extent, .. } = self.layout;
        // MPI packs at most as many bytes as an `int` counts.
        let per_call = i64::from(c_int::MAX) / size;
        if per_call == 0 {
            let message = "one element of a datatype has 2 GiB or more and must be packed; set GOALC_PRELOAD=off";
            log::fail(Error::new(ErrorKind::Failed, message));
        }
        let total = bytes as i64 / size;
        for first in (0..total).step_by(per_call as usize) {
            let count = per_call.min(total - first);
            let elements = (start.wrapping_offset((first * extent) as isize), count as c_int, self.datatype);
            let (packed, bytes) = (packed.wrapping_add((first * size) as usize), (count * size) as c_int);
            // SAFETY: the caller promises it.
            unsafe {
                match (self.is_on_gpu, direction) {
                    (true, Direction::Pack) if self.is_padded => {
                        gpu::copy(elements, (packed, elements.1, self.datatype))
                    }
                    (true, Direction::Unpack) if self.is_padded => {
                        gpu::copy((packed, elements.1, self.datatype), elements)
                    }
                    (false, _) if self.is_padded => {
                        let (from, to) =
                            if direction == Direction::Pack { (elements.0, packed) } else { (packed, elements.0) };
                        for offset in (0..bytes as usize).step_by(size as usize) {
                            copy_bytes(from.add(offset), to.add(offset), PADDED_PAIR_BYTES);
                        }
                    }
                    (true, Direction::Pack) => gpu::copy(elements, (packed, bytes, goalc_packed)),
                    (true, Direction::Unpack) => gpu::copy((packed, bytes, goalc_packed), elements),
                    (false, _) => pack(elements, packed, bytes, direction),
                }
            }
        }
    }
}

/// # Safety
/// Both must be valid for that many bytes and apart. For no bytes they may be null.
#[inline(always)]
unsafe fn copy_bytes(from: *const u8, to: *mut u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller promises it.
        unsafe { from.copy_to_nonoverlapping(to, bytes) };
    }
}

/// Packs or unpacks elements in the host's memory.
///
/// # Safety
/// The elements must be valid, and have as many bytes of data as `packed` has.
unsafe fn pack((start, count, datatype): gpu::Elements, packed: *mut u8, bytes: c_int, direction: Direction) {
    // SAFETY: the caller promises it, and the shifted type names the same addresses.
    unsafe {
        if start.is_null() {
            // MPICH refuses `MPI_BOTTOM` here, so the addresses are counted from somewhere else.
            let (mut shifted, displacement) = (datatype, -(packed.addr() as MPI_Aint));
            PMPI_Type_create_hindexed(1, &count, &displacement, datatype, &mut shifted);
            PMPI_Type_commit(&mut shifted);
            pack((packed, 1, shifted), packed, bytes, direction);
            PMPI_Type_free(&mut shifted);
        } else if direction == Direction::Pack {
            PMPI_Pack(start.cast(), count, datatype, packed.cast(), bytes, &mut 0, RSMPI_COMM_SELF);
        } else {
            PMPI_Unpack(packed.cast(), bytes, &mut 0, start.cast(), count, datatype, RSMPI_COMM_SELF);
        }
    }
}
