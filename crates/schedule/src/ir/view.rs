//! Views: regions while they are being written, with the axes by which they can be indexed again.
//!
//! The language evaluates its subscripts to views, and a [`Builder`](super::Builder) takes them. An operation keeps only
//! the [`Region`] of a view: its elements and their order.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::{Axis, BufferId, Layout, Layouts, Region};
use crate::blocks::MAX_BLOCKS;

/// What to take along one axis.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscript {
    /// One position, which drops the axis.
    At(u64),
    /// All positions: `..`
    All,
    /// The first position of a range, and then every so many: `A..B by STEP`
    Range(Range<u64>, u64),
    /// The positions of a list, in its order.
    List(Vec<u64>),
}

/// Elements of a buffer, arranged along axes. [`Builder::region`](super::Builder::region) makes a region of them.
#[derive(Debug, Clone, Hash)]
pub struct View {
    buffer: BufferId,
    /// It has at least one axis.
    layout: Layout,
    /// If axes could not express a reshaping, `layout` gives positions in this one, which gives addresses.
    reshaped_from: Option<Arc<Layout>>,
}

impl View {
    /// The start of a buffer as a row-major array, as `name: T[X, Y, Z]` declares it.
    pub fn new(buffer: BufferId, shape: &[u64]) -> Result<Self> {
        Self { buffer, layout: Layout::dense(0, shape), reshaped_from: None }.checked()
    }

    /// A contiguous region, with one axis.
    pub(crate) fn of_contiguous(region: Region) -> Self {
        debug_assert!(region.is_contiguous());
        Self { buffer: region.buffer, layout: Layout::dense(region.start, &[region.len()]), reshaped_from: None }
    }

    /// The contiguous region that it is, if it has one axis.
    pub(crate) fn as_contiguous(&self) -> Option<Region> {
        let Layout { start, axes } = &self.layout;
        match (&axes[..], &self.reshaped_from) {
            (&[Axis::Strided { count, stride: 1 }], None) => Some(self.buffer.region(*start..start + count)),
            _ => None,
        }
    }

    fn checked(mut self) -> Result<Self> {
        if self.layout.axes.is_empty() {
            self.layout.axes.push(Axis::Strided { count: 1, stride: 1 });
        }
        self.layout.check_limits().map_err(Error::rejected)?;
        if self.layout.is_empty() {
            return Ok(Self { layout: Layout::dense(0, &self.shape()), reshaped_from: None, ..self });
        }
        Ok(self)
    }

    fn with(&self, layout: Layout) -> Result<Self> {
        Self { buffer: self.buffer, layout, reshaped_from: self.reshaped_from.clone() }.checked()
    }

    pub(crate) fn buffer(&self) -> BufferId {
        self.buffer
    }

    /// The number of positions along each axis. A single element has one axis.
    pub fn shape(&self) -> Vec<u64> {
        self.layout.shape()
    }

    pub(crate) fn len(&self) -> u64 {
        self.layout.len()
    }

    /// The offsets that making a region of it goes through, which is what that costs.
    pub(crate) fn listed_offsets(&self) -> u64 {
        let in_lists = |layout: &Layout| -> u64 {
            layout.axes.iter().filter(|axis| matches!(axis, Axis::Listed(_))).map(Axis::count).sum()
        };
        match &self.reshaped_from {
            None => in_lists(&self.layout),
            Some(inner) if self.layout.simplified().is_contiguous() => in_lists(inner),
            Some(_) => self.len(),
        }
    }

    /// `view[SUBSCRIPTS]`. Axes after the last subscript are kept whole.
    pub fn select(&self, subscripts: &[Subscript]) -> Result<Self> {
        let axes = &self.layout.axes;
        if subscripts.len() > axes.len() {
            let has = if axes.len() == 1 { "one axis".to_owned() } else { format!("{} axes", axes.len()) };
            return Err(Error::rejected(format!(
                "{} subscripts are given, but the region has {has}",
                subscripts.len()
            )));
        }
        let mut layout = Layout { start: self.layout.start, axes: Vec::new() };
        for (number, axis) in axes.iter().enumerate() {
            let subscript = subscripts.get(number).unwrap_or(&Subscript::All);
            subscript.check(axis.count(), (axes.len() > 1).then_some(number)).map_err(Error::rejected)?;
            let (kept, skipped) = match (subscript, axis) {
                (Subscript::At(position), _) => {
                    layout.start += axis.offset(*position);
                    continue;
                }
                (Subscript::All, _) => (axis.clone(), 0),
                (Subscript::Range(range, _), _) if range.is_empty() => (Axis::Strided { count: 0, stride: 1 }, 0),
                (Subscript::Range(range, step), Axis::Strided { stride, .. }) => {
                    let count = (range.end - range.start).div_ceil(*step);
                    (Axis::Strided { count, stride: if count > 1 { stride * step } else { 1 } }, range.start * stride)
                }
                (Subscript::Range(range, step), Axis::Listed(_)) => {
                    Axis::of_offsets(range.clone().step_by(*step as usize).map(|position| axis.offset(position)))
                }
                (Subscript::List(list), _) => Axis::of_offsets(list.iter().map(|&position| axis.offset(position))),
            };
            layout.start += skipped;
            layout.axes.push(kept);
        }
        self.with(layout)
    }

