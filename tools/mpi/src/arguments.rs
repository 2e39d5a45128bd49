//! Reads the arguments of each MPI collective. Those that MPI ignores on a rank are not looked at.
//!
//! A reduction or a barrier becomes a [`Job`], a call that only moves data a [`Transfer`], and one with
//! neighbours or a datatype for each block an [`Exchange`].
//!
//! # Safety
//! Every function here takes the arguments of a call that the program is making, and its result must end with that collective.
#![expect(clippy::too_many_arguments, reason = "they are MPI's")]
#![expect(unsafe_op_in_unsafe_fn, reason = "each makes buffers of its arguments, as said above")]

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use goalc::schedule::Collective;
use mpi::ffi::{MPI_Datatype as Type, MPI_Op};

use crate::buffer::{Buffer, List, TypeList, in_place, sum_of_counts};
use crate::exchange::{Exchange, Pattern};
use crate::job::{Counts, Job};
use crate::log::Reason;
use crate::neighbourhood::Neighbourhood;
use crate::transfer::Transfer;

type Data = *const c_void;
/// The reason is [`Reason::Invalid`].
type Read<T> = Result<T, Reason>;

/// The rank that makes a call, and the size of its communicator.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub rank: usize,
    pub size: usize,
    pub neighbourhood: Option<&'a Arc<Neighbourhood>>,
}

/// The reductions and the barrier.
impl Caller<'_> {
    #[inline(always)]
    fn root(self, root: c_int) -> Read<usize> {
        usize::try_from(root).ok().filter(|&root| root < self.size).ok_or(Reason::Invalid)
    }

    #[inline(always)]
    pub unsafe fn barrier(self) -> Read<Job> {
        Ok(Job::new(Collective::Barrier, None, Buffer::empty(), 0))
    }

    #[inline(always)]
    pub unsafe fn allreduce(self, src: Data, dst: Data, count: i64, datatype: Type, op: MPI_Op) -> Read<Job> {
        let dst = Buffer::new(dst, count, datatype)?.with_padding();
        let src = if src == in_place() { None } else { Some(dst.like(src, count)?) };
        Ok(Job { op: Some(op), ..Job::new(Collective::Allreduce, src, dst, dst.bytes) })
    }

    /// A reduction on a rank that gets no result.
    #[inline(always)]
    unsafe fn contribute(src: Data, count: i64, datatype: Type, op: MPI_Op) -> Read<Job> {
        let src = Buffer::new(src, count, datatype)?.with_padding();
        Ok(Job { op: Some(op), ..Job::new(Collective::Reduce, Some(src), Buffer::empty(), src.bytes) })
    }

    #[inline(always)]
    pub unsafe fn reduce(self, src: Data, dst: Data, count: i64, datatype: Type, op: MPI_Op, root: c_int) -> Read<Job> {
        let root = self.root(root)?;
        let job = match root == self.rank {
            true => self.allreduce(src, dst, count, datatype, op),
            false => Self::contribute(src, count, datatype, op),
        };
        Ok(Job { collective: Collective::Reduce, root, ..job? })
    }

    pub unsafe fn scan(self, src: Data, dst: Data, count: i64, datatype: Type, op: MPI_Op) -> Read<Job> {
        Ok(Job { collective: Collective::Scan, ..self.allreduce(src, dst, count, datatype, op)? })
    }

    pub unsafe fn exscan(self, src: Data, dst: Data, count: i64, datatype: Type, op: MPI_Op) -> Read<Job> {
        let job = match self.rank {
            0 => Self::contribute(if src == in_place() { dst } else { src }, count, datatype, op),
            _ => self.allreduce(src, dst, count, datatype, op),
        };
        Ok(Job { collective: Collective::Exscan, ..job? })
    }

    #[inline(always)]
    pub unsafe fn reduce_scatter_block(
        self,
        src: Data,
        dst: Data,
        count: i64,
        datatype: Type,
        op: MPI_Op,
    ) -> Read<Job> {
        let whole =
            Buffer::equal_blocks(if src == in_place() { dst } else { src }, count, datatype, self.size)?.with_padding();
        let (src, dst) = if src == in_place() { (None, whole) } else { (Some(whole), whole.like(dst, count)?) };
        Ok(Job { op: Some(op), ..Job::new(Collective::ReduceScatter, src, dst, whole.block_bytes(0)) })
    }

    pub unsafe fn reduce_scatter(self, src: Data, dst: Data, counts: List, datatype: Type, op: MPI_Op) -> Read<Job> {
        let count = counts.get(self.rank);
        if (0..self.size).all(|rank| counts.get(rank) == count) {
            return self.reduce_scatter_block(src, dst, count, datatype, op);
        }
        let total = sum_of_counts(counts, self.size).ok_or(Reason::Invalid)?;
        let whole = Buffer::new(if src == in_place() { dst } else { src }, total, datatype)?.with_padding();
        let (src, dst) = if src == in_place() { (None, whole) } else { (Some(whole), whole.like(dst, count)?) };
        let sizes = (0..self.size).map(|rank| (counts.get(rank) * whole.layout.size) as usize).collect();
        let job = Job::new(Collective::ReduceScatter, src, dst, whole.bytes);
        Ok(Job { op: Some(op), counts: Counts::Shared(sizes), ..job })
    }
}

