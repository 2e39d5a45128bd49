//! Nested loops over an output and two inputs with any strides, for the dense kernels.
//!
//! The loops are halved recursively: first among threads, then until sums are short enough to be accurate, and then
//! until a transposed block fits the cache. The caller supplies only the innermost loop.

use smallvec::SmallVec;

use super::element::Scalar;
use super::memory::CHUNK;
use super::summation::{RUN, add_pairwise};
use crate::workers;

/// The points of a block. With this many, a line of a transposed array stays in the first-level cache until it is used
/// up.
const CACHED_POINTS: usize = 8192;
/// A long sum into at most this many elements is split between threads.
const FEW_OUTPUTS: usize = 4096;

/// One loop, and its stride in the output and in each of two inputs. An output stride of 0 is a sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub strides: [usize; 3],
}

pub type Axes = SmallVec<[Axis; 8]>;

/// Handles one innermost loop: gets the output from its first element on, the two inputs' offsets, and the loop.
pub type Row<'a, T> = &'a (dyn Fn(&mut [T], [usize; 2], Axis) + Sync);

/// Drops loops of length one, and joins neighbours that are one loop in all three arrays.
pub fn merged(axes: impl IntoIterator<Item = Axis>) -> Axes {
    let mut merged = Axes::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer) if outer.strides == axis.strides.map(|stride| stride * axis.len) => {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// Runs `row` over all points of the loops, the last innermost. No two output elements may coincide except along sums,
/// where `row` must add, and must itself sum accurately along the innermost loop. The order of each sum depends on the
/// loops alone.
pub fn for_rows<T: Scalar>(out: &mut [T], offsets: [usize; 2], axes: impl IntoIterator<Item = Axis>, row: Row<T>) {
    let mut axes = merged(axes);
    if axes.is_empty() {
        axes.push(Axis { len: 1, strides: [1; 3] });
    }
    if points(&axes) > 0 {
        in_parallel(out, offsets, axes, row);
    }
}

fn points(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |points: usize, axis| points.saturating_mul(axis.len))
}

/// Halves one loop. Returns both nests, and the offsets of the second in the output and the inputs.
fn halves(axes: &Axes, cut: usize, [a, b]: [usize; 2]) -> (Axes, Axes, usize, [usize; 2]) {
    let (mut first, mut second, Axis { len, strides }) = (axes.clone(), axes.clone(), axes[cut]);
    let half = len / 2;
    (first[cut].len, second[cut].len) = (half, len - half);
    (first, second, half * strides[0], [a + half * strides[1], b + half * strides[2]])
}

/// Divides the loops among threads: along the output, or along a long sum if the output is small.
fn in_parallel<T: Scalar>(out: &mut [T], offsets: [usize; 2], axes: Axes, row: Row<T>) {
    workers::poll();
    let long = || (0..axes.len()).filter(|&axis| axes[axis].len > 1);
    let span = output_span(&axes);
    let summed = long().find(|&axis| axes[axis].strides[0] == 0);
    // Cutting the loop along which an input is contiguous too finely would waste its cache lines.
    let kept = long().max_by_key(|&axis| axes[axis].strides[0]).filter(|&axis| {
        let Axis { len, strides } = axes[axis];
        strides[0] > 0 && (len >= 16 || !strides[1..].contains(&1))
    });
    match (summed, kept) {
        _ if points(&axes) <= CHUNK => in_short_sums(out, offsets, axes, row),
        (Some(cut), _) if span <= FEW_OUTPUTS && kept.is_none_or(|kept| cut < kept) => {
            let (first, second, _, later) = halves(&axes, cut, offsets);
            let mut partial = vec![T::ZERO; span];
            rayon::join(|| in_parallel(out, offsets, first, row), || in_parallel(&mut partial, later, second, row));
            out.iter_mut().zip(partial).for_each(|(sum, part)| *sum = sum.plus(part));
        }
        (_, Some(cut)) => {
            let (first, second, middle, later) = halves(&axes, cut, offsets);
            let (head, tail) = out.split_at_mut(middle);
            rayon::join(|| in_parallel(head, offsets, first, row), || in_parallel(tail, later, second, row));
        }
        _ => in_short_sums(out, offsets, axes, row),
    }
}

/// The length of the part of the output that some loops reach.
fn output_span(axes: &[Axis]) -> usize {
    1 + axes.iter().map(|axis| (axis.len - 1) * axis.strides[0]).sum::<usize>()
}

