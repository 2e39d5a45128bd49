//! Which ranks hold which entries.

use std::ops::Range;

use goalc_base::{Error, Result};
use goalc_tensor::storage::forms::dense::volume;

/// A range of each mode.
pub type Window = Vec<Range<u64>>;

/// How an axis of the grid shares out the indices of a mode.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Part `p` has the indices `edges[p]..edges[p + 1]`.
    Edges(Vec<u64>),
    /// Edges that are yet to be placed, at equal distances.
    Even,
    /// Edges that are yet to be placed, with equal numbers of entries between them.
    Balanced,
    Cyclic,
    Hashed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Spread {
    Cut(usize, Rule),
    /// Every part holds the same.
    Copies,
    /// Only the first part holds anything.
    First,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Axis {
    pub parts: usize,
    pub spread: Spread,
}

/// A grid of ranks, each axis of which cuts one mode of a tensor or repeats it. Each call adds an axis.
///
/// Ranks are numbered along the last axis first. Those beyond the grid hold nothing.
///
/// ```
/// use goalc::tensor::Layout;
///
/// let two_copies_of_2d_blocks = Layout::new().replicated(2).blocks(0, 3).blocks(1, 3);
/// assert_eq!(two_copies_of_2d_blocks.ranks(), 18);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(super) axes: Vec<Axis>,
}

impl Layout {
    /// A grid without axes, in which rank 0 holds everything.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with(mut self, parts: usize, spread: Spread) -> Self {
        self.axes.push(Axis { parts, spread });
        self
    }

    /// Cuts a mode into ranges of equal length.
    pub fn blocks(self, mode: usize, parts: usize) -> Self {
        self.with(parts, Spread::Cut(mode, Rule::Even))
    }

    /// Cuts a mode into ranges with about equal numbers of entries.
    pub fn balanced(self, mode: usize, parts: usize) -> Self {
        self.with(parts, Spread::Cut(mode, Rule::Balanced))
    }

    /// Cuts a mode at these indices, which rise from 0 to its extent.
    pub fn edges(self, mode: usize, edges: Vec<u64>) -> Self {
        self.with(edges.len().saturating_sub(1), Spread::Cut(mode, Rule::Edges(edges)))
    }

    /// Deals the indices of a mode out in turn.
    pub fn cyclic(self, mode: usize, parts: usize) -> Self {
        self.with(parts, Spread::Cut(mode, Rule::Cyclic))
    }

    /// Scatters the indices of a mode by a hash.
    pub fn hashed(self, mode: usize, parts: usize) -> Self {
        self.with(parts, Spread::Cut(mode, Rule::Hashed))
    }

    /// Keeps several copies.
    pub fn replicated(self, copies: usize) -> Self {
        self.with(copies, Spread::Copies)
    }

    /// The ranks in the grid.
    pub fn ranks(&self) -> usize {
        self.axes.iter().fold(1, |ranks, axis| ranks.saturating_mul(axis.parts))
    }

    pub(super) fn ensure_fits(&self, shape: &[u64], ranks: usize) -> Result<()> {
        if !(1..=ranks).contains(&self.ranks()) {
            return Err(Error::usage(format!("the layout has {} ranks, and must have 1 to {ranks}", self.ranks())));
        }
        let mut seen = Vec::new();
        for (mode, rule) in self.cuts() {
            let Some(&extent) = shape.get(mode).filter(|_| !seen.contains(&mode)) else {
                return Err(Error::usage(format!(
                    "the layout cuts mode {mode} twice, or the shape {shape:?} lacks it"
                )));
            };
            if matches!(rule, Rule::Edges(edges) if !edges.is_sorted() || edges[0] != 0 || !edges.ends_with(&[extent]))
            {
                return Err(Error::usage(format!("the edges of mode {mode} must rise from 0 to {extent}")));
            }
            seen.push(mode);
        }
        Ok(())
    }

    pub(super) fn cuts(&self) -> impl Iterator<Item = (usize, &Rule)> {
        self.axes.iter().filter_map(|axis| match &axis.spread {
            Spread::Cut(mode, rule) => Some((*mode, rule)),
            _ => None,
        })
    }

    /// Each axis, and the ranks from one of its parts to the next.
    pub(super) fn strided(&self) -> impl Iterator<Item = (&Axis, usize)> {
        self.axes.iter().scan(self.ranks(), |stride, axis| {
            *stride /= axis.parts;
            Some((axis, *stride))
        })
    }

    /// Each axis, and the part of it that a rank is in.
    fn parts_of(&self, rank: usize) -> impl Iterator<Item = (&Spread, usize)> {
        self.strided().map(move |(axis, stride)| (&axis.spread, rank / stride % axis.parts))
    }

    /// The window that contains a rank's entries, if it may have any.
    pub(super) fn window(&self, rank: usize, shape: &[u64]) -> Option<Window> {
        let mut window = whole(shape);
        for (spread, part) in self.parts_of(rank) {
            match spread {
                Spread::Cut(mode, Rule::Edges(edges)) => window[*mode] = edges[part]..edges[part + 1],
                Spread::First if part > 0 => return None,
                _ => {}
            }
        }
        (rank < self.ranks()).then_some(window)
    }

    /// How far a rank is from the one that holds the first copy of its entries.
    pub(super) fn copy_offset(&self, rank: usize) -> usize {
        let copies = self.strided().filter(|(axis, _)| axis.spread == Spread::Copies);
        copies.map(|(axis, stride)| rank / stride % axis.parts * stride).sum()
    }

    /// The offsets of all copies, in increasing order.
    pub(super) fn copy_offsets(&self) -> Vec<usize> {
        self.strided().filter(|(axis, _)| axis.spread == Spread::Copies).fold(vec![0], |offsets, (axis, stride)| {
            offsets.iter().flat_map(|offset| (0..axis.parts).map(move |part| offset + part * stride)).collect()
        })
    }

    pub(super) fn copies(&self) -> usize {
        self.axes.iter().filter(|axis| axis.spread == Spread::Copies).map(|axis| axis.parts).product()
    }

    /// Whether each rank has one range of each mode.
    pub(super) fn cuts_windows(&self) -> bool {
        self.cuts().all(|(_, rule)| matches!(rule, Rule::Edges(_)))
    }

    /// The elements of the largest window.
    pub(super) fn largest_window(&self, shape: &[u64]) -> f64 {
        let mut extents = shape.to_vec();
        for (mode, rule) in self.cuts() {
            if let Rule::Edges(edges) = rule {
                extents[mode] = edges.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
            }
        }
        volume(&extents)
    }

    /// The ranks with the first copies of the windows that meet one, in time that follows their number.
    pub(super) fn meeting(&self, window: &[Range<u64>]) -> Vec<usize> {
        let mut ranks = Vec::from_iter(window.iter().all(|range| !range.is_empty()).then_some(0));
        for (axis, stride) in self.strided() {
            if let Spread::Cut(mode, Rule::Edges(edges)) = &axis.spread {
                let parts =
                    part_between(edges, window[*mode].start)..=part_between(edges, window[*mode].end.max(1) - 1);
                let parts = parts.filter(|&part| edges[part] < edges[part + 1]);
                ranks = ranks.iter().flat_map(|rank| parts.clone().map(move |part| rank + part * stride)).collect();
            }
        }
        ranks
    }

    /// Whether each of so many ranks holds the whole tensor.
    pub(super) fn is_everywhere(&self, ranks: usize) -> bool {
        self.ranks() == ranks && self.axes.iter().all(|axis| axis.parts == 1 || axis.spread == Spread::Copies)
    }

    /// The layout after a change of modes or indices, if each cut still has a description.
    pub(super) fn mapped(&self, map: impl Fn(usize, &Rule) -> Option<(usize, Rule)>) -> Option<Self> {
        let axis = |axis: &Axis| match &axis.spread {
            Spread::Cut(mode, rule) => {
                map(*mode, rule).map(|(mode, rule)| Axis { parts: axis.parts, spread: Spread::Cut(mode, rule) })
            }
            _ => Some(axis.clone()),
        };
        Some(Self { axes: self.axes.iter().map(axis).collect::<Option<_>>()? })
    }

    /// The layout of a window, whose indices count from its start.
    pub(super) fn within(&self, window: &[Range<u64>]) -> Option<Self> {
        self.mapped(|mode, rule| match (rule, &window[mode]) {
            (Rule::Edges(edges), Range { start, end }) => {
                Some((mode, Rule::Edges(edges.iter().map(|edge| edge.clamp(start, end) - start).collect())))
            }
            (_, range) => (range.start == 0).then(|| (mode, rule.clone())),
        })
    }
}

