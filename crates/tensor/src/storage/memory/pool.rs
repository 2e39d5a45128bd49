//! A pool of the arrays of dense tensors that are no longer needed. The next iteration of a loop over slices reuses
//! them, and so avoids the page faults of fresh memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::storage::element::{Scalar, Values};

/// In bytes. The allocator reuses smaller arrays well enough by itself.
const SMALLEST_KEPT: usize = 128 << 10;

/// Spare arrays, the oldest first.
#[derive(Default)]
struct Spares {
    arrays: VecDeque<Values>,
    most_bytes: usize,
}

impl Spares {
    fn bytes(&self) -> usize {
        self.arrays.iter().map(|array| array.as_bytes().len()).sum()
    }

    fn trim(&mut self) {
        let mut bytes = self.bytes();
        while bytes > self.most_bytes {
            bytes -= self.arrays.pop_front().map_or(bytes, |array| array.as_bytes().len());
        }
    }
}

thread_local! {
    /// Kernels allocate their results on the thread that calls them.
    static LENT: RefCell<Spares> = RefCell::default();
}

/// Spare arrays between one run and the next.
#[derive(Default)]
pub struct Pool(Mutex<VecDeque<Values>>);

/// While this lives, dense arrays made on this thread come from the pool where they can.
pub struct Loan {
    pool: Arc<Pool>,
    displaced: Spares,
}

impl Pool {
    /// The pool keeps at most `most_bytes` from now on.
    pub fn lend(self: &Arc<Self>, most_bytes: usize) -> Loan {
        let arrays = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let mut spares = Spares { arrays, most_bytes };
        spares.trim();
        Loan { pool: self.clone(), displaced: LENT.replace(spares) }
    }
}

impl Loan {
    /// Keeps an array, if nothing else shares it.
    pub fn take_back(&self, array: Arc<Values>) {
        let own = Arc::into_inner(array).filter(|array| !matches!(array, Values::External(_)));
        if let Some(array) = own.filter(|array| array.as_bytes().len() >= SMALLEST_KEPT) {
            LENT.with_borrow_mut(|spares| {
                if array.as_bytes().len() <= spares.most_bytes {
                    spares.arrays.push_back(array);
                    spares.trim();
                }
            });
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let spares = LENT.replace(std::mem::take(&mut self.displaced));
        *self.pool.0.lock().unwrap_or_else(PoisonError::into_inner) = spares.arrays;
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

/// A spare array of exactly this length, holding whatever it last held.
pub fn spare<T: Scalar>(len: usize) -> Option<Vec<T>> {
    LENT.with_borrow_mut(|Spares { arrays, .. }| {
        let place = arrays.iter().rposition(|array| array.dtype() == T::DTYPE && array.len() == len)?;
        Some(std::mem::take(T::view_mut(&mut arrays.remove(place)?)))
    })
}

/// The bytes of this thread's spare arrays.
pub(super) fn spare_bytes() -> u64 {
    LENT.with_borrow(Spares::bytes) as u64
}

/// Frees this thread's spare arrays.
pub(super) fn drop_spares() {
    LENT.with_borrow_mut(|spares| spares.arrays.clear());
}
