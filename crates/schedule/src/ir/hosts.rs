//! Which ranks share a host.

use std::sync::Arc;

use hashbrown::HashMap;

/// The host of each rank. Hosts are numbered from 0, in the order of their first ranks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Hosts {
    of_rank: Arc<[u32]>,
    count: u32,
}

impl Hosts {
    /// Takes any label for each rank's host.
    pub fn new(labels: impl IntoIterator<Item = usize>) -> Self {
        let mut numbers = HashMap::new();
        let number = |label| {
            let next = numbers.len() as u32;
            *numbers.entry(label).or_insert(next)
        };
        Self { of_rank: labels.into_iter().map(number).collect(), count: numbers.len() as u32 }
    }

    /// Fills one host after another with `per_host` ranks.
    pub fn blocks(ranks: usize, per_host: usize) -> Self {
        Self::new((0..ranks).map(|rank| rank / per_host.max(1)))
    }

    /// How many ranks there are.
    pub fn num_ranks(&self) -> usize {
        self.of_rank.len()
    }

    /// How many hosts there are.
    pub fn num_hosts(&self) -> usize {
        self.count as usize
    }

    /// The host of a rank, which must exist.
    pub fn host(&self, rank: usize) -> usize {
        self.of_rank[rank] as usize
    }

    /// The ranks of each host, in ascending order.
    #[doc(hidden)]
    pub fn members(&self) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.num_hosts()];
        self.of_rank.iter().zip(0..).for_each(|(&host, rank)| members[host as usize].push(rank));
        members
    }
}
