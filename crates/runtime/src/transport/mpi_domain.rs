//! A private duplicate of an MPI communicator, which carries the messages of one or more groups of its ranks.
//!
//! Making an MPI communicator is not safe at every moment: in Open MPI it can deadlock with the program's pending
//! `MPI_Comm_idup`. So the preload makes one domain while MPI starts, and keeps the messages of the program's
//! communicators apart by their tags. Each process cuts the tags into blocks, and gives one to each group that it is
//! in. A message has a tag from its receiver's block, so the ranks of a group need not find a block that all have free.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use goalc_base::{Error, Result};
use mpi::ffi::*;

use super::mpi_finalize::is_finalized;

/// The largest tag that MPI promises.
const PROMISED_TAG: c_int = 32767;
/// Tags in a block, below which a domain has fewer blocks instead. A run needs one for each message to the same peer.
const SMALLEST_BLOCK: u32 = 1 << 17;
/// Tags that each group has for traffic outside its schedules. Those of all groups lie in block 0.
pub const CONTROL_TAGS: u32 = 3;

/// Calls MPI with one result, passed by pointer as `$out`.
macro_rules! result_of {
    (|$out:ident| $call:expr) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        let $out = result.as_mut_ptr();
        $call;
        result.assume_init()
    }};
}
pub(super) use result_of;

/// A private duplicate of an MPI communicator. Its errors are fatal, so no return code needs reading.
#[doc(hidden)]
pub struct MpiDomain {
    pub(super) communicator: MPI_Comm,
    rank: usize,
    host_leaders: Vec<usize>,
    pub(super) is_oversubscribed: bool,
    /// A power of two.
    pub(super) tags_per_block: u32,
    free_blocks: Mutex<Vec<u32>>,
}

// SAFETY: a handle is a plain value. The program's level of thread support says which threads may call MPI with it.
unsafe impl Send for MpiDomain {}
// SAFETY: as above.
unsafe impl Sync for MpiDomain {}

/// The tags by which this process receives the messages of one group. Dropping it frees them.
#[doc(hidden)]
pub struct TagBlock {
    pub(super) domain: Arc<MpiDomain>,
    /// No other block of this process has it, and it is below the number of groups and one.
    pub number: u32,
}

impl MpiDomain {
    /// Collective. Each process can be in `max_groups` groups at a time, or in fewer if MPI has few tags.
    ///
    /// # Safety
    /// The handle must be null or that of a live communicator.
    pub(crate) unsafe fn new(parent: MPI_Comm, max_groups: u32, has_progress_thread: bool) -> Result<Arc<Self>> {
        // SAFETY: the caller vouches for the handle, and each call writes only its one result.
        unsafe {
            if parent == RSMPI_COMM_NULL || result_of!(|flag| PMPI_Comm_test_inter(parent, flag)) != 0 {
                return Err(Error::usage("schedules run on intracommunicators only"));
            }
            if has_progress_thread && result_of!(|level| PMPI_Query_thread(level)) < RSMPI_THREAD_MULTIPLE {
                return Err(Error::usage("a progress thread needs MPI to be started with MPI_THREAD_MULTIPLE"));
            }
            // Unlike a duplicate, a split does not run the program's attribute callbacks.
            let communicator = result_of!(|new| PMPI_Comm_split(parent, 0, 0, new));
            PMPI_Comm_set_errhandler(communicator, RSMPI_ERRORS_ARE_FATAL);
            let rank = result_of!(|rank| PMPI_Comm_rank(communicator, rank)) as usize;
            let (leader, is_oversubscribed) = inspect_host(communicator, rank);
            let host_leaders = allgather(communicator, &[leader]).into_iter().map(|leader| leader as usize).collect();
            let tags = largest_tag(parent) + 1;
            let blocks = (tags / SMALLEST_BLOCK).clamp(2, max_groups.max(1) + 1);
            let tags_per_block = 1 << (tags / blocks).ilog2();
            let free_blocks = Mutex::new((1..blocks).collect());
            Ok(Arc::new(Self { communicator, rank, host_leaders, is_oversubscribed, tags_per_block, free_blocks }))
        }
    }

