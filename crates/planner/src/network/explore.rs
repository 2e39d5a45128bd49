//! One thread's search, by successive halving: a population of initial trees from several heuristics is annealed in
//! rounds, and each round keeps the better half. What is left of the budget reorders subtrees exactly.

use fastrand::Rng;

use super::anneal::anneal;
use super::budget::Budget;
use super::hypergraph::{Hypergraph, Log};
use super::reconfigure::reconfigure;
use super::tree::{Constraints, Tree};
use super::{Path, bisect, greedy, slicing};

/// A heuristic that makes an initial path.
struct Heuristic {
    path: fn(&Hypergraph, &mut Rng) -> Path,
    /// What it costs for each tensor, in the budget's units.
    work: usize,
}

/// The cheapest comes first, because it alone is run however short the budget is.
const HEURISTICS: [Heuristic; 4] = [
    Heuristic { path: greedy::pairs, work: 100 },
    Heuristic { path: greedy::sweep, work: 400 },
    Heuristic { path: bisect::path, work: 600 },
    Heuristic { path: greedy::spectral_sweep, work: 600 },
];
/// The fraction of the budget within which the heuristics are repeated. Annealing gains more from the rest.
const HEURISTICS_END: f64 = 0.09;
/// Past this fraction of the budget, a heuristic that has not had its turn is skipped.
const HEURISTICS_DEADLINE: f64 = 0.25;
/// The fraction of the budget at which annealing stops, which leaves the rest for reordering subtrees.
const ANNEALING_END: f64 = 0.96;
/// The rotations between checks of the budget, the cost and the slices: enough to outweigh those checks.
const BATCH: usize = 4000;
/// The operands of a subtree that is reordered exactly, which takes 3^n steps.
const SUBTREE_WIDTH: usize = 8;
/// The trees in the first round: three from each heuristic.
const POPULATION: usize = 12;
/// The initial temperature at which a tree loses its shape. A rotation that doubles the cost of its two steps is
/// accepted with probability exp(-1 / temperature).
const HOT: f64 = 1.5;
/// The initial temperature at which a tree keeps its overall shape.
const WARM: f64 = 0.45;
/// The final temperature, at which hardly any worse tree is accepted.
const COLD: f64 = 0.09;
/// The noise in the choice of sliced edges, as a fraction of the temperature.
const SLICING_NOISE: f64 = 0.1;
/// The batches between changes to the number of slices, in which the tree adapts to the last change.
const SLICE_ADJUSTMENT_PERIOD: u64 = 16;

/// The state of one thread's search.
pub(super) struct Explorer {
    pub budget: Budget,
    pub rng: Rng,
}

struct Candidate<'a> {
    cost: f64,
    tree: Tree<'a>,
}

impl Explorer {
    /// The best tree found. It is sliced to meet the goal.
    pub fn explore<'a>(&mut self, graph: &'a Hypergraph, constraints: Constraints) -> Tree<'a> {
        let initial_trees = self.initial_trees(graph, constraints);
        let mut population: Vec<Candidate> =
            initial_trees.iter().cycle().take(POPULATION).map(|tree| self.slice_and_price(tree.clone())).collect();
        let rounds = POPULATION.next_power_of_two().ilog2() + 1;
        for round in 0..rounds {
            let begin = self.budget.used();
            let share = (ANNEALING_END - begin) / f64::from(rounds - round) / population.len() as f64;
            for (position, candidate) in population.iter_mut().enumerate() {
                // One tree of each heuristic starts warm, for networks on which its shape is already right.
                let hot = if round == 0 && position >= HEURISTICS.len() { HOT } else { WARM };
                self.cool(candidate, hot, begin + share * (position + 1) as f64);
            }
            population.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            tracing::debug!(round, log2_cost = population[0].cost, "annealed");
            population.truncate(population.len().div_ceil(2));
        }
        population.swap_remove(0).tree
    }

    /// The best tree of each heuristic, or of as many as there is time for.
    fn initial_trees<'a>(&mut self, graph: &'a Hypergraph, constraints: Constraints) -> Vec<Tree<'a>> {
        let mut found = Vec::new();
        for (kind, Heuristic { path, work }) in HEURISTICS.into_iter().enumerate() {
            let end = HEURISTICS_END * (kind + 1) as f64 / HEURISTICS.len() as f64;
            let mut best: Option<Candidate> = None;
            while best.is_none() && (kind == 0 || self.budget.used() < HEURISTICS_DEADLINE) || self.budget.used() < end
            {
                let tree = Tree::new(graph, constraints, &path(graph, &mut self.rng));
                self.budget.spend(work * tree.leaves);
                let cost = tree.cost();
                if best.as_ref().is_none_or(|best| cost < best.cost) {
                    best = Some(Candidate { cost, tree });
                }
            }
            found.extend(best.map(|best| best.tree));
        }
        found
    }

    /// Slices a tree so that it meets the constraints, and prices it.
    fn slice_and_price<'a>(&mut self, mut tree: Tree<'a>) -> Candidate<'a> {
        let max_size = tree.constraints.max_size;
        slicing::fit(&mut tree, max_size, &mut self.rng);
        Candidate { cost: tree.cost(), tree }
    }

    /// Anneals with geometric cooling from the temperature `hot`, until the budget reaches `end`. Keeps the best tree
    /// seen.
    fn cool(&mut self, best: &mut Candidate, hot: f64, end: f64) {
        let (begin, mut tree) = (self.budget.used(), best.tree.clone());
        let (max_size, sweeps) = (tree.constraints.max_size, BATCH.div_ceil(tree.leaves));
        for batch in 1u64.. {
            let progress = (self.budget.used() - begin) / (end - begin);
            if end <= begin || progress >= 1.0 {
                break;
            }
            let temperature = hot * (COLD / hot).powf(progress);
            anneal(&mut tree, temperature, max_size, sweeps, &mut self.rng);
            self.budget.spend((sweeps + 1) * tree.leaves);
            slicing::exchange(&mut tree, SLICING_NOISE * temperature, &mut self.rng);
            if batch % SLICE_ADJUSTMENT_PERIOD == 0 && max_size < Log::MAX {
                slicing::adjust_count(&mut tree, max_size, &mut self.rng);
            }
            if tree.cost() < best.cost {
                let candidate = self.slice_and_price(tree.clone());
                if candidate.cost < best.cost {
                    *best = candidate;
                }
            }
        }
    }

    /// Reorders subtrees exactly, the costliest first, until none improves or the budget ends.
    pub fn reorder_subtrees(&mut self, tree: &mut Tree) {
        let mut improved = true;
        while std::mem::take(&mut improved) {
            let mut steps: Vec<usize> = tree.steps().collect();
            steps.sort_by_key(|&step| std::cmp::Reverse(tree.work[step]));
            for step in steps {
                if self.budget.used() >= 1.0 {
                    return;
                }
                improved |= reconfigure(tree, step, SUBTREE_WIDTH);
                self.budget.spend(3usize.pow(SUBTREE_WIDTH as u32) / 4);
            }
        }
    }
}
