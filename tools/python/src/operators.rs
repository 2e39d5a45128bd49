//! Elementwise work on tensors of one process. It is one kernel, so it needs no plan.

use goalc::tensor::{self as core, Context, Function, Operator};
use goalc::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::error::{exception, usage};
use crate::tensor::{Tensor, volume};
use crate::threads;

#[pyfunction]
pub fn operate(py: Python<'_>, symbol: &str, a: &Tensor, b: &Tensor) -> PyResult<Tensor> {
    let (operator, a, b): (Operator, _, _) = (symbol.parse().map_err(exception)?, a.0.clone(), b.0.clone());
    let order = a.order().max(b.order());
    let extent = |tensor: &core::Tensor, back| tensor.shape().iter().rev().nth(back).map_or(1.0, |&own| own as f64);
    let elements: f64 = (0..order).map(|back| extent(&a, back).max(extent(&b, back))).product();
    let is_on_gpu = a.gpu().or(b.gpu()).is_some();
    threads::by_place(py, is_on_gpu, elements, 0, move || Context::new().operate(operator, &a, &b)?.into_owned())
        .map(Tensor)
}

/// A function of the tensor language by its name, or `-`.
#[pyfunction]
pub fn apply(py: Python<'_>, name: &str, tensor: &Tensor) -> PyResult<Tensor> {
    let stored = tensor.0.stored() as f64;
    if name == "-" {
        return tensor.visit(py, stored, |tensor| Context::new().negate(&tensor)).map(Tensor);
    }
    let function = Function::from_name(name).ok_or_else(|| exception(usage(format!("unknown function `{name}`"))))?;
    let work = if function.keeps_zero() { stored } else { volume(tensor.0.shape()) };
    tensor.visit(py, work, move |tensor| Context::new().apply(function, &tensor)?.into_owned()).map(Tensor)
}

/// Python's function is called on this thread, where it releases the GIL and sees Ctrl-C as it would anywhere.
#[pyfunction]
pub fn map_values(tensor: &Tensor, function: Bound<'_, PyAny>) -> PyResult<Tensor> {
    let raised = std::cell::Cell::new(None);
    let map = |values: &core::Tensor| {
        call(&function, values).map_err(|error| {
            raised.set(Some(error));
            usage("Python raised an exception")
        })
    };
    threads::inline(|| tensor.0.map_values(&map)).map(Tensor).map_err(|error| raised.take().unwrap_or(error))
}

/// The same function for a collective call, which raises the text of one rank's exception on all.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub fn vector_function(function: &Py<PyAny>) -> impl Fn(&core::Tensor) -> Result<core::Tensor> + Sync {
    |values| {
        Python::attach(|py| call(function.bind(py), values).map_err(|e| Error::new(ErrorKind::Failed, e.to_string())))
    }
}

fn call(function: &Bound<'_, PyAny>, values: &core::Tensor) -> PyResult<core::Tensor> {
    Ok(function.call1((Tensor(values.clone()),))?.cast::<Tensor>()?.get().0.clone())
}
