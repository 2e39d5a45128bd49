//! Checks that data has a symmetry, and keeps one tile of each orbit.

use goalc_base::Result;

use crate::io::symmetric;
use crate::kernel::elementwise::values_at;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::{strides_for, volume};
use crate::storage::memory;
use crate::storage::tensor::Storage;
use crate::storage::tiles::convert::positions_of;
use crate::storage::tiles::find::SMALL_ELEMENTS;
use crate::storage::tiles::map::{Parts, cut_for};
use crate::storage::tiles::partition::LONGEST_MODE;
use crate::storage::tiles::view::View;
use crate::storage::tiles::{TileMap, Tiled};
use crate::symmetry::tolerance::{Deviation, furthest, largest_finite};
use crate::symmetry::{Relation, Symmetry};
use crate::{Form, Tensor};

/// A sparse tensor with this share of entries is made dense to be searched for blocks. Spin and a point group together
/// leave more than this, and zeros on antisymmetric diagonals hide their blocks in a list.
const DENSE_ENOUGH: f64 = 0.02;
/// A slab of a mapped tensor takes the room over this. Its image and a transposed copy take as much again each.
const SLAB_DIVISOR: f64 = 5.0;

impl Tensor {
    /// The same tensor, stored as one tile of each orbit under a symmetry that it has, and without blocks of zeros.
    /// Results that are computed from it keep what symmetry they can.
    ///
    /// Data that lacks the symmetry by more than rounding is refused, and the error names an entry. A sparse tensor
    /// that has no blocks is only checked, and stays as it is. So does one in a file whose tiles would not fit in memory.
    pub fn with_symmetry(&self, symmetry: &Symmetry) -> Result<Self> {
        self.named_with_symmetry("", symmetry)
    }

    /// [`Tensor::with_symmetry`], with a name for errors.
    #[doc(hidden)]
    pub fn named_with_symmetry(&self, name: &str, symmetry: &Symmetry) -> Result<Self> {
        symmetry.ensure_fits(self.shape())?;
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.with_symmetry(self, name, symmetry);
        }
        let symmetry = symmetry.for_type(self.dtype());
        let tiled = self.remembered(&symmetry, || {
            if self.is_mapped() {
                let tiles = symmetric::tiles_of_mapped(self, name, &symmetry)?;
                let check = || with_type!(self.dtype(), T => check_slabs::<T>(self, name, &symmetry)).map(|()| None);
                return tiles.map_or_else(check, |tiles| Ok(Some(tiles)));
            }
            let Some((source, blocks)) = self.blocks()? else {
                return with_type!(self.dtype(), T => check_entries::<T>(self, name, &symmetry)).map(|()| None);
            };
            let mut grid = blocks.grid.clone();
            cut_for(&mut grid, &symmetry)?;
            let map = blocks.refined(grid, symmetry.clone())?;
            with_type!(self.dtype(), T => gather_checked::<T>(&source, map, name)).map(|tiled| Some(Self::tiled(tiled)))
        })?;
        Ok(tiled.unwrap_or_else(|| self.clone()))
    }

    /// The values as tiles, and a map that has all their nonzeros. None for a sparse tensor without blocks.
    fn blocks(&self) -> Result<Option<(Tiled, TileMap)>> {
        let (shape, elements) = (self.shape(), volume(self.shape()));
        let own_map = |tiled: Tiled| (tiled.clone(), TileMap::clone(&tiled.map));
        match self.storage() {
            _ if self.stored() == 0 || shape.iter().any(|&extent| extent > LONGEST_MODE) => Ok(None),
            Storage::Tiled(tiled) => Ok(Some(own_map(tiled.clone()))),
            Storage::Dense(dense) => {
                let (whole, map) = own_map(Tiled::of_dense(dense, shape)?);
                Ok(Some((whole, self.map_of_dense(dense)?.unwrap_or(map))))
            }
            _ => match self.search_tiles()? {
                Some(found) => Ok(Some(own_map(found))),
                None if elements <= SMALL_ELEMENTS || self.stored() as f64 >= DENSE_ENOUGH * elements => {
                    self.clone().into_form(Form::Dense)?.blocks()
                }
                None => Ok(None),
            },
        }
    }
}

