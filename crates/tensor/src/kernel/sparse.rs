//! Sparse times sparse (SpGEMM). Both operands become matrices, and the result is formed row by row, by Gustavson's
//! algorithm ("Two fast algorithms for sparse matrices", 1978).
//!
//! Rows are cut into tasks by their work. Within a task, each band of rows takes the cheapest of dense tiles, panels
//! and single rows. There is no symbolic pass: `output` collects the tasks' entries in order as they finish.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use goalc_base::{Error, Result};
use rayon::prelude::*;

use super::accumulate::Accumulators;
use super::numbering::{self, Decoder, Numbering};
use super::operand::{Operand, Roles};
use super::output::{Arrays, Piece};
use super::rows::{Product, Rows};
use super::tiles::{PANEL_ROWS, TILE_ROWS, Tiles};
use super::{Context, Label, Method, carry};
use crate::Tensor;
use crate::progress::Progress;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::memory;
use crate::storage::memory::budget::{self, CallLimit, WORKSPACE_DIVISOR};
use crate::storage::ordering::keys;

/// A task ends once it may have this many entries, so that its buffer stays in the cache.
const TASK_ENTRIES: usize = 1 << 14;
/// A task also ends at this many multiply-adds, so that threads finish at about the same time.
const TASK_WORK: usize = 1 << 22;
/// The rows that are computed to estimate the size of a result.
const SAMPLED_ROWS: usize = 256;
/// The bytes of finished tasks that may wait for an earlier one, for each thread, where memory is plentiful.
const WAITING_BYTES_PER_THREAD: usize = 16 << 20;
/// The bytes that a thread takes for tiles and panels, however narrow the product is.
const THREAD_BYTES: usize = 1 << 20;

/// The product of two sparse operands.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    // An entry that is not stored never meets an infinity or NaN, but a stored zero would.
    let finite = a.tensor.is_finite() && b.tensor.is_finite();
    let has_zeros = |x: &Operand| x.tensor.nnz() < x.tensor.stored();
    let prepared = |x: &Operand| if !finite && has_zeros(x) { x.without_zeros() } else { Ok(x.clone()) };
    let (a, b) = (&prepared(a)?, &prepared(b)?);
    with_type!(a.tensor.dtype(), T => with_job::<T, _>(cx, a, b, out, finite, |job, result| {
        let entries = job.run(cx, &result.shape, &result.rows, &result.columns)?;
        Ok(Operand { tensor: Tensor::sparse(result.shape, entries), labels: result.labels })
    }))
}

/// The size of a sparse product.
pub struct ProductSize {
    pub multiply_adds: f64,
    pub entries: f64,
}

/// The exact work of the product of two sparse operands, and its entries as estimated from a sample of its rows.
pub fn sample(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<ProductSize> {
    with_type!(a.tensor.dtype(), T => with_job::<T, _>(cx, a, b, out, true, |job, _| {
        let tasks = job.tasks();
        let multiply_adds = tasks.iter().map(|task| task.work as f64).sum();
        Ok(ProductSize { multiply_adds, entries: job.estimate(most_entries(&tasks))? })
    }))
}

/// What turns the rows and columns of a product of matrices back into a tensor.
struct Modes<'a> {
    shape: Vec<u64>,
    labels: Vec<Label>,
    rows: Decoder<'a>,
    columns: Decoder<'a>,
}

