//! The sparse part of the points that a sweep visits: one operand's entries, or a join or a union of several.
//!
//! A domain knows where each of its entries lies in the patterns that it was made from, so their values need no search.

use std::sync::Arc;

use goalc_base::Result;

use crate::kernel::listed::Pattern;
use crate::kernel::numbering;
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::memory;
use crate::storage::ordering::groups::Groups;
use crate::storage::ordering::keys::{Keys, Mode, ensure_countable};
use crate::storage::sparsity::Sparsity;

/// The position of an entry that a pattern lacks. It is past the end of every array of values.
pub(super) const ABSENT: u32 = u32::MAX;
/// A binary search for each entry beats a pass over a pattern that has this many times more.
const SEARCHED_FROM: usize = 16;
/// A pattern that holds less than this share of its points chooses the rows of one with more modes.
const SELECTIVE_BELOW: f64 = 0.125;

pub(super) type Positions = Arc<Vec<u32>>;

#[derive(Clone)]
pub(super) struct Domain {
    pub pattern: Pattern,
    known: Vec<(Pattern, Positions)>,
    /// The patterns that have every entry of the domain.
    within: Vec<Pattern>,
}

impl Domain {
    pub fn of(pattern: &Pattern) -> Self {
        Self { pattern: pattern.clone(), known: Vec::new(), within: vec![pattern.clone()] }
    }

    /// A domain with all labels of some patterns, and all points at which each has an entry. It may have more points.
    pub fn meeting(patterns: &[&Pattern], limit: Option<u64>) -> Result<Self> {
        let is_selective = |own: &Pattern| (own.len() as f64) < SELECTIVE_BELOW * volume(&own.sparsity.shape);
        let is_covered = |own: &Pattern| patterns.iter().any(|other| other.labels.len() > own.labels.len());
        let first = patterns.iter().min_by_key(|own| (is_covered(own) && !is_selective(own), own.len()));
        let mut domain = Self::of(first.expect("the caller has a pattern"));
        loop {
            let shared = |own: &Pattern| domain.pattern.modes(&own.labels).len();
            let wider = patterns.iter().filter(|own| shared(own) < own.labels.len());
            let Some(next) = wider.min_by_key(|own| (own.labels.len() - shared(own), own.len())) else {
                return Ok(domain);
            };
            domain = domain.joined(next, limit)?;
        }
    }

    /// Each entry, once for each of `other` that agrees with it in their common labels.
    pub fn joined(&self, other: &Pattern, limit: Option<u64>) -> Result<Self> {
        let (own, shared) = (&self.pattern, other.labels_where(|label| self.pattern.has(label)));
        let runs = other.sparsity.runs(&other.modes(&shared))?;
        let met = locate(&own.sparsity, &own.modes(&shared), &runs.heads)?;
        let Groups { starts, order } = &runs.groups;
        let span = |run: u32| if run == ABSENT { 0..0 } else { starts[run as usize]..starts[run as usize + 1] };
        let len: usize = met.iter().map(|&run| span(run).len()).sum();
        let added = other.labels_where(|label| !own.has(label));
        let arrays = 2 + self.known.len() + own.labels.len() + added.len();
        memory::ensure_room("the points of a sparse operation", (len * arrays * size_of::<u32>()) as f64, limit)?;
        ensure_countable(len)?;

        let (mut ours, mut theirs) = (memory::zeroed::<u32>(len)?, memory::zeroed::<u32>(len)?);
        let mut slots = ours.iter_mut().zip(&mut theirs);
        for (entry, &run) in (0..).zip(&met) {
            for (place, (ours, theirs)) in span(run).zip(&mut slots) {
                (*ours, *theirs) = (entry, order.as_ref().map_or(place, |order| order[place as usize]));
            }
        }
        let kept = own.sparsity.modes(&row_major(own.labels.len())).into_iter().map(|mode| (mode, &ours));
        let new = other.sparsity.modes(&other.modes(&added)).into_iter().map(|mode| (mode, &theirs));
        let (mut shape, mut indices) = (Vec::new(), Vec::new());
        for ((whole, extent), positions) in kept.chain(new) {
            shape.push(extent);
            indices.push(Arc::new(whole.gathered(positions)?));
        }
        let carried = |(pattern, positions): &(Pattern, Positions)| {
            Ok((pattern.clone(), Arc::new(memory::gathered(positions, &ours)?)))
        };
        let mut known = self.known.iter().map(carried).collect::<Result<Vec<_>>>()?;
        known.extend([(own.clone(), Arc::new(ours)), (other.clone(), Arc::new(theirs))]);
        let pattern =
            Pattern { sparsity: Sparsity::new(shape, indices, len)?, labels: [&own.labels[..], &added].concat() };
        Ok(Self { pattern, known, within: [&self.within[..], std::slice::from_ref(other)].concat() })
    }

