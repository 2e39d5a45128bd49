//! One rank's dependency graph. Nodes are in program order, and edges point from earlier to later.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use serde::{Deserialize, Serialize};

use super::{BufferId, Ensure, Op};

/// Why one operation waits for another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Order {
    /// Their regions conflict. These edges follow from the operations, and are never stated.
    Data,
    Requires,
    /// The only kind that waits for a start and not a finish.
    IRequires,
}

pub(crate) type Graph = DiGraph<Op, Order>;

pub(crate) fn node(index: u32) -> NodeIndex {
    NodeIndex::new(index as usize)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rank {
    pub id: u32,
    /// Elements in each buffer; those past the end have none.
    lengths: Vec<u64>,
    pub graph: Graph,
    /// In program order. They are no operations, so they order nothing.
    #[serde(default)]
    pub ensures: Vec<Ensure>,
}

impl Rank {
    pub fn new(id: u32) -> Self {
        Self { id, lengths: Vec::new(), graph: Graph::default(), ensures: Vec::new() }
    }

    /// The same buffers, and no operations.
    pub fn outline(&self) -> Self {
        Self { lengths: self.lengths.clone(), ..Self::new(self.id) }
    }

    pub fn length(&self, buffer: BufferId) -> u64 {
        self.lengths.get(buffer.index()).copied().unwrap_or(0)
    }

    pub fn set_length(&mut self, buffer: BufferId, length: u64) {
        if self.lengths.len() <= buffer.index() {
            self.lengths.resize(buffer.index() + 1, 0);
        }
        self.lengths[buffer.index()] = length;
    }

    pub fn len(&self) -> u32 {
        self.graph.node_count() as u32
    }

    pub fn op(&self, index: u32) -> &Op {
        &self.graph[node(index)]
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = &Op> + ExactSizeIterator {
        self.graph.raw_nodes().iter().map(|node| &node.weight)
    }

    pub fn push(&mut self, op: Op) -> u32 {
        self.graph.add_node(op).index() as u32
    }

    pub fn order(&mut self, earlier: u32, later: u32, order: Order) {
        self.graph.add_edge(node(earlier), node(later), order);
    }

    /// Replaces the operations and stated dependencies. The caller derives the rest.
    ///
    /// Places in the old program order mean nothing then, so only the `ensure`s about the end stay.
    pub fn rebuild(&mut self, ops: Vec<Op>, stated: impl IntoIterator<Item = (u32, u32, Order)>) {
        self.ensures.retain(Ensure::is_at_end);
        self.graph = Graph::with_capacity(ops.len(), ops.len());
        ops.into_iter().for_each(|op| _ = self.push(op));
        stated.into_iter().for_each(|(earlier, later, order)| self.order(earlier, later, order));
    }

    /// Keeps the operations for which `is_kept` holds. The others must have no stated dependencies.
    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        let kept: Vec<u32> = (0..self.len()).filter(|&index| is_kept(index)).collect();
        let moved = |index| kept.partition_point(|&other| other < index) as u32;
        let stated: Vec<_> =
            self.stated().map(|(earlier, later, order)| (moved(earlier), moved(later), order)).collect();
        self.rebuild(kept.iter().map(|&index| self.op(index).clone()).collect(), stated);
    }

    /// Every dependency as (earlier, later, why), in the order of their addition.
    pub fn edges(&self) -> impl Iterator<Item = (u32, u32, Order)> {
        self.graph
            .raw_edges()
            .iter()
            .map(|edge| (edge.source().index() as u32, edge.target().index() as u32, edge.weight))
    }

    pub fn stated(&self) -> impl Iterator<Item = (u32, u32, Order)> {
        self.edges().filter(|edge| edge.2 != Order::Data)
    }

    /// What waits for an operation, latest edge first.
    pub fn successors(&self, index: u32) -> impl Iterator<Item = (u32, Order)> {
        self.graph.edges(node(index)).map(|edge| (edge.target().index() as u32, *edge.weight()))
    }

    pub fn predecessors(&self, index: u32) -> impl Iterator<Item = (u32, Order)> {
        let edges = self.graph.edges_directed(node(index), Direction::Incoming);
        edges.map(|edge| (edge.source().index() as u32, *edge.weight()))
    }

    pub fn has_stated_order(&self, index: u32) -> bool {
        self.predecessors(index).chain(self.successors(index)).any(|(_, order)| order != Order::Data)
    }

    /// A topological order that is as close to program order as can be. It omits whatever waits for a cycle.
    pub fn sorted(&self) -> Vec<u32> {
        if self.edges().all(|(earlier, later, _)| earlier < later) {
            return (0..self.len()).collect();
        }
        let mut waiting: Vec<usize> = (0..self.len()).map(|index| self.predecessors(index).count()).collect();
        let mut ready: BinaryHeap<_> =
            (0..self.len()).filter(|&index| waiting[index as usize] == 0).map(Reverse).collect();
        let mut sorted = Vec::with_capacity(waiting.len());
        while let Some(Reverse(index)) = ready.pop() {
            sorted.push(index);
            for (later, _) in self.successors(index) {
                waiting[later as usize] -= 1;
                if waiting[later as usize] == 0 {
                    ready.push(Reverse(later));
                }
            }
        }
        sorted
    }
}
