//! The contraction of two tensors: brings any einsum to a standard form, and picks its kernel.
//!
//! Diagonals are taken, and each operand is summed over the labels that it alone has. What remains is a batch of matrix
//! products. Each operand is then made dense or sparse by estimated time, and the pair of forms decides the kernel.

use std::cmp::Reverse;

use goalc_base::Result;
use goalc_base::costs::KernelCosts;

use super::operand::{Operand, Roles, result_of};
use super::semiring::frontier::picks_few_entries;
use super::sweep::{Binary, Formula, Sweep};
use super::{Context, Label, Labelled, Method, fused, gemm, loops, sparse};
use crate::Tensor;
use crate::storage::memory;
use crate::storage::tensor::SPARSE_BELOW;

/// A sparse operand is not made dense below this share of entries, whatever time it would save.
const LEAST_DENSITY: f64 = 0.04;
/// A dense operand is not searched for its nonzeros unless each element takes part in this many multiply-adds.
const LEAST_REUSE: f64 = 16.0;
/// Nor is it searched if this share of a sample of its elements is nonzero.
const SURELY_DENSE: f64 = 0.7;
/// Before sparse operands get a dense result of this many times their entries, a sample must show that it pays.
const SAMPLED_FROM_GROWTH: f64 = 8.0;

impl Context {
    /// The einsum of two tensors. Labels that `out` lacks are summed over, and a label repeated within an operand takes
    /// its diagonal. Types promote as in NumPy. A zero annihilates any factor, even NaN.
    pub fn contract(&self, a: Labelled, b: Labelled, out: &[Label]) -> Result<Tensor> {
        let (shape, dtype) = result_of(&[a, b], out)?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.on_device(super::cuda::Operation::Product(out), &[a, b]) {
            return result;
        }
        if a.0.stored() == 0 || b.0.stored() == 0 {
            return Ok(Tensor::zeros(&shape, dtype));
        }
        if let Some(product) = self.contract_tiles([a, b], out, dtype)? {
            return self.prune(&product);
        }
        let (a, b) = (Operand::new((&a.0.cast(dtype)?, a.1))?, Operand::new((&b.0.cast(dtype)?, b.1))?);
        let a_summed = self.sum_to(a.clone(), |label| b.has(label) || out.contains(&label))?;
        let b_summed = self.sum_to(b.clone(), |label| a.has(label) || out.contains(&label))?;
        let product = self.product(a_summed.clone(), b_summed.clone(), out)?.arranged(out)?;
        let product = self.correct_for_early_sum(product, &a_summed, [&b, &b_summed], out)?;
        self.correct_for_early_sum(product, &b_summed, [&a, &a_summed], out)
    }

    /// The product of operands whose own labels are all in `out`.
    pub(super) fn product(&self, a: Operand, b: Operand, out: &[Label]) -> Result<Operand> {
        let roles = Roles::new(&a, &b, out);
        let [_, m, n, k] = roles.volumes(&a, &b);
        let is_elementwise = self.method == Method::Automatic && is_entry_by_entry(&a, &b, &roles);
        let (a, b) = if is_elementwise { (a, b) } else { self.choose_forms(a, b, out)? };
        let product = match (a.tensor.is_dense(), b.tensor.is_dense()) {
            (true, true) if k == 1.0 || m.min(n) < 2.0 || m * n * k < 256.0 => loops::multiply(self, &a, &b, out)?,
            (true, true) => gemm::multiply(self, &a, &b, out)?,
            (false, false) if is_elementwise => {
                let wider = [&a, &b].into_iter().min_by_key(|own| (Reverse(own.labels.len()), own.tensor.stored()));
                self.count(wider.map_or(0, |own| own.tensor.stored()));
                self.swept(&Sweep::of(Formula::of(Binary::Times), a.tensor.dtype()), &[a, b], out)?
            }
            (false, false) => return sparse::multiply(self, &a, &b, out),
            (false, true) => fused::multiply(self, &a, &[b], out)?,
            (true, false) => fused::multiply(self, &b, &[a], out)?,
        };
        Ok(product.with(self.prune(&product.tensor)?))
    }

