//! The planner's passes, in order, for one memory budget.

use hashbrown::HashMap;

use super::cost::Prices;
use super::estimate::{self, Estimate};
use super::formulas::When;
use super::sampling::Samples;
use super::sequence::{StageSequence, StageSequencer};
use super::settings::Settings;
use super::{algebra, formulas, join, masks, orbits, order};
use crate::ir::graph::{Graph, NodeId};

/// Computing a shared product again in each of its users is considered only in programs predicted to take this long.
const RECOMPUTE_THRESHOLD_NS: f64 = 5e7;
/// It is considered for this many of the largest shared products, since each takes a search of its own.
const MAX_RECOMPUTE_CANDIDATES: usize = 6;
/// It must bring the cost down to this share, to be sure of a gain.
const RECOMPUTE_COST_SHARE: f64 = 0.8;
/// The distributive law is tried only in programs predicted to take this long, at so many places, and must bring the
/// cost down to this share.
const REWRITE_THRESHOLD_NS: f64 = 1e7;
const MAX_REWRITE_CANDIDATES: usize = 6;
const REWRITE_COST_SHARE: f64 = 0.97;
/// If loops make the steps this many times dearer, an order with smaller results is tried too.
const LOOP_OVERHEAD_FOR_REORDERING: f64 = 2.0;
/// That order avoids results of more than the budget over this.
const LARGEST_RESULT_DIVISOR: f64 = 8.0;
/// Nodes are put in order by their density in this many classes, so that those of about one density keep their order.
const DENSITY_CLASSES: f64 = 16.0;

/// A graph of steps, and the estimate of each.
struct Ordered {
    graph: Graph,
    estimates: Vec<Estimate>,
}

/// A way to compute a program, which may or may not fit the budget that it was made for.
pub(super) struct Candidate {
    pub graph: Graph,
    pub estimates: Vec<Estimate>,
    /// The nodes whose size follows from the shapes or from a sample.
    pub reliable: Vec<bool>,
    pub sequence: StageSequence,
    /// Whether it rests on the distributive law.
    pub is_rewritten: bool,
}

pub(super) struct Passes<'a> {
    pub inputs: &'a HashMap<String, Estimate>,
    pub settings: Settings,
}

