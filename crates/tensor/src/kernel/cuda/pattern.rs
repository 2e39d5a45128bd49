//! The public interface for assembling entries that lie on a GPU into sorted COO or CSR. `groups` does the work.

use goalc_base::{Error, Result};
use goalc_device::{DeviceArray, Gpu};

use super::groups::{Groups, Runs};
use super::kernels::{Kernels, Real, entry_count};
use super::lists::Mode;
use super::transfer::unsuitable;
use crate::storage::tensor::ensure_order;
use crate::{Assembly, Context, Form};

/// The coordinates of entries on a GPU, in any order and with duplicates. What is made of them stays there.
///
/// ```no_run
/// use goalc::device::Gpu;
/// use goalc::tensor::{Form, GpuEntries};
///
/// let gpu = Gpu::open(0)?;
/// let entries = GpuEntries::new(&gpu, &[2, 3], &[gpu.upload(&[1, 0, 1])?, gpu.upload(&[2, 0, 2])?])?;
/// let (indices, sums) = entries.assemble(&gpu.upload(&[1.0, 2.0, 3.0])?, Form::Compressed)?;
/// assert_eq!(gpu.download(&indices[0])?, [0, 1, 2]);
/// assert_eq!(gpu.download(&sums)?, [2.0, 4.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
pub struct GpuEntries {
    kernels: Kernels,
    modes: Vec<Mode>,
    count: usize,
    method: Assembly,
}

/// The sorted, distinct coordinates of some [`GpuEntries`], and which sum each entry adds to.
pub struct GpuPattern {
    kernels: Kernels,
    runs: Runs,
    indices: Vec<DeviceArray<u32>>,
}

fn ensure_length<T>(what: &str, array: &DeviceArray<T>, wanted: usize) -> Result<()> {
    if array.len() == wanted {
        Ok(())
    } else {
        Err(Error::usage(format!("there must be {wanted} {what}, not {}", array.len())))
    }
}

impl GpuEntries {
    /// From one array of indices a mode, counted from 0.
    pub fn new(gpu: &Gpu, shape: &[u64], indices: &[DeviceArray<u32>]) -> Result<Self> {
        ensure_order(shape.len())?;
        let count = entry_count(indices.first().map_or(0, DeviceArray::len) as f64)?;
        indices.iter().try_for_each(|indices| ensure_length("indices in every mode", indices, count))?;
        let fault = match unsuitable(shape) {
            _ if shape.is_empty() || indices.len() != shape.len() => {
                Some("it needs modes, and an array of indices for each")
            }
            _ if count > 0 && shape.contains(&0) => Some("a mode of extent 0 has no room for entries"),
            fault => fault,
        };
        fault.map_or(Ok(()), |fault| Err(Error::usage(format!("cannot assemble {shape:?} on a GPU: {fault}"))))?;
        let modes =
            indices.iter().zip(shape).map(|(indices, &extent)| Mode { indices: indices.clone(), extent }).collect();
        Ok(Self { kernels: Kernels::new(gpu, &Context::new()), modes, count, method: Assembly::Automatic })
    }

    /// Sorts in one way only, which is for tests and measurements. All ways give the same bits.
    #[doc(hidden)]
    pub fn method(self, method: Assembly) -> Self {
        Self { method, ..self }
    }

    /// The sorted, distinct coordinates as one array a mode, and the sum of the values at each.
    ///
    /// In [`Form::Compressed`] the first mode's array holds offsets, which for a matrix is CSR.
    pub fn assemble<T: Real>(
        &self,
        values: &DeviceArray<T>,
        form: Form,
    ) -> Result<(Vec<DeviceArray<u32>>, DeviceArray<T>)> {
        ensure_length("values", values, self.count)?;
        let (groups, sums) = self.kernels.add_duplicates(self.method, &self.modes, &values.cast(), T::DTYPE)?;
        Ok((self.indices(&groups, form)?, sums.cast()))
    }

    /// The same coordinates, kept for many sets of values.
    pub fn pattern(&self, form: Form) -> Result<GpuPattern> {
        let groups = self.kernels.groups_by(self.method, &self.modes, self.count)?;
        Ok(GpuPattern { indices: self.indices(&groups, form)?, runs: groups.runs, kernels: self.kernels.clone() })
    }

    fn indices(&self, groups: &Groups, form: Form) -> Result<Vec<DeviceArray<u32>>> {
        let of_mode = |mode| match (mode, form) {
            (_, Form::Dense) => Err(Error::usage("entries on a GPU are assembled into a sparse form")),
            (0, Form::Compressed) => self.kernels.row_offsets(groups),
            _ => self.kernels.firsts(groups, mode),
        };
        (0..self.modes.len()).map(of_mode).collect()
    }
}

impl GpuPattern {
    /// The number of distinct coordinates.
    pub fn nnz(&self) -> usize {
        self.runs.heads.marked
    }

    /// The number of entries that it was made from.
    pub fn count(&self) -> usize {
        self.runs.heads.positions
    }

    /// One array for each mode.
    pub fn indices(&self) -> &[DeviceArray<u32>] {
        &self.indices
    }

    /// Queues one pass that adds a value for each entry into a sum for each coordinate. The arrays must not overlap.
    pub fn assemble<T: Real>(&self, values: &DeviceArray<T>, sums: &DeviceArray<T>) -> Result<()> {
        ensure_length("values", values, self.count()).and_then(|()| ensure_length("sums", sums, self.nnz()))?;
        self.kernels.add_up(&self.runs, T::DTYPE, &values.cast(), &sums.cast())
    }
}
