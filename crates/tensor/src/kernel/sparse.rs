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
use super::listed::{Listed, Matrix};
use super::numbering::{self, Decoder, Numbering};
use super::operand::{Operand, Roles, result_of};
use super::output::{Arrays, Piece};
use super::rows::{Product, Rows};
use super::semiring::minmax::Extremes;
use super::semiring::{Semiring, Term, frontier, masked};
use super::sweep::Reduction;
use super::tiles::{PANEL_ROWS, TILE_ROWS, Tiles};
use super::{Context, Function, Label, Labelled, Method, carry, repeated};
use crate::Tensor;
use crate::progress::Progress;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::kept::may_keep;
use crate::storage::memory;
use crate::storage::memory::budget::{self, CallLimit, WORKSPACE_DIVISOR};
use crate::storage::ordering::keys;

/// A task ends once it may have this many entries, so that its buffer stays in the cache.
const TASK_ENTRIES: usize = 1 << 14;
/// A task also ends at this many multiply-adds, so that threads finish at about the same time.
const TASK_WORK: usize = 1 << 22;
/// A vector times a matrix is summed in a hash table if the result has this many columns for each term.
const COLUMNS_PER_HASHED_TERM: usize = 8;
/// The rows that are computed to estimate the size of a result.
const SAMPLED_ROWS: usize = 256;
/// The bytes of finished tasks that may wait for an earlier one, for each thread, where memory is plentiful.
const WAITING_BYTES_PER_THREAD: usize = 16 << 20;
/// The bytes that a thread takes for tiles and panels, however narrow the product is.
const THREAD_BYTES: usize = 1 << 20;

/// The product of two sparse operands.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    // With a vector on the left, only the rows that it picks are visited.
    let is_vector = |x: &Operand| x.labels.iter().all(|label| !out.contains(label));
    let (a, b) = if is_vector(b) && b.tensor.stored() < a.tensor.stored() { (b, a) } else { (a, b) };
    if let Some(product) = frontier::multiply(cx, a, b, out)? {
        return Ok(product);
    }
    let ([a, b], finite) = prepared(a, b)?;
    run(cx, Semiring::sum_of(Term::Times), [&a, &b], out, finite)
}

/// The operands as a product needs them, and whether they are finite. An entry that is not stored never meets an
/// infinity or NaN, but a stored zero would.
fn prepared(a: &Operand, b: &Operand) -> Result<([Operand; 2], bool)> {
    let finite = a.tensor.is_finite() && b.tensor.is_finite();
    Ok((if finite { [a.clone(), b.clone()] } else { [a.without_zeros()?, b.without_zeros()?] }, finite))
}

impl Context {
    /// The product of matrices `(not M[i,j]) * A[i,k] * B[k,j]`. Each task removes the mask's entries from its rows, so
    /// the product without the mask is never held. `None` unless all three are lists that suit compressed rows.
    #[doc(hidden)]
    pub fn product_outside(&self, operands: [Labelled; 3], out: &[Label]) -> Result<Option<Tensor>> {
        let (_, dtype) = result_of(&operands[1..], out)?;
        let [(mask, of_mask), (_, of_a), (_, of_b)] = operands;
        let are_lists = operands.iter().all(|(tensor, _)| !tensor.is_dense() && !tensor.is_tiled());
        let Some([i, j, _]) = masked::labels_of(of_mask, of_a, of_b, out).filter(|_| are_lists && out.len() == 2)
        else {
            return Ok(None);
        };
        // A conversion could round a small entry of the mask to zero.
        let mask = if mask.dtype() == dtype { mask } else { &self.apply(Function::Nonzero, mask)? };
        let operand = |(tensor, labels): Labelled| Operand::new((&tensor.cast(dtype)?, labels));
        let ([a, b], finite) = prepared(&operand(operands[1])?, &operand(operands[2])?)?;
        let (mask, entries) =
            (Listed::new(&operand((mask, of_mask))?)?, (a.tensor.stored() + b.tensor.stored()) as usize);
        let (left, right) = (Listed::new(&a)?, Listed::new(&b)?);
        if ![&mask, &left, &right].iter().all(|own| own.is_small_matrix(entries)) {
            return Ok(None);
        }
        let (mask, inner) = (mask.matrix(&[i], &[j])?, a.labels_where(|label| label != i));
        let (left, right) = (left.matrix(&[i], &inner)?, right.matrix(&inner, &[j])?);
        let modes = Modes::of_matrices([&left, &right], [a.extents(&[i]), b.extents(&[j])], vec![i, j]);
        let product = with_type!(dtype, T => {
            let product = Product::<T>::new(Rows::of(&left), Rows::of(&right), right.csr.width, self.least, finite)?;
            Job { outside: Some(&mask), ..Job::new(product, self.method)? }.into_operand(self, modes)
        })?;
        product.arranged(out).map(Some)
    }
}

