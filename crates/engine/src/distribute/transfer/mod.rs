//! Moves parcels between ranks, by the schedules of `schedules/tensor/`.
//!
//! An operation lists its parcels in a [`Manifest`], and each rank compiles its own part of the schedule for that. The
//! operation then packs its parcels into the outbox, and runs the [`Transfer`] with a [`Reader`] for what arrives.

pub mod manifest;
#[cfg(feature = "cuda")]
pub mod on_gpu;
pub mod schedules;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use goalc_base::{Error, ErrorKind, Result};
use goalc_runtime::{Arguments, Bind, Plan};
use goalc_schedule::check;
use goalc_schedule::ir::Schedule;
use goalc_schedule::passes::brief::Groups;
use goalc_tensor::storage::element::Scalar;
use goalc_tensor::storage::forms::dense;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::memory::budget::{self, CallLimit};
use rayon::ThreadPool;

use super::canvas;
use super::control::trace::Span;
use super::ranks::Ranks;
pub use manifest::{Manifest, Parcel};
pub use schedules::Flow;
use schedules::MOST_RANKS_SEEN_WHOLE;

/// How often the network is attended to while a kernel runs.
const POLLING: Duration = Duration::from_micros(500);
/// Packing takes this share of the time of a dense element, for each byte. The reader's unpacking is included.
const PACKING_SHARE: f64 = 0.25;

/// One rank's part of a transfer, ready to run any number of times.
pub struct Transfer {
    flow: Flow,
    /// None if the rank has no message.
    plan: Option<Plan>,
    /// What it reads, in the order of arrival.
    pub coming: Vec<Parcel>,
    first_stage: usize,
    stages: usize,
    held_bytes: usize,
    sent_bytes: u64,
    /// Its simulated time, on the rank that keeps a record of that.
    nanoseconds: f64,
}

/// What an operation does with its parcels.
pub trait Reader: Send {
    fn read(&mut self, parcel: &Parcel, bytes: &[u8]) -> Result<()>;
    /// All parcels of a stage have been read.
    fn end_stage(&mut self, stage: usize) -> Result<()>;
}

/// Reads for a rank that has failed.
struct Nobody;

