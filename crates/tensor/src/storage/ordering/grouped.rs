//! A sparse tensor's entries grouped by some modes, kept with the tensor so that repeated products sort only once.

use std::sync::Arc;

use goalc_base::Result;

use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::Indices;
use crate::storage::memory::budget::{self, WORKSPACE_DIVISOR};
use crate::storage::tensor::Tensor;

/// Plans do not count the groupings that a tensor keeps, so together they stay below this many bytes.
const KEPT_BYTES: usize = 16 << 20;

pub struct Grouped {
    modes: Vec<usize>,
    own_bytes: usize,
    /// All entries, group after group, in increasing order of the groups' coordinates.
    pub entries: Coordinates,
    /// Where each group starts, and then the number of entries.
    pub starts: Vec<u32>,
    /// Each group's index in each of the modes.
    pub heads: Vec<Indices>,
}

impl Tensor {
    pub(crate) fn grouped(&self, modes: &[usize]) -> Result<Arc<Grouped>> {
        let kept = || self.0.groupings.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(known) = kept().iter().find(|grouped| grouped.modes == modes) {
            return Ok(known.clone());
        }
        let unsorted = self.coordinates()?;
        let groups = unsorted.groups(self.shape(), modes)?;
        let entries = groups.order.as_ref().map_or_else(|| Ok(unsorted.clone()), |order| unsorted.gathered(order))?;
        let firsts = &groups.starts[..groups.len()];
        let heads = modes.iter().map(|&mode| entries.indices[mode].gathered(firsts)).collect::<Result<Vec<_>>>()?;
        let shares_entries = groups.order.is_none() && self.form() == crate::storage::Form::Coordinates;
        let own_bytes = size_of_val(&*groups.starts)
            + heads.iter().map(|heads| heads.as_bytes().len()).sum::<usize>()
            + if shares_entries { 0 } else { entries.bytes() };
        let grouped = Arc::new(Grouped { modes: modes.to_vec(), own_bytes, entries, starts: groups.starts, heads });
        let mut kept = kept();
        let all_bytes = own_bytes + kept.iter().map(|grouped| grouped.own_bytes).sum::<usize>();
        let wanted = all_bytes as u64 * WORKSPACE_DIVISOR;
        if all_bytes <= KEPT_BYTES && budget::room_for(wanted).is_none_or(|room| room >= wanted) {
            kept.push(grouped.clone());
        }
        Ok(grouped)
    }
}
