//! What a kernel is given when the scheduler calls it: its regions, its numbers, and a way to keep messages moving.
//!
//! A kernel takes a region either as an array, in place and with strides, or as a slice. A strided region is packed only
//! if it is taken as a slice, and one that is written is then unpacked when the kernel returns.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Access, Element, ElementType};
use smallvec::SmallVec;

use super::array::{Array, ArrayMut, strides_or_dense};
use super::executable::{KernelCall, Parameter, RegionParameter};
use super::streams::Gpu;
use crate::memory::{Span, Strided};

/// All that a kernel may ask of the scheduler that calls it.
pub trait Progress: Send {
    /// Does all that can be done without waiting, except calling kernels.
    fn progress(&mut self) -> Result<()>;
}

/// The memory of one argument during a call.
pub struct Operand {
    /// Its elements, one after the other: in place if it is contiguous, and otherwise once it has been packed.
    packed: Span,
    strided: Option<Strided>,
    is_packed: Cell<bool>,
    /// Whether it has been handed out for writing: under a borrow, which is possible once, or as a pointer.
    is_taken: bool,
    is_written_by_pointer: bool,
}

impl Operand {
    #[inline]
    pub fn new(packed: Span, strided: Option<Strided>) -> Self {
        Self { packed, strided, is_packed: Cell::new(false), is_taken: false, is_written_by_pointer: false }
    }

    fn pack(&self, access: Access) -> *mut u8 {
        if let Some(strided) = self.strided
            && !self.is_packed.replace(true)
            && access.reads()
        {
            strided.pack(0, self.packed);
        }
        self.packed.as_ptr()
    }

    /// Its first element and its strides. It is packed if it has no strides, or has been packed already.
    fn in_place<'a>(&self, region: &'a RegionParameter) -> (*mut u8, Option<&'a [usize]>) {
        match (self.strided, &region.in_place) {
            (Some(strided), Some((first, strides))) if !self.is_packed.get() => {
                (strided.buffer().as_ptr().wrapping_add(first * region.element.size()), Some(strides))
            }
            _ => (self.pack(region.access), None),
        }
    }

    /// Puts what the kernel wrote to a packed copy in its place.
    #[inline]
    pub fn finish(&self) {
        if let Some(strided) =
            self.strided.filter(|_| (self.is_taken || self.is_written_by_pointer) && self.is_packed.get())
        {
            strided.unpack(0, self.packed);
        }
    }
}

/// The arguments of one `exec`, counted from 0.
pub struct Arguments<'a> {
    pub(super) call: &'a KernelCall,
    pub(super) operands: &'a mut [Operand],
    pub(super) scheduler: &'a mut dyn Progress,
    pub(super) gpu: Option<Gpu>,
}

/// An argument for a kernel in another language.
#[doc(hidden)]
pub enum RawArgument<'a> {
    /// Its strides count elements.
    Region {
        start: *mut u8,
        element: ElementType,
        is_written: bool,
        shape: &'a [usize],
        strides: SmallVec<[usize; 4]>,
    },
    Integer(i64),
    Real(f64),
}

