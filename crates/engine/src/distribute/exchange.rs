//! Brings tensors into the layouts that are wanted, and hands each stage's blocks to a kernel as they arrive.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use goalc_base::{Error, Result};
use goalc_runtime::{Arguments, Bind};
use goalc_schedule::passes::Pass;
use goalc_tensor::storage::memory::budget::{self, CallLimit};
use rayon::ThreadPool;

use super::bench::{Arrival, Bench, Kernel};
use super::block::Block;
use super::delivery::{Delivery, Duties, Notice};
use super::division::DivisionRequest;
use super::layout::Window;
use super::memo::{Key, Memo};
use super::post::{Compiled, Post};
use super::route::{Address, Filter, Parcel, Target};
use super::value::Distributed;
use super::wire;

/// How often the network is attended to while a kernel runs.
const POLLING: Duration = Duration::from_micros(500);

/// Spares each copy of an operand the entries that it will not use.
pub struct Filters<'a> {
    /// The product whose indices decide which entries are used.
    pub product: DivisionRequest,
    /// Works out the filter of each shipment. All ranks call it together.
    pub find: &'a dyn Fn(&mut Post) -> Result<Vec<Option<Filter>>>,
}

pub struct Exchange<'a> {
    /// The name of the kernel in the schedule.
    pub name: &'static str,
    pub shipments: Vec<(&'a Distributed, &'a Target)>,
    /// Whether different ranks' blocks are terms of a sum.
    pub adds: bool,
    pub filters: Option<Filters<'a>>,
    pub kernel: Kernel<'a>,
    /// The expected time of all of a rank's kernels.
    pub nanoseconds: f64,
    /// The stages are packed and delivered in so many schedules, one after another.
    pub rounds: usize,
    /// If given, the kernel's blocks are added up into one of this window.
    pub window: Option<Window>,
    /// The bytes that what is in transit is meant to take, under a memory limit.
    pub room: Option<u64>,
}

/// What [`Routes`] depend on, beside the patterns of the shipments.
#[derive(PartialEq)]
pub struct RoutesRequest {
    name: &'static str,
    targets: Vec<Target>,
    filtered_for: Option<DivisionRequest>,
    rounds: usize,
    room: Option<u64>,
    passes: &'static [Pass],
}

/// What lets an exchange with the same patterns run again, sending values only.
pub struct Routes {
    parcels: Vec<Vec<Parcel>>,
    rounds: Vec<Round>,
}

struct Round {
    notices: Vec<Notice>,
    /// The block that came for each notice.
    patterns: Vec<Option<Block>>,
    compiled: Compiled,
}

/// What a rank sends in a round, and what it keeps.
#[derive(Default)]
struct Packed {
    outgoing: Vec<u8>,
    notices: Vec<Notice>,
    arrivals: Vec<Arrival>,
}

