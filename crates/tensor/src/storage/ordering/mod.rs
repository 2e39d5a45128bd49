//! Sorting and grouping entries by their coordinates.
//!
//! `keys` packs coordinates into integers, with `wide_keys` for those that need more than 64 bits. `sort` orders the
//! keys, `groups` finds the equal ones, and `grouped` is a copy of the entries in that order.

pub mod groups;
pub mod keys;
pub mod sort;
mod wide_keys;
