//! How an entry's coordinates are packed into one sort key, the first mode in the highest bits.

use std::ops::Range;

use goalc_device::launch::Argument;

use super::lists::{Indices, Mode};
use crate::storage::forms::indices::bits_for;

/// The most modes in one key, as in `keys.cuh`.
const MOST_MODES: usize = 16;

/// The layout of a key, and the device addresses of the indices that fill it, as in `keys.cuh`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Key {
    /// The address at which kernels report a mode that has an index out of range.
    modes: usize,
    outside: u64,
    fields: [Field; MOST_MODES],
}

/// One mode's part of a key.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Field {
    indices: u64,
    /// The largest index.
    last: u32,
    shift: u32,
    /// The mode's number in an error message.
    number: u32,
}

impl Argument for Key {}

impl Field {
    fn bits(&self) -> Range<u32> {
        self.shift..self.shift + bits_for(u64::from(self.last) + 1)
    }
}

impl Key {
    /// How many of these modes, from the first on, one key can hold.
    pub fn capacity(modes: &[Mode]) -> usize {
        let fits = |count: &usize| modes[..*count].iter().map(|mode| bits_for(mode.extent)).sum::<u32>() <= u64::BITS;
        (0..=modes.len().min(MOST_MODES)).rfind(fits).unwrap_or(0)
    }

    /// The key is valid while the modes and `outside` live. Modes are numbered from `first_number` in reports.
    pub fn new(modes: &[Mode], first_number: usize, outside: &Indices) -> Self {
        let (mut fields, mut shift) = ([Field::default(); MOST_MODES], 0);
        for (place, mode) in modes.iter().enumerate().rev() {
            let (last, number) = (mode.extent.saturating_sub(1) as u32, (first_number + place) as u32);
            fields[place] = Field { indices: mode.indices.as_ptr() as u64, last, shift, number };
            shift = fields[place].bits().end;
        }
        Self { modes: modes.len(), outside: outside.as_ptr() as u64, fields }
    }

    fn fields(&self) -> &[Field] {
        &self.fields[..self.modes]
    }

    pub fn bits(&self) -> u32 {
        self.fields().first().map_or(0, |field| field.bits().end)
    }

    pub fn bits_of(&self, mode: usize) -> Range<u32> {
        self.fields[mode].bits()
    }

    pub fn largest(&self) -> u64 {
        self.fields().iter().map(|field| u64::from(field.last).unbounded_shl(field.shift)).sum()
    }

    /// The boundary between two modes that is within two bits of `bit`, or else `bit`. Cutting there lets a pass read
    /// fewer modes.
    pub fn boundary_near(&self, bit: u32) -> u32 {
        let boundaries = self.fields().iter().map(|field| field.shift).filter(|shift| shift.abs_diff(bit) <= 2);
        boundaries.min_by_key(|shift| shift.abs_diff(bit)).unwrap_or(bit)
    }

    /// The same key without the modes that lie wholly outside `bits`, which then need not be read.
    pub fn part(&self, bits: Range<u32>) -> Self {
        let mut part = Self { modes: 0, ..*self };
        // A mode of extent 1 has no bits, but its indices must still be checked.
        let is_needed = |field: &&Field| field.last == 0 || field.shift < bits.end && field.bits().end > bits.start;
        for field in self.fields().iter().filter(is_needed) {
            part.fields[part.modes] = *field;
            part.modes += 1;
        }
        part
    }
}
