//! Computes a chain, one band of rows after another. Each step has a buffer for its values in the current band.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;

use super::{COLUMN, Chain, HEAD, Link, ROW};
use crate::kernel::features::{Band, Features, Real, scale_by_dots, weighted_sums};
use crate::kernel::listed::Pattern;
use crate::kernel::sweep::{BATCH, Formula, Reduction, Registers, Step, Sweep, fold_rows, with_width};
use crate::storage::element::Values;
use crate::storage::forms::csr::{self, Csr};
use crate::storage::{memory, simd};
use crate::workers;

/// The values of a step in one band, unless its rows are long. The buffers of a few steps fit the second-level cache.
const BAND_VALUES: usize = 8192;
/// The arrays as long as a band's values that a thread has beside those of the steps.
const SPARE_BUFFERS: usize = 5;

/// An input, packed: for each entry, row or column its heads, and for each of those its features.
pub(super) struct Source {
    pub values: Arc<Values>,
    pub offset: usize,
    pub features: usize,
    /// Whether it is known to have no zeros.
    pub is_full: bool,
}

pub(super) struct Run<'a> {
    pub chain: &'a Chain,
    pub pattern: &'a Pattern,
    pub csr: &'a Csr,
    pub sources: &'a [Source],
    pub heads: usize,
}

impl Run<'_> {
    fn width(&self, value: usize) -> usize {
        if self.chain.has(value, HEAD) { self.heads } else { 1 }
    }

    pub fn features(&self, value: usize) -> usize {
        match value.checked_sub(self.sources.len()).map(|link| &self.chain.links[link]) {
            None => self.sources[value].features,
            Some(&Link::Sums([_, input])) => self.sources[input].features,
            Some(_) => 1,
        }
    }

    /// The values of a step in some rows.
    pub fn len(&self, value: usize, rows: Range<usize>) -> usize {
        let places = if self.chain.is_at_entries(value) { Band::of(self.csr, rows).entries() } else { rows };
        places.len() * self.width(value) * self.features(value)
    }

    /// They are counted as the steps would count them alone.
    pub fn multiply_adds(&self) -> u64 {
        let each_entry = |(value, link): (usize, &Link)| match *link {
            Link::Dots([_, input, _]) => 2 * self.width(value) * self.features(input),
            Link::Sums(_) => self.width(value) * self.features(value),
            _ => 0,
        };
        (self.sources.len()..).zip(&self.chain.links).map(each_entry).sum::<usize>() as u64 * self.csr.len() as u64
    }

    pub fn results<T: Real>(&self) -> Result<Vec<Values>> {
        let (wanted, bands) = (&self.chain.results, self.csr.bands(BAND_VALUES / self.heads, BAND_VALUES / self.heads));
        let places = |rows: &Range<usize>| Band::of(self.csr, rows.clone()).entries().len().max(rows.len());
        let buffer = bands.iter().map(places).max().unwrap_or(0) * self.heads;
        let threads = bands.len().min(rayon::current_num_threads());
        let _claim = memory::claim_array::<T>(threads * buffer * (self.chain.links.len() + SPARE_BUFFERS))?;

        let whole = |&value: &usize| memory::zeroed::<T>(self.len(value, 0..self.csr.height()));
        let mut results = wanted.iter().map(whole).collect::<Result<Vec<_>>>()?;
        let mut parts = Vec::from_iter(bands.iter().map(|_| Vec::new()));
        for (&value, result) in wanted.iter().zip(&mut results) {
            let own = memory::split(result, bands.iter().map(|rows| self.len(value, rows.clone())));
            parts.iter_mut().zip(own).for_each(|(parts, part)| parts.push(part));
        }
        let work = |worker: &mut Worker<T>, (rows, parts)| worker.compute(rows, parts);
        bands.into_par_iter().zip(parts).for_each_init(|| Worker::new(self), work);
        Ok(results.into_iter().map(T::wrap).collect())
    }
}

/// One thread's buffers.
struct Worker<'a, T> {
    values: BandValues<'a, T>,
    /// For each step that has a formula.
    registers: Vec<Option<Registers<'a, T>>>,
    scratch: [Vec<T>; 3],
}

