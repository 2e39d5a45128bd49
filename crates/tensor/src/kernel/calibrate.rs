//! Measures the table of costs that kernels and plans are chosen by, with one timed operation for each cost.

use std::time::{Duration, Instant};

use goalc_base::costs::KernelCosts;
use goalc_base::{Error, Result};

use super::{Context, Function, Label, Method};
use crate::Tensor;

/// The median of so many samples counts. Each lasts several of the system's time slices, and so shows a shared core.
const SAMPLES: usize = 3;
const SAMPLE_TIME: Duration = Duration::from_millis(25);
/// Entries in each row of the sparse matrices, enough that arithmetic outweighs the work of starting a row.
const ROW_ENTRIES: u64 = 64;
/// The columns of the dense operand of a sparse product, which are several vectors.
const DENSE_COLUMNS: u64 = 64;
/// The rows of the operands. They keep a core busy for milliseconds, and a GPU for far longer than it takes to start.
const CORE_ROWS: u64 = 1 << 12;
#[cfg(feature = "cuda")]
const GPU_ROWS: u64 = 1 << 16;
/// A matrix product is `i,k` times `k,j`.
const I: Label = 0;
const J: Label = 1;
const K: Label = 2;

/// What is timed on a device. Each operation returns when its work has finished.
trait Timed {
    type Value;
    fn place(&self, tensor: Tensor) -> Result<Self::Value>;
    /// The product of `a`, under these labels, and `b[k,j]`, summed over `k`.
    fn multiply(&self, a: &Self::Value, labels: [Label; 2], b: &Self::Value, method: Method) -> Result<()>;
    fn apply(&self, function: Function, value: &Self::Value) -> Result<()>;
}

impl Timed for Context {
    type Value = Tensor;

    fn place(&self, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor)
    }

    fn multiply(&self, a: &Tensor, labels: [Label; 2], b: &Tensor, method: Method) -> Result<()> {
        self.clone().method(method).contract((a, &labels), (b, &[K, J]), &[I, J]).map(drop)
    }

    fn apply(&self, function: Function, value: &Tensor) -> Result<()> {
        Context::apply(self, function, value).map(drop)
    }
}

#[cfg(feature = "cuda")]
impl Timed for super::cuda::Kernels {
    type Value = super::cuda::GpuTensor;

    fn place(&self, tensor: Tensor) -> Result<Self::Value> {
        self.upload(&tensor)
    }

    fn multiply(&self, a: &Self::Value, labels: [Label; 2], b: &Self::Value, method: Method) -> Result<()> {
        Self::new(&self.gpu, &Context::new().method(method)).product(&[(a, &labels), (b, &[K, J])], &[I, J])?;
        self.gpu.synchronize()
    }

    fn apply(&self, function: Function, value: &Self::Value) -> Result<()> {
        Self::apply(self, function, value, super::Support::Everywhere)?;
        self.gpu.synchronize()
    }
}

/// Measures the costs of one core, for a machine's `cpu`.
pub fn calibrate_cpu() -> Result<KernelCosts> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let pool = pool.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
    pool.install(|| measure(&Context::new(), CORE_ROWS))
}

/// Measures the costs of a GPU, for a machine's `gpu`.
#[cfg(feature = "cuda")]
pub fn calibrate_gpu(gpu: &goalc_device::Gpu) -> Result<KernelCosts> {
    measure(&super::cuda::Kernels::new(gpu, &Context::new()), GPU_ROWS)
}

fn measure<D: Timed>(device: &D, rows: u64) -> Result<KernelCosts> {
    let dense = |rows: u64, columns: u64| {
        device.place(Tensor::from_dense(&[rows, columns], vec![0.5; (rows * columns) as usize])?)
    };
    let sparse = |rows, columns, row_entries| device.place(scattered(rows, columns, row_entries)?);
    let mut costs = KernelCosts::CORE;

    let tiny = dense(2, 2)?;
    costs.call = time_each(1, || device.multiply(&tiny, [I, K], &tiny, Method::AsStored))?;

    let side = 10 * rows.isqrt();
    let square = dense(side, side)?;
    costs.gemm_multiply_add = time_each(side.pow(3), || device.multiply(&square, [I, K], &square, Method::AsStored))?;

    let (matrix, columns) = (sparse(rows, rows, ROW_ENTRIES)?, dense(rows, DENSE_COLUMNS)?);
    let entries = rows * ROW_ENTRIES;
    costs.vector_multiply_add =
        time_each(entries * DENSE_COLUMNS, || device.multiply(&matrix, [I, K], &columns, Method::AsStored))?;

    // A narrow second operand keeps the result small beside the arithmetic.
    let narrow = sparse(rows, 4 * ROW_ENTRIES, ROW_ENTRIES)?;
    costs.scalar_multiply_add =
        time_each(entries * ROW_ENTRIES, || device.multiply(&matrix, [I, K], &narrow, Method::DenseAccumulator))?;

    // The transposed matrix times one entry a row moves each entry twice: into rows, and into the result.
    let selection = sparse(rows, rows, 1)?;
    costs.sparse_entry = time_each(2 * entries, || device.multiply(&matrix, [K, I], &selection, Method::AsStored))?;

    let elements = dense(4 * rows, DENSE_COLUMNS)?;
    let count = 4 * rows * DENSE_COLUMNS;
    costs.dense_element = time_each(count, || device.apply(Function::Relu, &elements))?;
    costs.function = time_each(count, || device.apply(Function::Exp, &elements))?;
    Ok(costs)
}

/// The nanoseconds that `work` takes for each of its `count` units.
fn time_each(count: u64, work: impl Fn() -> Result<()>) -> Result<f64> {
    // The first run fills the caches, and on a GPU compiles the kernel.
    work()?;
    let mut samples = [0.0; SAMPLES];
    for sample in &mut samples {
        let (start, mut runs) = (Instant::now(), 0);
        while runs == 0 || start.elapsed() < SAMPLE_TIME {
            work()?;
            runs += 1;
        }
        *sample = start.elapsed().as_nanos() as f64 / (runs * count) as f64;
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[SAMPLES / 2])
}

/// A matrix with one entry in each of `row_entries` equal stretches of each row, at a pseudo-random place.
fn scattered(rows: u64, columns: u64, row_entries: u64) -> Result<Tensor> {
    let stretch = columns / row_entries;
    let entries = 0..rows * row_entries;
    let row_of = Vec::from_iter(entries.clone().map(|entry| entry / row_entries));
    let column_of =
        Vec::from_iter(entries.map(|entry| entry % row_entries * stretch + goalc_base::digest(&entry) % stretch));
    Tensor::from_coordinates(&[rows, columns], &[&row_of, &column_of], vec![0.5; row_of.len()])
}
