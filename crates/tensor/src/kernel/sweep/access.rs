//! The loops of a sweep, and where each point lies in an array.
//!
//! Points are arranged in rows. There is a row for each entry of the domain and each point of the outer dense labels,
//! and its lanes are the points of the inner dense labels.

use std::ops::Range;

use crate::kernel::Label;
use crate::kernel::listed::Pattern;
use crate::storage::element::Scalar;
use crate::storage::forms::indices::{Indices, each_width};
use crate::storage::matching::{ABSENT, Positions};
use crate::storage::simd;

/// The points that are evaluated at a time. The steps of a usual formula then fit the first-level cache.
pub(in crate::kernel) const BATCH: usize = 512;

/// Labels with their extents, the last fastest.
pub(super) type Loops = Vec<(Label, u64)>;

pub(super) fn points(loops: &[(Label, u64)]) -> usize {
    loops.iter().map(|&(_, extent)| extent as usize).product()
}

/// The stride of each label in a row-major array.
pub(super) fn packed(loops: &[(Label, u64)]) -> Vec<(Label, usize)> {
    (0..loops.len()).map(|place| (loops[place].0, points(&loops[place + 1..]))).collect()
}

pub(super) struct Nest<'a> {
    /// Without one, there is a single entry.
    pub pattern: Option<&'a Pattern>,
    /// Those that the result keeps come first.
    pub outer: Loops,
    /// The result keeps all of these or none. There are several only if they fit a batch together.
    pub inner: Loops,
}

impl<'a> Nest<'a> {
    /// `dense` are the labels that the pattern lacks, as they lie in memory.
    pub fn new(pattern: Option<&'a Pattern>, mut dense: Loops, out: &[Label]) -> Self {
        let is_kept = |&(label, _): &(Label, u64)| out.contains(&label);
        let is_inner = |first: &usize| {
            let rest = &dense[*first..];
            let is_short = rest.iter().map(|&(_, extent)| extent as f64).product::<f64>() <= BATCH as f64;
            rest.len() <= 1 || is_short && rest.iter().all(|own| is_kept(own) == is_kept(&rest[0]))
        };
        let inner = dense.split_off((0..dense.len()).find(is_inner).unwrap_or(0));
        dense.sort_by_key(|own| !is_kept(own));
        Self { pattern, outer: dense, inner }
    }

    pub fn rows(&self) -> usize {
        self.pattern.map_or(1, Pattern::len) * points(&self.outer)
    }

    /// Cuts some rows into batches. Each is several whole rows, or some lanes of one.
    pub fn batches(&self, rows: Range<usize>) -> impl Iterator<Item = Batch> {
        let width = points(&self.inner);
        let height = (BATCH / width).max(1);
        rows.clone().step_by(height).flat_map(move |first| {
            let rows = first..rows.end.min(first + height);
            (0..width)
                .step_by(BATCH)
                .map(move |lane| Batch { rows: rows.clone(), lanes: lane..width.min(lane + BATCH) })
        })
    }
}

pub(super) struct Batch {
    pub rows: Range<usize>,
    pub lanes: Range<usize>,
}

/// Which block of an array belongs to each entry.
pub(super) enum Blocks {
    /// There are none: the array has strides along the pattern's labels too.
    None,
    /// Blocks of this length, in the order of the entries.
    InOrder(usize),
    /// Blocks of this length, at these positions.
    At(usize, Positions),
}

/// Where the lanes of a row lie, from its first.
enum Lanes {
    Strided(usize),
    Listed(Vec<usize>),
}

/// Where each point of a nest lies in an array.
pub(super) struct Access {
    blocks: Blocks,
    /// For each mode of the pattern.
    modes: Vec<usize>,
    /// For each outer label.
    outer: Vec<usize>,
    lanes: Lanes,
}

/// Calls `body` with a width that is a constant if it is a usual number of heads or features.
#[inline(always)]
pub(in crate::kernel) fn with_width(width: usize, mut body: impl FnMut(usize)) {
    match width {
        1 => body(1),
        4 => body(4),
        8 => body(8),
        _ => body(width),
    }
}

impl Access {
    /// The array repeats along the labels that have no stride.
    pub fn new(nest: &Nest, blocks: Blocks, strides: &[(Label, usize)]) -> Self {
        let stride = |label: Label| strides.iter().find(|known| known.0 == label).map_or(0, |known| known.1);
        let step = nest.inner.last().map_or(0, |&(label, _)| stride(label));
        let lanes = match packed(&nest.inner).iter().all(|&(label, lanes)| stride(label) == step * lanes) {
            true => Lanes::Strided(step),
            false => {
                let strides = Vec::from_iter(nest.inner.iter().map(|&(label, _)| stride(label)));
                Lanes::Listed((0..points(&nest.inner)).map(|lane| offset_of(lane, &nest.inner, &strides)).collect())
            }
        };
        Self {
            blocks,
            modes: nest.pattern.iter().flat_map(|pattern| &pattern.labels).map(|&label| stride(label)).collect(),
            outer: nest.outer.iter().map(|&(label, _)| stride(label)).collect(),
            lanes,
        }
    }

