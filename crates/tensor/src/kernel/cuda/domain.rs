//! The sparse part of the points that a sweep visits: one operand's entries, or a join or a union of several.

use std::sync::Arc;

use goalc_base::Result;
use goalc_device::launch::Grid;

use super::kernels::{Kernels, SPARSITY, entry_count};
use super::lists::{Indices, Mode};
use super::operand::Operand;
use super::sparsity::{Modes, Sparsity};
use crate::Label;
use crate::storage::tensor::SPARSE_BELOW;

/// A sparse operand is read from a dense copy if that has no more than this many elements for each entry visited.
const MOST_COPIED_PER_ENTRY: f64 = 2.0;

/// A sparsity with a label for each mode.
#[derive(Clone)]
pub struct Domain {
    pub sparsity: Arc<Sparsity>,
    pub labels: Vec<Label>,
}

impl Domain {
    /// The entries of a sparse operand.
    pub fn of(operand: &Operand) -> Option<Self> {
        let list = operand.tensor.list.as_ref()?;
        let mut labels = vec![0; list.sparsity.modes.len()];
        list.places
            .iter()
            .zip(&operand.labels)
            .for_each(|(place, &label)| place.iter().for_each(|&at| labels[at] = label));
        Some(Self { sparsity: list.sparsity.clone(), labels })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.sparsity, &other.sparsity) && self.labels == other.labels
    }

    pub fn mode_of(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.labels.iter().all(|label| self.labels.contains(label))
    }

    /// Whether an operand with these entries is best read from a dense copy, in a sweep over `visited`.
    pub fn is_worth_copying(&self, visited: &Self) -> bool {
        let (volume, is_covered) = (self.sparsity.volume(), visited.covers(self));
        volume <= MOST_COPIED_PER_ENTRY * visited.sparsity.len as f64
            || !is_covered && SPARSE_BELOW * volume <= self.sparsity.len as f64
    }

    fn modes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|&label| self.mode_of(label)).collect()
    }
}

impl Kernels {
    /// A domain with all points at which each of some patterns has an entry. It may have more.
    pub(super) fn meeting(&self, patterns: &[Domain]) -> Result<Domain> {
        let first = patterns.iter().min_by_key(|own| (std::cmp::Reverse(own.labels.len()), own.sparsity.len));
        let mut domain = first.expect("the caller has a pattern").clone();
        loop {
            let wider = patterns.iter().filter(|own| !domain.covers(own) && !own.is_worth_copying(&domain));
            let added = |own: &Domain| own.labels.len() - domain.modes(&own.labels).len();
            match wider.min_by_key(|own| (added(own), own.sparsity.len)) {
                Some(next) if domain.sparsity.len > 0 => domain = self.joined(&domain, next)?,
                _ => return Ok(domain),
            }
        }
    }

    /// Each entry, once for each of `other` that agrees with it in their common labels.
    fn joined(&self, own: &Domain, other: &Domain) -> Result<Domain> {
        let (shared, added): (Vec<Label>, Vec<Label>) =
            other.labels.iter().partition(|label| own.labels.contains(label));
        let (sorted, len) = (self.sorted(&other.sparsity, &other.modes(&shared))?, own.sparsity.len);
        let wanted = Modes::new(own.modes(&shared).into_iter().map(|mode| &own.sparsity.modes[mode]));
        let held = Modes::new(other.modes(&shared).into_iter().map(|mode| &sorted.modes[mode]));
        let (firsts, offsets): (Indices, Indices) = (self.gpu.allocate(len)?, self.gpu.allocate(len + 1)?);
        let total = self.gpu.zeroed::<u64>(1)?;
        self.gpu.launch(
            SPARSITY,
            "equal_ranges",
            Grid::each(len),
            &[&len, &wanted, &held, &other.sparsity.len, &firsts, &offsets, &total],
        )?;
        self.scan(&offsets)?;
        let pairs = entry_count(self.gpu.download(&total)?[0] as f64)?;
        let owners = self.owners(&offsets, pairs)?;
        let partners = self.fill(SPARSITY, "partners", pairs, &[&owners, &offsets, &firsts])?;
        let mut modes = self.gather_modes(&own.sparsity.modes, &owners)?;
        modes.extend(self.gather_modes(other.modes(&added).into_iter().map(|mode| &sorted.modes[mode]), &partners)?);
        Ok(Domain {
            sparsity: Sparsity::new(pairs, modes, own.sparsity.is_sorted()),
            labels: [&own.labels[..], &added].concat(),
        })
    }

    /// Each entry at all points of the labels of `other` that it lacks.
    pub(super) fn repeated(&self, own: &Domain, other: &Domain) -> Result<Domain> {
        let added = other.labels.iter().zip(&other.sparsity.modes).filter(|(label, _)| !own.labels.contains(label));
        let (labels, extents): (Vec<Label>, Vec<u64>) = added.map(|(label, mode)| (label, mode.extent)).unzip();
        if labels.is_empty() {
            return Ok(own.clone());
        }
        Ok(Domain { sparsity: self.crossed(&own.sparsity, &extents)?, labels: [&own.labels[..], &labels].concat() })
    }

    /// The points at which any of some patterns has an entry, over all of their labels.
    pub(super) fn union(&self, patterns: &[Domain]) -> Result<Domain> {
        let mut distinct: Vec<Domain> = Vec::new();
        for own in patterns {
            if !distinct.iter().any(|known| known.is_same(own)) {
                distinct.push(own.clone());
            }
        }
        let widened = |own: &Domain| patterns.iter().try_fold(own.clone(), |own, other| self.repeated(&own, other));
        let lists = distinct.iter().map(widened).collect::<Result<Vec<_>>>()?;
        let (first, len) = (&lists[0], entry_count(lists.iter().map(|own| own.sparsity.len as f64).sum())?);
        if len == first.sparsity.len {
            return Ok(first.clone());
        }
        let all = |(&label, mode): (&Label, &Mode)| {
            let pieces = lists.iter().map(|own| (&own.sparsity.modes[own.modes(&[label])[0]].indices, 0));
            Ok(Mode { indices: self.join(&Vec::from_iter(pieces))?, ..*mode })
        };
        let modes = first.labels.iter().zip(&first.sparsity.modes).map(all).collect::<Result<Vec<_>>>()?;
        let groups = self.groups(&modes, len)?;
        let firsts =
            modes.iter().enumerate().map(|(mode, own)| Ok(Mode { indices: self.firsts(&groups, mode)?, ..*own }));
        Ok(Domain {
            sparsity: Sparsity::new(groups.len(), firsts.collect::<Result<_>>()?, true),
            labels: first.labels.clone(),
        })
    }
}
