//! Keeps the arrays of dense tensors that are done with, so that a loop's next pieces need no fresh pages.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::storage::element::{Scalar, Values};
use crate::storage::tensor::{Storage, Tensor};

/// The allocator reuses smaller arrays well enough by itself.
const SMALLEST_KEPT: usize = 128 << 10;

/// Spare arrays, the oldest first.
#[derive(Default)]
struct Spares {
    arrays: VecDeque<Values>,
    most_bytes: usize,
}

impl Spares {
    fn trim(&mut self) {
        let mut bytes: usize = self.arrays.iter().map(|array| array.as_bytes().len()).sum();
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
    /// Keeps the tensor's array, if it is dense and nothing else shares it.
    pub fn take_back(&self, tensor: Tensor) {
        let Some(Storage::Dense(dense)) = Arc::into_inner(tensor.0).map(|inner| inner.storage) else { return };
        let own = Arc::into_inner(dense.values).filter(|array| !matches!(array, Values::Lent(_)));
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
