//! The sweep: a formula of any operands at each point of their labels, reduced over some of those, in one pass.
//!
//! It does all that is not a sum of products: maxima, minima, powers, and chains of elementwise work. Only the points
//! that can matter are visited. `domain` finds them from the sparse operands, `access` says where they lie in each array,
//! and `pass` runs over them with the `formula` and the `reduction`. `products` picks out those that have kernels of
//! their own.

mod access;
mod domain;
mod formula;
mod pass;
mod products;
mod reduction;

use goalc_base::{Error, Result};
use serde::{Deserialize, Serialize};

use access::{Access, Blocks, Loops, Nest, packed};
pub(super) use access::{BATCH, with_width};
use domain::Domain;
pub(super) use formula::Registers;
pub use formula::{Binary, Constant, Formula, Step};
use pass::{Pass, Source};
pub use reduction::Reduction;
pub(super) use reduction::fold_rows;

use super::listed::{Listed, Pattern};
use super::operand::{Operand, extent_in, result_of};
use super::{Context, Function, Label, Labelled};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{Dense, volume};
use crate::{DType, Form, Tensor};

/// A sparse operand is read from a dense copy if that has no more than this many elements for each entry visited.
const MOST_COPIED_PER_ENTRY: f64 = 2.0;
/// A result loses its zeros, and with them the sparsity that it shares, if fewer than this share of it is not zero.
const PRUNED_BELOW: f64 = 0.9;
/// More points than this could not be counted, nor visited in a lifetime.
const MOST_POINTS: f64 = 1e18;

/// What a sweep computes. Its operands are those of the formula, and then the conditions.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sweep {
    pub formula: Formula,
    /// The type to which the formula's operands are converted, and of the result.
    pub dtype: DType,
    /// A point takes part only where none of the last so many operands is zero.
    pub conditions: usize,
    pub reduction: Reduction,
    /// The value of an element for which no point takes part. Without conditions it must be zero.
    pub otherwise: Constant,
}

impl Sweep {
    /// The formula at every point, summed over any labels that the result lacks.
    pub fn of(formula: Formula, dtype: DType) -> Self {
        Self { formula, dtype, conditions: 0, reduction: Reduction::Sum, otherwise: Constant::ZERO }
    }
}

impl Context {
    /// Runs a sweep. It reduces over the labels that `out` lacks.
    #[doc(hidden)]
    pub fn sweep(&self, sweep: &Sweep, operands: &[Labelled], out: &[Label]) -> Result<Tensor> {
        result_of(operands, out)?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.on_device(super::cuda::Operation::Sweep(sweep, out), operands) {
            return result;
        }
        let converted = |(position, &(tensor, labels)): (usize, &Labelled)| {
            // A conversion could round a small condition to zero.
            let is_condition = position + sweep.conditions >= operands.len() && tensor.dtype() != sweep.dtype;
            let tensor = if is_condition { &self.apply(Function::Nonzero, tensor)? } else { tensor };
            let tensor = if tensor.order() == 0 { &tensor.clone().into_form(Form::Dense)? } else { tensor };
            Operand::new((&tensor.cast(sweep.dtype)?, labels))
        };
        let operands = operands.iter().enumerate().map(converted).collect::<Result<Vec<_>>>()?;
        self.swept(sweep, &operands, out)?.arranged(out)
    }

    /// [`Context::sweep`] on operands of the sweep's type.
    pub(super) fn swept(&self, sweep: &Sweep, operands: &[Operand], out: &[Label]) -> Result<Operand> {
        let all = labels_by_layout(operands);
        let extent = |label: &Label| extent_in(&Vec::from_iter(operands), *label);
        let shape = Vec::from_iter(out.iter().map(extent));
        let reduced: f64 = all.iter().filter(|own| !out.contains(&own.0)).map(|own| own.1 as f64).product();
        let filled = |value: Constant| match value.is_zero() {
            true => Operand { tensor: Tensor::zeros(&shape, sweep.dtype), labels: out.to_vec() },
            false => with_type!(sweep.dtype, T => {
                Operand { tensor: Tensor::filled(&shape, value.to::<T>()), labels: out.to_vec() }
            }),
        };
        if all.iter().any(|&(_, extent)| extent == 0) {
            let is_empty_product = sweep.reduction == Reduction::Prod && sweep.conditions == 0;
            return Ok(filled(if is_empty_product { Constant::ONE } else { sweep.otherwise }));
        }
        if let Some(product) = products::run(self, sweep, operands, out)? {
            return Ok(product);
        }
        let listed = |operand: &Operand| (!operand.tensor.is_dense()).then(|| Listed::new(operand)).transpose();
        let lists = operands.iter().map(listed).collect::<Result<Vec<_>>>()?;
        let domain = self.domain(sweep, operands, &lists)?;
        let pattern = domain.as_ref().map(|domain| &domain.pattern);
        if pattern.is_some_and(|pattern| pattern.len() == 0) {
            return Ok(filled(sweep.otherwise));
        }
        let dense: Loops = all.into_iter().filter(|own| !pattern.is_some_and(|pattern| pattern.has(own.0))).collect();
        let points = pattern.map_or(1, Pattern::len) as f64 * dense.iter().map(|own| own.1 as f64).product::<f64>();
        if points > MOST_POINTS {
            return Err(Error::too_large(format!("a step would visit {points:.1e} points")));
        }

        let nest = Nest::new(pattern, dense, out);
        let source =
            |position: usize| self.source(&operands[position], lists[position].as_ref(), domain.as_ref(), &nest);
        let arguments = operands.len() - sweep.conditions;
        let always_holds = |&position: &usize| {
            let (tensor, both) = (&operands[position].tensor, domain.as_ref().zip(lists[position].as_ref()));
            both.is_some_and(|(domain, list)| domain.is_within(&list.pattern) && tensor.nnz() == tensor.stored())
        };
        let pass = Pass {
            sweep,
            nest: &nest,
            sources: (0..arguments).map(source).collect::<Result<_>>()?,
            filters: (arguments..operands.len()).filter(|own| !always_holds(own)).map(source).collect::<Result<_>>()?,
            out,
            points_with_zeros: (sweep.conditions == 0).then_some(reduced),
        };
        let result = with_type!(sweep.dtype, T => pass.run::<T>(self.limit))?;
        let may_have_zeros = sweep.formula.makes_zeros()
            || !pass.filters.is_empty()
            || lists
                .iter()
                .flatten()
                .any(|list| domain.as_ref().is_some_and(|domain| !domain.is_within(&list.pattern)));
        let is_list =
            !result.tensor.is_dense() && result.labels.iter().all(|&label| pattern.is_some_and(|own| own.has(label)));
        if is_list && may_have_zeros { thinned(result) } else { Ok(result) }
    }

