//! Nested loops over several strided arrays.

use smallvec::SmallVec;

/// A loop, or a sparse mode: its length, and its stride in each array.
#[derive(Clone)]
pub struct Axis {
    pub len: u64,
    pub strides: SmallVec<[usize; 6]>,
}

impl Axis {
    /// The loop over every `step`th position.
    pub fn stepped(&self, step: u64) -> Self {
        Self { len: self.len / step, strides: self.strides.iter().map(|stride| stride * step as usize).collect() }
    }
}

pub fn volume(axes: &[Axis]) -> usize {
    axes.iter().fold(1u64, |volume, axis| volume.saturating_mul(axis.len)) as usize
}

/// The same loops, the fastest first, with neighbours merged wherever they are contiguous in every array.
pub fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(inner)
                if inner.strides.iter().map(|step| step * inner.len as usize).eq(axis.strides.iter().copied()) =>
            {
                inner.len = inner.len.saturating_mul(axis.len);
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// Loop tiling for a transposed array. Small blocks of the first loop, and of the loop along which that array is
/// contiguous, come first, so that both are accessed in whole memory sectors.
pub fn blocked(mut axes: Vec<Axis>) -> Vec<Axis> {
    let Some(first) = axes.first() else { return axes };
    let mut across = (0..first.strides.len()).filter(|&array| first.strides[array] > 1);
    let Some(along) = across.find_map(|array| axes.iter().position(|axis| axis.strides[array] == 1)) else {
        return axes;
    };
    let split = |axis: Axis, most: u64| {
        let divisors = (2..=most).filter(|block| axis.len.is_multiple_of(*block));
        let len = divisors.max_by_key(|block| (block % 4 == 0, *block)).unwrap_or(axis.len);
        [axis.stepped(len), Axis { len, ..axis }]
    };
    let ([second_rest, second], [first_rest, first]) = (split(axes.remove(along), 16), split(axes.remove(0), 8));
    merged([first, second, first_rest, second_rest].into_iter().chain(axes))
}
