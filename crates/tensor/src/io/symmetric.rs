//! Reads a dense array that has a symmetry into tiles, without ever holding the whole of it.
//!
//! The array is read in slabs, four times: to find its blocks, to see which tiles are zero, to copy one tile of each
//! orbit, and to check the others against it.

use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashMap;

use super::large::{LARGEST_SHARE, Slabs};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::row_major;
use crate::storage::memory;
use crate::storage::tiles::convert::positions_of;
use crate::storage::tiles::find::{Fibres, is_worth_tiling, nonzero_tiles};
use crate::storage::tiles::map::{Grid, Parts, Piece, cut_for, volume_of};
use crate::storage::tiles::partition::{LONGEST_MODE, Partition};
use crate::storage::tiles::view::Tables;
use crate::storage::tiles::{TileMap, Tiled};
use crate::symmetry::Symmetry;
use crate::symmetry::tolerance::{Deviation, furthest, largest_finite};
use crate::{Tensor, workers};

/// The checked tiles of a tensor that stays in its file, unless they would not fit. `name` is for errors.
pub(crate) fn tiles_of_mapped(tensor: &Tensor, name: &str, symmetry: &Symmetry) -> Result<Option<Tensor>> {
    Slabs::of_mapped(tensor)?.map_or(Ok(None), |slabs| slabs.tiles(name, symmetry))
}

/// One slab, and how its tiles lie in the grid of the whole tensor.
struct Slab<'a> {
    whole: Tiled,
    origin: &'a [u64],
    /// The whole tensor's grid within the slab.
    own: Grid,
    /// The whole tensor's grid, cut further at the slab's ends.
    finer: Grid,
    mode: usize,
}

impl Slab<'_> {
    /// The tile of another grid over the whole tensor that holds one of the slab's.
    fn holder(&self, parts: &[u32], grid: &Grid) -> Parts {
        let first = self.origin[self.mode] + u64::from(self.own[self.mode].positions(parts[self.mode])[0]);
        let mut holder = Parts::from_slice(parts);
        holder[self.mode] = grid[self.mode].part_of(first as usize);
        holder
    }
}

