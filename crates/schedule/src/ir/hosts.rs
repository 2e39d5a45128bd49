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

    /// The fewest ranks after which the placement repeats on new hosts, or 1 if there is only one host.
    pub(crate) fn period(&self) -> usize {
        let size = self.num_ranks();
        let repeats_after = |period: &usize| {
            let hosts = self.of_rank[..*period].iter().max().map_or(0, |last| last + 1);
            self.of_rank.iter().zip(&self.of_rank[*period..]).all(|(&first, &later)| later == first + hosts)
        };
        let mut divisors = (1..size).filter(|&period| size.is_multiple_of(period));
        if self.count == 1 { 1 } else { divisors.find(repeats_after).unwrap_or(size) }
    }

    /// The ranks of each host, in ascending order.
    #[doc(hidden)]
    pub fn members(&self) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.num_hosts()];
        self.of_rank.iter().zip(0..).for_each(|(&host, rank)| members[host as usize].push(rank));
        members
    }
}
