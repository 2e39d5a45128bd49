//! Sums and quotients of tiled tensors on ranks. Each tile of the result is computed where most of its terms lie,
//! unless it sends less for each rank to add the terms that it has, and for their sums to be collected.

use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::storage::summation::RUN;
use goalc_tensor::storage::tiles::cover::{self, Mapped};
use goalc_tensor::storage::tiles::map::{Parts, volume_of};
use goalc_tensor::storage::tiles::{TileMap, Tiled};
use goalc_tensor::symmetry::infer;
use goalc_tensor::{Label, Symmetry};
use hashbrown::HashMap;

use super::collect::Collection;
use super::fetch::{Fetch, reads_foreign};
use super::{Group, Tiles, join};
use crate::distribute::block::Block;
use crate::distribute::ranks::Ranks;
use crate::distribute::value::Distributed;

/// A rank takes tiles whose terms it has until it has this many times its share.
const TOLERATED_IMBALANCE: f64 = 1.15;

/// An element that is collected costs this many that are fetched, because it is also written and added.
const COST_OF_COLLECTING: f64 = 1.5;

type Operands<'a> = [(&'a Distributed, &'a [Label])];

struct Combination {
    result: Arc<Tiles>,
    /// The tiles that this rank computes.
    own: TileMap,
    /// If ranks add their own terms, and fetch none.
    collection: Option<Collection>,
    /// For the first use of each tensor of which any tile moves, and whether this rank's own tiles are among those it gets.
    fetches: Vec<Option<(Fetch, bool)>>,
}

/// The first operand that is the same tensor as each.
fn firsts(operands: &Operands) -> Vec<usize> {
    let first = |(value, _): &(&Distributed, _)| operands.iter().position(|(other, _)| other.is_same(value));
    operands.iter().filter_map(first).collect()
}

impl Ranks {
    /// A sum with these coefficients or else a quotient, of operands of one type that repeat along the labels that they
    /// lack. None if tiles do not suit it.
    pub(crate) fn combine_tiles(
        &mut self,
        coefficients: Option<&[f64]>,
        operands: &Operands,
        out: &[Label],
        shape: &[u64],
    ) -> Result<Option<Distributed>> {
        let (firsts, dtype) = (firsts(operands), operands[0].0.dtype);
        let is_complete = out.iter().all(|label| operands.iter().any(|(_, labels)| labels.contains(label)));
        let is_tiled = operands.iter().any(|(value, _)| value.tiles().is_some());
        let has_symmetry = |coefficients: &[f64]| {
            let plain = Vec::from_iter(operands.iter().map(|(_, labels)| Symmetry::none(labels.len())));
            let term =
                |term: usize| infer::Use { tensor: firsts[term], symmetry: &plain[term], labels: operands[term].1 };
            !infer::sum(&Vec::from_iter(coefficients.iter().copied().zip((0..).map(term))), out, shape, dtype).is_none()
        };
        let gains = is_tiled
            || self.seeks_symmetry
                && operands.iter().all(|(value, _)| value.is_dense())
                && coefficients.is_some_and(has_symmetry);
        if !is_complete || operands.len() > RUN || !gains {
            return Ok(None);
        }
        let Some(values) = self.beside_tiles(operands)? else { return Ok(None) };
        let labels = Vec::from_iter(operands.iter().map(|operand| operand.1));
        let bits = coefficients.map(|all| Vec::from_iter(all.iter().map(|coefficient| coefficient.to_bits())));
        let key = self.key(&(bits, &labels, &firsts, out), &values);
        let combination = match self.find::<Option<Combination>>(key) {
            Some(combination) => combination,
            None => {
                let combination = self.plan_combination(coefficients, &values, &labels, &firsts, out)?;
                self.keep(key, combination, values.iter().map(|value| value.size().most_bytes / 16).sum())
            }
        };
        let Some(Combination { result, own, collection, fetches }) = &*combination else { return Ok(None) };

        // The parts of each tensor that this rank has, which add up to all that it needs.
        let (mut parts, rank) = (vec![Vec::<Tiled>::new(); values.len()], self.rank());
        for (operand, value) in values.iter().enumerate().filter(|&(operand, _)| firsts[operand] == operand) {
            if !matches!(fetches[operand], Some((_, true))) {
                parts[operand].extend(self.control.attempt(|| held(value, rank)).flatten());
            }
            if let Some((fetch, _)) = &fetches[operand] {
                parts[operand].extend(self.fetch_tiles(value, fetch)?);
            }
        }
        let what =
            (collection.is_some() || fetches.iter().any(Option::is_some)).then(|| "elementwise on tiles".to_owned());
        let (result, span) = (result.tensor(dtype), self.control.trace.span("kernel"));
        self.foresee_passes(&result, operands.len());
        let cx = self.context.clone();
        let block = self.control.attempt(|| {
            let uses = |operand: usize| parts[firsts[operand]].iter().zip(std::iter::repeat(labels[operand]));
            let tensor = match coefficients {
                _ if own.len() == 0 => None,
                Some(coefficients) => {
                    let terms = (0..)
                        .zip(coefficients)
                        .flat_map(|(term, &factor)| uses(term).map(move |(part, labels)| (factor, part, labels)));
                    let terms = Vec::from_iter(terms);
                    (!terms.is_empty()).then(|| cx.sum_within(&terms, out, own.clone()))
                }
                None => {
                    let zeros = Tiled::zeros(&values[1].shape, dtype)?;
                    let denominator = uses(1).next().unwrap_or((&zeros, labels[1]));
                    uses(0).next().map(|numerator| cx.divide_within([numerator, denominator], out, own.clone()))
                }
            };
            Ok(tensor.transpose()?.map(Block::whole))
        });
        drop(span);
        parts.into_iter().flatten().for_each(|part| self.recycle_array(part.values));
        let block = match collection {
            Some(collection) => self.collect(collection, dtype, block.flatten(), true)?,
            None => block.flatten(),
        };
        self.fill(result, what, |_| Ok(Vec::from_iter(block))).map(Some)
    }

