//! The structure of a product of two tiled tensors: which tiles meet, and which tiles the result has.
//!
//! The operands are seen as block-sparse matrices. A row is a tile of the first operand's own and the batch labels, a
//! column one of the second operand's own labels, and a term one of the batch and the summed labels. The result's
//! pattern follows row by row, as in Gustavson's method. Symmetry leaves one result and one term of each orbit.

use goalc_base::Result;
use hashbrown::HashMap;

use super::cover::{Mapped, common_grid};
use super::map::{Grid, Parts, Piece, TileMap, align, cut_for};
use crate::storage::memory;
use crate::symmetry::infer;
use crate::{Label, workers};

/// The labels of a product by their role.
pub struct Roles {
    /// In both operands and the result.
    pub batch: Vec<Label>,
    /// In the result, and in the first operand or the second.
    pub own: [Vec<Label>; 2],
    /// In both operands only.
    pub summed: Vec<Label>,
}

impl Roles {
    /// Each role is in the order of `labels`. None if a label is summed within one operand.
    pub fn new([a, b]: [&[Label]; 2], out: &[Label]) -> Option<Self> {
        let of = |labels: &[Label], other: &[Label], is_shared: bool, is_kept: bool| {
            Vec::from_iter(
                labels.iter().copied().filter(|l| (other.contains(l), out.contains(l)) == (is_shared, is_kept)),
            )
        };
        (of(a, b, false, false).is_empty() && of(b, a, false, false).is_empty()).then(|| Self {
            batch: of(a, b, true, true),
            own: [of(a, b, false, true), of(b, a, false, true)],
            summed: of(a, b, true, false),
        })
    }
}

/// A tile of an operand, as an entry of its matrix.
pub struct Entry {
    /// Its row in the first operand, and its column in the second.
    pub line: u32,
    pub term: u32,
    pub piece: Piece,
    /// In the second operand, a bound on its norm. In the first, the least norm of a tile that it is multiplied by.
    pub norm: f64,
}

/// Leaves out products of tiles that are too small to matter, by the rule of DBCSR: a row with `n` tiles skips those
/// whose norms multiply to less than `least / n`. All that an element of the result loses is then less than `least`.
pub struct Screen {
    pub least: f64,
    /// The Frobenius norm of each stored tile of the operands.
    pub norms: [Vec<f64>; 2],
}

/// A row, a column or a term.
pub struct Line {
    /// Of the batch labels, if it has any, and then of the others.
    pub parts: Parts,
    /// The points of the batch labels, and of the others.
    pub batch: usize,
    pub len: usize,
}

pub struct Pairing {
    /// The finer grid on which each operand is read.
    pub grids: [Grid; 2],
    /// The first operand's by row and term, and the second's by term and column.
    pub entries: [Vec<Entry>; 2],
    pub rows: Vec<Line>,
    pub columns: Vec<Line>,
    pub terms: Vec<Line>,
    /// How many terms each stands for.
    pub weights: Vec<usize>,
    /// Its tiles are in the order of their rows.
    pub result: TileMap,
    /// The row and the column of each tile of the result.
    pub places: Vec<[u32; 2]>,
    pub multiply_adds: f64,
}

/// Numbers the tiles of some labels as they are first seen.
struct Numbering<'a> {
    grid: &'a Grid,
    /// The labels' places in the grid. The first `batch` are the batch labels'.
    places: Vec<usize>,
    batch: usize,
    numbers: HashMap<Parts, u32>,
    lines: Vec<Line>,
}

impl Numbering<'_> {
    /// `parts` has one for each label of the grid.
    fn number(&mut self, parts: &[u32]) -> u32 {
        let parts = Parts::from_iter(self.places.iter().map(|&place| parts[place]));
        *self.numbers.entry(parts).or_insert_with_key(|parts| {
            let mut sizes = self.places.iter().zip(parts).map(|(&place, &part)| self.grid[place].size(part));
            let batch = sizes.by_ref().take(self.batch).product();
            self.lines.push(Line { parts: parts.clone(), batch, len: sizes.product() });
            self.lines.len() as u32 - 1
        })
    }

    fn write(&self, line: u32, parts: &mut [u32]) {
        self.places.iter().zip(&self.lines[line as usize].parts).for_each(|(&place, &part)| parts[place] = part);
    }
}

