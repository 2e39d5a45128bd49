//! Device memory, taken from a pool and given back in the order of a stream, and pinned host memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use bytesize::ByteSize;
use cudarc::driver::{result, sys};
use goalc_base::element::Element;
use goalc_base::{Error, Result};

use crate::driver::{check, failure, fetch};
use crate::gpu::Gpu;

/// More than any GPU can address. A larger request is refused without asking the driver.
const MAX_ALLOCATION_BYTES: u64 = 1 << 48;

/// A copy to the GPU of up to so many bytes of ordinary memory returns once the driver has taken them.
const MAX_STAGED_BYTES: usize = 64 << 10;

/// What keeps memory alive.
#[derive(Clone)]
enum Owner {
    Pool(Arc<Allocation>),
    /// The host program, perhaps until an object of its own is dropped.
    Caller(#[expect(dead_code, reason = "it is only dropped")] Option<Arc<dyn Send + Sync>>),
}

struct Allocation {
    gpu: Gpu,
    address: u64,
    bytes: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.gpu.quota.held.fetch_sub(self.bytes, Ordering::Relaxed);
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: no array is left to name the memory, and the stream frees it after the work that does.
            _ = unsafe { sys::cuMemFreeAsync(self.address, self.gpu.queue.stream) };
        }
    }
}

/// Elements in a GPU's memory. Clones share them, and any clone may write them.
///
/// The memory goes back to its pool after the work that has been queued on the stream that it was made through.
#[derive(Clone)]
pub struct DeviceArray<T> {
    pub(super) address: u64,
    len: usize,
    owner: Owner,
    element: PhantomData<T>,
}

impl<T> DeviceArray<T> {
    /// Stands for memory that the host program owns.
    ///
    /// # Safety
    /// It must be aligned device memory, valid until the last work that uses this array or a clone of it has finished.
    pub unsafe fn from_raw(start: *const T, len: usize) -> Self {
        Self { address: start as u64, len, owner: Owner::Caller(None), element: PhantomData }
    }

    /// As [`DeviceArray::from_raw`], but `owner` is dropped with the last clone.
    ///
    /// # Safety
    /// The memory must be valid until the work that was queued before that has finished.
    #[doc(hidden)]
    pub unsafe fn from_owner(start: *const T, len: usize, owner: Arc<dyn Send + Sync>) -> Self {
        Self { address: start as u64, len, owner: Owner::Caller(Some(owner)), element: PhantomData }
    }

    /// The device pointer.
    pub fn as_ptr(&self) -> *mut T {
        self.address as *mut T
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Some of the elements, without a copy. Panics if the range is not within the array.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside {} elements", self.len);
        let address = self.address + (range.start * size_of::<T>()) as u64;
        Self { address, len: range.len(), owner: self.owner.clone(), element: PhantomData }
    }

    /// Whether another array, or the host program, may name the same memory.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        !matches!(&self.owner, Owner::Pool(owner) if Arc::strong_count(owner) == 1)
    }

    /// Whether the host program owns the memory.
    #[doc(hidden)]
    pub fn is_lent(&self) -> bool {
        matches!(self.owner, Owner::Caller(_)) && self.len > 0
    }

    /// No elements, at the address 0.
    #[doc(hidden)]
    pub fn null() -> Self {
        Self { address: 0, len: 0, owner: Owner::Caller(None), element: PhantomData }
    }

    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The same bytes, which must be aligned for `U`.
    #[doc(hidden)]
    pub fn cast<U>(&self) -> DeviceArray<U> {
        let len = self.bytes() / size_of::<U>();
        DeviceArray { address: self.address, len, owner: self.owner.clone(), element: PhantomData }
    }
}

impl<T> std::fmt::Debug for DeviceArray<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DeviceArray({:#x}, {} elements)", self.address, self.len)
    }
}

impl Gpu {
    /// An array whose contents are arbitrary until they are written.
    pub fn allocate<T: Element>(&self, len: usize) -> Result<DeviceArray<T>> {
        if len == 0 {
            return Ok(DeviceArray::null());
        }
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        let _entered = self.enter()?;
        let refusal = |room: u64| {
            Error::too_large(format!(
                "an array on the GPU needs {}, and {} is available",
                ByteSize(bytes),
                ByteSize(room)
            ))
        };
        if bytes > self.quota.bytes_left().min(MAX_ALLOCATION_BYTES) {
            return Err(refusal(self.room()?));
        }
        let queue = &self.queue;
        let mut address = 0;
        // SAFETY: the pool and the stream are alive.
        match unsafe { sys::cuMemAllocFromPoolAsync(&raw mut address, bytes as usize, queue.pool, queue.stream) } {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(refusal(self.room()?)),
            status => check(status)?,
        }
        self.quota.held.fetch_add(bytes, Ordering::Relaxed);
        let owner = Owner::Pool(Arc::new(Allocation { gpu: self.clone(), address, bytes }));
        Ok(DeviceArray { address, len, owner, element: PhantomData })
    }

