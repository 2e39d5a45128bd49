//! Products of sparse matrices whose patterns have been multiplied before, as in a time step or a multigrid set-up.
//!
//! The first operand's sparsity keeps that of the result. Only values are then computed, in the same order as without
//! it, and all such results share one sparsity.

use std::sync::Arc;

use goalc_base::Result;

use super::listed::{Listed, Matrix};
use super::operand::Operand;
use super::rows::{Product, Rows};
use super::semiring::{Partial, Semiring, Term};
use super::sweep::Reduction;
use super::{Context, Label, Method, sparse};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::entry_bytes;
use crate::storage::forms::csr::Csr;
use crate::storage::kept::may_keep;
use crate::storage::memory::{self, CHUNK, budget, pool};
use crate::storage::sparsity::Sparsity;
use crate::{Tensor, workers};

/// A result's sparsity is kept only if it has at most this many entries for each of the operands'.
const MOST_GROWTH: usize = 4;

/// The product, if its sparsity is kept. The operands must have no stored zeros, unless they are finite and summed.
pub(super) fn multiply(
    cx: &Context,
    semiring: Semiring,
    a: &Operand,
    b: &Operand,
    out: &[Label],
) -> Result<Option<Operand>> {
    let entries = (a.tensor.stored() + b.tensor.stored()) as usize;
    let [rows, inner] = [true, false].map(|is_kept| a.labels_where(|label| out.contains(&label) == is_kept));
    let columns = b.labels_where(|label| !a.has(label));
    let is_plain = cx.method == Method::Automatic && cx.least <= 0.0 && may_keep(entries * size_of::<u64>());
    if !is_plain || [rows.len(), inner.len(), columns.len(), b.labels.len()] != [1, 1, 1, 2] || !b.has(inner[0]) {
        return Ok(None);
    }
    let (left, right) = (Listed::new(a)?, Listed::new(b)?);
    if !left.is_small_matrix(entries) || !right.is_small_matrix(entries) {
        return Ok(None);
    }
    let modes = [left.pattern.modes(&inner), right.pattern.modes(&inner)].concat();
    let find = || sparsity_of(cx, [a, b], out, MOST_GROWTH * entries);
    let Some(sparsity) = left.pattern.sparsity.product_with(&right.pattern.sparsity, modes, find)? else {
        return Ok(None);
    };
    let (a, b, result) = (left.matrix(&rows, &inner)?, right.matrix(&inner, &columns)?, sparsity.csr([&[0], &[1]])?);
    let bytes = sparsity.len * entry_bytes(&sparsity.shape, a.values.dtype());
    memory::ensure_room("a sparse result", bytes as f64, cx.limit)?;
    let values = with_type!(a.values.dtype(), T => T::wrap(values_of::<T>(cx, semiring, [&a, &b], &result)?));
    Ok(Some(Operand {
        tensor: Tensor::on_sparsity(&sparsity, &[], Arc::new(values))?,
        labels: [rows, columns].concat(),
    }))
}

/// The elements that have a term. `None` if they are too many, or the product has a faster way than row by row.
fn sparsity_of(cx: &Context, operands: [&Operand; 2], out: &[Label], most: usize) -> Result<Option<Arc<Sparsity>>> {
    let ones = |own: &Operand| {
        let len = own.tensor.stored() as usize;
        let values = with_type!(own.tensor.dtype(), T => T::wrap(memory::filled(len, |_, part| part.fill(T::ONE))?));
        own.tensor.with_values(values).map(|tensor| own.with(tensor))
    };
    let uncounted = Context { account: Arc::default(), ..cx.clone() };
    let product = sparse::multiply_by_rows(&uncounted, [&ones(operands[0])?, &ones(operands[1])?], out, most)?;
    product.map(|product| Ok(product.tensor.placement()?.sparsity)).transpose()
}

fn values_of<T: Scalar>(cx: &Context, semiring: Semiring, [a, b]: [&Matrix; 2], result: &Csr) -> Result<Vec<T>> {
    let product = Product::new(Rows::<T>::of(a), Rows::of(b), result.width, 0.0, true)?;
    // Each task has an array of totals, so there are only as many as keep the threads busy.
    let threads = budget::affordable_threads(result.width * size_of::<T>());
    let tasks = if threads == 1 { 1 } else { (2 * threads).min(result.len().div_ceil(CHUNK)).max(1) };
    let first_row =
        |task: usize| result.starts.partition_point(|&start| (start as usize) < task * result.len() / tasks);
    let cuts = Vec::from_iter((0..tasks).map(first_row).chain([result.height()]));
    let lengths = Vec::from_iter(cuts.windows(2).map(|cut| (result.starts[cut[1]] - result.starts[cut[0]]) as usize));
    let _claim = memory::claim_array::<T>(threads * result.width)?;
    memory::filled_in_parts(pool::spare(result.len()), &lengths, &|task, mut out: &mut [T]| {
        let (mut totals, mut terms) = (vec![semiring.reduction.identity::<T>(); result.width], 0);
        let totals = &mut totals[..];
        semiring.specialised::<T, _>(
            #[inline(always)]
            |semiring| {
                for row in cuts[task]..cuts[task + 1] {
                    if row % 1024 == 0 {
                        workers::poll();
                    }
                    product.for_terms(
                        product.a.span(row..row + 1),
                        #[inline(always)]
                        |x, columns, values| {
                            terms += columns.len() as u64;
                            for (&column, &value) in columns.iter().zip(values) {
                                let total = &mut totals[column as usize];
                                *total = match semiring.reduction {
                                    Reduction::Sum => total.plus(x.times(value)),
                                    _ => semiring.step(Partial { total: *total, taken: T::ZERO }, value, x).total,
                                };
                            }
                        },
                    );
                    let columns = &result.columns.as_slice()[result.span(row)];
                    for (value, &column) in
                        out.split_off_mut(..columns.len()).unwrap_or_default().iter_mut().zip(columns)
                    {
                        *value = std::mem::replace(&mut totals[column as usize], semiring.reduction.identity());
                    }
                }
            },
        );
        cx.count(if semiring == Semiring::sum_of(Term::Times) { terms } else { 0 });
    })
}
