//! A binary contraction tree with its sliced edges, and its cost. This is the state that the search changes.
//!
//! To slice an edge is to fix its label to each value in turn. That shrinks every tensor that has the edge, and repeats
//! every step that does not.

use super::Path;
use super::hypergraph::{Hypergraph, Log, log_sum, members, to_float};

/// What the search minimises, and within which bounds.
#[derive(Clone, Copy)]
pub(super) struct Constraints {
    /// The cost of reading or writing an element, in multiply-adds.
    pub traffic_cost: f64,
    /// The elements of the largest result allowed.
    pub max_size: Log,
    /// The least number of slices.
    pub min_slices: Log,
}

/// Nodes below `leaves` are inputs. Each other node is a step, which contracts its two children. The last is the root.
#[derive(Clone)]
pub(super) struct Tree<'a> {
    pub graph: &'a Hypergraph,
    pub constraints: Constraints,
    pub leaves: usize,
    pub children: Vec<[usize; 2]>,
    /// The edges of each node's tensor, `graph.words()` words a node. Sliced edges stay in them.
    pub legs: Vec<u64>,
    /// The set of edges that are not sliced.
    pub unsliced: Vec<u64>,
    /// The multiply-adds of each node's step, in one slice.
    pub work: Vec<Log>,
    /// The elements of each node's tensor, in one slice.
    pub size: Vec<Log>,
}

impl<'a> Tree<'a> {
    pub fn new(graph: &'a Hypergraph, constraints: Constraints, path: &Path) -> Self {
        let (leaves, words) = (graph.tensors.len(), graph.words());
        let nodes = leaves + path.len();
        let mut legs = vec![0u64; nodes * words];
        for (leaf, edges) in graph.tensors.iter().enumerate() {
            edges.iter().for_each(|edge| legs[leaf * words + edge / 64] |= 1 << (edge % 64));
        }
        // Upwards, a node gets every edge beneath it. Downwards, it keeps those that its sibling or parent has.
        for (step, &[a, b]) in path.iter().enumerate() {
            (0..words).for_each(|w| legs[(leaves + step) * words + w] = legs[a * words + w] | legs[b * words + w]);
        }
        if !path.is_empty() {
            for edge in (0..graph.open.len()).filter(|&edge| !graph.open[edge]) {
                legs[(nodes - 1) * words + edge / 64] &= !(1 << (edge % 64));
            }
        }
        for (step, &[a, b]) in path.iter().enumerate().rev() {
            for (child, sibling) in [(a, b), (b, a)].into_iter().filter(|&(child, _)| child >= leaves) {
                for w in 0..words {
                    legs[child * words + w] &= legs[sibling * words + w] | legs[(leaves + step) * words + w];
                }
            }
        }
        let children = std::iter::repeat_n([0, 0], leaves).chain(path.iter().copied()).collect();
        let (work, size) = (vec![0; nodes], vec![0; nodes]);
        let mut tree = Self { graph, constraints, leaves, children, legs, unsliced: vec![!0; words], work, size };
        (0..nodes).for_each(|node| tree.measure(node));
        tree
    }

    /// The nodes that are not leaves.
    pub fn steps(&self) -> std::ops::Range<usize> {
        self.leaves..self.children.len()
    }

    #[inline(always)]
    pub fn legs(&self, node: usize) -> &[u64] {
        let words = self.unsliced.len();
        &self.legs[node * words..][..words]
    }

    /// The edges on either operand of a step.
    pub fn involved(&self, step: usize) -> impl Iterator<Item = u64> {
        let [a, b] = self.children[step];
        self.legs(a).iter().zip(self.legs(b)).map(|(a, b)| a | b)
    }

    /// The product of the extents of a set of edges, without those that are sliced.
    #[inline(always)]
    pub fn log_size(&self, words: impl Iterator<Item = u64>) -> Log {
        let weighted = words.zip(&self.unsliced).zip(&self.graph.weights);
        weighted.map(|((word, unsliced), weight)| Log::from((word & unsliced).count_ones()) * weight).sum()
    }

    /// Brings `work` and `size` up to date with `legs`.
    pub fn measure(&mut self, node: usize) {
        self.size[node] = self.log_size(self.legs(node).iter().copied());
        if node >= self.leaves {
            self.work[node] = self.log_size(self.involved(node));
        }
    }

    pub fn sliced(&self) -> impl Iterator<Item = usize> {
        members(self.unsliced.iter().map(|word| !word))
    }

    /// The number of slices.
    pub fn slices(&self) -> Log {
        self.sliced().map(|edge| self.graph.weight(edge)).sum()
    }

    /// Slices an edge, or undoes that.
    pub fn toggle_slice(&mut self, edge: usize) {
        let (word, bit, words) = (edge / 64, 1 << (edge % 64), self.unsliced.len());
        self.unsliced[word] ^= bit;
        let change = if self.unsliced[word] & bit == 0 { -self.graph.weight(edge) } else { self.graph.weight(edge) };
        let has = |node: usize| self.legs[node * words + word] & bit != 0;
        for (node, &[a, b]) in self.children.iter().enumerate() {
            self.size[node] += if has(node) { change } else { 0 };
            self.work[node] += if node >= self.leaves && (has(a) || has(b)) { change } else { 0 };
        }
    }

    /// The elements of the largest result, in one slice.
    pub fn largest(&self) -> Log {
        self.size[self.leaves..].iter().copied().max().unwrap_or(0)
    }

    /// The logarithm of the price of one step in one slice.
    pub fn step_cost(&self, step: usize) -> f64 {
        let work = to_float(self.work[step]);
        if self.constraints.traffic_cost == 0.0 {
            return work;
        }
        let [a, b] = self.children[step];
        let moved =
            [a, b, step].into_iter().map(|node| to_float(self.size[node]) + self.constraints.traffic_cost.log2());
        moved.fold(work, log_sum)
    }

    /// The logarithm of the price of all steps in all slices.
    pub fn cost(&self) -> f64 {
        let peak = to_float(self.work.iter().copied().max().unwrap_or(0));
        let total: f64 = self.steps().map(|step| (self.step_cost(step) - peak).exp2()).sum();
        total.log2() + peak + to_float(self.slices())
    }

    /// The steps in depth-first order, the larger operand first, which keeps few results alive at once.
    pub fn path(&self) -> Path {
        let mut numbers: Vec<usize> = (0..self.children.len()).collect();
        let (mut path, mut stack) = (Vec::new(), vec![(self.children.len() - 1, false)]);
        while let Some((node, ready)) = stack.pop() {
            if ready {
                numbers[node] = self.leaves + path.len();
                path.push(self.children[node].map(|child| numbers[child]));
            } else if node >= self.leaves {
                let mut children = self.children[node];
                children.sort_by_key(|&child| self.size[child]);
                stack.extend([(node, true), (children[0], false), (children[1], false)]);
            }
        }
        path
    }
}
