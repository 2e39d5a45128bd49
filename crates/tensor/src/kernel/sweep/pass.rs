//! The pass of a sweep over its points: evaluates the formula batch by batch, and stores or reduces the values.
//!
//! Entries are never sorted for it. If they lie in the order of the result, tasks of whole rows run in parallel, and
//! otherwise one task scatters them all.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;

use super::Sweep;
use super::access::{Access, BATCH, Batch, Blocks, Loops, Nest, packed, points};
use super::formula::Registers;
use super::reduction::{Reduction, Totals};
use crate::Tensor;
use crate::kernel::Label;
use crate::kernel::listed::Pattern;
use crate::kernel::operand::Operand;
use crate::storage::element::{Scalar, Values};
use crate::storage::forms::coordinates::entry_bytes;
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::memory::{self, CHUNK, pool};
use crate::workers;

/// A reduction's result is dense if it has no more than this many rows for each entry.
const MOST_ROWS_PER_ENTRY: f64 = 2.0;

type Visit<'a, T> = &'a mut dyn FnMut(&Batch, &[T], &[T]);

/// An operand, ready to be read.
pub(super) struct Source {
    pub values: Arc<Values>,
    pub offset: usize,
    pub access: Access,
}

pub(super) struct Pass<'a> {
    pub sweep: &'a Sweep,
    pub nest: &'a Nest<'a>,
    pub sources: Vec<Source>,
    /// A point takes part only where none of these is zero.
    pub filters: Vec<Source>,
    pub out: &'a [Label],
    /// The points that belong to each element of the result, if those outside the domain take part as zeros.
    pub points_with_zeros: Option<f64>,
}

/// The form of a result, and where each point goes in it.
struct Target {
    /// `None` if the result is dense.
    pattern: Option<Pattern>,
    /// The dense labels.
    block: Loops,
    access: Access,
    /// Whether several points may go to one element, or none.
    reduces: bool,
}

