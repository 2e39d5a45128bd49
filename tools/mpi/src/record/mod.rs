//! Records a program's messages, its collectives and the time between its calls of MPI, for `GOALC_RECORD`.
//!
//! Each wrapper holds an [`Inside`] for as long as its call lasts. Calls that are made meanwhile, by goalc or by MPI's
//! callbacks, get none, and so are not recorded. `point_to_point` has the wrappers that exist only for this.

mod describe;
mod point_to_point;
mod recorder;

use std::cell::Cell;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use goalc::interop::recording::format::{Event, Header, Writer};
use mpi::ffi::*;

pub use describe::Describe;
use recorder::Recorder;

use crate::arguments::Caller;
use crate::log::{self, Reason};
use crate::native;

static IS_ON: AtomicBool = AtomicBool::new(false);
static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// When this thread's last call of MPI ended.
    static LEFT_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    /// Its nanoseconds outside MPI that are still to be written. A poll that finds nothing writes no event.
    static COMPUTED: Cell<u64> = const { Cell::new(0) };
    /// Its polls since then that were not timed, and the nanoseconds of the last one that was.
    static UNTIMED_POLLS: Cell<u64> = const { Cell::new(0) };
    static POLL: Cell<u64> = const { Cell::new(0) };
}

/// A poll takes less time than two looks at the clock, so only one is timed after so many that have found nothing.
const MOST_UNTIMED_POLLS: u64 = 31;
/// A poll that took longer, in nanoseconds, did other work or was interrupted, and does not stand for the next.
const LONGEST_USUAL_POLL: u64 = 5000;

/// How the program makes a collective.
#[derive(Clone, Copy)]
#[expect(non_camel_case_types, reason = "they are named after the functions of `offer`")]
pub enum Form {
    blocking,
    nonblocking,
    persistent,
}

/// Stands for the program's being in a call of MPI.
pub struct Inside {
    /// None for a poll that is not timed, until it finds something.
    entered_at: Cell<Option<Instant>>,
    is_empty_poll: Cell<bool>,
}

/// `None` unless the call is to be recorded.
#[inline(always)]
pub fn enter() -> Option<Inside> {
    if is_on() { Inside::begin(false) } else { None }
}

/// The same for a call that does not wait, and mostly finds nothing.
#[inline(always)]
fn poll() -> Option<Inside> {
    if is_on() { Inside::begin(true) } else { None }
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Keeps the calls of MPI that `work` makes out of the recording.
#[inline(always)]
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let was_inside = IS_INSIDE.replace(true);
    let result = work();
    IS_INSIDE.set(was_inside);
    result
}

impl Inside {
    fn begin(is_poll: bool) -> Option<Self> {
        if IS_INSIDE.replace(true) {
            return None;
        }
        let inside = Self { entered_at: Cell::new(None), is_empty_poll: Cell::new(is_poll) };
        if !is_poll || UNTIMED_POLLS.get() == MOST_UNTIMED_POLLS {
            inside.end_computation();
        }
        Some(inside)
    }

    /// Counts the time since the last timed call as computation, less that of the polls in between.
    fn end_computation(&self) {
        if self.entered_at.get().is_none() {
            let now = Instant::now();
            let passed = LEFT_AT.get().map_or(0, |then| (now - then).as_nanos() as u64);
            COMPUTED.set(COMPUTED.get() + passed.saturating_sub(UNTIMED_POLLS.take() * POLL.get()));
            self.entered_at.set(Some(now));
        }
    }

    /// Lets `note` add to the recording, after the time that has been computed.
    fn with(&self, note: impl FnOnce(&mut Recorder)) {
        self.end_computation();
        self.is_empty_poll.set(false);
        if let Some(recorder) = RECORDER.lock().expect("a panic ends the process").as_mut() {
            if COMPUTED.get() > 0 {
                recorder.write(&Event::Compute(COMPUTED.take()));
            }
            note(recorder);
        }
    }

