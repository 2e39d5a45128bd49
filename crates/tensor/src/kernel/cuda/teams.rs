//! Decides how the threads of a pass share its points: how wide their loads are, and how many lanes reduce together.

use super::axes::{Axis, blocked, merged, volume};
use super::pass::{Pass, Walk};
use super::source::is_sum_of_products;
use crate::DType;
use crate::kernel::sweep::Reduction;
use crate::storage::summation::RUN;

const WARP: usize = 32;
/// The widest load.
const VECTOR_BYTES: usize = 16;
/// The points that a lane loads before it uses any.
const LOADS_AHEAD: usize = 4;
/// So many lanes with the widest loads read two whole memory sectors.
const FEWEST_LANES: usize = 4;
/// A pass of fewer points takes as long as its launch however it runs, so all such passes share one plain kernel.
const FEWEST_TUNED_POINTS: usize = 1 << 15;
/// Long reductions are split until there are this many threads, which fill the largest GPUs twice.
const ENOUGH_THREADS: usize = 1 << 19;
/// The fewest terms for each lane of a split reduction. With fewer, adding the parts would cost more than it saves.
const FEWEST_TERMS: usize = 64;
/// A lane takes at most about so many entries of a row, so that a long row does not hold up its warp.
const ENTRIES_PER_LANE: usize = 16;
/// The most groups of teams that a block takes in turn, where neighbouring entries may read the same rows.
const MOST_ROUNDS: usize = 8;
/// Rows are not cut into shorter pieces, since the totals of those would cost too much beside their entries.
const SHORTEST_PIECE: usize = 64;

/// How a pass runs. `pass.cu` describes the fields that it has as constants.
#[derive(Default)]
pub struct Teams {
    pub has_rows: bool,
    pub repairs: bool,
    /// Whether offsets need 64 bits.
    pub is_wide: bool,
    /// The elements of a load, and which operands are contiguous along them. The others repeat.
    pub vector: usize,
    pub are_vectors: Vec<bool>,
    pub is_vector_reduced: bool,
    pub inner_lanes: usize,
    pub entry_lanes: usize,
    pub loads_ahead: usize,
    pub rounds: usize,
    /// A bit for each operand that strides along a reduced loop. The others are loaded once for each entry.
    pub reduced_arrays: usize,
    pub is_compensated: bool,
    pub is_optimistic: bool,
    /// The most entries of a row that one team takes.
    pub piece_len: usize,
    /// The parts into which the reduced loops are split, and the positions of each.
    pub layers: usize,
    pub span: usize,
}

/// The least stride of an array in some loops, or `usize::MAX` if it repeats along all of them.
fn least_stride(axes: &[Axis], array: usize) -> usize {
    axes.iter().map(|axis| axis.strides[array]).filter(|&stride| stride > 0).min().unwrap_or(usize::MAX)
}

impl Teams {
    /// Also rewrites the loops of the pass to suit.
    pub fn new(pass: &mut Pass) -> Self {
        let (entries, rows) = match &pass.walk {
            Walk::Points | Walk::Repair => (1, None),
            Walk::Entries(len) => (*len, None),
            Walk::Rows { spans, .. } => (spans.entries, Some(spans.len())),
        };
        let (repairs, operands) = (matches!(pass.walk, Walk::Repair), pass.arrays.len() - 1);
        let mut teams = Self {
            has_rows: rows.is_some(),
            repairs,
            vector: 1,
            are_vectors: vec![false; operands],
            inner_lanes: 1,
            entry_lanes: 1,
            loads_ahead: if rows.is_some() || volume(&pass.reduced) > 1 { LOADS_AHEAD } else { 1 },
            ..Self::default()
        };
        let points = entries.saturating_mul(volume(&pass.kept)).saturating_mul(volume(&pass.reduced));
        if (points >= FEWEST_TUNED_POINTS || pass.adds_pieces()) && !repairs {
            teams.tune(pass, rows.map(|rows| entries.div_ceil(rows.max(1))));
        }

        let (kept, reduced, lanes) = (volume(&pass.kept), volume(&pass.reduced), teams.inner_lanes * teams.entry_lanes);
        let threads = rows.map_or(entries, |rows| rows + entries / SHORTEST_PIECE * 2).saturating_mul(kept * lanes);
        let wanted_layers = if teams.has_rows || repairs { 1 } else { ENOUGH_THREADS.div_ceil(threads.max(1)) };
        teams.span = reduced.div_ceil(wanted_layers).max(FEWEST_TERMS * lanes).min(reduced);
        teams.layers = reduced.div_ceil(teams.span);
        teams.piece_len = (ENTRIES_PER_LANE * teams.entry_lanes).max(SHORTEST_PIECE);
        let gathers_rows = !teams.has_rows && !pass.modes.is_empty() && kept * reduced > 1;
        teams.rounds = if gathers_rows { (threads / ENOUGH_THREADS).clamp(1, MOST_ROUNDS) } else { 1 };
        let varies = |&array: &usize| least_stride(&pass.reduced, array) < usize::MAX;
        teams.reduced_arrays = (0..operands).filter(varies).fold(0, |bits, array| bits | 1 << (array % 64));
        let entries_of_lane = if teams.has_rows { teams.piece_len / teams.entry_lanes } else { 1 };
        let terms = entries_of_lane.saturating_mul(teams.span.div_ceil(teams.inner_lanes));
        teams.is_compensated = pass.sweep.reduction == Reduction::Sum && pass.sweep.dtype != DType::I64 && terms > RUN;
        let longest = pass.arrays.iter().map(|array| array.values.len() / array.dtype.size());
        let partial = threads.saturating_mul(teams.layers * teams.vector);
        teams.is_wide = longest.chain([partial, reduced]).any(|count| count > i32::MAX as usize);
        teams
    }

