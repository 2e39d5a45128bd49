//! Shared ownership of a scheduler, by a communicator and the plans and scopes made from it.
//!
//! Only a progress thread makes a lock necessary. A lock costs as much as a small message, so without one there is none.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::scheduler::Scheduler;

#[derive(Clone)]
pub enum Handle {
    Local(Rc<RefCell<Scheduler>>),
    Shared(Arc<Mutex<Scheduler>>),
}

pub enum Guard<'a> {
    Local(RefMut<'a, Scheduler>),
    Shared(MutexGuard<'a, Scheduler>),
}

/// The scheduler catches every panic that could leave it half changed, so poisoning says nothing.
pub fn lock(scheduler: &Mutex<Scheduler>) -> MutexGuard<'_, Scheduler> {
    scheduler.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    /// Panics or blocks if a kernel calls it for the scheduler that is running that kernel.
    #[inline]
    pub fn get(&self) -> Guard<'_> {
        match self {
            Self::Local(scheduler) => Guard::Local(scheduler.borrow_mut()),
            Self::Shared(scheduler) => Guard::Shared(lock(scheduler)),
        }
    }

    /// The scheduler, unless it is in use.
    pub fn try_get(&self) -> Option<Guard<'_>> {
        match self {
            Self::Local(scheduler) => scheduler.try_borrow_mut().ok().map(Guard::Local),
            Self::Shared(scheduler) => scheduler.try_lock().ok().map(Guard::Shared),
        }
    }

    /// Whether both are of the same scheduler.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(a), Self::Local(b)) => Rc::ptr_eq(a, b),
            (Self::Shared(a), Self::Shared(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Scheduler;

    #[inline]
    fn deref(&self) -> &Scheduler {
        match self {
            Self::Local(scheduler) => scheduler,
            Self::Shared(scheduler) => scheduler,
        }
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Scheduler {
        match self {
            Self::Local(scheduler) => scheduler,
            Self::Shared(scheduler) => scheduler,
        }
    }
}
