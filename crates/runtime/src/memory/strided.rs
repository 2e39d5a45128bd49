//! Packing: copies between a strided region and consecutive bytes.
//!
//! The last axis decides the inner loop: a block copy if it is contiguous, and a strided or indexed loop otherwise. A
//! region that transposes is copied in square tiles instead, so that each cache line is used whole on both sides.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use goalc_schedule::ir::{Axis, ElementType, Layout};

use super::span::Span;

/// Bytes that are best packed at a time when they must pass through other memory: they stay in a first-level cache.
const CHUNK_BYTES: usize = 16 << 10;
/// Bytes that a transposition moves to or from one place in the region before it goes on to the next. Four cache lines
/// are enough for the prefetchers, and keep its chunks within a second-level cache.
const PANEL_BYTES: usize = 256;

/// The elements of a region that is not contiguous, as offsets from the start of its buffer.
#[derive(Debug)]
pub struct Pattern {
    pub layout: Arc<Layout>,
    /// The region is these positions of the layout.
    pub positions: Range<usize>,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU's kernels need more than the size"))]
    pub element: ElementType,
    /// Bytes in an element.
    pub size: usize,
    /// The bytes of the buffer up to the layout's last element.
    pub reach: usize,
    /// For each axis, the positions from one index to the next.
    rows: Vec<usize>,
    transposed_axis: Option<usize>,
}

impl Pattern {
    pub fn new(layout: Arc<Layout>, positions: Range<u64>, element: ElementType) -> Self {
        let size = element.size();
        assert!(positions.end <= layout.len());
        let row = |axis: usize| layout.axes[axis + 1..].iter().map(|inner| inner.count() as usize).product();
        Self {
            positions: positions.start as usize..positions.end as usize,
            element,
            size,
            reach: layout.hull().end as usize * size,
            rows: (0..layout.axes.len()).map(row).collect(),
            transposed_axis: layout.transposed_axis().map(|(axis, _)| axis),
            layout,
        }
    }

    /// Whether packing is fast only in pieces of [`Pattern::chunk_bytes`].
    pub fn transposes(&self) -> bool {
        self.transposed_axis.is_some()
    }

    /// The bytes that are best packed at a time.
    pub fn chunk_bytes(&self) -> usize {
        let panel = self.transposed_axis.map_or(CHUNK_BYTES, |axis| self.rows[axis] * PANEL_BYTES);
        CHUNK_BYTES.next_multiple_of(panel).min(self.positions.len() * self.size)
    }
}

/// A pattern in the buffer of a run. Like a [`Span`], it is an unchecked reference.
#[derive(Debug, Clone, Copy)]
pub struct Strided {
    pattern: NonNull<Pattern>,
    buffer: Span,
}

// SAFETY: it stands for a span and a `&Pattern`, both of which are `Send`.
unsafe impl Send for Strided {}

impl Strided {
    /// # Safety
    /// The pattern must live for as long as this is used. What [`Span::new`] asks must hold for the pattern's elements,
    /// and need not for the rest of the buffer, which is never touched.
    pub unsafe fn new(pattern: &Pattern, buffer: Span) -> Self {
        Self { pattern: pattern.into(), buffer: buffer.slice(0, pattern.reach) }
    }

    pub fn pattern(&self) -> &Pattern {
        // SAFETY: `new` was promised that it is alive.
        unsafe { self.pattern.as_ref() }
    }

    pub fn buffer(self) -> Span {
        self.buffer
    }

    /// Fills `packed` with the region's bytes after the first `skipped`.
    pub fn pack(self, skipped: usize, packed: Span) {
        self.copy::<true>(skipped, packed);
    }

    /// Overwrites the region's bytes after the first `skipped` with those of `packed`.
    pub fn unpack(self, skipped: usize, packed: Span) {
        self.copy::<false>(skipped, packed);
    }

    fn copy<const PACKS: bool>(self, skipped: usize, packed: Span) {
        let pattern = self.pattern();
        let first = pattern.positions.start + skipped / pattern.size;
        let positions = first..first + packed.len() / pattern.size;
        assert!(positions.end <= pattern.positions.end && (skipped | packed.len()).is_multiple_of(pattern.size));
        let start = self.buffer.as_ptr().wrapping_add(pattern.layout.start as usize * pattern.size);
        let packed = packed.as_ptr();
        // SAFETY: the buffer reaches over the whole layout, these are positions of it, and `packed` has as many elements.
        unsafe {
            match pattern.size {
                1 => Walk::<u8, 16, PACKS>::new(pattern).part(0, start.cast(), positions, packed.cast()),
                2 => Walk::<u16, 16, PACKS>::new(pattern).part(0, start.cast(), positions, packed.cast()),
                4 => Walk::<u32, 16, PACKS>::new(pattern).part(0, start.cast(), positions, packed.cast()),
                8 => Walk::<u64, 8, PACKS>::new(pattern).part(0, start.cast(), positions, packed.cast()),
                16 => Walk::<u128, 4, PACKS>::new(pattern).part(0, start.cast(), positions, packed.cast()),
                size => unreachable!("no element type has {size} bytes"),
            }
        }
    }
}

