//! NumPy's shape operations on distributed tensors. Each rank rearranges the blocks that it holds, so entries move only
//! where a dense tensor's blocks are no longer boxes.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::shape::broadcast::kept_modes;
use goalc_tensor::shape::reshape::{Group, groups};
use goalc_tensor::shape::select::{shape_of_slice, shape_of_take};
use goalc_tensor::storage::forms::indices::Indices;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Label, Tensor};

use super::block::Block;
use super::layout::Layout;
use super::ranks::Ranks;
use super::value::Distributed;

impl Ranks {
    /// As [`Tensor::reshape`].
    pub fn reshape(&mut self, value: &Distributed, shape: &[u64]) -> Result<Distributed> {
        let groups = groups(&value.shape, shape)?;
        if shape == value.shape {
            return Ok(value.clone());
        } else if shape.contains(&0) {
            return Ok(Distributed::zeros(shape, value.dtype));
        }
        let new_mode =
            |mode| groups.iter().find(|group| group.is_kept() && group.old.start == mode).map(|g| g.new.start);
        let layout =
            |value: &Distributed| value.layout.as_ref()?.mapped(|mode, rule| Some((new_mode(mode)?, rule.clone())));
        self.changed(value, shape, &layout, &|block| reshaped(block, &value.shape, shape, &groups).map(Some))
    }

    /// As [`Tensor::permute`].
    pub fn permute(&mut self, value: &Distributed, modes: &[usize]) -> Result<Distributed> {
        Tensor::zeros(&value.shape, value.dtype).permute(modes)?;
        self.permuted(value, modes)
    }

    /// As [`Tensor::broadcast_to`].
    pub fn broadcast_to(&mut self, value: &Distributed, shape: &[u64]) -> Result<Distributed> {
        let (labels, extents) = kept_modes(&value.shape, shape)?;
        if shape.contains(&0) {
            return Ok(Distributed::zeros(shape, value.dtype));
        }
        self.call(|ranks| {
            let squeezed = ranks.reshape(value, &extents)?;
            ranks.broadcast(&squeezed, &labels, &Vec::from_iter(0..shape.len() as Label), shape)
        })
    }

    /// As [`Tensor::slice_by`].
    pub fn slice_by(&mut self, value: &Distributed, mode: usize, range: Range<u64>, step: i64) -> Result<Distributed> {
        let (shape, stride) = (shape_of_slice(&value.shape, mode, &range, step)?, step.unsigned_abs());
        if step == 1 {
            return self.call(|ranks| ranks.slice(value, mode, range));
        }
        self.changed(value, &shape, &|value| unless_cut(value, &[mode], |own| own), &|block| {
            let held = block.window().swap_remove(mode);
            let (mut start, mut end) = (range.start.max(held.start), range.end.min(held.end));
            // So many of the slice's positions come before this block's.
            let earlier = if step > 0 { start - range.start } else { range.end - end }.div_ceil(stride);
            match step > 0 {
                true => start = range.start.saturating_add(earlier.saturating_mul(stride)),
                false => end = range.end.saturating_sub(earlier.saturating_mul(stride)),
            }
            if start >= end {
                return Ok(None);
            }
            let mut part = block.with(block.tensor.slice_by(mode, start - held.start..end - held.start, step)?);
            part.origin[mode] = earlier;
            Ok(Some(part))
        })
    }

