//! Keeps expressions in the types that MLIR gives them.
//!
//! MLIR states every type, where a program infers them, and lets numbers and constants take the precision of what they
//! meet. The importer keeps one rule: an expression has the type that holds its [`Element`], unless it is a lone
//! number, position or constant, or a truth value. Those four are exact in any type that they meet.

use goalc_tensor::DType;
use goalc_tensor::kernel::Comparison;

use super::element::Element;
use super::expression::Expression::{self, Access, Number, Position};
use super::refusal::Refusal;
use super::writer::Writer;

impl Writer {
    /// The expression with its type stated, if it would otherwise take that of its context.
    pub fn typed(&self, expression: Expression, element: Element) -> Expression {
        let needs_type = element != Element::Truth && self.is_weak(&expression);
        if needs_type { expression.convert(element.dtype()) } else { expression }
    }

    /// The result of some arithmetic, made to keep this module's rule.
    pub fn result_of(&mut self, expression: Expression, element: Element) -> Result<Expression, Refusal> {
        match expression {
            Number(_) | Position(_) | Access(..) => Ok(expression),
            _ => self.shortened(self.typed(expression, element)),
        }
    }

    /// An integer brought into the range of a narrow type, as two's complement does. Other types are left alone.
    ///
    /// Programs have no remainder. But a product of `i64`s wraps, so shifting to the left drops the high bits. What is
    /// left has few enough significant bits for a floating-point division to shift it back exactly.
    pub fn wrapped(&self, expression: Expression, element: Element) -> Expression {
        let (Element::Narrow { bits, is_signed }, Some(range)) = (element, element.range()) else { return expression };
        let bounds = expression.bounds(&|axis| self.extent(axis));
        if bounds.is_some_and(|bounds| bounds.iter().all(|bound| range.contains(bound))) {
            return expression;
        }
        let power_of_two = |exponent: u32| Number(f64::from(exponent).exp2());
        let shift = power_of_two(i64::BITS - bits);
        let shifted = expression.with('*', shift.clone()).convert(DType::I64);
        let signed = shifted.with('/', shift).convert(DType::I64);
        if is_signed {
            return signed;
        }
        let is_negative = signed.clone().compare(Comparison::LESS, Number(0.0));
        signed.with('+', power_of_two(bits).with('*', is_negative))
    }

    /// A value of one type in another. A truth value becomes 1 or 0.
    pub fn converted(&mut self, expression: Expression, from: Element, to: Element) -> Result<Expression, Refusal> {
        if from.is_complex() && !to.is_complex() {
            return Err("it drops imaginary parts".into());
        }
        // MLIR leaves open what becomes of NaN and of values out of range.
        if to.is_integer() && to != Element::Truth && !from.is_integer() {
            return Err("it rounds to an integer".into());
        }
        let is_within = |from: Element| match (from.range(), to.range()) {
            (Some(from), Some(to)) => to.contains(from.start()) && to.contains(from.end()),
            _ => false,
        };
        let converted = match expression {
            _ if from == to => return Ok(expression),
            Number(number) => Number(to.converted(number)),
            _ if to == Element::Truth => expression.compare(Comparison::NOT_EQUAL, Number(0.0)),
            _ if from == Element::Truth || !to.is_integer() => expression.convert(to.dtype()),
            _ if is_within(from) => expression,
            _ => self.wrapped(expression, to),
        };
        self.shortened(converted)
    }
}
