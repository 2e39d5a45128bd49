//! A sparse vector times a sparse matrix (SpMSpV), as in a step of a search, at the cost of the rows that it picks.
//!
//! A table has the place of each column in the result. The matrix keeps it, so a product clears only what it has set.

use std::sync::{Arc, PoisonError};

use goalc_base::Result;

use crate::kernel::listed::{Listed, Matrix};
use crate::kernel::operand::Operand;
use crate::kernel::{Context, Label, Method};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, is_negligible};
use crate::storage::forms::csr;
use crate::storage::forms::indices::Indices;
use crate::storage::kept::may_keep;
use crate::storage::summation::{Compensated, RUN};
use crate::storage::{memory, simd};
use crate::{Tensor, workers};

/// How many of the vector's entries ahead the row that one picks is prefetched.
const AHEAD: usize = 12;
/// The values in a cache line, in double precision.
const LINE: usize = 8;
/// A term here takes about as long as this many entries of a product with a dense vector.
const COST_OF_TERM: usize = 3;

/// Whether a product is better done here than with the vector made dense. It is known only if that takes no transposing.
pub(in crate::kernel) fn picks_few_entries(vector: &Operand, matrix: &Operand) -> Result<bool> {
    let are_lists = !vector.tensor.is_dense() && !matrix.tensor.is_dense() && !matrix.tensor.has_blocks();
    let ([summed], [_, _], true) = (&vector.labels[..], &matrix.labels[..], are_lists) else { return Ok(false) };
    let starts = matrix.mode(*summed).and_then(|mode| matrix.tensor.free_placement()?.starts_along(mode));
    let Some(starts) = starts else { return Ok(false) };
    let rows = csr::flattened(&[(&vector.tensor.coordinates()?.indices[0], 0)], vector.tensor.stored() as usize)?;
    let terms: usize = rows.iter().map(|&row| (starts[row as usize + 1] - starts[row as usize]) as usize).sum();
    Ok(COST_OF_TERM * terms < matrix.tensor.stored() as usize)
}

/// `None` unless the operands are a vector and a matrix whose compressed rows can be kept.
pub(in crate::kernel) fn multiply(
    cx: &Context,
    vector: &Operand,
    matrix: &Operand,
    out: &[Label],
) -> Result<Option<Operand>> {
    let (&[summed], &[kept], 2) = (&vector.labels[..], out, matrix.labels.len()) else { return Ok(None) };
    let entries = matrix.tensor.stored() as usize;
    let is_plain = cx.method == Method::Automatic && may_keep(entries * size_of::<u64>());
    if !is_plain || summed == kept || !matrix.has(summed) {
        return Ok(None);
    }
    let (shape, listed) = (matrix.extents(out), Listed::new(matrix)?);
    if !listed.is_small_matrix(entries) {
        return Ok(None);
    }
    let (rows, vector) = (listed.matrix(&[summed], out)?, vector.tensor.coordinates()?);
    let picked = csr::flattened(&[(&vector.indices[0], rows.csr.height() as u64)], vector.len())?;
    let (columns, values) = with_type!(vector.values.dtype(), T => {
        let (columns, sums) = sum_of_rows(cx, &rows, &picked, T::view(&vector.values))?;
        (columns, Arc::new(T::wrap(sums)))
    });
    let list = Coordinates { indices: vec![Arc::new(Indices::U32(columns).fitted(shape[0])?)], values };
    Ok(Some(Operand { tensor: Tensor::sparse(shape, list), labels: vec![kept] }))
}

/// The columns and values of a weighted sum of some rows, in the order in which the columns are met.
fn sum_of_rows<T: Scalar>(cx: &Context, matrix: &Matrix, rows: &[u32], weights: &[T]) -> Result<(Vec<u32>, Vec<T>)> {
    let (csr, values, columns) = (&matrix.csr, T::view(&matrix.values), matrix.csr.columns.as_slice());
    let terms: usize = rows.iter().map(|&row| csr.span(row as usize).len()).sum();
    // A place to spare lets the loop write a column before it knows whether that is new.
    let most = terms.min(csr.width) + 1;
    let (mut found, mut sums) = (memory::zeroed::<u32>(most)?, memory::zeroed::<T>(most)?);
    let mut errors = memory::zeroed::<T>(if rows.len() > RUN { most } else { 0 })?;
    let spare = || csr.spare_table.lock().unwrap_or_else(PoisonError::into_inner);
    let table = spare().take();
    let (mut table, mut count) = (table.map_or_else(|| memory::zeroed(csr.width), Ok)?, 0);
    for (number, (&row, &weight)) in rows.iter().zip(weights).enumerate() {
        if number % RUN == 0 {
            workers::poll();
        }
        if let Some(&later) = rows.get(number + AHEAD) {
            for place in csr.span(later as usize).step_by(LINE).take(2).chain([csr.starts[later as usize + 1] as usize])
            {
                simd::prefetch(columns, place);
                simd::prefetch(values, place);
            }
            for &column in columns[csr.span(rows[number + AHEAD / 3] as usize)].iter().take(LINE) {
                simd::prefetch(&table, column as usize);
            }
        }
        let span = csr.span(row as usize);
        for (&column, &value) in columns[span.clone()].iter().zip(&values[span]) {
            // Places count from one, so that zero can stand for none.
            let known = table[column as usize] as usize;
            (found[count], count) = (column, count + usize::from(known == 0));
            let place = std::hint::select_unpredictable(known == 0, count, known) - 1;
            table[column as usize] = place as u32 + 1;
            let term = weight.annihilating_times(value);
            match errors.get_mut(place) {
                None => sums[place] = sums[place].plus(term),
                Some(error) => {
                    let mut total = Compensated { sum: sums[place], error: *error };
                    total.add(term);
                    (sums[place], *error) = (total.sum, total.error);
                }
            }
        }
    }
    found[..count].iter().for_each(|&column| table[column as usize] = 0);
    *spare() = Some(table);
    cx.count(terms as u64);
    let kept = (0..count).fold(0, |kept, place| {
        (found[kept], sums[kept]) = (found[place], sums[place]);
        kept + usize::from(!is_negligible(sums[kept], cx.least))
    });
    Ok((memory::shortened(found, kept), memory::shortened(sums, kept)))
}
