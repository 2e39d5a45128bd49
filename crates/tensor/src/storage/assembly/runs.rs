//! Assembly of a matrix whose neighbouring entries share rows, as finite elements give them.
//!
//! No entry is moved before it is merged. Only the starts of runs within one row are sorted, and each row is then
//! summed straight from the input.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;

use super::duplicates::{add_neighbours, may_have_long_sum};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::fibres::{Fibres, Level};
use crate::storage::forms::indices::Indices;
use crate::storage::memory::budget::CallLimit;
use crate::storage::memory::{self, CHUNK};
use crate::storage::ordering::sort;
use crate::storage::simd;
use crate::storage::summation::RUN;

/// The most distinct columns of a row that are ordered by a rank sort, which takes quadratic time.
const LONGEST_RANKED_ROW: usize = 128;
/// The consecutive entries of one sample: enough for the local matrices of a few elements.
const WINDOW: usize = 128;
/// The samples, spread evenly over the list, that decide whether this method suits it.
const WINDOWS: usize = 16;

/// Whether this is a matrix in which, by a sample, most entries follow shortly after another of their row.
pub fn suits(shape: &[u64], list: &Coordinates) -> bool {
    let fits = |&extent: &u64| extent <= (list.len() as u64).min(i32::MAX as u64);
    if shape.len() != 2 || !shape.iter().all(fits) || list.len() < WINDOW * WINDOWS {
        return false;
    }
    let distinct = |window: usize| {
        let start = window * (list.len() / WINDOWS);
        let mut rows: Vec<u64> = (start..start + WINDOW).map(|entry| list.indices[0].get(entry)).collect();
        rows.sort_unstable();
        rows.chunk_by(|a, b| a == b).count()
    };
    2 * (0..WINDOWS).map(distinct).sum::<usize>() <= WINDOW * WINDOWS
}

/// Assembles a matrix that [`suits`] this method.
pub fn assemble(shape: &[u64], list: &Coordinates) -> Result<Fibres> {
    // Both modes are handled at one width, which keeps the number of compiled loops small.
    let widened = |indices: &Arc<Indices>| match indices.width() {
        4 => Ok(indices.clone()),
        _ => indices.resized(1 << 32, 0).map(Arc::new),
    };
    let wide = [widened(&list.indices[0])?, widened(&list.indices[1])?];
    let [rows, columns]: [&[u32]; 2] = wide.each_ref().map(|indices| bytemuck::cast_slice(indices.as_bytes()));
    let (row_starts, runs) = runs_by_row(rows, shape[0] as usize)?;
    with_type!(list.values.dtype(), T => {
        Input { columns, values: T::view(&list.values), row_starts: &row_starts, runs: &runs }.merged(shape)
    })
}

/// Where each row's runs start, and the first entry and the length of each run.
fn runs_by_row(rows: &[u32], count: usize) -> Result<(Vec<u32>, Vec<[u32; 2]>)> {
    // A key and a start for each run, of which there are at most half as many as entries where this method suits.
    let claim = memory::claim_array::<u32>(rows.len())?;
    let pieces = memory::map_chunks(rows.len(), &|chunk| {
        let (mut starts, first, end) = (Vec::with_capacity(CHUNK / 4), chunk.start as u32, chunk.end as u32);
        starts.push(first);
        let rows = &rows[chunk];
        for (before, (left, right)) in (first..).step_by(64).zip(rows.chunks(64).zip(rows[1..].chunks(64))) {
            let mut flags = [0u8; 64];
            flags.iter_mut().zip(left).zip(right).for_each(|((flag, a), b)| *flag = u8::from(a != b));
            // The product gathers the low bit of each of eight bytes.
            let gathered = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            let mut changes = flags.as_chunks().0.iter().rfold(0, |changes, bytes| changes << 8 | gathered(bytes));
            while changes != 0 {
                starts.push(before + 1 + changes.trailing_zeros());
                changes &= changes - 1;
            }
        }
        let keys: Vec<u32> = starts.iter().map(|&start| rows[(start - first) as usize]).collect();
        starts.push(end);
        (keys, starts)
    });
    drop(claim);
    sort::pieces_by_small_keys(&Vec::from_iter(pieces.iter().map(|(keys, _)| &keys[..])), count, |piece, run| {
        [pieces[piece].1[run], pieces[piece].1[run + 1] - pieces[piece].1[run]]
    })
}

