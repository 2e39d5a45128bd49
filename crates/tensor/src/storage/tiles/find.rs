//! Finds dense blocks in a dense or a sparse tensor, also where the positions of a block do not adjoin.
//!
//! A fibre is a line of elements along one mode. Each mode is partitioned by its fibres' nonzeros, in one of two ways:
//!
//! - By pattern: positions belong together if they are nonzero in the same fibres. This finds any full blocks.
//! - By charge: positions belong together if a chain of shared fibres joins them. Under a conservation law, such as that
//!   of spin, the other indices fix a position's charge. So this finds the sectors even if they hold zeros.
//!
//! A partition is only a guess. The tiles that it gives are found exactly, and are used only if they are worth it.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashSet;
use rayon::prelude::*;

use super::map::{Grid, Parts, TileMap};
use super::partition::{LONGEST_MODE, Partition};
use super::tiled::Tiled;
use super::view::Tables;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{Dense, volume};
use crate::storage::forms::indices::{BLOCK, Index, Indices, each_width};
use crate::storage::memory;
use crate::storage::tensor::{Storage, Tensor};
use crate::symmetry::Symmetry;

/// The fibres of a dense tensor that are looked at for each mode. A sector of a hundredth of them is rarely missed.
const SAMPLED_FIBRES: u64 = 1024;
/// A dense tensor is not searched if more than this share of a sample of its elements is nonzero.
pub const DENSEST: f64 = 0.75;
/// Tiles of fewer elements, on average, cost more in bookkeeping than their dense arithmetic saves.
const SMALLEST_MEAN_TILE: f64 = 16.0;
/// The bookkeeping of so many tiles is negligible, however small they are.
const FEW_TILES: usize = 64;
/// A sparse tensor of up to this many elements is searched as a dense one.
pub const SMALL_ELEMENTS: f64 = 4096.0;
/// The places at which a list of entries is probed for blocks, before all of it is read.
const PROBES: usize = 32;
/// How many rows further on a probe looks for one that is alike, since the positions of sectors may alternate.
const TWIN_DISTANCE: usize = 16;

impl Tensor {
    /// The tensor in tiled form, if it has blocks that are worth using. It remembers the answer.
    #[doc(hidden)]
    pub fn found_tiles(&self) -> Result<Option<Self>> {
        self.remembered(&Symmetry::none(self.order()), || Ok(self.search_tiles()?.map(Self::tiled)))
    }

    pub(crate) fn search_tiles(&self) -> Result<Option<Tiled>> {
        let shape = self.shape();
        if shape.len() < 2
            || self.stored() == 0
            || self.is_mapped()
            || self.device() != crate::Device::Cpu
            || shape.iter().any(|&extent| extent > LONGEST_MODE)
        {
            return Ok(None);
        }
        match self.storage() {
            Storage::Tiled(tiled) => Ok(Some(tiled.clone())),
            Storage::Dense(dense) => match self.map_of_dense(dense)? {
                Some(map) => Tiled::of_dense(dense, shape)?.regathered(map, None).map(Some),
                None => Ok(None),
            },
            _ if volume(shape) <= SMALL_ELEMENTS => self.row_major()?.search_tiles(),
            _ => {
                let entries = self.coordinates()?;
                map_of_entries(&entries, shape)?.map(|map| Tiled::from_entries(&entries, map)).transpose()
            }
        }
    }

    /// The blocks of a dense tensor, if it has any that are worth using.
    pub(crate) fn map_of_dense(&self, dense: &Dense) -> Result<Option<TileMap>> {
        let shape = self.shape();
        if self.stored() == 0 || dense.distinct_shape(shape) != shape || self.sampled_density() > DENSEST {
            return Ok(None);
        }
        let partition =
            |mut fibres: Fibres| fibres.observe(self, &vec![0; shape.len()]).and_then(|()| fibres.partition());
        let grid: Grid = Fibres::of_each_mode(shape)?.into_iter().map(partition).collect::<Result<_>>()?;
        if !is_worth_tiling(&grid) {
            return Ok(None);
        }
        let tiles = nonzero_tiles(&Tiled::of_dense(dense, shape)?, &grid)?;
        let map = TileMap::of_orbits(grid, Symmetry::none(shape.len()), tiles)?;
        Ok((map.stored() <= DENSEST * volume(shape)).then_some(map))
    }
}

