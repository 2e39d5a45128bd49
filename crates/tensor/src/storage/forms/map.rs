//! The hashed form, for tensors that are built or probed one entry at a time.

use std::hash::BuildHasher;

use goalc_base::{Error, Result};
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::storage::element::Element;
use crate::storage::tensor::Tensor;

/// A sparse tensor with insertion and look-up in constant time.
///
/// ```
/// use goalc::tensor::TensorMap;
///
/// let mut map = TensorMap::new(&[1 << 40, 1 << 40]);
/// *map.entry(&[7, 1 << 39])? += 2.5;
/// assert_eq!((map.get(&[7, 1 << 39]), map.get(&[0, 0])), (2.5, 0.0));
/// assert_eq!(map.to_tensor()?.nnz(), 1);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct TensorMap<T> {
    shape: Vec<u64>,
    /// The coordinates of each entry in turn.
    coordinates: Vec<u64>,
    values: Vec<T>,
    table: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl<T: Element> TensorMap<T> {
    /// A tensor without entries.
    pub fn new(shape: &[u64]) -> Self {
        let (table, hasher) = Default::default();
        Self { shape: shape.to_vec(), coordinates: Vec::new(), values: Vec::new(), table, hasher }
    }

    /// The nonzeros of a tensor.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        let (mut map, (indices, values)) = (Self::new(tensor.shape()), tensor.to_coordinates()?);
        let mut at = vec![0; indices.len()];
        for (entry, value) in values.into_iter().enumerate() {
            at.iter_mut().zip(&indices).for_each(|(index, indices)| *index = indices[entry]);
            *map.entry(&at)? = value;
        }
        Ok(map)
    }

    /// The value at some coordinates: zero where there is no entry.
    pub fn get(&self, at: &[u64]) -> T {
        let order = self.shape.len();
        let found =
            self.table.find(self.hasher.hash_one(at), |&entry| self.coordinates[entry * order..][..order] == *at);
        found.map_or(T::ZERO, |&entry| self.values[entry])
    }

    /// The value at some coordinates, to set or add to. A new entry starts as zero.
    pub fn entry(&mut self, at: &[u64]) -> Result<&mut T> {
        let Self { shape, coordinates, values, table, hasher } = self;
        if at.len() != shape.len() || at.iter().zip(&*shape).any(|(index, extent)| index >= extent) {
            return Err(Error::usage(format!("{at:?} is outside the shape {shape:?}")));
        }
        let of = |entry: usize| &coordinates[entry * at.len()..][..at.len()];
        let slot = table.entry(hasher.hash_one(at), |&entry| of(entry) == at, |&entry| hasher.hash_one(of(entry)));
        let entry = *slot.or_insert(values.len()).get();
        if entry == values.len() {
            coordinates.extend_from_slice(at);
            values.push(T::ZERO);
        }
        Ok(&mut values[entry])
    }

    /// The tensor that kernels take.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let order = self.shape.len();
        let of_mode = |mode: usize| self.coordinates.iter().skip(mode).step_by(order).copied().collect();
        let indices: Vec<Vec<u64>> = (0..order).map(of_mode).collect();
        Tensor::from_coordinates(
            &self.shape,
            &indices.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            self.values.clone(),
        )
    }
}
