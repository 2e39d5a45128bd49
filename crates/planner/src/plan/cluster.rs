//! What communication adds to a step that several ranks share.

/// The ranks that a plan is made for. Times are in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cluster {
    pub ranks: f64,
    /// A byte's whole way from one rank's tensor to another's.
    pub byte: f64,
    pub latency: f64,
}

impl Cluster {
    /// The time that all ranks together spend on moving the three tensors of a product, which have so many bytes.
    ///
    /// The best grid leaves the largest in place, and cuts until the other two, or all three, move equally much. These
    /// are the three cases of Demmel et al., "Communication-Optimal Parallel Recursive Rectangular Matrix
    /// Multiplication", 2013.
    pub(super) fn product(&self, mut bytes: [f64; 3]) -> f64 {
        bytes.sort_by(f64::total_cmp);
        let ([least, middle, most], ranks) = (bytes.map(|bytes| bytes.max(1.0)), self.ranks);
        let moved = match ranks {
            _ if ranks <= middle / least => least * (ranks - 1.0),
            _ if ranks <= most * most / (least * middle) => 2.0 * (least * middle * ranks).sqrt() - least - middle,
            _ => 3.0 * (least * middle * most * ranks).cbrt() - least - middle - most,
        };
        moved.max(0.0) * self.byte + ranks * self.latency
    }
}