/// A product in a semiring of maxima or minima, whose matrix is `b`. Neither operand may store zeros. The result stores
/// every element that has a term.
pub(super) fn extremes(cx: &Context, semiring: Semiring, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    run(cx, semiring, [a, b], out, true)
}

fn run(cx: &Context, semiring: Semiring, [a, b]: [&Operand; 2], out: &[Label], finite: bool) -> Result<Operand> {
    if let Some(product) = repeated::multiply(cx, semiring, a, b, out)? {
        return Ok(product);
    }
    with_type!(a.tensor.dtype(), T => with_job::<T, _>(cx, a, b, out, finite, |job, result| {
        Job { semiring, ..job }.into_operand(cx, result)
    }))
}

/// The product of finite operands, if it has about `most` entries or fewer, and each row is one running sum.
pub(super) fn multiply_by_rows(
    cx: &Context,
    [a, b]: [&Operand; 2],
    out: &[Label],
    most: usize,
) -> Result<Option<Operand>> {
    with_type!(a.tensor.dtype(), T => with_job::<T, _>(cx, a, b, out, true, |job, result| {
        let tasks = job.tasks();
        let mut panels = tasks.iter().flat_map(|task| bands(task.rows.clone(), PANEL_ROWS));
        let is_plain = job.product.long_columns.listed.is_empty() && !panels.any(|rows| job.may_share_rows(rows));
        let is_small = is_plain && (most_entries(&tasks) <= most || job.estimate(most_entries(&tasks))? <= most as f64);
        is_small.then(|| job.into_operand(cx, result)).transpose()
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

impl Modes<'_> {
    /// For operands whose positions are their numbers. Each side has the extent of one mode, or none.
    fn of_matrices([a, b]: [&Matrix; 2], sides: [Vec<u64>; 2], labels: Vec<Label>) -> Self {
        let rows = Decoder { count: a.csr.height(), tables: vec![None; sides[0].len()] };
        let columns = Decoder { count: b.csr.width, tables: vec![None; sides[1].len()] };
        Self { shape: sides.concat(), labels, rows, columns }
    }
}

/// Turns both operands into matrices, and hands their product to `finish`.
fn with_job<T: Scalar, R>(
    cx: &Context,
    a: &Operand,
    b: &Operand,
    out: &[Label],
    finite: bool,
    finish: impl FnOnce(Job<T>, Modes) -> Result<R>,
) -> Result<R> {
    let roles = Roles::new(a, b, out);
    let row_labels = a.labels_where(|label| out.contains(&label));
    let inner_labels = a.labels_where(|label| b.has(label));
    let sides = [a.extents(&row_labels), b.extents(&roles.right)];
    let labels = [&row_labels[..], &roles.right].concat();

    // Matrices and vectors need no numbering, and keep their compressed rows.
    let entries = (a.tensor.stored() + b.tensor.stored()) as usize;
    if roles.batch.is_empty() && inner_labels.len() == 1 && may_keep(entries * size_of::<u64>()) {
        let (left, right) = (Listed::new(a)?, Listed::new(b)?);
        if left.is_small_matrix(entries) && right.is_small_matrix(entries) {
            let (a, b) = (left.matrix(&row_labels, &inner_labels)?, right.matrix(&inner_labels, &roles.right)?);
            let job = Job::new(Product::new(Rows::of(&a), Rows::of(&b), b.csr.width, cx.least, finite)?, cx.method)?;
            return finish(job, Modes::of_matrices([&a, &b], sides, labels));
        }
    }

    let (left, right) = (a.tensor.coordinates()?, b.tensor.coordinates()?);
    keys::ensure_countable(left.len().max(right.len()))?;
    let in_a = |labels: &[Label]| left.modes(a.tensor.shape(), &a.modes(labels));
    let in_b = |labels: &[Label]| right.modes(b.tensor.shape(), &b.modes(labels));
    let (a_inner, b_inner, depth) =
        numbering::jointly(&in_a(&inner_labels), left.len(), &in_b(&inner_labels), right.len())?;
    let Numbering { numbers, decoder: rows } = Numbering::new(&in_a(&row_labels), left.len())?;
    let a = Rows::new(numbers, rows.count, a_inner, T::view(&left.values))?;
    let Numbering { numbers, decoder: columns } = Numbering::new(&in_b(&roles.right), right.len())?;
    let b = Rows::new(b_inner, depth, numbers, T::view(&right.values))?;
    let job = Job::new(Product::new(a, b, columns.count, cx.least, finite)?, cx.method)?;
    finish(job, Modes { shape: sides.concat(), labels, rows, columns })
}

/// A product of two matrices, ready to run.
struct Job<'a, T: Clone> {
    product: Product<'a, T>,
    method: Method,
    semiring: Semiring,
    /// The result has no entries where this is not zero.
    outside: Option<&'a Matrix>,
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
        // For so few terms, as from the frontier of a search, an array of sums would cost more than they do.
        let is_brief = work.len() == 1 && work[0] as usize * COLUMNS_PER_HASHED_TERM < product.width;
        let method = if is_brief && method == Method::Automatic { Method::HashAccumulator } else { method };
        Ok(Self { product, method, semiring: Semiring::sum_of(Term::Times), outside: None, work })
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
        let (step, mut marks) = ((most_entries / SAMPLED_ROWS).max(1), self.marks());
        let (mut passed, mut estimate) = (step / 2, 0.0);
        for (row, &work) in self.work.iter().enumerate() {
            let most = self.product.width.min(work as usize);
            passed += most;
            if passed >= step {
                accumulators.row(&self.product, row, work as usize, Method::Automatic, &mut piece);
                self.outside.inspect(|mask| piece.remove(mask, &mut marks));
                estimate += (passed - passed % step) as f64 * piece.len() as f64 / most as f64;
                passed %= step;
                piece.rows.clear();
            }
        }
        Ok(estimate)
    }

    fn marks(&self) -> Vec<bool> {
        vec![false; self.outside.map_or(0, |_| self.product.width)]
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

    fn into_operand(self, cx: &Context, Modes { shape, labels, rows, columns }: Modes) -> Result<Operand> {
        let entries = self.run(cx, &shape, &rows, &columns)?;
        Ok(Operand { tensor: Tensor::sparse(shape, entries), labels })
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
            let (mut accumulators, mut extremes) = (Accumulators::new(), Extremes::new());
            let (mut tiles, mut spare, mut marks) = (Tiles::new(&cx.costs.cpu), Some(Piece::new()), self.marks());
            while let Some(mut piece) = spare {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let Some(task) = tasks.get(number) else { break };
                let claim = budget::claim("the workspace of a product", piece.growth(task.most_entries));
                // Without this task the result cannot be finished, so no thread need start another.
                let claim = claim.inspect_err(|_| next.store(tasks.len(), Ordering::Relaxed))?;
                if self.semiring.reduction != Reduction::Sum {
                    for row in task.rows.clone() {
                        extremes.row(self.semiring, &self.product, row, self.work[row] as usize, &mut piece);
                    }
                } else {
                    let of_band = |band| self.band(band, &mut accumulators, &mut tiles, &mut piece) as u64;
                    cx.count(bands(task.rows.clone(), TILE_ROWS).map(of_band).sum());
                }
                self.outside.inspect(|mask| piece.remove(mask, &mut marks));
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

    /// Tiles and panels pay only if rows of `a` share rows of `b`. Finding out costs a few cycles for each entry, so it is
    /// done only where rows have several entries, each with many products.
    fn may_share_rows(&self, rows: Range<usize>) -> bool {
        let entries = self.product.a.span(rows.clone()).len();
        entries >= 4 * rows.len() && self.work[rows].iter().map(|&work| work as usize).sum::<usize>() >= 16 * entries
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
        let worth_trying = |rows: &Range<usize>, wanted: Method| match method {
            Method::Automatic | Method::AsStored => self.may_share_rows(rows.clone()),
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
