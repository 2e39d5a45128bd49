//! One node's operation, on whole operands or on pieces of them.

use goalc_base::Result;
use goalc_planner::ir::graph::{Literal, Node, Op};
use goalc_tensor::storage::forms::dense::{row_major, strides_for};
use goalc_tensor::storage::memory;
use goalc_tensor::{Function, Label, Tensor, workers};

use super::backend::{Backend, Labelled};

/// Computes a node from the values of its operands. If `reversed`, a pair goes to the kernel in the other order.
pub(super) fn perform<B: Backend>(
    backend: &mut B,
    node: &Node,
    values: &[&B::Value],
    drops: bool,
    reversed: bool,
) -> Result<B::Value> {
    workers::poll();
    let (out, mut shape) = (node.modes(), node.shape().to_vec());
    let mut cast = Vec::with_capacity(values.len());
    for (&value, operand) in values.iter().zip(&node.operands) {
        for (&label, extent) in operand.labels.iter().zip(backend.outline(value).shape) {
            shape.get_mut(label as usize).into_iter().for_each(|own| *own = extent);
        }
        // A function's type follows from its argument's.
        cast.push(if matches!(node.op, Op::Apply(_)) { value.clone() } else { backend.cast(value, node.dtype)? });
    }
    let mut operands: Vec<Labelled<B::Value>> =
        cast.iter().zip(&node.operands).map(|(value, o)| (value, &o.labels[..])).collect();
    let result = match &node.op {
        Op::Input { .. } => unreachable!("inputs are given, not computed"),
        Op::Constant(literal) => backend.constant(tensor_of(literal, node.shape())?.cast(node.dtype)?)?,
        Op::Window(starts) => {
            let mut block = cast[0].clone();
            for (mode, (&start, &extent)) in
                starts.iter().zip(node.shape()).enumerate().filter(|&(mode, (_, &extent))| extent != shape[mode])
            {
                block = backend.slice(&block, mode, start..start + extent)?;
            }
            block
        }
        Op::Product | Op::Fused => {
            if reversed {
                operands.reverse();
            }
            return backend.product(&operands, &out, drops);
        }
        Op::Sum(coefficients) => {
            let mut terms = Vec::new();
            for (coefficient, (value, labels)) in
                coefficients.iter().zip(operands).filter(|(coefficient, _)| coefficient.0 != 0.0)
            {
                let scaled = backend.scale(value, coefficient.0)?;
                terms.push(backend.broadcast((&scaled, labels), &out, &shape)?);
            }
            if terms.is_empty() { backend.zeros(&shape, node.dtype, false)? } else { backend.sum(&terms)? }
        }
        Op::Divide => {
            let numerator = backend.broadcast(operands[0], &out, &shape)?;
            let repeats_entries = operands[1].1.len() < out.len() && !backend.outline(operands[1].0).dense;
            let denominator = if repeats_entries && !backend.outline(&numerator).dense {
                let wanted = backend.apply(Function::Nonzero, &numerator)?;
                backend.product(&[(&wanted, &out), operands[1]], &out, false)?
            } else {
                backend.broadcast(operands[1], &out, &shape)?
            };
            backend.divide(&numerator, &denominator)?
        }
        Op::Apply(function) => match operands[..] {
            [argument, pattern] => apply_within(backend, *function, argument, pattern, &out, &shape)?,
            _ => backend.apply(*function, &cast[0])?,
        },
    };
    if drops { backend.prune(&result) } else { Ok(result) }
}

pub fn tensor_of(literal: &Literal, shape: &[u64]) -> Result<Tensor> {
    match literal {
        Literal::Filled(value) => Ok(Tensor::filled(shape, value.0)),
        Literal::Listed(values) => Tensor::from_dense(shape, values.iter().map(|value| value.0).collect()),
        Literal::Identity => {
            memory::ensure_room("an identity", shape[0] as f64 * 16.0 * shape.len() as f64, None)?;
            let strides = [vec![1], strides_for(&shape[1..], &row_major(shape.len() - 1))].concat();
            let digits = |(&extent, stride)| Vec::from_iter((0..shape[0]).map(|at| at / stride as u64 % extent));
            let indices: Vec<Vec<u64>> = shape.iter().zip(strides).map(digits).collect();
            Tensor::from_coordinates(
                shape,
                &Vec::from_iter(indices.iter().map(Vec::as_slice)),
                vec![1.0; shape[0] as usize],
            )
        }
    }
}

/// A function of the elements where `pattern` is one, be they zero or not.
fn apply_within<B: Backend>(
    backend: &mut B,
    function: Function,
    argument: Labelled<B::Value>,
    (pattern, labels): Labelled<B::Value>,
    out: &[Label],
    shape: &[u64],
) -> Result<B::Value> {
    let dtype = backend.outline(argument.0).dtype;
    let pattern = backend.cast(pattern, dtype)?;
    let inside = backend.product(&[(&pattern, labels), argument], out, false)?;
    let at_nonzeros = backend.apply_to_nonzeros(function, &inside)?;
    let (all, filled) =
        (backend.broadcast((&pattern, labels), out, shape)?, backend.apply(Function::Nonzero, &inside)?);
    let filled = backend.scale(&filled, -1.0)?;
    let (empty, zero) = (backend.sum(&[all, filled])?, backend.constant(Tensor::scalar(0.0).cast(dtype)?)?);
    let of_zero = backend.apply(function, &zero)?;
    let at_zeros = backend.product(&[(&empty, out), (&of_zero, &[])], out, false)?;
    backend.sum(&[at_nonzeros, at_zeros])
}
