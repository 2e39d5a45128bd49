//! The accumulators of Gustavson's algorithm: one row of a sparse product is summed in a dense array or in a hash
//! table. Both add a result's terms in the same order, so the choice changes no bit.

use std::ops::Range;

use super::Method;
use super::carry::{Carries, Sums};
use super::output::Piece;
use super::rows::Product;
use crate::storage::element::Scalar;
use crate::storage::forms::coordinates::is_negligible;
use crate::storage::summation::RUN;

/// An array of sums up to this many bytes stays in the cache, and is then faster than hashing, which needs branches.
const LARGEST_CACHED_ARRAY: usize = 4 << 20;

/// One thread's accumulators, which grow when they are first used.
pub struct Accumulators<T> {
    /// A sum for each column, all zero between rows.
    sums: Vec<T>,
    /// The columns that the current row has added to.
    touched: Vec<u32>,
    /// For each slot, one more than its column's place in the row; all zero between rows.
    table: Vec<u32>,
    carries: Carries<T>,
}

impl<T: Scalar> Accumulators<T> {
    pub fn new() -> Self {
        Self { sums: Vec::new(), touched: Vec::new(), table: Vec::new(), carries: Carries::new() }
    }

    /// Appends a row that takes `work` multiply-adds.
    #[inline]
    pub fn row(&mut self, product: &Product<T>, row: usize, work: usize, method: Method, piece: &mut Piece<T>) {
        let width = product.width;
        let hashed = match method {
            _ if work == 0 => return,
            _ if product.has_long_sums(row) => false,
            Method::HashAccumulator => true,
            Method::DenseAccumulator => false,
            _ if product.a.row_len(row as u32) == 1 => return scaled_copy(product, row, work, piece),
            _ => width * size_of::<T>() > LARGEST_CACHED_ARRAY && work * 64 < width,
        };
        if hashed {
            return self.hashed(product, row, work.min(width), piece);
        }
        if self.sums.is_empty() {
            self.sums = vec![T::ZERO; width];
        }
        if work >= width { self.scanned(product, row, piece) } else { self.listed(product, row, work, piece) }
    }

    /// For rows with as many products as columns: sums into the array, and then scans all of it.
    fn scanned(&mut self, product: &Product<T>, row: usize, piece: &mut Piece<T>) {
        let sums = &mut self.sums[..];
        in_runs(product, row, sums, &mut self.carries, |entries, sums| Self::add_terms(product, entries, sums));
        piece.push_row(row, sums.len(), |columns, values| {
            keep((0..).zip(sums.iter().copied()), product.least, columns, values)
        });
        sums.fill(T::ZERO);
    }

    #[inline(always)]
    fn add_terms(product: &Product<T>, entries: Range<usize>, sums: &mut [T]) {
        product.for_fetched_terms::<true>(entries, |factor, columns, values| {
            let mut add =
                |column: u32, value: T| sums[column as usize] = sums[column as usize].plus(factor.times(value));
            let ((column_fours, last_columns), (value_fours, last_values)) =
                (columns.as_chunks::<4>(), values.as_chunks::<4>());
            for (columns, values) in column_fours.iter().zip(value_fours) {
                (0..4).for_each(|i| add(columns[i], values[i]));
            }
            last_columns.iter().zip(last_values).for_each(|(&column, &value)| add(column, value));
        });
    }

    /// For sparser rows: sums into the array, and lists a column whenever a term finds its sum zero. After cancellation
    /// a column may be listed twice, but its sum is taken and zeroed the first time, so the second is dropped.
    fn listed(&mut self, product: &Product<T>, row: usize, work: usize, piece: &mut Piece<T>) {
        if self.touched.len() < work {
            self.touched.resize(work, 0);
        }
        let (sums, touched, mut count) = (&mut self.sums[..], &mut self.touched[..], 0);
        in_runs(product, row, sums, &mut self.carries, |entries, sums| {
            count = Self::add_and_list(product, entries, sums, touched, count);
        });
        piece.push_row(row, count, |columns, values| {
            let take = |&column: &u32| (column, std::mem::replace(&mut sums[column as usize], T::ZERO));
            keep(touched[..count].iter().map(take), product.least, columns, values)
        });
    }

