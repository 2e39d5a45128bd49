//! Between tiles and the other kinds of distributed tensors.

use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tensor::DENSE_FROM;
use goalc_tensor::storage::tiles::find::SMALL_ELEMENTS;
use goalc_tensor::storage::tiles::map::cut_for;
use goalc_tensor::storage::tiles::partition::{LONGEST_MODE, Partition};
use goalc_tensor::storage::tiles::{TileMap, Tiled};
use goalc_tensor::{Form, Label, Symmetry, Tensor};

use super::{Group, Tiles, join};
use crate::distribute::block::Block;
use crate::distribute::blocks::moving::FEW_ELEMENTS;
use crate::distribute::blocks::product::REPEATED_POINTS;
use crate::distribute::layout::{Layout, Rule, even_edges, part_between};
use crate::distribute::ranks::Ranks;
use crate::distribute::value::{Distributed, Wanted};

/// A list with a symmetry and this share of entries is made dense to be searched for blocks, as in one process.
const DENSE_ENOUGH: f64 = 0.02;

fn can_be_tiled(shape: &[u64]) -> bool {
    shape.iter().all(|extent| (1..=LONGEST_MODE).contains(extent))
}

/// The same blocks, cut into tiles that a symmetry maps onto each other.
fn refined(blocks: TileMap, symmetry: &Symmetry) -> Result<TileMap> {
    let mut grid = blocks.grid.clone();
    cut_for(&mut grid, symmetry).and_then(|()| blocks.refined(grid, symmetry.clone()))
}

impl Ranks {
    /// As [`Tensor::with_symmetry`]. Without a symmetry, the tensor is tiled if it has blocks.
    pub(crate) fn with_tiles(
        &mut self,
        name: &str,
        value: &Distributed,
        symmetry: Option<&Symmetry>,
    ) -> Result<Distributed> {
        let symmetry = symmetry.map_or_else(|| Symmetry::none(value.shape.len()), |own| own.for_type(value.dtype));
        let wanted = Wanted::Tiles(symmetry.clone());
        let implied = value.tile_map().is_some_and(|map| map.symmetry.implies(&symmetry));
        if let Some(known) = implied.then(|| value.clone()).or_else(|| value.kept_form(&wanted)) {
            return Ok(known);
        }
        let mut plain = self.checked(name, value, Some(&symmetry))?;
        let (mut blocks, elements) = (None, volume(&value.shape));
        if can_be_tiled(&value.shape) && plain.size().stored > 0 {
            blocks = self.find_blocks(&plain)?;
            let is_dense_enough = elements <= SMALL_ELEMENTS || plain.size().stored as f64 >= DENSE_ENOUGH * elements;
            if blocks.is_none() && !symmetry.is_none() && plain.is_list() && is_dense_enough {
                plain = self.densified(&plain)?;
                blocks = self.find_blocks(&plain)?;
            }
            if blocks.is_none() && !symmetry.is_none() && plain.is_dense() {
                blocks = Some(self.all_or_abort(TileMap::whole(&value.shape))?);
            }
        }
        let tiled = match self.all_or_abort(blocks.map(|blocks| refined(blocks, &symmetry)).transpose())? {
            Some(map) => self.cut_into(&plain, Tiles::spread(map, self.size()))?,
            None => value.clone(),
        };
        // Plans do not count a form that is kept.
        if self.transit.is_none() || tiled.is_same(value) {
            value.keep_form(wanted, &tiled, self.control.validity());
        }
        Ok(tiled)
    }

    /// A full tensor as tiles of a symmetry that it is known to have. Any other stays as it is.
    pub(in crate::distribute) fn knowing(&mut self, value: Distributed, symmetry: &Symmetry) -> Result<Distributed> {
        let (elements, map) = (volume(&value.shape), value.tile_map());
        let is_full = map.map_or(value.is_dense(), |map| map.covered() == elements);
        let is_known = map.map_or(symmetry.is_none(), |map| map.symmetry.implies(symmetry));
        if is_known || !is_full || elements <= FEW_ELEMENTS || !can_be_tiled(&value.shape) {
            return Ok(value);
        }
        let map = self.all_or_abort(TileMap::whole(&value.shape).and_then(|whole| refined(whole, symmetry)))?;
        let plain = self.untiled(&value)?;
        self.cut_into(&plain, Tiles::spread(map, self.size()))
    }

