//! Chains of steps on one sparse matrix's pattern, such as the scores, softmax and aggregation of an attention layer.
//!
//! All steps are computed for a few rows before the next rows are begun. So a value for each entry exists only for those
//! rows, in the cache, unless it is a result. The planner finds the chains, this file checks their inputs, and `rows`
//! computes them.

mod rows;

use goalc_base::Result;

use super::Context;
pub use super::features::LONGEST_DOT;
use super::listed::{Listed, Pattern};
use super::operand::{Operand, extent_in};
use super::sweep::{self, Formula, Sweep};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::csr;
use crate::storage::forms::dense::row_major;
use crate::storage::matching::ABSENT;
use crate::storage::{memory, simd};
use crate::{DType, Label, Tensor};
use rows::{Run, Source};

/// The labels of a chain's values.
pub const ROW: Label = 0;
pub const COLUMN: Label = 1;
pub const HEAD: Label = 2;
pub const FEATURE: Label = 3;

/// One step. Its operands are numbered: first the chain's inputs, and then its steps.
#[derive(Debug, Clone, PartialEq)]
pub enum Link {
    /// A formula at each entry or, if the result lacks the column, at each row.
    Map(Formula, Vec<usize>),
    /// A sweep that reduces over the entries of each row.
    Fold(Sweep, Vec<usize>),
    /// A value at each entry, times the dot product of two inputs' features: of its row, and of its column.
    Dots([usize; 3]),
    /// For each row, the sum of a value at its entries times an input's features of their columns.
    Sums([usize; 2]),
}

impl Link {
    pub fn operands_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Map(_, operands) | Self::Fold(_, operands) => operands,
            Self::Dots(operands) => operands,
            Self::Sums(operands) => operands,
        }
    }
}

/// Steps of one real type. Those with a row and a column are zero outside the pattern of the inputs that have both.
#[derive(Debug, Clone, PartialEq)]
pub struct Chain {
    pub dtype: DType,
    /// For each input and then each step, the labels of its modes.
    pub labels: Vec<Vec<Label>>,
    pub links: Vec<Link>,
    /// The steps that are wanted whole, in increasing order and numbered as operands are. `Sums` always are.
    pub results: Vec<usize>,
}

impl Chain {
    fn has(&self, value: usize, label: Label) -> bool {
        self.labels[value].contains(&label)
    }

    fn is_at_entries(&self, value: usize) -> bool {
        self.has(value, ROW) && self.has(value, COLUMN)
    }

    fn is_condition(&self, value: usize) -> bool {
        self.links.iter().any(|link| match link {
            Link::Fold(sweep, operands) => operands[operands.len() - sweep.conditions..].contains(&value),
            _ => false,
        })
    }
}

