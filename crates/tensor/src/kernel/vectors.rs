//! The inner loops of sparse times dense: weighted sums of vectors, and of their dot products, held in registers.
//!
//! Vectors are cut into blocks of fixed length. Each block gets a loop of its own over a batch of entries, which leaves
//! only a few instructions for an entry.

// A closure that was not inlined would be compiled without the vector instructions.
#![expect(clippy::needless_range_loop)]

use std::ops::Range;

use crate::storage::element::Scalar;
use crate::storage::simd::{Windows, prefetch, with_fused_arithmetic, with_widest_arithmetic};
use crate::storage::summation::{Compensated, RUN};

/// How many entries ahead vectors are prefetched, which covers a cache miss.
pub const AHEAD: usize = 12;
/// The most factors that a loop takes. Each number of them is compiled separately.
pub const MOST_FACTORS: usize = 3;
/// With fewer entries than this to a segment, the branch that ends each costs more than storing every partial sum.
const SHORT_SEGMENT: usize = 6;
/// The longest vector, in elements, for which that holds. With longer ones the branch is negligible.
const SHORT_VECTOR: usize = 32;

/// The sums of this many lanes fill half of the registers.
const LONG_BLOCK: usize = 32;
/// A factor of up to this many bytes stays in the second-level cache.
const CACHED_BYTES: usize = 384 << 10;

/// A dense factor, and where each entry's vector starts in it. [`AHEAD`] more offsets follow, of any value.
#[derive(Clone, Copy)]
pub struct Factor<'a, T> {
    pub data: &'a [T],
    pub offsets: &'a [u64],
    /// Whether most vectors will be in the cache anyway, so that fetching them ahead would only cost instructions.
    is_cached: bool,
}

impl<'a, T> Factor<'a, T> {
    /// For `count` entries. It samples a few to see whether vectors are soon reused, as a mesh's neighbours reuse them.
    pub fn new(data: &'a [T], offsets: &'a [u64], count: usize) -> Self {
        const RECENT: usize = 64;
        const PROBES: usize = 6;
        let probes = (RECENT..count).step_by(count / PROBES + 1);
        let repeats = probes.filter(|&entry| offsets[entry - RECENT..entry].contains(&offsets[entry]));
        Self { data, offsets, is_cached: size_of_val(data) <= CACHED_BYTES || 2 * repeats.count() >= PROBES }
    }
}

/// Consecutive entries, at most [`RUN`], that add to one place of the result.
#[derive(Clone, Copy)]
pub struct Segment {
    /// Where that place starts.
    pub out: usize,
    /// One past the last entry. The first is the previous segment's `end`.
    pub end: usize,
    /// Whether that place may hold a sum already. Otherwise it is overwritten.
    pub adds: bool,
}

impl Segment {
    #[inline(always)]
    fn store<T: Scalar, const N: usize>(&self, out: &mut [T; N], mut sums: [T; N]) {
        if self.adds {
            for lane in 0..N {
                sums[lane] = sums[lane].plus(out[lane]);
            }
        }
        *out = sums;
    }
}

/// Runs `body` for each block of some lanes, with `N` as its length and `from` as its start.
macro_rules! for_blocks {
    ($lanes:expr, |$N:ident, $from:ident| $body:expr) => {{
        let Range { start: mut $from, end } = $lanes;
        for_blocks!(16, end, |$N, $from| $body);
        for_blocks!(4, end, |$N, $from| $body);
        for_blocks!(1, end, |$N, $from| $body);
    }};
    ($len:literal, $end:ident, |$N:ident, $from:ident| $body:expr) => {
        while $end - $from >= $len {
            const $N: usize = $len;
            $body;
            $from += $N;
        }
    };
}

/// One block of a factor's vectors, for a known number of entries, which lets the compiler drop most checks of bounds.
#[derive(Clone, Copy)]
struct Block<'a, T, const N: usize> {
    windows: Windows<'a, T, N>,
    offsets: &'a [u64],
    later: &'a [u64],
    is_cached: bool,
}

