//! The forms in which a tensor holds its entries: a coordinate list (COO), compressed fibres (CSF), a strided dense
//! array, and a hash table. The sparse forms store their indices as `indices` does.

pub mod coordinates;
pub(crate) mod csr;
pub mod dense;
pub mod fibres;
pub mod indices;
pub mod map;
pub(crate) mod sliced;
