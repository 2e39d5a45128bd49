//! A tensor that is spread over ranks.

use goalc_tensor::storage::forms::coordinates::entry_bytes;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::{DType, Tensor};

use super::block::Block;
use super::layout::Layout;

/// One rank's handle on a tensor that all ranks hold together. Clones share their memory.
#[derive(Debug, Clone)]
pub struct Distributed {
    pub(super) shape: Vec<u64>,
    pub(super) dtype: DType,
    /// `None` if each entry is on one rank, but no rule says which.
    pub(super) layout: Option<Layout>,
    /// No two have an entry in common.
    pub(super) blocks: Vec<Block>,
    pub(super) totals: Totals,
}

/// What every rank knows of all blocks, copies not counted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub stored: u64,
    /// Those of them that are in dense blocks.
    pub dense: u64,
    /// The memory of the fullest rank.
    pub most_bytes: u64,
}

impl Distributed {
    /// The extent of each mode.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The rule by which it is spread, if there is one.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// This rank's blocks, each with the coordinates from which its indices count.
    pub fn blocks(&self) -> impl Iterator<Item = (&[u64], &Tensor)> {
        self.blocks.iter().map(|block| (&block.origin[..], &block.tensor))
    }

    pub(crate) fn zeros(shape: &[u64], dtype: DType) -> Self {
        Self { shape: shape.to_vec(), dtype, layout: None, blocks: Vec::new(), totals: Totals::default() }
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }

    /// The bytes that an entry takes in memory, at most.
    pub(super) fn entry_bytes(&self) -> f64 {
        entry_bytes(if self.is_dense() { &[] } else { &self.shape }, self.dtype) as f64
    }

    /// Whether every element is stored.
    pub fn is_dense(&self) -> bool {
        self.totals.dense > 0 && self.totals.dense as f64 >= volume(&self.shape)
    }

    pub(super) fn is_everywhere(&self, ranks: usize) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.is_everywhere(ranks))
    }

    /// The blocks of which a rank holds the first copy.
    pub(super) fn originals(&self, rank: usize) -> &[Block] {
        if self.layout.as_ref().is_some_and(|layout| layout.copy_offset(rank) > 0) { &[] } else { &self.blocks }
    }
}