    /// Takes tiles from the windows in which their parts lie.
    fn cut_into(&mut self, value: &Distributed, tiles: Arc<Tiles>) -> Result<Distributed> {
        let value = match value.layout.as_ref().filter(|layout| layout.cuts_windows()) {
            Some(_) => value.clone(),
            None => self.moved(value, &Layout::new().edges(0, even_edges(0..value.shape[0], self.size())))?,
        };
        let (layout, is_everywhere) = (value.layout.clone().unwrap_or_default(), value.is_everywhere(self.size()));
        let holders = |(parts, &owner): (&[u32], &u32)| {
            let span = |(own, &part): (&Arc<Partition>, &u32)| {
                let positions = own.positions(part);
                u64::from(positions[0])..u64::from(positions[positions.len() - 1]) + 1
            };
            match is_everywhere {
                true => Group::from_elem(owner, 1),
                false => layout
                    .meeting(&Vec::from_iter(tiles.map.grid.iter().zip(parts).map(span)))
                    .into_iter()
                    .map(|rank| rank as u32)
                    .collect(),
            }
        };
        let (key, rank) = (self.key(&tiles.digest(), [&value]), self.rank());
        let collection = match self.find(key) {
            Some(collection) => collection,
            None => {
                let holders = Vec::from_iter(tiles.map.tiles().zip(&tiles.owners).map(holders));
                let collection = self.plan_collection(tiles.clone(), value.dtype, &holders)?;
                self.keep(key, collection, 0)
            }
        };
        let is_original = is_everywhere || layout.copy_offset(rank) == 0;
        let own = self.control.attempt(|| value.own_block(rank)).flatten().filter(|_| is_original);
        let block = self.collect(&collection, value.dtype, own, false)?;
        self.fill(collection.tiles.tensor(value.dtype), Some("redistribution into tiles".into()), |_| {
            Ok(Vec::from_iter(block))
        })
    }

    /// Each rank keeps its tiles of a tensor of which every rank has the whole.
    pub(in crate::distribute) fn share_out_tiles(&mut self, whole: &Tensor, map: &TileMap) -> Result<Distributed> {
        let (tiles, rank) = (Tiles::spread(map.clone(), self.size()), self.rank());
        self.fill(tiles.tensor(whole.dtype()), None, |_| {
            Ok(vec![Block::whole(whole.only_tiles(tiles.map.subset(tiles.owned_by(rank))?)?.into_tensor())])
        })
    }

    /// The same tensor as an array or a list, as suits it.
    pub(crate) fn untiled(&mut self, value: &Distributed) -> Result<Distributed> {
        let Some(tiles) = value.tiles() else { return Ok(value.clone()) };
        if let Some(known) = value.kept_form(&Wanted::WithoutTiles) {
            return Ok(known);
        }
        let (map, shape, rank) = (&tiles.map, &value.shape, self.rank());
        let mode = (0..shape.len()).rev().max_by_key(|&mode| shape[mode].min(4 * self.size() as u64)).unwrap_or(0);
        let edges = even_edges(0..shape[mode], self.size().min(shape[mode] as usize));
        let ranks_of = |part: u32| {
            let mut ranks =
                Vec::from_iter(map.grid[mode].positions(part).iter().map(|&at| part_between(&edges, at.into()) as u32));
            ranks.dedup();
            ranks
        };
        let ranks_of = Vec::from_iter((0..map.grid[mode].len() as u32).map(ranks_of));
        let mut readers = vec![Group::new(); map.len()];
        for (tile, group) in readers.iter_mut().enumerate() {
            map.images(tile)
                .iter()
                .flat_map(|(parts, _)| &ranks_of[parts[mode] as usize])
                .for_each(|&reader| join(group, reader));
        }
        let own = self.read_tiles(value, &mode, &readers)?;
        let (layout, is_dense) = (Layout::new().edges(mode, edges), map.covered() >= DENSE_FROM * volume(shape));
        let window = layout.window(rank, shape);
        let result = match is_dense {
            true => Distributed::array(shape, value.dtype, layout),
            false => Distributed::list(shape, value.dtype, Some(layout), map.covered(), self.size()),
        };
        self.foresee_passes(&result, 2);
        let result = self.fill(result, Some("redistribution from tiles".into()), |_| {
            let part = own.zip(window).map_or(Ok(None), |(own, window)| Block::whole(own).cropped(&window))?;
            let form = if is_dense { Form::Dense } else { Form::Coordinates };
            part.into_iter().map(|part| Ok(part.with(part.tensor.clone().into_form(form)?))).collect()
        })?;
        if self.reuses() && self.transit.is_none() {
            value.keep_form(Wanted::WithoutTiles, &result, self.control.validity());
        }
        Ok(result)
    }

