//! Putting tensors onto the ranks, moving them, and taking them off again.

use std::sync::Arc;

use goalc_base::{Error, Result, digest};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::{Device, Entries, Label, Tensor};

use super::block::{self, Block};
use super::blocks::sample::Sample;
use super::blocks::survey::{Kind, Survey, Task};
use super::control::Word;
use super::layout::{Layout, Rule, Spread, even_edges};
use super::ranks::Ranks;
use super::tiles::Tiles;
use super::value::Distributed;

/// A tensor is left as its ranks brought it, unless one has more than this many times its share.
const TOLERATED_IMBALANCE: f64 = 1.5;

/// The task of spreading one tensor, given to `use_it`.
fn placing<T>(value: &Distributed, use_it: impl FnOnce(&Task) -> T) -> T {
    let labels = Vec::from_iter(0..value.shape.len() as Label);
    use_it(&Task { kind: Kind::Placement, operands: &[(value, &labels)], out: &labels, unwanted: &[] })
}

impl Ranks {
    /// A tensor of which every rank has the whole. Nothing is sent.
    pub fn replicated(&mut self, tensor: Tensor) -> Result<Distributed> {
        let plain = tensor.to(Device::Cpu).and_then(|tensor| tensor.untiled());
        self.all_or_abort(plain).map(|tensor| self.everywhere(tensor))
    }

    /// The sum of all ranks' entries, which may lie anywhere in one shape. Each goes to the rank that is to own it.
    pub fn assemble(&mut self, entries: Entries) -> Result<Distributed> {
        let shape = entries.shape().to_vec();
        self.call(|ranks| ranks.assemble_at(&shape, vec![0; shape.len()], entries))
    }

    /// As [`Ranks::assemble`], for entries whose indices count from `origin`.
    pub(super) fn assemble_at(&mut self, shape: &[u64], origin: Vec<u64>, entries: Entries) -> Result<Distributed> {
        let (dtype, _span) = (entries.dtype(), self.control.trace.span("assemble"));
        let terms = self.fill(Distributed::list(shape, dtype, None, 1.0, 1), None, |_| {
            Ok(vec![Block { origin, tensor: entries.assemble()?.untiled()? }])
        })?;
        let outline = digest(&(shape, dtype as u8));
        if self.inspect_with(&[&terms], &[outline, !outline].map(Word::Max))?
            != [outline, !outline].map(|own| Word::Max(own).own())
        {
            return self.control.agree(Err(Error::usage("the ranks' entries differ in shape or type")));
        }
        if terms.size().stored == 0 {
            return Ok(Distributed::zeros(shape, dtype));
        } else if shape.is_empty() {
            return self.allreduce(shape, dtype, &terms.blocks, 0.0, None);
        }

        // The shares of a sorted file follow one another, and so have no entry in common.
        let span = self.control.attempt(|| terms.blocks.first().map_or(Ok(None), Block::span)).flatten();
        let own = span.map_or(vec![0; 1 + 2 * shape.len()], |[least, largest]| [vec![1], least, largest].concat());
        let spans = self.control.gather("spans", &own)?;
        let spans =
            Vec::from_iter(spans.chunks(own.len()).map(|span| (span[0] == 1).then(|| span[1..].split_at(shape.len()))));
        let are_apart =
            spans.iter().flatten().zip(spans.iter().flatten().skip(1)).all(|(earlier, later)| earlier.1 < later.0);
        if let Some(edges) = slab_edges(&terms, &spans).filter(|_| are_apart) {
            return self.fill(Distributed::array(shape, dtype, Layout::new().edges(0, edges)), None, |_| {
                Ok(terms.blocks.clone())
            });
        }
        let fair_bytes = terms.size().stored as f64 * terms.entry_bytes() / self.size() as f64;
        if self.size() == 1 || are_apart && terms.size().most_bytes as f64 <= TOLERATED_IMBALANCE * fair_bytes {
            return Ok(terms);
        }
        let layout = self.even_layout(&terms)?;
        if are_apart {
            return self.moved(&terms, &layout);
        }
        let key = self.key(&"assemble", [&terms]);
        self.summed(&terms, &layout, 0.0, key, None)
    }

    /// Each rank keeps its share of a tensor of which every rank has the whole.
    pub fn share_out(&mut self, tensor: Tensor) -> Result<Distributed> {
        self.call(|ranks| {
            if let Some(map) = tensor.tile_map() {
                return ranks.share_out_tiles(&tensor, map);
            }
            let everywhere = ranks.replicated(tensor)?;
            let layout = ranks.even_layout(&everywhere)?;
            let shared = ranks.moved(&everywhere, &layout)?;
            ranks.inspect([&shared]).map(|()| shared)
        })
    }

