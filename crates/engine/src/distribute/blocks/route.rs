//! Cuts what a rank holds into pieces by where a layout wants them. Nothing here communicates.

use std::ops::Range;

use goalc_base::Result;
use goalc_tensor::Tensor;
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::indices::{Index, Indices, each_width};
use goalc_tensor::storage::memory;
use goalc_tensor::storage::ordering::{groups, sort};

use super::filter::Filter;
use crate::distribute::block::Block;
use crate::distribute::layout::{Layout, Rule, Spread, Window, overlap, part_between};

/// Up to this many slots, a pass over the entries for each is faster than sorting them.
const FEW_SLOTS: usize = 3;

/// Finer edges along one mode, which cut each rank's window into pieces that are sent and used one after another.
#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Stages {
    pub mode: usize,
    pub count: usize,
    /// `count` ranges for each part that the layout has along the mode.
    pub edges: Vec<u64>,
}

/// Where a tensor is wanted.
#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Target {
    pub layout: Layout,
    pub stages: Option<Stages>,
}

#[derive(Clone)]
enum Selection {
    All,
    Window(Window),
    Run(Range<usize>),
    Entries(Vec<u32>),
}

/// Some entries of one of a rank's blocks of a list, and the ranks that want them.
#[derive(Clone)]
pub struct Piece {
    pub ranks: Vec<usize>,
    pub stage: usize,
    block: usize,
    selection: Selection,
}

impl Piece {
    /// Pieces by which a rank keeps all its blocks.
    pub fn of_each(blocks: &[Block], rank: usize) -> Vec<Self> {
        (0..blocks.len()).map(|block| Self { ranks: vec![rank], stage: 0, block, selection: Selection::All }).collect()
    }

    pub fn contents(&self, blocks: &[Block]) -> Result<Block> {
        let block = &blocks[self.block];
        let entries = match &self.selection {
            Selection::All => return Ok(block.clone()),
            Selection::Window(window) => return Ok(block.cropped(window)?.expect("a piece is not empty")),
            Selection::Run(run) => block.tensor.coordinates()?.copied(run.clone())?,
            Selection::Entries(positions) => block.tensor.coordinates()?.gathered(positions)?,
        };
        Ok(block.with(Tensor::sparse(block.tensor.shape().to_vec(), entries)))
    }

    /// Writes the values of a piece of a sparse block.
    pub fn write_values<T: Scalar>(&self, blocks: &[Block], out: &mut [T]) -> Result<()> {
        let entries = blocks[self.block].tensor.coordinates()?;
        let values = T::view(&entries.values);
        match &self.selection {
            Selection::All => out.copy_from_slice(values),
            Selection::Window(_) => unreachable!("only a dense block is cut into windows"),
            Selection::Run(run) => out.copy_from_slice(&values[run.clone()]),
            Selection::Entries(positions) => {
                out.iter_mut().zip(positions).for_each(|(to, &at)| *to = values[at as usize])
            }
        }
        Ok(())
    }

    /// Appends those values, of which there are `count`.
    pub fn pack_values(&self, blocks: &[Block], count: usize, outbox: &mut Vec<u8>) -> Result<()> {
        with_type!(blocks[self.block].tensor.dtype(), T => {
            self.write_values::<T>(blocks, crate::distribute::canvas::extended(outbox, count))
        })
    }
}

impl Target {
    pub fn new(layout: Layout) -> Self {
        Self { layout, stages: None }
    }

    pub fn stage_count(&self) -> usize {
        self.stages.as_ref().map_or(1, |stages| stages.count)
    }

    /// The window of a rank's piece in one stage.
    pub fn window(&self, rank: usize, stage: usize, shape: &[u64]) -> Option<Window> {
        let mut window = self.layout.window(rank, shape)?;
        if let Some(Stages { mode, count, edges }) = &self.stages {
            let axis =
                self.layout.strided().find(|(axis, _)| matches!(axis.spread, Spread::Cut(cut, _) if cut == *mode));
            let piece = axis.map_or(0, |(axis, stride)| rank / stride % axis.parts) * count + stage;
            window[*mode] = edges[piece]..edges[piece + 1];
        }
        Some(window)
    }

    /// Each stage in which a rank wants some of a window, and what it wants then.
    pub fn wanted_of(
        &self,
        window: &[Range<u64>],
        rank: usize,
        shape: &[u64],
    ) -> impl Iterator<Item = (usize, Window)> {
        (0..self.stage_count())
            .filter_map(move |stage| Some((stage, overlap(&self.window(rank, stage, shape)?, window)?)))
    }

