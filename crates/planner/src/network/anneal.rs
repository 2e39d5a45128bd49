//! Simulated annealing by tree rotations, after Kalachev, Panteleev and Yung (arXiv:2108.05665).
//!
//! A rotation turns `(a b) c` into `(a c) b`. The Metropolis rule accepts it by the ratio of the two steps' costs
//! before and after, not by the change in the total, so cheap subtrees are optimised as thoroughly as costly ones.

use std::sync::LazyLock;

use fastrand::Rng;

use super::hypergraph::{LOG_ONE, Log, log_sum};
use super::tree::Tree;

/// Turns a [`Log`] into an index of a table that has 2^6 entries for each factor of two.
const TABLE_SHIFT: u32 = LOG_ONE.trailing_zeros() - 6;
/// Entries in a table. They cover 16 factors of two, beyond which the smaller term of a sum does not matter.
const TABLE_LENGTH: usize = 1024;

/// Lookup tables that keep logarithms and exponentials out of the inner loop.
struct Tables {
    /// log2(1 + 2^-x).
    excess: [Log; TABLE_LENGTH],
    /// Evenly spaced quantiles of the exponential distribution.
    thresholds: [f32; TABLE_LENGTH],
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables {
    excess: std::array::from_fn(|i| (log_sum(0.0, i as f64 / -64.0) * LOG_ONE as f64) as Log),
    thresholds: std::array::from_fn(|i| -((i as f32 + 0.5) / TABLE_LENGTH as f32).ln() * LOG_ONE as f32),
});

impl Tables {
    /// log2(2^a + 2^b), approximately.
    #[inline(always)]
    fn sum(&self, a: Log, b: Log) -> Log {
        a.max(b) + self.excess[((a.abs_diff(b) >> TABLE_SHIFT) as usize).min(TABLE_LENGTH - 1)]
    }
}

/// Tries `sweeps` rotations at each step. A result above `max_size` is penalised by the factor by which it is too large.
pub(super) fn anneal(tree: &mut Tree, temperature: f64, max_size: Log, sweeps: usize, rng: &mut Rng) {
    // The dispatch makes population counts single instructions.
    pulp::Arch::new().dispatch(Sweeps { tree, temperature: temperature as f32, max_size, sweeps, rng });
}

struct Sweeps<'t, 'a> {
    tree: &'t mut Tree<'a>,
    temperature: f32,
    max_size: Log,
    sweeps: usize,
    rng: &'t mut Rng,
}

impl pulp::WithSimd for Sweeps<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        let Self { tree, temperature, max_size, sweeps, rng } = self;
        let tables = &*TABLES;
        // The inner result is written once and read once.
        let traffic_cost = (tree.constraints.traffic_cost > 0.0)
            .then(|| ((2.0 * tree.constraints.traffic_cost).log2() * LOG_ONE as f64) as Log);
        let energy = |inner: Log, outer: Log, size: Log| {
            let work = tables.sum(inner, outer);
            traffic_cost.map_or(work, |price| tables.sum(work, size + price)) + (size - max_size).max(0)
        };
        let words = tree.unsliced.len();
        for _ in 0..sweeps {
            for outer in tree.steps() {
                // One random number chooses the inner step (bit 0), its child that stays (bit 1) and the threshold.
                let random = rng.u64(..) as usize;
                let side = (random & 1) ^ usize::from(tree.children[outer][random & 1] < tree.leaves);
                let (inner, c) = (tree.children[outer][side], tree.children[outer][side ^ 1]);
                if inner < tree.leaves {
                    continue;
                }
                let kept = random >> 1 & 1;
                let (a, b) = (tree.children[inner][kept], tree.children[inner][kept ^ 1]);
                let [inner_work, outer_work, size] = rotated(tree, [a, b, c, outer]);
                let rise =
                    energy(inner_work, outer_work, size) - energy(tree.work[inner], tree.work[outer], tree.size[inner]);
                if rise as f32 > temperature * tables.thresholds[(random >> 2) % TABLE_LENGTH] {
                    continue;
                }
                for w in 0..words {
                    let word = |node: usize| tree.legs[node * words + w];
                    tree.legs[inner * words + w] = (word(a) | word(c)) & (word(b) | word(outer));
                }
                (tree.children[inner][kept ^ 1], tree.children[outer][side ^ 1]) = (c, b);
                (tree.work[inner], tree.work[outer], tree.size[inner]) = (inner_work, outer_work, size);
            }
        }
    }
}

/// The work of `a c`, the work of `(a c) b`, and the size of `a c`.
#[inline(always)]
fn rotated(tree: &Tree, [a, b, c, outer]: [usize; 4]) -> [Log; 3] {
    let (a, b, c, outer) = (tree.legs(a), tree.legs(b), tree.legs(c), tree.legs(outer));
    let weights = &tree.graph.weights[..a.len()];
    let mut totals = [0; 3];
    for (w, &unsliced) in tree.unsliced.iter().enumerate() {
        let joined = (a[w] | c[w]) & unsliced;
        // Most words of a large network are empty at any one step.
        if joined | b[w] != 0 {
            let result = joined & (b[w] | outer[w]);
            totals[0] += Log::from(joined.count_ones()) * weights[w];
            totals[1] += Log::from((result | b[w] & unsliced).count_ones()) * weights[w];
            totals[2] += Log::from(result.count_ones()) * weights[w];
        }
    }
    totals
}