    /// As [`Tensor::take`]. All ranks must give the same points.
    pub fn take(&mut self, value: &Distributed, modes: &[usize], points: &[&[u64]]) -> Result<Distributed> {
        let (shape, place) = self.agree(shape_of_take(&value.shape, modes, points))?;
        let others = Vec::from_iter((0..value.shape.len()).filter(|mode| !modes.contains(mode)));
        let new_mode = |mode| others.partition_point(|&other| other < mode) + usize::from(mode > place);
        self.changed(value, &shape, &|value| unless_cut(value, modes, new_mode), &|block| {
            let window = block.window();
            let is_held = |&point: &usize| modes.iter().zip(points).all(|(&m, list)| window[m].contains(&list[point]));
            let held = Vec::from_iter((0..points[0].len()).filter(is_held));
            let within = |(&mode, list): (&usize, &&[u64])| {
                memory::collected(held.iter().map(|&point| list[point] - block.origin[mode]))
            };
            let lists = modes.iter().zip(points).map(within).collect::<Result<Vec<_>>>()?;
            let mut tensor = block.tensor.take(modes, &Vec::from_iter(lists.iter().map(Vec::as_slice)))?;
            if held.len() < points[0].len() {
                let (mut entries, mut extents) = (tensor.coordinates()?, tensor.shape().to_vec());
                let own = entries.indices[place].clone();
                entries.indices[place] = Arc::new(Indices::filled(shape[place], entries.len(), &|start, part| {
                    part.iter_mut().zip(start..).for_each(|(new, entry)| *new = held[own.get(entry) as usize] as u64);
                })?);
                extents[place] = shape[place];
                tensor = Tensor::sparse(extents, entries);
            }
            let mut origin = picked(&block.origin, &others);
            origin.insert(place, 0);
            Ok(Some(Block { origin, tensor }))
        })
    }

    /// As [`Tensor::concatenate`].
    pub fn join(&mut self, pieces: &[Distributed], mode: usize) -> Result<Distributed> {
        let empty = Vec::from_iter(pieces.iter().map(|piece| Tensor::zeros(&piece.shape, piece.dtype)));
        let dtype = Tensor::concatenate(&empty, mode)?.dtype();
        self.call(|ranks| {
            let pieces = pieces.iter().map(|piece| ranks.cast(piece, dtype)).collect::<Result<Vec<_>>>()?;
            let joined = ranks.concatenate(&pieces, mode)?;
            ranks.inspect([&joined])?;
            if pieces.iter().all(Distributed::is_dense) { ranks.densified(&joined) } else { Ok(joined) }
        })
    }

    /// Changes each block as [`Ranks::rearrange`] does, in a call of its own. An array stays one.
    fn changed(
        &mut self,
        value: &Distributed,
        shape: &[u64],
        layout: &dyn Fn(&Distributed) -> Option<Layout>,
        change: &dyn Fn(&Block) -> Result<Option<Block>>,
    ) -> Result<Distributed> {
        self.call(|ranks| {
            let value = ranks.untiled(value)?;
            let result = ranks.rearrange(&value, shape, layout(&value), change)?;
            ranks.inspect([&result])?;
            if value.is_dense() { ranks.densified(&result) } else { Ok(result) }
        })
    }
}

/// A tensor's layout under new numbers for its modes, unless it cuts one of those that change.
fn unless_cut(value: &Distributed, changed: &[usize], new_mode: impl Fn(usize) -> usize) -> Option<Layout> {
    value.layout.as_ref()?.mapped(|mode, rule| (!changed.contains(&mode)).then(|| (new_mode(mode), rule.clone())))
}

/// A block in the new shape. It first grows to the whole of the modes that merge or split.
fn reshaped(block: &Block, old: &[u64], new: &[u64], groups: &[Group]) -> Result<Block> {
    let (mut grown, mut within) = (old.to_vec(), block.origin.clone());
    let (mut extents, mut origin) = (new.to_vec(), vec![0; new.len()]);
    for (from, to) in groups.iter().filter(|group| group.is_kept()).map(|group| (group.old.start, group.new.start)) {
        (grown[from], within[from]) = (block.tensor.shape()[from], 0);
        (extents[to], origin[to]) = (grown[from], block.origin[from]);
    }
    let tensor = match grown == block.tensor.shape() {
        true => block.tensor.clone(),
        false => {
            Tensor::sparse(grown.clone(), block.tensor.coordinates()?.moved(block.tensor.shape(), &grown, &within)?)
        }
    };
    Ok(Block { origin, tensor: tensor.reshape(&extents)? })
}
