//! The forms in which a tensor holds its entries.

pub mod coordinates;
pub mod dense;
pub mod fibres;
pub mod indices;
pub mod map;
