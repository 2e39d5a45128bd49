//! Compressed sparse fibres (CSF, of Smith and Karypis): a tree with a level for each mode. For a matrix this is CSR
//! without its empty rows, also called DCSR.

use std::sync::Arc;

use goalc_base::Result;

use super::coordinates::Coordinates;
use super::indices::Indices;
use crate::storage::element::Values;
use crate::storage::ordering::groups;

/// The nodes of one level above the leaves.
#[derive(Debug)]
pub struct Level {
    pub indices: Indices,
    /// Where each node's children start in the next level, and then that level's length.
    pub starts: Vec<u32>,
}

/// A tensor of order one or more, sorted by its coordinates.
#[derive(Debug, Clone)]
pub struct Fibres {
    pub levels: Arc<[Level]>,
    pub leaves: Arc<Indices>,
    pub values: Arc<Values>,
}

impl Fibres {
    /// Sorts the entries, and builds the levels from the leaves up.
    pub fn compress(entries: &Coordinates, shape: &[u64]) -> Result<Self> {
        let Coordinates { mut indices, values } = entries.sorted(shape)?;
        let leaves = indices.pop().expect("a scalar has no fibres");
        let mut levels = Vec::new();
        while !indices.is_empty() {
            let modes: Vec<_> = indices.iter().map(|indices| &**indices).zip(shape.iter().copied()).collect();
            let starts =
                groups::Groups::of(&crate::storage::ordering::keys::Keys::new(&modes, indices[0].len())?)?.starts;
            let firsts = &starts[..starts.len() - 1];
            let mut nodes = indices.iter().map(|indices| indices.gathered(firsts)).collect::<Result<Vec<_>>>()?;
            levels.extend(nodes.pop().map(|indices| Level { indices, starts }));
            indices = nodes.into_iter().map(Arc::new).collect();
        }
        levels.reverse();
        Ok(Self { levels: levels.into(), leaves, values })
    }

    /// The same entries as a sorted coordinate list.
    pub fn expand(&self) -> Result<Coordinates> {
        let mut indices: Vec<Indices> = Vec::new();
        for level in self.levels.iter() {
            let above = indices.iter().chain([&level.indices]);
            indices = above.map(|nodes| nodes.spread(&level.starts)).collect::<Result<_>>()?;
        }
        let indices = indices.into_iter().map(Arc::new).chain([self.leaves.clone()]).collect();
        Ok(Coordinates { indices, values: self.values.clone() })
    }

    pub fn bytes(&self) -> usize {
        let levels = self.levels.iter().map(|level| level.indices.as_bytes().len() + size_of_val(&*level.starts));
        levels.sum::<usize>() + self.leaves.as_bytes().len() + self.values.as_bytes().len()
    }
}
