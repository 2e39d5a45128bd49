//! An exchange of blocks that lie on GPUs. They are cut, packed and put together there, and the host sees only their sizes.

use goalc_base::Result;
use goalc_device::{DeviceArray, Gpu};
use goalc_tensor::Tensor;
use goalc_tensor::kernel::cuda::PARCEL_ALIGNMENT;

use super::exchange::Exchange;
use super::landing::Kernel;
use super::shipment::Shipment;
use crate::distribute::block::{self, Block};
use crate::distribute::canvas::Canvas;
use crate::distribute::kept::Digest;
use crate::distribute::layout::{self, Window};
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::on_gpu::{Arrivals, parcel_bytes};
use crate::distribute::transfer::{Manifest, Parcel, Transfer};

/// The device memory that the smallest transfer holds, for peers to map.
const BYTES_OF_TRANSFER: u64 = 2 << 20;

/// The transfer of each round of an exchange.
struct KeptTransfers(Vec<Transfer>);

/// A parcel of this rank's, with its arrays.
type Packed = (Parcel, Vec<DeviceArray<u8>>);

impl Exchange<'_> {
    /// Whether GPUs can hold its tensors, and cut them as is wanted.
    pub fn suits_gpus(&self) -> bool {
        self.shipments.iter().all(|own| {
            let shape = &own.value.shape;
            Tensor::fits_gpu(shape) && (own.is_of_array() || own.target.layout.cuts_windows() && !shape.is_empty())
        })
    }

    /// The parcels of arrays: all, or those that `only` one rank handles.
    fn aligned_parcels(&self, only: Option<usize>, ranks: usize) -> Vec<Parcel> {
        let aligned =
            |parcel: Parcel| Parcel { bytes: parcel.bytes.next_multiple_of(PARCEL_ALIGNMENT as u64), ..parcel };
        Manifest::new(self.parcels_of_arrays(only, ranks).into_iter().map(aligned).collect(), false).parcels
    }

    /// What a rank sends in some stages, in the order in which parcels sort.
    fn packed(&self, gpu: &Gpu, stages: &std::ops::Range<usize>, rank: usize, ranks: usize) -> Result<Vec<Packed>> {
        let mut all = Vec::new();
        let is_own = |parcel: &Parcel| parcel.owner == rank && stages.contains(&parcel.stage);
        for parcel in self.aligned_parcels(Some(rank), ranks).into_iter().filter(is_own) {
            let part = self.shipments[parcel.operand].part_of_array(&parcel)?;
            all.push((parcel, vec![part.tensor.to_gpu(gpu)?.device_array()?]));
        }
        for (operand, shipment) in self.moving(ranks).filter(|(_, shipment)| !shipment.is_of_array()) {
            let (Shipment { value, target, .. }, copies) = (shipment, shipment.target.layout.copy_offsets());
            for block in shipment.sources(rank, ranks) {
                let held = block.window();
                for first in target.layout.meeting(&held) {
                    let readers = Vec::from_iter(copies.iter().map(|offset| first + offset).filter(|&own| own != rank));
                    for stage in stages.clone().filter(|&stage| stage < target.stage_count() && !readers.is_empty()) {
                        let wanted = target.window(first, stage, &value.shape).unwrap_or_default();
                        let Some(part) = block.cropped(&wanted)? else { continue };
                        let (entries, arrays) = part.tensor.to_gpu(gpu)?.list_parcel(&part.shift_into(&wanted))?;
                        let (number, bytes, readers) = (all.len(), parcel_bytes(&arrays), readers.clone());
                        all.push((Parcel { owner: rank, stage, operand, number, bytes, entries, readers }, arrays));
                    }
                }
            }
        }
        all.retain(|(parcel, _)| parcel.bytes > 0);
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}

