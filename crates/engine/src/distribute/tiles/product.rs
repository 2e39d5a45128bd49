//! The product of tiled tensors on ranks.
//!
//! The stored tiles of the *lead* operand are put into classes, and so are those of the other. Each rank takes one class
//! of each, and gets those of their tiles that meet. If the lead's classes are its owners, it stays where it is.

use goalc_base::Result;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tiles::cover::Mapped;
use goalc_tensor::storage::tiles::pairing::{Entry, Pairing, Roles};
use goalc_tensor::storage::tiles::{TileMap, Tiled};
use goalc_tensor::{DType, Label, Tensor};

use super::collect::Collection;
use super::fetch::{Fetch, reads_foreign};
use super::{Group, Item, Tiles, join, shares};
use crate::distribute::block::Block;
use crate::distribute::blocks::cost::Site;
use crate::distribute::blocks::moving::FEW_ELEMENTS;
use crate::distribute::ranks::Ranks;
use crate::distribute::value::Distributed;

/// Every rank visits every pair of tiles that meet, a few times. Past so many, a product is divided without tiles.
const MOST_PAIRS: f64 = 2.7e8;
/// The share of the room for what is in transit that the other operand's tiles may take at a time.
const FETCHED_SHARE: f64 = 0.3;

/// How a rank gets its tiles of an operand.
enum Source {
    /// It multiplies all that it holds.
    Held,
    /// It sends tiles by the fetch, and then multiplies what it holds, or what it has got.
    Sending(Fetch),
    Fetched(Fetch),
}

struct Product {
    lead: usize,
    /// The other operand comes in several rounds if memory is short.
    sources: (Source, Vec<Source>),
    /// None if the result is small, and goes to all ranks.
    collection: Option<Collection>,
    what: String,
    nanoseconds: f64,
}

/// Who does what under one choice of classes.
struct Sharing {
    lead: usize,
    /// The classes along the lead's own labels, the summed ones and the other's own, unless the lead stays.
    grid: Option<[usize; 3]>,
    /// For each operand, the ranks that read each tile.
    readers: [Vec<Group>; 2],
    /// The ranks that have a term of each tile of the result.
    holders: Vec<Group>,
    multiply_adds: Vec<f64>,
}

struct Pairs<'a> {
    pairing: &'a Pairing,
    /// None for an operand that every rank has.
    tiles: [Option<&'a Tiles>; 2],
    /// Each stored tile's row or column, its term and its work.
    profiles: [Vec<(u32, u32, f64)>; 2],
    site: Site,
    dtype: DType,
}

