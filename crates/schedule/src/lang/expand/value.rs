//! What expressions evaluate to.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::ir::{BufferId, ElementType, ReduceOp, Region, View};
use crate::lang::syntax::ast::Expr;

#[derive(Debug, Clone, Hash)]
pub enum Value {
    Integer(i64),
    /// The bits of a finite `f64`.
    Real(u64),
    List(List),
    Type(ElementType),
    Op(ReduceOp),
    /// A contiguous region with one axis.
    Region(Region),
    /// Any other region.
    View(Rc<View>),
    /// A buffer whose length depends on the rank, so that it is a region only inside one.
    Uneven(Rc<Uneven>),
    /// An integer that depends on a rank which is unknown.
    Relative(Relative),
}

/// `scale * q + shift`, where q is a rank that is `rank` in rank 0's frame. The scale is positive.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Relative {
    pub rank: u32,
    pub scale: i64,
    pub shift: i64,
}

impl Relative {
    pub fn of_rank(rank: u32) -> Self {
        Self { rank, scale: 1, shift: 0 }
    }

    pub fn is_rank(self) -> bool {
        (self.scale, self.shift) == (1, 0)
    }

    /// Rank 0's value of `self..end`, if on every rank that lies within block q, of `scale` positions.
    pub fn within_block(self, end: Self) -> Option<Range<u64>> {
        let is_within =
            (self.rank, self.scale) == (end.rank, end.scale) && [0, self.shift, end.shift, self.scale].is_sorted();
        let block = u64::from(self.rank) * self.scale as u64;
        is_within.then(|| block + self.shift as u64..block + end.shift as u64)
    }
}

#[derive(Debug)]
pub struct Uneven {
    pub buffer: BufferId,
    pub extents: Arc<[Expr]>,
    /// How many variables there were when it was declared.
    pub visible: usize,
}

impl Hash for Uneven {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.buffer.hash(state);
    }
}

impl From<View> for Value {
    fn from(view: View) -> Self {
        view.as_contiguous().map_or_else(|| Self::View(Rc::new(view)), Self::Region)
    }
}

impl Value {
    pub fn describe(&self) -> String {
        match self {
            Self::Integer(_) => "an integer".to_owned(),
            Self::Relative(_) => "an integer that depends on the rank".to_owned(),
            Self::Real(_) => "a floating-point number".to_owned(),
            Self::List(_) => "a list".to_owned(),
            Self::Type(_) => "an element type".to_owned(),
            Self::Op(op) => format!("the reduction `{op}`"),
            Self::Region(_) | Self::View(_) | Self::Uneven(_) => "a region".to_owned(),
        }
    }
}

/// Integers, held as running sums so that slicing and summing take constant time.
#[derive(Debug, Clone)]
pub struct List {
    items: Rc<Items>,
    start: usize,
    end: usize,
}

#[derive(Debug)]
struct Items {
    sums: Box<[i128]>,
    /// The least and the greatest of all. Each rank's call of a schedule may ask for them.
    extremes: Option<(i64, i64)>,
}

fn widen(extremes: Option<(i64, i64)>, item: i64) -> Option<(i64, i64)> {
    Some(extremes.map_or((item, item), |(least, greatest)| (least.min(item), greatest.max(item))))
}

impl List {
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn get(&self, index: usize) -> i64 {
        (self.items.sums[self.start + index + 1] - self.items.sums[self.start + index]) as i64
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn sum(&self) -> Option<i64> {
        (self.items.sums[self.end] - self.items.sums[self.start]).try_into().ok()
    }

    pub fn extremes(&self) -> Option<(i64, i64)> {
        if self.len() + 1 == self.items.sums.len() { self.items.extremes } else { self.iter().fold(None, widen) }
    }

    pub fn slice(&self, within: Range<usize>) -> Self {
        Self { items: self.items.clone(), start: self.start + within.start, end: self.start + within.end }
    }
}

impl FromIterator<i64> for List {
    fn from_iter<I: IntoIterator<Item = i64>>(items: I) -> Self {
        let (mut sum, mut extremes) = (0, None);
        let running = items.into_iter().map(|item| {
            sum += i128::from(item);
            extremes = widen(extremes, item);
            sum
        });
        let sums: Box<[i128]> = std::iter::once(0).chain(running).collect();
        Self { start: 0, end: sums.len() - 1, items: Rc::new(Items { sums, extremes }) }
    }
}

impl Hash for List {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().for_each(|item| item.hash(state));
    }
}

/// What `for`, `rank ... in` and `on` run over.
#[derive(Debug, Clone, Hash)]
pub enum Sequence {
    Range(Range<i64>),
    List(List),
}

impl Sequence {
    pub fn len(&self) -> u64 {
        match self {
            Self::Range(range) if range.is_empty() => 0,
            Self::Range(range) => range.end.abs_diff(range.start),
            Self::List(list) => list.len() as u64,
        }
    }

    pub fn get(&self, index: u64) -> i64 {
        match self {
            Self::Range(range) => range.start.wrapping_add_unsigned(index),
            Self::List(list) => list.get(index as usize),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn position(&self, item: i64) -> Option<u64> {
        match self {
            Self::Range(range) => range.contains(&item).then(|| item.abs_diff(range.start)),
            Self::List(list) => list.iter().position(|other| other == item).map(|position| position as u64),
        }
    }
}
