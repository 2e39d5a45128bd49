//! A sparse operand as its sparsity and its values, for kernels that use what the sparsity keeps.

use std::sync::Arc;

use goalc_base::Result;

use super::Label;
use super::operand::Operand;
use crate::Tensor;
use crate::storage::element::Values;
use crate::storage::sparsity::Sparsity;
use crate::storage::views::picked;

/// A sparsity with a label for each mode.
#[derive(Clone)]
pub(super) struct Pattern {
    pub sparsity: Arc<Sparsity>,
    pub labels: Vec<Label>,
}

impl Pattern {
    pub fn len(&self) -> usize {
        self.sparsity.len
    }

    pub fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    /// The modes of those labels that it has.
    pub fn modes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    /// Its labels that pass a test.
    pub fn labels_where(&self, test: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| test(label)).collect()
    }

    /// Whether both list the same coordinates in the same order. Copies of one pattern differ nowhere, and other
    /// patterns usually at once.
    pub fn is_same(&self, other: &Self) -> bool {
        let theirs = other.modes(&self.labels);
        self.len() == other.len()
            && self.labels.len() == other.labels.len()
            && theirs.len() == self.labels.len()
            && self.sparsity.indices.iter().zip(theirs).all(|(ours, mode)| {
                let theirs = &other.sparsity.indices[mode];
                Arc::ptr_eq(ours, theirs) || ours.as_bytes() == theirs.as_bytes()
            })
    }

    /// The operand that has a block of values for each entry.
    pub fn with_values(&self, block: &[(Label, u64)], values: Values) -> Result<Operand> {
        let (labels, shape): (Vec<Label>, Vec<u64>) = block.iter().copied().unzip();
        let tensor = Tensor::on_sparsity(&self.sparsity, &shape, Arc::new(values))?;
        Ok(Operand { tensor, labels: [&self.labels[..], &labels].concat() })
    }
}

/// Values on a pattern: for each entry, a row-major block over the operand's other labels.
#[derive(Clone)]
pub(super) struct Listed {
    pub pattern: Pattern,
    pub block: Vec<(Label, u64)>,
    pub values: Arc<Values>,
}

impl Listed {
    /// The operand must be sparse.
    pub fn new(operand: &Operand) -> Result<Self> {
        let placement = operand.tensor.placement()?;
        let (listed, dense) = placement.modes.split_at(placement.sparsity.shape.len());
        Ok(Self {
            block: dense.iter().map(|&mode| (operand.labels[mode], operand.tensor.shape()[mode])).collect(),
            pattern: Pattern { labels: picked(&operand.labels, listed), sparsity: placement.sparsity },
            values: operand.tensor.values().clone(),
        })
    }
}