impl Reader for Nobody {
    fn read(&mut self, _: &Parcel, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn end_stage(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Transfer {
    pub fn incoming_bytes(&self) -> usize {
        self.coming.iter().map(|parcel| parcel.bytes as usize).sum()
    }
}

impl Ranks {
    /// Whether a manifest is to be made whole: for a forecast, to prove a user's schedule, or to reroute its messages.
    pub(super) fn wants_whole(&self, flow: Flow) -> bool {
        let may_reroute =
            self.schedules.optimizes && self.control.spans_hosts() && self.size() <= MOST_RANKS_SEEN_WHOLE;
        self.is_forecast() || self.schedules.is_users(flow) || may_reroute && flow != Flow::Sum
    }

    /// Whether a product's schedule is wanted even if it has no message, because it is to be written out.
    pub(super) fn is_shown_products(&self, flow: Flow) -> bool {
        flow == Flow::Multiply && self.control.record.as_ref().is_some_and(|record| record.folder.is_some())
    }

    /// Tells the readers of this rank's parcels, or `all` ranks, and returns the parcels that it has been told of.
    pub(super) fn announce(&mut self, own: &[Parcel], to_all: bool) -> Result<Vec<Parcel>> {
        let (rank, mut lists) = (self.rank(), BTreeMap::<usize, Vec<Parcel>>::new());
        if to_all && !own.is_empty() {
            lists.extend((0..self.size()).filter(|&other| other != rank).map(|other| (other, own.to_vec())));
        }
        for parcel in own.iter().filter(|_| !to_all) {
            for &reader in &parcel.readers {
                lists.entry(reader).or_default().push(Parcel { readers: vec![reader], ..*parcel });
            }
        }
        let letters = Vec::from_iter(lists.iter().map(|(&reader, list)| (reader, encoded(list))));
        Ok(self.control.exchange("announce", &letters)?.iter().flat_map(|(_, letter)| decoded(letter)).collect())
    }

    /// `largest` is about the most bytes that any rank reads, and must be the same on all.
    pub(super) fn compile(&mut self, flow: Flow, mut manifest: Manifest, largest: u64) -> Result<Transfer> {
        let (_span, rank, size) = (self.control.trace.span("compile"), self.rank(), self.size());
        if self.schedules.is_users(flow) && !manifest.is_whole {
            let own = Vec::from_iter(manifest.sent_by(rank).cloned());
            let parcels = Manifest::new([self.announce(&own, true)?, own].concat(), true).parcels;
            manifest = Manifest { parcels, is_whole: true, ..manifest };
        }
        let coming = manifest.read_by(rank, size);
        let stage_bytes =
            coming.chunk_by(|a, b| a.stage == b.stage).map(|all| all.iter().map(|p| p.bytes).sum::<u64>());
        let copies = if manifest.stages > 1 { 2 } else { 1 };
        let scratch = copies * stage_bytes.max().unwrap_or(0) as usize;
        let _claim = self.control.attempt(|| budget::claim("what is in transit", scratch));
        self.control.confirm()?;

        let rewritten = self.schedules.rewritten(flow, &manifest, &self.control.hosts, &self.control.machine)?;
        let held_bytes = manifest.sent_by(rank).map(|parcel| parcel.bytes as usize).sum();
        let part = match &rewritten {
            Some(whole) => whole.part(rank as u32),
            None if held_bytes == 0 && coming.is_empty() => None,
            None => Some(schedules::of_library(flow, &manifest, &self.control.hosts, Some(rank))?),
        };
        let groups = flow.groups(&manifest).filter(|_| rewritten.is_none());
        let part = part.map(|part| self.finished(part, groups, largest)).transpose()?;
        let nanoseconds = self.show(flow, &manifest, rewritten, part.as_ref(), largest)?;
        let sent_bytes = part.as_ref().map_or(0, |part| part.totals().bytes);
        let plan = part.zip(self.control.communicator()).map(|(part, world)| world.trust(part)).transpose()?;
        let Manifest { first_stage, stages, .. } = manifest;
        Ok(Transfer { flow, plan, coming, first_stage, stages, held_bytes, sent_bytes, nanoseconds })
    }

    fn finished(&self, schedule: Schedule, groups: Option<Groups>, largest: u64) -> Result<Schedule> {
        let network = self.control.spans_hosts().then_some((&self.control.uniform_machine, &self.control.hosts));
        self.schedules.finished(schedule, groups, largest, network, self.transit.is_some())
    }

    /// Shows the whole schedule to the record, and returns its simulated time. A debug build, as the tests' is, also
    /// proves it. What rank 0 is sent for either does not count as traffic of the run.
    fn show(
        &mut self,
        flow: Flow,
        manifest: &Manifest,
        rewritten: Option<Schedule>,
        part: Option<&Schedule>,
        largest: u64,
    ) -> Result<f64> {
        if self.only_predicts() && (!manifest.is_whole || manifest.messages() > manifest::MOST_SIMULATED) {
            return Ok(self.packing(manifest) + manifest.bound(self.size(), &self.site().link));
        }
        let is_idle = manifest.is_whole && manifest.parcels.is_empty() && flow != Flow::Multiply;
        if is_idle || self.control.record.is_none() && (self.size() == 1 || !cfg!(debug_assertions)) {
            return Ok(0.0);
        }
        let mut manifest = manifest.clone();
        if let Some(world) = self.control.communicator().filter(|_| !manifest.is_whole) {
            let letters =
                world.discover(vec![(0, encoded(&Vec::from_iter(manifest.sent_by(world.rank()).cloned())))])?;
            manifest.parcels = letters.iter().flat_map(|(_, letter)| decoded(letter)).collect();
        }
        let (hosts, rank) = (&self.control.hosts, self.rank());
        if rank > 0 && !self.control.is_forecast() {
            return Ok(0.0);
        }
        let whole = match rewritten {
            Some(whole) => self.finished(whole, None, largest)?,
            None => {
                self.finished(schedules::of_library(flow, &manifest, hosts, None)?, flow.groups(&manifest), largest)?
            }
        };
        if cfg!(debug_assertions) && !self.control.is_forecast() {
            let model = schedules::with_claims(flow, &manifest, hosts)?;
            let proved = check::check(&model).and_then(|_| check::delivers_as(&model, &whole));
            proved.unwrap_or_else(|error| panic!("a generated schedule is wrong: {error}"));
            let bytes = |part: &Schedule| part.totals().bytes;
            assert!(part.is_none_or(|part| whole.part(0).as_ref().map(bytes) == Some(bytes(part))));
        }
        let packing = self.packing(&manifest);
        let Some(record) = &mut self.control.record else { return Ok(0.0) };
        Ok(packing + record.transfer(flow.name(), &whole, &self.control.machine)?)
    }

    /// The nanoseconds that the busiest rank takes to pack and unpack.
    fn packing(&self, manifest: &Manifest) -> f64 {
        let [sent, read] = manifest.volumes(self.size());
        let packed = sent.iter().zip(&read).map(|(sent, read)| sent.min(read)).max().copied().unwrap_or(0);
        packed as f64 * PACKING_SHARE * self.control.machine.cpu.dense_element
    }

    /// Whether this is a forecast whose schedules are neither written out nor a user's.
    pub(super) fn only_predicts(&self) -> bool {
        let is_written = self.control.record.as_ref().is_some_and(|record| record.folder.is_some());
        self.is_forecast() && !is_written && !Flow::ALL.into_iter().any(|flow| self.schedules.is_users(flow))
    }

    /// Makes the outbox empty, with room for so many bytes.
    pub(super) fn empty_outbox(outbox: &mut Vec<u8>, bytes: usize) -> Result<()> {
        outbox.clear();
        memory::reserve(outbox, bytes).map(drop)
    }

    /// Runs a transfer on the outbox. Without a reader, what comes is dropped. The failure of a reader is kept for the next round.
    pub(super) fn transfer(&mut self, transfer: &Transfer, reader: Option<&mut dyn Reader>) -> Result<()> {
        let Transfer { flow, coming, first_stage, stages, .. } = transfer;
        let (mut nobody, mut outcome) = (Nobody, Ok(()));
        let reader: &mut dyn Reader = match reader.filter(|_| self.control.is_working()) {
            Some(reader) => reader,
            None => &mut nobody,
        };
        if *flow == Flow::Redistribute {
            let mut inbox = std::mem::take(&mut self.inbox);
            self.resize(&mut inbox, transfer.incoming_bytes())?;
            self.run(transfer, Some(Bind::output("wanted", &mut inbox)))?;
            outcome = read_all(reader, coming, &inbox);
            self.inbox = if self.transit.is_some() { Vec::new() } else { inbox };
        } else {
            // Many MPIs move data only while they are called, so the calling thread stays free for that.
            let may_be_sending = transfer.sent_bytes > self.control.uniform_machine.network.eager_limit;
            let is_attended = (*stages > 1 || may_be_sending) && self.control.spans_hosts() && transfer.plan.is_some();
            if is_attended && self.workers.is_none() {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
                let failed = |cause| Error::failed(format!("cannot start threads: {cause}"));
                self.workers = self.control.attempt(|| pool.map_err(failed));
            }
            let workers = self.workers.take();
            let mut kernel = |arguments: &mut Arguments| {
                let (bytes, number) = (arguments.input::<u8>(0)?, arguments.integer(1)? as usize);
                attending(arguments, workers.as_ref().filter(|_| is_attended), || {
                    outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| match flow {
                        Flow::Sum => reader.read(&coming[number], bytes),
                        _ => read_all(reader, of_stage(coming, first_stage + number), bytes)
                            .and_then(|()| reader.end_stage(first_stage + number)),
                    });
                })
            };
            let is_needed = transfer.plan.as_ref().is_some_and(|plan| plan.needed_kernels().next().is_some());
            self.run(transfer, is_needed.then(|| Bind::kernel(flow.kernel(), &mut kernel)))?;
            self.workers = workers;
        }
        let ended = if *flow == Flow::Multiply && transfer.plan.is_some() { *stages } else { 0 };
        let mut rest = first_stage + ended..first_stage + stages;
        self.control.attempt(|| outcome.and_then(|()| rest.try_for_each(|stage| reader.end_stage(stage))));
        Ok(())
    }

    /// Runs a redistribution whose parcels need no unpacking. `lengths` count the elements that this rank sends, those
    /// that it writes itself at the start of the result, and all of the result. None if the rank has failed.
    pub(super) fn fetch<T: Scalar>(
        &mut self,
        transfer: &Transfer,
        [sent, own, all]: [usize; 3],
        pack: impl FnOnce(&mut [T]) -> Result<()>,
        write_own: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Option<Vec<T>>> {
        let (outbox, span) = (&mut self.outbox, self.control.trace.span("pack"));
        let mut array = self.control.attempt(|| {
            Self::empty_outbox(outbox, sent * size_of::<T>())?;
            pack(canvas::extended(outbox, sent))?;
            let mut array = dense::allocate_to_overwrite::<T>(&[all as u64], None)?;
            write_own(&mut array[..own]).map(|()| array)
        });
        drop(span);
        self.control.confirm()?;
        match &mut array {
            Some(array) => {
                self.run(transfer, Some(Bind::output::<u8>("wanted", bytemuck::cast_slice_mut(&mut array[own..]))))
            }
            None => self.transfer(transfer, None),
        }?;
        Ok(array)
    }

    fn run(&mut self, transfer: &Transfer, more: Option<Bind>) -> Result<()> {
        let mut outbox = std::mem::take(&mut self.outbox);
        // A rank that has failed sends zeros.
        self.resize(&mut outbox, transfer.held_bytes)?;
        let _span = self.start_running(transfer);
        if let Some(plan) = &transfer.plan {
            plan.run([Some(Bind::input("held", &outbox)), more].into_iter().flatten())?;
        }
        self.outbox = if self.transit.is_some() { Vec::new() } else { outbox };
        Ok(())
    }

    /// Counts a transfer's bytes and its simulated time.
    fn start_running(&mut self, transfer: &Transfer) -> Span {
        self.control.record.iter_mut().for_each(|record| record.spend(transfer.nanoseconds));
        self.control.note_transfer(transfer.sent_bytes);
        self.control.trace.span(transfer.flow.name())
    }

    /// A failure ends the job, because other ranks count on this one's part in a transfer.
    fn resize(&self, buffer: &mut Vec<u8>, len: usize) -> Result<()> {
        let full = |cause| Error::new(ErrorKind::OutOfMemory, format!("no memory for messages: {cause}"));
        self.all_or_abort(buffer.try_reserve_exact(len.saturating_sub(buffer.len())).map_err(full))?;
        buffer.resize(len, 0);
        Ok(())
    }
}

/// Those of some parcels, which are in the order of their stages, that belong to one.
fn of_stage(parcels: &[Parcel], stage: usize) -> &[Parcel] {
    let start = |stage: usize| parcels.partition_point(|parcel| parcel.stage < stage);
    &parcels[start(stage)..start(stage + 1)]
}

fn read_all(reader: &mut dyn Reader, parcels: &[Parcel], mut bytes: &[u8]) -> Result<()> {
    parcels
        .iter()
        .try_for_each(|parcel| reader.read(parcel, bytes.split_off(..parcel.bytes as usize).unwrap_or_default()))
}

fn encoded(parcels: &[Parcel]) -> Vec<u8> {
    postcard::to_stdvec(parcels).expect("parcels are plain data")
}

fn decoded(letter: &[u8]) -> Vec<Parcel> {
    postcard::from_bytes(letter).expect("ranks read what they write")
}

/// Does some work on a pool, if there is one, while this thread keeps messages moving.
fn attending(arguments: &mut Arguments, pool: Option<&ThreadPool>, work: impl FnOnce() + Send) -> Result<()> {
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
