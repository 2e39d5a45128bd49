//! What all GPU kernels share: the device, the CUDA modules, and the limits on lists.

use goalc_base::{Error, Result};
use goalc_device::Gpu;
use goalc_device::compile::{Module, module};

use crate::{Context, Element};

pub(super) const LISTS: Module = module!("lists", "shared.cuh");
pub(super) const RADIX: Module = module!("radix", "shared.cuh", "keys.cuh");
pub(super) const GROUPS: Module = module!("groups", "shared.cuh", "keys.cuh");
pub(super) const BUCKETS: Module = module!("buckets", "shared.cuh", "keys.cuh");
pub(super) const ENTRIES: Module = module!("entries", "shared.cuh");
pub(super) const DENSE: Module = module!("dense", "shared.cuh");
pub(super) const ROWS: Module = module!("rows", "shared.cuh");

/// The items of one block, in the kernels that give each of its 256 threads eight.
pub(super) const TILE: usize = 2048;
/// The most entries of a sparse tensor. Positions are 32-bit, and the sum of two must not overflow.
pub(super) const MOST_ENTRIES: u64 = i32::MAX as u64 - (1 << 16);

/// A type of values that GPUs compute with: `f32` or `f64`.
pub trait Real: Element + goalc_base::element::Element {}
impl Real for f32 {}
impl Real for f64 {}

/// A GPU to run kernels on, and the options and count of multiply-adds that it shares with the CPU's kernels.
#[derive(Clone)]
pub struct Kernels {
    pub gpu: Gpu,
    pub(super) context: Context,
}

impl Kernels {
    pub fn new(gpu: &Gpu, context: &Context) -> Self {
        Self { gpu: gpu.clone(), context: context.clone() }
    }
}

/// A module compiled for items of `size` bytes, which it only moves.
pub(super) fn for_item_size(module: Module, size: usize) -> Module {
    module.of(if size == 4 { "u32" } else { "u64" })
}

/// A number of entries, or an error if it is past the limit.
pub(super) fn entry_count(entries: f64) -> Result<usize> {
    match entries <= MOST_ENTRIES as f64 {
        true => Ok(entries as usize),
        false => Err(Error::too_large(format!(
            "a sparse tensor on the GPU has at most {MOST_ENTRIES} entries, not {entries}"
        ))),
    }
}

/// Every CUDA module of the tensor kernels, for each type that it is used with.
pub fn modules() -> impl Iterator<Item = Module> {
    let typed = [ENTRIES, DENSE, ROWS].into_iter().flat_map(|module| [module.of("f64"), module.of("f32")]);
    typed.chain([LISTS, RADIX.of("u64"), BUCKETS, GROUPS])
}
