//! Counts, sums and norms of a tensor.

use std::fmt;

use goalc_base::Result;
use num_complex::Complex64;
use serde::ser::SerializeStruct;

use super::element::{DType, Scalar, with_type};
use super::forms::dense::{count_nonzeros, volume};
use super::forms::indices::{Index, Indices, each_width};
use super::summation::pairwise;
use super::tensor::{Storage, Tensor};
use super::{memory, simd};

/// What `goalc info` says of a tensor.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The extent of each mode.
    pub shape: Vec<u64>,
    /// The type of the values.
    pub dtype: DType,
    /// The entries that are not zero.
    pub nnz: u64,
    /// The sum of all values.
    pub sum: Complex64,
    /// The Frobenius norm.
    pub norm: f64,
    /// The sum of a tensor of integers, which `sum` may have rounded.
    pub integer_sum: Option<i128>,
}

impl Summary {
    #[doc(hidden)]
    pub fn new(shape: Vec<u64>, dtype: DType, nnz: u64, sum: Complex64, norm: f64, integer_sum: Option<i128>) -> Self {
        let sum = integer_sum.map_or(sum, |exact| Complex64::from(exact as f64));
        Self { shape, dtype, nnz, sum, norm, integer_sum }
    }

    /// The exact sum of integers, if it is too large for `f64` to tell from its neighbours.
    fn large_sum(&self) -> Option<i128> {
        self.integer_sum.filter(|sum| sum.unsigned_abs() >= 1 << f64::MANTISSA_DIGITS)
    }
}

/// A measure of a tensor's size, taken over all its values as one vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The sum of magnitudes.
    One,
    /// The root of the sum of squared magnitudes.
    Frobenius,
    /// The largest magnitude.
    Max,
}

impl Tensor {
    /// Maps the stored values in chunks, which do not depend on the number of threads. Also returns how many elements
    /// each value stands for, which is above 1 in a broadcast tensor.
    fn over_values<T: Scalar, R: Send>(&self, map: &(dyn Fn(&[T]) -> R + Sync)) -> (Vec<R>, f64) {
        let of_array = |values: &[T]| memory::map_chunks(values.len(), &|chunk| map(&values[chunk]));
        match self.storage() {
            Storage::Coordinates(entries) => (of_array(T::view(&entries.values)), 1.0),
            Storage::Compressed(fibres) => (of_array(T::view(&fibres.values)), 1.0),
            Storage::Tiled(tiled) if tiled.map.symmetry.is_none() => (of_array(T::view(&tiled.values)), 1.0),
            Storage::Tiled(tiled) => (tiled.over_images(map), 1.0),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => {
                // A GPU that has failed makes every measure NaN. The next call that can return its error does.
                resident.download().map_or((Vec::new(), f64::NAN), |tensor| tensor.over_values(map))
            }
            Storage::Dense(_) if self.stored() == 0 => (Vec::new(), 1.0),
            Storage::Dense(dense) => {
                let (shape, layout) = (dense.distinct_shape(self.shape()), dense.layout());
                let axes = super::strided::merged(dense.axes(&shape, &layout, &vec![0; shape.len()]));
                let (run, outer) = match axes.split_last() {
                    Some((inner, outer)) if inner.strides[1] == 1 => (inner.len, outer),
                    _ => (1, &axes[..]),
                };
                let data = dense.data::<T>();
                let results = memory::map_chunks(volume(&shape) as usize, &|chunk| {
                    let from = |point: usize| &data[super::strided::offsets_of(outer, point / run)[1] + point % run..];
                    if chunk.start % run + chunk.len() <= run {
                        return map(&from(chunk.start)[..chunk.len()]);
                    }
                    let mut values = Vec::with_capacity(chunk.len());
                    while values.len() < chunk.len() {
                        let point = chunk.start + values.len();
                        values.extend_from_slice(&from(point)[..(run - point % run).min(chunk.end - point)]);
                    }
                    map(&values)
                });
                (results, volume(self.shape()) / volume(&shape))
            }
        }
    }

