//! One sparse operand times dense ones, in one pass over its entries: sparse times dense, MTTKRP, SDDMM and sums.

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::launch::{Argument, Grid};

use super::axes::{Axes, Axis, merged};
use super::kernels::{ENTRIES, Kernels, LISTS, entry_count};
use super::lists::Indices;
use super::operand::Operand;
use super::tensor::{Form, GpuTensor};
use crate::Label;
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::storage::summation::RUN;
use crate::storage::tensor::DENSE_FROM;

/// The most dense factors of one launch, as in `entries.cu`.
pub const MOST_FACTORS: usize = 4;
/// A thread takes several entries, which saves atomic additions, only while this many threads remain to fill the GPU.
const ENOUGH_THREADS: usize = 1 << 18;
/// The most entries that one thread takes. More would save little.
const LONGEST_CHUNK: usize = 32;
/// With rows of this many elements, sorting the entries by row costs less than the atomic additions that it saves.
const SORTED_FROM_POINTS: usize = 128;

/// As in `entries.cu`.
#[repr(C)]
#[derive(Default)]
struct Factors {
    count: usize,
    elements: [u64; MOST_FACTORS],
    offsets: [u64; MOST_FACTORS],
}

impl Argument for Factors {}

impl Kernels {
    /// The einsum of a sparse operand and dense factors. The result has the labels of `out`, in an order of its own.
    pub(super) fn fused(&self, sparse: &Operand, factors: &[Operand], out: &[Label]) -> Result<Operand> {
        let sparse = &sparse.with(self.sparsified(&sparse.tensor)?);
        let mut factors = factors.iter().map(|factor| self.arranged_for(sparse, factor)).collect::<Result<Vec<_>>>()?;
        factors.sort_by_key(|factor| std::cmp::Reverse(factor.tensor.stored()));
        let (count, dtype) = (sparse.tensor.stored() as usize, sparse.tensor.dtype);
        // The labels that only factors have, the slowest first.
        let mut own: Vec<(Label, u64)> = Vec::new();
        for factor in &factors {
            let new = factor.labels_where(|label| !sparse.has(label) && own.iter().all(|known| known.0 != label));
            own.splice(0..0, new.into_iter().map(|label| (label, factor.extent(label))));
        }
        let (kept, summed): (Vec<_>, Vec<_>) = own.into_iter().partition(|(label, _)| out.contains(label));
        let (kept_labels, kept_shape): (Vec<Label>, Vec<u64>) = kept.iter().copied().unzip();
        let axis = |&(label, extent): &(Label, u64)| -> Axis<MOST_FACTORS> {
            (extent, std::array::from_fn(|number| factors.get(number).map_or(0, |factor| factor.stride(label))))
        };
        let [kept, summed] = [kept, summed].map(|labels| merged(labels.iter().rev().map(axis)));
        let step = |axes: &[Axis<MOST_FACTORS>]| axes.first().map(|axis| axis.1[0].wrapping_sub(1));
        // If the largest factor is contiguous along the sum, lanes share each sum, so that their loads coalesce.
        let sums_lie_close = step(&summed).is_some_and(|summed| step(&kept).is_none_or(|kept| summed < kept));
        let (kept, summed) = (Axes::<MOST_FACTORS, 16>::new(&kept)?, Axes::<MOST_FACTORS, 16>::new(&summed)?);
        let lanes = if sums_lie_close { summed.volume.div_ceil(2).next_power_of_two().min(32) } else { 1 };

        let outer = sparse.labels_where(|label| out.contains(&label));
        let has_shared_rows = (1..sparse.labels.len()).contains(&outer.len());
        let is_worth_sorting = has_shared_rows && kept.volume >= SORTED_FROM_POINTS;
        let sparse = &if is_worth_sorting { self.sorted_by(sparse, &outer)? } else { sparse.clone() };
        let (tensor, rows) = self.result_rows(sparse, &outer, &kept_shape)?;
        let offsets_in = |factor: &Operand| {
            self.offsets(count, &sparse.tensor.terms(sparse.labels.iter().map(|&l| factor.stride(l))))
        };
        let offsets = factors.iter().map(offsets_in).collect::<Result<Vec<_>>>()?;
        let mut addresses = Factors { count: factors.len(), ..Factors::default() };
        for (number, (factor, offsets)) in factors.iter().zip(&offsets).enumerate() {
            addresses.elements[number] = factor.tensor.values.as_ptr() as u64;
            addresses.offsets[number] = offsets.as_ptr() as u64;
        }
        let threads = count.saturating_mul(kept.volume * lanes);
        let chunk = if rows.is_empty() { 1 } else { (threads / ENOUGH_THREADS).clamp(1, LONGEST_CHUNK) };
        let len = tensor.stored() as usize;
        let is_compensated = self.may_have_long_row(&rows, len / kept.volume, kept.volume)?;
        let errors = if is_compensated { self.gpu.zeroed::<f64>(len)? } else { DeviceArray::null() };
        let grid = Grid::each(count.div_ceil(chunk) * kept.volume * lanes);
        self.gpu.launch(
            ENTRIES.of(dtype.name()),
            "fused",
            grid,
            &[
                &count,
                &sparse.tensor.values,
                &rows,
                &addresses,
                &kept,
                &summed,
                &lanes,
                &chunk,
                &tensor.values,
                &errors,
            ],
        )?;
        if is_compensated {
            self.gpu.launch(
                ENTRIES.of(dtype.name()),
                "add_errors",
                Grid::each(len),
                &[&len, &errors, &tensor.values],
            )?;
        }
        self.context.count((count * kept.volume * summed.volume * factors.len()) as u64);
        Ok(Operand { tensor, labels: [outer, kept_labels].concat() })
    }

