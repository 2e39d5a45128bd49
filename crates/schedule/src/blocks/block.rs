//! A block of pairs, in a normal form.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Fallible, MAX_BLOCKS, TooIrregular};

/// An axis of a block: `count` copies of the other axes, each so much further on in keys and in values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Repeat {
    pub count: i64,
    pub key: i64,
    pub value: i64,
}

/// A run of consecutive keys with consecutive values, repeated along any number of axes. It is never empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Block {
    /// The lowest key.
    pub key: i64,
    /// Its value.
    pub value: i64,
    run: i64,
    /// By falling steps of the key, none of which is negative. A contiguous block has none, and allocates nothing.
    repeats: Box<[Repeat]>,
}

impl Block {
    /// Pairs `keys` with as many values from `value` on.
    #[inline]
    pub fn run(keys: Range<i64>, value: i64) -> Self {
        debug_assert!(!keys.is_empty());
        Self { key: keys.start, value, run: keys.end - keys.start, repeats: Box::default() }
    }

    /// Repeats one pair along the given axes, whose order does not matter.
    pub fn new(mut key: i64, mut value: i64, axes: impl IntoIterator<Item = Repeat>) -> Self {
        let mut axes: SmallVec<[Repeat; 6]> = axes.into_iter().filter(|axis| axis.count > 1).collect();
        for axis in axes.iter_mut().filter(|axis| (axis.key, axis.value) < (0, 0)) {
            key += (axis.count - 1) * axis.key;
            value += (axis.count - 1) * axis.value;
            (axis.key, axis.value) = (-axis.key, -axis.value);
        }
        axes.sort_unstable_by_key(|axis| Reverse((axis.key, axis.value)));
        axes.dedup_by(|inner, outer| {
            let continues = (outer.key, outer.value) == (inner.count * inner.key, inner.count * inner.value);
            if continues {
                *outer = Repeat { count: outer.count * inner.count, ..*inner };
            }
            continues
        });
        let unit = axes.iter().position(|axis| (axis.key, axis.value) == (1, 1));
        let run = unit.map_or(1, |position| axes.remove(position).count);
        Self { key, value, run, repeats: axes.as_slice().into() }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        self.repeats.is_empty()
    }

    /// All axes, the run last.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = Repeat> + Clone {
        let run = (self.run > 1).then_some(Repeat { count: self.run, key: 1, value: 1 });
        self.repeats.iter().copied().chain(run)
    }

    /// How many pairs it has.
    #[inline]
    pub fn len(&self) -> u64 {
        self.repeats.iter().fold(self.run, |len, axis| len * axis.count) as u64
    }

    /// The least range that holds all its keys.
    #[inline]
    pub fn hull(&self) -> Range<i64> {
        self.key..self.repeats.iter().fold(self.key + self.run, |end, axis| end + (axis.count - 1) * axis.key)
    }

    /// A range that holds all its keys modulo `modulus`. It starts below the modulus, and may wrap round.
    pub(super) fn residues(&self, modulus: i64) -> Range<i64> {
        let start = self.key.rem_euclid(modulus);
        start..self.repeats.iter().fold(start + self.run, |end, axis| end + (axis.count - 1) * (axis.key % modulus))
    }

    /// The steps between its runs.
    pub(super) fn strides(&self) -> impl Iterator<Item = i64> {
        self.repeats.iter().map(|axis| axis.key).filter(|&stride| stride > 1)
    }

    /// A quick test that tells most disjoint blocks apart. It never denies that two blocks share a key.
    pub(super) fn may_meet(&self, other: &Self) -> bool {
        let meet_modulo = |modulus: i64| {
            let (a, b) = (self.residues(modulus), other.residues(modulus));
            let (first, second) = if a.start <= b.start { (a, b) } else { (b, a) };
            second.start < first.end || first.start + modulus < second.end
        };
        self.key < other.hull().end
            && other.key < self.hull().end
            && self.strides().chain(other.strides()).all(meet_modulo)
    }

    /// How far each value is above its key, if that is the same for all.
    #[inline]
    pub fn shift(&self) -> Option<i64> {
        self.repeats.iter().all(|axis| axis.key == axis.value).then_some(self.value - self.key)
    }

    /// A pair whose value is not `shift` above its key, if there is one.
    pub fn pair_off(&self, shift: i64) -> Option<(i64, i64)> {
        if self.value - self.key != shift {
            return Some((self.key, self.value));
        }
        let axis = self.repeats.iter().rev().find(|axis| axis.key != axis.value)?;
        Some((self.key + axis.key, self.value + axis.value))
    }

    #[inline]
    pub fn moved(self, keys_by: i64, values_by: i64) -> Self {
        Self { key: self.key + keys_by, value: self.value + values_by, ..self }
    }

    /// The same pairs, with keys and values exchanged.
    #[inline]
    pub fn inverse(&self) -> Self {
        if self.is_run() {
            return Self::run(self.value..self.value + self.run, self.key);
        }
        Self::new(self.value, self.key, self.axes().map(|axis| Repeat { key: axis.value, value: axis.key, ..axis }))
    }

    /// Its keys as a set, which pairs each with itself.
    #[inline]
    pub fn keys(&self) -> Self {
        if self.is_run() {
            return Self::run(self.hull(), self.key);
        }
        let axes = self.axes().filter(|axis| axis.key != 0);
        Self::new(self.key, self.key, axes.map(|axis| Repeat { value: axis.key, ..axis }))
    }

    /// Whether each axis steps over all the keys of the later ones. A key then tells its indices, as digits.
    pub(super) fn is_nested(&self) -> bool {
        let mut reach = self.run;
        self.repeats.iter().rev().all(|axis| {
            let steps_over = axis.key >= reach;
            reach += (axis.count - 1) * axis.key;
            steps_over
        })
    }

    /// Cuts it into nested blocks, which may share keys. Those of most regions are nested already.
    pub fn into_nested(self) -> Fallible<SmallVec<[Self; 1]>> {
        let mut nested = SmallVec::new();
        let mut pending: SmallVec<[Self; 1]> = smallvec::smallvec![self];
        while let Some(block) = pending.pop() {
            if block.is_nested() {
                nested.push(block);
                continue;
            }
            let mut axes: SmallVec<[Repeat; 6]> = block.axes().collect();
            let shortest = (0..axes.len()).min_by_key(|&axis| axes[axis].count).expect("it has axes that interleave");
            let cut = axes.remove(shortest);
            if nested.len() + pending.len() + cut.count as usize > MAX_BLOCKS {
                return Err(TooIrregular);
            }
            let first = Self::new(block.key, block.value, axes);
            pending.extend((0..cut.count).map(|index| first.clone().moved(index * cut.key, index * cut.value)));
        }
        Ok(nested)
    }
}
