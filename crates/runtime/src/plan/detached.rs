//! Nonblocking runs that belong to no scope and no thread, for a host that keeps their buffers alive by its own rules.
//!
//! The preload drives them from inside MPI's progress engine, on whichever thread is there.

use goalc_base::Result;

use super::Plan;
use crate::communicator::Communicator;
use crate::execute::bind::Bind;
use crate::execute::run::Run;

/// A started run, which only [`Communicator::advance_detached`] moves on. It must be kept until it has ended.
#[doc(hidden)]
#[must_use]
pub struct Detached {
    plan: Plan,
    id: u32,
}

impl Plan {
    /// Starts a run, and returns it unless it has finished at once. What is bound must stay valid until [`Detached::end`].
    #[doc(hidden)]
    #[inline]
    pub fn start_detached(&self, binds: impl IntoIterator<Item = Bind<'static>>) -> Result<Option<Detached>> {
        self.start_bound(self.bind(binds)?)
    }

    pub(crate) fn start_bound(&self, run: Box<Run>) -> Result<Option<Detached>> {
        let started = self.communicator().scheduler().start_or_finish(run)?;
        Ok(started.map_break(|run| self.recycle(run)).continue_value().map(|id| Detached { id, plan: self.clone() }))
    }
}

impl Detached {
    #[inline]
    pub fn has_finished(&self) -> bool {
        self.plan.communicator().scheduler().has_finished(self.id)
    }

    /// Gives the memory of a run that has finished back to its plan.
    #[inline]
    pub fn end(self) {
        let run = self.plan.communicator().scheduler().remove_finished(self.id);
        self.plan.recycle(run);
    }
}

impl Communicator {
    /// Does all that its runs can do without waiting, and says whether that was anything.
    #[doc(hidden)]
    #[inline]
    pub fn advance_detached(&self) -> Result<bool> {
        self.scheduler().advance_within_host()
    }
}
