//! Where a rank puts together the parcels of a stage and its own pieces, and hands them to a kernel.

use std::collections::BTreeMap;

use goalc_base::Result;
use goalc_tensor::storage::element::{Scalar, Values, with_type};
use goalc_tensor::storage::forms::coordinates::Coordinates;
use goalc_tensor::storage::forms::dense;
use goalc_tensor::{Entries, Tensor};

use super::route::Piece;
use super::shipment::Shipment;
use super::wire;
use crate::distribute::block::{self, Block};
use crate::distribute::canvas::{self, Canvas};
use crate::distribute::control::trace::Trace;
use crate::distribute::layout::{self, Window};
use crate::distribute::transfer::{Parcel, Reader};

/// Gets one block of each shipment in each stage.
pub type Kernel<'a> = &'a mut (dyn FnMut(&[Block]) -> Result<()> + Send);

/// The owner of a piece of a list, and its number there. Pieces are joined in this order, however they came.
type Source = (usize, usize);

/// What a rank remembers of one stage of a list, to take only values the next time.
pub struct Pattern {
    /// All pieces end to end, before any terms are added.
    joined: Block,
    /// Where each lies among those entries.
    places: BTreeMap<Source, std::ops::Range<usize>>,
}

/// By shipment and stage. There is none where nothing comes from other ranks.
pub type Patterns = BTreeMap<(usize, usize), Pattern>;

pub enum Memory<'a> {
    None,
    Learning(&'a mut Patterns),
    Knowing(&'a Patterns),
}

/// What has come of one shipment in the current stage.
#[derive(Default)]
enum Arrived {
    #[default]
    Nothing,
    Elements(Canvas),
    Pieces(BTreeMap<Source, Block>),
    Values(Values),
}

pub struct Landing<'a> {
    shipments: &'a [Shipment<'a>],
    /// This rank's pieces of each list, by their numbers.
    pieces: &'a [Vec<Piece>],
    rank: usize,
    ranks: usize,
    memory: Memory<'a>,
    kernel: Kernel<'a>,
    trace: Trace,
    arrived: Vec<Arrived>,
    /// Each shipment's block of the last stage. One without stages keeps it to the end.
    pub blocks: Vec<Option<Block>>,
}

impl<'a> Landing<'a> {
    pub fn new(
        shipments: &'a [Shipment<'a>],
        pieces: &'a [Vec<Piece>],
        (rank, ranks): (usize, usize),
        memory: Memory<'a>,
        kernel: Kernel<'a>,
        trace: Trace,
    ) -> Self {
        let arrived = shipments.iter().map(|_| Arrived::Nothing).collect();
        Self { shipments, pieces, rank, ranks, memory, kernel, trace, arrived, blocks: vec![None; shipments.len()] }
    }

    /// What this rank holds itself of a window of an array.
    fn own_part(&self, operand: usize, window: &Window) -> Result<Option<Block>> {
        self.shipments[operand].value.blocks.first().map_or(Ok(None), |block| block.cropped(window))
    }

    /// A canvas for a stage of an array, with this rank's own part on it.
    fn canvas(&self, operand: usize, stage: usize) -> Result<Canvas> {
        let Shipment { value, adds, .. } = self.shipments[operand];
        let window = self.shipments[operand].wanted(self.rank, stage).unwrap_or_default();
        let own = self.own_part(operand, &window)?;
        let is_covered = !adds || own.as_ref().is_some_and(|own| own.window() == window);
        let mut canvas =
            if is_covered { Canvas::to_cover(window, value.dtype) } else { Canvas::of_zeros(window, value.dtype) }?;
        own.iter().try_for_each(|own| canvas.put(own))?;
        if adds {
            canvas.start_adding();
        }
        Ok(canvas)
    }

    fn own_pieces(&self, operand: usize, stage: usize) -> impl Iterator<Item = (Source, &Piece)> {
        let all = self.pieces[operand].iter().enumerate().map(|(number, piece)| ((self.rank, number), piece));
        all.filter(move |(_, piece)| piece.stage == stage && piece.ranks.contains(&self.rank))
    }

    fn block(&mut self, operand: usize, stage: usize, window: Window) -> Result<Block> {
        let shipment @ Shipment { value, adds, .. } = self.shipments[operand];
        let (sources, origin) = (shipment.sources(self.rank, self.ranks), layout::origin(&window));
        let mut pieces = match (std::mem::take(&mut self.arrived[operand]), &self.memory) {
            (Arrived::Elements(canvas), _) => return Ok(canvas.finish()),
            (Arrived::Nothing, _) if shipment.is_of_array() => {
                return Canvas::of_blocks(Vec::from_iter(self.own_part(operand, &window)?), window, value.dtype);
            }
            (Arrived::Values(mut values), Memory::Knowing(patterns)) => {
                let Pattern { joined, places } = &patterns[&(operand, stage)];
                for (source, piece) in self.own_pieces(operand, stage) {
                    with_type!(value.dtype, T => piece.write_values(sources, &mut T::view_mut(&mut values)[places[&source].clone()]))?;
                }
                return Ok(Block { origin, tensor: added(joined.tensor.with_values(values)?, adds)? });
            }
            (Arrived::Pieces(pieces), _) => pieces,
            _ => BTreeMap::new(),
        };
        let has_foreign = !pieces.is_empty();
        for (source, piece) in self.own_pieces(operand, stage) {
            pieces.insert(source, piece.contents(sources)?);
        }
        let is_sparse = pieces.values().all(|piece| !piece.tensor.is_dense());
        let (Memory::Learning(patterns), true) = (&mut self.memory, has_foreign && is_sparse) else {
            return block::joined(pieces.into_values().collect(), &window, value.dtype, adds);
        };
        let (mut places, mut end) = (BTreeMap::new(), 0);
        for (source, piece) in &pieces {
            places.insert(*source, end..end + piece.tensor.stored() as usize);
            end += piece.tensor.stored() as usize;
        }
        let joined = block::joined(pieces.into_values().collect(), &window, value.dtype, false)?;
        let tensor = added(joined.tensor.clone(), adds)?;
        patterns.insert((operand, stage), Pattern { joined, places });
        Ok(Block { origin, tensor })
    }
}

