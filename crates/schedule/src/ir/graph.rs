//! One rank's dependency graph. Nodes are in program order, and edges point from earlier to later.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use goalc_base::{Error, Result};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::{Buffer, BufferId, Op, Role};

/// Data dependencies that one rank may have beyond this many for each of its operations.
const MAX_DERIVED: (usize, usize) = (1 << 24, 8);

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
}

impl Rank {
    pub fn new(id: u32) -> Self {
        Self { id, lengths: Vec::new(), graph: Graph::default() }
    }

    /// The same buffers, and no operations.
    pub fn outline(&self) -> Self {
        Self { id: self.id, lengths: self.lengths.clone(), graph: Graph::default() }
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
    pub fn rebuild(&mut self, ops: Vec<Op>, stated: impl IntoIterator<Item = (u32, u32, Order)>) {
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

    /// Makes each operation wait for the last writers of what it names, and for the readers of what it overwrites.
    pub fn link(&mut self, buffers: &[Buffer]) -> Result<()> {
        if self.edges().any(|edge| edge.2 == Order::Data) {
            let stated: Vec<_> = self.stated().collect();
            self.graph.clear_edges();
            stated.into_iter().for_each(|(earlier, later, order)| self.order(earlier, later, order));
        }
        if buffers.is_empty() {
            return Ok(());
        }
        let limit = self.graph.edge_count() + MAX_DERIVED.0 + MAX_DERIVED.1 * self.graph.node_count();
        let mut history = History { uses: vec![RangeMap::new(); buffers.len()], readers: Vec::new() };
        let mut earlier = Vec::new();
        for index in 0..self.len() {
            for (access, region) in self.op(index).action.accesses() {
                if !region.is_empty() && buffers[region.buffer.index()].role != Role::In {
                    history.record(index, region, access.writes(), &mut earlier);
                }
            }
            earlier.sort_unstable();
            earlier.dedup();
            earlier.drain(..).filter(|&other| other != index).for_each(|other| self.order(other, index, Order::Data));
            if self.graph.edge_count().max(history.readers.len()) > limit {
                return Err(Error::rejected(format!("rank {} has more than {limit} data dependencies", self.id)));
            }
        }
        Ok(())
    }
}

/// The last writer of some elements, and the head of the list of their readers since.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Use {
    writer: Option<u32>,
    readers: Option<u32>,
}

struct History {
    uses: Vec<RangeMap<u64, Use>>,
    /// List cells of (operation, next), whose tails are shared when an interval splits.
    readers: Vec<(u32, Option<u32>)>,
}

impl History {
    fn record(&mut self, index: u32, region: super::Region, writes: bool, earlier: &mut Vec<u32>) {
        let uses = &mut self.uses[region.buffer.index()];
        let mut pieces = smallvec::SmallVec::<[_; 2]>::new();
        let mut reached = region.start;
        for (range, &used) in uses.overlapping(region.range()) {
            earlier.extend(used.writer);
            if writes {
                let cells = std::iter::successors(used.readers, |&cell| self.readers[cell as usize].1);
                earlier.extend(cells.map(|cell| self.readers[cell as usize].0));
            } else {
                let (start, end) = (range.start.max(region.start), range.end.min(region.end));
                pieces.extend(
                    [(reached..start, Use::default()), (start..end, used)].into_iter().filter(|p| !p.0.is_empty()),
                );
                reached = end;
            }
        }
        if writes {
            return uses.insert(region.range(), Use { writer: Some(index), readers: None });
        }
        pieces.extend((reached < region.end).then(|| (reached..region.end, Use::default())));
        for (range, used) in pieces {
            self.readers.push((index, used.readers));
            uses.insert(range, Use { readers: Some(self.readers.len() as u32 - 1), ..used });
        }
    }
}

/// A bounded backward search for what is certain to precede an operation. It may miss ancestors, but invents none.
pub struct Ancestors {
    /// For each operation: twice the search that last saw it, plus one if it is known to have finished.
    marks: Vec<u64>,
    search: u64,
    found: Vec<u32>,
}

impl Ancestors {
    /// Edges followed in one search.
    const BUDGET: usize = 256;

    pub fn new(rank: &Rank) -> Self {
        Self { marks: vec![0; rank.len() as usize], search: 0, found: Vec::new() }
    }

    /// Finds the operations that come before the start of any of `from`.
    pub fn search(&mut self, rank: &Rank, from: impl Iterator<Item = u32>) {
        self.search += 2;
        self.found.clear();
        let mut budget = Self::BUDGET;
        from.for_each(|index| self.visit(rank, index, &mut budget));
        let mut next = 0;
        while budget > 0 && next < self.found.len() {
            self.visit(rank, self.found[next], &mut budget);
            next += 1;
        }
    }

    fn visit(&mut self, rank: &Rank, index: u32, budget: &mut usize) {
        for (earlier, order) in rank.predecessors(index).take(*budget) {
            *budget -= 1;
            let mark = &mut self.marks[earlier as usize];
            if *mark < self.search {
                self.found.push(earlier);
            }
            *mark = (*mark).max(self.search + u64::from(order != Order::IRequires));
        }
    }

    pub fn found(&self) -> &[u32] {
        &self.found
    }

    /// Whether the last search makes a dependency of that kind on `earlier` needless.
    pub fn implies(&self, earlier: u32, order: Order) -> bool {
        self.marks[earlier as usize] >= self.search + u64::from(order != Order::IRequires)
    }

    /// An operation's dependencies, without repeats and without those that the others imply.
    pub fn essential(&mut self, rank: &Rank, index: u32) -> Vec<(u32, Order)> {
        let mut direct: Vec<_> = rank.predecessors(index).collect();
        if direct.len() > 1 {
            direct.sort_unstable();
            direct.dedup_by_key(|edge| edge.0);
            self.search(rank, direct.iter().rev().map(|edge| edge.0));
            direct.retain(|&(earlier, order)| !self.implies(earlier, order));
        }
        direct
    }
}
