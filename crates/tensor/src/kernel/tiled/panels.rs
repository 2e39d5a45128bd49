//! The innermost loops of a product of tiles: packing a block into panels, and multiplying panels in registers.
//!
//! This is the scheme of Goto and van de Geijn (2008), with one change. The sums stay in registers across all pairs of
//! blocks that add to one place, so that many small blocks cost as little as one deep one.

use std::ops::Range;

use crate::storage::element::Scalar;
use crate::storage::simd::{prefetch, with_widest_arithmetic};
use crate::storage::summation::Compensated;
use crate::storage::tiles::view::{Tables, View};

/// Some rows or columns of a tile, and some of their terms, at one point of the batch. Each comes with the modes that
/// it is a range of.
pub(super) struct Block<'a> {
    pub batch: (&'a [usize], usize),
    pub lines: (&'a [usize], Range<usize>),
    pub terms: (&'a [usize], Range<usize>),
}

/// Copies a block into panels of `WIDTH` lines, term by term. The last panel is filled up with zeros.
pub(super) fn pack<T: Scalar, const WIDTH: usize>(
    (view, data): (&View, &[T]),
    Block { batch, lines, terms }: Block,
    panels: &mut [[T; WIDTH]],
    tables: &mut Tables,
) {
    view.offsets(lines.0, lines.1, &mut tables.outer);
    view.offsets(terms.0, terms.1, &mut tables.inner);
    let (data, terms) = (&data[view.start + view.offset(batch.0, batch.1)..], &tables.inner[..]);
    for (panel, lines) in panels.chunks_exact_mut(terms.len()).zip(tables.outer.chunks(WIDTH)) {
        match <&[usize; WIDTH]>::try_from(lines) {
            Ok(lines) if (0..WIDTH).all(|lane| lines[lane] == lines[0] + lane) => {
                panel
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(to, term)| to.copy_from_slice(&data[lines[0] + term..][..WIDTH]));
            }
            Ok(lines) => {
                for (to, term) in panel.iter_mut().zip(terms) {
                    (0..WIDTH).for_each(|lane| to[lane] = data[lines[lane] + term]);
                }
            }
            Err(_) => {
                for (to, term) in panel.iter_mut().zip(terms) {
                    *to = [T::ZERO; WIDTH];
                    to.iter_mut().zip(lines).for_each(|(to, line)| *to = data[line + term]);
                }
            }
        }
    }
    view.phase.apply(panels.as_flattened_mut());
}

/// Two packed blocks to multiply: where the first panel of each starts, and the terms of a panel.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub starts: [usize; 2],
    pub depth: usize,
}

/// The matrix to which products are added.
pub(super) struct Target<'a, T> {
    pub sums: &'a mut [T],
    /// What rounding has left out of each sum, if so many products are added that it must be carried along.
    pub errors: Option<&'a mut [T]>,
    pub rows: usize,
    pub columns: usize,
    /// From one row to the next.
    pub stride: usize,
}

/// Adds the products of some pairs of blocks.
pub(super) fn multiply<T: Scalar, const ROWS: usize, const COLUMNS: usize>(
    pairs: &[Pair],
    (a, b): (&[[T; ROWS]], &[[T; COLUMNS]]),
    mut target: Target<T>,
) {
    with_widest_arithmetic(
        #[inline(always)]
        |is_fused| {
            for j in 0..target.columns.div_ceil(COLUMNS) {
                for i in 0..target.rows.div_ceil(ROWS) {
                    let mut sums = [[T::ZERO; COLUMNS]; ROWS];
                    (0..ROWS).for_each(|row| prefetch(target.sums, (i * ROWS + row) * target.stride + j * COLUMNS));
                    for &Pair { starts, depth } in pairs {
                        let panels = (&a[starts[0] + i * depth..][..depth], &b[starts[1] + j * depth..][..depth]);
                        sums = accumulated(sums, panels, is_fused);
                    }
                    target.add(sums, i * ROWS, j * COLUMNS);
                }
            }
        },
    );
}

#[inline(always)]
fn accumulated<T: Scalar, const ROWS: usize, const COLUMNS: usize>(
    mut sums: [[T; COLUMNS]; ROWS],
    (a, b): (&[[T; ROWS]], &[[T; COLUMNS]]),
    is_fused: bool,
) -> [[T; COLUMNS]; ROWS] {
    for (a, b) in a.iter().zip(b) {
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                let (x, y, sum) = (a[row], b[column], sums[row][column]);
                sums[row][column] = if is_fused { x.fused_times_plus(y, sum) } else { sum.plus(x.times(y)) };
            }
        }
    }
    sums
}

impl<T: Scalar> Target<'_, T> {
    /// Adds as much of a small matrix as lies within this one.
    #[inline(always)]
    fn add<const ROWS: usize, const COLUMNS: usize>(&mut self, parts: [[T; COLUMNS]; ROWS], row: usize, column: usize) {
        let width = COLUMNS.min(self.columns - column);
        for (row, parts) in (row..self.rows).zip(&parts) {
            let start = row * self.stride + column;
            let sums = &mut self.sums[start..][..width];
            match (&mut self.errors, <&mut [T; COLUMNS]>::try_from(&mut *sums)) {
                (None, Ok(sums)) => *sums = std::array::from_fn(|lane| sums[lane].plus(parts[lane])),
                (None, Err(_)) => sums.iter_mut().zip(parts).for_each(|(sum, &part)| *sum = sum.plus(part)),
                (Some(errors), _) => add_compensated(sums, &mut errors[start..], parts),
            }
        }
    }
}

#[inline(never)]
fn add_compensated<T: Scalar>(sums: &mut [T], errors: &mut [T], parts: &[T]) {
    for ((sum, error), &part) in sums.iter_mut().zip(errors).zip(parts) {
        let mut total = Compensated { sum: *sum, error: *error };
        total.add(part);
        (*sum, *error) = (total.sum, total.error);
    }
}