/// Copies the tiles of a map, and compares each with the rest of its orbit in the source.
fn gather_checked<T: Scalar>(source: &Tiled, map: TileMap, name: &str) -> Result<Tiled> {
    let (grid, symmetry, layout) = (map.grid.clone(), map.symmetry.clone(), &source.layout[..]);
    let index = source.index(grid.clone())?;
    let (tiled, outcomes) =
        Tiled::filled::<T, _>((map, layout), None, true, &|parts, own, scratch| {
            index.read(parts, layout, own, &mut scratch.tables);
            let (image, mut worst) = (&mut scratch.buffer[..own.len()], None);
            for relation in &symmetry.relations()[1..] {
                match index.view(&Parts::from_iter(relation.image(parts))) {
                    Some(view) => {
                        View { axes: relation.preimage(&view.axes), phase: view.phase.then(relation.phase), ..view }
                            .read(index.reader.data(), layout, image, &mut scratch.tables)
                    }
                    None => image.fill(T::ZERO),
                }
                let deviation = furthest(own, |place| image[place]).map(|(place, distance)| {
                    let mut index = vec![0; parts.len()];
                    positions_of(&grid, parts, layout, place).for_each(|(mode, position)| index[mode] = position);
                    let values = [own[place], relation.phase.of(image[place])].map(T::to_complex);
                    Deviation { distance, index, relation: relation.clone(), values }
                });
                worst = Deviation::worse(worst, deviation);
            }
            (largest_finite(own), worst)
        })?;
    let largest = outcomes.iter().map(|outcome| outcome.0).fold(0.0, f64::max);
    let worst = outcomes.into_iter().map(|outcome| outcome.1).fold(None, Deviation::worse);
    worst.map_or(Ok(()), |worst| worst.ensure_rounding(name, largest, T::DTYPE))?;
    Ok(tiled)
}

/// Compares each entry of a sparse tensor with its image under every generator.
fn check_entries<T: Scalar>(tensor: &Tensor, name: &str, symmetry: &Symmetry) -> Result<()> {
    let entries = tensor.coordinates()?;
    let own = T::view(&entries.values);
    let check = |relation: Relation| {
        let modes = Vec::from_iter((0..tensor.order()).map(|mode| relation.source(mode)));
        let images = values_at::<T>(tensor, &tensor.permute(&modes)?)?;
        let Some((entry, distance)) = furthest(own, |entry| relation.phase.of(images[entry])) else { return Ok(()) };
        let index = entries.indices.iter().map(|indices| indices.get(entry)).collect();
        let deviation = Deviation { distance, index, relation, values: [own[entry], images[entry]].map(T::to_complex) };
        deviation.ensure_rounding(name, largest_finite(own), T::DTYPE)
    };
    symmetry.generators().into_iter().filter(|_| !own.is_empty()).try_for_each(check)
}

/// Compares a mapped tensor with its image under every generator, in slabs that fit in memory.
fn check_slabs<T: Scalar>(tensor: &Tensor, name: &str, symmetry: &Symmetry) -> Result<()> {
    let (shape, layout) = (tensor.shape(), tensor.dense()?.layout());
    let Some(&mode) = layout.first() else { return tensor.loaded()?.named_with_symmetry(name, symmetry).map(drop) };
    let bytes = volume(shape) * size_of::<T>() as f64;
    let room = memory::room_for(SLAB_DIVISOR * bytes, None) as f64;
    let step = (shape[mode] as f64 * (room / SLAB_DIVISOR / bytes).min(1.0)).max(1.0) as u64;
    let (mut worst, mut largest) = (None, 0.0f64);
    for relation in symmetry.generators() {
        let image = tensor.permute(&relation.preimage(&Vec::from_iter(0..shape.len())))?;
        for start in (0..shape[mode]).step_by(step as usize) {
            let slab_of = |whole: &Tensor| whole.slice(mode, start..shape[mode].min(start + step))?.loaded();
            let (own, image) = (slab_of(tensor)?, slab_of(&image)?);
            let (slab, own, image) = (own.shape(), own.dense()?, image.dense()?);
            let (own, image) = (own.elements::<T>(slab, &layout, None)?, image.elements::<T>(slab, &layout, None)?);
            let deviation = furthest(&own, |place| relation.phase.of(image[place])).map(|(place, distance)| {
                let position = |(stride, extent): (usize, &u64)| (place / stride) as u64 % extent;
                let mut index = Vec::from_iter(strides_for(slab, &layout).into_iter().zip(slab).map(position));
                index[mode] += start;
                let values = [own[place], image[place]].map(T::to_complex);
                Deviation { distance, index, relation: relation.clone(), values }
            });
            (worst, largest) = (Deviation::worse(worst, deviation), largest.max(largest_finite(&own)));
        }
    }
    worst.map_or(Ok(()), |worst| worst.ensure_rounding(name, largest, T::DTYPE))
}
