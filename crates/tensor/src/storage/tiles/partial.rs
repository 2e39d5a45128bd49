//! Some of a tensor's tiles. With their images they are a tensor of the same shape and symmetry, and the whole is the
//! sum of such parts. That is how several holders share a tiled tensor.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::map::{Grid, Piece, TileMap, for_each_choice, volume_of};
use super::partition::Partition;
use super::tiled::Tiled;
use super::view::Tables;
use crate::storage::element::{DType, Scalar, with_type};
use crate::storage::forms::dense::row_major;
use crate::storage::memory;
use crate::storage::tensor::{Storage, Tensor};
use crate::symmetry::Symmetry;

impl TileMap {
    /// The map of the tiles with these numbers, in this order.
    pub fn subset(&self, numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut map = Self::empty(self.grid.clone(), self.symmetry.clone());
        numbers.into_iter().try_for_each(|number| map.push(self.tile(number as usize)))?;
        Ok(map)
    }

    /// That of a tensor which is zero outside a window.
    pub fn of_window(shape: &[u64], window: &[Range<u64>]) -> Result<Self> {
        let sides =
            |(&extent, range): (&u64, &Range<u64>)| Partition::by_key(extent, |at| range.contains(&(at as u64)));
        let grid: Grid = shape.iter().zip(window).map(sides).collect::<Result<_>>()?;
        let inside = Vec::from_iter(grid.iter().zip(window).map(|(sides, range)| sides.part_of(range.start as usize)));
        let mut map = Self::empty(grid, Symmetry::none(shape.len()));
        map.push(&inside).map(|()| map)
    }
}

impl Tiled {
    /// A tensor without tiles, on the coarsest grid.
    pub fn zeros(shape: &[u64], dtype: DType) -> Result<Self> {
        let values = with_type!(dtype, T => T::wrap(Vec::new()));
        Self::new(Arc::new(TileMap::whole(shape)?.subset([])?), row_major(shape.len()), values)
    }

    /// A dense tensor as the one tile of a map. It is copied only if its array has gaps.
    pub fn of_one(map: TileMap, tile: &Tensor) -> Result<Self> {
        let (dense, layout) = (tile.dense()?, tile.dense()?.layout());
        let fills = dense.is_packed(tile.shape(), &layout) && dense.values.len() as u64 == tile.stored();
        let values = match fills {
            true => dense.values,
            false => {
                Arc::new(with_type!(tile.dtype(), T => T::wrap(dense.copy_elements::<T>(tile.shape(), &layout, None)?)))
            }
        };
        let mut tiled = Self::new(Arc::new(map), layout, with_type!(tile.dtype(), T => T::wrap(Vec::new())))?;
        tiled.values = values;
        Ok(tiled)
    }

    pub fn into_tensor(self) -> Tensor {
        Tensor::tiled(self)
    }

    /// Writes the tiles of any map end to end, each in the order `layout`.
    fn read_tiles<T: Scalar>(&self, map: &TileMap, layout: &[usize], out: &mut [T]) -> Result<()> {
        let finer: Grid = map.grid.iter().zip(&self.map.grid).map(|(new, old)| new.meet(old)).collect::<Result<_>>()?;
        let index = self.index(finer.clone())?;
        if finer == map.grid {
            let tiles = memory::split(out, map.tiles().map(|parts| volume_of(&map.grid, parts)));
            let read = |tables: &mut Tables, (number, out)| index.read(map.tile(number), layout, out, tables);
            tiles.into_par_iter().enumerate().for_each_init(Tables::default, read);
            return Ok(());
        }
        // A tensor without values gives the places at which to write.
        let target = Self::new(Arc::new(map.clone()), layout.to_vec(), T::wrap(Vec::new()))?;
        let (places, mut tables) = (target.reader(finer.clone())?, Default::default());
        let children = Vec::from_iter(map.grid.iter().zip(&finer).map(|(own, finer)| own.children(finer)));
        out.fill(T::ZERO);
        for (parts, tile) in map.tiles().zip(0..) {
            let lists: SmallVec<[&[u32]; 6]> = children.iter().zip(parts).map(|(of, &p)| &of[p as usize][..]).collect();
            for_each_choice(&lists, &mut |parts| {
                if let Some(source) = index.view(parts) {
                    let place = places.view(&Piece { parts: parts.into(), tile, relation: 0 });
                    place.add_from(out, &source, index.reader.data(), &mut tables);
                }
            });
        }
        Ok(())
    }
}

impl Tensor {
    /// Writes the tiles of a map end to end, each in the order `layout`. This tensor lies at `origin` of the map's
    /// shape, and the rest of that is zero.
    #[doc(hidden)]
    pub fn read_tiles<T: Scalar>(&self, origin: &[u64], map: &TileMap, layout: &[usize], out: &mut [T]) -> Result<()> {
        let source = match self.storage() {
            _ if map.len() == 0 => return Ok(()),
            Storage::Tiled(tiled) if self.shape() == map.shape() => tiled.clone(),
            Storage::Dense(_) if self.stored() > 0 => self.as_tile_within(&map.shape(), origin)?,
            _ => Tiled::from_entries(&self.coordinates()?.moved(self.shape(), &map.shape(), origin)?, {
                let mut stored = map.clone();
                stored.symmetry = Symmetry::none(map.order());
                stored
            })?,
        };
        source.read_tiles(map, layout, out)
    }

    /// A dense tensor as the one tile of a larger one.
    pub(super) fn as_tile_within(&self, shape: &[u64], origin: &[u64]) -> Result<Tiled> {
        let window = Vec::from_iter(origin.iter().zip(self.shape()).map(|(&start, &extent)| start..start + extent));
        Ok(Tiled::of_dense(&self.dense()?, self.shape())?.with_map(TileMap::of_window(shape, &window)?))
    }

    /// A copy of the tiles of a map.
    #[doc(hidden)]
    pub fn only_tiles(&self, map: TileMap) -> Result<Tiled> {
        let layout = row_major(map.order());
        with_type!(self.dtype(), T => {
            let mut values = Tiled::allocate::<T>(&map, None)?;
            self.read_tiles(&vec![0; self.order()], &map, &layout, &mut values)?;
            Tiled::new(Arc::new(map), layout, T::wrap(values))
        })
    }

    /// Its tiles, if it is dense or they lie on this grid.
    #[doc(hidden)]
    pub fn tiles_on(&self, grid: &Grid) -> Result<Option<Tiled>> {
        match self.storage() {
            Storage::Tiled(tiled) if tiled.map.grid == *grid => Ok(Some(tiled.clone())),
            Storage::Dense(_) => self.as_tiles().map(Some),
            _ => Ok(None),
        }
    }
}
