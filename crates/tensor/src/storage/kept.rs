//! Small caches for what is derived from an immutable tensor, and is kept only to make later calls faster.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use goalc_base::Result;

use super::memory::budget;

/// Under a memory limit nothing larger is kept, since plans do not count it.
const MOST_KEPT_UNDER_LIMIT: usize = 1 << 20;

/// Whether something of so many bytes may be kept.
pub(crate) fn may_keep(bytes: usize) -> bool {
    let wanted = bytes as u64 * budget::WORKSPACE_DIVISOR;
    budget::room_for(wanted).is_none_or(|room| bytes <= MOST_KEPT_UNDER_LIMIT && room >= wanted)
}

/// Values that are made when they are first asked for. The few most recent are kept.
pub(crate) struct Kept<K, V>(Mutex<Vec<(K, V)>>);

impl<K, V> Default for Kept<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Clone> Kept<K, V> {
    /// A matrix is grouped in two ways, and few programs use a tensor in more than this many.
    const MOST: usize = 4;

    fn entries(&self) -> MutexGuard<'_, Vec<(K, V)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries().iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }

    pub fn set(&self, key: K, value: V) {
        let mut kept = self.entries();
        kept.retain(|(known, _)| *known != key);
        let excess = (kept.len() + 1).saturating_sub(Self::MOST);
        kept.drain(..excess);
        kept.push((key, value));
    }

    /// `make` returns the value and its bytes. No lock is held while it runs, since it may use the thread pool.
    pub fn get_or(&self, key: K, make: impl FnOnce() -> Result<(V, usize)>) -> Result<V> {
        if let Some(known) = self.get(&key) {
            return Ok(known);
        }
        let (value, bytes) = make()?;
        if may_keep(bytes) {
            self.set(key, value.clone());
        }
        Ok(value)
    }
}

/// Another object, by its identity, and some of its modes.
pub(crate) struct Partner<T>(Weak<T>, Vec<usize>);

impl<T> Partner<T> {
    pub fn new(other: &Arc<T>, modes: Vec<usize>) -> Self {
        Self(Arc::downgrade(other), modes)
    }
}

impl<T> PartialEq for Partner<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) && self.1 == other.1
    }
}

impl<T, V: Clone> Kept<Partner<T>, Option<V>> {
    fn known(&self, key: &Partner<T>) -> Option<Option<V>> {
        self.entries().retain(|(known, _)| known.0.strong_count() > 0);
        self.get(key)
    }

    /// A value that is worth making only for a partner that has been met before.
    pub fn make_if_met_again(&self, key: Partner<T>, make: impl FnOnce() -> Result<V>) -> Result<Option<V>> {
        let value = match self.known(&key) {
            Some(Some(known)) => return Ok(Some(known)),
            met => met.map(|_| make()).transpose()?,
        };
        self.set(key, value.clone());
        Ok(value)
    }

    /// As [`Kept::get_or`], but a value is kept only once its partner has been met twice. Otherwise, in a loop such as
    /// `sum = sum + term`, each sum would keep the next one alive.
    pub fn get_if_met_again(&self, key: Partner<T>, make: impl FnOnce() -> Result<(V, usize)>) -> Result<V> {
        let was_met = match self.known(&key) {
            Some(Some(known)) => return Ok(known),
            met => met.is_some(),
        };
        let (value, bytes) = make()?;
        self.set(key, (was_met && may_keep(bytes)).then(|| value.clone()));
        Ok(value)
    }
}