    /// `permute(view, AXES)`: axis `i` of the result is axis `order[i]` of this view, as in `numpy.transpose`.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let axes = &self.layout.axes;
        if order.len() != axes.len() || !(0..axes.len()).all(|axis| order.contains(&axis)) {
            let last = axes.len() - 1;
            return Err(Error::rejected(format!("{order:?} must name each of the axes 0 to {last} once")));
        }
        self.with(Layout { start: self.layout.start, axes: order.iter().map(|&axis| axes[axis].clone()).collect() })
    }

    /// `reshape(view, EXTENTS)`: the same elements in the same order, along other axes.
    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        let dense = Layout::dense(0, shape);
        if dense.len() != self.len() {
            return Err(Error::rejected(format!("{} elements cannot have the shape {shape:?}", self.len())));
        }
        if let Some(layout) = self.layout.reshaped(shape) {
            return self.with(layout);
        }
        let (inner, positions) = self.resolve()?;
        let layout = Layout { start: positions.start, ..dense };
        Self { buffer: self.buffer, layout, reshaped_from: Some(Arc::new(inner)) }.checked()
    }

    /// `strided(view, START, SHAPE, STRIDES)`, in which positions are those of this view in row-major order.
    pub fn strided(&self, start: u64, shape: &[u64], strides: &[u64]) -> Result<Self> {
        if shape.len() != strides.len() {
            return Err(Error::rejected(format!("the shape {shape:?} and the strides {strides:?} differ in length")));
        }
        let axes = shape.iter().zip(strides).map(|(&count, &stride)| Axis::Strided { count, stride });
        let mut layout = Layout { start, axes: axes.collect() };
        if !layout.is_empty() && layout.hull().end > self.len() {
            let reaches = shape.iter().zip(strides).map(|(&count, &stride)| u128::from(count - 1) * u128::from(stride));
            let last = reaches.fold(u128::from(start), u128::saturating_add);
            return Err(Error::rejected(format!("element {last} is out of bounds: there are {}", self.len())));
        }
        let flat = self.reshape(&[self.len()])?;
        if let Some(region) = flat.as_contiguous() {
            layout.start = start.saturating_add(region.start);
            return flat.with(layout);
        }
        let (inner, positions) = flat.resolve()?;
        layout.start = start.saturating_add(positions.start);
        Self { buffer: self.buffer, layout, reshaped_from: Some(Arc::new(inner)) }.checked()
    }

    /// Its elements as consecutive positions of one layout. If nothing else does, that is a list of them all.
    fn resolve(&self) -> Result<(Layout, Range<u64>)> {
        let len = self.len();
        let Some(inner) = &self.reshaped_from else { return Ok((self.layout.clone(), 0..len)) };
        let outer = self.layout.simplified();
        if outer.is_contiguous() {
            return Ok((Layout::clone(inner), outer.start..outer.start + len));
        } else if len > MAX_BLOCKS as u64 {
            return Err(Error::rejected(format!(
                "these {len} elements have no strides, as they come from a reshaped region with gaps, and at most \
                 {MAX_BLOCKS} can be listed; copy that region to scratch first"
            )));
        }
        let (axis, start) = Axis::of_offsets((0..len).map(|position| inner.address(outer.address(position))));
        Ok((Layout { start, axes: vec![axis] }, 0..len))
    }

    pub(crate) fn region(&self, layouts: &mut Layouts) -> Result<Region> {
        let (layout, positions) = self.resolve()?;
        Ok(layouts.region(self.buffer, &layout).slice(positions))
    }
}

impl Subscript {
    /// Refuses positions that an axis of that extent lacks. The only axis of a region needs no number.
    pub(crate) fn check(&self, extent: u64, axis: Option<usize>) -> Result<(), String> {
        let outside = match self {
            Self::Range(_, 0) => return Err("a step must be at least 1, but this is 0".to_owned()),
            Self::At(position) => (*position >= extent).then(|| (position.to_string(), false)),
            Self::Range(range, _) if !range.is_empty() && range.end > extent => match range.end - range.start {
                1 => Some((range.start.to_string(), false)),
                _ => Some((format!("{range:?}"), true)),
            },
            Self::List(list) => list.iter().find(|&&position| position >= extent).map(|at| (at.to_string(), false)),
            Self::All | Self::Range(..) => None,
        };
        outside.map_or(Ok(()), |(positions, are_several)| Err(out_of_bounds(&positions, are_several, extent, axis)))
    }
}

/// Says that an axis lacks some positions.
pub(crate) fn out_of_bounds(positions: &str, are_several: bool, extent: u64, axis: Option<usize>) -> String {
    let (plural, verb) = if are_several { ("s", "are") } else { ("", "is") };
    match axis {
        None => format!("element{plural} {positions} {verb} out of bounds: there are {extent}"),
        Some(axis) => format!("position{plural} {positions} {verb} out of bounds: axis {axis} has {extent}"),
    }
}
