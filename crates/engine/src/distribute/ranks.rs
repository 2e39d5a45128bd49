//! One rank's handle on the group that holds distributed tensors.

use std::any::Any;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use goalc_base::costs::DeviceCosts;
use goalc_base::{Error, Result, digest, files};
use goalc_runtime::Communicator;
use goalc_runtime::collective::Tuning;
use goalc_schedule::lang::Template;
use goalc_schedule::model::Machine;
use goalc_tensor::storage::element::Values;
use goalc_tensor::storage::memory::pool::{Loan, Pool};
use goalc_tensor::{Context, Tensor};
use rayon::ThreadPool;

use super::block::Block;
use super::blocks::cost::Site;
use super::blocks::division::Wishes;
use super::blocks::grid::Strategy;
use super::canvas::Canvas;
use super::control::ledger::Account;
use super::control::trace::{self, Span, Trace};
use super::control::{Control, Traffic};
use super::kept::{self, Digest, Kept};
use super::transfer::schedules::Schedules;
use super::value::Distributed;

/// The most that a rank holds on to of arrays that may serve again.
const POOL_BYTES: usize = 256 << 20;
const MOST_FORECAST_RANKS: usize = 1 << 16;

/// Works on tensors that are spread over the ranks of a communicator, and moves them only by running schedules.
///
/// All ranks must make the same calls in the same order. If a call fails on one, it returns that error on all.
///
/// ```
/// use goalc::runtime::{Communicator, Options};
/// use goalc::tensor::{Entries, Ranks};
///
/// let squares = Communicator::threads(3, &Options::default(), |world| {
///     let (mut ranks, own) = (Ranks::new(world), world.rank() as u32);
///     let shift = ranks.assemble(Entries::new(&[3, 3], &[&[own], &[(own + 1) % 3]], vec![2.0])?)?;
///     let square = ranks.contract((&shift, &[0, 1]), (&shift, &[1, 2]), &[0, 2])?;
///     ranks.gather(&square)?.to_dense::<f64>()
/// })?;
/// assert_eq!(squares[0], [0.0, 0.0, 4.0, 4.0, 0.0, 0.0, 0.0, 4.0, 0.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
pub struct Ranks {
    pub(super) control: Control,
    pub(super) schedules: Schedules,
    pub(super) context: Context,
    /// This rank's, once all ranks have opened theirs. The context has it only during a run there.
    #[cfg(feature = "cuda")]
    pub(super) gpu: Option<goalc_device::Gpu>,
    pub(super) wishes: Wishes,
    /// The bytes that one operation may take on a rank.
    limit: Option<u64>,
    /// The bytes that messages and copies of operands may take on a rank.
    pub(crate) transit: Option<u64>,
    /// Whether results are tiled where they have a symmetry, as plans with tiles expect.
    pub(crate) seeks_symmetry: bool,
    kept: Option<Kept>,
    /// This rank's parcels, end to end, and those of a redistribution that have come. They keep their pages.
    pub(super) outbox: Vec<u8>,
    pub(super) inbox: Vec<u8>,
    /// Runs kernels while the calling thread attends to the network.
    pub(super) workers: Option<ThreadPool>,
    pool: Arc<Pool>,
    /// Present during a call.
    loan: Option<Loan>,
}

impl Ranks {
    /// Kernels run on the rayon pool that is current when they are called.
    pub fn new(communicator: &Communicator) -> Self {
        Self::with_control(Control::new(communicator))
    }

    /// So many ranks of a machine, none of which is this process. Operations on them only add up their predicted times.
    #[doc(hidden)]
    pub fn for_forecast(ranks: usize, machine: &Machine) -> Result<Self> {
        if !(1..=MOST_FORECAST_RANKS).contains(&ranks) {
            return Err(Error::usage(format!("a forecast is for 1 to {MOST_FORECAST_RANKS} ranks, not {ranks}")));
        }
        machine.ensure_ranks(ranks)?;
        Ok(Self::with_control(Control::for_forecast(machine.placement(ranks), machine)).reuse(false))
    }

