//! Where a sparse tensor has entries, apart from their values. Tensors that are computed entry by entry from another
//! share its sparsity, and with it all that has been found out about it: its order, its rows and its columns.

use std::sync::{Arc, OnceLock};

use goalc_base::Result;

use super::element::{DType, Scalar, Values, with_type};
use super::forms::coordinates::Coordinates;
use super::forms::csr::Csr;
use super::forms::dense::{row_major, strides_for, volume};
use super::forms::indices::Indices;
use super::forms::sliced::Sliced;
use super::kept::{Kept, may_keep};
use super::matching::Matches;
use super::memory;
use super::ordering::groups::Groups;
use super::ordering::keys::{Keys, Mode, Order, ensure_countable};
use super::tensor::{Storage, Tensor};
use super::views::picked;

/// Values get a sliced form once they have been in this many products with a vector. Making it takes about as long.
const USES_BEFORE_SLICING: u32 = 4;

/// The modes that make up the rows of a matrix, and those of its columns.
type Sides = [Vec<usize>; 2];

/// The coordinates of some entries, no two the same.
pub(crate) struct Sparsity {
    pub shape: Vec<u64>,
    pub indices: Vec<Arc<Indices>>,
    pub len: usize,
    /// Where each position of the first mode starts, if the entries were given in that order.
    row_starts: OnceLock<Arc<Vec<u32>>>,
    orders: Kept<Vec<usize>, Order>,
    runs: Kept<Vec<usize>, Arc<Runs>>,
    /// By the shape of the dense modes that follow each entry, the indices of all elements.
    expansions: Kept<Vec<u64>, Vec<Arc<Indices>>>,
    /// The indices, in the order of the runs of some modes.
    sorted: Kept<Vec<usize>, Vec<Arc<Indices>>>,
    matrices: Kept<Sides, Arc<Csr>>,
    numbered: Kept<DType, Tensor>,
    pub(super) matches: Matches,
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
        let (orders, runs, expansions, sorted, matrices, numbered, matches) = Default::default();
        let row_starts = OnceLock::new();
        Ok(Arc::new(Self {
            shape,
            indices,
            len,
            row_starts,
            orders,
            runs,
            expansions,
            sorted,
            matrices,
            numbered,
            matches,
        }))
    }

    /// Says that the entries lie in the order of their first mode, and where each of its positions starts.
    pub fn set_sorted_rows(&self, starts: Arc<Vec<u32>>) {
        if may_keep(size_of_val(&**starts)) {
            self.row_starts.get_or_init(|| starts);
        }
    }

    fn starts_along(&self, modes: &[usize]) -> Option<Arc<Vec<u32>>> {
        self.row_starts.get().filter(|_| modes == [0]).cloned()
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
        if self.starts_along(modes).is_some() {
            return Ok(true);
        }
        let order = self.orders.get_or(modes.to_vec(), || Ok((Keys::new(&self.modes(modes), self.len)?.order(), 0)))?;
        Ok(order != Order::Unsorted)
    }

    pub fn runs(&self, modes: &[usize]) -> Result<Arc<Runs>> {
        self.runs.get_or(modes.to_vec(), || {
            let groups = match self.starts_along(modes) {
                Some(starts) => Groups::of_rows(&starts)?,
                None => Groups::of(&Keys::new(&self.modes(modes), self.len)?)?,
            };
            let firsts = groups.firsts()?;
            let heads = modes.iter().map(|&mode| self.indices[mode].gathered(&firsts).map(Arc::new));
            let heads = Self::new(picked(&self.shape, modes), heads.collect::<Result<_>>()?, groups.len())?;
            let numbers = groups.starts.len() + groups.order.as_ref().map_or(0, Vec::len);
            let bytes = numbers * size_of::<u32>() + heads.bytes();
            Ok((Arc::new(Runs { groups, heads }), bytes))
        })
    }

    /// The indices of the entries, run after run. `runs` are those of `modes`.
    pub fn sorted(&self, modes: &[usize], runs: &Runs) -> Result<Vec<Arc<Indices>>> {
        let Some(order) = &runs.groups.order else { return Ok(self.indices.clone()) };
        self.sorted.get_or(modes.to_vec(), || {
            let sorted = self.indices.iter().map(|indices| indices.gathered(order).map(Arc::new));
            Ok((sorted.collect::<Result<_>>()?, self.bytes()))
        })
    }

    /// The entries as a matrix with these modes for its rows and its columns. Each side's positions must fit 32 bits.
    pub fn csr(&self, sides: [&[usize]; 2]) -> Result<Arc<Csr>> {
        self.matrices.get_or(sides.map(Vec::from), || {
            let csr = Csr::new(&self.shape, &self.indices, self.len, sides, self.starts_along(sides[0]))?;
            let bytes = csr.bytes();
            Ok((Arc::new(csr), bytes))
        })
    }

    /// A tensor of ones with one more mode, in which each entry has its own number.
    pub fn numbered(&self, dtype: DType) -> Result<Tensor> {
        self.numbered.get_or(dtype, || {
            let indices = [&self.indices[..], &[Arc::new(Indices::counting(self.len as u64)?)]].concat();
            let ones = with_type!(dtype, T => T::wrap(memory::filled(self.len, |_, part| part.fill(T::ONE))?));
            let entries = Coordinates { indices, values: Arc::new(ones) };
            let bytes = entries.bytes();
            Ok((Tensor::sparse([&self.shape[..], &[self.len as u64]].concat(), entries), bytes))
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
                Indices::counting(extent)?.repeated(stride, self.len * len / (stride * extent as usize).max(1))
            });
            let all: Vec<_> = repeated.chain(digits).map(|indices| indices.map(Arc::new)).collect::<Result<_>>()?;
            let bytes = all.iter().map(|indices| indices.as_bytes().len()).sum();
            Ok((all, bytes))
        })
    }
}

