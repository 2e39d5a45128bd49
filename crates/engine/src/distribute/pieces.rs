//! Slices of distributed tensors, and tensors that are put together from such pieces.

use std::ops::Range;

use goalc_base::Result;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Label, Tensor};

use super::block::Block;
use super::blocks::product::REPEATED_POINTS;
use super::layout::{self, Layout, Window};
use super::ranks::Ranks;
use super::value::{Distributed, Size};

impl Ranks {
    pub(crate) fn slice(&mut self, value: &Distributed, mode: usize, range: Range<u64>) -> Result<Distributed> {
        let mut window = layout::whole(&value.shape);
        window[mode] = range.clone();
        let shape = layout::extents(&window);
        let cut = |block: &Block| {
            let mut part = block.cropped(&window)?;
            part.iter_mut().for_each(|part| part.origin[mode] -= range.start);
            Ok(part)
        };
        match value.tiles() {
            _ if shape == value.shape => Ok(value.clone()),
            _ if shape.contains(&0) => Ok(Distributed::zeros(&shape, value.dtype)),
            Some(tiles) => {
                let result = self.all_or_abort(tiles.slice(mode, range.clone()))?.tensor(value.dtype);
                self.foresee_passes(&result, 1);
                self.fill(result, None, |_| value.blocks.iter().filter_map(|block| cut(block).transpose()).collect())
            }
            None => {
                self.rearrange(value, &shape, value.layout.as_ref().and_then(|layout| layout.within(&window)), &cut)
            }
        }
    }

    /// Changes each block into one of a new shape, with about the same share of entries. Without a layout for the result,
    /// only the first copies are kept.
    pub(super) fn rearrange(
        &mut self,
        value: &Distributed,
        shape: &[u64],
        layout: Option<Layout>,
        change: &dyn Fn(&Block) -> Result<Option<Block>>,
    ) -> Result<Distributed> {
        let held = if layout.is_some() { &value.blocks[..] } else { value.originals(self.rank()) };
        let (stored, share) = (value.size().stored as f64, volume(shape) / volume(&value.shape).max(1.0));
        let result = match layout {
            Some(layout) if value.is_dense() => Distributed::array(shape, value.dtype, layout),
            layout => Distributed::list(shape, value.dtype, layout, (stored * share).max(stored.min(1.0)), self.size()),
        };
        self.fill(result, None, |_| held.iter().filter_map(|block| change(block).transpose()).collect())
    }

    pub(crate) fn concatenate(&mut self, pieces: &[Distributed], mode: usize) -> Result<Distributed> {
        let pieces = pieces.iter().map(|piece| self.untiled(piece)).collect::<Result<Vec<_>>>()?;
        let (mut shape, mut blocks, dtype) = (pieces[0].shape.clone(), Vec::new(), pieces[0].dtype);
        let mut layouts = pieces.iter().filter(|piece| piece.size().stored > 0).map(|piece| &piece.layout);
        let first = layouts.next().and_then(Option::as_ref).filter(|layout| layout.cuts().all(|(cut, _)| cut != mode));
        let layout = first.filter(|&first| layouts.all(|layout| layout.as_ref() == Some(first))).cloned();
        shape[mode] = 0;
        for piece in &pieces {
            for mut block in
                if layout.is_some() { &piece.blocks[..] } else { piece.originals(self.rank()) }.iter().cloned()
            {
                block.origin[mode] += shape[mode];
                blocks.push(block);
            }
            shape[mode] += piece.shape[mode];
        }
        let stored = pieces.iter().map(|piece| piece.size().stored as f64).sum();
        let result = match layout {
            Some(layout) if pieces.iter().all(Distributed::is_dense) => Distributed::array(&shape, dtype, layout),
            layout => Distributed::list(&shape, dtype, layout, stored, self.size()),
        };
        self.fill(result, None, |_| Ok(blocks))
    }

