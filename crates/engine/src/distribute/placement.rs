//! Putting tensors onto the ranks, moving them, and taking them off again.

use goalc_base::Result;
use goalc_tensor::{Entries, Form, Label, Tensor};

use super::block::{self, Block};
use super::exchange::Exchange;
use super::layout::{Layout, Rule, Spread, even_edges};
use super::ranks::Ranks;
use super::staging::target_within;
use super::survey::{Kind, Survey, Task};
use super::value::Distributed;
use super::wire;

/// Rough nanoseconds to join the blocks that have arrived, for each of their bytes.
const JOINING: f64 = 0.5;
/// A tensor is left as its ranks brought it, unless one has more than this many times its share.
const TOLERATED_IMBALANCE: f64 = 1.5;

impl Ranks {
    /// A tensor of which every rank has the whole. Nothing is sent.
    pub fn replicated(&mut self, tensor: Tensor) -> Result<Distributed> {
        let (shape, layout) = (tensor.shape().to_vec(), Layout::new().replicated(self.size()));
        self.settle(&shape, tensor.dtype(), Some(layout), tensor.untiled().map(|tensor| vec![Block::whole(tensor)]))
    }

    /// The sum of all ranks' entries, which may lie anywhere in one shape. Each goes to the rank that is to own it.
    pub fn assemble(&mut self, entries: Entries) -> Result<Distributed> {
        let shape = entries.shape().to_vec();
        self.assemble_at(&shape, vec![0; shape.len()], entries)
    }

    /// As [`Ranks::assemble`], for entries whose indices count from `origin`.
    pub(super) fn assemble_at(&mut self, shape: &[u64], origin: Vec<u64>, entries: Entries) -> Result<Distributed> {
        let dtype = entries.dtype();
        let own = entries.assemble().and_then(|tensor| tensor.untiled()).map(|tensor| Block { origin, tensor });
        let outline = |block: &Block| {
            let mut message = Vec::new();
            wire::put(&mut message, [dtype as u64].into_iter().chain(shape.iter().copied()));
            wire::put(&mut message, block.span()?.into_iter().flatten().flatten());
            Ok(message)
        };
        let outlines = self.post.share(own.as_ref().map_err(Clone::clone).and_then(outline))?;
        let numbers = |bytes: &Vec<u8>| {
            let rest = &mut &bytes[..];
            Vec::from_iter(std::iter::from_fn(|| (!rest.is_empty()).then(|| wire::take(rest))))
        };
        let (outlines, common) = (Vec::from_iter(outlines.iter().map(numbers)), shape.len() + 1);
        let agrees = |outline: &Vec<u64>| {
            [common, 3 * common - 2].contains(&outline.len())
                && outline.starts_with(&outlines[0][..common.min(outlines[0].len())])
        };
        let verdict = outlines
            .iter()
            .all(agrees)
            .then_some(())
            .ok_or_else(|| goalc_base::Error::usage("the ranks' entries differ in shape or type"));
        let terms = self.settle(shape, dtype, None, verdict.and(own).map(|block| vec![block]))?;

        // The shares of a sorted file follow one another, and so have no entry in common.
        let spans: Vec<_> = outlines
            .iter()
            .filter(|outline| outline.len() > common)
            .map(|outline| outline[common..].split_at(shape.len()))
            .collect();
        let are_apart = !shape.is_empty() && spans.windows(2).all(|pair| pair[0].1 < pair[1].0);
        let fair_bytes = terms.totals.stored as f64 * terms.entry_bytes() / self.size() as f64;
        if self.size() == 1 || are_apart && terms.totals.most_bytes as f64 <= TOLERATED_IMBALANCE * fair_bytes {
            return Ok(terms);
        }
        self.spread(&terms, !are_apart)
    }

    /// Each rank keeps its share of a tensor of which every rank has the whole.
    pub fn share_out(&mut self, tensor: Tensor) -> Result<Distributed> {
        let everywhere = self.replicated(tensor)?;
        self.spread(&everywhere, false)
    }

