//! The inner loops of compressed rows with vectors of real features: weighted sums of vectors (SpMM), and dot products
//! (SDDMM). An entry may have a weight, and a row or a column a vector, for each of several heads.
//!
//! Consecutive rows that have the same columns, as in a matrix of blocks, share their loads as a GEMM's rows do.

// A closure that was not inlined would be compiled without the vector instructions.
#![expect(clippy::needless_range_loop)]

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use crate::storage::element::Element;
use crate::storage::forms::csr::Csr;
use crate::storage::simd::{STREAM_AHEAD, Unaligned, prefetch};
use crate::storage::summary::are_finite;
use crate::storage::summation::{Compensated, FAN_IN, RUN, add_pairwise};

/// The most features of a dot product, which is one running sum.
pub const LONGEST_DOT: usize = 2 * RUN;
/// How many entries ahead vectors are prefetched, which covers a cache miss.
const AHEAD: usize = 16;
/// Vectors of up to this many bytes in all stay in the second-level cache.
const CACHED_BYTES: usize = 512 << 10;
/// The columns of a tile of dot products. Their sums hide the latency of two multiply-add units.
const TILE_COLUMNS: usize = 8;

/// A real type, and its arithmetic in the vectors of an instruction set.
pub trait Real: Element {
    type Vector<S: Simd>: bytemuck::Pod;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn times_plus<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, sum: Self::Vector<S>) -> Self::Vector<S>;
    fn total<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
    /// Lanes past the end are zero.
    fn load_part<S: Simd>(simd: S, from: &[Self]) -> Self::Vector<S>;
}

macro_rules! real {
    ($T:ty, $vector:ident, $splat:ident, $times_plus:ident, $total:ident, $load_part:ident) => {
        #[rustfmt::skip]
        impl Real for $T {
            type Vector<S: Simd> = S::$vector;
            #[inline(always)] fn splat<S: Simd>(simd: S, value: Self) -> S::$vector { simd.$splat(value) }
            #[inline(always)] fn times_plus<S: Simd>(simd: S, a: S::$vector, b: S::$vector, sum: S::$vector) -> S::$vector { simd.$times_plus(a, b, sum) }
            #[inline(always)] fn total<S: Simd>(simd: S, vector: S::$vector) -> Self { simd.$total(vector) }
            #[inline(always)] fn load_part<S: Simd>(simd: S, from: &[Self]) -> S::$vector { simd.$load_part(from) }
        }
    };
}
real!(f32, f32s, splat_f32s, mul_add_e_f32s, reduce_sum_f32s, partial_load_f32s);
real!(f64, f64s, splat_f64s, mul_add_e_f64s, reduce_sum_f64s, partial_load_f64s);

const fn lanes<T: Real, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// Some consecutive rows of a matrix.
#[derive(Clone, Copy)]
pub struct Band<'a> {
    /// Where each row starts in `columns`, and where the last ends.
    pub starts: &'a [u32],
    /// Those of the whole matrix.
    pub columns: &'a [u32],
}

impl<'a> Band<'a> {
    pub fn of(csr: &'a Csr, rows: Range<usize>) -> Self {
        Self { starts: &csr.starts[rows.start..=rows.end], columns: csr.columns.as_slice() }
    }

    pub fn entries(&self) -> Range<usize> {
        self.span(0..self.height())
    }

    pub fn height(&self) -> usize {
        self.starts.len() - 1
    }

    /// The entries of some rows, in the whole matrix.
    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start] as usize..self.starts[rows.end] as usize
    }

    /// Whether its first rows suggest that it is worth looking for rows that are alike.
    fn has_blocks(&self) -> bool {
        (0..self.height().min(4)).any(|row| self.alike(row, 2) > 1)
    }

    /// How many rows from this one on, up to `most`, have its columns.
    #[inline(always)]
    fn alike(&self, row: usize, most: usize) -> usize {
        let (own, mut count) = (&self.columns[self.span(row..row + 1)], 1);
        while count < most && row + count < self.height() {
            let other = &self.columns[self.span(row + count..row + count + 1)];
            let starts_alike = (own.len() == other.len()) & (own.first() == other.first()) & !own.is_empty();
            if !starts_alike || own.iter().zip(other).fold(0, |differs, (a, b)| differs | (a ^ b)) != 0 {
                break;
            }
            count += 1;
        }
        count
    }
}

