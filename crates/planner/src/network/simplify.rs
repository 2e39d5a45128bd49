//! Shrinks a large network before the search, by contractions that make nothing bigger.

use super::Path;
use super::hypergraph::Hypergraph;
use super::path_builder::PathBuilder;

/// The network that remains, and the steps that led to it.
pub(super) struct Simplified {
    /// The labels of the tensors that are left.
    pub tensors: Vec<Vec<usize>>,
    /// Their numbers in `path`.
    numbers: Vec<usize>,
    path: Path,
}

impl Simplified {
    /// If `absorb`, each tensor joins a neighbour wherever the result is no larger than the larger of the two.
    pub fn new(graph: &Hypergraph, absorb: bool) -> Self {
        let mut builder = PathBuilder::new(graph);
        let mut waiting = if absorb { builder.remaining() } else { Vec::new() };
        waiting.sort_by_key(|&tensor| builder.size(tensor));
        let mut waiting = std::collections::VecDeque::from(waiting);
        while let Some(tensor) = waiting.pop_front() {
            let growth = |other| builder.merged_size(tensor, other) - builder.size(tensor).max(builder.size(other));
            let best =
                builder.neighbours(tensor).into_iter().map(|other| (growth(other), builder.size(other), other)).min();
            if let Some((..=0, _, other)) = best {
                waiting.push_back(builder.merge(tensor, other));
            }
        }
        let numbers = builder.remaining();
        let tensors = numbers.iter().map(|&tensor| graph.labels_of(builder.edges(tensor).iter().copied())).collect();
        Self { tensors, numbers, path: builder.path }
    }

    /// A path for the whole network, from one for the tensors that were left.
    pub fn expand(&self, rest: &Path) -> Path {
        let renumber = |tensor: usize| self.numbers.get(tensor).copied().unwrap_or(tensor + 2 * self.path.len());
        self.path.iter().copied().chain(rest.iter().map(|pair| pair.map(renumber))).collect()
    }
}
