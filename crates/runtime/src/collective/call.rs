//! One rank's arguments to a collective.
#![allow(unsafe_code)]

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, Element, ElementType, ReduceOp, Slot};

use crate::{Bind, Communicator, Span};

/// A collective with its buffers. They have MPI's lengths; one that MPI ignores on this rank may have any.
pub struct Call<'a> {
    shape: Shape,
    counts: [&'a [usize]; 2],
    source: Span,
    target: Span,
    reduction: Option<Box<Bind<'a>>>,
    buffers: PhantomData<&'a mut ()>,
}

/// All that a plan depends on, but for lists of counts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub collective: Collective,
    pub element: ElementType,
    /// The data is then in the target, and the source is empty.
    pub is_in_place: bool,
    pub commutes: bool,
    pub root: usize,
    /// Of the source and the target.
    pub lengths: [usize; 2],
    pub op: ReduceOp,
}

/// A call without its data.
#[derive(Debug, Clone)]
pub(super) struct Key {
    pub shape: Shape,
    /// Each rank's block or, for alltoall, what this rank sends and receives. Empty if all are equal.
    pub counts: [Vec<usize>; 2],
}

impl<'a> Call<'a> {
    /// A collective from one buffer to another: a sum, with rank 0 as its root, unless told otherwise.
    #[inline]
    pub fn new<T: Element>(collective: Collective, src: &'a [T], dst: &'a mut [T]) -> Self {
        // SAFETY: both slices are borrowed for `'a`, and the second exclusively.
        unsafe {
            Self::raw(collective, T::TYPE, Some((src.as_ptr().cast(), src.len())), (dst.as_mut_ptr().cast(), dst.len()))
        }
    }

    /// A broadcast, or another collective as with `MPI_IN_PLACE`.
    ///
    /// The root of a gather or scatter, and each rank of an allgather, passes the whole vector with its own block in
    /// position. Other ranks pass just their block. A reduce-scatter leaves its result at the start.
    #[inline]
    pub fn in_place<T: Element>(collective: Collective, data: &'a mut [T]) -> Self {
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::raw(collective, T::TYPE, None, (data.as_mut_ptr().cast(), data.len())) }
    }

    /// A barrier.
    pub fn barrier() -> Self {
        Self::in_place::<u8>(Collective::Barrier, &mut [])
    }

    /// A call on memory whose type is known only at run time. Lengths count elements; without `src` it is in place.
    ///
    /// # Safety
    /// The memory must be valid until the collective ends, and the two buffers must not overlap. Nothing else may write
    /// `src` or use `dst` meanwhile.
    #[inline]
    pub unsafe fn raw(
        collective: Collective,
        element: ElementType,
        src: Option<(*const u8, usize)>,
        dst: (*mut u8, usize),
    ) -> Self {
        let (source, target) = (src.unwrap_or((std::ptr::null(), 0)), (dst.0.cast_const(), dst.1));
        // SAFETY: the caller promises it.
        let span = |(start, len): (*const u8, usize)| unsafe { Span::new(start, len.saturating_mul(element.size())) };
        let (is_in_place, lengths) = (src.is_none(), [source.1, target.1]);
        let shape = Shape { collective, element, is_in_place, commutes: true, root: 0, lengths, op: ReduceOp::Sum };
        Self {
            shape,
            counts: [&[]; 2],
            source: span(source),
            target: span(target),
            reduction: None,
            buffers: PhantomData,
        }
    }

    /// Sets a built-in reduction.
    #[inline]
    pub fn op(mut self, op: ReduceOp) -> Self {
        self.shape.op = op;
        self
    }

    /// Sets the host's own reduction, made by [`Bind::reduction`] or [`Bind::ordered_reduction`].
    pub fn reduction(mut self, reduction: Bind<'a>) -> Self {
        (self.shape.op, self.shape.commutes) = (ReduceOp::named(reduction.name()), reduction.commutes());
        self.reduction = Some(Box::new(reduction));
        self
    }

    /// Sets the root.
    #[inline]
    pub fn root(mut self, root: usize) -> Self {
        self.shape.root = root;
        self
    }

    /// Sets the length of each rank's block, for a gather, scatter, allgather or reduce-scatter. All ranks give them.
    pub fn counts(self, counts: &'a [usize]) -> Self {
        Self { counts: [counts, &[]], ..self }
    }

    /// Sets how much this rank sends to each rank in an alltoall, and how much it receives from each.
    pub fn exchanging(self, sent: &'a [usize], received: &'a [usize]) -> Self {
        Self { counts: [sent, received], ..self }
    }

    #[inline]
    pub(super) fn reborrow(&mut self) -> Loans<'_> {
        let Self { source, target, shape, reduction, .. } = self;
        Loans {
            spans: [*source, *target],
            element: shape.element,
            reduction: reduction.as_mut().map(|bind| bind.reborrow()),
        }
    }

    #[inline]
    pub(super) fn binds(self) -> impl Iterator<Item = Bind<'a>> {
        Loans {
            spans: [self.source, self.target],
            element: self.shape.element,
            reduction: self.reduction.map(|bind| *bind),
        }
        .binds()
    }

    pub(super) fn key(&self) -> Key {
        Key { shape: self.shape.clone(), counts: self.counts.map(<[usize]>::to_vec) }
    }

    #[inline]
    pub(super) fn is_like(&self, key: &Key) -> bool {
        let same_counts = |side: usize| self.counts[side].iter().eq(&key.counts[side]);
        self.shape == key.shape && same_counts(0) && same_counts(1)
    }

    pub(super) fn hash_shape(&self, state: &mut impl Hasher) {
        (&self.shape, self.counts).hash(state);
    }
}

