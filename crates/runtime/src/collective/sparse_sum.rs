//! An allreduce of index-value pairs that turns dense as it fills.
//!
//! After Renggli et al., "SparCML: High-Performance Sparse Communication for Machine Learning", 2019.

use std::ops::Range;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, Element};

use super::{Call, Collectives};

/// Up to this many bytes in all, every rank simply gathers every pair.
const SMALL_TOTAL: usize = 32 << 10;

/// The sum of sparse vectors, in whichever form is smaller. It is the same on every rank.
#[derive(Debug, Clone, PartialEq)]
pub enum Sums<T> {
    /// Distinct indices in ascending order, and their values.
    Sparse(Vec<u64>, Vec<T>),
    /// Every element.
    Dense(Vec<T>),
}

fn is_dense_smaller<T>(pairs: u64, length: u64) -> bool {
    u128::from(pairs) * (8 + size_of::<T>() as u128) > u128::from(length) * size_of::<T>() as u128
}

/// Adds up the values of each index, in the order in which they come.
fn combine<T: Element>(pairs: impl Iterator<Item = (u64, T)>) -> (Vec<u64>, Vec<T>) {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|pair| pair.0);
    let sum = |run: &[(u64, T)]| (run[0].0, run[1..].iter().fold(run[0].1, |sum, pair| sum.plus(pair.1)));
    pairs.chunk_by(|a, b| a.0 == b.0).map(sum).unzip()
}

fn spread<T: Element>(indices: &[u64], values: &[T], range: Range<u64>) -> Vec<T> {
    let mut dense = vec![T::zeroed(); (range.end - range.start) as usize];
    indices.iter().zip(values).for_each(|(index, &value)| dense[(index - range.start) as usize] = value);
    dense
}

fn smaller_form<T: Element>(indices: Vec<u64>, values: Vec<T>, length: u64) -> Sums<T> {
    if is_dense_smaller::<T>(indices.len() as u64, length) {
        Sums::Dense(spread(&indices, &values, 0..length))
    } else {
        Sums::Sparse(indices, values)
    }
}

impl Collectives {
    /// Sums the ranks' vectors of `length` elements, each given as pairs in any order. Repeated indices add.
    pub fn sparse_allreduce<T: Element>(&self, length: u64, indices: &[u64], values: &[T]) -> Result<Sums<T>> {
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        let refuse = |cause: String| {
            Err(self.communicator.abort(Error::usage(format!("sparse allreduce on rank {rank}: {cause}"))))
        };
        if indices.len() != values.len() {
            return refuse(format!("there are {} indices and {} values", indices.len(), values.len()));
        } else if let Some(index) = indices.iter().find(|&&index| index >= length) {
            return refuse(format!("index {index} is not below the length, {length}"));
        }
        let (indices, values) = combine(indices.iter().copied().zip(values.iter().copied()));
        let counts = self.gather_counts(indices.len())?;
        let total: usize = counts.iter().sum();
        if is_dense_smaller::<T>((total / size) as u64, length) {
            let mut dense = spread(&indices, &values, 0..length);
            return self.run(Call::in_place(Collective::Allreduce, &mut dense)).map(|()| Sums::Dense(dense));
        } else if total * (8 + size_of::<T>()) <= SMALL_TOTAL {
            let (indices, values) =
                combine(self.concatenate(&indices, &counts)?.into_iter().zip(self.concatenate(&values, &counts)?));
            return Ok(smaller_form(indices, values, length));
        }

        // Each rank sums one range of indices, and then all gather the ranges.
        let edge = |owner: usize| (u128::from(length) * owner as u128 / size as u128) as u64;
        let share = |owner| {
            (
                owner,
                indices.partition_point(|&index| index < edge(owner))
                    ..indices.partition_point(|&index| index < edge(owner + 1)),
            )
        };
        let shares: Vec<_> = (0..size).map(share).filter(|share| !share.1.is_empty()).collect();
        let own_indices =
            self.exchange(&shares.iter().map(|(owner, range)| (*owner, &indices[range.clone()])).collect::<Vec<_>>())?;
        let own_values =
            self.exchange(&shares.iter().map(|(owner, range)| (*owner, &values[range.clone()])).collect::<Vec<_>>())?;
        let (indices, values) = combine(
            own_indices.into_iter().flat_map(|part| part.1).zip(own_values.into_iter().flat_map(|part| part.1)),
        );
        let counts = self.gather_counts(indices.len())?;
        if is_dense_smaller::<T>(counts.iter().sum::<usize>() as u64, length) {
            let widths: Vec<_> = (0..size).map(|owner| (edge(owner + 1) - edge(owner)) as usize).collect();
            return self.concatenate(&spread(&indices, &values, edge(rank)..edge(rank + 1)), &widths).map(Sums::Dense);
        }
        Ok(Sums::Sparse(self.concatenate(&indices, &counts)?, self.concatenate(&values, &counts)?))
    }

    fn gather_counts(&self, own: usize) -> Result<Vec<usize>> {
        let mut counts = vec![0; self.communicator.size()];
        self.run(Call::new(Collective::Allgather, &[own as u64], &mut counts))?;
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    fn concatenate<T: Element>(&self, own: &[T], counts: &[usize]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); counts.iter().sum()];
        self.run(Call::new(Collective::Allgather, own, &mut all).counts(counts)).map(|()| all)
    }
}
