//! Which tiles a tensor has. A map holds no values, so the planner computes with maps as the kernels do.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use smallvec::SmallVec;

use super::partition::Partition;
use crate::storage::memory;
use crate::storage::views::picked;
use crate::symmetry::Symmetry;

/// Names a tile: one part of each mode.
pub type Parts = SmallVec<[u32; 6]>;

/// A partition for each mode.
pub type Grid = Vec<Arc<Partition>>;

/// The positions at which the related modes of a tensor with so many modes are cut. Tiles on a diagonal are stored
/// whole, so smaller ones save more, and larger ones multiply faster. Each edge divides the larger ones, so that tensors
/// of different orders agree, and is a multiple of the product kernel's vectors.
fn symmetric_edge(order: usize) -> u32 {
    match order {
        ..=2 => 96,
        3 => 48,
        _ => 16,
    }
}

/// Refines a grid until related modes have one partition.
pub fn align(grid: &mut [Arc<Partition>], symmetry: &Symmetry) -> Result<()> {
    for mode in 0..grid.len() {
        let related = symmetry.related(mode);
        let common = related.iter().try_fold(grid[mode].clone(), |common, &other| common.meet(&grid[other]))?;
        related.iter().for_each(|&other| grid[other] = common.clone());
    }
    Ok(())
}

/// As [`align`], and cuts related modes finely enough for the symmetry to save work.
pub fn cut_for(grid: &mut [Arc<Partition>], symmetry: &Symmetry) -> Result<()> {
    align(grid, symmetry)?;
    for mode in (0..grid.len()).filter(|&mode| symmetry.related(mode).len() > 1) {
        grid[mode] = grid[mode].subdivided(symmetric_edge(symmetry.order()))?;
    }
    Ok(())
}

/// The elements of a tile.
pub fn volume_of(grid: &[Arc<Partition>], parts: &[u32]) -> usize {
    grid.iter().zip(parts).fold(1, |volume: usize, (partition, &part)| volume.saturating_mul(partition.size(part)))
}

/// Calls `visit` with each way to choose one part from every list, the last fastest.
pub fn for_each_choice(lists: &[&[u32]], visit: &mut dyn FnMut(&[u32])) {
    fn extend(chosen: &mut Parts, lists: &[&[u32]], visit: &mut dyn FnMut(&[u32])) {
        let Some((first, rest)) = lists.split_first() else { return visit(chosen) };
        for &part in *first {
            chosen.push(part);
            extend(chosen, rest, visit);
            chosen.pop();
        }
    }
    extend(&mut Parts::new(), lists, visit);
}

/// The tiles that are stored: one of each orbit under the symmetry. The images of these are implied, and all other tiles
/// are zero. Related modes have equal partitions.
#[derive(Debug, Clone, PartialEq)]
pub struct TileMap {
    pub grid: Grid,
    pub symmetry: Symmetry,
    /// The parts of each tile, end to end.
    parts: Vec<u32>,
    len: usize,
}

/// A tile of a finer grid, and the stored tile within an image of which it lies.
#[derive(Debug, Clone)]
pub struct Piece {
    pub parts: Parts,
    pub tile: u32,
    /// The relation of the map's symmetry that takes the piece into that tile.
    pub relation: u16,
}

/// The map of a range of one mode, and where its tiles lie in the whole.
pub struct Slice {
    pub map: TileMap,
    /// The whole's grid, cut at the ends of the range.
    pub finer: Grid,
    /// For each tile, the piece of that grid which it is.
    pub sources: Vec<Piece>,
}

impl TileMap {
    pub fn empty(grid: Grid, symmetry: Symmetry) -> Self {
        Self { grid, symmetry, parts: Vec::new(), len: 0 }
    }

    /// That of a dense tensor: one tile, unless a mode is empty.
    pub fn whole(shape: &[u64]) -> Result<Self> {
        let grid = shape.iter().map(|&extent| Partition::whole(extent)).collect::<Result<_>>()?;
        let mut map = Self::empty(grid, Symmetry::none(shape.len()));
        if !shape.contains(&0) {
            map.push(&vec![0; shape.len()])?;
        }
        Ok(map)
    }

    /// From tiles in any order and with repeats, each of which stands for its orbit.
    pub fn of_orbits(grid: Grid, symmetry: Symmetry, mut tiles: Vec<Parts>) -> Result<Self> {
        if !symmetry.is_none() {
            tiles.iter_mut().for_each(|parts| *parts = Parts::from_slice(&symmetry.least_image(parts).0));
        }
        tiles.sort_unstable();
        tiles.dedup();
        let mut map = Self::empty(grid, symmetry);
        tiles.iter().try_for_each(|parts| map.push(parts))?;
        Ok(map)
    }

    /// Adds a tile whose orbit has none yet.
    pub fn push(&mut self, parts: &[u32]) -> Result<()> {
        let more = if self.parts.spare_capacity_mut().len() < parts.len() { self.parts.len() + parts.len() } else { 0 };
        let _claim = (more > 0).then(|| memory::reserve(&mut self.parts, more)).transpose()?;
        self.parts.extend_from_slice(parts);
        self.len += 1;
        Ok(())
    }

