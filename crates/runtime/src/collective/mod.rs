//! MPI's collectives, and sparse ones: picks a library schedule for each call, and keeps its plan.
//!
//! ```
//! use goalc::collective::{Call, Collectives};
//! use goalc::runtime::{Communicator, Options};
//! use goalc::schedule::{Collective, ReduceOp};
//!
//! let largest = Communicator::threads(4, &Options::default(), |world| {
//!     let mut data = [world.rank() as i32, 1];
//!     Collectives::new(world).run(Call::in_place(Collective::Allreduce, &mut data).op(ReduceOp::Max))?;
//!     Ok(data)
//! })?;
//! assert_eq!(largest, [[3, 1]; 4]);
//! # Ok::<(), goalc::Error>(())
//! ```

// A call goes from `call` to its `key`, which finds a plan in the `cache`. For a new key, `select` picks an algorithm by
// its `cost` or a `tuning`, or on a topology one is `synthesized`;
// `compose` expands it and `embed`s it on the caller's buffers, which may be `strided`. `exchange` and `sparse_sum`
// are built on those calls.
mod cache;
mod call;
mod choice;
mod compose;
mod cost;
mod embed;
mod exchange;
mod graph;
mod key;
mod select;
mod sparse_sum;
mod strided;
mod synthesized;
mod tuning;
mod user_schedule;

use std::cell::RefCell;
use std::collections::BTreeMap;

use goalc_base::{Error, Result, digest};
use goalc_schedule::ir::{Collective, Schedule};
use goalc_schedule::lang::Template;

pub use call::Call;
pub use choice::Choice;
pub use graph::Edges;
pub use sparse_sum::Sums;
pub use tuning::Tuning;

use crate::communicator::Communicator;
use crate::plan::Plan;
use crate::plan::detached::Detached;
use crate::plan::scope::{Request, Scope};
use cache::Cache;
use compose::Composer;

/// Collectives on one communicator. All its ranks must make the same calls in the same order.
///
/// Every rank picks the same algorithm without asking the others. A call that is wrong on any rank ends the job.
pub struct Collectives {
    composer: Composer,
    cache: RefCell<Cache>,
}

impl Collectives {
    /// Chooses by the costs of the communicator's machine. If that has a topology, schedules are synthesised for it.
    pub fn new(communicator: &Communicator) -> Self {
        let composer = Composer {
            communicator: communicator.clone(),
            tuning: Tuning::default(),
            user_schedules: BTreeMap::new(),
            designs: Default::default(),
        };
        Self { composer, cache: RefCell::default() }
    }

    /// The communicator that it works on.
    pub fn communicator(&self) -> &Communicator {
        &self.composer.communicator
    }

    /// Chooses by measurements, where they were taken on as many ranks and hosts. All ranks must call this alike.
    pub fn set_tuning(&mut self, tuning: Tuning) -> Result<()> {
        self.ensure_same(
            "tuning or machine files",
            digest(&format!("{tuning:?} {:?}", self.communicator().machine())),
        )?;
        self.composer.tuning = tuning;
        self.forget_plans();
        Ok(())
    }

    /// Uses a template for a collective with equal counts, after proving it for each call. All ranks must call this alike.
    ///
    /// It is offered the parameters `n`, `T`, `op` and `root`.
    pub fn set_schedule(&mut self, collective: Collective, template: Template) -> Result<()> {
        self.ensure_same("schedules", digest(&(collective, template.text().lines().collect::<Vec<_>>())))?;
        self.composer.user_schedules.insert(collective, template);
        self.forget_plans();
        Ok(())
    }

    fn ensure_same(&self, what: &str, digest: u64) -> Result<()> {
        self.communicator().decide_on_root(Ok(digest), |digests| {
            match digests.iter().position(|&other| other != digest) {
                Some(rank) => Err(Error::usage(format!("ranks 0 and {rank} were given different {what}"))),
                None => Ok(vec![(); digests.len()]),
            }
        })
    }

    /// Runs a collective to its end.
    #[inline]
    pub fn run(&self, call: Call<'_>) -> Result<()> {
        match self.run_if_planned(&call) {
            Some(outcome) => outcome,
            None => self.plan(std::slice::from_ref(&call))?.run(call.into_binds()),
        }
    }

