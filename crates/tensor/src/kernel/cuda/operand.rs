//! Tensors on a GPU with labelled modes, as the kernels pass them around.

use super::tensor::GpuTensor;
use crate::Label;
use crate::storage::views::picked;

/// A tensor whose modes have different labels.
#[derive(Clone)]
pub struct Operand {
    pub tensor: GpuTensor,
    pub labels: Vec<Label>,
}

impl Operand {
    /// With the numbers of its modes as labels.
    pub fn numbered(tensor: &GpuTensor) -> Self {
        Self { tensor: tensor.clone(), labels: (0..tensor.shape.len() as Label).collect() }
    }

    /// The tensor, with its modes in the order of `out`.
    pub fn arranged(&self, out: &[Label]) -> GpuTensor {
        self.tensor.with_modes(&self.modes(out))
    }

    pub fn with(&self, tensor: GpuTensor) -> Self {
        Self { tensor, labels: self.labels.clone() }
    }

    pub fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    /// The modes of those labels that it has.
    pub fn modes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    pub fn extents(&self, labels: &[Label]) -> Vec<u64> {
        picked(&self.tensor.shape, &self.modes(labels))
    }

    pub fn extent(&self, label: Label) -> u64 {
        self.labels.iter().position(|&own| own == label).map_or(1, |mode| self.tensor.shape[mode])
    }

    /// The stride of a label within dense elements: 0 if it lacks or lists the label.
    pub fn stride(&self, label: Label) -> usize {
        self.labels.iter().position(|&own| own == label).map_or(0, |mode| self.tensor.strides[mode])
    }

    /// Its labels that pass a test, in the order in which they lie in memory.
    pub fn labels_where(&self, test: impl Fn(Label) -> bool) -> Vec<Label> {
        picked(&self.labels, &self.tensor.layout()).into_iter().filter(|&label| test(label)).collect()
    }
}

/// The labels of a product of two operands, by where they occur.
pub struct Roles {
    /// In both operands and in the result.
    pub batch: Vec<Label>,
    /// In the first operand and in the result.
    pub left: Vec<Label>,
    /// In the second operand and in the result.
    pub right: Vec<Label>,
    /// In both operands, and not in the result.
    pub summed: Vec<Label>,
}
