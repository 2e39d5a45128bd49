//! A sparsity as compressed sparse rows (CSR): some of its modes are flattened into rows, and the others into columns.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use goalc_base::Result;

use super::dense::{row_major, strides_for, volume};
use super::indices::Indices;
use crate::storage::memory;
use crate::storage::ordering::keys::Mode;
use crate::storage::ordering::sort;
use crate::storage::simd::Bounded;

/// Whether an array with a place for every coordinate is about as small as the entries.
pub fn is_small(shape: &[u64], entries: usize) -> bool {
    volume(shape) <= (4.0 * entries as f64 + 1024.0).min(f64::from(u32::MAX - 1))
}

pub fn extents(modes: &[Mode]) -> Vec<u64> {
    modes.iter().map(|mode| mode.1).collect()
}

/// Writes the row-major position in some modes of each entry from `start` on. The positions must fit 32 bits.
pub fn flatten(modes: &[Mode], start: usize, positions: &mut [u32]) {
    positions.fill(0);
    for ((indices, _), stride) in modes.iter().zip(strides_for(&extents(modes), &row_major(modes.len()))) {
        indices.add_scaled_narrow(start, stride as u32, positions);
    }
}

pub fn flattened(modes: &[Mode], len: usize) -> Result<Vec<u32>> {
    memory::filled(len, |start, chunk| flatten(modes, start, chunk))
}

/// Where each of `count` rows starts among entries with these rows, and then their number. `None` if they are unsorted.
pub fn starts_if_sorted(rows: &[u32], count: usize) -> Result<Option<Vec<u32>>> {
    let sorted = memory::map_chunks(rows.len(), &|chunk| rows[chunk.start..rows.len().min(chunk.end + 1)].is_sorted());
    if sorted.contains(&false) {
        return Ok(None);
    }
    let starts = memory::filled(count + 1, |first, starts: &mut [u32]| {
        let before = rows.partition_point(|&row| (row as usize) < first);
        for (end, &row) in (before as u32 + 1..).zip(&rows[before..]) {
            let Some(next) = starts.get_mut(row as usize + 1 - first) else { break };
            *next = end;
        }
        starts.iter_mut().fold(before as u32, |start, slot| {
            *slot = start.max(*slot);
            *slot
        });
    });
    starts.map(Some)
}

/// Within a row, entries keep the order that they have in the sparsity.
pub struct Csr {
    /// Where each row starts, and then the number of entries.
    pub starts: Arc<Vec<u32>>,
    pub columns: Bounded,
    /// The sparsity's entry at each place; `None` if its entries lie row after row already.
    pub order: Option<Vec<u32>>,
    pub width: usize,
    /// An array with a place for each column, which one product leaves for the next.
    pub spare_table: Mutex<Option<Vec<u32>>>,
    column_lengths: OnceLock<Vec<u8>>,
}

impl Csr {
    /// Each side's positions must fit 32 bits. An array of that width is shared, and not copied. `known_starts` says
    /// that the entries lie row after row, and where.
    pub fn new(
        shape: &[u64],
        indices: &[Arc<Indices>],
        len: usize,
        [rows, columns]: [&[usize]; 2],
        known_starts: Option<Arc<Vec<u32>>>,
    ) -> Result<Self> {
        let modes = |side: &[usize]| Vec::from_iter(side.iter().map(|&mode| (&*indices[mode], shape[mode])));
        let positions = |side: &[usize]| match side {
            &[only] if matches!(*indices[only], Indices::U32(_)) => Ok(indices[only].clone()),
            _ => flattened(&modes(side), len).map(|positions| Arc::new(Indices::U32(positions))),
        };
        let [height, width] = [rows, columns].map(|side| volume(&extents(&modes(side))) as usize);
        let with = |starts, columns, order| {
            let (spare_table, column_lengths) = Default::default();
            Ok(Self { starts, columns: Bounded::new(columns), order, width, spare_table, column_lengths })
        };
        if let Some(starts) = known_starts {
            return with(starts, positions(columns)?, None);
        }
        let (rows, columns) = (positions(rows)?, positions(columns)?);
        let [of_rows, of_columns] = [&rows, &columns].map(|positions| bytemuck::cast_slice(positions.as_bytes()));
        if let Some(starts) = starts_if_sorted(of_rows, height)? {
            return with(Arc::new(starts), columns.clone(), None);
        }
        let sorted = sort::by_small_keys(of_rows, height, of_columns, &memory::collected(0..len as u32)?)?;
        with(Arc::new(sorted.starts), Arc::new(Indices::U32(sorted.tags)), Some(sorted.values))
    }

    pub fn height(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn len(&self) -> usize {
        self.starts[self.height()] as usize
    }

    /// The most that it holds beyond the sparsity.
    pub fn bytes(&self) -> usize {
        (self.starts.len() + 2 * self.len()) * size_of::<u32>()
    }

    /// The places of a row's entries.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// The sparsity's entry at a place.
    #[inline(always)]
    pub fn entry(&self, place: usize) -> usize {
        self.order.as_ref().map_or(place, |order| order[place] as usize)
    }

    pub fn filled_rows(&self) -> usize {
        self.starts.iter().zip(&self.starts[1..]).map(|(start, end)| u32::from(start < end)).sum::<u32>() as usize
    }

    /// Cuts the rows into bands, each of which ends soon after it has so many entries or rows. Bands end at multiples
    /// of 16 rows, so that they seldom cut through a block.
    pub fn bands(&self, entries: usize, rows: usize) -> Vec<Range<usize>> {
        let from = |first: usize| {
            let later = &self.starts[first..self.height().min(first + rows)];
            let count = later.partition_point(|&start| ((start - later[0]) as usize) < entries);
            (first < self.height()).then(|| first..self.height().min(first + count.max(1).next_multiple_of(16)))
        };
        std::iter::successors(from(0), |band| from(band.end)).collect()
    }

    pub fn longest_row(&self) -> usize {
        self.starts.iter().zip(&self.starts[1..]).fold(0, |longest, (start, end)| longest.max(end - start)) as usize
    }

    /// As [`column_lengths`], counted once.
    pub fn column_lengths(&self) -> Result<&[u8]> {
        if let Some(known) = self.column_lengths.get() {
            return Ok(known);
        }
        let lengths = column_lengths(self.columns.as_slice(), self.width)?;
        Ok(self.column_lengths.get_or_init(|| lengths))
    }
}

/// The entries of each column, up to 255.
pub fn column_lengths(columns: &[u32], width: usize) -> Result<Vec<u8>> {
    let mut lengths = memory::zeroed::<u8>(width)?;
    columns.iter().for_each(|&column| lengths[column as usize] = lengths[column as usize].saturating_add(1));
    Ok(lengths)
}
