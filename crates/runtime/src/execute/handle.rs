//! Access to an engine. Only a progress thread makes a lock necessary, and a lock costs as much as a small message.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::scheduler::Engine;

#[derive(Clone)]
pub enum Handle {
    Alone(Rc<RefCell<Engine>>),
    Shared(Arc<Mutex<Engine>>),
}

pub enum Guard<'a> {
    Alone(RefMut<'a, Engine>),
    Shared(MutexGuard<'a, Engine>),
}

/// The host's panics are caught before they reach the lock.
pub fn lock(engine: &Mutex<Engine>) -> MutexGuard<'_, Engine> {
    engine.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    #[inline]
    pub fn get(&self) -> Guard<'_> {
        match self {
            Self::Alone(engine) => Guard::Alone(engine.borrow_mut()),
            Self::Shared(engine) => Guard::Shared(lock(engine)),
        }
    }

    /// The engine, unless it is in use.
    pub fn try_get(&self) -> Option<Guard<'_>> {
        match self {
            Self::Alone(engine) => engine.try_borrow_mut().ok().map(Guard::Alone),
            Self::Shared(engine) => engine.try_lock().ok().map(Guard::Shared),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Alone(a), Self::Alone(b)) => Rc::ptr_eq(a, b),
            (Self::Shared(a), Self::Shared(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        match self {
            Self::Alone(engine) => engine,
            Self::Shared(engine) => engine,
        }
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        match self {
            Self::Alone(engine) => engine,
            Self::Shared(engine) => engine,
        }
    }
}