/// The loops for one size of element and one direction. A tile has `TILE` by `TILE` elements.
///
/// Each method takes an axis, the address in the region at which that axis and the later ones start, and the address of
/// the packed elements. Both must be valid for the elements that it copies, and need no alignment.
struct Walk<'a, T, const TILE: usize, const PACKS: bool> {
    axes: &'a [Axis],
    pattern: &'a Pattern,
    element: std::marker::PhantomData<T>,
}

impl<'a, T: Copy + Default, const TILE: usize, const PACKS: bool> Walk<'a, T, TILE, PACKS> {
    fn new(pattern: &'a Pattern) -> Self {
        Self { axes: &pattern.layout.axes, pattern, element: std::marker::PhantomData }
    }

    fn offset(&self, axis: usize, index: usize) -> usize {
        self.axes[axis].offset(index as u64) as usize
    }

    /// Copies some positions: the end of a row, whole rows, and the start of another.
    unsafe fn part(&self, axis: usize, region: *mut T, positions: Range<usize>, packed: *mut T) {
        let row = self.pattern.rows[axis];
        let mut reached = positions.start;
        while reached < positions.end {
            let (index, within) = (reached / row, reached % row);
            let whole_rows = if within == 0 { (positions.end - reached) / row } else { 0 };
            let count = if whole_rows > 0 { whole_rows * row } else { (row - within).min(positions.end - reached) };
            // SAFETY: these are some of the given positions.
            unsafe {
                let packed = packed.add(reached - positions.start);
                match whole_rows {
                    0 => self.part(axis + 1, region.add(self.offset(axis, index)), within..within + count, packed),
                    _ => self.rows(axis, region, index..index + whole_rows, packed),
                }
            }
            reached += count;
        }
    }

    /// Copies everything at some indices of an axis.
    unsafe fn rows(&self, axis: usize, region: *mut T, indices: Range<usize>, packed: *mut T) {
        let row = self.pattern.rows[axis];
        // SAFETY: each call copies some of the given rows.
        unsafe {
            if axis + 1 == self.axes.len() {
                return self.line(region, indices, packed);
            }
            let mut index = indices.start;
            while self.pattern.transposed_axis == Some(axis) && indices.end - index >= TILE {
                let height = ((indices.end - index) / TILE * TILE).min(PANEL_BYTES / size_of::<T>());
                self.panel(axis + 1, region.add(index), packed.add((index - indices.start) * row), height, row);
                index += height;
            }
            let inner = 0..self.axes[axis + 1].count() as usize;
            for index in index..indices.end {
                let (region, packed) =
                    (region.add(self.offset(axis, index)), packed.add((index - indices.start) * row));
                match axis + 2 == self.axes.len() {
                    true => self.line(region, inner.clone(), packed),
                    false => self.rows(axis + 1, region, inner.clone(), packed),
                }
            }
        }
    }

    /// Copies some indices of the last axis.
    #[inline(always)]
    unsafe fn line(&self, region: *mut T, indices: Range<usize>, packed: *mut T) {
        // SAFETY: each element is one of the given indices.
        unsafe {
            match &self.axes[self.axes.len() - 1] {
                Axis::Strided { stride: 1, .. } => {
                    let (from, to) = Self::ends(region.add(indices.start), packed);
                    let bytes = indices.len() * size_of::<T>();
                    Span::new(to.cast(), bytes).copy_from(Span::new(from.cast(), bytes));
                }
                &Axis::Strided { stride, .. } => {
                    for (at, index) in indices.enumerate() {
                        Self::element(region.add(index * stride as usize), packed.add(at));
                    }
                }
                Axis::Listed(offsets) => {
                    for (at, &offset) in offsets[indices].iter().enumerate() {
                        Self::element(region.add(offset as usize), packed.add(at));
                    }
                }
            }
        }
    }

