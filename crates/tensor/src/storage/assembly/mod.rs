//! Assembly: sorting entries and adding their duplicates, as in converting COO to CSR.
//!
//! [`assemble`] chooses the method. Sorted entries stay where they are. A matrix whose neighbouring entries share rows
//! goes to `runs`. Other entries are cut into buckets that fit the cache, and each bucket is either radix-sorted or, if
//! its rows are short, merged row by row. All methods give the same bits: see `duplicates`.

mod compressed;
mod duplicates;
pub mod entries;
pub mod pattern;
mod runs;
pub(crate) mod validate;

use goalc_base::Result;
use rayon::prelude::*;

use super::element::{Scalar, with_type};
use super::forms::coordinates::Coordinates;
use super::forms::indices::{Index, Indices, IndicesMut, bits_for, each_width};
use super::ordering::groups::Groups;
use super::ordering::keys::{Keys, Order};
use super::ordering::sort::{self, Partition};
use super::summation::RUN;
use super::tensor::Storage;
use super::{memory, simd};
use duplicates::{add_neighbours, may_have_long_sum};
use pattern::Pattern;

/// How to assemble entries. A row is the entries that differ only in their last index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Assembly {
    /// Chooses from the order of the entries, and then for each bucket from the lengths of its rows.
    #[default]
    Automatic,
    /// Radix-sorts all entries, then adds neighbours.
    SortAndReduce,
    /// Groups entries by row, adds duplicates within each, and sorts what is left. Sorts where rows far outnumber entries.
    MergeRows,
}

/// The most distinct columns of a row that is merged. Beyond this, their quadratic rank sort is slower than a radix
/// sort.
const LONGEST_RANKED_ROW: usize = 96;

/// Entries in increasing order, without duplicates: compressed if that is how the method yields them.
pub fn assemble(shape: &[u64], list: Coordinates, method: Assembly) -> Result<Storage> {
    let keys = Keys::new(&list.all_modes(shape), list.len())?;
    let order = keys.order();
    if order == Order::Increasing {
        return Ok(Storage::Coordinates(list));
    } else if method != Assembly::SortAndReduce && runs::suits(shape, &list) {
        return runs::assemble(shape, &list).map(Storage::Compressed);
    }
    let widths: Vec<u32> = shape.iter().map(|&extent| bits_for(extent)).collect();
    if order == Order::SortedWithRepeats || widths.iter().sum::<u32>() > u64::BITS {
        let pattern = Pattern::from_groups(shape, &list.indices, Groups::of(&keys)?)?;
        return pattern.sum(&list.values).map(Storage::Coordinates);
    }
    let column_bits = widths[widths.len() - 1];
    with_type!(list.values.dtype(), T => {
        let values = T::view(&list.values);
        let partition = sort::partition(&keys, 0, |entry| values[entry])?;
        drop(keys);
        drop(list);
        finish::<T>(partition, shape, column_bits, method).map(Storage::Coordinates)
    })
}

/// Sorts and reduces each bucket, and unpacks the keys into arrays of indices.
fn finish<T: Scalar>(
    partition: Partition<T>,
    shape: &[u64],
    column_bits: u32,
    method: Assembly,
) -> Result<Coordinates> {
    let Partition { mut items, lengths, low_bits } = partition;
    let spares = sort::claim_spare_buckets::<T>(&lengths)?;
    let buckets: Vec<&[(u64, T)]> = memory::split(&mut items, lengths)
        .into_par_iter()
        .map_init(Workspace::default, |workspace, bucket| {
            let distinct = workspace.reduce(bucket, low_bits, column_bits, method);
            &bucket[..distinct]
        })
        .collect();
    drop(spares);

    let total = buckets.iter().map(|bucket| bucket.len()).sum();
    let mut values = memory::zeroed::<T>(total)?;
    let mut indices = shape.iter().map(|&extent| Indices::zeroed(extent, total)).collect::<Result<Vec<_>>>()?;
    let mut rest: Vec<_> = indices.iter_mut().map(Indices::as_mut).collect();
    let parts: Vec<Vec<_>> =
        buckets.iter().map(|bucket| rest.iter_mut().map(|rest| rest.split_off(bucket.len())).collect()).collect();
    let value_parts = memory::split(&mut values, buckets.iter().map(|bucket| bucket.len()));
    buckets.into_par_iter().zip(parts).zip(value_parts).for_each(|((bucket, parts), values)| {
        values.iter_mut().zip(bucket).for_each(|(value, item)| *value = item.1);
        let mut shift = 0;
        for (part, bits) in parts.into_iter().zip(shape).rev().map(|(part, &extent)| (part, bits_for(extent))) {
            if bits > 0 {
                let mask = u64::MAX >> (u64::BITS - bits);
                each_width!(IndicesMut, part, part => {
                    part.iter_mut().zip(bucket).for_each(|(index, item)| *index = Index::narrowed(item.0 >> shift & mask));
                });
            }
            shift += bits;
        }
    });
    Ok(Coordinates::new(indices, T::wrap(values)))
}

/// One thread's buffers, which serve one bucket after another.
struct Workspace<T> {
    spare: Vec<(u64, T)>,
    row_ends: Vec<u32>,
    column_cache: ColumnCache,
    /// Whether the last bucket that was merged had rows too long for it.
    rows_are_long: bool,
}

