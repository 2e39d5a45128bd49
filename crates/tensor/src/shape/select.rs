//! Parts of a tensor: every so many positions of a mode, or a list of points in some modes.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::tiles;
use crate::kernel::numbering;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{self, Dense, row_major};
use crate::storage::forms::indices::Indices;
use crate::storage::memory;
use crate::storage::ordering::groups::Groups;
use crate::storage::ordering::keys::{Keys, Mode, ensure_countable};
use crate::storage::tensor::Storage;
use crate::storage::views::picked;
use crate::{Form, Tensor};

/// The shape that [`Tensor::slice_by`] gives, if the slice fits.
pub fn shape_of_slice(shape: &[u64], mode: usize, range: &Range<u64>, step: i64) -> Result<Vec<u64>> {
    if step == 0 {
        return Err(Error::usage("the step of a slice cannot be 0"));
    } else if shape.get(mode).is_none_or(|&extent| range.start > range.end || range.end > extent) {
        return Err(Error::usage(format!("{range:?} of mode {mode} is outside the shape {shape:?}")));
    }
    let mut shape = shape.to_vec();
    shape[mode] = (range.end - range.start).div_ceil(step.unsigned_abs());
    Ok(shape)
}

/// The shape that [`Tensor::take`] gives and its new mode, if the points fit.
pub fn shape_of_take(shape: &[u64], modes: &[usize], points: &[&[u64]]) -> Result<(Vec<u64>, usize)> {
    let is_new = |(place, mode): (usize, &usize)| *mode < shape.len() && !modes[..place].contains(mode);
    let Some(&first) = modes.iter().min().filter(|_| modes.iter().enumerate().all(is_new)) else {
        return Err(Error::usage(format!("{modes:?} are not one or more different modes of the shape {shape:?}")));
    };
    if points.len() != modes.len() || points.iter().any(|list| list.len() != points[0].len()) {
        return Err(Error::usage(format!("{} modes need as many lists of positions, of one length", modes.len())));
    }
    for (&mode, list) in modes.iter().zip(points) {
        if let Some(position) = list.iter().find(|&&position| position >= shape[mode]) {
            let extent = shape[mode];
            return Err(Error::usage(format!("index {position} is outside mode {mode}, which has extent {extent}")));
        }
    }
    let mut taken = picked(shape, &others(shape.len(), modes));
    taken.insert(first, points[0].len() as u64);
    Ok((taken, first))
}

fn others(order: usize, modes: &[usize]) -> Vec<usize> {
    (0..order).filter(|mode| !modes.contains(mode)).collect()
}

impl Tensor {
    /// Every `step`th position within a range of one mode: from its first on, or with a negative step from its last back.
    pub fn slice_by(&self, mode: usize, range: Range<u64>, step: i64) -> Result<Self> {
        let (shape, stride) = (shape_of_slice(self.shape(), mode, &range, step)?, step.unsigned_abs());
        if step == 1 || range.end - range.start <= 1 {
            return self.slice(mode, range);
        }
        // Counts from either end of the range, and is its own inverse.
        let last = range.end - range.start - 1;
        let directed = |position: u64| if step < 0 { last - position } else { position };
        match self.storage() {
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.through_host(|tensor| tensor.slice_by(mode, range, step)),
            Storage::Dense(dense) if step > 0 => {
                let mut view = dense.clone();
                view.offset += range.start as usize * dense.strides[mode];
                view.strides[mode] *= stride.min(last) as usize;
                Ok(Self::new(shape, Storage::Dense(view)))
            }
            Storage::Dense(_) | Storage::Tiled(_) => {
                let positions = (0..shape[mode] as usize).map(|place| range.start + directed(place as u64 * stride));
                memory::ensure_room("the positions of a slice", shape[mode] as f64 * size_of::<u64>() as f64, None)?;
                self.take(&[mode], &[&memory::collected(positions)?])
            }
            _ => {
                let within = self.slice(mode, range)?.coordinates()?;
                let mut entries = within.filtered(&|start, keep| {
                    let distances = (start..).map(|entry| directed(within.indices[mode].get(entry)));
                    keep.iter_mut().zip(distances).for_each(|(keep, distance)| *keep = distance % stride == 0);
                })?;
                let old = entries.indices[mode].clone();
                entries.indices[mode] = Arc::new(Indices::filled(shape[mode], entries.len(), &|start, block| {
                    block.iter_mut().zip(start..).for_each(|(new, entry)| *new = directed(old.get(entry)) / stride);
                })?);
                Ok(Self::sparse(shape, entries))
            }
        }
    }