impl<'a> Pairs<'a> {
    fn new(pairing: &'a Pairing, tiles: [Option<&'a Tiles>; 2], site: Site, dtype: DType) -> Self {
        let mut profiles = tiles.map(|tiles| vec![(u32::MAX, 0, 0.0); tiles.map_or(1, |tiles| tiles.map.len())]);
        visit_pairs(pairing, |entries, _, work| {
            for (profile, entry) in profiles.iter_mut().zip(entries) {
                let (line, term, all) = &mut profile[entry.piece.tile as usize];
                (*line, *term) = (*line, *term).min((entry.line, entry.term));
                *all += work;
            }
        });
        Self { pairing, tiles, profiles, site, dtype }
    }

    /// The tiles of an operand that have any work, grouped by their rows or columns.
    fn items(&self, side: usize) -> Vec<Item> {
        let all = (0..).zip(&self.profiles[side]).map(|(tile, &(group, _, weight))| Item { group, tile, weight });
        all.filter(|item| item.weight > 0.0).collect()
    }

    /// The grid that would move least if tiles were spread evenly.
    fn best_grid(&self, lead: usize) -> [usize; 3] {
        let [of_lead, of_other] = [lead, 1 - lead].map(|side| self.tiles[side].map_or(0.0, |tiles| tiles.map.stored()));
        let (ranks, most) = (self.site.ranks, [lead, 1 - lead].map(|side| self.items(side).len().max(1)));
        let (terms, result) = (self.pairing.terms.len().max(1), self.pairing.result.stored());
        let grids = (1..=ranks.min(most[1])).flat_map(|columns| {
            let layers = 1..=(ranks / columns).min(terms);
            layers.map(move |layers| [(ranks / columns / layers).min(most[0].div_ceil(layers)), layers, columns])
        });
        let (work, moving) =
            (self.pairing.multiply_adds * self.site.costs.gemm_multiply_add, self.site.moving(self.dtype.size()));
        let time = |&[rows, layers, columns]: &[usize; 3]| {
            let moved = of_lead * columns as f64 + of_other * rows as f64 + result * (layers - 1) as f64;
            (work + moved * moving) / (rows * layers * columns) as f64
        };
        grids.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or([1; 3])
    }

    fn share(&self, lead: usize, grid: Option<[usize; 3]>) -> Sharing {
        let mut classes = self.profiles.each_ref().map(|profile| vec![0; profile.len()]);
        match (grid, self.tiles[lead]) {
            (Some([rows, layers, columns]), _) => {
                for (row, of_row) in shares(&mut self.items(lead), rows).into_iter().enumerate() {
                    of_row.iter_mut().for_each(|item| item.group = self.profiles[lead][item.tile as usize].1);
                    for (layer, items) in shares(of_row, layers).into_iter().enumerate() {
                        items.iter().for_each(|item| {
                            classes[lead][item.tile as usize] = ((row * layers + layer) * columns) as u32
                        });
                    }
                }
                for (column, items) in (0..).zip(shares(&mut self.items(1 - lead), columns)) {
                    items.iter().for_each(|item| classes[1 - lead][item.tile as usize] = column);
                }
            }
            (None, tiles) => tiles.into_iter().for_each(|tiles| classes[lead].clone_from(&tiles.owners)),
        }
        let mut readers = self.profiles.each_ref().map(|profile| vec![Group::new(); profile.len()]);
        let (mut holders, mut multiply_adds) =
            (vec![Group::new(); self.pairing.result.len()], vec![0.0; self.site.ranks]);
        visit_pairs(self.pairing, |entries, result, work| {
            let tiles = entries.map(|entry| entry.piece.tile as usize);
            let rank = classes[0][tiles[0]] + classes[1][tiles[1]];
            (0..2)
                .filter(|&side| self.tiles[side].is_some())
                .for_each(|side| join(&mut readers[side][tiles[side]], rank));
            join(&mut holders[result], rank);
            multiply_adds[rank as usize] += work;
        });
        Sharing { lead, grid, readers, holders, multiply_adds }
    }

    /// The elements of an operand that each rank reads, and those of them that are other ranks'.
    fn read(&self, sharing: &Sharing, side: usize) -> Vec<[f64; 2]> {
        let mut read = vec![[0.0; 2]; self.site.ranks];
        let Some(tiles) = self.tiles[side] else { return read };
        for (tile, (group, owner)) in sharing.readers[side].iter().zip(&tiles.owners).enumerate() {
            for &reader in group {
                read[reader as usize][0] += tiles.volume(tile) as f64;
                read[reader as usize][1] += if reader == *owner { 0.0 } else { tiles.volume(tile) as f64 };
            }
        }
        read
    }

    /// The time of the slowest rank: all of it, and that of its kernels.
    fn time(&self, sharing: &Sharing) -> [f64; 2] {
        let Site { costs, transit, .. } = self.site;
        let (moving, result) = (self.site.moving(self.dtype.size()), &self.pairing.result);
        let mut terms = vec![[0.0; 2]; self.site.ranks];
        for (group, parts) in sharing.holders.iter().zip(result.tiles()) {
            let elements = goalc_tensor::storage::tiles::map::volume_of(&result.grid, parts) as f64;
            for &holder in group {
                terms[holder as usize][0] += elements;
                terms[holder as usize][1] += elements * (1.0 - 1.0 / group.len() as f64);
            }
        }
        let read = [0, 1].map(|side| self.read(sharing, side));
        let of_rank = |rank: usize| {
            let all = [read[0][rank], read[1][rank], terms[rank]];
            let kernels = sharing.multiply_adds[rank] * costs.gemm_multiply_add
                + all.iter().map(|own| own[0]).sum::<f64>() * costs.dense_element / 2.0;
            // A rank's own tiles are copied if any join them.
            let copying = all.iter().filter(|own| own[1] > 0.0).map(|own| (own[0] - own[1]) * costs.dense_element);
            let held = (read[sharing.lead][rank][1] + 2.0 * terms[rank][1]) * self.dtype.size() as f64;
            let overflow = transit.map_or(0.0, |room| (held / room as f64 - 0.5).max(0.0));
            [
                (kernels + copying.sum::<f64>() + all.iter().map(|own| own[1]).sum::<f64>() * moving)
                    * (1.0 + 100.0 * overflow),
                kernels,
            ]
        };
        (0..self.site.ranks).map(of_rank).fold([0.0; 2], |most, own| [0, 1].map(|place| own[place].max(most[place])))
    }

    fn best(&self) -> (Sharing, f64) {
        let leads = || (0..2).filter(|&side| self.tiles[side].is_some());
        let stored = |side: &usize| self.tiles[*side].map_or(0, |tiles| tiles.map.stored() as u64);
        let regridded = leads().max_by_key(stored).map(|lead| (lead, Some(self.best_grid(lead))));
        let all = leads().map(|lead| (lead, None)).chain(regridded).map(|(lead, grid)| self.share(lead, grid));
        let timed = all.map(|sharing| (self.time(&sharing), sharing));
        let ([_, kernels], best) = timed.min_by(|a, b| a.0[0].total_cmp(&b.0[0])).expect("one operand has tiles");
        (best, kernels)
    }
}

