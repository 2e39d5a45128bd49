//! Matches the entries of two sparsities: where those of one lie in the other, and their union, intersection and product.

use std::sync::Arc;

use goalc_base::Result;

use super::forms::csr::{self, Csr};
use super::forms::dense::{row_major, volume};
use super::forms::indices::{Index, Indices, each_width};
use super::kept::{Kept, Partner, may_keep};
use super::memory;
use super::ordering::groups;
use super::ordering::keys::{Keys, Mode, ensure_countable};
use super::sparsity::Sparsity;
use crate::kernel::numbering;

/// The position of an entry that a sparsity lacks. It is past the end of every array of values.
pub(crate) const ABSENT: u32 = u32::MAX;
/// A binary search for each entry beats a pass over a sparsity that has this many times more.
const SEARCHED_FROM: usize = 16;

pub(crate) type Positions = Arc<Vec<u32>>;

/// The entries of either or of both of two sparsities, and where each lies in those two.
#[derive(Clone)]
pub(crate) struct Matched {
    pub sparsity: Arc<Sparsity>,
    pub positions: [Positions; 2],
}

/// What a sparsity has found out about others.
#[derive(Default)]
pub(super) struct Matches {
    is_same: Kept<Partner<Sparsity>, bool>,
    positions: Kept<Partner<Sparsity>, Option<Positions>>,
    unions: Kept<Partner<Sparsity>, Option<Matched>>,
    intersections: Kept<Partner<Sparsity>, Option<Option<Matched>>>,
    products: Kept<Partner<Sparsity>, Option<Option<Arc<Sparsity>>>>,
}

impl Sparsity {
    /// Whether `other` lists the same coordinates in the same order, with `modes` for this one's.
    pub fn is_same(&self, other: &Arc<Self>, modes: &[usize]) -> bool {
        let pairs = || self.indices.iter().zip(modes).map(|(ours, &mode)| (ours, &other.indices[mode]));
        if self.len != other.len || pairs().all(|(ours, theirs)| Arc::ptr_eq(ours, theirs)) {
            return self.len == other.len;
        }
        let compare = || Ok((pairs().all(|(ours, theirs)| ours.as_bytes() == theirs.as_bytes()), 0));
        self.matches.is_same.get_or(Partner::new(other, modes.to_vec()), compare).is_ok_and(|is_same| is_same)
    }

    /// For each entry, the position of the entry of `held` that has its coordinates in `modes`.
    pub fn positions_in(&self, modes: &[usize], held: &Arc<Self>) -> Result<Positions> {
        let search = || Ok((Arc::new(locate(self, modes, held)?), self.len * size_of::<u32>()));
        self.matches.positions.get_if_met_again(Partner::new(held, modes.to_vec()), search)
    }

    /// The entries that `other` has too. `modes` has this one's mode for each of the other's. `None` if it has them all.
    pub fn intersected(&self, modes: &[usize], other: &Arc<Self>) -> Result<Option<Matched>> {
        self.matches.intersections.get_if_met_again(Partner::new(other, modes.to_vec()), || {
            let positions = locate(self, modes, other)?;
            let ours = groups::select(self.len, &|start, keep| {
                keep.iter_mut().zip(&positions[start..]).for_each(|(keep, &position)| *keep = position != ABSENT);
            })?;
            if ours.len() == self.len {
                return Ok((None, 0));
            }
            let indices = self.indices.iter().map(|indices| indices.gathered(&ours).map(Arc::new));
            let sparsity = Self::new(self.shape.clone(), indices.collect::<Result<_>>()?, ours.len())?;
            let (theirs, bytes) = (memory::gathered(&positions, &ours)?, sparsity.bytes() + 2 * size_of_val(&*ours));
            Ok((Some(Matched { sparsity, positions: [ours, theirs].map(Arc::new) }), bytes))
        })
    }

    /// The sparsity of the product that sums over one mode of each, from their second meeting on and if `find` gives it.
    pub fn product_with(
        &self,
        other: &Arc<Self>,
        summed: Vec<usize>,
        find: impl FnOnce() -> Result<Option<Arc<Self>>>,
    ) -> Result<Option<Arc<Self>>> {
        Ok(self.matches.products.make_if_met_again(Partner::new(other, summed), find)?.flatten())
    }

