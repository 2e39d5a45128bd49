//! The collectives that only move data: bcast, gather, scatter, allgather, alltoall and their `v` forms.
//!
//! MPI requires each receive count to equal the send count, but many programs give the capacity of their buffer, and
//! Open MPI runs them. A rank therefore cannot tell from its own arguments how much the others move, and must not choose
//! an algorithm, or pass the call on, by them. So a call has up to two phases:
//!
//! 1. The senders announce their blocks in envelopes, by a collective of the same pattern. If every block fits its
//!    envelope, that is all.
//! 2. Otherwise the blocks follow in a job with the announced sizes, which is run or passed on like any other.
//!
//! As with a receive, a block that is shorter than its count leaves the rest untouched, and a longer one is truncated
//! and reported. The senders of a gather hear nothing in the first phase, so [`Transfers::gather`] differs.

use std::ops::Range;

use goalc::collective::Call;
use goalc::schedule::Collective;
use mpi::ffi::MPI_Comm;

use crate::admission::{CountHistory, digest};
use crate::buffer::{Buffer, Staging, staging};
use crate::context::{Context, Route};
use crate::envelope::{Capacity, Envelopes, Summary};
use crate::job::{Counts, Job};
use crate::log::Reason;
use crate::native::{self, ByteTransfer};

/// The collectives that this module runs.
const COLLECTIVES: [Collective; 5] =
    [Collective::Bcast, Collective::Gather, Collective::Scatter, Collective::Allgather, Collective::Alltoall];

/// A call whose arguments have been read. Each buffer has one block, or one for each rank.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub collective: Collective,
    /// Whether it is the `v` form.
    pub is_varying: bool,
    pub root: usize,
    /// In place, this is part of what is received.
    pub sent: Option<Buffer>,
    pub received: Option<Buffer>,
    pub is_in_place: bool,
}

/// A call that has been run.
#[derive(Clone, Copy, Default)]
pub struct Completion {
    /// Why the MPI library moved the data, if it did.
    pub passed_on: Option<Reason>,
    /// Whether a block was longer than this rank's count for it.
    pub is_truncated: bool,
}

/// What a communicator remembers of the calls of one MPI function.
struct History {
    capacity: Capacity,
    counts: CountHistory,
    /// For a gather: this rank's smallest block since the last vote.
    smallest_block: usize,
    /// For a gather: whether blocks have been so large that it pays to announce them to all ranks.
    announces_to_all: bool,
}

/// The state of these collectives on one communicator.
pub struct Transfers {
    outgoing: Envelopes,
    incoming: Envelopes,
    /// In the order of [`COLLECTIVES`], for equal counts and for the `v` form.
    histories: [[History; 2]; COLLECTIVES.len()],
}

impl Transfer {
    #[inline(always)]
    pub fn summary(&self) -> Summary {
        let is_on_gpu = |buffer: &Option<Buffer>| buffer.as_ref().is_some_and(|buffer| buffer.is_on_gpu);
        Summary {
            largest: self.sent.as_ref().map_or(0, Buffer::largest_block),
            is_on_gpu: is_on_gpu(&self.sent) || is_on_gpu(&self.received),
            has_new_counts: false,
        }
    }