    /// Lists the new columns from `touched[listed]` on, and returns the new length of that list.
    #[inline(never)]
    fn add_and_list(
        product: &Product<T>,
        entries: Range<usize>,
        sums: &mut [T],
        touched: &mut [u32],
        mut listed: usize,
    ) -> usize {
        product.for_terms(entries, |factor, columns, values| {
            for (&column, &value) in columns.iter().zip(values) {
                let sum = sums[column as usize];
                sums[column as usize] = sum.plus(factor.times(value));
                touched[listed] = column;
                listed += usize::from(sum.is_zero());
            }
        });
        listed
    }

    /// For sparse rows of a wide result: Fibonacci hashing with linear probing, in a table at most a quarter full.
    fn hashed(&mut self, product: &Product<T>, row: usize, most: usize, piece: &mut Piece<T>) {
        let bits = (4 * most).next_power_of_two().ilog2().max(6);
        self.table.resize(self.table.len().max(1 << bits), 0);
        let table = &mut self.table[..1 << bits];
        piece.push_row(row, most, |found, sums| {
            let mut count = 0;
            product.for_terms(product.a.span(row..row + 1), |factor, columns, values| {
                for (&column, &value) in columns.iter().zip(values) {
                    let mut slot =
                        (u64::from(column).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize;
                    while table[slot] != 0 && found[table[slot] as usize - 1] != column {
                        slot = (slot + 1) & (table.len() - 1);
                    }
                    match table[slot] as usize {
                        0 => {
                            (found[count], sums[count]) = (column, factor.times(value));
                            count += 1;
                            table[slot] = count as u32;
                        }
                        place => sums[place - 1] = sums[place - 1].plus(factor.times(value)),
                    }
                }
            });
            (0..count).fold(0, |kept, place| {
                (found[kept], sums[kept]) = (found[place], sums[place]);
                kept + usize::from(!is_negligible(sums[kept], product.least))
            })
        });
        table.fill(0);
    }
}

/// Calls `add` on a row's entries: all at once or, if sums may be long, [`RUN`] at a time with a carry after each.
#[inline(always)]
fn in_runs<T: Scalar>(
    product: &Product<T>,
    row: usize,
    sums: &mut [T],
    carries: &mut Carries<T>,
    mut add: impl FnMut(Range<usize>, &mut [T]),
) {
    let entries = product.a.span(row..row + 1);
    let run = if product.has_long_sums(row) { RUN } else { entries.len() };
    let (inners, place_of) = (&product.a.columns[entries.clone()], |column| Some(column as usize));
    let mut added = 0;
    loop {
        let end = entries.len().min(added + run);
        add(entries.start + added..entries.start + end, sums);
        added = end;
        if added == entries.len() {
            break;
        }
        carries.carry(product, &inners[..added], Sums { values: sums.as_chunks_mut::<1>().0, place_of });
    }
    if run < entries.len() {
        carries.finish(product, inners, Sums { values: sums.as_chunks_mut::<1>().0, place_of });
    }
}

/// A row of `a` with one entry needs no sums.
#[inline(always)]
fn scaled_copy<T: Scalar>(product: &Product<T>, row: usize, work: usize, piece: &mut Piece<T>) {
    product.for_terms(product.a.span(row..row + 1), |factor, columns, values| {
        let terms = columns.iter().zip(values).map(|(&column, &value)| (column, factor.times(value)));
        piece.push_row(row, work, |columns, values| keep(terms, product.least, columns, values));
    });
}

/// Writes the entries that are not negligible, without branching on which those are, and returns their number.
#[inline(always)]
pub fn keep<T: Scalar>(
    entries: impl Iterator<Item = (u32, T)>,
    least: f64,
    columns: &mut [u32],
    values: &mut [T],
) -> usize {
    let values = &mut values[..columns.len()];
    let mut step = |count: usize, (column, value): (u32, T), least: f64| {
        (columns[count], values[count]) = (column, value);
        count + usize::from(!is_negligible(value, least))
    };
    match least > 0.0 {
        true => entries.fold(0, |count, entry| step(count, entry, least)),
        false => entries.fold(0, |count, entry| step(count, entry, 0.0)),
    }
}
