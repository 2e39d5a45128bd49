//! What all ranks learn about an operation before they divide it: a sample of each operand, and the work along each index.

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::Label;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::forms::indices::{Index, Indices, each_width};
use hashbrown::HashMap;

use super::block::{Block, Keys};
use super::layout::{GOLDEN, part_between};
use super::post::Post;
use super::profile::Profile;
use super::value::Distributed;
use super::wire;

/// The entries on which each rank bases its part of a profile.
const PROFILED: u64 = 1 << 14;
/// Handling an entry takes about as long as this many multiply-adds.
const ENTRY_WORK: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Product,
    /// All operands have the labels of the result.
    Elementwise,
    /// One operand is to be spread evenly, whatever moving it costs.
    Placement,
}

/// An operation whose operands each have different labels.
pub struct Task<'a> {
    pub kind: Kind,
    pub operands: &'a [(&'a Distributed, &'a [Label])],
    pub out: &'a [Label],
    /// The labels of the result that a later step sums over or slices, and so does not want cut.
    pub unwanted: &'a [Label],
}

/// All that a task asks for, without its tensors.
#[derive(Clone, PartialEq)]
pub struct Signature {
    kind: Kind,
    operands: Vec<Vec<Label>>,
    out: Vec<Label>,
    unwanted: Vec<Label>,
}

