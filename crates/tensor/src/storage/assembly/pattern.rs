//! A sparsity pattern that is kept, so that new values for the same coordinates are assembled without sorting again.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::validate::narrowed;
use crate::storage::element::{Element, Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::Indices;
use crate::storage::memory;
use crate::storage::ordering::groups::Groups;
use crate::storage::ordering::keys::Keys;
use crate::storage::summation::pairwise;
use crate::storage::tensor::Tensor;

/// Where each of a fixed list of entries goes in the assembled tensor.
///
/// ```
/// use goalc::tensor::Pattern;
///
/// let pattern = Pattern::new(&[3], &[&[2u32, 0, 2]])?;
/// assert_eq!(pattern.assemble(&[1.0, 2.0, 3.0])?.to_dense::<f64>()?, [2.0, 0.0, 4.0]);
/// assert_eq!(pattern.assemble(&[5.0, 6.0, 7.0])?.to_dense::<f64>()?, [6.0, 0.0, 12.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug)]
pub struct Pattern {
    shape: Vec<u64>,
    indices: Vec<Arc<Indices>>,
    groups: Groups,
}

impl Pattern {
    /// From one array of indices a mode, counted from 0, in any order and with any duplicates.
    pub fn new<I: Copy + Sync + TryInto<u64>>(shape: &[u64], indices: &[&[I]]) -> Result<Self> {
        let len = indices.first().map_or(0, |indices| indices.len());
        let indices: Vec<_> = narrowed(shape, indices, len)?.into_iter().map(Arc::new).collect();
        let modes: Vec<_> = indices.iter().map(|indices| &**indices).zip(shape.iter().copied()).collect();
        Self::from_groups(shape, &indices, Groups::of(&Keys::new(&modes, len)?)?)
    }

    pub(super) fn from_groups(shape: &[u64], indices: &[Arc<Indices>], groups: Groups) -> Result<Self> {
        let firsts = groups.firsts()?;
        let indices = indices.iter().map(|indices| indices.gathered(&firsts).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { shape: shape.to_vec(), indices, groups })
    }

    /// The tensor with these values for the entries. All such tensors share their indices.
    pub fn assemble<T: Element>(&self, values: &[T]) -> Result<Tensor> {
        let expected = self.groups.starts[self.groups.len()] as usize;
        if values.len() != expected {
            return Err(Error::usage(format!("the pattern has {expected} entries, not {}", values.len())));
        }
        Ok(Tensor::sparse(self.shape.clone(), self.sum_typed(values)?))
    }

    pub(super) fn sum(&self, values: &Values) -> Result<Coordinates> {
        with_type!(values.dtype(), T => self.sum_typed(T::view(values)))
    }

    fn sum_typed<T: Scalar>(&self, values: &[T]) -> Result<Coordinates> {
        let sums = memory::filled(self.groups.len(), |first, sums: &mut [T]| {
            let starts = &self.groups.starts[first..=first + sums.len()];
            let entries = starts[0] as usize..starts[sums.len()] as usize;
            // Fetching a chunk's values first lets the cache misses overlap.
            let fetched: Vec<T>;
            let values = match &self.groups.order {
                Some(order) => {
                    fetched = order[entries].iter().map(|&entry| values[entry as usize]).collect();
                    &fetched
                }
                None => &values[entries],
            };
            for (sum, group) in sums.iter_mut().zip(starts.windows(2)) {
                let group = &values[(group[0] - starts[0]) as usize..(group[1] - starts[0]) as usize];
                *sum = pairwise(group, &|&value| value);
            }
        })?;
        Ok(Coordinates { indices: self.indices.clone(), values: Arc::new(T::wrap(sums)) })
    }
}
