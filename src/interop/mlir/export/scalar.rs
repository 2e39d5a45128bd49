//! The scalar operations in the bodies of exported steps.

use std::cmp::Ordering;

use goalc_base::{Error, Result};
use goalc_planner::ir::number::Number;
use goalc_tensor::kernel::Comparison;
use goalc_tensor::{DType, Function};

use super::emitter::{constant, element};

/// The functions that MLIR has for complex values.
const ON_COMPLEX: [&str; 14] =
    ["abs", "conj", "cos", "exp", "expm1", "imag", "log", "log1p", "real", "rsqrt", "sin", "sqrt", "tan", "tanh"];

/// `result = a + b`, where `name` is `add`, and so on.
pub(super) fn arithmetic(result: &str, name: &str, [a, b]: [&str; 2], dtype: DType) -> String {
    let operation = match dtype {
        DType::I64 => format!("arith.{name}i"),
        DType::F32 | DType::F64 => format!("arith.{name}f"),
        _ => format!("complex.{name}"),
    };
    format!("{result} = {operation} {a}, {b} : {}", element(dtype))
}

/// Defines `%x.zero`, and `%x.set` as whether `x` is anything else.
pub(super) fn is_set(x: &str, dtype: DType) -> [String; 2] {
    let test = match dtype {
        DType::I64 => "arith.cmpi ne,",
        DType::F32 | DType::F64 => "arith.cmpf une,",
        _ => "complex.neq",
    };
    [
        format!("%x.zero = {}", constant(Number::ZERO, dtype)),
        format!("%x.set = {test} {x}, %x.zero : {}", element(dtype)),
    ]
}

/// Defines `result` as a function of `x`.
pub(super) fn function(function: Function, result: &str, x: &str, dtype: DType) -> Result<Vec<String>> {
    let (kind, zero) = (element(dtype), format!("%x.zero = {}", constant(Number::ZERO, dtype)));
    let call = |operation: &str| vec![format!("{result} = {operation} {x} : {kind}")];
    let (integer, complex) = (dtype == DType::I64, dtype.is_complex());
    Ok(match function {
        Function::Nonzero => {
            let choice = format!("{result} = arith.select %x.set, %x.one, %x.zero : {kind}");
            [is_set(x, dtype), [format!("%x.one = {}", constant(Number::ONE, dtype)), choice]].concat()
        }
        Function::Relu if complex => return Err(Error::rejected("`relu` of a complex tensor cannot be exported")),
        Function::Relu => {
            vec![zero, format!("{result} = arith.{} {x}, %x.zero : {kind}", if integer { "maxsi" } else { "maximumf" })]
        }
        Function::Sigmoid => {
            let (negate, exp) = if complex { ("complex.neg", "complex.exp") } else { ("arith.negf", "math.exp") };
            vec![
                format!("%x.one = {}", constant(Number::ONE, dtype)),
                format!("%x.negated = {negate} {x} : {kind}"),
                format!("%x.exp = {exp} %x.negated : {kind}"),
                arithmetic("%x.sum", "add", ["%x.one", "%x.exp"], dtype),
                arithmetic(result, "div", ["%x.one", "%x.sum"], dtype),
            ]
        }
        Function::Floor | Function::Ceil | Function::Trunc | Function::Round if integer => {
            vec![zero, arithmetic(result, "add", [x, "%x.zero"], dtype)]
        }
        _ if matches!(function, Function::Sign | Function::IsNan | Function::IsInf)
            || complex && !ON_COMPLEX.contains(&function.name()) =>
        {
            return Err(Error::rejected(format!("`{}` of a tensor of {dtype} cannot be exported", function.name())));
        }
        Function::Round => call("math.roundeven"),
        Function::Real if complex => call("complex.re"),
        Function::Imag if complex => call("complex.im"),
        _ if complex => call(&format!("complex.{}", function.name())),
        Function::Imag => vec![format!("{result} = {}", constant(Number::ZERO, dtype))],
        Function::Abs => call(if integer { "math.absi" } else { "math.absf" }),
        _ => call(&format!("math.{}", function.name())),
    })
}

/// Defines `result`, of type `to`, as 1 where a comparison of two values of type `from` holds and 0 elsewhere.
pub(super) fn comparison(
    comparison: Comparison,
    result: &str,
    [a, b]: [&str; 2],
    [from, to]: [DType; 2],
) -> Vec<String> {
    let relations = [Ordering::Less, Ordering::Equal, Ordering::Greater];
    let name = match relations.map(|relation| comparison.holds_for(Some(relation))) {
        [true, false, false] => "lt",
        [true, true, false] => "le",
        [false, false, true] => "gt",
        [false, true, true] => "ge",
        [false, true, false] => "eq",
        _ => "ne",
    };
    let test = match from {
        DType::I64 if comparison.needs_order() => format!("arith.cmpi s{name},"),
        DType::I64 => format!("arith.cmpi {name},"),
        DType::F32 | DType::F64 if comparison.holds_for(None) => format!("arith.cmpf u{name},"),
        DType::F32 | DType::F64 => format!("arith.cmpf o{name},"),
        _ if name == "eq" => "complex.eq".to_owned(),
        _ => "complex.neq".to_owned(),
    };
    vec![
        format!("%x.holds = {test} {a}, {b} : {}", element(from)),
        format!("%x.one = {}", constant(Number::ONE, to)),
        format!("%x.zero = {}", constant(Number::ZERO, to)),
        format!("{result} = arith.select %x.holds, %x.one, %x.zero : {}", element(to)),
    ]
}

/// Defines `result` as `x` in another type. A complex value loses its imaginary part if that type is real.
pub(super) fn converted(result: &str, x: &str, from: DType, to: DType) -> Vec<String> {
    let [from_part, to_part] = [from, to].map(|dtype| Function::Real.result_type(dtype));
    let operation = match (from_part, to_part) {
        (DType::I64, _) => "sitofp",
        (_, DType::I64) => "fptosi",
        (DType::F32, _) => "extf",
        _ => "truncf",
    };
    let mut lines = Vec::new();
    // Defines one part of `x` in the new precision, and returns its name.
    let mut part = |selector: &str, name: &str| {
        let mut value = x.to_owned();
        if from.is_complex() {
            value = if from_part == to_part { name.to_owned() } else { format!("%x.{selector}0") };
            lines.push(format!("{value} = complex.{selector} {x} : {}", element(from)));
        }
        if from_part == to_part {
            return value;
        }
        lines.push(format!("{name} = arith.{operation} {value} : {from_part} to {to_part}"));
        name.to_owned()
    };
    if !to.is_complex() {
        part("re", result);
        return lines;
    }
    let real = part("re", "%x.re");
    if from.is_complex() {
        part("im", "%x.im");
    } else {
        lines.push(format!("%x.im = {}", constant(Number::ZERO, to_part)));
    }
    lines.push(format!("{result} = complex.create {real}, %x.im : {}", element(to)));
    lines
}
