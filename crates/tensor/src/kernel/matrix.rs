//! The product of two strided matrices, by the `gemm` crate.
//!
//! Two things are added to it. A long sum is cut into blocks that are added pairwise, for accuracy. And infinities and
//! NaN are multiplied apart from the finite elements, so that a zero annihilates them.

#![allow(unsafe_code)]

use rayon::prelude::*;

use crate::storage::element::Scalar;
use crate::storage::summation::{FAN_IN, RUN, add_pairwise, partial_arrays};
use crate::{DType, workers};

/// The multiply-adds that are worth handing to another thread.
pub const TASK: usize = 1 << 18;
/// The terms that a product in double precision takes at a time. More would not stay in the second-level cache once
/// they are packed, and fewer would store the sums too often. Single precision takes [`RUN`], for its accuracy.
const DOUBLE_DEPTH: usize = 320;
/// A result of up to this many elements is cheap to hold several partial sums of.
const SMALL_RESULT: usize = 1 << 20;
/// The elements of the block that the crate packs for each thread's second-level cache.
const PACKED_BLOCK: usize = 1 << 17;
/// On one thread, it packs at most about so many such blocks, however long the operands are.
const BLOCKS_ON_ONE_THREAD: usize = 4;

/// A matrix within an array.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    /// From one row to the next, and from one column to the next.
    pub strides: [usize; 2],
}

impl<'a, T: Scalar> Matrix<'a, T> {
    fn at(&self, row: usize, column: usize) -> T {
        self.data[row * self.strides[0] + column * self.strides[1]]
    }

    fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// The matrix without its first rows and columns.
    fn from(self, row: usize, column: usize) -> Self {
        Self { data: &self.data[row * self.strides[0] + column * self.strides[1]..], ..self }
    }

    /// The row and column of each element that is not finite.
    fn nonfinite(self, rows: usize, columns: usize) -> Vec<[usize; 2]> {
        if self.strides[0] < self.strides[1] {
            return self.transposed().nonfinite(columns, rows).into_iter().map(|[column, row]| [row, column]).collect();
        }
        let is_finite = |row: usize| match self.strides[1] {
            1 => self.from(row, 0).data[..columns].iter().fold(true, |all, value| all & value.finite()),
            _ => false,
        };
        let places =
            (0..rows).filter(|&row| !is_finite(row)).flat_map(|row| (0..columns).map(move |column| [row, column]));
        places.filter(|&[row, column]| !self.at(row, column).finite()).collect()
    }

    /// The matrix with zeros at some places. Unless there are none, it is a copy in `array`.
    fn zeroed_at(self, places: &[[usize; 2]], [rows, columns]: [usize; 2], array: &'a mut Vec<T>) -> Self {
        if places.is_empty() {
            return self;
        }
        // The copy keeps the original's layout, so that both are accessed contiguously.
        let by_rows = self.strides[0] >= self.strides[1];
        let (source, lines, len) = if by_rows { (self, rows, columns) } else { (self.transposed(), columns, rows) };
        array.clear();
        (0..lines).for_each(|line| array.extend((0..len).map(|place| source.at(line, place))));
        let strides = if by_rows { [len, 1] } else { [1, len] };
        places.iter().for_each(|&[row, column]| array[row * strides[0] + column * strides[1]] = T::ZERO);
        Self { data: array, strides }
    }
}

/// How to multiply.
#[derive(Clone, Copy)]
pub struct Options {
    /// Whether the product is added to the output, instead of overwriting it.
    pub adds: bool,
    /// Whether to use all threads.
    pub threads: bool,
    /// For each operand, whether it is known that no infinity or NaN of its own meets a zero of the other.
    pub finite: [bool; 2],
}

/// How many partial results of `len` elements are added to each other one by one. Adding them pairwise takes memory.
pub fn fan_in(len: usize) -> usize {
    if len <= SMALL_RESULT { FAN_IN } else { RUN }
}

/// The terms that one call of the crate takes.
fn block_depth<T: Scalar>() -> usize {
    if matches!(T::DTYPE, DType::F32 | DType::C64) { RUN } else { DOUBLE_DEPTH }
}

/// About the elements that [`multiply`] holds beside its operands and result: the crate's packed panels, partial sums,
/// and copies of the panels that are not finite.
pub fn workspace<T: Scalar>([m, n, k]: [usize; 3], options: Options) -> usize {
    let panels = (m + n) * k.min(block_depth::<T>());
    let packed = match rayon::current_num_threads() {
        threads @ 2.. if options.threads => panels + threads * panels.min(PACKED_BLOCK),
        _ => panels.min(BLOCKS_ON_ONE_THREAD * PACKED_BLOCK),
    };
    let partial_sums = m * n * partial_arrays(k.div_ceil(block_depth::<T>()), fan_in(m * n));
    packed + partial_sums + if options.finite == [true; 2] { 0 } else { panels }
}

