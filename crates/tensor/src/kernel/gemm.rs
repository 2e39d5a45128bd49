//! Dense times dense, as loops over matrix products.
//!
//! Labels that act as one stride become a dimension of the matrices, and the others are looped over, so usually nothing
//! is copied. An operand is transposed first only if its matrices would be short or not contiguous.

use goalc_base::{Error, Result};
use rayon::prelude::*;

use super::matrix::{self, Matrix, Options, TASK};
use super::operand::{Operand, Roles, extent_in};
use super::{Context, Label};
use crate::Tensor;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{self, row_major, volume};
use crate::storage::memory;
use crate::storage::strided::{Axis, offsets_of};
use crate::storage::summation::{add_pairwise, partial_arrays};

/// A dimension of this length makes GEMM efficient, so its other labels can be an outer loop instead of forcing a copy.
const LONG_ENOUGH: usize = 48;
/// If the result has no more rows or columns than this, a product takes little more time than reading its operands.
const THIN: usize = 32;

/// One dimension of the matrices (rows, columns or terms).
struct Dimension {
    /// The labels that act as the single stride of `axis`.
    fused: Vec<Label>,
    /// The other labels of this role, which are looped over.
    looped: Vec<Label>,
    axis: Axis,
}

fn axis_of(a: &Operand, b: &Operand, label: Label) -> Axis {
    Axis { len: extent_in(&[a, b], label) as usize, strides: [0, a.stride(label), b.stride(label)] }
}

impl Dimension {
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

    /// Whether the dimension is too short for GEMM, and packing the operands would lengthen it.
    fn is_cut_short(&self, a: &Operand, b: &Operand) -> bool {
        self.axis.len < LONG_ENOUGH && self.looped.iter().any(|&label| extent_in(&[a, b], label) > 1)
    }
}

/// Repacks whichever operands would make for short or strided matrices.
fn arrange(cx: &Context, mut a: Operand, mut b: Operand, roles: &mut Roles) -> Result<(Operand, Operand)> {
    let suits = |x: &Operand, free: &[Label], summed: &[Label]| {
        let dimensions = [Dimension::new(x, x, free), Dimension::new(x, x, summed)];
        dimensions.iter().all(|dimension| !dimension.is_cut_short(x, x))
            && dimensions.iter().any(|dimension| dimension.axis.strides[1] == 1)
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
    if Dimension::new(&a, &b, &roles.summed).is_cut_short(&a, &b) {
        (a, b) = (pack(&a, &roles.left)?, pack(&b, &roles.right)?);
    }
    Ok((a, b))
}

/// The product of two dense operands without empty modes.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    let mut roles = Roles::new(a, b, out);
    let (a, b) = arrange(cx, a.clone(), b.clone(), &mut roles)?;
    let [rows, columns, terms] =
        [&roles.left, &roles.right, &roles.summed].map(|labels| Dimension::new(&a, &b, labels));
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
        let one = |(point, out): (usize, &mut [T]), options: Options| {
            let [_, a_start, b_start] = offsets_of(&outer, point);
            add_pairwise(out, 0..pass_count, matrix::fan_in(m * n), &mut |some_passes, out| {
                for pass in some_passes {
                    let [_, a_more, b_more] = offsets_of(&passes, pass);
                    let a = Matrix { data: &views.0.data()[a_start + a_more..], strides: [rows.axis.strides[1], terms.axis.strides[1]] };
                    let b = Matrix { data: &views.1.data()[b_start + b_more..], strides: [terms.axis.strides[2], columns.axis.strides[2]] };
                    matrix::multiply(out, a, b, sizes, Options { adds: pass > 0, ..options });
                }
            });
        };
        let all = |values: &mut [T], finite: [bool; 2]| {
            let (matrices, threads) = (values.len() / (m * n), rayon::current_num_threads());
            let is_batched = matrices >= 4 * threads || m * n * k < TASK;
            let options = Options { adds: false, threads: !is_batched, finite };
            let each = matrix::workspace::<T>(sizes, options) + m * n * partial_arrays(pass_count, matrix::fan_in(m * n));
            let _claim = memory::claim_array::<T>(each * if is_batched { matrices.min(threads) } else { 1 })?;
            if is_batched {
                let matrices = values.par_chunks_mut(m * n).with_min_len(TASK / (m * n * k * pass_count) + 1);
                matrices.enumerate().for_each(|matrix| one(matrix, options));
            } else {
                values.chunks_mut(m * n).enumerate().for_each(|matrix| one(matrix, options));
            }
            Ok::<_, Error>(())
        };
        // An infinity or NaN in an operand shows in the result. If the result is much smaller than the operands, and a
        // second product costs about as much as scanning them, the plain product goes first and its result is scanned.
        let is_thin = 4.0 * (values.len() as f64) < a.volume() + b.volume() && m.min(n) <= THIN;
        if is_thin {
            all(&mut values, [true; 2])?;
        }
        if !is_thin || !values.iter().all(|value| value.finite()) {
            let finite = [a.tensor.is_finite(), b.tensor.is_finite()];
            // Without a zero to annihilate, the plain product is right. A complex one would turn infinities into NaN.
            let meets_no_zero = |other: &Operand| !T::DTYPE.is_complex() && other.tensor.nnz() == other.tensor.stored();
            let plain = [finite[0] || meets_no_zero(&b), finite[1] || meets_no_zero(&a)];
            if !is_thin || plain != [true; 2] {
                all(&mut values, plain)?;
            }
        }
        T::wrap(values)
    });
    cx.count(volume(&shape) as u64 * (k * pass_count) as u64);
    Ok(Operand { tensor: Tensor::packed(shape, &row_major(labels.len()), values), labels })
}
