//! A view of one tile's elements, wherever they are stored.
//!
//! The tile may be a part of a larger one, or an image under a symmetry, and its positions need not adjoin. So a view
//! gives tables of offsets and not strides, as in Matthews, "High-performance tensor contraction without transposition"
//! (2018). Operands that are cut at different edges thus need no copy.

use std::ops::Range;

use smallvec::SmallVec;

use crate::storage::element::Scalar;
use crate::storage::simd::{Offsets, vectorised};
use crate::symmetry::Phase;

/// The inner loop of a walk has at least this many elements if it can, to outweigh starting it.
const INNER_ELEMENTS: usize = 128;
/// Runs of fewer adjoining elements are read one by one.
const SHORTEST_RUN: usize = 4;

/// One mode of a view. Its `i`th position lies at `places[i] * stride`.
#[derive(Debug, Clone, Copy)]
pub struct Axis<'a> {
    pub places: &'a [u32],
    pub stride: usize,
}

/// The elements are those of an array from `start` on, under `phase`.
#[derive(Debug, Clone)]
pub struct View<'a> {
    pub start: usize,
    pub axes: SmallVec<[Axis<'a>; 6]>,
    pub phase: Phase,
}

/// Tables of offsets, kept from one tile to the next.
#[derive(Default)]
pub struct Tables {
    pub outer: Vec<usize>,
    pub inner: Vec<usize>,
}

impl View<'_> {
    /// The elements that some modes span.
    pub fn volume(&self, modes: &[usize]) -> usize {
        modes.iter().map(|&mode| self.axes[mode].places.len()).product()
    }

    /// The offset of one of the points that some modes span, the last fastest.
    pub fn offset(&self, modes: &[usize], mut point: usize) -> usize {
        let mut offset = 0;
        for Axis { places, stride } in modes.iter().rev().map(|&mode| &self.axes[mode]) {
            // Most divisions can be avoided, and they are slow.
            let (rest, place) = match places.len() {
                len if point < len => (0, point),
                1 => (point, 0),
                len => (point / len, point % len),
            };
            offset += places[place] as usize * stride;
            point = rest;
        }
        offset
    }

    /// Replaces a table by the offsets of a range of those points.
    pub fn offsets(&self, modes: &[usize], points: Range<usize>, table: &mut Vec<usize>) {
        table.clear();
        // Modes of one position only shift all offsets.
        let Some(last) = modes.iter().rposition(|&mode| self.axes[mode].places.len() > 1) else {
            return table.extend(points.map(|_| self.offset(modes, 0)));
        };
        let (Axis { places, stride }, shift) = (self.axes[modes[last]], self.offset(&modes[last + 1..], 0));
        let others = &modes[..last];
        let (mut row, mut first) = (points.start / places.len(), points.start % places.len());
        while table.len() < points.len() {
            let (outer, count) =
                (shift + self.offset(others, row), (places.len() - first).min(points.len() - table.len()));
            table.extend(places[first..][..count].iter().map(|&place| outer + place as usize * stride));
            (row, first) = (row + 1, 0);
        }
    }

    /// Fills tables such that the sums of an outer and an inner offset are all points, in the order `layout`.
    pub fn tabulate(&self, layout: &[usize], tables: &mut Tables) {
        let inner = (0..layout.len()).rfind(|&first| self.volume(&layout[first..]) >= INNER_ELEMENTS).unwrap_or(0);
        let (outer, inner) = layout.split_at(inner);
        self.offsets(outer, 0..self.volume(outer), &mut tables.outer);
        self.offsets(inner, 0..self.volume(inner), &mut tables.inner);
    }

    /// `out[i] = update(out[i], stored[i])` for all elements in the order `layout`. The phase is left to the caller.
    #[inline(always)]
    fn walk<T: Scalar>(
        &self,
        data: &[T],
        layout: &[usize],
        out: &mut [T],
        tables: &mut Tables,
        update: impl Fn(T, T) -> T,
    ) {
        self.tabulate(layout, tables);
        let (inner, run) = (&tables.inner[..], run_length(&tables.inner));
        let (rows, data) = (out.chunks_exact_mut(inner.len()).zip(&tables.outer), &data[self.start..]);
        if run < SHORTEST_RUN {
            let inner = Offsets::new(inner);
            return rows.for_each(|(out, &outer)| {
                out.iter_mut().zip(inner.gather(&data[outer..])).for_each(|(out, value)| *out = update(*out, value));
            });
        }
        vectorised(
            #[inline(always)]
            || {
                for (out, outer) in rows {
                    for (out, offsets) in out.chunks_exact_mut(run).zip(inner.chunks_exact(run)) {
                        update_run(out, &data[outer + offsets[0]..][..run], &update);
                    }
                }
            },
        );
    }

    /// Copies the elements, in the order `layout`.
    pub fn read<T: Scalar>(&self, data: &[T], layout: &[usize], out: &mut [T], tables: &mut Tables) {
        self.walk(data, layout, out, tables, |_, value| value);
        self.phase.apply(out);
    }

    /// Adds the elements, in the order `layout`, times a number that is finite and not zero.
    pub fn add<T: Scalar>(&self, factor: T, data: &[T], layout: &[usize], out: &mut [T], tables: &mut Tables) {
        let factor = if self.phase.negates { factor.negated() } else { factor };
        let phase = Phase { negates: false, ..self.phase };
        match T::DTYPE.is_complex() && factor == T::ONE {
            // A complex product would turn an infinity into NaN.
            true => self.walk(data, layout, out, tables, |sum, value| sum.plus(phase.of(value))),
            false => self.walk(data, layout, out, tables, |sum, value| sum.plus(phase.of(value).times(factor))),
        }
    }

    /// Adds the elements of another view of the same shape to those of this one, which has no phase.
    pub fn add_from<T: Scalar>(&self, data: &mut [T], source: &View, from: &[T], tables: &mut [Tables; 2]) {
        let mut layout = SmallVec::<[usize; 6]>::from_iter(0..self.axes.len());
        layout.sort_by_key(|&mode| std::cmp::Reverse(self.axes[mode].stride));
        self.tabulate(&layout, &mut tables[0]);
        source.tabulate(&layout, &mut tables[1]);
        for (own, other) in tables[0].outer.iter().zip(&tables[1].outer) {
            let (data, from) = (&mut data[self.start + own..], &from[source.start + other..]);
            for (&own, &other) in tables[0].inner.iter().zip(&tables[1].inner) {
                data[own] = data[own].plus(source.phase.of(from[other]));
            }
        }
    }
}