impl<'a, T: Scalar, const N: usize> Block<'a, T, N> {
    #[inline(always)]
    fn new(Factor { data, offsets, is_cached }: Factor<'a, T>, from: usize, count: usize) -> Self {
        Self {
            windows: Windows::new(&data[from..]),
            offsets: &offsets[..count],
            later: &offsets[AHEAD..][..count],
            is_cached,
        }
    }

    #[inline(always)]
    fn of(&self, entry: usize) -> &'a [T; N] {
        if N >= 4 && !self.is_cached {
            self.windows.prefetch(self.later[entry] as usize);
        }
        self.windows.at(self.offsets[entry] as usize)
    }
}

#[inline(always)]
fn blocks<'a, T: Scalar, const F: usize, const N: usize>(
    factors: [Factor<'a, T>; F],
    from: usize,
    count: usize,
) -> [Block<'a, T, N>; F] {
    let mut blocks = [Block::new(factors[0], from, count); F];
    (1..F).for_each(|factor| blocks[factor] = Block::new(factors[factor], from, count));
    blocks
}

/// The elementwise product of the factors' blocks for one entry.
#[inline(always)]
fn product<T: Scalar, const N: usize>(blocks: &[Block<T, N>], entry: usize) -> [T; N] {
    let Some((first, others)) = blocks.split_first() else { return [T::ONE; N] };
    let mut lanes = *first.of(entry);
    for other in others {
        let other = other.of(entry);
        for lane in 0..N {
            lanes[lane] = lanes[lane].times(other[lane]);
        }
    }
    lanes
}

#[inline(always)]
fn times_plus<T: Scalar>(fused: bool, a: T, b: T, sum: T) -> T {
    if fused { a.fused_times_plus(b, sum) } else { sum.plus(a.times(b)) }
}

#[inline(always)]
fn add_scaled<T: Scalar, const N: usize>(fused: bool, sums: &mut [T; N], weight: T, lanes: &[T; N]) {
    for lane in 0..N {
        sums[lane] = times_plus(fused, weight, lanes[lane], sums[lane]);
    }
}

#[inline(always)]
fn place<T, const N: usize>(out: &mut [T], start: usize) -> &mut [T; N] {
    out[start..].first_chunk_mut().expect("a fibre lies within the result")
}

/// The elements of a vector of this length that one step of `for_blocks` handles, on average. The loop's setup counts
/// as a step.
pub fn lanes_per_step(len: f64) -> f64 {
    len / (1.0 + (len / 16.0).floor() + (len % 16.0 / 4.0).floor() + len % 4.0)
}

/// Whether [`add_each`] is the faster way.
pub fn has_short_segments(entries: usize, segments: usize, factors: usize, len: usize) -> bool {
    factors <= 2 && len <= SHORT_VECTOR && entries < SHORT_SEGMENT * segments
}

/// The elementwise product of some factors' vectors for each of `count` entries, end to end.
pub fn multiplied<T: Scalar>(factors: &[Factor<T>], count: usize, len: usize) -> Vec<T> {
    let mut products = vec![T::ONE; count * len];
    for Factor { data, offsets, .. } in factors {
        for (lanes, &offset) in products.chunks_mut(len).zip(*offsets) {
            lanes.iter_mut().zip(&data[offset as usize..]).for_each(|(lane, &other)| *lane = lane.times(other));
        }
    }
    products
}

