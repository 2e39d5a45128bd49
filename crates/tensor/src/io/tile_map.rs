//! The part of a `.gtn` file of version 2 that says which tiles its values are: a list of numbers of 32 bits.
//!
//! `docs/tensor-files.md` gives the layout.

use std::sync::Arc;

use goalc_base::Result;

use super::{Fault, Reading};
use crate::storage::element::Values;
use crate::storage::memory;
use crate::storage::tiles::map::{Grid, Parts};
use crate::storage::tiles::partition::Partition;
use crate::storage::tiles::{TileMap, Tiled};
use crate::symmetry::{MOST_RELATIONS, Phase, Relation, Symmetry};

pub fn to_numbers(Tiled { map, layout, .. }: &Tiled) -> Result<Vec<u32>> {
    let generators = map.symmetry.generators();
    let mut numbers = Vec::from_iter(layout.iter().map(|&mode| mode as u32).chain([generators.len() as u32]));
    for Relation { modes, phase } in generators {
        numbers.extend(modes.into_iter().map(u32::from));
        numbers.push(u32::from(phase.negates) + 2 * u32::from(phase.conjugates));
    }
    let _claim = memory::reserve(&mut numbers, map.shape().iter().sum::<u64>() as usize + map.len() * map.order())?;
    map.grid.iter().for_each(|own| numbers.extend((0..own.extent() as usize).map(|position| own.part_of(position))));
    numbers.extend(map.tiles().flatten());
    Ok(numbers)
}

fn damaged() -> Fault {
    Fault::whole("its map of tiles is damaged")
}

/// The inverse of [`to_numbers`]. It trusts nothing.
pub fn from_numbers(mut numbers: &[u32], shape: &[u64], values: Values) -> Reading<Tiled> {
    let (order, modes) = (shape.len(), Vec::from_iter(0..shape.len() as u32));
    let mut take = |count: usize| numbers.split_off(..count).ok_or_else(damaged);
    let layout = Relation::between(&modes, take(order)?, Phase::NONE).filter(|_| order > 0).ok_or_else(damaged)?;
    let count = Some(take(1)?[0] as usize).filter(|&count| count <= MOST_RELATIONS).ok_or_else(damaged)?;
    let generator = |numbers: &[u32]| {
        let phase = Phase { negates: numbers[order] % 2 == 1, conjugates: numbers[order] >= 2 };
        Relation::between(&modes, &numbers[..order], phase).filter(|_| numbers[order] < 4).ok_or_else(damaged)
    };
    let generators = take(count * (order + 1))?.chunks(order + 1).map(generator).collect::<Reading<Vec<_>>>()?;
    let symmetry = Symmetry::generated(order, &generators).map_err(|_| damaged())?;

    let mut grid = Grid::new();
    for &extent in shape {
        let parts = take(extent as usize)?;
        let partition = Partition::by_key(extent, |position| parts[position])?;
        if parts.iter().enumerate().any(|(position, &part)| partition.part_of(position) != part) {
            return Err(damaged());
        }
        grid.push(partition);
    }
    let is_aligned = (0..order).all(|mode| symmetry.related(mode).iter().all(|&other| grid[other] == grid[mode]));
    let is_within = |parts: &[u32]| parts.iter().zip(&grid).all(|(&part, own)| (part as usize) < own.len());
    if !is_aligned || !numbers.len().is_multiple_of(order) || !numbers.chunks(order).all(is_within) {
        return Err(damaged());
    }
    let mut map = TileMap::empty(grid.clone(), symmetry.clone());
    numbers.chunks(order).try_for_each(|parts| map.push(parts))?;
    let orbits = TileMap::of_orbits(grid, symmetry, memory::collected(map.tiles().map(Parts::from_slice))?)?;
    if orbits.len() != map.len() || map.stored() != values.len() as f64 {
        return Err(damaged());
    }
    Ok(Tiled::new(Arc::new(map), (0..order).map(|place| layout.source(place)).collect(), values)?)
}
