//! Sorts one rank's entries into parcels by where a layout wants them. Nothing here communicates.

use goalc_base::Result;
use goalc_tensor::Tensor;
use goalc_tensor::storage::forms::indices::{Index, Indices, each_width};
use goalc_tensor::storage::memory;
use goalc_tensor::storage::ordering::{groups, sort};

use super::block::{Block, Keys};
use super::layout::{Layout, Rule, Spread, Window, part_between};

/// One parcel for all copies is packed once and can be forwarded, which outweighs sparing the receivers a little.
const WORTH_FILTERING: f64 = 0.93;
/// Up to this many slots, a pass over the entries for each is faster than sorting them.
const FEW_SLOTS: usize = 3;

/// Finer edges along one mode, which cut each rank's window into pieces that are sent and used one after another.
#[derive(Debug, Clone, PartialEq)]
pub struct Stages {
    pub mode: usize,
    pub count: usize,
    /// `count` ranges for each part that the layout has along the mode.
    pub edges: Vec<u64>,
}

/// Where a tensor is wanted.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub layout: Layout,
    pub stages: Option<Stages>,
}

/// For each copy of an operand, which coordinates in the shared modes the other operand has there.
pub struct Filter {
    pub keys: Keys,
    pub bits: u32,
    /// `2^bits` flags for each copy.
    pub flags: Vec<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Rank(usize),
    /// This rank, and all that hold copies of its entries.
    Copies(usize),
}

#[derive(Clone)]
enum Selection {
    All,
    Window(Window),
    Entries(Vec<u32>),
}

/// Some entries of one of a rank's blocks, and where they go.
#[derive(Clone)]
pub struct Parcel {
    pub address: Address,
    pub stage: usize,
    block: usize,
    selection: Selection,
}

impl Parcel {
    /// Parcels by which a rank keeps all its blocks.
    pub fn of_each(blocks: &[Block], rank: usize) -> Vec<Self> {
        (0..blocks.len())
            .map(|block| Self { address: Address::Rank(rank), stage: 0, block, selection: Selection::All })
            .collect()
    }

    pub fn contents(&self, blocks: &[Block]) -> Result<Block> {
        let block = &blocks[self.block];
        Ok(match &self.selection {
            Selection::All => block.clone(),
            Selection::Window(window) => block.cropped(window)?.expect("a parcel is not empty"),
            Selection::Entries(positions) => block
                .with(Tensor::sparse(block.tensor.shape().to_vec(), block.tensor.coordinates()?.gathered(positions)?)),
        })
    }
}

impl Address {
    pub fn ranks(self, copy_offsets: &[usize]) -> impl Iterator<Item = usize> {
        let (first, offsets) = match self {
            Self::Rank(rank) => (rank, &[0][..]),
            Self::Copies(first) => (first, copy_offsets),
        };
        offsets.iter().map(move |offset| first + offset)
    }
}

impl Target {
    pub fn new(layout: Layout) -> Self {
        Self { layout, stages: None }
    }

