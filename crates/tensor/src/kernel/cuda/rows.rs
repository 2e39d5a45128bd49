//! The product of two CSR matrices (SpGEMM), by Gustavson's row-wise method.
//!
//! Rows are binned by their number of products, so that each gets threads and an accumulator to suit its work. A
//! symbolic pass counts each row's entries, and a numeric pass fills them. `rows.cu` has the kernels.
#![allow(unsafe_code)]

use goalc_base::Result;
use goalc_device::launch::{Argument, Grid, THREADS};
use goalc_device::{DeviceArray, Gpu};

use super::kernels::{Kernels, ROWS, Real, entry_count};
use super::lists::Indices;
use crate::{Context, DType};

/// The rows with up to so many products, and the threads that work on each of them.
#[derive(Clone, Copy)]
struct Bin {
    most_products: usize,
    threads: usize,
}

/// The rows of the first are sorted by warps, and the others summed by blocks.
const BINS: [Bin; 5] = [
    Bin { most_products: 256, threads: 32 },
    Bin { most_products: 512, threads: 64 },
    Bin { most_products: 1536, threads: 128 },
    Bin { most_products: 1 << 14, threads: 256 },
    Bin { most_products: usize::MAX, threads: 1024 },
];
/// The dynamic shared memory of a block: what every GPU gives, less the kernels' fixed share.
const SHARED_BYTES: usize = (48 << 10) - 256;
/// What `Products` in `rows.cu` keeps for each thread.
const BYTES_PER_THREAD: usize = 16;
/// The most 32-bit words of a bitmap in shared memory. A wider row is done in windows of columns.
const MOST_WORDS: usize = 2048;
/// The most blocks that share the windows of a row in the last bin. Each of them reads the whole row of the left matrix.
const MOST_PARTS: usize = 16;
/// The threads that add up the rows' counts.
const COUNTING_THREADS: usize = 1 << 16;

/// A matrix in CSR form, on a GPU.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct GpuMatrix<T> {
    /// The number of columns.
    pub width: u32,
    /// Where each row starts, and the number of entries.
    pub offsets: DeviceArray<u32>,
    /// The column of each entry.
    pub columns: DeviceArray<u32>,
    /// The value of each entry.
    pub values: DeviceArray<T>,
}

impl<T: Real> GpuMatrix<T> {
    /// `self` times `right`, with sorted rows.
    ///
    /// # Safety
    /// Both must be valid: offsets that rise from 0 to fewer than 2^31 entries, and in each row rising columns below the
    /// width. `right` must have as many rows as `self` is wide.
    pub unsafe fn multiply(&self, right: &Self, gpu: &Gpu) -> Result<Self> {
        let (kernels, a, b) = (Kernels::new(gpu, &Context::new()), self.cast(), right.cast());
        Ok(kernels.multiply_rows(&a, &b, T::DTYPE, kernels.bin_rows(&a, &b, T::DTYPE)?)?.cast())
    }
}

/// `Csr` in `rows.cu`.
#[repr(C)]
pub struct Addresses([u64; 3]);
/// `Limits` in `rows.cu`.
#[repr(C)]
struct Limits([usize; BINS.len()]);
/// `Parts` in `rows.cu`.
#[repr(C)]
struct Parts([usize; 3]);

impl Argument for Addresses {}
impl Argument for Limits {}
impl Argument for Parts {}

impl<T> GpuMatrix<T> {
    fn cast<U>(&self) -> GpuMatrix<U> {
        GpuMatrix {
            width: self.width,
            offsets: self.offsets.clone(),
            columns: self.columns.clone(),
            values: self.values.cast(),
        }
    }

    pub(super) fn addresses(&self) -> Addresses {
        Addresses([self.offsets.as_ptr() as u64, self.columns.as_ptr() as u64, self.values.as_ptr() as u64])
    }
}

/// The rows of a product, binned by their work.
pub struct Binned {
    pub products: u64,
    /// Whether a row's sums may be long enough to need compensation.
    has_long_rows: bool,
    bins: Vec<Indices>,
    /// The entries of each row that is in no bin.
    counts: Indices,
}

/// The accumulator of a bin: the words of its bitmap, or 0 for a hash table; the sums that it holds; and the bytes of
/// shared memory that a block needs. `size` is the bytes of a value.
fn accumulators(Bin { most_products, threads }: Bin, width: usize, size: usize, has_values: bool) -> [usize; 3] {
    let (words, own, value) = (width.div_ceil(32), threads * BYTES_PER_THREAD, if has_values { size } else { 0 });
    // A bitmap takes time for each of its words, however few products there are.
    if most_products < MOST_WORDS && words > 2 * most_products {
        let slots = (most_products * 4 / 3).next_power_of_two();
        return [0, slots, own + slots * (4 + value)];
    }
    let words = words.clamp(1, MOST_WORDS);
    let sums = ((SHARED_BYTES - own - 8 * words) / size).min(width).min(most_products);
    [words, sums, own + 8 * words + sums * value]
}

