//! One sparse operand times any number of dense ones, the factors, in one pass over its entries. This covers sparse
//! times dense (SpMM), MTTKRP, TTM, SDDMM and masking.
//!
//! Entries are grouped by the sparse indices that the result keeps. Each group adds to one fibre of the result: a dense
//! block over the kept labels that only the factors have. For each entry, the factors' own labels are looped over. The
//! innermost of them form the vector, a contiguous run that the loops of `vectors` handle.

use std::ops::Range;

use goalc_base::Result;
use smallvec::SmallVec;

use super::listed::{Listed, Pattern};
use super::operand::{Operand, extent_in, result_of};
use super::semiring::{Semiring, Term, masked, matmat, matvec};
use super::sweep::Constant;
use super::vectors::{self, AHEAD, Factor, MOST_FACTORS, Segment};
use super::{Context, Label, Labelled};
use crate::Tensor;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::storage::memory::{self, pool};
use crate::storage::simd;
use crate::storage::sparsity::Runs;
use crate::storage::summary::are_finite;
use crate::storage::summation::{Compensated, FAN_IN, RUN, add_pairwise, partial_arrays};
use crate::workers;

/// The entries whose offsets into the factors are computed at a time, so that those stay in the first-level cache.
const BATCH: usize = 1024;
/// The most entries from one cut between tasks to the next, before the cuts move to the starts of groups.
const LONGEST_STEP: usize = 2 * BATCH;
/// The multiply-adds that are worth handing to another thread.
const TASK: usize = 1 << 19;

impl Context {
    /// The einsum of a sparse tensor and any number of factors, without intermediates. It takes one multiply-add for
    /// each factor, entry, and point of the labels that only the factors have. Sparse factors are made dense, except
    /// in a masked product of matrices, `M[i,j] * A[i,k] * B[k,j]`.
    pub fn fused(&self, sparse: Labelled, factors: &[Labelled], out: &[Label]) -> Result<Tensor> {
        let all = [&[sparse], factors].concat();
        let (shape, dtype) = result_of(&all, out)?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.on_device(super::cuda::Operation::Product(out), &all) {
            return result;
        }
        if all.iter().any(|(tensor, _)| tensor.stored() == 0) {
            return Ok(Tensor::zeros(&shape, dtype));
        }
        if factors.is_empty() {
            return self.reduce(sparse, out);
        }
        let operand = |(tensor, labels): &Labelled| Operand::new((&tensor.cast(dtype)?, labels));
        let factors = factors.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let sparse = operand(&sparse)?.sparse()?;
        if let [a, b] = &factors[..]
            && !a.tensor.is_dense()
            && !b.tensor.is_dense()
            && let Some(labels @ [i, j, _]) = masked::labels_of(&sparse.labels, &a.labels, &b.labels, out)
        {
            if let Some(product) = masked::multiply(self, [&sparse, a, b], labels)? {
                return self.reduce((&product.tensor, &product.labels), out);
            }
            let unmasked = self.exact().contract((&a.tensor, &a.labels), (&b.tensor, &b.labels), &[i, j])?;
            return self.contract((&sparse.tensor, &sparse.labels), (&unmasked, &[i, j]), out);
        }
        self.prune(&multiply(self, &sparse, &factors, out)?.arranged(out)?)
    }
}

/// Nested loops over some labels, the last innermost.
struct Loops(SmallVec<[(Label, usize); 4]>);

impl Loops {
    fn points(&self) -> usize {
        self.0.iter().map(|&(_, extent)| extent).product()
    }

    /// Where the loops' `point`th point lies in an array with these strides.
    fn offset(&self, mut point: usize, stride: impl Fn(Label) -> usize) -> usize {
        let mut offset = 0;
        for &(label, extent) in self.0.iter().rev() {
            offset += point % extent * stride(label);
            point /= extent;
        }
        offset
    }
}

