//! Advances the queues of nonblocking collectives while the program is in some other call of MPI, or in none.
//!
//! MPI lets a program start a collective and then block in any call, which a peer may answer only once that collective
//! has finished. Wrapping all such calls is impossible. So goalc takes nonblocking collectives only where it is sure to
//! be called: from Open MPI's own progress engine, which takes callbacks, or from a thread of its own.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use goalc::{Error, ErrorKind};

use crate::operation::Operation;
use crate::queue::Queue;
use crate::{log, native, record};

/// The thread's sleep is halved when something has moved, down to about the cost of a context switch, and doubled when
/// nothing has, so that a long wait takes next to no processor time from the program.
const SLEEPS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(1));
/// Idle rounds of a blocking call between two that call MPI and yield the processor. They take a few microseconds.
const ROUNDS_PER_YIELD: u32 = 64;

/// A queue, which any thread may advance.
pub struct SharedQueue(Mutex<Listed>);

struct Listed {
    queue: Queue,
    /// Whether it is among the [`BUSY`] ones, or about to be.
    is_listed: bool,
}

// SAFETY: a queue shares nothing with others but the domain, and the lock lets one thread at a time use it.
unsafe impl Send for Listed {}

/// The queues with operations. MPI is called under this lock, but its callback only ever tries it.
static BUSY: Mutex<Vec<Arc<SharedQueue>>> = Mutex::new(Vec::new());
static IS_ANY_BUSY: AtomicBool = AtomicBool::new(false);
static IS_ASSURED: AtomicBool = AtomicBool::new(false);
static HAS_THREAD: AtomicBool = AtomicBool::new(false);
static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl SharedQueue {
    pub fn new(queue: Queue) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Listed { queue, is_listed: false })))
    }

    /// Roughly the bytes that its plans take. It is asked from MPI's callbacks, and so counts nothing rather than wait.
    pub fn footprint(&self) -> u64 {
        self.0.try_lock().map_or(0, |listed| listed.queue.footprint())
    }

    /// Adds the operation that `make` gives, unless that fails.
    #[inline]
    pub fn submit<E>(self: &Arc<Self>, make: impl FnOnce(&mut Queue) -> Result<Operation, E>) -> Result<(), E> {
        let mut listed = lock(&self.0);
        let operation = make(&mut listed.queue)?;
        listed.queue.push(operation);
        if listed.queue.is_idle() || std::mem::replace(&mut listed.is_listed, true) {
            return Ok(());
        }
        drop(listed);
        let mut busy = lock(&BUSY);
        busy.push(self.clone());
        IS_ANY_BUSY.store(true, Ordering::Release);
        drop(busy);
        if HAS_THREAD.load(Ordering::Relaxed) {
            lock(&THREAD).iter().for_each(|thread| thread.thread().unpark());
        }
        Ok(())
    }
}

/// Advances every queue that no one else is advancing, and returns 1 if anything moved. It never blocks.
pub extern "C" fn advance() -> c_int {
    let Some(mut busy) = IS_ANY_BUSY.load(Ordering::Acquire).then(|| BUSY.try_lock().ok()).flatten() else { return 0 };
    let mut has_moved = false;
    busy.retain(|shared| {
        let Ok(mut listed) = shared.0.try_lock() else { return true };
        has_moved |= record::unrecorded(|| listed.queue.advance());
        listed.is_listed = !listed.queue.is_idle();
        listed.is_listed
    });
    IS_ANY_BUSY.store(!busy.is_empty(), Ordering::Release);
    has_moved.into()
}

/// Advances all queues, and the program's own messages, until `is_over` holds.
pub fn wait(is_over: impl Fn() -> bool) {
    let mut idle_rounds = 0_u32;
    while !is_over() {
        idle_rounds = if advance() == 0 { idle_rounds.wrapping_add(1) } else { 0 };
        if idle_rounds % ROUNDS_PER_YIELD == ROUNDS_PER_YIELD - 1 {
            native::probe();
            thread::yield_now();
        }
    }
}

/// Whether queues advance whatever the program does. It is the same on all ranks.
#[inline]
pub fn is_assured() -> bool {
    IS_ASSURED.load(Ordering::Relaxed)
}

/// Has MPI call [`advance`] if it can, and says whether it will.
///
/// # Safety
/// MPI must have just been initialised.
pub unsafe fn register() -> bool {
    type Register = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;
    // SAFETY: the name ends in NUL, and Open MPI's function has had that signature since version 1.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"opal_progress_register".as_ptr());
        let register = std::mem::transmute::<*mut libc::c_void, Option<Register>>(symbol);
        cfg!(open_mpi) && register.is_some_and(|register| register(advance) == 0)
    }
}

/// `has_callbacks` says whether [`register`] succeeded on all ranks. A thread needs `MPI_THREAD_MULTIPLE`.
pub fn start(has_callbacks: bool, wants_thread: bool) {
    IS_ASSURED.store(has_callbacks || wants_thread, Ordering::Relaxed);
    if wants_thread {
        HAS_THREAD.store(true, Ordering::Relaxed);
        let spawned = thread::Builder::new().name("goalc progress".into()).spawn(advance_in_background);
        let fail =
            |cause| log::fail(Error::new(ErrorKind::Failed, format!("cannot start the progress thread: {cause}")));
        *lock(&THREAD) = Some(spawned.unwrap_or_else(fail));
    }
}

fn advance_in_background() {
    let mut sleep = SLEEPS.0;
    while HAS_THREAD.load(Ordering::Acquire) {
        sleep = if advance() == 0 { sleep * 2 } else { sleep / 2 }.clamp(SLEEPS.0, SLEEPS.1);
        if IS_ANY_BUSY.load(Ordering::Acquire) {
            thread::park_timeout(sleep);
        } else {
            thread::park();
            sleep = SLEEPS.0;
        }
    }
}

/// Ends the thread, and lets go of all queues, before MPI ends.
pub fn stop() {
    HAS_THREAD.store(false, Ordering::Release);
    let thread = lock(&THREAD).take();
    if let Some(thread) = thread {
        thread.thread().unpark();
        // It cannot panic without ending the process.
        let _ = thread.join();
    }
    let abandoned = std::mem::take(&mut *lock(&BUSY));
    drop(abandoned);
}