/// For each position and head, a contiguous vector of features.
#[derive(Clone, Copy)]
pub struct Features<'a, T> {
    pub data: &'a [T],
    /// From one position to the next.
    pub stride: usize,
    /// From one head to the next. It is zero if they share their features.
    pub head_stride: usize,
    pub heads: usize,
    pub len: usize,
}

impl<T: Real> Features<'_, T> {
    #[inline(always)]
    fn start(&self, position: usize, head: usize) -> usize {
        position * self.stride + head * self.head_stride
    }

    /// Whether those of a band's columns are unlikely to be in the cache. A few entries show whether columns soon come
    /// again, as they do in a mesh.
    fn are_far(&self, band: Band) -> bool {
        const RECENT: usize = 64;
        const PROBES: usize = 4;
        let columns = &band.columns[band.entries()];
        let probes = (RECENT..columns.len()).step_by(columns.len() / PROBES + 1);
        let repeats = probes.filter(|&entry| columns[entry - RECENT..entry].contains(&columns[entry]));
        size_of_val(self.data) > CACHED_BYTES && repeats.count() < PROBES - 1
    }
}

#[inline(always)]
fn prefetch_run<T>(data: &[T], start: usize, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        prefetch(data, start + line * 64 / size_of::<T>());
    }
    // Unless the run starts a line, it ends in one more.
    prefetch(data, start + len - 1);
}

/// For each row and head, the sum of its entries' weights times their columns' features. `out` must be zeros.
pub fn weighted_sums<T: Real>(band: Band, weights: &[T], features: Features<T>, out: &mut [T]) {
    let Features { heads, len, .. } = features;
    let (width, first_entry) = (heads * len, band.starts[0] as usize);
    let add = |starts: &[u32], out: &mut [T]| {
        let weights = &weights[(starts[0] as usize - first_entry) * heads..];
        Arch::new().dispatch(Sums { band: Band { starts, ..band }, weights, features, out });
    };
    let mut done = 0;
    for row in (0..band.height()).filter(|&row| band.span(row..row + 1).len() > FAN_IN * RUN) {
        add(&band.starts[done..=row], &mut out[done * width..]);
        add_pairwise(&mut out[row * width..][..width], band.span(row..row + 1), FAN_IN * RUN, &mut |entries, out| {
            add(&[entries.start as u32, entries.end as u32], out);
        });
        done = row + 1;
    }
    add(&band.starts[done..], &mut out[done * width..]);
    // The loops multiply zeros by infinities. Any result that this changes is not finite.
    if !are_finite(out) {
        for (place, result) in out.iter_mut().enumerate().filter(|(_, result)| !result.finite()) {
            let (row, head) = (place / width, place / len % heads);
            *result = Compensated::sum_of(band.span(row..row + 1).map(|entry| {
                let feature = features.data[features.start(band.columns[entry] as usize, head) + place % len];
                weights[(entry - first_entry) * heads + head].annihilating_times(feature)
            }));
        }
    }
}

struct Sums<'a, T> {
    band: Band<'a>,
    weights: &'a [T],
    features: Features<'a, T>,
    out: &'a mut [T],
}