    /// Gives the ranks equal numbers of entries.
    fn spread(&mut self, value: &Distributed, adds: bool) -> Result<Distributed> {
        let labels: Vec<Label> = (0..value.shape.len() as Label).collect();
        let task = Task { kind: Kind::Placement, operands: &[(value, &labels)], out: &labels, unwanted: &[] };
        let layout = self.divide_task(&task)?.result.clone();
        self.deliver(value, layout, adds.then_some(0.0), true)
    }

    /// The same tensor in another layout. Dense blocks become lists of their nonzeros in a cyclic or hashed one.
    pub fn redistribute(&mut self, value: &Distributed, layout: &Layout) -> Result<Distributed> {
        layout.ensure_fits(&value.shape, self.size())?;
        let labels: Vec<Label> = (0..value.shape.len() as Label).collect();
        let task = Task { kind: Kind::Placement, operands: &[(value, &labels)], out: &labels, unwanted: &[] };
        let balances = layout.cuts().any(|(_, rule)| *rule == Rule::Balanced);
        let survey = balances.then(|| Survey::take(&mut self.post, &task, layout.ranks())).transpose()?;
        let mut placed = layout.clone();
        for axis in &mut placed.axes {
            if let Spread::Cut(mode, rule @ (Rule::Even | Rule::Balanced)) = &mut axis.spread {
                *rule = Rule::Edges(match survey.as_ref().filter(|_| *rule == Rule::Balanced) {
                    Some(survey) => survey.profile(*mode as Label).cut(0..value.shape[*mode], axis.parts),
                    None => even_edges(0..value.shape[*mode], axis.parts),
                });
            }
        }
        if value.layout.as_ref() == Some(&placed) {
            return Ok(value.clone());
        }
        let before = self.accounts.clone();
        let moved = self.deliver(value, placed, None, false)?;
        self.remarks.note("redistribution".into(), &before, &self.accounts);
        Ok(moved)
    }

    /// Moves blocks into a layout. With a `least` magnitude to keep, they are terms, which are added.
    pub(super) fn deliver(
        &mut self,
        value: &Distributed,
        layout: Layout,
        least: Option<f64>,
        may_recur: bool,
    ) -> Result<Distributed> {
        let (target, cx) = (
            target_within(layout, value.totals.most_bytes, self.transit),
            self.context.clone().drop_below(least.unwrap_or(0.0)),
        );
        let is_windowed = target.cuts_windows();
        let kernel = |blocks: &[Block]| {
            let tensor = cx.prune(&blocks[0].tensor)?;
            Ok(blocks[0].with(if is_windowed { tensor } else { tensor.into_form(Form::Coordinates)? }))
        };
        let (rounds, window) = (target.stage_count(), target.layout.window(self.post.rank(), &value.shape));
        let exchange = Exchange {
            name: if least.is_some() { "add" } else { "join" },
            shipments: vec![(value, &target)],
            adds: least.is_some(),
            filters: None,
            kernel: &kernel,
            nanoseconds: value.totals.most_bytes as f64 * JOINING,
            rounds,
            window: window.clone().filter(|_| rounds > 1 && is_windowed && value.is_dense()),
            room: self.transit.filter(|_| target.layout.cuts().next().is_some()),
        };
        let blocks = self.exchange(&exchange, may_recur)?;
        let blocks = match window.filter(|_| blocks.len() > 1) {
            Some(window) => block::joined(blocks, &window, value.dtype, false).map(|block| vec![block]),
            None => Ok(blocks),
        };
        self.settle(&value.shape, value.dtype, Some(target.layout), blocks)
    }

    /// The whole tensor, on every rank.
    pub fn gather(&mut self, value: &Distributed) -> Result<Tensor> {
        let everywhere = self.redistribute(value, &Layout::new().replicated(self.size()))?;
        let whole = everywhere.own_block(self.post.rank());
        self.post.agree(whole).map(|block| block.expect("every rank is in the layout").tensor)
    }
}

impl Distributed {
    /// All that a rank holds as one block, which fills its window.
    pub(super) fn own_block(&self, rank: usize) -> Result<Option<Block>> {
        let window = self.layout.as_ref().and_then(|layout| layout.window(rank, &self.shape));
        window.map(|window| block::joined(self.blocks.clone(), &window, self.dtype, false)).transpose()
    }
}