    /// For each entry of a sparse block, its slot: the first rank that wants it times the stages, plus its stage.
    pub fn slots(&self, block: &Block) -> Result<Vec<u32>> {
        let (entries, count) = (block.tensor.coordinates()?, self.stage_count());
        memory::filled(entries.len(), |start, slots: &mut [u32]| {
            for (axis, stride) in self.layout.strided() {
                let Spread::Cut(mode, rule) = &axis.spread else { continue };
                let (indices, origin, step) = (&entries.indices[*mode], block.origin[*mode], stride * count);
                match rule {
                    Rule::Edges(edges) if edges.len() == 3 => {
                        add(slots, indices, start, |index| if index + origin < edges[1] { 0 } else { step })
                    }
                    Rule::Edges(edges) => {
                        add(slots, indices, start, |index| part_between(edges, index + origin) * step)
                    }
                    _ => add(slots, indices, start, |index| rule.part(index + origin, axis.parts) * step),
                }
            }
            if let Some(Stages { mode, edges, .. }) = &self.stages {
                let stage_of: Vec<usize> = (0..edges.len()).map(|piece| piece % count).collect();
                add(slots, &entries.indices[*mode], start, |index| {
                    stage_of[part_between(edges, index + block.origin[*mode])]
                });
            }
        })
    }

    /// The pieces of some blocks: all, or those for `only` one rank.
    pub fn pieces(
        &self,
        blocks: &[Block],
        shape: &[u64],
        filter: Option<&Filter>,
        only: Option<usize>,
    ) -> Result<Vec<Piece>> {
        let (count, offsets) = (self.stage_count(), self.layout.copy_offsets());
        let ranks_from = |first: usize| {
            Vec::from_iter(
                offsets.iter().map(|offset| first + offset).filter(|&rank| only.is_none_or(|own| own == rank)),
            )
        };
        let mut pieces = Vec::new();
        for (number, block) in blocks.iter().enumerate().filter(|(_, block)| block.tensor.stored() > 0) {
            let mut push = |ranks: Vec<usize>, stage: usize, selection| {
                pieces.extend((!ranks.is_empty()).then_some(Piece { ranks, stage, block: number, selection }));
            };
            if block.tensor.is_dense() && self.layout.cuts_windows() {
                let own = block.window();
                for first in self.layout.meeting(&own) {
                    let wanted = self.wanted_of(&own, first, shape);
                    wanted.for_each(|(stage, window)| push(ranks_from(first), stage, Selection::Window(window)));
                }
                continue;
            }
            if count == 1 && self.layout.cuts().next().is_none() && filter.is_none() && !block.tensor.is_tiled() {
                push(ranks_from(0), 0, Selection::All);
                continue;
            }
            let (slots, keys) = (self.slots(block)?, filter.map(|filter| block.keys(&filter.keys)).transpose()?);
            let is_listed = !block.tensor.is_dense() && !block.tensor.is_tiled();
            for (slot, selection) in grouped(&slots, self.layout.ranks() * count)? {
                let (first, stage) = (slot / count, slot % count);
                let wanted = match (filter.zip(keys.as_ref()), &selection) {
                    (Some((filter, keys)), Selection::Run(run)) => {
                        filter.apply(keys, run.start as u32..run.end as u32)?
                    }
                    (Some((filter, keys)), Selection::Entries(all)) => filter.apply(keys, all.iter().copied())?,
                    _ => None,
                };
                match (wanted, selection) {
                    (None, Selection::Run(run)) if is_listed && run.len() == slots.len() => {
                        push(ranks_from(first), stage, Selection::All)
                    }
                    (None, selection) => push(ranks_from(first), stage, selection),
                    (Some(wanted), _) => {
                        for (positions, offset) in wanted.into_iter().zip(&offsets).filter(|(own, _)| !own.is_empty()) {
                            push(vec![first + offset], stage, Selection::Entries(positions));
                        }
                    }
                }
            }
        }
        pieces.sort_by_key(|piece| piece.stage);
        Ok(pieces)
    }
}

#[inline(always)]
fn add(slots: &mut [u32], indices: &Indices, start: usize, term: impl Fn(u64) -> usize) {
    each_width!(Indices, indices, indices => {
        slots.iter_mut().zip(&indices[start..]).for_each(|(slot, index)| *slot += term(index.wide()) as u32);
    });
}

/// Each slot that has entries, and those entries.
fn grouped(slots: &[u32], count: usize) -> Result<Vec<(usize, Selection)>> {
    if slots.is_sorted() {
        let run_from = |start: usize| slots.get(start).map(|&slot| start..slots.partition_point(|&own| own <= slot));
        let runs = std::iter::successors(run_from(0), |run| run_from(run.end));
        return Ok(runs.map(|run| (slots[run.start] as usize, Selection::Run(run))).collect());
    }
    let of_slot = |slot: u32| {
        groups::select(slots.len(), &|start, keep| {
            keep.iter_mut().zip(&slots[start..]).for_each(|(keep, &own)| *keep = own == slot);
        })
    };
    let all: Vec<Vec<u32>> = if count <= FEW_SLOTS {
        (0..count as u32).map(of_slot).collect::<Result<_>>()?
    } else {
        let sorted =
            sort::by_small_keys(slots, count, &memory::collected(0..slots.len() as u32)?, &vec![(); slots.len()])?;
        let spans = sorted.starts.windows(2).map(|span| span[0] as usize..span[1] as usize);
        spans.map(|span| memory::joined(&[&sorted.tags[span]])).collect::<Result<_>>()?
    };
    let filled = all.into_iter().enumerate().filter(|(_, positions)| !positions.is_empty());
    Ok(filled.map(|(slot, positions)| (slot, Selection::Entries(positions))).collect())
}