    /// A copy of `elements` on the GPU.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<DeviceArray<T>> {
        let array = self.allocate(elements.len())?;
        self.write(elements, &array).map(|()| array)
    }

    /// A copy of an array on the host, once the queued work has finished.
    pub fn download<T: Element>(&self, array: &DeviceArray<T>) -> Result<Vec<T>> {
        let mut elements = bytemuck::try_zeroed_vec(array.len)
            .map_err(|()| Error::too_large(format!("the host refused {}", ByteSize(array.bytes() as u64))))?;
        self.read(array, &mut elements).map(|()| elements)
    }

    #[doc(hidden)]
    pub fn write<T: Pod>(&self, from: &[T], to: &DeviceArray<T>) -> Result<()> {
        assert_eq!(from.len(), to.len);
        if to.bytes() <= MAX_STAGED_BYTES {
            // The caller's memory may be pinned, and would then be read later.
            let ordinary = from.to_vec();
            // SAFETY: both have that many bytes, and the driver has read the first when it returns.
            return unsafe { self.transfer(ordinary.as_ptr() as u64, to.address, to.bytes()) };
        }
        // SAFETY: both have that many bytes, and the wait ends the copy before the borrow.
        unsafe { self.transfer(from.as_ptr() as u64, to.address, to.bytes()) }.and_then(|()| self.synchronize())
    }

    #[doc(hidden)]
    pub fn read<T: Pod>(&self, from: &DeviceArray<T>, to: &mut [T]) -> Result<()> {
        assert_eq!(from.len, to.len());
        // SAFETY: both have that many bytes, and the wait ends the copy before the borrow.
        unsafe { self.transfer(from.address, to.as_mut_ptr() as u64, from.bytes()) }.and_then(|()| self.synchronize())
    }

    /// # Safety
    /// Both places, on the host or the device, must be valid for that many bytes until the copy has finished.
    unsafe fn transfer(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the caller promises it.
        if bytes == 0 { Ok(()) } else { check(unsafe { sys::cuMemcpyAsync(to, from, bytes, self.queue.stream) }) }
    }

    /// The bytes that can still be taken: those that the GPU has free, and those that lie unused in the pool.
    #[doc(hidden)]
    pub fn room(&self) -> Result<u64> {
        use sys::CUmemPool_attribute::{CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_CURRENT};
        let _entered = self.enter()?;
        // SAFETY: both attributes are 64-bit integers.
        let of_pool =
            |what| unsafe { fetch(|bytes: *mut u64| sys::cuMemPoolGetAttribute(self.queue.pool, what, bytes.cast())) };
        let pooled =
            of_pool(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?.saturating_sub(of_pool(CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?);
        Ok(self.quota.bytes_left().min(result::mem_get_info().map_err(failure)?.0 as u64 + pooled))
    }

    /// Waits for the queued work, and gives the memory that lies unused in the pool back to the driver.
    pub fn release_memory(&self) -> Result<()> {
        self.synchronize()?;
        let _entered = self.enter()?;
        // SAFETY: the pool is alive.
        check(unsafe { sys::cuMemPoolTrimTo(self.queue.pool, 0) })
    }

    /// The most bytes of the pool that have been in use at once since the last call.
    pub fn take_peak_memory(&self) -> Result<u64> {
        let (_entered, peak, mut zero) = (self.enter()?, sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0u64);
        // SAFETY: the attribute is a 64-bit integer.
        unsafe {
            let bytes = fetch(|bytes: *mut u64| sys::cuMemPoolGetAttribute(self.queue.pool, peak, bytes.cast()))?;
            check(sys::cuMemPoolSetAttribute(self.queue.pool, peak, (&raw mut zero).cast())).map(|()| bytes)
        }
    }

    #[doc(hidden)]
    pub fn zeroed<T: Element>(&self, len: usize) -> Result<DeviceArray<T>> {
        let array = self.allocate::<T>(len)?;
        let _entered = self.enter()?;
        if len > 0 {
            // SAFETY: the array has that many bytes.
            check(unsafe { sys::cuMemsetD8Async(array.address, 0, array.bytes(), self.queue.stream) })?;
        }
        Ok(array)
    }

    #[doc(hidden)]
    pub fn copy<T>(&self, from: &DeviceArray<T>, to: &DeviceArray<T>) -> Result<()> {
        assert_eq!(from.len, to.len);
        // SAFETY: both have that many bytes, and are freed in the order of the stream.
        unsafe { self.transfer(from.address, to.address, to.bytes()) }
    }
}

/// Host memory that stays in place, so that copies to and from it run beside the host's work.
pub struct Pinned {
    gpu: Gpu,
    pub address: u64,
}

impl Pinned {
    pub fn new(gpu: &Gpu, bytes: u64) -> Result<Self> {
        let _entered = gpu.enter()?;
        // SAFETY: it writes a pointer.
        let start = unsafe { fetch(|start| sys::cuMemHostAlloc(start, bytes.max(1) as usize, 0)) };
        let start = start.map_err(|_| Error::too_large(format!("cannot pin {} on the host", ByteSize(bytes))))?;
        Ok(Self { gpu: gpu.clone(), address: start as u64 })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: `new` allocated it.
            _ = unsafe { sys::cuMemFreeHost(self.address as *mut _) };
        }
    }
}
