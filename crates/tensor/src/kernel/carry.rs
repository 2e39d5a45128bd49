//! Keeps the running sums of a sparse product short.
//!
//! An entry of the result has no more terms than its row of the first operand has entries, nor than its column of the
//! second. Where both are longer than [`RUN`], the sum is moved aside after every [`RUN`] inner indices, into levels
//! that each add up [`FAN_IN`] sums of the level below. That is pairwise summation with a wider tree.

use super::rows::Product;
use crate::storage::element::Scalar;
use crate::storage::summation::{FAN_IN, RUN};

/// Moving neighbouring sums in vectors is about this many times faster than moving listed ones.
const VECTOR_GAIN: usize = 4;

/// The partial sums of one row or panel of the result. Each level is laid out as the running sums are, and is all zero
/// between rows.
pub struct Carries<T> {
    levels: Vec<Vec<T>>,
}

/// Running sums, `LANES` for each column. `place_of` says where a column's sums are, if it has any.
pub struct Sums<'a, T, P, const LANES: usize> {
    pub values: &'a mut [[T; LANES]],
    pub place_of: P,
}

impl<T: Scalar> Carries<T> {
    pub fn new() -> Self {
        Self { levels: Vec::new() }
    }

    /// Moves the long sums aside. `added` are the inner indices that have been added so far: a multiple of [`RUN`].
    pub fn carry<P: Fn(u32) -> Option<usize>, const LANES: usize>(
        &mut self,
        product: &Product<T>,
        added: &[u32],
        Sums { values, place_of }: Sums<T, P, LANES>,
    ) {
        let spans = std::iter::successors(Some(RUN), |span| Some(span * FAN_IN));
        let full_spans = spans.take_while(|&span| added.len().is_multiple_of(span));
        if self.levels.len() < full_spans.clone().count() {
            self.levels.push(Vec::new());
        }
        let mut lower = values;
        for (level, span) in self.levels.iter_mut().zip(full_spans) {
            let upper = at_least(level, lower.len());
            move_long_sums(product, &added[added.len() - span..], lower, upper, &place_of);
            lower = upper;
        }
    }

    /// Adds all that was moved aside back to the sums, once all the `inners` have been added.
    pub fn finish<P: Fn(u32) -> Option<usize>, const LANES: usize>(
        &mut self,
        product: &Product<T>,
        inners: &[u32],
        Sums { values, place_of }: Sums<T, P, LANES>,
    ) {
        let spans = std::iter::successors(Some(RUN), |span| Some(span * FAN_IN));
        for (level, _) in self.levels.iter_mut().zip(spans.take_while(|&span| span < inners.len())) {
            move_long_sums(product, inners, at_least(level, values.len()), values, &place_of);
        }
    }
}

/// The levels that a sum over so many inner indices uses.
pub fn levels(inners: usize) -> usize {
    std::iter::successors(Some(RUN), |span| Some(span * FAN_IN)).take_while(|&span| span < inners).count()
}

/// The first `len` places of a level, which grows if it has fewer.
fn at_least<T: Scalar, const LANES: usize>(level: &mut Vec<T>, len: usize) -> &mut [[T; LANES]] {
    level.resize(level.len().max(len * LANES), T::ZERO);
    &mut level.as_chunks_mut().0[..len]
}

/// Adds `from` to `to` and zeroes it, at least in the long columns that these inner indices reach. It moves the
/// cheapest of three sets: the long columns reached, all long columns, or all columns. More inner indices never choose
/// a smaller set, so a later move always covers an earlier one.
fn move_long_sums<T: Scalar, const LANES: usize>(
    product: &Product<T>,
    inners: &[u32],
    from: &mut [[T; LANES]],
    to: &mut [[T; LANES]],
    place_of: &impl Fn(u32) -> Option<usize>,
) {
    let move_all = |from: &mut [T], to: &mut [T]| {
        crate::storage::simd::vectorised(
            #[inline(always)]
            || {
                for (from, to) in from.iter_mut().zip(to) {
                    *to = to.plus(std::mem::replace(from, T::ZERO));
                }
            },
        );
    };
    let long = &product.long_columns;
    let reached: usize = inners.iter().map(|&inner| product.b.row_len(inner)).sum();
    if LANES == 1 && product.width <= VECTOR_GAIN * long.listed.len().min(reached) {
        return move_all(from.as_flattened_mut(), to.as_flattened_mut());
    }
    let mut move_column = |column: u32| {
        let Some(place) = place_of(column) else { return };
        let moved = std::mem::replace(&mut from[place], [T::ZERO; LANES]);
        for (sum, part) in to[place].iter_mut().zip(moved) {
            *sum = sum.plus(part);
        }
    };
    if long.listed.len() <= reached {
        long.listed.iter().copied().for_each(move_column);
    } else {
        let columns = inners.iter().flat_map(|&inner| product.b.row(inner as usize).0);
        columns.filter(|&&column| long.contains(column)).for_each(|&column| move_column(column));
    }
}
