//! Operations on distributed tensors that need few entries to move, or none.

use std::ops::Range;

use goalc_base::Result;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tensor::{DENSE_FROM, SPARSE_BELOW};
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Context, DType, Form, Function, Label, Tensor};

use super::block::Block;
use super::layout::{self, Layout, Window};
use super::product::REPEATED_POINTS;
use super::ranks::Ranks;
use super::survey::{Kind, Task};
use super::value::Distributed;

impl Ranks {
    /// Maps each block. The map must leave zeros zero.
    pub(crate) fn map(
        &mut self,
        value: &Distributed,
        dtype: DType,
        map: &dyn Fn(&Context, &Tensor) -> Result<Tensor>,
    ) -> Result<Distributed> {
        let blocks = value.blocks.iter().map(|block| Ok(block.with(map(&self.context, &block.tensor)?))).collect();
        self.settle(&value.shape, dtype, value.layout.clone(), blocks)
    }

    fn ones(&mut self, shape: &[u64], dtype: DType) -> Result<Distributed> {
        self.replicated(with_type!(dtype, T => Tensor::filled(shape, T::ONE)))
    }

    /// Maps a tensor cut into windows that are equally large, for a result that is dense.
    pub(super) fn map_densely(
        &mut self,
        value: &Distributed,
        dtype: DType,
        map: &(dyn Fn(&Context, &Tensor) -> Result<Tensor> + Sync),
    ) -> Result<Distributed> {
        let (ones, labels) = (self.ones(&value.shape, value.dtype)?, Vec::from_iter(0..value.shape.len() as Label));
        let task = Task {
            kind: Kind::Elementwise,
            operands: &[(&ones, &labels), (value, &labels)],
            out: &labels,
            unwanted: &[],
        };
        self.operate(&task, dtype, 0.0, &|cx, tensors| map(cx, &tensors[1]))
    }

    pub(crate) fn apply(&mut self, function: Function, value: &Distributed) -> Result<Distributed> {
        let (dtype, apply) =
            (function.result_type(value.dtype), |cx: &Context, tensor: &Tensor| cx.apply(function, tensor));
        if function.keeps_zero() || value.is_dense() {
            self.map(value, dtype, &apply)
        } else {
            self.map_densely(value, dtype, &apply)
        }
    }

    pub(crate) fn sum(&mut self, terms: &[Distributed]) -> Result<Distributed> {
        let dtype = terms.iter().fold(terms[0].dtype, |dtype, term| dtype.promote(term.dtype));
        match &Vec::from_iter(terms.iter().filter(|term| term.totals.stored > 0))[..] {
            [] => Ok(Distributed::zeros(&terms[0].shape, dtype)),
            [only] if only.dtype == dtype => Ok((*only).clone()),
            terms => self.zip(terms, dtype, &|cx, tensors| cx.sum(tensors)?.cast(dtype)),
        }
    }

    pub(crate) fn divide(&mut self, a: &Distributed, b: &Distributed) -> Result<Distributed> {
        self.zip(&[a, b], a.dtype.promote(b.dtype).inexact(), &|cx, tensors| cx.divide(&tensors[0], &tensors[1]))
    }

    /// For a result that is evaluated everywhere, one operand must be dense, so that every window has a rank.
    pub(crate) fn compare(
        &mut self,
        comparison: Comparison,
        left: &Distributed,
        right: &Distributed,
        support: Support,
    ) -> Result<Distributed> {
        if support == Support::Everywhere && !left.is_dense() && right.is_dense() {
            return self.compare(comparison.swapped(), right, left, support);
        }
        self.zip(&[left, right], left.dtype, &|cx, tensors| cx.compare(comparison, &tensors[0], &tensors[1], support))
    }

    /// Dense or sparse, as [`Tensor::compact`] would choose for the whole.
    pub(crate) fn compact(&mut self, value: &Distributed) -> Result<Distributed> {
        let volume = volume(&value.shape);
        match value.is_dense() {
            true if (self.nnz(value)? as f64) < SPARSE_BELOW * volume => {
                self.map(value, value.dtype, &|_, tensor| tensor.clone().into_form(Form::Coordinates))
            }
            false if volume > 0.0 && value.totals.stored as f64 >= DENSE_FROM * volume => {
                self.map_densely(value, value.dtype, &|_, tensor| tensor.clone().into_form(Form::Dense))
            }
            _ => Ok(value.clone()),
        }
    }

