//! The built-in matrix product: through the `gemm` crate on the processor, and through cuBLAS on a GPU.
#![allow(unsafe_code)]

use goalc_base::Result;
use goalc_schedule::ir::{Element, ElementType};
use num_complex::Complex;

use super::arguments::Arguments;
use super::executable::Parameter;

/// Multiply-adds between two polls of the messages: a few milliseconds, beside which packing a panel again is cheap.
const MULTIPLY_ADDS_PER_SLICE: usize = 1 << 26;
/// A slice has at least this many rows, since each packs the whole right factor again.
const FEWEST_ROWS_PER_SLICE: usize = 256;

/// Lowering must have found that the arguments suit it.
pub fn gemm(arguments: &mut Arguments) -> Result<()> {
    let Some(Parameter::Region(product)) = arguments.call.parameters.get(2) else {
        unreachable!("lowering has checked the arguments")
    };
    let alpha = arguments.real(3).unwrap_or(1.0);
    let beta = if product.access.reads() { arguments.real(4).unwrap_or(1.0) } else { 0.0 };
    #[cfg(feature = "cuda")]
    if let Some(gpu) = arguments.gpu.clone() {
        let extents = [product.shape[0], product.shape[1], arguments.shape(0)?[1]];
        let starts: Vec<_> = arguments.raw().map(|(start, _)| start).collect();
        // SAFETY: lowering has checked the shapes, a kernel's regions on a GPU are packed, and its step finishes only when
        // what it has queued does. An input that C overlaps has been copied.
        return unsafe {
            gpu.gemm_of_packed(product.element, extents, [alpha, beta], [starts[0], starts[1], starts[2]])
        };
    }
    match product.element {
        ElementType::F32 => multiply(arguments, alpha, beta, |factor| factor as f32),
        ElementType::F64 => multiply(arguments, alpha, beta, |factor| factor),
        ElementType::C64 => multiply(arguments, alpha, beta, |factor| Complex::from(factor as f32)),
        ElementType::C128 => multiply(arguments, alpha, beta, Complex::from),
        _ => unreachable!("lowering has checked the arguments"),
    }
}

/// `C = alpha A B + beta C`, in slices of rows. As in BLAS, C is not read if `beta` is zero.
fn multiply<T: Element>(arguments: &mut Arguments, alpha: f64, beta: f64, scalar: fn(f64) -> T) -> Result<()> {
    let (a, b) = (arguments.input_array::<T>(0)?, arguments.input_array::<T>(1)?);
    let mut c = arguments.output_array::<T>(2)?;
    let [m, k, n] = [a.shape()[0], a.shape()[1], b.shape()[1]];
    assert!(b.shape() == [k, n] && c.shape() == [m, n]);
    let [[a_row, a_column], [b_row, b_column], [c_row, c_column]] =
        [a.strides(), b.strides(), c.strides()].map(|strides| [strides[0] as isize, strides[1] as isize]);
    let slice = (MULTIPLY_ADDS_PER_SLICE / (n * k).max(1)).max(FEWEST_ROWS_PER_SLICE);
    for top in (0..m).step_by(slice) {
        // SAFETY: these are rows of arrays whose shapes were compared, C shares no element with A or B, and `T` is one
        // of the crate's four types.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                slice.min(m - top), n, k,
                c.as_mut_ptr().wrapping_offset(top as isize * c_row), c_column, c_row, beta != 0.0,
                a.as_ptr().wrapping_offset(top as isize * a_row), a_column, a_row,
                b.as_ptr(), b_column, b_row,
                scalar(beta), scalar(alpha), false, false, false, gemm::Parallelism::None,
            );
        };
        arguments.progress()?;
    }
    Ok(())
}
