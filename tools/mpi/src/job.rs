//! A collective on whose sizes all ranks agree, and how its buffers are lent to goalc's collectives.

use goalc::collective::Call;
use goalc::runtime::Bind;
use goalc::schedule::{Collective, ElementType};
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

/// The memory that a job runs on: its buffers, or copies of those that are not plain, aligned and apart.
pub struct Staged {
    src: Option<*const u8>,
    dst: *mut u8,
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
        let (mut staged_src, mut staged_dst) = (None, None);
        let dst = self.dst.direct(alignment).unwrap_or_else(|| {
            let staged = if self.src.is_none() { self.dst.stage() } else { staging(self.dst.bytes) };
            let start = staged_dst.insert(staged).as_mut_ptr().cast();
            start..start
        });
        let src = self.src.as_ref().map(|src| {
            // MPI forbids overlapping buffers, but its libraries let many programs get away with them.
            match src.direct(alignment).filter(|src| src.end <= dst.start || dst.end <= src.start) {
                Some(direct) => direct.start.cast_const(),
                None => staged_src.insert(src.stage()).as_ptr().cast(),
            }
        });
        Staged { src, dst: dst.start, _src_copy: staged_src, dst_copy: staged_dst, has_result: self.has_result }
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
        let staged = Staged { src, dst: nowhere, _src_copy: None, dst_copy: None, has_result: false };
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
        &Staged { src, dst, .. }: &Staged,
        body: impl FnOnce(Call) -> T,
    ) -> T {
        // The size of an element is a power of two.
        let elements = |bytes: usize| bytes >> element.size().trailing_zeros();
        let src = src.zip(self.src.as_ref()).map(|(start, src)| (start, elements(src.bytes)));
        // SAFETY: the caller promises it.
        let call = unsafe { Call::raw(self.collective, element, src, (dst, elements(self.dst.bytes))) }.root(self.root);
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