impl Rule {
    /// The part that an index is in.
    #[inline(always)]
    pub fn part(&self, index: u64, parts: usize) -> usize {
        match self {
            Self::Edges(edges) => part_between(edges, index),
            Self::Cyclic => (index % parts as u64) as usize,
            Self::Hashed => (((index.wrapping_mul(GOLDEN) >> 32) * parts as u64) >> 32) as usize,
            Self::Even | Self::Balanced => unreachable!("edges are placed before entries move"),
        }
    }
}

/// An odd multiplier that spreads consecutive numbers evenly over the high bits.
pub const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
pub fn part_between(edges: &[u64], index: u64) -> usize {
    edges[1..edges.len() - 1].partition_point(|&edge| edge <= index)
}

pub fn even_edges(range: Range<u64>, parts: usize) -> Vec<u64> {
    let length = u128::from(range.end - range.start);
    (0..=parts as u128).map(|part| range.start + (length * part / parts as u128) as u64).collect()
}

/// Edges from 0 with each of their ranges divided further. `cut` gives a range's own edges, both ends included.
pub fn refined(edges: &[u64], cut: impl Fn(Range<u64>) -> Vec<u64>) -> Vec<u64> {
    [0].into_iter().chain(edges.windows(2).flat_map(|pair| cut(pair[0]..pair[1]).split_off(1))).collect()
}

pub fn extents(window: &[Range<u64>]) -> Vec<u64> {
    window.iter().map(|range| range.end - range.start).collect()
}

pub fn origin(window: &[Range<u64>]) -> Vec<u64> {
    window.iter().map(|range| range.start).collect()
}

/// What two windows have in common, unless that is nothing.
pub fn overlap(a: &[Range<u64>], b: &[Range<u64>]) -> Option<Window> {
    let common = a.iter().zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
    common.map(|range| (!range.is_empty()).then_some(range)).collect()
}

pub fn whole(shape: &[u64]) -> Window {
    shape.iter().map(|&extent| 0..extent).collect()
}
