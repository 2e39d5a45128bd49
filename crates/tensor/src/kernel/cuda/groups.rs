//! Groups the entries that have equal coordinates in some modes, by a stable sort.
//!
//! Assembly adds up each group, and sparse products use the groups' numbers as compact row and column indices.

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::launch::{Argument, Grid};

use super::buckets::Sorted;
use super::kernels::{ENTRIES, GROUPS, Kernels, TILE};
use super::key::Key;
use super::lists::{Indices, Marks, Mode};
use super::radix::SortInput;
use crate::{Assembly, DType};

/// The sorted order, and where in it each group starts.
pub struct Runs {
    /// The entries' positions in sorted order, or null if the values themselves were sorted.
    pub order: Indices,
    pub heads: Marks,
}

/// The groups of a list, in the order of their coordinates.
pub struct Groups {
    pub runs: Runs,
    modes: Vec<Mode>,
    /// `None` if the modes did not fit one key.
    key: Option<Key>,
    /// Null unless a radix sort made them.
    sorted_keys: DeviceArray<u64>,
    /// Where each bucket starts, or null, and the bits of a key that are not its bucket's.
    buckets: (Indices, u64),
}

/// `SortedMode` in `groups.cu`: keys, shift, mask, order and indices.
#[repr(C)]
struct SortedMode([u64; 5]);

impl Argument for SortedMode {}

impl Groups {
    fn new(modes: &[Mode], Sorted { key, keys, carried, has_items, heads, starts, low }: Sorted) -> Self {
        let runs = Runs { order: if has_items { Indices::null() } else { carried.cast() }, heads };
        Self { runs, modes: modes.to_vec(), key: Some(key), sorted_keys: keys, buckets: (starts, low) }
    }

    pub fn len(&self) -> usize {
        self.runs.heads.marked
    }

    fn sorted_mode(&self, mode: usize) -> SortedMode {
        let (keys, bits) = self.key.map_or((0, 0..0), |key| (self.sorted_keys.as_ptr() as u64, key.bits_of(mode)));
        let [order, indices] = [&self.runs.order, &self.modes[mode].indices].map(|array| array.as_ptr() as u64);
        SortedMode([keys, bits.start.into(), (1 << bits.len()) - 1, order, indices])
    }
}

impl Kernels {
    pub(super) fn groups(&self, modes: &[Mode], count: usize) -> Result<Groups> {
        self.groups_by(Assembly::Automatic, modes, count)
    }

    /// Fails if an index is out of range.
    pub(super) fn groups_by(&self, method: Assembly, modes: &[Mode], count: usize) -> Result<Groups> {
        // Modes that do not fit one key are replaced by their groups' numbers, which are in the same order.
        let (mut rest, mut absorbed) = (modes.to_vec(), 0);
        loop {
            let fitting = Key::capacity(&rest);
            let groups =
                Groups::new(modes, self.sort(method, &rest[..fitting], absorbed, SortInput::positions(count))?);
            if fitting == rest.len() {
                return Ok(Groups { key: groups.key.filter(|_| absorbed == 0), ..groups });
            }
            rest.splice(..fitting, [self.numbers(&groups)?]);
            absorbed += fitting - 1;
        }
    }

    /// The groups, and the sum of each. Values go through a radix sort with their keys, if there is one, since fetching
    /// them afterwards would read all over memory.
    pub(super) fn add_duplicates(
        &self,
        method: Assembly,
        modes: &[Mode],
        values: &DeviceArray<u8>,
        dtype: DType,
    ) -> Result<(Groups, DeviceArray<u8>)> {
        let (count, item_bytes) = (values.len() / dtype.size(), dtype.size());
        let (groups, values) = if Key::capacity(modes) == modes.len() {
            let sorted = self.sort(
                method,
                modes,
                0,
                SortInput { items: values.clone(), item_bytes, ..SortInput::positions(count) },
            )?;
            let values = if sorted.has_items { &sorted.carried } else { values }.clone();
            (Groups::new(modes, sorted), values)
        } else {
            (self.groups_by(method, modes, count)?, values.clone())
        };
        let sums = self.gpu.allocate(groups.len() * item_bytes)?;
        self.add_up(&groups.runs, dtype, &values, &sums).map(|()| (groups, sums))
    }