impl<T: Real> WithSimd for Sums<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (band, heads, mut row) = (self.band, self.features.heads, 0);
        let (has_blocks, fetches) = (band.has_blocks(), self.features.are_far(band));
        while row < band.height() {
            // Four rows of four vectors take half of 32 registers.
            let alike = if has_blocks { band.alike(row, S::REGISTER_COUNT / 8) } else { 1 };
            let (rows, mut head) = (row..if has_blocks { row + alike } else { band.height() }, 0);
            while head < heads {
                let is_by_heads = alike == 1 && heads - head >= 4;
                match alike {
                    _ if is_by_heads => self.streams::<S, 4, false>(simd, &rows, head, fetches),
                    1 => self.streams::<S, 1, true>(simd, &rows, head, fetches),
                    2 => self.streams::<S, 2, true>(simd, &rows, head, fetches),
                    3 => self.streams::<S, 3, true>(simd, &rows, head, fetches),
                    _ => self.streams::<S, 4, true>(simd, &rows, head, fetches),
                }
                head += if is_by_heads { 4 } else { 1 };
            }
            row = rows.end;
        }
    }
}

impl<T: Real> Sums<'_, T> {
    /// Computes `R` sums at a time: those of consecutive rows if `ARE_ROWS`, and otherwise those of a row's heads.
    #[inline(always)]
    fn streams<S: Simd, const R: usize, const ARE_ROWS: bool>(
        &mut self,
        simd: S,
        rows: &Range<usize>,
        head: usize,
        fetches: bool,
    ) {
        let Self { band, weights, features, .. } = *self;
        let (len, lanes, mut from) = (features.len, lanes::<T, S>(), 0);
        while from < len {
            let block = Block { simd, band, weights, features, rows: rows.clone(), head, from, fetches };
            from += match (len - from) / lanes {
                4.. if 8 * R <= S::REGISTER_COUNT => block.run::<R, ARE_ROWS, 4, false>(self.out),
                2.. => block.run::<R, ARE_ROWS, 2, false>(self.out),
                1 => block.run::<R, ARE_ROWS, 1, false>(self.out),
                0 => block.run::<R, ARE_ROWS, 1, true>(self.out),
            };
        }
    }
}

/// The features from `from` on of some rows' sums, as many as fit the registers.
struct Block<'a, T, S> {
    simd: S,
    band: Band<'a>,
    weights: &'a [T],
    features: Features<'a, T>,
    rows: Range<usize>,
    head: usize,
    from: usize,
    fetches: bool,
}

impl<T: Real, S: Simd> Block<'_, T, S> {
    /// Computes `N` vectors of each sum, or a `PART` of one, and returns how many features those are. Each loop is a
    /// function of its own, so that it has all registers to itself.
    #[inline(never)]
    fn run<const R: usize, const ARE_ROWS: bool, const N: usize, const PART: bool>(&self, out: &mut [T]) -> usize {
        self.simd.vectorize(
            #[inline(always)]
            || match self.fetches {
                true => self.sum::<R, ARE_ROWS, N, PART>(true, out),
                false => self.sum::<R, ARE_ROWS, N, PART>(false, out),
            },
        )
    }

    #[inline(always)]
    fn sum<const R: usize, const ARE_ROWS: bool, const N: usize, const PART: bool>(
        &self,
        fetches: bool,
        out: &mut [T],
    ) -> usize {
        let Self { simd, band, weights, features: features @ Features { heads, len, stride, .. }, head, from, .. } =
            *self;
        let count = if PART { len - from } else { N * lanes::<T, S>() };
        let data = &features.data[features.start(0, head) + from..];
        let vectors = Unaligned::<T, T::Vector<S>, N>::new(data);
        let (first_entry, last_entry) = (band.starts[0] as usize, band.columns.len().saturating_sub(1));
        let mut row = self.rows.start;
        while row < self.rows.end {
            let span = band.span(row..row + 1);
            let (weight_step, out_step) = if ARE_ROWS { (span.len() * heads, heads * len) } else { (1, len) };
            let (mut start, mut weight) = (span.start, (span.start - first_entry) * heads + head);
            while start < span.end {
                let (end, mut sums) = (span.end.min(start + RUN), [[T::splat(simd, T::ZERO); N]; R]);
                prefetch(band.columns, start + STREAM_AHEAD / 4);
                prefetch(weights, weight + STREAM_AHEAD / 4);
                for (entry, &column) in (start..).zip(&band.columns[start..end]) {
                    for stream in 0..R {
                        let within = if ARE_ROWS { 0 } else { stream * features.head_stride };
                        if fetches && (stream == 0 || !ARE_ROWS) {
                            let later = band.columns[last_entry.min(entry + AHEAD)] as usize;
                            prefetch_run(data, later * stride + within, N * lanes::<T, S>());
                        }
                        let first = column as usize * stride + within;
                        let own =
                            if PART { [T::load_part(simd, &data[first..][..count]); N] } else { vectors.at(first) };
                        let factor = T::splat(simd, weights[weight + stream * weight_step]);
                        for vector in 0..N {
                            sums[stream][vector] = T::times_plus(simd, factor, own[vector], sums[stream][vector]);
                        }
                    }
                    weight += heads;
                }
                for stream in 0..R {
                    let (out, own) = (&mut out[(row * heads + head) * len + stream * out_step + from..], sums[stream]);
                    let (out, own) = (&mut out[..count], &bytemuck::cast_slice::<_, T>(&own)[..count]);
                    for lane in 0..count {
                        out[lane] = out[lane].plus(own[lane]);
                    }
                }
                start = end;
            }
            row += if ARE_ROWS { R } else { 1 };
        }
        count
    }
}

