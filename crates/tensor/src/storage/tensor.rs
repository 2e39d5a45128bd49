//! The tensor: a shape, and values in one of several forms. This file has its constructors and changes of form. Other
//! modules add methods for their own jobs.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use goalc_base::{Error, Result};

use super::element::{DType, Element, Scalar, Values, with_type};
use super::forms::coordinates::Coordinates;
use super::forms::dense::{self, Dense, row_major, volume};
use super::forms::fibres::Fibres;
use super::forms::indices::Indices;
use super::memory;
use super::memory::budget;
use super::sparsity::Placement;
use super::tiles::{TileMap, Tiled};
use super::updates::History;
use crate::symmetry::Symmetry;

/// The most modes that a tensor may have, as in NumPy.
pub const MOST_MODES: usize = 64;

/// From this share of nonzeros on, dense storage is about as small, and its kernels are much faster.
pub const DENSE_FROM: f64 = 0.4;
/// Below this share a dense tensor becomes sparse. The gap keeps tensors from changing back and forth.
pub const SPARSE_BELOW: f64 = 0.1;

/// From this many elements on, a sample is quicker than a count at showing that a tensor is rightly dense.
const SAMPLED_FROM: f64 = 16_384.0;

/// How a tensor is stored. Results never depend on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// One index array a mode and one array of values, in any order.
    Coordinates,
    /// Compressed sparse fibres, sorted: CSR for a matrix.
    Compressed,
    /// Every element.
    Dense,
    /// Dense blocks. Those that are zero, or that follow from others by a symmetry, are left out.
    Tiled,
}

#[derive(Debug, Clone)]
pub enum Storage {
    Coordinates(Coordinates),
    Compressed(Fibres),
    Dense(Dense),
    Tiled(Tiled),
    #[cfg(feature = "cuda")]
    Device(crate::kernel::cuda::Resident),
}

/// Properties of a tensor's values, each computed at most once. They hold for any order of the modes.
#[derive(Clone, Default)]
pub(super) struct Properties {
    pub nonzeros: OnceLock<u64>,
    pub finite: OnceLock<bool>,
}

/// What the clones of a tensor share.
pub(super) struct Inner {
    pub shape: Vec<u64>,
    pub storage: Storage,
    pub properties: Properties,
    /// The sparsity that it shares with other tensors, once a kernel has asked for it.
    pub placement: OnceLock<Placement>,
    /// The symmetries that it has been found to have, each with its tiled form if it has one.
    pub tilings: Mutex<Vec<(Symmetry, Option<Tensor>)>>,
    pub history: History,
}

/// An immutable tensor of any order, sparse or dense. Clones share their memory.
///
/// ```
/// use goalc::tensor::Tensor;
///
/// let a = Tensor::from_coordinates(&[2, 3], &[&[0u32, 1, 0], &[2, 0, 2]], vec![1.0, 2.0, 3.0])?;
/// assert_eq!(a.to_dense::<f64>()?, [0.0, 0.0, 4.0, 2.0, 0.0, 0.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(pub(super) Arc<Inner>);

impl Tensor {
    pub(crate) fn new(shape: Vec<u64>, storage: Storage) -> Self {
        Self::with_properties(shape, storage, Properties::default())
    }

    pub(super) fn with_properties(shape: Vec<u64>, storage: Storage, properties: Properties) -> Self {
        let (placement, tilings, history) = Default::default();
        Self(Arc::new(Inner { shape, storage, properties, placement, tilings, history }))
    }

    /// From entries that have no duplicates.
    #[doc(hidden)]
    pub fn sparse(shape: Vec<u64>, entries: Coordinates) -> Self {
        Self::new(shape, Storage::Coordinates(entries))
    }

    /// From elements that lie in the order `layout`, the slowest mode first.
    #[doc(hidden)]
    pub fn packed(shape: Vec<u64>, layout: &[usize], values: Values) -> Self {
        let dense = Dense::packed(values, &shape, layout);
        Self::new(shape, Storage::Dense(dense))
    }

    /// From tiles. If they are one whole tile without symmetry, the tensor is dense.
    pub(crate) fn tiled(tiled: Tiled) -> Self {
        let (map, shape) = (&tiled.map, tiled.map.shape());
        if map.len() == 0 && map.order() == 0 {
            Self::zeros(&shape, tiled.values.dtype())
        } else if map.len() == 1 && map.symmetry.is_none() && map.grid.iter().all(|partition| partition.len() == 1) {
            let dense = Dense { strides: dense::strides_for(&shape, &tiled.layout), values: tiled.values, offset: 0 };
            Self::new(shape, Storage::Dense(dense))
        } else {
            Self::new(shape, Storage::Tiled(tiled))
        }
    }