    /// Each entry at all points of those labels that it lacks.
    pub fn repeated(&self, labels: &[(u32, u64)], limit: Option<u64>) -> Result<Self> {
        let (labels, shape): (Vec<_>, Vec<_>) =
            labels.iter().filter(|(label, _)| !self.pattern.has(*label)).copied().unzip();
        if labels.is_empty() {
            return Ok(self.clone());
        }
        memory::ensure_room("the points of a sparse operation", volume(&shape) * size_of::<u64>() as f64, limit)?;
        self.joined(&Pattern { sparsity: Sparsity::full(&shape)?, labels }, limit)
    }

    /// The points at which any of some patterns has an entry, over all of their labels.
    pub fn union(patterns: &[&Pattern], limit: Option<u64>) -> Result<Self> {
        let mut labels: Vec<(u32, u64)> = Vec::new();
        for (&label, &extent) in patterns.iter().flat_map(|own| own.labels.iter().zip(&own.sparsity.shape)) {
            labels.extend((!labels.contains(&(label, extent))).then_some((label, extent)));
        }
        let mut domain = Self::of(patterns[0]).repeated(&labels, limit)?;
        for other in &patterns[1..] {
            if !other.is_same(&domain.pattern) {
                domain = united(&domain.pattern, &Self::of(other).repeated(&labels, limit)?.pattern, limit)?;
            }
        }
        Ok(domain)
    }

    /// Whether a pattern is known to have every entry of the domain.
    pub fn is_within(&self, pattern: &Pattern) -> bool {
        self.within.iter().any(|known| known.is_same(pattern))
    }

    /// Where each entry lies in a pattern that has no other labels. `None` if the pattern is the domain's own.
    pub fn positions_in(&self, other: &Pattern) -> Result<Option<Positions>> {
        if self.pattern.is_same(other) {
            return Ok(None);
        }
        match self.known.iter().find(|(known, _)| known.is_same(other)) {
            Some((_, positions)) => Ok(Some(positions.clone())),
            None => {
                let modes = self.pattern.modes(&other.labels);
                Ok(Some(Arc::new(locate(&self.pattern.sparsity, &modes, &other.sparsity)?)))
            }
        }
    }
}

/// The union of two patterns that have the same labels, sorted.
fn united(a: &Pattern, b: &Pattern, limit: Option<u64>) -> Result<Domain> {
    let bytes = 2 * (a.sparsity.bytes() + b.sparsity.bytes()) + 4 * (a.len() + b.len()) * size_of::<u32>();
    memory::ensure_room("the union of two sparse tensors", bytes as f64, limit)?;
    let (shape, ours) = (&a.sparsity.shape, a.sparsity.modes(&row_major(a.labels.len())));
    let theirs = b.sparsity.modes(&b.modes(&a.labels));
    let both = ours.iter().zip(&theirs).map(|(x, y)| Indices::joined(x.1, &[(x.0, 0), (y.0, 0)]).map(Arc::new));
    let both = Sparsity::new(shape.clone(), both.collect::<Result<_>>()?, a.len() + b.len())?;
    let runs = both.runs(&row_major(shape.len()))?;
    let numbers = runs.groups.numbers()?;
    let (of_a, of_b) = numbers.split_at(a.len());
    let known = vec![
        (a.clone(), Arc::new(inverted(of_a, runs.heads.len)?)),
        (b.clone(), Arc::new(inverted(of_b, runs.heads.len)?)),
    ];
    Ok(Domain {
        pattern: Pattern { sparsity: runs.heads.clone(), labels: a.labels.clone() },
        known,
        within: Vec::new(),
    })
}

/// For each number below `count`, its position among some distinct numbers.
fn inverted(numbers: &[u32], count: usize) -> Result<Vec<u32>> {
    let mut positions = memory::filled(count, |_, part| part.fill(ABSENT))?;
    (0..).zip(numbers).for_each(|(position, &number)| positions[number as usize] = position);
    Ok(positions)
}

/// For each entry of `wanted`, the position of the entry of `held` that has its coordinates in `modes`.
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
    // Wider keys are compressed, and then differ between the two.
    let is_narrow = volume(&held.shape) * (1u64 << modes.len().min(63)) as f64 <= u64::MAX as f64;
    if modes.len() > 1 && is_narrow && held.is_sorted_by(&all)? && wanted.is_sorted_by(modes)? {
        return merged(&keys_of(&ours, wanted.len)?, &keys_of(&theirs, held.len)?);
    }
    let (numbers, of_held, count) = numbering::jointly(&ours, wanted.len, &theirs, held.len)?;
    memory::gathered(&inverted(&of_held, count)?, &numbers)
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