/// Whether a grid has several tiles, and those are not too small.
pub fn is_worth_tiling(grid: &Grid) -> bool {
    let count: f64 = grid.iter().map(|partition| partition.len() as f64).product();
    count > 1.0 && are_large(count as usize, grid.iter().map(|partition| partition.extent() as f64).product())
}

/// The tiles of a grid in which a dense tensor is not zero.
pub fn nonzero_tiles(whole: &Tiled, grid: &Grid) -> Result<Vec<Parts>> {
    let reader = whole.reader(grid.clone())?;
    let tiles = whole.map.pieces(grid)?.into_par_iter().map_init(Tables::default, |tables, piece| {
        let view = reader.view(&piece);
        view.tabulate(&whole.layout, tables);
        let is_zero = with_type!(whole.values.dtype(), T => tables.outer.iter().all(|outer| {
            let data = &reader.data::<T>()[view.start + outer..];
            tables.inner.iter().all(|&inner| data[inner].is_zero())
        }));
        (!is_zero).then_some(piece.parts)
    });
    Ok(tiles.flatten().collect())
}

/// Whether so many tiles of so many elements in all are worth their bookkeeping.
pub fn are_large(tiles: usize, elements: f64) -> bool {
    tiles <= FEW_TILES || elements >= SMALLEST_MEAN_TILE * tiles as f64
}

/// A fixed sample of a dense tensor's fibres along one mode, and what their nonzeros have shown so far.
pub struct Fibres {
    mode: usize,
    samples: Vec<Fibre>,
    /// For each position, the sum of the marks of the fibres in which it is not zero.
    patterns: Vec<u64>,
    /// Each position points to an earlier one of its sector, or to itself.
    leaders: Vec<usize>,
}

struct Fibre {
    /// Its index in the other modes, and 0 in its own.
    index: Vec<u64>,
    mark: u64,
    first_nonzero: Option<usize>,
}

impl Fibres {
    /// No mode may be empty.
    pub fn of_each_mode(shape: &[u64]) -> Result<Vec<Self>> {
        let of_mode = |mode: usize| {
            let (extent, mut rng) = (shape[mode] as usize, fastrand::Rng::with_seed(0));
            let count = volume(shape) as u64 / shape[mode];
            let fibre = |sample: u64| {
                let (mut rest, mut index) =
                    (if count <= SAMPLED_FIBRES { sample } else { rng.u64(..count) }, Vec::new());
                for extent in shape.iter().enumerate().map(|(other, &extent)| if other == mode { 1 } else { extent }) {
                    index.push(rest % extent);
                    rest /= extent;
                }
                Fibre { index, mark: rng.u64(..), first_nonzero: None }
            };
            let samples = (0..count.min(SAMPLED_FIBRES)).map(fibre).collect();
            Ok(Self { mode, samples, patterns: memory::zeroed(extent)?, leaders: memory::collected(0..extent)? })
        };
        (0..shape.len()).map(of_mode).collect()
    }

    /// Looks at a dense part of the tensor, which starts at `origin`.
    pub fn observe(&mut self, part: &Tensor, origin: &[u64]) -> Result<()> {
        let (dense, mut positions) = (part.dense()?, Vec::new());
        for fibre in 0..self.samples.len() {
            self.find_nonzeros(fibre, (&dense, part.shape()), origin, &mut positions);
            positions.drain(..).for_each(|position| self.record(fibre, position));
        }
        Ok(())
    }

    /// The positions in all sampled fibres together.
    pub fn points(&self) -> usize {
        self.samples.len() * self.patterns.len()
    }

    /// As [`Fibres::observe`], but only sets a bit for each such point. Holders of other parts can add theirs.
    pub fn mark(&self, part: &Tensor, origin: &[u64], bits: &mut [u64]) -> Result<()> {
        let (dense, mut positions) = (part.dense()?, Vec::new());
        for fibre in 0..self.samples.len() {
            self.find_nonzeros(fibre, (&dense, part.shape()), origin, &mut positions);
            let points = positions.drain(..).map(|position| fibre * self.patterns.len() + position);
            points.for_each(|point| bits[point / 64] |= 1 << (point % 64));
        }
        Ok(())
    }

    /// Takes in what [`Fibres::mark`] has found.
    pub fn observe_marks(&mut self, bits: &[u64]) {
        let extent = self.patterns.len();
        let points = (0..self.points()).filter(|point| bits[point / 64] >> (point % 64) & 1 == 1);
        points.for_each(|point| self.record(point / extent, point % extent));
    }