    /// The entries outside which no point takes part, or the formula is zero. `None` if all points must be visited.
    fn domain(&self, sweep: &Sweep, operands: &[Operand], lists: &[Option<Listed>]) -> Result<Option<Domain>> {
        let arguments = operands.len() - sweep.conditions;
        let patterns = |wanted: &dyn Fn(usize) -> bool| {
            let lists = lists.iter().enumerate().filter(|&(position, _)| wanted(position));
            Vec::from_iter(lists.filter_map(|(_, list)| Some(&list.as_ref()?.pattern)))
        };
        let vanishes = |is_zero: &dyn Fn(usize) -> bool| {
            with_type!(sweep.dtype, T => {
                let known = |position: usize| match &operands[position].tensor {
                    _ if is_zero(position) => Some(T::ZERO),
                    scalar if scalar.order() == 0 => scalar.as_dense::<T>().map(|values| values[0]),
                    _ => None,
                };
                sweep.formula.value_given(&known) == Some(T::ZERO)
            })
        };
        let needed = match sweep.conditions {
            0 => patterns(&|position| {
                // An operand may be given twice, as in a square.
                let is_alike = |other: usize| match (&lists[position], &lists[other]) {
                    (Some(a), Some(b)) => position == other || a.pattern.is_same(&b.pattern),
                    _ => false,
                };
                lists[position].is_some() && vanishes(&is_alike)
            }),
            _ => patterns(&|position| position >= arguments),
        };
        let sparse = patterns(&|_| true);
        let mut domain = if !needed.is_empty() {
            Domain::meeting(&needed, self.limit)?
        } else if sweep.conditions == 0 && !sparse.is_empty() && vanishes(&|position| lists[position].is_some()) {
            Domain::union(&sparse, self.limit)?
        } else {
            return Ok(None);
        };
        // An operand that is too large to copy is searched, for which the domain needs all of its labels.
        for own in sparse {
            if !is_worth_copying(own, &domain) {
                let labels = Vec::from_iter(own.labels.iter().copied().zip(own.sparsity.shape.iter().copied()));
                domain = domain.repeated(&labels, self.limit)?;
            }
        }
        Ok(Some(domain))
    }

    fn source(&self, operand: &Operand, list: Option<&Listed>, domain: Option<&Domain>, nest: &Nest) -> Result<Source> {
        if let (Some(Listed { pattern, block, values, .. }), Some(domain)) = (list, domain)
            && pattern.labels.iter().all(|&label| domain.pattern.has(label))
            && (domain.is_within(pattern) || !is_worth_copying(pattern, domain))
        {
            let len = access::points(block);
            let blocks = domain.positions_in(pattern)?.map_or(Blocks::InOrder(len), |at| Blocks::At(len, at));
            return Ok(Source { values: values.clone(), offset: 0, access: Access::new(nest, blocks, &packed(block)) });
        }
        let Dense { values, offset, strides } = operand.tensor.dense_within(self.limit)?;
        let strides = Vec::from_iter(operand.labels.iter().copied().zip(strides));
        Ok(Source { values, offset, access: Access::new(nest, Blocks::None, &strides) })
    }
}

/// A list without its zeros, if it has many.
pub(super) fn thinned(list: Operand) -> Result<Operand> {
    if (list.tensor.nnz() as f64) < PRUNED_BELOW * list.tensor.stored() as f64 {
        list.without_zeros()
    } else {
        Ok(list)
    }
}

fn is_worth_copying(pattern: &Pattern, domain: &Domain) -> bool {
    let extents = pattern.labels.iter().zip(&pattern.sparsity.shape);
    let repeats: f64 =
        extents.filter(|(label, _)| !domain.pattern.has(**label)).map(|(_, &extent)| extent as f64).product();
    volume(&pattern.sparsity.shape) <= MOST_COPIED_PER_ENTRY * domain.pattern.len() as f64 * repeats
}

/// All labels with their extents. Those of the largest operand come last, as they lie in its memory.
fn labels_by_layout(operands: &[Operand]) -> Loops {
    let mut by_size = Vec::from_iter(operands);
    by_size.sort_by_key(|operand| std::cmp::Reverse(operand.tensor.stored()));
    let mut all = Loops::new();
    for operand in by_size {
        let new = operand.labels_where(|label| all.iter().all(|known| known.0 != label));
        all.splice(0..0, new.iter().copied().zip(operand.extents(&new)));
    }
    all
}
