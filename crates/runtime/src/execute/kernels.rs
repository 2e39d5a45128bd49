//! The kernels that need no host: a matrix product, and a stand-in that only takes time.
#![allow(unsafe_code)]

use std::time::Instant;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Action, Element, ElementType, Gemm, Op, Schedule};
use num_complex::Complex;

use super::arguments::Arguments;
use super::bind::{Bind, Binding, Kernel};
use super::executable::{Executable, Parameter};

/// Multiply-adds between two polls of the messages: a few milliseconds, beside which packing a panel again is cheap.
const MULTIPLY_ADDS_PER_SLICE: usize = 1 << 26;
/// A slice has at least this many rows, since each packs the whole right factor again.
const FEWEST_ROWS_PER_SLICE: usize = 256;

pub const GEMM: Kernel = Kernel::of_function(|_, arguments| gemm(arguments));
const STAND_IN: Kernel = Kernel::of_function(|_, arguments| stand_in(arguments));

impl<'a> Bind<'a> {
    /// A kernel that touches no data, and keeps the processor busy for the `cost` that the schedule states.
    pub fn stand_in(name: &'a str) -> Self {
        Self::new(name, Binding::Kernel(STAND_IN))
    }
}

fn stand_in(arguments: &mut Arguments) -> Result<()> {
    let (started, cost) = (Instant::now(), arguments.cost().unwrap_or_default());
    while started.elapsed() < cost {
        arguments.progress()?;
    }
    Ok(())
}

/// A call of `gemm` that the built-in one cannot do, and why, if there is any.
pub fn misfit_for_gemm(part: &Schedule) -> Option<(&Op, String)> {
    part.ops().find_map(|(_, op)| match &op.action {
        Action::Exec(exec) if exec.kernel == Gemm::NAME => Some((op, Gemm::of(part, exec).err()?)),
        _ => None,
    })
}

/// Adds to the error for an unbound name why the built-in kernel of that name, if there is one, does not apply.
#[cold]
pub fn explain_unbound(error: Error, executable: &Executable, name: &str) -> Error {
    let part = &executable.part;
    match misfit_for_gemm(part) {
        _ if name != Gemm::NAME => error,
        Some((op, cause)) => error.with(|diagnostic| part.blame(diagnostic, part.ranks[0].id, op, "").note(cause)),
        None => error.with(|diagnostic| diagnostic.note("the built-in `gemm` does not run on a GPU")),
    }
}

fn gemm(arguments: &mut Arguments) -> Result<()> {
    let Some(Parameter::Region(product)) = arguments.call.parameters.get(2) else {
        unreachable!("lowering has checked the arguments")
    };
    let alpha = arguments.real(3).unwrap_or(1.0);
    let beta = if product.access.reads() { arguments.real(4).unwrap_or(1.0) } else { 0.0 };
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
