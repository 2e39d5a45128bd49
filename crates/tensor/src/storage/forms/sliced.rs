//! A matrix in sliced ELLPACK form (SELL-C-σ, of Kreutzer and others, 2014), for repeated products with a vector.
//!
//! Rows are cut into segments of at most [`RUN`] entries. Within a window of rows these are sorted by length, and
//! [`LANES`] of them at a time are interleaved and padded with zeros. A loop then runs in vectors, and its length seldom
//! changes, where one over compressed rows mispredicts the end of every irregular row.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;

use super::csr::Csr;
use super::indices::Indices;
use crate::storage::element::{Scalar, Values};
use crate::storage::memory;
use crate::storage::simd::Bounded;
use crate::storage::summation::RUN;

pub const LANES: usize = 8;
/// The rows that are sorted together. Their results stay in the first-level cache.
pub const WINDOW: usize = 1024;

pub struct Sliced {
    pub windows: Vec<Window>,
    pub columns: Bounded,
    pub values: Values,
}

/// A window's segments are numbered: first one for each row, and then the further ones of its long rows.
pub struct Window {
    pub rows: usize,
    pub segments: usize,
    /// Where its slices start in the arrays.
    pub start: usize,
    /// Each slice's length, and the segment in each lane. An unused lane has the number `segments`.
    pub slices: Vec<(u32, [u32; LANES])>,
    /// Each long row, and its further segments.
    pub long_rows: Vec<(usize, Range<usize>)>,
}

impl Window {
    /// A window, and the places of each segment's entries.
    fn new(csr: &Csr, rows: Range<usize>) -> (Self, Vec<Range<usize>>) {
        let segment = |start: usize, end: usize| start..end.min(start + RUN);
        let mut spans = Vec::from_iter(rows.clone().map(|row| csr.span(row)).map(|all| segment(all.start, all.end)));
        let mut long_rows = Vec::new();
        for (row, all) in rows.clone().map(|row| csr.span(row)).enumerate().filter(|(_, all)| all.len() > RUN) {
            let first = spans.len();
            spans.extend(all.clone().step_by(RUN).skip(1).map(|start| segment(start, all.end)));
            long_rows.push((row, first..spans.len()));
        }
        let segments = spans.len();
        let mut by_length = Vec::from_iter((0..segments as u32).filter(|&number| !spans[number as usize].is_empty()));
        by_length.sort_by_key(|&number| Reverse(spans[number as usize].len()));
        let slice = |members: &[u32]| {
            let lanes = std::array::from_fn(|lane| members.get(lane).copied().unwrap_or(segments as u32));
            (spans[members[0] as usize].len() as u32, lanes)
        };
        let slices = by_length.chunks(LANES).map(slice).collect();
        (Self { rows: rows.len(), segments, start: 0, slices, long_rows }, spans)
    }

    fn len(&self) -> usize {
        self.slices.iter().map(|slice| slice.0 as usize * LANES).sum()
    }
}

impl Sliced {
    /// `values` are in the order of the sparsity's entries.
    pub fn new<T: Scalar>(csr: &Csr, values: &[T]) -> Result<Self> {
        let _claim = memory::claim_array::<[Range<usize>; 2]>(csr.height() + csr.len() / RUN)?;
        let of_window = |first: usize| Window::new(csr, first..csr.height().min(first + WINDOW));
        let (mut windows, spans): (Vec<_>, Vec<_>) =
            (0..csr.height()).into_par_iter().step_by(WINDOW).map(of_window).unzip();
        let len = windows.iter_mut().fold(0, |start, window| {
            window.start = start;
            start + window.len()
        });
        let (mut columns, mut padded) = (memory::zeroed::<u32>(len)?, memory::zeroed::<T>(len)?);
        let lengths = || windows.iter().map(Window::len);
        let parts = memory::split(&mut columns, lengths()).into_par_iter().zip(memory::split(&mut padded, lengths()));
        parts.zip(&windows).zip(spans).for_each(|(((columns, padded), window), spans)| {
            let (mut first, given) = (0, csr.columns.as_slice());
            for (len, members) in &window.slices {
                for (lane, span) in members.iter().filter_map(|&number| spans.get(number as usize)).enumerate() {
                    for (slot, place) in (first + lane..).step_by(LANES).zip(span.clone()) {
                        (columns[slot], padded[slot]) = (given[place], values[csr.entry(place)]);
                    }
                }
                first += *len as usize * LANES;
            }
        });
        Ok(Self { windows, columns: Bounded::new(Arc::new(Indices::U32(columns))), values: T::wrap(padded) })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.columns.as_slice()) + self.values.as_bytes().len()
    }
}
