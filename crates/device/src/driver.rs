//! Finds the CUDA driver, translates its errors, and keeps the state of each context. The other modules build on it.
#![allow(unsafe_code)]

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use goalc_base::{Error, Result};
use hashbrown::HashMap;

/// The first version with every function that is called here.
const OLDEST_DRIVER: i32 = 12_000;
/// Compute capability 7.0, the first whose threads are scheduled independently within a warp.
const OLDEST_ARCHITECTURE: i32 = 70;

pub fn failure(cause: DriverError) -> Error {
    match cause.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::too_large("the GPU is full"),
        code => {
            let text = cause.error_string().unwrap_or_default().to_string_lossy();
            Error::failed(format!("CUDA failed: {text} ({code:?})"))
        }
    }
}

pub fn check(status: CUresult) -> Result<()> {
    status.result().map_err(failure)
}

/// The value that a call writes through its pointer.
///
/// # Safety
/// All zeros must be a valid `T`.
pub unsafe fn fetch<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    // SAFETY: the caller promises it.
    let mut value = unsafe { std::mem::zeroed() };
    check(call(&raw mut value)).map(|()| value)
}

/// What these locks guard is whole at every step, so a panic elsewhere does it no harm.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the driver, and counts its GPUs. cudarc panics on any other call if this has failed.
pub fn start() -> Result<usize> {
    static GPUS: OnceLock<Result<usize>> = OnceLock::new();
    let missing = |cause: &str| Error::failed(format!("cannot use a GPU: {cause}"));
    let start = || {
        // SAFETY: the driver's library may be loaded by any process.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("no NVIDIA driver is installed (libcuda.so.1 was not found)"));
        }
        // SAFETY: it writes an integer.
        let version = unsafe { fetch(|version| sys::cuDriverGetVersion(version)) };
        let count = result::init().and_then(|()| result::device::get_count()).map_err(failure);
        match (count.map_err(|error| missing(error.message()))?, version?) {
            (0, _) => Err(missing("the driver finds none")),
            (_, ..OLDEST_DRIVER) => Err(missing("the driver is older than CUDA 12")),
            (count, _) => Ok(count as usize),
        }
    };
    GPUS.get_or_init(start).clone()
}

/// A compiled module in a context, with the kernels that have been looked up in it.
pub struct LoadedModule {
    pub handle: sys::CUmodule,
    pub kernels: HashMap<&'static str, sys::CUfunction>,
}

/// A CUDA context, and the kernels loaded into it. It lasts as long as the process.
pub struct Context {
    raw: sys::CUcontext,
    id: u64,
    pub device: sys::CUdevice,
    /// Such as 90 for compute capability 9.0.
    pub architecture: i32,
    /// By name and element type, and then by definitions.
    pub modules: Mutex<HashMap<[&'static str; 2], HashMap<String, LoadedModule>>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// While this lives, a context is current. The thread's own comes back afterwards.
pub struct Entered(());

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it pops what `enter` pushed.
        _ = unsafe { fetch(|popped| sys::cuCtxPopCurrent_v2(popped)) };
    }
}

/// # Safety
/// The context must be alive.
unsafe fn enter(context: sys::CUcontext) -> Result<Entered> {
    // SAFETY: the caller promises it.
    check(unsafe { sys::cuCtxPushCurrent_v2(context) }).map(|()| Entered(()))
}

impl Context {
    /// The context that CUDA's runtime, and so most other libraries, use for this GPU.
    pub fn primary(ordinal: usize) -> Result<&'static Self> {
        let count = start()?;
        if ordinal >= count {
            return Err(Error::usage(format!("there is no GPU {ordinal} among {count}")));
        }
        let device = result::device::get(ordinal as i32).map_err(failure)?;
        // SAFETY: the device is the driver's, and the context is never released.
        unsafe { Self::of(result::primary_ctx::retain(device).map_err(failure)?) }
    }

    /// # Safety
    /// The context must outlive every use of the result.
    pub unsafe fn of(raw: sys::CUcontext) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        // SAFETY: the context is alive, and each call writes an integer.
        unsafe {
            // An address can come back after a reset, but an id cannot.
            let (id, mut known) = (fetch(|id| sys::cuCtxGetId(raw, id))?, lock(&KNOWN));
            if let Some(context) = known.iter().find(|context| context.id == id) {
                return Ok(context);
            }
            let _entered = enter(raw)?;
            let device = fetch(|device| sys::cuCtxGetDevice(device))?;
            let attribute = |attribute| result::device::get_attribute(device, attribute).map_err(failure);
            let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            if architecture < OLDEST_ARCHITECTURE {
                return Err(Error::failed("cannot use a GPU: this one's compute capability is below 7.0"));
            }
            known.push(Box::leak(Box::new(Self { raw, id, device, architecture, modules: Mutex::default() })));
            Ok(known[known.len() - 1])
        }
    }

    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: whoever made this promised that the context outlives its use.
        unsafe { enter(self.raw) }
    }
}