impl Shipment<'_> {
    /// A rank's block in a window, from what it has itself and what has come. Terms are added in the order of their owners.
    fn landed(&self, gpu: &Gpu, window: Window, arrivals: Arrivals, rank: usize, ranks: usize) -> Result<Block> {
        let (dtype, mut pieces) = (self.value.dtype, Vec::new());
        for block in if self.is_of_array() { &self.value.blocks[..] } else { self.sources(rank, ranks) } {
            if let Some(part) = block.cropped(&window)? {
                pieces.push((rank, part.with(part.tensor.to_gpu(gpu)?)));
            }
        }
        for (&Parcel { owner, stage, entries, .. }, bytes) in arrivals {
            let own =
                if self.is_of_array() { self.window(owner, rank, stage).unwrap_or_default() } else { window.clone() };
            let tensor = match self.is_of_array() {
                true => Tensor::from_dense_parcel(gpu, &layout::extents(&own), dtype, &bytes)?,
                false => Tensor::from_list_parcel(gpu, &layout::extents(&own), dtype, entries as usize, &bytes),
            };
            pieces.push((owner, Block { origin: layout::origin(&own), tensor }));
        }
        pieces.sort_by_key(|(owner, _)| *owner);
        let blocks = pieces.into_iter().map(|(_, block)| block).collect();
        if self.is_of_array() {
            Canvas::of_blocks(blocks, window, dtype)
        } else {
            block::joined(blocks, &window, dtype, self.adds)
        }
    }
}

impl Ranks {
    /// Runs an exchange. Its transfers are kept under the `key`, if there is one.
    pub(super) fn exchange_on_gpu(
        &mut self,
        gpu: &Gpu,
        exchange: &Exchange,
        key: Option<Digest>,
        kernel: Kernel,
    ) -> Result<()> {
        let (rank, size, mut blocks) = (self.rank(), self.size(), vec![None; exchange.shipments.len()]);
        let mut end_stage = |stage: usize, arrivals: Arrivals| {
            for (operand, shipment) in exchange.shipments.iter().enumerate() {
                if stage == 0 || shipment.target.stages.is_some() {
                    let own = Vec::from_iter(arrivals.iter().filter(|(parcel, _)| parcel.operand == operand).cloned());
                    blocks[operand] = None;
                    blocks[operand] = shipment
                        .wanted(rank, stage)
                        .map(|window| shipment.landed(gpu, window, own, rank, size))
                        .transpose()?;
                }
            }
            blocks.iter().cloned().collect::<Option<Vec<_>>>().map_or(Ok(()), |blocks| kernel(&blocks))
        };
        if exchange.moving(size).next().is_none() {
            self.control.attempt(|| (0..exchange.stages()).try_for_each(|stage| end_stage(stage, Vec::new())));
            return Ok(());
        }

        let (kept, is_whole, mut compiled) =
            (self.find::<KeptTransfers>(key), self.wants_whole(exchange.flow), Vec::new());
        for (round, stages) in exchange.stages_by_round().enumerate() {
            let packed = self.control.attempt(|| exchange.packed(gpu, &stages, rank, size)).unwrap_or_default();
            let (own, arrays): (Vec<Parcel>, Vec<_>) = packed.into_iter().unzip();
            if kept.is_none() {
                let mut parcels = exchange.aligned_parcels((!is_whole).then_some(rank), size);
                parcels.retain(|parcel| stages.contains(&parcel.stage));
                if exchange.moving(size).any(|(_, shipment)| !shipment.is_of_array()) {
                    let of_lists = Vec::from_iter(own.into_iter().filter(|parcel| parcel.entries > 0));
                    parcels.extend([self.announce(&of_lists, is_whole)?, of_lists].concat());
                }
                let manifest = exchange.manifest(Manifest::new(parcels, is_whole), &stages);
                compiled.push(self.compile_for_gpu(gpu, exchange.flow, manifest, exchange.bytes(size))?);
            } else {
                self.control.confirm()?;
            }
            let transfer = kept.as_ref().map_or_else(|| &compiled[round], |kept| &kept.0[round]);
            self.transfer_on_gpu(gpu, transfer, arrays.concat(), &mut end_stage)?;
        }
        if kept.is_none() {
            let bytes = exchange.bytes_of_routes(size) + exchange.rounds as u64 * BYTES_OF_TRANSFER;
            self.keep(key, KeptTransfers(compiled), bytes);
        }
        Ok(())
    }
}