    /// The same for a call whose plan is at hand, and which has no reduction of the host's. That needs little stack.
    #[doc(hidden)]
    pub fn run_if_planned(&self, call: &Call<'_>) -> Option<Result<()>> {
        let mut cache = self.cache.borrow_mut();
        let plan = cache.get(std::slice::from_ref(call)).filter(|plan| plan.needs_only_buffers())?;
        Some(plan.bind_source_and_target(call.spans()).and_then(
            #[inline(always)]
            |run| plan.run_bound(run),
        ))
    }

    /// [`Collectives::start_detached`] for such a call.
    #[doc(hidden)]
    pub fn start_if_planned(&self, call: &Call<'static>) -> Option<Result<Option<Detached>>> {
        let mut cache = self.cache.borrow_mut();
        let plan = cache.get(std::slice::from_ref(call)).filter(|plan| plan.needs_only_buffers())?;
        Some(plan.bind_source_and_target(call.spans()).and_then(|run| plan.start_bound(run)))
    }

    /// Starts a collective.
    pub fn start<'scope, 'env>(&self, scope: &'scope Scope<'env>, call: Call<'env>) -> Result<Request<'scope, 'env>> {
        scope.start(&self.plan(std::slice::from_ref(&call))?, call.into_binds())
    }

    /// Starts a collective outside any scope, and returns its run unless that has finished at once.
    #[doc(hidden)]
    #[inline]
    pub fn start_detached(&self, call: Call<'static>) -> Result<Option<Detached>> {
        self.plan(std::slice::from_ref(&call))?.start_detached(call.into_binds())
    }

    /// Runs several collectives as one schedule, in which their messages are merged.
    pub fn run_group(&self, calls: &mut [Call<'_>]) -> Result<()> {
        self.plan(calls)?.run(calls.iter_mut().flat_map(Call::binds))
    }

    /// Starts several collectives as one schedule.
    pub fn start_group<'scope, 'env>(
        &self,
        scope: &'scope Scope<'env>,
        calls: Vec<Call<'env>>,
    ) -> Result<Request<'scope, 'env>> {
        scope.start(&self.plan(&calls)?, calls.into_iter().flat_map(Call::into_binds))
    }

    /// How this call would be run.
    #[doc(hidden)]
    pub fn choice(&self, call: &Call<'_>) -> Result<Choice> {
        self.composer.choose(&call.key())
    }

    /// The bytes that this rank sends in a call.
    #[doc(hidden)]
    pub fn bytes_sent(&self, call: &Call<'_>) -> Result<u64> {
        Ok(self.plan(std::slice::from_ref(call))?.executable().part.totals().bytes)
    }

    /// Every rank's part of the schedule that a call runs.
    #[doc(hidden)]
    pub fn whole_schedule(&self, call: &Call<'_>) -> Result<Schedule> {
        self.composer.whole(&call.key())
    }

    /// Whether the plan of this call is at hand, so that running it needs little stack.
    #[doc(hidden)]
    #[inline]
    pub fn is_planned(&self, call: &Call<'_>) -> bool {
        self.cache.borrow_mut().get(std::slice::from_ref(call)).is_some()
    }

    /// Roughly the bytes that the kept plans take.
    #[doc(hidden)]
    pub fn footprint(&self) -> u64 {
        self.cache.borrow().footprint()
    }

    /// Frees the kept plans. They are made again when they are needed, so other ranks need not do the same.
    #[doc(hidden)]
    pub fn forget_plans(&self) {
        self.cache.take();
    }

    /// Every way in which this call could be run, the one predicted to be fastest first.
    #[doc(hidden)]
    pub fn candidates(&self, call: &Call<'_>) -> Result<Vec<Choice>> {
        select::candidates(self.communicator(), &call.key())
    }

    /// Finds or makes the plan. A failure ends the job, because other ranks may already be waiting for this one.
    #[inline]
    fn plan(&self, calls: &[Call<'_>]) -> Result<Plan> {
        let mut cache = self.cache.borrow_mut();
        if let Some(plan) = cache.get(calls) {
            return Ok(plan.clone());
        }
        let keys: Box<[_]> = calls.iter().map(Call::key).collect();
        let plan = self
            .composer
            .compose(&keys)
            .and_then(|part| self.communicator().trust(part))
            .map_err(|error| self.communicator().abort(error))?;
        cache.insert(calls, keys, plan.clone());
        Ok(plan)
    }
}
