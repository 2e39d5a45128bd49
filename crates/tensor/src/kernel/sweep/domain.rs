//! The sparse part of the points that a sweep visits: one operand's entries, or a join or a union of several.
//!
//! A domain knows where each of its entries lies in the patterns that it was made from, so their values need no search.

use std::sync::Arc;

use goalc_base::Result;

use crate::kernel::listed::Pattern;
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::matching::{ABSENT, Matched, Positions};
use crate::storage::memory;
use crate::storage::ordering::groups::Groups;
use crate::storage::ordering::keys::ensure_countable;
use crate::storage::sparsity::Sparsity;

/// A pattern that holds less than this share of its points chooses the rows of one with more modes.
const SELECTIVE_BELOW: f64 = 0.125;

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
        let is_alike = |own: &Pattern| {
            domain.pattern.modes(&own.labels).len() == own.labels.len().max(domain.pattern.labels.len())
        };
        if let Some(other) = patterns.iter().find(|own| is_alike(own) && !own.is_same(&domain.pattern)) {
            domain = intersected(&domain.pattern, other)?;
        }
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
        let met = own.sparsity.positions_in(&own.modes(&shared), &runs.heads)?;
        let Groups { starts, order } = &runs.groups;
        let span = |run: u32| if run == ABSENT { 0..0 } else { starts[run as usize]..starts[run as usize + 1] };
        let len: usize = met.iter().map(|&run| span(run).len()).sum();
        let added = other.labels_where(|label| !own.has(label));
        let arrays = 2 + self.known.len() + own.labels.len() + added.len();
        memory::ensure_room("the points of a sparse operation", (len * arrays * size_of::<u32>()) as f64, limit)?;
        ensure_countable(len)?;

        let (mut ours, mut theirs) = (memory::zeroed::<u32>(len)?, memory::zeroed::<u32>(len)?);
        let mut slots = ours.iter_mut().zip(&mut theirs);
        for (entry, &run) in (0..).zip(&*met) {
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
            None => self.pattern.sparsity.positions_in(&self.pattern.modes(&other.labels), &other.sparsity).map(Some),
        }
    }
}

/// The union of two patterns that have the same labels.
fn united(a: &Pattern, b: &Pattern, limit: Option<u64>) -> Result<Domain> {
    let Matched { sparsity, positions: [in_a, in_b] } = a.sparsity.united(&b.sparsity, &b.modes(&a.labels), limit)?;
    let (pattern, known) = (Pattern { sparsity, labels: a.labels.clone() }, vec![(a.clone(), in_a), (b.clone(), in_b)]);
    Ok(Domain { pattern, known, within: Vec::new() })
}

/// The intersection of two patterns that have the same labels.
fn intersected(a: &Pattern, b: &Pattern) -> Result<Domain> {
    let within = vec![a.clone(), b.clone()];
    let Some(Matched { sparsity, positions: [in_a, in_b] }) =
        a.sparsity.intersected(&a.modes(&b.labels), &b.sparsity)?
    else {
        return Ok(Domain { within, ..Domain::of(a) });
    };
    let (pattern, known) = (Pattern { sparsity, labels: a.labels.clone() }, vec![(a.clone(), in_a), (b.clone(), in_b)]);
    Ok(Domain { pattern, known, within })
}