    pub(crate) fn slice(&mut self, value: &Distributed, mode: usize, range: Range<u64>) -> Result<Distributed> {
        let mut window: Window = value.shape.iter().map(|&extent| 0..extent).collect();
        window[mode] = range;
        let layout = value.layout.as_ref().and_then(|layout| layout.within(&window));
        let held = if layout.is_some() { &value.blocks[..] } else { value.originals(self.post.rank()) };
        let shifted = |mut block: Block| {
            block.origin[mode] -= window[mode].start;
            block
        };
        let blocks = held
            .iter()
            .filter_map(|block| block.cropped(&window).map(|block| block.map(shifted)).transpose())
            .collect();
        self.settle(&layout::extents(&window), value.dtype, layout, blocks)
    }

    pub(crate) fn concatenate(&mut self, pieces: &[Distributed], mode: usize) -> Result<Distributed> {
        let (mut shape, mut blocks) = (pieces[0].shape.clone(), Vec::new());
        let mut layouts = pieces.iter().filter(|piece| piece.totals.stored > 0).map(|piece| &piece.layout);
        let first = layouts.next().and_then(Option::as_ref).filter(|layout| layout.cuts().all(|(cut, _)| cut != mode));
        let layout = first.filter(|&first| layouts.all(|layout| layout.as_ref() == Some(first))).cloned();
        shape[mode] = 0;
        for piece in pieces {
            for mut block in
                if layout.is_some() { &piece.blocks[..] } else { piece.originals(self.post.rank()) }.iter().cloned()
            {
                block.origin[mode] += shape[mode];
                blocks.push(block);
            }
            shape[mode] += piece.shape[mode];
        }
        self.settle(&shape, pieces[0].dtype, layout, Ok(blocks))
    }

    /// Dense zeros, spread evenly along one mode, or several if none is long enough.
    pub(crate) fn dense_zeros(&mut self, shape: &[u64], dtype: DType) -> Result<Distributed> {
        self.map_densely(&Distributed::zeros(shape, dtype), dtype, &|_, tensor| tensor.clone().into_form(Form::Dense))
    }

    /// Adds a piece into a tensor from `origin` on, in place if that has a dense window on each rank.
    pub(crate) fn add_block(&mut self, whole: &mut Distributed, origin: &[u64], piece: &Distributed) -> Result<()> {
        let window: Window = origin.iter().zip(&piece.shape).map(|(&start, &extent)| start..start + extent).collect();
        let layout =
            whole.layout.as_ref().and_then(|layout| layout.within(&window)).expect("the whole is from `dense_zeros`");
        let moved = if piece.layout.as_ref() == Some(&layout) {
            piece.clone()
        } else {
            self.deliver(piece, layout, None, true)?
        };
        let added = moved.own_block(self.post.rank()).and_then(|block| match (block, &mut whole.blocks[..]) {
            (Some(block), [own]) if block.tensor.stored() > 0 => {
                let within =
                    Vec::from_iter((0..origin.len()).map(|mode| origin[mode] + block.origin[mode] - own.origin[mode]));
                self.context.add_block(&mut own.tensor, &within, &block.tensor)
            }
            _ => Ok(()),
        });
        self.post.agree(added)
    }

    /// Permutes, and repeats along the labels of `out` that the operand lacks.
    pub(crate) fn broadcast(
        &mut self,
        value: &Distributed,
        labels: &[Label],
        out: &[Label],
        shape: &[u64],
    ) -> Result<Distributed> {
        let (added, kept): (Vec<usize>, Vec<usize>) = (0..out.len()).partition(|&mode| !labels.contains(&out[mode]));
        if labels == out {
            return Ok(value.clone());
        } else if !added.is_empty() && !value.is_dense() {
            let ones = self.ones(&picked(shape, &added), value.dtype)?;
            return self.product(&[(value, labels), (&ones, &picked(out, &added))], out, &[], 0.0);
        }
        // Repeating a dense tensor copies nothing, so a small one is first given to all, to be cut as its user likes.
        let is_small = !added.is_empty() && value.totals.stored as f64 <= REPEATED_POINTS;
        let value = if is_small { &self.redistribute(value, &Layout::new().replicated(self.size()))? } else { value };
        let new_mode = |mode: usize| kept.iter().copied().find(|&new| out[new] == labels[mode]).unwrap_or_default();
        let of_block = |block: &Block| {
            let mut window: Window = shape.iter().map(|&extent| 0..extent).collect();
            block.window().into_iter().enumerate().for_each(|(mode, range)| window[new_mode(mode)] = range);
            let tensor = self.context.broadcast((&block.tensor, labels), out, &layout::extents(&window))?;
            Ok(Block { origin: layout::origin(&window), tensor })
        };
        let blocks = value.blocks.iter().map(of_block).collect();
        let layout =
            value.layout.as_ref().and_then(|layout| layout.mapped(|mode, rule| Some((new_mode(mode), rule.clone()))));
        self.settle(shape, value.dtype, layout, blocks)
    }
}