    /// The number of entries that are not zero. It is computed once, and kept.
    pub fn nnz(&self) -> u64 {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.kernels().nnz(&resident.tensor).unwrap_or(self.stored());
        }
        if let Some(&known) = self.0.properties.nonzeros.get() {
            return known;
        } else if let Some(counts) = self.over_windows(Self::nnz) {
            return *self.0.properties.nonzeros.get_or_init(|| counts.into_iter().sum());
        }
        let (counts, repeats) = match self.storage() {
            Storage::Tiled(tiled) => (vec![tiled.nonzeros()], 1.0),
            _ => with_type!(self.dtype(), T => self.over_values::<T, _>(&count_nonzeros)),
        };
        *self
            .0
            .properties
            .nonzeros
            .get_or_init(|| (counts.into_iter().sum::<usize>() as u64).saturating_mul(repeats as u64))
    }

    /// An estimate of the share of nonzeros, from a fixed sample of a dense tensor's elements. The tensor must not be
    /// empty.
    pub(crate) fn sampled_density(&self) -> f64 {
        const SAMPLES: usize = 128;
        let Storage::Dense(dense) = self.storage() else { return self.stored() as f64 / volume(self.shape()) };
        let mut rng = fastrand::Rng::with_seed(0);
        let mut offset = || -> usize {
            self.shape().iter().zip(&dense.strides).map(|(&extent, stride)| rng.u64(..extent) as usize * stride).sum()
        };
        let found = with_type!(self.dtype(), T => count_nonzeros(&[(); SAMPLES].map(|()| dense.data::<T>()[offset()])));
        found as f64 / SAMPLES as f64
    }

    /// Whether no value is infinite or NaN. It is computed once, and kept.
    #[doc(hidden)]
    pub fn is_finite(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.kernels().is_finite(&resident.tensor).unwrap_or(false);
        }
        if let Some(&known) = self.0.properties.finite.get() {
            return known;
        } else if let Some(windows) = self.over_windows(Self::is_finite) {
            return *self.0.properties.finite.get_or_init(|| !windows.contains(&false));
        }
        let chunks = with_type!(self.dtype(), T => {
            let stored = T::view(self.values());
            match self.is_tiled() {
                true => memory::map_chunks(stored.len(), &|chunk| are_finite(&stored[chunk])),
                false => self.over_values::<T, _>(&are_finite).0,
            }
        });
        *self.0.properties.finite.get_or_init(|| chunks.into_iter().all(|finite| finite))
    }

    /// Whether [`Tensor::is_finite`] has already found that to hold.
    pub(crate) fn known_finite(&self) -> bool {
        self.0.properties.finite.get() == Some(&true)
    }

    /// The sum of all values, in double precision.
    pub fn sum(&self) -> Complex64 {
        let (sums, repeats) = with_type!(self.dtype(), T => self.over_values::<T, _>(&|values| {
            pairwise(values, &|value| value.to_complex())
        }));
        pairwise(&sums, &|&sum| sum).scale(repeats)
    }

    /// The exact sum, if the values are integers and it fits.
    #[doc(hidden)]
    pub fn integer_sum(&self) -> Option<i128> {
        if self.dtype() != DType::I64 {
            return None;
        }
        let (sums, repeats) = self.over_values::<i64, i128>(&|values| values.iter().map(|&x| i128::from(x)).sum());
        sums.into_iter().sum::<i128>().checked_mul(repeats as i128)
    }

    /// A norm, which neither overflows nor underflows unless its value does.
    pub fn norm(&self, norm: Norm) -> f64 {
        let larger = |a: f64, b: f64| if a > b || a.is_nan() { a } else { b };
        let (parts, repeats) = with_type!(self.dtype(), T => self.over_values::<T, _>(&|values| {
            match norm {
                Norm::One => pairwise(values, &|value| value.magnitude()),
                Norm::Max => values.iter().map(|value| value.magnitude()).fold(0.0, larger),
                Norm::Frobenius => root_of_squares(values, |value| value.magnitude()),
            }
        }));
        match norm {
            Norm::One => pairwise(&parts, &|&part| part) * repeats,
            Norm::Max => parts.into_iter().fold(0.0, larger),
            Norm::Frobenius => root_of_squares(&parts, |&part| part) * repeats.sqrt(),
        }
    }

    /// The shape, type, number of nonzeros, sum and norm.
    pub fn summary(&self) -> Summary {
        let (shape, dtype) = (self.shape().to_vec(), self.dtype());
        Summary::new(shape, dtype, self.nnz(), self.sum(), self.norm(Norm::Frobenius), self.integer_sum())
    }

    /// The stored entries in each of `bins` equal ranges of a mode: index `i` falls in bin `i * bins / extent`.
    pub fn histogram(&self, mode: usize, bins: usize) -> Result<Vec<u64>> {
        let (extent, mut counts) = (u128::from(self.shape()[mode]), vec![0; bins]);
        if self.stored() == 0 || bins == 0 {
            return Ok(counts);
        }
        let edge = |bin: usize| (bin as u128 * extent).div_ceil(bins as u128) as u64;
        if self.is_dense() {
            return Ok((0..bins).map(|bin| (edge(bin + 1) - edge(bin)) * (self.stored() / extent as u64)).collect());
        }
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.kernels().histogram(&resident.tensor, mode, bins);
        }
        let spans = (1..=bins).scan(0, |start, end| Some(std::mem::replace(start, edge(end) as usize)..*start));
        if let Some(starts) = self.free_placement().and_then(|placement| placement.starts_along(mode)) {
            return Ok(spans.map(|span| u64::from(starts[span.end] - starts[span.start])).collect());
        }
        each_width!(Indices, &*self.coordinates()?.indices[mode], indices => {
            if extent <= indices.len() as u128 {
                let mut each = memory::zeroed::<u64>(extent as usize)?;
                indices.iter().for_each(|index| each[index.wide() as usize] += 1);
                counts.iter_mut().zip(spans).for_each(|(count, span)| *count = each[span].iter().sum());
            } else {
                indices.iter().for_each(|index| counts[(u128::from(index.wide()) * bins as u128 / extent) as usize] += 1);
            }
        });
        Ok(counts)
    }

    /// How many different coordinates the stored entries have in some modes.
    pub fn distinct(&self, modes: &[usize]) -> Result<u64> {
        if self.is_dense() {
            return Ok(self.stored().min(volume(&super::views::picked(self.shape(), modes)) as u64));
        }
        Ok(self.coordinates()?.groups(self.shape(), modes)?.len() as u64)
    }
}

