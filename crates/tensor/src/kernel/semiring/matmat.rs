//! A real sparse matrix times a dense one (SpMM), on its compressed rows. Several modes may make up each side.

use goalc_base::Result;

use crate::kernel::features::{Band, Features, Real, weighted_sums};
use crate::kernel::listed::{Listed, Matrix};
use crate::kernel::operand::Operand;
use crate::kernel::{Context, Label};
use crate::storage::element::Values;
use crate::storage::forms::csr;
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::kept::may_keep;
use crate::storage::memory::{self, CHUNK, pool};
use crate::storage::summation::{FAN_IN, RUN, partial_arrays};
use crate::{DType, Tensor, workers};

/// With fewer columns, most lanes of a vector would be idle.
const FEWEST_COLUMNS: f64 = 8.0;
/// The entries of a task, times the columns of the result, are at most about this many multiply-adds.
const TASK: usize = 1 << 19;

/// `None` unless the dense operand has just those of the matrix's labels that are summed, and the result is dense.
pub(in crate::kernel) fn multiply(
    cx: &Context,
    matrix: &Operand,
    dense: &Operand,
    out: &[Label],
) -> Result<Option<Operand>> {
    let [kept, summed] = [true, false].map(|is_kept| matrix.labels_where(|label| out.contains(&label) == is_kept));
    let (own, len) = (dense.labels_where(|label| !matrix.has(label)), matrix.tensor.stored() as usize);
    let is_product = own.iter().all(|label| out.contains(label))
        && dense.labels.len() == own.len() + summed.len()
        && summed.iter().all(|&label| dense.has(label));
    let (dtype, columns) = (matrix.tensor.dtype(), volume(&dense.extents(&own)));
    let is_affordable =
        [&kept, &summed].iter().all(|side| !side.is_empty() && csr::is_small(&matrix.extents(side), len))
            && may_keep(len * size_of::<u64>());
    let suits = columns >= FEWEST_COLUMNS && matches!(dtype, DType::F32 | DType::F64) && !matrix.tensor.has_blocks();
    if !is_product || !is_affordable || !suits {
        return Ok(None);
    }
    let rows = Listed::new(matrix)?.matrix(&kept, &summed)?;
    if 4 * rows.csr.filled_rows() < rows.csr.height() {
        return Ok(None);
    }
    let (shape, labels) = ([matrix.extents(&kept), dense.extents(&own)].concat(), [kept, own.clone()].concat());
    memory::ensure_room("a dense tensor", volume(&shape) * dtype.size() as f64, cx.limit)?;
    let dense = dense.packed(&[summed, own].concat(), cx.limit)?.tensor.dense()?;
    let values = match dtype {
        DType::F32 => product::<f32>(&rows, dense.data(), columns as usize),
        _ => product::<f64>(&rows, dense.data(), columns as usize),
    }?;
    cx.count(len as u64 * columns as u64);
    Ok(Some(Operand { tensor: Tensor::packed(shape, &row_major(labels.len()), values), labels }))
}

fn product<T: Real>(Matrix { csr, values }: &Matrix, data: &[T], len: usize) -> Result<Values> {
    let features = Features { data: &data[..csr.width * len], stride: len, head_stride: 0, heads: 1, len };
    // A task's part of the result stays in the cache from its clearing to its check.
    let bands = csr.bands(TASK / len, CHUNK / 4 / len);
    let lengths = Vec::from_iter(bands.iter().map(|rows| rows.len() * len));
    let partial_sums = partial_arrays(csr.len(), FAN_IN * RUN) * len;
    let _claim = memory::claim_array::<T>(partial_sums * bands.len().min(rayon::current_num_threads()))?;
    let of_band = |task: usize, out: &mut [T]| {
        workers::poll();
        let band = Band::of(csr, bands[task].clone());
        weighted_sums(band, &T::view(values)[band.starts[0] as usize..], features, out);
    };
    memory::filled_in_parts(pool::spare(csr.height() * len), &lengths, &of_band).map(T::wrap)
}
