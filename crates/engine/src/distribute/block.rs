//! The parts of a tensor that one rank holds.

use std::ops::Range;

use goalc_base::Result;
use goalc_tensor::kernel::operand::Operand;
use goalc_tensor::storage::forms::coordinates::Coordinates;
use goalc_tensor::storage::forms::dense::{row_major, strides_for, volume};
use goalc_tensor::storage::memory;
use goalc_tensor::storage::summation::RUN;
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Context, DType, Device, Entries, Label, Tensor};

use super::layout::{self, GOLDEN, Window};

/// A tensor whose indices count from `origin` of a larger one.
#[derive(Debug, Clone)]
pub struct Block {
    pub origin: Vec<u64>,
    pub tensor: Tensor,
}

impl Block {
    pub fn whole(tensor: Tensor) -> Self {
        Self { origin: vec![0; tensor.order()], tensor }
    }

    pub fn with(&self, tensor: Tensor) -> Self {
        Self { origin: self.origin.clone(), tensor }
    }

    pub fn window(&self) -> Window {
        self.origin.iter().zip(self.tensor.shape()).map(|(&start, &extent)| start..start + extent).collect()
    }

    /// What to add to its indices so that they count from the start of a window. The sum may wrap.
    pub fn shift_into(&self, window: &[Range<u64>]) -> Vec<u64> {
        self.origin.iter().zip(window).map(|(own, range)| own.wrapping_sub(range.start)).collect()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.tensor.device() == Device::Cuda
    }

    /// The part within a window, unless that is empty.
    pub fn cropped(&self, window: &[Range<u64>]) -> Result<Option<Self>> {
        let Some(common) = layout::overlap(&self.window(), window) else { return Ok(None) };
        let tensor = common
            .iter()
            .zip(&self.origin)
            .enumerate()
            .filter(|(mode, (range, _))| range.end - range.start < self.tensor.shape()[*mode])
            .try_fold(self.tensor.clone(), |tensor, (mode, (range, origin))| {
                tensor.slice(mode, range.start - origin..range.end - origin)
            })?;
        Ok(Some(Self { origin: layout::origin(&common), tensor }))
    }

    /// The entries whose indices agree in modes of one label, under the first mode of each label.
    pub fn diagonal(&self, labels: &[Label]) -> Result<Option<Self>> {
        let own = self.window();
        let common = |label: &Label| {
            let ranges = own.iter().zip(labels).filter(|(_, other)| *other == label);
            ranges.fold(0..u64::MAX, |common, (range, _)| common.start.max(range.start)..common.end.min(range.end))
        };
        let Some(square) = self.cropped(&Vec::from_iter(labels.iter().map(common)))? else { return Ok(None) };
        let tensor = Operand::new((&square.tensor, labels))?.tensor;
        Ok(Some(Self { origin: picked(&square.origin, &first_modes(labels)), tensor }))
    }

    /// For each entry of a sparse block, [`Keys::of`] its coordinates.
    pub fn keys(&self, keys: &Keys) -> Result<Vec<u64>> {
        let (entries, of_origin) = (self.tensor.coordinates()?, keys.of(|mode| self.origin[mode]));
        memory::filled(entries.len(), |start, chunk| {
            chunk.fill(of_origin);
            keys.terms.iter().for_each(|&(mode, factor)| entries.indices[mode].add_scaled(start, factor, chunk));
        })
    }

    /// The least and the largest coordinates of an assembled block, if it has entries.
    pub fn span(&self) -> Result<Option<[Vec<u64>; 2]>> {
        let Some(last) = self.tensor.stored().checked_sub(1) else { return Ok(None) };
        if self.tensor.is_dense() {
            return Ok(Some([self.origin.clone(), self.window().iter().map(|range| range.end - 1).collect()]));
        }
        let entries = self.tensor.coordinates()?;
        let at = |entry: u64| {
            entries.indices.iter().zip(&self.origin).map(|(all, origin)| origin + all.get(entry as usize)).collect()
        };
        Ok(Some([at(0), at(last)]))
    }
}

/// The first mode of each label.
pub fn first_modes(labels: &[Label]) -> Vec<usize> {
    (0..labels.len()).filter(|&mode| !labels[..mode].contains(&labels[mode])).collect()
}

/// Maps the coordinates in some modes to one number, whose high bits tell them apart as well as so few bits can.
pub struct Keys {
    terms: Vec<(usize, u64)>,
}