/// The inputs and the steps so far, in the current band.
struct BandValues<'a, T> {
    run: &'a Run<'a>,
    rows: Range<usize>,
    band: Band<'a>,
    /// The row of each entry, counted from the band's first.
    row_of: Vec<u32>,
    steps: Vec<Vec<T>>,
}

impl<'a, T: Real> Worker<'a, T> {
    fn new(run: &'a Run<'a>) -> Self {
        let registers = |link: &'a Link| match link {
            Link::Map(formula, _) | Link::Fold(Sweep { formula, .. }, _) => {
                Some(Registers::new(formula, BATCH.max(run.heads)))
            }
            _ => None,
        };
        let (band, steps) = (Band::of(run.csr, 0..0), vec![Vec::new(); run.chain.links.len()]);
        Self {
            values: BandValues { run, rows: 0..0, band, row_of: Vec::new(), steps },
            registers: run.chain.links.iter().map(registers).collect(),
            scratch: Default::default(),
        }
    }

    /// `parts` are those of the results in these rows, and zero so far.
    fn compute(&mut self, rows: Range<usize>, parts: Vec<&mut [T]>) {
        workers::poll();
        let (run, mut parts) = (self.values.run, parts.into_iter());
        self.values.enter(rows.clone());
        for (step, link) in run.chain.links.iter().enumerate() {
            let value = run.sources.len() + step;
            let part = run.chain.results.contains(&value).then(|| parts.next()).flatten();
            let (values, width) = (&mut self.values, run.width(value));
            if let Link::Sums([weights, input]) = *link {
                let weights = values.at_entries(weights, width, &mut self.scratch[0]);
                weighted_sums(values.band, weights, values.features(input, width), part.expect("sums are results"));
                continue;
            }
            let mut buffer = std::mem::take(&mut values.steps[step]);
            let out = front(&mut buffer, run.len(value, rows.clone()));
            match (link, &mut self.registers[step]) {
                (Link::Map(_, operands), Some(registers)) => {
                    values.evaluate(registers, operands, run.chain.is_at_entries(value), width, out);
                }
                (Link::Fold(sweep, operands), Some(registers)) => {
                    values.fold(sweep, operands, registers, &mut self.scratch, out);
                }
                (&Link::Dots([factor, of_rows, of_columns]), _) => {
                    values.load(factor, true, 0, width, out);
                    let features = [of_rows, of_columns].map(|input| values.features(input, width));
                    scale_by_dots(values.band, features, out, &mut self.scratch[0]);
                }
                _ => unreachable!("a step with a formula has registers"),
            }
            part.into_iter().for_each(|part| part.copy_from_slice(out));
            values.steps[step] = buffer;
        }
    }
}

/// The first elements of a buffer, which grows if need be. They hold anything.
fn front<T: Real>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    buffer.resize(buffer.len().max(len), T::ZERO);
    &mut buffer[..len]
}

