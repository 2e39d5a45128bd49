//! The operations that act on each element alone, whether on scalars in a body or on whole tensors.

use goalc_tensor::Function;
use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::Reduction;

use super::element::Element;
use super::expression::Expression::{self, Number, Position};
use super::refusal::Refusal;
use super::writer::Writer;
use crate::interop::mlir::syntax::{Operation, Rule, integers, tokens};

/// A power is written out as a product, so its exponent is at most this in magnitude.
const LARGEST_EXPONENT: f64 = 8.0;

/// The predicates of `arith.cmpf` and `arith.cmpi`, in the order by which the generic form numbers them.
const FLOAT_PREDICATES: [&str; 16] =
    ["false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"];
const INTEGER_PREDICATES: [&str; 10] = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];
const STABLEHLO_PREDICATES: [&str; 6] = ["EQ", "NE", "LT", "LE", "GT", "GE"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Binary(char),
    Negate,
    Square,
    Power,
    Maximum,
    Minimum,
    Compare,
    IsFinite,
    Select,
    And,
    Or,
    Xor,
    Not,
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
            "add" | "addf" | "addi" => Self::Binary('+'),
            "sub" | "subf" | "subi" | "subtract" => Self::Binary('-'),
            "mul" | "mulf" | "muli" | "multiply" => Self::Binary('*'),
            "div" | "divf" | "divide" => Self::Binary('/'),
            "neg" | "negf" | "negate" => Self::Negate,
            "square" => Self::Square,
            "powf" | "fpowi" | "power" => Self::Power,
            "max" | "maximum" | "maximumf" | "maxsi" => Self::Maximum,
            "min" | "minimum" | "minimumf" | "minsi" => Self::Minimum,
            "cmpf" | "cmpi" | "compare" => Self::Compare,
            "is_finite" | "isfinite" => Self::IsFinite,
            "select" => Self::Select,
            "and" | "andi" => Self::And,
            "or" | "ori" => Self::Or,
            "xor" | "xori" => Self::Xor,
            "not" => Self::Not,
            "absf" | "absi" => Self::Call(Function::Abs),
            "exponential" => Self::Call(Function::Exp),
            "logistic" => Self::Call(Function::Sigmoid),
            "re" => Self::Call(Function::Real),
            "im" => Self::Call(Function::Imag),
            "roundeven" | "round_nearest_even" => Self::Call(Function::Round),
            // MLIR rounds halves away from zero, and its tests give truth values.
            "round" | "isnan" | "isinf" => return None,
            "sine" => Self::Call(Function::Sin),
            "cosine" => Self::Call(Function::Cos),
            "log_plus_one" => Self::Call(Function::Log1p),
            "exponential_minus_one" => Self::Call(Function::Expm1),
            name => Self::Call(Function::from_name(name)?),
        })
    }

    /// The type of the result. It refuses operands on which goalc would not compute what MLIR does.
    fn result_type(self, operands: &[Element]) -> Result<Element, Refusal> {
        let element = match (self, operands) {
            (Self::Select, &[Element::Truth, yes, no]) if yes == no => yes,
            (Self::Power, &[base, _]) => base,
            (_, &[only]) => only,
            (_, &[left, right]) if left == right => left,
            _ => return Err("its operands are not of the number and types expected".into()),
        };
        let is_truth = element == Element::Truth;
        match self {
            Self::And | Self::Or | Self::Xor | Self::Not if !is_truth => Err("it acts on the bits of integers".into()),
            Self::And | Self::Or | Self::Xor | Self::Not | Self::Select | Self::Binary('*') => Ok(element),
            Self::Compare => Ok(Element::Truth),
            _ if is_truth => Err("it does arithmetic on truth values".into()),
            Self::Binary('/') | Self::Power if element.is_integer() => Err("it rounds to an integer".into()),
            Self::Maximum | Self::Minimum | Self::IsFinite if element.is_complex() => Err(no_order()),
            Self::IsFinite => Ok(Element::Truth),
            Self::Call(function)
                if element.is_integer() && function.result_type(element.dtype()) != element.dtype() =>
            {
                Err("it rounds to an integer".into())
            }
            Self::Call(function) => Ok(element.after(function)),
            _ => Ok(element),
        }
    }

    /// The result of the operation on elements of these types, and its type.
    pub fn apply(
        self,
        writer: &mut Writer,
        operation: Operation,
        operands: Vec<Expression>,
        types: &[Element],
    ) -> Result<(Expression, Element), Refusal> {
        let element = self.result_type(types)?;
        let operand = |number: usize| operands[number].clone();
        let mut result = match (self, operands.len()) {
            (Self::Negate, 1) => Number(0.0).with('-', operand(0)),
            (Self::Square, 1) => operand(0).with('*', operand(0)),
            (Self::Call(function), 1) => {
                // The call must stay whole for `1 / (1 + exp(x))` to be recognised, so a long argument goes first.
                let argument = writer.shortened_to_half(operand(0))?;
                writer.typed(argument, types[0]).apply(function)
            }
            (Self::IsFinite, 1) => operand(0).apply(Function::Abs).compare(Comparison::LESS, Number(f64::INFINITY)),
            (Self::Not, 1) => operand(0).opposite(),
            (Self::Binary(operator), 2) => operand(0).with(operator, operand(1)),
            (Self::Power, 2) => power(writer.typed(operand(0), element), &operands[1])?,
            (Self::Maximum, 2) if operands[0] == Number(0.0) => operand(1).apply(Function::Relu),
            (Self::Maximum, 2) if operands[1] == Number(0.0) => operand(0).apply(Function::Relu),
            (Self::Maximum, 2) => operand(0).extremum(Reduction::Max, operand(1)),
            (Self::Minimum, 2) => operand(0).extremum(Reduction::Min, operand(1)),
            (Self::Compare, 2) => compare(writer, predicate(operation, types[0])?, operand(0), operand(1))?,
            (Self::And, 2) => operand(0).with('*', operand(1)),
            (Self::Or, 2) => either(operand(0), operand(1)),
            (Self::Xor, 2) => operand(0).compare(Comparison::NOT_EQUAL, operand(1)),
            (Self::Select, 3) => operand(0).select(operand(1), operand(2)),
            (_, count) => return Err(format!("it does not take {count} operands")),
        };
        let may_overflow = matches!(self, Self::Binary(_) | Self::Negate | Self::Square | Self::Call(_));
        if may_overflow && !operands.contains(&result) {
            result = writer.wrapped(result, element);
        }
        Ok((writer.result_of(result, element)?, element))
    }
}