/// The collectives that only move data.
impl Caller<'_> {
    #[inline(always)]
    pub unsafe fn bcast(self, data: Data, count: i64, datatype: Type, root: c_int) -> Read<Transfer> {
        let (root, data) = (self.root(root)?, Buffer::new(data, count, datatype)?);
        let (sent, received) = if root == self.rank { (Some(data), None) } else { (None, Some(data)) };
        Ok(Transfer { collective: Collective::Bcast, is_varying: false, root, sent, received, is_in_place: false })
    }

    /// An allgather into `received`. Its source may be `MPI_IN_PLACE`.
    #[inline(always)]
    unsafe fn gather_into(self, src: Data, count: i64, datatype: Type, received: Buffer) -> Read<Transfer> {
        let is_in_place = src == in_place();
        let sent = Some(if is_in_place { received.block(self.rank) } else { Buffer::new(src, count, datatype)? });
        let received = Some(received);
        Ok(Transfer { collective: Collective::Allgather, is_varying: false, root: 0, sent, received, is_in_place })
    }

    #[inline(always)]
    pub unsafe fn allgather(self, src: Data, sent: i64, from: Type, dst: Data, count: i64, to: Type) -> Read<Transfer> {
        self.gather_into(src, sent, from, Buffer::equal_blocks(dst, count, to, self.size)?)
    }

    pub unsafe fn allgatherv(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        counts: List,
        places: List,
        to: Type,
    ) -> Read<Transfer> {
        let received = Buffer::listed_blocks(dst, counts, places, to, self.size)?;
        Ok(Transfer { is_varying: true, ..self.gather_into(src, sent, from, received)? })
    }

    /// A gather, in which only the root reads the arguments of `whole`.
    #[inline(always)]
    unsafe fn gather_at(
        self,
        root: c_int,
        (src, count, datatype): (Data, i64, Type),
        whole: impl FnOnce() -> Read<Buffer>,
    ) -> Read<Transfer> {
        let (collective, root) = (Collective::Gather, self.root(root)?);
        if root == self.rank {
            return Ok(Transfer { collective, root, ..self.gather_into(src, count, datatype, whole()?)? });
        }
        let sent = Some(Buffer::new(src, count, datatype)?);
        Ok(Transfer { collective, is_varying: false, root, sent, received: None, is_in_place: false })
    }

    #[inline(always)]
    pub unsafe fn gather(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        count: i64,
        to: Type,
        root: c_int,
    ) -> Read<Transfer> {
        self.gather_at(root, (src, sent, from), || Buffer::equal_blocks(dst, count, to, self.size))
    }

    pub unsafe fn gatherv(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        counts: List,
        places: List,
        to: Type,
        root: c_int,
    ) -> Read<Transfer> {
        let whole = || Buffer::listed_blocks(dst, counts, places, to, self.size);
        Ok(Transfer { is_varying: true, ..self.gather_at(root, (src, sent, from), whole)? })
    }

    #[inline(always)]
    pub unsafe fn scatter(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        count: i64,
        to: Type,
        root: c_int,
    ) -> Read<Transfer> {
        self.gather(dst, count, to, src, sent, from, root).map(reversed)
    }

    pub unsafe fn scatterv(
        self,
        src: Data,
        counts: List,
        places: List,
        from: Type,
        dst: Data,
        count: i64,
        to: Type,
        root: c_int,
    ) -> Read<Transfer> {
        self.gatherv(dst, count, to, src, counts, places, from, root).map(reversed)
    }

    #[inline(always)]
    pub unsafe fn alltoall(self, src: Data, sent: i64, from: Type, dst: Data, count: i64, to: Type) -> Read<Transfer> {
        let received = Buffer::equal_blocks(dst, count, to, self.size)?;
        let sent = if src == in_place() { None } else { Some(Buffer::equal_blocks(src, sent, from, self.size)?) };
        Ok(alltoall(sent, received))
    }

    pub unsafe fn alltoallv(
        self,
        src: Data,
        sent: List,
        origins: List,
        from: Type,
        dst: Data,
        counts: List,
        places: List,
        to: Type,
    ) -> Read<Transfer> {
        let received = Buffer::listed_blocks(dst, counts, places, to, self.size)?;
        let sent = (src != in_place()).then(|| Buffer::listed_blocks(src, sent, origins, from, self.size));
        Ok(Transfer { is_varying: true, ..alltoall(sent.transpose()?, received) })
    }
}

