//! A stable least-significant-digit radix sort of entries by some bits of their keys.
//!
//! Each pass counts the digits of each tile, scans the counts, and scatters the entries.

use std::ops::Range;

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::launch::Grid;

use super::kernels::{Kernels, RADIX, for_item_size};
use super::key::Key;
use super::lists::Indices;

/// The entries of one block, as in `radix.cu`.
const TILE: usize = 4096;
/// The most bits of one pass, whose counters must fit in shared memory.
const DIGIT_BITS: u32 = 8;

/// The entries to sort, and the payload that moves with each.
#[derive(Clone)]
pub struct SortInput {
    pub count: usize,
    /// Their positions, or null for the first `count`.
    pub chosen: Indices,
    /// A payload for each, or null to use its position.
    pub items: DeviceArray<u8>,
    pub item_bytes: usize,
}

impl SortInput {
    pub fn positions(count: usize) -> Self {
        Self { count, chosen: Indices::null(), items: DeviceArray::null(), item_bytes: 4 }
    }
}

impl Kernels {
    /// The sorted keys, and the items that belong to them.
    pub(super) fn radix_sort(
        &self,
        key: &Key,
        input: SortInput,
        bits: Range<u32>,
    ) -> Result<(DeviceArray<u64>, DeviceArray<u8>)> {
        let SortInput { count, chosen, mut items, item_bytes } = input;
        let (module, grid) = (for_item_size(RADIX, item_bytes), Grid { threads: 512, ..Grid::tiles(count, TILE) });
        let mut keys = DeviceArray::null();
        // Digits of equal width are as narrow as can be, and narrow ones are written in longer runs.
        let passes = (bits.len() as u32).div_ceil(DIGIT_BITS).max(1);
        let boundary = |pass: u32| bits.start + bits.len() as u32 * pass / passes;
        for digit in (0..passes).map(|pass| boundary(pass)..boundary(pass + 1)) {
            let (shift, digits) = (u64::from(digit.start), 1usize << digit.len());
            let starts = self.gpu.allocate((digits * grid.blocks).max(1))?;
            self.gpu.launch(
                module,
                "count_digits",
                grid,
                &[&key.part(digit), &keys, &chosen, &count, &shift, &digits, &starts],
            )?;
            self.scan(&starts)?;
            let (moved_keys, moved_items) = (self.gpu.allocate(count)?, self.gpu.allocate(count * item_bytes)?);
            self.gpu.launch(
                module,
                "move_by_digit",
                grid,
                &[key, &keys, &chosen, &items, &count, &shift, &digits, &starts, &moved_keys, &moved_items],
            )?;
            (keys, items) = (moved_keys, moved_items);
        }
        Ok((keys, items))
    }
}
