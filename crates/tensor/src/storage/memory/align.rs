//! Aligns the rows of a dense matrix with cache lines, so that a kernel that reads rows at random loads fewer lines.

use std::ops::Range;
use std::sync::Arc;

use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::Dense;
use crate::storage::memory;
use crate::storage::tensor::{Storage, Tensor};

/// The bytes of a cache line.
const LINE: usize = 64;
/// The sizes, in bytes, that are aligned. A smaller matrix stays in the nearest cache, and copying a larger one costs
/// more than one product gains.
const WORTH_COPYING: Range<usize> = 64 << 10..8 << 20;

impl Tensor {
    /// A copy whose rows each start a cache line; none if they do already, or cannot, or are too long for it to matter.
    #[doc(hidden)]
    pub fn aligned(&self) -> Option<Self> {
        let &[_, columns] = self.shape() else { return None };
        with_type!(self.dtype(), T => {
            let (elements, row) = (self.as_dense::<T>()?, (columns as usize).saturating_mul(size_of::<T>()));
            let suits = row % LINE == 0 && row <= 4 * LINE && WORTH_COPYING.contains(&size_of_val(elements));
            if !suits || elements.as_ptr().addr() % LINE == 0 {
                return None;
            }
            let mut copy = Vec::<T>::new();
            let _claim = memory::reserve(&mut copy, elements.len() + LINE / size_of::<T>()).ok()?;
            let offset = copy.as_ptr().addr().wrapping_neg() % LINE / size_of::<T>();
            copy.resize(offset, T::ZERO);
            copy.extend_from_slice(elements);
            let dense = Dense { values: Arc::new(T::wrap(copy)), offset, strides: vec![columns as usize, 1] };
            Some(Self::with_properties(self.shape().to_vec(), Storage::Dense(dense), self.0.properties.clone()))
        })
    }
}
