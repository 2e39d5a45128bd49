//! The product of two tiled tensors whose values are finite, given which of their tiles meet.
//!
//! The second operand is packed a few megabytes at a time, for all threads. Each task is some rows of the result. It
//! packs the first operand's blocks that meet those, and adds the products in place. The tasks and the order of
//! every sum follow from the operands alone, so the result has the same bits on any number of threads.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;

use super::Operand;
use super::panels::{self, Block, Pair, Target};
use crate::kernel::matrix::{TASK, fan_in};
use crate::kernel::{Context, Label};
use crate::storage::element::Scalar;
use crate::storage::forms::dense;
use crate::storage::memory;
use crate::storage::simd::{has_wide_vectors, prefetch};
use crate::storage::summation::RUN;
use crate::storage::tiles::Tiled;
use crate::storage::tiles::pairing::{Entry, Pairing, Roles};
use crate::storage::tiles::tiled::Reader;
use crate::storage::tiles::view::Tables;
use crate::{DType, workers};

/// The most rows of a task. Their packed blocks then stay in the second-level cache.
const TASK_ROWS: usize = 96;
/// The most columns of a block of the second operand, so that a block is small beside all that is packed at a time.
const BLOCK_COLUMNS: usize = 512;
/// The most terms of a running sum in double precision. A panel of so many stays in the first-level cache.
const DOUBLE_DEPTH: usize = 256;
/// The bytes of the second operand that are packed at a time, which stay in the last-level cache.
const SHARED_BYTES: usize = 4 << 20;
/// The terms of a block that are fetched ahead. The processor itself notices that a longer one is read in order.
const PREFETCHED_TERMS: usize = 8;

/// The relative times of panels that are one, two and three vectors of AVX-512 wide. The first has too few sums to hide
/// the latency of an addition.
const PANEL_TIMES: [usize; 3] = [14, 21, 30];

/// Marks the end of a list, or a tile that the result lacks.
const NONE: usize = usize::MAX;

pub(super) fn multiply<T: Scalar>(
    cx: &Context,
    operands: [&Operand; 2],
    roles: &Roles,
    pairing: Pairing,
    out: &[Label],
) -> Result<Tiled> {
    let side = |side: usize| {
        let operand = operands[side];
        let modes = [&roles.batch, &roles.own[side], &roles.summed].map(|labels| operand.modes(labels));
        operand.tiled.reader(pairing.grids[side].clone()).map(|reader| Side { reader, modes })
    };
    let depth = if matches!(T::DTYPE, DType::F32 | DType::C64) { RUN } else { DOUBLE_DEPTH };
    let product = Product { sides: [side(0)?, side(1)?], pairing: &pairing, depth };
    let mut values = Tiled::allocate::<T>(&pairing.result, cx.limit)?;
    let needs_errors = product.most_additions() > fan_in(values.len());
    let mut errors = dense::allocate::<T>(&[if needs_errors { values.len() as u64 } else { 0 }], cx.limit)?;
    let (sums, errors) = (&mut values[..], &mut errors[..]);
    // The sums of the narrowest panel fill twelve of the sixteen vector registers of AVX2.
    match const { T::DTYPE } {
        DType::F64 => match product.vectors_per_row::<T>(3) {
            1 => product.run::<T, 6, 8>(sums, errors),
            2 => product.run::<T, 6, 16>(sums, errors),
            _ => product.run::<T, 6, 24>(sums, errors),
        },
        DType::F32 if product.vectors_per_row::<T>(2) == 2 => product.run::<T, 6, 32>(sums, errors),
        DType::F32 => product.run::<T, 6, 16>(sums, errors),
        DType::C128 => product.run::<T, 3, 4>(sums, errors),
        _ => product.run::<T, 6, 8>(sums, errors),
    }?;
    let labels = roles.batch.iter().chain(roles.own.iter().flatten());
    let layout = labels.filter_map(|label| out.iter().position(|own| own == label)).collect();
    Tiled::new(Arc::new(pairing.result), layout, T::wrap(values))
}

