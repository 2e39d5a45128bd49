//! Nested loops over `N` strided arrays, in the form that kernels take: a thread turns its flat position into an offset
//! in each array.

use goalc_base::{Error, Result};
use goalc_device::launch::Argument;

/// A loop's length, and its stride in each array.
pub type Axis<const N: usize> = (u64, [usize; N]);

/// As in `shared.cuh`.
#[repr(C)]
pub struct Axes<const N: usize, const MOST: usize> {
    pub volume: usize,
    count: usize,
    axes: [Packed<N>; MOST],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Packed<const N: usize> {
    len: u64,
    /// 2^64 / `len`, rounded up. Multiplying by it divides a 32-bit number exactly, and much faster than a division.
    reciprocal: u64,
    strides: [usize; N],
}

impl<const N: usize, const MOST: usize> Argument for Axes<N, MOST> {}

/// The same loops, the fastest first, with neighbours merged wherever they are contiguous in every array.
pub fn merged<const N: usize>(axes: impl IntoIterator<Item = Axis<N>>) -> Vec<Axis<N>> {
    let mut merged: Vec<Axis<N>> = Vec::new();
    for (len, strides) in axes.into_iter().filter(|axis| axis.0 != 1) {
        match merged.last_mut() {
            Some((inner, steps)) if steps.map(|step| step * *inner as usize) == strides => {
                *inner = inner.saturating_mul(len)
            }
            _ => merged.push((len, strides)),
        }
    }
    merged
}

/// Loop tiling for a transposed operand. Small blocks of the first loop, and of the loop along which `array` is
/// contiguous, come first, so that both are accessed in whole memory sectors.
pub fn blocked<const N: usize>(mut axes: Vec<Axis<N>>, array: usize) -> Vec<Axis<N>> {
    let along = (0..axes.len()).filter(|&axis| axes[axis].1[array] != 0).min_by_key(|&axis| axes[axis].1[array]);
    let Some(along) = along.filter(|&along| along > 0 && axes[0].1[array] != 0) else { return axes };
    let split = |(len, strides): Axis<N>, most: u64| {
        let divisors = (2..=most).filter(|block| len.is_multiple_of(*block));
        let block = divisors.max_by_key(|block| (block % 4 == 0, *block)).unwrap_or(len);
        [(block, strides), (len / block.max(1), strides.map(|stride| stride * block as usize))]
    };
    let ([second, second_rest], [first, first_rest]) = (split(axes.remove(along), 16), split(axes.remove(0), 8));
    merged([first, second, first_rest, second_rest].into_iter().chain(axes))
}

impl<const N: usize, const MOST: usize> Axes<N, MOST> {
    /// From merged loops.
    pub fn new(loops: &[Axis<N>]) -> Result<Self> {
        let volume = loops.iter().fold(1u64, |volume, axis| volume.saturating_mul(axis.0)) as usize;
        if loops.len() > MOST {
            return Err(Error::too_large(format!(
                "a step on the GPU has at most {MOST} nested loops, not {}",
                loops.len()
            )));
        }
        let mut axes = [Packed { len: 1, reciprocal: 0, strides: [0; N] }; MOST];
        for (packed, &(len, strides)) in axes.iter_mut().zip(loops) {
            *packed = Packed { len, reciprocal: u64::MAX / len.max(2) + 1, strides };
        }
        Ok(Self { volume, count: loops.len(), axes })
    }
}
