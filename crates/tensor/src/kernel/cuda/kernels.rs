//! What all GPU kernels share: the device, the CUDA modules, and the limits on lists.

use goalc_base::{Error, Result};
use goalc_device::Gpu;
use goalc_device::compile::{Module, module};

use crate::storage::kept::Kept;
use crate::{Context, Element};

pub(super) const LISTS: Module = module!("lists", "numbers.cuh", "shared.cuh");
pub(super) const RADIX: Module = module!("radix", "numbers.cuh", "shared.cuh", "keys.cuh");
pub(super) const GROUPS: Module = module!("groups", "numbers.cuh", "shared.cuh", "keys.cuh");
pub(super) const BUCKETS: Module = module!("buckets", "numbers.cuh", "shared.cuh", "keys.cuh", "warp_sort.cuh");
pub(super) const ENTRIES: Module = module!("entries", "numbers.cuh", "shared.cuh");
pub(super) const SPARSITY: Module = module!("sparsity", "numbers.cuh", "shared.cuh");
pub(super) const VALUES: Module = module!("values", "numbers.cuh", "shared.cuh");
pub(super) const PASS: Module = module!("pass", "numbers.cuh", "shared.cuh", "formulas.cuh");
pub(super) const ROWS: Module = module!("rows", "numbers.cuh", "shared.cuh", "warp_sort.cuh");
pub(super) const PAIRS: Module = module!("pairs", "numbers.cuh");
pub(super) const MASKED: Module = module!("masked", "numbers.cuh", "shared.cuh");

/// The items of one block, in the kernels that give each of its 256 threads eight.
pub(super) const TILE: usize = 2048;
/// The most entries of a sparse tensor. Positions are 32-bit, and the sum of two must not overflow.
pub(super) const MOST_ENTRIES: u64 = i32::MAX as u64 - (1 << 16);

/// Under a memory limit nothing larger is kept, since plans do not count it.
const MOST_KEPT_UNDER_LIMIT: usize = 1 << 20;

/// A type of values that entries are assembled in on a GPU: `f32` or `f64`.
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

    /// What is kept under a key, or else made. It takes about so many bytes.
    pub(super) fn kept<K: PartialEq, V: Clone>(
        &self,
        kept: &Kept<K, V>,
        key: K,
        bytes: usize,
        make: impl FnOnce() -> Result<V>,
    ) -> Result<V> {
        if let Some(known) = kept.get(&key) {
            return Ok(known);
        }
        let value = make()?;
        if bytes <= MOST_KEPT_UNDER_LIMIT || self.context.limit.is_none_or(|limit| limit == u64::MAX) {
            kept.set(key, value.clone());
        }
        Ok(value)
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

/// Every CUDA module of the tensor kernels for types that it is used with, and last some passes.
pub fn modules() -> impl Iterator<Item = Module<'static>> {
    let typed = [ENTRIES, ROWS].into_iter().flat_map(|module| [module.of("f64"), module.of("f32")]);
    typed
        .chain([
            LISTS,
            RADIX.of("u64"),
            BUCKETS,
            GROUPS,
            SPARSITY,
            VALUES.of("c128"),
            VALUES.of("i64"),
            MASKED.of("c64"),
            PAIRS.of("c128"),
        ])
        .chain(super::source::samples())
}
