//! How work is spread along one index, and where to cut that into equal shares.

use std::ops::Range;

use crate::distribute::layout::part_between;

/// The work in each of some consecutive ranges, taken to lie evenly within each.
#[derive(Debug, Clone)]
pub struct Profile {
    edges: Vec<u64>,
    /// The share of the work that lies before each edge.
    before: Vec<f64>,
}

impl Profile {
    pub fn even(extent: u64) -> Self {
        Self { edges: vec![0, extent], before: vec![0.0, 1.0] }
    }

    pub fn new(edges: Vec<u64>, work: &[f64]) -> Self {
        let total: f64 = work.iter().sum();
        if total == 0.0 {
            return Self::even(edges[edges.len() - 1]);
        }
        let mut before = vec![0.0];
        work.iter().for_each(|&work| before.push(before[before.len() - 1] + work / total));
        Self { edges, before }
    }

    /// The edges of about `bins` ranges that have equal shares of a sample.
    pub fn bins(mut sample: Vec<u64>, extent: u64, bins: usize) -> Vec<u64> {
        if extent <= bins as u64 {
            return (0..=extent.max(1)).collect();
        }
        sample.sort_unstable();
        let inner = sample.iter().copied().step_by(sample.len().div_ceil(bins).max(1));
        let mut edges: Vec<u64> =
            [0].into_iter().chain(inner).chain(sample.last().map(|last| last + 1)).chain([extent]).collect();
        edges.dedup();
        edges
    }

    fn share_before(&self, index: u64) -> f64 {
        let bin = part_between(&self.edges, index);
        let within = (index - self.edges[bin]) as f64 / (self.edges[bin + 1] - self.edges[bin]).max(1) as f64;
        self.before[bin] + within * (self.before[bin + 1] - self.before[bin])
    }

    pub fn share(&self, range: Range<u64>) -> f64 {
        self.share_before(range.end) - self.share_before(range.start)
    }

    /// The edges of parts of a range that have about equal work.
    pub fn cut(&self, range: Range<u64>, parts: usize) -> Vec<u64> {
        let (start, share) = (self.share_before(range.start), self.share(range.clone()));
        let edge = |part: usize| {
            let wanted = start + share * part as f64 / parts as f64;
            let bin = self.before[1..self.before.len() - 1].partition_point(|&before| before < wanted);
            let within = (wanted - self.before[bin]) / (self.before[bin + 1] - self.before[bin]);
            let length = self.edges[bin + 1] - self.edges[bin];
            (self.edges[bin] + ((within * length as f64).round() as u64).min(length)).clamp(range.start, range.end)
        };
        [range.start].into_iter().chain((1..parts).map(edge)).chain([range.end]).collect()
    }
}
