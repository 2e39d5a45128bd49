//! Collects a sparse result of unknown size, in the order of its tasks, without a counting pass or a second copy.
//!
//! The result's arrays are reserved at an upper bound, which costs only address space. Each task fills a small buffer.
//! Once all earlier tasks have finished, its place is known, and whichever thread sees that writes it out. Memory is
//! claimed as it is written, and the buffers that wait for an earlier task are bounded.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use goalc_base::Result;

use super::listed::Matrix;
use super::numbering::Decoder;
use crate::storage::element::Scalar;
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::{Indices, IndicesMut, each_width};
use crate::storage::memory::budget::{self, Claim};
use crate::storage::memory::{self, HUGE_PAGE, Pages};

/// Under a memory limit, a result gets huge pages only if the room is this many times what their rounding may waste.
const ROOM_FOR_HUGE_PAGES: usize = 16;

/// One task's part of the result: the entries of some consecutive rows.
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

    /// Removes the entries at which a mask is not zero. `marks` has a place for each column, and is all false.
    pub fn remove(&mut self, Matrix { csr, values }: &Matrix, marks: &mut [bool]) {
        let (mut start, mut kept) = (0, 0);
        self.rows.retain_mut(|(row, end)| {
            let (span, first) = (csr.span(*row as usize), kept);
            let masked = csr.columns.as_slice()[span.clone()].iter().zip(&T::view(values)[span]);
            masked.clone().for_each(|(&column, value)| marks[column as usize] = !value.is_zero());
            for place in std::mem::replace(&mut start, *end)..*end {
                (self.columns[kept], self.values[kept]) = (self.columns[place], self.values[place]);
                kept += usize::from(!marks[self.columns[place] as usize]);
            }
            masked.for_each(|(&column, _)| marks[column as usize] = false);
            *end = kept;
            kept > first
        });
    }

    /// The bytes that the buffer has grown to.
    fn bytes(&self) -> usize {
        size_of_val(&*self.columns) + size_of_val(&*self.values) + self.rows.capacity() * size_of::<(u32, usize)>()
    }

    /// The most bytes by which the buffer grows to take so many entries.
    pub fn growth(&self, entries: usize) -> usize {
        (entries + entries / 4).saturating_sub(self.values.len()) * (size_of::<u32>() + size_of::<T>())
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
    /// If the arrays have huge pages, a claim on what those make resident beyond the entries that are written.
    huge_pages: Option<Claim>,
}

impl<T: Scalar> Arrays<T> {
    pub fn reserve(shape: &[u64], entries: usize) -> Result<Self> {
        let indices = shape.iter().map(|&extent| Indices::reserved(extent, entries)).collect::<Result<_>>()?;
        let mut arrays = Self { indices, values: memory::reserved(entries)?, huge_pages: None };
        let wanted = (ROOM_FOR_HUGE_PAGES * arrays.bytes_ahead_with_huge_pages()) as u64;
        let is_large = size_of_val(&*arrays.values) >= 2 * HUGE_PAGE;
        if is_large && budget::room_for(wanted).is_none_or(|room| room >= wanted) {
            arrays.huge_pages = Some(budget::claim("a sparse result", arrays.bytes_ahead_with_huge_pages())?);
            arrays.indices.iter_mut().for_each(|indices| memory::prefer_huge_pages(indices.as_bytes_mut()));
            memory::prefer_huge_pages(&mut arrays.values);
        }
        Ok(arrays)
    }

    /// The most that becomes resident beyond what has been written.
    fn bytes_ahead_with_huge_pages(&self) -> usize {
        (self.indices.len() + 1) * 2 * HUGE_PAGE
    }

