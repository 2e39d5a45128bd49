//! A region as a kernel sees it in place: with its shape and its strides.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};

use smallvec::SmallVec;

/// An `in` region of a kernel. `array[[i, j]]` is an element, and panics if there is none.
pub struct Array<'a, T> {
    start: *mut T,
    shape: &'a [usize],
    strides: SmallVec<[usize; 4]>,
    elements: PhantomData<&'a T>,
}

/// An `out` or `inout` region of a kernel, whose elements can also be assigned to.
pub struct ArrayMut<'a, T>(pub(super) Array<'a, T>, pub(super) PhantomData<&'a mut T>);

/// The given strides, or else those of a row-major array without gaps.
pub(super) fn strides_or_dense(shape: &[usize], strides: Option<&[usize]>) -> SmallVec<[usize; 4]> {
    let dense = || (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
    strides.map_or_else(dense, SmallVec::from_slice)
}

impl<'a, T> Array<'a, T> {
    /// Without strides, it is row-major and has no gaps.
    ///
    /// # Safety
    /// Its elements must be borrowed for `'a`. In an [`ArrayMut`], that must be exclusively, and all must be distinct.
    pub(super) unsafe fn new(start: *mut T, shape: &'a [usize], strides: Option<&[usize]>) -> Self {
        Self { start, shape, strides: strides_or_dense(shape, strides), elements: PhantomData }
    }

    /// The number of positions along each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape
    }

    /// For each axis, the elements from one position to the next.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The address of its first element, for a library such as BLAS. What lies between its elements may be in use.
    pub fn as_ptr(&self) -> *const T {
        self.start
    }

    fn address(&self, index: &[usize]) -> *mut T {
        let is_inside = index.len() == self.shape.len() && index.iter().zip(self.shape).all(|(at, extent)| at < extent);
        assert!(is_inside, "there is no element {index:?} in a region of the shape {:?}", self.shape);
        self.start.wrapping_add(index.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum())
    }
}

impl<T> ArrayMut<'_, T> {
    /// The address of its first element, through which its elements may be written.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.start
    }
}

impl<'a, T> Deref for ArrayMut<'a, T> {
    type Target = Array<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const AXES: usize> Index<[usize; AXES]> for Array<'_, T> {
    type Output = T;

    fn index(&self, index: [usize; AXES]) -> &T {
        // SAFETY: it is one of the borrowed elements.
        unsafe { &*self.address(&index) }
    }
}

impl<T, const AXES: usize> Index<[usize; AXES]> for ArrayMut<'_, T> {
    type Output = T;

    fn index(&self, index: [usize; AXES]) -> &T {
        &self.0[index]
    }
}

impl<T, const AXES: usize> IndexMut<[usize; AXES]> for ArrayMut<'_, T> {
    fn index_mut(&mut self, index: [usize; AXES]) -> &mut T {
        // SAFETY: it is one of the elements that are borrowed exclusively.
        unsafe { &mut *self.0.address(&index) }
    }
}
