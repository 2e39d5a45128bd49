//! Layouts: where in its buffer each element of a region with axes lies.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{MAX_AXES, MAX_ELEMENTS};
use crate::blocks::{Block, Fallible, MAX_BLOCKS, Repeat, TooIrregular};

/// Fewer evenly spaced offsets of a list are taken one by one, as any two are evenly spaced by chance.
const SHORTEST_PROGRESSION: usize = 8;

/// The offsets that the positions along one axis add to an element's address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Axis {
    Strided { count: u64, stride: u64 },
    Listed(Arc<[u64]>),
}

impl Axis {
    pub fn count(&self) -> u64 {
        match self {
            Self::Strided { count, .. } => *count,
            Self::Listed(offsets) => offsets.len() as u64,
        }
    }

    pub fn offset(&self, position: u64) -> u64 {
        match self {
            Self::Strided { stride, .. } => position * stride,
            Self::Listed(offsets) => offsets[position as usize],
        }
    }

    /// The largest offset, or `u64::MAX` if that overflows.
    pub fn reach(&self) -> u64 {
        match self {
            Self::Strided { count, stride } => count.saturating_sub(1).saturating_mul(*stride),
            Self::Listed(offsets) => offsets.iter().copied().max().unwrap_or(0),
        }
    }

    /// The axis that has these offsets less the least of them, and that least one.
    pub(super) fn of_offsets(offsets: impl Iterator<Item = u64>) -> (Self, u64) {
        let offsets: Vec<u64> = offsets.collect();
        let least = offsets.iter().copied().min().unwrap_or(0);
        let stride = offsets.get(1).map_or(1, |second| second - least);
        if offsets.iter().zip(0_u64..).all(|(offset, position)| Some(offset - least) == position.checked_mul(stride)) {
            return (Self::Strided { count: offsets.len() as u64, stride }, least);
        }
        (Self::Listed(offsets.iter().map(|offset| offset - least).collect()), least)
    }

    /// Cuts some positions into stretches of evenly spaced offsets. Each comes with its spacing.
    fn progressions(&self, positions: Range<u64>) -> Vec<(Range<u64>, i64)> {
        let offsets = match self {
            Self::Strided { stride, .. } => return vec![(positions, *stride as i64)],
            Self::Listed(offsets) => &offsets[..positions.end as usize],
        };
        let mut progressions = Vec::new();
        let mut start = positions.start as usize;
        while start < offsets.len() {
            let mut gaps = offsets[start..].windows(2).map(|pair| pair[1] as i64 - pair[0] as i64).peekable();
            let spacing = gaps.peek().copied().unwrap_or(1);
            let even = 1 + gaps.take_while(|&gap| gap == spacing).count();
            let count = if spacing == 1 || even >= SHORTEST_PROGRESSION { even } else { 1 };
            progressions.push((start as u64..(start + count) as u64, spacing));
            start += count;
        }
        progressions
    }
}

/// Addresses in row-major order. That of an element is `start`, plus an offset from each axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub start: u64,
    pub axes: Vec<Axis>,
}

