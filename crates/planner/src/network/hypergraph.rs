//! The network as the search sees it: a hypergraph whose sets of edges are bit sets, and whose sizes are logarithms.

use super::Network;

/// A base-2 logarithm in fixed point, so that sums are exact and equal sizes compare equal.
pub(super) type Log = i64;
/// The [`Log`] of 2. With 24 fractional bits, rounding is far below any difference that matters.
pub(super) const LOG_ONE: Log = 1 << 24;

pub(super) fn log_of(value: u64) -> Log {
    ((value as f64).log2() * LOG_ONE as f64).round() as Log
}

pub(super) fn to_float(log: Log) -> f64 {
    log as f64 / LOG_ONE as f64
}

/// log2(2^a + 2^b).
pub(super) fn log_sum(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp2().ln_1p() * std::f64::consts::LOG2_E
}

/// Tensors as vertices and labels as edges. Labels of extent 1 cost nothing and are left out.
///
/// Edges are numbered so that all 64 in a word have one extent: a set's size is then a weighted population count.
pub(super) struct Hypergraph {
    /// The edges of each tensor, ascending.
    pub tensors: Vec<Vec<usize>>,
    /// Whether each edge is a label of the output, which is never summed.
    pub open: Vec<bool>,
    /// The logarithm of the extent of the edges in each word.
    pub weights: Vec<Log>,
    /// The network's label for each edge; none for the unused bits of a word.
    pub labels: Vec<Option<usize>>,
}

impl Hypergraph {
    /// `tensors` are the network's inputs, or what simplification has made of them.
    pub fn new(network: &Network, tensors: &[Vec<usize>]) -> Self {
        let mut used: Vec<usize> = tensors.concat();
        used.retain(|&label| network.extents[label] > 1);
        used.sort_unstable_by_key(|&label| (network.extents[label], label));
        used.dedup();
        let (mut weights, mut labels) = (Vec::new(), Vec::new());
        let mut edge_of = vec![None; network.extents.len()];
        for word in used.chunk_by(|&a, &b| network.extents[a] == network.extents[b]).flat_map(|same| same.chunks(64)) {
            for &label in word {
                edge_of[label] = Some(labels.len());
                labels.push(Some(label));
            }
            weights.push(log_of(network.extents[word[0]]));
            labels.resize(64 * weights.len(), None);
        }
        let mut open = vec![false; labels.len()];
        network.output.iter().filter_map(|&label| edge_of[label]).for_each(|edge| open[edge] = true);
        let edges = |tensor: &Vec<usize>| {
            let mut edges: Vec<usize> = tensor.iter().filter_map(|&label| edge_of[label]).collect();
            edges.sort_unstable();
            edges
        };
        Self { tensors: tensors.iter().map(edges).collect(), open, weights, labels }
    }

    /// The 64-bit words in a set of edges.
    pub fn words(&self) -> usize {
        self.weights.len()
    }

    /// The logarithm of an edge's extent.
    pub fn weight(&self, edge: usize) -> Log {
        self.weights[edge / 64]
    }

    pub fn labels_of(&self, edges: impl IntoIterator<Item = usize>) -> Vec<usize> {
        edges.into_iter().filter_map(|edge| self.labels[edge]).collect()
    }
}

/// The positions of the set bits.
pub(super) fn members(words: impl IntoIterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.into_iter().enumerate().flat_map(|(index, word)| {
        let rest = |&bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
        let suffixes = std::iter::successors(Some(word).filter(|&word| word != 0), rest);
        suffixes.map(move |bits| 64 * index + bits.trailing_zeros() as usize)
    })
}
