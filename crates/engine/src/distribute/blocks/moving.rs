//! Changes of layout, and sums of the ranks' terms.

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::{Context, DType, Device, Form, Tensor};

use super::exchange::{Exchange, Routes};
use super::landing::Kernel;
use super::shipment::Shipment;
use super::staging::target_within;
use crate::distribute::block::{self, Block};
use crate::distribute::canvas::Canvas;
use crate::distribute::census::pattern_of;
use crate::distribute::control::Word;
use crate::distribute::kept::{Digest, digest};
use crate::distribute::layout::{self, Layout};
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::Flow;
use crate::distribute::value::{Census, Distributed, Wanted};

/// A tensor of up to so many elements is added up by an allreduce, which leaves it on every rank.
pub const FEW_ELEMENTS: f64 = 4096.0;

/// The routes of a sum of lists, and the pattern that this rank's terms had.
struct KeptSum(Routes, Digest);

/// Collects the stages of one window.
struct Window {
    window: Option<layout::Window>,
    /// An array that comes in stages is put together at once, so that it is never held twice.
    canvas: Option<Canvas>,
    blocks: Vec<Block>,
    dtype: DType,
    is_array: bool,
}

impl Window {
    fn put(&mut self, block: Block) -> Result<()> {
        match (&mut self.canvas, &self.window) {
            (Some(canvas), _) => canvas.put(&block),
            (None, Some(window)) if self.is_array && block.window() != *window => {
                self.canvas.insert(Canvas::beside(&block, window.clone(), self.dtype, false)?).put(&block)
            }
            _ => {
                self.blocks.push(block);
                Ok(())
            }
        }
    }

    fn finish(self) -> Result<Vec<Block>> {
        match (self.canvas, self.window) {
            (Some(canvas), _) => Ok(vec![canvas.finish()]),
            (None, Some(window)) if self.blocks.len() > 1 => {
                Ok(vec![block::joined(self.blocks, &window, self.dtype, false)?])
            }
            _ => Ok(self.blocks),
        }
    }
}

impl Ranks {
    /// The same tensor in a layout whose edges are placed. The copy stays with the tensor, for its next use there.
    pub(in crate::distribute) fn placed(&mut self, value: &Distributed, layout: &Layout) -> Result<Distributed> {
        let wanted = Wanted::Layout(layout.clone());
        if let Some(known) = value.kept_form(&wanted) {
            return Ok(known);
        }
        let placed = self.moved(value, layout)?;
        // Where a list's entries go follows from where they were, so there is nothing new to count.
        if let Some(census) = value.facts.census.get().filter(|census| census.dense == 0 && layout.copies() == 1) {
            placed.facts.census.get_or_init(|| Census {
                size: placed.estimate,
                most_stored: census.size.stored,
                dense: 0,
            });
            let staging = (self.transit, census.size.most_bytes);
            value
                .pattern()
                .into_iter()
                .for_each(|pattern| _ = placed.facts.pattern.set(digest(&(pattern, layout, staging))));
        }
        let is_small = volume(&value.shape) <= FEW_ELEMENTS;
        if self.reuses() && self.transit.is_none() && (layout.copies() == 1 || is_small) && !placed.is_same(value) {
            value.keep_form(wanted, &placed, self.control.validity());
        }
        Ok(placed)
    }

    /// The same without keeping it.
    pub(in crate::distribute) fn moved(&mut self, value: &Distributed, layout: &Layout) -> Result<Distributed> {
        if value.layout.as_ref() == Some(layout) {
            return Ok(value.clone());
        }
        let value = &self.untiled(value)?;
        if value.is_dense() && layout.is_everywhere(self.size()) && volume(&value.shape) <= FEW_ELEMENTS {
            return self.allreduce(&value.shape, value.dtype, value.originals(self.rank()), 0.0, None);
        }
        let what = (!value.is_everywhere(self.size())).then(|| "redistribution".to_owned());
        self.deliver(value, layout, None, what, |ranks, exchange, kernel| {
            ranks.exchange(exchange, &(), &|_| Ok(Vec::new()), kernel)
        })
    }

