//! Where a rank puts the blocks that arrive together, stage by stage, and collects what its kernel makes of them.

use goalc_base::Result;
use goalc_tensor::{Context, Form, Tensor};

use super::block::{self, Block};
use super::delivery::Notice;
use super::layout::{self, Window};
use super::route::Target;
use super::value::Distributed;
use super::wire;

/// Gets one block of each shipment, and gives one of the result.
pub type Kernel<'a> = &'a (dyn Fn(&[Block]) -> Result<Block> + Sync);

/// A block for one stage of one shipment, with its source and its number there.
#[derive(Clone)]
pub struct Arrival {
    pub shipment: usize,
    pub stage: usize,
    pub source: usize,
    pub number: usize,
    pub block: Block,
}

pub struct Bench<'a> {
    shipments: &'a [(&'a Distributed, &'a Target)],
    rank: usize,
    /// Whether different ranks' blocks are terms of a sum.
    adds: bool,
    kernel: Kernel<'a>,
    /// If given, the kernel's blocks are added up into one of this window.
    window: Option<Window>,
    /// By shipment and stage.
    arrivals: Vec<Vec<Vec<Arrival>>>,
    /// The joined blocks of the shipments that have only one stage.
    lasting: Vec<Option<Block>>,
    /// By notice. What comes is read by the pattern in its place, or leaves its own there. Empty if none are kept.
    pub patterns: Vec<Option<Block>>,
    pub results: Result<Vec<Block>>,
}

impl<'a> Bench<'a> {
    pub fn new(
        shipments: &'a [(&'a Distributed, &'a Target)],
        rank: usize,
        adds: bool,
        kernel: Kernel<'a>,
        window: Option<Window>,
    ) -> Self {
        let arrivals = shipments.iter().map(|(_, target)| vec![Vec::new(); target.stage_count()]).collect();
        let (lasting, patterns, results) = (vec![None; shipments.len()], Vec::new(), Ok(Vec::new()));
        Self { shipments, rank, adds, kernel, window, arrivals, lasting, patterns, results }
    }

    pub fn admit(&mut self, arrival: Arrival) {
        self.arrivals[arrival.shipment][arrival.stage].push(arrival);
    }

    /// Admits the parcel of the notice in some `place`.
    pub fn unpack(&mut self, bytes: &[u8], notice: &Notice, place: usize) -> Result<()> {
        let Notice { stage, source, number, shipment, .. } = *notice;
        let (value, pattern) = (self.shipments[shipment].0, self.patterns.get_mut(place));
        let known = pattern.as_deref().and_then(Option::as_ref);
        let block = wire::take_block(bytes, value.shape.len(), value.dtype, known)?;
        pattern.into_iter().for_each(|pattern| _ = pattern.get_or_insert_with(|| block.pattern()));
        self.admit(Arrival { shipment, stage, source, number, block });
        Ok(())
    }

    pub fn compute(&mut self, stage: usize) -> Result<()> {
        let mut blocks = Vec::new();
        for ((value, target), (arrivals, lasting)) in
            self.shipments.iter().zip(self.arrivals.iter_mut().zip(&mut self.lasting))
        {
            let window = target.window(self.rank, stage, &value.shape);
            let window = window.filter(|window| !window.iter().any(|range| range.is_empty()));
            let mut arrived = arrivals.get_mut(stage).map(std::mem::take).unwrap_or_default();
            // Terms add up in the same order, however they came.
            arrived.sort_by_key(|arrival| (arrival.source, arrival.number));
            let join = |window: Vec<_>| {
                block::joined(
                    arrived.into_iter().map(|arrival| arrival.block).collect(),
                    &window,
                    value.dtype,
                    self.adds,
                )
            };
            let block = if lasting.is_some() { lasting.clone() } else { window.map(join).transpose()? };
            *lasting = block.clone().filter(|_| target.stages.is_none());
            blocks.extend(block);
        }
        let (Ok(results), true) = (&mut self.results, blocks.len() == self.shipments.len()) else { return Ok(()) };
        let block = (self.kernel)(&blocks)?;
        drop(blocks);
        let Some(window) = self.window.as_ref().filter(|&window| !results.is_empty() || block.window() != *window)
        else {
            results.push(block);
            return Ok(());
        };
        if results.is_empty() {
            let zeros = Tensor::zeros(&layout::extents(window), block.tensor.dtype()).into_form(Form::Dense)?;
            results.push(Block { origin: layout::origin(window), tensor: zeros });
        }
        let within = Vec::from_iter(block.origin.iter().zip(window).map(|(origin, range)| origin - range.start));
        Context::new().add_block(&mut results[0].tensor, &within, &block.tensor)
    }
}