    /// A tensor without entries.
    pub fn zeros(shape: &[u64], dtype: DType) -> Self {
        let indices = shape.iter().map(|&extent| Indices::zeroed(extent, 0).expect("an empty array fits")).collect();
        Self::sparse(shape.to_vec(), Coordinates::new(indices, with_type!(dtype, T => T::wrap(Vec::new()))))
    }

    /// A tensor of order 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::filled(&[], value)
    }

    /// A tensor with one value everywhere, which is stored once.
    pub fn filled<T: Element>(shape: &[u64], value: T) -> Self {
        let dense = Dense { values: Arc::new(T::wrap(vec![value])), offset: 0, strides: vec![0; shape.len()] };
        Self::new(shape.to_vec(), Storage::Dense(dense))
    }

    /// From all elements, the last index fastest.
    pub fn from_dense<T: Element>(shape: &[u64], values: Vec<T>) -> Result<Self> {
        ensure_order(shape.len())?;
        if volume(shape) != values.len() as f64 {
            return Err(Error::usage(format!("{} values do not fill the shape {shape:?}", values.len())));
        }
        Ok(Self::packed(shape.to_vec(), &row_major(shape.len()), T::wrap(values)))
    }

    /// The extent of each mode.
    pub fn shape(&self) -> &[u64] {
        &self.0.shape
    }

    /// The number of modes.
    pub fn order(&self) -> usize {
        self.0.shape.len()
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.tensor.dtype;
        }
        self.values().dtype()
    }

    /// How the tensor is stored.
    pub fn form(&self) -> Form {
        match self.storage() {
            Storage::Coordinates(_) => Form::Coordinates,
            Storage::Compressed(_) => Form::Compressed,
            Storage::Dense(_) => Form::Dense,
            Storage::Tiled(_) => Form::Tiled,
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => {
                if resident.tensor.is_dense() {
                    Form::Dense
                } else {
                    Form::Coordinates
                }
            }
        }
    }

    /// The symmetry that its storage makes use of. Only a tiled tensor has any, or a dense one on a GPU.
    pub fn symmetry(&self) -> Symmetry {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.tensor.known_symmetry();
        }
        self.tile_map().map_or_else(|| Symmetry::none(self.order()), |map| map.symmetry.clone())
    }

    #[doc(hidden)]
    pub fn tile_map(&self) -> Option<&Arc<TileMap>> {
        if let Storage::Tiled(tiled) = self.storage() { Some(&tiled.map) } else { None }
    }

    /// The entries held, zeros included: every element of a dense tensor.
    pub fn stored(&self) -> u64 {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.tensor.stored();
        }
        if self.is_dense() { volume(self.shape()) as u64 } else { self.values().len() as u64 }
    }

    /// The memory that the tensor keeps alive, some of which it may share with others.
    pub fn bytes(&self) -> u64 {
        (match self.storage() {
            Storage::Coordinates(entries) => entries.bytes(),
            Storage::Compressed(fibres) => fibres.bytes(),
            Storage::Dense(_) if self.is_mapped() => 0,
            Storage::Dense(dense) => dense.values.as_bytes().len(),
            Storage::Tiled(tiled) => tiled.bytes(),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.tensor.bytes(),
        }) as u64
    }

    /// Equal for a tensor and its clones, and alive as long as one of them is.
    #[doc(hidden)]
    pub fn identity(&self) -> std::sync::Weak<dyn std::any::Any + Send + Sync> {
        Arc::<Inner>::downgrade(&self.0)
    }

    #[doc(hidden)]
    pub fn storage(&self) -> &Storage {
        &self.0.storage
    }

    /// Whether the two are clones of one tensor.
    #[doc(hidden)]
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The array of a dense or tiled tensor that has no clones.
    #[doc(hidden)]
    pub fn into_dense_array(self) -> Option<Arc<Values>> {
        match Arc::into_inner(self.0)?.storage {
            Storage::Dense(Dense { values, .. }) | Storage::Tiled(Tiled { values, .. }) => Some(values),
            _ => None,
        }
    }

    /// The storage to change in place. What was known of the values is forgotten.
    pub(crate) fn storage_mut(&mut self) -> &mut Storage {
        if Arc::get_mut(&mut self.0).is_none() {
            *self = Self::new(self.shape().to_vec(), self.storage().clone());
        }
        let inner = Arc::get_mut(&mut self.0).expect("the tensor has just been made unique");
        (inner.properties, inner.placement, inner.tilings, inner.history) = Default::default();
        &mut inner.storage
    }

    #[doc(hidden)]
    pub fn is_dense(&self) -> bool {
        self.form() == Form::Dense
    }

    #[doc(hidden)]
    pub fn is_tiled(&self) -> bool {
        self.form() == Form::Tiled
    }

    /// The same tensor without tiles: dense or a list, as suits it. That is the form for code that knows no tiles.
    #[doc(hidden)]
    pub fn untiled(&self) -> Result<Self> {
        match self.tile_map() {
            None => Ok(self.clone()),
            Some(map) if map.covered() >= DENSE_FROM * volume(self.shape()) => self.clone().into_form(Form::Dense),
            Some(_) => self.clone().into_form(Form::Coordinates),
        }
    }

    /// A tiled tensor's tiles, and any other tensor as one dense tile.
    pub(crate) fn as_tiles(&self) -> Result<Tiled> {
        match self.storage() {
            Storage::Tiled(tiled) => Ok(tiled.clone()),
            _ => Tiled::of_dense(&self.dense()?, self.shape()),
        }
    }

    /// The tiled form under a symmetry, which `make` is asked for only once. Plans do not count a form that is kept, so
    /// under a memory limit only the absence of one is.
    pub(crate) fn remembered(
        &self,
        symmetry: &Symmetry,
        make: impl FnOnce() -> Result<Option<Self>>,
    ) -> Result<Option<Self>> {
        let kept = || self.0.tilings.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if self.tile_map().is_some_and(|map| map.symmetry.implies(symmetry)) {
            return Ok(Some(self.clone()));
        } else if let Some((_, known)) = kept().iter().find(|(known, _)| known == symmetry) {
            return Ok(known.clone());
        }
        let tiled = make()?;
        if tiled.is_none() || budget::room_for(0).is_none() {
            kept().push((symmetry.clone(), tiled.clone()));
        }
        Ok(tiled)
    }

    /// The values of a tensor on the host.
    pub(crate) fn values(&self) -> &Arc<Values> {
        match self.storage() {
            Storage::Coordinates(Coordinates { values, .. })
            | Storage::Compressed(Fibres { values, .. })
            | Storage::Dense(Dense { values, .. })
            | Storage::Tiled(Tiled { values, .. }) => values,
            #[cfg(feature = "cuda")]
            Storage::Device(_) => unreachable!("operations on a GPU's tensors do not reach the CPU's kernels"),
        }
    }

    /// The stored entries of a sparse tensor, or the nonzeros of a dense or tiled one.
    #[doc(hidden)]
    pub fn coordinates(&self) -> Result<Coordinates> {
        match self.storage() {
            Storage::Coordinates(entries) => Ok(entries.clone()),
            Storage::Compressed(fibres) => match self.0.placement.get() {
                Some(known) => {
                    Ok(Coordinates { indices: known.sparsity.indices.clone(), values: fibres.values.clone() })
                }
                None => fibres.expand(),
            },
            Storage::Dense(dense) => dense.nonzeros(self.shape(), None),
            Storage::Tiled(tiled) => tiled.to_coordinates(),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.download()?.coordinates(),
        }
    }

    #[doc(hidden)]
    pub fn dense(&self) -> Result<Dense> {
        self.dense_within(None)
    }

    pub(crate) fn dense_within(&self, limit: Option<u64>) -> Result<Dense> {
        match self.storage() {
            Storage::Dense(dense) => Ok(dense.clone()),
            Storage::Tiled(tiled) => tiled.to_dense(limit),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.download()?.dense_within(limit),
            _ => Dense::from_entries(&self.coordinates()?, self.shape(), &row_major(self.order()), limit),
        }
    }

    /// The same tensor, dense and packed with the last index fastest.
    #[doc(hidden)]
    pub fn row_major(&self) -> Result<Self> {
        let dense = self.dense()?.repacked(self.shape(), &row_major(self.order()), None)?;
        Ok(Self::new(self.shape().to_vec(), Storage::Dense(dense)))
    }

    /// All elements, the last index fastest, if they are stored so and as `T`.
    pub fn as_dense<T: Element>(&self) -> Option<&[T]> {
        let Storage::Dense(dense) = self.storage() else { return None };
        (self.dtype() == T::DTYPE && dense.is_packed(self.shape(), &row_major(self.order())))
            .then(|| &dense.data()[..self.stored() as usize])
    }

    /// All elements, the last index fastest.
    pub fn to_dense<T: Element>(&self) -> Result<Vec<T>> {
        self.cast(T::DTYPE)?.dense()?.copy_elements(self.shape(), &row_major(self.order()), None)
    }

    /// The indices, one array a mode, and the values of the entries that are not zero, in any order.
    pub fn to_coordinates<T: Element>(&self) -> Result<(Vec<Vec<u64>>, Vec<T>)> {
        let entries = self.cast(T::DTYPE)?.coordinates()?.pruned(0.0)?;
        Ok((entries.indices.iter().map(|indices| indices.to_vec()).collect(), T::view(&entries.values).to_vec()))
    }

    /// The same tensor in another form. A scalar is never compressed, and a tensor is tiled only if blocks are found in it.
    pub fn into_form(self, form: Form) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident().filter(|_| form != self.form()) {
            return resident.in_form(form);
        }
        let storage = match form {
            _ if form == self.form() => return Ok(self),
            Form::Dense => Storage::Dense(self.dense()?),
            Form::Tiled => return Ok(self.search_tiles()?.map_or(self, Self::tiled)),
            Form::Compressed if self.order() > 0 => {
                Storage::Compressed(Fibres::compress(&self.coordinates()?, self.shape())?)
            }
            _ => Storage::Coordinates(self.coordinates()?),
        };
        Ok(Self::with_properties(self.shape().to_vec(), storage, self.0.properties.clone()))
    }

    /// The same tensor, dense or sparse as suits its share of nonzeros. A tiled or mapped one stays so.
    pub fn compact(&self) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            let compact = resident.derived(|kernels, tensor| kernels.compact(tensor))?;
            return Ok(if compact.form() == self.form() { self.clone() } else { compact });
        }
        let (volume, tensor) = (volume(self.shape()), self.clone());
        match self.is_dense() {
            _ if self.is_tiled() || self.is_mapped() => Ok(tensor),
            true if volume >= SAMPLED_FROM && self.sampled_density() >= DENSE_FROM => Ok(tensor),
            true if (self.nnz() as f64) < SPARSE_BELOW * volume => tensor.into_form(Form::Coordinates),
            false if volume > 0.0 && self.stored() as f64 >= DENSE_FROM * volume => tensor.into_form(Form::Dense),
            _ => Ok(tensor),
        }
    }

    /// The values as another type. Casting to a real type drops imaginary parts, and to integers rounds towards zero.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.derived(|kernels, tensor| kernels.cast(tensor, dtype));
        }
        with_type!(self.dtype(), T => with_type!(dtype, U => self.mapped::<T, U>(&|from, to| {
            super::simd::with_widest_arithmetic(#[inline(always)] |_| {
                for (to, from) in to.iter_mut().zip(from) {
                    *to = U::from_complex(from.to_complex());
                }
            });
        })))
    }

    /// Maps the stored values, in chunks. The map must respect the phases of a tiled tensor's symmetry.
    pub(crate) fn mapped<T: Scalar, U: Scalar>(&self, map: &(dyn Fn(&[T], &mut [U]) + Sync)) -> Result<Self> {
        let mut storage = self.storage().clone();
        if let Storage::Tiled(tiled) = &mut storage
            && tiled.map.symmetry != tiled.map.symmetry.for_type(U::DTYPE)
        {
            Arc::make_mut(&mut tiled.map).symmetry = tiled.map.symmetry.for_type(U::DTYPE);
        }
        match &mut storage {
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => return resident.through_host(|tensor| tensor.mapped(map)),
            Storage::Dense(dense) => *dense = dense.mapped(self.shape(), map)?,
            Storage::Coordinates(Coordinates { values, .. })
            | Storage::Compressed(Fibres { values, .. })
            | Storage::Tiled(Tiled { values, .. }) => {
                let old = T::view(values);
                memory::ensure_free("a tensor's values", (old.len() * size_of::<U>()) as f64)?;
                let new = memory::filled(old.len(), |start, chunk| map(&old[start..][..chunk.len()], chunk))?;
                *values = Arc::new(U::wrap(new));
            }
        }
        Ok(Self::new(self.shape().to_vec(), storage).placed(self.free_placement().map(Placement::for_new_values)))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {:?}, {} stored)", self.shape(), self.dtype(), self.form(), self.stored())
    }
}

pub fn ensure_order(order: usize) -> Result<()> {
    if order > MOST_MODES {
        return Err(Error::rejected(format!("a tensor of order {order} is past the limit of {MOST_MODES} modes")));
    }
    Ok(())
}
