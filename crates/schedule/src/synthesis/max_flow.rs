//! Minimum cuts, by Dinic's algorithm for maximum flows (Dinic, 1970). The bounds are made of them.

/// The fraction of a flow that may be lost to rounding.
const TOLERANCE: f64 = 1e-11;

#[derive(Clone, Copy)]
struct Arc {
    to: u32,
    capacity: f64,
    residual: f64,
}

/// A directed graph with capacities. Arcs come in pairs, each followed by its reverse.
pub(super) struct FlowNetwork {
    arcs: Vec<Arc>,
    outgoing: Vec<Vec<u32>>,
}

const UNREACHED: u32 = u32::MAX;

impl FlowNetwork {
    pub fn new(vertices: usize) -> Self {
        Self { arcs: Vec::new(), outgoing: vec![Vec::new(); vertices] }
    }

    /// Returns the arc's number.
    pub fn add_arc(&mut self, from: u32, to: u32, capacity: f64) -> usize {
        for (from, to, capacity) in [(from, to, capacity), (to, from, 0.0)] {
            self.outgoing[from as usize].push(self.arcs.len() as u32);
            self.arcs.push(Arc { to, capacity, residual: capacity });
        }
        self.arcs.len() - 2
    }

    pub fn set_capacity(&mut self, arc: usize, capacity: f64) {
        self.arcs[arc].capacity = capacity;
    }

    /// If less than `demand` can flow from `source` to `sink`, says of each vertex whether it is on the source's side of
    /// a minimum cut.
    pub fn cut_below(&mut self, source: u32, sink: u32, demand: f64) -> Option<Vec<bool>> {
        self.arcs.iter_mut().for_each(|arc| arc.residual = arc.capacity);
        let negligible = TOLERANCE * demand;
        let mut missing = demand;
        while missing > negligible {
            // All the residuals that are ignored must add up to less than what may be lost.
            let least = negligible / self.arcs.len() as f64;
            let levels = self.levels(source, least);
            if levels[sink as usize] == UNREACHED {
                return Some(levels.iter().map(|&level| level != UNREACHED).collect());
            }
            missing -= self.push_blocking_flow(source, sink, &levels, missing, least);
        }
        None
    }

    /// Distances from the source over the arcs with a residual above `least`.
    fn levels(&self, source: u32, least: f64) -> Vec<u32> {
        let mut levels = vec![UNREACHED; self.outgoing.len()];
        levels[source as usize] = 0;
        let mut queue = std::collections::VecDeque::from([source]);
        while let Some(vertex) = queue.pop_front() {
            for arc in self.outgoing[vertex as usize].iter().map(|&id| &self.arcs[id as usize]) {
                if arc.residual > least && levels[arc.to as usize] == UNREACHED {
                    levels[arc.to as usize] = levels[vertex as usize] + 1;
                    queue.push_back(arc.to);
                }
            }
        }
        levels
    }

    /// Fills shortest paths until none is left or `wanted` has flowed, and returns how much did.
    fn push_blocking_flow(&mut self, source: u32, sink: u32, levels: &[u32], wanted: f64, least: f64) -> f64 {
        let mut tried = vec![0; self.outgoing.len()];
        let mut path: Vec<usize> = Vec::new();
        let mut pushed = 0.0;
        while wanted - pushed > least {
            let vertex = path.last().map_or(source, |&id| self.arcs[id].to) as usize;
            if vertex == sink as usize {
                let amount = path.iter().map(|&id| self.arcs[id].residual).fold(wanted - pushed, f64::min);
                for id in path.drain(..) {
                    self.arcs[id].residual -= amount;
                    self.arcs[id ^ 1].residual += amount;
                }
                pushed += amount;
            } else if let Some(&id) = self.outgoing[vertex].get(tried[vertex]) {
                let arc = self.arcs[id as usize];
                if arc.residual > least && levels[arc.to as usize] == levels[vertex] + 1 {
                    path.push(id as usize);
                } else {
                    tried[vertex] += 1;
                }
            } else if let Some(dead_end) = path.pop() {
                tried[self.arcs[dead_end ^ 1].to as usize] += 1;
            } else {
                break;
            }
        }
        pushed
    }
}
