//! One node's operation, on whole operands or on pieces of them.
//!
//! The graph's operations take operands of different labels. A backend's elementwise ones take tensors of one shape,
//! so this module aligns the operands, and does so without making a sparse one dense.

use goalc_base::{Error, Result};
use goalc_planner::ir::graph::{Gather, Literal, Node, Op};
use goalc_planner::ir::number::Number;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::forms::dense::{row_major, strides_for, volume};
use goalc_tensor::storage::memory;
use goalc_tensor::{Context, DType, Function, Label, Tensor, workers};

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
    let out = node.modes();
    let shape = shape_of_piece(backend, node, values);
    let dtype = node.operand_type(values.iter().map(|value| backend.outline(value).dtype));
    let convert = |&value: &&B::Value| {
        let is_loaded_here = backend.is_mapped(value) && !matches!(node.op, Op::Window(_));
        let value = if is_loaded_here { backend.loaded(value)? } else { value.clone() };
        if matches!(node.op, Op::Sweep(_) | Op::OneHot(_)) { Ok(value) } else { backend.cast(&value, dtype) }
    };
    let converted = values.iter().map(convert).collect::<Result<Vec<_>>>()?;
    let mut operands: Vec<Labelled<B::Value>> =
        converted.iter().zip(&node.operands).map(|(value, operand)| (value, &operand.labels[..])).collect();
    if let Some(result) = backend.on_tiles(node, &operands, &shape)? {
        return if drops { backend.prune(&result) } else { Ok(result) };
    }
    let mut step = Elementwise { backend, out: &out, shape: &shape, dtype };
    let result = match &node.op {
        Op::Input { .. } => unreachable!("inputs are given, not computed"),
        Op::Constant(literal) => backend.constant(tensor_of(literal, node.shape(), node.dtype)?)?,
        Op::Window(starts) => window(backend, &converted[0], starts, node.shape())?,
        Op::Product | Op::Fused => {
            if reversed {
                operands.reverse();
            }
            return backend.product(&operands, &out, drops);
        }
        Op::Sweep(sweep) => {
            let value = backend.sweep(sweep, &operands, &out)?;
            backend.cast(&value, node.dtype)?
        }
        Op::OneHot(gather) => one_hot(backend, node, operands[0], gather.as_ref())?,
        Op::Sum(coefficients) => step.sum(coefficients, &operands)?,
        Op::Divide => step.divide(operands[0], operands[1])?,
        Op::Apply(function) => match operands[..] {
            [argument, pattern] => step.apply_within(*function, argument, pattern)?,
            _ => backend.apply(*function, &converted[0])?,
        },
        Op::Compare(comparison) => {
            let truth = step.compare(*comparison, operands[0], operands[1])?;
            backend.cast(&truth, node.dtype)?
        }
        Op::CompareTo(comparison, number) => {
            let truth = step.compare_to(*comparison, &converted[0], *number)?;
            backend.cast(&truth, node.dtype)?
        }
    };
    if drops { backend.prune(&result) } else { Ok(result) }
}

/// The coefficients of a sum, if every type holds them and none is zero.
pub(super) fn plain_coefficients(op: &Op) -> Option<Vec<f64>> {
    let Op::Sum(coefficients) = op else { return None };
    let plain = |coefficient: &Number| match *coefficient {
        Number::Float(value) if (value as f32).is_normal() => Some(value),
        _ => None,
    };
    coefficients.iter().map(plain).collect()
}

/// The node's shape, with the extents that these pieces of its operands have.
fn shape_of_piece<B: Backend>(backend: &B, node: &Node, values: &[&B::Value]) -> Vec<u64> {
    let mut shape = node.shape().to_vec();
    for (value, operand) in values.iter().zip(&node.operands) {
        for (&label, extent) in operand.labels.iter().zip(backend.outline(value).shape) {
            if let Some(own) = shape.get_mut(label as usize) {
                *own = extent;
            }
        }
    }
    shape
}

fn window<B: Backend>(backend: &mut B, whole: &B::Value, starts: &[u64], shape: &[u64]) -> Result<B::Value> {
    let mut block = whole.clone();
    for (mode, whole_extent) in backend.outline(whole).shape.into_iter().enumerate() {
        if shape[mode] != whole_extent {
            block = backend.slice(&block, mode, starts[mode]..starts[mode] + shape[mode])?;
        }
    }
    Ok(block)
}

