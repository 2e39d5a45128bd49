//! The operations that act on each element alone, whether on scalars in a body or on whole tensors.

use goalc_tensor::Function;

use super::Refusal;
use super::expression::Expression::{self, Number, Position};
use super::writer::Writer;
use crate::interop::mlir::syntax::{Operation, Rule, integers, tokens};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Same,
    Binary(char),
    Negate,
    Square,
    Logistic,
    Power,
    Maximum,
    Minimum,
    Compare,
    Select,
    Call(Function),
}

impl Scalar {
    /// The dialects agree on most names, but for a letter that gives the type.
    pub fn named(name: &str) -> Option<Self> {
        let (dialect, name) = name.split_once('.')?;
        if !["arith", "math", "complex", "linalg", "stablehlo", "chlo"].contains(&dialect) {
            return None;
        }
        Some(match name {
            "extf" | "truncf" | "extsi" | "sitofp" | "convert" | "copy" => Self::Same,
            "add" | "addf" | "addi" => Self::Binary('+'),
            "sub" | "subf" | "subi" | "subtract" => Self::Binary('-'),
            "mul" | "mulf" | "muli" | "multiply" => Self::Binary('*'),
            "div" | "divf" | "divide" => Self::Binary('/'),
            "neg" | "negf" | "negate" => Self::Negate,
            "square" => Self::Square,
            "logistic" => Self::Logistic,
            "powf" | "fpowi" | "power" => Self::Power,
            "max" | "maximum" | "maximumf" | "maxsi" => Self::Maximum,
            "min" | "minimum" | "minimumf" | "minsi" => Self::Minimum,
            "cmpf" | "cmpi" | "compare" => Self::Compare,
            "select" => Self::Select,
            "absf" | "absi" => Self::Call(Function::Abs),
            "exponential" => Self::Call(Function::Exp),
            "re" => Self::Call(Function::Real),
            "im" => Self::Call(Function::Imag),
            name => Self::Call(Function::from_name(name)?),
        })
    }

    pub fn apply(
        self,
        writer: &mut Writer,
        operation: Operation,
        operands: &[Expression],
    ) -> Result<Expression, Refusal> {
        let operand = |number: usize| operands[number].clone();
        let result = match (self, operands.len()) {
            (Self::Same, 1) => operand(0),
            (Self::Negate, 1) => Number(0.0).with('-', operand(0)),
            (Self::Square, 1) => operand(0).with('*', operand(0)),
            (Self::Logistic, 1) => {
                Number(1.0).with('/', Number(1.0).with('+', Number(0.0).with('-', operand(0)).apply(Function::Exp)))
            }
            (Self::Call(function), 1) => operand(0).apply(function),
            (Self::Binary(operator), 2) => operand(0).with(operator, operand(1)),
            (Self::Power, 2) => power(operand(0), &operands[1])?,
            (Self::Maximum, 2) if operands[0] == Number(0.0) => operand(1).apply(Function::Relu),
            (Self::Maximum, 2) => operand(0).exceeds(operand(1)).select(operand(0), operand(1)),
            (Self::Minimum, 2) => operand(0).exceeds(operand(1)).select(operand(1), operand(0)),
            (Self::Compare, 2) => compare(writer, predicate(operation)?, operand(0), operand(1))?,
            (Self::Select, 3) => operand(0).select(operand(1), operand(2)),
            (_, count) => return Err(format!("it does not take {count} operands")),
        };
        writer.shortened(result)
    }
}

fn power(base: Expression, exponent: &Expression) -> Result<Expression, Refusal> {
    Ok(match *exponent {
        Number(0.5) => base.apply(Function::Sqrt),
        Number(-0.5) => base.apply(Function::Rsqrt),
        Number(count) if count.fract() == 0.0 && count.abs() <= 8.0 => {
            let operator = if count < 0.0 { '/' } else { '*' };
            (0..count.abs() as usize).fold(Number(1.0), |product, _| product.with(operator, base.clone()))
        }
        _ => return Err("its exponent is not 0.5, -0.5 or an integer from -8 to 8".into()),
    })
}

/// `eq`, `ne`, `gt`, `ge`, `lt` or `le`.
fn predicate(operation: Operation) -> Result<&'static str, Refusal> {
    const FLOAT: [&str; 14] = ["", "eq", "gt", "ge", "lt", "le", "ne", "", "eq", "gt", "ge", "lt", "le", "ne"];
    const SIGNED: [&str; 6] = ["eq", "ne", "lt", "le", "gt", "ge"];
    let (numbered, prefixes) =
        if operation.name == "arith.cmpi" { (&SIGNED[..], &['s'][..]) } else { (&FLOAT[..], &['o', 'u'][..]) };
    let by_number = |attribute| numbered.get(*integers::<usize>(attribute)?.first()?).copied();
    let by_word = || {
        let words = tokens(operation.rest, Rule::word).into_iter().map(|word| word.text.trim_start_matches(prefixes));
        words.into_iter().find_map(|word| SIGNED.into_iter().find(|known| known.eq_ignore_ascii_case(word)))
    };
    let found = operation.attribute("predicate").map_or_else(by_word, by_number);
    found.filter(|name| !name.is_empty()).ok_or("its predicate is not supported".into())
}

fn compare(writer: &mut Writer, predicate: &str, a: Expression, b: Expression) -> Result<Expression, Refusal> {
    Ok(match (predicate, a, b) {
        // This is how front ends write a diagonal, and it must stay sparse.
        ("eq", Position(a), Position(b)) if a != b && writer.extent(a) == writer.extent(b) => {
            writer.pattern(&[a, b], "identity")?
        }
        ("eq", a, b) => a.with('-', b).apply(Function::Nonzero).fails(),
        ("ne", a, b) => a.with('-', b).apply(Function::Nonzero),
        ("gt", a, b) | ("lt", b, a) => a.exceeds(b),
        ("le", a, b) | (_, b, a) => a.exceeds(b).fails(),
    })
}