/// Visits each pair of pieces that meet, with their tile of the result and their multiply-adds.
fn visit_pairs(pairing: &Pairing, mut visit: impl FnMut([&Entry; 2], usize, f64)) {
    let Pairing { entries: [first, second], rows, columns, terms, places, .. } = pairing;
    let starts = Vec::from_iter((0..=terms.len() as u32).map(|term| second.partition_point(|entry| entry.term < term)));
    let mut result_of = vec![None; columns.len()];
    for entries in first.chunk_by(|a, b| a.line == b.line) {
        let (number, row) = (entries[0].line, &rows[entries[0].line as usize]);
        let tiles =
            places.partition_point(|place| place[0] < number)..places.partition_point(|place| place[0] <= number);
        tiles.clone().for_each(|tile| result_of[places[tile][1] as usize] = Some(tile));
        for entry in entries {
            let term = entry.term as usize;
            for partner in &second[starts[term]..starts[term + 1]] {
                if let Some(tile) = result_of[partner.line as usize] {
                    visit(
                        [entry, partner],
                        tile,
                        (row.batch * row.len) as f64 * (terms[term].len * columns[partner.line as usize].len) as f64,
                    );
                }
            }
        }
        tiles.for_each(|tile| result_of[places[tile][1] as usize] = None);
    }
}

/// Each tile goes to the one of its holders that has least so far.
fn owners(map: &TileMap, holders: &[Group], ranks: usize) -> Vec<u32> {
    let (mut loads, mut owners, mut order) = (vec![0; ranks], vec![0; map.len()], Vec::from_iter(0..map.len()));
    order.sort_by_key(|&tile| holders[tile].len());
    for tile in order {
        owners[tile] = holders[tile].iter().copied().min_by_key(|&holder| loads[holder as usize]).unwrap_or(0);
        loads[owners[tile] as usize] += goalc_tensor::storage::tiles::map::volume_of(&map.grid, map.tile(tile));
    }
    owners
}

impl Ranks {
    /// The product of two tensors of one type, of which at least one is tiled. None if tiles do not suit it.
    pub(in crate::distribute) fn tile_product(
        &mut self,
        operands: [(&Distributed, &[Label]); 2],
        out: &[Label],
        shape: &[u64],
        least: f64,
    ) -> Result<Option<Distributed>> {
        let (labels, dtype) = (operands.map(|operand| operand.1), operands[0].0.dtype);
        let Some(roles) = Roles::new(labels, out) else { return Ok(None) };
        let Some(values) = self.beside_tiles(&operands)? else { return Ok(None) };
        let key = self.key(&(labels, out), &values);
        let product = match self.find::<Option<Product>>(key) {
            Some(product) => product,
            None => {
                let product = self.plan_product([&values[0], &values[1]], labels, &roles, out)?;
                let bytes = values.iter().map(|value| value.size().most_bytes / 16).sum();
                self.keep(key, product, bytes)
            }
        };
        let Some(Product { lead, sources, collection, what, nanoseconds }) = &*product else { return Ok(None) };

        let (own, mut terms) = (self.operand(&values[*lead], &sources.0)?, None::<Tensor>);
        for source in &sources.1 {
            let other = self.operand(&values[1 - lead], source)?;
            let (cx, _span) = (self.context.clone(), self.control.trace.span("kernel"));
            if let Some((own, other)) = own.as_ref().zip(other.as_ref()) {
                let mut pair = [own, other];
                pair.rotate_left(*lead);
                terms = self.control.attempt(|| {
                    let term = cx.contract((pair[0], labels[0]), (pair[1], labels[1]), out)?;
                    terms.take().map_or(Ok(term.clone()), |earlier| cx.sum(&[earlier, term]))
                });
            }
            other.into_iter().for_each(|tensor| self.recycle(tensor));
        }
        own.into_iter().for_each(|tensor| self.recycle(tensor));
        self.foresee(*nanoseconds);
        let (terms, what) = (terms.filter(|terms| terms.stored() > 0).map(Block::whole), Some(what.clone()));
        let Some(collection) = collection else {
            return self.allreduce(shape, dtype, terms.as_slice(), least, what).map(Some);
        };
        let block = self.collect(collection, dtype, terms, true)?;
        let pruned = |cx: &goalc_tensor::Context, block: &Block| {
            Ok(block.with(cx.clone().drop_below(least).prune(&block.tensor)?))
        };
        self.fill(collection.tiles.tensor(dtype), what, |cx| block.iter().map(|block| pruned(cx, block)).collect())
            .map(Some)
    }