pub fn are_finite<T: Scalar>(values: &[T]) -> bool {
    simd::with_widest_arithmetic(
        #[inline(always)]
        |_| values.iter().fold(true, |all, value| all & value.finite()),
    )
}

/// The Euclidean length of the items' magnitudes. It rescales them if their squares overflow or underflow.
pub fn root_of_squares<I>(items: &[I], magnitude: impl Fn(&I) -> f64) -> f64 {
    let plain: f64 = pairwise(items, &|item| magnitude(item).powi(2));
    if plain.is_nan() || (1e-280..1e280).contains(&plain) {
        return plain.sqrt();
    }
    let largest = items.iter().map(&magnitude).fold(0.0, f64::max);
    if largest == 0.0 || largest.is_infinite() {
        return largest;
    }
    largest * pairwise(items, &|item| (magnitude(item) / largest).powi(2)).sqrt()
}

/// A number that JSON has no syntax for is written as the string `"inf"`, `"-inf"` or `"NaN"`.
fn json_number(number: f64) -> serde_json::Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

impl serde::Serialize for Summary {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let exact = self.large_sum().and_then(|sum| i64::try_from(sum).ok());
        let re = exact.map_or_else(|| json_number(self.sum.re), Into::into);
        let im = json_number(self.sum.im);
        let mut fields = serializer.serialize_struct("Summary", 5)?;
        fields.serialize_field("shape", &self.shape)?;
        fields.serialize_field("dtype", self.dtype.name())?;
        fields.serialize_field("nnz", &self.nnz)?;
        fields.serialize_field("sum", &if self.dtype.is_complex() { vec![re, im].into() } else { re })?;
        fields.serialize_field("norm", &json_number(self.norm))?;
        fields.end()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(u64::to_string).collect();
        let shape = if extents.is_empty() { "scalar".into() } else { extents.join(" x ") };
        let sum = self.large_sum().map_or_else(|| format!("{:?}", self.sum.re), |sum| sum.to_string());
        write!(f, "{shape}, {}, {} nonzeros, sum {sum}", self.dtype, self.nnz)?;
        if self.dtype.is_complex() {
            write!(f, "{:+?}i", self.sum.im)?;
        }
        write!(f, ", norm {:?}", self.norm)
    }
}
