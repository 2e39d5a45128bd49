//! Writes the library's messages, counts the calls that were handled and passed on, and reports them at exit.

use std::fmt::{Display, Write as _};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use goalc::Error;
use mpi::ffi::{MPI_Comm, PMPI_Abort, PMPI_Comm_rank, RSMPI_COMM_NULL, RSMPI_COMM_WORLD};

/// How long a failing rank waits before it aborts. MPICH's launcher drops the output that it has not forwarded by then.
const ABORT_DELAY: Duration = Duration::from_millis(200);

macro_rules! reasons {
    ($($reason:ident: $text:literal,)*) => {
        /// Why a call goes to the MPI library.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Reason {
            $($reason,)*
        }

        /// What the report says of each [`Reason`], in their order.
        const REASONS: &[&str] = &[$($text,)*];
    };
}

reasons! {
    Setting: "by a setting",
    Invalid: "with invalid arguments",
    Empty: "without data",
    Alone: "on one rank",
    Intercommunicator: "on an intercommunicator",
    OutsideWorld: "with processes of another job",
    NotInitialized: "outside MPI_Init and MPI_Finalize",
    TooManyCommunicators: "beyond the limit on communicators",
    NotSetUp: "before their communicator was set up",
    NoProgress: "for want of a progress thread",
    DoubleEdges: "with two edges to one neighbour",
    Reduction: "for their datatype or operation",
    Gpu: "with data on a GPU",
    UserSchedule: "unfit for the given schedule",
    RareShape: "too rare to be worth a plan",
    MeasuredSlower: "measured to be faster in MPI",
}

/// The calls of one MPI function.
pub struct Tally {
    name: &'static str,
    is_listed: AtomicBool,
    handled: AtomicU64,
    passed: [AtomicU64; REASONS.len()],
}

static IS_ON: AtomicBool = AtomicBool::new(false);
static RANK: OnceLock<i32> = OnceLock::new();
static USED: Mutex<Vec<&Tally>> = Mutex::new(Vec::new());

impl Tally {
    pub const fn new(name: &'static str) -> Self {
        let passed = [const { AtomicU64::new(0) }; REASONS.len()];
        Self { name, is_listed: AtomicBool::new(false), handled: AtomicU64::new(0), passed }
    }

    #[inline]
    pub fn count(&'static self, outcome: Result<(), Reason>) {
        if IS_ON.load(Relaxed) {
            self.record(outcome);
        }
    }

    #[cold]
    fn record(&'static self, outcome: Result<(), Reason>) {
        if !self.is_listed.load(Relaxed) && !self.is_listed.swap(true, Relaxed) {
            USED.lock().expect("nothing panics with the list").push(self);
        }
        outcome.map_or_else(|reason| &self.passed[reason as usize], |()| &self.handled).fetch_add(1, Relaxed);
    }
}

/// `GOALC_LOG=info` makes rank 0 report, and `debug` every rank. The rank is that in the first communicator given here.
///
/// # Safety
/// The handle must be null or that of a live communicator.
#[cold]
pub unsafe fn start(comm: MPI_Comm) {
    // SAFETY: the caller promises it, and `report` is this library's own, which runs before the library is unloaded.
    RANK.get_or_init(|| unsafe {
        let mut rank = 0;
        if comm != RSMPI_COMM_NULL {
            PMPI_Comm_rank(comm, &mut rank);
        }
        let level = std::env::var("GOALC_LOG").unwrap_or_default().to_lowercase();
        if matches!((level.as_str(), rank), ("info", 0) | ("debug" | "trace", _)) {
            IS_ON.store(true, Relaxed);
            libc::atexit(report);
        }
        rank
    });
}

pub fn info(text: impl Display) {
    if IS_ON.load(Relaxed) {
        say(text);
    }
}

/// Writes a line in one piece, so that those of several ranks do not mix.
pub fn say(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = std::io::stderr().write_all(format!("goalc, rank {}: {text}\n", RANK.get().unwrap_or(&0)).as_bytes());
}

extern "C" fn report() {
    let mut used = USED.lock().expect("nothing panics with the list").clone();
    used.sort_by_key(|tally| tally.name);
    for Tally { name, handled, passed, .. } in used {
        let passed = passed.each_ref().map(|count| count.load(Relaxed));
        let mut line = format!("{name}: {} handled, {} passed on", handled.load(Relaxed), passed.iter().sum::<u64>());
        for (count, reason) in passed.iter().zip(REASONS).filter(|entry| *entry.0 > 0) {
            write!(line, "; {count} {reason}").expect("a string takes any text");
        }
        say(line);
    }
}

/// Other ranks may already be waiting, so an error ends the job.
pub fn fail(error: Error) -> ! {
    say(format_args!("error: {error}"));
    std::thread::sleep(ABORT_DELAY);
    // SAFETY: it takes no pointers.
    unsafe { PMPI_Abort(RSMPI_COMM_WORLD, 1) };
    std::process::exit(1)
}