pub(super) struct Loans<'a> {
    spans: [Span; 2],
    element: ElementType,
    reduction: Option<Bind<'a>>,
}

impl<'a> Loans<'a> {
    /// Buffers without names are bound in order, and each call of a plan has these two.
    #[inline]
    pub fn binds(self) -> impl Iterator<Item = Bind<'a>> {
        let Self { spans: [source, target], element, reduction } = self;
        [Bind::from_span("", source, element, false), Bind::from_span("", target, element, true)]
            .into_iter()
            .chain(reduction)
    }
}

impl Key {
    pub fn takes(&self, slot: Slot) -> bool {
        self.shape.collective.signature().1.contains(&slot)
    }

    /// MPI's count, which is the same on every rank. Where counts are unequal, the largest stands for it.
    pub fn count(&self, rank: usize, size: usize) -> usize {
        let Shape { collective, is_in_place, root, lengths: [source, target], .. } = self.shape;
        match collective {
            Collective::Alltoall if !self.counts[0].is_empty() => 0,
            _ if !self.counts[0].is_empty() => self.counts[0].iter().copied().max().unwrap_or(0),
            Collective::Alltoall | Collective::Allgather => target / size,
            Collective::Gather | Collective::Scatter if is_in_place && rank == root => target / size,
            Collective::ReduceScatter if is_in_place => target / size,
            Collective::Scatter | Collective::ReduceScatter => target,
            _ if is_in_place => target,
            _ => source,
        }
    }

    /// Where the source and the target lie in this rank's buffers, if it uses them.
    pub fn extents(&self, rank: usize, size: usize) -> [std::ops::Range<usize>; 2] {
        let Shape { collective, is_in_place, root, .. } = self.shape;
        let (n, counts) = (self.count(rank, size), &self.counts[0]);
        let edge = |block: usize| {
            if counts.is_empty() {
                block.saturating_mul(n)
            } else {
                counts[..block].iter().fold(0, |sum: usize, &count| sum.saturating_add(count))
            }
        };
        let holds_whole = is_in_place && (rank == root || collective == Collective::Allgather);
        let own = if holds_whole { edge(rank)..edge(rank + 1) } else { 0..edge(rank + 1) - edge(rank) };
        let at_root = |extent| if rank == root { extent } else { 0..0 };
        match collective {
            Collective::Barrier => [0..0, 0..0],
            Collective::Reduce => [0..n, at_root(0..n)],
            Collective::Exscan if rank == 0 && self.shape.lengths[1] < n => [0..n, 0..0],
            Collective::Gather => [own, at_root(0..edge(size))],
            Collective::Allgather => [own, 0..edge(size)],
            Collective::Scatter => [at_root(0..edge(size)), own],
            Collective::ReduceScatter => [0..edge(size), 0..own.len()],
            Collective::Alltoall if !counts.is_empty() => {
                [0..edge(size), 0..self.counts[1].iter().fold(0, |sum: usize, &count| sum.saturating_add(count))]
            }
            Collective::Alltoall => [0..edge(size), 0..edge(size)],
            _ => [0..n, 0..n],
        }
    }

    pub fn validate(&self, communicator: &Communicator) -> Result<()> {
        let (rank, size) = (communicator.rank(), communicator.size());
        let Shape { collective, element, is_in_place, root, lengths, ref op, .. } = self.shape;
        let refuse = |cause: String| Err(Error::usage(format!("{collective} on rank {rank}: {cause}")));
        let lists = if self.counts.iter().all(Vec::is_empty) { 0 } else { collective.signature().2 };
        if root >= size {
            return refuse(format!("there is no rank {root} among {size} to be the root"));
        } else if self.takes(Slot::Op) && !op.accepts(element) {
            return refuse(format!("`{op}` is not defined for {element}"));
        } else if collective == Collective::Bcast && !is_in_place {
            return refuse("it has one buffer, so use `Call::in_place`".to_owned());
        } else if (0..2).any(|list| self.counts[list].len() != if list < lists { size } else { 0 }) {
            return refuse(format!("it takes {} lists of {size} counts", collective.signature().2));
        }
        let ignored = [
            collective == Collective::Scatter && rank != root,
            self.takes(Slot::Root) && collective != Collective::Scatter && rank != root,
        ];
        let needed = self.extents(rank, size).map(|extent| extent.end);
        let wrong = match is_in_place {
            true => {
                (needed[0].max(needed[1]) != lengths[1]).then_some(("the buffer", lengths[1], needed[0].max(needed[1])))
            }
            false => (0..2)
                .find(|&side| !ignored[side] && needed[side] != lengths[side])
                .map(|side| (["src", "dst"][side], lengths[side], needed[side])),
        };
        wrong.map_or(Ok(()), |(buffer, length, needed)| {
            refuse(format!("{buffer} has {length} elements, where {needed} are needed"))
        })
    }
}