fn no_order() -> Refusal {
    "complex values have no order".into()
}

fn power(base: Expression, exponent: &Expression) -> Result<Expression, Refusal> {
    Ok(match *exponent {
        Number(0.5) => base.apply(Function::Sqrt),
        Number(-0.5) => base.apply(Function::Rsqrt),
        Number(count) if count.fract() == 0.0 && count.abs() <= LARGEST_EXPONENT => {
            let operator = if count < 0.0 { '/' } else { '*' };
            (0..count.abs() as usize).fold(Number(1.0), |product, _| product.with(operator, base.clone()))
        }
        _ => {
            return Err(format!(
                "its exponent is not 0.5, -0.5 or an integer from -{LARGEST_EXPONENT} to {LARGEST_EXPONENT}"
            ));
        }
    })
}

/// The logical or of two conditions.
fn either(first: Expression, second: Expression) -> Expression {
    first.with('+', second).compare(Comparison::GREATER, Number(0.0))
}

/// A comparison's predicate, as `arith.cmpf` would name it.
fn predicate(operation: Operation, operands: Element) -> Result<String, Refusal> {
    let known: &[&str] = match operation.name {
        "arith.cmpf" => &FLOAT_PREDICATES,
        "arith.cmpi" => &INTEGER_PREDICATES,
        _ => &STABLEHLO_PREDICATES,
    };
    let words = Vec::from_iter(tokens(operation.rest, Rule::word).into_iter().map(|word| word.text));
    let found = match operation.attribute("predicate") {
        Some(attribute) => integers::<usize>(attribute).and_then(|numbers| known.get(*numbers.first()?)),
        None => words.iter().find(|word| known.contains(word)),
    };
    let unsupported = || "its predicate is not supported".to_owned();
    let name = found.filter(|_| !words.contains(&"TOTALORDER")).ok_or_else(unsupported)?.to_lowercase();
    Ok(match (operation.name, name.as_str()) {
        ("arith.cmpf", _) => name,
        (_, "eq") => "oeq".to_owned(),
        (_, "ne") => "une".to_owned(),
        _ if operands.is_complex() => return Err(no_order()),
        // `arith` lets the predicate say how bits are read. Integers are held as signed, and `true` as 1 and not -1.
        ("arith.cmpi", _) if name.starts_with('u') || operands == Element::Truth => return Err(unsupported()),
        _ => format!("o{}", name.trim_start_matches('s')),
    })
}

/// A predicate that starts with `o` fails for NaN, and one with `u` holds.
fn compare(writer: &mut Writer, predicate: String, a: Expression, b: Expression) -> Result<Expression, Refusal> {
    // This is how front ends write a diagonal. An identity gives both axes their extents, and is sparse.
    if let ("oeq", &Position(row), &Position(column)) = (predicate.as_str(), &a, &b)
        && row != column
        && writer.extent(row) == writer.extent(column)
    {
        return writer.pattern(&[row, column], "identity");
    }
    let holds = |comparison| a.clone().compare(comparison, b.clone());
    let is_nan = |value: &Expression| value.clone().compare(Comparison::NOT_EQUAL, value.clone());
    let differ = || either(holds(Comparison::LESS), holds(Comparison::GREATER));
    Ok(match predicate.as_str() {
        "oeq" => holds(Comparison::EQUAL),
        "une" => holds(Comparison::NOT_EQUAL),
        "olt" => holds(Comparison::LESS),
        "ole" => holds(Comparison::AT_MOST),
        "ogt" => holds(Comparison::GREATER),
        "oge" => holds(Comparison::AT_LEAST),
        "ult" => holds(Comparison::AT_LEAST.negated()),
        "ule" => holds(Comparison::GREATER.negated()),
        "ugt" => holds(Comparison::AT_MOST.negated()),
        "uge" => holds(Comparison::LESS.negated()),
        "one" => differ(),
        "ueq" => differ().opposite(),
        "uno" => either(is_nan(&a), is_nan(&b)),
        "ord" => either(is_nan(&a), is_nan(&b)).opposite(),
        constant => Number(f64::from(constant == "true")),
    })
}