    fn operand(&mut self, value: &Distributed, source: &Source) -> Result<Option<Tensor>> {
        let held = value.blocks.first().map(|block| block.tensor.clone());
        Ok(match source {
            Source::Held => held,
            Source::Sending(fetch) => self.fetch_tiles(value, fetch).map(|_| held)?,
            Source::Fetched(fetch) => self.fetch_tiles(value, fetch)?.map(Tiled::into_tensor),
        })
    }

    fn plan_product(
        &mut self,
        values: [&Distributed; 2],
        labels: [&[Label]; 2],
        roles: &Roles,
        out: &[Label],
    ) -> Result<Option<Product>> {
        let (_span, dtype) = (self.control.trace.span("divide"), values[0].dtype);
        let maps = [self.map_of(values[0])?, self.map_of(values[1])?];
        // A rank's parts of one tensor differ, so the symmetry that its square would have is not used.
        let mapped = [0, 1].map(|side| Mapped { tensor: side, map: &maps[side], labels: labels[side] });
        let pairing = self.all_or_abort(Pairing::new(mapped, roles, out, None))?;
        let Some(pairing) = pairing.filter(|pairing| count_pairs(pairing) <= MOST_PAIRS) else { return Ok(None) };
        let tiles = values.map(|value| value.tiles().map(|tiles| &**tiles));
        let pairs = Pairs::new(&pairing, tiles, self.site(), dtype);
        let (sharing, nanoseconds) = pairs.best();
        let (lead, other) = (sharing.lead, 1 - sharing.lead);

        let fetched =
            pairs.read(&sharing, other).iter().filter(|own| own[1] > 0.0).map(|own| own[0]).fold(0.0, f64::max);
        let rounds = self.transit.map_or(1.0, |room| fetched * dtype.size() as f64 / (FETCHED_SHARE * room as f64));
        let mut items = pairs.items(other);
        let rounds = (rounds.ceil() as usize).clamp(1, items.len().max(1));
        let first =
            self.source(tiles[lead], dtype, &sharing.readers[lead], &|tile| pairs.profiles[lead][tile].2 == 0.0)?;
        let takes_any = rounds == 1 && sharing.grid.is_none_or(|[.., columns]| columns == 1);
        let mut second = Vec::new();
        for of_round in shares(&mut items, rounds) {
            let mut readers = vec![Group::new(); sharing.readers[other].len()];
            of_round
                .iter()
                .for_each(|item| readers[item.tile as usize].clone_from(&sharing.readers[other][item.tile as usize]));
            second.push(
                self.source(tiles[other], dtype, &readers, &|tile| takes_any || pairs.profiles[other][tile].2 == 0.0)?,
            );
        }

        let map = pairing.result.clone();
        let is_small = volume(&map.shape()) <= FEW_ELEMENTS && map.symmetry.is_none();
        let result = Tiles::new(map, owners(&pairing.result, &sharing.holders, self.size()));
        let collection = (!is_small).then(|| self.plan_collection(result, dtype, &sharing.holders)).transpose()?;
        let mut what = match sharing.grid {
            None => format!("product of tiles, {} operand stationary", ["first", "second"][lead]),
            Some([rows, layers, columns]) => format!("product of tiles on {rows} x {layers} x {columns} ranks"),
        };
        what.extend((rounds > 1).then(|| format!(", in {rounds} rounds")));
        Ok(Some(Product { lead, sources: (first, second), collection, what, nanoseconds }))
    }

    /// A tile `is_harmless` if multiplying it as well would add nothing.
    fn source(
        &mut self,
        tiles: Option<&Tiles>,
        dtype: DType,
        readers: &[Group],
        is_harmless: &dyn Fn(usize) -> bool,
    ) -> Result<Source> {
        let (Some(tiles), rank) = (tiles, self.rank()) else { return Ok(Source::Held) };
        let is_as_held = |rank: usize| {
            let is_fine = |tile: u32| readers[tile as usize].contains(&(rank as u32)) || is_harmless(tile as usize);
            !reads_foreign(tiles, readers, rank) && tiles.owned_by(rank).all(is_fine)
        };
        let stays = |(tile, (group, owner)): (usize, (&Group, &u32))| {
            group[..] == [*owner] || group.is_empty() && is_harmless(tile)
        };
        if readers.iter().zip(&tiles.owners).enumerate().all(stays) {
            return Ok(Source::Held);
        }
        let fetch = self.plan_fetch(tiles, dtype, readers, !is_as_held(rank))?;
        Ok(if is_as_held(rank) { Source::Sending(fetch) } else { Source::Fetched(fetch) })
    }
}

fn count_pairs(Pairing { entries, terms, .. }: &Pairing) -> f64 {
    let mut counts = vec![[0.0; 2]; terms.len()];
    (0..2).for_each(|side| entries[side].iter().for_each(|entry| counts[entry.term as usize][side] += 1.0));
    counts.iter().map(|[first, second]| first * second).sum()
}