    pub fn order(&self) -> usize {
        self.grid.len()
    }

    pub fn shape(&self) -> Vec<u64> {
        self.grid.iter().map(|partition| partition.extent()).collect()
    }

    /// The number of stored tiles.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn tile(&self, number: usize) -> &[u32] {
        &self.parts[number * self.order()..][..self.order()]
    }

    pub fn tiles(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        (0..self.len).map(|number| self.tile(number))
    }

    /// The elements of the stored tiles.
    pub fn stored(&self) -> f64 {
        self.tiles().map(|parts| volume_of(&self.grid, parts) as f64).sum()
    }

    /// The elements of the stored tiles and of their images.
    pub fn covered(&self) -> f64 {
        self.tiles().map(|parts| volume_of(&self.grid, parts) as f64 * self.symmetry.orbit_size(parts) as f64).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.parts[..]) + self.grid.iter().map(|partition| partition.bytes()).sum::<usize>()
    }

    /// That of the tensor whose mode `i` is this one's `modes[i]`. Tiles keep their numbers.
    pub fn permuted(&self, modes: &[usize]) -> Result<Self> {
        let grid = modes.iter().map(|&mode| self.grid[mode].clone()).collect();
        let mut map = Self::empty(grid, self.symmetry.permuted(modes));
        self.tiles().try_for_each(|parts| map.push(&picked(parts, modes)))?;
        Ok(map)
    }

    /// The tiles of a stored one's orbit, each with the relation that takes it to the stored one.
    pub fn images(&self, number: usize) -> SmallVec<[(Parts, u16); 4]> {
        let images = self.symmetry.relations().iter().map(|relation| relation.preimage(self.tile(number)));
        let mut images: SmallVec<[_; 4]> = images.zip(0..).collect();
        images.sort_unstable();
        images.dedup_by(|later, earlier| later.0 == earlier.0);
        images
    }

    /// Calls `visit` with the parts, the stored tile and the relation of every image.
    fn for_each_image(&self, visit: &mut dyn FnMut(&[u32], u32, u16)) {
        for tile in 0..self.len {
            match self.symmetry.is_none() {
                true => visit(self.tile(tile), tile as u32, 0),
                false => self.images(tile).iter().for_each(|(image, relation)| visit(image, tile as u32, *relation)),
            }
        }
    }

    fn children(&self, finer: &[Arc<Partition>]) -> Vec<Vec<Vec<u32>>> {
        self.grid.iter().zip(finer).map(|(own, finer)| own.children(finer)).collect()
    }

    /// The length of [`TileMap::pieces`].
    pub fn count_pieces(&self, finer: &[Arc<Partition>]) -> f64 {
        let (children, mut count) = (self.children(finer), 0.0);
        self.for_each_image(&mut |parts, _, _| {
            count += children.iter().zip(parts).map(|(of, &part)| of[part as usize].len() as f64).product::<f64>();
        });
        count
    }

    /// Every tile of a finer grid that is not known to be zero.
    pub fn pieces(&self, finer: &[Arc<Partition>]) -> Result<Vec<Piece>> {
        let (children, mut pieces) = (self.children(finer), Vec::new());
        let _claim = memory::reserve(&mut pieces, self.count_pieces(finer) as usize)?;
        self.for_each_image(&mut |parts, tile, relation| {
            let lists: SmallVec<[&[u32]; 6]> = children.iter().zip(parts).map(|(of, &p)| &of[p as usize][..]).collect();
            for_each_choice(&lists, &mut |parts| pieces.push(Piece { parts: parts.into(), tile, relation }));
        });
        Ok(pieces)
    }

    /// A range of one mode. It keeps the relations that leave that mode in its place.
    pub fn slice(&self, mode: usize, range: Range<u64>) -> Result<Slice> {
        let (whole, first) = (&self.grid[mode], range.start as usize);
        let mut finer = self.grid.clone();
        finer[mode] = Partition::by_key(whole.extent(), |at| (whole.part_of(at), range.contains(&(at as u64))))?;
        let mut grid = finer.clone();
        grid[mode] = Partition::by_key(range.end - range.start, |at| whole.part_of(first + at))?;

        let mut map = Self::empty(grid, self.symmetry.subgroup(|relation| relation.source(mode) == mode));
        let mut sources = Vec::new();
        for piece in self.pieces(&finer)? {
            let position = u64::from(finer[mode].positions(piece.parts[mode])[0]);
            if range.contains(&position) && map.symmetry.is_least(&piece.parts) {
                let mut parts = piece.parts.clone();
                parts[mode] = map.grid[mode].part_of((position - range.start) as usize);
                map.push(&parts)?;
                sources.push(piece);
            }
        }
        Ok(Slice { map, finer, sources })
    }

    /// The map of the same tensor on a finer grid, under another symmetry that it has.
    pub fn refined(&self, finer: Grid, symmetry: Symmetry) -> Result<Self> {
        let tiles = memory::collected(self.pieces(&finer)?.into_iter().map(|piece| piece.parts))?;
        Self::of_orbits(finer, symmetry, tiles)
    }
}