impl Pairing {
    /// None if tiles do not suit the product.
    pub fn new(operands: [Mapped; 2], roles: &Roles, out: &[Label], screen: Option<Screen>) -> Result<Option<Self>> {
        let labels = [out, &roles.summed].concat();
        let symmetry = infer::product(operands.map(|operand| operand.as_use()), out, &roles.summed);
        let mut grid = common_grid(&operands, &labels)?;
        cut_for(&mut grid[..out.len()], &symmetry.result)?;
        align(&mut grid[out.len()..], &symmetry.terms)?;
        if operands.iter().any(|operand| operand.is_shattered_by(&grid, &labels)) {
            return Ok(None);
        }
        let numbering = |batch: &[Label], others: &[Label]| {
            let places = batch.iter().chain(others).filter_map(|l| labels.iter().position(|own| own == l)).collect();
            Numbering { grid: &grid, places, batch: batch.len(), numbers: HashMap::new(), lines: Vec::new() }
        };
        let mut lines = [numbering(&roles.batch, &roles.own[0]), numbering(&[], &roles.own[1])];
        let mut terms = numbering(&roles.batch, &roles.summed);
        let grids = operands.map(|operand| operand.grid_within(&grid, &labels));
        let (mut entries, mut parts) = ([Vec::new(), Vec::new()], Parts::from_elem(0, labels.len()));
        for side in 0..2 {
            let (places, pieces) = (operands[side].places(&labels), operands[side].map.pieces(&grids[side])?);
            // Each piece may start a line and a term too.
            let _lines = memory::claim_array::<(Parts, Line)>(2 * pieces.len())?;
            let _entries = memory::reserve(&mut entries[side], pieces.len())?;
            for piece in pieces {
                places.iter().zip(&piece.parts).for_each(|(&place, &part)| parts[place] = part);
                if symmetry.terms.is_least(&parts[out.len()..]) {
                    let (line, term) = (lines[side].number(&parts), terms.number(&parts));
                    entries[side].push(Entry { line, term, piece, norm: 0.0 });
                }
            }
        }
        entries[0].sort_unstable_by_key(|entry| (entry.line, entry.term));
        entries[1].sort_unstable_by_key(|entry| (entry.term, entry.line));
        let weights =
            terms.lines.iter().map(|term| symmetry.terms.orbit_size(&term.parts[roles.batch.len()..])).collect();
        let mut pairing = Self {
            grids,
            entries,
            rows: Vec::new(),
            columns: Vec::new(),
            terms: terms.lines,
            weights,
            result: TileMap::empty(grid[..out.len()].to_vec(), symmetry.result),
            places: Vec::new(),
            multiply_adds: 0.0,
        };
        screen.iter().for_each(|screen| pairing.set_norms(screen));
        pairing.find_result(&lines)?;
        [pairing.rows, pairing.columns] = lines.map(|numbering| numbering.lines);
        Ok(Some(pairing))
    }

    fn set_norms(&mut self, Screen { least, norms }: &Screen) {
        for row in self.entries[0].chunk_by_mut(|a, b| a.line == b.line) {
            let terms: usize = row.iter().map(|entry| self.weights[entry.term as usize]).sum();
            row.iter_mut().for_each(|entry| entry.norm = least / (terms as f64 * norms[0][entry.piece.tile as usize]));
        }
        self.entries[1].iter_mut().for_each(|entry| entry.norm = norms[1][entry.piece.tile as usize]);
    }

    fn find_result(&mut self, [rows, columns]: &[Numbering; 2]) -> Result<()> {
        let [first, second] = &self.entries;
        let starts =
            memory::collected((0..self.terms.len() as u32 + 1).map(|t| second.partition_point(|e| e.term < t)))?;
        let lines = memory::collected(second.iter().map(|entry| (entry.line, entry.norm)))?;
        // The length of each column's sums in the current row, and the columns for which that is not 0.
        let (mut depths, mut reached) = (memory::zeroed::<usize>(columns.lines.len())?, Vec::new());
        let mut parts = Parts::from_elem(0, self.result.order());
        for entries in first.chunk_by(|a, b| a.line == b.line) {
            workers::poll();
            for (term, least) in entries.iter().map(|entry| (entry.term as usize, entry.norm)) {
                for &(column, _) in lines[starts[term]..starts[term + 1]].iter().filter(|(_, norm)| *norm >= least) {
                    if depths[column as usize] == 0 {
                        reached.push(column);
                    }
                    depths[column as usize] += self.terms[term].len;
                }
            }
            reached.sort_unstable();
            let (row, _claim) = (entries[0].line, memory::reserve(&mut self.places, reached.len())?);
            let height = rows.lines[row as usize].batch as f64 * rows.lines[row as usize].len as f64;
            rows.write(row, &mut parts);
            for column in reached.drain(..) {
                let depth = std::mem::take(&mut depths[column as usize]);
                columns.write(column, &mut parts);
                if self.result.symmetry.is_least(&parts) {
                    self.result.push(&parts)?;
                    self.places.push([row, column]);
                    self.multiply_adds += height * columns.lines[column as usize].len as f64 * depth as f64;
                }
            }
        }
        Ok(())
    }
}
