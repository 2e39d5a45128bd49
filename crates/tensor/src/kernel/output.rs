//! Collects a sparse result of unknown size, in the order of its tasks, without a counting pass or a second copy.
//!
//! The result's arrays are reserved at an upper bound, which costs only address space. Each task fills a small buffer.
//! Once all earlier tasks have finished, its place is known, and whichever thread sees that writes it out.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use goalc_base::Result;

use super::numbering::Legend;
use crate::storage::element::Scalar;
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::{Indices, IndicesMut, each_width};
use crate::storage::memory::{self, Pages};

/// The entries of some consecutive rows.
pub struct Piece<T> {
    /// Each row that has entries, and where they end.
    pub rows: Vec<(u32, usize)>,
    columns: Vec<u32>,
    values: Vec<T>,
}

impl<T: Scalar> Piece<T> {
    pub fn new() -> Self {
        Self { rows: Vec::new(), columns: Vec::new(), values: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.rows.last().map_or(0, |row| row.1)
    }

    /// Appends a row of at most `most` entries. `write` fills in their columns and values, and returns their number.
    #[inline(always)]
    pub fn push_row(&mut self, row: usize, most: usize, write: impl FnOnce(&mut [u32], &mut [T]) -> usize) {
        let start = self.len();
        if self.columns.len() < start + most {
            self.grow(start + most);
        }
        let count = write(&mut self.columns[start..start + most], &mut self.values[start..start + most]);
        if count > 0 {
            self.rows.push((row as u32, start + count));
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.columns.resize(len + len / 4, 0);
        self.values.resize(len + len / 4, T::ZERO);
    }
}

/// The arrays of a result, with room for some number of entries.
pub struct Arrays<T> {
    indices: Vec<Indices>,
    values: Vec<T>,
}

impl<T: Scalar> Arrays<T> {
    pub fn reserve(shape: &[u64], entries: usize) -> Result<Self> {
        let indices = shape.iter().map(|&extent| Indices::zeroed(extent, entries)).collect::<Result<_>>()?;
        Ok(Self { indices, values: memory::zeroed(entries)? })
    }

    pub fn capacity(&self) -> usize {
        self.values.len()
    }

    pub fn writer<'a>(&'a mut self, rows: &'a Legend, columns: &'a Legend) -> Writer<'a, T> {
        let free = Part { indices: self.indices.iter_mut().map(Indices::as_mut).collect(), values: &mut self.values };
        let queue = Queue { free, next: 0, waiting: BTreeMap::new(), spare: Vec::new(), written: 0, overflowed: false };
        Writer { rows, columns, queue: Mutex::new(queue) }
    }

    pub fn finish(mut self, entries: usize) -> Coordinates {
        self.indices.iter_mut().for_each(|indices| indices.truncate(entries));
        self.values.truncate(entries);
        self.values.shrink_to_fit();
        Coordinates::new(self.indices, T::wrap(self.values))
    }
}

struct Part<'a, T> {
    indices: Vec<IndicesMut<'a>>,
    values: &'a mut [T],
}

struct Queue<'a, T> {
    free: Part<'a, T>,
    next: usize,
    waiting: BTreeMap<usize, Piece<T>>,
    spare: Vec<Piece<T>>,
    written: usize,
    overflowed: bool,
}

pub struct Writer<'a, T> {
    rows: &'a Legend<'a>,
    columns: &'a Legend<'a>,
    queue: Mutex<Queue<'a, T>>,
}

impl<T: Scalar> Writer<'_, T> {
    /// Takes a task's piece, and returns an empty one for the next task; `None` once the arrays are full.
    pub fn submit(&self, task: usize, piece: Piece<T>) -> Option<Piece<T>> {
        let lock = || self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queue = lock();
        queue.waiting.insert(task, piece);
        let (mut placed, mut pages) = (Vec::new(), Vec::new());
        while let Some(piece) = {
            let next = queue.next;
            queue.waiting.remove(&next)
        } {
            if rayon::current_num_threads() > 1 {
                let Part { indices, values } = &queue.free;
                pages.extend(
                    indices.iter().map(|free| each_width!(IndicesMut, free, free => Pages::ahead(free, piece.len()))),
                );
                pages.push(Pages::ahead(values, piece.len()));
            }
            let Some(values) = queue.free.values.split_off_mut(..piece.len()) else {
                queue.overflowed = true;
                break;
            };
            let indices = queue.free.indices.iter_mut().map(|free| free.split_off(piece.len())).collect();
            queue.next += 1;
            queue.written += piece.len();
            placed.push((piece, Part { indices, values }));
        }
        if !placed.is_empty() {
            drop(queue);
            pages.into_iter().for_each(Pages::fault_in);
            let emptied: Vec<_> = placed.into_iter().map(|(piece, part)| self.write(piece, part)).collect();
            queue = lock();
            queue.spare.extend(emptied);
        }
        (!queue.overflowed).then(|| queue.spare.pop().unwrap_or_else(Piece::new))
    }

    fn write(&self, mut piece: Piece<T>, part: Part<T>) -> Piece<T> {
        let (len, row_modes) = (piece.len(), self.rows.tables.len());
        part.values.copy_from_slice(&piece.values[..len]);
        for (mode, indices) in part.indices.into_iter().enumerate() {
            match mode.checked_sub(row_modes) {
                None => self.rows.write_runs(mode, &piece.rows, indices),
                Some(mode) => self.columns.write(mode, &piece.columns[..len], indices),
            }
        }
        piece.rows.clear();
        piece
    }

    /// The entries written, and the tasks that they came from: all, unless the arrays were too small.
    pub fn finish(self) -> (usize, usize) {
        let queue = self.queue.into_inner().unwrap_or_else(PoisonError::into_inner);
        (queue.written, queue.next)
    }
}