    /// Copies `height` rows, a multiple of `TILE`, that are neighbours in the region and `row` apart when packed.
    unsafe fn panel(&self, axis: usize, region: *mut T, packed: *mut T, height: usize, row: usize) {
        let count = self.axes[axis].count() as usize;
        // SAFETY: each call copies some columns of those rows.
        unsafe {
            if axis + 1 < self.axes.len() {
                for index in 0..count {
                    let packed = packed.add(index * self.pattern.rows[axis]);
                    self.panel(axis + 1, region.add(self.offset(axis, index)), packed, height, row);
                }
                return;
            }
            for first in (0..count - count % TILE).step_by(TILE) {
                let columns: [*mut T; TILE] = std::array::from_fn(|at| region.add(self.offset(axis, first + at)));
                for top in (0..height).step_by(TILE) {
                    let in_region = columns.map(|column| column.add(top));
                    let in_packed = std::array::from_fn(|at| packed.add((top + at) * row + first));
                    let (from, to) = Self::ends(in_region, in_packed);
                    Self::tile(from, to);
                }
            }
            for index in count - count % TILE..count {
                let column = region.add(self.offset(axis, index));
                (0..height).for_each(|at| Self::element(column.add(at), packed.add(at * row + index)));
            }
        }
    }

    /// Transposes a tile. All its lines are read before any is written, so they need not fit one set of the cache.
    #[inline(always)]
    unsafe fn tile(from: [*mut T; TILE], to: [*mut T; TILE]) {
        // SAFETY: each pointer is to `TILE` consecutive elements of the tile.
        unsafe {
            let mut lines = [[T::default(); TILE]; TILE];
            for (line, from) in lines.iter_mut().zip(from) {
                *line = from.cast::<[T; TILE]>().read_unaligned();
            }
            for (at, to) in to.into_iter().enumerate() {
                to.cast::<[T; TILE]>().write_unaligned(std::array::from_fn(|line| lines[line][at]));
            }
        }
    }

    #[inline(always)]
    unsafe fn element(in_region: *mut T, in_packed: *mut T) {
        let (from, to) = Self::ends(in_region, in_packed);
        // SAFETY: both are valid for one element.
        unsafe { to.write_unaligned(from.read_unaligned()) }
    }

    /// The source and the target.
    #[inline(always)]
    fn ends<P>(in_region: P, in_packed: P) -> (P, P) {
        if PACKS { (in_region, in_packed) } else { (in_packed, in_region) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Arena;

    /// Large enough for whole tiles and panels, and with some elements left over.
    #[test]
    fn packing_in_pieces_agrees_with_addressing_each_element() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..150 {
            let element =
                [ElementType::U8, ElementType::F16, ElementType::I32, ElementType::F64, ElementType::C128][case % 5];
            let size = element.size();
            let shape = [vec![rng.u64(2..80), rng.u64(2..50)], vec![rng.u64(2..20), rng.u64(2..5), rng.u64(2..40)]];
            let mut layout = Layout::dense(rng.u64(0..5), &shape[case % 2]);
            let listed = rng.usize(0..6);
            if let Some(axis) = layout.axes.get_mut(listed) {
                *axis = Axis::Listed((0..axis.count()).rev().map(|index| axis.offset(index)).collect());
            }
            rng.shuffle(&mut layout.axes);
            let first = rng.u64(0..layout.len() / 2);
            let pattern = Pattern::new(Arc::new(layout.clone()), first..layout.len(), element);
            let bytes = pattern.positions.len() * size;
            let [mut source, mut packed, mut target] =
                [pattern.reach, bytes, pattern.reach].map(|bytes| Arena::new(bytes as u64, "a test").unwrap());
            rng.fill(source.bytes());
            // SAFETY: the pattern and the arenas outlive both.
            let (from, to) = unsafe { (Strided::new(&pattern, source.span()), Strided::new(&pattern, target.span())) };
            let cut = rng.usize(0..=bytes / size) * size;
            for (skipped, len) in [(0, cut), (cut, bytes - cut)] {
                from.pack(skipped, packed.span().slice(skipped, len));
                to.unpack(skipped, packed.span().slice(skipped, len));
            }
            let mut expected = vec![0; pattern.reach];
            for (position, found) in (first..).zip(packed.bytes().chunks(size)) {
                let element = layout.address(position) as usize * size..(layout.address(position) as usize + 1) * size;
                assert_eq!(found, &source.bytes()[element.clone()], "{layout:?}");
                expected[element].copy_from_slice(found);
            }
            assert!(target.bytes() == expected, "{layout:?}");
        }
    }
}
