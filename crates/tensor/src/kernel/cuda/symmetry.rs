//! The symmetry of dense tensors on a GPU. They store all of their elements, and know a symmetry so that `pairs` can
//! spare work. It is checked for inputs, and inferred for products and sums.

use std::sync::Arc;

use goalc_base::Result;

use super::kernels::Kernels;
use super::operand::Operand;
use super::tensor::GpuTensor;
use crate::kernel::sweep::{Binary, Formula, Reduction, Step, Sweep};
use crate::symmetry::infer::{self, Use};
use crate::symmetry::tolerance;
use crate::{Function, Label, Symmetry};

/// A result with fewer modes is not searched for a symmetry that its operands lack, since no product could gain much.
const FEWEST_MODES: usize = 4;

impl GpuTensor {
    /// The same tensor, which knows a symmetry if it is dense.
    pub fn knowing(self, symmetry: Symmetry) -> Self {
        Self { symmetry: (self.is_dense() && !symmetry.is_none()).then(|| Arc::new(symmetry)), ..self }
    }

    pub fn known_symmetry(&self) -> Symmetry {
        self.symmetry.as_deref().cloned().unwrap_or_else(|| Symmetry::none(self.shape.len()))
    }

    fn is_same(&self, other: &Self) -> bool {
        (self.values.as_ptr(), &self.shape, &self.strides) == (other.values.as_ptr(), &other.shape, &other.strides)
    }
}

/// The result, with the symmetry that `infer` finds from the uses of dense operands.
fn inferred(result: Operand, operands: &[&Operand], infer: impl FnOnce(&Operand, &[Use]) -> Symmetry) -> Operand {
    let first = |own: &Operand| operands.iter().position(|other| other.tensor.is_same(&own.tensor)).unwrap_or_default();
    let is_repeated =
        || result.labels.len() >= FEWEST_MODES && operands.iter().enumerate().any(|(at, own)| first(own) < at);
    if operands.iter().any(|own| !own.tensor.is_dense())
        || operands.iter().all(|own| own.tensor.symmetry.is_none()) && !is_repeated()
    {
        return result;
    }
    let symmetries = Vec::from_iter(operands.iter().map(|own| own.tensor.known_symmetry()));
    let uses = operands.iter().zip(&symmetries).map(|(own, symmetry)| Use {
        tensor: first(own),
        symmetry,
        labels: &own.labels,
    });
    let symmetry = infer(&result, &Vec::from_iter(uses));
    Operand { tensor: result.tensor.knowing(symmetry), labels: result.labels }
}

pub fn of_product(product: Operand, a: &Operand, b: &Operand) -> Operand {
    inferred(product, &[a, b], |product, uses| {
        let all = a.labels.iter().chain(b.labels.iter().filter(|&&label| !a.has(label)));
        let summed: Vec<Label> = all.copied().filter(|&label| !product.has(label)).collect();
        infer::product([uses[0], uses[1]], &product.labels, &summed).result
    })
}

pub fn of_sum(sum: Operand, terms: &[(f64, Operand)]) -> Operand {
    inferred(sum, &Vec::from_iter(terms.iter().map(|term| &term.1)), |sum, uses| {
        let weighted = Vec::from_iter(terms.iter().map(|term| term.0).zip(uses.iter().copied()));
        infer::sum(&weighted, &sum.labels, &sum.tensor.shape, sum.tensor.dtype)
    })
}

impl Kernels {
    /// Whether a tensor is dense, real and finite, and has a symmetry up to rounding. This waits for the GPU.
    pub fn shows_symmetry(&self, tensor: &GpuTensor, symmetry: &Symmetry) -> Result<bool> {
        if !tensor.is_dense() || tensor.dtype.is_complex() {
            return Ok(false);
        }
        let own = Operand::numbered(tensor);
        let largest = |mut formula: Formula, operands: &[Operand]| {
            formula.steps.push(Step::Apply(Function::Abs, formula.steps.len() - 1));
            let sweep = Sweep { reduction: Reduction::Max, ..Sweep::of(formula, tensor.dtype) };
            self.download(&self.sweep(&sweep, operands, &[])?.tensor).map(|largest| largest.sum().re)
        };
        let scale = largest(Formula::identity(), std::slice::from_ref(&own))?;
        for relation in symmetry.generators() {
            let image = Operand { tensor: tensor.clone(), labels: relation.image(&own.labels).collect() };
            let difference = Formula::of(if relation.phase.negates { Binary::Plus } else { Binary::Minus });
            if !scale.is_finite()
                || !tolerance::is_rounding(largest(difference, &[own.clone(), image])?, scale, tensor.dtype)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