/// For each segment, the sum over its entries of the weight times the product of vectors of `len` elements.
pub fn scaled_sums<T: Scalar>(out: &mut [T], segments: &[Segment], weights: &[T], factors: &[Factor<T>], len: usize) {
    #[inline(always)]
    fn all<T: Scalar, const F: usize>(
        fused: bool,
        out: &mut [T],
        segments: &[Segment],
        weights: &[T],
        factors: [Factor<T>; F],
        len: usize,
    ) {
        let long = if const { F == 1 && size_of::<T>() <= 8 } { len - len % LONG_BLOCK } else { 0 };
        if long > 0 {
            long_sums(fused, out, segments, weights, factors[0], long);
        }
        for_blocks!(long..len, |N, from| {
            let (blocks, mut start) = (blocks::<T, F, N>(factors, from, weights.len()), 0);
            for segment in segments {
                let (out, end) = (place::<T, N>(out, segment.out + from), segment.end.min(weights.len()));
                let mut sums = [T::ZERO; N];
                for entry in start..end {
                    add_scaled(fused, &mut sums, weights[entry], &product(&blocks, entry));
                }
                segment.store(out, sums);
                start = end;
            }
        });
    }
    if let [only] = *factors
        && !T::DTYPE.is_complex()
    {
        return with_widest_arithmetic(
            #[inline(always)]
            |fused| all(fused, out, segments, weights, [only], len),
        );
    }
    with_fused_arithmetic(
        #[inline(always)]
        |fused| match *factors {
            [a] => all(fused, out, segments, weights, [a], len),
            [a, b] => all(fused, out, segments, weights, [a, b], len),
            [a, b, c] => all(fused, out, segments, weights, [a, b, c], len),
            _ => unreachable!("a vector's labels belong to some factor, and many are multiplied beforehand"),
        },
    );
}

/// [`scaled_sums`] of one factor's first `len` lanes, segment by segment, so that a long vector is read in order.
#[inline(always)]
fn long_sums<T: Scalar>(
    fused: bool,
    out: &mut [T],
    segments: &[Segment],
    weights: &[T],
    factor: Factor<T>,
    len: usize,
) {
    let mut start = 0;
    for segment in segments {
        let entries = std::mem::replace(&mut start, segment.end)..segment.end.min(weights.len());
        for from in (0..len).step_by(LONG_BLOCK) {
            let (block, out) =
                (Block::<T, LONG_BLOCK>::new(factor, from, weights.len()), place(out, segment.out + from));
            let mut sums = [T::ZERO; LONG_BLOCK];
            for entry in entries.clone() {
                add_scaled(fused, &mut sums, weights[entry], block.of(entry));
            }
            segment.store(out, sums);
        }
    }
}

/// Adds each entry's weighted product of one or two vectors to its place in `out`, without a branch that depends on the
/// data. From zeros, it gives the same bits as [`scaled_sums`].
pub fn add_each<T: Scalar>(out: &mut [T], places: &[u64], weights: &[T], factors: &[Factor<T>], len: usize) {
    #[inline(always)]
    fn all<T: Scalar, const F: usize>(
        fused: bool,
        (out, places): (&mut [T], &[u64]),
        weights: &[T],
        factors: [Factor<T>; F],
        len: usize,
    ) {
        for_blocks!(0..len, |N, from| {
            let (blocks, out, places) =
                (blocks::<T, F, N>(factors, from, weights.len()), &mut out[from..], &places[..weights.len()]);
            for entry in 0..weights.len() {
                let (term, out) = (product(&blocks, entry), place::<T, N>(out, places[entry] as usize));
                let mut sums = *out;
                add_scaled(fused, &mut sums, weights[entry], &term);
                *out = sums;
            }
        });
    }
    with_fused_arithmetic(
        #[inline(always)]
        |fused| match *factors {
            [a] => all(fused, (out, places), weights, [a], len),
            [a, b] => all(fused, (out, places), weights, [a, b], len),
            _ => unreachable!("more factors go segment by segment"),
        },
    );
}