/// Halves the loops until no output element is added to more than [`RUN`] times, and adds the halves pairwise.
fn in_short_sums<T: Scalar>(out: &mut [T], offsets: [usize; 2], axes: Axes, row: Row<T>) {
    // Unless it is cut into blocks, the innermost loop adds to an element only once.
    let adding = if needs_blocks(&axes) { &axes[..] } else { &axes[..axes.len() - 1] };
    let is_sum = |axis: &Axis| axis.strides[0] == 0 && axis.len > 1;
    let additions = adding.iter().filter(|axis| is_sum(axis)).fold(1, |all: usize, axis| all.saturating_mul(axis.len));
    let Some(summed) = adding.iter().position(is_sum).filter(|_| additions > RUN) else {
        return in_blocks(out, offsets, axes, row);
    };
    let span = output_span(&axes);
    // A partial sum is as large as the output, so a large output is cut first.
    let slowest = (0..axes.len()).filter(|&axis| axes[axis].len > 1).max_by_key(|&axis| axes[axis].strides[0]);
    if let Some(kept) = slowest.filter(|_| span > FEW_OUTPUTS) {
        let (first, second, middle, later) = halves(&axes, kept, offsets);
        in_short_sums(out, offsets, first, row);
        return in_short_sums(&mut out[middle..], later, second, row);
    }
    workers::poll();
    let (first, second, _, later) = halves(&axes, summed, offsets);
    add_pairwise(&mut out[..span], 0..2, 1, &mut |half, out| match half.start {
        0 => in_short_sums(out, offsets, first.clone(), row),
        _ => in_short_sums(out, later, second.clone(), row),
    });
}

/// Whether the innermost loop is strided in some array, and the loops have too many points for the cache.
fn needs_blocks(axes: &[Axis]) -> bool {
    let transposed = axes[axes.len() - 1].strides.iter().any(|&stride| stride > 1);
    transposed && axes.len() > 1 && points(axes) > CACHED_POINTS
}

/// Cache-oblivious blocking: halves the longest loop until the block is small.
fn in_blocks<T>(out: &mut [T], offsets: [usize; 2], axes: Axes, row: Row<T>) {
    if !needs_blocks(&axes) {
        return nest(out, offsets, &axes, row);
    }
    // Loops along which something is contiguous are cut last.
    let weight = |axis: &Axis| if axis.strides.contains(&1) { axis.len } else { (axis.len - 1) * 64 };
    let cut = (0..axes.len()).max_by_key(|&axis| weight(&axes[axis])).unwrap_or(0);
    let (first, second, middle, later) = halves(&axes, cut, offsets);
    in_blocks(out, offsets, first, row);
    in_blocks(&mut out[middle..], later, second, row);
}

/// Runs the loops as they are.
fn nest<T>(out: &mut [T], [a, b]: [usize; 2], axes: &[Axis], row: Row<T>) {
    match axes {
        [] => {}
        [inner] => row(out, [a, b], *inner),
        [Axis { len, strides }, inner @ ..] => {
            (0..*len)
                .for_each(|i| nest(&mut out[i * strides[0]..], [a + i * strides[1], b + i * strides[2]], inner, row));
        }
    }
}

/// The offsets in all three arrays of the `point`th point of some loops.
pub fn offsets_of(axes: &[Axis], mut point: usize) -> [usize; 3] {
    let mut offsets = [0; 3];
    for axis in axes.iter().rev() {
        (0..3).for_each(|array| offsets[array] += point % axis.len * axis.strides[array]);
        point /= axis.len;
    }
    offsets
}

/// `out[i] = update(out[i], a[i], b[i])` along one loop that is not a sum.
#[inline(always)]
pub fn zip_row<T: Copy, A: Copy>(out: &mut [T], a: &[A], b: &[A], axis: Axis, update: impl Fn(T, A, A) -> T) {
    let len = axis.len;
    match axis.strides {
        [1, 1, 1] => out[..len].iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = update(*out, a, b)),
        [1, 1, 0] => out[..len].iter_mut().zip(a).for_each(|(out, &a)| *out = update(*out, a, b[0])),
        [1, 0, 1] => out[..len].iter_mut().zip(b).for_each(|(out, &b)| *out = update(*out, a[0], b)),
        [to, from_a, from_b] => (0..len).for_each(|i| out[i * to] = update(out[i * to], a[i * from_a], b[i * from_b])),
    }
}

/// `out[i] = update(out[i], a[i])` along one loop that is not a sum.
#[inline(always)]
pub fn map_row<T: Copy, A: Copy>(out: &mut [T], a: &[A], axis: Axis, update: impl Fn(T, A) -> T) {
    match axis.strides {
        [1, 1, _] => out[..axis.len].iter_mut().zip(a).for_each(|(out, &a)| *out = update(*out, a)),
        [to, from, _] => (0..axis.len).for_each(|i| out[i * to] = update(out[i * to], a[i * from])),
    }
}
