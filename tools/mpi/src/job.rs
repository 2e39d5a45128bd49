//! A collective on whose sizes all ranks agree, and how its buffers are lent to goalc's collectives.

use std::ops::Range;

use goalc::collective::Call;
use goalc::runtime::Bind;
use goalc::schedule::{Collective, ElementType, Layout};
use mpi::ffi::MPI_Op;

use crate::admission::{OrderDependence, Shape, digest};
use crate::buffer::{Buffer, Staging, staging};
use crate::reduction::Reduction;

/// Bytes for each rank.
#[derive(Clone)]
pub enum Counts {
    Equal,
    /// All ranks know them.
    Shared(Vec<usize>),
    /// What this rank sends and receives in an alltoall, which no other knows.
    Private {
        sent: Vec<usize>,
        received: Vec<usize>,
    },
}

#[derive(Clone)]
pub struct Job {
    pub collective: Collective,
    pub root: usize,
    /// Without it, the call is in place.
    pub src: Option<Buffer>,
    pub dst: Buffer,
    /// In place, a rank may only give data.
    pub has_result: bool,
    pub op: Option<MPI_Op>,
    /// The bytes in MPI's count, or in all shared counts.
    pub bytes: usize,
    pub counts: Counts,
}

/// The memory that a job runs on: its buffers, or copies of those that are not regular, aligned and apart.
pub struct Staged {
    src: Option<*const u8>,
    dst: *mut u8,
    /// Where the bytes of each lie, if either is strided.
    layouts: Option<Box<[Option<Layout>; 2]>>,
    _src_copy: Option<Staging>,
    dst_copy: Option<Staging>,
    has_result: bool,
}

impl Staged {
    /// Puts the result of the job into its `dst`.
    #[inline(always)]
    pub fn deliver(&self, dst: &Buffer) {
        if let Some(copy) = self.dst_copy.as_ref().filter(|_| self.has_result) {
            dst.unstage(copy);
        }
    }
}

impl Job {
    /// A job with equal counts, no reduction and rank 0 as its root.
    #[inline(always)]
    pub fn new(collective: Collective, src: Option<Buffer>, dst: Buffer, bytes: usize) -> Self {
        Self { collective, root: 0, src, dst, has_result: true, op: None, bytes, counts: Counts::Equal }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.dst.is_on_gpu || self.src.is_some_and(|src| src.is_on_gpu)
    }

    #[inline(always)]
    pub fn has_equal_counts(&self) -> bool {
        matches!(self.counts, Counts::Equal)
    }

    /// What all of so many ranks know of it.
    #[inline(always)]
    pub fn shape(&self, element: ElementType, reduction: Option<&Reduction>, ranks: usize) -> Shape {
        let counts = if let Counts::Shared(counts) = &self.counts { digest(counts) } else { 0 };
        let order = reduction.map_or(OrderDependence::None, |reduction| reduction.order_dependence(element, ranks));
        Shape { collective: self.collective, element, order, root: self.root, bytes: self.bytes, counts }
    }

    /// Has `run` run it to its end.
    #[inline(always)]
    pub fn lend(&self, element: ElementType, reduction: Option<&Reduction>, run: impl FnOnce(Call)) {
        let staged = self.stage(element);
        // SAFETY: each is a buffer of the program's call or a copy that outlives this, and they do not overlap.
        unsafe { self.with_call(element, reduction, &staged, run) };
        staged.deliver(&self.dst);
    }

    #[inline(always)]
    pub fn stage(&self, element: ElementType) -> Staged {
        let alignment = element.size().min(align_of::<u64>());
        let in_place =
            |src, dst| Staged { src, dst, layouts: None, _src_copy: None, dst_copy: None, has_result: false };
        match (self.src.as_ref().map(|src| src.direct(alignment)), self.dst.direct(alignment)) {
            (None, Some(dst)) => in_place(None, dst.start),
            (Some(Some(src)), Some(dst)) if are_apart(&src, &dst) => in_place(Some(src.start.cast_const()), dst.start),
            _ => self.stage_by_strides_or_copies(element, alignment),
        }
    }

