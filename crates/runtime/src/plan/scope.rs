//! Nonblocking runs: start, test and wait.
//!
//! A started run borrows its buffers, and a handle to it could be leaked, so safety cannot rest on the handle's destructor.
//! As with `std::thread::scope`, runs belong to a scope instead, which ends them all before it returns or unwinds.

use std::cell::RefCell;
use std::marker::PhantomData;

use goalc_base::{Error, Result};
use smallvec::SmallVec;

use super::Plan;
use crate::execute::bind::Bind;
use crate::execute::wait::{advance_others, forget_started, remember_started};

/// A scope allocates nothing for up to this many runs.
const INLINE_RUNS: usize = 8;

/// Lends buffers to runs that proceed while `body` does. It returns only when they have all finished.
///
/// ```compile_fail,E0506
/// # use goalc::runtime::{Bind, Plan, scope};
/// # fn misuse(plan: &Plan) -> goalc::Result<()> {
/// let mut data = [0.0; 4];
/// scope(|scope| {
///     let request = scope.start(plan, [Bind::output("data", &mut data)])?;
///     data[0] = 1.0; // The run has it.
///     request.wait()
/// })
/// # }
/// ```
pub fn scope<'env, T>(body: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
    let scope = Scope { started: RefCell::default(), borrows: PhantomData };
    let result = body(&scope).inspect_err(|error| scope.abandon(error))?;
    for position in 0..scope.len() {
        scope.wait(position).inspect_err(|error| scope.abandon(error))?;
    }
    Ok(result)
}

/// The runs started in one call of [`scope`].
pub struct Scope<'env> {
    /// Each is replaced by `None` when it has been waited for.
    started: RefCell<SmallVec<[Option<StartedRun>; INLINE_RUNS]>>,
    /// Invariant, so that a borrow cannot be shortened to end inside the scope.
    borrows: PhantomData<&'env mut &'env ()>,
}

#[derive(Clone)]
struct StartedRun {
    plan: Plan,
    /// Its id in the plan's scheduler.
    id: u32,
}

/// A started run. Dropping this does not stop it.
pub struct Request<'scope, 'env> {
    scope: &'scope Scope<'env>,
    position: usize,
}

impl Scope<'static> {
    /// A scope for borrows that never end. Dropping it before each of its runs has been waited for ends the job.
    #[doc(hidden)]
    pub fn unbounded() -> Self {
        Self { started: RefCell::default(), borrows: PhantomData }
    }
}

impl<'env> Scope<'env> {
    /// Starts a run, and returns once its first messages are on their way.
    pub fn start(&self, plan: &Plan, binds: impl IntoIterator<Item = Bind<'env>>) -> Result<Request<'_, 'env>> {
        let run = plan.bind(binds)?;
        let communicator = plan.communicator();
        let id = communicator.scheduler().start(run)?;
        // This comes first, so that nothing can unwind while the run is live and the scope does not know of it.
        self.started.borrow_mut().push(Some(StartedRun { plan: plan.clone(), id }));
        remember_started(communicator.scheduler_handle());
        communicator.wake_progress_thread();
        Ok(Request { scope: self, position: self.len() - 1 })
    }

    fn len(&self) -> usize {
        self.started.borrow().len()
    }

    /// Takes a run out of the scope, and so makes the caller responsible for ending it.
    fn take(&self, position: usize) -> Option<StartedRun> {
        let run = self.started.borrow_mut()[position].take()?;
        forget_started(run.plan.communicator().scheduler_handle());
        Some(run)
    }

    fn wait(&self, position: usize) -> Result<()> {
        let Some(StartedRun { plan, id }) = self.take(position) else { return Ok(()) };
        let run = plan.communicator().scheduler().finish(id)?;
        plan.recycle(run);
        Ok(())
    }

    /// The borrows are about to end, and a run that other ranks count on cannot be cancelled, so its job must end.
    #[cold]
    fn abandon(&self, error: &Error) {
        for position in 0..self.len() {
            if let Some(run) = self.take(position) {
                run.plan.communicator().abort(error.clone());
            }
        }
    }
}

/// A scope whose borrows can end is a local of [`scope`], so this is certain to run before they do.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if self.started.get_mut().iter().any(Option::is_some) {
            let cause = if std::thread::panicking() { "the host panicked" } else { "a scope was dropped" };
            self.abandon(&Error::failed(format!("{cause} while a schedule was running")));
        }
    }
}

impl Request<'_, '_> {
    /// Advances every started run as far as it goes without waiting, and says whether this one has finished.
    pub fn test(&self) -> Result<bool> {
        let Some(StartedRun { plan, id }) = self.scope.started.borrow()[self.position].clone() else { return Ok(true) };
        let mut scheduler = plan.communicator().scheduler();
        scheduler.advance()?;
        advance_others();
        Ok(scheduler.has_finished(id))
    }

    /// Advances every started run until this one has finished.
    pub fn wait(self) -> Result<()> {
        self.scope.wait(self.position)
    }
}
