//! Arithmetic on tensors within one process. Every CPU kernel gives the same bits on any number of threads. An operation
//! on tensors that lie on a GPU goes to `cuda`.
//!
//! The operations are methods of [`Context`]. `contract` estimates which form of the operands is fastest, and calls:
//!
//! - for two dense operands, `gemm` (on `matrix`), or `loops` where there is too little reuse;
//! - for one sparse operand, `fused`, whose inner loops are in `vectors`;
//! - for two, `sparse`. It makes matrices of them (`numbering`, `rows`), sums each row (`accumulate`, `tiles`,
//!   `carry`), and collects the result (`output`). `repeated` takes over where the patterns have met before;
//! - for a matrix and a vector or a dense matrix, or a masked product, `semiring`, on the loops of `features`;
//! - for tiled operands, `tiled`, which has their other operations too.
//!
//! `elementwise`, `function`, `reduce` and `sweep` do the operations that are not products, and `chain` does several
//! steps row by row. In all kernels a zero, stored or not, annihilates an infinity or NaN, so that a result does not
//! depend on the form of its operands.

mod accumulate;
pub mod calibrate;
mod carry;
pub mod chain;
mod comparison;
mod contract;
#[cfg(feature = "cuda")]
pub mod cuda;
mod elementary;
mod elementwise;
mod features;
mod function;
mod fused;
mod gemm;
mod listed;
mod loops;
mod matrix;
mod nonfinite;
pub(crate) mod numbering;
mod one_hot;
pub mod operand;
mod operator;
mod output;
mod reduce;
mod repeated;
mod rows;
mod semiring;
mod sparse;
mod subscripts;
pub mod sweep;
mod tiled;
mod tiles;
mod vectors;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

pub use comparison::{Comparison, Support};
use goalc_base::costs::DeviceCosts;

pub use function::Function;
pub use operator::Operator;
pub use semiring::masked::labels_of as masked_labels;
pub use subscripts::{Einsum, Subscripts};

use crate::Tensor;

/// Names a mode within one operation. Modes with the same label are the same index.
pub type Label = u32;

/// A tensor, and a label for each of its modes.
pub type Labelled<'a> = (&'a Tensor, &'a [Label]);

/// A way of multiplying. The kernels choose for themselves unless told, which is for tests and measurements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Method {
    /// By estimated time, for the whole product and then tile by tile.
    #[default]
    Automatic,
    /// Both operands as they are stored.
    AsStored,
    /// Both operands sparse; each row is summed in an array.
    DenseAccumulator,
    /// Both operands sparse; each row is summed in a hash table.
    HashAccumulator,
    /// Both operands sparse; a few rows at a time are summed in vectors.
    Panels,
    /// Both operands sparse; tiles of rows are made dense and multiplied by GEMM.
    Tiles,
}

/// The settings of kernels, and a count of their work. Kernels run where their operands lie: on a GPU,
/// or on the current rayon pool.
///
/// ```
/// use goalc::tensor::{Context, Tensor};
///
/// let a = Tensor::from_coordinates(&[2, 2], &[&[0u32, 1], &[1, 0]], vec![2.0, 3.0])?;
/// let (i, j, k) = (0, 1, 2);
/// let square = Context::new().contract((&a, &[i, j]), (&a, &[j, k]), &[i, k])?;
/// assert_eq!(square.to_dense::<f64>()?, [6.0, 0.0, 0.0, 6.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// Results of a smaller magnitude are dropped.
    least: f64,
    /// The most bytes of a result, or of a copy of an operand.
    limit: Option<u64>,
    method: Method,
    /// Whether dense operands give a tiled result where that has a symmetry.
    seeks_symmetry: bool,
    costs: DeviceCosts,
    account: Arc<Account>,
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    pub gpu: Option<goalc_device::Gpu>,
}

/// What a context and its clones have done.
#[derive(Debug, Default)]
struct Account {
    multiply_adds: AtomicU64,
    /// Why operations on a GPU's tensors ran on the CPU.
    obstacles: Mutex<Vec<&'static str>>,
}

impl Context {
    /// Keeps every result, and may use all free memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Discards results whose magnitude is below `least`, as they are produced.
    pub fn drop_below(self, least: f64) -> Self {
        Self { least, ..self }
    }

    /// Refuses a result, or a copy of an operand, of more than `bytes`.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { limit: Some(bytes), ..self }
    }

    /// Multiplies in one way only, where the operands allow it.
    #[doc(hidden)]
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Looks for symmetry in the results of dense operands too, such as `X[i,j] - X[j,i]`, and tiles those that have one.
    #[doc(hidden)]
    pub fn seek_symmetry(self, seeks_symmetry: bool) -> Self {
        Self { seeks_symmetry, ..self }
    }

    /// Chooses kernels by these costs, in place of the default machine's.
    #[doc(hidden)]
    pub fn costs(self, costs: DeviceCosts) -> Self {
        Self { costs, ..self }
    }

    /// The multiply-adds executed through this context and its clones, padding included.
    pub fn multiply_adds(&self) -> u64 {
        self.account.multiply_adds.load(Ordering::Relaxed)
    }

    /// Where it computes.
    #[doc(hidden)]
    pub fn device(&self) -> crate::Device {
        #[cfg(feature = "cuda")]
        if self.gpu.is_some() {
            return crate::Device::Cuda;
        }
        crate::Device::Cpu
    }

    /// The same tensor there, if it fits.
    #[doc(hidden)]
    pub fn on_own_device(&self, tensor: &Tensor) -> goalc_base::Result<Tensor> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu.as_ref().filter(|_| Tensor::fits_gpu(tensor.shape())) {
            return tensor.to_gpu(gpu);
        }
        Ok(tensor.clone())
    }

    /// Why operations on a GPU's tensors have run on the CPU since the last call, as in "the GPU has no kernel for it".
    pub fn take_obstacles(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.account.obstacles.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[cfg(feature = "cuda")]
    fn remark(&self, obstacle: &'static str) {
        let mut obstacles = self.account.obstacles.lock().unwrap_or_else(PoisonError::into_inner);
        if !obstacles.contains(&obstacle) {
            obstacles.push(obstacle);
        }
    }

    fn count(&self, multiply_adds: u64) {
        self.account.multiply_adds.fetch_add(multiply_adds, Ordering::Relaxed);
    }

    /// The same context without a threshold for dropping, for partial sums.
    pub(crate) fn exact(&self) -> Self {
        self.clone().drop_below(0.0)
    }
}
