//! The values of a tiled tensor: all stored tiles end to end in one array, and how any tile is read from that.

use std::sync::Arc;

use goalc_base::Result;
use hashbrown::HashMap;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::map::{Grid, Parts, Piece, TileMap, volume_of};
use super::view::{Axis, Tables, View};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::dense::{self, Dense};
use crate::storage::memory::{self, CHUNK};
use crate::storage::summary::root_of_squares;
use crate::storage::views::picked;
use crate::workers;

/// Clones share their memory.
#[derive(Debug, Clone)]
pub struct Tiled {
    pub map: Arc<TileMap>,
    /// The order of the modes within every tile, the slowest first.
    pub layout: Vec<usize>,
    /// Where each tile starts among the values.
    starts: Arc<Vec<usize>>,
    /// The strides of the one tile that a dense tensor is. Other tiles are packed.
    strides: Option<Vec<usize>>,
    pub values: Arc<Values>,
}

/// A thread's workspace for filling tiles.
pub struct Scratch<T> {
    /// The number of the tile that is being filled.
    pub tile: usize,
    pub tables: Tables,
    /// As long as the largest tile, if it was asked for.
    pub buffer: Vec<T>,
}

/// Computes a tile: gets its parts, and all of its elements to overwrite.
pub type Fill<'a, T, R = ()> = &'a (dyn Fn(&[u32], &mut [T], &mut Scratch<T>) -> R + Sync);

impl Tiled {
    /// From the elements of all tiles of a map, in its order.
    pub fn new(map: Arc<TileMap>, layout: Vec<usize>, values: Values) -> Result<Self> {
        let mut end = 0;
        let start = |parts: &[u32]| {
            let start = end;
            end += volume_of(&map.grid, parts);
            start
        };
        let starts = Arc::new(memory::collected(map.tiles().map(start))?);
        Ok(Self { map, layout, starts, strides: None, values: Arc::new(values) })
    }

    /// A dense tensor as one tile, to be read. No tensor is stored so.
    pub fn of_dense(dense: &Dense, shape: &[u64]) -> Result<Self> {
        Ok(Self {
            map: Arc::new(TileMap::whole(shape)?),
            layout: dense.layout(),
            starts: Arc::new(vec![dense.offset]),
            strides: Some(dense.strides.clone()),
            values: dense.values.clone(),
        })
    }

    /// An array for all tiles of a map, holding anything.
    pub fn allocate<T: Scalar>(map: &TileMap, limit: Option<u64>) -> Result<Vec<T>> {
        dense::allocate_to_overwrite(&[map.stored() as u64], limit)
    }

    /// Computes the tiles of a map in parallel, and returns what `fill` does for each. It may ask for a buffer.
    pub fn filled<T: Scalar, R: Send>(
        (map, layout): (TileMap, &[usize]),
        limit: Option<u64>,
        wants_buffer: bool,
        fill: Fill<T, R>,
    ) -> Result<(Self, Vec<R>)> {
        let mut values = Self::allocate::<T>(&map, limit)?;
        let volumes = || map.tiles().map(|parts| volume_of(&map.grid, parts));
        let buffer_len = volumes().max().filter(|_| wants_buffer).unwrap_or(0);
        let _buffers = memory::claim_array::<T>(buffer_len * rayon::current_num_threads().min(map.len()))?;
        let _tiles = memory::claim_array::<(&mut [T], R)>(map.len())?;
        let tiles_per_task = CHUNK * map.len() / values.len().max(1);
        let tiles = memory::split(&mut values, volumes()).into_par_iter().enumerate().with_min_len(tiles_per_task + 1);
        let scratch = || Scratch { tile: 0, tables: Tables::default(), buffer: vec![T::ZERO; buffer_len] };
        let one = |scratch: &mut Scratch<T>, (number, out): (usize, &mut [T])| {
            workers::poll();
            scratch.tile = number;
            fill(map.tile(number), out, scratch)
        };
        let outcomes = tiles.map_init(scratch, one).collect();
        Ok((Self::new(Arc::new(map), layout.to_vec(), T::wrap(values))?, outcomes))
    }

    pub fn bytes(&self) -> usize {
        self.values.as_bytes().len() + self.map.bytes() + size_of_val(&self.starts[..])
    }

    /// The elements of a stored tile.
    pub fn tile<T: Scalar>(&self, number: usize) -> &[T] {
        &T::view(&self.values)[self.starts[number]..][..volume_of(&self.map.grid, self.map.tile(number))]
    }

