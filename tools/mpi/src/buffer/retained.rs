//! Keeps what a buffer refers to for as long as a nonblocking or persistent call needs it.

use std::ops::Range;

use mpi::ffi::*;

use super::{Buffer, List, Placement};

/// Copies of the datatypes and lists of some buffers, which a program may free while a nonblocking call goes on.
#[derive(Default)]
pub struct Retained {
    /// Each of the program's, with a type of one element of it.
    datatypes: Vec<(MPI_Datatype, MPI_Datatype)>,
    lists: Vec<Box<[i64]>>,
}

// SAFETY: handles are plain values. Another thread uses them only where MPI allows multiple threads.
unsafe impl Send for Retained {}
// SAFETY: as above.
unsafe impl Sync for Retained {}

impl Retained {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.datatypes.is_empty() && self.lists.is_empty()
    }

    /// Makes a buffer refer to copies, which live as long as this does.
    #[inline(always)]
    pub fn keep(&mut self, buffer: &mut Buffer) {
        if buffer.bytes > 0 && (!buffer.layout.is_dense || buffer.is_on_gpu) {
            buffer.datatype = self.keep_type(buffer.datatype);
        }
        if let Placement::Listed { counts, displacements, first } = buffer.placement {
            let [counts, displacements] =
                [counts, displacements].map(|list| self.keep_list(list, first..first + buffer.num_blocks));
            buffer.placement = Placement::Listed { counts, displacements, first: 0 };
        }
    }

    /// Unlike a duplicate, a derived type does not run the program's attribute callbacks.
    #[cold]
    fn keep_type(&mut self, datatype: MPI_Datatype) -> MPI_Datatype {
        if let Some(&(_, copy)) = self.datatypes.last().filter(|last| last.0 == datatype) {
            return copy;
        }
        let mut copy = datatype;
        // SAFETY: the type is that of a buffer in use.
        unsafe {
            PMPI_Type_contiguous(1, datatype, &mut copy);
            PMPI_Type_commit(&mut copy);
        }
        self.datatypes.push((datatype, copy));
        copy
    }

    fn keep_list(&mut self, list: List, entries: Range<usize>) -> List {
        // SAFETY: a buffer's lists have an entry for each of its blocks, and so has the copy.
        unsafe {
            self.lists.push(entries.map(|entry| list.get(entry)).collect());
            List::new(self.lists[self.lists.len() - 1].as_ptr())
        }
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        for (_, copy) in &mut self.datatypes {
            // SAFETY: the type was made here, and no buffer that refers to it is used any more.
            unsafe { PMPI_Type_free(copy) };
        }
    }
}