    fn with_control(control: Control) -> Self {
        Self {
            context: Context::new().costs(control.machine.device_costs()),
            #[cfg(feature = "cuda")]
            gpu: None,
            control,
            schedules: Schedules::default(),
            wishes: Wishes::default(),
            limit: None,
            transit: None,
            seeks_symmetry: false,
            kept: Some(Kept::default()),
            outbox: Vec::new(),
            inbox: Vec::new(),
            workers: None,
            pool: Arc::default(),
            loan: None,
        }
    }

    /// Whether schedules go through the optimiser, as they do by default.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.schedules.optimizes = optimize;
        self.forget();
        self
    }

    /// Has rank 0 write each schedule that is compiled from now on into a folder, as GOAL.
    pub fn emit_goal(mut self, folder: impl Into<PathBuf>) -> Self {
        self.control.record_mut().folder = Some(folder.into());
        self
    }

    /// Whether to keep schedules and patterns, as is the default. An operation on unchanged patterns then sends only values.
    pub fn reuse(mut self, reuse: bool) -> Self {
        self.kept = reuse.then(Kept::default);
        self
    }

    /// Puts a schedule in the place of `tensor/redistribute`, `tensor/multiply` or `tensor/sum`.
    ///
    /// It is proved to deliver what the library's does: now on made-up parcels, and again before each transfer.
    pub fn set_schedule(&mut self, name: &str, template: Template) -> Result<()> {
        self.control.ensure_same(&[("schedules", digest(&(name, Vec::from_iter(template.text().lines()))))])?;
        self.forget();
        self.schedules.replace(name, template, &self.control.hosts)
    }

    /// Chooses the collectives of control traffic by measurements, as [`Collectives::set_tuning`] does.
    ///
    /// [`Collectives::set_tuning`]: goalc_runtime::collective::Collectives::set_tuning
    pub fn set_tuning(&mut self, tuning: Tuning) -> Result<()> {
        self.control.collectives_mut().map_or(Ok(()), |collectives| collectives.set_tuning(tuning))
    }

    /// Divides products in one way only, where their indices allow it. This is for tests and measurements.
    #[doc(hidden)]
    pub fn strategy(mut self, strategy: impl Into<Option<Strategy>>) -> Self {
        self.wishes.strategy = strategy.into();
        self
    }

    /// Sends an operand in so many pieces, where its indices allow it. This too is for tests and measurements.
    #[doc(hidden)]
    pub fn stages(mut self, stages: impl Into<Option<usize>>) -> Self {
        self.wishes.stages = stages.into();
        self
    }

    /// The bytes that all ranks have sent up to the last call, statistics included.
    pub fn bytes_sent(&self) -> u64 {
        self.control.all.bytes
    }

    /// The same, and how much of it was not tensor entries.
    pub fn traffic(&self) -> Traffic {
        self.control.all
    }

    /// The multiply-adds that each rank has executed.
    pub fn multiply_adds(&self) -> Vec<u64> {
        self.control.multiply_adds.clone()
    }

    /// A line on each kind of step since the last call: its strategy, bytes and balance.
    pub fn explain(&mut self) -> Vec<String> {
        self.accounts().into_iter().flat_map(|account| account.lines).collect()
    }

    /// From now on, notes when each rank packs, transfers, computes and waits.
    pub fn start_trace(&mut self) -> Result<()> {
        self.control.round(&[])?;
        self.control.trace = Trace::started();
        Ok(())
    }

    /// Ends that, and has rank 0 write a trace for ui.perfetto.dev.
    pub fn save_trace(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let events = std::mem::take(&mut self.control.trace).into_events();
        let letter = postcard::to_stdvec(&events).expect("events are plain data");
        let letters = self.control.exchange("trace", &[(0, letter)])?;
        let all = Vec::from_iter(letters.iter().filter_map(|(_, letter)| postcard::from_bytes(letter).ok()));
        let save = || files::write_atomically(path.as_ref(), |out| trace::write(out, &all));
        self.agree(if self.rank() == 0 { save() } else { Ok(()) })
    }

    /// From now on, rank 0 adds up the simulated times of all schedules, and the predicted times between them.
    #[doc(hidden)]
    pub fn start_forecast(&mut self) {
        self.control.record_mut().nanoseconds = Some(0.0);
    }

    /// That sum, in seconds.
    #[doc(hidden)]
    pub fn forecast(&self) -> Option<f64> {
        Some(self.control.record.as_ref()?.nanoseconds? / 1e9)
    }

    /// Passes an outcome on if all ranks have succeeded.
    #[doc(hidden)]
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.call(|ranks| ranks.control.agree(outcome))
    }

    pub(crate) fn size(&self) -> usize {
        self.control.size()
    }

    pub(crate) fn rank(&self) -> usize {
        self.control.rank()
    }

    pub(crate) fn is_forecast(&self) -> bool {
        self.control.is_forecast()
    }

    pub(crate) fn ensure_same(&mut self, given: &[(&str, u64)]) -> Result<()> {
        self.control.ensure_same(given)
    }

    /// Until further notice, one operation may take so many bytes on a rank.
    pub(crate) fn limit(&mut self, bytes: Option<u64>) {
        (self.limit, self.context) = (bytes, self.context.clone().memory_limit(bytes.unwrap_or(u64::MAX)));
        self.control.is_careful = self.limit.or(self.transit).is_some() || self.size() == 1;
    }

    /// Until further notice, messages and copies of operands may take so many bytes on a rank.
    pub(crate) fn limit_transit(&mut self, bytes: Option<u64>) {
        self.transit = bytes;
        self.limit(self.limit);
    }

    /// Why operations on GPUs have run on this rank's CPU since the last call.
    pub(crate) fn take_obstacles(&self) -> Vec<&'static str> {
        self.context.take_obstacles()
    }

    /// The costs of the kernels, which are the same on all ranks.
    pub(crate) fn costs(&self) -> DeviceCosts {
        self.control.machine.device_costs()
    }

    pub(crate) fn site(&self) -> Site {
        let (spans_hosts, costs) = (self.control.spans_hosts(), &self.control.uniform_machine);
        Site {
            ranks: self.size(),
            spans_hosts,
            link: if spans_hosts { costs.network } else { costs.local },
            costs: costs.cpu,
            limit: self.limit.map(rounded_down),
            transit: self.transit,
        }
    }

    pub(crate) fn span(&self, name: impl FnOnce() -> String) -> Option<Span> {
        self.control.trace.is_on().then(|| self.control.trace.span(&name()))
    }

    /// Ends a stage of a plan, in the account that `--explain` shows.
    pub(crate) fn end_stage(&mut self) {
        self.control.ledger.end_stage();
    }

    pub(crate) fn accounts(&mut self) -> Vec<Account> {
        self.control.ledger.take(self.size(), !self.is_forecast())
    }

    /// Runs a call of the user's, or a part of one. The outermost ends with all ranks agreed on its outcome.
    pub(crate) fn call<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let is_outermost = self.start_call();
        let outcome = work(self);
        self.end_call(is_outermost, outcome)
    }

    /// Says whether it is the outermost.
    pub(crate) fn start_call(&mut self) -> bool {
        if self.loan.is_some() {
            return false;
        }
        self.kept.iter_mut().for_each(Kept::start_call);
        self.loan = Some(self.pool.lend(if self.transit.is_some() { 0 } else { POOL_BYTES }));
        true
    }

    pub(crate) fn end_call<T>(&mut self, is_outermost: bool, outcome: Result<T>) -> Result<T> {
        if !is_outermost {
            return outcome;
        }
        self.loan = None;
        self.control.close(outcome)
    }

    /// Lets a tensor's array serve again, if nothing else shares it.
    pub(super) fn recycle(&self, tensor: Tensor) {
        tensor.into_dense_array().into_iter().for_each(|array| self.recycle_array(array));
    }

    pub(super) fn recycle_array(&self, array: Arc<Values>) {
        if let Some(loan) = &self.loan {
            loan.take_back(array);
        }
    }

    /// For what every rank works out alike, and none can take part without. A rank that cannot ends the job.
    pub(super) fn all_or_abort<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match self.control.communicator().filter(|_| self.size() > 1) {
            Some(world) => world.abort(error),
            None => error,
        })
    }

    pub(crate) fn release(&self, value: Distributed) {
        value.blocks.into_iter().for_each(|block| self.recycle(block.tensor));
    }

    /// Gives a tensor the blocks that this rank computes for it. `what` describes the step for `--explain`.
    pub(super) fn fill(
        &mut self,
        mut value: Distributed,
        what: Option<String>,
        blocks: impl FnOnce(&Context) -> Result<Vec<Block>>,
    ) -> Result<Distributed> {
        let window =
            value.layout.as_ref().filter(|_| value.is_dense()).map(|own| own.window(self.rank(), &value.shape));
        let (context, dtype) = (&self.context, value.dtype);
        let made = self.control.attempt(|| match (blocks(context)?, window) {
            (blocks, None) => Ok(blocks),
            (blocks, Some(window)) => {
                window.into_iter().map(|window| Canvas::of_blocks(blocks.clone(), window, dtype)).collect()
            }
        });
        value.blocks = made.unwrap_or_default();
        value.blocks.retain(|block| block.tensor.stored() > 0);
        self.control.note_step(what, self.context.multiply_adds());
        self.control.confirm().map(|()| value)
    }

    /// Adds work that no schedule has to a forecast: so many passes over the elements that the fullest rank has.
    pub(super) fn foresee_passes(&mut self, value: &Distributed, passes: usize) {
        let costs = &self.control.machine.cpu;
        let each = if value.is_list() { costs.sparse_entry } else { costs.dense_element };
        self.foresee(costs.call + (passes as u64 * value.size().most_bytes) as f64 / value.entry_bytes() * each);
    }

    pub(crate) fn foresee(&mut self, nanoseconds: f64) {
        self.control.record.iter_mut().for_each(|record| record.spend(nanoseconds));
    }

    pub(super) fn reuses(&self) -> bool {
        self.kept.is_some()
    }

    pub(crate) fn forget(&mut self) {
        self.kept = self.kept.take().map(|_| Kept::default());
    }

    /// The key of a request on some operands, unless nothing is kept or one of their patterns is not known.
    pub(super) fn key<'a>(
        &self,
        request: &impl Hash,
        operands: impl IntoIterator<Item = &'a Distributed>,
    ) -> Option<Digest> {
        self.kept.as_ref()?;
        let patterns = operands.into_iter().map(Distributed::pattern).collect::<Option<Vec<_>>>()?;
        Some(kept::digest(&(request, patterns, self.wishes, self.limit.map(rounded_down), self.transit)))
    }

    pub(super) fn find<T: Any>(&mut self, key: Option<Digest>) -> Option<Rc<T>> {
        self.kept.as_mut()?.find(key)
    }

    /// `bytes` is about what it takes on any rank, and must be the same on all.
    pub(super) fn keep<T: Any>(&mut self, key: Option<Digest>, value: T, bytes: u64) -> Rc<T> {
        let (value, room) = (Rc::new(value), self.transit.map_or(kept::MOST_BYTES, |transit| transit / 8));
        self.kept.iter_mut().for_each(|kept| kept.keep(key, &value, bytes, room, self.control.validity()));
        value
    }

    /// The one thing of its type that stays from call to call, until a rank fails or all that is kept is forgotten.
    pub(crate) fn lasting<T: Any + Default>(&mut self) -> Rc<T> {
        self.find(Some(0)).unwrap_or_else(|| self.keep(Some(0), T::default(), 0))
    }

    pub(super) fn drop_kept<T: Any>(&mut self, key: Option<Digest>) {
        self.kept.iter_mut().for_each(|kept| kept.forget::<T>(key));
    }
}

/// A limit to its five leading bits, so that what is kept for it still applies when free memory has moved a little.
fn rounded_down(bytes: u64) -> u64 {
    let dropped_bits = (u64::BITS - bytes.leading_zeros()).saturating_sub(5);
    bytes >> dropped_bits << dropped_bits
}
