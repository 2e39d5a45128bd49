//! The parallel primitives on lists: prefix sums, stream compaction, gathers and binary searches.

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::compile::Module;
use goalc_device::launch::{Argument, Grid};

use super::kernels::{Kernels, LISTS, TILE, VALUES, for_item_size};

pub type Indices = DeviceArray<u32>;

/// An index for each entry, and the extent that all are below.
#[derive(Clone)]
pub struct Mode {
    pub indices: Indices,
    pub extent: u64,
}

/// A subset of a list's positions, as a bitmap with running counts: `Marks` in `shared.cuh`.
pub struct Marks {
    /// The length of the list.
    pub positions: usize,
    /// The size of the subset.
    pub marked: usize,
    /// Keeps alive the bitmap and the counts, to which `addresses` point.
    _arrays: [Indices; 2],
    addresses: [u64; 2],
}

impl Argument for Marks {
    fn parameter(&self) -> *const std::ffi::c_void {
        self.addresses.as_ptr().cast()
    }
}

/// The module that moves items of `size` bytes, whatever they are.
fn mover(size: usize) -> Module<'static> {
    VALUES.of(match size {
        4 => "f32",
        8 => "f64",
        _ => "c128",
    })
}

impl Kernels {
    /// Launches a kernel that fills a new list. The kernel's parameters are `len`, then `arguments`, then the list.
    pub(super) fn fill<T: goalc_base::element::Element>(
        &self,
        module: Module,
        name: &'static str,
        len: usize,
        arguments: &[&dyn Argument],
    ) -> Result<DeviceArray<T>> {
        let list = self.gpu.allocate(len)?;
        self.gpu.launch(module, name, Grid::each(len), &[&[&len as &dyn Argument], arguments, &[&list]].concat())?;
        Ok(list)
    }

    /// An exclusive prefix sum in place. The last item is ignored, and receives the total.
    pub(super) fn scan(&self, counts: &Indices) -> Result<()> {
        self.scan_into(counts, false, counts)
    }

    /// Reduce-then-scan. With `of_bits`, an item counts as its number of set bits.
    fn scan_into(&self, items: &Indices, of_bits: bool, sums: &Indices) -> Result<()> {
        let (grid, count, of_bits) = (Grid::tiles(sums.len(), TILE), sums.len() - 1, usize::from(of_bits));
        let before_tile = self.gpu.allocate(if grid.blocks > 1 { grid.blocks } else { 0 })?;
        if grid.blocks > 1 {
            self.gpu.launch(LISTS, "sum_tiles", grid, &[items, &count, &of_bits, &before_tile])?;
            self.scan(&before_tile)?;
        }
        self.gpu.launch(LISTS, "scan_tiles", grid, &[items, &count, &of_bits, &before_tile, sums])
    }

    /// Counts a bitmap of `positions / 32 + 1` words. This waits for the GPU.
    pub(super) fn marks_of(&self, bits: &Indices, positions: usize) -> Result<Marks> {
        let before = self.gpu.allocate(bits.len() + 1)?;
        self.scan_into(bits, true, &before)?;
        let marked = self.gpu.download(&before.slice(bits.len()..before.len()))?[0] as usize;
        let addresses = [bits.as_ptr() as u64, before.as_ptr() as u64];
        Ok(Marks { positions, marked, _arrays: [bits.clone(), before], addresses })
    }

    /// Launches a kernel that calls `mark_where`.
    pub(super) fn mark(
        &self,
        module: Module,
        name: &'static str,
        positions: usize,
        arguments: &[&dyn Argument],
    ) -> Result<Marks> {
        let bits: Indices = self.gpu.allocate(positions / 32 + 1)?;
        let arguments = [&[&positions as &dyn Argument, &bits], arguments].concat();
        self.gpu.launch(module, name, Grid::each(32 * bits.len()), &arguments)?;
        self.marks_of(&bits, positions)
    }

    /// Stream compaction: the marked items, each of `size` bytes.
    pub(super) fn keep<T>(&self, marks: &Marks, items: &DeviceArray<T>, size: usize) -> Result<DeviceArray<T>> {
        let kept = self.gpu.allocate::<u8>(marks.marked * size)?;
        self.gpu.launch(
            mover(size),
            "keep_marked",
            Grid::each(marks.positions),
            &[marks, &marks.positions, items, &kept],
        )?;
        Ok(kept.cast())
    }

    /// `position / stride % extent` of each marked position.
    pub(super) fn digits(&self, marks: &Marks, stride: u64, extent: u64) -> Result<Indices> {
        let (digits, words) = (self.gpu.allocate(marks.marked)?, marks.positions.div_ceil(32));
        self.gpu.launch(LISTS, "marked_digits", Grid::each(words), &[marks, &words, &stride, &extent, &digits])?;
        Ok(digits)
    }

    /// The items of `size` bytes at some positions.
    pub(super) fn gather<T>(&self, items: &DeviceArray<T>, size: usize, positions: &Indices) -> Result<DeviceArray<T>> {
        let (len, gathered) = (positions.len(), self.gpu.allocate::<u8>(positions.len() * size)?);
        self.gpu.launch(mover(size), "gather", Grid::each(len), &[&len, items, positions, &gathered])?;
        Ok(gathered.cast())
    }

    /// For each of `count` multiples of `step`, the first position in a sorted list whose item is not below it.
    pub(super) fn lower_bounds<T>(&self, sorted: &DeviceArray<T>, step: u64, count: usize) -> Result<Indices> {
        self.fill(for_item_size(LISTS, size_of::<T>()), "lower_bounds", count, &[sorted, &sorted.len(), &step])
    }

    /// Concatenates lists, adding to each an amount that may wrap.
    pub(super) fn join(&self, pieces: &[(&Indices, u64)]) -> Result<Indices> {
        let (whole, mut start) = (self.gpu.allocate(pieces.iter().map(|(piece, _)| piece.len()).sum())?, 0);
        for (piece, amount) in pieces {
            let part = whole.slice(start..start + piece.len());
            self.gpu.launch(LISTS, "shift", Grid::each(part.len()), &[&part.len(), *piece, amount, &part])?;
            start += part.len();
        }
        Ok(whole)
    }

    /// For each of `count` positions, the run that it lies in, given where each run starts.
    pub(super) fn owners(&self, offsets: &Indices, count: usize) -> Result<Indices> {
        let (owners, runs) = (self.gpu.allocate(count)?, offsets.len() - 1);
        self.gpu.launch(LISTS, "rows_of_entries", Grid::tiles(count, TILE), &[&count, offsets, &runs, &owners])?;
        Ok(owners)
    }
}
