//! Reads a dense array that has a symmetry into tiles, without ever holding the whole of it.
//!
//! The file is read in slabs, four times: to find its blocks, to see which tiles are zero, to copy one tile of each
//! orbit, and to check the others against it.

use std::path::Path;
use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashMap;

use super::{ReadOptions, Share};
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
use crate::{DType, Entries, Tensor, workers};

/// The bytes of a slab, unless one position of the slowest mode has more. That is little beside any memory limit.
const SLAB_BYTES: u64 = 4 << 20;

impl ReadOptions {
    /// Reads a file as [`Tensor::with_symmetry`] would store it. A large dense `.npy` or `.gtn` file is never in memory
    /// whole, so only what the symmetry and its blocks leave has to fit.
    pub fn read_with_symmetry(&self, path: impl AsRef<Path>, symmetry: &Symmetry) -> Result<Tensor> {
        self.read_symmetric(path.as_ref(), "", symmetry)?.assemble()?.with_symmetry(symmetry)
    }

    /// The tiles of a large dense file, whose errors name the tensor so. Any other file is read as usual, unchecked.
    #[doc(hidden)]
    pub fn read_symmetric(&self, path: &Path, name: &str, symmetry: &Symmetry) -> Result<Entries> {
        match Slabs::open(self, path)?.filter(|slabs| symmetry.ensure_fits(&slabs.shape).is_ok()) {
            Some(slabs) => {
                let map = slabs.map(symmetry.for_type(slabs.dtype))?;
                with_type!(slabs.dtype, T => slabs.tiles::<T>(map, name)).map(|tiled| Tensor::tiled(tiled).into())
            }
            None => self.read(path),
        }
    }
}

/// A file that is read in slabs along its slowest mode.
struct Slabs<'a> {
    options: &'a ReadOptions,
    path: &'a Path,
    count: usize,
    shape: Vec<u64>,
    dtype: DType,
    mode: usize,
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

impl<'a> Slabs<'a> {
    /// None unless the file is a dense array of several slabs.
    fn open(options: &'a ReadOptions, path: &'a Path) -> Result<Option<Self>> {
        let count = path.metadata().map_or(0, |file| if file.is_file() { file.len().div_ceil(SLAB_BYTES) } else { 0 });
        if count < 2 || !super::read::is_dense_array(path) {
            return Ok(None);
        }
        let mut slabs = Self { options, path, count: count as usize, shape: Vec::new(), dtype: DType::F64, mode: 0 };
        let first = slabs.read(0)?;
        let mode = first.shape.iter().zip(first.entries.shape()).position(|(whole, own)| whole != own);
        let Some(mode) = mode.filter(|_| first.shape.iter().all(|extent| (1..=LONGEST_MODE).contains(extent))) else {
            return Ok(None);
        };
        (slabs.count, slabs.dtype, slabs.mode) = (count.min(first.shape[mode]) as usize, first.entries.dtype(), mode);
        Ok(Some(Self { shape: first.shape, ..slabs }))
    }

    fn read(&self, index: usize) -> Result<super::read::Slab> {
        let part = self.options.read_part(self.path, Share { index, count: self.count })?;
        let tally = part.tally();
        part.finish(&tally)
    }

    /// Calls `visit` with the origin and the elements of each slab.
    fn for_each_array(&self, visit: &mut dyn FnMut(&[u64], &Tensor) -> Result<()>) -> Result<()> {
        (0..self.count).try_for_each(|index| {
            let slab = self.read(index)?;
            if (&slab.shape, slab.entries.dtype()) != (&self.shape, self.dtype) {
                return Err(super::Fault::whole("it has changed while it was read").in_file(self.path));
            }
            visit(&slab.origin, &slab.entries.assemble()?)
        })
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

    fn tiles<T: Scalar>(&self, map: TileMap, name: &str) -> Result<Tiled> {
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
