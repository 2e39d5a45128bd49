//! Sums, quotients, functions, elementwise products and dot products of tiled tensors. Each tile of the result is
//! computed from views of the operands, so a permuted or a scaled term is never copied whole.

use goalc_base::Result;
use rayon::prelude::*;

use super::{Operand, any_is_tiled};
use crate::kernel::loops::long_dot;
use crate::kernel::{Context, Label, Labelled};
use crate::storage::element::{Scalar, with_type};
use crate::storage::memory;
use crate::storage::summation::{RUN, pairwise};
use crate::storage::tiles::cover::{self, common_grid};
use crate::storage::tiles::map::{Grid, Parts, align, volume_of};
use crate::storage::tiles::tiled::Index;
use crate::storage::tiles::view::{Axis, Rows, Tables, View};
use crate::storage::tiles::{TileMap, Tiled};
use crate::symmetry::infer;
use crate::{DType, Function, Tensor, workers};

/// An operand as it is seen from the tiles of a result, along whose other labels it repeats.
struct Aligned<'a> {
    index: Index<'a>,
    grid: Grid,
    /// The result's mode for each of its own.
    places: Vec<usize>,
}

impl<'a> Aligned<'a> {
    fn new(operand: &'a Operand, grid: &Grid, out: &[Label]) -> Result<Self> {
        let index = operand.tiled.index(operand.mapped().grid_within(grid, out))?;
        Ok(Self { index, grid: grid.clone(), places: operand.mapped().places(out) })
    }

    /// None if it is zero in this tile of the result.
    fn view(&self, parts: &[u32]) -> Option<View<'_>> {
        let own = self.index.view(&Parts::from_iter(self.places.iter().map(|&place| parts[place])))?;
        let axis = |mode: usize| match self.places.iter().position(|&place| place == mode) {
            Some(own_mode) => own.axes[own_mode],
            None => Axis { places: self.grid[mode].positions(parts[mode]), stride: 0 },
        };
        Some(View { axes: (0..parts.len()).map(axis).collect(), ..own })
    }

    fn read<T: Scalar>(&self, parts: &[u32], layout: &[usize], out: &mut [T], tables: &mut Tables) {
        match self.view(parts) {
            Some(view) => view.read(self.index.reader.data(), layout, out, tables),
            None => out.fill(T::ZERO),
        }
    }
}

/// The order of a result's modes: that of the first operand with the most, inside those that it lacks.
fn layout_like<'a>(operands: impl DoubleEndedIterator<Item = &'a Operand<'a>>, out: &[Label]) -> Vec<usize> {
    let leader = operands.rev().max_by_key(|operand| operand.labels.len()).map_or(Vec::new(), Operand::stored_labels);
    let mut layout = Vec::from_iter(0..out.len());
    layout.sort_by_key(|&mode| leader.iter().position(|&label| label == out[mode]));
    layout
}

/// Combines two operands in each tile of a map.
pub(super) fn zip<T: Scalar>(
    cx: &Context,
    operands: [&Operand; 2],
    map: TileMap,
    out: &[Label],
    combine: impl Fn(T, T) -> T + Sync,
) -> Result<Tiled> {
    let (a, b) = (Aligned::new(operands[0], &map.grid, out)?, Aligned::new(operands[1], &map.grid, out)?);
    let layout = layout_like(operands.into_iter(), out);
    let filled = Tiled::filled::<T, ()>((map, &layout), cx.limit, true, &|parts, out, scratch| {
        let other = &mut scratch.buffer[..out.len()];
        a.read(parts, &layout, out, &mut scratch.tables);
        b.read(parts, &layout, other, &mut scratch.tables);
        out.iter_mut().zip(other).for_each(|(x, y)| *x = combine(*x, *y));
    });
    Ok(filled?.0)
}

/// The sum of the products of two operands that have the same labels.
pub(super) fn dot<T: Scalar>(cx: &Context, operands: [&Operand; 2]) -> Result<Option<Tensor>> {
    let (labels, mapped) = (operands[0].stored_labels(), operands.map(Operand::mapped));
    let symmetry = infer::product(mapped.map(|operand| operand.as_use()), &[], &labels).terms;
    let mut grid = common_grid(&mapped, &labels)?;
    align(&mut grid, &symmetry)?;
    if mapped.iter().any(|operand| operand.is_shattered_by(&grid, &labels)) {
        return Ok(None);
    }
    let (a, b) = (Aligned::new(operands[0], &grid, &labels)?, Aligned::new(operands[1], &grid, &labels)?);
    let tiles = mapped[0].map.permuted(&operands[0].tiled.layout)?.refined(grid.clone(), symmetry.clone())?;
    let layout = Vec::from_iter(0..labels.len());
    let of_tile = |[first, second]: &mut [Rows<T>; 2], number: usize| {
        workers::poll();
        let parts = tiles.tile(number);
        let Some(views) = a.view(parts).zip(b.view(parts)) else { return T::ZERO };
        let (rows, _) = (first.start(&views.0, &layout), second.start(&views.1, &layout));
        let of_row = |row: usize| {
            long_dot(first.row(&views.0, a.index.reader.data(), row), second.row(&views.1, b.index.reader.data(), row))
        };
        let sums = Vec::from_iter((0..rows).map(of_row));
        cx.count(volume_of(&grid, parts) as u64);
        let sum = pairwise(&sums, &|&sum| sum);
        (1..symmetry.orbit_size(parts)).fold(sum, |total, _| total.plus(sum))
    };
    let _claim = memory::claim_array::<T>(tiles.len())?;
    let sums: Vec<T> = (0..tiles.len()).into_par_iter().map_init(|| [Rows::new(), Rows::new()], of_tile).collect();
    Ok(Some(Tensor::packed(Vec::new(), &[], T::wrap(vec![pairwise(&sums, &|&sum| sum)]))))
}

