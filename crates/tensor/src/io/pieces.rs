//! Hands a tensor to the writers in small pieces, so that writing never needs a second copy of it.

use std::io;

use goalc_base::ErrorKind;

use super::Share;
use crate::Tensor;
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::memory;
use crate::storage::tensor::Storage;

/// The entries or elements of a piece where memory is short, which take about a megabyte, ...
const SMALL_PIECE: usize = 1 << 16;
/// ... and otherwise, which keep all threads of a host busy.
const LARGE_PIECE: usize = 1 << 21;
/// The room that large pieces need, in bytes: enough for a few copies of one with many modes.
const ROOM_FOR_LARGE_PIECES: u64 = 256 << 20;
/// A tensor is cut into at most so many slabs at a time, since each slab of a sparse one takes a pass over its entries.
const MOST_SLABS: u64 = 32;

type Visit<'a, T> = &'a mut dyn FnMut(&T) -> io::Result<()>;

/// Cuts a tensor into slabs that follow one another in some order of its modes.
struct Slabs<'a> {
    /// The modes, the slowest first.
    layout: &'a [usize],
    /// How many times too large a slab is.
    excess: &'a dyn Fn(&Tensor) -> f64,
}

impl Slabs<'_> {
    /// Visits each slab and its origin, where the tensor itself lies at `origin`.
    fn for_each(
        &self,
        tensor: &Tensor,
        origin: &[u64],
        visit: &mut dyn FnMut(&Tensor, &[u64]) -> io::Result<()>,
    ) -> io::Result<()> {
        let wanted = (self.excess)(tensor).ceil() as u64;
        let Some(&mode) = self.layout.iter().find(|&&mode| wanted > 1 && tensor.shape()[mode] > 1) else {
            return visit(tensor, origin);
        };
        let extent = tensor.shape()[mode];
        let count = wanted.min(MOST_SLABS).min(extent) as usize;
        (0..count).try_for_each(|index| {
            let range = Share { index, count }.of(extent);
            let mut own_origin = origin.to_vec();
            own_origin[mode] += range.start;
            self.for_each(&tensor.slice(mode, range).map_err(io::Error::other)?, &own_origin, visit)
        })
    }
}

/// The entries or elements that a piece should have, given the memory that is left.
pub fn affordable_size() -> usize {
    let is_short = memory::budget::room_for(ROOM_FOR_LARGE_PIECES).is_some_and(|room| room < ROOM_FOR_LARGE_PIECES);
    if is_short { SMALL_PIECE } else { LARGE_PIECE }
}

/// Visits tensors, dense or sparse, whose elements end to end are those of this one, the last index fastest.
pub fn for_row_major_slabs(tensor: &Tensor, size: usize, visit: Visit<Tensor>) -> io::Result<()> {
    let excess = |slab: &Tensor| volume(slab.shape()) / size as f64;
    let (layout, origin) = (row_major(tensor.order()), vec![0; tensor.order()]);
    match tensor.storage() {
        Storage::Dense(dense) if dense.is_packed(tensor.shape(), &layout) => visit(tensor),
        _ => Slabs { layout: &layout, excess: &excess }.for_each(tensor, &origin, &mut |slab, _| visit(slab)),
    }
}

/// The nonzeros of a block, with the coordinates that they have in a whole tensor.
pub struct Nonzeros<'a> {
    block: Tensor,
    origin: &'a [u64],
    shape: &'a [u64],
    /// Whether they must come in increasing order, and the block does not hold them so.
    needs_sorting: bool,
    piece_size: usize,
}

impl<'a> Nonzeros<'a> {
    /// In any order. The block lies at `origin` within `shape`.
    pub fn new(block: &Tensor, origin: &'a [u64], shape: &'a [u64]) -> goalc_base::Result<Self> {
        ensure_not_endless(block, entry_bytes(shape, block.dtype()))?;
        Ok(Self { block: block.clone(), origin, shape, needs_sorting: false, piece_size: affordable_size() })
    }

    /// The same in increasing order, the last index fastest. They are sorted now if there is room, or else slab by slab.
    pub fn sorted(self) -> goalc_base::Result<Self> {
        if self.block.is_dense() {
            return Ok(Self { needs_sorting: true, ..self });
        }
        match self.block.coordinates().and_then(|entries| entries.sorted(self.block.shape())) {
            Ok(entries) => Ok(Self {
                block: Tensor::sparse(self.block.shape().to_vec(), entries),
                piece_size: affordable_size(),
                ..self
            }),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(Self { needs_sorting: true, ..self }),
            Err(error) => Err(error),
        }
    }

    pub fn count(&self) -> u64 {
        self.block.nnz()
    }

    /// Visits lists that hold all the nonzeros between them. Each call visits the same lists.
    pub fn for_each(&self, visit: Visit<Coordinates>) -> io::Result<()> {
        let mut visit_slab = |slab: &Tensor, origin: &[u64]| {
            let list = self.listed(slab, origin).map_err(io::Error::other)?;
            visit(&list)
        };
        let in_order = row_major(self.shape.len());
        let excess = |slab: &Tensor| slab.stored() as f64 / self.piece_size as f64;
        match self.block.storage() {
            Storage::Dense(dense) => {
                let layout = if self.needs_sorting { &in_order } else { &dense.layout() };
                Slabs { layout, excess: &excess }.for_each(&self.block, self.origin, &mut visit_slab)
            }
            _ if self.needs_sorting => {
                Slabs { layout: &in_order, excess: &excess }.for_each(&self.block, self.origin, &mut visit_slab)
            }
            _ if self.count() == self.block.stored() && self.block.shape() == self.shape => {
                visit_slab(&self.block, self.origin)
            }
            _ => {
                let all = self.block.coordinates().map_err(io::Error::other)?;
                (0..all.len()).step_by(self.piece_size).try_for_each(|start| {
                    let piece = all.copied(start..all.len().min(start + self.piece_size)).map_err(io::Error::other)?;
                    visit_slab(&Tensor::sparse(self.block.shape().to_vec(), piece), self.origin)
                })
            }
        }
    }

    fn listed(&self, slab: &Tensor, origin: &[u64]) -> goalc_base::Result<Coordinates> {
        let list = match (slab.is_dense(), self.needs_sorting) {
            (true, true) => slab.row_major()?.coordinates()?,
            (false, true) => slab.coordinates()?.sorted(slab.shape())?,
            (_, false) => slab.coordinates()?,
        };
        let list = if list.len() as u64 > slab.nnz() { list.pruned(0.0)? } else { list };
        list.moved(slab.shape(), self.shape, origin)
    }
}

/// Refuses a tensor that repeats a few values over more elements than could be read back, at so many bytes each.
pub fn ensure_not_endless(tensor: &Tensor, entry_bytes: usize) -> goalc_base::Result<()> {
    let repeats = tensor.is_dense() && tensor.stored() > tensor.bytes() / tensor.dtype().size() as u64;
    memory::ensure_free(
        "the tensor of this file",
        if repeats { volume(tensor.shape()) * entry_bytes as f64 } else { 0.0 },
    )
}
