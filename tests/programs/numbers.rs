//! The numbers in a program: integers are exact, coefficients do not overflow what the written order would not, and
//! a result's type follows from its own expression.

use goalc::tensor::{DType, Engine, Form, Inputs, Program, Tensor};

use crate::{elements, eval_on_ranks};

fn vector(value: f64, dtype: DType) -> Tensor {
    Tensor::from_dense(&[2], vec![value, 0.0]).unwrap().cast(dtype).unwrap()
}

/// `r`, fused and not, on ranks, and from sparse inputs.
fn every_way(text: &str, tensors: &[(&str, Tensor)]) -> Vec<Tensor> {
    let program = Program::parse(text).unwrap();
    let [dense, sparse] = [Form::Dense, Form::Coordinates].map(|form| {
        let with = |inputs: Inputs, (name, tensor): &(&str, Tensor)| {
            inputs.with(name, tensor.clone().into_form(form).unwrap())
        };
        tensors.iter().fold(Inputs::new(), with)
    });
    let results = [
        Engine::new().eval(&program, &dense),
        Engine::new().eval(&program, &sparse),
        Engine::new().fuse(false).eval(&program, &dense),
        eval_on_ranks(2, &Engine::new(), &program, &dense),
    ];
    results.into_iter().map(|results| results.unwrap()["r"].clone()).collect()
}

#[test]
fn integers_are_exact() {
    for (text, expected) in [
        ("r = 1000000007 * 1000000009 * a[i]", 1_000_000_016_000_000_063),
        ("t[i] = 1000000007 * a[i]; u[i] = 1000000009 * a[i]; r = t[i] * u[i]", 1_000_000_016_000_000_063),
        ("r = 9007199254740993 * a[i]", 9_007_199_254_740_993),
        ("r = a[i] + 9223372036854775806", i64::MAX),
        ("r = (9007199254740993 - 9007199254740992) * a[i]", 1),
        ("r = 9007199254740992 + 1", 9_007_199_254_740_993),
        ("const w[2] = [-9223372036854775808, 5]; r = w[i] * a[i] + 1", i64::MIN + 1),
        ("const w[2] = 9007199254740993; r = w[i] * a[i]", 9_007_199_254_740_993),
        ("r = 4294967297 * 4294967297 * a[i]", 4_294_967_297i64.wrapping_mul(4_294_967_297)),
        ("r = (a[i] + 9007199254740992 > 9007199254740992)", 1),
    ] {
        for result in every_way(text, &[("a", vector(1.0, DType::I64))]) {
            assert_eq!((result.dtype(), result.to_dense::<i64>().unwrap()), (DType::I64, vec![expected]), "{text}");
        }
    }
    let large = every_way("r = 10000000000 * 10000000000 * a[i]", &[("a", vector(1.0, DType::F64))]);
    assert_eq!(elements(&large[0]), [1e20]);
}

