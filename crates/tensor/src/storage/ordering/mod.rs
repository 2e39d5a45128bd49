//! Sorting and grouping entries by their coordinates.

pub mod grouped;
pub mod groups;
pub mod keys;
pub mod sort;
