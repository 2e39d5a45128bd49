//! The schedules that a product would have on more ranks than are at hand, for the simulator.
//!
//! The grid and the entries of each of its cells come from the real operands. A cell's entries are taken to start out
//! spread evenly over the ranks that need them, as in SUMMA, and all of them are sent.

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Builder, ReduceOp};
use goalc_schedule::passes;
use goalc_tensor::storage::forms::dense::volume;

use super::delivery::{Delivery, Duties, Notice};
use super::division::Division;
use super::forecast::{Forecaster, Site};
use super::layout::extents;
use super::ranks::Ranks;
use super::route::{Address, Target};
use super::survey::{Survey, Task};
use super::value::Distributed;
use super::wire;

/// A schedule of more messages than this takes too much memory to build.
const MOST_MESSAGES: usize = 4_000_000;
/// The passes take too long on a schedule of more messages than this.
const MOST_OPTIMIZED: u64 = 10_000;

impl Ranks {
    /// Writes the schedules of a product whose kernels have just taken this rank so many nanoseconds.
    pub(super) fn project(&mut self, task: &Task, result: &Distributed, ranks: usize, nanoseconds: u64) -> Result<()> {
        let (site, survey) = (
            Site { ranks, spans_hosts: true, link: self.post.communicator.uniform_machine().network, ..self.site() },
            Survey::take(&mut self.post, task, ranks)?,
        );
        let division = Division::choose(&Forecaster::new(task, &survey, site), self.wishes);
        let measured: u64 = self.post.share_numbers(Ok([nanoseconds]))?.iter().map(|[own]| own).sum();
        let shipments = task.operands.iter().map(|operand| operand.0).zip(&division.targets);
        let bytes = shipments.map(|(value, target)| self.bytes_by_slot(value, target)).collect::<Result<Vec<_>>>()?;
        if self.post.rank() == 0 {
            let reading: f64 = division.forecast.loads.iter().map(|load| load.reading).sum();
            let time = |rank: usize| measured as f64 * division.grid.share(rank, &survey) + reading;
            let emitted = self
                .emit_operands(&division, &bytes, ranks, &time)
                .and_then(|()| self.emit_terms(task, result, &division, ranks, &survey));
            self.post.defer(emitted);
        }
        self.post.agree(Ok(()))
    }

    /// The bytes that each rank's piece of each stage would take in messages.
    fn bytes_by_slot(&mut self, value: &Distributed, target: &Target) -> Result<Vec<f32>> {
        let (stages, size) = (target.stage_count(), value.dtype.size() as f64);
        let slots = 0..target.layout.ranks() * stages;
        if value.is_dense() {
            let window = |slot: usize| target.window(slot / stages, slot % stages, &value.shape).unwrap_or_default();
            return Ok(slots.map(|slot| (volume(&extents(&window(slot))) * size) as f32).collect());
        }
        let mut bytes = vec![0.0; slots.len()];
        let counted = value.originals(self.post.rank()).iter().try_for_each(|block| {
            let (mut message, slots) = (Vec::new(), target.slots(block)?);
            wire::put_block(&mut message, block, false)?;
            let each = message.len() as f32 / slots.len().max(1) as f32;
            slots.into_iter().for_each(|slot| bytes[slot as usize] += each);
            Ok(())
        });
        self.post.defer(counted);
        self.post.combine(ReduceOp::Sum, &mut bytes).map(|()| bytes)
    }

    fn emit_operands(
        &mut self,
        division: &Division,
        bytes: &[Vec<f32>],
        ranks: usize,
        time: &dyn Fn(usize) -> f64,
    ) -> Result<()> {
        let mut notices = Vec::new();
        for (shipment, target) in division.targets.iter().enumerate() {
            let (copies, stages) = (target.layout.copy_offsets().len(), target.stage_count());
            for (source, stage) in
                (0..target.layout.ranks()).flat_map(|source| (0..stages).map(move |stage| (source, stage)))
            {
                let first = source - target.layout.copy_offset(source);
                let bytes = [(bytes[shipment][first * stages + stage] / copies as f32).ceil() as u64; 2];
                notices.push(Notice {
                    stage,
                    source,
                    number: shipment,
                    shipment,
                    address: Address::Copies(first),
                    bytes,
                });
            }
        }
        let copy_offsets = division.targets.iter().map(|target| target.layout.copy_offsets()).collect();
        let delivery = Delivery {
            copy_offsets,
            stages: 0..division.stages(),
            spans_hosts: true,
            patterns_are_known: false,
            kernel: "multiply",
        };
        self.emit_delivery(&delivery, notices, ranks, time)
    }

    /// Each rank is taken to have terms for as many of its window's results as its work allows.
    fn emit_terms(
        &mut self,
        task: &Task,
        result: &Distributed,
        division: &Division,
        ranks: usize,
        survey: &Survey,
    ) -> Result<()> {
        let (layout, terms) = (division.grid.layout(task.out), division.grid.terms(task.out));
        if terms == 1 {
            return Ok(());
        }
        let entries = (result.totals.stored as f64 * terms as f64).min(survey.work.max(1.0)) / layout.ranks() as f64;
        let mut notices = Vec::new();
        for source in 0..layout.ranks() {
            let peers = layout.copy_offsets().into_iter().map(|offset| source - layout.copy_offset(source) + offset);
            let owners: Vec<usize> =
                peers.filter(|&peer| division.result.window(peer, &result.shape).is_some()).collect();
            let bytes = [(entries * result.entry_bytes() / owners.len() as f64).ceil() as u64; 2];
            notices.extend(owners.into_iter().map(|owner| Notice {
                stage: 0,
                source,
                number: owner,
                shipment: 0,
                address: Address::Rank(owner),
                bytes,
            }));
        }
        let delivery = Delivery {
            copy_offsets: vec![vec![0]],
            stages: 0..1,
            spans_hosts: true,
            patterns_are_known: false,
            kernel: "add",
        };
        let adding = entries * self.site().adding(result.is_dense());
        self.emit_delivery(&delivery, notices, ranks, &|_| adding)
    }

    fn emit_delivery(
        &mut self,
        delivery: &Delivery,
        mut notices: Vec<Notice>,
        ranks: usize,
        time: &dyn Fn(usize) -> f64,
    ) -> Result<()> {
        notices.retain(|notice| notice.bytes[0] > 0 && !delivery.receivers(notice).is_empty());
        notices.sort();
        let messages: usize = notices.iter().map(|notice| delivery.receivers(notice).len()).sum();
        if messages > MOST_MESSAGES {
            return Err(Error::failed(format!(
                "the schedule for {ranks} ranks has {messages} messages, past the limit of {MOST_MESSAGES}"
            )));
        }
        let mut handled = vec![Vec::new(); ranks];
        for notice in notices {
            delivery.receivers(&notice).into_iter().chain([notice.source]).for_each(|rank| handled[rank].push(notice));
        }
        let duties = |(rank, notices): (usize, _)| Duties {
            rank,
            notices: Vec::as_slice(notices),
            nanoseconds: time(rank) / delivery.stages.len() as f64,
        };
        let mut schedule =
            delivery.schedule(Builder::new(ranks), &Vec::from_iter(handled.iter().enumerate().map(duties)))?;
        if schedule.totals().messages <= MOST_OPTIMIZED {
            let cluster = self.post.communicator.uniform_machine().placed(&goalc_schedule::ir::Hosts::blocks(ranks, 1));
            schedule = passes::optimize(&schedule, &cluster, self.post.passes)?.0;
        }
        self.post.emit(delivery.kernel, &schedule);
        Ok(())
    }
}
