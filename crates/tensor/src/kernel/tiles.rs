//! Several rows of a sparse product at once, where they use the same rows of the second operand.
//!
//! The rows are made dense over the inner indices that any of them has. Against them, the second operand is either read
//! as it is, with one vector operation for each of its entries (a panel), or made dense too, for GEMM (a tile).

use std::ops::Range;

use goalc_base::costs::KernelCosts;

use super::Method;
use super::accumulate::keep;
use super::carry::{self, Carries, Sums};
use super::matrix::{self, Matrix, Options};
use super::output::Piece;
use super::rows::Product;
use crate::storage::element::Scalar;
use crate::storage::memory;
use crate::storage::simd::vectorised;
use crate::storage::summation::{RUN, add_pairwise, partial_arrays};

/// The rows of a tile: enough for GEMM to be efficient, and few enough to share most of their inner indices.
pub const TILE_ROWS: usize = 32;
/// The rows of a panel, whose sums for one column fill a cache line in double precision.
pub const PANEL_ROWS: usize = 8;
/// The elements of the second operand that are made dense at a time, so that they stay in the second-level cache.
const SLAB: usize = 1 << 17;
/// The most columns of a tile's dense result, which bounds its memory.
const WIDEST: usize = 1 << 16;
const CACHE_LINE_BYTES: usize = 64;

/// The nanoseconds of the three ways to multiply some rows: one by one, as panels, and as a dense tile.
#[derive(Clone, Copy)]
struct RowCosts {
    /// A multiply-add of a row that is taken by itself.
    scalar_multiply_add: f64,
    /// An entry of the second operand, multiplied into all rows of a panel.
    panel_entry: f64,
    /// A multiply-add of a tile.
    gemm_multiply_add: f64,
    /// Finding the place in a tile of an entry of the second operand.
    tile_entry: f64,
    /// Clearing an element of a tile.
    tile_element: f64,
}

impl RowCosts {
    fn new(costs: &KernelCosts) -> Self {
        Self {
            scalar_multiply_add: costs.scalar_multiply_add,
            // The panel's rows share the look-up of their sums, so they cost less than as many separate vector lanes.
            panel_entry: 12.5 * costs.vector_multiply_add,
            // Tiles are too small for GEMM to reach its full rate.
            gemm_multiply_add: 1.4 * costs.gemm_multiply_add,
            tile_entry: 1.5 * costs.dense_element,
            // A tile stays in the cache.
            tile_element: 0.375 * costs.dense_element,
        }
    }
}

/// A set of small integers, numbered in the order of their insertion. Clearing it takes time only for its members.
#[derive(Default)]
struct NumberedSet {
    /// One more than each member's number.
    numbers: Vec<u32>,
    members: Vec<u32>,
}

impl NumberedSet {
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

    /// The sums of a panel whose columns these are.
    fn sums_in<'a, T: Scalar>(&'a self, lanes: &'a mut [T]) -> Sums<'a, T, impl Fn(u32) -> Option<usize>, PANEL_ROWS> {
        let place_of = |column: u32| (self.numbers[column as usize] as usize).checked_sub(1);
        Sums { values: aligned(lanes, self.members.len()), place_of }
    }
}

/// One thread's buffers for tiles and panels.
pub struct Tiles<T> {
    costs: RowCosts,
    /// The inner indices that the current rows have.
    inner: NumberedSet,
    /// The columns that their results have.
    columns: NumberedSet,
    /// The rows of the first operand, made dense.
    left: Vec<T>,
    /// A slab of the second operand, made dense.
    right: Vec<T>,
    /// A tile's dense result.
    sums: Vec<T>,
    /// A panel's sums, [`PANEL_ROWS`] for each of its columns, from the first whole cache line on.
    lanes: Vec<T>,
    carries: Carries<T>,
}

impl<T: Scalar> Tiles<T> {
    pub fn new(costs: &KernelCosts) -> Self {
        let (inner, columns, left, right, sums, lanes) = Default::default();
        Self { costs: RowCosts::new(costs), inner, columns, left, right, sums, lanes, carries: Carries::new() }
    }

