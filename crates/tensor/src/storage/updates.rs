//! Adds a few entries to a dense tensor, again and again, at the cost of those entries.
//!
//! Tensors are immutable, so `x = x + change` would copy all of `x` in every step of a loop. Instead, each sum remembers
//! the array of the one before it, and the places where the two differ. By the next step the caller has usually let go
//! of that earlier sum, so its array is brought up to date and used again.

use std::sync::{Arc, Mutex, PoisonError};

use goalc_base::Result;

use super::element::{Element, Values};
use super::forms::dense::{self, Dense, row_major};
use super::kept::may_keep;
use super::tensor::Tensor;

/// An entry costs about as much as copying this many elements.
const ELEMENTS_PER_ENTRY: u64 = 16;
/// A tensor of fewer elements is copied in a microsecond or two.
const FEWEST_ELEMENTS: u64 = 4096;

/// How a dense tensor came about.
#[derive(Default)]
pub(super) struct History(Mutex<Origin>);

#[derive(Default)]
enum Origin {
    #[default]
    Other,
    /// One such sum is no sign of a loop, so it keeps nothing.
    FirstUpdate,
    /// An array that equals the tensor's, except at these places.
    Update(Arc<Values>, Vec<u64>),
}

impl Tensor {
    /// The sum with a sparse tensor of the same shape and type, if this one is packed and that has few entries.
    pub(crate) fn updated<T: Element>(&self, change: &Self, limit: Option<u64>) -> Result<Option<Self>> {
        let is_slight = self.stored() >= FEWEST_ELEMENTS.max(ELEMENTS_PER_ENTRY * change.stored());
        let Some(elements) = self.as_dense::<T>().filter(|own| is_slight && may_keep(size_of_val(*own))) else {
            return Ok(None);
        };
        let origin = std::mem::take(&mut *self.0.history.0.lock().unwrap_or_else(PoisonError::into_inner));
        let (is_in_loop, layout) = (!matches!(origin, Origin::Other), row_major(self.order()));
        let recycled = match origin {
            Origin::Update(earlier, places) => Arc::into_inner(earlier).map(|mut earlier| {
                let mut array = std::mem::take(T::view_mut(&mut earlier));
                places.iter().for_each(|&place| array[place as usize] = elements[place as usize]);
                array
            }),
            _ => None,
        };
        let own @ Dense { strides, .. } = &self.dense()?;
        let mut array = recycled.map_or_else(|| own.copy_elements(self.shape(), &layout, limit), Ok)?;
        let entries = change.coordinates()?;
        dense::add_entries(&mut array, strides, &entries);

        let sum = Self::packed(self.shape().to_vec(), &layout, T::wrap(array));
        *sum.0.history.0.lock().unwrap_or_else(PoisonError::into_inner) = if is_in_loop {
            let mut places = vec![0; entries.len()];
            entries.add_offsets(0, strides, &mut places);
            Origin::Update(own.values.clone(), places)
        } else {
            Origin::FirstUpdate
        };
        Ok(Some(sum))
    }
}
