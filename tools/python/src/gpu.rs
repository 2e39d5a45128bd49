//! The patterns of other libraries' sparse arrays on a GPU, and the memory that goalc holds there.

use goalc::Result;
use goalc::device::Gpu;
use goalc::tensor::ForeignPattern;
use pyo3::prelude::*;

use crate::dlpack::Foreign;
use crate::error::{exception, usage};
use crate::tensor::Tensor;
use crate::threads;

#[pyclass(frozen, module = "goalc._native")]
pub struct Pattern(ForeignPattern);

#[pymethods]
impl Pattern {
    #[new]
    fn new(
        py: Python<'_>,
        extents: Vec<u64>,
        indices: Vec<Bound<'_, Foreign>>,
        compressed: Option<usize>,
    ) -> PyResult<Self> {
        let arrays = Vec::from_iter(indices.iter().map(Bound::get));
        threads::queued(py, || {
            let gpu = arrays.first().map(|first| &first.gpu).filter(|&gpu| arrays.iter().all(|own| own.gpu == *gpu));
            let gpu = gpu.ok_or_else(|| usage("a sparse array needs indices, all on one GPU"))?;
            let indices = arrays.iter().map(|array| array.indices()).collect::<Result<Vec<_>>>()?;
            ForeignPattern::new(gpu, &extents, &indices, compressed).map(Self)
        })
    }

    #[getter]
    fn has_duplicates(&self) -> bool {
        self.0.has_duplicates()
    }

    fn tensor(&self, py: Python<'_>, values: &Tensor) -> PyResult<Tensor> {
        threads::queued(py, || self.0.tensor(&values.0)).map(Tensor)
    }

    fn values_of(&self, py: Python<'_>, tensor: &Tensor) -> PyResult<Tensor> {
        threads::queued(py, || self.0.values_of(&tensor.0)).map(Tensor)
    }
}

#[pyfunction]
pub fn count_gpus(py: Python<'_>) -> usize {
    py.detach(|| Gpu::count().unwrap_or(0))
}

#[pyfunction]
pub fn synchronize(py: Python<'_>, gpu: usize) -> PyResult<()> {
    py.detach(|| Gpu::open(gpu)?.synchronize()).map_err(exception)
}

#[pyfunction]
pub fn release_memory(py: Python<'_>, gpu: usize) -> PyResult<()> {
    py.detach(|| Gpu::open(gpu)?.release_memory()).map_err(exception)
}

#[pyfunction]
pub fn take_peak_memory(gpu: usize) -> PyResult<u64> {
    Gpu::open(gpu).and_then(|gpu| gpu.take_peak_memory()).map_err(exception)
}
