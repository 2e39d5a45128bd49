//! Makes the state of a communicator, and keeps that of a few freed ones for the next with the same ranks.
//!
//! Setting up takes only blocking collectives on the program's own communicator, which are legal wherever the program's
//! collective is. Messages travel in the one domain that is made while MPI starts. Freeing waits for no other rank.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use goalc::runtime::{Communicator, MpiDomain, TagBlock};
use mpi::ffi::*;

use crate::context::Context;
use crate::log::{self, Reason};
use crate::native;
use crate::neighbourhood::Neighbourhood;
use crate::progress::SharedQueue;
use crate::queue::Queue;
use crate::settings::SETTINGS;
use crate::stack::on_large_stack;
use crate::transfer::Transfers;

/// Groups that one process can be in: two for each communicator with a state, and one for each persistent collective.
/// Each takes shared memory and a block of tags, of which the domain has one more for itself.
const MAX_GROUPS: u32 = 255;
/// Communicators that have a state in one process, and how many of those may have got it before their first collective.
const MAX_COMMUNICATORS: usize = 63;
const MAX_IN_ADVANCE: usize = 24;
/// States of freed communicators that are kept: enough for a loop that makes the rows and columns of a few grids.
const MAX_IDLE: usize = 8;
/// Bytes that their plans may take together. A call that needs more takes much longer than setting up anew.
const MAX_IDLE_BYTES: u64 = 8 << 20;

/// All that goalc keeps for a communicator.
pub struct State {
    pub context: Context,
    pub transfers: Transfers,
    /// For its nonblocking collectives.
    pub queue: Arc<SharedQueue>,
    pub neighbourhood: Option<Arc<Neighbourhood>>,
    /// Tells it from other states with the same members, and is higher for later ones. Its rank 0 alone gives it,
    /// because threads that set up at the same time count in another order on each rank.
    number: i64,
    /// Its ranks in `MPI_COMM_WORLD`.
    members: Vec<usize>,
}

// SAFETY: a state shares nothing with others but the domain, and MPI lets one thread at a time call collectives on a
// communicator.
unsafe impl Send for State {}

/// Why a communicator is set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SetUp {
    Needed,
    /// It has just been made, and may never have a collective.
    InAdvance,
}

/// The states that communicators have now.
static IN_USE: AtomicUsize = AtomicUsize::new(0);

struct IdleState {
    state: Box<State>,
    footprint: u64,
}

struct Pool {
    domain: Arc<MpiDomain>,
    may_have_gpus: bool,
    /// Oldest first.
    idle: Vec<IdleState>,
}

/// `None` while MPI is not running. MPI's callbacks take this lock, so MPI is never called under it.
static POOL: Mutex<Option<Pool>> = Mutex::new(None);

fn pool() -> MutexGuard<'static, Option<Pool>> {
    POOL.lock().expect("nothing panics with the pool")
}

/// # Safety
/// All ranks of `MPI_COMM_WORLD` must call this, before the program can make a communicator.
pub unsafe fn open(may_have_gpus: bool) {
    // SAFETY: the caller promises it.
    let domain = unsafe { Communicator::mpi_domain(RSMPI_COMM_WORLD, MAX_GROUPS, &SETTINGS.options) };
    let domain = domain.unwrap_or_else(|error| log::fail(error));
    *pool() = Some(Pool { domain, may_have_gpus, idle: Vec::new() });
}

pub fn close() {
    // Dropping the domain calls MPI, so the lock is released first.
    let closed = pool().take();
    drop(closed);
}

/// Takes back the state of a freed communicator.
pub fn release(state: Box<State>) {
    IN_USE.fetch_sub(1, Ordering::Relaxed);
    let footprint = state.context.footprint() + state.queue.footprint();
    if let Some(Pool { idle, .. }) = pool().as_mut().filter(|_| footprint <= MAX_IDLE_BYTES) {
        idle.push(IdleState { state, footprint });
        while idle.len() > MAX_IDLE || idle.iter().map(|idle| idle.footprint).sum::<u64>() > MAX_IDLE_BYTES {
            idle.remove(0);
        }
    }
}

/// A state for a communicator, or the reason why all its ranks pass their calls on. `None` leaves that open.
///
/// # Safety
/// All ranks of a live communicator must call this.
pub unsafe fn acquire(comm: MPI_Comm, set_up: SetUp) -> Option<Result<Box<State>, Reason>> {
    static NEXT_NUMBER: AtomicI64 = AtomicI64::new(1);
    // SAFETY: the caller promises it.
    let members = match unsafe { world_ranks(comm) } {
        Ok(members) => members,
        Err(reason) => return Some(Err(reason)),
    };
    // Each rank frees and evicts in its own order, so an idle state serves only if all ranks offer the same one.
    let candidate = take_newest_idle(&members);
    let offer = candidate.as_ref().map_or(0, |state| state.number);
    let mut rank = 0;
    // SAFETY: the communicator is live.
    unsafe { PMPI_Comm_rank(comm, &mut rank) };
    let own_number = if rank == 0 { NEXT_NUMBER.fetch_add(1, Ordering::Relaxed) } else { 0 };
    let own = [offer, -offer, own_number, IN_USE.load(Ordering::Relaxed) as i64];
    // SAFETY: the caller promises it.
    let [highest, negated_lowest, number, most_in_use] = unsafe { native::largest(comm, own) };
    let state = match candidate.filter(|_| highest == -negated_lowest) {
        _ if set_up == SetUp::InAdvance && most_in_use as usize >= MAX_IN_ADVANCE => return None,
        _ if most_in_use as usize >= MAX_COMMUNICATORS => Err(Reason::TooManyCommunicators),
        Some(state) => Ok(state),
        // SAFETY: the caller promises it.
        None => on_large_stack(|| unsafe { create(comm, members, number) }),
    };
    Some(state.map(|mut state| {
        IN_USE.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller promises it.
        let neighbourhood = unsafe { Neighbourhood::of(comm, state.context.world()) };
        state.neighbourhood = neighbourhood.unwrap_or_else(|error| log::fail(error)).map(Arc::new);
        state
    }))
}

