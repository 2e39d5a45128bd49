//! Intersects two blocks.
//!
//! A key belongs to a nested block if its digits, in the mixed radix of that block's strides, are in range. So the other
//! block is cut until each digit is an affine function of its indices, and then cut where a digit leaves its range.
//! Boxes of one array need a few cuts for each axis. Strides that share no factor need more, up to one for each run.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Block, Fallible, MAX_BLOCKS, Repeat, TooIrregular};

/// What is followed through the cuts: the key, its value in each block, and what is left of it once digits are taken.
type Point = [i64; 4];
const KEY: usize = 0;
const LEFT: usize = 1;
const RIGHT: usize = 2;
const REST: usize = 3;

#[derive(Debug, Clone, Copy)]
struct Axis {
    count: i64,
    step: Point,
}

/// Keys that two blocks share, with their values in the left one and in the right one.
#[derive(Debug, Clone, Copy)]
pub struct Overlap<'a> {
    origin: Point,
    /// The length of an overlap of two runs, which has no axes.
    run: i64,
    axes: &'a [Axis],
}

impl Overlap<'_> {
    /// The overlap of two runs.
    #[inline]
    pub(super) fn of_runs(keys: Range<i64>, left_shift: i64, right_shift: i64) -> Self {
        let origin = [keys.start, keys.start + left_shift, keys.start + right_shift, 0];
        Self { origin, run: keys.end - keys.start, axes: &[] }
    }

    #[inline]
    fn project(self, key: usize, value: usize) -> Block {
        if self.axes.is_empty() {
            return Block::run(self.origin[key]..self.origin[key] + self.run, self.origin[value]);
        }
        let repeat = |axis: &Axis| Repeat { count: axis.count, key: axis.step[key], value: axis.step[value] };
        Block::new(self.origin[key], self.origin[value], self.axes.iter().map(repeat))
    }

    #[inline]
    pub fn len(self) -> u64 {
        self.axes.iter().fold(self.run, |len, axis| len * axis.count) as u64
    }

    /// This part of the left block.
    #[inline]
    pub fn left(self) -> Block {
        self.project(KEY, LEFT)
    }

    /// This part of the right block.
    #[inline]
    pub fn right(self) -> Block {
        self.project(KEY, RIGHT)
    }

    /// Pairs the left values with the right ones.
    #[inline]
    pub fn left_to_right(self) -> Block {
        self.project(LEFT, RIGHT)
    }
}

/// Visits the parts of `left` whose keys `right` has too. `right` must be nested.
pub(super) fn intersect(left: &Block, right: &Block, mut visit: impl FnMut(Overlap)) -> Fallible<()> {
    if left.may_meet(right) {
        Splitter::split(left, right)?.inside.iter().for_each(|part| visit(part.overlap()));
    }
    Ok(())
}

/// The parts of `left` whose keys `right` lacks, or `None` if that is all of it. `right` must be nested.
pub(super) fn subtract(left: &Block, right: &Block) -> Fallible<Option<Vec<Block>>> {
    if !left.may_meet(right) {
        return Ok(None);
    }
    let Splitter { inside, outside } = Splitter::split(left, right)?;
    Ok((!inside.is_empty()).then(|| outside.iter().map(|part| part.overlap().left()).collect()))
}

/// A box of indices, on which all four coordinates are affine.
#[derive(Debug, Clone)]
struct Part {
    origin: Point,
    /// Each has a count above 1.
    axes: SmallVec<[Axis; 4]>,
}

