//! Launches one pass of a sweep over arrays and loops. `teams` shapes it, `source` writes its kernel, and `pass.cu` runs.
//!
//! Long rows are cut into pieces, and long dense reductions into layers. Their totals are reduced by another pass, so
//! the order of all operations is fixed, and the same inputs give the same bits.

use std::sync::Arc;

use goalc_base::{Error, Result};
use goalc_device::DeviceArray;
use goalc_device::launch::{Argument, Grid, THREADS};

use super::axes::{Axis, merged, volume};
use super::kernels::{Kernels, PASS};
use super::lists::Indices;
use super::source::{constants, definitions};
use super::spans::Spans;
use super::teams::Teams;
use crate::DType;
use crate::kernel::sweep::{Formula, Sweep};

/// The words of arguments that every GPU takes.
const MOST_WORDS: usize = 512;

/// How the block of an array that belongs to an entry is found.
#[derive(Clone)]
pub enum Found {
    /// The array has no blocks.
    Dense,
    /// Its blocks are in the order of the entries, or for a result in that of the items.
    InOrder,
    /// By a position for each entry.
    Permuted(Indices),
    /// The same, but a position may be absent, and the values are then zero.
    Searched(Indices),
}

/// An operand or the result of a pass. Its strides are in the axes.
#[derive(Clone)]
pub struct Array {
    pub values: DeviceArray<u8>,
    pub dtype: DType,
    pub found: Found,
    /// The elements of a block.
    pub block: usize,
}

/// The items of a pass, each of which has a block of the result.
pub enum Walk {
    /// There is one, since nothing is sparse.
    Points,
    /// As `Points`, but only the elements of the result that are NaN are computed.
    Repair,
    /// So many entries.
    Entries(usize),
    /// Runs of entries. One that is shorter than `full_len` has zeros too.
    Rows { spans: Arc<Spans>, full_len: u64 },
}

pub struct Pass<'a> {
    pub sweep: &'a Sweep,
    /// The operands, and then the result. If anything is reduced, its blocks must be packed.
    pub arrays: Vec<Array>,
    pub walk: Walk,
    /// The index of each entry in each sparse mode.
    pub modes: Vec<(Indices, Axis)>,
    /// Merged loops.
    pub kept: Vec<Axis>,
    pub reduced: Vec<Axis>,
}

impl Pass<'_> {
    pub fn adds_pieces(&self) -> bool {
        matches!(&self.walk, Walk::Rows { spans, .. } if !spans.targets.is_empty())
    }
}

/// `Arguments` in `pass.cu`.
struct Words(Vec<u64>);

impl Argument for Words {
    fn parameter(&self) -> *const std::ffi::c_void {
        self.0.as_ptr().cast()
    }
}

impl Words {
    fn push_address<T>(&mut self, array: &DeviceArray<T>) {
        self.0.push(array.as_ptr() as u64);
    }

    fn push_axis(&mut self, first: u64, strides: impl IntoIterator<Item = usize>) {
        self.0.extend([first, u64::MAX / first.max(2) + 1]);
        self.0.extend(strides.into_iter().map(|stride| stride as u64));
    }
}

