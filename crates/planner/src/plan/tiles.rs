//! Estimates of tiled tensors. Sizes and work follow exactly from the operands' maps of tiles, by the same code that the
//! kernels use. Where maps are too large to combine while planning, the statistical estimate stands.

use std::sync::Arc;

use goalc_tensor::storage::tiles::TileMap;
use goalc_tensor::storage::tiles::cover::{self, Mapped};
use goalc_tensor::storage::tiles::find::SMALL_ELEMENTS;
use goalc_tensor::storage::tiles::pairing::{Pairing, Roles};
use goalc_tensor::{Label, Symmetry};
use serde::{Deserialize, Serialize};

use super::estimate::{Estimate, product};
use crate::ir::graph::{Node, Op};

/// The most tiles that a step's result could have, for its map to be computed. That then takes some milliseconds, ...
const MOST_TILES: f64 = 250_000.0;
/// ... and the same for each of the many products that the search for an order looks at.
pub(super) const MOST_TILES_IN_SEARCH: f64 = 4_000.0;
/// A dense input with a longer mode gets no map, which would take memory in proportion.
const LONGEST_MAPPED_MODE: u64 = 1 << 22;

/// What is known of a tensor in a plan that uses tiles. Its [`Estimate`] counts as dense, and has the elements of all
/// tiles and of their images for its entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tiles {
    /// Whether it is really one dense array, which may yet meet tiles.
    pub is_whole: bool,
    /// Over the estimate's modes, in their order.
    pub symmetry: Symmetry,
    /// The share of the entries that is stored.
    pub stored: f64,
    /// The mean elements of a tile.
    pub tile_elements: f64,
    /// For a product, its multiply-adds over those that the statistics of its operands suggest.
    pub work: f64,
    /// A saved plan holds no maps, since it serves for any tiles.
    #[serde(skip)]
    map: Option<Arc<TileMap>>,
}

impl Tiles {
    /// For a part in which some modes are cut short. Relations that move those modes no longer save anything.
    pub(super) fn piece(&self, is_cut: impl Fn(usize) -> bool) -> Self {
        let order = self.symmetry.order();
        let symmetry = self.symmetry.subgroup(|r| (0..order).all(|mode| !is_cut(mode) || r.source(mode) == mode));
        let stored = (self.stored * (self.symmetry.size() / symmetry.size()) as f64).min(1.0);
        let stored = if symmetry.is_none() { 1.0 } else { stored };
        Self { symmetry, stored, work: self.work * stored / self.stored, map: None, ..*self }
    }
}

impl Estimate {
    /// That of a tiled tensor.
    pub fn of_tiles(map: Arc<TileMap>) -> Self {
        Self::uniform(&map.shape(), 0.0, true).with_map(map, 1.0)
    }

    /// The same tensor in a plan that uses tiles, where one that is dense or small can meet them.
    pub fn beside_tiles(self) -> Self {
        let shape = Vec::from_iter(self.modes.iter().map(|mode| mode.extent as u64));
        let suits = (self.dense || self.elements() <= SMALL_ELEMENTS)
            && shape.iter().all(|extent| (1..=LONGEST_MAPPED_MODE).contains(extent));
        match suits.then(|| TileMap::whole(&shape)) {
            Some(Ok(map)) => self.with_map(Arc::new(map), 1.0),
            _ => self,
        }
    }

    fn with_map(mut self, map: Arc<TileMap>, work: f64) -> Self {
        let (stored, covered) = (map.stored(), map.covered());
        self.modes.iter_mut().for_each(|mode| (mode.occupied, mode.skew) = (mode.extent.max(1.0), 1.0));
        let tiles = Tiles {
            is_whole: map.len() == 1 && map.symmetry.is_none() && covered == self.elements(),
            symmetry: map.symmetry.clone(),
            stored: stored.max(1.0) / covered.max(1.0),
            tile_elements: stored.max(1.0) / map.len().max(1) as f64,
            work,
            map: Some(map),
        };
        Self { entries: covered, dense: true, tiles: Some(Arc::new(tiles)), ..self }
    }

    /// Its tiles, unless it is one array or a list.
    pub fn tiled(&self) -> Option<&Tiles> {
        self.tiles.as_deref().filter(|tiles| !tiles.is_whole)
    }

    fn labels(&self) -> Vec<Label> {
        self.modes.iter().map(|mode| mode.label).collect()
    }

    fn map(&self) -> Option<&TileMap> {
        self.tiles.as_ref()?.map.as_deref()
    }