    /// A sparse operand with its entries in the order of some labels.
    fn sorted_by(&self, sparse: &Operand, labels: &[Label]) -> Result<Operand> {
        let tensor = &sparse.tensor;
        let order = self.groups(&tensor.modes(&sparse.modes(labels)), tensor.stored() as usize)?.runs.order;
        let indices = tensor.indices().iter().map(|indices| self.gather(indices, size_of::<u32>(), &order));
        let form = Form::Sparse { indices: indices.collect::<Result<_>>()? };
        let values = self.gather(&tensor.values, tensor.dtype.size(), &order)?;
        Ok(sparse.with(GpuTensor { values, form, ..tensor.clone() }))
    }

    /// Whether more than [`RUN`] entries may add to one of the result's `row_count` rows of `points` elements.
    fn may_have_long_row(&self, rows: &DeviceArray<u64>, row_count: usize, points: usize) -> Result<bool> {
        // Counting costs an atomic addition for each entry, as compensating one point does.
        if rows.len() <= RUN || points <= 2 || rows.len() > RUN * row_count {
            return Ok(rows.len() > RUN);
        }
        let (entries_in_row, found) = (self.gpu.zeroed::<u32>(row_count)?, self.gpu.zeroed::<u32>(1)?);
        let (module, grid) = (ENTRIES.of("f64"), Grid::each(rows.len()));
        self.gpu.launch(module, "find_long_row", grid, &[&rows.len(), rows, &points, &entries_in_row, &found])?;
        Ok(self.gpu.download(&found)?[0] != 0)
    }

    /// A dense factor, transposed so that the elements which one entry reads are contiguous, if it is read often enough
    /// to repay the copy.
    fn arranged_for(&self, sparse: &Operand, factor: &Operand) -> Result<Operand> {
        let factor = self.dense_operand(factor)?;
        let [shared, own] = [true, false].map(|is_shared| factor.labels_where(|label| sparse.has(label) == is_shared));
        let (points, elements) = (volume(&factor.extents(&own)), factor.tensor.stored() as f64);
        let lies_across = factor.labels_where(|_| true).last().is_some_and(|label| shared.contains(label));
        let is_worth_it = lies_across && points >= 4.0 && sparse.tensor.stored() as f64 * points >= 2.0 * elements;
        if is_worth_it && self.has_room_for(elements, factor.tensor.dtype)? {
            return Ok(factor.with(self.packed(&factor.tensor, &factor.modes(&[shared, own].concat()))?));
        }
        Ok(factor)
    }

    /// The result, with the sparse operand's `outer` labels and then `inner` extents, and where each entry's row starts
    /// in it. That is null if each entry has a row of its own, and otherwise the result is zeroed.
    fn result_rows(&self, sparse: &Operand, outer: &[Label], inner: &[u64]) -> Result<(GpuTensor, DeviceArray<u64>)> {
        let (count, dtype) = (sparse.tensor.stored() as usize, sparse.tensor.dtype);
        let entries = sparse.tensor.with_modes(&sparse.modes(outer));
        let (shape, points) = ([&entries.shape, inner].concat(), volume(inner));
        if DENSE_FROM * volume(&entries.shape) <= count as f64 {
            let dense = self.dense(&shape, dtype, &row_major(shape.len()), true)?;
            let rows = self.offsets(count, &entries.terms(dense.strides().iter().copied()))?;
            return Ok((dense, rows));
        }
        let (mut indices, mut rows, mut distinct) = (entries.indices().to_vec(), DeviceArray::null(), count);
        if outer.len() < sparse.labels.len() {
            let groups = self.groups(&entries.modes(&row_major(outer.len())), count)?;
            indices = (0..outer.len()).map(|mode| self.firsts(&groups, mode)).collect::<Result<_>>()?;
            (rows, distinct) =
                (self.offsets(count, &[(&self.numbers(&groups)?.indices, points as usize)])?, groups.len());
        }
        let len = entry_count(distinct as f64 * points)?;
        let repeat =
            |items: &Indices, each: usize, cycle: usize| self.fill(LISTS, "repeat", len, &[items, &each, &cycle]);
        if points > 1.0 {
            indices =
                indices.iter().map(|indices| repeat(indices, points as usize, distinct)).collect::<Result<_>>()?;
        }
        for (stride, &extent) in strides_for(inner, &row_major(inner.len())).into_iter().zip(inner) {
            indices.push(repeat(&Indices::null(), stride, extent as usize)?);
        }
        let values =
            if rows.is_empty() { self.gpu.allocate(len * dtype.size()) } else { self.gpu.zeroed(len * dtype.size()) }?;
        Ok((GpuTensor::new(&shape, dtype, values, Form::Sparse { indices }), rows))
    }
}