/// The loops over the labels that only factors have.
struct Nest {
    /// The labels that the result keeps, in the order in which it has them.
    kept: Vec<Label>,
    /// All labels, the outermost first. The last `vector_labels` are one contiguous run in each factor that has any.
    labels: Vec<Label>,
    extents: Vec<u64>,
    vector_labels: usize,
    /// Whether the vector is summed over, as in SDDMM, and not kept, as in SpMM.
    sums_vector: bool,
}

impl Nest {
    /// Labels that have the same role in all operands can form a vector. The set that fills registers best is chosen.
    fn new(sparse: &Operand, factors: &[Operand], out: &[Label]) -> Self {
        let mut by_size: Vec<&Operand> = factors.iter().collect();
        by_size.sort_by(|a, b| b.volume().total_cmp(&a.volume()));
        let mut own: Vec<Label> = Vec::new();
        for factor in &by_size {
            let new = factor.labels_where(|label| !sparse.has(label) && !own.contains(&label));
            own.splice(0..0, new);
        }
        let holders =
            |label: Label| (out.contains(&label), factors.iter().map(|factor| factor.has(label)).collect::<Vec<_>>());
        let alike = |first: Label| -> Vec<Label> {
            own.iter().copied().filter(|&label| holders(label) == holders(first)).collect()
        };
        let extents =
            |labels: &[Label]| -> Vec<u64> { labels.iter().map(|&label| extent_in(&by_size, label)).collect() };
        let lanes = |run: &Vec<Label>| vectors::lanes_per_step(volume(&extents(run)));
        let vector =
            own.iter().map(|&label| alike(label)).max_by(|a, b| lanes(a).total_cmp(&lanes(b))).unwrap_or_default();
        let labels: Vec<Label> = own.iter().filter(|label| !vector.contains(label)).chain(&vector).copied().collect();
        Self {
            kept: labels.iter().copied().filter(|label| out.contains(label)).collect(),
            extents: extents(&labels),
            vector_labels: vector.len(),
            sums_vector: vector.first().is_none_or(|label| !out.contains(label)),
            labels,
        }
    }

    /// The number of labels outside the vector.
    fn outer(&self) -> usize {
        self.labels.len() - self.vector_labels
    }

    /// Those of the first `labels` that the result keeps, or those that it sums over, each with its extent.
    fn loops(&self, labels: usize, are_kept: bool) -> Loops {
        let all = self.labels[..labels].iter().zip(&self.extents).map(|(&label, &extent)| (label, extent as usize));
        Loops(all.filter(|(label, _)| self.kept.contains(label) == are_kept).collect())
    }

    /// The factor, dense and with its vectors contiguous.
    fn arrange(&self, factor: &Operand, limit: Option<u64>) -> Result<Operand> {
        let (vector, extents) = (&self.labels[self.outer()..], &self.extents[self.outer()..]);
        let packed = strides_for(extents, &row_major(extents.len()));
        let in_place = |place: usize| !factor.has(vector[place]) || factor.stride(vector[place]) == packed[place];
        if factor.tensor.is_dense() && (0..vector.len()).all(in_place) {
            return Ok(factor.clone());
        }
        factor.packed(&[&factor.labels_where(|label| !vector.contains(&label)), vector].concat(), limit)
    }
}

/// The product of a sparse operand and dense ones, all without empty modes. Nothing is dropped.
pub fn multiply(cx: &Context, sparse: &Operand, factors: &[Operand], out: &[Label]) -> Result<Operand> {
    if let [vector] = factors
        && let Some(product) =
            matvec::multiply(cx, (Semiring::sum_of(Term::Times), Constant::ZERO), sparse, Some(vector), out)?
    {
        return Ok(product);
    }
    if let [dense] = factors
        && let Some(product) = matmat::multiply(cx, sparse, dense, out)?
    {
        return Ok(product);
    }
    let given = Listed::new(sparse)?;
    if given.block.is_empty() {
        return multiply_listed(cx, (sparse, &given), &given.pattern, factors, out);
    }
    // Blocks of values, such as one for each head of an attention layer, are one more dense factor.
    let is_unused = |label: &Label| factors.iter().chain([sparse]).all(|operand| !operand.has(*label));
    let [numbered, blocks] = given.factorised((0..).find(is_unused).expect("operands have few labels"))?;
    multiply_listed(cx, (&numbered, &Listed::new(&numbered)?), &given.pattern, &[factors, &[blocks]].concat(), out)
}