impl<'a> Arguments<'a> {
    fn region<T: Element>(&self, position: usize, writes: bool) -> Result<&'a RegionParameter> {
        if self.gpu.is_some() {
            return Err(Error::failed(format!("argument {position} lies on a GPU: take it from `raw`")));
        }
        match self.call.parameters.get(position) {
            Some(Parameter::Region(region)) if region.access.writes() == writes && region.element == T::TYPE => {
                let is_taken = self.operands[position].is_taken;
                if is_taken { Err(Error::failed(format!("argument {position} was taken before"))) } else { Ok(region) }
            }
            _ => {
                let wanted = if writes { "an `out` or `inout`" } else { "an `in`" };
                Err(Error::failed(format!("argument {position} is not {wanted} region of {}", T::TYPE)))
            }
        }
    }

    /// An `in` region, with its elements in row-major order. One that is not contiguous is copied.
    pub fn input<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        let region = self.region::<T>(position, false)?;
        let start = self.operands[position].pack(region.access);
        // SAFETY: whatever writes the region waits for this kernel, and the kernel's own outputs lie elsewhere.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), region.bytes / size_of::<T>()) })
    }

    /// An `out` or `inout` region, likewise. Each can be taken once.
    pub fn output<T: Element>(&mut self, position: usize) -> Result<&'a mut [T]> {
        let region = self.region::<T>(position, true)?;
        self.operands[position].is_taken = true;
        let start = self.operands[position].pack(region.access);
        // SAFETY: whatever else uses the region waits for this kernel, which gets it once, apart from its other regions.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), region.bytes / size_of::<T>()) })
    }

    /// An `in` region with its shape and strides. It is copied only if strides cannot express it, as with a list.
    pub fn input_array<T: Element>(&self, position: usize) -> Result<Array<'a, T>> {
        let region = self.region::<T>(position, false)?;
        let (start, strides) = self.operands[position].in_place(region);
        // SAFETY: as for `input`.
        Ok(unsafe { Array::new(start.cast(), &region.shape, strides) })
    }

    /// An `out` or `inout` region, likewise. Each can be taken once.
    pub fn output_array<T: Element>(&mut self, position: usize) -> Result<ArrayMut<'a, T>> {
        let region = self.region::<T>(position, true)?;
        self.operands[position].is_taken = true;
        let (start, strides) = self.operands[position].in_place(region);
        // SAFETY: as for `output`, and a region that is written names no element twice.
        Ok(ArrayMut(unsafe { Array::new(start.cast(), &region.shape, strides) }, PhantomData))
    }

    /// A copy of the bytes of a region that lies on a GPU.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    pub fn copy_on_gpu(&self, position: usize) -> Result<goalc_device::DeviceArray<u8>> {
        let (Some(gpu), Some(Parameter::Region(region))) = (&self.gpu, self.call.parameters.get(position)) else {
            return Err(Error::failed(format!("argument {position} is not a region on a GPU")));
        };
        let (start, copy) = (self.operands[position].packed.as_ptr(), gpu.allocate(region.bytes)?);
        // SAFETY: on a GPU regions are packed, and the kernel's operation lasts until the copy that it queues has finished.
        let bytes = unsafe { goalc_device::DeviceArray::from_raw(start, region.bytes) };
        gpu.copy(&bytes, &copy).map(|()| copy)
    }

    /// The number of positions along each axis of a region.
    pub fn shape(&self, position: usize) -> Result<&'a [usize]> {
        match self.call.parameters.get(position) {
            Some(Parameter::Region(region)) => Ok(&region.shape),
            _ => Err(Error::failed(format!("argument {position} is not a region"))),
        }
    }

    /// All of them, for a kernel in C or on a GPU: the address and length of a region's elements in row-major order, or
    /// null and an integer, or null and the bits of an `f64`.
    #[doc(hidden)]
    pub fn raw(&mut self) -> impl Iterator<Item = (*mut u8, i64)> {
        self.call.parameters.iter().zip(&mut *self.operands).map(|(parameter, operand)| match parameter {
            Parameter::Region(_) if operand.is_taken => (std::ptr::null_mut(), 0),
            Parameter::Region(region) => {
                operand.is_written_by_pointer = region.access.writes();
                (operand.pack(region.access), (region.bytes / region.element.size()) as i64)
            }
            Parameter::Integer(value) => (std::ptr::null_mut(), *value),
            Parameter::Real(value) => (std::ptr::null_mut(), value.to_bits() as i64),
        })
    }

    /// All of them with their types, and each region as [`Arguments::input_array`] gives it.
    #[doc(hidden)]
    pub fn raw_arrays(&mut self) -> impl Iterator<Item = RawArgument<'a>> {
        self.call.parameters.iter().zip(&mut *self.operands).map(|(parameter, operand)| match parameter {
            Parameter::Region(region @ RegionParameter { access, element, shape, .. }) => {
                operand.is_written_by_pointer = access.writes();
                let (start, strides) = operand.in_place(region);
                let strides = strides_or_dense(shape, strides);
                RawArgument::Region { start, element: *element, is_written: access.writes(), shape, strides }
            }
            Parameter::Integer(value) => RawArgument::Integer(*value),
            Parameter::Real(value) => RawArgument::Real(*value),
        })
    }

    /// An integer.
    pub fn integer(&self, position: usize) -> Result<i64> {
        match self.call.parameters.get(position) {
            Some(&Parameter::Integer(value)) => Ok(value),
            _ => Err(Error::failed(format!("argument {position} is not an integer"))),
        }
    }

    /// A floating-point number, or an integer as one.
    pub fn real(&self, position: usize) -> Result<f64> {
        match self.call.parameters.get(position) {
            Some(&Parameter::Real(value)) => Ok(value),
            Some(&Parameter::Integer(value)) => Ok(value as f64),
            _ => Err(Error::failed(format!("argument {position} is not a number"))),
        }
    }

    /// The `cost` that the schedule states for this call.
    pub fn cost(&self) -> Option<Duration> {
        self.call.cost.map(Duration::from_nanos)
    }

    /// Advances everything but kernels. A long kernel calls this now and then, as many MPIs move data only when asked.
    pub fn progress(&mut self) -> Result<()> {
        self.scheduler.progress()
    }
}