    #[cold]
    fn stage_by_strides_or_copies(&self, element: ElementType, alignment: usize) -> Staged {
        let own_memory = |buffer: &Buffer| match buffer.direct(alignment) {
            Some(range) => Some((range, None)),
            None if element == ElementType::U8 => buffer.strided().map(|(range, layout)| (range, Some(layout))),
            None => None,
        };
        let (mut src_copy, mut dst_copy) = (None, None);
        let (dst, dst_layout) = own_memory(&self.dst).unwrap_or_else(|| {
            let staged = if self.src.is_none() { self.dst.stage() } else { staging(self.dst.bytes) };
            let start = dst_copy.insert(staged).as_mut_ptr().cast();
            (start..start, None)
        });
        // MPI forbids overlapping buffers, but its libraries let many programs get away with them.
        let src = self.src.as_ref().map(|src| match own_memory(src).filter(|(src, _)| are_apart(src, &dst)) {
            Some((range, layout)) => (range.start.cast_const(), layout),
            None => (src_copy.insert(src.stage()).as_ptr().cast(), None),
        });
        let (src, src_layout) = src.unzip();
        let layouts =
            Some(Box::new([src_layout.flatten(), dst_layout])).filter(|both| both.iter().any(Option::is_some));
        Staged { src, dst: dst.start, layouts, _src_copy: src_copy, dst_copy, has_result: self.has_result }
    }

    /// Shows `inspect` a call of this shape, without staging any data.
    ///
    /// # Safety
    /// `inspect` must not run the call.
    pub unsafe fn outline<T>(
        &self,
        element: ElementType,
        reduction: Option<&Reduction>,
        inspect: impl FnOnce(Call) -> T,
    ) -> T {
        let nowhere = std::ptr::dangling_mut::<u64>().cast::<u8>();
        let src = self.src.map(|_| nowhere.cast_const());
        let staged = Staged { src, dst: nowhere, layouts: None, _src_copy: None, dst_copy: None, has_result: false };
        // SAFETY: the memory of a call that does not run is never used.
        unsafe { self.with_call(element, reduction, &staged, inspect) }
    }

    /// # Safety
    /// As for [`Call::raw`], with the lengths of this job's buffers.
    #[inline(always)]
    pub unsafe fn with_call<T>(
        &self,
        element: ElementType,
        reduction: Option<&Reduction>,
        &Staged { src, dst, ref layouts, .. }: &Staged,
        body: impl FnOnce(Call) -> T,
    ) -> T {
        // The size of an element is a power of two.
        let elements = |bytes: usize| bytes >> element.size().trailing_zeros();
        let src = src.zip(self.src.as_ref()).map(|(start, src)| (start, elements(src.bytes)));
        // SAFETY: the caller promises it.
        let call = unsafe { Call::raw(self.collective, element, src, (dst, elements(self.dst.bytes))) }.root(self.root);
        let call = match layouts {
            // SAFETY: they are the layouts of these buffers, and name no byte twice.
            Some(layouts) => unsafe { call.strided(layouts) },
            None => call,
        };
        let shared_counts: Vec<_>;
        let call = match &self.counts {
            Counts::Equal => call,
            Counts::Shared(sizes) => {
                shared_counts = sizes.iter().copied().map(elements).collect();
                call.counts(&shared_counts)
            }
            Counts::Private { sent, received } => call.exchanging(sent, received),
        };
        body(match reduction {
            None => call,
            Some(Reduction::BuiltIn(op)) => call.op(op.clone()),
            Some(Reduction::InMpi(op)) => call.reduction(Bind::raw_reduction("user", element, op.commutes, &op.apply)),
        })
    }
}

#[inline(always)]
fn are_apart(a: &Range<*mut u8>, b: &Range<*mut u8>) -> bool {
    a.end <= b.start || b.end <= a.start
}
