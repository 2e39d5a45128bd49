//! A sparse matrix times a dense vector (SpMV), either way round. Several modes may make up each side.
//!
//! Values that are new are read where they lie: row by row if they are sorted so, and otherwise scattered into the
//! result. Values that are used again and again get a sliced form. All three ways take a row's terms in the same order,
//! in segments of [`RUN`], and so give the same bits.

use std::ops::Range;

use goalc_base::Result;

use super::{Partial, Semiring, Term};
use crate::Tensor;
use crate::kernel::listed::Listed;
use crate::kernel::operand::Operand;
use crate::kernel::sweep::{Constant, Reduction};
use crate::kernel::{Context, Label};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::csr::{self, Csr};
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::forms::indices::BLOCK;
use crate::storage::forms::sliced::{LANES, Sliced, WINDOW, Window};
use crate::storage::kept::may_keep;
use crate::storage::memory::{self, pool};
use crate::storage::ordering::keys::Mode;
use crate::storage::simd::{self, Gather, STREAM_AHEAD};
use crate::storage::summation::RUN;
use crate::storage::views::picked;
use crate::workers;

/// The rows of one task.
const TASK_ROWS: usize = 4 * WINDOW;

/// Reduces over the labels of `matrix` that `out` lacks. `None` unless those are the vector's, and the result is about
/// as small as the matrix. Without a vector, the term must be the matrix's entry.
pub fn multiply(
    cx: &Context,
    (semiring, otherwise): (Semiring, Constant),
    matrix: &Operand,
    vector: Option<&Operand>,
    out: &[Label],
) -> Result<Option<Operand>> {
    let [kept, summed] = [true, false].map(|is_kept| matrix.labels_where(|label| out.contains(&label) == is_kept));
    let (shape, width, len) = (matrix.extents(&kept), matrix.extents(&summed), matrix.tensor.stored() as usize);
    let fits = |vector: &Operand| vector.labels.len() == summed.len() && summed.iter().all(|&label| vector.has(label));
    let is_affordable = csr::is_small(&shape, len) && csr::is_small(&width, len) && may_keep(len * size_of::<u64>());
    if kept.is_empty() || summed.is_empty() || !vector.is_none_or(fits) || !is_affordable {
        return Ok(None);
    }
    let matrix = Listed::new(matrix)?;
    if !matrix.block.is_empty() {
        return Ok(None);
    }
    let sides = [&kept, &summed].map(|labels| matrix.pattern.modes(labels));
    let vector = vector.map(|vector| vector.packed(&summed, cx.limit)?.tensor.dense()).transpose()?;
    let values = with_type!(matrix.values.dtype(), T => {
        // These zeros are never read, and so take no memory.
        let unread = memory::reserved::<T>(if vector.is_none() { volume(&width) as usize } else { 0 })?;
        let vector = vector.as_ref().map_or(&unread[..], |vector| vector.data());
        let product = Product { semiring, otherwise: otherwise.to(), values: T::view(&matrix.values), vector };
        T::wrap(product.run(&matrix, [&sides[0], &sides[1]])?)
    });
    cx.count(if semiring == Semiring::sum_of(Term::Times) { len as u64 } else { 0 });
    Ok(Some(Operand { tensor: Tensor::packed(shape, &row_major(kept.len()), values), labels: kept }))
}

/// The reduction of the entries at some places, which make up one row.
#[inline(always)]
pub fn of_row<T: Scalar>(semiring: Semiring, values: &[T], vector: Gather<T>, places: Range<usize>) -> Partial<T> {
    match places.len() {
        ..=RUN => of_segment(semiring, values, vector, places),
        _ => of_long_row(semiring, values, vector, places),
    }
}

#[inline(always)]
fn of_segment<T: Scalar>(semiring: Semiring, values: &[T], vector: Gather<T>, places: Range<usize>) -> Partial<T> {
    let pairs = values[places.clone()].iter().zip(vector.at(places));
    pairs.fold(
        semiring.nothing(),
        #[inline(always)]
        |partial, (&a, x)| semiring.step(partial, a, x),
    )
}

#[inline(never)]
fn of_long_row<T: Scalar>(semiring: Semiring, values: &[T], vector: Gather<T>, places: Range<usize>) -> Partial<T> {
    let segment = |start: usize| {
        let places = start..places.end.min(start + RUN);
        semiring.specialised::<T, _>(
            #[inline(always)]
            |semiring| of_segment(semiring, values, vector, places.clone()),
        )
    };
    semiring.joined(places.clone().step_by(RUN).map(segment))
}

struct Product<'a, T> {
    semiring: Semiring,
    otherwise: T,
    values: &'a [T],
    vector: &'a [T],
}

