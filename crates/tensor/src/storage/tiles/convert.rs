//! Copies between tiles and the other forms, and from one grid of tiles to another.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashMap;

use super::map::{Grid, Parts, Slice, TileMap, volume_of};
use super::partition::{LONGEST_MODE, Partition};
use super::tiled::Tiled;
use super::view::{Axis, Tables, View};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{self, Dense, count_nonzeros, row_major, strides_for};
use crate::storage::forms::indices::Indices;
use crate::storage::memory;
use crate::symmetry::Phase;
use crate::workers;

impl Tiled {
    /// The tiles of a map on a finer grid, which the tensor must have the symmetry of.
    pub fn regathered(&self, map: TileMap, limit: Option<u64>) -> Result<Self> {
        let index = self.index(map.grid.clone())?;
        with_type!(self.values.dtype(), T => Self::filled::<T, ()>((map, &self.layout), limit, false, &|parts, out, scratch| {
            index.read(parts, &self.layout, out, &mut scratch.tables);
        }))
        .map(|(tiled, _)| tiled)
    }

    /// The same tensor without the tiles that hold only zeros.
    pub fn without_zero_tiles(&self) -> Result<Self> {
        let mut map = TileMap::empty(self.map.grid.clone(), self.map.symmetry.clone());
        with_type!(self.values.dtype(), T => {
            let mut kept = Vec::new();
            for (number, parts) in self.map.tiles().enumerate() {
                if self.tile::<T>(number).iter().any(|value| !value.is_zero()) {
                    map.push(parts)?;
                    kept.push(self.tile::<T>(number));
                }
            }
            if kept.len() == self.map.len() {
                return Ok(self.clone());
            }
            Self::new(Arc::new(map), self.layout.clone(), T::wrap(memory::joined(&kept)?))
        })
    }

    /// A copy of a range of one mode. It keeps the relations that leave that mode in its place.
    pub fn slice(&self, mode: usize, range: Range<u64>) -> Result<Self> {
        let Slice { map, finer, sources } = self.map.slice(mode, range)?;
        let reader = self.reader(finer)?;
        with_type!(self.values.dtype(), T => Self::filled::<T, ()>((map, &self.layout), None, false, &|_, out, scratch| {
            reader.view(&sources[scratch.tile]).read(reader.data(), &self.layout, out, &mut scratch.tables);
        }))
        .map(|(tiled, _)| tiled)
    }

    /// Tensors end to end along a mode, if they agree in their other partitions, their symmetry and their layout.
    pub fn concatenated(pieces: &[&Self], mode: usize) -> Result<Option<Self>> {
        let (first, symmetry) = (pieces[0], &pieces[0].map.symmetry);
        let agrees = |piece: &&Self| {
            (0..first.map.order()).all(|other| other == mode || piece.map.grid[other] == first.map.grid[other])
                && (&piece.map.symmetry, &piece.layout) == (symmetry, &first.layout)
                && piece.values.dtype() == first.values.dtype()
        };
        let extent = pieces.iter().map(|piece| piece.map.grid[mode].extent()).sum();
        if !pieces.iter().all(agrees) || symmetry.related(mode).len() > 1 || extent > LONGEST_MODE {
            return Ok(None);
        }
        let partitions = || pieces.iter().map(|piece| &piece.map.grid[mode]).enumerate();
        let mut keys =
            partitions().flat_map(|(piece, own)| (0..own.extent()).map(move |at| (piece, own.part_of(at as usize))));
        let mut map = TileMap::empty(first.map.grid.clone(), symmetry.clone());
        map.grid[mode] = Partition::by_key(extent, |_| keys.next())?;
        let mut earlier_parts = 0;
        for piece in pieces {
            for mut parts in piece.map.tiles().map(Parts::from_slice) {
                parts[mode] += earlier_parts;
                map.push(&parts)?;
            }
            earlier_parts += piece.map.grid[mode].len() as u32;
        }
        let values = with_type!(first.values.dtype(), T => {
            T::wrap(memory::joined(&Vec::from_iter(pieces.iter().map(|piece| T::view(&piece.values))))?)
        });
        Self::new(Arc::new(map), first.layout.clone(), values).map(Some)
    }

