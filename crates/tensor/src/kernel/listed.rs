//! A sparse operand as its sparsity and its values, for kernels that use what the sparsity keeps.

use std::sync::Arc;

use goalc_base::Result;

use super::Label;
use super::operand::Operand;
use crate::Tensor;
use crate::storage::element::Values;
use crate::storage::forms::csr::{self, Csr};
use crate::storage::forms::dense::{Dense, row_major, strides_for};
use crate::storage::sparsity::{Forms, Sparsity};
use crate::storage::tensor::Storage;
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

    /// Whether both list the same coordinates in the same order.
    pub fn is_same(&self, other: &Self) -> bool {
        let theirs = other.modes(&self.labels);
        self.labels.len() == other.labels.len()
            && theirs.len() == self.labels.len()
            && self.sparsity.is_same(&other.sparsity, &theirs)
    }

    pub fn csr(&self, rows: &[Label], columns: &[Label]) -> Result<Arc<Csr>> {
        self.sparsity.csr([&self.modes(rows), &self.modes(columns)])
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
    pub forms: Arc<Forms>,
}

/// Compressed rows, and the values in their order.
pub(super) struct Matrix {
    pub csr: Arc<Csr>,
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
            forms: placement.forms,
        })
    }

    /// As [`Listed::new`], but with an entry of the pattern for each element of a block.
    pub fn entry_by_entry(operand: &Operand) -> Result<Self> {
        let listed = Self::new(operand)?;
        if listed.block.is_empty() {
            return Ok(listed);
        }
        Self::new(&operand.with(Tensor::sparse(operand.tensor.shape().to_vec(), operand.tensor.coordinates()?)))
    }

    /// Whether it is a matrix or a vector whose extents are not far above so many entries.
    pub fn is_small_matrix(&self, entries: usize) -> bool {
        let shape = &self.pattern.sparsity.shape;
        self.block.is_empty() && shape.len() <= 2 && shape.iter().all(|&extent| csr::is_small(&[extent], entries))
    }

    pub fn matrix(&self, rows: &[Label], columns: &[Label]) -> Result<Matrix> {
        let csr = self.pattern.csr(rows, columns)?;
        Ok(Matrix { values: self.forms.sorted(&self.pattern.modes(rows), csr.order.as_deref(), &self.values)?, csr })
    }

    /// A sparse operand and a dense one whose product it is: its pattern with the entries numbered along the label
    /// `entry`, and their blocks of values.
    pub fn factorised(&self, entry: Label) -> Result<[Operand; 2]> {
        let numbered = self.pattern.sparsity.numbered(self.values.dtype())?;
        let blocks = [(entry, self.pattern.len() as u64)].into_iter().chain(self.block.iter().copied());
        let (labels, shape): (Vec<Label>, Vec<u64>) = blocks.unzip();
        let strides = strides_for(&shape, &row_major(shape.len()));
        let blocks = Tensor::new(shape, Storage::Dense(Dense { values: self.values.clone(), offset: 0, strides }));
        Ok([
            Operand { tensor: numbered, labels: [&self.pattern.labels[..], &[entry]].concat() },
            Operand { tensor: blocks, labels },
        ])
    }
}
