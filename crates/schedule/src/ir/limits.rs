//! The limits on a schedule's size. The language, the builder and deserialisation all enforce them.

/// The most ranks that a schedule may have. It is above the size of today's largest MPI jobs.
pub const MAX_RANKS: u32 = 1 << 20;
/// The most buffers that one text may declare. Buffers are found by linear search, and every rank has each of them.
pub const MAX_BUFFERS: usize = 4096;
/// The most elements in a buffer, which keeps every byte count and offset far from overflow.
pub const MAX_ELEMENTS: u64 = 1 << 48;
/// The largest size, duration or tag. It is the largest integer of GOAL, so a printed schedule reads back.
pub const MAX_NUMBER: u64 = i64::MAX as u64;
/// The most axes of a buffer or a region. Tensors of coupled-cluster theory have up to 8, and tiling doubles that.
pub const MAX_AXES: usize = 16;