/// Runs are often as short as a tile's edge, so they are taken a vector at a time, with nothing to set up.
#[inline(always)]
fn update_run<T: Scalar>(out: &mut [T], values: &[T], update: &impl Fn(T, T) -> T) {
    let ((out, out_rest), (values, rest)) = (out.as_chunks_mut::<SHORTEST_RUN>(), values.as_chunks::<SHORTEST_RUN>());
    for (out, values) in out.iter_mut().zip(values) {
        *out = std::array::from_fn(|lane| update(out[lane], values[lane]));
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &value)| *out = update(*out, value));
}

/// Reads a view row by row, in place where a row's elements adjoin.
pub struct Rows<T> {
    tables: Tables,
    is_in_place: bool,
    buffer: Vec<T>,
}

impl<T: Scalar> Rows<T> {
    pub(crate) fn new() -> Self {
        Self { tables: Tables::default(), is_in_place: false, buffer: Vec::new() }
    }

    /// Prepares for a view in the order `layout`, and returns its number of rows. That depends only on its shape.
    pub fn start(&mut self, view: &View, layout: &[usize]) -> usize {
        view.tabulate(layout, &mut self.tables);
        self.is_in_place = view.phase == Phase::NONE && run_length(&self.tables.inner) == self.tables.inner.len();
        self.tables.outer.len()
    }

    pub fn row<'a>(&'a mut self, view: &View, data: &'a [T], row: usize) -> &'a [T] {
        let (data, inner) = (&data[view.start + self.tables.outer[row]..], &self.tables.inner);
        if self.is_in_place {
            return &data[inner[0]..][..inner.len()];
        }
        self.buffer.clear();
        self.buffer.extend(inner.iter().map(|&offset| data[offset]));
        view.phase.apply(&mut self.buffer);
        &self.buffer
    }
}

/// The length of the runs of consecutive offsets that a table consists of, which is 1 unless they are all alike.
fn run_length(table: &[usize]) -> usize {
    let is_run = |offsets: &[usize]| offsets.iter().zip(offsets[0]..).all(|(&offset, next)| offset == next);
    let first = table.iter().zip(table[0]..).take_while(|(offset, next)| *offset == next).count();
    if first > 1 && table.len().is_multiple_of(first) && table.chunks(first).all(is_run) { first } else { 1 }
}