    fn find_nonzeros(&self, fibre: usize, (dense, shape): (&Dense, &[u64]), origin: &[u64], found: &mut Vec<usize>) {
        let (index, mode) = (&self.samples[fibre].index, self.mode);
        let offset = |other: usize| {
            let within = index[other].checked_sub(origin[other]).filter(|&within| within < shape[other])?;
            Some(within as usize * dense.strides[other])
        };
        let start: Option<usize> = (0..shape.len()).filter(|&other| other != mode).map(offset).sum();
        let Some(start) = start else { return };
        with_type!(dense.values.dtype(), T => {
            let data = &dense.data::<T>()[start..];
            let nonzeros = (0..shape[mode] as usize).filter(|within| !data[within * dense.strides[mode]].is_zero());
            found.extend(nonzeros.map(|within| origin[mode] as usize + within));
        });
    }

    fn record(&mut self, fibre: usize, position: usize) {
        let Fibre { mark, first_nonzero, .. } = &mut self.samples[fibre];
        self.patterns[position] = self.patterns[position].wrapping_add(*mark);
        let [a, b] = [position, *first_nonzero.get_or_insert(position)].map(|at| leader(&mut self.leaders, at));
        self.leaders[a.max(b)] = a.min(b);
    }

    /// The mode's partition by charge or, if that leaves it whole, by pattern.
    pub fn partition(self) -> Result<Arc<Partition>> {
        let Self { patterns, mut leaders, .. } = self;
        let extent = patterns.len() as u64;
        let sectors = Partition::by_key(extent, |at| (patterns[at] != 0).then(|| leader(&mut leaders, at)))?;
        if sectors.len() > 1 + usize::from(patterns.contains(&0)) {
            return Ok(sectors);
        }
        let alike = Partition::by_key(extent, |position| patterns[position])?;
        Ok(if (alike.len() as f64) * SMALLEST_MEAN_TILE.sqrt() <= extent as f64 { alike } else { sectors })
    }
}

/// The first position of a sector, by union-find with path halving.
fn leader(leaders: &mut [usize], mut position: usize) -> usize {
    while leaders[position] != position {
        leaders[position] = leaders[leaders[position]];
        position = leaders[position];
    }
    position
}

/// The blocks of a list of entries, by pattern. Every tile of such a grid is full or empty.
fn map_of_entries(entries: &Coordinates, shape: &[u64]) -> Result<Option<TileMap>> {
    let is_too_long = |&extent: &u64| extent > entries.len() as u64;
    if shape.iter().any(is_too_long) || !may_have_blocks(entries) {
        return Ok(None);
    }
    let mut patterns =
        shape.iter().map(|&extent| memory::zeroed::<u64>(extent as usize)).collect::<Result<Vec<_>>>()?;
    add_patterns(entries, &vec![0; shape.len()], &mut Vec::from_iter(patterns.iter_mut().map(Vec::as_mut_slice)));
    let partition = |patterns: &Vec<u64>| Partition::by_key(patterns.len() as u64, |position| patterns[position]);
    let grid: Grid = patterns.iter().map(partition).collect::<Result<_>>()?;

    let (mut tiles, mut parts) = (HashSet::<Parts>::new(), Parts::from_elem(0, shape.len()));
    let _claim = memory::claim_array::<Parts>(entries.len() / SMALLEST_MEAN_TILE as usize)?;
    for entry in 0..entries.len() {
        (0..shape.len()).for_each(|mode| parts[mode] = grid[mode].part_of(entries.indices[mode].get(entry) as usize));
        if !tiles.contains(&parts) && tiles.insert(parts.clone()) && !are_large(tiles.len(), entries.len() as f64) {
            return Ok(None);
        }
    }
    let map = TileMap::of_orbits(grid, Symmetry::none(shape.len()), tiles.into_iter().collect())?;
    // Only equal hashes of different patterns could leave a tile that is not full.
    Ok((map.stored() == entries.len() as f64).then_some(map))
}

