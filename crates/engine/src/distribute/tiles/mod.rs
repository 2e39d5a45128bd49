//! Tiled tensors on ranks. All ranks have the map, and each stored tile has one owner.
//!
//! Some stored tiles, with their images, are a tensor of the same symmetry, and the whole is the sum of the ranks' parts.
//! So a rank computes with the kernels of one process, on its own tiles and those that it [fetches](fetch).
//!
//! - `product` and `combination` share out products, sums and quotients by their true work.
//! - `collect` adds the ranks' terms of a tile at its owner.
//! - `convert` goes to and from arrays and lists, in which `search` looks for blocks.

mod collect;
mod combination;
mod convert;
mod fetch;
mod product;
mod search;

use std::sync::{Arc, OnceLock};

use goalc_base::Result;
use goalc_tensor::storage::tiles::TileMap;
use goalc_tensor::storage::tiles::map::volume_of;
use goalc_tensor::{DType, Symmetry};
use smallvec::SmallVec;

use super::kept::{Digest, digest};
use super::value::{Distributed, Kind, Size};

/// Tiles that belong together are kept together if there are at least so many groups for each share.
const GROUPS_FOR_EACH: usize = 8;

/// Some ranks, in no order.
type Group = SmallVec<[u32; 4]>;

fn join(group: &mut Group, rank: u32) {
    if !group.iter().rev().any(|&member| member == rank) {
        group.push(rank);
    }
}

#[derive(Debug)]
pub struct Tiles {
    pub map: Arc<TileMap>,
    pub owners: Vec<u32>,
    digest: OnceLock<Digest>,
}

impl Tiles {
    pub fn new(map: TileMap, owners: Vec<u32>) -> Arc<Self> {
        Arc::new(Self { map: Arc::new(map), owners, digest: OnceLock::new() })
    }

    /// Shares out the tiles in their order, by the elements that they stand for.
    pub fn spread(map: TileMap, ranks: usize) -> Arc<Self> {
        let item = |(parts, number): (&[u32], u32)| {
            let weight = volume_of(&map.grid, parts) as f64 * map.symmetry.orbit_size(parts) as f64;
            Item { group: parts.first().copied().unwrap_or(0), tile: number, weight }
        };
        let mut owners = vec![0; map.len()];
        for (owner, share) in shares(&mut Vec::from_iter(map.tiles().zip(0..).map(item)), ranks).into_iter().enumerate()
        {
            share.iter().for_each(|item| owners[item.tile as usize] = owner as u32);
        }
        Self::new(map, owners)
    }

    pub fn volume(&self, tile: usize) -> u64 {
        volume_of(&self.map.grid, self.map.tile(tile)) as u64
    }

    pub fn owned_by(&self, rank: usize) -> impl Iterator<Item = u32> {
        (0..).zip(&self.owners).filter(move |(_, owner)| **owner as usize == rank).map(|(tile, _)| tile)
    }

    /// The same tiles under a symmetry with other phases.
    pub fn with_symmetry(self: &Arc<Self>, symmetry: Symmetry) -> Arc<Self> {
        if symmetry == self.map.symmetry {
            return self.clone();
        }
        let mut map = TileMap::clone(&self.map);
        map.symmetry = symmetry;
        Self::new(map, self.owners.clone())
    }

    pub fn permuted(&self, modes: &[usize]) -> Result<Arc<Self>> {
        Ok(Self::new(self.map.permuted(modes)?, self.owners.clone()))
    }

    /// Each tile of a slice stays with the one that it is cut from.
    pub fn slice(&self, mode: usize, range: std::ops::Range<u64>) -> Result<Arc<Self>> {
        let slice = self.map.slice(mode, range)?;
        Ok(Self::new(slice.map, slice.sources.iter().map(|piece| self.owners[piece.tile as usize]).collect()))
    }

    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let grid =
                self.map.grid.iter().map(|own| Vec::from_iter((0..own.len() as u32).map(|part| own.positions(part))));
            let tiles = Vec::from_iter(self.map.tiles());
            digest(&(Vec::from_iter(grid), format!("{:?}", self.map.symmetry.relations()), tiles, &self.owners))
        })
    }

    /// A tensor on these tiles, of which this rank has no block yet.
    pub fn tensor(self: &Arc<Self>, dtype: DType) -> Distributed {
        let mut loads = vec![0; self.owners.iter().max().map_or(0, |&last| last as usize + 1)];
        self.owners.iter().enumerate().for_each(|(tile, &owner)| loads[owner as usize] += self.volume(tile));
        let most_bytes = loads.iter().max().map_or(0, |most| most * dtype.size() as u64);
        let size = Size { stored: loads.iter().sum(), most_bytes };
        Distributed::new(&self.map.shape(), dtype, None, Kind::Tiles(self.clone()), size)
    }
}

/// A tile to be shared out.
#[derive(Clone, Copy)]
struct Item {
    group: u32,
    tile: u32,
    weight: f64,
}

/// Sorts items by their groups, and cuts them into so many runs of about equal weight.
fn shares(items: &mut [Item], count: usize) -> Vec<&mut [Item]> {
    items.sort_by_key(|item| item.group);
    let keeps_groups = items.chunk_by(|a, b| a.group == b.group).count() >= GROUPS_FOR_EACH * count;
    let each = items.iter().map(|item| item.weight).sum::<f64>() / count as f64;
    let (mut lengths, mut before) = (vec![0; count], 0.0);
    for unit in items.chunk_by(|a, b| keeps_groups && a.group == b.group) {
        let weight: f64 = unit.iter().map(|item| item.weight).sum();
        lengths[(((before + weight / 2.0) / each) as usize).min(count - 1)] += unit.len();
        before += weight;
    }
    goalc_tensor::storage::memory::split(items, lengths)
}
