//! Breadth-first trees, in which every piece reaches every rank in the fewest steps.
//!
//! This follows Zhao et al., "Efficient Direct-Connect Topologies for Collective Communications" (arXiv 2202.03356). A
//! rank may get a piece from any neighbour that is one step nearer to the piece's root. Their linear programme balances
//! those choices in fractions. Here pieces are whole, and each takes the least busy link, those with the fewest choices
//! first.

use super::forest::Forest;
use super::pairs::PairId;
use super::prices::Prices;

/// Gives every piece its trees, which span all ranks.
pub(super) fn grow(forest: &mut Forest) {
    let pairs = &*forest.pairs;
    let mut prices = Prices::new(pairs, 1.0, 0);
    for &direction in forest.directions {
        let mut depths_by_root = vec![Vec::new(); pairs.num_ranks()];
        for piece in &forest.pieces {
            if depths_by_root[piece.root as usize].is_empty() {
                depths_by_root[piece.root as usize] = pairs.depths(piece.root, direction);
            }
        }
        for rank in 0..pairs.num_ranks() as u32 {
            let choices = |root: u32| {
                let depths = &depths_by_root[root as usize];
                let is_nearer = move |pair: &PairId| {
                    depths[pairs.parent_and_child(*pair, direction).0 as usize] < depths[rank as usize]
                };
                pairs.to_parents(rank, direction).iter().copied().filter(is_nearer)
            };
            let mut order: Vec<usize> = (0..forest.pieces.len()).collect();
            order.sort_by_cached_key(|&piece| {
                let root = forest.pieces[piece].root;
                (depths_by_root[root as usize][rank as usize], choices(root).count())
            });
            for piece in order {
                let least_busy = |a: &PairId, b: &PairId| prices.time_with(*a).total_cmp(&prices.time_with(*b));
                if let Some(pair) = choices(forest.pieces[piece].root).min_by(least_busy) {
                    prices.add(pair);
                    forest.pieces[piece].tree_mut(direction).push(pair);
                }
            }
        }
        for piece in &mut forest.pieces {
            let depths = &depths_by_root[piece.root as usize];
            piece.tree_mut(direction).sort_by_key(|&pair| depths[pairs.parent_and_child(pair, direction).0 as usize]);
        }
    }
}
