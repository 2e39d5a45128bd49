//! Sums, quotients, comparisons and functions of tensors, each as the sweep of a small formula.

use goalc_base::Result;
use goalc_device::launch::Grid;

use super::kernels::{Kernels, VALUES};
use super::operand::Operand;
use super::symmetry::of_sum;
use super::tensor::GpuTensor;
use crate::kernel::sweep::{Binary, Constant, Formula, Step, Sweep};
use crate::kernel::{Comparison, Support};
use crate::storage::summation::RUN;
use crate::{DType, Function, Label};

/// The most terms of one kernel. More would not fit its registers and arguments.
const MOST_TERMS: usize = 8;

/// A function of the first operand. With [`Support::Nonzeros`], zeros stay as they are.
pub fn function_of(function: Function, support: Support) -> Formula {
    within(support, Formula { steps: vec![Step::Operand(0), Step::Apply(function, 0)] })
}

fn within(support: Support, mut formula: Formula) -> Formula {
    if support == Support::Nonzeros {
        let (value, first) = (formula.steps.len() - 1, formula.add(Step::Operand(0)));
        formula.steps.push(Step::Apply(Function::Nonzero, first));
        formula.steps.push(Step::Binary(Binary::Times, value + 1, value));
    }
    formula
}

/// The sum of the operands, each times its coefficient.
fn weighted_sum(coefficients: impl Iterator<Item = f64>) -> Formula {
    let mut steps = Vec::new();
    for (operand, coefficient) in coefficients.enumerate() {
        let earlier = steps.len().checked_sub(1);
        steps.push(Step::Operand(operand));
        if coefficient != 1.0 {
            let own = steps.len() - 1;
            steps.extend([
                Step::Constant(Constant::Float(coefficient.to_bits())),
                Step::Binary(Binary::Times, own, own + 1),
            ]);
        }
        steps.extend(earlier.map(|earlier| Step::Binary(Binary::Plus, earlier, steps.len() - 1)));
    }
    Formula { steps }
}

impl Kernels {
    /// A formula of one operand. If that keeps zeros or the tensor is dense, only its distinct values are visited.
    fn map(&self, formula: Formula, dtype: DType, tensor: &GpuTensor) -> Result<GpuTensor> {
        if !tensor.is_dense() && !formula.vanishes(dtype, &|_| true) {
            return self.map(formula, dtype, &self.densified(tensor, &tensor.layout())?);
        } else if tensor.stored() == 0 {
            return self.cast(tensor, dtype);
        }
        Ok(tensor.with_distinct(self.zip(formula, dtype, &[&tensor.distinct()])?))
    }

    /// A formula of tensors of one shape.
    fn zip(&self, formula: Formula, dtype: DType, tensors: &[&GpuTensor]) -> Result<GpuTensor> {
        let operands = Vec::from_iter(tensors.iter().map(|tensor| Operand::numbered(tensor)));
        Ok(self.sweep(&Sweep::of(formula, dtype), &operands, &operands[0].labels)?.arranged(&operands[0].labels))
    }

    pub(super) fn scale(&self, tensor: &GpuTensor, factor: f64) -> Result<GpuTensor> {
        let scaled = self.map(weighted_sum([factor].into_iter()), tensor.dtype, tensor)?;
        Ok(GpuTensor { symmetry: tensor.symmetry.clone(), ..scaled })
    }

    /// Applies a function to every element, or to those that are not zero.
    pub fn apply(&self, function: Function, tensor: &GpuTensor, support: Support) -> Result<GpuTensor> {
        let dtype = function.result_type(tensor.dtype);
        self.cast(&self.map(function_of(function, support), tensor.dtype.promote(dtype), tensor)?, dtype)
    }

    pub(super) fn divide(&self, a: &GpuTensor, b: &GpuTensor) -> Result<GpuTensor> {
        self.zip(Formula::of(Binary::Over), a.dtype.promote(b.dtype).inexact(), &[a, b])
    }

    /// One where a comparison holds, and zero elsewhere.
    pub(super) fn compare(
        &self,
        comparison: Comparison,
        a: &GpuTensor,
        b: &GpuTensor,
        support: Support,
    ) -> Result<GpuTensor> {
        self.zip(within(support, Formula::of(Binary::Compare(comparison))), a.dtype.promote(b.dtype), &[a, b])
    }

    /// The sum of one or more terms with coefficients. Each label of `out` must be in one of them.
    pub(super) fn combine(&self, terms: &[(f64, Operand)], out: &[Label], dtype: DType) -> Result<Operand> {
        if terms.len() > MOST_TERMS {
            let first = if terms.len() > RUN { terms.len() / 2 } else { terms.len() - (MOST_TERMS - 1) };
            let part = |terms: &[(f64, Operand)]| {
                let own =
                    Vec::from_iter(out.iter().copied().filter(|&label| terms.iter().any(|term| term.1.has(label))));
                self.combine(terms, &own, dtype).map(|sum| (1.0, sum))
            };
            let rest = if terms.len() > RUN { vec![part(&terms[first..])?] } else { terms[first..].to_vec() };
            return self.combine(&[vec![part(&terms[..first])?], rest].concat(), out, dtype);
        }
        let operands = Vec::from_iter(terms.iter().map(|term| term.1.clone()));
        Ok(of_sum(self.sweep(&Sweep::of(weighted_sum(terms.iter().map(|term| term.0)), dtype), &operands, out)?, terms))
    }

    /// The sum of tensors of one shape. Sparse terms are added into the sum of the dense ones, if there are any.
    pub(super) fn sum(&self, terms: &[&GpuTensor], dtype: DType) -> Result<GpuTensor> {
        let (dense, sparse): (Vec<&GpuTensor>, Vec<&GpuTensor>) =
            terms.iter().filter(|term| term.stored() > 0).partition(|term| term.is_dense());
        let (first, later) = if dense.is_empty() { (&sparse[..], &[][..]) } else { (&dense[..], &sparse[..]) };
        if first.len() + later.len() < 2 {
            return self.cast(first.first().unwrap_or(&terms[0]), dtype);
        }
        let first = Vec::from_iter(first.iter().map(|term| (1.0, Operand::numbered(term))));
        let labels = &first[0].1.labels;
        let sum = self.combine(&first, labels, dtype)?.arranged(labels);
        let sum = if later.is_empty() { sum } else { GpuTensor { symmetry: None, ..sum } };
        later.iter().try_for_each(|term| self.add_block(&sum, &vec![0; labels.len()], term)).map(|()| sum)
    }

    /// Without the values whose magnitude is below `least`.
    pub(super) fn prune(&self, tensor: GpuTensor, least: f64) -> Result<GpuTensor> {
        if least <= 0.0 {
            return Ok(tensor);
        } else if !tensor.is_dense() {
            return self.significant(&tensor, least);
        }
        let (distinct, dtype) = (tensor.distinct(), tensor.dtype);
        let (layout, len) = (distinct.layout(), distinct.stored() as usize);
        let (old, new) = (self.packed(&distinct, &layout)?, self.dense(&distinct.shape, dtype, &layout, false)?);
        self.gpu.launch(
            VALUES.of(dtype.name()),
            "zero_below",
            Grid::each(len),
            &[&len, &old.values, &least, &new.values],
        )?;
        self.thinned(&tensor.with_distinct(new))
    }
}
