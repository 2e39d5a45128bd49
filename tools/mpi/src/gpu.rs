//! Recognises the GPU memory of a CUDA-aware program, and lets MPI copy it, since the processor cannot.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use mpi::ffi::*;

/// `CU_POINTER_ATTRIBUTE_MEMORY_TYPE` and `CU_MEMORYTYPE_DEVICE` in `cuda.h`.
const MEMORY_TYPE: c_int = 2;
const DEVICE_MEMORY: c_uint = 2;
/// As many tags as MPI promises.
const TAGS: u32 = 32768;

/// `cuPointerGetAttribute`, which fails for the host's memory, and at once in a program that has not started CUDA.
type GetAttribute = unsafe extern "C" fn(*mut c_uint, c_int, u64) -> c_int;

struct Driver {
    get_attribute: GetAttribute,
    /// A private duplicate of `MPI_COMM_SELF`.
    own_process: MPI_Comm,
}

// SAFETY: a handle is a plain value. The program's level of thread support says which threads may call MPI with it.
unsafe impl Send for Driver {}
// SAFETY: as above.
unsafe impl Sync for Driver {}

static DRIVER: OnceLock<Driver> = OnceLock::new();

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
        let mut own_process = RSMPI_COMM_NULL;
        PMPI_Comm_split(RSMPI_COMM_SELF, 0, 0, &mut own_process);
        DRIVER.set(Driver { get_attribute, own_process }).is_ok()
    }
}

/// Whether an address, which is only worked out on a host with a driver, is that of a GPU's memory.
#[inline]
pub fn holds(address: impl FnOnce() -> *const u8) -> bool {
    DRIVER.get().is_some_and(|driver| {
        let mut memory = 0;
        // SAFETY: the address is only looked up.
        let status = unsafe { (driver.get_attribute)(&mut memory, MEMORY_TYPE, address().addr() as u64) };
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
    let tag = (COPIES.fetch_add(1, Ordering::Relaxed) % TAGS) as c_int;
    let comm = DRIVER.get().expect("the driver recognised the memory").own_process;
    // SAFETY: the caller promises it.
    unsafe { PMPI_Sendrecv(src.cast(), sent, from, 0, tag, dst.cast(), count, to, 0, tag, comm, RSMPI_STATUS_IGNORE) };
}
