//! Sorts entries by their keys, and then by their positions.
//!
//! Entries go into buckets by the leading bits of their keys, and warps sort the buckets in registers. Where neighbours
//! go to the same buckets, as finite elements do, they are put there directly. Otherwise that would write all over
//! memory, and a radix sort of the leading bits is faster. The order is the same.

use goalc_base::{Error, Result};
use goalc_device::DeviceArray;
use goalc_device::launch::{Grid, THREADS};

use super::kernels::{BUCKETS, GROUPS, Kernels, TILE, for_item_size};
use super::key::Key;
use super::lists::{Indices, Marks, Mode};
use super::radix::SortInput;
use crate::Assembly;
use crate::storage::forms::indices::bits_for;

/// A bucket is meant to hold about 2 to this power entries, so that a warp sorts several at once.
const BUCKET_BITS: u32 = 6;
/// The bits of a word that `buckets.cu` sorts: the rest of a key, and then a position in the list or in a batch.
const WORD_BITS: u32 = 62;
/// The bits of a position in a batch, which has at most `LONGEST_BUCKET` entries.
const BATCH_BITS: u32 = 9;
/// Lists with fewer entries are not sampled: they stay in the cache, wherever they are written.
const FEWEST_TO_SAMPLE: usize = 1 << 22;
/// The samples of 32 consecutive entries from which locality is estimated.
const SAMPLES: usize = 1024;
/// The warps among which the buckets are shared. This many fill a GPU, and more would waste more on their last batches.
const WARPS_WANTED: usize = 1 << 15;

/// The result of a sort.
pub struct Sorted {
    pub key: Key,
    /// Null unless a radix sort made them.
    pub keys: DeviceArray<u64>,
    /// The sorted payloads if `has_items`, and otherwise the entries' positions.
    pub carried: DeviceArray<u8>,
    pub has_items: bool,
    /// The first entry of each key.
    pub heads: Marks,
    /// Where each bucket starts, or null.
    pub starts: Indices,
    /// The bits of a key that are not its bucket's.
    pub low: u64,
}

/// Two words that kernels set: one more than a mode with an index out of range, and whether a bucket was too long for a
/// warp.
struct ErrorFlags(Indices);

impl Kernels {
    /// Sorts entries by modes that fit one key. An index out of range is an error, which numbers the modes from
    /// `first_number`.
    pub(super) fn sort(
        &self,
        method: Assembly,
        modes: &[Mode],
        first_number: usize,
        mut input: SortInput,
    ) -> Result<Sorted> {
        let (flags, count) = (ErrorFlags(self.gpu.zeroed(2)?), input.count);
        let (key, entry_bits) = (Key::new(modes, first_number, &flags.0), bits_for(count as u64));
        let low = key.boundary_near(key.bits().saturating_sub(entry_bits.saturating_sub(BUCKET_BITS)));
        // With few possible keys, all buckets would be long.
        if low + entry_bits.max(BATCH_BITS) > WORD_BITS || count as u64 >> BUCKET_BITS > key.largest() || count == 0 {
            let has_items = !input.items.is_empty();
            let (keys, carried) = self.radix_sort(&key, input, 0..key.bits())?;
            let heads = self.mark(GROUPS, "mark_heads", count, &[&keys])?;
            self.has_long_buckets(&flags)?;
            return Ok(Sorted { key, keys, carried, has_items, heads, starts: Indices::null(), low: 0 });
        }
        let (leading, buckets) = (key.part(low..u64::BITS), (key.largest() >> low) as usize + 1);
        let is_scattered = match method {
            Assembly::Automatic => count >= FEWEST_TO_SAMPLE && self.is_scattered(&leading, low, count)?,
            _ => method == Assembly::SortAndReduce,
        };
        let (keys, carried, starts, tie_bits) = if is_scattered {
            let (keys, carried) = self.radix_sort(&key, input.clone(), low..key.bits())?;
            let starts = self.lower_bounds(&keys, 1 << low, buckets + 1)?;
            (keys, carried, starts, BATCH_BITS)
        } else {
            input = SortInput::positions(count);
            let (order, starts) = self.fill_buckets(&leading, low, buckets, count)?;
            (DeviceArray::null(), order.cast(), starts, entry_bits)
        };

        let (module, bits) = (for_item_size(BUCKETS, input.item_bytes), self.gpu.zeroed(count / 32 + 1)?);
        let stretch = (count / WARPS_WANTED).next_power_of_two().max(256);
        let (warps, low, tie_bits) = (count.div_ceil(stretch), u64::from(low), u64::from(tie_bits));
        let first_bucket = self.lower_bounds(&starts.slice(0..buckets), stretch as u64, warps + 1)?;
        let (grid, has_long) = (Grid::tiles(32 * warps, THREADS), flags.0.slice(1..2));
        self.gpu.launch(
            module,
            "sort_buckets",
            grid,
            &[&key, &low, &tie_bits, &starts, &warps, &first_bucket, &keys, &carried, &bits, &has_long],
        )?;
        if self.has_long_buckets(&flags)? {
            let long = self.mark(GROUPS, "mark_long", count, &[&key, &low, &starts])?;
            let (count, chosen) = (long.marked, self.digits(&long, 1, u64::MAX)?);
            let (long_keys, order) =
                self.radix_sort(&key, SortInput { count, items: chosen.cast(), chosen, item_bytes: 4 }, 0..key.bits())?;
            self.gpu.launch(
                module,
                "place_long",
                Grid::each(count),
                &[&count, &long_keys, &order, &low, &starts, &input.items, &keys, &carried, &bits],
            )?;
            self.has_long_buckets(&flags)?;
        }
        Ok(Sorted {
            key,
            keys,
            carried,
            has_items: !input.items.is_empty(),
            heads: self.marks_of(&bits, count)?,
            starts,
            low,
        })
    }

    /// Reads the kernels' reports, and fails if an index was out of range. This waits for the GPU.
    fn has_long_buckets(&self, flags: &ErrorFlags) -> Result<bool> {
        match self.gpu.download(&flags.0)?[..] {
            [0, has_long] => Ok(has_long > 0),
            ref flags => Err(Error::usage(format!("an index in mode {} is outside its extent", flags[0] - 1))),
        }
    }

    /// The entries bucket by bucket, and where each bucket starts.
    fn fill_buckets(&self, leading: &Key, low: u32, buckets: usize, count: usize) -> Result<(Indices, Indices)> {
        // Filling a bucket advances its start to its end, which is where the next one starts.
        let (starts, order) = (self.gpu.zeroed(buckets + 1)?, self.gpu.allocate(count)?);
        let (next, low, grid) = (starts.slice(1..buckets + 1), u64::from(low), Grid::tiles(count, TILE));
        let fill =
            |order: &Indices| self.gpu.launch(GROUPS, "fill_buckets", grid, &[leading, &count, &low, &next, order]);
        fill(&Indices::null())?;
        self.scan(&next)?;
        fill(&order)?;
        Ok((order, starts))
    }

    /// Whether, in a sample, a warp's 32 entries fall into more than 16 different groups of neighbouring buckets.
    fn is_scattered(&self, leading: &Key, low: u32, count: usize) -> Result<bool> {
        let (touched, distance) = (self.gpu.zeroed::<u32>(1)?, count / SAMPLES);
        let grid = Grid::tiles(32 * SAMPLES, THREADS);
        self.gpu.launch(GROUPS, "sample_spread", grid, &[leading, &u64::from(low), &distance, &touched])?;
        Ok(self.gpu.download(&touched)?[0] as usize > 16 * SAMPLES)
    }
}