impl Slabs<'_> {
    /// The checked tiles, unless they would not fit. `name` is for errors.
    pub(super) fn tiles(&self, name: &str, symmetry: &Symmetry) -> Result<Option<Tensor>> {
        if !self.shape.iter().all(|extent| (1..=LONGEST_MODE).contains(extent)) {
            return Ok(None);
        }
        let map = self.map(symmetry.for_type(self.dtype))?;
        let bytes = map.stored() * self.dtype.size() as f64;
        if bytes > LARGEST_SHARE * memory::room_for(bytes / LARGEST_SHARE, None) as f64 {
            return Ok(None);
        }
        with_type!(self.dtype, T => self.gather::<T>(map, name)).map(|tiled| Some(Tensor::tiled(tiled)))
    }

    fn for_each(&self, grid: &Grid, visit: &mut dyn FnMut(&Slab) -> Result<()>) -> Result<()> {
        self.for_each_array(&mut |origin, array| {
            let (mode, all) = (self.mode, &grid[self.mode]);
            let range = origin[mode] as usize..(origin[mode] + array.shape()[mode]) as usize;
            let (mut own, mut finer) = (grid.clone(), grid.clone());
            own[mode] = Partition::by_key(range.len() as u64, |at| all.part_of(range.start + at))?;
            finer[mode] = Partition::by_key(all.extent(), |at| (all.part_of(at), range.contains(&at)))?;
            visit(&Slab { whole: array.as_tiles()?, origin, own, finer, mode })
        })
    }

    /// One tile of each orbit that is not zero.
    fn map(&self, symmetry: Symmetry) -> Result<TileMap> {
        let mut fibres = Fibres::of_each_mode(&self.shape)?;
        self.for_each_array(&mut |origin, array| fibres.iter_mut().try_for_each(|own| own.observe(array, origin)))?;
        let mut grid: Grid = fibres.into_iter().map(Fibres::partition).collect::<Result<_>>()?;
        if !is_worth_tiling(&grid) {
            grid = TileMap::whole(&self.shape)?.grid;
        }
        cut_for(&mut grid, &symmetry)?;
        let mut tiles = hashbrown::HashSet::new();
        self.for_each(&grid, &mut |slab| {
            tiles.extend(nonzero_tiles(&slab.whole, &slab.own)?.iter().map(|parts| slab.holder(parts, &grid)));
            Ok(())
        })?;
        TileMap::of_orbits(grid, symmetry, tiles.into_iter().collect())
    }

    fn gather<T: Scalar>(&self, map: TileMap, name: &str) -> Result<Tiled> {
        let (map, layout) = (Arc::new(map), row_major(self.shape.len()));
        let numbers: HashMap<&[u32], u32> = map.tiles().zip(0..).collect();
        // Calls `visit` with each tile of a slab, once for each relation that takes it into a stored tile.
        let for_each_image = |slab: &Slab, visit: &mut dyn FnMut(&Piece, Piece)| {
            for piece in slab.whole.map.pieces(&slab.own)? {
                workers::poll();
                let (holder, parts) = (slab.holder(&piece.parts, &map.grid), slab.holder(&piece.parts, &slab.finer));
                for (relation, own) in (0..).zip(map.symmetry.relations()) {
                    if let Some(&tile) = numbers.get(&Parts::from_iter(own.image(&holder))[..]) {
                        visit(&piece, Piece { parts: parts.clone(), tile, relation });
                    }
                }
            }
            Ok(())
        };

        // A tensor without values gives the places at which to write.
        let places = Tiled::new(map.clone(), layout.clone(), T::wrap(Vec::new()))?;
        let (mut values, mut tables) = (memory::zeroed::<T>(map.stored() as usize)?, Default::default());
        self.for_each(&map.grid, &mut |slab| {
            let (from, to) = (slab.whole.reader(slab.own.clone())?, places.reader(slab.finer.clone())?);
            for_each_image(slab, &mut |piece, stored| {
                if stored.relation == 0 {
                    to.view(&stored).add_from(&mut values, &from.view(piece), from.data(), &mut tables);
                }
            })
        })?;
        let largest = largest_finite(&values);
        let tiled = Tiled::new(map.clone(), layout.clone(), T::wrap(values))?;

        let (mut worst, mut tables) = (None, Tables::default());
        self.for_each(&map.grid, &mut |slab| {
            let (from, stored) = (slab.whole.reader(slab.own.clone())?, tiled.reader(slab.finer.clone())?);
            let longest = slab.whole.map.pieces(&slab.own)?.iter().map(|p| volume_of(&slab.own, &p.parts)).max();
            let mut buffers = memory::zeroed::<T>(2 * longest.unwrap_or(0))?;
            for_each_image(slab, &mut |piece, image| {
                let len = volume_of(&slab.own, &piece.parts);
                let (own, expected) = buffers[..2 * len].split_at_mut(len);
                from.view(piece).read(from.data(), &layout, own, &mut tables);
                stored.view(&image).read(stored.data(), &layout, expected, &mut tables);
                let deviation = furthest(own, |place| expected[place]).map(|(place, distance)| {
                    let (mut index, relation) =
                        (slab.origin.to_vec(), &map.symmetry.relations()[usize::from(image.relation)]);
                    positions_of(&slab.own, &piece.parts, &layout, place).for_each(|(mode, at)| index[mode] += at);
                    let values = [own[place], relation.phase.of(expected[place])].map(T::to_complex);
                    Deviation { distance, index, relation: relation.clone(), values }
                });
                worst = Deviation::worse(worst.take(), deviation);
            })
        })?;
        worst.map_or(Ok(()), |worst| worst.ensure_rounding(name, largest, T::DTYPE))?;
        Ok(tiled)
    }
}
