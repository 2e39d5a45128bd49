//! Adding up entries that have the same coordinates.
//!
//! Every method of assembly gives the bits of [`pairwise`] over a coordinate's values, in the order given. Up to [`RUN`]
//! values that is a running sum, which the fast loops compute. They leave longer sums to [`add_neighbours`].

use crate::storage::element::Scalar;
use crate::storage::summation::{RUN, pairwise};

/// Whether one of a row's columns may occur more than [`RUN`] times. Columns are counted by a hash, so there are false
/// positives, but no false negatives.
#[inline(never)]
pub fn may_have_long_sum(columns: impl Iterator<Item = u32>) -> bool {
    let mut counts = [0u32; 256];
    columns.for_each(|column| counts[(column.wrapping_mul(0x9e37_79b1) >> 24) as usize] += 1);
    counts.iter().fold(0, |most, &count| count.max(most)) as usize > RUN
}

/// Adds the values of equal keys in sorted items, moves the sums to the front, and returns their number.
pub fn add_neighbours<T: Scalar>(items: &mut [(u64, T)]) -> usize {
    // More than `RUN` equal keys cover two consecutive probes.
    let probes = items.iter().step_by(RUN / 2);
    if probes.clone().zip(probes.skip(1)).any(|(earlier, later)| earlier.0 == later.0) {
        return add_groups(items);
    }
    let Some(&(mut current)) = items.first() else { return 0 };
    let mut written = 0;
    for next in 1..items.len() {
        let (key, value) = items[next];
        items[written] = current;
        // Selecting by index keeps this loop free of branches that depend on the keys.
        let repeats = key == current.0;
        written += usize::from(!repeats);
        current = (key, [value, current.1.plus(value)][usize::from(repeats)]);
    }
    items[written] = current;
    written + 1
}

/// As [`add_neighbours`], for groups of any length.
fn add_groups<T: Scalar>(items: &mut [(u64, T)]) -> usize {
    let (mut start, mut written) = (0, 0);
    while let Some(&(key, _)) = items.get(start) {
        let len = items[start..].iter().take_while(|item| item.0 == key).count();
        items[written] = (key, pairwise(&items[start..start + len], &|item| item.1));
        written += 1;
        start += len;
    }
    written
}
