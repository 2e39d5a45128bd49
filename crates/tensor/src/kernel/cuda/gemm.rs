//! Dense products as strided batches of cuBLAS matrix products. An operand is transposed first only if cuBLAS cannot
//! read its strides.

use goalc_base::Result;
use goalc_base::element::ElementType;
use goalc_device::blas::{Matrices, Update};

use super::axes::{Axis, merged};
use super::contract::sum_of_products;
use super::kernels::Kernels;
use super::operand::{Operand, Roles};
use super::tensor::GpuTensor;
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::{DType, Label};

/// The most elements of the partial products that one call of cuBLAS leaves to be summed, which bounds their memory.
const MAX_PARTIAL_ELEMENTS: usize = 1 << 24;

/// The most terms that one call of cuBLAS sums. Its running sums lose accuracy with more, and a product with fewer
/// would be bound by memory.
const DEPTH: i32 = 512;
/// Up to this many calls add into one result in turn, which needs no pass over memory of its own.
const CALLS_IN_TURN: i32 = 8;

fn element(dtype: DType) -> ElementType {
    match dtype {
        DType::I64 => ElementType::I64,
        DType::F32 => ElementType::F32,
        DType::F64 => ElementType::F64,
        DType::C64 => ElementType::C64,
        DType::C128 => ElementType::C128,
    }
}

/// The operands without their first `terms` summed positions.
fn after_terms(operands: [&Matrices; 2], terms: i32, dtype: DType) -> [Matrices; 2] {
    operands.map(|matrices| {
        let skipped = terms as usize * term_stride(matrices) * dtype.size();
        Matrices { elements: matrices.elements.slice(skipped..matrices.elements.len()), ..*matrices }
    })
}

/// The elements from one summed index to the next.
fn term_stride(matrices: &Matrices) -> usize {
    if matrices.is_summed_fastest { 1 } else { matrices.leading as usize }
}

/// An operand as cuBLAS can read it, if its strides allow.
fn matrices(operand: &Operand, [batch, free, summed]: [&[Label]; 3]) -> Option<Matrices> {
    let one_loop = |labels: &[Label]| match merged(
        labels
            .iter()
            .rev()
            .map(|&label| Axis { len: operand.extent(label), strides: [operand.stride(label)][..].into() }),
    )
    .as_slice()
    {
        [] => Some((1, 0)),
        [only] => Some((only.len as usize, only.strides[0])),
        _ => None,
    };
    let (batch, free, summed) = (one_loop(batch)?, one_loop(free)?, one_loop(summed)?);
    let is_summed_fastest = summed.1 == 1;
    let (fast, slow) = if is_summed_fastest { (summed, free) } else { (free, summed) };
    let leading = i32::try_from(slow.1).ok().filter(|_| fast.1 == 1 && slow.1 >= fast.0)?;
    Some(Matrices { elements: operand.tensor.values.clone(), is_summed_fastest, leading, batch_stride: batch.1 as i64 })
}

impl Kernels {
    /// The left, right and summed labels must each have more than one point, and every role fewer than 2^31.
    pub(super) fn gemm(&self, a: &Operand, b: &Operand, roles: &Roles) -> Result<Operand> {
        let shapes =
            [a.extents(&roles.batch), a.extents(&roles.left), b.extents(&roles.right), a.extents(&roles.summed)];
        let sizes = shapes.each_ref().map(|shape| volume(shape) as i32);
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
        let shape = shapes[..3].concat();
        let values = self.pairwise_gemm(sizes, [&left, &right], dtype)?.values;
        let strides = strides_for(&shape, &row_major(shape.len()));
        let tensor = GpuTensor::strided(&shape, dtype, values, strides);
        self.context.count(sizes.iter().map(|&size| size as u64).product());
        let product = Operand { tensor, labels: [&roles.batch[..], &roles.left, &roles.right].concat() };
        // Where a zero has met an infinity or NaN, cuBLAS has given NaN.
        if [a, b].iter().any(|operand| operand.tensor.properties.finite.get() != Some(&true)) {
            self.repair(&product, &sum_of_products(2, dtype), &[a.clone(), b.clone()])?;
        }
        Ok(product)
    }

    /// The packed product as a vector. A long sum is split: into halves that are added pairwise or, where the result is
    /// small, into one batch of partial products (split-K).
    fn pairwise_gemm(&self, sizes: [i32; 4], operands: [&Matrices; 2], dtype: DType) -> Result<GpuTensor> {
        let [batch, m, n, k] = sizes;
        let (len, layers) = (batch as usize * m as usize * n as usize, k / DEPTH);
        if k <= CALLS_IN_TURN * DEPTH {
            let product = self.dense(&[len as u64], dtype, &[0], false)?;
            for first in (0..k).step_by(DEPTH as usize) {
                let ([left, right], sizes) = (after_terms(operands, first, dtype), [batch, m, n, DEPTH.min(k - first)]);
                let update = if first == 0 { Update::Replace } else { Update::Add };
                self.gpu.gemm(element(dtype), sizes, &left, &right, &product.values, update)?;
            }
            return Ok(product);
        }
        let fits_in_layers = batch == 1 && len * layers as usize <= MAX_PARTIAL_ELEMENTS;
        if fits_in_layers && k % DEPTH == 0 {
            let [left, right] = operands.map(|matrices| {
                let batch_stride = (DEPTH as usize * term_stride(matrices)) as i64;
                Matrices { batch_stride, elements: matrices.elements.clone(), ..*matrices }
            });
            let tensor = self.dense(&[layers as u64, len as u64], dtype, &[0, 1], false)?;
            self.gpu.gemm(element(dtype), [layers, m, n, DEPTH], &left, &right, &tensor.values, Update::Replace)?;
            return Ok(self.sum_to(&Operand::numbered(&tensor), |label| label == 1)?.tensor);
        }
        let first = DEPTH * if fits_in_layers { layers } else { (layers + 1) / 2 };
        let later = after_terms(operands, first, dtype);
        let sum = self.pairwise_gemm([batch, m, n, first], operands, dtype)?;
        let rest = self.pairwise_gemm([batch, m, n, k - first], later.each_ref(), dtype)?;
        self.add_block(&sum, &[0], &rest).map(|()| sum)
    }
}
