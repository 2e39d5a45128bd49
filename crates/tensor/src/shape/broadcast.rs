//! NumPy's broadcasting: shapes are aligned at their last modes, and a mode of extent 1 is repeated to fit.

use goalc_base::{Error, Result};
use smallvec::SmallVec;

use crate::storage::forms::dense::Dense;
use crate::storage::tensor::{Storage, ensure_order};
use crate::{Context, Label, Tensor};

/// The shape to which two shapes broadcast.
pub fn common_shape(a: &[u64], b: &[u64]) -> Result<Vec<u64>> {
    let (mut shape, shorter) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (extent, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return Err(Error::usage(format!("the shapes {a:?} and {b:?} do not broadcast")));
        }
    }
    Ok(shape)
}

type PerMode<T> = SmallVec<[T; 8]>;

/// The modes of `target` that a shape has in full, as labels, and their extents. It is repeated along the others.
pub fn kept_modes(shape: &[u64], target: &[u64]) -> Result<(PerMode<Label>, PerMode<u64>)> {
    ensure_order(target.len())?;
    let fits = |added: &usize| shape.iter().zip(&target[*added..]).all(|(&own, &extent)| own == extent || own == 1);
    let Some(added) = target.len().checked_sub(shape.len()).filter(fits) else {
        return Err(Error::usage(format!("the shape {shape:?} does not broadcast to {target:?}")));
    };
    let kept = (added..).zip(shape).filter(|&(mode, &extent)| extent == target[mode]);
    Ok(kept.map(|(mode, &extent)| (mode as Label, extent)).unzip())
}

impl Tensor {
    /// The tensor repeated to fill a shape, by NumPy's rules. A dense tensor is not copied.
    pub fn broadcast_to(&self, shape: &[u64]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let (labels, extents) = kept_modes(self.shape(), shape)?;
        let Storage::Dense(dense) = self.storage() else {
            let out = Vec::from_iter(0..shape.len() as Label);
            return Context::new().broadcast((&self.reshape(&extents)?, &labels), &out, shape);
        };
        let (mut strides, added) = (vec![0; shape.len()], shape.len() - self.order());
        labels.iter().for_each(|&mode| strides[mode as usize] = dense.strides[mode as usize - added]);
        Ok(Self::new(shape.to_vec(), Storage::Dense(Dense { strides, ..dense.clone() })))
    }
}
