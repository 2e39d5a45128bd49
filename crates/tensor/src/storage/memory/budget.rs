//! Memory limits that hold: code that is about to fill memory first calls [`claim`], which fails if that would pass one.
//!
//! A claim is checked against the resident memory that the system reports, and not against a sum of sizes. Freed
//! memory therefore needs no bookkeeping, no global allocator is needed, and stacks, MPI's buffers and the allocator's
//! own waste all count. Before a claim fails, spare arrays and freed memory go back to the system.
//!
//! There are two kinds of limit. A program that owns its process sets a [`ProcessLimit`] on all of its memory. A call
//! into the library runs under a [`CallLimit`], on how much the process grows meanwhile.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use goalc_base::{Error, Result};
use indicatif::HumanBytes;

use super::{pool, system};

/// The least limit, in bytes, that is kept for a whole process, which needs tens of megabytes to start MPI alone.
pub const SMALLEST_PROCESS_LIMIT: u64 = 100_000_000;
/// The bytes by which a call may pass a smaller limit than that, for its threads and the allocator.
const SMALL_LIMIT_GRACE: u64 = 32 << 20;
/// Resident memory is read once so many bytes have been claimed, which take far longer to fill than it takes to read.
const BYTES_BETWEEN_READINGS: u64 = 512 << 10;
/// The bytes kept back for what grows without a claim: code as it is first run, and small allocations.
const UNCLAIMED_BYTES: u64 = 4 << 20;
/// The further bytes that a call keeps back, for the code that planning has just brought in. A process counts that itself.
const PLANNING_CODE_BYTES: u64 = 4 << 20;
/// The same for each thread's stack, and the buffers that it needs for one chunk of an array.
const UNCLAIMED_BYTES_PER_THREAD: u64 = 512 << 10;
/// Under a limit, the allocator may keep freed blocks that are smaller than the limit over this.
const KEPT_BLOCK_DIVISOR: u64 = 256;
/// The workspace of all threads takes at most the room over this, so that most is left for results.
pub const WORKSPACE_DIVISOR: u64 = 8;

/// The resident bytes that claims must stay below, or 0 without a [`ProcessLimit`].
static PROCESS_CEILING: AtomicU64 = AtomicU64::new(0);
/// Whether a [`ProcessLimit`] lives, were it too small to be kept: the number of ranks that it is for, or 0.
static RANKS_IN_PROCESS: AtomicU64 = AtomicU64::new(0);
/// The sum of the allowances of all calls that are running. They share one process, so they are measured together.
static ALL_ALLOWANCES: AtomicU64 = AtomicU64::new(0);
/// How many of those calls have read their baseline, and so have the allocator return what is freed.
static MEASURED_CALLS: AtomicU64 = AtomicU64::new(0);
/// The bytes of all claims that live, which may not be resident yet.
static CLAIMED: AtomicU64 = AtomicU64::new(0);
static CLAIMED_SINCE_READING: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CURRENT_CALL: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
}

/// The part of a limit that claims may fill, when so many threads work under it.
fn claimable(limit: u64, threads: usize) -> u64 {
    limit - (UNCLAIMED_BYTES + threads as u64 * UNCLAIMED_BYTES_PER_THREAD).min(limit / 6)
}

/// While this lives, the resident memory of the whole process stays within a limit.
pub struct ProcessLimit(());

impl ProcessLimit {
    /// A limit of `bytes` for each of the process's `ranks`, which have so many `threads` each.
    ///
    /// This changes the settings of the C library's allocator for good. Below [`SMALLEST_PROCESS_LIMIT`], only
    /// [`CallLimit`]s apply.
    pub fn new(bytes: u64, ranks: usize, threads: usize) -> Self {
        system::return_when_freed(bytes / KEPT_BLOCK_DIVISOR);
        RANKS_IN_PROCESS.store(ranks as u64, Relaxed);
        if bytes >= SMALLEST_PROCESS_LIMIT {
            PROCESS_CEILING.store(claimable(bytes, threads).saturating_mul(ranks as u64), Relaxed);
        }
        Self(())
    }

