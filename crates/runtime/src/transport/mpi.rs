//! Ranks as MPI processes. This is the only module of the library that calls MPI.
//!
//! Calls go to `PMPI_`, so that a preloaded goalc never meets its own traffic. The duplicate communicator's errors are
//! fatal, so no return code needs reading.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use goalc_base::digest;
use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;
use mpi::ffi::*;

use super::ring::ring_bytes;
use super::{Letter, Token, Transfer, Transport};
use crate::communicator::agreement::different;
use crate::communicator::{Communicator, Options};
use crate::execute::executable::Way;
use crate::memory::{Arena, Span};

/// Letters take the lowest tags, in turns, so that those of one exchange are never taken for the next one's.
const LETTER_TAGS: u32 = 2;
/// The largest tag that MPI promises.
const PROMISED_TAG: c_int = 32767;

/// Calls MPI with one result, passed by pointer as `$out`.
macro_rules! result_of {
    (|$out:ident| $call:expr) => {{
        let mut result = MaybeUninit::zeroed();
        let $out = result.as_mut_ptr();
        $call;
        result.assume_init()
    }};
}

pub struct Mpi {
    communicator: MPI_Comm,
    rank: u32,
    id_space: u32,
    is_synchronous: bool,
    is_crowded: bool,
    window: Option<Window>,
    requests: Vec<MPI_Request>,
    tokens: Vec<Token>,
    finished: Vec<c_int>,
    exchange: Exchange,
}

/// The inward rings of each rank of this host.
struct Window {
    handle: MPI_Win,
    /// In ascending order.
    members: Vec<u32>,
    rings: Vec<Span>,
}

#[derive(Default)]
struct Exchange {
    number: u32,
    outgoing: Vec<Letter>,
    sends: Vec<MPI_Request>,
    barrier: Option<MPI_Request>,
    incoming: Vec<Letter>,
}

// SAFETY: handles are plain values. Only the progress thread moves them, and `new` makes sure that MPI allows it.
unsafe impl Send for Mpi {}

impl Communicator {
    /// Joins the processes of an MPI intracommunicator, all of which must call this. It uses a duplicate.
    ///
    /// Dropping the last clone and the last plan frees the duplicate, which is collective too.
    pub fn from_mpi(communicator: &impl mpi::traits::Communicator, options: &Options) -> Result<Self> {
        // SAFETY: the handle is that of a live communicator.
        unsafe { Self::from_mpi_handle(ptr::from_ref::<MPI_Comm>(&communicator.as_raw()).cast(), options) }
    }

    /// The same for a program that reaches MPI in another way than through version 0.8 of the crate `mpi`.
    ///
    /// # Safety
    /// `handle` must point to an `MPI_Comm` of the MPI library that goalc was built with, which has been initialised.
    pub unsafe fn from_mpi_handle(handle: *const c_void, options: &Options) -> Result<Self> {
        // SAFETY: the caller vouches for the pointer.
        let (transport, rank, hosts) = Mpi::new(unsafe { *handle.cast() }, options)?;
        Self::new(rank, hosts, Box::new(transport), options)
    }
}