    /// Fills the envelopes of a rank among so many, and returns the collective `pattern` that delivers them.
    #[inline(always)]
    pub fn fill_envelopes<'a>(
        &self,
        pattern: Collective,
        (rank, ranks): (usize, usize),
        (outgoing, incoming): (&'a mut Envelopes, &'a mut Envelopes),
        capacity: usize,
        summary: Summary,
    ) -> Call<'a> {
        let num_incoming = match pattern {
            Collective::Bcast | Collective::Scatter => 1,
            Collective::Gather if rank != self.root => 0,
            _ => ranks,
        };
        incoming.reshape(num_incoming, capacity);
        outgoing.reshape(self.sent.as_ref().map_or(0, |sent| sent.num_blocks), capacity);
        if let Some(sent) = &self.sent {
            let envelopes = if pattern == Collective::Bcast { &mut *incoming } else { &mut *outgoing };
            for block in 0..sent.num_blocks {
                let room = envelopes.address(block, sent.block_bytes(block), summary);
                if summary.largest <= capacity {
                    sent.read_block(block, room);
                }
            }
        }
        let call = match pattern {
            Collective::Bcast => Call::in_place(pattern, incoming.as_bytes()),
            _ => Call::new(pattern, outgoing.as_bytes(), incoming.as_bytes()),
        };
        call.root(self.root_of(pattern))
    }

    #[inline(always)]
    fn root_of(&self, pattern: Collective) -> usize {
        if pattern == Collective::Allgather { 0 } else { self.root }
    }

    /// Delivers the blocks of all envelopes, and says whether there was room for them.
    #[inline(always)]
    pub fn open_envelopes(&self, incoming: &Envelopes) -> bool {
        let mut has_room = true;
        if let Some(received) = &self.received {
            for block in 0..incoming.count() {
                has_room &= received.write_block(block, incoming.data(block));
            }
        }
        has_room
    }

    /// A digest of all that this rank's plan depends on, if the counts that it gave are right.
    fn digest(&self) -> u64 {
        let sizes = |buffer: &Option<Buffer>| buffer.as_ref().map(Buffer::block_sizes);
        digest(&(self.root, sizes(&self.sent), sizes(&self.received)))
    }

    /// Whether MPI can run this rank's call beside the others' calls on the same number of bytes. MPICH cannot always:
    /// it cuts a long allgatherv into pieces by the extent of each rank's own datatype.
    fn matches_bytes_in_mpi(&self) -> bool {
        let is_cut = cfg!(not(open_mpi)) && self.is_varying && self.collective == Collective::Allgather;
        !is_cut || self.received.is_none_or(|received| received.layout.is_like_bytes())
    }

    /// Whether no other rank can know all of this rank's counts.
    #[inline(always)]
    fn has_private_counts(&self) -> bool {
        self.is_varying && self.collective != Collective::Allgather
    }
}

impl Transfers {
    pub fn new(ranks: usize) -> Self {
        let history = |collective| History {
            capacity: Capacity::new(collective, ranks),
            counts: CountHistory::default(),
            smallest_block: usize::MAX,
            announces_to_all: false,
        };
        let histories = COLLECTIVES.map(|collective| [history(collective), history(collective)]);
        Self { outgoing: Envelopes::default(), incoming: Envelopes::default(), histories }
    }

    #[inline(always)]
    fn history(&mut self, transfer: &Transfer) -> &mut History {
        let position = COLLECTIVES.iter().position(|&collective| collective == transfer.collective);
        &mut self.histories[position.expect("a transfer only moves data")][usize::from(transfer.is_varying)]
    }