    /// A statistical estimate of a result of these operands, marked as tiled if they are.
    fn tiled_like(mut self, operands: &[&Self]) -> Self {
        let sizes = operands.iter().filter_map(|operand| Some(operand.tiled()?.tile_elements));
        let tile_elements = sizes.reduce(f64::min).filter(|_| operands.iter().all(|operand| operand.dense));
        self.tiles = tile_elements.map(|tile_elements| {
            let symmetry = Symmetry::none(self.modes.len());
            Arc::new(Tiles { is_whole: false, symmetry, stored: 1.0, tile_elements, work: 1.0, map: None })
        });
        self
    }
}

/// The maps of operands that all have one, with their labels. Operands that are one tensor have one map.
fn mapped<'a>(operands: &[&'a Estimate], labels: &'a [Vec<Label>]) -> Option<Vec<Mapped<'a>>> {
    let one = |(operand, labels): (&&'a Estimate, &'a Vec<Label>)| {
        operand.map().map(|map| Mapped { tensor: std::ptr::from_ref(map).addr(), map, labels })
    };
    operands.iter().zip(labels).map(one).collect()
}

/// About the most tiles that a result with these labels can have.
fn most_tiles(operands: &[Mapped], out: &[Label]) -> f64 {
    let parts = |label: &Label| {
        let of = |x: &Mapped| x.labels.iter().position(|own| own == label).map_or(1, |mode| x.map.grid[mode].len());
        operands.iter().map(of).max().unwrap_or(1) as f64
    };
    product(out.iter().map(parts))
}

/// Makes the statistical estimate of a product of two exact, if its result has at most so many tiles.
pub(super) fn of_pair(operands: [&Estimate; 2], result: Estimate, limit: f64) -> Estimate {
    if operands.iter().all(|operand| operand.tiles.is_none()) {
        return result;
    }
    let (labels, out) = (operands.map(Estimate::labels), result.labels());
    let exact = || {
        let pair: [Mapped; 2] = mapped(&operands, &labels)?.try_into().ok()?;
        let pairs = product(pair.iter().map(|x| (x.map.len() * x.map.symmetry.size()) as f64));
        let roles =
            Roles::new([&labels[0], &labels[1]], &out).filter(|_| most_tiles(&pair, &out).min(pairs) <= limit)?;
        Pairing::new(pair, &roles, &out, None).ok()?
    };
    match exact() {
        Some(Pairing { result: map, multiply_adds, .. }) => {
            result.with_map(Arc::new(map), multiply_adds / operands[0].times(operands[1]).entries.max(1.0))
        }
        None => result.tiled_like(&operands),
    }
}

/// Makes the statistical estimate of a node exact, as far as the kernels keep its operands' tiles.
pub(super) fn of_node(node: &Node, operands: &[Estimate], result: Estimate) -> Estimate {
    let (operands, out) = (Vec::from_iter(operands), node.modes());
    let result = Estimate { tiles: None, ..result };
    if operands.iter().all(|operand| operand.tiles.is_none()) {
        return result;
    }
    let labels = Vec::from_iter(operands.iter().map(|operand| operand.labels()));
    let maps = mapped(&operands, &labels).filter(|maps| most_tiles(maps, &out) <= MOST_TILES);
    let map = match (&node.op, maps.as_deref()) {
        (Op::Product, _) if operands.len() == 2 => return of_pair([operands[0], operands[1]], result, MOST_TILES),
        (Op::Product, Some(&[only])) if only.labels.len() == out.len() => cover::sum(&[(1.0, only)], &out, node.dtype),
        (Op::Sum(coefficients), Some(terms)) => {
            let terms = coefficients.iter().map(|coefficient| coefficient.to_f64()).zip(terms.iter().copied());
            cover::sum(&Vec::from_iter(terms), &out, node.dtype)
        }
        (Op::Divide, Some(&[numerator, denominator])) => cover::quotient([numerator, denominator], &out),
        (Op::Apply(function), Some([argument])) if argument.labels == out => {
            cover::function(*function, argument.map).map(Some)
        }
        (Op::Compare(_) | Op::CompareTo(..) | Op::Fused | Op::Sweep(_), _) => return result.beside_tiles(),
        _ => Ok(None),
    };
    match map {
        Ok(Some(map)) => result.with_map(Arc::new(map), 1.0),
        _ if operands.iter().any(|operand| operand.tiled().is_some()) => result.tiled_like(&operands),
        _ => result.beside_tiles(),
    }
}