/// For each entry and head, a factor times the dot product of the features of its row and of its column. `of_rows`
/// starts at the band's first row. `out` holds the factors.
pub fn scale_by_dots<T: Real>(
    band: Band,
    [of_rows, of_columns]: [Features<T>; 2],
    out: &mut [T],
    scratch: &mut Vec<T>,
) {
    let (heads, first_entry) = (of_rows.heads, band.starts[0] as usize);
    scratch.resize(scratch.len().max(out.len()), T::ZERO);
    let dots = &mut scratch[..out.len()];
    Arch::new().dispatch(Dots { band, of_rows, of_columns, factors: out, out: dots });
    // As for sums, only a result that is not finite can be wrong.
    if !are_finite(dots) {
        for (place, result) in dots.iter_mut().enumerate().filter(|(_, result)| !result.finite()) {
            let (entry, head) = (first_entry + place / heads, place % heads);
            let row = band.starts.partition_point(|&start| start as usize <= entry) - 1;
            let ours = &of_rows.data[of_rows.start(row, head)..][..of_rows.len];
            let theirs = &of_columns.data[of_columns.start(band.columns[entry] as usize, head)..];
            let term = |(&a, &b): (&T, &T)| out[place].annihilating_times(a).annihilating_times(b);
            *result = Compensated::sum_of(ours.iter().zip(theirs).map(term));
        }
    }
    out.copy_from_slice(dots);
}

struct Dots<'a, T> {
    band: Band<'a>,
    of_rows: Features<'a, T>,
    of_columns: Features<'a, T>,
    factors: &'a [T],
    out: &'a mut [T],
}

impl<T: Real> WithSimd for Dots<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (band, mut row, mut transposed) = (self.band, 0, Vec::new());
        let (has_blocks, fetches) = (band.has_blocks(), self.of_columns.are_far(band));
        while row < band.height() {
            let rows = row..if has_blocks { row + band.alike(row, lanes::<T, S>()) } else { band.height() };
            if has_blocks && rows.len() > 1 && 2 * rows.len() >= lanes::<T, S>() {
                for head in 0..self.of_rows.heads {
                    self.tile(simd, rows.clone(), head, &mut transposed);
                }
            } else {
                match (self.of_rows.len / lanes::<T, S>(), self.of_rows.len % lanes::<T, S>()) {
                    (1, 0) => self.rows(simd, rows.clone(), lanes::<T, S>(), fetches),
                    (2, 0) => self.rows(simd, rows.clone(), 2 * lanes::<T, S>(), fetches),
                    _ => self.rows(simd, rows.clone(), self.of_rows.len, fetches),
                }
            }
            row = rows.end;
        }
        for (dot, &factor) in self.out.iter_mut().zip(self.factors) {
            *dot = dot.times(factor);
        }
    }
}

