//! Tree packing: trees for all pieces such that the busiest link carries as little as possible.
//!
//! Packed spanning trees reach the cut bound (Edmonds, "Edge-Disjoint Branchings", 1973). ForestColl (arXiv 2402.06787)
//! constructs them exactly, but chooses its own paths through switches and does not limit depth. Here routes are fixed.
//! In each round every tree is taken out and grown again at the current [`Prices`], as routers of circuits do with their
//! nets (McMurchie and Ebeling, "PathFinder", 1995). The prices get steeper from round to round, and the best round is kept.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::forest::Forest;
use super::pairs::{Direction, PairId, Pairs};
use super::prices::Prices;

/// The power in the prices goes from 2 to the first of these up to 2 to the last.
const SQUARINGS: [u32; 2] = [2, 6];
/// A packing within this factor of the bound needs no more rounds.
const CLOSE_ENOUGH: f64 = 1.002;
/// What each step from the root costs, where the busiest link's price is about 1. Shallow trees fill sooner.
const DEPTH_COST: f64 = 0.01;
/// What an unused pair costs if its route has several links. Links that few pairs share keep closer to the plan.
const NEW_PAIR_COST: f64 = 0.05;

/// Gives every piece its trees. `bound` is in nanoseconds for each byte in the collective's count.
pub(super) fn pack(forest: &mut Forest, bound: f64, rounds: u32) {
    let pairs = forest.pairs.clone();
    let least_time = bound * f64::from(forest.parts);
    let mut grower = Grower::new(&pairs, Prices::new(&pairs, least_time, SQUARINGS[0]));
    let mut pieces = forest.pieces.clone();
    let mut best_time = f64::INFINITY;
    for round in 0..rounds {
        for piece in &mut pieces {
            let (root, target) = (piece.root, piece.target);
            for &direction in forest.directions {
                let tree = piece.tree_mut(direction);
                tree.drain(..).for_each(|pair| grower.prices.remove(pair));
                match target {
                    Some(target) => grower.find_path(root, target, tree),
                    None => grower.grow_tree(root, direction, tree),
                }
            }
        }
        let time = grower.prices.longest_time();
        if time <= best_time {
            best_time = time;
            forest.pieces.clone_from(&pieces);
        }
        if time <= CLOSE_ENOUGH * least_time && round > 0 {
            break;
        }
        let [first, last] = SQUARINGS;
        if time > CLOSE_ENOUGH * least_time {
            grower.prices.penalise_busiest();
        }
        grower.prices.rescale(best_time, first + (round + 1) * (last - first + 1) / rounds);
    }
}

/// Finds cheap trees and paths, and charges their links.
struct Grower<'a> {
    pairs: &'a Pairs,
    prices: Prices<'a>,
    /// For each rank, its depth in the tree so far, and the least price at which any parent could serve it.
    depths: Vec<Option<u32>>,
    least_prices: Vec<f64>,
    /// The pairs that leave the tree so far, by the bits of their costs. Costs are not negative, so these sort alike.
    frontier: BinaryHeap<Reverse<(u64, PairId)>>,
}

impl<'a> Grower<'a> {
    fn new(pairs: &'a Pairs, prices: Prices<'a>) -> Self {
        let ranks = pairs.num_ranks();
        Self { pairs, prices, depths: vec![None; ranks], least_prices: vec![0.0; ranks], frontier: BinaryHeap::new() }
    }

    /// What it costs to serve a child through this pair, beyond what the child must pay in any case.
    fn cost(&self, pair: PairId, direction: Direction) -> u64 {
        let (parent, child) = self.pairs.parent_and_child(pair, direction);
        let extra = (self.prices.of(pair) - self.least_prices[child as usize]).max(0.0);
        let depth = f64::from(self.depths[parent as usize].unwrap_or(0));
        let is_shared = self.pairs.get(pair).route.shares.len() > 1;
        let novelty = if is_shared { NEW_PAIR_COST / f64::from(1 + self.prices.load_of(pair)) } else { 0.0 };
        (extra + DEPTH_COST * depth + novelty).to_bits()
    }

    /// Prim's algorithm on reduced costs, which approximates the cheapest directed tree. Each edge raises prices as it is
    /// added, so a tree also avoids its own earlier edges.
    fn grow_tree(&mut self, root: u32, direction: Direction, tree: &mut Vec<PairId>) {
        for (least, rank) in self.least_prices.iter_mut().zip(0..) {
            let prices = self.pairs.to_parents(rank, direction).iter().map(|&pair| self.prices.of(pair));
            *least = prices.fold(f64::INFINITY, f64::min);
        }
        self.depths.fill(None);
        self.frontier.clear();
        self.join(root, 0, direction);
        while tree.len() + 1 < self.depths.len() {
            let Reverse((cost, pair)) = self.frontier.pop().expect("the pairs connect all ranks");
            let (parent, child) = self.pairs.parent_and_child(pair, direction);
            let (Some(depth), None) = (self.depths[parent as usize], self.depths[child as usize]) else { continue };
            let current = self.cost(pair, direction);
            if current > cost {
                self.frontier.push(Reverse((current, pair)));
                continue;
            }
            self.prices.add(pair);
            tree.push(pair);
            self.join(child, depth + 1, direction);
        }
    }

    fn join(&mut self, rank: u32, depth: u32, direction: Direction) {
        self.depths[rank as usize] = Some(depth);
        for &pair in self.pairs.to_children(rank, direction) {
            if self.depths[self.pairs.parent_and_child(pair, direction).1 as usize].is_none() {
                self.frontier.push(Reverse((self.cost(pair, direction), pair)));
            }
        }
    }

    /// Dijkstra's algorithm.
    fn find_path(&mut self, root: u32, target: u32, path: &mut Vec<PairId>) {
        let mut last_pairs: Vec<Option<PairId>> = vec![None; self.pairs.num_ranks()];
        let mut costs = vec![f64::INFINITY; self.pairs.num_ranks()];
        costs[root as usize] = 0.0;
        let mut queue = BinaryHeap::from([Reverse((0, root))]);
        while let Some(Reverse((cost, rank))) = queue.pop().filter(|&Reverse((_, rank))| rank != target) {
            if cost > costs[rank as usize].to_bits() {
                continue;
            }
            for &pair in self.pairs.to_children(rank, Direction::Outward) {
                let next = self.pairs.get(pair).to;
                let offered = f64::from_bits(cost) + self.prices.of(pair) + DEPTH_COST;
                if offered < costs[next as usize] {
                    (costs[next as usize], last_pairs[next as usize]) = (offered, Some(pair));
                    queue.push(Reverse((offered.to_bits(), next)));
                }
            }
        }
        let before = |&pair: &PairId| last_pairs[self.pairs.get(pair).from as usize];
        path.extend(std::iter::successors(last_pairs[target as usize], before));
        path.reverse();
        path.iter().for_each(|&pair| self.prices.add(pair));
    }
}