impl Kernels {
    pub(super) fn run(&self, mut pass: Pass) -> Result<()> {
        let teams = Teams::new(&mut pass);
        let Pass { sweep, arrays, walk, modes, kept, reduced } = &pass;
        let (target, null) = (&arrays[arrays.len() - 1], Indices::null());
        let (items, pieces) = match walk {
            Walk::Points | Walk::Repair => (1, None),
            Walk::Entries(len) => (*len, None),
            Walk::Rows { spans, .. } => (spans.len(), self.pieces(spans, teams.piece_len)?),
        };
        let piece_count = pieces.as_ref().map_or(0, |pieces| pieces.owners.len());
        let parts = if teams.layers > 1 { teams.layers * items } else { piece_count };
        let partial_bytes = parts * target.block * sweep.dtype.size();
        let partial: DeviceArray<u8> = self.gpu.allocate(partial_bytes)?;
        let took_part: DeviceArray<u8> = self.gpu.allocate(if sweep.conditions > 0 { partial_bytes } else { 0 })?;

        let mut words = Words(Vec::with_capacity(128));
        for Array { values, found, block, .. } in arrays {
            words.push_address(values);
            words.push_address(if let Found::Permuted(at) | Found::Searched(at) = found { at } else { &null });
            words.0.push(*block as u64);
        }
        words.0.extend(
            [items + piece_count, teams.layers, volume(reduced), teams.span, teams.rounds].map(|count| count as u64),
        );
        [&partial, &took_part].into_iter().for_each(|array| words.push_address(array));
        let (of_rows, full_len) = match walk {
            Walk::Rows { spans, full_len } => ([&spans.starts, &spans.targets], *full_len),
            _ => ([&null; 2], 0),
        };
        let of_pieces = pieces.as_ref().map_or([&null; 3], |own| [&own.long_rows, &own.spans.starts, &own.owners]);
        of_rows.into_iter().chain(of_pieces).for_each(|list| words.push_address(list));
        words.0.extend([piece_count as u64, teams.piece_len as u64, full_len].into_iter().chain(constants(sweep)));
        let unused = || std::iter::repeat_n(0, arrays.len());
        words.push_axis(volume(kept) as u64, unused());
        modes.iter().for_each(|(indices, axis)| words.push_axis(indices.as_ptr() as u64, axis.strides.iter().copied()));
        kept.iter().chain(reduced).for_each(|axis| words.push_axis(axis.len, axis.strides.iter().copied()));
        words.push_axis(0, unused());
        if words.0.len() > MOST_WORDS {
            let (loops, operands) = (modes.len() + kept.len() + reduced.len(), arrays.len() - 1);
            return Err(Error::too_large(format!(
                "a step on the GPU cannot have {loops} loops over {operands} operands"
            )));
        }

        let used =
            |array: usize| (0..).zip(modes).map(|(bit, mode)| u64::from(mode.1.strides[array] != 0) << bit).sum();
        let used = Vec::from_iter((0..arrays.len()).map(used));
        let definitions = definitions(sweep, arrays, &used, &teams, [modes.len(), kept.len(), reduced.len()]);
        let lanes = teams.inner_lanes * teams.entry_lanes;
        let grid = Grid::tiles(
            ((items + piece_count) * teams.layers).saturating_mul(volume(kept) * lanes),
            teams.rounds * THREADS,
        );
        self.gpu.launch(PASS.of(sweep.dtype.name()).defining(&definitions), "pass", grid, &[&words])?;
        if parts == 0 {
            return Ok(());
        }

        let totals = [partial, took_part].into_iter().take(1 + sweep.conditions.min(1));
        let last = Sweep { formula: Formula::identity(), conditions: sweep.conditions.min(1), ..(*sweep).clone() };
        let alike = |len: usize, of_totals: usize, of_target: usize| Axis {
            len: len as u64,
            strides: std::iter::repeat_n(of_totals, 1 + last.conditions).chain([of_target]).collect(),
        };
        let (walk, found, block, layers) = match pieces {
            Some(pieces) => (Walk::Rows { spans: pieces.spans.clone(), full_len: 0 }, Found::InOrder, target.block, 1),
            None => (Walk::Points, Found::Dense, items * target.block, teams.layers),
        };
        let totals = totals.map(|values| Array { values, dtype: sweep.dtype, found: found.clone(), block });
        let arrays = totals.chain([Array { block, ..target.clone() }]).collect();
        let (kept, reduced) = (merged([alike(block, 1, 1)]), merged([alike(layers, block, 0)]));
        self.run(Pass { sweep: &last, arrays, walk, modes: Vec::new(), kept, reduced })
    }
}
