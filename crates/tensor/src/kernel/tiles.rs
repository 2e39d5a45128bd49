//! Several rows of a sparse product at once, where they use the same rows of the second operand.
//!
//! The rows are made dense over the inner indices that any of them has. Against them, the second operand is either read
//! as it is, with one vector operation for each of its entries (a panel), or made dense too, for GEMM (a tile).

use std::ops::Range;

use super::Method;
use super::accumulate::keep;
use super::gemm::{self, Matrix};
use super::output::Piece;
use super::rows::Product;
use crate::storage::element::Scalar;
use crate::storage::simd::vectorised;

pub const TILE_ROWS: usize = 32;
pub const PANEL_ROWS: usize = 8;
/// The elements of the second operand that are made dense at a time.
const SLAB: usize = 1 << 17;
/// A tile's dense result has at most this many columns.
const WIDEST: usize = 1 << 16;

/// Rough cycles on one core.
mod cost {
    pub const SCALAR_MULTIPLY_ADD: f64 = 2.0;
    pub const PANEL_ENTRY: f64 = 5.0;
    pub const GEMM_MULTIPLY_ADD: f64 = 0.17;
    pub const TILE_ENTRY: f64 = 4.0;
    pub const TILE_ELEMENT: f64 = 1.0;
}

/// Numbers the members of a set of small integers in the order of their arrival.
#[derive(Default)]
struct Set {
    /// One more than each member's number.
    numbers: Vec<u32>,
    members: Vec<u32>,
}

impl Set {
    fn reset(&mut self, bound: usize) {
        if self.numbers.is_empty() {
            self.numbers = vec![0; bound];
        }
        self.members.drain(..).for_each(|member| self.numbers[member as usize] = 0);
    }

