//! One thread's search: several kinds of start, then rounds of annealing in which the better half survives.

use fastrand::Rng;

use super::anneal::anneal;
use super::budget::Budget;
use super::hypergraph::{Hypergraph, Log};
use super::reconfigure::reconfigure;
use super::tree::{Goal, Tree};
use super::{Path, bisect, greedy, slicing};

/// Each kind of start, with its work for each tensor in the budget's units.
type Start = (fn(&Hypergraph, &mut Rng) -> Path, usize);
const STARTS: [Start; 4] = [(greedy::pairs, 100), (greedy::sweep, 400), (bisect::path, 600), (greedy::lengthwise, 600)];
const STARTS_END: f64 = 0.09;
const ANNEALING_END: f64 = 0.96;
/// The rotations tried between looks at the budget, the cost and the slices.
const BATCH: usize = 4000;
const SUBTREE_WIDTH: usize = 8;
const POPULATION: usize = 12;
/// A rotation that doubles its steps' cost is taken with probability exp(-1 / temperature).
const HOT: f64 = 1.5;
const WARM: f64 = 0.45;
const COLD: f64 = 0.09;
/// The batches between changes to the number of slices.
const STEERING_PERIOD: u64 = 16;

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
    pub fn explore<'a>(&mut self, graph: &'a Hypergraph, goal: Goal) -> Tree<'a> {
        let starts = self.starts(graph, goal);
        let mut population: Vec<Candidate> =
            starts.iter().cycle().take(POPULATION).map(|tree| self.judge(tree.clone())).collect();
        let rounds = POPULATION.next_power_of_two().ilog2() + 1;
        for round in 0..rounds {
            let begin = self.budget.used();
            let share = (ANNEALING_END - begin) / f64::from(rounds - round) / population.len() as f64;
            for (position, candidate) in population.iter_mut().enumerate() {
                // Heat melts a start. Some are kept cool, for networks where the start's shape is what matters.
                let hot = if round == 0 && position >= STARTS.len() { HOT } else { WARM };
                self.cool(candidate, hot, begin + share * (position + 1) as f64);
            }
            population.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            tracing::debug!(round, log2_cost = population[0].cost, "annealed");
            population.truncate(population.len().div_ceil(2));
        }
        population.swap_remove(0).tree
    }

    /// The best tree of each kind, or of as many kinds as there is time for.
    fn starts<'a>(&mut self, graph: &'a Hypergraph, goal: Goal) -> Vec<Tree<'a>> {
        let mut found = Vec::new();
        for (kind, (start, work)) in STARTS.into_iter().enumerate() {
            let end = STARTS_END * (kind + 1) as f64 / STARTS.len() as f64;
            let mut best: Option<Candidate> = None;
            while best.is_none() && (kind == 0 || self.budget.used() < 0.25) || self.budget.used() < end {
                let tree = Tree::new(graph, goal, &start(graph, &mut self.rng));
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

    fn judge<'a>(&mut self, mut tree: Tree<'a>) -> Candidate<'a> {
        let cap = tree.goal.cap;
        slicing::fit(&mut tree, cap, &mut self.rng);
        Candidate { cost: tree.cost(), tree }
    }

    /// Anneals from the temperature `hot` until the budget reaches `end`, and keeps the best tree seen.
    fn cool(&mut self, best: &mut Candidate, hot: f64, end: f64) {
        let (begin, mut tree) = (self.budget.used(), best.tree.clone());
        let (cap, sweeps) = (tree.goal.cap, BATCH.div_ceil(tree.leaves));
        for batch in 1u64.. {
            let progress = (self.budget.used() - begin) / (end - begin);
            if end <= begin || progress >= 1.0 {
                break;
            }
            let temperature = hot * (COLD / hot).powf(progress);
            anneal(&mut tree, temperature, cap, sweeps, &mut self.rng);
            self.budget.spend((sweeps + 1) * tree.leaves);
            slicing::exchange(&mut tree, 0.1 * temperature, &mut self.rng);
            if batch % STEERING_PERIOD == 0 && cap < Log::MAX {
                slicing::steer(&mut tree, cap, &mut self.rng);
            }
            if tree.cost() < best.cost {
                let candidate = self.judge(tree.clone());
                if candidate.cost < best.cost {
                    *best = candidate;
                }
            }
        }
    }

    /// Reorders subtrees exactly, the dearest first, until none improves or the budget ends.
    pub fn polish(&mut self, tree: &mut Tree) {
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
