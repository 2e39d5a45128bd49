//! Recognises the GPU memory of a CUDA-aware program, and lets MPI copy it, since the processor cannot.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use mpi::ffi::*;

use crate::native;

/// `CU_POINTER_ATTRIBUTE_MEMORY_TYPE` and `CU_MEMORYTYPE_DEVICE` in `cuda.h`.
const MEMORY_TYPE: c_int = 2;
const DEVICE_MEMORY: c_uint = 2;
/// The upper half of the tags that MPI promises. Persistent collectives have the lower ones.
const TAGS: std::ops::Range<u32> = 1 << 14..1 << 15;

/// `cuPointerGetAttribute`, which fails for the host's memory, and at once in a program that has not started CUDA.
type GetAttribute = unsafe extern "C" fn(*mut c_uint, c_int, u64) -> c_int;

static DRIVER: OnceLock<GetAttribute> = OnceLock::new();

/// Loads the CUDA driver without starting it, and says whether this host has one.
///
/// # Safety
/// MPI must have just been initialised.
pub unsafe fn load_driver() -> bool {
    // SAFETY: the names end in NUL, and the function has that signature in every version of CUDA.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return false;
        }
        let symbol = libc::dlsym(library, c"cuPointerGetAttribute".as_ptr());
        let Some(get_attribute) = std::mem::transmute::<*mut c_void, Option<GetAttribute>>(symbol) else {
            return false;
        };
        DRIVER.set(get_attribute).is_ok()
    }
}

/// Whether an address, which is only worked out on a host with a driver, is that of a GPU's memory.
#[inline]
pub fn holds(address: impl FnOnce() -> *const u8) -> bool {
    DRIVER.get().is_some_and(|get_attribute| {
        let mut memory = 0;
        // SAFETY: the address is only looked up.
        let status = unsafe { get_attribute(&mut memory, MEMORY_TYPE, address().addr() as u64) };
        status == 0 && memory == DEVICE_MEMORY
    })
}

/// A buffer as MPI describes it.
pub type Elements = (*mut u8, c_int, MPI_Datatype);

/// Copies by a message from this process to itself, which works on all memory that the program may give to MPI.
///
/// # Safety
/// Both must be valid for MPI and equally long, and [`holds`] must have said that one is on a GPU.
#[cold]
pub unsafe fn copy((src, sent, from): Elements, (dst, count, to): Elements) {
    static COPIES: AtomicU32 = AtomicU32::new(0);
    // Threads that copy at the same time have different tags.
    let tag = (TAGS.start + COPIES.fetch_add(1, Ordering::Relaxed) % TAGS.len() as u32) as c_int;
    // SAFETY: the caller promises it, and both requests are complete at the end.
    unsafe {
        let (mut requests, mut is_done) = ([RSMPI_REQUEST_NULL; 2], 0);
        let (comm, rank) = native::own_process();
        PMPI_Irecv(dst.cast(), count, to, rank, tag, comm, &mut requests[0]);
        PMPI_Isend(src.cast(), sent, from, rank, tag, comm, &mut requests[1]);
        // This may run inside MPI's progress engine, where a blocking call would wait for its own thread.
        while is_done == 0 {
            PMPI_Testall(2, requests.as_mut_ptr(), &mut is_done, RSMPI_STATUSES_IGNORE);
        }
    }
}