    /// For a forecast, a tensor as it would be spread after reading.
    pub(crate) fn foreseen(&mut self, tensor: &Tensor) -> Result<Distributed> {
        let (shape, dtype, size) = (tensor.shape(), tensor.dtype(), self.size());
        if let Some(map) = tensor.tile_map() {
            return Ok(Tiles::spread((**map).clone(), size).tensor(dtype));
        } else if tensor.is_dense() {
            return Ok(Distributed::array(shape, dtype, self.even_layout(&self.ones(shape, dtype))?));
        }
        let list = Distributed::list(shape, dtype, None, tensor.stored() as f64, size);
        let sample = Arc::new(Sample::of_whole(&Block::whole(tensor.clone()), size)?);
        list.facts.sample.get_or_init(|| sample);
        self.inspect([&list]).map(|()| list)
    }

    /// A layout that gives the ranks equal numbers of entries.
    pub(super) fn even_layout(&mut self, value: &Distributed) -> Result<Layout> {
        placing(value, |task| Ok(self.divide_task(task)?.0.result.clone()))
    }

    /// The same tensor in another layout. Dense blocks become lists of their nonzeros in a cyclic or hashed one.
    pub fn redistribute(&mut self, value: &Distributed, layout: &Layout) -> Result<Distributed> {
        layout.ensure_fits(&value.shape, self.size())?;
        self.call(|ranks| {
            let value = &ranks.untiled(value)?;
            ranks.inspect([value])?;
            let samples = layout.cuts().any(|(_, rule)| *rule == Rule::Balanced).then(|| ranks.samples(&[value]));
            let survey =
                samples.transpose()?.map(|samples| placing(value, |task| Survey::new(task, samples, layout.ranks())));
            let mut placed = layout.clone();
            for axis in &mut placed.axes {
                if let Spread::Cut(mode, rule @ (Rule::Even | Rule::Balanced)) = &mut axis.spread {
                    *rule = Rule::Edges(match survey.as_ref().filter(|_| *rule == Rule::Balanced) {
                        Some(survey) => survey.profile(*mode as Label).cut(0..value.shape[*mode], axis.parts),
                        None => even_edges(0..value.shape[*mode], axis.parts),
                    });
                }
            }
            let moved = ranks.moved(value, &placed)?;
            ranks.inspect([&moved]).map(|()| moved)
        })
    }

    /// The whole tensor, on every rank.
    pub fn gather(&mut self, value: &Distributed) -> Result<Tensor> {
        self.call(|ranks| {
            let whole = ranks.whole(value)?;
            let whole = ranks.control.attempt(|| whole.to(Device::Cpu)).unwrap_or(whole);
            // Callers decide by what it holds, so none may go on without it.
            ranks.control.round(&[]).map(|_| whole)
        })
    }

    /// The same without a round. A rank that has failed gets zeros.
    pub(crate) fn whole(&mut self, value: &Distributed) -> Result<Tensor> {
        let whole = match value.tiles() {
            Some(tiles) => self.gather_tiles(value, tiles)?,
            None => {
                let (everywhere, rank) = (self.moved(value, &Layout::new().replicated(self.size()))?, self.rank());
                self.control.attempt(|| everywhere.own_block(rank)).flatten().map(|block| block.tensor)
            }
        };
        Ok(whole.unwrap_or_else(|| Tensor::zeros(&value.shape, value.dtype)))
    }
}

/// The edges of the ranks' dense blocks along the first mode, if those fill the tensor and are whole in all other modes.
fn slab_edges(terms: &Distributed, spans: &[Option<(&[u64], &[u64])>]) -> Option<Vec<u64>> {
    terms.facts.census.get().filter(|census| census.dense as f64 == volume(&terms.shape))?;
    let mut edges = vec![0];
    for span in spans {
        let end = edges[edges.len() - 1];
        edges.push(span.map_or(Some(end), |(least, largest)| (least[0] == end).then_some(largest[0] + 1))?);
    }
    Some(edges)
}

impl Distributed {
    /// All that a rank holds as one block, which fills its window.
    pub(super) fn own_block(&self, rank: usize) -> Result<Option<Block>> {
        let window = self.layout.as_ref().and_then(|layout| layout.window(rank, &self.shape));
        window.map(|window| block::joined(self.blocks.clone(), &window, self.dtype, false)).transpose()
    }
}
