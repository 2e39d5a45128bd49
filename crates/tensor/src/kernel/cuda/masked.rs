//! The product of two sparse matrices at the entries of a third, as in counting triangles. The unmasked product, which
//! can be far larger, is never formed.

use goalc_base::Result;
use goalc_device::launch::Grid;

use super::kernels::{Kernels, MASKED};
use super::operand::Operand;
use crate::Label;

/// The most lanes that share a row. Most entries of a mask have one short row, whatever the mean is.
const MOST_LANES: usize = 8;

impl Kernels {
    /// `mask[i,j] * a[i,k] * b[j,k]`, summed over `k`. `None` unless all three are lists with few empty rows.
    pub(super) fn masked(&self, [mask, a, b]: [&Operand; 3], [i, j, k]: [Label; 3]) -> Result<Option<Operand>> {
        let at = mask.tensor.modes(&mask.modes(&[i, j]));
        let ([rows, columns], Some(left), Some(right)) = (&at[..], self.matrix(a, [i, k])?, self.matrix(b, [j, k])?)
        else {
            return Ok(None);
        };
        let (len, dtype) = (rows.indices.len(), mask.tensor.dtype);
        let lanes = (left.columns.len() / left.offsets.len() / 2).next_power_of_two().min(MOST_LANES);
        let products = self.gpu.allocate::<u8>(len * dtype.size())?;
        self.gpu.launch(
            MASKED.of(dtype.name()),
            "masked_product",
            Grid::each(len * lanes),
            &[
                &len,
                &rows.indices,
                &columns.indices,
                &mask.tensor.values,
                &left.addresses(),
                &right.addresses(),
                &lanes,
                &products,
            ],
        )?;
        self.context.count(len as u64);
        Ok(Some(mask.with(mask.tensor.with_values(dtype, products))))
    }
}