    /// The parts at some points, as NumPy's `a[:, rows, columns]` has them. `points` has a list of positions for each of
    /// `modes`. Those modes give way to one, in the place of the lowest, which counts the points.
    ///
    /// ```
    /// use goalc::tensor::Tensor;
    ///
    /// let a = Tensor::from_dense(&[2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
    /// assert_eq!(a.take(&[1], &[&[1, 1, 0]])?.to_dense::<f64>()?, [2.0, 2.0, 1.0, 4.0, 4.0, 3.0]);
    /// assert_eq!(a.take(&[0, 1], &[&[1, 0], &[0, 1]])?.to_dense::<f64>()?, [3.0, 2.0]);
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn take(&self, modes: &[usize], points: &[&[u64]]) -> Result<Self> {
        let (shape, place) = shape_of_take(self.shape(), modes, points)?;
        match self.storage() {
            _ if shape.contains(&0) => self.emptied(&shape),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.through_host(|tensor| tensor.take(modes, points)),
            Storage::Dense(dense) => {
                let values =
                    with_type!(self.dtype(), T => T::wrap(gathered::<T>(dense, modes, points, &shape, place)?));
                Ok(Self::packed(shape.clone(), &row_major(shape.len()), values))
            }
            Storage::Tiled(tiled) if modes.len() == 1 => tiles::taken(tiled, place, points[0]).map(Self::tiled),
            Storage::Tiled(_) => self.untiled()?.take(modes, points),
            _ => Ok(Self::sparse(shape.clone(), self.joined_with(modes, points, &shape, place)?)),
        }
    }

    /// The entries at each point, by a sort-based join of the two lists.
    fn joined_with(&self, modes: &[usize], points: &[&[u64]], shape: &[u64], place: usize) -> Result<Coordinates> {
        let (entries, extents, count) = (self.coordinates()?, picked(self.shape(), modes), points[0].len());
        let narrow = crate::storage::assembly::validate::narrowed(&extents, points, count)?;
        let wanted: Vec<Mode> = narrow.iter().zip(extents).collect();
        let (of_points, of_entries, numbers) =
            numbering::jointly(&wanted, count, &entries.modes(self.shape(), modes), entries.len())?;

        let numbered = Indices::U32(of_entries);
        let groups = Groups::of(&Keys::new(&[(&numbered, u64::from(u32::MAX))], entries.len())?)?;
        let entry_at = |place: u32| groups.order.as_ref().map_or(place, |order| order[place as usize]);
        let mut spans = memory::zeroed::<[u32; 2]>(numbers)?;
        for span in groups.starts.windows(2) {
            spans[numbered.get(entry_at(span[0]) as usize) as usize] = [span[0], span[1]];
        }
        let span_of = |&number: &u32| spans[number as usize][0]..spans[number as usize][1];
        let total: usize = of_points.iter().map(|number| span_of(number).len()).sum();
        memory::ensure_room("a sparse tensor", total as f64 * entry_bytes(shape, self.dtype()) as f64, None)?;
        ensure_countable(total)?;

        let (mut chosen, mut own) = (memory::zeroed::<u32>(total)?, Indices::zeroed(count as u64, total)?);
        let pairs = (0..).zip(&of_points).flat_map(|(point, number)| span_of(number).map(move |at| (point, at)));
        for (entry, (point, at)) in pairs.enumerate() {
            chosen[entry] = entry_at(at);
            own.set(entry, point);
        }
        let mut taken = entries.with_modes(&others(self.order(), modes)).gathered(&chosen)?;
        taken.indices.insert(place, Arc::new(own));
        Ok(taken)
    }

    /// The entries that are not zero, as a list in row-major order. Their indices are those of NumPy's `nonzero`.
    pub fn sorted_nonzeros(&self) -> Result<Self> {
        let entries = self.clone().into_form(Form::Coordinates)?.coordinates()?;
        Ok(Self::sparse(self.shape().to_vec(), entries.pruned(0.0)?.sorted(self.shape())?))
    }
}

/// The elements of a dense tensor at some points, in the row-major order of the result.
fn gathered<T: Scalar>(dense: &Dense, modes: &[usize], points: &[&[u64]], shape: &[u64], at: usize) -> Result<Vec<T>> {
    let mut values = dense::allocate_to_overwrite::<T>(shape, None)?;
    let strides = picked(&dense.strides, &others(dense.strides.len(), modes));
    let (outer, inner) = (offsets(&shape[..at], &strides[..at])?, offsets(&shape[at + 1..], &strides[at..])?);
    let offset_of =
        |point: usize| modes.iter().zip(points).map(|(&m, list)| list[point] as usize * dense.strides[m]).sum();
    let of_points: Vec<usize> = memory::collected((0..points[0].len()).map(offset_of))?;
    let (data, is_packed) = (dense.data::<T>(), inner.iter().enumerate().all(|(place, &offset)| place == offset));
    memory::for_chunks(&mut values, &|start, mut chunk| {
        let (row, mut first) = (start / inner.len(), start % inner.len());
        let (mut layer, mut point) = (row / of_points.len(), row % of_points.len());
        while let Some(out) = chunk.split_off_mut(..chunk.len().min(inner.len() - first)).filter(|out| !out.is_empty())
        {
            let from = &data[outer[layer] + of_points[point]..];
            match is_packed && out.len() > 1 {
                true => out.copy_from_slice(&from[first..][..out.len()]),
                false => out.iter_mut().zip(&inner[first..]).for_each(|(value, &offset)| *value = from[offset]),
            }
            (layer, point, first) =
                if point + 1 == of_points.len() { (layer + 1, 0, 0) } else { (layer, point + 1, 0) };
        }
    });
    Ok(values)
}

/// The offset of every point of a strided array, the last index fastest.
fn offsets(shape: &[u64], strides: &[usize]) -> Result<Vec<usize>> {
    shape.iter().zip(strides).try_fold(vec![0], |slower, (&extent, stride)| {
        let extent = extent as usize;
        memory::collected((0..slower.len() * extent).map(|point| slower[point / extent] + point % extent * stride))
    })
}