impl Mpi {
    /// Collective. Also returns this rank and the hosts.
    fn new(host_communicator: MPI_Comm, options: &Options) -> Result<(Self, usize, Hosts)> {
        // SAFETY: the handle is live, as it came from a live communicator, and each buffer has the stated length.
        unsafe {
            if host_communicator == RSMPI_COMM_NULL
                || result_of!(|flag| PMPI_Comm_test_inter(host_communicator, flag)) != 0
            {
                return Err(Error::usage("schedules run on intracommunicators only"));
            }
            if options.progress_thread && result_of!(|level| PMPI_Query_thread(level)) < RSMPI_THREAD_MULTIPLE {
                return Err(Error::usage("a progress thread needs MPI to be started with MPI_THREAD_MULTIPLE"));
            }
            // Unlike a duplicate, a split does not run the host's attribute callbacks.
            let mut communicator = result_of!(|new| PMPI_Comm_split(host_communicator, 0, 0, new));
            PMPI_Comm_set_errhandler(communicator, RSMPI_ERRORS_ARE_FATAL);
            let (rank, size) = (
                result_of!(|rank| PMPI_Comm_rank(communicator, rank)),
                result_of!(|size| PMPI_Comm_size(communicator, size)),
            );
            if let Err(error) = compare_options(communicator, size as usize, options) {
                PMPI_Comm_free(&mut communicator);
                return Err(error);
            }
            let mut host =
                result_of!(|new| PMPI_Comm_split_type(communicator, RSMPI_COMM_TYPE_SHARED, 0, RSMPI_INFO_NULL, new));
            let (mut leader, mut leaders) = (rank, vec![0; size as usize]);
            PMPI_Bcast((&raw mut leader).cast(), 1, RSMPI_INT32_T, 0, host);
            PMPI_Allgather(
                (&raw const leader).cast(),
                1,
                RSMPI_INT32_T,
                leaders.as_mut_ptr().cast(),
                1,
                RSMPI_INT32_T,
                communicator,
            );
            let members: Vec<u32> = (0..size as u32).filter(|&other| leaders[other as usize] == leader).collect();
            let is_crowded = members.len() > processors(host)
                || std::env::var("OMPI_MCA_mpi_yield_when_idle").is_ok_and(|value| value == "1");
            let window = (options.shared_memory && !options.synchronous && members.len() > 1)
                .then(|| Window::new(host, members));
            PMPI_Comm_free(&mut host);
            let (mut largest_tag, mut is_known) = (ptr::null::<c_int>(), 0);
            PMPI_Comm_get_attr(RSMPI_COMM_WORLD, MPI_TAG_UB as c_int, (&raw mut largest_tag).cast(), &mut is_known);
            let tags = if is_known == 0 { PROMISED_TAG } else { *largest_tag } as u32 + 1 - LETTER_TAGS;
            let (requests, tokens, finished, exchange) = Default::default();
            let (id_space, is_synchronous) = ((1 << tags.ilog2()).min(options.id_space), options.synchronous);
            let mpi = Self {
                communicator,
                rank: rank as u32,
                id_space,
                is_synchronous,
                is_crowded,
                window,
                requests,
                tokens,
                finished,
                exchange,
            };
            Ok((mpi, rank as usize, Hosts::new(leaders.into_iter().map(|leader: c_int| leader as usize))))
        }
    }
}

/// Ranks that differ in these would wait for each other in different places, for ever.
unsafe fn compare_options(communicator: MPI_Comm, size: usize, options: &Options) -> Result<()> {
    const NAMES: [&str; 3] = ["machines", "choices about shared memory", "choices about synchronous sends"];
    let own = [digest(&format!("{:?}", options.machine)), options.shared_memory.into(), options.synchronous.into()];
    let (mut all, count) = (vec![own; size], own.len() as c_int);
    // SAFETY: the caller passes a live communicator of that size, and there is room for each rank's numbers.
    unsafe {
        PMPI_Allgather(
            own.as_ptr().cast(),
            count,
            RSMPI_UINT64_T,
            all.as_mut_ptr().cast(),
            count,
            RSMPI_UINT64_T,
            communicator,
        )
    };
    let difference =
        |rank: usize| Some(different(rank, NAMES[(0..own.len()).find(|&at| all[rank][at] != all[0][at])?]));
    (1..size).find_map(difference).map_or(Ok(()), Err)
}

/// The processors that the ranks of a host have between them, whether each is bound to its own or all roam.
unsafe fn processors(host: MPI_Comm) -> usize {
    let (own, mut all) = (std::thread::available_parallelism().map_or(1, usize::from) as u64, 0_u64);
    // SAFETY: the caller passes a live communicator, and each buffer has one element.
    unsafe { PMPI_Allreduce((&raw const own).cast(), (&raw mut all).cast(), 1, RSMPI_UINT64_T, RSMPI_SUM, host) };
    // SAFETY: it takes no pointers.
    all.min(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u64) as usize
}