    /// Runs a call, or says why all ranks leave it to MPI.
    ///
    /// # Safety
    /// All ranks of `comm`, which these are the state and the context of, must be making the call.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        context: &mut Context,
        comm: MPI_Comm,
        transfer: &Transfer,
    ) -> Result<Completion, Reason> {
        let route = context.route(transfer.collective, !transfer.is_varying);
        if route == Route::Mpi {
            return Err(Reason::Setting);
        } else if transfer.collective == Collective::Gather {
            // SAFETY: the caller promises it.
            return unsafe { self.gather(context, comm, transfer, route) };
        }
        let history = self.history(transfer);
        // All data is for a user's schedule to move.
        let capacity = if route == Route::Library { history.capacity.bytes } else { 0 };
        let has_new_counts = transfer.has_private_counts() && history.counts.is_new(transfer.digest());
        let own = Summary { has_new_counts, ..transfer.summary() };
        // SAFETY: the caller promises it, and the capacity follows only what all ranks have heard.
        let passed_on = unsafe { self.announce(context, comm, transfer, transfer.collective, capacity, own) };

        let all = self.incoming.summary();
        let fits = all.largest <= capacity;
        let history = self.history(transfer);
        history.capacity.follow(all.largest);
        let admitted = match transfer.has_private_counts() {
            true => history.counts.admit(all.has_new_counts && !fits, |agreed| agreed),
            false => Ok(()),
        };
        if fits {
            return Ok(Completion { passed_on, is_truncated: !transfer.open_envelopes(&self.incoming) });
        }
        let admitted = if all.is_on_gpu { Err(Reason::Gpu) } else { admitted };
        // SAFETY: the caller promises it.
        unsafe { move_blocks(context, comm, *transfer, self.incoming.block_sizes(), admitted) }
    }

    /// The first phase, by the collective `pattern`. Says why MPI ran it, if it did.
    ///
    /// # Safety
    /// All ranks of `comm` must call this with the same pattern and capacity.
    #[inline(always)]
    unsafe fn announce(
        &mut self,
        context: &mut Context,
        comm: MPI_Comm,
        transfer: &Transfer,
        pattern: Collective,
        capacity: usize,
        summary: Summary,
    ) -> Option<Reason> {
        let Self { outgoing, incoming, .. } = self;
        let (root, bytes) = (transfer.root_of(pattern), Envelopes::bytes_for(capacity));
        let call =
            transfer.fill_envelopes(pattern, (context.rank, context.size), (outgoing, incoming), capacity, summary);
        let reason = context.envelope_planner.try_run(pattern, root, bytes, call).err()?;
        let (src, dst) = (outgoing.as_bytes().as_ptr(), incoming.as_bytes().as_mut_ptr());
        let sizes = &[bytes];
        let in_mpi =
            ByteTransfer { collective: pattern, is_varying: false, root, src, sent: sizes, dst, received: sizes };
        // SAFETY: all ranks have been refused alike, and the envelopes are as many as the pattern needs.
        unsafe { in_mpi.run(comm) };
        Some(reason)
    }

    /// A sender of a small block must not wait for the root, so it cannot learn what the others send. Each block that
    /// does not fit its envelope therefore goes straight to the root. Now and then the ranks vote on the capacity, and
    /// on whether blocks are large enough to be announced to all ranks, after which any algorithm can gather them.
    ///
    /// # Safety
    /// As for [`Transfers::run`].
    unsafe fn gather(
        &mut self,
        context: &mut Context,
        comm: MPI_Comm,
        transfer: &Transfer,
        route: Route,
    ) -> Result<Completion, Reason> {
        let own = transfer.summary();
        let history = self.history(transfer);
        let (capacity, announces_to_all) = if route == Route::Library {
            // SAFETY: the caller promises it.
            unsafe { history.admit_gather(comm, transfer, own.largest) }?;
            (history.capacity.bytes, history.announces_to_all)
        } else {
            (0, true)
        };
        let pattern = if announces_to_all { Collective::Allgather } else { Collective::Gather };
        // SAFETY: the caller promises it, and the pattern and the capacity change only by a vote.
        let passed_on = unsafe { self.announce(context, comm, transfer, pattern, capacity, own) };
        let all = self.incoming.summary();
        if own.largest.max(all.largest) <= capacity {
            return Ok(Completion { passed_on, is_truncated: !transfer.open_envelopes(&self.incoming) });
        }
        let sizes = self.incoming.block_sizes();
        if announces_to_all && (all.is_on_gpu || !transfer.is_varying) && are_equal(&sizes) {
            let admitted = if all.is_on_gpu { Err(Reason::Gpu) } else { Ok(()) };
            // SAFETY: the caller promises it, and all ranks have heard all sizes.
            return unsafe { move_blocks(context, comm, *transfer, sizes, admitted) };
        }
        let is_truncated = !self.gather_directly(context, transfer, &sizes, capacity);
        Ok(Completion { passed_on: None, is_truncated })
    }

    /// Completes a gather in which some blocks did not fit their envelopes. Says whether there was room for all.
    fn gather_directly(&self, context: &mut Context, transfer: &Transfer, sizes: &[usize], capacity: usize) -> bool {
        let (ranks, root) = (context.size, transfer.root);
        let sent = transfer.sent.expect("every rank has a block in a gather");
        let Some(received) = &transfer.received else {
            if sent.bytes > capacity {
                context.run(&exchange(sent, only(root, sent.bytes, ranks), Buffer::empty(), vec![0; ranks]));
            }
            return true;
        };
        let mut has_room = true;
        // The blocks on either side of the root's own are adjacent, as a rule, and then need no staging.
        for senders in [0..root, root + 1..ranks] {
            let mut following = vec![0; ranks];
            for sender in senders.clone() {
                match sizes[sender] <= capacity {
                    true => has_room &= received.write_block(sender, self.incoming.data(sender)),
                    false => following[sender] = sizes[sender],
                }
            }
            if following.iter().any(|&bytes| bytes > 0) {
                let mut target = Target::new(Some(received.blocks(senders.clone())), &following[senders.clone()]);
                context.run(&exchange(Buffer::empty(), vec![0; ranks], target.buffer(), following.clone()));
                has_room &= target.deliver();
            }
        }
        if !transfer.is_in_place {
            has_room &= copy_block(&sent, received, root);
        }
        has_room
    }
}

