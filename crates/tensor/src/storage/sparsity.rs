//! Where a sparse tensor has entries, apart from their values. Tensors that are computed entry by entry from another
//! share its sparsity, and with it all that has been found out about it: its order, its rows and its columns.

use std::sync::{Arc, Mutex, PoisonError};

use goalc_base::Result;

use super::element::Values;
use super::forms::coordinates::Coordinates;
use super::forms::dense::{row_major, strides_for, volume};
use super::forms::indices::Indices;
use super::memory::budget;
use super::ordering::groups::Groups;
use super::ordering::keys::{Keys, Mode, Order, ensure_countable};
use super::tensor::{Storage, Tensor};
use super::views::picked;

/// Under a memory limit nothing larger is kept, since plans do not count it.
const MOST_KEPT_UNDER_LIMIT: usize = 1 << 20;

/// Whether something of so many bytes may be kept only to make later calls faster.
pub(crate) fn may_keep(bytes: usize) -> bool {
    let wanted = bytes as u64 * budget::WORKSPACE_DIVISOR;
    budget::room_for(wanted).is_none_or(|room| bytes <= MOST_KEPT_UNDER_LIMIT && room >= wanted)
}

/// Values that are made when they are first asked for. The few most recent are kept.
pub(crate) struct Kept<K, V>(Mutex<Vec<(K, V)>>);

impl<K, V> Default for Kept<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Clone> Kept<K, V> {
    /// A matrix is grouped in two ways, and few programs use a tensor in more than this many.
    const MOST: usize = 4;

    pub fn get(&self, key: &K) -> Option<V> {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }

    /// `make` returns the value and its bytes. No lock is held while it runs, since it may use the thread pool.
    pub fn get_or(&self, key: K, make: impl FnOnce() -> Result<(V, usize)>) -> Result<V> {
        if let Some(known) = self.get(&key) {
            return Ok(known);
        }
        let (value, bytes) = make()?;
        if may_keep(bytes) {
            let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let excess = (kept.len() + 1).saturating_sub(Self::MOST);
            kept.drain(..excess);
            kept.push((key, value.clone()));
        }
        Ok(value)
    }
}

/// The coordinates of some entries, no two the same.
pub(crate) struct Sparsity {
    pub shape: Vec<u64>,
    pub indices: Vec<Arc<Indices>>,
    pub len: usize,
    orders: Kept<Vec<usize>, Order>,
    runs: Kept<Vec<usize>, Arc<Runs>>,
    /// By the shape of the dense modes that follow each entry, the indices of all elements.
    expansions: Kept<Vec<u64>, Vec<Arc<Indices>>>,
}

/// The entries that agree in some modes, such as the rows of a matrix.
pub(crate) struct Runs {
    pub groups: Groups,
    /// The coordinates of each run in those modes, in increasing order.
    pub heads: Arc<Sparsity>,
}

impl Sparsity {
    pub fn new(shape: Vec<u64>, indices: Vec<Arc<Indices>>, len: usize) -> Result<Arc<Self>> {
        ensure_countable(len)?;
        let (orders, runs, expansions) = Default::default();
        Ok(Arc::new(Self { shape, indices, len, orders, runs, expansions }))
    }

    /// Every point of a shape.
    pub fn full(shape: &[u64]) -> Result<Arc<Self>> {
        ensure_countable(volume(shape) as usize)?;
        Self::new(shape.to_vec(), Self::new(Vec::new(), Vec::new(), 1)?.expanded(shape)?, volume(shape) as usize)
    }