impl Kernels {
    /// Counts the products of each row of `a` times `b`, and bins the rows. This waits for the GPU.
    pub(super) fn bin_rows(&self, a: &GpuMatrix<u8>, b: &GpuMatrix<u8>, dtype: DType) -> Result<Binned> {
        let rows = a.offsets.len() - 1;
        let lanes = (a.columns.len() / rows.max(1) / 4).next_power_of_two().min(32);
        let (counts, listed) = (self.gpu.allocate(rows + 1)?, self.gpu.allocate(BINS.len() * rows)?);
        let totals = self.gpu.zeroed::<u64>(2 + BINS.len())?;
        let limits = Limits(BINS.map(|bin| bin.most_products));
        self.gpu.launch(
            ROWS.of(dtype.name()),
            "bin_rows",
            Grid::tiles(rows * lanes, THREADS),
            &[&a.addresses(), &b.addresses(), &rows, &lanes, &limits, &counts, &listed, &totals],
        )?;
        let known = self.gpu.download(&totals)?;
        let bins = known[2..].iter().enumerate().map(|(bin, &len)| listed.slice(bin * rows..bin * rows + len as usize));
        Ok(Binned { products: known[0], has_long_rows: known[1] != 0, bins: bins.collect(), counts })
    }

    /// The symbolic and the numeric pass. The matrices hold their values as bytes.
    pub(super) fn multiply_rows(
        &self,
        a: &GpuMatrix<u8>,
        b: &GpuMatrix<u8>,
        dtype: DType,
        binned: Binned,
    ) -> Result<GpuMatrix<u8>> {
        let Binned { products, has_long_rows, bins, counts } = binned;
        let module = ROWS.of(dtype.name());
        let (rows, width) = (counts.len() - 1, b.width as usize);
        let (left, right) = (a.addresses(), b.addresses());
        let most_parts = width.div_ceil(32 * MOST_WORDS).clamp(1, MOST_PARTS);
        let of_parts: Indices =
            self.gpu.allocate(if most_parts > 1 { most_parts * bins[BINS.len() - 1].len() } else { 0 })?;
        let each_bin = |name, c: &GpuMatrix<u8>, has_values, errors: &DeviceArray<f64>| {
            let result = c.addresses();
            for (listed, bin) in bins.iter().zip(BINS).skip(1).rev() {
                let [words, capacity, shared_bytes] = accumulators(bin, width, dtype.size(), has_values);
                let count = if bin.most_products == usize::MAX { most_parts } else { 1 };
                let parts = Parts([count, width.div_ceil(count), of_parts.as_ptr().addr()]);
                let grid = Grid { blocks: listed.len() * count, threads: bin.threads, shared_bytes };
                self.gpu.launch(
                    module,
                    name,
                    grid,
                    &[&left, &right, &result, listed, &words, &capacity, &parts, errors],
                )?;
            }
            let grid = Grid::tiles(bins[0].len() * BINS[0].threads, THREADS);
            self.gpu.launch(module, "sort_rows", grid, &[&left, &right, &result, &bins[0], &bins[0].len()])
        };
        let mut c =
            GpuMatrix { width: b.width, offsets: counts, columns: Indices::null(), values: DeviceArray::null() };
        each_bin("count_rows", &c, false, &DeviceArray::null())?;
        let total = self.gpu.zeroed::<u64>(1)?;
        self.gpu.launch(module, "add_counts", Grid::each(rows.min(COUNTING_THREADS)), &[&rows, &c.offsets, &total])?;
        self.scan(&c.offsets)?;
        let entries = entry_count(self.gpu.download(&total)?[0] as f64)?;
        (c.columns, c.values) = (self.gpu.allocate(entries)?, self.gpu.allocate(entries * dtype.size())?);
        let errors = if has_long_rows { self.gpu.allocate(entries)? } else { DeviceArray::null() };
        each_bin("fill_rows", &c, true, &errors)?;
        self.gpu.launch(module, "copy_rows", Grid::tiles(rows, THREADS), &[&left, &right, &c.addresses(), &rows])?;
        self.context.count(products);
        Ok(c)
    }
}