impl Part {
    fn overlap(&self) -> Overlap<'_> {
        Overlap { origin: self.origin, run: 1, axes: &self.axes }
    }

    /// Keeps some of the indices along one axis.
    fn restricted(&self, axis: usize, indices: Range<i64>) -> Self {
        let step = self.axes[axis].step;
        let mut axes = self.axes.clone();
        axes[axis].count = indices.end - indices.start;
        if axes[axis].count == 1 {
            axes.remove(axis);
        }
        Self { origin: std::array::from_fn(|at| self.origin[at] + indices.start * step[at]), axes }
    }

    /// The least and the greatest rest.
    fn bounds(&self) -> (i64, i64) {
        let reaches = self.axes.iter().map(|axis| (axis.count - 1) * axis.step[REST]);
        let origin = self.origin[REST];
        reaches.fold((origin, origin), |(least, most), reach| (least + reach.min(0), most + reach.max(0)))
    }

    /// Sorts its points by whether their rest is below `limit`.
    fn partition(mut self, limit: i64, below: &mut Vec<Self>, others: &mut Vec<Self>) -> Fallible<()> {
        let (least, most) = self.bounds();
        if most < limit {
            below.push(self);
            return Ok(());
        } else if least >= limit {
            others.push(self);
            return Ok(());
        }
        let steepest = (0..self.axes.len()).max_by_key(|&axis| self.axes[axis].step[REST].abs());
        let steepest = steepest.expect("the rest varies along some axis");
        let Axis { count, step } = self.axes[steepest];
        if step[REST] < 0 {
            self.origin = std::array::from_fn(|at| self.origin[at] + (count - 1) * step[at]);
            self.axes[steepest].step = step.map(|coordinate| -coordinate);
        }
        // Slice i has the rests from `least + i * slope` to `most_of_first + i * slope`.
        let slope = step[REST].abs();
        let most_of_first = most - (count - 1) * slope;
        let first_to_reach = |from: i64| ((limit - from + slope - 1).div_euclid(slope)).clamp(0, count);
        let straddling = first_to_reach(most_of_first)..first_to_reach(least);
        if below.len() + others.len() + (straddling.end - straddling.start) as usize > MAX_BLOCKS {
            return Err(TooIrregular);
        }
        if straddling.start > 0 {
            below.push(self.restricted(steepest, 0..straddling.start));
        }
        if straddling.end < count {
            others.push(self.restricted(steepest, straddling.end..count));
        }
        straddling
            .into_iter()
            .try_for_each(|index| self.restricted(steepest, index..index + 1).partition(limit, below, others))
    }

    /// Divides the rest by `radix` as far as that is affine, and adds `weight` times the quotient to the right value.
    fn take_quotient(&mut self, radix: i64, weight: i64) {
        self.origin[RIGHT] += self.origin[REST].div_euclid(radix) * weight;
        self.origin[REST] = self.origin[REST].rem_euclid(radix);
        for Axis { step, .. } in &mut self.axes {
            step[RIGHT] += step[REST] / radix * weight;
            step[REST] %= radix;
        }
    }

    /// An axis along which the rest modulo `radix` goes through at least two periods, with the period.
    fn periodic_axis(&self, radix: i64) -> Option<(usize, i64)> {
        let periods = self.axes.iter().map(|axis| radix / gcd(axis.step[REST].abs(), radix));
        periods.enumerate().find(|&(axis, period)| period > 1 && self.axes[axis].count >= 2 * period)
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Splitter {
    /// The parts whose digits are in range so far.
    inside: Vec<Part>,
    outside: Vec<Part>,
}

impl Splitter {
    fn split(left: &Block, right: &Block) -> Fallible<Self> {
        debug_assert!(right.is_nested());
        let axes = left.axes().map(|axis| Axis { count: axis.count, step: [axis.key, axis.value, 0, axis.key] });
        let whole = Part { origin: [left.key, left.value, right.value, left.key], axes: axes.collect() };
        let mut splitter = Self { inside: vec![whole], outside: Vec::new() };
        // The rest of the right block's first key, and the distance from there to the end of its remaining axes.
        let mut first = right.key;
        let mut reach = right.hull().end - right.key;
        for axis in right.axes() {
            reach -= (axis.count - 1) * axis.key;
            // Cutting at multiples of the stride leaves whole rows of an array, where others would leave ragged ones.
            let within_row = Some(first.rem_euclid(axis.key)).filter(|start| start + reach <= axis.key).unwrap_or(0);
            let first_row = first - within_row;
            splitter.keep(first_row..first_row + axis.count * axis.key)?;
            splitter.inside.iter_mut().for_each(|part| part.origin[REST] -= first_row);
            splitter.take_digit(axis.key, axis.value)?;
            first = within_row;
        }
        splitter.keep(first..first + 1)?;
        Ok(splitter)
    }

    /// Moves the points whose rest is not in the range outside.
    fn keep(&mut self, rests: Range<i64>) -> Fallible<()> {
        let is_within = |part: &Part| {
            let (least, most) = part.bounds();
            rests.start <= least && most < rests.end
        };
        if self.inside.iter().all(is_within) {
            return Ok(());
        }
        let mut high_enough = Vec::new();
        for part in self.inside.drain(..) {
            part.partition(rests.start, &mut self.outside, &mut high_enough)?;
        }
        high_enough.into_iter().try_for_each(|part| part.partition(rests.end, &mut self.inside, &mut self.outside))
    }

    /// Replaces each rest by its remainder modulo `radix`. The quotient is an index of the right block.
    fn take_digit(&mut self, radix: i64, weight: i64) -> Fallible<()> {
        let mut pending = std::mem::take(&mut self.inside);
        while let Some(mut part) = pending.pop() {
            if self.inside.len() + pending.len() > MAX_BLOCKS {
                return Err(TooIrregular);
            }
            part.take_quotient(radix, weight);
            let (least, most) = part.bounds();
            if least >= 0 && most < radix {
                self.inside.push(part);
            } else if let Some((axis, period)) = part.periodic_axis(radix) {
                // Whole periods become an axis of their own, along which the remainder does not change.
                let Axis { count, step } = part.axes[axis];
                if count % period > 0 {
                    pending.push(part.restricted(axis, count - count % period..count));
                }
                part.axes[axis].count = period;
                part.axes.push(Axis { count: count / period, step: step.map(|coordinate| coordinate * period) });
                pending.push(part);
            } else {
                let mut above = Vec::new();
                part.partition(if least < 0 { 0 } else { radix }, &mut pending, &mut above)?;
                pending.append(&mut above);
            }
        }
        Ok(())
    }
}