    fn plan_combination(
        &mut self,
        coefficients: Option<&[f64]>,
        values: &[Distributed],
        labels: &[&[Label]],
        firsts: &[usize],
        out: &[Label],
    ) -> Result<Option<Combination>> {
        let (_span, dtype, size) = (self.control.trace.span("divide"), values[0].dtype, self.size());
        let maps = values.iter().map(|value| self.map_of(value)).collect::<Result<Vec<_>>>()?;
        let mapped = Vec::from_iter((0..values.len()).map(|own| Mapped {
            tensor: firsts[own],
            map: &maps[own],
            labels: labels[own],
        }));
        let map = self.all_or_abort(match coefficients {
            Some(coefficients) => {
                cover::sum(&Vec::from_iter(coefficients.iter().copied().zip(mapped.clone())), out, dtype)
            }
            None => cover::quotient([mapped[0], mapped[1]], out),
        })?;
        let Some(map) = map else { return Ok(None) };

        // For each tile of the result, the tiles that it reads, as the first use of their tensor and their number.
        let mut sources = vec![Vec::new(); map.len()];
        for (operand, own) in mapped.iter().enumerate().filter(|&(operand, _)| values[operand].tiles().is_some()) {
            let pieces = self.all_or_abort(own.map.pieces(&own.grid_within(&map.grid, out)))?;
            let (stored, places) =
                (HashMap::<Parts, u32>::from_iter(pieces.into_iter().map(|p| (p.parts, p.tile))), own.places(out));
            for (sources, parts) in sources.iter_mut().zip(map.tiles()) {
                let tile = stored.get(&Parts::from_iter(places.iter().map(|&place| parts[place])));
                sources.extend(tile.map(|&tile| (firsts[operand], tile as usize)));
            }
        }
        let tiles_of = |operand: usize| values[operand].tiles().expect("only tiles are sources");
        let (mut loads, mut owners, mut next) = (vec![0.0; size], Vec::new(), 0);
        let mut readers = Vec::from_iter(maps.iter().map(|map| vec![Group::new(); map.len()]));
        let share = map.stored() / size as f64;
        for (sources, parts) in sources.iter().zip(map.tiles()) {
            let elements = volume_of(&map.grid, parts) as f64;
            let holdings = || {
                sources.iter().map(|&(operand, tile)| (tiles_of(operand).owners[tile], tiles_of(operand).volume(tile)))
            };
            let held_by =
                |rank: &u32| holdings().filter(|(owner, _)| owner == rank).map(|(_, volume)| volume).sum::<u64>();
            let has_room = |rank: &u32| loads[*rank as usize] + elements / 2.0 <= TOLERATED_IMBALANCE * share;
            let owner =
                holdings().map(|(owner, _)| owner).filter(has_room).rev().max_by_key(held_by).unwrap_or_else(|| {
                    next += (next..size - 1)
                        .take_while(|&rank| loads[rank] + elements / 2.0 > share && loads[rank] > 0.0)
                        .count();
                    next as u32
                });
            loads[owner as usize] += elements;
            owners.push(owner);
            sources.iter().for_each(|&(operand, tile)| join(&mut readers[operand][tile], owner));
        }

        let mut holders = vec![Group::new(); map.len()];
        for (group, sources) in holders.iter_mut().zip(&sources) {
            sources.iter().for_each(|&(operand, tile)| join(group, tiles_of(operand).owners[tile]));
        }
        let result = Tiles::new(map, owners);
        let fetched =
            values.iter().zip(&readers).filter_map(|(value, readers)| Some(crossing(value.tiles()?, readers)));
        let may_collect = coefficients.is_some() && values.iter().all(|value| value.tiles().is_some());
        if may_collect && COST_OF_COLLECTING * crossing(&result, &holders) < fetched.sum() {
            let held = (0..).zip(&holders).filter(|(_, group)| group.contains(&(self.rank() as u32)));
            let (own, fetches) =
                (result.map.subset(held.map(|(tile, _)| tile))?, values.iter().map(|_| None).collect());
            let collection = Some(self.plan_collection(result.clone(), dtype, &holders)?);
            return Ok(Some(Combination { result, own, collection, fetches }));
        }

        let mut fetches = Vec::new();
        for (value, readers) in values.iter().zip(&readers) {
            let moves = |tiles: &&Arc<Tiles>| {
                readers.iter().zip(&tiles.owners).any(|(group, owner)| group.iter().any(|reader| reader != owner))
            };
            let fetch = value.tiles().filter(moves).map(|tiles| {
                // A quotient takes each operand as one tensor.
                let with_own = coefficients.is_none() && reads_foreign(tiles, readers, self.rank());
                self.plan_fetch(tiles, dtype, readers, with_own).map(|fetch| (fetch, with_own))
            });
            fetches.push(fetch.transpose()?);
        }
        let own = result.map.subset(result.owned_by(self.rank()))?;
        Ok(Some(Combination { result, own, collection: None, fetches }))
    }
}

/// The elements that pass between each tile's owner and the other ranks of its group.
fn crossing(tiles: &Tiles, groups: &[Group]) -> f64 {
    let others = |tile: usize| groups[tile].iter().filter(|&&rank| rank != tiles.owners[tile]).count();
    (0..groups.len()).map(|tile| others(tile) as f64 * tiles.volume(tile) as f64).sum()
}

/// What a rank holds of a tensor, on the grid that all ranks know.
fn held(value: &Distributed, rank: usize) -> Result<Option<Tiled>> {
    let on_grid = |block: &Block| match value.tiles() {
        Some(tiles) => match block.tensor.tiles_on(&tiles.map.grid)? {
            Some(own) => Ok(own),
            None => block.tensor.only_tiles(tiles.map.subset(tiles.owned_by(rank))?),
        },
        None => Tiled::of_dense(&block.tensor.dense()?, &value.shape),
    };
    value.blocks.first().map(on_grid).transpose()
}
