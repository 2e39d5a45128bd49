//! Builds a path one contraction at a time, and keeps track of the tensors that remain. The greedy heuristics and the
//! simplifier choose the pairs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Path;
use super::hypergraph::{Hypergraph, Log};

/// The most neighbours that are taken from one edge. A label on very many tensors would otherwise make every pair of
/// them a candidate.
const NEIGHBOURS_PER_EDGE: usize = 24;

/// A network part of the way through its contraction.
pub(super) struct PathBuilder<'a> {
    graph: &'a Hypergraph,
    /// The edges of each input and result, ascending; none once it has been contracted.
    tensors: Vec<Option<Vec<usize>>>,
    sizes: Vec<Log>,
    /// The remaining tensors that have each edge.
    holders: Vec<Vec<usize>>,
    pub path: Path,
}

impl<'a> PathBuilder<'a> {
    pub fn new(graph: &'a Hypergraph) -> Self {
        let holders = vec![Vec::new(); graph.open.len()];
        let mut builder = Self { graph, tensors: Vec::new(), sizes: Vec::new(), holders, path: Vec::new() };
        for edges in &graph.tensors {
            builder.add(edges.clone());
        }
        builder
    }

    fn add(&mut self, edges: Vec<usize>) -> usize {
        let tensor = self.tensors.len();
        edges.iter().for_each(|&edge| self.holders[edge].push(tensor));
        self.sizes.push(edges.iter().map(|&edge| self.graph.weight(edge)).sum());
        self.tensors.push(Some(edges));
        tensor
    }

    pub fn is_remaining(&self, tensor: usize) -> bool {
        self.tensors[tensor].is_some()
    }

    pub fn remaining(&self) -> Vec<usize> {
        (0..self.tensors.len()).filter(|&tensor| self.is_remaining(tensor)).collect()
    }

    pub fn edges(&self, tensor: usize) -> &[usize] {
        self.tensors[tensor].as_deref().unwrap_or_default()
    }

    pub fn size(&self, tensor: usize) -> Log {
        self.sizes[tensor]
    }

    /// The remaining tensors that share an edge with this one.
    pub fn neighbours(&self, tensor: usize) -> Vec<usize> {
        let holders = |&edge: &usize| self.holders[edge].iter().rev().take(NEIGHBOURS_PER_EDGE);
        let mut found: Vec<usize> = self.edges(tensor).iter().flat_map(holders).copied().collect();
        found.sort_unstable();
        found.dedup();
        found.retain(|&other| other != tensor);
        found
    }

    /// Visits the edges of the result of contracting `a` with `b`: those that the output or a third tensor has.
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

    /// Contracts two tensors, and returns the number of the result.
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
        let entry = |builder: &Self, tensor| Reverse((builder.size(tensor), tensor));
        let mut remaining: BinaryHeap<_> = self.remaining().into_iter().map(|tensor| entry(&self, tensor)).collect();
        while let (Some(Reverse((_, a))), Some(Reverse((_, b)))) = (remaining.pop(), remaining.pop()) {
            let merged = self.merge(a, b);
            remaining.push(entry(&self, merged));
        }
        self.path
    }
}