    /// The most that each rank has taken so far, if there is a process limit. No smaller limit would have done.
    pub fn peak_of_each_rank() -> Option<u64> {
        let ranks = Some(RANKS_IN_PROCESS.load(Relaxed)).filter(|&ranks| ranks > 0)?;
        Some(system::peak_resident()? / ranks)
    }
}

impl Drop for ProcessLimit {
    fn drop(&mut self) {
        PROCESS_CEILING.store(0, Relaxed);
        RANKS_IN_PROCESS.store(0, Relaxed);
    }
}

fn has_process_limit() -> bool {
    RANKS_IN_PROCESS.load(Relaxed) > 0
}

/// The state of one call under a limit.
struct Call {
    /// The bytes by which the process may grow.
    allowance: u64,
    /// The resident bytes at the start. A call that takes little never reads them.
    baseline: OnceLock<u64>,
    /// At least the bytes that the call itself holds: what it last reported, and all that it has claimed since.
    own_bytes: AtomicU64,
}

impl Call {
    /// The bytes that the call can have whatever the process measures, since other threads may have made that grow.
    fn assured(&self) -> i128 {
        i128::from(self.allowance / 2) - i128::from(self.own_bytes.load(Relaxed))
    }

    fn read_baseline(&self) -> u64 {
        *self.baseline.get_or_init(|| {
            if !has_process_limit() {
                MEASURED_CALLS.fetch_add(1, Relaxed);
                system::return_when_freed(self.allowance / KEPT_BLOCK_DIVISOR);
            }
            system::resident().unwrap_or(0).saturating_sub(pool::spare_bytes())
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        ALL_ALLOWANCES.fetch_sub(self.allowance, Relaxed);
        // What the allocator keeps would be in the next call's baseline, and so would come on top of its limit.
        let Some(start) = self.baseline.get() else { return };
        if system::resident().unwrap_or(0) > start + self.allowance / KEPT_BLOCK_DIVISOR + UNCLAIMED_BYTES {
            system::return_freed_memory();
        }
        // The host program should not pay for fresh pages from now on.
        if !has_process_limit() && MEASURED_CALLS.fetch_sub(1, Relaxed) == 1 {
            system::return_when_freed(u64::MAX);
        }
    }
}

/// A limit on how much the process grows during one call, or the absence of one. Clones are the same limit.
#[derive(Clone, Default)]
pub struct CallLimit(Option<Arc<Call>>);

/// While this lives, its thread's claims are made under a [`CallLimit`].
pub struct Entered {
    outer: Option<Arc<Call>>,
}

impl CallLimit {
    /// A limit of `bytes` on a call that runs on the current rayon pool, and on inputs that take `input_bytes`.
    pub fn new(bytes: u64, input_bytes: u64) -> Self {
        /// Larger limits are no limits on any machine, and their sum could overflow.
        const LARGEST_LIMIT: u64 = 1 << 50;
        let limit = bytes.min(LARGEST_LIMIT);
        let limit = limit.max(SMALLEST_PROCESS_LIMIT.min(limit + SMALL_LIMIT_GRACE));
        let allowance =
            claimable(limit, rayon::current_num_threads()).saturating_sub(input_bytes + PLANNING_CODE_BYTES);
        ALL_ALLOWANCES.fetch_add(allowance, Relaxed);
        let call = Call { allowance, baseline: OnceLock::new(), own_bytes: AtomicU64::new(0) };
        if input_bytes >= BYTES_BETWEEN_READINGS {
            call.read_baseline();
        }
        Self(Some(Arc::new(call)))
    }

    /// The limit that this thread works under, for handing to the threads that help it.
    pub fn current() -> Self {
        Self(CURRENT_CALL.with_borrow(Clone::clone))
    }

    pub fn enter(&self) -> Entered {
        Entered { outer: CURRENT_CALL.replace(self.0.clone()) }
    }

    /// Says that the current call holds no more than so many bytes beside its inputs.
    pub fn report_held(bytes: u64) {
        CURRENT_CALL.with_borrow(|call| call.iter().for_each(|call| call.own_bytes.store(bytes, Relaxed)));
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT_CALL.set(self.outer.take());
    }
}

/// The limit that applies to a thread.
enum Limit {
    Process { ceiling: u64 },
    Call(Arc<Call>),
}

impl Limit {
    fn current() -> Option<Self> {
        match PROCESS_CEILING.load(Relaxed) {
            0 => CallLimit::current().0.map(Self::Call),
            ceiling => Some(Self::Process { ceiling }),
        }
    }

    /// The bytes that are neither resident nor claimed. They are negative once the limit would be passed.
    fn measure(&self) -> i128 {
        // Claims are read first, so that one that is filled and dropped in between counts twice instead of never.
        let claimed = CLAIMED.load(Relaxed);
        let used = i128::from(claimed) + i128::from(system::resident().unwrap_or(0));
        match self {
            Self::Process { ceiling } => i128::from(*ceiling) - used,
            Self::Call(call) => {
                let ceiling = call.read_baseline() + ALL_ALLOWANCES.load(Relaxed);
                (i128::from(ceiling) - used).max(call.assured())
            }
        }
    }

    /// As [`Limit::measure`], after giving back all that can be spared if there are fewer than `wanted` bytes.
    fn make_room(&self, wanted: i128) -> i128 {
        let room = self.measure();
        if room >= wanted {
            return room;
        }
        pool::drop_spares();
        system::return_freed_memory();
        self.measure()
    }
}

/// Bytes that count as used until this is dropped, by when they must have been written or freed.
#[must_use]
pub struct Claim(u64);

impl Claim {
    /// Whether a limit applies. Without one, memory may be left unwritten.
    pub fn is_limited(&self) -> bool {
        self.0 > 0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.0 > 0 {
            CLAIMED.fetch_sub(self.0, Relaxed);
        }
    }
}

/// Asks for `bytes` that are about to be written. `what` names them in the error. Without a limit this does nothing.
pub fn claim(what: &str, bytes: usize) -> Result<Claim> {
    /// More than any machine has, and little enough that sums of claims cannot overflow.
    const LARGEST_CLAIM: u64 = 1 << 52;
    let Some(limit) = (bytes > 0).then(Limit::current).flatten() else { return Ok(Claim(0)) };
    let claim = Claim((bytes as u64).min(LARGEST_CLAIM));
    CLAIMED.fetch_add(claim.0, Relaxed);
    if let Limit::Call(call) = &limit {
        if call.own_bytes.fetch_add(claim.0, Relaxed) + claim.0 >= BYTES_BETWEEN_READINGS {
            call.read_baseline();
        }
        if call.assured() >= 0 {
            return Ok(claim);
        }
    }
    if CLAIMED_SINCE_READING.fetch_add(claim.0, Relaxed) + claim.0 < BYTES_BETWEEN_READINGS {
        return Ok(claim);
    }
    CLAIMED_SINCE_READING.store(0, Relaxed);
    match limit.make_room(0) {
        0.. => Ok(claim),
        room => Err(too_large(what, bytes as f64, (room + i128::from(claim.0)).max(0) as u64)),
    }
}

/// The bytes that the limit leaves, if there is one: exact if fewer than `wanted`, and otherwise at least as many.
pub fn room_for(wanted: u64) -> Option<u64> {
    let room = match Limit::current()? {
        _ if wanted < BYTES_BETWEEN_READINGS => return Some(BYTES_BETWEEN_READINGS),
        Limit::Call(call) if call.assured() >= wanted.into() => call.assured(),
        limit => limit.make_room(wanted.into()),
    };
    Some(room.clamp(0, u64::MAX.into()) as u64)
}

/// How many of the current pool's threads may work, if each takes so many bytes: all, unless a limit leaves little room.
pub fn affordable_threads(bytes_each: usize) -> usize {
    let threads = rayon::current_num_threads();
    let share_each = (bytes_each as u64).saturating_mul(WORKSPACE_DIVISOR).max(1);
    let room = (threads > 1).then(|| room_for(share_each.saturating_mul(threads as u64))).flatten();
    room.map_or(threads, |room| ((room / share_each) as usize).clamp(1, threads))
}

/// The error for something of `bytes` where there is only `room`.
pub fn too_large(what: &str, bytes: f64, room: u64) -> Error {
    let size = if bytes < 1e18 { HumanBytes(bytes as u64).to_string() } else { format!("{bytes:.1e} bytes") };
    Error::too_large(format!("{what} needs about {size}, and {} is available", HumanBytes(room)))
}
