//! Dense times dense, as matrix products on the operands' own strides wherever those allow it.

#![allow(unsafe_code)]

use goalc_base::Result;
use rayon::prelude::*;

use super::operand::{Operand, Roles, extent_in};
use super::{Context, Label};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{self, row_major, volume};
use crate::storage::strided::{Axis, offsets_of};
use crate::{DType, Tensor, workers};

/// A side of this length makes a product efficient, so the rest of that side can be an outer loop instead of a copy.
const LONG_ENOUGH: usize = 48;
/// The multiply-adds that are worth handing to another thread.
const TASK: usize = 1 << 18;

/// Large products take this many terms at a time, which keeps more of a packed operand in the second-level cache.
const DEPTH: usize = 320;

/// A matrix within an array.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    /// From one row to the next, and from one column to the next.
    pub strides: [usize; 2],
}

/// `out = a * b` or `out += a * b`, where `out` has `m` packed rows of `n` and the sums have `k` terms.
pub fn product<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [m, n, k]: [usize; 3], add: bool, threads: bool) {
    if m == 0 || n == 0 || k == 0 {
        return;
    }
    let last = |matrix: Matrix<T>, rows: usize, columns: usize| {
        (rows - 1) * matrix.strides[0] + (columns - 1) * matrix.strides[1]
    };
    assert!(out.len() == m * n && last(a, m, k) < a.data.len() && last(b, k, n) < b.data.len());
    if T::DTYPE == DType::I64 {
        return plain_product(out, a, b, [n, k], add);
    }
    let threads = if threads { rayon::current_num_threads() } else { 1 };
    let parallelism = if threads > 1 { gemm::Parallelism::Rayon(threads) } else { gemm::Parallelism::None };
    let ([a_row, a_column], [b_row, b_column]) = (a.strides.map(|s| s as isize), b.strides.map(|s| s as isize));
    let step = k.div_ceil(k.div_ceil(if m.min(n) >= DEPTH { DEPTH } else { k }));
    for first in (0..k).step_by(step) {
        workers::poll();
        let (from_a, from_b) = (a.data[first * a.strides[1]..].as_ptr(), b.data[first * b.strides[0]..].as_ptr());
        // SAFETY: the assertion keeps all three matrices within their slices, `out` is borrowed exclusively, and every
        // element type but `i64` is one of the crate's.
        #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, step.min(k - first), out.as_mut_ptr(), 1, n as isize, add || first > 0,
            from_a, a_column, a_row, from_b, b_column, b_row, T::ONE, T::ONE, false, false, false, parallelism,
        );
    };
    }
}

fn plain_product<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [n, k]: [usize; 2], add: bool) {
    out.par_chunks_mut(n).with_min_len(TASK / (n * k) + 1).enumerate().for_each(|(row, out)| {
        workers::poll();
        if !add {
            out.fill(T::ZERO);
        }
        for term in 0..k {
            let (factor, b_row) = (a.data[row * a.strides[0] + term * a.strides[1]], &b.data[term * b.strides[0]..]);
            out.iter_mut()
                .enumerate()
                .for_each(|(column, sum)| *sum = sum.plus(factor.times(b_row[column * b.strides[1]])));
        }
    });
}

/// One side of the matrices: labels that act as a single stride, and the others of their role, which are looped over.
struct Side {
    fused: Vec<Label>,
    looped: Vec<Label>,
    axis: Axis,
}

fn axis_of(a: &Operand, b: &Operand, label: Label) -> Axis {
    Axis { len: extent_in(&[a, b], label) as usize, strides: [0, a.stride(label), b.stride(label)] }
}

impl Side {
    fn new(a: &Operand, b: &Operand, labels: &[Label]) -> Self {
        let mut runs: Vec<(Vec<Label>, Axis)> = Vec::new();
        for (label, axis) in labels.iter().map(|&label| (label, axis_of(a, b, label))).filter(|(_, axis)| axis.len > 1)
        {
            match runs.last_mut() {
                Some((run, outer)) if outer.strides == axis.strides.map(|stride| stride * axis.len) => {
                    run.push(label);
                    *outer = Axis { len: outer.len * axis.len, ..axis };
                }
                _ => runs.push((vec![label], axis)),
            }
        }
        let best = runs.into_iter().max_by_key(|(_, axis)| (axis.strides.contains(&1), axis.len));
        let (fused, axis) = best.unwrap_or((Vec::new(), Axis { len: 1, strides: [0; 3] }));
        Self { looped: labels.iter().copied().filter(|label| !fused.contains(label)).collect(), fused, axis }
    }