/// Turns both operands into matrices, and hands their product to `finish`.
fn with_job<T: Scalar, R>(
    cx: &Context,
    a: &Operand,
    b: &Operand,
    out: &[Label],
    finite: bool,
    finish: impl FnOnce(&Job<T>, Modes) -> Result<R>,
) -> Result<R> {
    let roles = Roles::new(a, b, out);
    let row_labels = a.labels_where(|label| out.contains(&label));
    let inner_labels = a.labels_where(|label| b.has(label));
    let (left, right) = (a.tensor.coordinates()?, b.tensor.coordinates()?);
    keys::ensure_countable(left.len().max(right.len()))?;
    let in_a = |labels: &[Label]| left.modes(a.tensor.shape(), &a.modes(labels));
    let in_b = |labels: &[Label]| right.modes(b.tensor.shape(), &b.modes(labels));
    let (a_inner, b_inner, depth) =
        numbering::jointly(&in_a(&inner_labels), left.len(), &in_b(&inner_labels), right.len())?;
    let shape = [a.extents(&row_labels), b.extents(&roles.right)].concat();
    let Numbering { numbers, decoder: rows } = Numbering::new(&in_a(&row_labels), left.len())?;
    let a = Rows::new(numbers, rows.count, a_inner, T::view(&left.values))?;
    let Numbering { numbers, decoder: columns } = Numbering::new(&in_b(&roles.right), right.len())?;
    let b = Rows::new(b_inner, depth, numbers, T::view(&right.values))?;
    let job = Job::new(Product::new(a, b, columns.count, cx.least, finite)?, cx.method)?;
    finish(&job, Modes { shape, labels: [row_labels, roles.right].concat(), rows, columns })
}

/// A product of two matrices, ready to run.
struct Job<'a, T: Clone> {
    product: Product<'a, T>,
    method: Method,
    /// The multiply-adds of each row, which are at most the entries of the second operand.
    work: Vec<u32>,
}

/// Consecutive rows that one thread computes.
struct Task {
    rows: Range<usize>,
    /// An upper bound on their entries.
    most_entries: usize,
    /// Their multiply-adds.
    work: usize,
}

fn most_entries(tasks: &[Task]) -> usize {
    tasks.iter().map(|task| task.most_entries).sum()
}

impl<'a, T: Scalar> Job<'a, T> {
    fn new(product: Product<'a, T>, method: Method) -> Result<Self> {
        let Product { a, b, .. } = &product;
        // Running totals over the entries leave no branch that depends on the length of a row.
        let totals = memory::filled(a.columns.len(), |first, totals: &mut [u32]| {
            totals.iter_mut().zip(&a.columns[first..]).fold(0u32, |total, (slot, &inner)| {
                *slot = total.wrapping_add(b.row_len(inner) as u32);
                *slot
            });
        })?;
        let mut chunk_starts = vec![0u32];
        for chunk in totals.chunks(memory::CHUNK) {
            chunk_starts.push(chunk_starts[chunk_starts.len() - 1].wrapping_add(chunk[chunk.len() - 1]));
        }
        let before = |entry: u32| match (entry as usize).checked_sub(1) {
            Some(last) => chunk_starts[last / memory::CHUNK].wrapping_add(totals[last]),
            None => 0,
        };
        let work = memory::filled(a.count(), |first, work| {
            let spans = a.starts[first..].windows(2);
            work.iter_mut().zip(spans).for_each(|(work, span)| *work = before(span[1]).wrapping_sub(before(span[0])));
        })?;
        Ok(Self { product, method, work })
    }

    /// Cuts the rows into tasks, in a way that depends on the operands alone.
    fn tasks(&self) -> Vec<Task> {
        let step = [TILE_ROWS, PANEL_ROWS].into_iter().find(|step| self.work.len() >= 16 * step).unwrap_or(1);
        let width = self.product.width.min(u32::MAX as usize) as u32;
        let of_chunk = |rows: Range<usize>| {
            let mut tasks: Vec<Task> = Vec::new();
            for (start, band) in rows.clone().step_by(step).zip(self.work[rows].chunks(step)) {
                if tasks.last().is_none_or(|task| task.most_entries >= TASK_ENTRIES || task.work >= TASK_WORK) {
                    tasks.push(Task { rows: start..start, most_entries: 0, work: 0 });
                }
                let last = tasks.len() - 1;
                tasks[last].rows.end += band.len();
                tasks[last].most_entries += band.iter().map(|&work| work.min(width) as usize).sum::<usize>();
                tasks[last].work += band.iter().map(|&work| work as usize).sum::<usize>();
            }
            tasks
        };
        memory::map_chunks(self.work.len(), &of_chunk).into_iter().flatten().collect()
    }