    #[inline(always)]
    fn insert(&mut self, member: u32) -> usize {
        let number = &mut self.numbers[member as usize];
        if *number == 0 {
            self.members.push(member);
            *number = self.members.len() as u32;
        }
        *number as usize - 1
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes<T>([T; PANEL_ROWS]);

pub struct Tiles<T> {
    inner: Set,
    columns: Set,
    left: Vec<T>,
    right: Vec<T>,
    sums: Vec<T>,
    lanes: Vec<Lanes<T>>,
}

impl<T: Scalar> Tiles<T> {
    pub fn new() -> Self {
        let (inner, columns, left, right, sums, lanes) = Default::default();
        Self { inner, columns, left, right, sums, lanes }
    }

    /// Finds the inner indices of some rows, and returns the entries that the second operand has for them.
    pub fn reach(&mut self, product: &Product<T>, rows: Range<usize>) -> usize {
        self.inner.reset(product.b.count());
        product.a.columns[product.a.span(rows)].iter().for_each(|&inner| _ = self.inner.insert(inner));
        self.inner.members.iter().map(|&inner| product.b.row_len(inner)).sum()
    }

    /// Makes the rows dense, with `height` places for each inner index.
    fn pack_left(&mut self, product: &Product<T>, rows: Range<usize>, height: usize) {
        clear(&mut self.left, self.inner.members.len() * height);
        for (lane, (inners, values)) in rows.map(|row| product.a.row(row)).enumerate() {
            inners
                .iter()
                .zip(values)
                .for_each(|(&inner, &value)| self.left[self.inner.insert(inner) * height + lane] = value);
        }
    }

    /// Appends rows that take `work` multiply-adds one by one, if GEMM is faster, and returns those it executed.
    /// [`Tiles::reach`] has just been called for them.
    pub fn tile(
        &mut self,
        product: &Product<T>,
        rows: Range<usize>,
        [work, reach]: [usize; 2],
        method: Method,
        piece: &mut Piece<T>,
    ) -> Option<usize> {
        let (height, forced) = (rows.len(), method == Method::Tiles);
        let (depth, work) = (self.inner.members.len(), work as f64);
        let otherwise =
            (work * cost::SCALAR_MULTIPLY_ADD).min((reach * height / PANEL_ROWS) as f64 * cost::PANEL_ENTRY);
        let per_column = depth as f64 * (height as f64 * cost::GEMM_MULTIPLY_ADD + cost::TILE_ELEMENT);
        let affordable = if forced {
            usize::MAX
        } else {
            WIDEST.min(((otherwise - reach as f64 * cost::TILE_ENTRY) / per_column) as usize)
        };
        self.columns.reset(product.width);
        // Rows far apart share the fewest columns, so taking them in turn shows soonest that a tile is too wide.
        for &inner in (0..16).flat_map(|phase| self.inner.members.iter().skip(phase).step_by(16)) {
            product.b.row(inner as usize).0.iter().for_each(|&column| _ = self.columns.insert(column));
            if self.columns.members.len() > affordable {
                return None;
            }
        }
        let width = self.columns.members.len();
        self.pack_left(product, rows.clone(), height);
        clear(&mut self.sums, height * width);
        let step = (SLAB / width.max(1)).max(16);
        for (slab, inners) in self.inner.members.chunks(step).enumerate() {
            clear(&mut self.right, inners.len() * width);
            for (&inner, dense) in inners.iter().zip(self.right.chunks_mut(width.max(1))) {
                let (columns, values) = product.b.row(inner as usize);
                columns
                    .iter()
                    .zip(values)
                    .for_each(|(&column, &value)| dense[self.columns.numbers[column as usize] as usize - 1] = value);
            }
            let left = Matrix { data: &self.left[slab * step * height..], strides: [1, height] };
            gemm::product(
                &mut self.sums,
                left,
                Matrix { data: &self.right, strides: [width, 1] },
                [height, width, inners.len()],
                slab > 0,
                false,
            );
        }
        for (row, sums) in rows.zip(self.sums.chunks(width.max(1))) {
            let entries = self.columns.members.iter().copied().zip(sums.iter().copied());
            piece.push_row(row, width, |columns, values| keep(entries, product.least, columns, values));
        }
        Some(height * width * depth)
    }

    /// As [`Tiles::tile`], for at most [`PANEL_ROWS`] rows and with vectors across them.
    pub fn panel(
        &mut self,
        product: &Product<T>,
        rows: Range<usize>,
        work: usize,
        method: Method,
        piece: &mut Piece<T>,
    ) -> Option<usize> {
        let reach = self.reach(product, rows.clone());
        if method != Method::Panels && !share_enough(work, reach) {
            return None;
        }
        self.pack_left(product, rows.clone(), PANEL_ROWS);
        self.columns.reset(product.width);
        self.lanes.clear();
        for (&inner, &factors) in self.inner.members.iter().zip(self.left.as_chunks::<PANEL_ROWS>().0) {
            let (columns, values) = product.b.row(inner as usize);
            let Self { columns: Set { numbers, members }, lanes, .. } = self;
            let numbers = &mut numbers[..];
            vectorised(
                #[inline(always)]
                move || {
                    for (&column, &value) in columns.iter().zip(values) {
                        let number = &mut numbers[column as usize];
                        match lanes.get_mut((*number as usize).wrapping_sub(1)) {
                            Some(Lanes(sums)) => (0..PANEL_ROWS)
                                .for_each(|lane| sums[lane] = sums[lane].plus(factors[lane].times(value))),
                            None => {
                                lanes.push(Lanes(factors.map(|factor| factor.times(value))));
                                members.push(column);
                                *number = members.len() as u32;
                            }
                        }
                    }
                },
            );
        }
        for (lane, row) in (0..PANEL_ROWS).zip(rows) {
            let entries = self.columns.members.iter().zip(&self.lanes).map(|(&column, sums)| (column, sums.0[lane]));
            piece.push_row(row, self.lanes.len(), |columns, values| keep(entries, product.least, columns, values));
        }
        Some(reach * PANEL_ROWS)
    }
}

/// Whether rows that take `work` multiply-adds with `reach` different entries may be faster together than one by one.
pub fn share_enough(work: usize, reach: usize) -> bool {
    reach as f64 * cost::PANEL_ENTRY <= work as f64 * cost::SCALAR_MULTIPLY_ADD * 0.8
}

fn clear<T: Scalar>(array: &mut Vec<T>, len: usize) {
    array.clear();
    array.resize(len, T::ZERO);
}