/// Adds to each position of each mode a hash of every entry's other indices. The entries count from `origin`.
pub fn add_patterns(entries: &Coordinates, origin: &[u64], patterns: &mut [&mut [u64]]) {
    // SplitMix64's finaliser, which all processes compute alike.
    let mixed = |word: u64| {
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    };
    // A fibre is named by a random linear form of its other indices.
    let strides = Vec::from_iter((1..=origin.len() as u64).map(|mode| mixed(mode) as usize | 1));
    let times = |index: u64, stride: usize| index.wrapping_mul(stride as u64);
    let first =
        origin.iter().zip(&strides).fold(0, |all: u64, (&start, &stride)| all.wrapping_add(times(start, stride)));
    for start in (0..entries.len()).step_by(BLOCK) {
        let points = &mut [0; BLOCK][..BLOCK.min(entries.len() - start)];
        entries.add_offsets(start, &strides, points);
        for (mode, (indices, patterns)) in entries.indices.iter().zip(&mut *patterns).enumerate() {
            each_width!(Indices, &**indices, indices => for (index, point) in indices[start..].iter().zip(&*points) {
                let position = origin[mode] + index.wide();
                let fibre = point.wrapping_add(first).wrapping_sub(times(position, strides[mode]));
                // The finaliser keeps 0, which would make an entry at the origin count for nothing.
                patterns[position as usize] = patterns[position as usize].wrapping_add(mixed(!fibre));
            });
        }
    }
}

impl Tensor {
    /// A quick test of whether a search for blocks may find any.
    #[doc(hidden)]
    pub fn may_have_blocks(&self) -> Result<bool> {
        match self.stored() {
            0 => Ok(true),
            _ if self.is_dense() => Ok(self.sampled_density() <= DENSEST),
            _ => self.coordinates().map(|entries| may_have_blocks(&entries)),
        }
    }

    /// Calls `visit` at least once with each tile of a grid in which this tensor, lying at `origin`, has a nonzero.
    #[doc(hidden)]
    pub fn visit_nonzero_tiles(&self, origin: &[u64], grid: &Grid, visit: &mut dyn FnMut(&[u32])) -> Result<()> {
        let mut parts = Parts::from_elem(0, grid.len());
        if !self.is_dense() {
            let entries = self.coordinates()?;
            for entry in 0..entries.len() {
                let position = |mode: usize| (origin[mode] + entries.indices[mode].get(entry)) as usize;
                (0..grid.len()).for_each(|mode| parts[mode] = grid[mode].part_of(position(mode)));
                visit(&parts);
            }
            return Ok(());
        }
        let source = self.as_tile_within(&Vec::from_iter(grid.iter().map(|partition| partition.extent())), origin)?;
        let finer: Grid =
            grid.iter().zip(&source.map.grid).map(|(own, other)| own.meet(other)).collect::<Result<_>>()?;
        for piece in nonzero_tiles(&source, &finer)? {
            (0..grid.len()).for_each(|m| parts[m] = grid[m].part_of(finer[m].positions(piece[m])[0] as usize));
            visit(&parts);
        }
        Ok(())
    }
}

/// A quick test that rules out most unstructured tensors. In a sorted list of blocks, a row, which is a position of the
/// mode that it is sorted by, usually has the length and the end of one of the next few. An unsorted list fails.
fn may_have_blocks(entries: &Coordinates) -> bool {
    let probes = || (0..PROBES).map(|probe| probe * entries.len() / PROBES);
    let is_sorted = |mode: &usize| probes().map(|entry| entries.indices[*mode].get(entry)).is_sorted();
    let Some(sorted) = (0..entries.indices.len()).find(is_sorted) else { return false };
    let (rows, others) =
        (&entries.indices[sorted], [&entries.indices[..sorted], &entries.indices[sorted + 1..]].concat());
    let row_of = |entry: usize| {
        let first_with = |test: &dyn Fn(u64) -> bool| {
            let (mut low, mut high) = (0, entries.len());
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if test(rows.get(middle)) { (low, middle) } else { (middle + 1, high) };
            }
            low
        };
        first_with(&|row| row >= rows.get(entry)).min(entry)..first_with(&|row| row > rows.get(entry)).max(entry + 1)
    };
    let has_twin = |entry: usize| {
        let own = row_of(entry);
        let ends_alike = |row: &Range<usize>| others.iter().all(|mode| mode.get(row.end - 1) == mode.get(own.end - 1));
        let later = std::iter::successors(Some(own.clone()), |row| (row.end < entries.len()).then(|| row_of(row.end)));
        later.skip(1).take(TWIN_DISTANCE).any(|row| row.len() == own.len() && ends_alike(&row))
    };
    2 * probes().filter(|&entry| has_twin(entry)).count() >= PROBES
}
