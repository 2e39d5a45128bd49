//! The kernels for NVIDIA GPUs, on f32 and f64. Each `.cu` file is launched from the Rust files that name it.

mod axes;
mod buckets;
mod contract;
mod dense;
mod elementwise;
mod fused;
mod gemm;
mod groups;
mod key;
mod lists;
mod pattern;
mod radix;
mod rows;
mod sparse;
mod tensor;

pub use pattern::{GpuEntries, GpuPattern};
pub use rows::GpuMatrix;
pub use tensor::{GpuTensor, unsuitable};

use goalc_base::{Error, Result};
use goalc_device::Gpu;
use goalc_device::compile::{Module, module};

use super::{Context, Label, Labelled};
use crate::{DType, Element, Tensor};

const LISTS: Module = module!("lists", "shared.cuh");
const RADIX: Module = module!("radix", "shared.cuh", "keys.cuh");
const GROUPS: Module = module!("groups", "shared.cuh", "keys.cuh");
const BUCKETS: Module = module!("buckets", "shared.cuh", "keys.cuh");
const ENTRIES: Module = module!("entries", "shared.cuh");
const DENSE: Module = module!("dense", "shared.cuh");
const ROWS: Module = module!("rows", "shared.cuh");

/// The items that a block takes, in the kernels that give each thread eight.
const TILE: usize = 2048;
/// Positions in lists are 32-bit, and their sums must not overflow.
const MOST_ENTRIES: u64 = i32::MAX as u64 - (1 << 16);

/// A type of values that GPUs compute with: `f32` or `f64`.
pub trait Real: Element + goalc_base::element::Element {}
impl Real for f32 {}
impl Real for f64 {}

/// A GPU, and the settings and count of work that it shares with the CPU's kernels.
#[derive(Clone)]
pub struct Kernels {
    pub gpu: Gpu,
    context: Context,
}

impl Kernels {
    pub fn new(gpu: &Gpu, context: &Context) -> Self {
        Self { gpu: gpu.clone(), context: context.clone() }
    }
}

/// A module's kernels that move items of so many bytes.
fn moving(module: Module, size: usize) -> Module {
    module.of(if size == 4 { "u32" } else { "u64" })
}

fn entry_count(entries: f64) -> Result<usize> {
    match entries <= MOST_ENTRIES as f64 {
        true => Ok(entries as usize),
        false => Err(Error::too_large(format!(
            "a sparse tensor on the GPU has at most {MOST_ENTRIES} entries, not {entries}"
        ))),
    }
}

impl Context {
    /// Sends the operands of each product to a GPU and fetches its result, if they are real and of extents below 2^32.
    ///
    /// To keep tensors there from one step to the next, give an `Engine` the device instead.
    pub fn on_gpu(self, gpu: &Gpu) -> Self {
        Self { gpu: Some(gpu.clone()), ..self }
    }

    pub(super) fn offloaded(&self, operands: &[Labelled], out: &[Label], dtype: DType) -> Option<Result<Tensor>> {
        let suits = |(tensor, _): &Labelled| unsuitable(tensor.shape(), dtype).is_none();
        let gpu = self.gpu.as_ref().filter(|_| operands.iter().all(suits))?;
        let kernels = Kernels::new(&gpu.within(self.limit.unwrap_or(u64::MAX)), self);
        let product = || {
            let upload = |(tensor, _): &Labelled| Kernels::new(gpu, self).upload(&tensor.cast(dtype)?);
            let tensors = operands.iter().map(upload).collect::<Result<Vec<_>>>()?;
            let labelled: Vec<_> =
                tensors.iter().zip(operands).map(|(tensor, (_, labels))| (tensor, *labels)).collect();
            kernels.download(&kernels.prune(&kernels.product(&labelled, out)?, self.least)?)
        };
        Some(product())
    }
}

/// Every CUDA module of the tensor kernels, for each type that it is used with.
pub fn modules() -> impl Iterator<Item = Module> {
    let typed = [ENTRIES, DENSE, ROWS].into_iter().flat_map(|module| [module.of("f64"), module.of("f32")]);
    typed.chain([LISTS, RADIX.of("u64"), BUCKETS, GROUPS])
}
