//! Recognises the sweeps that are products in a semiring, such as `min(k: A[i,k] + B[k,j] where A[i,k] * B[k,j])`, and
//! hands them to the kernels that list no points.

use goalc_base::Result;

use super::{Binary, Reduction, Step, Sweep};
use crate::Tensor;
use crate::kernel::operand::Operand;
use crate::kernel::semiring::{Semiring, Term, matvec};
use crate::kernel::{Context, Label, sparse};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{self, row_major, strides_for};
use crate::storage::forms::indices::BLOCK;

fn is_same(a: &Operand, b: &Operand) -> bool {
    a.tensor.is_same(&b.tensor) && a.labels == b.labels
}

/// The sweep's result, if it is such a product.
pub(super) fn run(cx: &Context, sweep: &Sweep, operands: &[Operand], out: &[Label]) -> Result<Option<Operand>> {
    let conditions = &operands[operands.len() - sweep.conditions..];
    // Of two matrices, the second gives the result its columns.
    let last_kept = |own: &&Operand| out.iter().rposition(|&label| own.has(label));
    let is_matrix = |own: &&Operand| !own.tensor.is_dense() && own.labels.len() == 2;
    let is_extreme = matches!(sweep.reduction, Reduction::Max | Reduction::Min);
    let Some(matrix) = conditions.iter().filter(is_matrix).max_by_key(last_kept).filter(|_| is_extreme) else {
        return Ok(None);
    };
    let other = operands.iter().find(|own| !is_same(own, matrix));
    let is_other = |own: &Operand| other.is_some_and(|other| is_same(own, other));
    let (true, Some(term)) =
        (operands.iter().all(|own| is_same(own, matrix) || is_other(own)), term(sweep, operands, matrix))
    else {
        return Ok(None);
    };
    let semiring = Semiring { reduction: sweep.reduction, term, skips_other_zeros: conditions.iter().any(is_other) };
    let Some(other) = other.filter(|other| semiring.skips_other_zeros && !other.tensor.is_dense()) else {
        return matvec::multiply(cx, (semiring, sweep.otherwise), matrix, other, out);
    };
    let is_product = |a: &Operand, b: &Operand| a.labels.iter().all(|label| b.has(*label) != out.contains(label));
    if !is_product(matrix, other) || !is_product(other, matrix) {
        return Ok(None);
    }
    let product = sparse::extremes(cx, semiring, &other.without_zeros()?, &matrix.without_zeros()?, out)?;
    if sweep.otherwise.is_zero() {
        return Ok(Some(product));
    }
    let filled = with_type!(sweep.dtype, T => filled_around::<T>(&product.tensor, sweep.otherwise.to(), cx.limit))?;
    Ok(Some(product.with(filled)))
}

/// The formula as a term of `matrix` and the one other operand.
fn term(sweep: &Sweep, operands: &[Operand], matrix: &Operand) -> Option<Term> {
    let steps = &sweep.formula.steps;
    let is_matrix = |step: usize| match steps[step] {
        Step::Operand(operand) => Some(is_same(&operands[operand], matrix)),
        _ => None,
    };
    match *steps.last()? {
        Step::Binary(Binary::Plus, x, y) if is_matrix(x)? != is_matrix(y)? => Some(Term::Plus),
        Step::Binary(Binary::Times, x, y) if is_matrix(x)? != is_matrix(y)? => Some(Term::Times),
        _ => Some(if is_matrix(steps.len() - 1)? { Term::Matrix } else { Term::Other }),
    }
}

/// A dense tensor with the stored entries of a sparse one, and `otherwise` elsewhere.
fn filled_around<T: Scalar>(sparse: &Tensor, otherwise: T, limit: Option<u64>) -> Result<Tensor> {
    let (shape, layout, entries) = (sparse.shape(), row_major(sparse.order()), sparse.coordinates()?);
    let (mut elements, strides) = (dense::allocate_to_overwrite::<T>(shape, limit)?, strides_for(shape, &layout));
    elements.fill(otherwise);
    for (block, values) in T::view(&entries.values).chunks(BLOCK).enumerate() {
        let offsets = &mut [0; BLOCK][..values.len()];
        entries.add_offsets(block * BLOCK, &strides, offsets);
        offsets.iter().zip(values).for_each(|(&offset, &value)| elements[offset as usize] = value);
    }
    Ok(Tensor::packed(shape.to_vec(), &layout, T::wrap(elements)))
}
