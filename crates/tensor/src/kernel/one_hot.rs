//! Integer tensors as selection matrices. A product with one gathers, and with its transpose scatters and adds.

use std::sync::Arc;

use goalc_base::Result;

use super::Context;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::row_major;
use crate::storage::forms::indices::Indices;
use crate::storage::sparsity::Sparsity;
use crate::storage::{memory, ordering};
use crate::{DType, Tensor};

impl Context {
    /// The tensor with one more mode, of this extent, that is one where the index along that mode is the given tensor's
    /// element. Elements outside the extent have no entry.
    #[doc(hidden)]
    pub fn one_hot(&self, positions: &Tensor, extent: u64, dtype: DType) -> Result<Tensor> {
        let (shape, dense) = (positions.shape(), positions.cast(DType::I64)?.dense_within(self.limit)?);
        let elements = dense.elements::<i64>(shape, &row_major(shape.len()), self.limit)?;
        let bytes = elements.len() * ((shape.len() + 1) * size_of::<u32>() + dtype.size());
        memory::ensure_room("the positions of a gather", bytes as f64, self.limit)?;
        let last = Indices::filled(extent, elements.len(), &|start, block| {
            block.iter_mut().zip(&elements[start..]).for_each(|(index, element)| *index = element.cast_unsigned());
        })?;
        let mut indices = [&Sparsity::full(shape)?.indices[..], &[Arc::new(last)]].concat();
        let is_inside = |element: &i64| u64::try_from(*element).is_ok_and(|index| index < extent);
        if !elements.iter().all(is_inside) {
            let inside = ordering::groups::select(elements.len(), &|start, keep| {
                keep.iter_mut().zip(&elements[start..]).for_each(|(keep, element)| *keep = is_inside(element));
            })?;
            indices = indices.iter().map(|all| all.gathered(&inside).map(Arc::new)).collect::<Result<_>>()?;
        }
        let len = indices[0].len();
        let ones = with_type!(dtype, T => T::wrap(memory::filled(len, |_, part| part.fill(T::ONE))?));
        Tensor::on_sparsity(&Sparsity::new([shape, &[extent]].concat(), indices, len)?, &[], Arc::new(ones))
    }
}