    /// The union with a sparsity whose `modes` are this one's.
    pub fn united(&self, other: &Arc<Self>, modes: &[usize], limit: Option<u64>) -> Result<Matched> {
        self.matches.unions.get_if_met_again(Partner::new(other, modes.to_vec()), || {
            let bytes = 2 * (self.bytes() + other.bytes()) + 4 * (self.len + other.len) * size_of::<u32>();
            memory::ensure_room("the union of two sparse tensors", bytes as f64, limit)?;
            ensure_countable(self.len + other.len)?;
            let union = match *modes {
                [row, column] if are_small_matrices(self, other) => {
                    united_by_rows(&self.shape, &*self.csr([&[0], &[1]])?, &*other.csr([&[row], &[column]])?)?
                }
                _ => united_by_sorting(self, other, modes)?,
            };
            Ok((union, bytes))
        })
    }
}

fn are_small_matrices(a: &Sparsity, b: &Sparsity) -> bool {
    let entries = a.len + b.len;
    a.shape.iter().all(|&extent| csr::is_small(&[extent], entries)) && may_keep(entries * size_of::<u64>())
}

/// Each row has the entries of `a`, and then the others of `b`.
fn united_by_rows(shape: &[u64], a: &Csr, b: &Csr) -> Result<Matched> {
    // A place to spare lets the loop write an entry before it knows whether that is new.
    let array = || memory::zeroed::<u32>(a.len() + b.len() + 1);
    let (mut columns, mut in_a, mut in_b) = (array()?, array()?, array()?);
    // For each column, one more than the place of its last entry so far.
    let (mut ends, mut starts) = (memory::zeroed::<u32>(a.width)?, memory::zeroed::<u32>(a.height() + 1)?);
    let (a_columns, b_columns, mut len) = (a.columns.as_slice(), b.columns.as_slice(), 0);
    for row in 0..a.height() {
        let start = len;
        for place in a.span(row) {
            (columns[len], in_a[len], in_b[len]) = (a_columns[place], a.entry(place) as u32, ABSENT);
            len += 1;
            ends[a_columns[place] as usize] = len as u32;
        }
        for place in b.span(row) {
            let end = ends[b_columns[place] as usize] as usize;
            (columns[len], in_a[len]) = (b_columns[place], ABSENT);
            in_b[if end > start { end - 1 } else { len }] = b.entry(place) as u32;
            len += usize::from(end <= start);
        }
        starts[row + 1] = len as u32;
    }
    let [columns, in_a, in_b] = [columns, in_a, in_b].map(|array| memory::shortened(array, len));
    let rows = Indices::counting(shape[0])?.spread(&starts)?;
    let columns = Indices::U32(columns).fitted(shape[1])?;
    let sparsity = Sparsity::new(shape.to_vec(), vec![Arc::new(rows), Arc::new(columns)], len)?;
    sparsity.set_sorted_rows(Arc::new(starts));
    Ok(Matched { sparsity, positions: [in_a, in_b].map(Arc::new) })
}

fn united_by_sorting(a: &Sparsity, b: &Sparsity, modes: &[usize]) -> Result<Matched> {
    let all = row_major(modes.len());
    let (ours, theirs) = (a.modes(&all), b.modes(modes));
    let both = ours.iter().zip(&theirs).map(|(x, y)| Indices::joined(x.1, &[(x.0, 0), (y.0, 0)]).map(Arc::new));
    let runs = Sparsity::new(a.shape.clone(), both.collect::<Result<_>>()?, a.len + b.len)?.runs(&all)?;
    let numbers = runs.groups.numbers()?;
    let (of_a, of_b) = numbers.split_at(a.len);
    let positions = [inverted(of_a, runs.heads.len)?, inverted(of_b, runs.heads.len)?].map(Arc::new);
    Ok(Matched { sparsity: runs.heads.clone(), positions })
}

