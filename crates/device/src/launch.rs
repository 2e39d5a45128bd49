//! Launches goalc's own kernels. A module is compiled and loaded when the first of its kernels is launched.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};

use cudarc::driver::sys;
use goalc_base::Result;
use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::compile::Module;
use crate::driver::{LoadedModule, check, fetch, lock};
use crate::gpu::Gpu;
use crate::memory::DeviceArray;

/// The threads of a block, unless a kernel says otherwise.
pub const THREADS: usize = 256;
/// The most threads of a kernel that loops with `EACH`, so that their blocks fit a grid. Each then takes several items.
const MAX_LOOPING_THREADS: usize = 1 << 36;

#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub threads: usize,
    /// Dynamic shared memory, up to the 48 KiB that every GPU gives unasked.
    pub shared_bytes: usize,
}

impl Grid {
    /// For a kernel that loops with `EACH`.
    pub fn each(count: usize) -> Self {
        Self::tiles(count.min(MAX_LOOPING_THREADS), THREADS)
    }

    /// A block for each so many items.
    pub fn tiles(count: usize, tile: usize) -> Self {
        Self { blocks: count.div_ceil(tile), threads: THREADS, shared_bytes: 0 }
    }
}

/// What a kernel can be given. It must be laid out as the kernel's parameter is.
pub trait Argument {
    fn parameter(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

impl Argument for usize {}
impl Argument for u64 {}
impl Argument for f64 {}

impl<T> Argument for DeviceArray<T> {
    fn parameter(&self) -> *const c_void {
        self.address.parameter()
    }
}

impl Gpu {
    /// Queues a kernel. It is not for users, because it trusts that the arguments are those of the kernel, and that the
    /// kernel stays within them.
    #[doc(hidden)]
    pub fn launch(&self, module: Module, name: &'static str, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        let kernel = self.kernel(module, name)?;
        let mut parameters: SmallVec<[_; 12]> =
            arguments.iter().map(|argument| argument.parameter().cast_mut()).collect();
        let [blocks, threads, shared] =
            [grid.blocks, grid.threads, grid.shared_bytes].map(|n| u32::try_from(n).unwrap_or(u32::MAX));
        let (stream, extra) = (self.queue.stream, std::ptr::null_mut());
        // SAFETY: the driver copies the parameters before it returns, and each caller passes those of its kernel.
        check(unsafe {
            sys::cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, stream, parameters.as_mut_ptr(), extra)
        })
        .map_err(|error| error.with(|diagnostic| diagnostic.note(format!("at the launch of `{name}` on {grid:?}"))))
    }

    fn kernel(&self, module: Module, name: &'static str) -> Result<sys::CUfunction> {
        let (context, key) = (self.queue.context, [module.name, module.element]);
        let mut loaded = lock(&context.modules);
        if !loaded.get(&key).is_some_and(|variants| variants.contains_key(module.definitions)) {
            // Other threads go on launching while this one compiles.
            drop(loaded);
            let image = module.image(context.architecture)?;
            // SAFETY: the image is whole, as NVRTC made it.
            let handle = unsafe { fetch(|handle| sys::cuModuleLoadData(handle, image.as_ptr().cast())) }?;
            loaded = lock(&context.modules);
            loaded
                .entry(key)
                .or_default()
                .insert(module.definitions.to_owned(), LoadedModule { handle, kernels: HashMap::new() });
        }
        let variant = loaded.get_mut(&key).and_then(|variants| variants.get_mut(module.definitions));
        let LoadedModule { handle, kernels } = variant.expect("the module has just been loaded");
        if !kernels.contains_key(name) {
            let symbol = CString::new(name).expect("a kernel's name holds no NUL");
            // SAFETY: modules are never unloaded.
            kernels
                .insert(name, unsafe { fetch(|kernel| sys::cuModuleGetFunction(kernel, *handle, symbol.as_ptr())) }?);
        }
        Ok(kernels[name])
    }
}