/// `pattern` has the entries of the sparse operand, and all of its labels that the result may keep.
fn multiply_listed(
    cx: &Context,
    (sparse, listed): (&Operand, &Listed),
    pattern: &Pattern,
    factors: &[Operand],
    out: &[Label],
) -> Result<Operand> {
    let nest = Nest::new(sparse, factors, out);
    let factors = factors.iter().map(|factor| nest.arrange(factor, cx.limit)).collect::<Result<Vec<_>>>()?;
    let row_labels = pattern.labels_where(|label| out.contains(&label));
    let (row_shape, row_modes) = (sparse.extents(&row_labels), listed.pattern.modes(&row_labels));
    let fibre: Vec<u64> =
        nest.kept.iter().map(|&label| extent_in(&factors.iter().collect::<Vec<_>>(), label)).collect();
    let (shape, labels) = ([&row_shape[..], &fibre].concat(), [&row_labels[..], &nest.kept].concat());

    // Where the result keeps all sparse indices, each entry is a group of its own and needs no sorting.
    let (sparsity, keeps_all) = (&listed.pattern.sparsity, row_labels.len() == pattern.labels.len());
    let is_dense = |groups: f64| 4.0 * groups >= volume(&row_shape);
    let runs = (!keeps_all || is_dense(pattern.len() as f64)).then(|| sparsity.runs(&row_modes)).transpose()?;
    let entries = match &runs {
        None => Coordinates { indices: sparsity.indices.clone(), values: listed.values.clone() },
        Some(runs) => Coordinates {
            indices: sparsity.sorted(&row_modes, runs)?,
            values: listed.forms.sorted(&row_modes, runs.groups.order.as_deref(), &listed.values)?,
        },
    };
    let heads = runs.as_ref().map_or(&pattern.sparsity, |runs| &runs.heads);
    let row_strides = is_dense(heads.len as f64).then(|| strides_for(&row_shape, &row_major(row_shape.len())));
    let product = FusedProduct {
        nest: &nest,
        entry_labels: &listed.pattern.labels,
        factors: &factors,
        entries: &entries,
        grouped: runs.as_deref(),
        groups: heads.len,
        row_modes,
        row_strides,
        fibre: &fibre,
        kept_loops: nest.loops(nest.outer(), true),
        summed_loops: nest.loops(nest.outer(), false),
        finite: factors.iter().chain([sparse]).all(|operand| operand.tensor.known_finite()),
    };

    let (dtype, is_whole) = (sparse.tensor.dtype(), product.row_strides.is_some());
    let len = if is_whole { volume(&shape) } else { heads.len as f64 * volume(&fibre) };
    let (what, indexed) = if is_whole { ("a dense tensor", &[][..]) } else { ("a sparse result", &shape[..]) };
    memory::ensure_room(what, len * entry_bytes(indexed, dtype) as f64, cx.limit)?;
    let values = with_type!(dtype, T => T::wrap(product.run(len as usize)?));
    cx.count((entries.len() as f64 * volume(&nest.extents)) as u64 * factors.len() as u64);
    let tensor = match is_whole {
        true => Tensor::packed(shape, &row_major(labels.len()), values),
        false => Tensor::on_sparsity(heads, &fibre, values.into())?,
    };
    Ok(Operand { tensor, labels })
}

/// One product, ready to run.
struct FusedProduct<'a> {
    nest: &'a Nest,
    /// The label of each mode of the entries.
    entry_labels: &'a [Label],
    factors: &'a [Operand],
    entries: &'a Coordinates,
    /// `None` if each entry is a group.
    grouped: Option<&'a Runs>,
    groups: usize,
    /// The sparse operand's modes that the result keeps.
    row_modes: Vec<usize>,
    /// Where the result is dense, its strides in fibres. Otherwise the groups' fibres lie end to end.
    row_strides: Option<Vec<usize>>,
    /// The shape of the dense block that each group adds to.
    fibre: &'a [u64],
    /// The loops outside the vectors.
    kept_loops: Loops,
    summed_loops: Loops,
    /// Whether all operands are known to be finite. Searching them would cost more than searching the result.
    finite: bool,
}