/// For each number below `count`, its position among some distinct numbers.
fn inverted(numbers: &[u32], count: usize) -> Result<Vec<u32>> {
    let mut positions = memory::filled(count, |_, part| part.fill(ABSENT))?;
    (0..).zip(numbers).for_each(|(position, &number)| positions[number as usize] = position);
    Ok(positions)
}

fn locate(wanted: &Sparsity, modes: &[usize], held: &Sparsity) -> Result<Vec<u32>> {
    let all = row_major(modes.len());
    let (ours, theirs) = (wanted.modes(modes), held.modes(&all));
    if let ([(indices, _)], [(sorted, _)]) = (&ours[..], &theirs[..])
        && wanted.len * SEARCHED_FROM < held.len
        && held.is_sorted_by(&all)?
    {
        return each_width!(Indices, sorted, sorted => memory::filled(wanted.len, |start, positions| {
            for (entry, position) in (start..).zip(positions) {
                let index = Index::narrowed(indices.get(entry));
                // The rows of most matrices are all there.
                let direct = Some(indices.get(entry) as usize).filter(|&place| sorted.get(place) == Some(&index));
                *position = direct.or_else(|| sorted.binary_search(&index).ok()).map_or(ABSENT, |place| place as u32);
            }
        }));
    }
    if let [_, second] = *modes
        && are_small_matrices(held, wanted)
    {
        // The larger of the two is spared a transposition.
        let by_first = match wanted.len > held.len {
            true => !wanted.is_sorted_by(&[second])?,
            false => !held.is_sorted_by(&[1])?,
        };
        let (row, column) = if by_first { (0, 1) } else { (1, 0) };
        return located_by_rows(&*wanted.csr([&[modes[row]], &[modes[column]]])?, &*held.csr([&[row], &[column]])?);
    }
    // Wider keys are compressed, and then differ between the two.
    let is_narrow = volume(&held.shape) * (1u64 << modes.len().min(63)) as f64 <= u64::MAX as f64;
    if modes.len() > 1 && is_narrow && held.is_sorted_by(&all)? && wanted.is_sorted_by(modes)? {
        return merged(&keys_of(&ours, wanted.len)?, &keys_of(&theirs, held.len)?);
    }
    let (numbers, of_held, count) = numbering::jointly(&ours, wanted.len, &theirs, held.len)?;
    memory::gathered(&inverted(&of_held, count)?, &numbers)
}

fn located_by_rows(wanted: &Csr, held: &Csr) -> Result<Vec<u32>> {
    let (mut positions, mut by_column) =
        (memory::zeroed(wanted.len())?, memory::filled(held.width, |_, part| part.fill(ABSENT))?);
    let (ours, theirs) = (wanted.columns.as_slice(), held.columns.as_slice());
    for row in (0..wanted.height()).filter(|&row| !wanted.span(row).is_empty()) {
        held.span(row).for_each(|place| by_column[theirs[place] as usize] = held.entry(place) as u32);
        wanted.span(row).for_each(|place| positions[wanted.entry(place)] = by_column[ours[place] as usize]);
        theirs[held.span(row)].iter().for_each(|&column| by_column[column as usize] = ABSENT);
    }
    Ok(positions)
}

fn keys_of(modes: &[Mode], len: usize) -> Result<Vec<u64>> {
    let keys = Keys::new(modes, len)?;
    memory::filled(len, |start, part| keys.compute(start, part))
}

/// The position of each of some sorted keys among others. The merge has no branch that depends on the keys.
fn merged(wanted: &[u64], held: &[u64]) -> Result<Vec<u32>> {
    memory::filled(wanted.len(), |start, positions: &mut [u32]| {
        let wanted = &wanted[start..][..positions.len()];
        let (mut ours, mut theirs) = (0, held.partition_point(|&key| key < wanted[0]));
        while let (Some(&x), Some(&y)) = (wanted.get(ours), held.get(theirs)) {
            positions[ours] = if x == y { theirs as u32 } else { ABSENT };
            (ours, theirs) = (ours + usize::from(x <= y), theirs + usize::from(x > y));
        }
        positions[ours..].fill(ABSENT);
    })
}
