//! Shares arrays with other libraries, such as NumPy, without copying them.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::element::{Element, External, Values, with_type};
use super::forms::dense::Dense;
use super::forms::indices::Indices;
use super::tensor::{Storage, Tensor, ensure_order};

/// The indices of one mode as they are stored, which is as narrow as its extent allows.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub enum IndexSlice<'a> {
    /// For extents up to 2^8.
    U8(&'a [u8]),
    /// For extents up to 2^16.
    U16(&'a [u16]),
    /// For extents up to 2^32.
    U32(&'a [u32]),
    /// For larger ones.
    U64(&'a [u64]),
}

impl Tensor {
    /// A dense tensor that reads its owner's memory in place, and keeps the owner. Strides count elements.
    ///
    /// ```
    /// use goalc::tensor::Tensor;
    ///
    /// let columns = Tensor::from_strided(&[2, 2], &[1, 3], [1.0, 2.0, 0.0, 3.0, 4.0])?;
    /// assert_eq!(columns.to_dense::<f64>()?, [1.0, 3.0, 2.0, 4.0]);
    /// assert!(Tensor::from_strided(&[2, 2], &[1, 3], [1.0, 2.0, 0.0, 3.0]).is_err());
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn from_strided<T: Element>(
        shape: &[u64],
        strides: &[usize],
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self> {
        ensure_order(shape.len())?;
        let reach = |(&extent, &stride): (&u64, &usize)| extent.saturating_sub(1).saturating_mul(stride as u64);
        let (last, len) = (shape.iter().zip(strides).map(reach).fold(0, u64::saturating_add), owner.as_ref().len());
        if strides.len() != shape.len() || last >= len as u64 && !shape.contains(&0) {
            return Err(Error::usage(format!("{len} values do not fill the shape {shape:?} with strides {strides:?}")));
        }
        let values = Values::External(External::new(owner));
        let dense = Dense { values: Arc::new(values), offset: 0, strides: strides.to_vec() };
        Ok(Self::new(shape.to_vec(), Storage::Dense(dense)))
    }

    /// The same tensor in memory of its own. Only one that reads what [`Tensor::from_strided`] was given is copied.
    pub fn into_owned(self) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident().filter(|own| own.tensor.is_lent()) {
            return resident
                .derived(|kernels, tensor| Ok(kernels.copied(tensor, tensor.dtype)?.knowing(self.symmetry())));
        } else if self.resident().is_some() {
            return Ok(self);
        }
        match **self.values() {
            Values::External(_) => {
                with_type!(self.dtype(), T => self.mapped::<T, T>(&|from, to| to.copy_from_slice(from)))
            }
            _ => Ok(self),
        }
    }

    /// The memory from the first element on, and the strides, if the tensor is dense and holds `T`.
    #[doc(hidden)]
    pub fn as_strided<T: Element>(&self) -> Option<(&[T], &[usize])> {
        let Storage::Dense(dense) = self.storage() else { return None };
        (self.dtype() == T::DTYPE).then(|| (dense.data(), &dense.strides[..]))
    }

    /// The stored entries, which may include zeros, if the tensor is a coordinate list and holds `T`.
    #[doc(hidden)]
    pub fn as_coordinates<T: Element>(&self) -> Option<(Vec<IndexSlice<'_>>, &[T])> {
        let Storage::Coordinates(entries) = self.storage() else { return None };
        let indices = entries.indices.iter().map(|indices| match &**indices {
            Indices::U8(array) => IndexSlice::U8(array),
            Indices::U16(array) => IndexSlice::U16(array),
            Indices::U32(array) => IndexSlice::U32(array),
            Indices::U64(array) => IndexSlice::U64(array),
        });
        (self.dtype() == T::DTYPE).then(|| (indices.collect(), T::view(&entries.values)))
    }
}
