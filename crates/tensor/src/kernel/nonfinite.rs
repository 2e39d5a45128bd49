//! Corrects a product for infinities and NaN in one operand, when the other was summed before the product.
//!
//! `x * (y1 + y2)` is not `x * y1 + x * y2` if `x` is infinite or NaN: `inf * 2 + inf * -1` is NaN, and so is
//! `NaN * 1 + NaN * -1`, although a zero sum annihilates. The two do agree if `y1` and `y2` have the same signs. So
//! entries that are not finite are multiplied once more, by the sum of each class of signs, and added to the product.
//! This changes only results that are not finite, and costs in proportion to the entries that such values meet.

use goalc_base::Result;

use super::function::map;
use super::operand::Operand;
use super::{Context, Label};
use crate::Tensor;
use crate::storage::element::{Scalar, with_type};

impl Context {
    /// Corrects the product of `x` and `y_summed`, which is `y` summed over the labels that it alone has.
    pub(super) fn correct_for_early_sum(
        &self,
        mut product: Tensor,
        x: &Operand,
        [y, y_summed]: [&Operand; 2],
        out: &[Label],
    ) -> Result<Tensor> {
        if y.labels.len() == y_summed.labels.len() || x.tensor.is_finite() {
            return Ok(product);
        }
        let nonfinite = x.with(with_type!(x.tensor.dtype(), T => {
            map(&x.tensor, |value: T| if value.finite() { T::ZERO } else { value })?
        }));
        let nonfinite = nonfinite.without_zeros()?;
        let is_complex = x.tensor.dtype().is_complex();
        // NaN times any number but zero is NaN already.
        let no_sum_is_zero = y_summed.tensor.nnz() as f64 == y_summed.volume();
        if !is_complex
            && no_sum_is_zero
            && nonfinite.tensor.to_coordinates::<f64>()?.1.iter().all(|value| value.is_nan())
        {
            return Ok(product);
        }

        let (met, origin) = part_that_meets(y, &nonfinite)?;
        let sum_origin: Vec<u64> = y.modes(&y_summed.labels).into_iter().map(|mode| origin[mode]).collect();
        let imaginary_signs: &[i8] = if is_complex { &[-1, 0, 1] } else { &[0] };
        let classes =
            [-1, 0, 1].into_iter().flat_map(|real| imaginary_signs.iter().map(move |&imaginary| [real, imaginary]));
        let exact = self.exact();
        for class in classes.filter(|&class| class != [0, 0]) {
            let members = with_type!(met.dtype(), T => {
                map(&met, |value: T| if signs(value) == class { value } else { T::ZERO })?
            });
            let sum =
                exact.reduce((&members, &y.labels), &y_summed.labels)?.embed(y_summed.tensor.shape(), &sum_origin)?;
            let terms = exact.product(nonfinite.clone(), y_summed.with(sum), out)?.arranged(out)?;
            self.add_block(&mut product, &vec![0; out.len()], &terms)?;
        }
        Ok(product)
    }
}

/// The signs of the real and the imaginary part. NaN counts as positive.
fn signs<T: Scalar>(value: T) -> [i8; 2] {
    let value = value.to_complex();
    [value.re, value.im].map(|part| if part < 0.0 { -1 } else { i8::from(part != 0.0) })
}

/// The smallest block of `y` that holds all that the entries of a sparse operand meet, and its origin.
fn part_that_meets(y: &Operand, sparse: &Operand) -> Result<(Tensor, Vec<u64>)> {
    let entries = sparse.tensor.coordinates()?;
    let (mut block, mut origin) = (y.tensor.clone(), vec![0; y.labels.len()]);
    for (indices, &label) in entries.indices.iter().zip(&sparse.labels) {
        let Some(mode) = y.mode(label) else { continue };
        let positions = (0..entries.len()).map(|entry| indices.get(entry));
        let first = positions.clone().min().unwrap_or(0);
        block = block.slice(mode, first..positions.max().map_or(0, |last| last + 1))?;
        origin[mode] = first;
    }
    Ok((block, origin))
}
