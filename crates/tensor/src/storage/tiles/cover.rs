//! The map of an elementwise result: the tiles that any of some operands covers.

use std::sync::Arc;

use goalc_base::Result;
use smallvec::SmallVec;

use super::map::{Grid, Parts, TileMap, cut_for, for_each_choice};
use super::partition::Partition;
use crate::Label;
use crate::storage::memory;
use crate::symmetry::Symmetry;
use crate::symmetry::infer::{self, Use};

/// Tiles are given up once there are this many, ...
const MANY_PIECES: f64 = 65536.0;
/// ... if the operands' partitions cut each other into fewer elements than this, on average.
const SMALLEST_MEAN_PIECE: f64 = 4.0;

/// A map with a label for each mode.
#[derive(Clone, Copy)]
pub struct Mapped<'a> {
    /// Equal for uses of one tensor.
    pub tensor: usize,
    pub map: &'a TileMap,
    /// They all differ.
    pub labels: &'a [Label],
}

impl<'a> Mapped<'a> {
    pub fn as_use(&self) -> Use<'a> {
        Use { tensor: self.tensor, symmetry: &self.map.symmetry, labels: self.labels }
    }

    /// Where each of its labels is among these.
    pub fn places(&self, labels: &[Label]) -> Vec<usize> {
        self.labels.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
    }

    /// Its own modes of a grid over some labels.
    pub fn grid_within(&self, grid: &[Arc<Partition>], labels: &[Label]) -> Grid {
        self.places(labels).into_iter().map(|place| grid[place].clone()).collect()
    }

    /// Whether a grid over some labels cuts it into so many small pieces that another form would be better.
    pub fn is_shattered_by(&self, grid: &[Arc<Partition>], labels: &[Label]) -> bool {
        let pieces = self.map.count_pieces(&self.grid_within(grid, labels));
        pieces > MANY_PIECES && pieces * SMALLEST_MEAN_PIECE > self.map.covered()
    }
}

/// For each label, the coarsest partition that refines those of the operands. Each is a label of some operand.
pub fn common_grid(operands: &[Mapped], labels: &[Label]) -> Result<Grid> {
    let of_label = |label: &Label| {
        let mut own = operands.iter().filter_map(|x| Some(&x.map.grid[x.labels.iter().position(|own| own == label)?]));
        let first = own.next().expect("some operand has the label").clone();
        own.try_fold(first, |common, partition| common.meet(partition))
    };
    labels.iter().map(of_label).collect()
}

/// The map of a sum with real coefficients. None if tiles do not suit it.
pub fn sum(terms: &[(f64, Mapped)], out: &[Label], dtype: crate::DType) -> Result<Option<TileMap>> {
    let operands = Vec::from_iter(terms.iter().map(|&(_, term)| term));
    let grid = common_grid(&operands, out)?;
    let shape = Vec::from_iter(grid.iter().map(|partition| partition.extent()));
    let uses = Vec::from_iter(terms.iter().map(|(coefficient, term)| (*coefficient, term.as_use())));
    covered_by(&operands, operands.len(), out, grid, infer::sum(&uses, out, &shape, dtype))
}

/// The map of a quotient, which is zero where its numerator is. None if tiles do not suit it.
pub fn quotient(operands: [Mapped; 2], out: &[Label]) -> Result<Option<TileMap>> {
    let symmetry = infer::quotient(operands[0].as_use(), operands[1].as_use(), out);
    covered_by(&operands, 1, out, common_grid(&operands, out)?, symmetry)
}

/// The map of a function of every element.
pub fn function(function: crate::Function, argument: &TileMap) -> Result<TileMap> {
    let (grid, symmetry) = (argument.grid.clone(), infer::function(function, &argument.symmetry));
    match function.keeps_zero() {
        true => argument.refined(grid, symmetry),
        false => TileMap::whole(&argument.shape())?.refined(grid, symmetry),
    }
}

/// The tiles that the first `covering` operands have, each repeated along the labels that it lacks.
fn covered_by(
    operands: &[Mapped],
    covering: usize,
    out: &[Label],
    mut grid: Grid,
    symmetry: Symmetry,
) -> Result<Option<TileMap>> {
    cut_for(&mut grid, &symmetry)?;
    if operands.iter().any(|operand| operand.is_shattered_by(&grid, out)) {
        return Ok(None);
    }
    let every_part = Vec::from_iter(grid.iter().map(|partition| Vec::from_iter(0..partition.len() as u32)));
    let mut tiles: Vec<Parts> = Vec::new();
    for operand in &operands[..covering] {
        let (places, pieces) = (operand.places(out), operand.map.pieces(&operand.grid_within(&grid, out))?);
        let lacking = (0..out.len()).filter(|mode| !places.contains(mode));
        let repeats: f64 = lacking.map(|mode| grid[mode].len() as f64).product();
        let _claim = memory::reserve(&mut tiles, (pieces.len() as f64 * repeats) as usize)?;
        for piece in &pieces {
            let mut lists: SmallVec<[&[u32]; 6]> = every_part.iter().map(Vec::as_slice).collect();
            places.iter().zip(&piece.parts).for_each(|(&mode, part)| lists[mode] = std::slice::from_ref(part));
            for_each_choice(&lists, &mut |parts| tiles.extend(symmetry.is_least(parts).then(|| parts.into())));
        }
    }
    TileMap::of_orbits(grid, symmetry, tiles).map(Some)
}