    fn entry_offsets(&self, nest: &Nest, first: usize, offsets: &mut [u64]) {
        match &self.blocks {
            Blocks::InOrder(len) => {
                (first..).zip(&mut *offsets).for_each(|(entry, offset)| *offset = (entry * len) as u64)
            }
            Blocks::At(len, positions) => {
                offsets
                    .iter_mut()
                    .zip(&positions[first..])
                    .for_each(|(offset, &at)| *offset = u64::from(at) * *len as u64);
            }
            Blocks::None => offsets.fill(0),
        }
        let indices = nest.pattern.iter().flat_map(|pattern| &pattern.sparsity.indices);
        for (indices, &stride) in indices.zip(&self.modes).filter(|(_, stride)| **stride != 0) {
            indices.add_scaled(first, stride as u64, offsets);
        }
    }

    /// Where each of some rows starts.
    pub fn row_offsets<'a>(&self, nest: &Nest, rows: Range<usize>, offsets: &'a mut [u64]) -> &'a [u64] {
        let (offsets, each) = (&mut offsets[..rows.len()], points(&nest.outer));
        let first = rows.start / each;
        self.entry_offsets(nest, first, &mut offsets[..rows.end.div_ceil(each) - first]);
        if each > 1 {
            // Backwards, so that no entry's offset is overwritten before its last use.
            for (place, row) in rows.enumerate().rev() {
                offsets[place] = offsets[row / each - first] + offset_of(row % each, &nest.outer, &self.outer) as u64;
            }
        }
        offsets
    }

    /// Reads the elements at a batch of points. Those of an absent entry lie past the array's end, and are zero.
    pub fn load<T: Scalar>(&self, nest: &Nest, data: &[T], batch: &Batch, offsets: &mut [u64], to: &mut [T]) {
        let width = batch.lanes.len();
        if let Blocks::InOrder(len) = self.blocks
            && nest.outer.is_empty()
            && len == width
            && self.modes.iter().all(|&stride| stride == 0)
            && (width == 1 || matches!(self.lanes, Lanes::Strided(1)))
        {
            // The next batch is fetched while this one computes.
            let next = batch.rows.end * width;
            (next..next + to.len()).step_by(64 / size_of::<T>()).for_each(|place| simd::prefetch(data, place));
            return to.copy_from_slice(&data[batch.rows.start * width..][..to.len()]);
        }
        let at = |offset: usize| data.get(offset).copied().unwrap_or(T::ZERO);
        if let Some(pattern) = nest.pattern.filter(|_| nest.outer.is_empty() && nest.inner.is_empty()) {
            let strided = || pattern.sparsity.indices.iter().zip(&self.modes).filter(|(_, stride)| **stride != 0);
            match (&self.blocks, strided().next(), strided().count()) {
                (Blocks::At(1, positions), None, _) => {
                    let (next, len) = (batch.rows.end, to.len());
                    let furthest = positions[next - len..next]
                        .iter()
                        .rev()
                        .find(|&&own| own != ABSENT)
                        .map_or(0, |&own| own as usize);
                    (0..len).step_by(64 / size_of::<T>()).for_each(|place| {
                        simd::prefetch(data, furthest + place);
                        simd::prefetch(positions, next + place);
                    });
                    return simd::gather_or_zero(data, &positions[batch.rows.clone()], to);
                }
                (Blocks::None, Some((indices, 1)), 1) => {
                    return each_width!(Indices, &**indices, indices => {
                        simd::gather_or_zero(data, &indices[batch.rows.clone()], to)
                    });
                }
                _ => {}
            }
        }
        let offsets = self.row_offsets(nest, batch.rows.clone(), offsets);
        match self.lanes {
            Lanes::Strided(step) if width == 1 => {
                let first = batch.lanes.start * step;
                to.iter_mut().zip(offsets).for_each(|(to, &offset)| *to = at(offset as usize + first));
            }
            Lanes::Strided(step @ (0 | 1)) => simd::vectorised(
                #[inline(always)]
                || {
                    with_width(
                        width,
                        #[inline(always)]
                        |width| {
                            for (to, &offset) in to.chunks_exact_mut(width).zip(offsets) {
                                let start = offset as usize + batch.lanes.start;
                                match data.get(start..start + width).filter(|_| step == 1) {
                                    Some(from) => to.copy_from_slice(from),
                                    None => to.fill(at(offset as usize)),
                                }
                            }
                        },
                    );
                },
            ),
            Lanes::Strided(step) => {
                for (to, &offset) in to.chunks_exact_mut(width).zip(offsets) {
                    to.iter_mut()
                        .zip(batch.lanes.clone())
                        .for_each(|(to, lane)| *to = at(offset as usize + lane * step));
                }
            }
            Lanes::Listed(ref lanes) => {
                for (to, &offset) in to.chunks_exact_mut(width).zip(offsets) {
                    to.iter_mut().zip(lanes).for_each(|(to, lane)| *to = at(offset as usize + lane));
                }
            }
        }
    }
}

/// Where a point of some loops lies in an array with these strides.
fn offset_of(mut point: usize, loops: &[(Label, u64)], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (&(_, extent), stride) in loops.iter().zip(strides).rev() {
        offset += point % extent as usize * stride;
        point /= extent as usize;
    }
    offset
}
