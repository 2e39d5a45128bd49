//! Python functions as a schedule's kernels and reductions.
//!
//! They get regions as addresses, of which `goalc/_functions.py` makes NumPy arrays. It also makes sure that no such
//! array outlives the call.

use std::cell::Cell;
use std::collections::HashMap;

use goalc::runtime::{Arguments, Plan, RawArgument};
use goalc::schedule::ElementType;
use goalc::{Error, ErrorKind, Result};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::usage;

thread_local! {
    static IS_IN_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

/// Each function takes a list of numbers and regions.
#[derive(FromPyObject)]
pub struct Functions {
    pub kernels: HashMap<String, Py<PyAny>>,
    /// Each with whether it commutes.
    pub reductions: HashMap<String, (Py<PyAny>, bool)>,
}

impl Functions {
    /// Finds what would otherwise end the job in the first run.
    pub fn ensure_complete(&self, plan: &Plan) -> Result<()> {
        if let Some(name) = plan.needed_kernels().find(|&name| !self.kernels.contains_key(name)) {
            return Err(usage(format!("the schedule needs the kernel `{name}`: give it to `compile` in `kernels`")));
        }
        plan.needed_reductions().try_for_each(|(name, _)| match self.reductions.get(name) {
            None => {
                Err(usage(format!("the schedule needs the reduction `{name}`: give it to `compile` in `reductions`")))
            }
            Some((_, false)) if !plan.keeps_rank_order() => {
                Err(usage(format!("`{name}` does not commute, and the schedule is not proved to keep rank order")))
            }
            Some(_) => Ok(()),
        })
    }
}

/// The run that calls a function holds its communicator, so a collective call from there would wait for ever.
pub fn ensure_outside_of_function() -> Result<()> {
    if IS_IN_FUNCTION.get() {
        Err(usage("a kernel or a reduction cannot make collective calls of goalc"))
    } else {
        Ok(())
    }
}

pub fn call_kernel(function: &Py<PyAny>, arguments: &mut Arguments<'_>) -> Result<()> {
    call(function, arguments.raw_arrays()).map_err(|cause| Error::new(ErrorKind::Failed, cause))
}

/// The regions are `left`, `right` and `into`.
pub fn call_reduction(function: &Py<PyAny>, element: ElementType, starts: [*mut u8; 3], count: usize) {
    let shape = &[count];
    let regions = starts.into_iter().zip([false, false, true]).map(|(start, is_written)| RawArgument::Region {
        start,
        element,
        is_written,
        shape,
        strides: [1].into_iter().collect(),
    });
    // A reduction has no result to fail with. The runtime catches this, and ends the job.
    call(function, regions).unwrap_or_else(|cause| std::panic::resume_unwind(Box::new(cause)));
}

/// An exception becomes its traceback.
fn call<'a>(function: &Py<PyAny>, arguments: impl Iterator<Item = RawArgument<'a>>) -> Result<(), String> {
    Python::attach(|py| {
        let described = arguments.map(|argument| match argument {
            RawArgument::Region { start, element, is_written, shape, strides } => {
                (start.expose_provenance(), element.name(), is_written, shape, &strides[..]).into_py_any(py)
            }
            RawArgument::Integer(value) => value.into_py_any(py),
            RawArgument::Real(value) => value.into_py_any(py),
        });
        IS_IN_FUNCTION.set(true);
        let result = described.collect::<PyResult<Vec<_>>>().and_then(|list| function.call1(py, (list,)));
        IS_IN_FUNCTION.set(false);
        result.map(drop).map_err(|exception| {
            let traceback = exception.traceback(py).and_then(|traceback| traceback.format().ok());
            format!("{exception}\n{}", traceback.unwrap_or_default().trim_end())
        })
    })
}
