//! Brings tensors into the layouts that are wanted, and hands each stage's blocks to a kernel as they arrive.

use std::cell::OnceCell;
use std::hash::Hash;
use std::ops::Range;

use goalc_base::Result;

use super::filter::Filter;
use super::landing::{Kernel, Landing, Memory, Patterns};
use super::route::Piece;
use super::sample::Sample;
use super::shipment::Shipment;
use super::wire;
use crate::distribute::canvas::{self, ALIGNMENT, packed_bytes};
use crate::distribute::kept::Digest;
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::manifest::MOST_SIMULATED;
use crate::distribute::transfer::{Flow, Manifest, Parcel, Reader, Transfer};

/// Routes take about this many times the bytes that a rank holds after the exchange: in scratch, positions and patterns.
const SIZE_OF_ROUTES: u64 = 2;

pub struct Exchange<'a> {
    pub flow: Flow,
    pub shipments: &'a [Shipment<'a>],
    /// The stages are packed and delivered in so many schedules, one after another.
    pub rounds: usize,
    /// The expected time of all of a rank's kernels.
    pub nanoseconds: f64,
}

/// What lets an exchange on the same patterns run again, sending only values and without talking.
#[derive(Default)]
pub struct Routes {
    pieces: Vec<Vec<Piece>>,
    patterns: Patterns,
    rounds: Vec<Round>,
}

struct Round {
    /// With the sizes of values alone.
    manifest: Manifest,
    /// It is compiled when it is first needed, unless it is the same as the first run's.
    transfer: OnceCell<Transfer>,
}

/// Works out the filter of each shipment. All ranks call it together.
pub type Filters<'a> = &'a dyn Fn(&mut Ranks) -> Result<Vec<Option<Filter>>>;

impl Exchange<'_> {
    pub fn stages(&self) -> usize {
        self.shipments.iter().map(|shipment| shipment.target.stage_count()).max().unwrap_or(1)
    }

    pub fn stages_by_round(&self) -> impl Iterator<Item = Range<usize>> {
        let edge = |round: usize| round * self.stages() / self.rounds;
        (0..self.rounds).map(move |round| edge(round)..edge(round + 1))
    }

    /// The shipments of which anything may leave a rank, with their numbers.
    pub fn moving(&self, ranks: usize) -> impl Iterator<Item = (usize, &Shipment<'_>)> {
        self.shipments.iter().enumerate().filter(move |(_, shipment)| !shipment.stays(ranks))
    }

    /// The parcels of its arrays: all, or those that `only` one rank handles.
    pub fn parcels_of_arrays(&self, only: Option<usize>, ranks: usize) -> Vec<Parcel> {
        let arrays = self.moving(ranks).filter(|(_, shipment)| shipment.is_of_array());
        arrays.flat_map(|(operand, own)| own.parcels_of_array(operand, only, ranks)).collect()
    }

    /// Those of the busiest of a few ranks, if all ranks together would have too many to simulate.
    fn typical_parcels(&self, ranks: usize) -> Option<Vec<Parcel>> {
        let tried = [0, ranks / 3, 2 * ranks / 3].map(|rank| self.parcels_of_arrays(Some(rank), ranks));
        let bytes = |all: &Vec<Parcel>| all.iter().map(|own| own.bytes as f64 * own.readers.len() as f64).sum::<f64>();
        let busiest = tried.into_iter().max_by(|a, b| bytes(a).total_cmp(&bytes(b)))?;
        // Each message has two ends.
        (busiest.iter().map(|parcel| parcel.readers.len()).sum::<usize>() * ranks > 2 * MOST_SIMULATED)
            .then_some(busiest)
    }

    /// The manifest of a round, from that of its parcels.
    pub fn manifest(&self, parcels: Manifest, stages: &Range<usize>) -> Manifest {
        let nanoseconds = self.nanoseconds / self.stages() as f64;
        Manifest { first_stage: stages.start, stages: stages.len(), nanoseconds, ..parcels }
    }

    /// About the bytes that a rank is sent.
    pub fn bytes(&self, ranks: usize) -> u64 {
        let of_one = |(_, Shipment { value, target, adds }): (usize, &Shipment)| {
            let terms = value.layout.as_ref().filter(|_| *adds).map_or(1, |layout| layout.copies());
            value.size().stored as f64 * value.entry_bytes() * (terms * target.layout.copies()) as f64
                / target.layout.ranks() as f64
        };
        self.moving(ranks).map(of_one).sum::<f64>() as u64
    }

    pub fn bytes_of_routes(&self, ranks: usize) -> u64 {
        self.bytes(ranks).saturating_mul(SIZE_OF_ROUTES)
    }

    /// Whether the places of all values follow from the patterns. Those of a dense block that becomes a list do not.
    fn can_be_repeated(&self) -> bool {
        let is_sparse = |shipment: &Shipment| shipment.value.facts.census.get().is_some_and(|census| census.dense == 0);
        self.shipments.iter().all(|shipment| shipment.is_of_array() || is_sparse(shipment))
    }
}