/// Every rank makes the whole of it, and so finds the same fault in the positions.
fn one_hot<B: Backend>(
    backend: &mut B,
    node: &Node,
    (positions, labels): Labelled<B::Value>,
    gather: Option<&Gather>,
) -> Result<B::Value> {
    let (context, (&extent, shape)) = (Context::new(), node.shape().split_last().expect("it adds a mode"));
    if !backend.has_values() {
        return Err(Error::rejected("a forecast for so many ranks has no values, and so cannot gather by them"));
    }
    let positions = context.broadcast((&backend.gather(positions)?, labels), &node.modes()[..shape.len()], shape)?;
    let ones = context.one_hot(&positions, extent, node.dtype)?;
    let Some(Gather { source, positions: written, indices }) =
        gather.filter(|_| (ones.stored() as f64) < volume(shape))
    else {
        return backend.constant(ones);
    };
    let is_outside = |&(_, position): &(usize, i64)| !u64::try_from(position).is_ok_and(|position| position < extent);
    let (entry, position) = positions.to_dense::<i64>()?.into_iter().enumerate().find(is_outside).unwrap_or_default();
    let strides = strides_for(shape, &row_major(shape.len()));
    let at = |mode: usize| format!("{} = {}", indices[mode], (entry / strides[mode]) as u64 % shape[mode]);
    let place = if shape.is_empty() {
        String::new()
    } else {
        format!(" at {}", Vec::from_iter((0..shape.len()).map(at)).join(", "))
    };
    Err(Error::rejected(format!(
        "`{written}` is {position}{place}, but that mode of `{source}` has the positions 0..{extent}"
    )))
}

/// The tensor that a program spells out.
pub fn tensor_of(literal: &Literal, shape: &[u64], dtype: DType) -> Result<Tensor> {
    let tensor = match literal {
        Literal::Filled(value) if dtype == DType::I64 => Tensor::filled(shape, value.to_i64()),
        Literal::Filled(value) => Tensor::filled(shape, value.to_f64()),
        Literal::Listed(values) if dtype == DType::I64 => {
            Tensor::from_dense(shape, values.iter().map(|value| value.to_i64()).collect())?
        }
        Literal::Listed(values) => Tensor::from_dense(shape, values.iter().map(|value| value.to_f64()).collect())?,
        Literal::Positions => {
            memory::ensure_room("the positions of an index", shape[0] as f64 * size_of::<i64>() as f64, None)?;
            Tensor::from_dense(shape, (0..shape[0].cast_signed()).collect())?
        }
        Literal::Identity => identity(shape)?,
        Literal::ImaginaryUnit => Tensor::scalar(num_complex::Complex64::I),
    };
    tensor.cast(dtype)
}

fn identity(shape: &[u64]) -> Result<Tensor> {
    let count = shape[0];
    // Each index is held twice: here, and in the tensor.
    memory::ensure_room("an identity", count as f64 * (2 * size_of::<u64>() * shape.len()) as f64, None)?;
    let strides = [vec![1], strides_for(&shape[1..], &row_major(shape.len() - 1))].concat();
    let digits = |(&extent, stride)| Vec::from_iter((0..count).map(|at| at / stride as u64 % extent));
    let indices: Vec<Vec<u64>> = shape.iter().zip(strides).map(digits).collect();
    Tensor::from_coordinates(shape, &Vec::from_iter(indices.iter().map(Vec::as_slice)), vec![1.0; count as usize])
}

/// An elementwise operation in progress.
struct Elementwise<'a, B> {
    backend: &'a mut B,
    /// The labels and the shape of the result.
    out: &'a [Label],
    shape: &'a [u64],
    /// The type of the operands.
    dtype: DType,
}