impl Window {
    unsafe fn new(host: MPI_Comm, members: Vec<u32>) -> Self {
        let (ring, count) = (ring_bytes(members.len()), members.len());
        // SAFETY: the caller passes a live communicator. Each rank's part has a line to spare for alignment, which is the
        // same in every process as mappings start on pages, and the barrier comes before any use of the rings.
        unsafe {
            let (bytes, mut own) = ((count * ring + Arena::LINE) as MPI_Aint, ptr::null_mut::<c_void>());
            let handle = result_of!(|window| PMPI_Win_allocate_shared(
                bytes,
                1,
                RSMPI_INFO_NULL,
                host,
                (&raw mut own).cast(),
                window
            ));
            let rings_of = |member: usize| {
                let (mut size, mut unit, mut start) = (0, 0, ptr::null_mut::<u8>());
                PMPI_Win_shared_query(handle, member as c_int, &mut size, &mut unit, (&raw mut start).cast());
                Span::new(start.add(start.align_offset(Arena::LINE)), count * ring)
            };
            let rings: Vec<_> = (0..count).map(rings_of).collect();
            let inward = rings[result_of!(|rank| PMPI_Comm_rank(host, rank)) as usize];
            (0..count).for_each(|member| crate::transport::ring::clear(inward.slice(member * ring, ring)));
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            PMPI_Barrier(host);
            Self { handle, members, rings }
        }
    }
}

impl Transport for Mpi {
    fn rings(&self, peer: u32) -> Option<[Span; 2]> {
        let Window { members, rings, .. } = self.window.as_ref()?;
        let (own, other, bytes) =
            (members.binary_search(&self.rank).ok()?, members.binary_search(&peer).ok()?, ring_bytes(members.len()));
        Some([rings[other].slice(own * bytes, bytes), rings[own].slice(other * bytes, bytes)])
    }

    fn id_space(&self) -> u32 {
        self.id_space
    }

    fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    fn reserve(&mut self, transfers: usize) {
        self.requests.reserve(transfers);
        self.tokens.reserve(transfers);
        self.finished.reserve(transfers);
    }