/// A direct-mapped cache from a column to its place in the row that is being merged. Places are stored plus the row's
/// `base`, so the table need not be cleared between rows.
struct ColumnCache {
    places: Box<[u32; 1 << 12]>,
    base: u32,
}

impl ColumnCache {
    /// Starts a row, and returns a base above all places so far.
    fn next_row(&mut self) -> u32 {
        if self.base >= 1 << 30 {
            self.places.fill(0);
            self.base = 0;
        }
        self.base += 128;
        self.base
    }
}

impl<T> Default for Workspace<T> {
    fn default() -> Self {
        Self {
            spare: Vec::new(),
            row_ends: Vec::new(),
            column_cache: ColumnCache { places: Box::new([0; 1 << 12]), base: 0 },
            rows_are_long: false,
        }
    }
}

impl<T: Scalar> Workspace<T> {
    /// Leaves a bucket's distinct entries at its front, sorted, and returns their number.
    fn reduce(&mut self, bucket: &mut [(u64, T)], low_bits: u32, column_bits: u32, method: Assembly) -> usize {
        let rows = low_bits.checked_sub(column_bits).map(|bits| 1usize << bits.min(40));
        let rows = rows.filter(|&rows| column_bits < 32 && rows <= 4 * bucket.len());
        match (method, rows) {
            (Assembly::MergeRows, Some(rows)) => self.merge_rows(bucket, rows, column_bits),
            (Assembly::Automatic, Some(rows)) if !self.rows_are_long && bucket.len() >= 8 * rows => {
                self.merge_rows(bucket, rows, column_bits)
            }
            _ => {
                sort::radix_sort(bucket, low_bits, &mut self.spare);
                add_neighbours(bucket)
            }
        }
    }

    /// A counting sort by row, and then each row on its own. Returns the number of distinct entries.
    fn merge_rows(&mut self, bucket: &mut [(u64, T)], rows: usize, column_bits: u32) -> usize {
        let row_of = |item: &(u64, T)| (item.0 >> column_bits) as usize & (rows - 1);
        self.row_ends.clear();
        self.row_ends.resize(rows, 0);
        bucket.iter().for_each(|item| self.row_ends[row_of(item)] += 1);
        sort::counts_to_starts(&mut self.row_ends);
        self.spare.resize(bucket.len().max(self.spare.len()), (0, T::ZERO));
        for item in bucket.iter() {
            let end = &mut self.row_ends[row_of(item)];
            self.spare[*end as usize] = *item;
            *end += 1;
        }

        let (mut start, mut written, mut in_long_rows) = (0, 0, 0);
        let mut long_spare = Vec::new();
        for &end in &self.row_ends {
            let row = &mut self.spare[std::mem::replace(&mut start, end as usize)..end as usize];
            let out = &mut bucket[written..];
            written += simd::vectorised(
                #[inline(always)]
                || merge_short_row(row, &mut self.column_cache, out),
            )
            .unwrap_or_else(|| {
                in_long_rows += row.len();
                sort::radix_sort(row, column_bits, &mut long_spare);
                let distinct = add_neighbours(row);
                out[..distinct].copy_from_slice(&row[..distinct]);
                distinct
            });
        }
        self.rows_are_long = 2 * in_long_rows > bucket.len();
        written
    }
}

/// Adds a row's duplicates and writes it in order, unless it has too many different columns or a long sum.
#[inline(always)]
fn merge_short_row<T: Scalar>(row: &[(u64, T)], column_cache: &mut ColumnCache, out: &mut [(u64, T)]) -> Option<usize> {
    let Some(&(first, _)) = row.first() else { return Some(0) };
    if row.len() > RUN && may_have_long_sum(row.iter().map(|item| item.0 as u32)) {
        return None;
    }
    // Within a row, keys differ in their low 31 bits at most. The padding is above them all.
    const COLUMN: u64 = i32::MAX as u64;
    // Adding to a negative zero changes no value's bits.
    let (mut columns, mut sums, mut count) = ([i32::MAX; 128], [T::ZERO.negated(); 128], 0);
    let base = column_cache.next_row();
    for &(key, value) in row {
        let column = (key & COLUMN) as i32;
        let cached = &mut column_cache.places[((column as u32).wrapping_mul(0x9e37_79b1) >> 20) as usize];
        // A hint from an earlier row gives the next free place, so only a collision branches.
        let mut place = (cached.wrapping_sub(base) as usize).min(count) % 128;
        columns[count % 128] = column;
        if columns[place] != column {
            place = columns.iter().position(|&known| known == column).unwrap_or(count) % 128;
        }
        *cached = base + place as u32;
        count += usize::from(place == count);
        sums[place] = sums[place].plus(value);
        if count > LONGEST_RANKED_ROW {
            return None;
        }
    }
    for (group, group_sums) in columns.as_chunks::<16>().0.iter().zip(sums[..count].chunks(16)) {
        let ranks = sort::ranks(group, &columns[..count]);
        for ((&rank, &column), &sum) in ranks.iter().zip(group).zip(group_sums) {
            out[rank as usize] = (first & !COLUMN | column as u64, sum);
        }
    }
    Some(count)
}
