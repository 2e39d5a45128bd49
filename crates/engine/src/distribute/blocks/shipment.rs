//! One tensor on its way into a layout, and the parcels that this takes.

use std::collections::BTreeMap;

use goalc_base::Result;
use goalc_tensor::Tensor;
use goalc_tensor::storage::element::Values;
use goalc_tensor::storage::forms::coordinates::Coordinates;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::forms::indices::Indices;

use super::cost::CODED_INDEX_BYTES;
use super::filter::Filter;
use super::route::{Piece, Target};
use super::sample::Sample;
use crate::distribute::block::Block;
use crate::distribute::canvas::packed_bytes;
use crate::distribute::layout::{Window, extents, overlap};
use crate::distribute::transfer::Parcel;
use crate::distribute::transfer::manifest::distance;
use crate::distribute::value::Distributed;

#[derive(Clone, Copy)]
pub struct Shipment<'a> {
    pub value: &'a Distributed,
    pub target: &'a Target,
    /// Whether the ranks' blocks are terms of a sum, also those that the layout calls copies.
    pub adds: bool,
}

impl Shipment<'_> {
    /// Whether all ranks know its parcels, and those hold only elements.
    pub fn is_of_array(&self) -> bool {
        self.value.is_dense() && self.target.layout.cuts_windows()
    }

    /// Whether every rank has what it wants.
    pub fn stays(&self, ranks: usize) -> bool {
        !self.adds && (self.value.layout.as_ref() == Some(&self.target.layout) || self.value.is_everywhere(ranks))
    }

    /// The blocks that a rank's pieces are cut from.
    pub fn sources(&self, rank: usize, ranks: usize) -> &[Block] {
        if self.adds || self.stays(ranks) { &self.value.blocks } else { self.value.originals(rank) }
    }

    /// A rank's pieces of a list.
    pub fn pieces(&self, rank: usize, ranks: usize, filter: Option<&Filter>) -> Result<Vec<Piece>> {
        let (Self { value, target, .. }, blocks) = (self, self.sources(rank, ranks));
        match self.stays(ranks) {
            true if value.layout.as_ref() == Some(&target.layout) && target.stages.is_none() => {
                Ok(Piece::of_each(blocks, rank))
            }
            true => target.pieces(blocks, &value.shape, None, Some(rank)),
            false => target.pieces(blocks, &value.shape, filter, None),
        }
    }

    /// The part of an array that one rank has and another wants in a stage.
    pub fn window(&self, owner: usize, reader: usize, stage: usize) -> Option<Window> {
        let shape = &self.value.shape;
        overlap(&self.value.layout.as_ref()?.window(owner, shape)?, &self.target.window(reader, stage, shape)?)
    }

    /// The elements that the owner of a parcel of an array puts in it.
    pub fn part_of_array(&self, parcel: &Parcel) -> Result<Block> {
        let window = self.window(parcel.owner, parcel.readers[0], parcel.stage).unwrap_or_default();
        Ok(self.value.blocks[0].cropped(&window)?.expect("a parcel is not empty"))
    }

    /// The window that a rank wants in a stage, unless that is empty.
    pub fn wanted(&self, rank: usize, stage: usize) -> Option<Window> {
        let window = self.target.window(rank, stage, &self.value.shape);
        window.filter(|window| window.iter().all(|range| !range.is_empty()))
    }

    /// The parcels of an array: all, or in time that follows their number, those that `only` one rank handles.
    pub fn parcels_of_array(&self, operand: usize, only: Option<usize>, ranks: usize) -> Vec<Parcel> {
        let (Some(from), to, shape) = (&self.value.layout, &self.target.layout, &self.value.shape) else {
            return Vec::new();
        };
        let (holders, copies, mut parcels) = (from.copy_offsets(), to.copy_offsets(), Vec::new());
        let first_of = |rank: usize| (rank < from.ranks()).then(|| rank - from.copy_offset(rank));
        let mut add = |source: usize, target: usize, is_owner: &dyn Fn(usize) -> bool, readers: &[usize]| {
            let Some(held) = from.window(source, shape) else { return };
            // Of several copies, each serves some of the targets.
            let owners = if self.adds { &holders[..] } else { &holders[target % holders.len()..][..1] };
            for owner in owners.iter().map(|offset| source + offset).filter(|&owner| is_owner(owner)) {
                let lacks = |&reader: &usize| reader != owner && (self.adds || first_of(reader) != Some(source));
                let readers = Vec::from_iter(readers.iter().map(|offset| target + offset).filter(lacks));
                for (stage, window) in self.target.wanted_of(&held, target, shape) {
                    let bytes = packed_bytes(volume(&extents(&window)) as u64, self.value.dtype);
                    let (number, readers) = (distance(owner, target, ranks), readers.clone());
                    parcels.push(Parcel { owner, stage, operand, number, bytes, entries: 0, readers });
                }
            }
        };
        let sources = (0..from.ranks())
            .filter(|&rank| only.map_or(from.copy_offset(rank) == 0, |own| first_of(own) == Some(rank)));
        for (source, held) in sources.filter_map(|source| Some((source, from.window(source, shape)?))) {
            let is_owner = |owner: usize| only.is_none_or(|own| own == owner);
            to.meeting(&held).into_iter().for_each(|target| add(source, target, &is_owner, &copies));
        }
        if let Some((own, wanted)) = only.and_then(|own| Some((own, to.window(own, shape)?))) {
            let offset = to.copy_offset(own);
            from.meeting(&wanted)
                .into_iter()
                .for_each(|source| add(source, own - offset, &|owner| owner != own, &[offset]));
        }
        parcels
    }

    /// For a forecast, the parcels of a list as a sample shows them.
    pub fn parcels_of_sample(&self, operand: usize, sample: &Sample) -> Result<Vec<Parcel>> {
        let (shape, stages, copies) = (&self.value.shape, self.target.stage_count(), self.target.layout.copy_offsets());
        let indices = sample.indices.iter().map(|indices| Indices::U64(indices.clone())).collect();
        let entries = Coordinates::new(indices, Values::F32(vec![0.0; sample.len()]));
        let slots = self.target.slots(&Block::whole(Tensor::sparse(shape.clone(), entries)))?;
        let mut counts = BTreeMap::<(usize, usize), f64>::new();
        sample
            .holders
            .iter()
            .zip(slots)
            .for_each(|(&owner, slot)| *counts.entry((owner, slot as usize)).or_default() += 1.0);
        let each = sample.weight * (self.value.dtype.size() as f64 + CODED_INDEX_BYTES);
        let parcel = |((owner, slot), count): ((usize, usize), f64)| {
            let readers =
                copies.iter().map(|offset| slot / stages + offset).filter(|&reader| reader != owner).collect();
            Parcel {
                owner,
                stage: slot % stages,
                operand,
                number: slot,
                bytes: (count * each) as u64,
                entries: 0,
                readers,
            }
        };
        Ok(counts.into_iter().map(parcel).collect())
    }
}