    /// Takes a block of tags, unless all are in use.
    pub fn reserve_tags(self: &Arc<Self>) -> Option<TagBlock> {
        Some(TagBlock { number: self.free_blocks().pop()?, domain: self.clone() })
    }

    fn free_blocks(&self) -> MutexGuard<'_, Vec<u32>> {
        self.free_blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Collective. Every rank's numbers, one rank after the other.
    pub(crate) fn allgather(&self, own: &[u64]) -> Vec<u64> {
        // SAFETY: the communicator lives as long as this does.
        unsafe { allgather(self.communicator, own) }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.host_leaders.len()
    }

    /// The lowest rank on a rank's host.
    pub(crate) fn host_leader(&self, rank: usize) -> usize {
        self.host_leaders[rank]
    }
}

impl TagBlock {
    pub(crate) fn domain(&self) -> &MpiDomain {
        &self.domain
    }
}

impl Drop for MpiDomain {
    fn drop(&mut self) {
        if !is_finalized() {
            // SAFETY: the communicator is this domain's own, and every group that used it is gone.
            unsafe { PMPI_Comm_free(&mut self.communicator) };
        }
    }
}

impl Drop for TagBlock {
    fn drop(&mut self) {
        self.domain.free_blocks().push(self.number);
    }
}

/// # Safety
/// All ranks of a live intracommunicator must call this, with equally many numbers.
unsafe fn allgather(communicator: MPI_Comm, own: &[u64]) -> Vec<u64> {
    // SAFETY: the caller promises it, and there is room for each rank's numbers.
    unsafe {
        let mut all = vec![0_u64; own.len() * result_of!(|size| PMPI_Comm_size(communicator, size)) as usize];
        let (count, datatype) = (own.len() as c_int, RSMPI_UINT64_T);
        PMPI_Allgather(own.as_ptr().cast(), count, datatype, all.as_mut_ptr().cast(), count, datatype, communicator);
        all
    }
}

/// Finds the lowest rank on this host, and whether the host's ranks outnumber the processors that they have between them.
///
/// # Safety
/// All ranks of a live intracommunicator must call this.
unsafe fn inspect_host(communicator: MPI_Comm, rank: usize) -> (u64, bool) {
    let own_processors = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    // SAFETY: the caller promises it.
    let (members, online) = unsafe {
        let mut host =
            result_of!(|new| PMPI_Comm_split_type(communicator, RSMPI_COMM_TYPE_SHARED, 0, RSMPI_INFO_NULL, new));
        let members = allgather(host, &[rank as u64, own_processors]);
        PMPI_Comm_free(&mut host);
        (members, libc::sysconf(libc::_SC_NPROCESSORS_ONLN).max(1) as u64)
    };
    // The sum is right where each rank is bound to its own processors, and the host's count where all roam.
    let processors = members.chunks(2).map(|member| member[1]).sum::<u64>().min(online);
    let yields = std::env::var("OMPI_MCA_mpi_yield_when_idle").is_ok_and(|value| value == "1");
    (members[0], members.len() as u64 / 2 > processors || yields)
}

/// # Safety
/// The communicator must be live.
unsafe fn largest_tag(communicator: MPI_Comm) -> u32 {
    let (mut tag, mut is_known) = (ptr::null::<c_int>(), 0);
    // SAFETY: the value of this attribute points to an `int`.
    unsafe {
        // A program that uses only MPI 4's sessions has no world, and its communicators have the attribute instead.
        let holder = if result_of!(|flag| PMPI_Initialized(flag)) == 0 { communicator } else { RSMPI_COMM_WORLD };
        PMPI_Comm_get_attr(holder, MPI_TAG_UB as c_int, (&raw mut tag).cast(), &mut is_known);
        (if is_known == 0 { PROMISED_TAG } else { *tag }) as u32
    }
}