impl Layout {
    /// A row-major array without gaps.
    pub fn dense(start: u64, shape: &[u64]) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().fold(1, |stride: u64, &count| stride.saturating_mul(count));
        let axes = shape.iter().enumerate().map(|(axis, &count)| Axis::Strided { count, stride: stride(axis) });
        Self { start, axes: axes.collect() }
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(Axis::count).collect()
    }

    /// How many elements it has, or `u64::MAX` if that overflows.
    pub fn len(&self) -> u64 {
        self.axes.iter().map(Axis::count).fold(1, u64::saturating_mul)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A range that holds all its addresses.
    pub fn hull(&self) -> Range<u64> {
        self.start..self.axes.iter().map(Axis::reach).fold(self.start, u64::saturating_add).saturating_add(1)
    }

    /// Refuses a layout on which arithmetic could overflow.
    pub(super) fn check_limits(&self) -> Result<(), String> {
        if self.axes.len() > MAX_AXES {
            return Err(format!("a region may have {MAX_AXES} axes, but this has {}", self.axes.len()));
        } else if self.len() > MAX_ELEMENTS || !self.is_empty() && self.hull().end > MAX_ELEMENTS {
            return Err(format!("a region may have, and reach over, {MAX_ELEMENTS} elements"));
        }
        Ok(())
    }

    pub fn address(&self, mut position: u64) -> u64 {
        self.axes.iter().rev().fold(self.start, |address, axis| {
            let index = position % axis.count();
            position /= axis.count();
            address + axis.offset(index)
        })
    }

    /// The same addresses in the same order, with the fewest axes and lists. It must not be empty.
    pub fn simplified(&self) -> Self {
        let mut simple = Self { start: self.start, axes: Vec::new() };
        for axis in &self.axes {
            let (axis, least) = match axis {
                Axis::Listed(offsets) => Axis::of_offsets(offsets.iter().copied()),
                strided => (strided.clone(), 0),
            };
            simple.start += least;
            match (simple.axes.last_mut(), axis) {
                (_, axis) if axis.count() == 1 => {}
                (Some(Axis::Strided { count: outer, stride: outer_stride }), Axis::Strided { count, stride })
                    if *outer_stride == count * stride =>
                {
                    *outer *= count;
                    *outer_stride = stride;
                }
                (_, axis) => simple.axes.push(axis),
            }
        }
        simple
    }

    /// Whether a simplified layout has consecutive addresses.
    pub(super) fn is_contiguous(&self) -> bool {
        matches!(self.axes[..], [] | [Axis::Strided { stride: 1, .. }])
    }

    /// The same addresses in another shape of as many elements, if axes can express that.
    pub fn reshaped(&self, shape: &[u64]) -> Option<Self> {
        if self.is_empty() {
            return Some(Self::dense(0, shape));
        }
        let Self { start, axes: mut old } = self.simplified();
        let mut axes = Vec::new();
        for &count in shape.iter().rev() {
            axes.push(match old.pop_if(|_| count > 1) {
                None => Axis::Strided { count, stride: 1 },
                Some(axis) if axis.count() == count => axis,
                Some(Axis::Strided { count: longer, stride }) if longer.is_multiple_of(count) => {
                    old.push(Axis::Strided { count: longer / count, stride: stride * count });
                    Axis::Strided { count, stride }
                }
                Some(_) => return None,
            });
        }
        axes.reverse();
        Some(Self { start, axes })
    }

    /// Its strides, unless it has a list.
    pub fn strides(&self) -> Option<Vec<u64>> {
        let stride = |axis: &Axis| if let Axis::Strided { stride, .. } = axis { Some(*stride) } else { None };
        self.axes.iter().map(stride).collect()
    }

    /// If it transposes: the axis along which addresses are consecutive, which is not the last, and the positions from
    /// one of those elements to the next.
    pub fn transposed_axis(&self) -> Option<(usize, u64)> {
        let axis = self.axes.iter().rposition(|axis| matches!(axis, Axis::Strided { stride: 1, .. }))?;
        (axis + 1 < self.axes.len()).then(|| (axis, self.axes[axis + 1..].iter().map(Axis::count).product()))
    }

    /// Pairs some positions, counted from the first of them, with their addresses.
    pub(super) fn blocks(&self, positions: Range<u64>) -> Fallible<SmallVec<[Block; 1]>> {
        let mut blocks = SmallVec::new();
        let first = Block::run(-(positions.start as i64)..1 - positions.start as i64, self.start as i64);
        add_blocks(&self.axes, positions, &first, &mut blocks).map(|()| blocks)
    }
}

/// Repeats `outer` over some positions of `axes`: a part of a row, whole rows, and another part.
fn add_blocks(axes: &[Axis], positions: Range<u64>, outer: &Block, blocks: &mut SmallVec<[Block; 1]>) -> Fallible<()> {
    let Some((axis, inner)) = axes.split_first() else {
        blocks.push(outer.clone());
        return if blocks.len() > MAX_BLOCKS { Err(TooIrregular) } else { Ok(()) };
    };
    let row: u64 = inner.iter().map(Axis::count).product();
    let at_row = |index: u64| outer.clone().moved((index * row) as i64, axis.offset(index) as i64);
    let mut reached = positions.start;
    while reached < positions.end {
        let (index, within) = (reached / row, reached % row);
        let whole_rows = if within == 0 { (positions.end - reached) / row } else { 0 };
        if whole_rows == 0 {
            let end = row.min(positions.end - index * row);
            add_blocks(inner, within..end, &at_row(index), blocks)?;
            reached = index * row + end;
            continue;
        }
        for (rows, spacing) in axis.progressions(index..index + whole_rows) {
            let first = at_row(rows.start);
            let repeat = Repeat { count: (rows.end - rows.start) as i64, key: row as i64, value: spacing };
            add_blocks(inner, 0..row, &Block::new(first.key, first.value, first.axes().chain([repeat])), blocks)?;
        }
        reached += whole_rows * row;
    }
    Ok(())
}
