//! One rank's arguments to a collective: the buffers, which its run is bound to, and the rest, which picks its plan.
#![allow(unsafe_code)]

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use goalc_base::Result;
use goalc_schedule::ir::{Collective, Element, ElementType, Layout, ReduceOp, Schedule};
use goalc_schedule::lang::{Instance, Template};

use super::key::{Key, Shape};
use crate::execute::bind::Bind;
use crate::memory::Span;

/// A collective with its buffers. They have MPI's lengths; one that MPI ignores on this rank may have any.
pub struct Call<'a> {
    shape: Shape,
    counts: &'a [usize],
    receive_counts: &'a [usize],
    layouts: Option<&'a [Option<Layout>; 2]>,
    source: Span,
    target: Span,
    reduction: Option<Box<Bind<'a>>>,
    buffers: PhantomData<&'a mut ()>,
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

    /// Every rank's part of one of the library's algorithms for an allreduce, an allgather or a broadcast like this.
    #[doc(hidden)]
    pub fn whole_schedule(&self, algorithm: &str, ranks: usize) -> Result<Schedule> {
        let Shape { collective, element, is_in_place, source_len, target_len, .. } = self.shape;
        let instance = Instance::new().ranks(ranks).offer("T", element).offer("op", self.shape.op.clone());
        let instance = instance.offer("n", if is_in_place { target_len } else { source_len });
        Template::from_library(&format!("{collective}/{algorithm}"))?.instantiate(&instance)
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
    #[inline(always)]
    pub unsafe fn raw(
        collective: Collective,
        element: ElementType,
        src: Option<(*const u8, usize)>,
        dst: (*mut u8, usize),
    ) -> Self {
        let (source_start, source_len) = src.unwrap_or((std::ptr::null(), 0));
        let (target_start, target_len) = dst;
        // SAFETY: the caller promises it.
        let span = |start, len: usize| unsafe { Span::new(start, len.saturating_mul(element.size())) };
        Self {
            shape: Shape {
                collective,
                element,
                is_in_place: src.is_none(),
                commutes: true,
                root: 0,
                source_len,
                target_len,
                op: ReduceOp::Sum,
            },
            counts: &[],
            receive_counts: &[],
            layouts: None,
            source: span(source_start, source_len),
            target: span(target_start.cast_const(), target_len),
            reduction: None,
            buffers: PhantomData,
        }
    }

    /// Sets a built-in reduction.
    #[inline(always)]
    pub fn op(mut self, op: ReduceOp) -> Self {
        self.shape.op = op;
        self
    }

    /// Sets the host's own reduction, made by [`Bind::reduction`] or [`Bind::ordered_reduction`].
    pub fn reduction(mut self, reduction: Bind<'a>) -> Self {
        self.shape.op = ReduceOp::named(reduction.name());
        self.shape.commutes = reduction.commutes();
        self.reduction = Some(Box::new(reduction));
        self
    }

    /// Sets the root.
    #[inline(always)]
    pub fn root(mut self, root: usize) -> Self {
        self.shape.root = root;
        self
    }

    /// Sets the length of each rank's block, for a gather, scatter, allgather or reduce-scatter. All ranks give them.
    #[inline]
    pub fn counts(self, counts: &'a [usize]) -> Self {
        Self { counts, receive_counts: &[], ..self }
    }

    /// Sets how much this rank sends to each rank in an alltoall, and how much it receives from each.
    #[inline]
    pub fn exchanging(self, sent: &'a [usize], received: &'a [usize]) -> Self {
        Self { counts: sent, receive_counts: received, ..self }
    }

    /// Says where the elements of the source and of the target lie, counted from their starts, if they are strided.
    ///
    /// # Safety
    /// Each layout must have as many elements as its buffer, and what [`Call::raw`] asks must hold for those. The target's
    /// may name no element twice.
    #[doc(hidden)]
    pub unsafe fn strided(mut self, layouts: &'a [Option<Layout>; 2]) -> Self {
        for (span, layout) in [&mut self.source, &mut self.target].into_iter().zip(layouts) {
            let Some(layout) = layout else { continue };
            // SAFETY: the caller promises it, and a run touches only the layout's elements.
            *span = unsafe { Span::new(span.as_ptr(), layout.hull().end as usize * self.shape.element.size()) };
        }
        Self { layouts: Some(layouts), ..self }
    }

    #[inline(always)]
    pub(super) fn spans(&self) -> [Span; 2] {
        [self.source, self.target]
    }

    /// What the call's plan must be run with.
    #[inline]
    pub(super) fn into_binds(self) -> impl Iterator<Item = Bind<'a>> {
        self.buffer_binds().into_iter().chain(self.reduction.map(|bind| *bind))
    }

    /// The same, leaving the call to be used again.
    #[inline]
    pub(super) fn binds(&mut self) -> impl Iterator<Item = Bind<'_>> {
        self.buffer_binds().into_iter().chain(self.reduction.as_mut().map(|bind| bind.reborrow()))
    }

    /// Buffers without names are bound in order, and a plan has these two for each of its calls.
    #[inline]
    fn buffer_binds<'b>(&self) -> [Bind<'b>; 2]
    where
        'a: 'b,
    {
        let element = self.shape.element;
        [Bind::from_span("", self.source, element, false), Bind::from_span("", self.target, element, true)]
    }

    pub(super) fn key(&self) -> Key {
        let (counts, receive_counts) = (self.counts.to_vec(), self.receive_counts.to_vec());
        Key { shape: self.shape.clone(), counts, receive_counts, layouts: self.layouts.cloned().map(Box::new) }
    }

    /// Compares without making a key, which would allocate.
    #[inline(always)]
    pub(super) fn has_key(&self, key: &Key) -> bool {
        // The lists are nearly always empty, and then an iterator is quicker than a call of `memcmp`.
        self.shape == key.shape
            && self.counts.iter().eq(&key.counts)
            && self.receive_counts.iter().eq(&key.receive_counts)
            && self.layouts == key.layouts.as_deref()
    }

    pub(super) fn hash_key(&self, state: &mut impl Hasher) {
        (&self.shape, self.counts, self.receive_counts, self.layouts).hash(state);
    }
}
