//! What the host lends a run: buffers, kernels and reductions.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Access, Element, ElementType};

use super::executable::Parameter;
use super::scheduler::Engine;
use crate::memory::{Span, combine};

/// A buffer, kernel or reduction under the name that a schedule has for it.
pub struct Bind<'a> {
    pub(crate) name: &'a str,
    pub(crate) loan: Loan,
    /// The loan lasts for `'a`, and whoever takes it out of here ends the run before then.
    lifetime: PhantomData<&'a mut ()>,
}

#[derive(Clone, Copy)]
pub(crate) enum Loan {
    Buffer { data: Span, element: ElementType, is_mutable: bool, is_on_gpu: bool },
    Kernel(Kernel),
    Reduction { reduction: Reduction, element: ElementType, commutes: bool },
}

#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    closure: *mut (),
    call: unsafe fn(*mut (), &mut Arguments<'_>) -> Result<()>,
}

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
    pub(crate) fn new(name: &'a str, loan: Loan) -> Self {
        Self { name, loan, lifetime: PhantomData }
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
        Self::new(name, Loan::Buffer { data, element, is_mutable, is_on_gpu: false })
    }

    pub(crate) fn name(&self) -> &str {
        self.name
    }

    pub(crate) fn commutes(&self) -> bool {
        !matches!(self.loan, Loan::Reduction { commutes: false, .. })
    }

    pub(crate) fn reborrow(&mut self) -> Bind<'_> {
        Bind::new(self.name, self.loan)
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
        Self::new(name, Loan::Kernel(Kernel { closure: std::ptr::from_mut(kernel).cast(), call: call::<F> }))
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
        let apply = [apply::<F, 1>, apply::<F, 2>, apply::<F, 4>, apply::<F, 8>, apply::<F, 16>];
        let reduction =
            Reduction { closure: std::ptr::from_ref(op).cast(), apply: apply[element.size().ilog2() as usize] };
        Self::new(name, Loan::Reduction { reduction, element, commutes })
    }

    fn any_reduction<T: Element, F: Fn(T, T) -> T + Sync>(name: &'a str, op: &'a F, commutes: bool) -> Self {
        unsafe fn apply<T: Element, F: Fn(T, T) -> T>(closure: *const (), [left, right, into]: [Span; 3]) {
            // SAFETY: the pointer is the `&F` below, and the caller compared the spans' lengths.
            unsafe { combine::<T, 8>(left.as_ptr(), right.as_ptr(), into.as_ptr(), into.len(), &*closure.cast::<F>()) }
        }
        let reduction = Reduction { closure: std::ptr::from_ref(op).cast(), apply: apply::<T, F> };
        Self::new(name, Loan::Reduction { reduction, element: T::TYPE, commutes })
    }
}

impl Kernel {
    pub fn call(self, arguments: &mut Arguments<'_>) -> Result<()> {
        // SAFETY: the loan lasts as long as the run that holds this.
        unsafe { (self.call)(self.closure, arguments) }
    }
}

impl Reduction {
    pub fn apply(self, left: Span, right: Span, into: Span) {
        assert!(left.len() == into.len() && right.len() == into.len());
        // SAFETY: the loan lasts as long as the run that holds this.
        unsafe { (self.apply)(self.closure, [left, right, into]) }
    }
}

/// The arguments of one `exec`, counted from 0.
pub struct Arguments<'a> {
    pub(crate) parameters: &'a [Parameter],
    /// Each region's memory, until it is handed out for writing.
    pub(crate) regions: &'a mut [Option<Span>],
    pub(crate) engine: &'a mut Engine,
    pub(crate) is_on_gpu: bool,
}

impl<'a> Arguments<'a> {
    fn region<T: Element>(&self, position: usize, writes: bool) -> Result<(*mut T, usize)> {
        let wanted = if writes { "an `out` or `inout`" } else { "an `in`" };
        let fits = |access: Access, element| access.writes() == writes && element == T::TYPE;
        match (self.parameters.get(position), self.regions.get(position)) {
            _ if self.is_on_gpu => Err(Error::failed(format!("argument {position} lies on a GPU: take it from `raw`"))),
            (Some(&Parameter::Region { access, element, .. }), Some(region)) if fits(access, element) => region
                .map(|data| (data.as_ptr().cast(), data.len() / size_of::<T>()))
                .ok_or_else(|| Error::failed(format!("argument {position} was taken before"))),
            _ => Err(Error::failed(format!("argument {position} is not {wanted} region of {}", T::TYPE))),
        }
    }

    /// An `in` region.
    pub fn input<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        // SAFETY: whatever writes the region waits for this kernel, and the kernel's own outputs lie elsewhere.
        self.region::<T>(position, false)
            .map(|(start, len)| unsafe { std::slice::from_raw_parts(start.cast_const(), len) })
    }

    /// An `out` or `inout` region. Each can be taken once.
    pub fn output<T: Element>(&mut self, position: usize) -> Result<&'a mut [T]> {
        let (start, len) = self.region(position, true)?;
        self.regions[position] = None;
        // SAFETY: whatever else uses the region waits for this kernel, which gets it once, apart from its other regions.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    /// All of them, for a kernel in another language or on a GPU: a region's address and length, or null and an integer.
    #[doc(hidden)]
    pub fn raw(&mut self) -> impl Iterator<Item = (*mut u8, i64)> {
        self.parameters.iter().zip(&*self.regions).map(|(parameter, region)| match (*parameter, region) {
            (Parameter::Region { element, .. }, Some(data)) => (data.as_ptr(), (data.len() / element.size()) as i64),
            (Parameter::Region { .. }, None) => (std::ptr::null_mut(), 0),
            (Parameter::Integer(value), _) => (std::ptr::null_mut(), value),
        })
    }

    /// An integer.
    pub fn integer(&self, position: usize) -> Result<i64> {
        match self.parameters.get(position) {
            Some(&Parameter::Integer(value)) => Ok(value),
            _ => Err(Error::failed(format!("argument {position} is not an integer"))),
        }
    }

    /// Advances everything but kernels. A long kernel calls this now and then, as many MPIs move data only when asked.
    pub fn progress(&mut self) -> Result<()> {
        self.engine.advance().map(drop)
    }
}
