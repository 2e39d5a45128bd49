//! What a kernel is given when the scheduler calls it: its regions as slices, its integers, and a way to keep messages moving.
#![allow(unsafe_code)]

use goalc_base::{Error, Result};
use goalc_schedule::ir::Element;

use super::executable::Parameter;
use crate::memory::Span;

/// All that a kernel may ask of the scheduler that calls it.
pub trait Progress: Send {
    /// Does all that can be done without waiting, except calling kernels.
    fn progress(&mut self) -> Result<()>;
}

/// The arguments of one `exec`, counted from 0.
pub struct Arguments<'a> {
    pub(super) parameters: &'a [Parameter],
    /// Each region's memory, until it is handed out for writing.
    pub(super) regions: &'a mut [Option<Span>],
    pub(super) scheduler: &'a mut dyn Progress,
    pub(super) is_on_gpu: bool,
}

impl<'a> Arguments<'a> {
    fn region<T: Element>(&self, position: usize, writes: bool) -> Result<(*mut T, usize)> {
        if self.is_on_gpu {
            return Err(Error::failed(format!("argument {position} lies on a GPU: take it from `raw`")));
        }
        match self.parameters.get(position) {
            Some(&Parameter::Region { access, element, .. }) if access.writes() == writes && element == T::TYPE => {
                let taken = || Error::failed(format!("argument {position} was taken before"));
                let data = self.regions[position].ok_or_else(taken)?;
                Ok((data.as_ptr().cast(), data.len() / size_of::<T>()))
            }
            _ => {
                let wanted = if writes { "an `out` or `inout`" } else { "an `in`" };
                Err(Error::failed(format!("argument {position} is not {wanted} region of {}", T::TYPE)))
            }
        }
    }

    /// An `in` region.
    pub fn input<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        let (start, len) = self.region::<T>(position, false)?;
        // SAFETY: whatever writes the region waits for this kernel, and the kernel's own outputs lie elsewhere.
        Ok(unsafe { std::slice::from_raw_parts(start.cast_const(), len) })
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
        self.scheduler.progress()
    }
}
