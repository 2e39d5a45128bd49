//! The options of the network planner, and its top level: exact search for small networks, and otherwise independent
//! heuristic searches, one for each thread, of which the best is kept.

use std::time::{Duration, Instant};

use fastrand::Rng;
use goalc_base::{Error, Result};
use rayon::prelude::*;

use super::budget::Budget;
use super::explore::Explorer;
use super::hypergraph::{Hypergraph, Log, log_of};
use super::path_builder::PathBuilder;
use super::reconfigure::reconfigure;
use super::simplify::Simplified;
use super::tree::{Constraints, Tree};
use super::{Network, NetworkPlan, slicing};

/// Networks of up to this many tensors are searched exactly, which takes 3^n steps.
const MAX_EXACT_TENSORS: usize = 13;
/// Networks are simplified from this many tensors on. On smaller ones annealing does well alone, and simplifying could
/// only rule out good orders.
const MIN_SIMPLIFIED_TENSORS: usize = 80;
/// When no time is given, the budget is this many rotations times the square of the number of tensors.
const DEFAULT_WORK_FACTOR: u64 = 500;
/// The least of that budget, in rotations, which takes a few milliseconds.
const MIN_DEFAULT_WORK: u64 = 100_000;
/// The most of that budget, in rotations, which takes about a second.
const MAX_DEFAULT_WORK: u64 = 30_000_000;
/// About how many dense multiply-adds a CPU does in the time that it moves an element through memory.
const TRAFFIC_PRICE: f64 = 24.0;

/// What a planner minimises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Objective {
    /// The number of multiply-adds.
    Operations,
    /// Estimated time, which also counts the elements that each step reads and writes.
    Time,
}

/// Finds the order in which to contract a [`Network`], and the labels to slice.
///
/// ```
/// use goalc::tensor::{Network, NetworkSearch};
///
/// let inputs = [vec!["i", "j"], vec!["j", "k"], vec!["k"]];
/// let network = Network::new(&inputs, &["i"], &[("i", 100), ("j", 100), ("k", 100)])?;
/// let plan = NetworkSearch::new().plan(&network)?;
/// assert!((plan.log10_multiply_adds() - 20_000f64.log10()).abs() < 1e-9);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct NetworkSearch {
    time: Option<Duration>,
    seed: u64,
    threads: Option<usize>,
    max_elements: Option<u64>,
    min_slices: u64,
    objective: Objective,
}

impl Default for NetworkSearch {
    fn default() -> Self {
        Self::new()
    }
}

impl NetworkSearch {
    /// A search for the fewest operations, without slicing.
    pub fn new() -> Self {
        Self { time: None, seed: 0, threads: None, max_elements: None, min_slices: 1, objective: Objective::Operations }
    }

    /// Searches for this long. Without it the search does a fixed amount of work, about a second's at most, and the
    /// same seed and number of threads give the same plan.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Seeds the random choices.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs this many independent searches on rayon's pool. The default is one for each of its threads.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads.max(1)), ..self }
    }

    /// Slices until no step's result has more elements than this.
    pub fn max_elements(self, elements: u64) -> Self {
        Self { max_elements: Some(elements), ..self }
    }

    /// Makes at least this many slices, if the network has so many, to share out among workers.
    pub fn min_slices(self, min_slices: u64) -> Self {
        Self { min_slices: min_slices.max(1), ..self }
    }

    /// Chooses what to minimise.
    pub fn objective(self, objective: Objective) -> Self {
        Self { objective, ..self }
    }

    /// Searches for the best plan within the budget.
    pub fn plan(&self, network: &Network) -> Result<NetworkPlan> {
        if self.max_elements == Some(0) {
            return Err(Error::usage("the limit on elements must be at least 1"));
        }
        let start = Instant::now();
        let constraints = Constraints {
            traffic_cost: if self.objective == Objective::Time { TRAFFIC_PRICE } else { 0.0 },
            max_size: self.max_elements.map_or(Log::MAX, log_of),
            min_slices: log_of(self.min_slices),
        };
        let whole = Hypergraph::new(network, &network.inputs);
        let mut tree =
            self.exact(&whole, constraints).unwrap_or_else(|| self.heuristic(network, &whole, constraints, start));
        let mut rng = Rng::with_seed(self.seed);
        // The search's logarithms are rounded, so the limit is checked on the extents themselves, and tightened until
        // it holds.
        for margin in 0.. {
            slicing::fit(&mut tree, constraints.max_size.saturating_sub(margin).max(0), &mut rng);
            let plan = NetworkPlan::of(network, tree.path(), &whole.labels_of(tree.sliced()));
            if self.max_elements.is_none_or(|limit| plan.largest_elements() <= limit) {
                tracing::info!(log10_multiply_adds = plan.log10_multiply_adds(), elapsed = ?start.elapsed(), "planned");
                return Ok(plan);
            }
        }
        unreachable!("with every label sliced, each result has one element")
    }

    /// The best tree of a small network, unless it needs slicing.
    fn exact<'a>(&self, graph: &'a Hypergraph, constraints: Constraints) -> Option<Tree<'a>> {
        let count = graph.tensors.len();
        if count > MAX_EXACT_TENSORS {
            return None;
        }
        let mut tree =
            Tree::new(graph, Constraints { max_size: Log::MAX, ..constraints }, &PathBuilder::new(graph).finish());
        if let Some(root) = tree.steps().last() {
            reconfigure(&mut tree, root, count);
        }
        (count <= 2 || tree.largest() <= constraints.max_size && constraints.min_slices == 0).then_some(tree)
    }

    /// The best tree that any thread finds. Each searches the simplified network, and refines its result on the whole.
    fn heuristic<'a>(
        &self,
        network: &Network,
        whole: &'a Hypergraph,
        constraints: Constraints,
        start: Instant,
    ) -> Tree<'a> {
        let simplified = Simplified::new(whole, whole.tensors.len() >= MIN_SIMPLIFIED_TENSORS);
        let graph = Hypergraph::new(network, &simplified.tensors);
        tracing::debug!(before = whole.tensors.len(), after = graph.tensors.len(), "simplified");
        let total =
            (DEFAULT_WORK_FACTOR * (whole.tensors.len() as u64).pow(2)).clamp(MIN_DEFAULT_WORK, MAX_DEFAULT_WORK);
        let budget = self.time.map_or(Budget::Work { done: 0, total }, |length| Budget::Clock { start, length });
        let mut seeds = Rng::with_seed(self.seed);
        let threads = self.threads.unwrap_or_else(rayon::current_num_threads);
        let explorers: Vec<_> = (0..threads).map(|_| Explorer { budget, rng: seeds.fork() }).collect();
        let search = |mut explorer: Explorer| {
            let (path, sliced) = if graph.tensors.len() < 3 {
                (PathBuilder::new(&graph).finish(), Vec::new())
            } else {
                let found = explorer.explore(&graph, constraints);
                (found.path(), graph.labels_of(found.sliced()))
            };
            let mut tree = Tree::new(whole, constraints, &simplified.expand(&path));
            let edges = (0..whole.labels.len()).filter(|&edge| whole.labels[edge].is_some_and(|l| sliced.contains(&l)));
            edges.for_each(|edge| tree.toggle_slice(edge));
            slicing::fit(&mut tree, constraints.max_size, &mut explorer.rng);
            explorer.reorder_subtrees(&mut tree);
            (tree.cost(), tree)
        };
        let found: Vec<_> = explorers.into_par_iter().map(search).collect();
        let best = found.into_iter().min_by(|(a, _), (b, _)| a.total_cmp(b));
        let (_, tree) = best.expect("there is at least one thread");
        tree
    }
}
