//! An operation, and what every rank works out from the samples of its operands: the work along each index.

use std::sync::Arc;

use goalc_tensor::Label;
use goalc_tensor::storage::forms::dense::volume;
use hashbrown::HashMap;

use super::profile::Profile;
use super::sample::Sample;
use crate::distribute::block::Keys;
use crate::distribute::layout::part_between;
use crate::distribute::value::Distributed;

/// The most entries of a sample on which a profile is based.
const MOST_PROFILED: usize = 1 << 18;
/// Handling an entry takes about as long as this many multiply-adds.
const ENTRY_WORK: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Kind {
    Product,
    /// All operands have the labels of the result.
    Elementwise,
    /// One operand is to be spread evenly, whatever moving it costs.
    Placement,
}

/// An operation whose operands each have different labels.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub kind: Kind,
    pub operands: &'a [(&'a Distributed, &'a [Label])],
    pub out: &'a [Label],
    /// The labels of the result that a later step sums over or slices, and so does not want cut.
    pub unwanted: &'a [Label],
}

impl Task<'_> {
    /// All that it asks for, without its tensors.
    pub fn signature(&self) -> impl std::hash::Hash {
        (self.kind, Vec::from_iter(self.operands.iter().map(|operand| operand.1)), self.out, self.unwanted)
    }

    pub fn values(&self) -> impl Iterator<Item = &Distributed> + Clone {
        self.operands.iter().map(|operand| operand.0)
    }

    pub fn labels(&self) -> Vec<Label> {
        let mut labels: Vec<Label> = self.operands.iter().flat_map(|(_, labels)| labels.iter().copied()).collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    }

    pub fn mode(&self, operand: usize, label: Label) -> Option<usize> {
        self.operands[operand].1.iter().position(|&own| own == label)
    }

    /// The first operand that has a label, and its mode there.
    pub fn place(&self, label: Label) -> Option<(usize, usize)> {
        (0..self.operands.len()).find_map(|operand| Some((operand, self.mode(operand, label)?)))
    }

    pub fn extent(&self, label: Label) -> u64 {
        self.place(label).map_or(1, |(operand, mode)| self.operands[operand].0.shape[mode])
    }

    pub fn extents(&self, labels: &[Label]) -> Vec<u64> {
        labels.iter().map(|&label| self.extent(label)).collect()
    }

    /// The operand whose entries say where the work is.
    pub fn lead(&self) -> usize {
        let value = |operand: &usize| self.operands[*operand].0;
        let mut operands = 0..self.operands.len();
        match self.kind {
            Kind::Product => operands.find(|operand| !value(operand).is_dense()),
            _ => operands.rev().max_by_key(|operand| value(operand).size().stored),
        }
        .unwrap_or(0)
    }

    /// Whether two sparse operands are multiplied, so that an entry's work depends on what it meets.
    pub fn joins(&self) -> bool {
        self.kind == Kind::Product && matches!(self.operands, [(a, _), (b, _)] if !a.is_dense() && !b.is_dense())
    }

    /// For a list times an array, the one label that they share, if it is summed over. A rank then needs only the
    /// positions of the array at which its entries lie.
    pub fn gathered_label(&self) -> Option<Label> {
        let is_mixed = matches!(self.operands, [(a, _), (b, _)] if a.is_dense() != b.is_dense());
        let shared = (self.kind == Kind::Product && is_mixed).then(|| self.shared_modes(0))?;
        Some(self.operands[0].1[*shared.first()?]).filter(|label| shared.len() == 1 && !self.out.contains(label))
    }

    /// The modes, in one of a pair, of the labels that both have.
    pub fn shared_modes(&self, operand: usize) -> Vec<usize> {
        let shared = self.operands[0].1.iter().filter(|&&label| self.mode(1, label).is_some());
        shared.filter_map(|&label| self.mode(operand, label)).collect()
    }

    pub fn shared_keys(&self, operand: usize, bits: u32) -> Keys {
        Keys::new(&self.operands[operand].0.shape, &self.shared_modes(operand), bits)
    }
}

pub struct Survey {
    /// One for each operand, unless the survey is [even](Survey::even).
    pub samples: Vec<Arc<Sample>>,
    profiles: Vec<(Label, Profile)>,
    /// The multiply-adds, or elements, of the whole operation.
    pub work: f64,
}

impl Survey {
    /// One that takes the work to be spread evenly.
    pub fn even(task: &Task) -> Self {
        let (lead, labels) = (task.lead(), task.labels());
        let others: Vec<Label> = labels.iter().copied().filter(|&label| task.mode(lead, label).is_none()).collect();
        Self {
            profiles: labels.iter().map(|&label| (label, Profile::even(task.extent(label)))).collect(),
            work: task.operands[lead].0.size().stored as f64 * volume(&task.extents(&others)).min(1e30),
            samples: Vec::new(),
        }
    }

    /// One that is fine enough for dividing the task among so many ranks.
    pub fn new(task: &Task, samples: Vec<Arc<Sample>>, ranks: usize) -> Self {
        let mut survey = Self { samples, ..Self::even(task) };
        let lead = task.lead();
        if task.joins() {
            survey.work = (survey.weigh(task, 1, ranks) + survey.weigh(task, 0, ranks)) / 2.0;
        } else if !task.operands[lead].0.is_dense() {
            survey.weigh(task, lead, ranks);
        }
        survey
    }

    pub fn profile(&self, label: Label) -> &Profile {
        &self.profiles.iter().find(|(own, _)| *own == label).expect("every label has a profile").1
    }

    /// Profiles an operand's labels, each entry weighed by those of the other that it meets. Returns all such meetings.
    fn weigh(&mut self, task: &Task, operand: usize, ranks: usize) -> f64 {
        let (sample, (value, labels)) = (&self.samples[operand], task.operands[operand]);
        let step = sample.len().div_ceil(MOST_PROFILED).max(1);
        let entries = || (0..sample.len()).step_by(step);
        let mut work = vec![0.0; entries().len()];
        if task.joins() {
            let (other, mut counts) = (&self.samples[1 - operand], HashMap::<u64, f64>::new());
            let [own_keys, other_keys] = [operand, 1 - operand].map(|side| task.shared_keys(side, 32));
            for entry in 0..other.len() {
                *counts.entry(other_keys.of(|mode| other.indices[mode][entry])).or_default() += other.weight;
            }
            // An entry that meets itself in the sample stands for only one meeting.
            let is_itself = Arc::ptr_eq(sample, other) && task.shared_modes(0) == task.shared_modes(1);
            let excess = if is_itself { other.weight - 1.0 } else { 0.0 };
            let met = |entry: usize| {
                counts.get(&own_keys.of(|mode| sample.indices[mode][entry])).map_or(0.0, |met| met - excess)
            };
            work = entries().map(met).collect();
        }
        for (mode, label) in labels.iter().enumerate() {
            let indices = Vec::from_iter(entries().map(|entry| sample.indices[mode][entry]));
            let edges = Profile::bins(indices.clone(), value.shape[mode], (16 * ranks).max(256));
            let mut sums = vec![0.0; edges.len() - 1];
            indices.iter().zip(&work).for_each(|(&index, work)| sums[part_between(&edges, index)] += work + ENTRY_WORK);
            let place = self.profiles.iter().position(|(own, _)| own == label).unwrap_or_default();
            self.profiles[place].1 = Profile::new(edges, &sums);
        }
        work.iter().sum::<f64>() * sample.weight * step as f64
    }
}
