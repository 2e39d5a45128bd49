//! Records a program's messages, its collectives and the time between its calls of MPI, for `GOALC_RECORD`.
//!
//! Each wrapper holds an [`Inside`] for as long as its call lasts. Calls that are made meanwhile, by goalc or by MPI's
//! callbacks, get none, and so are not recorded. `point_to_point` has the wrappers that exist only for this.

mod clock;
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

use clock::{Clock, Subject};
pub use describe::Describe;
use recorder::Recorder;

use crate::arguments::Caller;
use crate::log::{self, Reason};
use crate::native;

static IS_ON: AtomicBool = AtomicBool::new(false);
static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);

thread_local! {
    static CLOCK: Clock = const { Clock::new() };
}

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
    clock: &'static Clock,
    /// For a poll that has found nothing so far: its subject, and its start if it is timed. The clock runs on meanwhile.
    poll: Cell<Option<(Subject, Option<Instant>)>>,
}

/// `None` unless the call is to be recorded.
#[inline(always)]
pub fn enter() -> Option<Inside> {
    let clock = clock_if_outside()?;
    clock.stop(None);
    Some(Inside { clock, poll: Cell::new(None) })
}

/// The same for a call that does not wait, and mostly finds nothing.
#[inline(always)]
fn poll(subject: Subject) -> Option<Inside> {
    clock_if_outside().map(|clock| Inside { clock, poll: Cell::new(Some((subject, clock.sample()))) })
}

/// Marks this thread as inside, if the recording is on and it was not. A library's thread-locals take a call to find.
#[inline(always)]
fn clock_if_outside() -> Option<&'static Clock> {
    // SAFETY: a clock has no destructor, so it lasts as long as its thread, which a reference to it cannot leave.
    is_on().then(|| unsafe { &*CLOCK.with(std::ptr::from_ref) }).filter(|clock| !clock.is_inside.replace(true))
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Keeps the calls of MPI that `work` makes out of the recording.
#[inline(always)]
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let was_inside = CLOCK.with(|clock| clock.is_inside.replace(true));
    let result = work();
    CLOCK.with(|clock| clock.is_inside.set(was_inside));
    result
}

impl Inside {
    /// Says that the call has found what it asked about, if it is a poll.
    fn found(&self) {
        if let Some((subject, _)) = self.poll.take() {
            self.clock.stop(Some(subject));
        }
    }

    /// Lets `note` add to the recording, after the time that has been computed.
    #[inline(never)]
    fn with(&self, note: impl FnOnce(&mut Recorder)) {
        self.found();
        if let Some(recorder) = RECORDER.lock().expect("a panic ends the process").as_mut() {
            if let computed @ 1.. = self.clock.computed.take() {
                recorder.write(&Event::Compute(computed));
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
    #[inline(always)]
    fn drop(&mut self) {
        match self.poll.get() {
            Some((subject, sample)) => self.clock.note_empty_poll(subject, sample),
            None => self.clock.start(),
        }
        self.clock.is_inside.set(false);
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
    CLOCK.with(Clock::start);
    IS_ON.store(true, Ordering::Relaxed);
}

pub fn finish() {
    if let Some(inside) = enter() {
        inside.with(|recorder| recorder.write(&Event::End));
    }
    IS_ON.store(false, Ordering::Relaxed);
    RECORDER.lock().expect("a panic ends the process").take();
}
