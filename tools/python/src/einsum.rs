//! Einsums for operands of known shapes. `_einsum.py` either runs one as a program, or contracts it here without a plan.

use std::collections::HashMap;

use goalc::Result;
use goalc::tensor::{self as core, Context, Label, Subscripts};
use pyo3::prelude::*;

use crate::error::exception;
use crate::memory::Output;
use crate::tensor::{Tensor, volume};
use crate::threads;

type Operands<'py> = Vec<Bound<'py, Tensor>>;

#[pyclass(frozen, module = "goalc._native")]
pub struct Einsum {
    subscripts: Subscripts,
    /// The result's shape.
    #[pyo3(get)]
    shape: Vec<u64>,
    /// The product of all indices' extents.
    #[pyo3(get)]
    volume: f64,
}

#[pymethods]
impl Einsum {
    #[new]
    fn new(text: &str, shapes: Vec<Vec<u64>>) -> PyResult<Self> {
        let subscripts = core::Einsum::parse(text).and_then(|einsum| einsum.for_shapes(&shapes)).map_err(exception)?;
        let extents: HashMap<&Label, u64> = subscripts.inputs.iter().flatten().zip(shapes.concat()).collect();
        let shape = subscripts.output.iter().map(|label| extents[label]).collect();
        let volume = extents.values().map(|&extent| extent.max(1) as f64).product();
        Ok(Self { subscripts, shape, volume })
    }

    #[getter]
    fn inputs(&self) -> Vec<Vec<Label>> {
        self.subscripts.inputs.clone()
    }

    #[getter]
    fn output(&self) -> Vec<Label> {
        self.subscripts.output.clone()
    }

    #[getter]
    fn text(&self) -> String {
        core::Program::text_of(&self.subscripts)
    }

    fn contract(&self, py: Python<'_>, operands: Operands<'_>, threads: usize, as_array: bool) -> PyResult<Output> {
        let operands = Vec::from_iter(operands.iter().map(|operand| operand.get().0.clone()));
        let stored = || operands.iter().map(|tensor| tensor.stored().max(1) as f64);
        let work = match operands.iter().all(core::Tensor::is_dense) {
            true => stored().fold(volume(&self.shape).max(self.volume / threads::DENSE_SPEEDUP), f64::max),
            false => self.volume.min(stored().product()),
        };
        let work = if as_array { work.max(volume(&self.shape)) } else { work };
        let (subscripts, is_on_gpu) = (self.subscripts.clone(), operands.iter().any(|tensor| tensor.gpu().is_some()));
        threads::by_place(py, is_on_gpu, work, threads, move || {
            Output::new(left_to_right(&subscripts, &operands)?, as_array)
        })
    }
}

/// Multiplies the operands in their written order, and sums over each index once no later operand has it.
fn left_to_right(subscripts: &Subscripts, operands: &[core::Tensor]) -> Result<core::Tensor> {
    let Subscripts { inputs, output, .. } = subscripts;
    let context = Context::new();
    if let [only] = operands {
        return context.reduce((only, &inputs[0]), output);
    }
    let mut product = operands[0].clone();
    let mut labels = inputs[0].clone();
    for next in 1..operands.len() {
        let mut kept = Vec::new();
        for label in output.iter().chain(inputs[next + 1..].iter().flatten()) {
            if (labels.contains(label) || inputs[next].contains(label)) && !kept.contains(label) {
                kept.push(*label);
            }
        }
        product = context.contract_seeking_blocks((&product, &labels), (&operands[next], &inputs[next]), &kept)?;
        labels = kept;
    }
    Ok(product)
}