/// The unsorted entries, and their runs grouped by row, as [`runs_by_row`] gives them.
struct Input<'a, T> {
    columns: &'a [u32],
    values: &'a [T],
    row_starts: &'a [u32],
    runs: &'a [[u32; 2]],
}

/// The result for some consecutive rows.
struct Merged<T> {
    /// The index and the length of each row that has entries.
    rows: Vec<(u32, u32)>,
    columns: Vec<u32>,
    values: Vec<T>,
}

impl<T: Scalar> Input<'_, T> {
    /// Divides the rows among threads, and joins their results.
    fn merged(&self, shape: &[u64]) -> Result<Fibres> {
        // Each share has a place for every column, which must not outweigh the entries.
        let shares = rayon::current_num_threads().min(self.values.len() / CHUNK.max(shape[1] as usize)).max(1);
        let edge = |share: usize| {
            self.row_starts.partition_point(|&start| (start as usize) < share * self.runs.len() / shares)
        };
        let limit = CallLimit::current();
        let of_share = |share: usize| {
            let _entered = limit.enter();
            self.share(edge(share)..edge(share + 1), shape[1] as usize)
        };
        let mut parts: Vec<Merged<T>> = (0..shares).into_par_iter().map(of_share).collect::<Result<_>>()?;

        let row_lists = memory::claim_array::<[u32; 4]>(parts.iter().map(|part| part.rows.len()).sum())?;
        let rows: Vec<(u32, u32)> = parts.iter().flat_map(|part| &part.rows).copied().collect();
        let mut starts: Vec<u32> = rows.iter().map(|row| row.1).chain([0]).collect();
        sort::counts_to_starts(&mut starts);
        let indices = Indices::U32(rows.iter().map(|row| row.0).collect()).resized(shape[0], 0)?;
        drop(row_lists);
        let (columns, values) = match &mut parts[..] {
            [only] => (std::mem::take(&mut only.columns), std::mem::take(&mut only.values)),
            _ => (
                memory::joined(&Vec::from_iter(parts.iter().map(|part| &part.columns[..])))?,
                memory::joined(&Vec::from_iter(parts.iter().map(|part| &part.values[..])))?,
            ),
        };
        let mut leaves = Indices::U32(columns);
        if Indices::width_for(shape[1]) < leaves.width() {
            leaves = leaves.resized(shape[1], 0)?;
        }
        Ok(Fibres {
            levels: [Level { indices, starts }].into(),
            leaves: Arc::new(leaves),
            values: Arc::new(T::wrap(values)),
        })
    }

    /// Merges one thread's rows. `width` is the number of columns.
    fn share(&self, rows: Range<usize>, width: usize) -> Result<Merged<T>> {
        let runs_of = |rows: Range<usize>| self.row_starts[rows.start] as usize..self.row_starts[rows.end] as usize;
        let entries_of = |runs: Range<usize>| self.runs[runs].iter().map(|run| run[1] as usize).sum::<usize>();
        let most = entries_of(runs_of(rows.clone()));
        let mut out = Merged { rows: Vec::new(), columns: memory::reserved(most)?, values: memory::reserved(most)? };
        memory::prefer_huge_pages(&mut out.columns);
        memory::prefer_huge_pages(&mut out.values);
        // The arrays are claimed as they are written. A claim need not be kept, since it is for this much at a time.
        let (mut claimed, step) = (0, most.min(memory::HUGE_PAGE / size_of::<T>()));
        let mut claim_up_to = |end: usize| -> Result<()> {
            if end > claimed {
                drop(memory::claim_array::<(u32, T)>(end - claimed + step)?);
                claimed = end + step;
            }
            Ok(())
        };
        let (mut places, mut columns, mut sums, mut written) =
            (memory::zeroed::<u32>(width)?, Vec::new(), Vec::new(), 0);
        for row in rows.filter(|&row| !runs_of(row..row + 1).is_empty()) {
            let (runs, len) = (runs_of(row..row + 1), entries_of(runs_of(row..row + 1)));
            if len > RUN && may_have_long_sum(self.entries(runs.clone()).map(|entry| self.columns[entry])) {
                claim_up_to(written + len.min(width))?;
                // The row's entries, and as many again for sorting them.
                let _workspace = memory::claim_array::<(u64, T)>(2 * len)?;
                let count = self.sort_row(runs, &mut out.columns[written..], &mut out.values[written..]);
                out.rows.push((row as u32, count as u32));
                written += count;
                continue;
            }
            let room = len.min(width) + 16;
            if columns.len() < room {
                columns.resize(room, 0);
                // Adding to a negative zero changes no value's bits.
                sums.resize(room, T::ZERO.negated());
            }
            let count = self.add_row(runs, written as u32 + 1, &mut places, &mut columns, &mut sums);
            claim_up_to(written + count)?;
            let (to_columns, to_values) = (&mut out.columns[written..][..count], &mut out.values[written..][..count]);
            simd::vectorised(
                #[inline(always)]
                || write_sorted(&columns, &sums, to_columns, to_values),
            );
            sums[..count].fill(T::ZERO.negated());
            out.rows.push((row as u32, count as u32));
            written += count;
        }
        out.columns.truncate(written);
        out.columns.shrink_to_fit();
        out.values.truncate(written);
        out.values.shrink_to_fit();
        Ok(out)
    }

    /// The positions of the entries of some runs.
    fn entries(&self, runs: Range<usize>) -> impl Iterator<Item = usize> {
        self.runs[runs].iter().flat_map(|&[start, len]| start as usize..start as usize + len as usize)
    }

    /// Writes a row whose sums may be long, by sorting it, and returns its distinct columns.
    #[cold]
    fn sort_row(&self, runs: Range<usize>, columns: &mut [u32], values: &mut [T]) -> usize {
        let mut items: Vec<(u64, T)> =
            self.entries(runs).map(|entry| (self.columns[entry].into(), self.values[entry])).collect();
        sort::radix_sort(&mut items, u32::BITS, &mut Vec::new());
        let count = add_neighbours(&mut items);
        for (place, &(column, sum)) in items[..count].iter().enumerate() {
            (columns[place], values[place]) = (column as u32, sum);
        }
        count
    }

    /// Sums a row with a sparse accumulator (Gilbert, Moler and Schreiber), and returns the number of distinct columns.
    /// `places` holds `first` plus the place of each column that this row has had, and less than `first` for any other,
    /// so it is never cleared.
    #[inline(never)]
    fn add_row(
        &self,
        runs: Range<usize>,
        first: u32,
        places: &mut [u32],
        columns: &mut [u32],
        sums: &mut [T],
    ) -> usize {
        // How many runs ahead the entries are prefetched.
        const AHEAD: usize = 16;
        let (sums, mut count) = (&mut sums[..columns.len()], 0u32);
        for run in runs {
            if let Some(&[later, _]) = self.runs.get(run + AHEAD) {
                simd::prefetch(self.columns, later as usize);
                simd::prefetch(self.values, later as usize);
                simd::prefetch(self.values, later as usize + 7);
            }
            let [start, len] = self.runs[run].map(|number| number as usize);
            for (&column, &value) in self.columns[start..][..len].iter().zip(&self.values[start..][..len]) {
                let known = &mut places[column as usize];
                let (place, is_new) = (known.wrapping_sub(first).min(count), *known < first);
                *known = first + place;
                count += u32::from(is_new);
                columns[place as usize] = column;
                sums[place as usize] = sums[place as usize].plus(value);
            }
        }
        count as usize
    }
}

/// Writes as many entries as `to_columns` holds, sorted by column. The columns are distinct, and 16 more of any value
/// follow them, so that whole vectors can be read.
#[inline(always)]
fn write_sorted<T: Copy>(columns: &[u32], sums: &[T], to_columns: &mut [u32], to_values: &mut [T]) {
    let count = to_columns.len();
    if count > LONGEST_RANKED_ROW {
        let mut order: Vec<u64> =
            (0..).zip(&columns[..count]).map(|(place, &column)| u64::from(column) << 32 | place).collect();
        order.sort_unstable();
        for ((column, value), key) in to_columns.iter_mut().zip(to_values).zip(order) {
            (*column, *value) = ((key >> 32) as u32, sums[key as u32 as usize]);
        }
        return;
    }
    for (group, group_sums) in columns.as_chunks::<16>().0.iter().zip(sums[..count].chunks(16)) {
        let ranks = sort::ranks(bytemuck::cast_ref(group), bytemuck::cast_slice(&columns[..count]));
        for ((&rank, &column), &sum) in ranks.iter().zip(group).zip(group_sums) {
            (to_columns[rank as usize], to_values[rank as usize]) = (column, sum);
        }
    }
}
