//! A tensor's values apart from its structure: lent to another library's function, or given away as an array.

use std::sync::Arc;

use goalc_base::{Error, Result};

use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{Dense, row_major, strides_for, volume};
use crate::storage::tensor::Storage;
use crate::storage::tiles::Tiled;
use crate::symmetry::Phase;
use crate::{DType, Element, Form, Tensor};

/// A function of single elements, which maps a dense vector to one of the same length.
type Map<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

fn mapped(dense: Dense, len: u64, map: Map) -> Result<Values> {
    let result = map(&Tensor::new(vec![len], Storage::Dense(Dense { strides: vec![1], ..dense })))?;
    if result.shape() != [len] {
        return Err(Error::usage(format!("a function of {len} values gave the shape {:?}", result.shape())));
    }
    with_type!(result.dtype(), T => result.into_array::<T>().map(|(values, _)| T::wrap(values)))
}

fn all_mapped(values: &Arc<Values>, map: Map) -> Result<Values> {
    mapped(Dense { values: values.clone(), offset: 0, strides: Vec::new() }, values.len() as u64, map)
}

impl Tensor {
    /// Applies the caller's own function to every element. `map` gets stored values as a dense vector, and returns
    /// one of the same length in any type. If it maps zero to zero, the result has this tensor's entries or blocks.
    ///
    /// ```
    /// use goalc::tensor::Tensor;
    ///
    /// let a = Tensor::from_coordinates(&[1 << 40], &[&[7u64]], vec![2.5])?;
    /// let rounded = a.map_values(&|values| {
    ///     Tensor::from_dense(values.shape(), values.to_dense::<f64>()?.into_iter().map(f64::ceil).collect())
    /// })?;
    /// assert_eq!(rounded.to_coordinates::<f64>()?, (vec![vec![7]], vec![3.0]));
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn map_values(&self, map: Map) -> Result<Self> {
        let shape = self.shape().to_vec();
        match self.storage() {
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.through_host(|tensor| tensor.map_values(map)),
            Storage::Dense(dense) => {
                let (distinct, layout) = (dense.distinct_shape(&shape), dense.layout());
                let values = mapped(dense.repacked(&distinct, &layout, None)?, volume(&distinct) as u64, map)?;
                Self::packed(distinct, &layout, values).broadcast_to(&shape)
            }
            _ if Self::image_of_zero(self.dtype(), map)?.nnz() > 0 => {
                self.clone().into_form(Form::Dense)?.map_values(map)
            }
            Storage::Tiled(tiled) => {
                // Nothing is known of how the function treats a sign or a conjugate.
                let plain = tiled.map.symmetry.subgroup(|relation| relation.phase == Phase::NONE);
                let tiled = match plain == tiled.map.symmetry {
                    true => tiled.clone(),
                    false => tiled.regathered(tiled.map.refined(tiled.map.grid.clone(), plain)?, None)?,
                };
                let values = all_mapped(&tiled.values, map)?;
                Tiled::new(tiled.map, tiled.layout, values).map(Self::tiled)
            }
            _ => {
                let entries: Coordinates = self.coordinates()?;
                Ok(Self::sparse(shape, entries.with_values(all_mapped(&entries.values, map)?)))
            }
        }
    }

    /// What a function for [`Tensor::map_values`] makes of a zero of some type.
    #[doc(hidden)]
    pub fn image_of_zero(dtype: DType, map: Map) -> Result<Self> {
        map(&Self::zeros(&[1], dtype).into_form(Form::Dense)?)
    }

    /// All elements, packed, and their strides. They are copied unless nothing else shares them.
    pub fn into_array<T: Element>(self) -> Result<(Vec<T>, Vec<usize>)> {
        let (shape, mut dense) = (self.shape().to_vec(), self.cast(T::DTYPE)?.dense()?);
        drop(self);
        let layout = if dense.strides.contains(&0) { row_major(shape.len()) } else { dense.layout() };
        let is_whole = dense.is_packed(&shape, &layout) && dense.values.len() as f64 == volume(&shape);
        let values = match Arc::get_mut(&mut dense.values).filter(|_| is_whole) {
            Some(own) => std::mem::take(T::view_mut(own)),
            None => dense.copy_elements(&shape, &layout, None)?,
        };
        Ok((values, strides_for(&shape, &layout)))
    }
}
