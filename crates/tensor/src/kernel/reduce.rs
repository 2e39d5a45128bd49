//! Operations on the modes of one tensor: diagonals, sums and broadcasts.

use goalc_base::{Error, Result};

use super::operand::{Operand, result_of};
use super::semiring::{Semiring, Term, matvec};
use super::sweep::{Constant, Formula, Sweep};
use super::{Context, Label, Labelled, loops};
use crate::Tensor;
use crate::storage::assembly::entries::Entries;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{self, Dense, row_major, strides_for, volume};
use crate::storage::memory;
use crate::storage::summation::{Compensated, RUN, pairwise};
use crate::storage::tensor::Storage;

impl Context {
    /// Takes the diagonal of repeated labels, sums over those that `out` lacks, and orders the rest as `out` does.
    pub fn reduce(&self, tensor: Labelled, out: &[Label]) -> Result<Tensor> {
        result_of(&[tensor], out)?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.on_device(super::cuda::Operation::Product(out), &[tensor]) {
            return result;
        }
        if let Some(sum) = self.reduce_tiles(tensor, out)? {
            return self.prune(&sum);
        }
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
        let sums = (Semiring::sum_of(Term::Matrix), Constant::ZERO);
        if volume(&operand.extents(&labels)) <= operand.tensor.stored() as f64
            && let Some(sums) = matvec::multiply(self, sums, &operand, None, &labels)?
        {
            return Ok(sums);
        }
        if !labels.is_empty() && operand.tensor.has_blocks() {
            return self.swept(&Sweep::of(Formula::identity(), operand.tensor.dtype()), &[operand], &labels);
        }
        let (shape, entries) =
            (operand.extents(&labels), operand.tensor.coordinates()?.with_modes(&operand.modes(&labels)));
        let tensor = if volume(&shape) <= entries.len() as f64 {
            let sums = with_type!(entries.values.dtype(), T => T::wrap(self.dense_sums::<T>(&entries, &shape)?));
            Tensor::packed(shape.clone(), &row_major(shape.len()), sums)
        } else {
            Entries::from_list(shape, entries, true).assemble()?
        };
        Ok(Operand { tensor, labels })
    }

    /// The sum of the entries at each point of a shape, the last index fastest.
    fn dense_sums<T: Scalar>(&self, entries: &Coordinates, shape: &[u64]) -> Result<Vec<T>> {
        let values = T::view(&entries.values);
        if volume(shape) == 1.0 {
            let parts = memory::map_chunks(values.len(), &|chunk| pairwise(&values[chunk], &|&value| value));
            return Ok(vec![pairwise(&parts, &|&part| part)]);
        }
        let mut sums = dense::allocate::<T>(shape, self.limit)?;
        let mut errors = dense::allocate::<T>(shape, self.limit)?;
        let strides = strides_for(shape, &row_major(shape.len()));
        for (block, values) in values.chunks(RUN).enumerate() {
            let offsets = &mut [0; RUN][..values.len()];
            entries.add_offsets(block * RUN, &strides, offsets);
            // Sorted entries come in runs for one sum, which need no compensation among themselves.
            let mut rest = values;
            for run in offsets.chunk_by(|a, b| a == b) {
                let (place, terms) = (run[0] as usize, rest.split_off(..run.len()).unwrap_or_default());
                let mut total = Compensated { sum: sums[place], error: errors[place] };
                total.add(pairwise(terms, &|&term| term));
                (sums[place], errors[place]) = (total.sum, total.error);
            }
        }
        Ok(sums)
    }

    /// Repeats a tensor along the labels of `out` that it lacks. A dense tensor is not copied.
    pub fn broadcast(&self, tensor: Labelled, out: &[Label], shape: &[u64]) -> Result<Tensor> {
        let ones = with_type!(tensor.0.dtype(), T => Tensor::filled(shape, T::ONE));
        result_of(&[tensor, (&ones, out)], out)?;
        if !tensor.1.iter().all(|label| out.contains(label)) {
            return Err(Error::usage("a broadcast must keep every index of its operand"));
        }
        #[cfg(feature = "cuda")]
        if let Some(result) = self.on_device(super::cuda::Operation::Broadcast(out, shape), &[tensor]) {
            return result;
        }
        if tensor.0.is_tiled() && tensor.1.len() == out.len() && out.iter().all(|label| tensor.1.contains(label)) {
            return self.exact().reduce(tensor, out);
        }
        let operand = Operand::new(tensor)?;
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
