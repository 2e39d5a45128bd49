//! Runs of consecutive entries, and the pieces into which the long ones are cut so that all teams have about equal work.

use std::sync::Arc;

use goalc_base::Result;

use super::kernels::{Kernels, SPARSITY};
use super::lists::Indices;
use crate::storage::kept::Kept;

/// Runs of entries, each of which gives one row of a result.
pub struct Spans {
    pub entries: usize,
    /// Where each starts, and the number of entries.
    pub starts: Indices,
    /// The row of the result that each gives. Null if that is its own number.
    pub targets: Indices,
    /// By their length.
    pieces: Kept<usize, Option<Arc<Pieces>>>,
}

pub struct Pieces {
    /// The runs that are cut.
    pub long_rows: Indices,
    /// For each piece, its run's place among those.
    pub owners: Indices,
    /// The pieces of each of those runs.
    pub spans: Arc<Spans>,
}

impl Spans {
    pub fn new(entries: usize, starts: Indices, targets: Indices) -> Arc<Self> {
        Arc::new(Self { entries, starts, targets, pieces: Kept::default() })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }
}

impl Kernels {
    /// The pieces of the runs that have more than `most` entries, if any has. This waits for the GPU the first time.
    pub(super) fn pieces(&self, spans: &Spans, most: usize) -> Result<Option<Arc<Pieces>>> {
        if spans.entries <= most {
            return Ok(None);
        }
        self.kept(&spans.pieces, most, spans.entries / most * size_of::<u32>(), || {
            let long = self.mark(SPARSITY, "mark_long_rows", spans.len(), &[&spans.starts, &most])?;
            if long.marked == 0 {
                return Ok(None);
            }
            let long_rows = self.digits(&long, 1, u64::MAX)?;
            let starts = self.fill(SPARSITY, "count_pieces", long.marked + 1, &[&long_rows, &spans.starts, &most])?;
            self.scan(&starts)?;
            let count = self.gpu.download(&starts.slice(long.marked..starts.len()))?[0] as usize;
            let targets =
                if spans.targets.is_empty() { long_rows.clone() } else { self.gather(&spans.targets, 4, &long_rows)? };
            let owners = self.owners(&starts, count)?;
            Ok(Some(Arc::new(Pieces { long_rows, owners, spans: Spans::new(count, starts, targets) })))
        })
    }
}
