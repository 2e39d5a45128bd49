//! A list times an array, in which each rank fetches only the positions of the array that its entries meet.
//!
//! It numbers those positions anew, its own first, as PETSc's parallel matrices do with their ghost entries. So its work
//! and memory follow its entries, and not the length of the array.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::{row_major, volume};
use goalc_tensor::storage::forms::indices::Indices;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Label, Tensor};

use super::wire;
use crate::distribute::block::Block;
use crate::distribute::layout::{Layout, Rule, even_edges, part_between};
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::manifest::distance;
use crate::distribute::transfer::{Flow, Manifest, Parcel, Transfer};
use crate::distribute::value::Distributed;

/// Positions are marked in a bitmap, unless that would have more than so many words for each entry. Then they are sorted.
const WORDS_FOR_EACH: u64 = 2;

/// Ranges of positions, ascending.
type Runs = Vec<Range<u64>>;

struct Halo {
    /// The new number of each entry's position, and how many there are.
    indices: Option<Arc<Indices>>,
    count: u64,
    /// The rank's own positions that it needs, and those of its parcels, counted from its first.
    own: Runs,
    served: Runs,
    transfer: Transfer,
    /// The last list and the same with the new numbers. The second keeps the forms that kernels have made of it.
    last: RefCell<Option<[Tensor; 2]>>,
}

