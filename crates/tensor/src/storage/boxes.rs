//! Copies between boxes of dense arrays.

use std::cmp::Reverse;

use super::element::Scalar;
use super::strided::{self, Axis};

/// The elements of an array from a box's first on, and the stride of each mode.
pub type Strided<'a, S> = (S, &'a [usize]);

/// Overwrites a box of this shape with another.
pub fn copy<T: Scalar>(to: Strided<&mut [T]>, from: Strided<&[T]>, shape: &[u64]) {
    update(to, from, shape, |_, new| new);
}

/// Adds one box of this shape to another.
pub fn add<T: Scalar>(to: Strided<&mut [T]>, from: Strided<&[T]>, shape: &[u64]) {
    update(to, from, shape, T::plus);
}

fn update<T: Scalar>(
    (to, to_strides): Strided<&mut [T]>,
    (from, from_strides): Strided<&[T]>,
    shape: &[u64],
    combine: impl Fn(T, T) -> T + Sync + Copy,
) {
    let axis = |mode: usize| Axis { len: shape[mode] as usize, strides: [to_strides[mode], from_strides[mode], 0] };
    let mut axes = Vec::from_iter((0..shape.len()).map(axis));
    axes.sort_by_key(|axis| Reverse(axis.strides[0]));
    strided::for_rows(to, [0; 2], axes, &|row, [start, _], axis| strided::map_row(row, &from[start..], axis, combine));
}
