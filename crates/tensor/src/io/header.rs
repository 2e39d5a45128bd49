//! What the lines above a text file's entries say about them, in the same terms for every dialect.
//!
//! `dialect` fills it in, `body` parses the entries by it, and `text` makes the tensor.

use super::{Fault, Reading};
use crate::storage::tensor::MOST_MODES;

/// What indices count from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Base {
    /// The format, the file or the caller says.
    Stated(u64),
    /// The caller says, for each mode.
    StatedByMode(Vec<u64>),
    /// All modes count alike: from 0 if any index is 0, and otherwise from 1.
    Detected,
    /// From 0 if every mode has a 0, and from 1 if none has. SPLATT lets each mode count on its own, and other programs
    /// do not, so any other file is ambiguous.
    DetectedIfModesAgree,
}

impl Base {
    /// The base of a mode, if it is known before the entries are read.
    pub fn stated(&self, mode: usize) -> Option<u64> {
        match self {
            Self::Stated(base) => Some(*base),
            Self::StatedByMode(bases) => Some(bases[mode]),
            Self::Detected | Self::DetectedIfModesAgree => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Entries,
    FirstIndexFastest,
    LastIndexFastest,
}

/// Other readings of a file without a header, which only all of its entries can rule out. `ambiguity` does that.
#[derive(Debug, Clone, Default)]
pub struct OtherReadings {
    /// The number of the first line of entries.
    pub first_line: u64,
    /// That line's numbers, if they could be a shape and a number of entries.
    pub size: Option<Vec<u64>>,
    /// Whether the lines could be the rows of a dense table.
    pub table: bool,
}

#[derive(Debug, Clone)]
pub struct Header {
    pub order: usize,
    pub shape: Option<Vec<u64>>,
    /// The entries, or the values of a dense layout, that follow.
    pub count: Option<u64>,
    /// The numbers in one value: none in a pattern, two if it is complex.
    pub parts: usize,
    /// Whether the file says that its values are floating-point, so that one without a decimal point is no integer.
    pub is_floating_point: bool,
    pub base: Base,
    pub symmetry: Symmetry,
    pub layout: Layout,
    /// The values on each line of a dense table without a header. Each such line counts as one entry.
    pub table_width: Option<usize>,
    /// Whether each line starts with a label, as data frames are saved. It is skipped.
    pub has_row_labels: bool,
    /// Whether both modes number the vertices of one graph, and so have one extent.
    pub is_graph: bool,
    pub delimiter: u8,
    pub other_readings: OtherReadings,
}

impl Header {
    /// A list of entries with one real value each.
    pub fn new(order: usize, shape: Option<Vec<u64>>, count: Option<u64>, base: Base) -> Self {
        Self {
            order,
            shape,
            count,
            parts: 1,
            is_floating_point: false,
            base,
            symmetry: Symmetry::General,
            layout: Layout::Entries,
            table_width: None,
            has_row_labels: false,
            is_graph: false,
            delimiter: b' ',
            other_readings: OtherReadings::default(),
        }
    }

    /// The same shape, with a value for every element or for those of the lower triangle. `line` has the shape.
    pub fn dense(self, layout: Layout, line: u64) -> Reading<Self> {
        let shape = self.shape.as_deref().unwrap_or_default();
        let count = match self.symmetry {
            Symmetry::General => shape.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent)),
            Symmetry::Skew => shape[0].checked_mul(shape[0].saturating_sub(1)).map(|twice| twice / 2),
            _ => shape[0].checked_mul(shape[0].saturating_add(1)).map(|twice| twice / 2),
        };
        if count.is_none() {
            return Err(Fault::At(line, format!("a dense tensor of shape {shape:?} is too large")));
        }
        Ok(Self { layout, count, ..self })
    }

    pub fn is_dense(&self) -> bool {
        self.layout != Layout::Entries
    }

    /// The numbers of an entry that are not indices.
    pub fn numbers_per_entry(&self) -> usize {
        self.table_width.unwrap_or(self.parts)
    }
}

pub fn checked_order(order: u64, line: u64) -> Reading<usize> {
    match order <= MOST_MODES as u64 {
        true => Ok(order as usize),
        false => Err(Fault::At(line, format!("order {order} is past the limit of {MOST_MODES} modes"))),
    }
}