impl<T: Real> Dots<'_, T> {
    /// The lanes of a vector are features.
    #[inline(always)]
    fn rows<S: Simd>(&mut self, simd: S, rows: Range<usize>, len: usize, fetches: bool) {
        let (band, of_rows, of_columns) = (self.band, self.of_rows, self.of_columns);
        let (heads, whole) = (of_rows.heads, len - len % lanes::<T, S>());
        let [ours, theirs] = [of_rows.data, of_columns.data].map(Unaligned::<T, T::Vector<S>, 1>::new);
        let mut out = &mut self.out[(band.starts[rows.start] - band.starts[0]) as usize * heads..];
        for row in rows {
            for entry in band.span(row..row + 1) {
                let later = band.columns[(entry + AHEAD).min(band.columns.len() - 1)] as usize;
                let (mut a, mut b) = (of_rows.start(row, 0), of_columns.start(band.columns[entry] as usize, 0));
                for (head, dot) in out.split_off_mut(..heads).unwrap_or_default().iter_mut().enumerate() {
                    if fetches {
                        prefetch_run(of_columns.data, of_columns.start(later, head), len);
                    }
                    let (mut sum, mut from) = (T::splat(simd, T::ZERO), 0);
                    while from < whole {
                        sum = T::times_plus(simd, ours.at(a + from)[0], theirs.at(b + from)[0], sum);
                        from += lanes::<T, S>();
                    }
                    if whole < len {
                        let x = T::load_part(simd, &of_rows.data[a + whole..a + len]);
                        sum = T::times_plus(simd, x, T::load_part(simd, &of_columns.data[b + whole..b + len]), sum);
                    }
                    (*dot, a, b) = (T::total(simd, sum), a + of_rows.head_stride, b + of_columns.head_stride);
                }
            }
        }
    }

    /// The lanes of a vector are rows, which have the same columns.
    #[inline(always)]
    fn tile<S: Simd>(&mut self, simd: S, rows: Range<usize>, head: usize, transposed: &mut Vec<T::Vector<S>>) {
        let (band, of_rows, of_columns) = (self.band, self.of_rows, self.of_columns);
        let (heads, len, span) = (of_rows.heads, of_rows.len, band.span(rows.start..rows.start + 1));
        transposed.resize(len, T::splat(simd, T::ZERO));
        for (lane, row) in rows.clone().enumerate() {
            for (vector, &feature) in transposed.iter_mut().zip(&of_rows.data[of_rows.start(row, head)..]) {
                bytemuck::cast_slice_mut(std::slice::from_mut(vector))[lane] = feature;
            }
        }
        let (transposed, mut place) = (&transposed[..len], (span.start - band.starts[0] as usize) * heads + head);
        for columns in band.columns[span.clone()].chunks(TILE_COLUMNS) {
            let mut theirs = [&of_columns.data[..len]; TILE_COLUMNS];
            for (theirs, &column) in theirs.iter_mut().zip(columns) {
                *theirs = &of_columns.data[of_columns.start(column as usize, head)..];
            }
            for column in 0..TILE_COLUMNS {
                theirs[column] = &theirs[column][..len];
            }
            let mut sums = [T::splat(simd, T::ZERO); TILE_COLUMNS];
            for feature in 0..len {
                for column in 0..TILE_COLUMNS {
                    let factor = T::splat(simd, theirs[column][feature]);
                    sums[column] = T::times_plus(simd, factor, transposed[feature], sums[column]);
                }
            }
            let stored = sums;
            for dots in bytemuck::cast_slice::<_, T>(&stored).chunks_exact(lanes::<T, S>()).take(columns.len()) {
                for lane in 0..rows.len().min(dots.len()) {
                    self.out[place + lane * span.len() * heads] = dots[lane];
                }
                place += heads;
            }
        }
    }
}