    /// Whether each rank wants one range of each mode.
    pub fn cuts_windows(&self) -> bool {
        self.layout.cuts().all(|(_, rule)| matches!(rule, Rule::Edges(_)))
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

    /// For each entry of a sparse block, its slot: the first rank that wants it times the stages, plus its stage.
    pub fn slots(&self, block: &Block) -> Result<Vec<u32>> {
        let (entries, count) = (block.tensor.coordinates()?, self.stage_count());
        memory::filled(entries.len(), |start, slots: &mut [u32]| {
            for (axis, stride) in self.layout.strided() {
                let Spread::Cut(mode, rule) = &axis.spread else { continue };
                let (indices, origin, step) = (&entries.indices[*mode], block.origin[*mode], stride * count);
                match rule {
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

    /// The parcels of some blocks: all, or those for `only` one rank.
    pub fn parcels(
        &self,
        blocks: &[Block],
        shape: &[u64],
        filter: Option<&Filter>,
        only: Option<usize>,
    ) -> Result<Vec<Parcel>> {
        let (count, offsets) = (self.stage_count(), self.layout.copy_offsets());
        let address = |first: usize| match only {
            Some(rank) => (rank < self.layout.ranks() && rank - self.layout.copy_offset(rank) == first)
                .then_some(Address::Rank(rank)),
            None => Some(Address::Copies(first)),
        };
        let mut parcels = Vec::new();
        for (number, block) in blocks.iter().enumerate().filter(|(_, block)| block.tensor.stored() > 0) {
            let mut push = |address, slot: usize, selection| {
                parcels.push(Parcel { address, stage: slot % count, block: number, selection })
            };
            if block.tensor.is_dense() && self.cuts_windows() {
                let own = block.window();
                for slot in (0..self.layout.ranks() * count).filter(|slot| self.layout.copy_offset(slot / count) == 0) {
                    let meets =
                        |window: &Window| window.iter().zip(&own).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end));
                    let window = self.window(slot / count, slot % count, shape).filter(meets);
                    address(slot / count)
                        .zip(window)
                        .into_iter()
                        .for_each(|(to, window)| push(to, slot, Selection::Window(window)));
                }
                continue;
            }
            let filter = filter.filter(|_| only.is_none());
            if count == 1 && self.layout.cuts().next().is_none() && filter.is_none() {
                address(0).into_iter().for_each(|to| push(to, 0, Selection::All));
                continue;
            }
            let groups = grouped(&self.slots(block)?, self.layout.ranks() * count)?;
            let entries: usize = groups.iter().map(|(_, positions)| positions.len()).sum();
            let keys = filter.map(|filter| block.keys(&filter.keys)).transpose()?;
            let selection = |positions: Vec<u32>| match positions.len() == entries && !block.tensor.is_dense() {
                true => Selection::All,
                false => Selection::Entries(positions),
            };
            for (slot, positions) in groups {
                let Some(to) = address(slot / count) else { continue };
                let _claim = memory::claim_array::<u32>(filter.map_or(0, |_| offsets.len() * positions.len()))?;
                match filter.zip(keys.as_ref()).and_then(|(filter, keys)| filter.apply(keys, &positions)) {
                    None => push(to, slot, selection(positions)),
                    Some(wanted) => {
                        for (positions, offset) in
                            wanted.into_iter().zip(&offsets).filter(|(positions, _)| !positions.is_empty())
                        {
                            push(Address::Rank(slot / count + offset), slot, selection(positions));
                        }
                    }
                }
            }
        }
        Ok(parcels)
    }
}

#[inline(always)]
fn add(slots: &mut [u32], indices: &Indices, start: usize, term: impl Fn(u64) -> usize) {
    each_width!(Indices, indices, indices => {
        slots.iter_mut().zip(&indices[start..]).for_each(|(slot, index)| *slot += term(index.wide()) as u32);
    });
}

/// Each slot that has entries, and their positions.
fn grouped(slots: &[u32], count: usize) -> Result<Vec<(usize, Vec<u32>)>> {
    let of_slot = |slot: u32| {
        groups::select(slots.len(), &|start, keep| {
            keep.iter_mut().zip(&slots[start..]).for_each(|(keep, &own)| *keep = own == slot);
        })
    };
    let all: Vec<Vec<u32>> = if slots.is_sorted() {
        let start = |slot: usize| slots.partition_point(|&own| (own as usize) < slot) as u32;
        (0..count).map(|slot| memory::collected(start(slot)..start(slot + 1))).collect::<Result<_>>()?
    } else if count <= FEW_SLOTS {
        (0..count as u32).map(of_slot).collect::<Result<_>>()?
    } else {
        let sorted =
            sort::by_small_keys(slots, count, &memory::collected(0..slots.len() as u32)?, &vec![(); slots.len()])?;
        let spans = sorted.starts.windows(2).map(|span| span[0] as usize..span[1] as usize);
        spans.map(|span| memory::joined(&[&sorted.tags[span]])).collect::<Result<_>>()?
    };
    Ok(all.into_iter().enumerate().filter(|(_, positions)| !positions.is_empty()).collect())
}

impl Filter {
    /// No copy wants anything yet.
    pub fn new(keys: Keys, bits: u32, copies: usize) -> Self {
        Self { keys, bits, flags: vec![0; (copies << bits) / 64] }
    }

    #[inline(always)]
    fn place(&self, copy: usize, key: u64) -> (usize, u64) {
        let flag = copy << self.bits | (key >> (u64::BITS - self.bits)) as usize;
        (flag / 64, 1 << (flag % 64))
    }

    pub fn want(&mut self, copies: &[u32], keys: &[u64]) {
        for (&copy, &key) in copies.iter().zip(keys) {
            let (word, bit) = self.place(copy as usize, key);
            self.flags[word] |= bit;
        }
    }

    /// The positions that each copy wants, unless that is nearly all of them.
    fn apply(&self, keys: &[u64], positions: &[u32]) -> Option<Vec<Vec<u32>>> {
        let wanted_by = |copy: usize| {
            let (mut wanted, mut count) = (vec![0; positions.len()], 0);
            for &position in positions {
                let (word, bit) = self.place(copy, keys[position as usize]);
                wanted[count] = position;
                count += usize::from(self.flags[word] & bit != 0);
            }
            wanted.truncate(count);
            wanted.shrink_to_fit();
            wanted
        };
        let wanted: Vec<Vec<u32>> = (0..(self.flags.len() * 64) >> self.bits).map(wanted_by).collect();
        let total: usize = wanted.iter().map(Vec::len).sum();
        ((total as f64) < WORTH_FILTERING * (wanted.len() * positions.len()) as f64).then_some(wanted)
    }
}