impl Exchange<'_> {
    /// This rank's blocks of the result. Its own failure is left with `post`.
    ///
    /// With a `pool`, kernels run there while the calling thread attends to the network.
    pub fn run(
        &self,
        post: &mut Post,
        memo: Option<&mut Memo<RoutesRequest, Routes>>,
        pool: Option<&ThreadPool>,
    ) -> Result<Vec<Block>> {
        let mut bench = Bench::new(&self.shipments, post.rank(), self.adds, self.kernel, self.window.clone());
        let memo = memo.and_then(|memo| Some((memo, self.key(post)?)));
        if let Some((memo, key)) = &memo
            && let Some(Routes { parcels, rounds }) = memo.find(post, key)?
        {
            for (stages, Round { notices, patterns, compiled }) in self.stages_by_round().zip(rounds) {
                let packed = self.pack(post.rank(), parcels, &stages, true);
                let packed = post.agree(packed)?;
                bench.patterns.clone_from(patterns);
                self.deliver(post, compiled, notices, packed, &mut bench, pool)?;
            }
            return Ok(post.defer(bench.results).unwrap_or_default());
        }
        let memo = memo.filter(|(memo, _)| memo.has_room());
        let filters = self.filters.as_ref().map_or(Ok(Vec::new()), |filters| (filters.find)(post))?;
        let parcels = self.parcels(post.rank(), post.size(), &filters);
        let (mut parcels, mut rounds) = (post.defer(parcels).unwrap_or_default(), Vec::new());
        drop(filters);
        for stages in self.stages_by_round() {
            let packed = self.pack(post.rank(), &parcels, &stages, false);
            let packed = post.defer(packed).unwrap_or_default();
            parcels.iter_mut().for_each(|own| own.retain(|parcel| memo.is_some() || parcel.stage >= stages.end));

            let delivery = self.delivery(post, stages, false);
            let notices = announce(post, &delivery, &packed.notices)?;
            let incoming = delivery.incoming_bytes(&Duties { rank: post.rank(), notices: &notices, nanoseconds: 0.0 });
            let claim = self.room.map(|_| post.agree(budget::claim("what is in transit", incoming as usize)));
            let _claim = claim.transpose()?;
            let compiled = self.compile(post, &delivery, &notices)?;
            bench.patterns = if memo.is_some() { vec![None; notices.len()] } else { Vec::new() };
            self.deliver(post, &compiled, &notices, packed, &mut bench, pool)?;
            if memo.is_some() {
                let compiled = self.compile(post, &Delivery { patterns_are_known: true, ..delivery }, &notices)?;
                rounds.push(Round { notices, patterns: std::mem::take(&mut bench.patterns), compiled });
            }
        }
        let results = post.defer(bench.results).unwrap_or_default();
        if let Some((memo, key)) = memo {
            post.agree(Ok(()))?;
            memo.keep(key, Routes { parcels, rounds });
        }
        Ok(results)
    }

    /// The key of this exchange's routes, unless they depend on values.
    fn key(&self, post: &Post) -> Option<Key<RoutesRequest>> {
        // Every field is named, so that a new one cannot be left out of the key unnoticed.
        let Self { name, ref shipments, ref filters, rounds, room, adds: _, kernel: _, nanoseconds: _, window: _ } =
            *self;
        // A dense block that is not cut into windows is sent as a list of its nonzeros.
        if shipments.iter().any(|(value, target)| value.totals.dense > 0 && !target.cuts_windows()) {
            return None;
        }
        let request = RoutesRequest {
            name,
            targets: shipments.iter().map(|&(_, target)| target.clone()).collect(),
            filtered_for: filters.as_ref().map(|filters| filters.product.clone()),
            rounds,
            room,
            passes: post.passes,
        };
        Some(Key::new(request, shipments.iter().map(|&(value, _)| value)))
    }

    fn stages(&self) -> usize {
        self.shipments.iter().map(|(_, target)| target.stage_count()).max().unwrap_or(1)
    }

    fn stages_by_round(&self) -> impl Iterator<Item = Range<usize>> {
        let edge = |round: usize| round * self.stages() / self.rounds;
        (0..self.rounds).map(move |round| edge(round)..edge(round + 1))
    }

    fn delivery(&self, post: &Post, stages: Range<usize>, patterns_are_known: bool) -> Delivery {
        Delivery {
            copy_offsets: self.shipments.iter().map(|(_, target)| target.layout.copy_offsets()).collect(),
            stages,
            spans_hosts: post.communicator.hosts().num_hosts() > 1,
            patterns_are_known,
            kernel: self.name,
        }
    }

    fn parcels(&self, rank: usize, ranks: usize, filters: &[Option<Filter>]) -> Result<Vec<Vec<Parcel>>> {
        let of_shipment = |(shipment, (value, target)): (usize, &(&Distributed, &Target))| {
            let is_in_place = value.layout.as_ref() == Some(&target.layout);
            match is_in_place || value.is_everywhere(ranks) {
                true if is_in_place && target.stages.is_none() => Ok(Parcel::of_each(&value.blocks, rank)),
                true => target.parcels(&value.blocks, &value.shape, None, Some(rank)),
                false => target.parcels(
                    value.originals(rank),
                    &value.shape,
                    filters.get(shipment).and_then(Option::as_ref),
                    None,
                ),
            }
        };
        self.shipments.iter().enumerate().map(of_shipment).collect()
    }

    fn pack(
        &self,
        rank: usize,
        parcels: &[Vec<Parcel>],
        stages: &Range<usize>,
        patterns_are_known: bool,
    ) -> Result<Packed> {
        let mut packed = Packed::default();
        let offsets: Vec<_> = self.shipments.iter().map(|(_, target)| target.layout.copy_offsets()).collect();
        let mut all: Vec<_> = parcels
            .iter()
            .enumerate()
            .flat_map(|(shipment, own)| own.iter().map(move |parcel| (shipment, parcel)))
            .filter(|(_, parcel)| stages.contains(&parcel.stage))
            .collect();
        all.sort_by_key(|(_, parcel)| parcel.stage);
        for (number, (shipment, parcel @ &Parcel { address, stage, .. })) in all.into_iter().enumerate() {
            let (block, before) = (parcel.contents(&self.shipments[shipment].0.blocks)?, packed.outgoing.len());
            if address.ranks(&offsets[shipment]).any(|receiver| receiver != rank) {
                wire::put_block(&mut packed.outgoing, &block, patterns_are_known)?;
                let (tensor, whole) = (&block.tensor, (packed.outgoing.len() - before) as u64);
                let values = if tensor.is_dense() { whole } else { tensor.stored() * tensor.dtype().size() as u64 };
                packed.notices.push(Notice { stage, source: rank, number, shipment, address, bytes: [whole, values] });
            }
            if address.ranks(&offsets[shipment]).any(|receiver| receiver == rank) {
                packed.arrivals.push(Arrival { shipment, stage, source: rank, number, block });
            }
        }
        Ok(packed)
    }

    fn compile(&self, post: &mut Post, delivery: &Delivery, notices: &[Notice]) -> Result<Compiled> {
        let nanoseconds = if post.rank() < self.shipments[0].1.layout.ranks() { self.nanoseconds } else { 0.0 };
        let duties = Duties { rank: post.rank(), notices, nanoseconds: nanoseconds / self.stages() as f64 };
        let name = if delivery.patterns_are_known { format!("{}-again", self.name) } else { self.name.into() };
        post.compile(&name, &delivery.schedule(post.builder(), &[duties])?)
    }

    /// Runs a round's schedule.
    fn deliver(
        &self,
        post: &mut Post,
        compiled: &Compiled,
        notices: &[Notice],
        Packed { outgoing, arrivals, .. }: Packed,
        bench: &mut Bench,
        pool: Option<&ThreadPool>,
    ) -> Result<()> {
        arrivals.into_iter().for_each(|arrival| bench.admit(arrival));
        let bench = Mutex::new(bench);
        let step = |step: &dyn Fn(&mut Bench) -> Result<()>| {
            let bench = &mut **bench.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(Err(error)) = bench.results.is_ok().then(|| step(bench)) {
                bench.results = Err(error);
            }
        };
        let mut unpack = |arguments: &mut Arguments| {
            let (bytes, place) = (arguments.input::<u8>(0)?, arguments.integer(1)? as usize);
            step(&|bench| bench.unpack(bytes, &notices[place], place));
            Ok(())
        };
        let mut compute = |arguments: &mut Arguments| {
            let stage = arguments.integer(0)? as usize;
            attending(arguments, pool, || step(&|bench| bench.compute(stage)))
        };
        let unpacks = notices.iter().any(|notice| notice.source != post.rank());
        let binds = [Bind::input("outgoing", &outgoing), Bind::kernel(self.name, &mut compute)];
        post.run(compiled, binds.into_iter().chain(unpacks.then(|| Bind::kernel("unpack", &mut unpack))))
    }
}

