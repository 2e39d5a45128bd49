//! The product of large tiles with tiny ones, as when an operator acts on the spins of a state. Each tile of the result
//! is then a linear combination of a few arrays, and packing those would cost more than the arithmetic.

use goalc_base::Result;

use super::Operand;
use crate::kernel::{Context, Label};
use crate::storage::element::Scalar;
use crate::storage::summation::RUN;
use crate::storage::tiles::Tiled;
use crate::storage::tiles::pairing::{Line, Pairing, Roles};
use crate::storage::tiles::view::View;

/// The most columns and terms of a tiny tile. With more, the panels of a matrix product are mostly filled.
const LONGEST_SIDE: usize = 4;
/// The fewest rows of a large tile, on average, that repay a loop over them for each element of the tiny one.
const FEWEST_ROWS: usize = 256;

pub(super) fn suits(roles: &Roles, Pairing { rows, columns, terms, .. }: &Pairing) -> bool {
    let points = |lines: &[Line]| lines.iter().map(|line| line.len).sum::<usize>();
    roles.batch.is_empty()
        && columns.iter().chain(terms).all(|line| line.len <= LONGEST_SIDE)
        && points(terms) <= RUN
        && points(rows) >= FEWEST_ROWS * rows.len()
}

/// The values must be finite.
pub(super) fn multiply<T: Scalar>(
    cx: &Context,
    [a, b]: [&Operand; 2],
    roles: &Roles,
    pairing: Pairing,
    out: &[Label],
) -> Result<Tiled> {
    let Pairing { grids: [a_grid, b_grid], entries: [first, second], rows, terms, weights, result, places, .. } =
        pairing;
    let (large, tiny) = (a.tiled.reader(a_grid)?, b.tiled.reader(b_grid)?);
    let [a_own, a_summed] = [&roles.own[0], &roles.summed].map(|labels| a.modes(labels));
    let [b_own, b_summed] = [&roles.own[1], &roles.summed].map(|labels| b.modes(labels));
    let labels = roles.own[1].iter().chain(&roles.own[0]);
    let layout = Vec::from_iter(labels.filter_map(|label| out.iter().position(|own| own == label)));
    let filled = Tiled::filled::<T, ()>((result, &layout), cx.limit, false, &|_, sums, scratch| {
        let [row, column] = places[scratch.tile];
        sums.fill(T::ZERO);
        for entry in first[first.partition_point(|entry| entry.line < row)..].iter().take_while(|e| e.line == row) {
            let partner = second.binary_search_by_key(&(entry.term, column), |other| (other.term, other.line));
            let Some(partner) = partner.ok().map(|at| &second[at]).filter(|other| other.norm >= entry.norm) else {
                continue;
            };
            let (arrays, factors) = (large.view(&entry.piece), tiny.view(&partner.piece));
            let weight = T::from_complex((weights[entry.term as usize] as f64).into());
            for term in 0..terms[entry.term as usize].len {
                let array = View { start: arrays.start + arrays.offset(&a_summed, term), ..arrays.clone() };
                for (point, sums) in sums.chunks_mut(rows[row as usize].len).enumerate() {
                    let place = factors.start + factors.offset(&b_summed, term) + factors.offset(&b_own, point);
                    let factor = factors.phase.of(tiny.data::<T>()[place]).times(weight);
                    if !factor.is_zero() {
                        array.add(factor, large.data(), &a_own, sums, &mut scratch.tables);
                    }
                }
            }
        }
    });
    Ok(filled?.0)
}
