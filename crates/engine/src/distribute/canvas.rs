//! A dense window that is put together from pieces, and the bytes in which those travel.

use std::borrow::Cow;
use std::ops::Range;

use goalc_base::Result;
use goalc_tensor::storage::boxes;
use goalc_tensor::storage::element::{Scalar, Values, with_type};
use goalc_tensor::storage::forms::dense::{self, row_major, strides_for};
use goalc_tensor::{Context, DType, Form, Tensor};

use super::block::Block;
use super::layout::{self, Window};

/// Parcels have a multiple of so many bytes, which keeps the elements of the next one aligned.
pub const ALIGNMENT: usize = 8;

pub struct Canvas {
    window: Window,
    elements: Elements,
    /// Whether pieces are terms of a sum.
    adds: bool,
}

enum Elements {
    /// The last index is fastest.
    OnHost(Values),
    /// These start as zeros, and every piece is added.
    OnGpu(Tensor),
}

impl Canvas {
    /// One that pieces will cover exactly once.
    pub fn to_cover(window: Window, dtype: DType) -> Result<Self> {
        let values =
            with_type!(dtype, T => T::wrap(dense::allocate_to_overwrite::<T>(&layout::extents(&window), None)?));
        Ok(Self { window, elements: Elements::OnHost(values), adds: false })
    }

    /// Zeros, to which pieces will be added.
    pub fn of_zeros(window: Window, dtype: DType) -> Result<Self> {
        let values = with_type!(dtype, T => T::wrap(dense::allocate::<T>(&layout::extents(&window), None)?));
        Ok(Self { window, elements: Elements::OnHost(values), adds: true })
    }

    /// Either of those, on the device that a block lies on.
    pub fn beside(block: &Block, window: Window, dtype: DType, adds: bool) -> Result<Self> {
        if !block.is_on_gpu() {
            return if adds { Self::of_zeros(window, dtype) } else { Self::to_cover(window, dtype) };
        }
        let zeros = Tensor::zeros(&layout::extents(&window), dtype).beside(&block.tensor)?.into_form(Form::Dense)?;
        Ok(Self { window, elements: Elements::OnGpu(zeros), adds: true })
    }

    /// The sum of some blocks as one dense block. A block that is so already is not copied.
    pub fn of_blocks(mut blocks: Vec<Block>, window: Window, dtype: DType) -> Result<Block> {
        if let [only] = &blocks[..]
            && only.window() == window
            && only.tensor.is_dense()
        {
            return Ok(blocks.swap_remove(0));
        }
        let mut canvas = match blocks.iter().find(|block| block.is_on_gpu()) {
            Some(lead) => Self::beside(lead, window, dtype, true),
            None => Self::of_zeros(window, dtype),
        }?;
        blocks.iter().try_for_each(|block| canvas.put(block))?;
        Ok(canvas.finish())
    }

    /// From now on, pieces are added to what it has.
    pub fn start_adding(&mut self) {
        self.adds = true;
    }

    /// Only one that adds takes a sparse block.
    pub fn put(&mut self, block: &Block) -> Result<()> {
        let (tensor, window) = (block.tensor.cast(self.dtype())?, block.window());
        if tensor.stored() == 0 {
            return Ok(());
        } else if let Elements::OnGpu(sum) = &mut self.elements {
            let term = tensor.beside(sum)?;
            return Context::new().add_block(sum, &block.shift_into(&self.window), &term);
        }
        let (start, strides) = self.place(&window);
        with_type!(self.dtype(), T => match tensor.is_dense() {
            true => tensor.dense().map(|source| self.update::<T>(&window, (source.data(), &source.strides))),
            false => (tensor.coordinates())
                .map(|entries| dense::add_entries(&mut self.on_host::<T>()[start..], &strides, &entries)),
        })
    }

    /// Takes the elements of a window, as [`pack`] writes them.
    pub fn put_packed(&mut self, window: &[Range<u64>], bytes: &[u8]) {
        let strides = strides_for(&layout::extents(window), &row_major(window.len()));
        with_type!(self.dtype(), T => self.update::<T>(window, (&elements(bytes), &strides)));
    }

    fn dtype(&self) -> DType {
        match &self.elements {
            Elements::OnHost(values) => values.dtype(),
            Elements::OnGpu(tensor) => tensor.dtype(),
        }
    }

    fn on_host<T: Scalar>(&mut self) -> &mut [T] {
        let Elements::OnHost(values) = &mut self.elements else { unreachable!("a GPU's canvas takes only blocks") };
        T::view_mut(values)
    }

    /// Where a window starts among its elements, and their strides.
    fn place(&self, window: &[Range<u64>]) -> (usize, Vec<usize>) {
        let strides = strides_for(&layout::extents(&self.window), &row_major(window.len()));
        let offsets = window.iter().zip(&self.window).zip(&strides);
        (offsets.map(|((piece, own), stride)| (piece.start - own.start) as usize * stride).sum(), strides)
    }

    fn update<T: Scalar>(&mut self, window: &[Range<u64>], source: boxes::Strided<&[T]>) {
        let ((start, strides), shape, adds) = (self.place(window), layout::extents(window), self.adds);
        let target = (&mut self.on_host::<T>()[start..], &strides[..]);
        if adds { boxes::add(target, source, &shape) } else { boxes::copy(target, source, &shape) }
    }

    pub fn finish(self) -> Block {
        let shape = layout::extents(&self.window);
        let tensor = match self.elements {
            Elements::OnHost(values) => Tensor::packed(shape, &row_major(self.window.len()), values),
            Elements::OnGpu(tensor) => tensor,
        };
        Block { origin: layout::origin(&self.window), tensor }
    }
}

/// The bytes of a parcel of so many elements.
pub fn packed_bytes(elements: u64, dtype: DType) -> u64 {
    (elements * dtype.size() as u64).next_multiple_of(ALIGNMENT as u64)
}

/// Appends a dense tensor's elements, the last index fastest.
pub fn pack(outbox: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    let (source, shape, layout) = (tensor.dense()?, tensor.shape(), row_major(tensor.order()));
    let (start, count) = (outbox.len(), tensor.stored() as usize);
    with_type!(tensor.dtype(), T => match source.is_packed(shape, &layout) {
        true => outbox.extend_from_slice(bytemuck::cast_slice(&source.data::<T>()[..count])),
        false => boxes::copy((extended::<T>(outbox, count), &strides_for(shape, &layout)), (source.data(), &source.strides), shape),
    });
    outbox.resize(start + packed_bytes(count as u64, tensor.dtype()) as usize, 0);
    Ok(())
}

/// Appends so many zeros, to be overwritten. The allocator aligns a vector's bytes for any element.
pub fn extended<T: Scalar>(outbox: &mut Vec<u8>, count: usize) -> &mut [T] {
    let start = outbox.len();
    outbox.reserve(ALIGNMENT);
    outbox.resize(start + count * size_of::<T>(), 0);
    bytemuck::cast_slice_mut(&mut outbox[start..])
}

/// The elements of a parcel. They are copied only if a user's schedule has left them unaligned.
pub fn elements<T: Scalar>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes).map_or_else(|_| Cow::Owned(bytemuck::pod_collect_to_vec(bytes)), Cow::Borrowed)
}