/// Tells the receivers what is coming, and returns the notices of all parcels that this rank handles.
fn announce(post: &mut Post, delivery: &Delivery, own: &[Notice]) -> Result<Vec<Notice>> {
    let mut letters = std::collections::BTreeMap::<usize, Vec<u8>>::new();
    for notice in own {
        let (is_shared, first) = match notice.address {
            Address::Rank(rank) => (0, rank),
            Address::Copies(first) => (1, first),
        };
        let numbers = [notice.stage, notice.number, notice.shipment, is_shared, first].map(|number| number as u64);
        for receiver in delivery.receivers(notice) {
            wire::put(letters.entry(receiver).or_default(), numbers.into_iter().chain(notice.bytes));
        }
    }
    post.sent += letters.values().map(|letter| letter.len() as u64).sum::<u64>();
    let mut notices = own.to_vec();
    for (source, letter) in post.communicator.discover(letters.into_iter().collect())? {
        let rest = &mut &letter[..];
        while !rest.is_empty() {
            let [stage, number, shipment, is_shared, first] = [(); 5].map(|()| wire::take(rest) as usize);
            let address = if is_shared == 1 { Address::Copies(first) } else { Address::Rank(first) };
            let bytes = [(); 2].map(|()| wire::take(rest));
            notices.push(Notice { stage, source, number, shipment, address, bytes });
        }
    }
    notices.sort();
    Ok(notices)
}

/// Many MPIs move data only while they are called, so the calling thread stays free for that.
fn attending(arguments: &mut Arguments, pool: Option<&ThreadPool>, work: impl FnOnce() + Send) -> Result<(), Error> {
    let Some(pool) = pool else {
        work();
        return Ok(());
    };
    let (running, finished) = mpsc::channel::<()>();
    let limit = CallLimit::current();
    pool.in_place_scope(|scope| {
        scope.spawn(move |_| {
            let _entered = limit.enter();
            work();
            drop(running);
        });
        while finished.recv_timeout(POLLING) == Err(RecvTimeoutError::Timeout) {
            arguments.progress()?;
        }
        Ok(())
    })
}
