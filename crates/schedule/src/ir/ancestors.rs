//! Which operations of a rank are certain to precede another.
//!
//! The passes and the runtime use this to drop implied dependencies and to reuse scratch. The method is a breadth-first
//! search along incoming edges. It is cut short, so that a search for every operation takes linear time in all.

use super::{Order, Rank};

/// A bounded backward search. It may miss ancestors, but all that it finds are real.
pub struct Ancestors {
    /// For each operation: the `search` that last reached it, plus one if it is known to have finished.
    marks: Vec<u64>,
    /// Rises by two with each search, so that the marks never need clearing.
    search: u64,
    found: Vec<u32>,
}

impl Ancestors {
    /// Edges followed in one search. A dependency that is implied at all is nearly always implied by a short path.
    const MAX_EDGES: usize = 256;

    pub fn new(rank: &Rank) -> Self {
        Self { marks: vec![0; rank.len() as usize], search: 0, found: Vec::new() }
    }

    /// Finds the operations that come before the start of any of `from`.
    pub fn search(&mut self, rank: &Rank, from: impl Iterator<Item = u32>) {
        self.search += 2;
        self.found.clear();
        let mut budget = Self::MAX_EDGES;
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
    pub fn irredundant_dependencies(&mut self, rank: &Rank, index: u32) -> Vec<(u32, Order)> {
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