#[test]
fn coefficients_neither_overflow_nor_underflow_what_the_written_order_does_not() {
    use DType::{C64, F32, F64};
    for (text, dtype, [a, b], expected) in [
        ("t[i] = 1e-15 * a[i]; u[i] = 1e-15 * b[i]; r = t[i] * u[i]", F32, [1e20, 1e20], 1e10),
        ("t[i] = 1e25 * a[i]; u[i] = 1e25 * b[i]; r = t[i] * u[i]", C64, [1e-25, 1e-25], 1.0),
        ("t[i] = 1e-150 * a[i]; u[i] = 1e-150 * b[i]; r = t[i] * u[i]", F64, [1e200, 1e200], 1e100),
        ("t[i] = 0.25 * a[i]; r = t[i] * b[i]", F32, [3e38, 2.0], 1.5e38),
        ("p[i] = a[i] * b[i]; q[i] = 1e-20 * p[i]; r = q[i] * a[i]", F32, [1e20, 1e10], 1e30),
        ("r = 1e-30 * a[i] * b[i]", F32, [1e20, 1e20], 1e10),
        ("r = 0.01 * a[i] * b[i]", F32, [1e20, 1e20], 1e38),
        ("r = a[i] * 1e30 * b[i]", F32, [1e-30, 1e-30], 1e-30),
        ("r = a[i] * b[i] * 1e30", F32, [1e-30, 1e30], 1e30),
        ("r = a[i] / 1e30 * b[i]", F32, [1e30, 1e30], 1e30),
        ("r = (1e-20 * a[i]) * (1e-20 * b[i])", F32, [1e30, 1e30], 1e20),
        ("r = 1e-30 * a[i] * 1e-30", F32, [1e35, 0.0], 1e-25),
        ("r = a[i] * 1e-30 * 1e-30", F32, [1e35, 0.0], 1e-25),
        ("r = a[i] / 1e30 / 1e30", F32, [1e35, 0.0], 1e-25),
        ("r = a[i] * 1e200 * 1e200", F64, [1e-300, 0.0], 1e100),
        ("r = a[i] / 1e200 * 1e200", F64, [1e200, 0.0], 1e200),
        ("r = a[i] * 1e200 / 1e200", F64, [1e-200, 0.0], 1e-200),
        ("r = 1e-30 / a[0] / b[0]", F32, [1e-25, 1e-25], 1e20),
        ("r = a[i] / (1e30 * b[i])", F32, [1e20, 1e-30], 1e20),
        ("r = sum(i: 1e-30 * a[i] * b[i]) * 2", F32, [1e20, 1e20], 2e10),
    ] {
        for result in every_way(text, &[("a", vector(a, dtype)), ("b", vector(b, dtype))]) {
            let value = result.sum().re;
            assert!(result.dtype() == dtype && (value / expected - 1.0).abs() < 1e-5, "{text} gives {value:e}");
        }
    }
    let huge = Tensor::from_dense(&[2], vec![3e38f32; 2]).unwrap();
    assert!(every_way("r = a[i] * 1e-10", &[("a", huge)]).iter().all(|result| result.sum().re.is_finite()));
}

#[test]
fn a_type_follows_from_its_own_expression_whatever_else_is_computed() {
    use DType::{C64, F32, F64, I64};
    let tensors = [("x", F32), ("q", F64), ("n", I64), ("c", C64)];
    let inputs = tensors.into_iter().fold(Inputs::new(), |inputs, (name, dtype)| inputs.with(name, vector(1.0, dtype)));
    for (statements, dtype) in [
        ("r[i] = w[i] * x[i]", F32),
        ("r[i] = k[i] * x[i]", F32),
        ("r[i] = k[i] * n[i]", I64),
        ("r[i] = w[i] * n[i]", F64),
        ("r[i] = w[i] * c[i]", C64),
        ("r[i] = w[i]", F64),
        ("r[i] = k[i]", I64),
        ("r[i] = exp(2) * x[i]", F32),
        ("t[i] = exp(w[i]); r[i] = t[i] * x[i]", F32),
        ("s = 0.5; r[i] = s * x[i]", F32),
        ("r[i] = q[i] > 0", I64),
        ("r[i] = (q[i] > 0) * x[i]", F32),
        ("m[i] = n[i] != 0; r[i] = m[i] * x[i] * (i < 1)", F32),
        ("r[i] = f32(q[i]) * w[i]", F32),
        ("r[i] = f64(w[i]) * x[i]", F64),
        ("r[i] = i64(q[i])", I64),
        ("r[i] = sqrt(c64(-x[i]))", C64),
        ("input q[2]: f32; r[i] = q[i] * x[i]", F32),
    ] {
        let text = format!("const w[2] = [0.1, 0.2]; const k[2] = [1, 2]; {statements}; z = q[i] * c[i] * w[i] * k[i]");
        for outputs in [&["r"][..], &["r", "z"]] {
            let program = Program::parse(&text).unwrap().with_outputs(outputs).unwrap();
            assert_eq!(Engine::new().eval(&program, &inputs).unwrap()["r"].dtype(), dtype, "{statements}");
        }
    }
}
