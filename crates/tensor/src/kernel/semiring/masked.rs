//! A product of two sparse matrices at the entries of a third, `M[i,j] * A[i,k] * B[k,j]`, as in counting triangles.
//!
//! Each entry is the dot product of a row of `A` and a column of `B`. The longer of the two is scattered into an array,
//! once for all entries that use it, and the shorter is walked. So a hub costs no more than its neighbours do (Chiba and
//! Nishizeki, 1985), and the product without the mask is never formed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use goalc_base::{Error, Result};
use rayon::prelude::*;

use super::matvec::of_row;
use super::{Semiring, Term};
use crate::kernel::listed::{Listed, Matrix};
use crate::kernel::operand::Operand;
use crate::kernel::{Context, Label};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::csr::Csr;
use crate::storage::memory::budget::{self, CallLimit};
use crate::storage::{memory, simd};
use crate::workers;

/// If no column of `B` is longer, all are walked, and the mask needs no transposing.
const ALWAYS_WALKED: usize = 32;
const TASK_ROWS: usize = 512;
/// How many of the mask's entries ahead the row that one walks is prefetched.
const AHEAD: usize = 4;

/// The labels `i`, `j` and `k`, if three operands are such a product and the result lacks `k`.
pub fn labels_of(mask: &[Label], a: &[Label], b: &[Label], out: &[Label]) -> Option<[Label; 3]> {
    let apart = |own: &[Label]| match *own {
        [x, y] if mask.contains(&x) != mask.contains(&y) => Some(if mask.contains(&x) { (x, y) } else { (y, x) }),
        _ => None,
    };
    let ((i, k), (j, other_k)) = (apart(a)?, apart(b)?);
    (mask.len() == 2 && i != j && k == other_k && !out.contains(&k)).then_some([i, j, k])
}

/// The product on the mask's pattern. `None` if an operand has far more rows or columns than entries.
pub(in crate::kernel) fn multiply(
    cx: &Context,
    [mask, a, b]: [&Operand; 3],
    [i, j, k]: [Label; 3],
) -> Result<Option<Operand>> {
    let is_mask_finite = mask.tensor.is_finite();
    let (mask, a, b) = (Listed::new(mask)?, Listed::new(a)?, Listed::new(b)?);
    let entries = mask.pattern.len() + a.pattern.len() + b.pattern.len();
    if ![&mask, &a, &b].iter().all(|operand| operand.is_small_matrix(entries)) {
        return Ok(None);
    }
    let (a, b) = (a.matrix(&[i], &[k])?, b.matrix(&[j], &[k])?);
    let by = |row: Label, column: Label| mask.pattern.csr(&[row], &[column]);
    let values = with_type!(mask.values.dtype(), T => {
        let dots = Mutex::new(memory::zeroed::<T>(mask.pattern.len())?);
        if b.csr.longest_row() <= ALWAYS_WALKED {
            add_dots(cx, &*by(i, j)?, [&a, &b], usize::MAX, &dots)?;
        } else {
            add_dots(cx, &*by(i, j)?, [&a, &b], 1, &dots)?;
            add_dots(cx, &*by(j, i)?, [&b, &a], 0, &dots)?;
        }
        let (mut dots, factors) = (dots.into_inner().unwrap_or_else(PoisonError::into_inner), T::view(&mask.values));
        memory::for_chunks(&mut dots, &|start, dots| {
            dots.iter_mut().zip(&factors[start..]).for_each(|(dot, &factor)| *dot = dot.annihilating_times(factor));
        });
        if !is_mask_finite {
            redo_nonfinite(&*by(i, j)?, factors, [&a, &b], &mut dots);
        }
        T::wrap(dots)
    });
    mask.pattern.with_values(&[], values).map(Some)
}

/// Writes the dot products of those entries whose row of `walked` is shorter than that of `scattered` plus `margin`.
fn add_dots<T: Scalar>(
    cx: &Context,
    mask: &Csr,
    [scattered, walked]: [&Matrix; 2],
    margin: usize,
    dots: &Mutex<Vec<T>>,
) -> Result<()> {
    let (next, limit, width) = (AtomicUsize::new(0), CallLimit::current(), scattered.csr.width);
    let (own_values, values, partners) = (T::view(&scattered.values), T::view(&walked.values), mask.columns.as_slice());
    let work = |_| {
        let _entered = limit.enter();
        let (mut dense, mut found) = (memory::zeroed::<T>(width)?, Vec::new());
        loop {
            let first = next.fetch_add(TASK_ROWS, Ordering::Relaxed);
            if first >= mask.height() {
                return Ok::<_, Error>(());
            }
            workers::poll();
            let mut terms = 0;
            for row in (first..mask.height().min(first + TASK_ROWS)).filter(|&row| !mask.span(row).is_empty()) {
                let own = scattered.csr.span(row);
                let (columns, too_long) =
                    (&scattered.csr.columns.as_slice()[own.clone()], own.len().saturating_add(margin));
                columns.iter().zip(&own_values[own]).for_each(|(&column, &value)| dense[column as usize] = value);
                let vector = walked.csr.columns.gather(&dense);
                for place in mask.span(row) {
                    if let Some(later) = partners.get(place + AHEAD..=place + 2 * AHEAD) {
                        let start = walked.csr.starts[later[0] as usize] as usize;
                        simd::prefetch(&walked.csr.starts, later[AHEAD] as usize);
                        simd::prefetch(walked.csr.columns.as_slice(), start);
                        simd::prefetch(values, start);
                    }
                    let span = walked.csr.span(partners[place] as usize);
                    if span.len() < too_long {
                        terms += span.len() as u64;
                        found.push((
                            mask.entry(place),
                            of_row(Semiring::sum_of(Term::Times), values, vector, span).total,
                        ));
                    }
                }
                columns.iter().for_each(|&column| dense[column as usize] = T::ZERO);
            }
            cx.count(terms);
            let mut dots = dots.lock().unwrap_or_else(PoisonError::into_inner);
            found.drain(..).for_each(|(entry, dot)| dots[entry] = dot);
        }
    };
    let threads = budget::affordable_threads(width * size_of::<T>()).min(mask.height().div_ceil(TASK_ROWS));
    (0..threads).into_par_iter().try_for_each(work)
}

/// An infinity or NaN cannot be taken out of a sum, so such an entry of the mask multiplies each term.
#[cold]
fn redo_nonfinite<T: Scalar>(mask: &Csr, factors: &[T], matrices: [&Matrix; 2], products: &mut [T]) {
    let entries = |side: usize, row: usize| {
        let Matrix { csr, values } = matrices[side];
        csr.span(row).map(move |place| (csr.columns.as_slice()[place], T::view(values)[place]))
    };
    for row in 0..mask.height() {
        let mut own: Option<HashMap<u32, T>> = None;
        for place in mask.span(row).filter(|&place| !factors[mask.entry(place)].finite()) {
            let (own, entry) = (own.get_or_insert_with(|| entries(0, row).collect()), mask.entry(place));
            let term =
                |(inner, b): (u32, T)| Some(factors[entry].annihilating_times(*own.get(&inner)?).annihilating_times(b));
            products[entry] =
                entries(1, mask.columns.as_slice()[place] as usize).filter_map(term).fold(T::ZERO, T::plus);
        }
    }
}
