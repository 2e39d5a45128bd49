//! Prices that steer trees away from busy links.
//!
//! The longest busy time of any link is approximated by a smooth potential: the sum over the links of their rate times a
//! high power of their busy time. A link's price is what one more piece would add to it. This is the potential method
//! for packing problems (Plotkin, Shmoys and Tardos, 1995). It uses a power and not an exponential, because ranks that
//! synthesise on their own must agree to the bit, and `exp` differs between processors.

use super::pairs::{PairId, Pairs};

/// Busy times count as at most this many times the scale, so that their powers stay finite.
const MAX_RATIO: f64 = 1e3;
/// The fraction of a piece that is added to a link's history for each round in which it is the busiest.
const HISTORY_STEP: f64 = 0.2;

pub(super) struct Prices<'a> {
    pairs: &'a Pairs,
    /// For each edge of the topology, the nanoseconds that it is busy if a piece has one byte, and its price.
    times: Vec<f64>,
    prices: Vec<f64>,
    /// For each edge, nanoseconds that count towards its price although it is not busy for them.
    history: Vec<f64>,
    /// How many pieces each pair carries.
    pair_loads: Vec<u32>,
    /// The busy time at which a link's price is about 1.
    scale: f64,
    /// The power is 2 to this.
    squarings: u32,
}

impl<'a> Prices<'a> {
    /// For an idle network.
    pub fn new(pairs: &'a Pairs, scale: f64, squarings: u32) -> Self {
        let edges = pairs.topology.edges().len();
        let pair_loads = vec![0; pairs.all.len()];
        let [times, prices, history] = [(); 3].map(|()| vec![0.0; edges]);
        let mut prices = Self { pairs, times, prices, history, pair_loads, scale, squarings };
        prices.rescale(scale, squarings);
        prices
    }

    /// Makes the busiest links look busier from the next [`Prices::rescale`] on. Where a tree can only choose which link to
    /// overload, it then chooses another, from which some other tree may be able to move.
    pub fn penalise_busiest(&mut self) {
        let nearly_longest = (1.0 - 1e-9) * self.longest_time();
        for ((history, &time), edge) in self.history.iter_mut().zip(&self.times).zip(self.pairs.topology.edges()) {
            if time >= nearly_longest {
                *history += HISTORY_STEP / edge.rate;
            }
        }
    }

    pub fn rescale(&mut self, scale: f64, squarings: u32) {
        (self.scale, self.squarings) = (scale, squarings);
        (0..self.times.len()).for_each(|edge| self.reprice(edge));
    }

    fn reprice(&mut self, edge: usize) {
        let before = ((self.times[edge] + self.history[edge]) / self.scale).clamp(0.0, MAX_RATIO);
        let step = (1.0 / (self.pairs.topology.edges()[edge].rate * self.scale)).min(MAX_RATIO);
        let power = |ratio: f64| (0..self.squarings).fold(ratio, |power, _| power * power);
        self.prices[edge] = (power(before + step) - power(before)) / (step * f64::from(1 << self.squarings));
    }

    /// The price of sending one more piece between a pair.
    pub fn of(&self, pair: PairId) -> f64 {
        self.pairs.get(pair).route.shares.iter().map(|&(edge, share)| share * self.prices[edge as usize]).sum()
    }

    pub fn load_of(&self, pair: PairId) -> u32 {
        self.pair_loads[pair as usize]
    }

    /// The longest busy time on a pair's route, if it carried one more piece.
    pub fn time_with(&self, pair: PairId) -> f64 {
        let edges = self.pairs.topology.edges();
        let time = |&(edge, share): &(u32, f64)| self.times[edge as usize] + share / edges[edge as usize].rate;
        self.pairs.get(pair).route.shares.iter().map(time).fold(0.0, f64::max)
    }

    pub fn longest_time(&self) -> f64 {
        self.times.iter().copied().fold(0.0, f64::max)
    }

    pub fn add(&mut self, pair: PairId) {
        self.pair_loads[pair as usize] += 1;
        self.change(pair, 1.0);
    }

    pub fn remove(&mut self, pair: PairId) {
        self.pair_loads[pair as usize] -= 1;
        self.change(pair, -1.0);
    }

    fn change(&mut self, pair: PairId, pieces: f64) {
        for &(edge, share) in &self.pairs.get(pair).route.shares {
            self.times[edge as usize] += pieces * share / self.pairs.topology.edges()[edge as usize].rate;
            self.reprice(edge as usize);
        }
    }
}