impl Ranks {
    /// Runs an exchange, on its kept routes if it has been run before for this `request`.
    pub(super) fn exchange(
        &mut self,
        exchange: &Exchange,
        request: &impl Hash,
        filters: Filters,
        kernel: Kernel,
    ) -> Result<()> {
        let key = self.key_of(exchange, request);
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.context.gpu.clone().filter(|_| exchange.suits_gpus()) {
            return self.exchange_on_gpu(&gpu, exchange, key, kernel);
        }
        let on_host = exchange.shipments.iter().map(|own| self.fetched(own.value)).collect::<Result<Vec<_>>>()?;
        let shipments = exchange.shipments.iter().zip(&on_host).map(|(own, value)| Shipment { value, ..*own });
        let exchange = &Exchange { shipments: &Vec::from_iter(shipments), ..*exchange };
        if let Some(routes) = self.find::<Routes>(key) {
            return self.exchange_again(exchange, &routes, Some(kernel));
        }
        let filters = filters(self)?;
        let routes = self.exchange_anew(exchange, filters, key.is_some(), kernel)?;
        self.keep(key, routes, exchange.bytes_of_routes(self.size()));
        Ok(())
    }

    fn key_of(&self, exchange: &Exchange, request: &impl Hash) -> Option<Digest> {
        let Exchange { flow, shipments, rounds, .. } = exchange;
        let is_worth_keeping = exchange.can_be_repeated() && exchange.moving(self.size()).next().is_some();
        let targets = Vec::from_iter(shipments.iter().filter(|_| is_worth_keeping).map(|own| (own.target, own.adds)));
        is_worth_keeping.then(|| self.key(&(request, flow, targets, rounds), shipments.iter().map(|own| own.value)))?
    }

    /// The routes are complete only if it `learns` them.
    pub(super) fn exchange_anew(
        &mut self,
        exchange: &Exchange,
        filters: Vec<Option<Filter>>,
        learns: bool,
        kernel: Kernel,
    ) -> Result<Routes> {
        let (rank, size, mut routes) = (self.rank(), self.size(), Routes::default());
        for (operand, shipment) in exchange.shipments.iter().enumerate() {
            let filter = filters.get(operand).and_then(Option::as_ref);
            let pieces =
                (!shipment.is_of_array()).then(|| self.control.attempt(|| shipment.pieces(rank, size, filter)));
            routes.pieces.push(pieces.flatten().unwrap_or_default());
        }
        drop(filters);
        let typical = self.only_predicts().then(|| exchange.typical_parcels(size)).flatten();
        let is_whole = typical.is_none() && self.wants_whole(exchange.flow);
        let mut known = typical.unwrap_or_else(|| exchange.parcels_of_arrays((!is_whole).then_some(rank), size));
        let lists = Vec::from_iter(exchange.moving(size).filter(|(_, shipment)| !shipment.is_of_array()));
        for &(operand, shipment) in lists.iter().filter(|_| self.is_forecast()) {
            known.extend(shipment.parcels_of_sample(operand, &Sample::foreseen(shipment.value, size))?);
        }

        let memory = if learns { Memory::Learning(&mut routes.patterns) } else { Memory::None };
        let mut landing =
            Landing::new(exchange.shipments, &routes.pieces, (rank, size), memory, kernel, self.control.trace.clone());
        if exchange.moving(size).next().is_none() && !self.is_shown_products(exchange.flow) {
            self.foresee(exchange.nanoseconds);
            self.control.attempt(|| (0..exchange.stages()).try_for_each(|stage| landing.end_stage(stage)));
            return Ok(Routes::default());
        }
        for stages in exchange.stages_by_round() {
            let mut parcels = Vec::from_iter(known.iter().filter(|parcel| stages.contains(&parcel.stage)).cloned());
            for &(operand, _) in &lists {
                let pieces =
                    routes.pieces[operand].iter().enumerate().filter(|(_, piece)| stages.contains(&piece.stage));
                parcels.extend(pieces.map(|(number, Piece { ranks, stage, .. })| {
                    let readers = ranks.iter().copied().filter(|&reader| reader != rank).collect();
                    Parcel { owner: rank, stage: *stage, operand, number, bytes: u64::MAX, entries: 0, readers }
                }));
            }
            let mut manifest = Manifest::new(parcels, is_whole);
            let is_own_list =
                |parcel: &Parcel| parcel.owner == rank && !exchange.shipments[parcel.operand].is_of_array();
            if self.pack(exchange, &routes.pieces, &mut manifest.parcels, false).is_none() {
                manifest.parcels.retain(|parcel| !is_own_list(parcel));
            }
            if !lists.is_empty() {
                let own = Vec::from_iter(manifest.parcels.iter().filter(|parcel| is_own_list(parcel)).cloned());
                manifest = Manifest::new([self.announce(&own, is_whole)?, manifest.parcels].concat(), is_whole);
            }
            let mut manifest = exchange.manifest(manifest, &stages);
            let transfer = self.compile(exchange.flow, manifest.clone(), exchange.bytes(size))?;
            self.transfer(&transfer, Some(&mut landing))?;
            if learns {
                for parcel in manifest.parcels.iter_mut().filter(|parcel| parcel.entries > 0) {
                    parcel.bytes = packed_bytes(parcel.entries, exchange.shipments[parcel.operand].value.dtype);
                }
                let transfer = if lists.is_empty() { OnceCell::from(transfer) } else { OnceCell::new() };
                routes.rounds.push(Round { manifest, transfer });
            }
        }
        landing.blocks.into_iter().flatten().for_each(|block| self.recycle(block.tensor));
        Ok(routes)
    }

