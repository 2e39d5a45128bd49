//! The operands of a sparse product as CSR matrices, and the loop over the terms of a row of their product.

use std::borrow::Cow;
use std::ops::Range;

use goalc_base::Result;

use super::listed::Matrix;
use crate::DType;
use crate::storage::element::Scalar;
use crate::storage::forms::csr::{self, Csr};
use crate::storage::ordering::sort;
use crate::storage::summation::RUN;
use crate::storage::{memory, simd};

/// A CSR matrix, whose rows need not be sorted.
pub struct Rows<'a, T: Clone> {
    pub starts: Cow<'a, [u32]>,
    pub columns: Cow<'a, [u32]>,
    pub values: Cow<'a, [T]>,
    /// The form that a sparsity keeps, if these are its arrays.
    kept: Option<&'a Csr>,
}

impl<'a, T: Scalar> Rows<'a, T> {
    /// From each entry's row, column and value. Entries keep their order within a row.
    pub fn new(rows: Vec<u32>, count: usize, columns: Vec<u32>, values: &'a [T]) -> Result<Self> {
        if let Some(starts) = csr::starts_if_sorted(&rows, count)? {
            return Ok(Self { starts: starts.into(), columns: columns.into(), values: values.into(), kept: None });
        }
        let sorted = sort::by_small_keys(&rows, count, &columns, values)?;
        Ok(Self { starts: sorted.starts.into(), columns: sorted.tags.into(), values: sorted.values.into(), kept: None })
    }

    pub(super) fn of(Matrix { csr, values }: &'a Matrix) -> Self {
        let (starts, columns) = (Cow::from(&**csr.starts), csr.columns.as_slice().into());
        Self { starts, columns, values: T::view(values).into(), kept: Some(csr) }
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where the entries of some rows lie.
    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start] as usize..self.starts[rows.end] as usize
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (&[u32], &[T]) {
        let span = self.span(row..row + 1);
        (&self.columns[span.clone()], &self.values[span])
    }

    #[inline(always)]
    pub fn row_len(&self, row: u32) -> usize {
        self.span(row as usize..row as usize + 1).len()
    }
}

/// The columns of the second operand that have more than [`RUN`] entries, and so may get long sums.
#[derive(Default)]
pub struct LongColumns<'a> {
    pub listed: Vec<u32>,
    lengths: Cow<'a, [u8]>,
}

impl<'a> LongColumns<'a> {
    /// Empty if no row of `a` is long, since no sum is long then.
    fn of<T: Scalar>(a: &Rows<T>, b: &Rows<'a, T>, width: usize) -> Result<Self> {
        let longest_row = a.starts.iter().zip(&a.starts[1..]).fold(0, |longest, (start, end)| longest.max(end - start));
        if T::DTYPE == DType::I64 || longest_row as usize <= RUN {
            return Ok(Self::default());
        }
        let lengths: Cow<[u8]> = match b.kept {
            Some(kept) => kept.column_lengths()?.into(),
            None => csr::column_lengths(&b.columns, width)?.into(),
        };
        let is_long = |len: u8| usize::from(len) > RUN;
        let has_any = is_long(simd::vectorised(
            #[inline(always)]
            || lengths.iter().copied().fold(0, u8::max),
        ));
        let candidates = (0..).zip(if has_any { &*lengths } else { &[] });
        let listed = candidates.filter(|&(_, &len)| is_long(len)).map(|(column, _)| column).collect();
        Ok(Self { listed, lengths })
    }

    pub fn contains(&self, column: u32) -> bool {
        usize::from(self.lengths[column as usize]) > RUN
    }
}

/// The product of `a` and `b`. An inner index is a column of `a`, and so a row of `b`.
pub struct Product<'a, T: Clone> {
    pub a: Rows<'a, T>,
    pub b: Rows<'a, T>,
    /// The number of columns of `b` and of the result.
    pub width: usize,
    /// Results of a smaller magnitude are dropped.
    pub least: f64,
    pub long_columns: LongColumns<'a>,
    /// For each inner index, whether either operand has an infinity or NaN there. Empty if there is none at all.
    nonfinite_inners: Vec<bool>,
}

impl<'a, T: Scalar> Product<'a, T> {
    /// Unless all values are `finite`, there must be no stored zeros.
    pub fn new(a: Rows<'a, T>, b: Rows<'a, T>, width: usize, least: f64, finite: bool) -> Result<Self> {
        let mut nonfinite_inners = memory::zeroed::<bool>(if finite { 0 } else { b.count() })?;
        if !finite {
            for (inner, flag) in nonfinite_inners.iter_mut().enumerate() {
                *flag = !b.row(inner).1.iter().all(|value| value.finite());
            }
            for (&inner, _) in a.columns.iter().zip(&*a.values).filter(|(_, value)| !value.finite()) {
                nonfinite_inners[inner as usize] = true;
            }
        }
        Ok(Self { long_columns: LongColumns::of(&a, &b, width)?, a, b, width, least, nonfinite_inners })
    }

    /// Whether all values at an inner index are finite, so that padding with zeros does no harm.
    #[inline(always)]
    pub fn is_finite_at(&self, inner: u32) -> bool {
        self.nonfinite_inners.get(inner as usize) != Some(&true)
    }

    /// Whether a row of the result may have sums of more than [`RUN`] terms.
    #[inline(always)]
    pub fn has_long_sums(&self, row: usize) -> bool {
        !self.long_columns.listed.is_empty() && self.a.row_len(row as u32) > RUN
    }

    /// Calls `visit` with each of some entries of `a` and the row of `b` that it multiplies, and prefetches later ones.
    #[inline(always)]
    pub fn for_terms(&self, entries: Range<usize>, visit: impl FnMut(T, &[u32], &[T])) {
        self.for_fetched_terms::<false>(entries, visit);
    }

    /// As [`Product::for_terms`]. With `WHOLE_ROWS` it prefetches all of a row, which pays where rows are long and not
    /// cached.
    #[inline(always)]
    pub fn for_fetched_terms<const WHOLE_ROWS: bool>(
        &self,
        entries: Range<usize>,
        mut visit: impl FnMut(T, &[u32], &[T]),
    ) {
        // In entries. Along a longer row the hardware prefetcher takes over.
        const LONGEST_FETCHED: usize = 512;
        // How many entries of `a` ahead the start of a row is prefetched.
        const AHEAD: usize = 6;
        let (a_columns, a_values) = (&*self.a.columns, &*self.a.values);
        let (b_starts, b_columns, b_values) = (&*self.b.starts, &*self.b.columns, &*self.b.values);
        let span_of = |inner: u32| b_starts[inner as usize] as usize..b_starts[inner as usize + 1] as usize;
        for entry in entries {
            if let Some(later) = a_columns.get(entry + AHEAD..=entry + 2 * AHEAD) {
                let start = b_starts[later[0] as usize] as usize;
                simd::prefetch(b_starts, later[AHEAD] as usize);
                simd::prefetch(b_columns, start);
                simd::prefetch(b_values, start);
                simd::prefetch(b_values, start + 8);
            }
            if WHOLE_ROWS && let Some(&soon) = a_columns.get(entry + 2) {
                let span = span_of(soon);
                for place in (span.start..span.end.min(span.start + LONGEST_FETCHED)).step_by(16) {
                    simd::prefetch(b_columns, place);
                    simd::prefetch(b_values, place);
                    simd::prefetch(b_values, place + 8);
                }
            }
            let span = span_of(a_columns[entry]);
            visit(a_values[entry], &b_columns[span.clone()], &b_values[span]);
        }
    }
}