/// The collectives with a datatype for each block, or with neighbours.
impl Caller<'_> {
    pub unsafe fn alltoallw(
        self,
        src: Data,
        sent: List,
        origins: List,
        from: TypeList,
        dst: Data,
        counts: List,
        places: List,
        to: TypeList,
    ) -> Read<Exchange> {
        let received = Buffer::typed_blocks(dst, (counts, places, to), self.size)?;
        let is_in_place = src == in_place();
        let sent =
            if is_in_place { received.clone() } else { Buffer::typed_blocks(src, (sent, origins, from), self.size)? };
        Ok(Exchange { pattern: Pattern::AllToAll, sent, received, is_in_place, depends_on_matching: false })
    }

    /// Each function gives the blocks of one side, in MPI's order, for their number. It is not asked for none.
    fn with_neighbours(
        self,
        sent: impl FnOnce(usize) -> Read<Vec<Buffer>>,
        received: impl FnOnce(usize) -> Read<Vec<Buffer>>,
    ) -> Read<Exchange> {
        fn pick(all: impl FnOnce(usize) -> Read<Vec<Buffer>>, degree: usize, blocks: &[usize]) -> Read<Vec<Buffer>> {
            let all = if blocks.is_empty() { Vec::new() } else { all(degree)? };
            Ok(blocks.iter().map(|&block| all[block]).collect())
        }
        let neighbourhood = self.neighbourhood.ok_or(Reason::Invalid)?;
        let sent = pick(sent, neighbourhood.out_degree, &neighbourhood.sent_blocks)?;
        let received = pick(received, neighbourhood.in_degree, &neighbourhood.received_blocks)?;
        let (pattern, depends_on_matching) =
            (Pattern::Neighbours(neighbourhood.clone()), neighbourhood.has_double_edges);
        Ok(Exchange { pattern, sent, received, is_in_place: false, depends_on_matching })
    }

    unsafe fn gather_from_neighbours(
        self,
        (src, count, datatype): (Data, i64, Type),
        received: impl FnOnce(usize) -> Read<Vec<Buffer>>,
    ) -> Read<Exchange> {
        let exchange = self.with_neighbours(|n| Ok(vec![Buffer::new(src, count, datatype)?; n]), received)?;
        Ok(Exchange { depends_on_matching: false, ..exchange })
    }

    pub unsafe fn neighbor_allgather(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        count: i64,
        to: Type,
    ) -> Read<Exchange> {
        self.gather_from_neighbours((src, sent, from), |n| split(Buffer::equal_blocks(dst, count, to, n)))
    }

    pub unsafe fn neighbor_allgatherv(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        counts: List,
        places: List,
        to: Type,
    ) -> Read<Exchange> {
        self.gather_from_neighbours((src, sent, from), |n| split(Buffer::listed_blocks(dst, counts, places, to, n)))
    }

    pub unsafe fn neighbor_alltoall(
        self,
        src: Data,
        sent: i64,
        from: Type,
        dst: Data,
        count: i64,
        to: Type,
    ) -> Read<Exchange> {
        self.with_neighbours(
            |n| split(Buffer::equal_blocks(src, sent, from, n)),
            |n| split(Buffer::equal_blocks(dst, count, to, n)),
        )
    }

    pub unsafe fn neighbor_alltoallv(
        self,
        src: Data,
        sent: List,
        origins: List,
        from: Type,
        dst: Data,
        counts: List,
        places: List,
        to: Type,
    ) -> Read<Exchange> {
        self.with_neighbours(
            |n| split(Buffer::listed_blocks(src, sent, origins, from, n)),
            |n| split(Buffer::listed_blocks(dst, counts, places, to, n)),
        )
    }

    pub unsafe fn neighbor_alltoallw(
        self,
        src: Data,
        sent: List,
        origins: List,
        from: TypeList,
        dst: Data,
        counts: List,
        places: List,
        to: TypeList,
    ) -> Read<Exchange> {
        self.with_neighbours(
            |n| Buffer::typed_blocks(src, (sent, origins, from), n),
            |n| Buffer::typed_blocks(dst, (counts, places, to), n),
        )
    }
}

fn split(buffer: Read<Buffer>) -> Read<Vec<Buffer>> {
    Ok(buffer?.each_block().collect())
}

/// The scatter that undoes a gather. In place, its root receives nothing.
#[inline(always)]
fn reversed(gather: Transfer) -> Transfer {
    let received = gather.sent.filter(|_| !gather.is_in_place);
    Transfer { collective: Collective::Scatter, sent: gather.received, received, ..gather }
}

/// Without `sent`, it is in place.
#[inline(always)]
fn alltoall(sent: Option<Buffer>, received: Buffer) -> Transfer {
    Transfer {
        collective: Collective::Alltoall,
        is_varying: false,
        root: 0,
        is_in_place: sent.is_none(),
        sent: sent.or(Some(received)),
        received: Some(received),
    }
}