    /// The sum of all ranks' blocks of a tensor, without entries below `least`.
    ///
    /// The `key` is that of the operation which made them. If a list's terms lie as they did then, only values are sent.
    /// Ranks find out whether they did only afterwards, so that a repeat waits for them just once.
    pub(in crate::distribute) fn summed(
        &mut self,
        terms: &Distributed,
        layout: &Layout,
        least: f64,
        key: Option<Digest>,
        what: Option<String>,
    ) -> Result<Distributed> {
        if terms.is_dense() || self.computes_on_gpu() {
            return self.deliver(terms, layout, Some(least), what, |ranks, exchange, kernel| {
                ranks.exchange(exchange, &(), &|_| Ok(Vec::new()), kernel)
            });
        }
        let own = key.map_or(0, |_| pattern_of(self.rank(), &terms.blocks));
        if let Some(kept) = self.find::<KeptSum>(key) {
            let sum = self.deliver(terms, layout, Some(least), what.clone(), |ranks, exchange, kernel| {
                ranks.exchange_again(exchange, &kept.0, (own == kept.1).then_some(kernel))
            })?;
            if self.inspect_with(&[&sum], &[Word::any(own != kept.1)])? == [0] {
                return Ok(sum);
            }
            self.drop_kept::<KeptSum>(key);
        }
        let mut learnt = None;
        let sum = self.deliver(terms, layout, Some(least), what, |ranks, exchange, kernel| {
            let routes = ranks.exchange_anew(exchange, Vec::new(), key.is_some(), kernel)?;
            learnt = Some((routes, exchange.bytes_of_routes(ranks.size())));
            Ok(())
        })?;
        let has_dense = terms.blocks.iter().any(|block| block.tensor.is_dense() || block.tensor.is_tiled());
        if let (Some((routes, bytes)), [0]) = (learnt, &self.inspect_with(&[&sum], &[Word::any(has_dense)])?[..]) {
            self.keep(key, KeptSum(routes, own), bytes);
        }
        Ok(sum)
    }

    /// Moves blocks into a layout, by an exchange that `run` runs. With a `least` magnitude to keep, they are terms.
    fn deliver(
        &mut self,
        value: &Distributed,
        layout: &Layout,
        least: Option<f64>,
        what: Option<String>,
        run: impl FnOnce(&mut Self, &Exchange, Kernel) -> Result<()>,
    ) -> Result<Distributed> {
        let (shape, dtype, is_windowed) = (&value.shape, value.dtype, layout.cuts_windows());
        let target = target_within(layout.clone(), value.size().most_bytes, self.transit);
        let is_array = value.is_dense() && is_windowed && least.is_none_or(|least| least == 0.0);
        let mut own =
            Window { window: layout.window(self.rank(), shape), canvas: None, blocks: Vec::new(), dtype, is_array };
        let cx = Context::new().drop_below(least.unwrap_or(0.0));
        let mut kernel = |blocks: &[Block]| {
            let tensor = cx.prune(&blocks[0].tensor)?;
            own.put(blocks[0].with(if is_windowed { tensor } else { tensor.into_form(Form::Coordinates)? }))
        };
        let exchange = Exchange {
            flow: if least.is_some() { Flow::Sum } else { Flow::Redistribute },
            shipments: &[Shipment { value, target: &target, adds: least.is_some() }],
            rounds: target.stage_count(),
            nanoseconds: 0.0,
        };
        run(self, &exchange, &mut kernel)?;
        let holders = layout.ranks() / layout.copies();
        let result = match is_array {
            true => Distributed::array(shape, dtype, layout.clone()),
            false => Distributed::list(shape, dtype, Some(layout.clone()), value.size().stored as f64, holders),
        };
        self.foresee_passes(&result, if least.is_some() && !is_array { 4 } else { 1 });
        self.fill(result, what, |_| own.finish())
    }

    /// The sum of all ranks' blocks of a small tensor, on every rank.
    pub(in crate::distribute) fn allreduce(
        &mut self,
        shape: &[u64],
        dtype: DType,
        blocks: &[Block],
        least: f64,
        what: Option<String>,
    ) -> Result<Distributed> {
        let sum = with_type!(dtype, T => {
            let own = self.control.attempt(|| Canvas::of_blocks(blocks.to_vec(), layout::whole(shape), dtype)?.tensor.to(Device::Cpu)?.to_dense::<T>());
            let mut elements = own.unwrap_or_else(|| vec![T::ZERO; volume(shape) as usize]);
            self.control.combine_entries(ReduceOp::Sum, &mut elements)?;
            Tensor::from_dense(shape, elements)?
        });
        let everywhere = Distributed::array(shape, dtype, Layout::new().replicated(self.size()));
        self.fill(everywhere, what, |cx| {
            Ok(vec![Block::whole(cx.on_own_device(&cx.clone().drop_below(least).prune(&sum)?)?)])
        })
    }
}