/// Cuts `0..len` into ranges of about one length, which is at most `most` and a multiple of `unit`.
fn segments(len: usize, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let step = len.div_ceil(len.div_ceil(most)).next_multiple_of(unit);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// An operand, and its modes of each role: batch, own and summed.
struct Side<'a> {
    reader: Reader<'a>,
    modes: [Vec<usize>; 3],
}

impl Side<'_> {
    fn pack<T: Scalar, const WIDTH: usize>(
        &self,
        entry: &Entry,
        (batch, lines, terms): (usize, Range<usize>, Range<usize>),
        panels: &mut [[T; WIDTH]],
        tables: &mut Tables,
    ) {
        let [of_batch, own, summed] = &self.modes;
        let block = Block { batch: (of_batch, batch), lines: (own, lines), terms: (summed, terms) };
        panels::pack((&self.reader.view(&entry.piece), self.reader.data()), block, panels, tables);
    }
}

struct Product<'a> {
    sides: [Side<'a>; 2],
    pairing: &'a Pairing,
    /// The most terms of a running sum.
    depth: usize,
}

/// Blocks meet if they agree in their term's tile, their point of the batch, and their first term.
type Key = (u32, usize, usize);

/// A block of the second operand.
struct Right<'a> {
    entry: &'a Entry,
    key: Key,
    depth: usize,
    columns: Range<usize>,
    /// Among the shared blocks: where it is packed, and the number of its strip.
    start: usize,
    strip: usize,
}

/// What the tasks need of such a block. It is small, since each task looks at many.
struct Partner {
    start: u32,
    strip: u32,
    norm: f64,
}

/// The blocks of the second operand that are packed at present.
struct Shared<'a, T, const COLUMNS: usize> {
    /// The blocks that have each key, ascending, and their terms.
    groups: Vec<(Key, Range<usize>, usize)>,
    partners: Vec<Partner>,
    /// The columns of each run of them as they were packed: a column of tiles, and a range within it.
    strips: Vec<(u32, Range<usize>)>,
    panels: &'a [[T; COLUMNS]],
}

/// Some rows within a row of tiles, at one point of the batch.
struct Task<'a, T> {
    entries: &'a [Entry],
    /// The places of the row's tiles in the result, and for each the task's part of its sums and of their errors.
    places: &'a [[u32; 2]],
    sums: Vec<&'a mut [T]>,
    errors: Vec<&'a mut [T]>,
    batch: usize,
    rows: Range<usize>,
    is_zeroed: bool,
}

/// A thread's blocks of the first operand that wait to be multiplied. Together they have at most one run of terms.
struct Window<T> {
    panels: Vec<T>,
    depth: usize,
    /// Each with the pair before it in its strip.
    pairs: Vec<(Pair, usize)>,
    /// For each strip, its last pair and the task's tile that it adds to.
    lasts: Vec<usize>,
    tiles: Vec<usize>,
    /// The strips that have a pair.
    reached: Vec<usize>,
    of_one_strip: Vec<Pair>,
    tables: Tables,
}