    /// The whole of a tiled tensor, on every rank that has not failed.
    pub(in crate::distribute) fn gather_tiles(&mut self, value: &Distributed, tiles: &Tiles) -> Result<Option<Tensor>> {
        self.read_tiles(value, &"all", &vec![Group::from_iter(0..self.size() as u32); tiles.map.len()])
    }

    /// The tiles that this rank reads. The `request` decides the readers.
    fn read_tiles(
        &mut self,
        value: &Distributed,
        request: &impl std::hash::Hash,
        readers: &[Group],
    ) -> Result<Option<Tensor>> {
        let (Some(tiles), key) = (value.tiles(), self.key(request, [value])) else { return Ok(None) };
        let fetch = match self.find(key) {
            Some(fetch) => fetch,
            None => {
                let fetch = self.plan_fetch(tiles, value.dtype, readers, true)?;
                self.keep(key, fetch, 0)
            }
        };
        Ok(self.fetch_tiles(value, &fetch)?.map(Tiled::into_tensor))
    }

    /// Operands as tiles, or as arrays that every rank has. None if one can be neither.
    pub(super) fn beside_tiles(&mut self, operands: &[(&Distributed, &[Label])]) -> Result<Option<Vec<Distributed>>> {
        let is_small = |value: &Distributed| volume(&value.shape) <= REPEATED_POINTS;
        let suits = |(value, labels): &(&Distributed, &[Label])| {
            let are_distinct = (0..labels.len()).all(|mode| !labels[..mode].contains(&labels[mode]));
            can_be_tiled(&value.shape) && are_distinct && (!value.is_list() || is_small(value))
        };
        if !operands.iter().all(suits) {
            return Ok(None);
        }
        let (mut values, everywhere) = (Vec::<Distributed>::new(), Layout::new().replicated(self.size()));
        for (value, _) in operands {
            let earlier = operands[..values.len()].iter().position(|(other, _)| other.is_same(value));
            values.push(match earlier {
                Some(earlier) => values[earlier].clone(),
                None if value.tiles().is_some() || value.is_dense() && value.is_everywhere(self.size()) => {
                    (*value).clone()
                }
                None if is_small(value) => {
                    let array = self.densified(value)?;
                    self.placed(&array, &everywhere)?
                }
                None => self.windows_as_tiles(value)?,
            });
        }
        Ok(Some(values))
    }

    /// An array whose windows have become tiles, where they lie.
    fn windows_as_tiles(&mut self, value: &Distributed) -> Result<Distributed> {
        let (layout, rank) = (value.layout.clone().unwrap_or_default(), self.rank());
        let partition = |(mode, &extent): (usize, &u64)| match layout.cuts().find(|cut| cut.0 == mode) {
            Some((_, Rule::Edges(edges))) => Partition::by_key(extent, |at| part_between(edges, at as u64)),
            _ => Partition::whole(extent),
        };
        let grid = self.all_or_abort(value.shape.iter().enumerate().map(partition).collect())?;
        let (mut map, mut owners) = (TileMap::empty(grid, Symmetry::none(value.shape.len())), Vec::new());
        for owner in layout.meeting(&crate::distribute::layout::whole(&value.shape)) {
            let window = layout.window(owner, &value.shape).unwrap_or_default();
            let parts =
                Vec::from_iter(map.grid.iter().zip(window).map(|(own, range)| own.part_of(range.start as usize)));
            self.all_or_abort(map.push(&parts))?;
            owners.push(owner as u32);
        }
        let tiles = Tiles::new(map, owners);
        self.fill(tiles.tensor(value.dtype), None, |_| {
            let as_tile = |block: &Block| Tiled::of_one(tiles.map.subset(tiles.owned_by(rank))?, &block.tensor);
            value.originals(rank).iter().map(|block| Ok(Block::whole(as_tile(block)?.into_tensor()))).collect()
        })
    }

    /// The map of what [`Ranks::beside_tiles`] gives.
    pub(super) fn map_of(&self, value: &Distributed) -> Result<Arc<TileMap>> {
        value.tile_map().cloned().map_or_else(|| self.all_or_abort(TileMap::whole(&value.shape).map(Arc::new)), Ok)
    }
}