    fn is_cut_short(&self, a: &Operand, b: &Operand) -> bool {
        self.axis.len < LONG_ENOUGH && self.looped.iter().any(|&label| extent_in(&[a, b], label) > 1)
    }
}

/// Repacks whichever operands would make for short or scattered matrices.
fn arrange(cx: &Context, mut a: Operand, mut b: Operand, roles: &mut Roles) -> Result<(Operand, Operand)> {
    let suits = |x: &Operand, free: &[Label], summed: &[Label]| {
        let sides = [Side::new(x, x, free), Side::new(x, x, summed)];
        sides.iter().all(|side| !side.is_cut_short(x, x)) && sides.iter().any(|side| side.axis.strides[1] == 1)
    };
    if b.volume() > a.volume() {
        roles.summed = b.labels_where(|label| roles.summed.contains(&label));
    }
    let pack = |x: &Operand, free: &[Label]| x.packed(&[&roles.batch, free, &roles.summed].concat(), cx.limit);
    if !suits(&a, &roles.left, &roles.summed) {
        a = pack(&a, &roles.left)?;
    }
    if !suits(&b, &roles.right, &roles.summed) {
        b = pack(&b, &roles.right)?;
    }
    if Side::new(&a, &b, &roles.summed).is_cut_short(&a, &b) {
        (a, b) = (pack(&a, &roles.left)?, pack(&b, &roles.right)?);
    }
    Ok((a, b))
}

/// The product of two dense operands without empty modes. Zero does not annihilate here.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    let mut roles = Roles::new(a, b, out);
    let (a, b) = arrange(cx, a.clone(), b.clone(), &mut roles)?;
    let [rows, columns, terms] = [&roles.left, &roles.right, &roles.summed].map(|labels| Side::new(&a, &b, labels));
    let outer = [&roles.batch[..], &rows.looped, &columns.looped].concat();
    let labels = [&outer[..], &rows.fused, &columns.fused].concat();
    let shape: Vec<u64> = labels.iter().map(|&label| extent_in(&[&a, &b], label)).collect();
    let axes = |labels: &[Label]| -> Vec<Axis> { labels.iter().map(|&label| axis_of(&a, &b, label)).collect() };
    let (outer, passes) = (axes(&outer), axes(&terms.looped));
    let pass_count: usize = passes.iter().map(|axis| axis.len).product();
    let sizes @ [m, n, k] = [rows.axis.len, columns.axis.len, terms.axis.len];
    let views = (a.tensor.dense()?, b.tensor.dense()?);
    let values = with_type!(a.tensor.dtype(), T => {
        let mut values = dense::allocate_to_overwrite::<T>(&shape, cx.limit)?;
        let one = |(point, out): (usize, &mut [T]), threads: bool| {
            let [_, a_start, b_start] = offsets_of(&outer, point);
            for pass in 0..pass_count {
                let [_, a_more, b_more] = offsets_of(&passes, pass);
                let a = Matrix { data: &views.0.data()[a_start + a_more..], strides: [rows.axis.strides[1], terms.axis.strides[1]] };
                let b = Matrix { data: &views.1.data()[b_start + b_more..], strides: [terms.axis.strides[2], columns.axis.strides[2]] };
                product(out, a, b, sizes, pass > 0, threads);
            }
        };
        if values.len() / (m * n) >= 4 * rayon::current_num_threads() || m * n * k < TASK {
            let matrices = values.par_chunks_mut(m * n).with_min_len(TASK / (m * n * k * pass_count) + 1);
            matrices.enumerate().for_each(|matrix| one(matrix, false));
        } else {
            values.chunks_mut(m * n).enumerate().for_each(|matrix| one(matrix, true));
        }
        T::wrap(values)
    });
    cx.count(volume(&shape) as u64 * (k * pass_count) as u64);
    Ok(Operand { tensor: Tensor::packed(shape, &row_major(labels.len()), values), labels })
}