impl Product<'_> {
    /// About the most running sums that are added to one element.
    fn most_additions(&self) -> usize {
        let rows = self.pairing.entries[0].chunk_by(|a, b| a.line == b.line);
        let terms = |row: &[Entry]| row.iter().map(|entry| self.pairing.terms[entry.term as usize].len).sum::<usize>();
        2 * rows.map(terms).max().unwrap_or(0) / self.depth
    }

    /// The width of panel, in vectors of 512 bits, that takes the least time for these columns and their padding.
    fn vectors_per_row<T>(&self, most: usize) -> usize {
        let time = |vectors: usize| {
            let panels = self.pairing.columns.iter().map(|column| (column.len * size_of::<T>()).div_ceil(64 * vectors));
            panels.sum::<usize>() * PANEL_TIMES[vectors - 1]
        };
        (1..=if has_wide_vectors() { most } else { 1 }).min_by_key(|&vectors| time(vectors)).unwrap_or(1)
    }

    fn run<T: Scalar, const ROWS: usize, const COLUMNS: usize>(
        &self,
        values: &mut [T],
        errors: &mut [T],
    ) -> Result<()> {
        let (mut tasks, mut blocks) = (self.tasks(values, errors, ROWS)?, self.right_blocks(COLUMNS)?);
        let panels_of = |block: &Right| block.columns.len().div_ceil(COLUMNS) * block.depth;
        let most_panels = blocks.iter().map(panels_of).sum::<usize>().min(SHARED_BYTES / size_of::<[T; COLUMNS]>());
        let mut packed = memory::zeroed::<T>(most_panels * COLUMNS)?;
        let window_bytes = TASK_ROWS * self.depth * size_of::<T>() + most_panels * size_of::<(Pair, usize)>() / COLUMNS;
        let _windows = memory::claim_array::<u8>(window_bytes * rayon::current_num_threads())?;
        let tasks_at_once = (TASK as f64 * tasks.len() as f64 / self.pairing.multiply_adds) as usize + 1;

        let mut rest = &mut blocks[..];
        while !rest.is_empty() {
            let (mut strips, mut count, mut end) = (Vec::new(), 0, 0);
            while let Some(block) = rest.get_mut(count).filter(|block| end + panels_of(block) <= most_panels) {
                let strip = (block.entry.line, block.columns.clone());
                if strips.last() != Some(&strip) {
                    strips.push(strip);
                }
                (block.start, block.strip) = (end, strips.len() - 1);
                (count, end) = (count + 1, end + panels_of(block));
            }
            let blocks = rest.split_off_mut(..count).expect("the blocks have been counted");
            let panels = packed.as_chunks_mut::<COLUMNS>().0;
            let each = memory::split(panels, blocks.iter().map(panels_of)).into_par_iter().zip(&*blocks);
            each.with_min_len(memory::CHUNK * count / (end * COLUMNS) + 1)
                .for_each_init(Tables::default, |tables, (panels, block)| self.pack_right(block, panels, tables));
            blocks.sort_unstable_by_key(|block| (block.key, block.strip));

            let shared = Shared::new(blocks, strips, panels)?;
            let tasks = tasks.par_iter_mut().with_min_len(tasks_at_once);
            tasks.for_each_init(Window::new, |window, task| self.add_shared::<T, ROWS, COLUMNS>(&shared, task, window));
        }
        Ok(())
    }

    /// Cuts the result into tasks. A tile's rows lie one after another, so each task gets a slice of it.
    fn tasks<'a, T: Scalar>(
        &'a self,
        mut values: &'a mut [T],
        mut errors: &'a mut [T],
        unit: usize,
    ) -> Result<Vec<Task<'a, T>>> {
        let Pairing { entries: [entries, _], rows, columns, places, .. } = self.pairing;
        let mut tasks = Vec::new();
        for places in places.chunk_by(|a, b| a[0] == b[0]) {
            let (number, row, first) = (places[0][0], &rows[places[0][0] as usize], tasks.len());
            let entries = &entries[entries.partition_point(|entry| entry.line < number)..];
            let entries = &entries[..entries.partition_point(|entry| entry.line == number)];
            let count = row.batch * row.len.div_ceil(TASK_ROWS);
            let _claims = (memory::reserve(&mut tasks, count)?, memory::claim_array::<&[T]>(2 * count * places.len())?);
            for batch in 0..row.batch {
                tasks.extend(segments(row.len, TASK_ROWS, unit).map(|rows| {
                    let (sums, errors) = (Vec::with_capacity(places.len()), Vec::new());
                    Task { entries, places, sums, errors, batch, rows, is_zeroed: false }
                }));
            }
            for &[_, column] in places {
                for task in &mut tasks[first..] {
                    let len = task.rows.len() * columns[column as usize].len;
                    task.sums.extend(values.split_off_mut(..len));
                    task.errors.extend(errors.split_off_mut(..len));
                }
            }
        }
        Ok(tasks)
    }

    /// The second operand's blocks, by their point of the batch and then column by column.
    fn right_blocks(&self, unit: usize) -> Result<Vec<Right<'_>>> {
        let mut blocks = Vec::new();
        for entry in &self.pairing.entries[1] {
            let (term, column) = (&self.pairing.terms[entry.term as usize], &self.pairing.columns[entry.line as usize]);
            let count = term.batch * term.len.div_ceil(self.depth) * column.len.div_ceil(BLOCK_COLUMNS);
            let _claim = memory::reserve(&mut blocks, count)?;
            for (batch, terms) in (0..term.batch).flat_map(|at| segments(term.len, self.depth, 1).map(move |t| (at, t)))
            {
                let (key, depth) = ((entry.term, batch, terms.start), terms.len());
                let block = |columns| Right { entry, key, depth, columns, start: 0, strip: 0 };
                blocks.extend(segments(column.len, BLOCK_COLUMNS, unit).map(block));
            }
        }
        blocks.sort_unstable_by_key(|block| (block.key.1, block.entry.line, block.columns.start, block.key));
        Ok(blocks)
    }

    fn pack_right<T: Scalar, const WIDTH: usize>(&self, block: &Right, panels: &mut [[T; WIDTH]], tables: &mut Tables) {
        let (term, batch, first) = block.key;
        self.sides[1].pack(block.entry, (batch, block.columns.clone(), first..first + block.depth), panels, tables);
        if let weight @ 2.. = self.pairing.weights[term as usize] {
            let weight = T::from_complex((weight as f64).into());
            panels.as_flattened_mut().iter_mut().for_each(|value| *value = value.times(weight));
        }
    }

    /// Adds to a task's rows all that the shared blocks contribute.
    fn add_shared<T: Scalar, const ROWS: usize, const COLUMNS: usize>(
        &self,
        shared: &Shared<T, COLUMNS>,
        task: &mut Task<T>,
        window: &mut Window<T>,
    ) {
        workers::poll();
        let (groups, mut has_started) = (&shared.groups[..], false);
        let entries = &task.entries[task.entries.partition_point(|entry| entry.term < groups[0].0.0)..];
        for entry in entries.iter().take_while(|entry| entry.term <= groups[groups.len() - 1].0.0) {
            let place = (entry.term, task.batch);
            let groups = groups[groups.partition_point(|(key, ..)| (key.0, key.1) < place)..].iter();
            for &((.., first), ref partners, depth) in groups.take_while(|(key, ..)| (key.0, key.1) == place) {
                if !std::mem::replace(&mut has_started, true) {
                    window.start(&shared.strips, task);
                }
                // Symmetry may make a product needless, and a small norm negligible.
                let is_wanted = |window: &Window<T>, partner: &Partner| {
                    window.tiles[partner.strip as usize] != NONE && partner.norm >= entry.norm
                };
                let partners = &shared.partners[partners.clone()];
                if !partners.iter().any(|partner| is_wanted(window, partner)) {
                    continue;
                }
                if window.depth + depth > self.depth {
                    self.flush::<T, ROWS, COLUMNS>(shared, task, window);
                }
                let count = task.rows.len().div_ceil(ROWS);
                let (start, end) = (count * window.depth, count * (window.depth + depth));
                window.panels.resize(window.panels.len().max(end * ROWS), T::ZERO);
                let panels = &mut window.panels.as_chunks_mut::<ROWS>().0[start..end];
                self.sides[0].pack(
                    entry,
                    (task.batch, task.rows.clone(), first..first + depth),
                    panels,
                    &mut window.tables,
                );
                window.depth += depth;
                for partner in partners {
                    if is_wanted(window, partner) {
                        window.add(Pair { starts: [start, partner.start as usize], depth }, partner.strip as usize);
                    }
                }
            }
        }
        self.flush::<T, ROWS, COLUMNS>(shared, task, window);
    }

    /// Multiplies a window's pairs, strip by strip, and empties it.
    fn flush<T: Scalar, const ROWS: usize, const COLUMNS: usize>(
        &self,
        shared: &Shared<T, COLUMNS>,
        task: &mut Task<T>,
        window: &mut Window<T>,
    ) {
        for (number, &strip) in window.reached.iter().enumerate() {
            let pairs_of = |strip: usize| {
                let last = window.pairs.get(window.lasts[strip]);
                std::iter::successors(last, |(_, earlier)| window.pairs.get(*earlier)).map(|(pair, _)| *pair)
            };
            for Pair { starts, depth } in window.reached.get(number + 1).into_iter().flat_map(|&next| pairs_of(next)) {
                (0..depth.min(PREFETCHED_TERMS)).for_each(|term| prefetch(shared.panels, starts[1] + term));
            }
            window.of_one_strip.clear();
            pairs_of(strip).for_each(|pair| window.of_one_strip.push(pair));
            let (tile, (line, columns)) = (window.tiles[strip], &shared.strips[strip]);
            let target = Target {
                sums: &mut task.sums[tile][columns.start..],
                errors: task.errors.get_mut(tile).map(|errors| &mut errors[columns.start..]),
                rows: task.rows.len(),
                columns: columns.len(),
                stride: self.pairing.columns[*line as usize].len,
            };
            panels::multiply(&window.of_one_strip, (window.panels.as_chunks::<ROWS>().0, shared.panels), target);
        }
        window.reached.drain(..).for_each(|strip| window.lasts[strip] = NONE);
        window.pairs.clear();
        window.depth = 0;
    }
}