    /// Adds a piece into an array from `origin` on, in place.
    pub(crate) fn add_block(&mut self, whole: &mut Distributed, origin: &[u64], piece: &Distributed) -> Result<()> {
        let window: Window = origin.iter().zip(&piece.shape).map(|(&start, &extent)| start..start + extent).collect();
        let layout = whole.layout.as_ref().and_then(|layout| layout.within(&window)).expect("the whole is an array");
        let (moved, rank, mut blocks) = (self.moved(piece, &layout)?, self.rank(), std::mem::take(&mut whole.blocks));
        self.foresee_passes(&moved, 1);
        *whole = self.fill(whole.like(whole.dtype), None, |cx| {
            if let (Some(block), [own]) =
                (moved.own_block(rank)?.filter(|block| block.tensor.stored() > 0), &mut blocks[..])
            {
                let within =
                    Vec::from_iter((0..origin.len()).map(|mode| origin[mode] + block.origin[mode] - own.origin[mode]));
                let term = block.tensor.beside(&own.tensor)?;
                cx.add_block(&mut own.tensor, &within, &term)?;
            }
            Ok(blocks)
        })?;
        Ok(())
    }

    /// Permutes, and repeats along the labels of `out` that the operand lacks.
    pub(crate) fn broadcast(
        &mut self,
        value: &Distributed,
        labels: &[Label],
        out: &[Label],
        shape: &[u64],
    ) -> Result<Distributed> {
        let added = Vec::from_iter((0..out.len()).filter(|&mode| !labels.contains(&out[mode])));
        let new_mode = |mode: usize| out.iter().position(|&label| label == labels[mode]).unwrap_or_default();
        if labels == out {
            return Ok(value.clone());
        } else if added.is_empty() {
            let modes = out.iter().filter_map(|label| labels.iter().position(|own| own == label));
            return self.permuted(value, &Vec::from_iter(modes));
        } else if !value.is_dense() {
            let ones = self.ones(&picked(shape, &added), value.dtype);
            return self.product(&[(value, labels), (&ones, &picked(out, &added))], out, &[], 0.0);
        }
        // Repeating an array copies nothing, so a small one is first given to all, to be cut as its user likes.
        let is_small = value.size().stored as f64 <= REPEATED_POINTS;
        let value = if is_small { &self.placed(value, &Layout::new().replicated(self.size()))? } else { value };
        let layout =
            value.layout.as_ref().and_then(|layout| layout.mapped(|mode, rule| Some((new_mode(mode), rule.clone()))));
        let mut result = Distributed::array(shape, value.dtype, layout.unwrap_or_default());
        result.estimate = Size { most_bytes: value.size().most_bytes, ..result.estimate };
        self.fill(result, None, |cx| {
            let of_block = |block: &Block| {
                let mut window = layout::whole(shape);
                block.window().into_iter().enumerate().for_each(|(mode, range)| window[new_mode(mode)] = range);
                let tensor = cx.broadcast((&block.tensor, labels), out, &layout::extents(&window))?;
                Ok(Block { origin: layout::origin(&window), tensor })
            };
            value.blocks.iter().map(of_block).collect()
        })
    }

    /// The tensor whose mode `i` is this one's `modes[i]`. It copies nothing, and so needs no round to say that it failed.
    pub(super) fn permuted(&mut self, value: &Distributed, modes: &[usize]) -> Result<Distributed> {
        let new_mode = |mode: usize| modes.iter().position(|&old| old == mode);
        let layout =
            value.layout.as_ref().and_then(|layout| layout.mapped(|mode, rule| Some((new_mode(mode)?, rule.clone()))));
        let mut result = match value.tiles() {
            Some(tiles) => self.all_or_abort(tiles.permuted(modes))?.tensor(value.dtype),
            None => {
                Distributed::new(&picked(&value.shape, modes), value.dtype, layout, value.kind.clone(), value.size())
            }
        };
        let of_block = |block: &Block| {
            Ok(Block { origin: picked(&block.origin, modes), tensor: Tensor::permute(&block.tensor, modes)? })
        };
        result.blocks = self.all_or_abort(value.blocks.iter().map(of_block).collect())?;
        value.facts.census.get().into_iter().for_each(|&census| _ = result.facts.census.set(census));
        if let Some(pattern) = value.pattern().filter(|_| value.is_list()) {
            result.facts.pattern.get_or_init(|| super::kept::digest(&(pattern, modes)));
        }
        Ok(result)
    }
}
