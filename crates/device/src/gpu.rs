//! The handle on a GPU: a stream, and the pool that its memory comes from. `memory`, `launch` and `blas` add its methods.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cudarc::driver::{result, sys};
use goalc_base::Result;

use crate::blas_handle::BlasHandle;
use crate::driver::{self, Context, Entered, check, failure, fetch, lock};

/// `cudaStreamLegacy`.
pub(super) const DEFAULT_STREAM: usize = 1;
/// The pool keeps freed memory while it holds less than the GPU's memory over this. The rest goes back at each wait.
const KEPT_DIVISOR: u64 = 4;

/// A stream of one GPU, and a memory pool. Work is queued in the order of the calls. Clones share both.
#[derive(Clone)]
pub struct Gpu {
    pub(super) queue: Arc<Queue>,
    pub(super) quota: Arc<Quota>,
}

/// The bytes of device memory that are held through a `Gpu` and its clones, and the most that may be.
pub(super) struct Quota {
    pub held: AtomicU64,
    limit: u64,
}

impl Quota {
    fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { held: AtomicU64::new(0), limit })
    }

    pub fn bytes_left(&self) -> u64 {
        self.limit.saturating_sub(self.held.load(Ordering::Relaxed))
    }
}

pub(super) struct Queue {
    pub context: &'static Context,
    pub stream: sys::CUstream,
    pub pool: sys::CUmemoryPool,
    pub blas: Mutex<Option<BlasHandle>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Gpu {
    /// How many GPUs there are, or why none can be used.
    pub fn count() -> Result<usize> {
        driver::start()
    }

    /// A GPU's default stream, which PyTorch and CuPy use too, with a pool of goalc's own. Every call for one GPU gives the same.
    pub fn open(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<(usize, Gpu)>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some((_, gpu)) = open.iter().find(|known| known.0 == ordinal) {
            return Ok(gpu.clone());
        }
        let context = Context::primary(ordinal)?;
        let _entered = context.enter()?;
        let mut kept = result::mem_get_info().map_err(failure)?.1 as u64 / KEPT_DIVISOR;
        // SAFETY: zeros are the default of every property, and the threshold is a 64-bit integer.
        let pool = unsafe {
            let mut properties: std::mem::MaybeUninit<sys::CUmemPoolProps> = std::mem::MaybeUninit::zeroed();
            let fields = properties.as_mut_ptr();
            (&raw mut (*fields).allocType).write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
            (&raw mut (*fields).location.type_).write(sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE);
            (&raw mut (*fields).location.id).write(context.device);
            let pool = fetch(|pool| sys::cuMemPoolCreate(pool, fields))?;
            // Otherwise each wait would give freed memory back, and the next operation would have to map it again.
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            check(sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
            pool
        };
        open.push((ordinal, Self::new(context, DEFAULT_STREAM as sys::CUstream, pool)));
        Ok(open[open.len() - 1].1.clone())
    }

    /// Works on the host program's `cudaStream_t`, and takes memory from its `cudaMemPool_t`. A null pool stands for the
    /// device's current one, which `cudaMallocAsync` uses.
    ///
    /// # Safety
    /// The stream, its context and the pool must outlive the result and all arrays made through it.
    pub unsafe fn on_stream(stream: *mut c_void, pool: *mut c_void) -> Result<Self> {
        driver::start()?;
        // SAFETY: the caller promises that the handles are alive.
        unsafe {
            let context = Context::of(fetch(|context| sys::cuStreamGetCtx(stream.cast(), context))?)?;
            let current = || result::device::get_mem_pool(context.device).map_err(failure);
            Ok(Self::new(context, stream.cast(), if pool.is_null() { current()? } else { pool.cast() }))
        }
    }

    fn new(context: &'static Context, stream: sys::CUstream, pool: sys::CUmemoryPool) -> Self {
        let queue = Queue { context, stream, pool, blas: Mutex::default() };
        Self { queue: Arc::new(queue), quota: Quota::new(u64::MAX) }
    }

    /// The same stream and pool, through which at most so many bytes can be held at a time.
    #[doc(hidden)]
    pub fn within(&self, bytes: u64) -> Self {
        Self { queue: self.queue.clone(), quota: Quota::new(bytes) }
    }

    /// Its number among the GPUs that the process can see.
    pub fn ordinal(&self) -> usize {
        self.queue.context.device as usize
    }

    /// The `cudaStream_t`, on which to launch kernels of one's own.
    pub fn stream(&self) -> *mut c_void {
        self.queue.stream.cast()
    }

    /// Waits for all that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the stream is alive.
        check(unsafe { sys::cuStreamSynchronize(self.queue.stream) })
    }

    pub(super) fn enter(&self) -> Result<Entered> {
        self.queue.context.enter()
    }
}

/// Two are equal if they are clones of one, and so queue their work in one order.
impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue, &other.queue)
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gpu({})", self.queue.context.device)
    }
}