impl<'a, T, const COLUMNS: usize> Shared<'a, T, COLUMNS> {
    /// The blocks are in the order of their keys.
    fn new(blocks: &[Right], strips: Vec<(u32, Range<usize>)>, panels: &'a [[T; COLUMNS]]) -> Result<Self> {
        let (mut groups, mut end) = (Vec::new(), 0);
        let _claim = memory::reserve(&mut groups, blocks.len())?;
        for alike in blocks.chunk_by(|a, b| a.key == b.key) {
            groups.push((alike[0].key, end..end + alike.len(), alike[0].depth));
            end += alike.len();
        }
        let partner =
            |block: &Right| Partner { start: block.start as u32, strip: block.strip as u32, norm: block.entry.norm };
        Ok(Self { groups, partners: memory::collected(blocks.iter().map(partner))?, strips, panels })
    }
}

impl<T: Scalar> Window<T> {
    fn new() -> Self {
        let (lasts, tiles, reached) = Default::default();
        let (pairs, of_one_strip, tables) = Default::default();
        Self { panels: Vec::new(), depth: 0, pairs, lasts, tiles, reached, of_one_strip, tables }
    }

    /// Prepares for a task that the shared blocks contribute to. Its sums are zeroed only now, to be in the cache.
    fn start(&mut self, strips: &[(u32, Range<usize>)], task: &mut Task<T>) {
        if !std::mem::replace(&mut task.is_zeroed, true) {
            task.sums.iter_mut().for_each(|sums| sums.fill(T::ZERO));
        }
        // Both lists ascend, but the strips start again for each point of the batch.
        let (mut next, mut previous) = (0, 0);
        let tile = |&(line, _): &(u32, _)| {
            next = if line < std::mem::replace(&mut previous, line) { 0 } else { next };
            next += task.places[next..].iter().take_while(|place| place[1] < line).count();
            if task.places.get(next).is_some_and(|place| place[1] == line) { next } else { NONE }
        };
        self.tiles.clear();
        self.tiles.extend(strips.iter().map(tile));
        self.lasts.resize(strips.len(), NONE);
    }

    fn add(&mut self, pair: Pair, strip: usize) {
        let earlier = std::mem::replace(&mut self.lasts[strip], self.pairs.len());
        self.pairs.push((pair, earlier));
        if earlier == NONE {
            self.reached.push(strip);
        }
    }
}
