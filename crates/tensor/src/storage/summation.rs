//! Long sums whose rounding error does not grow with their length.
//!
//! A running sum of `n` terms can be wrong by `n` roundings, which in `f32` is several percent at a few million terms.
//! So every kernel keeps its running sums to [`RUN`] terms, and combines those partial sums in one of two ways from
//! Higham, *Accuracy and Stability of Numerical Algorithms*, chapter 4:
//!
//! - pairwise, where the terms can be cut into halves: [`pairwise`] and [`add_pairwise`];
//! - by compensated summation, where they come one at a time: [`Compensated`].
//!
//! The order of additions depends on the number of terms alone, never on the number of threads.

use std::ops::Range;

use super::element::Scalar;

/// The most terms of a running sum. Shorter runs would be more accurate, but would leave inner loops too short.
pub const RUN: usize = 128;
/// The most partial sums that are added to each other one by one.
pub const FAN_IN: usize = 16;

/// The sum of `term(item)` over some items. Up to [`RUN`] of them are added in their order.
#[inline]
pub fn pairwise<I, T: Scalar>(items: &[I], term: &impl Fn(&I) -> T) -> T {
    match items {
        [] => T::ZERO,
        [first, rest @ ..] if items.len() <= RUN => rest.iter().fold(term(first), |sum, item| sum.plus(term(item))),
        _ => sum_of_halves(items, term),
    }
}

#[inline(never)]
fn sum_of_halves<I, T: Scalar>(items: &[I], term: &impl Fn(&I) -> T) -> T {
    let (left, right) = items.split_at(items.len() / 2);
    pairwise(left, term).plus(pairwise(right, term))
}

/// Adds up arrays pairwise. `add` adds a range of at most `most_at_once` parts into the array that it is given, which
/// for the first range is `out`, and for the others starts as zeros.
pub fn add_pairwise<T: Scalar>(
    out: &mut [T],
    parts: Range<usize>,
    most_at_once: usize,
    add: &mut dyn FnMut(Range<usize>, &mut [T]),
) {
    if parts.len() <= most_at_once {
        return add(parts, out);
    }
    let middle = parts.start + parts.len() / 2;
    add_pairwise(out, parts.start..middle, most_at_once, add);
    let mut second_half = vec![T::ZERO; out.len()];
    add_pairwise(&mut second_half, middle..parts.end, most_at_once, add);
    for (sum, part) in out.iter_mut().zip(second_half) {
        *sum = sum.plus(part);
    }
}

/// The most arrays as long as its output that [`add_pairwise`] holds at once, for so many parts.
pub fn partial_arrays(parts: usize, most_at_once: usize) -> usize {
    parts.div_ceil(most_at_once).next_power_of_two().ilog2() as usize
}

/// A running sum that carries its rounding error over to the next term (Kahan's method, with Knuth's exact error).
#[derive(Debug, Clone, Copy)]
pub struct Compensated<T> {
    /// The sum so far.
    pub sum: T,
    /// What rounding has left out of `sum`.
    pub error: T,
}

impl<T: Scalar> Compensated<T> {
    /// The sum of no terms.
    pub const ZERO: Self = Self { sum: T::ZERO, error: T::ZERO };

    /// Adds a term.
    #[inline(always)]
    pub fn add(&mut self, term: T) {
        let minus = |a: T, b: T| a.plus(b.negated());
        let term = term.plus(self.error);
        let sum = self.sum.plus(term);
        let term_added = minus(sum, self.sum);
        let error = minus(self.sum, minus(sum, term_added)).plus(minus(term, term_added));
        // The error of an infinite sum is NaN, which must not spread to the sum.
        *self = Self { sum, error: if error.finite() { error } else { T::ZERO } };
    }

    /// The sum of some terms.
    pub fn sum_of(terms: impl IntoIterator<Item = T>) -> T {
        let mut total = Self::ZERO;
        terms.into_iter().for_each(|term| total.add(term));
        total.sum
    }
}