    /// Makes operands dense or sparse where the time saved repays the conversion.
    fn choose_forms(&self, a: Operand, b: Operand, out: &[Label]) -> Result<(Operand, Operand)> {
        match self.method {
            Method::Automatic => {}
            Method::AsStored => return Ok((a, b)),
            _ => return Ok((a.sparse()?, b.sparse()?)),
        }
        let roles = Roles::new(&a, &b, out);
        let volumes @ [batch, m, n, k] = roles.volumes(&a, &b);
        let size = a.tensor.dtype().size() as f64;
        let fits = |elements: f64| memory::ensure_room("", 2.0 * elements * size, self.limit).is_ok();
        let is_dense = [a.tensor.is_dense(), b.tensor.is_dense()];
        let density = |x: &Operand, reuse: f64| match x.tensor.is_dense() {
            true if reuse < LEAST_REUSE || batch * m * n * k < 1e6 => 1.0,
            true if x.tensor.sampled_density() > SURELY_DENSE => 1.0,
            true => x.tensor.nnz() as f64 / x.volume(),
            false => x.tensor.stored() as f64 / x.volume(),
        };
        let stored_share = |x: &Operand| x.tensor.stored() as f64 / x.volume();
        let densities = [density(&a, n * stored_share(&b)), density(&b, m * stored_share(&a))];
        let may_be_dense =
            |side: usize, x: &Operand| is_dense[side] || (densities[side] >= LEAST_DENSITY && fits(x.volume()));
        let allowed = [may_be_dense(0, &a), may_be_dense(1, &b)];
        let choices = [[true, true], [false, true], [true, false], [false, false]].into_iter().filter(|&dense| {
            (0..2).all(|side| allowed[side] || !dense[side])
                && (dense != [true; 2] || dense == is_dense || fits(batch * m * n))
        });
        let time = |dense: &[bool; 2]| estimated_time(&self.costs.cpu, volumes, densities, is_dense, *dense);
        let mut dense = choices.min_by(|x, y| time(x).total_cmp(&time(y))).unwrap_or(is_dense);
        // In bands and blocks, terms fall on few elements. A dense result would then be mostly zeros.
        let entries = (a.tensor.stored() + b.tensor.stored()) as f64;
        if is_dense == [false; 2] && dense != is_dense && batch * m * n > SAMPLED_FROM_GROWTH * entries {
            let size = sparse::sample(self, &a, &b, out)?;
            let costs = &self.costs.cpu;
            let sparse_time =
                size.multiply_adds * costs.scalar_multiply_add + (size.entries + entries) * costs.sparse_entry;
            if sparse_time < time(&dense) || size.entries < SPARSE_BELOW * batch * m * n {
                dense = is_dense;
            }
        }
        if is_dense == [false; 2] && dense != is_dense && (picks_few_entries(&a, &b)? || picks_few_entries(&b, &a)?) {
            dense = is_dense;
        }
        let convert = |x: Operand, dense: bool, free: &[Label]| match dense {
            true if x.tensor.is_dense() => Ok(x),
            true => x.packed(&[&roles.batch, &roles.summed, free].concat(), self.limit),
            false => x.sparse(),
        };
        Ok((convert(a, dense[0], &roles.left)?, convert(b, dense[1], &roles.right)?))
    }
}

/// Whether a product has a term for each entry of one operand at most, and gains nothing by treating them as matrices.
fn is_entry_by_entry(a: &Operand, b: &Operand, roles: &Roles) -> bool {
    let wider = match (roles.left.is_empty(), roles.right.is_empty()) {
        (true, true) => return true,
        (false, false) => return false,
        (true, false) => b,
        (false, true) => a,
    };
    let are_sparse = !a.tensor.is_dense() && !b.tensor.is_dense();
    are_sparse && (roles.summed.is_empty() || wider.tensor.has_blocks())
}

/// The time to convert two operands from the forms that they have (`is_dense`) to those wanted (`dense`), and to
/// multiply them, if their entries are spread evenly.
fn estimated_time(
    costs: &KernelCosts,
    [batch, m, n, k]: [f64; 4],
    densities: [f64; 2],
    is_dense: [bool; 2],
    dense: [bool; 2],
) -> f64 {
    let elements = [batch * m * k, batch * n * k];
    let reading = (0..2).map(|side| {
        let (elements, entries) = (elements[side], elements[side] * densities[side]);
        match (is_dense[side], dense[side]) {
            (true, true) => 0.0,
            (false, true) => (elements + 2.0 * entries) * costs.dense_element,
            (true, false) => 2.0 * elements * costs.dense_element + entries * costs.sparse_entry,
            (false, false) => entries * costs.sparse_entry,
        }
    });
    let share: f64 = (0..2).map(|side| if dense[side] { 1.0 } else { densities[side] }).product();
    let multiply_adds = batch * m * n * k * share;
    let results = multiply_adds.min(batch * m * n);
    reading.sum::<f64>()
        + match dense {
            [true, true] if m.min(n).min(k) < 4.0 => {
                multiply_adds * 0.5 * costs.dense_element + results * costs.dense_element
            }
            [true, true] => multiply_adds * costs.gemm_multiply_add + results * costs.dense_element,
            [false, false] => multiply_adds * costs.scalar_multiply_add + results * costs.sparse_entry,
            _ => multiply_adds * costs.vector_multiply_add + results * 2.0 * costs.dense_element,
        }
}