    fn post(&mut self, way: Way, peer: u32, Transfer { token, id, data }: Transfer) {
        let (start, count, peer) = (data.as_ptr().cast::<c_void>(), data.len() as c_int, peer as c_int);
        let tag = (LETTER_TAGS + (id & (self.id_space - 1))) as c_int;
        // SAFETY: the span stays valid, and is left alone, until the request finishes or the process aborts. Lowering has
        // cut it to fit an `int`.
        self.requests.push(unsafe {
            result_of!(|request| match way {
                Way::Receive => PMPI_Irecv(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
                Way::Send if self.is_synchronous =>
                    PMPI_Issend(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
                Way::Send => PMPI_Isend(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
            })
        });
        self.tokens.push(token);
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        let Self { requests, tokens, finished, .. } = self;
        finished.clear();
        finished.reserve(requests.len());
        // SAFETY: there is room for an index for each request, and MPI says how many it wrote. None is `MPI_UNDEFINED`.
        unsafe {
            let count = result_of!(|count| PMPI_Testsome(
                requests.len() as c_int,
                requests.as_mut_ptr(),
                count,
                finished.as_mut_ptr(),
                RSMPI_STATUSES_IGNORE
            ));
            finished.set_len(count.max(0) as usize);
        }
        finished.sort_unstable();
        for &position in finished.iter().rev() {
            requests.swap_remove(position as usize);
            done.push(tokens.swap_remove(position as usize));
        }
        Ok(())
    }

    /// The host's own messages move only while MPI is being called.
    fn attend(&mut self) -> Result<()> {
        if self.requests.is_empty() {
            // SAFETY: it only looks. The next exchange's letters have the tag, and are seldom there to be found.
            unsafe {
                result_of!(|flag| PMPI_Iprobe(
                    self.rank as c_int,
                    (self.exchange.number as c_int + 1) & 1,
                    self.communicator,
                    flag,
                    RSMPI_STATUS_IGNORE
                ))
            };
        }
        Ok(())
    }

    fn has_left(&self, _: u32) -> bool {
        false
    }

    fn send_letters(&mut self, letters: Vec<Letter>) {
        let Self { exchange, communicator, .. } = self;
        *exchange = Exchange { number: (exchange.number + 1) % LETTER_TAGS, outgoing: letters, ..Exchange::default() };
        for (to, bytes) in &exchange.outgoing {
            let (count, to, tag) = (bytes.len() as c_int, *to as c_int, exchange.number as c_int);
            // SAFETY: the letter is kept until the exchange is over, and its length was checked.
            exchange.sends.push(unsafe {
                result_of!(|request| PMPI_Issend(
                    bytes.as_ptr().cast(),
                    count,
                    RSMPI_UINT8_T,
                    to,
                    tag,
                    *communicator,
                    request
                ))
            });
        }
    }

    /// A rank enters the barrier once all its letters have been taken, so when the barrier ends none is on its way.
    fn collect_letters(&mut self) -> Result<Option<Vec<Letter>>> {
        let (communicator, Exchange { number, outgoing, sends, barrier, incoming }) =
            (self.communicator, &mut self.exchange);
        // SAFETY: each letter is received into as many bytes as the probe found, and the requests are live.
        unsafe {
            let mut status: MPI_Status = std::mem::zeroed();
            while result_of!(|flag| PMPI_Iprobe(RSMPI_ANY_SOURCE, *number as c_int, communicator, flag, &mut status))
                != 0
            {
                let count = result_of!(|count| PMPI_Get_count(&status, RSMPI_UINT8_T, count));
                let mut bytes = vec![0_u8; count as usize];
                PMPI_Recv(
                    bytes.as_mut_ptr().cast(),
                    count,
                    RSMPI_UINT8_T,
                    status.MPI_SOURCE,
                    *number as c_int,
                    communicator,
                    RSMPI_STATUS_IGNORE,
                );
                incoming.push((status.MPI_SOURCE as usize, bytes));
            }
            let (count, requests) = (sends.len() as c_int, sends.as_mut_ptr());
            if let Some(request) = barrier {
                if result_of!(|flag| PMPI_Test(request, flag, RSMPI_STATUS_IGNORE)) != 0 {
                    *outgoing = Vec::new();
                    return Ok(Some(std::mem::take(incoming)));
                }
            } else if result_of!(|flag| PMPI_Testall(count, requests, flag, RSMPI_STATUSES_IGNORE)) != 0 {
                *barrier = Some(result_of!(|request| PMPI_Ibarrier(communicator, request)));
            }
        }
        Ok(None)
    }

    /// Requests in flight point into the host's buffers and cannot be taken back, so there is no returning.
    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        let status = error.kind().exit_status().into();
        // There is nowhere left to report a failure to write.
        let _ =
            std::io::Write::write_all(&mut std::io::stderr(), format!("error: {}\n", add_waiting(error)).as_bytes());
        goalc_base::files::discard_unfinished();
        // SAFETY: it takes no pointers.
        unsafe { PMPI_Abort(RSMPI_COMM_WORLD, status) };
        std::process::exit(status)
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // SAFETY: nothing is in flight, and the rings' users go with this.
        unsafe {
            if std::thread::panicking() {
                self.fail(Error::failed(format!("rank {} panicked", self.rank)), &|error| error);
            } else if result_of!(|flag| PMPI_Finalized(flag)) == 0 {
                if let Some(window) = &mut self.window {
                    PMPI_Win_free(&mut window.handle);
                }
                PMPI_Comm_free(&mut self.communicator);
            }
        }
    }
}
