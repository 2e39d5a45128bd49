//! Sums, products, quotients and comparisons of tensors of one shape, element by element.
//!
//! Dense operands are walked by their strides, so one that repeats along a mode is never copied. Where a zero in the
//! first operand makes the result zero, only that operand's entries are visited.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::comparison::{Comparison, Support};
use super::function::map;
use super::listed::Listed;
use super::operand::Operand;
use super::sweep::{Binary, Formula, Sweep};
use super::{Context, Label};
use crate::storage::assembly::entries::Entries;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes, is_negligible};
use crate::storage::forms::dense::{self, Dense, strides_for, volume};
use crate::storage::forms::indices::BLOCK;
use crate::storage::kept::may_keep;
use crate::storage::memory;
use crate::storage::strided::{self, Axis};
use crate::storage::summation::RUN;
use crate::storage::tensor::Storage;
use crate::{DType, Tensor};

/// More sparse terms than this are added by sorting all their entries.
const MOST_MATCHED_TERMS: usize = 4;

/// The type that holds the values of tensors, which must have one shape.
fn common_type(tensors: &[&Tensor]) -> Result<DType> {
    let first = tensors.first().ok_or_else(|| Error::usage("a sum needs at least one term"))?;
    tensors.iter().try_fold(first.dtype(), |dtype, tensor| match tensor.shape() == first.shape() {
        true => Ok(dtype.promote(tensor.dtype())),
        false => Err(Error::rejected(format!("the shapes {:?} and {:?} differ", first.shape(), tensor.shape()))),
    })
}

