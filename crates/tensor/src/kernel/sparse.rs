//! Sparse times sparse: both operands become matrices, and the result is formed row by row (Gustavson's algorithm).

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use goalc_base::Result;
use rayon::prelude::*;

use super::accumulate::Accumulators;
use super::numbering::{self, Legend, Numbering};
use super::operand::{Operand, Roles};
use super::output::{Arrays, Piece};
use super::rows::{Product, Rows};
use super::tiles::{PANEL_ROWS, TILE_ROWS, Tiles, share_enough};
use super::{Context, Label, Method};
use crate::Tensor;
use crate::progress::Progress;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::memory;
use crate::storage::ordering::keys;

/// A task ends once it may have this many entries, so that its buffer stays in the cache, or this much work.
const TASK_ENTRIES: usize = 1 << 14;
const TASK_WORK: usize = 1 << 22;
/// The rows that are computed to estimate the size of a result that may not fit.
const SAMPLED_ROWS: usize = 256;

/// The product of two sparse operands.
pub fn multiply(cx: &Context, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
    // An entry that is not stored never meets an infinity or NaN, but a stored zero would.
    let finite = a.tensor.is_finite() && b.tensor.is_finite();
    let has_zeros = |x: &Operand| x.tensor.nnz() < x.tensor.stored();
    let prepared = |x: &Operand| if !finite && has_zeros(x) { x.without_zeros() } else { Ok(x.clone()) };
    let (a, b) = (&prepared(a)?, &prepared(b)?);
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
    let entries = with_type!(a.tensor.dtype(), T => {
        let Numbering { numbers, legend: rows } = Numbering::new(&in_a(&row_labels), left.len())?;
        let a = Rows::new(numbers, rows.count, a_inner, T::view(&left.values))?;
        let Numbering { numbers, legend: columns } = Numbering::new(&in_b(&roles.right), right.len())?;
        let b = Rows::new(b_inner, depth, numbers, T::view(&right.values))?;
        Job::new(Product::new(a, b, columns.count, cx.least, finite)?, cx.method)?.run(cx, &shape, &rows, &columns)?
    });
    Ok(Operand { tensor: Tensor::sparse(shape, entries), labels: [row_labels, roles.right].concat() })
}

struct Job<'a, T: Clone> {
    product: Product<'a, T>,
    method: Method,
    /// The multiply-adds of each row, which are at most the entries of the second operand.
    work: Vec<u32>,
}

struct Task {
    rows: Range<usize>,
    most_entries: usize,
    work: usize,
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
    fn estimate(&self, most_entries: usize) -> f64 {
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
        estimate
    }

    fn reserve(&self, cx: &Context, shape: &[u64], most_entries: usize, entry_bytes: f64) -> Result<Arrays<T>> {
        let room = memory::room_for(most_entries as f64 * entry_bytes, cx.limit);
        let fitting = (room as f64 / entry_bytes) as usize;
        if most_entries <= fitting
            && let Ok(arrays) = Arrays::reserve(shape, most_entries)
        {
            return Ok(arrays);
        }
        // A result within the sample's error of the limit gets its chance.
        let estimate = self.estimate(most_entries);
        if 0.9 * estimate > fitting as f64 {
            return Err(memory::too_large(&describe(estimate), estimate * entry_bytes, room));
        }
        // Address space may be limited too.
        Arrays::reserve(shape, fitting.min(most_entries))
            .or_else(|_| Arrays::reserve(shape, fitting.min((1.2 * estimate) as usize)))
    }

    fn run(&self, cx: &Context, shape: &[u64], rows: &Legend, columns: &Legend) -> Result<Coordinates> {
        let (tasks, entry_bytes) = (self.tasks(), entry_bytes(shape, T::DTYPE) as f64);
        let most_entries = |tasks: &[Task]| tasks.iter().map(|task| task.most_entries).sum::<usize>();
        let mut arrays = self.reserve(cx, shape, most_entries(&tasks), entry_bytes)?;
        let (capacity, next) = (arrays.capacity(), AtomicUsize::new(0));
        let progress = Progress::new("multiplying", tasks.iter().map(|task| task.work as u64).sum());
        let writer = arrays.writer(rows, columns);
        (0..rayon::current_num_threads().min(tasks.len())).into_par_iter().for_each(|_| {
            let (mut accumulators, mut tiles, mut spare) = (Accumulators::new(), Tiles::new(), Some(Piece::new()));
            while let Some(mut piece) = spare {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let Some(task) = tasks.get(number) else { break };
                let of_band = |band| self.band(band, &mut accumulators, &mut tiles, &mut piece) as u64;
                cx.count(bands(task.rows.clone(), TILE_ROWS).map(of_band).sum());
                spare = writer.submit(number, piece);
                progress.advance(task.work as u64);
            }
        });
        let (written, finished) = writer.finish();
        if finished < tasks.len() {
            let share = most_entries(&tasks[..finished]) as f64 / most_entries(&tasks) as f64;
            let estimate = (written as f64 / share).max(capacity as f64 * 1.05 + 1.0);
            return Err(memory::too_large(
                &describe(estimate),
                estimate * entry_bytes,
                (capacity as f64 * entry_bytes) as u64,
            ));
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
        // Looking for shared rows costs a few cycles for each entry, and only repeated sums can repay it.
        let worth_trying = |rows: &Range<usize>, wanted: Method| match method {
            Method::Automatic | Method::AsStored => {
                let entries = product.a.span(rows.clone()).len();
                entries >= 4 * rows.len() && work(rows) >= 16 * entries
            }
            _ => *method == wanted,
        };
        let reach = worth_trying(&rows, Method::Tiles).then(|| tiles.reach(product, rows.clone()));
        let may_share = *method == Method::Tiles || reach.is_none_or(|reach| share_enough(work(&rows), reach));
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
