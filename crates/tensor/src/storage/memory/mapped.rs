//! Dense tensors that stay in their files, so that they may be larger than memory.
//!
//! Such a tensor is a mapping of its file, and any code can read it. But what is read stays resident. So code that cares
//! for a memory limit takes views of it, which cost nothing, and [loads](Tensor::loaded) each when it needs it.

use std::fs::File;
use std::marker::PhantomData;
use std::sync::Arc;

use goalc_base::Result;

use super::{HUGE_PAGE, PAGE};
use crate::storage::element::{Element, External, Scalar, Values, with_type};
use crate::storage::forms::dense::{self, Dense, strides_for};
use crate::storage::tensor::{Storage, Tensor};
use crate::{DType, workers};

/// The bytes of a file that are resident at a time. That is little beside any memory limit.
const WINDOW_BYTES: usize = 2 << 20;

/// The elements of a file, from an aligned offset to its end.
struct Mapping<T>(memmap2::Mmap, PhantomData<T>);

impl<T: Scalar> AsRef<[T]> for Mapping<T> {
    fn as_ref(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// The packed elements that a file has from `offset` on, which is a multiple of their size.
    pub(crate) fn of_file(
        file: &File,
        offset: u64,
        (shape, layout): (&[u64], &[usize]),
        dtype: DType,
    ) -> std::io::Result<Self> {
        let bytes = dense::volume(shape) as usize * dtype.size();
        // SAFETY: any bytes are valid elements. The manual asks that an input is not changed during a run.
        let mapping = unsafe { memmap2::MmapOptions::new().offset(offset).len(bytes).map(file) }?;
        let mut external = with_type!(dtype, T => External::new::<T>(Mapping(mapping, PhantomData)));
        external.is_mapped = true;
        let dense =
            Dense { values: Arc::new(Values::External(external)), offset: 0, strides: strides_for(shape, layout) };
        Ok(Self::new(shape.to_vec(), Storage::Dense(dense)))
    }

    /// [`Tensor::from_strided`] for memory that stays in a file, such as NumPy's `memmap`.
    ///
    /// # Safety
    /// The owner's memory must be part of a shared mapping of a file.
    #[doc(hidden)]
    pub unsafe fn from_mapping<T: Element>(
        shape: &[u64],
        strides: &[usize],
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut tensor = Self::from_strided(shape, strides, owner)?;
        if let Storage::Dense(dense) = tensor.storage_mut()
            && let Some(Values::External(external)) = Arc::get_mut(&mut dense.values)
        {
            external.is_mapped = true;
        }
        Ok(tensor)
    }

    /// Whether its elements stay in a file.
    #[doc(hidden)]
    pub fn is_mapped(&self) -> bool {
        self.device() == crate::Device::Cpu
            && matches!(&**self.values(), Values::External(external) if external.is_mapped)
    }

    /// The same tensor in memory. Only one that is mapped is copied.
    #[doc(hidden)]
    pub fn loaded(&self) -> Result<Self> {
        let (Storage::Dense(dense), true) = (self.storage(), self.is_mapped()) else { return Ok(self.clone()) };
        let layout = dense.layout();
        let values = with_type!(self.dtype(), T => {
            let mut values = dense::allocate_to_overwrite::<T>(self.shape(), None)?;
            let mut rest = &mut values[..];
            self.for_each_window(&mut |window| {
                let source = window.dense()?;
                let elements = source.elements::<T>(window.shape(), &layout, None)?;
                rest.split_off_mut(..elements.len()).expect("the windows make up the tensor").copy_from_slice(&elements);
                Ok(())
            })?;
            T::wrap(values)
        });
        Ok(Self::packed(self.shape().to_vec(), &layout, values))
    }

    /// Maps the windows of a mapped tensor, if it has several.
    pub(crate) fn over_windows<R>(&self, map: impl Fn(&Self) -> R) -> Option<Vec<R>> {
        let mut results = Vec::new();
        let visit = &mut |window: &Self| {
            results.push(map(window));
            Ok(())
        };
        (self.is_mapped() && self.reach() > WINDOW_BYTES && self.for_each_window(visit).is_ok()).then_some(results)
    }

    /// The bytes from a dense tensor's first element to its last.
    fn reach(&self) -> usize {
        let Storage::Dense(dense) = self.storage() else { return 0 };
        let reach = |(&extent, stride): (&u64, &usize)| extent.saturating_sub(1) as usize * stride;
        self.shape().iter().zip(&dense.strides).map(reach).sum::<usize>() * self.dtype().size()
    }

    /// Visits views of a mapped tensor in the order of its layout, and gives the pages of each back afterwards.
    fn for_each_window(&self, visit: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        let dense = self.dense()?;
        let slowest = dense.layout().into_iter().find(|&mode| self.shape()[mode] > 1);
        let Some(mode) = slowest.filter(|_| self.reach() > WINDOW_BYTES) else {
            workers::poll();
            visit(self)?;
            let start = dense.offset * self.dtype().size();
            give_back(dense.values.as_bytes(), start..start + self.reach() + 1);
            return Ok(());
        };
        let extent = self.shape()[mode];
        [0..extent / 2, extent / 2..extent]
            .into_iter()
            .try_for_each(|half| self.slice(mode, half)?.for_each_window(visit))
    }
}

/// Makes some bytes of a mapping no longer resident, with those that the system may have mapped along with them.
fn give_back(mapping: &[u8], bytes: std::ops::Range<usize>) {
    let all = mapping.as_ptr_range();
    let start = ((all.start.addr() + bytes.start) / HUGE_PAGE * HUGE_PAGE).max(all.start.addr() / PAGE * PAGE);
    let end = (all.start.addr() + bytes.end).next_multiple_of(HUGE_PAGE).min(all.end.addr());
    // SAFETY: all these pages belong to a shared mapping of a file, from which they are read again when they are used.
    unsafe { libc::madvise(start as *mut libc::c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
}
