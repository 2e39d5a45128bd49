//! Chooses which nodes exist only in pieces, groups the rest into stages, and puts the stages in order.
//!
//! Nodes are fused from the largest down: each of a few thresholds on their size gives a sequence, and the best wins.

use std::collections::BTreeSet;

use goalc_tensor::Symmetry;
use hashbrown::HashMap;
use petgraph::unionfind::UnionFind;

use super::cost::{self, Prices};
use super::cuts::best_stage;
use super::estimate::Estimate;
use super::masks::needs;
use super::pieces::Group;
use super::stage::Stage;
use crate::ir::graph::{Graph, NodeId, Op, Operand};
use crate::ir::symmetry;

/// Results of fewer bytes stay in cache, so fusing them gains nothing unless memory is short.
const SMALLEST_WORTH_FUSING: f64 = 16e6;
/// Memory is not short for a result that is smaller than the limit over this.
const NEGLIGIBLE_SIZE_DIVISOR: f64 = 64.0;
/// Sizes closer than this ratio are not told apart when choosing what to fuse.
const THRESHOLD_RATIO: f64 = 1.5;
/// The same for the second half of the thresholds, which must reach down to the small results.
const COARSE_THRESHOLD_RATIO: f64 = 4.0;
/// Each threshold takes a search for all stages.
const MAX_THRESHOLDS: usize = 12;
/// How many waiting roots are looked at for one whose partners are all ready, which keeps long programs linear.
const LEADER_CANDIDATES: usize = 64;

/// Stages in the order to run them.
pub(super) struct StageSequence {
    pub stages: Vec<Stage>,
    /// The most bytes held at once, inputs included.
    pub peak: f64,
    pub cost: f64,
}

impl StageSequence {
    /// Lower is better: first by how far it passes the budget, and then by cost.
    pub fn rank(&self, budget: f64) -> (f64, f64) {
        (self.peak.max(budget), self.cost)
    }

    pub fn nanoseconds(&self) -> f64 {
        self.stages.iter().map(|stage| stage.nanoseconds).sum()
    }

    pub fn has_loops_slower_than(&self, nanoseconds: f64) -> bool {
        let looping = self.stages.iter().filter(|stage| !stage.loops.is_empty());
        looping.map(|stage| stage.nanoseconds).sum::<f64>() > nanoseconds
    }
}

/// Searches for the sequence of stages of one graph.
pub(super) struct StageSequencer<'a> {
    graph: &'a Graph,
    estimates: &'a [Estimate],
    needs: Vec<Vec<Operand>>,
    terms: Vec<Option<Symmetry>>,
    uses: Vec<usize>,
    prices: Prices,
    limit: f64,
    /// Earlier searches by their roots and fused nodes, with the budget that each had.
    searched: HashMap<(Vec<NodeId>, Vec<NodeId>), (f64, Stage)>,
}

impl<'a> StageSequencer<'a> {
    pub fn new(graph: &'a Graph, estimates: &'a [Estimate], prices: Prices, limit: f64) -> Self {
        let (needs, uses) = (needs(graph, estimates), graph.uses());
        let terms = symmetry::of_graph(graph).into_iter().map(|symmetries| symmetries.terms).collect();
        Self { graph, estimates, needs, terms, uses, prices, limit, searched: HashMap::new() }
    }

    fn bytes(&self, node: NodeId) -> f64 {
        cost::held(&self.graph[node], &self.estimates[node])
    }

    /// One stage for each node, without loops.
    pub fn unfused(&mut self) -> StageSequence {
        let limit = std::mem::replace(&mut self.limit, f64::INFINITY);
        let sequence = self.with_fused(&vec![false; self.uses.len()]).expect("a single step always has a stage");
        self.limit = limit;
        sequence
    }