impl History {
    /// # Safety
    /// All ranks of `comm` must call this for each of their gathers.
    unsafe fn admit_gather(&mut self, comm: MPI_Comm, transfer: &Transfer, own_bytes: usize) -> Result<(), Reason> {
        self.smallest_block = self.smallest_block.min(own_bytes);
        let has_new_counts = own_bytes > self.capacity.bytes && self.counts.is_new(transfer.digest());
        self.counts.admit(has_new_counts, |calls_with_new_counts| {
            let smallest = std::mem::replace(&mut self.smallest_block, usize::MAX);
            // SAFETY: all ranks have counted the same calls.
            let [most_new, steady_block] = unsafe { native::largest(comm, [calls_with_new_counts, smallest as i64]) };
            self.capacity.set_for(steady_block as usize);
            self.announces_to_all = !self.capacity.can_hold(steady_block as usize);
            most_new
        })
    }
}

/// Where the blocks of a second phase arrive: in the program's buffer if its counts are the announced ones, and
/// otherwise in staging, from which [`Target::deliver`] takes them.
pub struct Target {
    received: Option<Buffer>,
    sizes: Vec<usize>,
    staged: Option<Staging>,
}

impl Target {
    pub fn staged(received: Buffer, sizes: Vec<usize>, staged: Staging) -> Self {
        Self { received: Some(received), sizes, staged: Some(staged) }
    }

    fn new(received: Option<Buffer>, sizes: &[usize]) -> Self {
        let matches =
            |buffer: Buffer| sizes.iter().enumerate().all(|(block, &bytes)| buffer.block_bytes(block) == bytes);
        let is_exact = sizes.is_empty() || received.is_some_and(matches);
        Self { received, sizes: sizes.to_vec(), staged: (!is_exact).then(|| staging(sizes.iter().sum())) }
    }

    /// Whether the job's `dst` is the program's own buffer, if it has one.
    fn is_exact(&self) -> bool {
        self.staged.is_none() || self.received.is_none()
    }

    /// The buffer must not be used after the target is gone.
    fn buffer(&mut self) -> Buffer {
        match &mut self.staged {
            // SAFETY: the staging has that many bytes; the rest is this function's contract.
            Some(staged) => unsafe { Buffer::of_bytes(staged.as_mut_ptr().cast(), self.sizes.iter().sum()) },
            None => self.received.unwrap_or_else(Buffer::empty),
        }
    }

    /// Says whether there was room for all blocks.
    pub fn deliver(self) -> bool {
        let (Some(staged), Some(received)) = (&self.staged, &self.received) else { return true };
        let mut rest: &[u8] = bytemuck::cast_slice(staged);
        let mut has_room = true;
        for (block, &bytes) in self.sizes.iter().enumerate() {
            has_room &= received.write_block(block, &rest[..bytes]);
            rest = &rest[bytes..];
        }
        has_room
    }
}

/// The second phase. `sizes` are those in this rank's envelopes, and `admitted` may already have refused a plan.
///
/// # Safety
/// All ranks of `comm` must call this, with the same `admitted`.
#[inline(never)]
unsafe fn move_blocks(
    context: &mut Context,
    comm: MPI_Comm,
    transfer: Transfer,
    sizes: Vec<usize>,
    admitted: Result<(), Reason>,
) -> Result<Completion, Reason> {
    let (job, mut target) = second_phase(context.size, &transfer, &sizes);
    let is_exact = target.is_exact();
    // If senders differ although the function has one count, MPI could not run the call. All ranks have seen that.
    let needs_goalc = !transfer.is_varying && !are_equal(&sizes);
    let verdict = match admitted {
        Err(reason) if !needs_goalc => Err(reason),
        _ if needs_goalc || transfer.has_private_counts() => {
            context.run(&job);
            Ok(())
        }
        // SAFETY: the caller promises it.
        _ => unsafe { context.try_run(comm, &job) },
    };
    let passed_on = match verdict {
        Ok(()) => None,
        Err(reason) if is_exact && transfer.matches_bytes_in_mpi() => return Err(reason),
        Err(reason) => {
            // The other ranks are passing the call on, and this one joins them with the announced counts, in bytes.
            let staged_target = target.staged.get_or_insert_with(|| staging(sizes.iter().sum()));
            let sent = transfer.sent.unwrap_or_else(Buffer::empty);
            let staged_source = sent.stage();
            let in_mpi = ByteTransfer {
                collective: transfer.collective,
                is_varying: transfer.is_varying,
                root: transfer.root,
                src: staged_source.as_ptr().cast(),
                sent: &sent.block_sizes(),
                dst: staged_target.as_mut_ptr().cast(),
                received: &sizes,
            };
            if !in_mpi.is_countable() {
                return Err(reason);
            }
            // SAFETY: the caller promises it, and each staging holds its blocks.
            unsafe { in_mpi.run(comm) };
            Some(reason)
        }
    };
    Ok(Completion { passed_on, is_truncated: !target.deliver() })
}