    fn tune(&mut self, pass: &mut Pass, row_len: Option<usize>) {
        let has_loops =
            |&array: &usize| least_stride(&pass.kept, array).min(least_stride(&pass.reduced, array)) < usize::MAX;
        let largest = (0..pass.arrays.len() - 1).filter(has_loops).max_by_key(|&array| pass.arrays[array].values.len());
        // If the largest operand is contiguous along the reduction, lanes share that, so that their loads coalesce.
        let shares_reduction =
            largest.is_some_and(|array| least_stride(&pass.reduced, array) < least_stride(&pass.kept, array));
        self.vectorise(pass, shares_reduction);
        if self.vector == 1 {
            pass.kept = blocked(std::mem::take(&mut pass.kept));
            pass.reduced = blocked(std::mem::take(&mut pass.reduced));
        }
        let (kept, reduced) = (volume(&pass.kept), volume(&pass.reduced));
        let lanes_for = |terms: usize| terms.div_ceil(LOADS_AHEAD).next_power_of_two();
        if shares_reduction {
            // An entry's reduction is short, so there it pays to have fewer totals to combine, and more teams at once.
            let is_at_entries = !pass.modes.is_empty();
            let wanted = lanes_for(if is_at_entries { reduced / 2 } else { reduced });
            self.inner_lanes = wanted.max(1 << reduced.min(FEWEST_LANES).ilog2()).min(WARP);
            self.loads_ahead = self.loads_ahead.min(if is_at_entries { LOADS_AHEAD / 2 } else { LOADS_AHEAD });
        }
        if let Some(len) = row_len {
            let most = WARP / (self.inner_lanes * kept.min(WARP).next_power_of_two()).min(WARP);
            // The rows that are made of pieces are few, and some are long.
            self.entry_lanes = if pass.adds_pieces() { most } else { lanes_for(len).min(most) };
        }
        self.is_optimistic = self.loads_ahead > 1 && pass.sweep.dtype != DType::I64 && is_sum_of_products(pass.sweep);
    }

    /// Loads several elements of the first kept or reduced loop at once, if they are aligned in every array.
    fn vectorise(&mut self, pass: &mut Pass, is_reduced: bool) {
        let (size, target) = (pass.sweep.dtype.size(), pass.arrays.len() - 1);
        let (width, own) = (VECTOR_BYTES / size, if is_reduced { &pass.reduced } else { &pass.kept });
        let Some(first) = own.first().filter(|first| width > 1 && first.len.is_multiple_of(width as u64)) else {
            return;
        };
        let suits = |array: usize| {
            let axes = pass.modes.iter().map(|mode| &mode.1).chain(&pass.kept).chain(&pass.reduced);
            let mut others = axes.filter(|axis| !std::ptr::eq(*axis, first)).map(|axis| axis.strides[array]);
            let own = &pass.arrays[array];
            let is_aligned = own.values.as_ptr().addr().is_multiple_of(VECTOR_BYTES)
                && own.block.is_multiple_of(width)
                && others.all(|stride| stride.is_multiple_of(width));
            first.strides[array] == 0 || first.strides[array] == 1 && own.dtype.size() == size && is_aligned
        };
        if (0..=target).all(suits) {
            (self.vector, self.is_vector_reduced) = (width, is_reduced);
            self.are_vectors = first.strides[..target].iter().map(|&stride| stride == 1).collect();
            let loops = merged(std::iter::once(first.stepped(width as u64)).chain(own[1..].iter().cloned()));
            *(if is_reduced { &mut pass.reduced } else { &mut pass.kept }) = loops;
        }
    }
}
