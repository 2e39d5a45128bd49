//! What the reader of any format returns for one share of a file.

use std::ops::Range;

use super::{Reading, Share};
use crate::storage::element::Values;
use crate::storage::forms::dense::volume;
use crate::storage::views::picked;
use crate::{Entries, Tensor};

/// The entries of one share, whose indices count from `origin` of the whole tensor.
pub struct Slab {
    /// The shape of the whole tensor.
    pub shape: Vec<u64>,
    pub origin: Vec<u64>,
    pub entries: Entries,
}

impl Slab {
    /// A share of a list of entries, which may lie anywhere in the tensor.
    pub(super) fn of_whole_shape(entries: Entries) -> Self {
        Self { shape: entries.shape().to_vec(), origin: vec![0; entries.shape().len()], entries }
    }

    /// A share of a file that cannot be cut: the first has all entries, and the others have none.
    pub(super) fn undivided(entries: Entries, share: Share) -> Self {
        match share.index {
            0 => Self::of_whole_shape(entries),
            _ => Self::of_whole_shape(Tensor::zeros(entries.shape(), entries.dtype()).into()),
        }
    }

    /// A share of a dense array along its slowest mode. `read` gets the range of elements that this is.
    pub(super) fn of_array(
        shape: &[u64],
        layout: &[usize],
        share: Share,
        read: impl FnOnce(Range<u64>) -> Reading<Values>,
    ) -> Reading<Self> {
        let Some((&slowest, others)) = layout.split_first() else {
            let scalar = Tensor::packed(Vec::new(), layout, read(0..1)?);
            return Ok(Self::undivided(scalar.into(), share));
        };
        let positions = share.of(shape[slowest]);
        let stride = volume(&picked(shape, others)) as u64;
        let values = read(positions.start * stride..positions.end * stride)?;

        let mut origin = vec![0; shape.len()];
        origin[slowest] = positions.start;
        let mut own_shape = shape.to_vec();
        own_shape[slowest] = positions.end - positions.start;
        Ok(Self { shape: shape.to_vec(), origin, entries: Tensor::packed(own_shape, layout, values).into() })
    }
}