    /// Without a kernel, this rank sends zeros and reads nothing.
    pub(super) fn exchange_again(
        &mut self,
        exchange: &Exchange,
        routes: &Routes,
        kernel: Option<Kernel>,
    ) -> Result<()> {
        let (place, memory) = ((self.rank(), self.size()), Memory::Knowing(&routes.patterns));
        let trace = self.control.trace.clone();
        let mut landing =
            kernel.map(|kernel| Landing::new(exchange.shipments, &routes.pieces, place, memory, kernel, trace));
        for Round { manifest, transfer } in &routes.rounds {
            if transfer.get().is_none() {
                let compiled = self.compile(exchange.flow, manifest.clone(), exchange.bytes(self.size()))?;
                transfer.get_or_init(|| compiled);
            }
            if landing.is_some() {
                self.pack(exchange, &routes.pieces, &mut Vec::from_iter(manifest.sent_by(place.0).cloned()), true);
            }
            self.control.confirm()?;
            let reader = landing.as_mut().map(|landing| landing as &mut dyn Reader);
            self.transfer(transfer.get().expect("it has been compiled"), reader)?;
        }
        landing.into_iter().flat_map(|landing| landing.blocks).flatten().for_each(|block| self.recycle(block.tensor));
        Ok(())
    }

    /// Packs this rank's parcels into the outbox. Unless the readers `know` their patterns, it sets the sizes of lists'.
    fn pack(&mut self, exchange: &Exchange, pieces: &[Vec<Piece>], parcels: &mut [Parcel], know: bool) -> Option<()> {
        let (rank, size, outbox, _span) = (self.rank(), self.size(), &mut self.outbox, self.control.trace.span("pack"));
        self.control.attempt(|| {
            let known = parcels.iter().filter(|parcel| parcel.owner == rank && parcel.bytes < u64::MAX);
            Self::empty_outbox(outbox, known.map(|parcel| parcel.bytes as usize).sum())?;
            for parcel in parcels.iter_mut().filter(|parcel| parcel.owner == rank) {
                let (shipment, start) = (&exchange.shipments[parcel.operand], outbox.len());
                let sources = shipment.sources(rank, size);
                if shipment.is_of_array() {
                    canvas::pack(outbox, &shipment.part_of_array(parcel)?.tensor)?;
                } else if know {
                    pieces[parcel.operand][parcel.number].pack_values(sources, parcel.entries as usize, outbox)?;
                    outbox.resize(outbox.len().next_multiple_of(ALIGNMENT), 0);
                } else {
                    let block = pieces[parcel.operand][parcel.number].contents(sources)?;
                    wire::put_block(outbox, &block)?;
                    (parcel.bytes, parcel.entries) = ((outbox.len() - start) as u64, block.tensor.stored());
                }
            }
            Ok(())
        })
    }
}