impl Context {
    /// The elementwise sum.
    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.sum(&[a.clone(), b.clone()])
    }

    /// The elementwise sum of one or more tensors.
    pub fn sum(&self, terms: &[Tensor]) -> Result<Tensor> {
        let dtype = common_type(&terms.iter().collect::<Vec<_>>())?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.elementwise_on_device(super::cuda::Operation::Sum, terms) {
            return result;
        }
        let (shape, origin) = (terms[0].shape(), vec![0; terms[0].order()]);
        let terms = Vec::from_iter(terms.iter().filter(|term| term.stored() > 0));
        let labels: Vec<Label> = (0..shape.len() as Label).collect();
        if terms.iter().any(|term| term.is_tiled()) {
            let labelled = Vec::from_iter(terms.iter().map(|&term| (1.0, (term, &labels[..]))));
            if let Some(sum) = self.sum_tiles(&labelled, &labels, dtype)? {
                return Ok(sum);
            }
        }
        let terms = terms.into_iter().map(|term| term.untiled()?.cast(dtype)).collect::<Result<Vec<_>>>()?;
        let entries: f64 = terms.iter().map(|term| term.stored() as f64).sum();
        match &terms[..] {
            [] => Ok(Tensor::zeros(shape, dtype)),
            [only] => Ok(only.clone()),
            _ if terms.len() > RUN => {
                let (left, right) = terms.split_at(terms.len() / 2);
                self.add(&self.sum(left)?, &self.sum(right)?)
            }
            [a, b, rest @ ..] if a.is_dense() && b.is_dense() => {
                let mut sum = with_type!(dtype, T => self.zip(a, b, T::plus))?;
                rest.iter().try_for_each(|term| self.add_block(&mut sum, &origin, term))?;
                Ok(sum)
            }
            [dense, sparse] | [sparse, dense] if dense.is_dense() => {
                if let Some(sum) = with_type!(dtype, T => dense.updated::<T>(sparse, self.limit))? {
                    return Ok(sum);
                }
                let mut sum = dense.clone();
                self.add_block(&mut sum, &origin, sparse).map(|()| sum)
            }
            _ if entries >= volume(shape) => with_type!(dtype, T => {
                let dense_term = terms.iter().find(|term| term.is_dense()).map(Tensor::dense).transpose()?;
                let layout = dense_term.map_or_else(|| dense::row_major(shape.len()), |dense| dense.layout());
                let mut sums = dense::allocate::<T>(shape, self.limit)?;
                terms.iter().try_for_each(|term| term.add_to(&mut sums, &strides_for(shape, &layout), &origin))?;
                Ok(Tensor::packed(shape.to_vec(), &layout, T::wrap(sums)))
            }),
            // A few terms are matched entry by entry, and their sparsities keep that for the next sum.
            [first, rest @ ..] if rest.len() < MOST_MATCHED_TERMS && may_keep(entries as usize * size_of::<u64>()) => {
                let plus = Sweep::of(Formula::of(Binary::Plus), dtype);
                rest.iter().try_fold(first.clone(), |sum, term| {
                    self.sweep(&plus, &[(&sum, &labels), (term, &labels)], &labels)
                })
            }
            _ => {
                memory::ensure_room("a sparse sum", entries * entry_bytes(shape, dtype) as f64, self.limit)?;
                let lists = terms.iter().map(Tensor::coordinates).collect::<Result<Vec<_>>>()?;
                let all =
                    Coordinates::joined(shape, &lists.iter().map(|list| (list, &origin[..])).collect::<Vec<_>>())?;
                Entries::from_list(shape.to_vec(), all, true).assemble()
            }
        }
    }

    /// Adds a block to a tensor from `origin` on: in place, if the tensor is dense and shares its memory with no other.
    #[doc(hidden)]
    pub fn add_block(&self, sum: &mut Tensor, origin: &[u64], block: &Tensor) -> Result<()> {
        block.ensure_within(sum.shape(), origin)?;
        let (shape, dtype) = (sum.shape().to_vec(), sum.dtype().promote(block.dtype()));
        if !sum.is_dense() {
            *sum = self.add(sum, &block.embed(&shape, origin)?)?;
            return Ok(());
        }
        #[cfg(feature = "cuda")]
        if let Some(gpu) = sum.gpu().cloned() {
            return self.add_block_on(&gpu, sum, origin, block);
        }
        *sum = sum.cast(dtype)?;
        let Storage::Dense(dense) = sum.storage_mut() else { unreachable!("a cast keeps the form") };
        let layout = dense.layout();
        with_type!(dtype, T => {
            if Arc::get_mut(&mut dense.values).is_none() || !dense.is_packed(&shape, &layout) {
                let copy = dense.copy_elements::<T>(&shape, &layout, self.limit)?;
                *dense = Dense::packed(T::wrap(copy), &shape, &layout);
            }
            let values = Arc::get_mut(&mut dense.values).expect("the values have just been made unique");
            block.cast(dtype)?.add_to(T::view_mut(values).get_mut(dense.offset..).unwrap_or_default(), &dense.strides, origin)
        })
    }

    /// The elementwise product. A zero annihilates any factor, even NaN.
    pub fn multiply(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        common_type(&[a, b])?;
        let labels: Vec<Label> = (0..a.order() as Label).collect();
        self.contract((a, &labels), (b, &labels), &labels)
    }

    /// The elementwise quotient, which is never an integer. Zero over anything is zero; anything else over zero is infinite.
    pub fn divide(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let dtype = common_type(&[a, b])?.inexact();
        #[cfg(feature = "cuda")]
        if let Some(result) = self.elementwise_on_device(super::cuda::Operation::Divide, [a, b]) {
            return result;
        }
        let labels: Vec<Label> = (0..a.order() as Label).collect();
        if let Some(quotient) = self.divide_tiles([(a, &labels), (b, &labels)], &labels, dtype)? {
            return Ok(quotient);
        }
        let (a, b) = (a.untiled()?.cast(dtype)?, b.untiled()?.cast(dtype)?);
        with_type!(dtype, T => self.zip_at_entries(&a, &b, T::annihilating_over))
    }

    /// One where a comparison holds, and zero elsewhere, in the type that holds both operands.
    #[doc(hidden)]
    pub fn compare(&self, comparison: Comparison, a: &Tensor, b: &Tensor, support: Support) -> Result<Tensor> {
        let dtype = common_type(&[a, b])?;
        #[cfg(feature = "cuda")]
        if let Some(result) = self.elementwise_on_device(super::cuda::Operation::Compare(comparison, support), [a, b]) {
            return result;
        }
        let (a, b) = (a.untiled()?.cast(dtype)?, b.untiled()?.cast(dtype)?);
        let everywhere = support == Support::Everywhere;
        let truth = with_type!(dtype, T => {
            let test = |x: T, y: T| if (everywhere | !x.is_zero()) & comparison.holds(x, y) { T::ONE } else { T::ZERO };
            if everywhere { self.zip(&a, &b, test) } else { self.zip_at_entries(&a, &b, test) }
        })?;
        match truth.is_dense() {
            true => Ok(truth),
            false => truth.pruned(0.0),
        }
    }

    /// A tensor times a number. Integers stay integers if the number is one.
    pub fn scale(&self, tensor: &Tensor, factor: f64) -> Result<Tensor> {
        let whole = factor.fract() == 0.0 && factor.abs() < i64::MAX as f64;
        let tensor = tensor.cast(if whole { tensor.dtype() } else { tensor.dtype().inexact() })?;
        if factor == 1.0 {
            return Ok(tensor);
        }
        #[cfg(feature = "cuda")]
        if let Some(result) = self.elementwise_on_device(super::cuda::Operation::Scale(factor), [&tensor]) {
            return result;
        }
        with_type!(tensor.dtype(), T => {
            let factor = T::from_complex(factor.into());
            map(&tensor, |value: T| value.annihilating_times(factor))
        })
    }

    /// Without the values that this context drops.
    pub fn prune(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.least <= 0.0 {
            return Ok(tensor.clone());
        }
        #[cfg(feature = "cuda")]
        if let Some(result) = self.elementwise_on_device(super::cuda::Operation::Prune, [tensor]) {
            return result;
        }
        let zeroed = || {
            with_type!(tensor.dtype(), T => {
                map(tensor, |value: T| if is_negligible(value, self.least) { T::ZERO } else { value })
            })
        };
        match tensor.storage() {
            Storage::Dense(_) => zeroed()?.compact(),
            Storage::Tiled(_) => zeroed()?.as_tiles()?.without_zero_tiles().map(Tensor::tiled),
            _ => tensor.pruned(self.least),
        }
    }

    /// Combines two tensors where the first has entries. `combine` must give zero if its first argument is zero.
    fn zip_at_entries<T: Scalar>(&self, a: &Tensor, b: &Tensor, combine: impl Fn(T, T) -> T + Sync) -> Result<Tensor> {
        if a.is_dense() {
            return self.zip(a, b, combine);
        }
        let firsts = T::view(a.values());
        let mut values = values_at::<T>(b, a)?;
        memory::for_chunks(&mut values, &|start, chunk| {
            chunk.iter_mut().zip(&firsts[start..]).for_each(|(y, &x)| *y = combine(x, *y));
        });
        a.with_values(T::wrap(values))
    }

    /// Combines all elements of two tensors. Modes along which both repeat stay repeated.
    fn zip<T: Scalar>(&self, a: &Tensor, b: &Tensor, combine: impl Fn(T, T) -> T + Sync) -> Result<Tensor> {
        let (x, y) = (a.dense_within(self.limit)?, b.dense_within(self.limit)?);
        let (x_shape, y_shape) = (x.distinct_shape(a.shape()), y.distinct_shape(a.shape()));
        let shape: Vec<u64> = x_shape.iter().zip(&y_shape).map(|(&x, &y)| x.max(y)).collect();
        let layout = if volume(&x_shape) >= volume(&y_shape) { x.layout() } else { y.layout() };
        let (mut values, mut strides) =
            (dense::allocate_to_overwrite::<T>(&shape, self.limit)?, strides_for(&shape, &layout));
        let axis = |&mode: &usize| Axis {
            len: shape[mode] as usize,
            strides: [strides[mode], x.strides[mode], y.strides[mode]],
        };
        let (from_x, from_y) = (x.data::<T>(), y.data::<T>());
        strided::for_rows(&mut values, [0; 2], layout.iter().map(axis), &|out, [x, y], axis| {
            strided::zip_row(out, &from_x[x..], &from_y[y..], axis, |_, x, y| combine(x, y));
        });
        strides.iter_mut().zip(&shape).filter(|(_, extent)| **extent == 1).for_each(|(stride, _)| *stride = 0);
        Ok(Tensor::new(
            a.shape().to_vec(),
            Storage::Dense(Dense { values: Arc::new(T::wrap(values)), offset: 0, strides }),
        ))
    }
}