fn take_newest_idle(members: &[usize]) -> Option<Box<State>> {
    let mut pool = pool();
    let idle = &mut pool.as_mut()?.idle;
    let fitting = (0..idle.len()).filter(|&position| idle[position].state.members == members);
    let newest = fitting.max_by_key(|&position| idle[position].state.number)?;
    Some(idle.remove(newest).state)
}

/// A block of tags, for which idle states are dropped if need be, and whether the job may have GPUs.
fn reserve_tags() -> Option<(TagBlock, bool)> {
    let mut pool = pool();
    let Pool { domain, may_have_gpus, idle } = pool.as_mut()?;
    loop {
        match domain.reserve_tags() {
            Some(tags) => return Some((tags, *may_have_gpus)),
            None if idle.is_empty() => return None,
            None => drop(idle.remove(0)),
        }
    }
}

/// # Safety
/// All ranks of a live intracommunicator, which has these members, must call this.
unsafe fn create(comm: MPI_Comm, members: Vec<usize>, number: i64) -> Result<Box<State>, Reason> {
    // SAFETY: the caller promises it.
    let ([blocking, nonblocking], may_have_gpus) = unsafe { join(comm, &members) }?;
    let context = Context::new(&blocking.0, may_have_gpus).unwrap_or_else(|error| log::fail(error));
    let (transfers, queue) = (Transfers::new(members.len()), queue_on(&nonblocking.0));
    Ok(Box::new(State { context, transfers, queue, neighbourhood: None, number, members }))
}

/// A queue for a persistent collective, and a positive number that no other in this process has.
///
/// # Safety
/// All ranks of a live intracommunicator, which has this state, must call this.
pub unsafe fn create_queue(comm: MPI_Comm, state: &State) -> Result<(Arc<SharedQueue>, c_int), Reason> {
    on_large_stack(|| {
        // SAFETY: the caller promises it.
        let ([(world, number)], _) = unsafe { join(comm, &state.members) }?;
        Ok((queue_on(&world), number))
    })
}

fn queue_on(world: &Communicator) -> Arc<SharedQueue> {
    SharedQueue::new(Queue::new(world).unwrap_or_else(|error| log::fail(error)))
}

/// Makes N groups of a communicator's ranks, each with the number of its tags. Also says whether the job may have GPUs.
///
/// # Safety
/// All ranks of a live intracommunicator, which has these members, must call this.
unsafe fn join<const N: usize>(
    comm: MPI_Comm,
    members: &[usize],
) -> Result<([(Communicator, c_int); N], bool), Reason> {
    let reserved = [(); N].map(|()| reserve_tags());
    // SAFETY: the caller promises it.
    if unsafe { native::largest(comm, [reserved.iter().any(Option::is_none).into()]) } == [1] {
        return Err(Reason::TooManyCommunicators);
    }
    let may_have_gpus = reserved.iter().flatten().any(|&(_, may_have_gpus)| may_have_gpus);
    // SAFETY: all ranks make the same calls of it.
    let allgather = |own: &[u64]| unsafe { native::allgather(comm, members.len(), own) };
    let groups = reserved.map(|reserved| {
        let (tags, _) = reserved.expect("no rank is without");
        let number = tags.number as c_int;
        let group = Communicator::from_mpi_group(tags, members, &SETTINGS.options, &allgather);
        (group.unwrap_or_else(|error| log::fail(error)), number)
    });
    Ok((groups, may_have_gpus))
}

/// The rank in `MPI_COMM_WORLD` of each of a communicator's ranks, unless goalc leaves such a communicator to MPI.
///
/// It asks no other rank, since a process that was spawned or connected need not have this library.
///
/// # Safety
/// The communicator must be live.
unsafe fn world_ranks(comm: MPI_Comm) -> Result<Vec<usize>, Reason> {
    // SAFETY: the caller promises it, and each call writes only its result.
    unsafe {
        let (mut is_inter, mut size) = (0, 0);
        PMPI_Comm_test_inter(comm, &mut is_inter);
        PMPI_Comm_size(comm, &mut size);
        if is_inter != 0 {
            return Err(Reason::Intercommunicator);
        } else if size == 1 && !SETTINGS.has_user_schedule() {
            return Err(Reason::Alone);
        }
        native::world_ranks(comm, false).ok_or(Reason::OutsideWorld)
    }
}
