//! Reshaping and selecting on tiles. Each finds the partitions of the new modes, and then copies tile by tile.

use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashMap;

use super::reshape::{Group, packed_strides};
use crate::Symmetry;
use crate::storage::element::with_type;
use crate::storage::forms::dense::row_major;
use crate::storage::memory;
use crate::storage::tiles::map::{Grid, Parts};
use crate::storage::tiles::partition::{LONGEST_MODE, Partition};
use crate::storage::tiles::{TileMap, Tiled};

/// A reshape may multiply the number of tiles only if they keep this many elements on average. Smaller ones cost more
/// than a list of entries.
const FEWEST_TILE_ELEMENTS: f64 = 16.0;

/// `None` if the partitions would be larger than the values, or the tiles too small.
pub fn reshaped(tiled: &Tiled, shape: &[u64], groups: &[Group]) -> Result<Option<Tiled>> {
    let (old, covered) = (tiled.map.shape(), tiled.map.covered());
    let longest = covered.max(old.iter().sum::<u64>() as f64).min(LONGEST_MODE as f64);
    if groups.iter().any(|group| shape[group.new.clone()].iter().product::<u64>() as f64 > longest) {
        return Ok(None);
    }
    let (mut grid, mut merged) = (Grid::new(), Grid::new());
    for group in groups {
        let whole = product(&tiled.map.grid[group.old.clone()])?;
        grid.extend(factors(&whole, &shape[group.new.clone()])?);
        merged.push(whole);
    }
    let merged = self::merged(tiled, merged, groups)?;
    let finer = groups.iter().map(|group| product(&grid[group.new.clone()])).collect::<Result<Grid>>()?;
    let count = merged.map.count_pieces(&finer);
    if count > merged.map.len() as f64 && covered < FEWEST_TILE_ELEMENTS * count {
        return Ok(None);
    }
    let cut = match finer == merged.map.grid {
        true => merged,
        false => merged.regathered(merged.map.refined(finer, Symmetry::none(groups.len()))?, None)?,
    };
    let mut map = TileMap::empty(grid.clone(), Symmetry::none(shape.len()));
    let strides = Vec::from_iter(groups.iter().flat_map(|group| packed_strides(&shape[group.new.clone()])));
    for tile in cut.map.tiles() {
        let mut parts = Parts::new();
        for ((group, whole), &part) in groups.iter().zip(&cut.map.grid).zip(tile) {
            let first = whole.positions(part)[0] as usize;
            parts
                .extend(group.new.clone().map(|mode| grid[mode].part_of(first / strides[mode] % shape[mode] as usize)));
        }
        map.push(&parts)?;
    }
    let values = Arc::into_inner(cut.values).expect("the values have just been copied");
    Tiled::new(Arc::new(map), row_major(shape.len()), values).map(Some)
}

/// The partition of the points of some modes, in row-major order, by the tile that they lie in.
fn product(modes: &[Arc<Partition>]) -> Result<Arc<Partition>> {
    if let [only] = modes {
        return Ok(only.clone());
    }
    Partition::by_key(modes.iter().map(|mode| mode.extent()).product(), |mut point| {
        modes.iter().rev().fold(0, |tile, mode| {
            let position = point % mode.extent() as usize;
            point /= mode.extent() as usize;
            tile * mode.len() + mode.part_of(position) as usize
        })
    })
}

/// The coarsest partitions of modes with these extents whose [`product`] refines `whole`.
fn factors(whole: &Arc<Partition>, extents: &[u64]) -> Result<Grid> {
    if extents.len() == 1 {
        return Ok(vec![whole.clone()]);
    }
    let factor = |(&extent, stride): (&u64, usize)| {
        let period = stride * extent as usize;
        let starts = (0..whole.extent() as usize).step_by(period).flat_map(|start| start..start + stride);
        Partition::by_key(extent, |at| Vec::from_iter(starts.clone().map(|start| whole.part_of(start + at * stride))))
    };
    extents.iter().zip(packed_strides(extents)).map(factor).collect()
}

/// A copy with one mode for each group, without symmetry, and with the last index of each tile fastest.
fn merged(tiled: &Tiled, grid: Grid, groups: &[Group]) -> Result<Tiled> {
    let (old, order) = (&tiled.map.grid, tiled.map.order());
    let (pieces, reader) = (tiled.map.pieces(old)?, tiled.reader(old.clone())?);
    let mut map = TileMap::empty(grid.clone(), Symmetry::none(groups.len()));
    for piece in &pieces {
        let first = |group: &Group| {
            let digit = |point: usize, mode: usize| {
                point * old[mode].extent() as usize + old[mode].positions(piece.parts[mode])[0] as usize
            };
            group.old.clone().fold(0, digit)
        };
        map.push(&Parts::from_iter(groups.iter().zip(&grid).map(|(group, whole)| whole.part_of(first(group)))))?;
    }
    let (source_layout, layout) = (row_major(order), row_major(groups.len()));
    with_type!(tiled.values.dtype(), T => Tiled::filled::<T, ()>((map, &layout), None, false, &|_, out, scratch| {
        reader.view(&pieces[scratch.tile]).read(reader.data(), &source_layout, out, &mut scratch.tables);
    }))
    .map(|(tiled, _)| tiled)
}

/// Some positions of one mode, in any order and with repeats. It keeps the relations that leave that mode in its place.
pub fn taken(tiled: &Tiled, mode: usize, positions: &[u64]) -> Result<Tiled> {
    let old = &tiled.map.grid[mode];
    let new = Partition::by_key(positions.len() as u64, |at| old.part_of(positions[at] as usize))?;
    // For each old part that is chosen from: its new number, and the places within it of the chosen positions.
    let mut chosen = HashMap::new();
    for part in 0..new.len() as u32 {
        let sources = new.positions(part).iter().map(|&at| positions[at as usize] as usize);
        let places = memory::collected(sources.clone().map(|position| old.place_of(position) as u32))?;
        chosen.extend(sources.take(1).map(|position| old.part_of(position)).zip([(part, places)]));
    }
    let mut grid = tiled.map.grid.clone();
    grid[mode] = new;
    let mut map = TileMap::empty(grid, tiled.map.symmetry.subgroup(|relation| relation.source(mode) == mode));
    let mut pieces = tiled.map.pieces(&tiled.map.grid)?;
    pieces.retain(|piece| chosen.contains_key(&piece.parts[mode]) && map.symmetry.is_least(&piece.parts));
    for piece in &pieces {
        let mut parts = piece.parts.clone();
        parts[mode] = chosen[&parts[mode]].0;
        map.push(&parts)?;
    }
    let reader = tiled.reader(tiled.map.grid.clone())?;
    with_type!(tiled.values.dtype(), T => Tiled::filled::<T, ()>((map, &tiled.layout), None, false, &|_, out, scratch| {
        let piece = &pieces[scratch.tile];
        let mut view = reader.view(piece);
        view.axes[mode].places = &chosen[&piece.parts[mode]].1;
        view.read(reader.data(), &tiled.layout, out, &mut scratch.tables);
    }))
    .map(|(tiled, _)| tiled)
}