/// Some whole groups of entries, and how they are added into their part of the result.
#[derive(Clone, Copy)]
struct Part {
    /// The fibre of the result at which the part starts.
    first_row: u64,
    /// Whether to add each entry straight into the result, instead of summing each group in registers.
    adds_directly: bool,
    /// Whether a group has more than [`RUN`] entries.
    has_long_groups: bool,
}

impl FusedProduct<'_> {
    /// The first entry of a group.
    fn start(&self, group: usize) -> usize {
        self.grouped.map_or(group, |grouped| grouped.groups.starts[group] as usize)
    }

    /// The group that holds an entry.
    fn group_of(&self, entry: usize) -> usize {
        self.grouped
            .map_or(entry, |grouped| grouped.groups.starts.partition_point(|&start| start as usize <= entry) - 1)
    }

    /// Which fibre of the result each of some groups is.
    fn rows(&self, first: usize, rows: &mut [u64]) {
        rows.fill(0);
        match (&self.row_strides, self.grouped) {
            (Some(strides), Some(grouped)) => {
                grouped
                    .heads
                    .indices
                    .iter()
                    .zip(strides)
                    .for_each(|(heads, &stride)| heads.add_scaled(first, stride as u64, rows));
            }
            _ => (first as u64..).zip(rows).for_each(|(group, row)| *row = group),
        }
    }

    /// The `len` values of the result.
    fn run<T: Scalar>(&self, len: usize) -> Result<Vec<T>> {
        let views = self.factors.iter().map(|factor| factor.tensor.dense()).collect::<Result<Vec<_>>>()?;
        let (data, fibre_len) = (Vec::from_iter(views.iter().map(|view| view.data())), volume(self.fibre) as usize);
        let step = (TASK / volume(&self.nest.extents) as usize).clamp(16, LONGEST_STEP);
        let mut cuts: Vec<usize> = (0..self.entries.len()).step_by(step).map(|entry| self.group_of(entry)).collect();
        cuts.dedup();
        let mut first_rows = vec![0; cuts.len()];
        cuts.iter().zip(first_rows.chunks_mut(1)).skip(1).for_each(|(&group, row)| self.rows(group, row));
        let starts = || first_rows.iter().map(|&row| row as usize * fibre_len);
        let lengths = Vec::from_iter(starts().zip(starts().skip(1).chain([len])).map(|(start, end)| end - start));
        cuts.push(self.groups);
        let longest_task = cuts.windows(2).map(|cut| self.start(cut[1]) - self.start(cut[0])).max().unwrap_or(0);
        let partial_sums = partial_arrays(longest_task, FAN_IN * RUN) * fibre_len
            + partial_arrays(self.summed_loops.points(), FAN_IN) * lengths.iter().max().unwrap_or(&0);
        let _claim = memory::claim_array::<T>(partial_sums * lengths.len().min(rayon::current_num_threads()))?;
        memory::filled_in_parts(pool::spare(len), &lengths, &|task, out| {
            let groups = cuts[task]..cuts[task + 1];
            self.add_groups(groups.clone(), first_rows[task], &data, out);
            if !self.finite {
                self.redo_nonfinite(groups, first_rows[task], &data, out);
            }
        })
    }

    /// Computes one task's part of the result, which starts at the fibre `first_row` and is zero so far.
    fn add_groups<T: Scalar>(&self, mut groups: Range<usize>, first_row: u64, data: &[&[T]], out: &mut [T]) {
        let mut scratch = Scratch::default();
        // Tasks are cut at least this often, so a longer group is the first of its task.
        let entries = self.start(groups.start)..self.start(groups.start + 1);
        if entries.len() > LONGEST_STEP {
            let (mut row, fibre_len) = ([0], volume(self.fibre) as usize);
            self.rows(groups.start, &mut row);
            let fibre = &mut out[(row[0] - first_row) as usize * fibre_len..][..fibre_len];
            let part = Part { first_row: row[0], adds_directly: false, has_long_groups: true };
            add_pairwise(fibre, entries, FAN_IN * RUN, &mut |entries, fibre| {
                self.add_entries(entries, part, data, &mut scratch, fibre);
            });
            groups.start += 1;
        }
        let entries = self.start(groups.start)..self.start(groups.end);
        let longest = self.grouped.map_or(1, |grouped| {
            let starts = &grouped.groups.starts[groups.start..=groups.end];
            starts.iter().zip(&starts[1..]).fold(0, |longest, (start, end)| longest.max(end - start)) as usize
        });
        let has_short_sums = longest * self.summed_loops.points().min(FAN_IN) <= RUN;
        let adds_directly = has_short_sums && self.adds_directly(entries.len(), groups.len());
        self.add_entries(
            entries,
            Part { first_row, adds_directly, has_long_groups: longest > RUN },
            data,
            &mut scratch,
            out,
        );
    }

    fn add_entries<T: Scalar>(
        &self,
        entries: Range<usize>,
        part: Part,
        data: &[&[T]],
        scratch: &mut Scratch<T>,
        out: &mut [T],
    ) {
        add_pairwise(out, 0..self.summed_loops.points(), FAN_IN, &mut |points, out| {
            for start in entries.clone().step_by(BATCH) {
                workers::poll();
                self.batch(start..entries.end.min(start + BATCH), points.clone(), part, data, scratch, out);
            }
        });
    }

    /// Recomputes, term by term, each result that is not finite. The vector loops multiply zeros by infinities, and
    /// take factors out of sums. Any result that this changes comes out infinite or NaN, so the finite ones are right.
    fn redo_nonfinite<T: Scalar>(&self, groups: Range<usize>, first_row: u64, data: &[&[T]], out: &mut [T]) {
        if are_finite(out) {
            return;
        }
        let [kept, summed] = [true, false].map(|are_kept| self.nest.loops(self.nest.labels.len(), are_kept));
        let (mut rows, mut offsets) = (vec![0; groups.len()], Vec::new());
        self.rows(groups.start, &mut rows);
        for (group, row) in groups.zip(rows) {
            let fibre = &mut out[(row - first_row) as usize * kept.points()..][..kept.points()];
            if fibre.iter().all(|value| value.finite()) {
                continue;
            }
            workers::poll();
            let entries = self.start(group)..self.start(group + 1);
            self.offsets(entries.clone(), &mut offsets);
            let values = &T::view(&self.entries.values)[entries];
            for (kept_point, result) in fibre.iter_mut().enumerate().filter(|(_, result)| !result.finite()) {
                let mut total = Compensated::<T>::ZERO;
                'terms: for summed_point in 0..summed.points() {
                    let starts = self.factor_starts([(&kept, kept_point), (&summed, summed_point)]);
                    for (entry, &value) in values.iter().enumerate() {
                        let element = |factor: usize| {
                            data[factor][starts[factor] + offsets[factor * values.len() + entry] as usize]
                        };
                        total.add((0..data.len()).map(element).fold(value, T::annihilating_times));
                        if total.sum.is_all_nan() {
                            break 'terms;
                        }
                    }
                }
                *result = total.sum;
            }
        }
    }

    /// Where each factor starts at a point of each of two nests of loops.
    fn factor_starts(&self, points: [(&Loops, usize); 2]) -> SmallVec<[usize; 4]> {
        let start = |factor: &Operand| {
            points.iter().map(|(loops, point)| loops.offset(*point, |label| factor.stride(label))).sum()
        };
        self.factors.iter().map(start).collect()
    }

    /// Where each of some entries starts in each factor, factor after factor, and then [`AHEAD`] zeros.
    fn offsets(&self, entries: Range<usize>, offsets: &mut Vec<u64>) {
        offsets.clear();
        offsets.resize(self.factors.len() * entries.len() + AHEAD, 0);
        for (factor, offsets) in self.factors.iter().zip(offsets.chunks_mut(entries.len())) {
            let strides: SmallVec<[usize; 8]> = self.entry_labels.iter().map(|&label| factor.stride(label)).collect();
            self.entries.add_offsets(entries.start, &strides, offsets);
        }
    }

    /// Whether to add entry by entry into the result, because the groups are too short to sum in registers.
    fn adds_directly(&self, entries: usize, groups: usize) -> bool {
        let vector = &self.nest.labels[self.nest.outer()..];
        let holders = self.factors.iter().filter(|factor| vector.iter().any(|&label| factor.has(label))).count();
        let len = volume(&self.nest.extents[self.nest.outer()..]) as usize;
        !self.nest.sums_vector
            && self.row_strides.is_some()
            && vectors::has_short_segments(entries, groups, holders, len)
    }

    /// Where the fibre of each entry starts in a dense result, counted from the fibre `first_row`.
    fn places(&self, entries: Range<usize>, first_row: u64, places: &mut Vec<u64>) {
        let fibre_len = volume(self.fibre) as usize;
        places.clear();
        places.resize(entries.len(), 0);
        for (&mode, stride) in self.row_modes.iter().zip(self.row_strides.iter().flatten()) {
            self.entries.indices[mode].add_scaled(entries.start, (stride * fibre_len) as u64, places);
        }
        places.iter_mut().for_each(|place| *place -= first_row * fibre_len as u64);
    }

    /// The part of each group that lies within some entries, cut into runs if it is long.
    fn segments(&self, entries: Range<usize>, part: Part, rows: &mut Vec<u64>, segments: &mut Vec<Segment>) {
        let groups = self.group_of(entries.start)..self.group_of(entries.end - 1) + 1;
        rows.resize(groups.len(), 0);
        self.rows(groups.start, rows);
        let fibre_len = volume(self.fibre) as usize;
        let segment =
            |(row, end): (&u64, usize)| Segment { out: (row - part.first_row) as usize * fibre_len, end, adds: false };
        segments.clear();
        match self.grouped {
            None => segments.extend(rows.iter().zip(1..entries.len() + 1).map(segment)),
            Some(grouped) => {
                let ends = grouped.groups.starts[groups.start + 1..]
                    .iter()
                    .map(|&end| entries.end.min(end as usize) - entries.start);
                segments.extend(rows.iter().zip(ends).map(segment));
            }
        }
        segments[0].adds = self.start(groups.start) < entries.start;
        if part.has_long_groups {
            let (mut runs, mut start) = (Vec::with_capacity(segments.len() + BATCH / RUN), 0);
            for mut segment in segments.drain(..) {
                while segment.end - start > RUN {
                    start += RUN;
                    runs.push(Segment { end: start, ..segment });
                    segment.adds = true;
                }
                runs.push(segment);
                start = segment.end;
            }
            *segments = runs;
        }
    }

    /// Adds some entries' terms at some points of the summed loops.
    fn batch<T: Scalar>(
        &self,
        entries: Range<usize>,
        summed_points: Range<usize>,
        part @ Part { first_row, adds_directly, .. }: Part,
        data: &[&[T]],
        scratch: &mut Scratch<T>,
        out: &mut [T],
    ) {
        let Scratch { rows, segments, offsets, weights } = scratch;
        let nest = self.nest;
        let has_own_results = self.grouped.is_none() && nest.kept.is_empty() && nest.outer() == 0;
        match adds_directly {
            true => self.places(entries.clone(), first_row, rows),
            false if has_own_results => {}
            false => self.segments(entries.clone(), part, rows, segments),
        }
        self.offsets(entries.clone(), offsets);

        // The next batch's indices are prefetched while this one computes.
        let is_needed = |label: &Label| self.factors.iter().any(|factor| factor.has(*label));
        for (indices, _) in self.entries.indices.iter().zip(self.entry_labels).filter(|(_, label)| is_needed(label)) {
            let next = entries.end * indices.width()..(entries.end + BATCH) * indices.width();
            next.step_by(64).for_each(|byte| simd::prefetch(indices.as_bytes(), byte));
        }

        let (outer, vector) = nest.labels.split_at(nest.outer());
        let len = volume(&nest.extents[outer.len()..]) as usize;
        let values = &T::view(&self.entries.values)[entries.clone()];
        let factor = |number: usize, start: usize| {
            Factor::new(&data[number][start..], &offsets[number * entries.len()..], entries.len())
        };
        // Two factors that each give the fibre one mode, as in TTMc, have a loop of their own for the outer product.
        if let (true, &[label], [a, b]) =
            (adds_directly && outer.len() + vector.len() == nest.kept.len(), outer, self.factors)
            && a.has(label) != b.has(label)
            && a.has(label) != a.has(vector[0])
            && b.has(label) != b.has(vector[0])
            && a.stride(label) + b.stride(label) == 1
        {
            let (left, shape) = (usize::from(b.has(label)), [nest.extents[0] as usize, len]);
            return vectors::add_outer(out, rows, values, [factor(left, 0), factor(1 - left, 0)], shape);
        }
        let kept_points = self.kept_loops.points();
        for point in summed_points.start * kept_points..summed_points.end * kept_points {
            let (summed_point, kept_point) = (point / kept_points, point % kept_points);
            if summed_point == summed_points.start + 1 && kept_point == 0 {
                segments.iter_mut().for_each(|segment| segment.adds = true);
            }
            // The result's fibre has the kept loops first, and then the vector if that is kept.
            let out_start = if nest.sums_vector { kept_point } else { kept_point * len };
            let starts = self.factor_starts([(&self.kept_loops, kept_point), (&self.summed_loops, summed_point)]);
            let (products, places);
            let mut vectors: SmallVec<[Factor<T>; 4]> = SmallVec::new();
            // Factors without the vector's labels give one number for each entry, which goes into its weight.
            weights.clear();
            for (number, &start) in starts.iter().enumerate() {
                let factor @ Factor { data, offsets, .. } = factor(number, start);
                match vector.first().is_some_and(|&label| self.factors[number].has(label)) {
                    true => vectors.push(factor),
                    false if weights.is_empty() => {
                        weights.extend(values.iter().zip(offsets).map(|(value, &at)| value.times(data[at as usize])));
                    }
                    false => weights
                        .iter_mut()
                        .zip(offsets)
                        .for_each(|(weight, &at)| *weight = weight.times(data[at as usize])),
                }
            }
            if vectors.len() > MOST_FACTORS {
                products = vectors::multiplied(&vectors[MOST_FACTORS - 1..], entries.len(), len);
                places = Vec::from_iter((0..entries.len() + AHEAD).map(|entry| (entry * len) as u64));
                vectors.truncate(MOST_FACTORS - 1);
                vectors.push(Factor::new(&products, &places, entries.len()));
            }
            let (out, given) = (&mut out[out_start..], if weights.is_empty() { values } else { &*weights });
            if adds_directly {
                vectors::add_each(out, rows, given, &vectors, len);
            } else if has_own_results {
                let terms = &mut out[entries.start - first_row as usize..][..entries.len()];
                terms.copy_from_slice(given);
                vectors::scale_by_dots(terms, &vectors, len);
            } else if nest.sums_vector {
                let mut terms = given.to_vec();
                vectors::scale_by_dots(&mut terms, &vectors, len);
                vectors::sums(out, segments, &terms);
            } else {
                vectors::scaled_sums(out, segments, given, &vectors, len);
            }
        }
    }
}

/// A task's buffers, which serve one batch after another.
struct Scratch<T> {
    rows: Vec<u64>,
    segments: Vec<Segment>,
    offsets: Vec<u64>,
    weights: Vec<T>,
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), segments: Vec::new(), offsets: Vec::new(), weights: Vec::new() }
    }
}