/// `out = a * b` or `out += a * b`, where `out` has `m` packed rows of `n` and the sums have `k` terms.
pub fn multiply<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [m, n, k]: [usize; 3], options: Options) {
    if m == 0 || n == 0 || k == 0 {
        return;
    }
    if T::DTYPE == DType::I64 {
        return multiply_integers(out, a, b, [n, k], options.adds);
    }
    let blocks = k.div_ceil(block_depth::<T>());
    add_pairwise(out, 0..blocks, fan_in(m * n), &mut |some_blocks, out| {
        for block in some_blocks {
            workers::poll();
            let (first, end) = (block * k / blocks, (block + 1) * k / blocks);
            let (a, b, sizes) = (a.from(0, first), b.from(first, 0), [m, n, end - first]);
            let options = Options { adds: options.adds || block > 0, ..options };
            match options.finite {
                [true, true] => plain_product(out, a, b, sizes, options),
                _ => annihilating_product(out, a, b, sizes, options),
            }
        }
    });
}

/// Multiplies the finite elements by GEMM, and then each other element by the row or column that it meets.
fn annihilating_product<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [m, n, k]: [usize; 3], options: Options) {
    let in_a = if options.finite[0] { Vec::new() } else { a.nonfinite(m, k) };
    let in_b = if options.finite[1] { Vec::new() } else { b.nonfinite(k, n) };
    let (mut a_copy, mut b_copy) = (Vec::new(), Vec::new());
    let (finite_a, finite_b) = (a.zeroed_at(&in_a, [m, k], &mut a_copy), b.zeroed_at(&in_b, [k, n], &mut b_copy));
    plain_product(out, finite_a, finite_b, [m, n, k], options);
    // A term of two such elements is added twice, which changes neither an infinity nor NaN.
    for [row, term] in in_a {
        let factor = a.at(row, term);
        for (column, sum) in out[row * n..][..n].iter_mut().enumerate() {
            *sum = sum.plus(factor.annihilating_times(b.at(term, column)));
        }
    }
    if !in_b.is_empty() {
        for (row, sums) in out.chunks_mut(n).enumerate() {
            for &[term, column] in &in_b {
                sums[column] = sums[column].plus(a.at(row, term).annihilating_times(b.at(term, column)));
            }
        }
    }
}

fn plain_product<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [m, n, k]: [usize; 3], options: Options) {
    // With a vector for an operand, the crate adds each term straight to the output, which would lengthen its sums.
    if options.adds && m.min(n) == 1 {
        let mut product = vec![T::ZERO; out.len()];
        plain_product(&mut product, a, b, [m, n, k], Options { adds: false, ..options });
        return out.iter_mut().zip(product).for_each(|(sum, part)| *sum = sum.plus(part));
    }
    let last = |matrix: Matrix<T>, rows: usize, columns: usize| {
        (rows - 1) * matrix.strides[0] + (columns - 1) * matrix.strides[1]
    };
    assert!(
        T::DTYPE != DType::I64 && out.len() == m * n && last(a, m, k) < a.data.len() && last(b, k, n) < b.data.len()
    );
    let threads = if options.threads { rayon::current_num_threads() } else { 1 };
    let parallelism = if threads > 1 { gemm::Parallelism::Rayon(threads) } else { gemm::Parallelism::None };
    let [a_row, a_column] = a.strides.map(|stride| stride as isize);
    let [b_row, b_column] = b.strides.map(|stride| stride as isize);
    // SAFETY: the assertion keeps all three matrices within their slices, `out` is borrowed exclusively, and every
    // element type but `i64` is one of the crate's.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k, out.as_mut_ptr(), 1, n as isize, options.adds,
            a.data.as_ptr(), a_column, a_row, b.data.as_ptr(), b_column, b_row,
            T::ONE, T::ONE, false, false, false, parallelism,
        );
    };
}

/// The `gemm` crate has no integers. Their sums are exact in any order.
fn multiply_integers<T: Scalar>(out: &mut [T], a: Matrix<T>, b: Matrix<T>, [n, k]: [usize; 2], adds: bool) {
    out.par_chunks_mut(n).with_min_len(TASK / (n * k) + 1).enumerate().for_each(|(row, sums)| {
        workers::poll();
        if !adds {
            sums.fill(T::ZERO);
        }
        for term in 0..k {
            let factor = a.at(row, term);
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = sum.plus(factor.times(b.at(term, column)));
            }
        }
    });
}