    /// Once the pieces that wait for an earlier one take `most_waiting` bytes, the writer asks for a pause.
    pub fn writer<'a>(&'a mut self, rows: &'a Decoder, columns: &'a Decoder, most_waiting: usize) -> Writer<'a, T> {
        let entry_bytes = size_of::<T>() + self.indices.iter().map(Indices::width).sum::<usize>();
        let has_huge_pages = self.huge_pages.is_some();
        let free = Part { indices: self.indices.iter_mut().map(Indices::as_mut).collect(), values: &mut self.values };
        let queue = Queue {
            free,
            next: 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            spare: Vec::new(),
            written: 0,
            state: State::Running,
        };
        Writer { rows, columns, entry_bytes, has_huge_pages, most_waiting, queue: Mutex::new(queue) }
    }

    pub fn finish(mut self, entries: usize) -> Coordinates {
        self.indices.iter_mut().for_each(|indices| indices.truncate(entries));
        self.values.truncate(entries);
        self.values.shrink_to_fit();
        Coordinates::new(self.indices, T::wrap(self.values))
    }
}

/// A range of the result's arrays.
struct Part<'a, T> {
    indices: Vec<IndicesMut<'a>>,
    values: &'a mut [T],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Too much waits for a slow task. No task starts until those that run have ended.
    Paused,
    /// The arrays or the memory limit have no room for the next piece.
    Full,
}

struct Queue<'a, T> {
    free: Part<'a, T>,
    /// The task whose piece is written next.
    next: usize,
    waiting: BTreeMap<usize, Piece<T>>,
    /// The bytes of those, and of the pieces that are being written.
    waiting_bytes: usize,
    spare: Vec<Piece<T>>,
    written: usize,
    state: State,
}

pub struct Writer<'a, T> {
    rows: &'a Decoder<'a>,
    columns: &'a Decoder<'a>,
    entry_bytes: usize,
    has_huge_pages: bool,
    most_waiting: usize,
    queue: Mutex<Queue<'a, T>>,
}

impl<'a, T: Scalar> Writer<'a, T> {
    fn queue(&self) -> MutexGuard<'_, Queue<'a, T>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a task's piece, and returns an empty one for the next task; `None` if no task should start now.
    pub fn submit(&self, task: usize, piece: Piece<T>) -> Option<Piece<T>> {
        let mut queue = self.queue();
        queue.waiting_bytes += piece.bytes();
        queue.waiting.insert(task, piece);
        let (mut placed, mut pages) = (Vec::new(), Vec::new());
        while let Some(piece) = {
            let next = queue.next;
            queue.waiting.remove(&next)
        } {
            let has_room = piece.len() <= queue.free.values.len();
            let claim = has_room.then(|| budget::claim("a sparse result", piece.len() * self.entry_bytes));
            let Some(Ok(claim)) = claim else {
                queue.state = State::Full;
                break;
            };
            if self.has_huge_pages && rayon::current_num_threads() > 1 {
                let Part { indices, values } = &queue.free;
                pages.extend(
                    indices.iter().map(|free| each_width!(IndicesMut, free, free => Pages::ahead(free, piece.len()))),
                );
                pages.push(Pages::ahead(values, piece.len()));
            }
            let values = queue.free.values.split_off_mut(..piece.len()).expect("there is room for the piece");
            let indices = queue.free.indices.iter_mut().map(|free| free.split_off(piece.len())).collect();
            queue.next += 1;
            queue.written += piece.len();
            placed.push((piece, Part { indices, values }, claim));
        }
        if !placed.is_empty() {
            drop(queue);
            pages.into_iter().for_each(Pages::fault_in);
            let emptied: Vec<_> = placed.into_iter().map(|(piece, part, _claim)| self.write(piece, part)).collect();
            queue = self.queue();
            queue.waiting_bytes -= emptied.iter().map(Piece::bytes).sum::<usize>();
            queue.spare.extend(emptied);
        }
        if queue.state == State::Running && queue.waiting_bytes > self.most_waiting {
            queue.state = State::Paused;
        }
        (queue.state == State::Running).then(|| queue.spare.pop().unwrap_or_else(Piece::new))
    }

    /// Ends a pause, once no task is running. Says whether there is room to go on.
    pub fn resume(&self) -> bool {
        let mut queue = self.queue();
        queue.spare.clear();
        if queue.state == State::Paused {
            queue.state = State::Running;
        }
        queue.state == State::Running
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

    /// The entries written, and the tasks that they came from: all, unless there was no room.
    pub fn finish(self) -> (usize, usize) {
        let queue = self.queue.into_inner().unwrap_or_else(PoisonError::into_inner);
        (queue.written, queue.next)
    }
}
