//! Operations on the modes of one tensor: diagonals, sums and broadcasts.

use goalc_base::{Error, Result};

use super::operand::{Operand, result_of};
use super::{Context, Label, Labelled, loops};
use crate::Tensor;
use crate::storage::assembly::entries::Entries;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{Dense, row_major, volume};
use crate::storage::tensor::Storage;

impl Context {
    /// Takes the diagonal of repeated labels, sums over those that `out` lacks, and orders the rest as `out` does.
    pub fn reduce(&self, tensor: Labelled, out: &[Label]) -> Result<Tensor> {
        result_of(&[tensor], out)?;
        self.prune(&self.sum_to(Operand::new(tensor)?, |label| out.contains(&label))?.arranged(out)?)
    }

    /// Sums over the labels that are not kept.
    pub(super) fn sum_to(&self, operand: Operand, kept: impl Fn(Label) -> bool) -> Result<Operand> {
        let labels = operand.labels_where(kept);
        if labels.len() == operand.labels.len() {
            return Ok(operand);
        }
        if operand.tensor.is_dense() {
            return loops::sum(self, &operand, labels);
        }
        let (shape, entries) =
            (operand.extents(&labels), operand.tensor.coordinates()?.with_modes(&operand.modes(&labels)));
        let tensor = if volume(&shape) <= entries.len() as f64 {
            Tensor::new(
                shape.clone(),
                Storage::Dense(Dense::from_entries(&entries, &shape, &row_major(shape.len()), None)?),
            )
        } else {
            Entries::from_list(shape, entries, true).assemble()?
        };
        Ok(Operand { tensor, labels })
    }

    /// Repeats a tensor along the labels of `out` that it lacks. A dense tensor is not copied.
    pub fn broadcast(&self, tensor: Labelled, out: &[Label], shape: &[u64]) -> Result<Tensor> {
        let ones = with_type!(tensor.0.dtype(), T => Tensor::filled(shape, T::ONE));
        result_of(&[tensor, (&ones, out)], out)?;
        let operand = Operand::new(tensor)?;
        if !operand.labels.iter().all(|label| out.contains(label)) {
            return Err(Error::usage("a broadcast must keep every index of its operand"));
        }
        if operand.labels.len() == out.len() {
            return operand.arranged(out);
        }
        if let Storage::Dense(dense) = operand.tensor.storage() {
            let strides = out.iter().map(|&label| operand.stride(label)).collect();
            return Ok(Tensor::new(shape.to_vec(), Storage::Dense(Dense { strides, ..dense.clone() })));
        }
        let (added, extents): (Vec<Label>, Vec<u64>) =
            out.iter().zip(shape).filter(|(label, _)| !operand.has(**label)).unzip();
        let ones = with_type!(tensor.0.dtype(), T => Tensor::filled(&extents, T::ONE));
        self.exact().contract((&operand.tensor, &operand.labels), (&ones, &added), out)
    }
}