/// The job that moves blocks of the announced sizes among so many ranks, and where they arrive.
pub fn second_phase(ranks: usize, transfer: &Transfer, sizes: &[usize]) -> (Job, Target) {
    // The root of a scatterv in place takes its block like the others, and drops it, so that what it sends has no gap.
    let drops_own_block = transfer.collective == Collective::Scatter && transfer.is_varying;
    let arriving = if transfer.received.is_some() || drops_own_block { sizes } else { &[] };
    let mut target = Target::new(transfer.received, arriving);
    (job_for(ranks, transfer, sizes, target.buffer(), target.is_exact()), target)
}

/// That job for a given `dst`, which is the program's own buffer if `is_exact`.
fn job_for(ranks: usize, transfer: &Transfer, sizes: &[usize], dst: Buffer, is_exact: bool) -> Job {
    let Transfer { collective, root, .. } = *transfer;
    let sent = transfer.sent.unwrap_or_else(Buffer::empty);
    let src = if transfer.is_in_place && is_exact { None } else { Some(sent) };
    let has_equal_counts = !transfer.is_varying && are_equal(sizes);
    let job = match collective {
        // The root of a broadcast, or of a scatter in place, has one buffer and only gives data.
        Collective::Bcast | Collective::Scatter if has_equal_counts && transfer.received.is_none() => {
            Job { has_result: false, ..Job::new(collective, None, sent, sizes[0]) }
        }
        Collective::Bcast => Job::new(collective, None, dst, sizes[0]),
        _ if has_equal_counts => Job::new(collective, src, dst, sizes[0]),
        Collective::Allgather | Collective::Gather => {
            Job { counts: Counts::Shared(sizes.to_vec()), ..Job::new(collective, src, dst, sizes.iter().sum()) }
        }
        Collective::Scatter => {
            let sent_sizes = transfer.sent.map_or_else(|| vec![0; ranks], |sent| sent.block_sizes());
            return exchange(sent, sent_sizes, dst, only(root, sizes[0], ranks));
        }
        _ => Job { src, ..exchange(sent, sent.block_sizes(), dst, sizes.to_vec()) },
    };
    Job { root, ..job }
}

/// An alltoall with private counts, in which only the ranks that have bytes for each other take part.
fn exchange(src: Buffer, sent: Vec<usize>, dst: Buffer, received: Vec<usize>) -> Job {
    Job { counts: Counts::Private { sent, received }, ..Job::new(Collective::Alltoall, Some(src), dst, 0) }
}

/// Counts that are 0 for all ranks but one.
fn only(rank: usize, bytes: usize, ranks: usize) -> Vec<usize> {
    (0..ranks).map(|other| if other == rank { bytes } else { 0 }).collect()
}

fn are_equal(sizes: &[usize]) -> bool {
    sizes.iter().all(|&bytes| bytes == sizes[0])
}

/// Copies a buffer of one block to a block of another, and says whether there was room.
fn copy_block(from: &Buffer, to: &Buffer, block: usize) -> bool {
    match (from.direct(1), to.block(block).direct(1)) {
        (Some(Range { start: source, .. }), Some(Range { start: target, .. }))
            if from.bytes == to.block_bytes(block) =>
        {
            // SAFETY: both are plain memory of that length. They may overlap.
            unsafe { source.copy_to(target, from.bytes) };
            true
        }
        _ => to.write_block(block, &bytemuck::cast_slice(&from.stage())[..from.bytes]),
    }
}
