//! Random topologies.

use fastrand::Rng;

use crate::model::topology::{Link, Topology, Vertex};

/// A connected graph: a random tree or a one-way cycle, and some more links of both kinds.
pub fn random_topology(random: &mut Rng, ranks: usize, switches: usize) -> Topology {
    let mut vertices: Vec<Vertex> = (0..ranks).map(Vertex::Rank).collect();
    vertices.extend((0..switches).map(|number| Vertex::Switch(format!("s{number}"))));
    random.shuffle(&mut vertices);
    let count = vertices.len();
    let is_cycle = random.usize(..4) == 0;
    let mut ends: Vec<(usize, usize, bool)> = match is_cycle {
        true => (0..count).map(|vertex| (vertex, (vertex + 1) % count, true)).collect(),
        false => (1..count).map(|vertex| (vertex, random.usize(..vertex), false)).collect(),
    };
    for _ in 0..random.usize(..2 * count) {
        let from = random.usize(..count);
        ends.push((from, (from + random.usize(1..count)) % count, random.usize(..4) == 0));
    }
    let link = |(from, to, one_way): (usize, usize, bool)| Link {
        one_way,
        latency: f64::from(random.u32(..2000)),
        ..Link::new(vertices[from].clone(), vertices[to].clone(), [1.0, 2.5, 10.0, 10.0][random.usize(..4)])
    };
    Topology::new(ends.into_iter().map(link).collect()).unwrap()
}