impl<T: Scalar> Product<'_, T> {
    fn run(&self, matrix: &Listed, sides @ [rows, columns]: [&[usize]; 2]) -> Result<Vec<T>> {
        let sparsity = &matrix.pattern.sparsity;
        let height = volume(&picked(&sparsity.shape, rows)) as usize;
        let in_tasks = |fill: &(dyn Fn(usize, &mut [T]) + Sync)| {
            let lengths = Vec::from_iter((0..height).step_by(TASK_ROWS).map(|first| TASK_ROWS.min(height - first)));
            memory::filled_in_parts(pool::spare(height), &lengths, &|task, out| {
                workers::poll();
                fill(task * TASK_ROWS, out);
            })
        };
        if let Some(sliced) = matrix.forms.sliced(sides, || Sliced::new(&*sparsity.csr(sides)?, self.values))? {
            in_tasks(&|first, out| {
                let mut partials = Vec::new();
                for (window, out) in sliced.windows[first / WINDOW..].iter().zip(out.chunks_mut(WINDOW)) {
                    self.by_slices(&sliced, window, &mut partials, out);
                }
            })
        } else if sparsity.is_sorted_by(rows)? {
            let csr = sparsity.csr(sides)?;
            in_tasks(&|first, out| self.by_rows(&csr, first, out))
        } else {
            self.scattered([&sparsity.modes(rows), &sparsity.modes(columns)], height)
        }
    }

    fn by_rows(&self, csr: &Csr, first: usize, out: &mut [T]) {
        let vector = csr.columns.gather(self.vector);
        self.semiring.specialised::<T, _>(
            #[inline(always)]
            |semiring| {
                for (out, span) in out.iter_mut().zip(csr.starts[first..].windows(2)) {
                    simd::prefetch(self.values, span[0] as usize + STREAM_AHEAD);
                    simd::prefetch(csr.columns.as_slice(), span[0] as usize + STREAM_AHEAD);
                    let partial = of_row(semiring, self.values, vector, span[0] as usize..span[1] as usize);
                    *out = semiring.result(partial, self.otherwise);
                }
            },
        );
    }

    fn by_slices(&self, sliced: &Sliced, window: &Window, partials: &mut Vec<Partial<T>>, out: &mut [T]) {
        let (values, vector) = (T::view(&sliced.values), sliced.columns.gather(self.vector));
        partials.clear();
        partials.resize(window.segments + 1, self.semiring.nothing());
        simd::vectorised(
            #[inline(always)]
            || {
                self.semiring.specialised::<T, _>(
                    #[inline(always)]
                    |semiring| {
                        let mut start = window.start;
                        for (len, segments) in &window.slices {
                            let places = start..start + *len as usize * LANES;
                            let (totals, taken) = of_slice(semiring, &values[places.clone()], vector, places.clone());
                            for (lane, &segment) in segments.iter().enumerate() {
                                partials[segment as usize] = Partial { total: totals[lane], taken: taken[lane] };
                            }
                            start = places.end;
                        }
                    },
                );
            },
        );
        for (row, further) in &window.long_rows {
            partials[*row] = self.semiring.joined([*row].into_iter().chain(further.clone()).map(|own| partials[own]));
        }
        let results = out.iter_mut().zip(&partials[..window.rows]);
        results.for_each(|(out, &partial)| *out = self.semiring.result(partial, self.otherwise));
    }

    fn scattered(&self, [rows, columns]: [&[Mode]; 2], height: usize) -> Result<Vec<T>> {
        let mut totals = memory::filled(height, |_, part| part.fill(self.semiring.reduction.identity()))?;
        // For a sum, the terms of each row's current segment. Otherwise, whether any term took part.
        let mut counts = memory::zeroed::<u8>(height)?;
        let mut finished: Vec<(u32, T)> = Vec::new();
        let (mut of_rows, mut of_columns) = ([0; BLOCK], [0; BLOCK]);
        for (block, values) in self.values.chunks(BLOCK).enumerate() {
            workers::poll();
            csr::flatten(rows, block * BLOCK, &mut of_rows[..values.len()]);
            csr::flatten(columns, block * BLOCK, &mut of_columns[..values.len()]);
            let (totals, counts) = (&mut totals[..height], &mut counts[..height]);
            self.semiring.specialised::<T, _>(
                #[inline(always)]
                |semiring| {
                    for ((&a, &row), &column) in values.iter().zip(&of_rows).zip(&of_columns) {
                        let (total, count) = (&mut totals[row as usize], &mut counts[row as usize]);
                        if usize::from(*count) == RUN {
                            finished.push((row, *total));
                            (*total, *count) = (T::ZERO, 0);
                        }
                        let x = if semiring.term == Term::Matrix && !semiring.skips_other_zeros {
                            T::ZERO
                        } else {
                            self.vector[column as usize]
                        };
                        let partial = semiring.step(Partial { total: *total, taken: T::ZERO }, a, x);
                        *total = partial.total;
                        match semiring.reduction {
                            Reduction::Sum => *count += 1,
                            _ => *count |= u8::from(!partial.taken.is_zero()),
                        }
                    }
                },
            );
        }
        finished.sort_by_key(|segment| segment.0);
        for segments in finished.chunk_by(|a, b| a.0 == b.0) {
            let total = &mut totals[segments[0].0 as usize];
            let all = segments.iter().map(|segment| segment.1).chain([*total]);
            *total = self.semiring.joined(all.map(|total| Partial { total, taken: T::ZERO })).total;
        }
        let totals_and_counts = totals.iter_mut().zip(counts);
        totals_and_counts.for_each(|(total, count)| *total = if count == 0 { self.otherwise } else { *total });
        Ok(totals)
    }
}

/// The totals of a slice's lanes, and whether each took any term.
#[inline(always)]
fn of_slice<T: Scalar>(
    semiring: Semiring,
    values: &[T],
    vector: Gather<T>,
    places: Range<usize>,
) -> ([T; LANES], [T; LANES]) {
    let (mut totals, mut taken) = ([semiring.reduction.identity(); LANES], [T::ZERO; LANES]);
    for (a, x) in values.as_chunks::<LANES>().0.iter().zip(vector.in_lanes::<LANES>(places)) {
        simd::prefetch(a, STREAM_AHEAD);
        for lane in 0..LANES {
            let partial = semiring.step(Partial { total: totals[lane], taken: taken[lane] }, a[lane], x[lane]);
            (totals[lane], taken[lane]) = (partial.total, partial.taken);
        }
    }
    // Otherwise the compiler sees that the lanes are stored apart, and keeps them apart throughout.
    match semiring.reduction {
        Reduction::Sum => (std::hint::black_box(totals), taken),
        _ => std::hint::black_box((totals, taken)),
    }
}
