//! Matricisation: gives a number to each coordinate that a tensor's entries have in some modes, to serve as a row or
//! column index.
//!
//! A small index space is simply flattened. In a large one, the coordinates that occur are sorted and counted, so the
//! matrix is no larger than its entries need, however large the extents are.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU8, Ordering};

use goalc_base::Result;

use crate::storage::forms::csr::{extents, flattened, is_small};
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::storage::forms::indices::{Index, Indices, IndicesMut, each_width};
use crate::storage::memory;
use crate::storage::ordering::groups::{self, Groups};
use crate::storage::ordering::keys::{Keys, Mode};

/// A number for each entry. Numbers rise with the coordinates, and their range is at most a few times the entries.
pub struct Numbering<'a> {
    /// The number of each entry.
    pub numbers: Vec<u32>,
    pub decoder: Decoder<'a>,
}

/// The inverse of a numbering: the coordinates that each number stands for.
pub struct Decoder<'a> {
    /// All numbers are below this.
    pub count: usize,
    /// For each mode, the index of each number. `None` where the index is the number.
    pub tables: Vec<Option<Cow<'a, Indices>>>,
}

impl<'a> Numbering<'a> {
    pub fn new(modes: &[Mode<'a>], len: usize) -> Result<Self> {
        let shape = extents(modes);
        if !is_small(&shape, len) {
            let groups = Groups::of(&Keys::new(modes, len)?)?;
            let firsts = groups.firsts()?;
            // If the entries are sorted and nearly all distinct, a group's number is the position of its first entry.
            // The index arrays then serve as the tables, without a copy.
            if groups.order.is_none() && 8 * groups.len() >= 7 * len {
                let mut numbers = groups.numbers()?;
                memory::for_chunks(&mut numbers, &|_, chunk| chunk.iter_mut().for_each(|n| *n = firsts[*n as usize]));
                let tables = modes.iter().map(|&(indices, _)| Some(Cow::Borrowed(indices))).collect();
                return Ok(Self { numbers, decoder: Decoder { count: len, tables } });
            }
            let tables = modes
                .iter()
                .map(|(indices, _)| indices.gathered(&firsts).map(|table| Some(Cow::Owned(table))))
                .collect::<Result<_>>()?;
            return Ok(Self { numbers: groups.numbers()?, decoder: Decoder { count: groups.len(), tables } });
        }
        let (mut numbers, space) = (flattened(modes, len)?, volume(&shape) as usize);
        if modes.len() <= 1 {
            return Ok(Self { numbers, decoder: Decoder { count: space, tables: vec![None; modes.len()] } });
        }
        // Tables are needed anyway, so unused coordinates may as well be left out of the accumulators.
        let claim = memory::claim_array::<AtomicU8>(space)?;
        let used: Vec<AtomicU8> = (0..space).map(|_| AtomicU8::new(0)).collect();
        drop(claim);
        memory::map_chunks(len, &|entries| {
            for flag in numbers[entries].iter().map(|&number| &used[number as usize]) {
                if flag.load(Ordering::Relaxed) == 0 {
                    flag.store(1, Ordering::Relaxed);
                }
            }
        });
        let points = groups::select(space, &|start, keep| {
            keep.iter_mut().zip(&used[start..]).for_each(|(keep, used)| *keep = used.load(Ordering::Relaxed) == 1);
        })?;
        if points.len() < space {
            let mut renumbered = memory::zeroed::<u32>(space)?;
            (0..).zip(&points).for_each(|(number, &point)| renumbered[point as usize] = number);
            memory::for_chunks(&mut numbers, &|_, chunk| chunk.iter_mut().for_each(|n| *n = renumbered[*n as usize]));
        }
        let table = |(&extent, stride): (&u64, usize)| {
            let digits = |start: usize, block: &mut [u64]| {
                let digit = |point: u32| u64::from(point / stride as u32 % extent as u32);
                block.iter_mut().zip(&points[start..]).for_each(|(index, &point)| *index = digit(point));
            };
            Indices::filled(extent, points.len(), &digits).map(|table| Some(Cow::Owned(table)))
        };
        let tables =
            shape.iter().zip(strides_for(&shape, &row_major(shape.len()))).map(table).collect::<Result<_>>()?;
        Ok(Self { numbers, decoder: Decoder { count: points.len(), tables } })
    }
}

/// Numbers the coordinates of two tensors alike. Returns each one's numbers, and a bound on them.
pub fn jointly(a: &[Mode], a_len: usize, b: &[Mode], b_len: usize) -> Result<(Vec<u32>, Vec<u32>, usize)> {
    let shape = extents(a);
    if is_small(&shape, a_len + b_len) {
        return Ok((flattened(a, a_len)?, flattened(b, b_len)?, volume(&shape) as usize));
    }
    let both = a.iter().zip(b).map(|(a, b)| Indices::joined(a.1, &[(a.0, 0), (b.0, 0)])).collect::<Result<Vec<_>>>()?;
    let groups = Groups::of(&Keys::new(&both.iter().zip(shape).collect::<Vec<_>>(), a_len + b_len)?)?;
    let mut numbers = groups.numbers()?;
    let of_b = memory::joined(&[&numbers[a_len..]])?;
    numbers.truncate(a_len);
    numbers.shrink_to_fit();
    Ok((numbers, of_b, groups.len()))
}

impl Decoder<'_> {
    /// Writes one mode's index of each number.
    pub fn write(&self, mode: usize, numbers: &[u32], out: IndicesMut) {
        each_width!(IndicesMut, out, out => match &self.tables[mode] {
            None => out.iter_mut().zip(numbers).for_each(|(index, &number)| *index = Index::narrowed(number.into())),
            Some(table) => {
                let table = bytemuck::cast_slice(table.as_bytes());
                out.iter_mut().zip(numbers).for_each(|(index, &number)| *index = table[number as usize]);
            }
        });
    }

    /// Writes one mode's index of each number, as often as its run is long. A run is a number and where it ends.
    pub fn write_runs(&self, mode: usize, runs: &[(u32, usize)], out: IndicesMut) {
        each_width!(IndicesMut, out, out => {
            let table = self.tables[mode].as_ref().map(|table| bytemuck::cast_slice(table.as_bytes()));
            let mut start = 0;
            for &(number, end) in runs {
                let index = table.map_or(Index::narrowed(number.into()), |table| table[number as usize]);
                // A short run is written at a fixed length, so that no branch depends on its own. The next run
                // overwrites the excess.
                match out[start..].first_chunk_mut::<16>() {
                    Some(ahead) if end - start <= 16 => *ahead = [index; 16],
                    _ => out[start..end].fill(index),
                }
                start = end;
            }
        });
    }
}