impl Task<'_> {
    pub fn signature(&self) -> Signature {
        let Self { kind, operands, out, unwanted } = *self;
        let operands = operands.iter().map(|(_, labels)| labels.to_vec()).collect();
        Signature { kind, operands, out: out.to_vec(), unwanted: unwanted.to_vec() }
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
            _ => operands.rev().max_by_key(|operand| value(operand).totals.stored),
        }
        .unwrap_or(0)
    }

    /// Whether two sparse operands are multiplied, so that an entry's work depends on what it meets.
    pub fn joins(&self) -> bool {
        self.kind == Kind::Product && matches!(self.operands, [(a, _), (b, _)] if !a.is_dense() && !b.is_dense())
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

#[derive(Default)]
pub struct Sample {
    /// The coordinates in each mode.
    pub indices: Vec<Vec<u64>>,
    /// The rank that holds each entry.
    pub holders: Vec<usize>,
    /// The entries that each stands for.
    pub weight: f64,
}

impl Sample {
    /// One entry from a random place in each stretch of `step`.
    fn draw(blocks: &[Block], order: usize, step: f64, seed: u64) -> Result<Self> {
        let mut sample = Self { indices: vec![Vec::new(); order], holders: Vec::new(), weight: step };
        let place = |stretch: usize| {
            let mixed = (stretch as u64 + (seed << 32) + 1).wrapping_mul(GOLDEN);
            let fraction = ((mixed ^ mixed >> 29).wrapping_mul(GOLDEN) >> 32) as f64 / 32f64.exp2();
            ((stretch as f64 + fraction) * step) as u64
        };
        let mut first = 0;
        for Block { origin, tensor } in blocks {
            let (stored, entries) = (tensor.stored(), (!tensor.is_dense()).then(|| tensor.coordinates()).transpose()?);
            let places = (sample.len()..).map(|stretch| place(stretch).saturating_sub(first));
            let mut drawn: Vec<u64> = places.take_while(|&entry| entry < stored).collect();
            sample.holders.resize(sample.len() + drawn.len(), 0);
            // Mode by mode, the loads do not wait for one another.
            for (mode, &extent) in tensor.shape().iter().enumerate().rev() {
                let (indices, origin) = (&mut sample.indices[mode], origin[mode]);
                match &entries {
                    Some(entries) => each_width!(Indices, &*entries.indices[mode], all => {
                        indices.extend(drawn.iter().map(|&entry| origin + all[entry as usize].wide()));
                    }),
                    None => indices.extend(
                        drawn.iter_mut().map(|entry| origin + std::mem::replace(entry, *entry / extent) % extent),
                    ),
                }
            }
            first += stored;
        }
        Ok(sample)
    }

    pub fn len(&self) -> usize {
        self.holders.len()
    }

    fn keys(&self, keys: &Keys) -> impl Iterator<Item = u64> {
        (0..self.len()).map(|entry| keys.of(|mode| self.indices[mode][entry]))
    }
}

pub struct Survey {
    pub samples: Vec<Sample>,
    profiles: Vec<(Label, Profile)>,
    /// The multiply-adds, or elements, of the whole operation.
    pub work: f64,
}

impl Survey {
    /// A survey that is fine enough for dividing the task among `parts` ranks.
    pub fn take(post: &mut Post, task: &Task, parts: usize) -> Result<Self> {
        let samples = gather_samples(post, task, parts)?;
        let (lead, labels) = (task.lead(), task.labels());
        let others: Vec<Label> = labels.iter().copied().filter(|&label| task.mode(lead, label).is_none()).collect();
        let mut survey = Self {
            profiles: labels.iter().map(|&label| (label, Profile::even(task.extent(label)))).collect(),
            work: task.operands[lead].0.totals.stored as f64 * volume(&task.extents(&others)).min(1e30),
            samples,
        };
        if !task.operands[lead].0.is_dense() {
            survey.weigh(post, task, (16 * parts).max(256))?;
        }
        Ok(survey)
    }

    pub fn profile(&self, label: Label) -> &Profile {
        &self.profiles.iter().find(|(own, _)| *own == label).expect("every label has a profile").1
    }

    /// Each rank weighs many of its entries by how many of the other operand's sample they meet.
    fn weigh(&mut self, post: &mut Post, task: &Task, bins: usize) -> Result<()> {
        let (mut profiled, mut sums) = (Vec::<(Label, Vec<u64>)>::new(), vec![0f32]);
        let mut outcome = Ok(());
        for operand in if task.joins() { 0..2 } else { task.lead()..task.lead() + 1 } {
            let (value, labels) = task.operands[operand];
            let blocks = value.originals(post.rank());
            let step =
                (blocks.iter().map(|block| block.tensor.stored()).sum::<u64>() as f64 / PROFILED as f64).max(1.0);
            let own = Sample::draw(blocks, labels.len(), step, u64::from(u32::MAX)).unwrap_or_else(|error| {
                outcome = Err(error);
                Sample { indices: vec![Vec::new(); labels.len()], ..Sample::default() }
            });
            let mut work = vec![0.0; own.len()];
            if task.joins() {
                let (other, mut counts) = (&self.samples[1 - operand], HashMap::<u64, f64>::new());
                other
                    .keys(&task.shared_keys(1 - operand, 32))
                    .for_each(|key| *counts.entry(key).or_default() += other.weight);
                work = own
                    .keys(&task.shared_keys(operand, 32))
                    .map(|key| counts.get(&key).copied().unwrap_or(0.0))
                    .collect();
                sums[0] += (work.iter().sum::<f64>() * step / 2.0) as f32;
            }
            for (mode, &label) in labels.iter().enumerate() {
                if profiled.iter().all(|(known, _)| *known != label) {
                    let edges = Profile::bins(self.samples[operand].indices[mode].clone(), value.shape[mode], bins);
                    let first = sums.len();
                    sums.resize(first + edges.len() - 1, 0.0);
                    for (&index, work) in own.indices[mode].iter().zip(&work) {
                        sums[first + part_between(&edges, index)] += ((work + ENTRY_WORK) * step) as f32;
                    }
                    profiled.push((label, edges));
                }
            }
        }
        post.defer(outcome);
        post.combine(ReduceOp::Sum, &mut sums)?;
        if task.joins() {
            self.work = sums[0].into();
        }
        let mut rest = &sums[1..];
        for (label, edges) in profiled {
            let work;
            (work, rest) = rest.split_at(edges.len() - 1);
            let place = self.profiles.iter().position(|(own, _)| *own == label).unwrap_or_default();
            self.profiles[place].1 = Profile::new(edges, work);
        }
        Ok(())
    }
}

fn gather_samples(post: &mut Post, task: &Task, parts: usize) -> Result<Vec<Sample>> {
    let step = |value: &Distributed| {
        let stored = value.totals.stored as f64;
        let fewest = (stored / 16.0).clamp(64.0, 1024.0) + 16.0 * parts as f64;
        (stored / if value.is_dense() { fewest } else { (stored / 200.0).min(8192.0).max(fewest) }).max(1.0)
    };
    let (rank, mut message) = (post.rank(), Vec::new());
    let drawn = task.operands.iter().zip(0..).try_for_each(|((value, labels), operand)| {
        let own = Sample::draw(value.originals(rank), labels.len(), step(value), (rank as u64) << 8 | operand)?;
        let (count, indices) = (own.len(), Vec::from_iter(own.indices.into_iter().map(Indices::U64)));
        wire::put(&mut message, [count as u64]);
        wire::put_indices(&mut message, &Vec::from_iter(&indices), &value.shape, count);
        Ok(())
    });
    let empty = |(value, labels): &(&Distributed, &[Label])| Sample {
        indices: vec![Vec::new(); labels.len()],
        holders: Vec::new(),
        weight: step(value),
    };
    let mut samples: Vec<Sample> = task.operands.iter().map(empty).collect();
    for (holder, message) in post.share(drawn.map(|()| message))?.iter().enumerate() {
        let bytes = &mut &message[..];
        for (sample, (value, _)) in samples.iter_mut().zip(task.operands) {
            let count = wire::take(bytes) as usize;
            let indices = wire::take_indices(bytes, &value.shape, count)?;
            sample.indices.iter_mut().zip(indices).for_each(|(all, new)| all.extend(new.to_vec()));
            sample.holders.extend(std::iter::repeat_n(holder, count));
        }
    }
    Ok(samples)
}
