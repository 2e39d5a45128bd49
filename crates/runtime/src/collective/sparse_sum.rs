//! An allreduce of index-value pairs that turns dense as it fills.
//!
//! After Renggli et al., "SparCML: High-Performance Sparse Communication for Machine Learning", 2019. The ranks
//! first share how many pairs they have, and so agree on one of three ways: a dense allreduce, gathering all pairs
//! everywhere, or SparCML's split and allgather.

use std::ops::Range;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, Element};

use super::Collectives;
use super::call::Call;

/// Up to this many bytes in all, every rank gathers every pair, since the rounds of splitting would take longer.
const GATHER_ALL_BYTES: usize = 32 << 10;

/// The sum of sparse vectors, in whichever form is smaller. It is the same on every rank.
#[derive(Debug, Clone, PartialEq)]
pub enum Sums<T> {
    /// Distinct indices in ascending order, and their values.
    Sparse(Vec<u64>, Vec<T>),
    /// Every element.
    Dense(Vec<T>),
}

/// A sparse vector, with distinct indices in ascending order.
struct Pairs<T> {
    indices: Vec<u64>,
    values: Vec<T>,
}

fn pair_bytes<T>() -> usize {
    size_of::<u64>() + size_of::<T>()
}

fn is_dense_smaller<T>(pairs: usize, length: u64) -> bool {
    pairs as u128 * pair_bytes::<T>() as u128 > u128::from(length) * size_of::<T>() as u128
}

impl<T: Element> Pairs<T> {
    /// Adds up the values of each index, in the order in which they come.
    fn summed(indices: impl IntoIterator<Item = u64>, values: impl IntoIterator<Item = T>) -> Self {
        let mut pairs: Vec<(u64, T)> = indices.into_iter().zip(values).collect();
        pairs.sort_by_key(|&(index, _)| index);
        let add_up = |same_index: &[(u64, T)]| {
            let (index, first) = same_index[0];
            (index, same_index[1..].iter().fold(first, |sum, &(_, value)| sum.plus(value)))
        };
        let (indices, values) = pairs.chunk_by(|a, b| a.0 == b.0).map(add_up).unzip();
        Self { indices, values }
    }

    /// Every element of a range of indices, which must hold all the pairs.
    fn to_dense(&self, range: Range<u64>) -> Vec<T> {
        let mut dense = vec![T::zeroed(); (range.end - range.start) as usize];
        for (index, &value) in self.indices.iter().zip(&self.values) {
            dense[(index - range.start) as usize] = value;
        }
        dense
    }

    /// The positions of the pairs whose indices are in a range.
    fn positions(&self, range: Range<u64>) -> Range<usize> {
        let first_from = |bound: u64| self.indices.partition_point(|&index| index < bound);
        first_from(range.start)..first_from(range.end)
    }

    fn into_smaller_form(self, length: u64) -> Sums<T> {
        if is_dense_smaller::<T>(self.indices.len(), length) {
            Sums::Dense(self.to_dense(0..length))
        } else {
            Sums::Sparse(self.indices, self.values)
        }
    }
}

impl Collectives {
    /// Sums the ranks' vectors of `length` elements, each given as pairs in any order. Repeated indices add.
    pub fn sparse_allreduce<T: Element>(&self, length: u64, indices: &[u64], values: &[T]) -> Result<Sums<T>> {
        let communicator = self.communicator();
        let refuse = |cause: String| {
            Err(communicator.abort(Error::usage(format!("sparse allreduce on rank {}: {cause}", communicator.rank()))))
        };
        if indices.len() != values.len() {
            return refuse(format!("there are {} indices and {} values", indices.len(), values.len()));
        } else if let Some(index) = indices.iter().find(|&&index| index >= length) {
            return refuse(format!("index {index} is not below the length, {length}"));
        }

        let own = Pairs::summed(indices.iter().copied(), values.iter().copied());
        let counts = self.gather_counts(own.indices.len())?;
        let total: usize = counts.iter().sum();
        if is_dense_smaller::<T>(total / communicator.size(), length) {
            let mut dense = own.to_dense(0..length);
            self.run(Call::in_place(Collective::Allreduce, &mut dense))?;
            Ok(Sums::Dense(dense))
        } else if total * pair_bytes::<T>() <= GATHER_ALL_BYTES {
            let all = Pairs::summed(self.concatenate(&own.indices, &counts)?, self.concatenate(&own.values, &counts)?);
            Ok(all.into_smaller_form(length))
        } else {
            self.split_and_allgather(length, &own)
        }
    }

    /// Each rank sums one range of indices, and then all gather the ranges.
    fn split_and_allgather<T: Element>(&self, length: u64, own: &Pairs<T>) -> Result<Sums<T>> {
        let (rank, size) = (self.communicator().rank(), self.communicator().size());
        let start_of = |owner: usize| (u128::from(length) * owner as u128 / size as u128) as u64;
        let range_of = |owner: usize| start_of(owner)..start_of(owner + 1);

        let mut index_parts = Vec::new();
        let mut value_parts = Vec::new();
        for owner in 0..size {
            let positions = own.positions(range_of(owner));
            if !positions.is_empty() {
                index_parts.push((owner, &own.indices[positions.clone()]));
                value_parts.push((owner, &own.values[positions]));
            }
        }
        let indices = self.exchange(&index_parts)?.into_iter().flat_map(|(_, part)| part);
        let values = self.exchange(&value_parts)?.into_iter().flat_map(|(_, part)| part);
        let sums = Pairs::summed(indices, values);

        let counts = self.gather_counts(sums.indices.len())?;
        if is_dense_smaller::<T>(counts.iter().sum(), length) {
            let widths: Vec<_> = (0..size).map(range_of).map(|range| (range.end - range.start) as usize).collect();
            Ok(Sums::Dense(self.concatenate(&sums.to_dense(range_of(rank)), &widths)?))
        } else {
            Ok(Sums::Sparse(self.concatenate(&sums.indices, &counts)?, self.concatenate(&sums.values, &counts)?))
        }
    }

    fn gather_counts(&self, own: usize) -> Result<Vec<usize>> {
        let mut counts = vec![0; self.communicator().size()];
        self.run(Call::new(Collective::Allgather, &[own as u64], &mut counts))?;
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    /// Every rank's elements, one rank after the other.
    fn concatenate<T: Element>(&self, own: &[T], counts: &[usize]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); counts.iter().sum()];
        self.run(Call::new(Collective::Allgather, own, &mut all).counts(counts)).map(|()| all)
    }
}