/// The forms that one tensor's values have been asked for.
#[derive(Default)]
pub(crate) struct Forms {
    by_rows: Kept<Vec<usize>, Arc<Values>>,
    uses: Kept<Sides, u32>,
    sliced: Kept<Sides, Arc<Sliced>>,
}

impl Forms {
    /// The values in the order that a stable sort by some modes gives.
    pub fn sorted(&self, modes: &[usize], order: Option<&[u32]>, values: &Arc<Values>) -> Result<Arc<Values>> {
        let Some(order) = order else { return Ok(values.clone()) };
        self.by_rows.get_or(modes.to_vec(), || {
            let sorted = with_type!(values.dtype(), T => T::wrap(memory::gathered(T::view(values), order)?));
            Ok((Arc::new(sorted), values.as_bytes().len()))
        })
    }

    /// Counts a product with a vector, and gives the sliced form once that pays.
    pub fn sliced(&self, sides: [&[usize]; 2], make: impl FnOnce() -> Result<Sliced>) -> Result<Option<Arc<Sliced>>> {
        let key = sides.map(Vec::from);
        if let Some(known) = self.sliced.get(&key) {
            return Ok(Some(known));
        }
        let uses = self.uses.get(&key).unwrap_or(0);
        self.uses.set(key.clone(), uses.saturating_add(1));
        let sized = || make().map(|sliced| (sliced.bytes(), sliced)).map(|(bytes, sliced)| (Arc::new(sliced), bytes));
        (uses == USES_BEFORE_SLICING).then(|| self.sliced.get_or(key, sized)).transpose()
    }
}

/// How a tensor's values lie on a sparsity: entry after entry, each with a row-major block over any further modes.
#[derive(Clone)]
pub(crate) struct Placement {
    pub sparsity: Arc<Sparsity>,
    /// The tensor's mode for each mode of the sparsity, and then for each of the block.
    pub modes: Vec<usize>,
    pub forms: Arc<Forms>,
}

impl Placement {
    fn new(sparsity: Arc<Sparsity>, order: usize) -> Self {
        Self { sparsity, modes: row_major(order), forms: Arc::default() }
    }

    /// Where the entries at each position of one of the tensor's modes start, if that is known.
    pub fn starts_along(&self, mode: usize) -> Option<Arc<Vec<u32>>> {
        let is_plain = self.modes.len() == self.sparsity.shape.len() && self.modes.first() == Some(&mode);
        self.sparsity.starts_along(&[0]).filter(|_| is_plain)
    }

    /// That of other values at the same entries.
    pub(super) fn for_new_values(self) -> Self {
        Self { forms: Arc::default(), ..self }
    }

    /// That of the tensor whose mode `i` is this one's `modes[i]`.
    pub(super) fn permuted(&self, modes: &[usize]) -> Self {
        let moved = self.modes.iter().filter_map(|old| modes.iter().position(|mode| mode == old));
        Self { modes: moved.collect(), ..self.clone() }
    }
}

impl Tensor {
    /// The tensor with a dense block of values for each entry of a sparsity. The block's modes come last.
    pub(crate) fn on_sparsity(sparsity: &Arc<Sparsity>, block: &[u64], values: Arc<Values>) -> Result<Self> {
        let shape = [&sparsity.shape[..], block].concat();
        let placement = Placement::new(sparsity.clone(), shape.len());
        let entries = Coordinates { indices: sparsity.expanded(block)?, values };
        Ok(Self::sparse(shape, entries).placed(Some(placement)))
    }

    /// Whether it has a dense block of values for each entry of its sparsity.
    pub(crate) fn has_blocks(&self) -> bool {
        self.0.placement.get().is_some_and(|placement| placement.sparsity.shape.len() < self.order())
    }

    /// A sparse tensor with other values at its entries.
    #[doc(hidden)]
    pub fn with_values(&self, values: Values) -> Result<Self> {
        self.with_shared_values(Arc::new(values))
    }

    #[doc(hidden)]
    pub fn with_shared_values(&self, values: Arc<Values>) -> Result<Self> {
        let list = Self::sparse(self.shape().to_vec(), Coordinates { values, ..self.coordinates()? });
        Ok(list.placed(self.free_placement().map(Placement::for_new_values)))
    }

    /// A list without zeros and values of a magnitude below `least`. If it has none, it keeps its sparsity.
    pub(crate) fn pruned(&self, least: f64) -> Result<Self> {
        let is_sparse = matches!(self.storage(), Storage::Coordinates(_) | Storage::Compressed(_));
        if is_sparse && least <= 0.0 && self.nnz() == self.stored() {
            return Ok(self.clone());
        }
        let kept = self.coordinates()?.pruned(least)?;
        Ok(if is_sparse && kept.len() as u64 == self.stored() {
            self.clone()
        } else {
            Self::sparse(self.shape().to_vec(), kept)
        })
    }

    /// Says where the values of a new tensor lie.
    pub(super) fn placed(self, placement: Option<Placement>) -> Self {
        placement.into_iter().for_each(|placement| _ = self.0.placement.set(placement));
        self
    }

    /// The placement, if there is one already or it costs nothing to make.
    pub(crate) fn free_placement(&self) -> Option<Placement> {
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
        let len = entries.len();
        let placement = Placement::new(Sparsity::new(self.shape().to_vec(), entries.indices, len)?, self.order());
        let is_kept = matches!(self.storage(), Storage::Coordinates(_)) || may_keep(placement.sparsity.bytes());
        Ok(if is_kept { self.0.placement.get_or_init(|| placement).clone() } else { placement })
    }
}