    /// Each group's index in one mode.
    pub(super) fn firsts(&self, groups: &Groups, mode: usize) -> Result<Indices> {
        let (heads, firsts) = (&groups.runs.heads, self.gpu.allocate(groups.len())?);
        let grid = Grid::tiles(heads.positions, TILE);
        self.gpu.launch(
            GROUPS,
            "first_indices",
            grid,
            &[heads, &heads.positions, &groups.sorted_mode(mode), &firsts],
        )?;
        Ok(firsts)
    }

    /// The row offsets of the groups, with the first mode as rows.
    pub(super) fn row_offsets(&self, groups: &Groups) -> Result<Indices> {
        let (heads, extent, (starts, low)) = (&groups.runs.heads, groups.modes[0].extent, &groups.buckets);
        let (offsets, starts) =
            (self.gpu.allocate(extent as usize + 1)?, groups.key.map_or(Indices::null(), |_| starts.clone()));
        self.gpu.launch(
            GROUPS,
            "first_mode_offsets",
            Grid::each(offsets.len()),
            &[heads, &heads.positions, &groups.sorted_mode(0), &extent, &starts, low, &offsets],
        )?;
        Ok(offsets)
    }

    /// Where each group starts among the sorted entries, and their number.
    pub(super) fn starts(&self, groups: &Groups) -> Result<Indices> {
        let (heads, starts) = (&groups.runs.heads, self.gpu.allocate(groups.len() + 1)?);
        self.gpu.launch(
            GROUPS,
            "group_starts",
            Grid::each(heads.positions + 1),
            &[heads, &heads.positions, &starts],
        )?;
        Ok(starts)
    }

    /// Each entry's group.
    pub(super) fn numbers(&self, groups: &Groups) -> Result<Mode> {
        let Runs { order, heads } = &groups.runs;
        let indices = self.gpu.allocate(order.len())?;
        self.gpu.launch(GROUPS, "group_numbers", Grid::each(order.len()), &[heads, &order.len(), order, &indices])?;
        Ok(Mode { indices, extent: groups.len() as u64 })
    }

    /// Gives consecutive numbers to the coordinates that occur in either of two lists, each given with its length.
    /// Returns the number of each list's entries.
    pub(super) fn joint_numbers(
        &self,
        (a_modes, a_len): (&[Mode], usize),
        (b_modes, b_len): (&[Mode], usize),
    ) -> Result<[Mode; 2]> {
        let count = super::kernels::entry_count((a_len + b_len) as f64)?;
        let join = |(x, y): (&Mode, &Mode)| Ok(Mode { indices: self.join(&[(&x.indices, 0), (&y.indices, 0)])?, ..*x });
        let modes = a_modes.iter().zip(b_modes).map(join).collect::<Result<Vec<_>>>()?;
        let both = self.numbers(&self.groups(&modes, count)?)?;
        Ok([0..a_len, a_len..count].map(|part| Mode { indices: both.indices.slice(part), ..both }))
    }

    /// Writes each group's sum, by a segmented reduction without atomics, so the same values always give the same bits.
    pub(super) fn add_up(
        &self,
        Runs { order, heads }: &Runs,
        dtype: DType,
        values: &DeviceArray<u8>,
        sums: &DeviceArray<u8>,
    ) -> Result<()> {
        let (module, grid) = (ENTRIES.of(dtype.name()), Grid::tiles(heads.positions, TILE));
        let carries = self.gpu.allocate::<u8>(grid.blocks * dtype.size())?;
        self.gpu.launch(module, "sum_groups", grid, &[heads, &heads.positions, order, values, sums, &carries])?;
        self.gpu.launch(module, "add_carries", Grid::each(grid.blocks), &[heads, &grid.blocks, &carries, sums])
    }
}
