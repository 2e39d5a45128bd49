//! Makes the state of a communicator, and keeps that of a few freed ones for the next with the same ranks.
//!
//! Setting up takes only blocking collectives on the program's own communicator, which are legal wherever the program's
//! collective is. Messages travel in the one domain that is made while MPI starts. Freeing waits for no other rank.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use goalc::runtime::{Communicator, MpiDomain, TagBlock};
use mpi::ffi::*;

use crate::context::Context;
use crate::log::{self, Reason};
use crate::native;
use crate::settings::SETTINGS;
use crate::stack::on_large_stack;
use crate::transfer::Transfers;

/// Communicators that have a state in one process. Each takes shared memory and a block of tags, of which the domain
/// has 64 with one for itself.
const MAX_COMMUNICATORS: u32 = 63;
/// States of freed communicators that are kept: enough for a loop that makes the rows and columns of a few grids.
const MAX_IDLE: usize = 8;
/// Bytes that their plans may take together. A call that needs more takes much longer than setting up anew.
const MAX_IDLE_BYTES: u64 = 8 << 20;

/// All that goalc keeps for a communicator.
pub struct State {
    pub context: Context,
    pub transfers: Transfers,
    /// Tells it from other states with the same members, and is higher for later ones. Its rank 0 alone gives it,
    /// because threads that set up at the same time count in another order on each rank.
    number: i64,
    /// Its ranks in `MPI_COMM_WORLD`.
    members: Vec<usize>,
}

// SAFETY: a state shares nothing with others but the domain, and MPI lets one thread at a time call collectives on a
// communicator.
unsafe impl Send for State {}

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
    let domain = unsafe { Communicator::mpi_domain(RSMPI_COMM_WORLD, MAX_COMMUNICATORS, &SETTINGS.options) };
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
    let footprint = state.context.footprint();
    if let Some(Pool { idle, .. }) = pool().as_mut().filter(|_| footprint <= MAX_IDLE_BYTES) {
        idle.push(IdleState { state, footprint });
        while idle.len() > MAX_IDLE || idle.iter().map(|idle| idle.footprint).sum::<u64>() > MAX_IDLE_BYTES {
            idle.remove(0);
        }
    }
}

/// A state for a communicator, or the reason why all its ranks pass their calls on.
///
/// # Safety
/// All ranks of a live communicator must call this.
pub unsafe fn acquire(comm: MPI_Comm) -> Result<Box<State>, Reason> {
    static NEXT_NUMBER: AtomicI64 = AtomicI64::new(1);
    // SAFETY: the caller promises it.
    let members = unsafe { world_ranks(comm) }?;
    // Each rank frees and evicts in its own order, so an idle state serves only if all ranks offer the same one.
    let candidate = take_newest_idle(&members);
    let offer = candidate.as_ref().map_or(0, |state| state.number);
    let mut rank = 0;
    // SAFETY: the communicator is live.
    unsafe { PMPI_Comm_rank(comm, &mut rank) };
    let own_number = if rank == 0 { NEXT_NUMBER.fetch_add(1, Ordering::Relaxed) } else { 0 };
    // SAFETY: the caller promises it.
    let [highest, negated_lowest, number] = unsafe { native::largest(comm, [offer, -offer, own_number]) };
    if let Some(state) = candidate.filter(|_| highest == -negated_lowest) {
        return Ok(state);
    }
    // SAFETY: the caller promises it.
    on_large_stack(|| unsafe { create(comm, members, number) })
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
    let reserved = reserve_tags();
    // SAFETY: the caller promises it.
    let is_any_rank_full = unsafe { native::largest(comm, [reserved.is_none().into()]) } == [1];
    let (tags, may_have_gpus) = reserved.filter(|_| !is_any_rank_full).ok_or(Reason::TooManyCommunicators)?;
    // SAFETY: all ranks make the same calls of it.
    let allgather = |own: &[u64]| unsafe { native::allgather(comm, members.len(), own) };
    let context = Communicator::from_mpi_group(tags, &members, &SETTINGS.options, &allgather)
        .and_then(|world| Context::new(&world, may_have_gpus))
        .unwrap_or_else(|error| log::fail(error));
    Ok(Box::new(State { context, transfers: Transfers::new(members.len()), number, members }))
}

/// The rank in `MPI_COMM_WORLD` of each of a communicator's ranks, unless goalc leaves such a communicator to MPI.
///
/// It asks no other rank, since a process that was spawned or connected need not have this library.
///
/// # Safety
/// The communicator must be live.
unsafe fn world_ranks(comm: MPI_Comm) -> Result<Vec<usize>, Reason> {
    // SAFETY: each call writes only its results, and both lists have an entry for each rank.
    unsafe {
        let (mut is_inter, mut size) = (0, 0);
        PMPI_Comm_test_inter(comm, &mut is_inter);
        PMPI_Comm_size(comm, &mut size);
        if is_inter != 0 {
            return Err(Reason::Intercommunicator);
        } else if size == 1 && !SETTINGS.has_user_schedule() {
            return Err(Reason::Alone);
        }
        let (mut group, mut world, mut relation) = (RSMPI_GROUP_NULL, RSMPI_GROUP_NULL, RSMPI_UNEQUAL);
        PMPI_Comm_group(comm, &mut group);
        PMPI_Comm_group(RSMPI_COMM_WORLD, &mut world);
        let ranks: Vec<c_int> = (0..size).collect();
        let mut translated = ranks.clone();
        // Translating can take quadratic time, which a duplicate of the whole world need not pay.
        PMPI_Group_compare(group, world, &mut relation);
        if relation != RSMPI_IDENT {
            PMPI_Group_translate_ranks(group, size, ranks.as_ptr(), world, translated.as_mut_ptr());
        }
        PMPI_Group_free(&mut group);
        PMPI_Group_free(&mut world);
        // `MPI_UNDEFINED` is negative.
        translated.into_iter().map(|rank| usize::try_from(rank).map_err(|_| Reason::OutsideWorld)).collect()
    }
}
