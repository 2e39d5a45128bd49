//! The rows of a min-plus, max-times or similar product of two sparse operands, by Gustavson's algorithm.

use super::{Partial, Semiring};
use crate::kernel::output::Piece;
use crate::kernel::rows::Product;
use crate::storage::element::Scalar;

/// One thread's arrays, which grow when they are first used.
pub struct Extremes<T> {
    totals: Vec<T>,
    /// Whether the current row has a total in each column.
    is_taken: Vec<bool>,
    taken: Vec<u32>,
}

impl<T: Scalar> Extremes<T> {
    pub fn new() -> Self {
        Self { totals: Vec::new(), is_taken: Vec::new(), taken: Vec::new() }
    }

    /// Appends a row that has `work` terms. The semiring's matrix is the second operand. Neither may store zeros, and
    /// the row has an entry wherever it has a term, even if its value is zero.
    pub fn row(&mut self, semiring: Semiring, product: &Product<T>, row: usize, work: usize, piece: &mut Piece<T>) {
        if self.totals.is_empty() {
            (self.totals, self.is_taken) =
                (vec![semiring.reduction.identity(); product.width], vec![false; product.width]);
        }
        self.taken.resize(self.taken.len().max(work.min(product.width) + 1), 0);
        let (totals, is_taken, taken) =
            (&mut self.totals[..product.width], &mut self.is_taken[..product.width], &mut self.taken[..]);
        let mut count = 0;
        semiring.specialised::<T, _>(
            #[inline(always)]
            |semiring| {
                product.for_terms(
                    product.a.span(row..row + 1),
                    #[inline(always)]
                    |x, columns, values| {
                        for (&column, &a) in columns.iter().zip(values) {
                            let total = &mut totals[column as usize];
                            *total = semiring.step(Partial { total: *total, taken: T::ZERO }, a, x).total;
                            taken[count] = column;
                            count += usize::from(!std::mem::replace(&mut is_taken[column as usize], true));
                        }
                    },
                );
            },
        );
        piece.push_row(row, count, |columns, values| {
            columns.copy_from_slice(&taken[..count]);
            for (value, &column) in values.iter_mut().zip(&*taken) {
                *value = std::mem::replace(&mut totals[column as usize], semiring.reduction.identity());
                is_taken[column as usize] = false;
            }
            count
        });
    }
}
