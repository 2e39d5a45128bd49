//! Writes one statement of an imported program as `.ein` text.

use goalc_tensor::kernel::sweep::Reduction;

use super::expression::Expression::{self, Access, Binary, Call, Compare, Convert, Extremum, Number, Position};
use super::expression::{Axis, Subscript};

/// The names of a statement's first indices. Further ones are numbered.
const INDEX_LETTERS: &[u8] = b"ijklmnpqrs";

/// How tightly an expression binds, the loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Comparison,
    Sum,
    Product,
    Factor,
}

/// What all statements of a program share.
pub(super) struct Printer<'a> {
    /// Of each tensor.
    pub names: &'a [String],
    /// Of each axis.
    pub extents: &'a [Option<u64>],
    /// Whether an input is called `inf`, so that infinity must be written otherwise.
    pub inf_is_tensor: bool,
}

impl Printer<'_> {
    /// The statement that assigns a tensor. It reduces over the axes that `left` lacks.
    pub fn statement(&self, tensor: usize, left: &[Axis], reduction: Reduction, expression: &Expression) -> String {
        let summed = Vec::from_iter(expression.axes().into_iter().filter(|axis| !left.contains(axis)));
        let axes = [left, &summed].concat();
        let list = |listed: &[Axis]| Vec::from_iter(listed.iter().map(|&axis| index(axis, &axes))).join(",");
        let mut value = self.text(expression, Precedence::Comparison, &axes);
        if !summed.is_empty() {
            value = format!("{}({}: {value})", reduction.name(), list(&summed));
        }
        format!("{}[{}] = {value}\n", self.names[tensor], list(left))
    }

    /// An expression, in parentheses unless it binds at least as tightly as `context`.
    fn text(&self, expression: &Expression, context: Precedence, axes: &[Axis]) -> String {
        let part = |part: &Expression, context| self.text(part, context, axes);
        let (own, text) = match expression {
            Number(value) if value.is_nan() => (Precedence::Sum, "1/0 - 1/0".to_owned()),
            Number(value) if value.is_infinite() && self.inf_is_tensor => {
                (Precedence::Sum, format!("{}/0", value.signum()))
            }
            Number(value) => (Precedence::Factor, number(*value)),
            Position(axis) => (Precedence::Factor, index(*axis, axes)),
            Access(tensor, subscripts) => {
                let subscripts = Vec::from_iter(subscripts.iter().map(|&at| self.subscript(at, axes)));
                (Precedence::Factor, format!("{}[{}]", self.names[*tensor], subscripts.join(",")))
            }
            Call(function, argument) => {
                (Precedence::Factor, format!("{}({})", function.name(), part(argument, Precedence::Comparison)))
            }
            Extremum(left, reduction, right) => {
                let [left, right] = [left, right].map(|side| part(side, Precedence::Comparison));
                (Precedence::Factor, format!("{}imum({left}, {right})", reduction.name()))
            }
            Convert(dtype, argument) => {
                (Precedence::Factor, format!("{dtype}({})", part(argument, Precedence::Comparison)))
            }
            Compare(left, comparison, right) => {
                (Precedence::Comparison, comparison.text(&part(left, Precedence::Sum), &part(right, Precedence::Sum)))
            }
            Binary(left, operator, right) => {
                // Floating-point arithmetic is not associative, so a right operand keeps its parentheses. The planner
                // chooses the order of a product of tensors anyway.
                let (own, tighter) = match operator {
                    '+' | '-' => (Precedence::Sum, Precedence::Product),
                    '*' if is_product_of_tensors(right) => (Precedence::Product, Precedence::Product),
                    _ => (Precedence::Product, Precedence::Factor),
                };
                (own, format!("{} {operator} {}", part(left, own), part(right, tighter)))
            }
        };
        if own < context { format!("({text})") } else { text }
    }

    fn subscript(&self, Subscript { axis, start }: Subscript, axes: &[Axis]) -> String {
        match (axis, start) {
            (None, start) => start.unwrap_or(0).to_string(),
            (Some(axis), None) => index(axis, axes),
            (Some(axis), Some(start)) => {
                format!("{} in {start}..{}", index(axis, axes), start + self.extents[axis].unwrap_or(0))
            }
        }
    }
}

fn is_product_of_tensors(expression: &Expression) -> bool {
    match expression {
        Binary(left, '*', right) => is_product_of_tensors(left) && is_product_of_tensors(right),
        _ => matches!(expression, Access(..)),
    }
}

/// The name of one of a statement's axes.
fn index(axis: Axis, axes: &[Axis]) -> String {
    let place = axes.iter().take_while(|&&known| known != axis).count();
    INDEX_LETTERS.get(place).map_or_else(|| format!("i{place}"), |&letter| char::from(letter).to_string())
}

/// Any number but NaN. A whole one is written as an integer, so that it leaves integer tensors integer.
pub(super) fn number(value: f64) -> String {
    let is_integer = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
    if is_integer { (value as i64).to_string() } else { format!("{value:?}") }
}