    /// Whether rows that take `work` multiply-adds with `reach` different entries may be faster together than one by one.
    pub fn share_enough(&self, work: usize, reach: usize) -> bool {
        reach as f64 * self.costs.panel_entry <= work as f64 * self.costs.scalar_multiply_add * 0.8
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

    /// Appends some rows as one tile, if GEMM is faster than their `work` of scalar multiply-adds. Returns the
    /// multiply-adds that it executed. `reach` is what [`Tiles::reach`] has just returned for these rows.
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
            (work * self.costs.scalar_multiply_add).min((reach * height / PANEL_ROWS) as f64 * self.costs.panel_entry);
        let per_column = depth as f64 * (height as f64 * self.costs.gemm_multiply_add + self.costs.tile_element);
        let affordable = if forced {
            usize::MAX
        } else {
            WIDEST.min(((otherwise - reach as f64 * self.costs.tile_entry) / per_column) as usize)
        };
        self.columns.reset(product.width);
        // Rows far apart share the fewest columns, so visiting them with a stride shows soonest that a tile is too
        // wide.
        for &inner in (0..16).flat_map(|phase| self.inner.members.iter().skip(phase).step_by(16)) {
            product.b.row(inner as usize).0.iter().for_each(|&column| _ = self.columns.insert(column));
            if self.columns.members.len() > affordable {
                return None;
            }
        }
        let width = self.columns.members.len();
        let step = (SLAB / width.max(1)).max(16);
        let partial_sums = height * width * partial_arrays(depth.div_ceil(step), matrix::fan_in(height * width));
        let growth = growth(&self.left, depth * height)
            + growth(&self.right, step.min(depth) * width)
            + growth(&self.sums, height * width);
        // Where memory is short, rows are summed one by one instead.
        let _claim = memory::claim_array::<T>(growth + partial_sums).ok()?;
        self.pack_left(product, rows.clone(), height);
        clear(&mut self.sums, height * width);
        let Self { inner, columns: NumberedSet { numbers, .. }, left, right, sums, .. } = self;
        add_pairwise(sums, 0..depth.div_ceil(step), matrix::fan_in(height * width), &mut |slabs, sums| {
            for slab in slabs {
                let inners = &inner.members[slab * step..depth.min((slab + 1) * step)];
                clear(right, inners.len() * width);
                for (&inner, dense) in inners.iter().zip(right.chunks_mut(width.max(1))) {
                    let (columns, values) = product.b.row(inner as usize);
                    for (&column, &value) in columns.iter().zip(values) {
                        dense[numbers[column as usize] as usize - 1] = value;
                    }
                }
                let finite = inners.iter().all(|&inner| product.is_finite_at(inner));
                matrix::multiply(
                    sums,
                    Matrix { data: &left[slab * step * height..], strides: [1, height] },
                    Matrix { data: right, strides: [width, 1] },
                    [height, width, inners.len()],
                    Options { adds: slab > 0, threads: false, finite: [finite; 2] },
                );
            }
        });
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
        if method != Method::Panels && !self.share_enough(work, reach) {
            return None;
        }
        let (depth, has_long_sums) = (self.inner.members.len(), rows.clone().any(|row| product.has_long_sums(row)));
        let carried = if has_long_sums { carry::levels(depth) * reach.min(product.width) * PANEL_ROWS } else { 0 };
        let _claim = memory::claim_array::<T>(growth(&self.left, depth * PANEL_ROWS) + carried).ok()?;
        self.pack_left(product, rows.clone(), PANEL_ROWS);
        self.columns.reset(product.width);
        let Self { inner: NumberedSet { members: inners, .. }, columns: found, left, lanes, carries, .. } = self;
        for (added, (&inner, &factors)) in inners.iter().zip(left.as_chunks::<PANEL_ROWS>().0).enumerate() {
            if has_long_sums && added > 0 && added.is_multiple_of(RUN) {
                carries.carry(product, &inners[..added], found.sums_in(lanes));
            }
            let row = product.b.row(inner as usize);
            let Some(sums) = with_room(lanes, found.members.len(), row.0.len()) else {
                *carries = Carries::new();
                return None;
            };
            match product.is_finite_at(inner) {
                true => add_to_panel(sums, found, factors, row, T::times),
                false => add_to_panel(sums, found, factors, row, T::annihilating_times),
            }
        }
        if has_long_sums {
            carries.finish(product, inners, found.sums_in(lanes));
        }
        let sums = aligned(lanes, found.members.len());
        for (lane, row) in (0..PANEL_ROWS).zip(rows) {
            let entries = found.members.iter().zip(&*sums).map(|(&column, sums)| (column, sums[lane]));
            piece.push_row(row, sums.len(), |columns, values| keep(entries, product.least, columns, values));
        }
        Some(reach * PANEL_ROWS)
    }
}

/// The sums of a panel's first columns, each within as few cache lines as it can be.
fn aligned<T: Scalar>(lanes: &mut [T], columns: usize) -> &mut [[T; PANEL_ROWS]] {
    let start = lanes.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES / size_of::<T>();
    &mut lanes.get_mut(start..).unwrap_or_default().as_chunks_mut().0[..columns]
}

/// The sums of a panel's `used` columns and places for `more`, if there is memory for them.
fn with_room<T: Scalar>(lanes: &mut Vec<T>, used: usize, more: usize) -> Option<&mut [[T; PANEL_ROWS]]> {
    let needed = (used + more) * PANEL_ROWS + CACHE_LINE_BYTES / size_of::<T>();
    if lanes.len() < needed {
        let mut larger = memory::zeroed(needed.max(2 * lanes.len())).ok()?;
        aligned(&mut larger, used).copy_from_slice(aligned(lanes, used));
        *lanes = larger;
    }
    Some(aligned(lanes, used + more))
}

/// Adds a row of the second operand, times one factor for each row of the panel. New columns join `found`.
#[inline(always)]
fn add_to_panel<T: Scalar>(
    sums: &mut [[T; PANEL_ROWS]],
    found: &mut NumberedSet,
    factors: [T; PANEL_ROWS],
    (columns, values): (&[u32], &[T]),
    times: impl Fn(T, T) -> T,
) {
    let (numbers, members) = (&mut found.numbers[..], &mut found.members);
    vectorised(
        #[inline(always)]
        move || {
            for (&column, &value) in columns.iter().zip(values) {
                let number = &mut numbers[column as usize];
                match sums.get_mut((*number as usize).wrapping_sub(1)) {
                    Some(sums) => {
                        (0..PANEL_ROWS).for_each(|lane| sums[lane] = sums[lane].plus(times(factors[lane], value)))
                    }
                    None => {
                        sums[members.len()] = factors.map(|factor| times(factor, value));
                        members.push(column);
                        *number = members.len() as u32;
                    }
                }
            }
        },
    );
}

/// The elements that an array needs beyond those that it has ever had, to reach this length.
fn growth<T>(array: &Vec<T>, len: usize) -> usize {
    len.saturating_sub(array.capacity())
}

fn clear<T: Scalar>(array: &mut Vec<T>, len: usize) {
    array.clear();
    array.resize(len, T::ZERO);
}
