//! Builds a path one contraction at a time, and keeps track of the tensors that are left.

use super::Path;
use super::hypergraph::{Hypergraph, Log};

/// A label on very many tensors would make every pair of them a candidate.
const NEIGHBOURS_PER_EDGE: usize = 24;

pub(super) struct Merger<'a> {
    graph: &'a Hypergraph,
    /// The edges of each input and result, ascending; none once it has been contracted.
    tensors: Vec<Option<Vec<usize>>>,
    sizes: Vec<Log>,
    holders: Vec<Vec<usize>>,
    pub path: Path,
}

impl<'a> Merger<'a> {
    pub fn new(graph: &'a Hypergraph) -> Self {
        let holders = vec![Vec::new(); graph.open.len()];
        let mut merger = Self { graph, tensors: Vec::new(), sizes: Vec::new(), holders, path: Vec::new() };
        for edges in &graph.tensors {
            merger.add(edges.clone());
        }
        merger
    }

    fn add(&mut self, edges: Vec<usize>) -> usize {
        let tensor = self.tensors.len();
        edges.iter().for_each(|&edge| self.holders[edge].push(tensor));
        self.sizes.push(edges.iter().map(|&edge| self.graph.weight(edge)).sum());
        self.tensors.push(Some(edges));
        tensor
    }

    pub fn is_left(&self, tensor: usize) -> bool {
        self.tensors[tensor].is_some()
    }

    pub fn left(&self) -> Vec<usize> {
        (0..self.tensors.len()).filter(|&tensor| self.is_left(tensor)).collect()
    }

    pub fn edges(&self, tensor: usize) -> &[usize] {
        self.tensors[tensor].as_deref().unwrap_or_default()
    }

    pub fn size(&self, tensor: usize) -> Log {
        self.sizes[tensor]
    }

    pub fn neighbours(&self, tensor: usize) -> Vec<usize> {
        let holders = |&edge: &usize| self.holders[edge].iter().rev().take(NEIGHBOURS_PER_EDGE);
        let mut found: Vec<usize> = self.edges(tensor).iter().flat_map(holders).copied().collect();
        found.sort_unstable();
        found.dedup();
        found.retain(|&other| other != tensor);
        found
    }

    fn for_each_kept(&self, a: usize, b: usize, mut keep: impl FnMut(usize)) {
        let (mut a, mut b) = (self.edges(a), self.edges(b));
        while let Some(&edge) = a.first().into_iter().chain(b.first()).min() {
            let (in_a, in_b) = (usize::from(a.first() == Some(&edge)), usize::from(b.first() == Some(&edge)));
            (a, b) = (&a[in_a..], &b[in_b..]);
            if self.graph.open[edge] || self.holders[edge].len() > in_a + in_b {
                keep(edge);
            }
        }
    }

    pub fn merged_size(&self, a: usize, b: usize) -> Log {
        let mut size = 0;
        self.for_each_kept(a, b, |edge| size += self.graph.weight(edge));
        size
    }

    pub fn merge(&mut self, a: usize, b: usize) -> usize {
        let mut kept = Vec::new();
        self.for_each_kept(a, b, |edge| kept.push(edge));
        for tensor in [a, b] {
            for edge in self.tensors[tensor].take().unwrap_or_default() {
                self.holders[edge].retain(|&holder| holder != tensor);
            }
        }
        self.path.push([a, b]);
        self.add(kept)
    }

    /// Joins the tensors that are left, the two smallest first.
    pub fn finish(mut self) -> Path {
        let entry = |merger: &Self, tensor| std::cmp::Reverse((merger.size(tensor), tensor));
        let mut left: std::collections::BinaryHeap<_> = self.left().into_iter().map(|t| entry(&self, t)).collect();
        while let (Some(a), Some(b)) = (left.pop(), left.pop()) {
            let merged = self.merge(a.0.1, b.0.1);
            left.push(entry(&self, merged));
        }
        self.path
    }
}