    /// The entries of the result, from rows sampled in proportion to the entries that they may have.
    fn estimate(&self, most_entries: usize) -> Result<f64> {
        let _claim = budget::claim("the workspace of a product", self.accumulator_bytes())?;
        let (mut accumulators, mut piece) = (Accumulators::new(), Piece::new());
        let step = (most_entries / SAMPLED_ROWS).max(1);
        let (mut passed, mut estimate) = (step / 2, 0.0);
        for (row, &work) in self.work.iter().enumerate() {
            let most = self.product.width.min(work as usize);
            passed += most;
            if passed >= step {
                accumulators.row(&self.product, row, work as usize, Method::Automatic, &mut piece);
                estimate += (passed - passed % step) as f64 * piece.len() as f64 / most as f64;
                passed %= step;
                piece.rows.clear();
            }
        }
        Ok(estimate)
    }

    /// The bytes of one thread's arrays that have a place for each column or inner index.
    fn accumulator_bytes(&self) -> usize {
        let Product { b, width, long_columns, .. } = &self.product;
        let carried = if long_columns.listed.is_empty() { 0 } else { carry::levels(b.count()) };
        (1 + carried) * width * size_of::<T>() + (2 * width + b.count()) * size_of::<u32>()
    }

    /// How many threads work, and how many bytes of finished tasks may wait, so that most memory is left for the result.
    fn workspace(&self, tasks: &[Task]) -> (usize, usize) {
        let largest_task = tasks.iter().map(|task| task.most_entries).max().unwrap_or(0);
        let each = THREAD_BYTES + self.accumulator_bytes() + Piece::<T>::new().growth(largest_task);
        let threads = if tasks.len() > 1 { budget::affordable_threads(each).min(tasks.len()) } else { 1 };
        let wanted = (threads * WAITING_BYTES_PER_THREAD) as u64;
        let room = (threads > 1).then(|| budget::room_for(wanted * WORKSPACE_DIVISOR)).flatten();
        (threads, room.map_or(wanted, |room| wanted.min(room / WORKSPACE_DIVISOR)) as usize)
    }

    /// The result's arrays: for the upper bound on its entries if that fits, and otherwise for as many as do. It
    /// refuses a result that a sample shows to be too large.
    fn reserve(&self, cx: &Context, shape: &[u64], most_entries: usize, entry_bytes: f64) -> Result<Arrays<T>> {
        let room = memory::room_for(most_entries as f64 * entry_bytes, cx.limit);
        let fitting = (room as f64 / entry_bytes) as usize;
        if most_entries <= fitting
            && let Ok(arrays) = Arrays::reserve(shape, most_entries)
        {
            return Ok(arrays);
        }
        // The estimate may be a tenth too high, so a result that close to the limit is tried.
        let estimate = self.estimate(most_entries)?;
        if 0.9 * estimate > fitting as f64 {
            return Err(memory::too_large(&describe(estimate), estimate * entry_bytes, room));
        }
        // Address space may be limited too.
        Arrays::reserve(shape, fitting.min(most_entries))
            .or_else(|_| Arrays::reserve(shape, fitting.min((1.2 * estimate) as usize)))
    }