impl<T: Real> BandValues<'_, T> {
    fn enter(&mut self, rows: Range<usize>) {
        let Run { pattern, csr, .. } = *self.run;
        (self.band, self.rows) = (Band::of(csr, rows.clone()), rows.clone());
        self.row_of.resize(self.band.entries().len(), 0);
        csr::flatten(&pattern.sparsity.modes(&pattern.modes(&[ROW])), self.band.entries().start, &mut self.row_of);
        self.row_of.iter_mut().for_each(|row| *row -= rows.start as u32);
    }

    /// A value from the band's first entry or row on. One that has neither is whole.
    fn data(&self, value: usize) -> &[T] {
        let Run { chain, sources, .. } = self.run;
        let Some(Source { values, offset, features, .. }) = sources.get(value) else {
            return &self.steps[value - sources.len()];
        };
        let first = match [ROW, COLUMN].map(|label| chain.has(value, label)) {
            [true, true] => self.band.entries().start,
            [true, false] => self.rows.start,
            _ => 0,
        };
        &T::view(values)[offset + first * self.run.width(value) * features..]
    }

    fn features(&self, input: usize, heads: usize) -> Features<'_, T> {
        let (own, len) = (self.run.width(input), self.run.features(input));
        Features { data: self.data(input), stride: own * len, head_stride: if own > 1 { len } else { 0 }, heads, len }
    }

    /// Writes a value at the band's entries, or else at its rows, from the `first` on, for `width` heads.
    fn load(&self, value: usize, at_entries: bool, first: usize, width: usize, to: &mut [T]) {
        let (data, own) = (self.data(value), self.run.width(value));
        match [ROW, COLUMN].map(|label| self.run.chain.has(value, label)) {
            [false, false] => spread(data, std::iter::repeat(0), own, width, to),
            [true, column] if column == at_entries && own == width => {
                to.copy_from_slice(&data[first * own..][..to.len()])
            }
            [true, column] if column == at_entries => spread(data, first.., own, width, to),
            [row, _] => {
                let places = if row { &self.row_of[first..] } else { &self.band.columns[self.band.entries()][first..] };
                match width {
                    1 => simd::gather_or_zero(data, places, to),
                    _ => spread(data, places.iter().map(|&place| place as usize), own, width, to),
                }
            }
        }
    }

    /// A value at all entries of the band. It is written to `scratch` unless it lies so already.
    fn at_entries<'a>(&'a self, value: usize, width: usize, scratch: &'a mut Vec<T>) -> &'a [T] {
        let len = self.row_of.len() * width;
        if self.run.chain.is_at_entries(value) && self.run.width(value) == width {
            return &self.data(value)[..len];
        }
        self.load(value, true, 0, width, front(scratch, len));
        &scratch[..len]
    }

    fn evaluate(
        &self,
        registers: &mut Registers<T>,
        operands: &[usize],
        at_entries: bool,
        width: usize,
        out: &mut [T],
    ) {
        let step = (BATCH / width).max(1);
        for (first, out) in (0..).step_by(step).zip(out.chunks_mut(step * width)) {
            let load = &mut |operand: usize, to: &mut [T]| self.load(operands[operand], at_entries, first, width, to);
            out.copy_from_slice(registers.evaluate(out.len(), load));
        }
    }

    fn fold(
        &self,
        sweep: &Sweep,
        operands: &[usize],
        registers: &mut Registers<T>,
        scratch: &mut [Vec<T>; 3],
        out: &mut [T],
    ) {
        let Sweep { formula: Formula { steps }, reduction, conditions, otherwise, .. } = sweep;
        let (width, [terms, taken, spare]) = (out.len() / self.rows.len(), scratch);
        let may_fail = |&&value: &&usize| self.run.sources.get(value).is_none_or(|source| !source.is_full);
        let mut filters = operands[operands.len() - conditions..].iter().filter(may_fail).peekable();
        if let (Some(&Step::Operand(only)), None) = (steps.last(), filters.peek()) {
            let terms = self.at_entries(operands[only], width, terms);
            return fold_rows(*reduction, self.band.starts, terms, otherwise.to(), out);
        }
        let terms = front(terms, self.row_of.len() * width);
        self.evaluate(registers, operands, true, width, terms);
        if filters.peek().is_none() {
            return fold_rows(*reduction, self.band.starts, terms, otherwise.to(), out);
        }
        let (taken, identity) = (front(taken, terms.len()), reduction.identity::<T>());
        taken.fill(T::ONE);
        for &filter in filters {
            for ((term, taken), test) in terms.iter_mut().zip(&mut *taken).zip(self.at_entries(filter, width, spare)) {
                (*term, *taken) = if test.is_zero() { (identity, T::ZERO) } else { (*term, *taken) };
            }
        }
        let counts = front(spare, out.len());
        fold_rows(*reduction, self.band.starts, terms, identity, out);
        fold_rows(Reduction::Sum, self.band.starts, taken, T::ZERO, counts);
        out.iter_mut().zip(counts).filter(|(_, count)| count.is_zero()).for_each(|(out, _)| *out = otherwise.to());
    }
}

/// Writes `width` lanes for each place: the `own` elements there, or its one element in every lane.
fn spread<T: Real>(data: &[T], places: impl Iterator<Item = usize> + Clone, own: usize, width: usize, to: &mut [T]) {
    simd::vectorised(
        #[inline(always)]
        || {
            with_width(
                width,
                #[inline(always)]
                |width| {
                    let pairs = to.chunks_exact_mut(width).zip(places.clone());
                    if own == 1 {
                        for (to, place) in pairs {
                            to.fill(data[place]);
                        }
                    } else {
                        for (to, place) in pairs {
                            to.copy_from_slice(&data[place * width..(place + 1) * width]);
                        }
                    }
                },
            );
        },
    );
}
