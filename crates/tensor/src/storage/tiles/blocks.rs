//! Tensors from dense blocks, and back.

use std::sync::Arc;

use goalc_base::{Error, Result};
use hashbrown::HashSet;

use super::map::{Grid, Parts, TileMap, volume_of};
use super::partition::Partition;
use super::tiled::Tiled;
use crate::storage::element::Element;
use crate::storage::forms::dense::row_major;
use crate::storage::memory;
use crate::storage::tensor::{Storage, Tensor, ensure_order};
use crate::symmetry::Symmetry;

/// A dense block: its number along each mode, and its elements, the last index fastest.
pub type Block<T> = (Vec<usize>, Vec<T>);

fn grid_of(sizes: &[impl AsRef<[u64]>]) -> Result<Grid> {
    ensure_order(sizes.len())?;
    let partition = |(mode, sizes): (usize, &[u64])| match sizes.iter().position(|&size| size == 0) {
        Some(block) => Err(Error::usage(format!("block {block} of mode {mode} has the extent 0"))),
        None => Partition::of_sizes(sizes),
    };
    sizes.iter().map(AsRef::as_ref).enumerate().map(partition).collect()
}

impl Tensor {
    /// A tensor that is zero but for some dense blocks. `sizes` has the extents of each mode's blocks. Each block comes
    /// with its number along each mode, and has its last index fastest.
    ///
    /// ```
    /// use goalc::tensor::Tensor;
    ///
    /// let a = Tensor::from_blocks(&[[1, 2], [2, 1]], &[([0, 0], [1.0, 2.0]), ([1, 1], [3.0, 4.0])])?;
    /// assert_eq!(a.to_dense::<f64>()?, [1.0, 2.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 4.0]);
    /// assert_eq!(a.to_blocks::<f64>(&a.block_sizes())?[1], (vec![1, 1], vec![3.0, 4.0]));
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn from_blocks<T: Element>(
        sizes: &[impl AsRef<[u64]>],
        blocks: &[(impl AsRef<[usize]>, impl AsRef<[T]>)],
    ) -> Result<Self> {
        let mut map = TileMap::empty(grid_of(sizes)?, Symmetry::none(sizes.len()));
        let counts = Vec::from_iter(map.grid.iter().map(|partition| partition.len()));
        let mut seen = HashSet::new();
        for (key, elements) in blocks.iter().map(|(key, elements)| (key.as_ref(), elements.as_ref())) {
            if key.len() != counts.len() || key.iter().zip(&counts).any(|(number, count)| number >= count) {
                return Err(Error::usage(format!("block {key:?} is outside the {counts:?} blocks of the modes")));
            } else if !seen.insert(key) {
                return Err(Error::usage(format!("block {key:?} is given twice")));
            }
            let parts = Parts::from_iter(key.iter().map(|&number| number as u32));
            if elements.len() != volume_of(&map.grid, &parts) {
                let shape = Vec::from_iter(map.grid.iter().zip(&parts).map(|(partition, &part)| partition.size(part)));
                let message = format!("block {key:?} has {} elements, but its shape is {shape:?}", elements.len());
                return Err(Error::usage(message));
            }
            map.push(&parts)?;
        }
        let values = memory::joined(&Vec::from_iter(blocks.iter().map(|(_, elements)| elements.as_ref())))?;
        Tiled::new(Arc::new(map), row_major(sizes.len()), T::wrap(values)).map(Self::tiled)
    }

    /// For each mode, the extents of its blocks. A tensor that is not tiled is one block.
    pub fn block_sizes(&self) -> Vec<Vec<u64>> {
        match self.storage() {
            Storage::Tiled(tiled) => tiled.map.grid.iter().map(|partition| partition.runs()).collect(),
            _ => self.shape().iter().map(|&extent| Vec::from_iter((extent > 0).then_some(extent))).collect(),
        }
    }

    /// Cuts any tensor into blocks of these sizes, and returns those that are stored, in order. A tiled tensor gives
    /// all that its tiles reach, and another those that are not zero.
    pub fn to_blocks<T: Element>(&self, sizes: &[impl AsRef<[u64]>]) -> Result<Vec<Block<T>>> {
        let sums =
            Vec::from_iter(sizes.iter().map(|s| s.as_ref().iter().fold(0, |sum: u64, &s| sum.saturating_add(s))));
        if sums != self.shape() {
            return Err(Error::usage(format!("the blocks add up to {sums:?}, but the shape is {:?}", self.shape())));
        }
        let blocks = self.cast(T::DTYPE)?.on_grid(grid_of(sizes)?)?;
        let block = |(number, parts): (usize, &[u32])| {
            Ok((parts.iter().map(|&part| part as usize).collect(), memory::joined(&[blocks.tile::<T>(number)])?))
        };
        blocks.map.tiles().enumerate().map(block).collect()
    }

    /// The same tensor on any grid, without symmetry, and with the last index of each tile fastest.
    fn on_grid(&self, grid: Grid) -> Result<Tiled> {
        let symmetry = Symmetry::none(grid.len());
        let Storage::Tiled(source) = self.storage() else {
            let entries = self.coordinates()?.pruned(0.0)?;
            let tile = |entry: usize| {
                Parts::from_iter(grid.iter().zip(&entries.indices).map(|(own, at)| own.part_of(at.get(entry) as usize)))
            };
            let tiles = Vec::from_iter(HashSet::<Parts>::from_iter((0..entries.len()).map(tile)));
            return Tiled::from_entries(&entries, TileMap::of_orbits(grid, symmetry, tiles)?);
        };
        let finer: Grid = grid.iter().zip(&source.map.grid).map(|(new, old)| new.meet(old)).collect::<Result<_>>()?;
        let pieces = source.map.pieces(&finer)?;
        let holder = |parts: &[u32]| {
            Parts::from_iter((0..grid.len()).map(|m| grid[m].part_of(finer[m].positions(parts[m])[0] as usize)))
        };
        let map = TileMap::of_orbits(grid.clone(), symmetry, pieces.iter().map(|p| holder(&p.parts)).collect())?;
        self.only_tiles(map)
    }
}