    /// Records a collective that has returned without an error, with its request unless it was blocking.
    ///
    /// # Safety
    /// The communicator must be live, and `read` safe to call.
    pub unsafe fn collective<R: Describe>(
        &self,
        comm: MPI_Comm,
        form: Form,
        request: Option<MPI_Request>,
        read: impl FnOnce(Caller) -> Result<R, Reason>,
    ) {
        self.with(|recorder| {
            // SAFETY: the caller promises it.
            let group = unsafe { recorder.group(comm) };
            let Some(operation) =
                group.caller().and_then(|caller| Some(read(caller).ok()?.describe(caller, &group.peers)))
            else {
                return;
            };
            recorder.begin(form, &group, operation, request);
        });
    }

    /// # Safety
    /// Both communicators must be live, and the second new.
    pub unsafe fn made(&self, parent: MPI_Comm, child: MPI_Comm) {
        // SAFETY: the caller promises it.
        self.with(|recorder| unsafe { recorder.add_group(child, Some(parent)) });
    }

    pub fn started(&self, requests: &[MPI_Request]) {
        self.with(|recorder| requests.iter().for_each(|&request| recorder.restart(request)));
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        match self.entered_at.get() {
            None => UNTIMED_POLLS.set(UNTIMED_POLLS.get() + 1),
            Some(entered_at) => {
                let now = Instant::now();
                let taken = (now - entered_at).as_nanos() as u64;
                if self.is_empty_poll.get() && taken <= LONGEST_USUAL_POLL {
                    POLL.set(taken);
                }
                LEFT_AT.set(Some(now));
            }
        }
        IS_INSIDE.set(false);
    }
}

/// Has `forget` drop what is kept under a handle that the program frees, from whatever call.
#[inline(always)]
fn forgetting(forget: impl FnOnce(&mut Recorder)) {
    if IS_ON.load(Ordering::Relaxed) {
        RECORDER.lock().expect("a panic ends the process").as_mut().map(forget);
    }
}

pub fn forget_communicator(comm: MPI_Comm) {
    forgetting(|recorder| recorder.forget_group(comm));
}

pub fn forget_request(request: MPI_Request) {
    forgetting(|recorder| recorder.forget_request(request));
}

/// Starts to record, unless this job was spawned by another, whose files it would replace.
///
/// # Safety
/// All ranks of `MPI_COMM_WORLD` must call this, at the end of `MPI_Init`.
pub unsafe fn start(folder: &Path) {
    let (mut parent, mut rank, mut ranks) = (std::mem::MaybeUninit::zeroed(), 0, 0);
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64);
    // SAFETY: the caller promises it, and each call writes only its result.
    unsafe {
        PMPI_Comm_get_parent(parent.as_mut_ptr());
        if parent.assume_init() != RSMPI_COMM_NULL {
            return;
        }
        PMPI_Comm_rank(RSMPI_COMM_WORLD, &mut rank);
        PMPI_Comm_size(RSMPI_COMM_WORLD, &mut ranks);
        let [job] = native::largest(RSMPI_COMM_WORLD, [now]);
        let writer = Writer::create(folder, Header { rank: rank as u32, ranks: ranks as u32, job: job as u64 });
        let recorder = Recorder::new(writer.unwrap_or_else(|error| log::fail(error)));
        *RECORDER.lock().expect("a panic ends the process") = Some(recorder);
        // The ranks' clocks start together.
        native::largest(RSMPI_COMM_WORLD, [0]);
    }
    LEFT_AT.set(Some(Instant::now()));
    IS_ON.store(true, Ordering::Relaxed);
}

pub fn finish() {
    if let Some(inside) = enter() {
        inside.with(|recorder| recorder.write(&Event::End));
    }
    IS_ON.store(false, Ordering::Relaxed);
    RECORDER.lock().expect("a panic ends the process").take();
}