    fn run(&self, cx: &Context, shape: &[u64], rows: &Decoder, columns: &Decoder) -> Result<Coordinates> {
        let (tasks, entry_bytes) = (self.tasks(), entry_bytes(shape, T::DTYPE) as f64);
        let (threads, most_waiting) = self.workspace(&tasks);
        let mut arrays = self.reserve(cx, shape, most_entries(&tasks), entry_bytes)?;
        let progress = Progress::new("multiplying", tasks.iter().map(|task| task.work as u64).sum());
        let (writer, next, limit) =
            (arrays.writer(rows, columns, most_waiting), AtomicUsize::new(0), CallLimit::current());
        let work_until_paused = |_| {
            let _entered = limit.enter();
            let _claim = budget::claim("the workspace of a product", self.accumulator_bytes())?;
            let (mut accumulators, mut tiles, mut spare) =
                (Accumulators::new(), Tiles::new(&cx.costs.cpu), Some(Piece::new()));
            while let Some(mut piece) = spare {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let Some(task) = tasks.get(number) else { break };
                let claim = budget::claim("the workspace of a product", piece.growth(task.most_entries));
                // Without this task the result cannot be finished, so no thread need start another.
                let claim = claim.inspect_err(|_| next.store(tasks.len(), Ordering::Relaxed))?;
                let of_band = |band| self.band(band, &mut accumulators, &mut tiles, &mut piece) as u64;
                cx.count(bands(task.rows.clone(), TILE_ROWS).map(of_band).sum());
                drop(claim);
                spare = writer.submit(number, piece);
                progress.advance(task.work as u64);
            }
            Ok::<_, Error>(())
        };
        while next.load(Ordering::Relaxed) < tasks.len() && writer.resume() {
            (0..threads).into_par_iter().try_for_each(work_until_paused)?;
        }
        let (written, finished) = writer.finish();
        if finished < tasks.len() {
            let share = most_entries(&tasks[..finished]) as f64 / most_entries(&tasks) as f64;
            let fitted = written + tasks[finished].most_entries;
            let estimate = (written as f64 / share).max(fitted as f64);
            let room = written as f64 * entry_bytes;
            return Err(memory::too_large(&describe(estimate), estimate * entry_bytes, room as u64));
        }
        Ok(arrays.finish(written))
    }

    /// Appends up to a tile's rows in the fastest way, and returns the multiply-adds executed.
    fn band(
        &self,
        rows: Range<usize>,
        accumulators: &mut Accumulators<T>,
        tiles: &mut Tiles<T>,
        piece: &mut Piece<T>,
    ) -> usize {
        let Self { product, method, .. } = self;
        let work = |rows: &Range<usize>| self.work[rows.clone()].iter().map(|&work| work as usize).sum::<usize>();
        // Tiles and panels pay only if rows of `a` share rows of `b`. Finding out costs a few cycles for each entry, so
        // it is done only where rows have several entries, each with many products.
        let worth_trying = |rows: &Range<usize>, wanted: Method| match method {
            Method::Automatic | Method::AsStored => {
                let entries = product.a.span(rows.clone()).len();
                entries >= 4 * rows.len() && work(rows) >= 16 * entries
            }
            _ => *method == wanted,
        };
        let reach = worth_trying(&rows, Method::Tiles).then(|| tiles.reach(product, rows.clone()));
        let may_share = *method == Method::Tiles || reach.is_none_or(|reach| tiles.share_enough(work(&rows), reach));
        if let Some(reach) = reach.filter(|_| may_share)
            && let Some(executed) = tiles.tile(product, rows.clone(), [work(&rows), reach], *method, piece)
        {
            return executed;
        }
        let of_panel = |rows: Range<usize>| {
            let panel = (may_share && worth_trying(&rows, Method::Panels))
                .then(|| tiles.panel(product, rows.clone(), work(&rows), *method, piece));
            panel.flatten().unwrap_or_else(|| {
                rows.clone().for_each(|row| accumulators.row(product, row, self.work[row] as usize, *method, piece));
                work(&rows)
            })
        };
        bands(rows, PANEL_ROWS).map(of_panel).sum()
    }
}

fn bands(rows: Range<usize>, height: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(height).map(move |start| start..rows.end.min(start + height))
}

fn describe(entries: f64) -> String {
    format!("a sparse result of {entries:.1e} entries")
}