impl Keys {
    /// If there are at most `2^bits` coordinates, no two share the `bits` high bits of their keys.
    pub fn new(shape: &[u64], modes: &[usize], bits: u32) -> Self {
        let extents = picked(shape, modes);
        let factors: Vec<u64> = if volume(&extents) <= f64::from(bits).exp2() {
            strides_for(&extents, &row_major(modes.len()))
                .iter()
                .map(|&stride| (stride as u64) << (u64::BITS - bits))
                .collect()
        } else {
            (1..=modes.len() as u32).map(|power| GOLDEN.wrapping_pow(power)).collect()
        };
        Self { terms: modes.iter().copied().zip(factors).collect() }
    }

    pub fn of(&self, index: impl Fn(usize) -> u64) -> u64 {
        self.terms.iter().fold(0, |key, &(mode, factor)| key.wrapping_add(index(mode).wrapping_mul(factor)))
    }
}

/// One block from those whose entries lie within a window. Only if `adds` may they share coordinates.
pub fn joined(mut blocks: Vec<Block>, window: &[Range<u64>], dtype: DType, adds: bool) -> Result<Block> {
    // The terms of very many ranks are added pairwise, for accuracy.
    if adds && blocks.len() > RUN {
        let later = blocks.split_off(blocks.len() / 2);
        let halves = vec![joined(blocks, window, dtype, true)?, joined(later, window, dtype, true)?];
        return joined(halves, window, dtype, true);
    }
    if let Some(lead) = blocks.iter().find(|block| block.is_on_gpu()) {
        return joined_beside(&lead.tensor, &blocks, window, adds);
    }
    let (shape, origin) = (layout::extents(window), layout::origin(window));
    let shift = |block: &Block| block.shift_into(window);
    let (dense, sparse): (Vec<_>, Vec<_>) =
        blocks.into_iter().filter(|block| block.tensor.stored() > 0).partition(|block| block.tensor.is_dense());
    let adds = adds && dense.len() + sparse.len() > 1;
    let mut parts: Vec<(Tensor, Vec<u64>)> = dense.iter().map(|block| (block.tensor.clone(), shift(block))).collect();
    let covered: f64 = parts.iter().map(|(tensor, _)| volume(tensor.shape())).sum();
    let mut lists = Vec::new();
    for block in sparse.iter().chain(dense.iter().filter(|_| covered < volume(&shape) / 2.0)) {
        lists.push((block.tensor.coordinates()?, shift(block)));
    }
    let list = match &sparse[..] {
        _ if lists.is_empty() => Tensor::zeros(&shape, dtype),
        [only] if lists.len() == 1 && only.window() == window => only.tensor.clone(),
        _ => {
            let placed: Vec<_> = lists.iter().map(|(list, shift)| (list, &shift[..])).collect();
            Tensor::sparse(shape.clone(), Coordinates::joined(&shape, &placed)?)
        }
    };
    drop((lists, sparse));
    let tensor = if covered > 0.0 && covered >= volume(&shape) / 2.0 {
        parts.extend((list.stored() > 0).then(|| (list, vec![0; shape.len()])));
        Tensor::from_placed(&shape, &Vec::from_iter(parts.iter().map(|(tensor, origin)| (tensor, &origin[..]))))?
    } else if adds {
        Entries::from_list(shape, list.coordinates()?, true).assemble()?
    } else {
        list
    };
    Ok(Block { origin, tensor })
}

/// The same on the GPU that `lead` lies on.
fn joined_beside(lead: &Tensor, blocks: &[Block], window: &[Range<u64>], adds: bool) -> Result<Block> {
    let (shape, mut parts) = (layout::extents(window), Vec::new());
    for block in blocks {
        if let Some(part) = block.cropped(window)? {
            parts.push((part.tensor.beside(lead)?, part.shift_into(window)));
        }
    }
    let placed = Vec::from_iter(parts.iter().map(|(tensor, origin)| (tensor, &origin[..])));
    let tensor = match placed.len() {
        0 => Tensor::zeros(&shape, lead.dtype()),
        2.. if adds => {
            let terms = placed.iter().map(|term| Tensor::from_placed(&shape, &[*term]));
            Context::new().sum(&terms.collect::<Result<Vec<_>>>()?)?
        }
        _ => Tensor::from_placed(&shape, &placed)?,
    };
    Ok(Block { origin: layout::origin(window), tensor })
}