    /// Some modes' indices with their extents, as sort keys take them.
    pub fn modes(&self, modes: &[usize]) -> Vec<Mode<'_>> {
        modes.iter().map(|&mode| (&*self.indices[mode], self.shape[mode])).collect()
    }

    pub fn bytes(&self) -> usize {
        self.indices.iter().map(|indices| indices.as_bytes().len()).sum()
    }

    /// Whether the entries lie in the order of their coordinates in some modes.
    pub fn is_sorted_by(&self, modes: &[usize]) -> Result<bool> {
        let order = self.orders.get_or(modes.to_vec(), || Ok((Keys::new(&self.modes(modes), self.len)?.order(), 0)))?;
        Ok(order != Order::Unsorted)
    }

    pub fn runs(&self, modes: &[usize]) -> Result<Arc<Runs>> {
        self.runs.get_or(modes.to_vec(), || {
            let groups = Groups::of(&Keys::new(&self.modes(modes), self.len)?)?;
            let firsts = groups.firsts()?;
            let heads = modes.iter().map(|&mode| self.indices[mode].gathered(&firsts).map(Arc::new));
            let heads = Self::new(picked(&self.shape, modes), heads.collect::<Result<_>>()?, groups.len())?;
            let numbers = groups.starts.len() + groups.order.as_ref().map_or(0, Vec::len);
            let bytes = numbers * size_of::<u32>() + heads.bytes();
            Ok((Arc::new(Runs { groups, heads }), bytes))
        })
    }

    /// The indices of a list that has a whole dense block of this shape for each entry.
    fn expanded(&self, block: &[u64]) -> Result<Vec<Arc<Indices>>> {
        if block.is_empty() {
            return Ok(self.indices.clone());
        }
        self.expansions.get_or(block.to_vec(), || {
            let len = volume(block) as usize;
            let repeated = self.indices.iter().map(|indices| indices.repeated(len, 1));
            let digits = block.iter().zip(strides_for(block, &row_major(block.len()))).map(|(&extent, stride)| {
                let all = Indices::filled(extent, extent as usize, &|start, part| {
                    (start as u64..).zip(part).for_each(|(index, slot)| *slot = index);
                })?;
                all.repeated(stride, self.len * len / (stride * extent as usize).max(1))
            });
            let all: Vec<_> = repeated.chain(digits).map(|indices| indices.map(Arc::new)).collect::<Result<_>>()?;
            let bytes = all.iter().map(|indices| indices.as_bytes().len()).sum();
            Ok((all, bytes))
        })
    }
}

/// How a tensor's values lie on a sparsity: entry after entry, each with a row-major block over any further modes.
#[derive(Clone)]
pub(crate) struct Placement {
    pub sparsity: Arc<Sparsity>,
    /// The tensor's mode for each mode of the sparsity, and then for each of the block.
    pub modes: Vec<usize>,
}

impl Placement {
    /// That of the tensor whose mode `i` is this one's `modes[i]`.
    pub(super) fn permuted(&self, modes: &[usize]) -> Self {
        let moved = self.modes.iter().filter_map(|old| modes.iter().position(|mode| mode == old));
        Self { sparsity: self.sparsity.clone(), modes: moved.collect() }
    }
}

impl Tensor {
    /// The tensor with a dense block of values for each entry of a sparsity. The block's modes come last.
    pub(crate) fn on_sparsity(sparsity: &Arc<Sparsity>, block: &[u64], values: Arc<Values>) -> Result<Self> {
        let shape = [&sparsity.shape[..], block].concat();
        let placement = Placement { sparsity: sparsity.clone(), modes: row_major(shape.len()) };
        let entries = Coordinates { indices: sparsity.expanded(block)?, values };
        Ok(Self::sparse(shape, entries).placed(Some(placement)))
    }

    /// Says where the values of a new tensor lie.
    pub(super) fn placed(self, placement: Option<Placement>) -> Self {
        placement.into_iter().for_each(|placement| _ = self.0.placement.set(placement));
        self
    }

    /// The placement, if there is one already or it costs nothing to make.
    pub(super) fn free_placement(&self) -> Option<Placement> {
        match self.storage() {
            Storage::Coordinates(_) => self.placement().ok(),
            _ => self.0.placement.get().cloned(),
        }
    }

    /// Where the values of a list or of compressed fibres lie.
    pub(crate) fn placement(&self) -> Result<Placement> {
        if let Some(known) = self.0.placement.get() {
            return Ok(known.clone());
        }
        let entries = self.coordinates()?;
        let (len, modes) = (entries.len(), row_major(self.order()));
        let placement = Placement { sparsity: Sparsity::new(self.shape().to_vec(), entries.indices, len)?, modes };
        let is_kept = matches!(self.storage(), Storage::Coordinates(_)) || may_keep(placement.sparsity.bytes());
        Ok(if is_kept { self.0.placement.get_or_init(|| placement).clone() } else { placement })
    }
}