/// A list in which, if it `adds`, entries with the same coordinates have been added.
fn added(list: Tensor, adds: bool) -> Result<Tensor> {
    let assembled = |entries: Coordinates| Entries::from_list(list.shape().to_vec(), entries, true).assemble();
    if adds { list.coordinates().and_then(assembled) } else { Ok(list) }
}

impl Reader for Landing<'_> {
    fn read(&mut self, &Parcel { owner, stage, operand, number, .. }: &Parcel, bytes: &[u8]) -> Result<()> {
        let (shipment, _span) = (self.shipments[operand], self.trace.span("unpack"));
        let pattern = match &self.memory {
            Memory::Knowing(patterns) => patterns.get(&(operand, stage)),
            _ => None,
        };
        if matches!(self.arrived[operand], Arrived::Nothing) {
            self.arrived[operand] = match pattern {
                _ if shipment.is_of_array() => Arrived::Elements(self.canvas(operand, stage)?),
                Some(Pattern { joined, .. }) => with_type!(shipment.value.dtype, T => {
                    Arrived::Values(T::wrap(dense::allocate_to_overwrite::<T>(&[joined.tensor.stored()], None)?))
                }),
                None => Arrived::Pieces(BTreeMap::new()),
            };
        }
        match (&mut self.arrived[operand], pattern) {
            (Arrived::Elements(canvas), _) => {
                canvas.put_packed(&shipment.window(owner, self.rank, stage).unwrap_or_default(), bytes)
            }
            (Arrived::Values(values), Some(Pattern { places, .. })) => with_type!(values.dtype(), T => {
                let place = places[&(owner, number)].clone();
                T::view_mut(values)[place.clone()].copy_from_slice(&canvas::elements::<T>(bytes)[..place.len()]);
            }),
            (Arrived::Pieces(pieces), _) => {
                pieces.insert(
                    (owner, number),
                    wire::take_block(bytes, shipment.value.shape.len(), shipment.value.dtype)?,
                );
            }
            _ => unreachable!("it has just been prepared for this parcel"),
        }
        Ok(())
    }

    fn end_stage(&mut self, stage: usize) -> Result<()> {
        let span = self.trace.span("join");
        for operand in 0..self.shipments.len() {
            if stage == 0 || self.shipments[operand].target.stages.is_some() {
                self.blocks[operand] = None;
                self.blocks[operand] = self.shipments[operand]
                    .wanted(self.rank, stage)
                    .map(|window| self.block(operand, stage, window))
                    .transpose()?;
            }
        }
        drop(span);
        let _span = self.trace.span("kernel");
        self.blocks.iter().cloned().collect::<Option<Vec<_>>>().map_or(Ok(()), |blocks| (self.kernel)(&blocks))
    }
}