impl Pass<'_> {
    pub fn run<T: Scalar>(&self, limit: Option<u64>) -> Result<Operand> {
        let target = self.target()?;
        let (labels, shape): (Vec<Label>, Vec<u64>) = target.block.iter().copied().unzip();
        let (what, len, bytes) = match &target.pattern {
            None => ("a dense tensor", volume(&shape), size_of::<T>()),
            Some(_) if shape.is_empty() => ("a sparse result", 1.0, size_of::<T>()),
            Some(own) => {
                ("a sparse result", volume(&shape), entry_bytes(&[&own.sparsity.shape[..], &shape].concat(), T::DTYPE))
            }
        };
        let len = len * target.pattern.as_ref().map_or(1, Pattern::len) as f64;
        memory::ensure_room(what, len * bytes as f64, limit)?;

        let mut cuts = self.cuts(&target)?;
        let start = |&row: &usize| target.access.row_offsets(self.nest, row..row + 1, &mut [0])[0] as usize;
        let starts = Vec::from_iter([0].into_iter().chain(cuts[1..].iter().map(start)).chain([len as usize]));
        let lengths = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
        cuts.push(self.nest.rows());
        let longest = lengths.iter().max().filter(|_| target.reduces).unwrap_or(&0);
        let _claim = memory::claim_array::<(T, u64)>(longest * lengths.len().min(rayon::current_num_threads()))?;
        let values = memory::filled_in_parts(pool::spare(len as usize), &lengths, &|task, out: &mut [T]| {
            let rows = cuts[task]..cuts[task + 1];
            if target.reduces { self.reduce(rows, &target, starts[task], out) } else { self.store(rows, out) }
        })?;
        match &target.pattern {
            Some(pattern) => pattern.with_values(&target.block, T::wrap(values)),
            None => Ok(Operand { tensor: Tensor::packed(shape, &row_major(labels.len()), T::wrap(values)), labels }),
        }
    }

    fn is_kept(&self, label: Label) -> bool {
        self.out.contains(&label)
    }

    fn target(&self) -> Result<Target> {
        let Nest { pattern, outer, inner } = self.nest;
        let block: Loops = outer.iter().chain(inner).copied().filter(|&(label, _)| self.is_kept(label)).collect();
        let target = |pattern: Option<Pattern>, blocks: Blocks, block: Loops, reduces: bool| Target {
            pattern,
            access: Access::new(self.nest, blocks, &packed(&block)),
            block,
            reduces,
        };
        let (len, reduces) = (points(&block), block.len() < outer.len() + inner.len());
        let Some(pattern) = pattern else { return Ok(target(None, Blocks::None, block, reduces)) };
        let labels = pattern.labels_where(|label| self.is_kept(label));
        let modes = pattern.modes(&labels);
        let rows: Loops = modes.iter().map(|&mode| (pattern.labels[mode], pattern.sparsity.shape[mode])).collect();
        let row_count: f64 = rows.iter().map(|&(_, extent)| extent as f64).product();
        let keeps_all = labels.len() == pattern.labels.len();
        if !self.sweep.otherwise.is_zero() || !keeps_all && row_count <= MOST_ROWS_PER_ENTRY * pattern.len() as f64 {
            memory::ensure_free("a dense tensor", row_count * (len * self.sweep.dtype.size()) as f64)?;
            Ok(target(None, Blocks::None, [rows, block].concat(), true))
        } else if keeps_all {
            Ok(target(Some((*pattern).clone()), Blocks::InOrder(len), block, reduces))
        } else {
            let runs = pattern.sparsity.runs(&modes)?;
            let blocks = Blocks::At(len, Arc::new(runs.groups.numbers()?));
            Ok(target(Some(Pattern { sparsity: runs.heads.clone(), labels }), blocks, block, true))
        }
    }

    /// The first row of each task. No two tasks share an element of the result.
    fn cuts(&self, target: &Target) -> Result<Vec<usize>> {
        let Nest { pattern, outer, inner } = self.nest;
        let (rows, each) = (self.nest.rows(), points(outer));
        let mut cuts = Vec::from_iter((0..rows.max(1)).step_by((CHUNK / points(inner)).max(1)));
        match pattern {
            _ if !target.reduces || cuts.len() == 1 => {}
            None => {
                let reduced = points(&outer[outer.partition_point(|&(label, _)| self.is_kept(label))..]);
                cuts.iter_mut().for_each(|row| *row -= *row % reduced);
            }
            Some(_) if matches!((&target.pattern, pattern), (Some(own), Some(all)) if own.labels == all.labels) => {
                cuts.iter_mut().for_each(|row| *row -= *row % each);
            }
            Some(pattern) => {
                let modes = pattern.modes(&pattern.labels_where(|label| self.is_kept(label)));
                if modes.is_empty() || !pattern.sparsity.is_sorted_by(&modes)? {
                    return Ok(vec![0]);
                }
                let starts = &pattern.sparsity.runs(&modes)?.groups.starts;
                let run_of = |entry: usize| starts.partition_point(|&start| start as usize <= entry) - 1;
                cuts.iter_mut().for_each(|row| *row = starts[run_of(*row / each)] as usize * each);
            }
        }
        cuts.dedup();
        Ok(cuts)
    }

    /// Calls `visit` with each batch of some rows, the formula's values there, and whether each point takes part. Those
    /// that do not have the value `left_out`.
    fn evaluate<T: Scalar>(&self, rows: Range<usize>, left_out: T, visit: Visit<T>) {
        let most = BATCH.min(rows.len() * points(&self.nest.inner));
        let (mut registers, mut offsets) = (Registers::new(&self.sweep.formula, most), vec![0; most]);
        let (mut taken, mut filter) = (Vec::new(), Vec::new());
        for batch in self.nest.batches(rows) {
            workers::poll();
            let len = batch.rows.len() * batch.lanes.len();
            let mut load = |Source { values, offset, access }: &Source, to: &mut [T]| {
                access.load(self.nest, &T::view(values)[*offset..], &batch, &mut offsets, to);
            };
            let values = registers.evaluate(len, &mut |operand, to| load(&self.sources[operand], to));
            taken.clear();
            for source in &self.filters {
                taken.resize(len, T::ONE);
                filter.resize(len, T::ZERO);
                load(source, &mut filter);
                for ((value, taken), test) in values.iter_mut().zip(&mut taken).zip(&filter) {
                    (*value, *taken) = if test.is_zero() { (left_out, T::ZERO) } else { (*value, *taken) };
                }
            }
            visit(&batch, values, &taken);
        }
    }

    /// Each point is an element of the result, in the same order.
    fn store<T: Scalar>(&self, rows: Range<usize>, mut out: &mut [T]) {
        self.evaluate(rows, self.sweep.otherwise.to(), &mut |_, values, _| {
            out.split_off_mut(..values.len()).unwrap_or_default().copy_from_slice(values);
        });
    }

    /// `out` is the part of the result from `start` on.
    fn reduce<T: Scalar>(&self, rows: Range<usize>, target: &Target, start: usize, out: &mut [T]) {
        let (Sweep { reduction, otherwise, .. }, inner) = (self.sweep, &self.nest.inner);
        let keeps_lanes = inner.first().is_some_and(|&(label, _)| self.is_kept(label));
        let is_counted = *reduction != Reduction::Sum || !otherwise.is_zero();
        let is_filtered = is_counted && !self.filters.is_empty();
        // Without filters all lanes of a row take part, so only the first is counted.
        let mut counts = vec![0u64; if is_counted && !is_filtered { out.len() } else { 0 }];
        let mut any_taken = vec![T::ZERO; if is_filtered { out.len() } else { 0 }];
        let (mut totals, mut taking) = (Totals::new(*reduction, out), Totals::new(Reduction::Sum, &mut any_taken));
        let mut places = vec![0; BATCH.min(rows.len())];
        self.evaluate(rows, reduction.identity(), &mut |batch, values, taken| {
            target.access.row_offsets(self.nest, batch.rows.clone(), &mut places);
            let (first_lane, width) = if keeps_lanes { (batch.lanes.start, batch.lanes.len()) } else { (0, 1) };
            let places = &mut places[..batch.rows.len()];
            places.iter_mut().for_each(|place| *place = *place + first_lane as u64 - start as u64);
            totals.add(places, values, width);
            if is_filtered {
                taking.add(places, taken, width);
            } else if is_counted && first_lane == 0 {
                let each = (batch.lanes.len() / width) as u64;
                places.iter().for_each(|&place| counts[place as usize] += each);
            }
        });
        let (otherwise, values) = (otherwise.to::<T>(), totals.values);
        for (value, _) in values.iter_mut().zip(&*taking.values).filter(|(_, taken)| taken.is_zero()) {
            *value = otherwise;
        }
        let width = if keeps_lanes { points(inner) } else { 1 };
        for (values, &count) in values.chunks_mut(width).zip(counts.iter().step_by(width)) {
            if count == 0 {
                values.fill(otherwise);
            } else if self.points_with_zeros.is_some_and(|all| (count as f64) < all) {
                values.iter_mut().for_each(|value| *value = reduction.combine(*value, T::ZERO));
            }
        }
    }
}