/// As [`add_each`] with the outer product of two vectors: the first has `count` elements in a run, and the second `len`.
pub fn add_outer<T: Scalar>(
    out: &mut [T],
    places: &[u64],
    weights: &[T],
    [left, right]: [Factor<T>; 2],
    [count, len]: [usize; 2],
) {
    with_fused_arithmetic(
        #[inline(always)]
        |fused| {
            for_blocks!(0..len, |N, from| {
                let (block, places) = (Block::<T, N>::new(right, from, weights.len()), &places[..weights.len()]);
                let (offsets, later) = (&left.offsets[..weights.len()], &left.offsets[AHEAD..][..weights.len()]);
                for entry in 0..weights.len() {
                    prefetch(left.data, later[entry] as usize);
                    prefetch(left.data, later[entry] as usize + count - 1);
                    let (mut lanes, mut start) = (*block.of(entry), places[entry] as usize + from);
                    for lane in &mut lanes {
                        *lane = weights[entry].times(*lane);
                    }
                    for &factor in &left.data[offsets[entry] as usize..][..count] {
                        let out = place::<T, N>(out, start);
                        let mut sums = *out;
                        add_scaled(fused, &mut sums, factor, &lanes);
                        (*out, start) = (sums, start + len);
                    }
                }
            });
        },
    );
}

/// Multiplies each entry's term by the sum of the elementwise product of its vectors.
pub fn scale_by_dots<T: Scalar>(terms: &mut [T], factors: &[Factor<T>], len: usize) {
    // A dot product is summed in four lanes.
    const PIECE: usize = 4 * RUN;
    if len <= PIECE {
        return scale_by_short_dots(terms, factors, len);
    }
    let (mut totals, mut dots) = (vec![Compensated::ZERO; terms.len()], vec![T::ONE; terms.len()]);
    for from in (0..len).step_by(PIECE) {
        let pieces: Vec<_> = factors.iter().map(|&factor| Factor { data: &factor.data[from..], ..factor }).collect();
        dots.fill(T::ONE);
        scale_by_short_dots(&mut dots, &pieces, PIECE.min(len - from));
        totals.iter_mut().zip(&dots).for_each(|(total, &dot)| total.add(dot));
    }
    terms.iter_mut().zip(totals).for_each(|(term, total)| *term = term.times(total.sum));
}

fn scale_by_short_dots<T: Scalar>(terms: &mut [T], factors: &[Factor<T>], len: usize) {
    /// Storing the lanes of a few sums, and adding them up in a second loop, is what lets the compiler vectorise the first.
    #[inline(always)]
    fn all<T: Scalar, const F: usize>(fused: bool, terms: &mut [T], factors: [Factor<T>; F], len: usize) {
        const GROUP: usize = 128;
        for (first, terms) in (0..).step_by(GROUP).zip(terms.chunks_mut(GROUP)) {
            let mut partial = [[T::ZERO; 4]; GROUP];
            let (partial, mut factors) = (&mut partial[..terms.len()], factors);
            factors.iter_mut().for_each(|factor| factor.offsets = &factor.offsets[first..]);
            for_blocks!(0..len, |N, from| {
                let blocks = blocks::<T, F, N>(factors, from, partial.len());
                for entry in 0..partial.len() {
                    let (left, right, mut sums) = (product(&blocks[1..], entry), blocks[0].of(entry), partial[entry]);
                    for lane in 0..N {
                        sums[lane % 4] = times_plus(fused, left[lane], right[lane], sums[lane % 4]);
                    }
                    partial[entry] = sums;
                }
            });
            for (term, [a, b, c, d]) in terms.iter_mut().zip(partial) {
                *term = term.times(a.plus(*c).plus(b.plus(*d)));
            }
        }
    }
    with_fused_arithmetic(
        #[inline(always)]
        |fused| match *factors {
            [] => {}
            [a] => all(fused, terms, [a], len),
            [a, b] => all(fused, terms, [a, b], len),
            [a, b, c] => all(fused, terms, [a, b, c], len),
            _ => unreachable!("many factors are multiplied beforehand"),
        },
    );
}

/// The sum of each segment's terms.
pub fn sums<T: Scalar>(out: &mut [T], segments: &[Segment], terms: &[T]) {
    let mut start = 0;
    for segment in segments {
        let sum = terms[start..segment.end].iter().copied().fold(T::ZERO, T::plus);
        segment.store(place(out, segment.out), [sum]);
        start = segment.end;
    }
}
