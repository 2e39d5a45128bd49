//! What the host program binds to the names in a schedule: buffers, kernels and reductions.
//!
//! A [`Bind`] borrows one of them and erases its type, so that a run can hold any mix without allocating.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use goalc_base::Result;
use goalc_schedule::ir::{Element, ElementType};

use super::arguments::Arguments;
use crate::memory::{Span, combine};

/// Elements that a host's reduction combines at a time, so that a simple closure vectorises.
const LANES: usize = 8;

/// A buffer, kernel or reduction under the name that a schedule has for it.
pub struct Bind<'a> {
    pub(crate) name: &'a str,
    pub(crate) value: Binding,
    /// The value is borrowed for `'a`. Whoever copies it out of here must end the run before then.
    lifetime: PhantomData<&'a mut ()>,
}

/// What is bound, without its type and its lifetime.
#[derive(Clone, Copy)]
pub(crate) enum Binding {
    Buffer { data: Span, element: ElementType, is_mutable: bool, is_on_gpu: bool },
    Kernel(Kernel),
    Reduction { reduction: Reduction, element: ElementType, commutes: bool },
}

/// A kernel's closure, and the function that knows its type.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    closure: *mut (),
    call: unsafe fn(*mut (), &mut Arguments<'_>) -> Result<()>,
}

/// The same for a reduction. The spans are `left`, `right` and `into`.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    closure: *const (),
    apply: unsafe fn(*const (), [Span; 3]),
}

// SAFETY: it stands for a `&mut` to a closure that is `Send`.
unsafe impl Send for Kernel {}
// SAFETY: it stands for a `&` to a closure that is `Sync`.
unsafe impl Send for Reduction {}

impl<'a> Bind<'a> {
    pub(crate) fn new(name: &'a str, value: Binding) -> Self {
        Self { name, value, lifetime: PhantomData }
    }

    /// An `in` buffer.
    pub fn input<T: Element>(name: &'a str, data: &'a [T]) -> Self {
        // SAFETY: the slice is borrowed for `'a`, and is marked as not to be written.
        unsafe { Self::raw(name, data.as_ptr().cast(), T::TYPE, data.len(), false) }
    }

    /// An `out` or `inout` buffer.
    pub fn output<T: Element>(name: &'a str, data: &'a mut [T]) -> Self {
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::raw(name, data.as_mut_ptr().cast(), T::TYPE, data.len(), true) }
    }

    /// A buffer of `len` elements whose type is known only at run time.
    ///
    /// # Safety
    /// The memory must be aligned and valid until the run ends, and nothing else may write it meanwhile. If it is
    /// mutable, nothing else may read it either, and that includes other buffers of the run.
    pub unsafe fn raw(name: &'a str, start: *const u8, element: ElementType, len: usize, is_mutable: bool) -> Self {
        // SAFETY: the caller promises it.
        let data = unsafe { Span::new(start, len.saturating_mul(element.size())) };
        Self::from_span(name, data, element, is_mutable)
    }

    pub(crate) fn from_span(name: &'a str, data: Span, element: ElementType, is_mutable: bool) -> Self {
        Self::new(name, Binding::Buffer { data, element, is_mutable, is_on_gpu: false })
    }

    pub(crate) fn name(&self) -> &str {
        self.name
    }

    pub(crate) fn commutes(&self) -> bool {
        !matches!(self.value, Binding::Reduction { commutes: false, .. })
    }

    pub(crate) fn reborrow(&mut self) -> Bind<'_> {
        Bind::new(self.name, self.value)
    }

    /// What `exec NAME(...)` calls. An error or a panic in it ends the job.
    pub fn kernel<F: FnMut(&mut Arguments<'_>) -> Result<()> + Send>(name: &'a str, kernel: &'a mut F) -> Self {
        unsafe fn call<F: FnMut(&mut Arguments<'_>) -> Result<()>>(
            closure: *mut (),
            arguments: &mut Arguments<'_>,
        ) -> Result<()> {
            // SAFETY: the pointer is the `&mut F` below, and kernels do not nest.
            unsafe { (*closure.cast::<F>())(arguments) }
        }
        Self::new(name, Binding::Kernel(Kernel { closure: std::ptr::from_mut(kernel).cast(), call: call::<F> }))
    }

    /// What `reduce NAME ...` applies to each pair of elements. It must be associative and commutative.
    pub fn reduction<T: Element, F: Fn(T, T) -> T + Sync>(name: &'a str, op: &'a F) -> Self {
        Self::any_reduction(name, op, true)
    }

    /// A reduction that is associative only. A schedule that claims a collective must be proved to keep rank order.
    pub fn ordered_reduction<T: Element, F: Fn(T, T) -> T + Sync>(name: &'a str, op: &'a F) -> Self {
        Self::any_reduction(name, op, false)
    }

    /// A reduction that is given the addresses of `left`, `right` and `into`, and their number of elements.
    /// `into` is identical to, or apart from, each of the others.
    #[doc(hidden)]
    pub fn raw_reduction<F>(name: &'a str, element: ElementType, commutes: bool, op: &'a F) -> Self
    where
        F: Fn(*const u8, *const u8, *mut u8, usize) + Sync,
    {
        unsafe fn apply<F, const SIZE: usize>(closure: *const (), [left, right, into]: [Span; 3])
        where
            F: Fn(*const u8, *const u8, *mut u8, usize),
        {
            // SAFETY: the pointer is the `&F` below.
            unsafe { (*closure.cast::<F>())(left.as_ptr(), right.as_ptr(), into.as_ptr(), into.len() / SIZE) }
        }
        let by_element_size = [apply::<F, 1>, apply::<F, 2>, apply::<F, 4>, apply::<F, 8>, apply::<F, 16>];
        let apply = by_element_size[element.size().ilog2() as usize];
        let reduction = Reduction { closure: std::ptr::from_ref(op).cast(), apply };
        Self::new(name, Binding::Reduction { reduction, element, commutes })
    }

    fn any_reduction<T: Element, F: Fn(T, T) -> T + Sync>(name: &'a str, op: &'a F, commutes: bool) -> Self {
        unsafe fn apply<T: Element, F: Fn(T, T) -> T>(closure: *const (), [left, right, into]: [Span; 3]) {
            // SAFETY: the pointer is the `&F` below, and the caller compared the spans' lengths.
            unsafe {
                let op = &*closure.cast::<F>();
                combine::<T, LANES>(left.as_ptr(), right.as_ptr(), into.as_ptr(), into.len(), op)
            }
        }
        let reduction = Reduction { closure: std::ptr::from_ref(op).cast(), apply: apply::<T, F> };
        Self::new(name, Binding::Reduction { reduction, element: T::TYPE, commutes })
    }
}

impl Kernel {
    /// A kernel without state. Its function's first argument is null.
    pub const fn of_function(call: fn(*mut (), &mut Arguments<'_>) -> Result<()>) -> Self {
        Self { closure: std::ptr::null_mut(), call }
    }

    pub fn call(self, arguments: &mut Arguments<'_>) -> Result<()> {
        // SAFETY: the closure is borrowed for as long as the run that holds this is live.
        unsafe { (self.call)(self.closure, arguments) }
    }
}

impl Reduction {
    pub fn apply(self, left: Span, right: Span, into: Span) {
        assert!(left.len() == into.len() && right.len() == into.len());
        // SAFETY: the closure is borrowed for as long as the run that holds this is live.
        unsafe { (self.apply)(self.closure, [left, right, into]) }
    }
}
