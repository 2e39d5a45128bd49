//! Where a topology's vertices go in a picture: in layers if it is a tree or a fat tree, and otherwise by stress
//! majorisation (Gansner, Koren and North, "Graph Drawing by Stress Majorization", 2004).

use std::f64::consts::TAU;

use crate::model::topology::Topology;

/// Sweeps over all vertices. Small graphs have settled well before.
const SWEEPS: usize = 120;
/// Heights as fractions of the picture's width: between layers, and of a picture without layers.
const LAYER_HEIGHT: f64 = 0.11;
const FREE_HEIGHT: f64 = 0.6;

/// Each vertex's place in the unit square, and the ratio of the picture's height to its width.
pub(super) fn lay_out(topology: &Topology) -> (Vec<[f64; 2]>, f64) {
    let mut neighbours = vec![Vec::new(); topology.vertices().len()];
    for edge in topology.edges() {
        neighbours[edge.from as usize].push(edge.to as usize);
        neighbours[edge.to as usize].push(edge.from as usize);
    }
    let layers = steps_from(&neighbours, 0..topology.num_ranks());
    let has_layers = topology.edges().iter().all(|edge| layers[edge.from as usize] != layers[edge.to as usize]);
    if has_layers && (0..topology.num_ranks() as u32).all(|rank| topology.outgoing(rank).count() == 1) {
        let top = layers.iter().copied().max().unwrap_or(0);
        (normalise(in_layers(topology, &layers, top)), (LAYER_HEIGHT * f64::from(top)).min(FREE_HEIGHT))
    } else {
        (normalise(by_stress(&neighbours)), FREE_HEIGHT)
    }
}

/// The fewest links from any of some vertices to each vertex.
fn steps_from(neighbours: &[Vec<usize>], sources: std::ops::Range<usize>) -> Vec<u32> {
    let mut steps = vec![u32::MAX; neighbours.len()];
    steps[sources.clone()].fill(0);
    let mut queue = std::collections::VecDeque::from_iter(sources);
    while let Some(vertex) = queue.pop_front() {
        for &next in &neighbours[vertex] {
            if steps[next] == u32::MAX {
                steps[next] = steps[vertex] + 1;
                queue.push_back(next);
            }
        }
    }
    steps
}

/// The ranks stand in a row, near ones together. Each layer above is spread evenly, in the order of what lies below.
fn in_layers(topology: &Topology, layers: &[u32], top: u32) -> Vec<[f64; 2]> {
    let mut places = vec![[0.0; 2]; layers.len()];
    for layer in 0..=top {
        let mut row: Vec<u32> = match layer {
            0 => topology.tour(),
            _ => (0..layers.len() as u32).filter(|&vertex| layers[vertex as usize] == layer).collect(),
        };
        let centre = |vertex: u32| {
            let ends = topology.outgoing(vertex).map(|(_, edge)| edge.to as usize);
            let below: Vec<f64> = ends.filter(|&end| layers[end] < layer).map(|end| places[end][0]).collect();
            below.iter().sum::<f64>() / below.len().max(1) as f64
        };
        row.sort_by_cached_key(|&vertex| centre(vertex).to_bits());
        for (position, &vertex) in row.iter().enumerate() {
            places[vertex as usize] = [(position as f64 + 0.5) / row.len() as f64, f64::from(top - layer)];
        }
    }
    places
}

/// Starts on a circle, and moves each vertex to where its distances to the others best match those in the graph.
fn by_stress(neighbours: &[Vec<usize>]) -> Vec<[f64; 2]> {
    let count = neighbours.len();
    let steps: Vec<_> = (0..count).map(|vertex| steps_from(neighbours, vertex..vertex + 1)).collect();
    let on_circle = |vertex: usize| <[f64; 2]>::from((TAU * vertex as f64 / count as f64).sin_cos());
    let mut places: Vec<_> = (0..count).map(on_circle).collect();
    for _ in 0..SWEEPS {
        for vertex in 0..count {
            let ([x, y], mut sum, mut weights) = (places[vertex], [0.0; 2], 0.0);
            for (&[other_x, other_y], &steps) in places.iter().zip(&steps[vertex]).filter(|(_, steps)| **steps > 0) {
                let (dx, dy, wanted) = (x - other_x, y - other_y, f64::from(steps));
                let (stretch, weight) = (wanted / (dx * dx + dy * dy).sqrt().max(1e-9), 1.0 / (wanted * wanted));
                sum = [sum[0] + weight * (other_x + stretch * dx), sum[1] + weight * (other_y + stretch * dy)];
                weights += weight;
            }
            places[vertex] = sum.map(|sum| sum / weights);
        }
    }
    places
}

fn normalise(mut places: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    for axis in 0..2 {
        let least = places.iter().map(|place| place[axis]).fold(f64::INFINITY, f64::min);
        let extent = places.iter().map(|place| place[axis] - least).fold(0.0, f64::max);
        for place in &mut places {
            place[axis] = if extent > 1e-6 { (place[axis] - least) / extent } else { 0.5 };
        }
    }
    places
}