impl Context {
    /// The sum of tensors of one type, each times a coefficient and repeated along the labels of `out` that it lacks.
    /// `None` if tiles do not suit it. The type must hold each coefficient, and none may be zero or infinite.
    #[doc(hidden)]
    pub fn sum_tiles(&self, terms: &[(f64, Labelled)], out: &[Label], dtype: DType) -> Result<Option<Tensor>> {
        let given = Vec::from_iter(terms.iter().map(|&(_, term)| term));
        let has_label = |label: &Label| given.iter().any(|(_, labels)| labels.contains(label));
        if terms.len() > RUN || !out.iter().all(has_label) {
            return Ok(None);
        }
        #[cfg(feature = "cuda")]
        if let Some(sum) = self.combine_on_device(terms, out, dtype) {
            return sum.map(Some);
        }
        let Some(operands) = self.tiles_of(&given, dtype)? else { return Ok(None) };
        let mapped = Vec::from_iter(terms.iter().zip(&operands).map(|(term, operand)| (term.0, operand.mapped())));
        let map = cover::sum(&mapped, out, dtype)?.filter(|map| any_is_tiled(&given) || !map.symmetry.is_none());
        let coefficients = Vec::from_iter(terms.iter().map(|term| term.0));
        map.map(|map| self.sum_operands(&coefficients, &operands, out, map, dtype)).transpose()
    }

    /// As [`Context::sum_tiles`], in only the tiles of a map. Its grid is at least as fine as those of the terms.
    #[doc(hidden)]
    pub fn sum_within(&self, terms: &[(f64, &Tiled, &[Label])], out: &[Label], map: TileMap) -> Result<Tensor> {
        let operands = Vec::from_iter(terms.iter().map(|&(_, tiled, labels)| Operand::unshared(tiled, labels)));
        let coefficients = Vec::from_iter(terms.iter().map(|term| term.0));
        self.sum_operands(&coefficients, &operands, out, map, terms[0].1.values.dtype())
    }

    /// As [`Context::divide_tiles`], likewise.
    #[doc(hidden)]
    pub fn divide_within(&self, pair: [(&Tiled, &[Label]); 2], out: &[Label], map: TileMap) -> Result<Tensor> {
        let [a, b] = pair.map(|(tiled, labels)| Operand::unshared(tiled, labels));
        with_type!(a.tiled.values.dtype(), T => zip::<T>(self, [&a, &b], map, out, T::annihilating_over))
            .map(Tensor::tiled)
    }

    fn sum_operands(
        &self,
        coefficients: &[f64],
        operands: &[Operand],
        out: &[Label],
        map: TileMap,
        dtype: DType,
    ) -> Result<Tensor> {
        let aligned =
            operands.iter().map(|operand| Aligned::new(operand, &map.grid, out)).collect::<Result<Vec<_>>>()?;
        let layout = layout_like(operands.iter(), out);
        let (sum, _) = with_type!(dtype, T => Tiled::filled::<T, ()>((map, &layout), self.limit, false, &|parts, out, scratch| {
            let copied = usize::from(coefficients[0] == 1.0);
            match copied {
                0 => out.fill(T::ZERO),
                _ => aligned[0].read(parts, &layout, out, &mut scratch.tables),
            }
            for (coefficient, term) in coefficients.iter().zip(&aligned).skip(copied) {
                if let Some(view) = term.view(parts) {
                    view.add(T::from_complex((*coefficient).into()), term.index.reader.data(), &layout, out, &mut scratch.tables);
                }
            }
        }))?;
        Ok(Tensor::tiled(sum))
    }

    /// As [`Context::divide`], for operands that repeat along the labels of `out` that they lack. `None` if tiles do
    /// not suit it.
    #[doc(hidden)]
    pub fn divide_tiles(&self, pair: [Labelled; 2], out: &[Label], dtype: DType) -> Result<Option<Tensor>> {
        let Some(operands) = self.tiles_of(&pair, dtype)?.filter(|_| any_is_tiled(&pair)) else { return Ok(None) };
        let operands = [&operands[0], &operands[1]];
        let Some(map) = cover::quotient(operands.map(Operand::mapped), out)? else { return Ok(None) };
        with_type!(dtype, T => zip::<T>(self, operands, map, out, T::annihilating_over)).map(|x| Some(Tensor::tiled(x)))
    }

    /// The tiles to which a function is to be applied, already under the symmetry that the result will have.
    pub(in crate::kernel) fn tiles_for(&self, function: Function, argument: &Tiled) -> Result<Tiled> {
        let symmetry = infer::function(function, &argument.map.symmetry);
        if function.keeps_zero() && symmetry.size() == argument.map.symmetry.size() {
            let mut map = TileMap::clone(&argument.map);
            map.symmetry = symmetry;
            return Ok(argument.with_map(map));
        }
        argument.regathered(cover::function(function, &argument.map)?, self.limit)
    }
}
