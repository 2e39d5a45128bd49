//! The kernels that need no host: a matrix product, and a stand-in that only takes time.

use std::time::Instant;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Action, Gemm, Op, Schedule};

use super::arguments::Arguments;
use super::bind::{Bind, Binding, Kernel};
use super::executable::Executable;

#[cfg(feature = "gemm")]
pub const GEMM: Option<Kernel> = Some(Kernel::of_function(|_, arguments| super::gemm::gemm(arguments)));
#[cfg(not(feature = "gemm"))]
pub const GEMM: Option<Kernel> = None;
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
        None => error.with(|diagnostic| diagnostic.note("the built-in one needs the feature `gemm`")),
    }
}