/// A tensor's values at the entries of a sparse one.
pub(super) fn values_at<T: Scalar>(tensor: &Tensor, sparse: &Tensor) -> Result<Vec<T>> {
    if let Storage::Dense(dense) = tensor.storage() {
        let (data, entries) = (dense.data::<T>(), sparse.coordinates()?);
        return memory::filled(entries.len(), |start, values| {
            for (block, values) in values.chunks_mut(BLOCK).enumerate() {
                let offsets = &mut [0; BLOCK][..values.len()];
                entries.add_offsets(start + block * BLOCK, &dense.strides, offsets);
                values.iter_mut().zip(offsets).for_each(|(value, offset)| *value = data[*offset as usize]);
            }
        });
    }
    let pattern = |tensor: &Tensor| {
        let labels = (0..tensor.order() as Label).collect();
        Listed::entry_by_entry(&Operand { tensor: tensor.clone(), labels }).map(|listed| listed.pattern)
    };
    let (wanted, held, values) = (pattern(sparse)?, pattern(tensor)?, T::view(tensor.values()));
    if wanted.is_same(&held) {
        return memory::joined(&[values]);
    }
    let positions = wanted.sparsity.positions_in(&wanted.modes(&held.labels), &held.sparsity)?;
    memory::filled(positions.len(), |start, found: &mut [T]| {
        let at = |&position: &u32| values.get(position as usize).copied().unwrap_or(T::ZERO);
        found.iter_mut().zip(&positions[start..]).for_each(|(found, position)| *found = at(position));
    })
}
