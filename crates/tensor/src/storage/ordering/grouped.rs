//! A sparse tensor's entries grouped by some modes, kept with the tensor so that repeated products sort only once.

use goalc_base::Result;

use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::Indices;

pub struct Grouped {
    pub modes: Vec<usize>,
    /// The memory that this holds beyond the tensor's own.
    pub own_bytes: usize,
    /// All entries, group after group, in increasing order of the groups' coordinates.
    pub entries: Coordinates,
    /// Where each group starts, and then the number of entries.
    pub starts: Vec<u32>,
    /// Each group's index in each of the modes.
    pub heads: Vec<Indices>,
}

impl Grouped {
    /// Groups entries by some modes. `is_stored` says that the tensor holds this very list, so sharing it costs nothing.
    pub fn new(unsorted: &Coordinates, shape: &[u64], modes: &[usize], is_stored: bool) -> Result<Self> {
        let groups = unsorted.groups(shape, modes)?;
        let entries = groups.order.as_ref().map_or_else(|| Ok(unsorted.clone()), |order| unsorted.gathered(order))?;
        let firsts = &groups.starts[..groups.len()];
        let heads = modes.iter().map(|&mode| entries.indices[mode].gathered(firsts)).collect::<Result<Vec<_>>>()?;
        let shares_entries = groups.order.is_none() && is_stored;
        let own_bytes = size_of_val(&*groups.starts)
            + heads.iter().map(|heads| heads.as_bytes().len()).sum::<usize>()
            + if shares_entries { 0 } else { entries.bytes() };
        Ok(Self { modes: modes.to_vec(), own_bytes, entries, starts: groups.starts, heads })
    }
}