impl Passes<'_> {
    /// The fastest candidate within the budget or, if none is found, the smallest.
    pub fn best(&self, graph: &Graph, samples: &mut Samples) -> Candidate {
        let (prices, budget) = (Prices::new(self.settings), self.settings.budget());
        let mut ordered = self.ordered(graph, &[], prices);
        let is_long = prices.of_graph(&ordered.graph, &ordered.estimates) > REWRITE_THRESHOLD_NS;
        if !is_long || !self.settings.fuse || self.settings.as_written {
            return self.best_of(graph, ordered, samples);
        }
        let rewritten = self.rewritten(graph, &mut ordered);
        let graph = rewritten.as_ref().unwrap_or(graph);
        let best = Candidate { is_rewritten: rewritten.is_some(), ..self.best_of(graph, ordered, samples) };
        // Only a sum that is fused into loops can gain by being more symmetric.
        let has_loops = best.sequence.stages.iter().any(|stage| !stage.loops.is_empty());
        let Some(graph) = has_loops.then(|| orbits::symmetrised(graph)).flatten() else { return best };
        let graph = algebra::flattened(&graph);
        let other =
            Candidate { is_rewritten: true, ..self.best_of(&graph, self.ordered(&graph, &[], prices), samples) };
        let has_orbits = other.sequence.stages.iter().any(|stage| stage.ordered_loops > 0);
        if has_orbits && other.sequence.rank(budget) < best.sequence.rank(budget) { other } else { best }
    }

    /// The graph with those uses of the distributive law that make it cheaper, if there are any.
    fn rewritten(&self, graph: &Graph, best: &mut Ordered) -> Option<Graph> {
        let prices = Prices::new(self.settings);
        let cost = |ordered: &Ordered| prices.of_graph(&ordered.graph, &ordered.estimates);
        let Ordered { graph, estimates } = self.estimated(graph.clone());
        let mut kept: Vec<algebra::Rewrite> = Vec::new();
        for rewrite in algebra::candidates(&graph, &estimates).into_iter().take(MAX_REWRITE_CANDIDATES) {
            if kept.iter().all(|earlier| earlier.node() != rewrite.node()) {
                let other = self.ordered(&algebra::apply(&graph, &[&kept[..], &[rewrite]].concat()), &[], prices);
                if cost(&other) < REWRITE_COST_SHARE * cost(best) {
                    *best = other;
                    kept.push(rewrite);
                }
            }
        }
        (!kept.is_empty()).then(|| algebra::apply(&graph, &kept))
    }

    /// As [`Passes::best`], for a graph that stays as it is written. `ordered` is its steps.
    fn best_of(&self, graph: &Graph, mut ordered: Ordered, samples: &mut Samples) -> Candidate {
        let (prices, budget) = (Prices::new(self.settings), self.settings.budget());
        let recomputed = self.recomputed(graph, &mut ordered);
        let best = self.sequenced(ordered.graph, samples);
        let cost_without_loops = prices.of_graph(&best.graph, &best.estimates);
        if best.sequence.peak <= budget && best.sequence.cost <= LOOP_OVERHEAD_FOR_REORDERING * cost_without_loops {
            return best;
        }
        // When memory binds, an order with smaller results may beat the loops that the fastest order needs.
        let by_elements =
            self.settings.max_elements.map_or(f64::INFINITY, |most| most as f64 * size_of::<f64>() as f64);
        let largest = by_elements.min(budget / LARGEST_RESULT_DIVISOR);
        let other = self.ordered(graph, &recomputed, Prices { largest: Some(largest), ..prices }).graph;
        if other == best.graph {
            return best;
        }
        let other = self.sequenced(other, samples);
        if other.sequence.rank(budget) < best.sequence.rank(budget) { other } else { best }
    }

    fn estimated(&self, graph: Graph) -> Ordered {
        Ordered { estimates: estimate::of_graph(&graph, &|name| self.inputs[name].clone()), graph }
    }

    /// Masks are computed first, so that they can spare the rest some work.
    fn masks_first(&self, graph: Graph) -> Ordered {
        let Ordered { graph, estimates } = self.estimated(graph);
        self.estimated(graph.reachable(|node| (estimates[node].density() * DENSITY_CLASSES) as u64))
    }

    fn ordered(&self, graph: &Graph, recomputed: &[NodeId], prices: Prices) -> Ordered {
        let input = |name: &str| self.inputs[name].clone();
        let fused = |graph: &Graph, when| formulas::fuse(graph, &input, self.settings, when);
        let graph = if self.settings.fuse {
            let joined = self.masks_first(fused(&join::join(graph, recomputed), When::BeforeOrdering));
            masks::restrict(&joined.graph, &joined.estimates)
        } else {
            fused(graph, When::BeforeOrdering)
        };
        let steps = order::order(&graph, &input, prices);
        self.masks_first(if self.settings.sweeps { fused(&steps, When::AfterOrdering) } else { steps })
    }

    fn sequenced(&self, graph: Graph, samples: &mut Samples) -> Candidate {
        let (estimates, reliable) = samples.estimates(&graph, self.inputs);
        let mut sequencer = StageSequencer::new(&graph, &estimates, Prices::new(self.settings), self.settings.budget());
        let sequence = if self.settings.fuse { sequencer.best() } else { sequencer.unfused() };
        Candidate { graph, estimates, reliable, sequence, is_rewritten: false }
    }

    /// The shared products that are cheaper to leave to each user, which may never need them whole.
    fn recomputed(&self, graph: &Graph, best: &mut Ordered) -> Vec<NodeId> {
        let prices = Prices::new(self.settings);
        let cost = |ordered: &Ordered| prices.of_graph(&ordered.graph, &ordered.estimates);
        let mut recomputed = Vec::new();
        if self.settings.fuse && cost(best) > RECOMPUTE_THRESHOLD_NS {
            let (uses, outputs) = (graph.uses(), graph.is_output());
            let mut shared: Vec<_> =
                graph.ids().filter(|&id| uses[id] > 1 && !outputs[id] && graph[id].op.is_product()).collect();
            shared.sort_by(|&a, &b| graph[b].elements().total_cmp(&graph[a].elements()));
            for id in shared.into_iter().take(MAX_RECOMPUTE_CANDIDATES) {
                let other = self.ordered(graph, &[&recomputed[..], &[id]].concat(), prices);
                if cost(&other) < RECOMPUTE_COST_SHARE * cost(best) {
                    *best = other;
                    recomputed.push(id);
                }
            }
        }
        recomputed
    }
}
