//! Dense products as batches of matrix products.

use goalc_base::Result;
use goalc_device::blas::Matrices;

use super::Kernels;
use super::axes::merged;
use super::contract::{Operand, Roles};
use crate::Label;
use crate::storage::forms::dense::row_major;

/// An operand as cuBLAS can read it, if its strides allow.
fn matrices(operand: &Operand, [batch, free, summed]: [&[Label]; 3]) -> Option<Matrices> {
    let one_loop = |labels: &[Label]| match merged(
        labels.iter().rev().map(|&label| (operand.extent(label), [operand.stride(label)])),
    )[..]
    {
        [] => Some((1, 0)),
        [(len, [stride])] => Some((len as usize, stride)),
        _ => None,
    };
    let (batch, free, summed) = (one_loop(batch)?, one_loop(free)?, one_loop(summed)?);
    let is_summed_fastest = summed.1 == 1;
    let (fast, slow) = if is_summed_fastest { (summed, free) } else { (free, summed) };
    let leading = i32::try_from(slow.1).ok().filter(|_| fast.1 == 1 && slow.1 >= fast.0)?;
    Some(Matrices { elements: operand.tensor.values.clone(), is_summed_fastest, leading, batch_stride: batch.1 as i64 })
}

impl Kernels {
    /// The sizes are those of the roles. All but the batch are above 1.
    pub(super) fn gemm(&self, a: &Operand, b: &Operand, roles: &Roles, sizes: [i32; 4]) -> Result<Operand> {
        let readable = |operand: &Operand, free: &[Label]| -> Result<Matrices> {
            let groups = [&roles.batch[..], free, &roles.summed];
            if let Some(matrices) = matrices(operand, groups) {
                return Ok(matrices);
            }
            // The copy is faster if it keeps the fastest label where it is.
            let ends_summed = operand.labels_where(|_| true).last().is_some_and(|label| roles.summed.contains(label));
            let layout = if ends_summed { groups.concat() } else { [groups[0], groups[2], groups[1]].concat() };
            let packed = operand.with(self.packed(&operand.tensor, &operand.modes(&layout))?);
            Ok(matrices(&packed, groups).expect("a packed operand is a batch of matrices"))
        };
        let (left, right, dtype) = (readable(a, &roles.left)?, readable(b, &roles.right)?, a.tensor.dtype);
        let shape = [a.extents(&roles.batch), a.extents(&roles.left), b.extents(&roles.right)].concat();
        let tensor = self.dense(&shape, dtype, &row_major(shape.len()), false)?;
        self.gpu.gemm(dtype.size(), sizes, &left, &right, &tensor.values)?;
        self.context.count(sizes.iter().map(|&size| size as u64).product());
        Ok(Operand { tensor, labels: [&roles.batch[..], &roles.left, &roles.right].concat() })
    }
}
