//! The scalar operations in the bodies of exported steps.

use goalc_base::{Error, Result};
use goalc_tensor::{DType, Function};

use super::emitter::{constant, element};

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
    [format!("%x.zero = {}", constant(0.0, dtype)), format!("%x.set = {test} {x}, %x.zero : {}", element(dtype))]
}

/// Defines `result` as a function of `x`.
pub(super) fn function(function: Function, result: &str, x: &str, dtype: DType) -> Result<Vec<String>> {
    let (kind, zero) = (element(dtype), format!("%x.zero = {}", constant(0.0, dtype)));
    let call = |operation: &str| vec![format!("{result} = {operation} {x} : {kind}")];
    let (integer, complex) = (dtype == DType::I64, dtype.is_complex());
    Ok(match function {
        Function::Nonzero => {
            let choice = format!("{result} = arith.select %x.set, %x.one, %x.zero : {kind}");
            [is_set(x, dtype), [format!("%x.one = {}", constant(1.0, dtype)), choice]].concat()
        }
        Function::Relu if complex => return Err(Error::rejected("`relu` of a complex tensor cannot be exported")),
        Function::Relu => {
            vec![zero, format!("{result} = arith.{} {x}, %x.zero : {kind}", if integer { "maxsi" } else { "maximumf" })]
        }
        Function::Real if complex => call("complex.re"),
        Function::Imag if complex => call("complex.im"),
        _ if complex => call(&format!("complex.{}", function.name())),
        Function::Imag => vec![format!("{result} = {}", constant(0.0, dtype))],
        Function::Abs => call(if integer { "math.absi" } else { "math.absf" }),
        _ => call(&format!("math.{}", function.name())),
    })
}

/// Defines `result` as `x` in a type that holds it.
pub(super) fn widened(result: &str, x: &str, from: DType, to: DType) -> Vec<String> {
    let (part, own) = (Function::Real.result_type(to), Function::Real.result_type(from));
    let widen = |result: &str, x: &str| {
        format!("{result} = arith.{} {x} : {own} to {part}", if from == DType::I64 { "sitofp" } else { "extf" })
    };
    let create = |re: &str, im: &str| format!("{result} = complex.create {re}, {im} : {}", element(to));
    let (zero, split) = (format!("%x.im = {}", constant(0.0, part)), |name: &str| {
        format!("%x.{name}0 = complex.{name} {x} : {}", element(from))
    });
    match (from.is_complex(), to.is_complex()) {
        (true, _) => {
            vec![split("re"), split("im"), widen("%x.re", "%x.re0"), widen("%x.im", "%x.im0"), create("%x.re", "%x.im")]
        }
        (_, true) if own == part => vec![zero, create(x, "%x.im")],
        (_, true) => vec![widen("%x.re", x), zero, create("%x.re", "%x.im")],
        _ => vec![widen(result, x)],
    }
}