    /// The fastest sequence within the limit or, if none is found, the smallest.
    pub fn best(&mut self) -> StageSequence {
        let mut fusible: Vec<bool> = self.graph.is_output().iter().map(|output| !output).collect();
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if node.operands.is_empty() || node.op.changes_extents() {
                fusible[id] = false;
                node.operands.iter().for_each(|operand| fusible[operand.node] = false);
            }
        }
        let mut sizes: Vec<f64> = self.graph.ids().filter(|&id| fusible[id]).map(|id| self.bytes(id)).collect();
        sizes.sort_by(|a, b| b.total_cmp(a));
        let mut thresholds = vec![f64::INFINITY];
        for size in sizes {
            let ratio = if thresholds.len() < MAX_THRESHOLDS / 2 { THRESHOLD_RATIO } else { COARSE_THRESHOLD_RATIO };
            if size * ratio < thresholds[thresholds.len() - 1] && thresholds.len() < MAX_THRESHOLDS {
                thresholds.push(size / THRESHOLD_RATIO.sqrt());
            }
        }
        thresholds.push(0.0);
        let mut best = self.unfused();
        for threshold in thresholds {
            if best.peak <= self.limit && threshold < SMALLEST_WORTH_FUSING.min(self.limit / NEGLIGIBLE_SIZE_DIVISOR) {
                break;
            }
            let fused: Vec<bool> = self.graph.ids().map(|id| fusible[id] && self.bytes(id) >= threshold).collect();
            if let Some(other) = self.with_fused(&fused).filter(|other| other.rank(self.limit) < best.rank(self.limit))
            {
                best = other;
            }
        }
        best
    }

    /// The fused nodes that lead to `roots`, ascending, and the whole nodes that they and the roots read.
    fn closure(&self, roots: &[NodeId], fused: &[bool]) -> (Vec<NodeId>, BTreeSet<NodeId>) {
        let (mut inner, mut read, mut waiting) = (BTreeSet::new(), BTreeSet::new(), roots.to_vec());
        while let Some(node) = waiting.pop() {
            for operand in self.graph[node].operands.iter().map(|operand| operand.node) {
                if !fused[operand] {
                    read.insert(operand);
                } else if inner.insert(operand) {
                    waiting.push(operand);
                }
            }
        }
        (inner.into_iter().collect(), read)
    }

    fn with_fused(&mut self, fused: &[bool]) -> Option<StageSequence> {
        let graph = self.graph;
        let mut available: Vec<bool> = graph.nodes.iter().map(|node| node.is_input()).collect();
        let mut waiting: BTreeSet<NodeId> = graph.ids().filter(|&id| !fused[id] && !available[id]).collect();
        let mut sharing = UnionFind::new(fused.len());
        for id in graph.ids() {
            graph[id].operands.iter().filter(|o| fused[o.node]).for_each(|operand| _ = sharing.union(id, operand.node));
        }
        let mut partners: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
        waiting.iter().for_each(|&root| partners.entry(sharing.find(root)).or_default().push(root));
        let reads: HashMap<NodeId, _> = waiting.iter().map(|&root| (root, self.closure(&[root], fused).1)).collect();
        // Inputs belong to the caller, and outputs outlive the run: neither count ever reaches zero.
        let mut readers: Vec<usize> =
            graph.is_output().iter().zip(&available).map(|(a, b)| usize::from(a | b)).collect();
        reads.values().flatten().for_each(|&node| readers[node] += 1);
        let mut live: f64 = graph.ids().filter(|&id| available[id]).map(|id| self.bytes(id)).sum();
        let mut sequence = StageSequence { stages: Vec::new(), peak: live, cost: 0.0 };
        while let Some(&first) = waiting.first() {
            // Roots that share fused nodes wait for one another if they can, so that the pieces are made once.
            let ready = |root: &NodeId| reads[root].iter().all(|&node| available[node]);
            let together =
                |&root: &NodeId| partners[&sharing.find(root)].iter().filter(|&other| waiting.contains(other));
            let leader =
                waiting.iter().take(LEADER_CANDIDATES).find(|root| together(root).all(ready)).unwrap_or(&first);
            let mut batches = vec![together(leader).copied().filter(ready).collect::<Vec<_>>()];
            while let Some(roots) = batches.pop() {
                let stage = self.stage(&roots, fused, &available, self.limit - live);
                if roots.len() > 1 && stage.as_ref().is_none_or(|stage| live + stage.bytes > self.limit) {
                    batches.extend(roots.iter().rev().map(|&root| vec![root]));
                    continue;
                }
                let stage = stage?;
                sequence.peak = sequence.peak.max(live + stage.bytes);
                sequence.cost += self.prices.of_stage(&stage);
                sequence.stages.push(stage);
                for root in roots {
                    waiting.remove(&root);
                    available[root] = true;
                    live += self.bytes(root);
                    for &node in &reads[&root] {
                        readers[node] -= 1;
                        // A window may be a view, which keeps its operand alive.
                        if readers[node] == 0 && !matches!(graph[root].op, Op::Window(_)) {
                            live -= self.bytes(node);
                        }
                    }
                }
            }
        }
        Some(sequence)
    }

    fn stage(&mut self, roots: &[NodeId], fused: &[bool], available: &[bool], budget: f64) -> Option<Stage> {
        let key = (roots.to_vec(), self.closure(roots, fused).0);
        if let Some((earlier, stage)) = self.searched.get(&key)
            && (budget == *earlier || (stage.bytes..=*earlier).contains(&budget))
            && stage.fetched().all(|node| available[node])
        {
            return Some(stage.clone());
        }
        let Self { graph, estimates, prices, .. } = *self;
        let group = Group {
            graph,
            estimates,
            needs: &self.needs,
            terms: &self.terms,
            prices,
            available,
            roots: key.0.clone(),
            fused: key.1.clone(),
        };
        let stage = best_stage(&group, &self.uses, budget)?;
        self.searched.insert(key, (budget, stage.clone()));
        Some(stage)
    }
}