    /// Adds all elements into a dense array.
    pub fn add_to<T: Scalar>(&self, array: &mut [T], strides: &[usize]) -> Result<()> {
        let (grid, mut tables) = (&self.map.grid, Default::default());
        let reader = self.reader(grid.clone())?;
        for piece in self.map.pieces(grid)? {
            workers::poll();
            let axis = |mode: usize| Axis { places: grid[mode].positions(piece.parts[mode]), stride: strides[mode] };
            let target = View { start: 0, axes: (0..grid.len()).map(axis).collect(), phase: Phase::NONE };
            target.add_from(array, &reader.view(&piece), reader.data(), &mut tables);
        }
        Ok(())
    }

    /// All elements, the last index fastest.
    pub fn to_dense(&self, limit: Option<u64>) -> Result<Dense> {
        let (shape, layout) = (self.map.shape(), row_major(self.map.order()));
        with_type!(self.values.dtype(), T => {
            let mut array = dense::allocate::<T>(&shape, limit)?;
            self.add_to(&mut array, &strides_for(&shape, &layout))?;
            Ok(Dense::packed(T::wrap(array), &shape, &layout))
        })
    }

    /// The number of elements that are not zero.
    pub fn nonzeros(&self) -> usize {
        let in_tile = |number| with_type!(self.values.dtype(), T => count_nonzeros(self.tile::<T>(number)));
        self.map.tiles().enumerate().map(|(number, parts)| in_tile(number) * self.map.symmetry.orbit_size(parts)).sum()
    }

    /// The elements that are not zero, tile by tile.
    pub fn to_coordinates(&self) -> Result<Coordinates> {
        let (grid, shape, count) = (&self.map.grid, self.map.shape(), self.nonzeros());
        memory::ensure_room("a sparse tensor", count as f64 * entry_bytes(&shape, self.values.dtype()) as f64, None)?;
        let mut indices = shape.iter().map(|&extent| Indices::zeroed(extent, count)).collect::<Result<Vec<_>>>()?;
        let (reader, layout, mut tables) = (self.reader(grid.clone())?, row_major(grid.len()), Tables::default());
        let values = with_type!(self.values.dtype(), T => {
            let (mut values, mut next) = (memory::zeroed::<T>(count)?, 0);
            for piece in self.map.pieces(grid)? {
                workers::poll();
                let mut elements = memory::zeroed::<T>(volume_of(grid, &piece.parts))?;
                reader.view(&piece).read(reader.data(), &layout, &mut elements, &mut tables);
                for (point, value) in elements.into_iter().enumerate().filter(|(_, value)| !value.is_zero()) {
                    for (mode, position) in positions_of(grid, &piece.parts, &layout, point) {
                        indices[mode].set(next, position);
                    }
                    values[next] = value;
                    next += 1;
                }
            }
            T::wrap(values)
        });
        Ok(Coordinates::new(indices, values))
    }

    /// Puts entries into the tiles of a map without symmetry. Those for which it has no tile are left out.
    pub fn from_entries(entries: &Coordinates, map: TileMap) -> Result<Self> {
        let layout = row_major(map.order());
        let values = with_type!(entries.values.dtype(), T => {
            let mut values = dense::allocate::<T>(&[map.stored() as u64], None)?;
            let _claim = memory::claim_array::<(&[u32], &mut [T])>(3 * map.len())?;
            let tiles = memory::split(&mut values, map.tiles().map(|parts| volume_of(&map.grid, parts)));
            let mut tiles: HashMap<&[u32], &mut [T]> = map.tiles().zip(tiles).collect();
            let mut parts = Parts::from_elem(0, map.order());
            for (entry, &value) in T::view(&entries.values).iter().enumerate() {
                let mut point = 0;
                for (mode, partition) in map.grid.iter().enumerate() {
                    let position = entries.indices[mode].get(entry) as usize;
                    parts[mode] = partition.part_of(position);
                    point = point * partition.size(parts[mode]) + partition.place_of(position);
                }
                tiles.get_mut(&parts[..]).into_iter().for_each(|tile| tile[point] = value);
            }
            drop(tiles);
            T::wrap(values)
        });
        Self::new(Arc::new(map), layout, values)
    }
}

/// Each mode, with its position at one of a tile's points. Those are numbered in the order `layout`.
pub fn positions_of(
    grid: &Grid,
    parts: &[u32],
    layout: &[usize],
    mut point: usize,
) -> impl Iterator<Item = (usize, u64)> {
    layout.iter().rev().map(move |&mode| {
        let positions = grid[mode].positions(parts[mode]);
        let position = positions[point % positions.len()];
        point /= positions.len();
        (mode, u64::from(position))
    })
}