    /// Maps the values of every tile and of each of its images, in chunks and in no particular order within a tile.
    pub fn over_images<T: Scalar, R: Send>(&self, map: &(dyn Fn(&[T]) -> R + Sync)) -> Vec<R> {
        let of_tile = |number: usize| {
            workers::poll();
            let mut results = Vec::new();
            for (_, relation) in self.map.images(number) {
                let phase = self.map.symmetry.relations()[usize::from(relation)].phase;
                let image = |chunk: &[T]| map(&Vec::from_iter(chunk.iter().map(|&value| phase.of(value))));
                results.extend(self.tile::<T>(number).chunks(CHUNK).map(image));
            }
            results
        };
        (0..self.map.len()).into_par_iter().flat_map_iter(of_tile).collect()
    }

    /// The Frobenius norm of each stored tile. A dense tensor's is not worth a pass, and is taken to be the largest.
    pub fn norms(&self) -> Vec<f64> {
        let norm = |number: usize| match self.strides {
            Some(_) => f64::MAX,
            None => {
                with_type!(self.values.dtype(), T => root_of_squares(self.tile::<T>(number), |value| value.magnitude()))
            }
        };
        (0..self.map.len()).into_par_iter().map(norm).collect()
    }

    /// The same values under a map with the same tiles.
    pub fn with_map(&self, map: TileMap) -> Self {
        Self { map: Arc::new(map), ..self.clone() }
    }

    /// The tensor whose mode `i` is this one's `modes[i]`. Its values are not copied.
    pub fn permuted(&self, modes: &[usize]) -> Result<Self> {
        let place = |old: &usize| modes.iter().position(|mode| mode == old).expect("every mode has a place");
        Ok(Self {
            layout: self.layout.iter().map(place).collect(),
            strides: self.strides.as_ref().map(|strides| picked(strides, modes)),
            ..self.with_map(self.map.permuted(modes)?)
        })
    }

    /// Reads the tiles of a grid that is at least as fine as its own.
    pub fn reader(&self, finer: Grid) -> Result<Reader<'_>> {
        let places = self.map.grid.iter().zip(&finer).map(|(own, finer)| own.places(finer)).collect::<Result<_>>()?;
        Ok(Reader { tiled: self, finer, places })
    }

    /// As [`Tiled::reader`], for tiles that are asked for by their parts.
    pub fn index(&self, finer: Grid) -> Result<Index<'_>> {
        let pieces = self.map.pieces(&finer)?;
        let _claim = memory::claim_array::<(Parts, Piece)>(2 * pieces.len())?;
        let pieces = pieces.into_iter().map(|piece| (piece.parts.clone(), piece)).collect();
        Ok(Index { reader: self.reader(finer)?, pieces })
    }
}

/// Gives views of the tiles of a finer grid.
pub struct Reader<'a> {
    pub tiled: &'a Tiled,
    pub finer: Grid,
    /// For each mode, where the finer grid's positions lie within the stored tiles.
    places: Vec<Vec<u32>>,
}

impl Reader<'_> {
    pub fn data<T: Scalar>(&self) -> &[T] {
        T::view(&self.tiled.values)
    }

    pub fn view(&self, piece: &Piece) -> View<'_> {
        let Tiled { map, layout, starts, strides, .. } = self.tiled;
        let (stored, relation) =
            (map.tile(piece.tile as usize), &map.symmetry.relations()[usize::from(piece.relation)]);
        let axis =
            |(mode, &part): (usize, &u32)| Axis { places: &self.places[mode][self.finer[mode].span(part)], stride: 0 };
        let mut axes: SmallVec<[Axis; 6]> = piece.parts.iter().enumerate().map(axis).collect();
        let mut packed = 1;
        for &mode in layout.iter().rev() {
            axes[relation.source(mode)].stride = strides.as_ref().map_or(packed, |strides| strides[mode]);
            packed = packed.saturating_mul(map.grid[mode].size(stored[mode]));
        }
        View { start: starts[piece.tile as usize], axes, phase: relation.phase }
    }
}

/// Finds the tiles of a finer grid by their parts.
pub struct Index<'a> {
    pub reader: Reader<'a>,
    pieces: HashMap<Parts, Piece>,
}

impl Index<'_> {
    /// None if the tile is zero.
    pub fn view(&self, parts: &[u32]) -> Option<View<'_>> {
        self.pieces.get(parts).map(|piece| self.reader.view(piece))
    }

    /// Copies a tile's elements, in the order `layout`.
    pub fn read<T: Scalar>(&self, parts: &[u32], layout: &[usize], out: &mut [T], tables: &mut Tables) {
        match self.view(parts) {
            Some(view) => view.read(self.reader.data(), layout, out, tables),
            None => out.fill(T::ZERO),
        }
    }
}
