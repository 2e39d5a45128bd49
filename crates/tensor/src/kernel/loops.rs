//! Dense sums and products that reuse too little for GEMM: elementwise, outer and dot products.

use std::cmp::Reverse;

use goalc_base::Result;

use super::operand::{Operand, extent_in};
use super::{Context, Label};
use crate::Tensor;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{self, row_major, strides_for, volume};
use crate::storage::simd::vectorised;
use crate::storage::strided::{self, Axis, Row};
use crate::storage::summation::{Compensated, RUN};

/// Independent partial sums, which the compiler keeps in vector registers.
const LANES: usize = 8;

/// Sums a dense operand over all labels but `kept`.
pub fn sum(cx: &Context, a: &Operand, kept: Vec<Label>) -> Result<Operand> {
    let dense = a.tensor.dense()?;
    with_type!(a.tensor.dtype(), T => {
        let data = dense.data::<T>();
        run::<T>(cx, [a, a], &a.labels_where(|_| true), kept, &|out, [from, _], axis| match axis.strides[0] {
            0 => out[0] = out[0].plus(in_runs(&data[from..], &data[from..], axis, |x, y, axis| dot(x, y, axis, |value, _| value))),
            _ => strided::map_row(out, &data[from..], axis, T::plus),
        })
    })
}

/// Multiplies two dense operands point by point, and sums over the labels that `out` lacks.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    let (a, b) = if b.volume() > a.volume() { (b, a) } else { (a, b) };
    // The larger operand is read in its own order, inside whatever the other adds, unless that is too short to loop over.
    let (own, added) = (a.labels_where(|_| true), b.labels_where(|label| !a.has(label)));
    let nest = if volume(&b.extents(&added)) > a.volume() { [own, added].concat() } else { [added, own].concat() };
    cx.count(volume(&nest.iter().map(|&label| extent_in(&[a, b], label)).collect::<Vec<_>>()) as u64);
    let kept = nest.iter().copied().filter(|label| out.contains(label)).collect();
    let views = (a.tensor.dense()?, b.tensor.dense()?);
    with_type!(a.tensor.dtype(), T => {
        let (x, y) = (views.0.data::<T>(), views.1.data::<T>());
        let sums = nest.len() > out.len();
        run::<T>(cx, [a, b], &nest, kept, &|out, [from_x, from_y], axis| vectorised(#[inline(always)] || {
            let (x, y) = (&x[from_x..], &y[from_y..]);
            match axis.strides[0] {
                #[expect(clippy::redundant_closure, reason = "only a closure can be forced inline, into the vectorised code")]
                0 => out[0] = out[0].plus(in_runs(x, y, axis, #[inline(always)] |x, y, axis| annihilating_dot(x, y, axis))),
                _ if sums => strided::zip_row(out, x, y, axis, |sum, x, y| sum.plus(x.annihilating_times(y))),
                _ => strided::zip_row(out, x, y, axis, |_, x, y| x.annihilating_times(y)),
            }
        }))
    })
}

/// Runs `row` over the loops of `nest`, the outermost first, into a new tensor with the labels `kept`.
fn run<T: Scalar>(
    cx: &Context,
    operands: [&Operand; 2],
    nest: &[Label],
    kept: Vec<Label>,
    row: Row<T>,
) -> Result<Operand> {
    let shape: Vec<u64> = kept.iter().map(|&label| extent_in(&operands, label)).collect();
    let (mut values, layout) = (dense::allocate::<T>(&shape, cx.limit)?, row_major(shape.len()));
    let strides = strides_for(&shape, &layout);
    let axis = |&label: &Label| {
        let out = kept.iter().position(|&kept| kept == label).map_or(0, |mode| strides[mode]);
        Axis {
            len: extent_in(&operands, label) as usize,
            strides: [out, operands[0].stride(label), operands[1].stride(label)],
        }
    };
    let mut axes = strided::merged(nest.iter().map(axis));
    // A very short innermost loop costs more in calls than a strided one does in cache lines.
    if let [.., outer, inner] = &mut axes[..]
        && inner.len < 4
    {
        let mut pair = [*outer, *inner];
        pair.sort_by_key(|axis| Reverse(axis.len < 16));
        [*outer, *inner] = pair;
    }
    strided::for_rows(&mut values, [0; 2], axes, row);
    Ok(Operand { tensor: Tensor::packed(shape, &layout, T::wrap(values)), labels: kept })
}

/// Cuts a loop into pieces that are short enough for running sums, and adds up what `sum` makes of each.
#[inline(always)]
fn in_runs<T: Scalar>(x: &[T], y: &[T], axis: Axis, sum: impl Fn(&[T], &[T], Axis) -> T) -> T {
    // Each lane gets a quarter of a run, since these loops are bound by memory and lose nothing by it.
    const PIECE: usize = LANES * RUN / 4;
    let [_, x_stride, y_stride] = axis.strides;
    let mut total = Compensated::ZERO;
    for first in (0..axis.len).step_by(PIECE) {
        let piece =
            sum(&x[first * x_stride..], &y[first * y_stride..], Axis { len: PIECE.min(axis.len - first), ..axis });
        if axis.len <= PIECE {
            return piece;
        }
        total.add(piece);
    }
    total.sum
}

/// The dot product of two arrays, in which zero annihilates.
pub(super) fn long_dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    vectorised(
        #[inline(always)]
        || {
            in_runs(
                x,
                y,
                Axis { len: x.len(), strides: [0, 1, 1] },
                #[inline(always)]
                |x, y, axis| annihilating_dot(x, y, axis),
            )
        },
    )
}

/// A dot product in which zero annihilates. Zero times an infinity would leave NaN, so a finite plain sum is right.
#[inline(always)]
fn annihilating_dot<T: Scalar>(x: &[T], y: &[T], axis: Axis) -> T {
    let plain = dot(x, y, axis, T::times);
    if plain.finite() { plain } else { dot(x, y, axis, T::annihilating_times) }
}

#[inline(always)]
fn dot<T: Scalar>(x: &[T], y: &[T], axis: Axis, term: impl Fn(T, T) -> T) -> T {
    let Axis { len, strides: [_, x_stride, y_stride] } = axis;
    let mut lanes = [T::ZERO; LANES];
    let whole = len - len % LANES;
    if [x_stride, y_stride] == [1, 1] {
        for (x, y) in x[..len].as_chunks::<LANES>().0.iter().zip(y.as_chunks::<LANES>().0) {
            (0..LANES).for_each(|lane| lanes[lane] = lanes[lane].plus(term(x[lane], y[lane])));
        }
    } else {
        for first in (0..whole).step_by(LANES) {
            for (i, lane) in (first..).zip(&mut lanes) {
                *lane = lane.plus(term(x[i * x_stride], y[i * y_stride]));
            }
        }
    }
    let rest = (whole..len).fold(T::ZERO, |sum, i| sum.plus(term(x[i * x_stride], y[i * y_stride])));
    if whole == 0 { rest } else { lanes.into_iter().fold(rest, T::plus) }
}
