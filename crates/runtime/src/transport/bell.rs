//! Wakes a rank that is a thread. Where ranks outnumber processors, those that wait then need not poll.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

/// Clones wake the same thread.
#[derive(Clone, Default)]
pub struct Bell(Arc<OnceLock<Thread>>);

impl Bell {
    /// Makes it wake this thread.
    pub fn take_up(&self) {
        self.0.get_or_init(thread::current);
    }

    /// Ends the thread's current or next `park`. One that has not started will poll before it parks.
    #[cold]
    pub fn ring(&self) {
        self.0.get().into_iter().for_each(Thread::unpark);
    }
}