impl Context {
    /// A chain's results. `None` unless one of its sparse matrices has all the others' entries, row after row.
    #[doc(hidden)]
    pub fn chain(&self, chain: &Chain, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let Some(pattern) = largest_pattern(chain, inputs)? else { return Ok(None) };
        let operand = |(number, tensor): (usize, &Tensor)| {
            let operand = Operand::new((&tensor.cast(chain.dtype)?, &chain.labels[number]))?;
            if chain.is_at_entries(number) { on_pattern(operand, &pattern) } else { Ok(Some(operand)) }
        };
        let operands = inputs.iter().enumerate().map(operand).collect::<Result<Option<Vec<_>>>>()?;
        let Some(operands) = operands else { return Ok(None) };
        let source = |(number, operand): (usize, &Operand)| {
            let features = operand.extents(&[FEATURE]).first().map_or(1, |&len| len as usize);
            if chain.is_at_entries(number) {
                let is_full = chain.is_condition(number) && operand.tensor.nnz() == operand.tensor.stored();
                return Ok(Source { values: operand.tensor.values().clone(), offset: 0, features, is_full });
            }
            let dense = operand.packed(&[ROW, COLUMN, HEAD, FEATURE], self.limit)?.tensor.dense()?;
            Ok(Source { values: dense.values, offset: dense.offset, features, is_full: false })
        };
        let sources = operands.iter().enumerate().map(source).collect::<Result<Vec<_>>>()?;
        let (csr, heads) = (pattern.csr(&[ROW], &[COLUMN])?, extent_in(&Vec::from_iter(&operands), HEAD));
        let run = Run { chain, pattern: &pattern, csr: &csr, sources: &sources, heads: heads as usize };
        let bytes = chain.results.iter().map(|&value| run.len(value, 0..csr.height()) as f64).sum::<f64>();
        memory::ensure_room("the results of some steps", bytes * chain.dtype.size() as f64, self.limit)?;
        let results = if chain.dtype == DType::F32 { run.results::<f32>() } else { run.results::<f64>() }?;
        self.count(run.multiply_adds());

        let finished = |(&value, values)| {
            let extents = [(ROW, csr.height() as u64), (HEAD, heads), (FEATURE, run.features(value) as u64)];
            let modes = Vec::from_iter(extents.into_iter().filter(|&(label, _)| chain.has(value, label)));
            let result = match &chain.links[value - inputs.len()] {
                Link::Map(formula, _) if chain.is_at_entries(value) && formula.makes_zeros() && modes.len() == 1 => {
                    sweep::thinned(pattern.with_values(&[], values)?)?
                }
                _ if chain.is_at_entries(value) => pattern.with_values(&modes[1..], values)?,
                _ => {
                    let (labels, shape): (Vec<_>, Vec<_>) = modes.into_iter().unzip();
                    Operand { tensor: Tensor::packed(shape, &row_major(labels.len()), values), labels }
                }
            };
            result.arranged(&chain.labels[value])
        };
        chain.results.iter().zip(results).map(finished).collect::<Result<_>>().map(Some)
    }
}

/// The pattern of the sparse matrix that has the most entries, if the inputs suit a chain.
fn largest_pattern(chain: &Chain, inputs: &[Tensor]) -> Result<Option<Pattern>> {
    let mut largest: Option<Pattern> = None;
    for (number, tensor) in inputs.iter().enumerate() {
        if tensor.is_tiled() || tensor.is_mapped() || tensor.shape().contains(&0) {
            return Ok(None);
        } else if !chain.is_at_entries(number) {
            continue;
        } else if tensor.is_dense() {
            return Ok(None);
        }
        let own = Listed::new(&Operand { tensor: tensor.clone(), labels: chain.labels[number].clone() })?.pattern;
        if own.labels.len() != 2 || own.has(HEAD) {
            return Ok(None);
        }
        largest = largest.filter(|known| known.len() >= own.len()).or(Some(own));
    }
    let Some(pattern @ Pattern { sparsity, .. }) = &largest else { return Ok(None) };
    // Values for rows and for columns are held densely.
    let is_small = sparsity.len > 0 && sparsity.shape.iter().all(|&extent| csr::is_small(&[extent], sparsity.len / 2));
    let suits = is_small && sparsity.is_sorted_by(&pattern.modes(&[ROW]))?;
    Ok(largest.filter(|_| suits))
}

/// A sparse matrix with a value for each entry of a pattern. `None` if it has entries elsewhere.
fn on_pattern(matrix: Operand, pattern: &Pattern) -> Result<Option<Operand>> {
    let Listed { pattern: own, block, values, .. } = Listed::new(&matrix)?;
    if own.is_same(pattern) {
        return Ok(Some(matrix));
    }
    let positions = pattern.sparsity.positions_in(&pattern.modes(&own.labels), &own.sparsity)?;
    if !block.is_empty() || positions.iter().filter(|&&position| position != ABSENT).count() < own.len() {
        return Ok(None);
    }
    let values = with_type!(values.dtype(), T => T::wrap(memory::filled(pattern.len(), |start, part| {
        simd::gather_or_zero(T::view(&values), &positions[start..], part);
    })?));
    pattern.with_values(&[], values).map(Some)
}