fn length(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

impl Ranks {
    /// This rank's block of a list that lies in windows, and the part of an array that it meets along a label.
    pub(super) fn with_halo(
        &mut self,
        (list, list_labels): (&Distributed, &[Label]),
        (array, array_labels): (&Distributed, &[Label]),
        label: Label,
    ) -> Result<Option<[Block; 2]>> {
        let [of_list, mode] =
            [list_labels, array_labels].map(|own| own.iter().position(|&own| own == label).unwrap_or_default());
        let edges = self.edges_for(array, mode, list);
        let (array, rank) = (self.placed(array, &Layout::new().edges(mode, edges.clone()))?, self.rank());
        let block = self.control.attempt(|| list.own_block(rank)).flatten();

        let modes = Vec::from_iter([mode].into_iter().chain((0..array.shape.len()).filter(|&other| other != mode)));
        let mut shape = picked(&array.shape, &modes);
        let (row, key) = (volume(&shape[1..]) as usize, self.key(&(of_list, mode), [list, &array]));
        let halo = match self.find::<Halo>(key) {
            Some(halo) => halo,
            None => {
                let halo =
                    self.find_halo(block.as_ref(), of_list, &edges, (row * array.dtype.size()) as u64, &array)?;
                self.keep(key, halo, 2 * list.size().most_bytes)
            }
        };
        shape[0] = halo.count;
        let rows = with_type!(array.dtype, T => {
            let held = self.control.attempt(|| array.blocks.first().map(|own| own.tensor.permute(&modes)?.row_major()).transpose());
            let held = held.flatten();
            let held: &[T] = held.as_ref().and_then(Tensor::as_dense).unwrap_or_default();
            let copy = |runs: &Runs, mut out: &mut [T]| {
                for run in runs.iter().map(|run| run.start as usize * row..run.end as usize * row) {
                    out.split_off_mut(..run.len()).unwrap_or_default().copy_from_slice(&held[run]);
                }
                Ok(())
            };
            let lengths = [length(&halo.served), length(&halo.own), halo.count].map(|rows| rows as usize * row);
            self.fetch(&halo.transfer, lengths, |out| copy(&halo.served, out), |out| copy(&halo.own, out))?.map(T::wrap)
        });
        let back = Vec::from_iter((0..modes.len()).filter_map(|old| modes.iter().position(|&own| own == old)));
        let (Some(block), Some(rows)) = (block.filter(|_| halo.count > 0), rows) else { return Ok(None) };
        Ok(self.control.attempt(|| {
            let part = Tensor::packed(shape, &row_major(modes.len()), rows).permute(&back)?;
            Ok([block.with(halo.renumbered(&block.tensor, of_list)?), Block::whole(part)])
        }))
    }

    /// The edges at which an array is cut along a mode: as it is already, or as a list of that length is.
    fn edges_for(&self, array: &Distributed, mode: usize, list: &Distributed) -> Vec<u64> {
        let only_cut =
            |value: &Distributed| match value.layout.as_ref().map(|layout| (layout.axes.len(), layout.cuts().next())) {
                Some((1, Some((mode, Rule::Edges(edges))))) => Some((mode, edges.clone())),
                _ => None,
            };
        let extent = array.shape[mode];
        let edges =
            only_cut(array).filter(|own| own.0 == mode).or(only_cut(list).filter(|own| own.1.ends_with(&[extent])));
        edges.map_or_else(|| even_edges(0..extent, self.size()), |own| own.1)
    }

    /// Asks the owners for the positions that a block has in a mode, each of which stands for so many bytes.
    fn find_halo(
        &mut self,
        block: Option<&Block>,
        mode: usize,
        edges: &[u64],
        bytes: u64,
        array: &Distributed,
    ) -> Result<Halo> {
        let (rank, size) = (self.rank(), self.size());
        let numbered =
            self.control.attempt(|| block.map(|block| numbered(block, mode, edges, (rank, size))).transpose());
        let (indices, mut needed) = numbered.flatten().unzip();
        let mut needed = needed.take().unwrap_or_default();
        let (count, own) = (needed.values().map(|runs| length(runs)).sum(), needed.remove(&rank).unwrap_or_default());

        let letter = |runs: &Runs| {
            let (mut letter, mut end) = (Vec::new(), 0);
            wire::put(
                &mut letter,
                runs.iter().flat_map(|run| [run.start - std::mem::replace(&mut end, run.end), run.end - run.start]),
            );
            letter
        };
        let mut asked =
            self.control.exchange("ask", &Vec::from_iter(needed.iter().map(|(&owner, runs)| (owner, letter(runs)))))?;
        asked.sort_by_key(|(reader, _)| distance(rank, *reader, size));
        let parcel = |owner: usize, reader: usize, runs: &[Range<u64>]| {
            let (number, bytes) = (distance(owner, reader, size), length(runs) * bytes);
            Parcel { owner, stage: 0, operand: 0, number, bytes, entries: 0, readers: vec![reader] }
        };
        let (mut parcels, mut served) =
            (Vec::from_iter(needed.iter().map(|(&owner, runs)| parcel(owner, rank, runs))), Runs::new());
        for (reader, letter) in asked {
            let (first, mut end, rest) = (served.len(), 0, &mut &letter[..]);
            while !rest.is_empty() {
                let start = end + wire::take(rest);
                end = start + wire::take(rest);
                served.push(start..end);
            }
            parcels.push(parcel(rank, reader, &served[first..]));
        }
        let transfer = self.compile(Flow::Redistribute, Manifest::new(parcels, false), array.size().most_bytes)?;
        Ok(Halo { indices: indices.map(Arc::new), count, own, served, transfer, last: RefCell::default() })
    }
}

impl Halo {
    fn renumbered(&self, list: &Tensor, mode: usize) -> Result<Tensor> {
        if let Some([_, known]) = self.last.borrow().as_ref().filter(|[last, _]| last.is_same(list)) {
            return Ok(known.clone());
        }
        let (mut entries, mut shape) = (list.coordinates()?, list.shape().to_vec());
        let renumbered = match &*self.last.borrow() {
            Some([_, earlier]) => earlier.with_shared_values(entries.values)?,
            None => {
                (entries.indices[mode], shape[mode]) = (self.indices.clone().expect("it has entries"), self.count);
                Tensor::sparse(shape, entries)
            }
        };
        self.last.replace(Some([list.clone(), renumbered.clone()]));
        Ok(renumbered)
    }
}

/// The positions that a block has in a mode, by their owners and counted from each one's first, and the place of each
/// entry's position when they lie in the order of their arrival.
fn numbered(
    block: &Block,
    mode: usize,
    edges: &[u64],
    (rank, ranks): (usize, usize),
) -> Result<(Indices, BTreeMap<usize, Runs>)> {
    let (indices, origin) = (&block.tensor.coordinates()?.indices[mode], block.origin[mode]);
    let mut needed = BTreeMap::<usize, Runs>::new();
    for position in distinct(indices, block.tensor.shape()[mode])?.into_iter().map(|index| origin + index) {
        let owner = part_between(edges, position);
        let (runs, within) = (needed.entry(owner).or_default(), position - edges[owner]);
        match runs.last_mut() {
            Some(run) if run.end == within => run.end += 1,
            _ => runs.push(within..within + 1),
        }
    }
    let mut owners = Vec::from_iter(needed.iter());
    owners.sort_by_key(|(owner, _)| distance(**owner, rank, ranks));
    let (mut starts, mut count) = (Vec::new(), 0);
    for (&owner, run) in owners.into_iter().flat_map(|(owner, runs)| runs.iter().map(move |run| (owner, run))) {
        starts.push((edges[owner] + run.start - origin, count));
        count += run.end - run.start;
    }
    starts.sort_unstable();
    let numbers = Indices::filled(count, indices.len(), &|first, part| {
        for (number, index) in part.iter_mut().zip((first..).map(|entry| indices.get(entry))) {
            let (start, place) = starts[starts.partition_point(|&(start, _)| start <= index) - 1];
            *number = place + index - start;
        }
    })?;
    Ok((numbers, needed))
}

/// The different indices below `extent` that occur, ascending.
fn distinct(indices: &Indices, extent: u64) -> Result<Vec<u64>> {
    let all = (0..indices.len()).map(|entry| indices.get(entry));
    if extent / 64 > WORDS_FOR_EACH * indices.len() as u64 {
        let mut sorted = memory::collected(all)?;
        sorted.sort_unstable();
        sorted.dedup();
        return Ok(sorted);
    }
    let mut marks = memory::zeroed::<u64>(extent.div_ceil(64) as usize)?;
    all.for_each(|index| marks[index as usize / 64] |= 1 << (index % 64));
    let words = marks.iter().zip(0u64..).filter(|(word, _)| **word != 0);
    Ok(words
        .flat_map(|(word, place)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * place + bit))
        .collect())
}