impl<B: Backend> Elementwise<'_, B> {
    fn is_dense(&self, value: &B::Value) -> bool {
        self.backend.outline(value).dense
    }

    /// An operand in the shape of the result.
    fn broadcast(&mut self, operand: Labelled<B::Value>) -> Result<B::Value> {
        self.backend.broadcast(operand, self.out, self.shape)
    }

    /// An operand in the shape of the result, for use only at the nonzeros of `leader`, which has that shape.
    fn broadcast_beside(&mut self, operand: Labelled<B::Value>, leader: &B::Value) -> Result<B::Value> {
        let (value, labels) = operand;
        let repeats_entries = labels.len() < self.out.len() && !self.is_dense(value);
        if repeats_entries && !self.is_dense(leader) {
            let wanted = self.backend.apply(Function::Nonzero, leader)?;
            return self.backend.product(&[(&wanted, self.out), operand], self.out, false);
        }
        self.broadcast(operand)
    }

    fn scalar(&mut self, number: Number) -> Result<B::Value> {
        self.backend.constant(tensor_of(&Literal::Filled(number), &[], self.dtype)?)
    }

    fn scale(&mut self, (value, labels): Labelled<B::Value>, coefficient: Number) -> Result<B::Value> {
        let factor = coefficient.to_f64();
        let double = self.dtype.promote(DType::F64);
        if self.dtype == DType::I64 && matches!(coefficient, Number::LargeInteger(_)) {
            let exact = self.scalar(coefficient)?;
            self.backend.product(&[(value, labels), (&exact, &[])], labels, false)
        } else if self.dtype.inexact() != double && factor.is_finite() && !(factor as f32).is_normal() {
            // Single precision cannot hold the coefficient, though it may hold the result.
            let widened = self.backend.cast(value, double)?;
            let scaled = self.backend.scale(&widened, factor)?;
            self.backend.cast(&scaled, self.dtype)
        } else {
            self.backend.scale(value, factor)
        }
    }

    fn sum(&mut self, coefficients: &[Number], operands: &[Labelled<B::Value>]) -> Result<B::Value> {
        let mut terms = Vec::new();
        for (&coefficient, &operand) in coefficients.iter().zip(operands) {
            if !coefficient.is_zero() {
                let scaled = self.scale(operand, coefficient)?;
                terms.push(self.broadcast((&scaled, operand.1))?);
            }
        }
        if terms.is_empty() { self.backend.zeros(self.shape, self.dtype, false) } else { self.backend.sum(&terms) }
    }

    fn divide(&mut self, numerator: Labelled<B::Value>, denominator: Labelled<B::Value>) -> Result<B::Value> {
        let numerator = self.broadcast(numerator)?;
        let denominator = self.broadcast_beside(denominator, &numerator)?;
        self.backend.divide(&numerator, &denominator)
    }

    /// A function of the elements where `pattern` is one, be they zero or not.
    fn apply_within(
        &mut self,
        function: Function,
        argument: Labelled<B::Value>,
        pattern: Labelled<B::Value>,
    ) -> Result<B::Value> {
        let inside = self.backend.product(&[pattern, argument], self.out, false)?;
        let at_nonzeros = self.backend.apply_to_nonzeros(function, &inside)?;

        let filled = self.backend.apply(Function::Nonzero, &inside)?;
        let empty = self.sum(&[Number::ONE, Number::MINUS_ONE], &[pattern, (&filled, self.out)])?;
        let zero = self.scalar(Number::ZERO)?;
        let of_zero = self.backend.apply(function, &zero)?;
        let at_zeros = self.backend.product(&[(&empty, self.out), (&of_zero, &[])], self.out, false)?;
        self.backend.sum(&[at_nonzeros, at_zeros])
    }

    /// Compares a tensor of any shape with a number. It stays sparse unless the comparison holds for zero.
    fn compare_to(&mut self, comparison: Comparison, value: &B::Value, number: Number) -> Result<B::Value> {
        let shape = self.backend.outline(value).shape;
        let labels: Vec<Label> = (0..shape.len() as Label).collect();
        let scalar = self.scalar(number)?;
        let repeated = self.backend.broadcast((&scalar, &[]), &labels, &shape)?;
        let holds_for_zero = match self.dtype {
            DType::F32 | DType::C64 => comparison.holds(0.0, number.to_f64() as f32),
            _ => comparison.holds(0.0, number.to_f64()),
        };
        let support = if holds_for_zero { Support::Everywhere } else { Support::Nonzeros };
        self.backend.compare(comparison, value, &repeated, support)
    }

    /// Compares two tensors. If one is sparse, the result is the comparison at its nonzeros, plus elsewhere that of
    /// zero with the other. So the work follows the entries of the operands and of the result.
    fn compare(
        &mut self,
        comparison: Comparison,
        left: Labelled<B::Value>,
        right: Labelled<B::Value>,
    ) -> Result<B::Value> {
        // The sparse operand goes first, and of two the one that is repeated less.
        let priority = |(value, labels): Labelled<B::Value>| (!self.is_dense(value), labels.len());
        if priority(right) > priority(left) {
            return self.compare(comparison.swapped(), right, left);
        }
        let leader = self.broadcast(left)?;
        let other = self.broadcast_beside(right, &leader)?;
        if self.is_dense(left.0) {
            return self.backend.compare(comparison, &leader, &other, Support::Everywhere);
        }
        let at_nonzeros = self.backend.compare(comparison, &leader, &other, Support::Nonzeros)?;
        let with_zero = self.compare_to(comparison.swapped(), right.0, Number::ZERO)?;
        if self.backend.nnz(&with_zero)? == 0 {
            return Ok(at_nonzeros);
        }
        let with_zero = self.backend.compact(&with_zero)?;
        let with_zero = (&with_zero, right.1);
        let filled = self.backend.apply(Function::Nonzero, &leader)?;
        let replaced = self.backend.product(&[(&filled, self.out), with_zero], self.out, false)?;
        self.sum(
            &[Number::ONE, Number::MINUS_ONE, Number::ONE],
            &[with_zero, (&replaced, self.out), (&at_nonzeros, self.out)],
        )
    }
}
