//! An imported function computes in the types that it states, and compares as IEEE 754 does, or is refused.

use goalc::interop::mlir::import_program;
use goalc::tensor::{DType, Engine, Inputs, Program, Tensor};

use crate::elements;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// A function of the vectors `%a` and `%b` of type `!in`, whose `%r` is of type `!out`. `!mask` holds truth values.
fn function(input: &str, output: &str, body: &str) -> goalc::Result<Program> {
    let aliases = format!("!in = tensor<4x{input}>\n!out = tensor<4x{output}>\n!mask = tensor<4xi1>");
    let text = format!("{aliases}\nfunc.func @f(%a: !in, %b: !in) -> !out {{\n{body}\nreturn %r : !out\n}}");
    import_program("f.mlir", &text, None)
}

/// The inputs are doubles, whatever the function declares.
fn inputs(a: [f64; 4], b: [f64; 4]) -> Inputs {
    let vector = |values: [f64; 4]| Tensor::from_dense(&[4], values.to_vec()).unwrap();
    Inputs::new().with("a", vector(a)).with("b", vector(b))
}

#[track_caller]
fn gives(program: goalc::Result<Program>, inputs: &Inputs, dtype: DType, expected: [f64; 4]) {
    let program = program.unwrap_or_else(|error| panic!("{error}"));
    let result = Engine::new().eval(&program, inputs).unwrap()["result"].clone();
    let found = Vec::from_iter(elements(&result).iter().map(|value| value + 0.0));
    assert_eq!((result.dtype(), format!("{found:?}")), (dtype, format!("{expected:?}")), "{program}");
}

#[test]
fn every_predicate_holds_where_ieee_says() {
    // Less, equal, greater and unordered, each between infinities or with one.
    let inputs = inputs([-INF, INF, INF, INF], [INF, INF, 1.0, NAN]);
    let predicates = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split(' ');
    let truths = "0000 0100 0010 0110 1000 1100 1010 1110 0101 0011 0111 1001 1101 1011 0001 1111".split(' ');
    for (number, (predicate, truth)) in predicates.zip(truths).enumerate() {
        let expected = std::array::from_fn(|place| f64::from(truth.as_bytes()[place] - b'0'));
        let custom = format!("arith.cmpf {predicate}, %a, %b : !in");
        let generic = format!("\"arith.cmpf\"(%a, %b) <{{predicate = {number} : i64}}> : (!in, !in) -> !mask");
        for form in [custom, generic] {
            let body = format!("%m = {form}\n%r = arith.uitofp %m : !mask to !out");
            gives(function("f32", "f32", &body), &inputs, DType::F32, expected);
        }
    }
}

#[test]
fn extrema_and_choices_keep_infinities_and_nan() {
    let inputs = inputs([INF, -INF, NAN, 1.0], [INF, 2.0, 1.0, NAN]);
    let zero = "%z = stablehlo.constant dense<0.0> : !in";
    let positive = format!("{zero}\n%m = stablehlo.compare GT, %a, %z, FLOAT : (!in, !in) -> !mask");
    for (body, expected) in [
        ("%r = stablehlo.maximum %a, %b : !in".to_owned(), [INF, 2.0, NAN, NAN]),
        ("%r = stablehlo.minimum %a, %b : !in".to_owned(), [INF, -INF, NAN, NAN]),
        (format!("{zero}\n%r = stablehlo.maximum %a, %z : !in"), [INF, 0.0, NAN, 1.0]),
        (format!("{zero}\n%r = stablehlo.minimum %z, %a : !in"), [0.0, -INF, NAN, 0.0]),
        (format!("{positive}\n%r = stablehlo.select %m, %a, %z : !mask, !in"), [INF, 0.0, 0.0, 1.0]),
        (format!("{positive}\n%r = stablehlo.select %m, %a, %b : !mask, !in"), [INF, 2.0, 1.0, 1.0]),
    ] {
        gives(function("f32", "f32", &body), &inputs, DType::F32, expected);
    }
}

#[test]
fn narrow_integers_wrap() {
    let inputs = inputs([0.0, 3.0, 100.0, 127.0], [5.0, 100.0, 100.0, 1.0]);
    for (element, operation, expected) in [
        ("ui8", "subtract", [251.0, 159.0, 0.0, 126.0]),
        ("i8", "add", [5.0, 103.0, -56.0, -128.0]),
        ("i8", "multiply", [0.0, 44.0, 16.0, 127.0]),
        ("ui32", "subtract", [4294967291.0, 4294967199.0, 0.0, 126.0]),
    ] {
        let body = format!("%n = stablehlo.{operation} %a, %b : !in\n%r = stablehlo.convert %n : (!in) -> !out");
        gives(function(element, "i64", &body), &inputs, DType::I64, expected);
    }
}

#[test]
fn conversions_that_change_values_are_kept() {
    let through = |from: &str, middle: &str| {
        let middle = format!("tensor<4x{middle}>");
        let body =
            format!("%n = stablehlo.convert %a : (!in) -> {middle}\n%r = stablehlo.convert %n : ({middle}) -> !out");
        function(from, "f64", &body)
    };
    let integers = inputs([-1.0, 0.0, 200.0, 16777217.0], [0.0; 4]);
    gives(through("i32", "ui32"), &integers, DType::F64, [4294967295.0, 0.0, 200.0, 16777217.0]);
    gives(through("i32", "i8"), &integers, DType::F64, [-1.0, 0.0, -56.0, 1.0]);
    gives(through("i32", "i1"), &integers, DType::F64, [1.0, 0.0, 1.0, 1.0]);
    gives(through("i64", "f32"), &integers, DType::F64, [-1.0, 0.0, 200.0, 16777216.0]);
    gives(
        through("f64", "f32"),
        &inputs([0.1, 1e300, 1e-300, 0.0], [0.0; 4]),
        DType::F64,
        [0.1f32.into(), INF, 0.0, 0.0],
    );

    let root = "%c = stablehlo.convert %a : (!in) -> tensor<4xcomplex<f32>>
                %s = stablehlo.sqrt %c : tensor<4xcomplex<f32>>
                %r = stablehlo.imag %s : (tensor<4xcomplex<f32>>) -> !out";
    gives(function("f32", "f32", root), &inputs([-4.0, 0.0, 9.0, -1.0], [0.0; 4]), DType::F32, [2.0, 0.0, 0.0, 1.0]);
}

#[test]
fn results_have_their_stated_types() {
    let inputs = inputs([1.0, 2.0, 3.0, 4.0], [1.0; 4]);
    for (input, output, body, dtype) in [
        ("f32", "f32", "%r = stablehlo.add %a, %b : !in", DType::F32),
        ("f32", "f32", "%r = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : !out", DType::F32),
        ("f32", "f64", "%r = stablehlo.constant dense<0.0> : !out", DType::F64),
        ("f64", "f32", "%r = stablehlo.iota dim = 0 : !out", DType::F32),
        ("f32", "complex<f32>", "%r = stablehlo.convert %a : (!in) -> !out", DType::C64),
        ("complex<f64>", "f64", "%r = stablehlo.abs %a : (!in) -> !out", DType::F64),
        ("i1", "f32", "%r = stablehlo.convert %a : (!in) -> !out", DType::F32),
        ("f32", "i1", "%r = stablehlo.compare LT, %a, %b : (!in, !in) -> !out", DType::I64),
        ("i32", "f32", "%r = stablehlo.dot_general %a, %b, batching_dims = [0] x [0] : (!in, !in) -> !out", DType::F32),
    ] {
        let program = function(input, output, body).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(Engine::new().eval(&program, &inputs).unwrap()["result"].dtype(), dtype, "{program}");
    }
}

#[test]
fn what_would_differ_is_refused() {
    for (input, output, body, cause) in [
        ("i32", "ui32", "%r = stablehlo.convert %a : (!in) -> !out", "goalc has no tensors of `ui32`"),
        ("ui8", "ui8", "%r = stablehlo.subtract %a, %b : !in", "goalc has no tensors of `ui8`"),
        ("bf16", "bf16", "%r = stablehlo.add %a, %b : !in", "cannot compute in `bf16`"),
        ("f32", "f16", "%r = stablehlo.convert %a : (!in) -> !out", "cannot compute in `f16`"),
        ("i64", "ui64", "%r = stablehlo.convert %a : (!in) -> !out", "cannot compute in `ui64`"),
        ("complex<f32>", "f32", "%r = stablehlo.convert %a : (!in) -> !out", "drops imaginary parts"),
        ("complex<f32>", "complex<f32>", "%r = stablehlo.maximum %a, %b : !in", "have no order"),
        ("i64", "i64", "%r = stablehlo.divide %a, %b : !in", "rounds to an integer"),
        ("i64", "i64", "%r = stablehlo.and %a, %b : !in", "the bits of integers"),
        ("i1", "i1", "%r = stablehlo.add %a, %b : !in", "arithmetic on truth values"),
        ("i1", "f32", "%r = arith.sitofp %a : !in to !out", "for signed integers"),
        ("i32", "f32", "%r = arith.uitofp %a : !in to !out", "as unsigned"),
        ("i64", "i1", "%r = arith.cmpi ult, %a, %b : !in", "predicate is not supported"),
        ("f32", "i1", "%r = stablehlo.compare LT, %a, %b, TOTALORDER : (!in, !in) -> !out", "is not supported"),
        ("i64", "i64", "%r = stablehlo.constant dense<\"0x0100000000002000\"> : !out", "not below 2^53"),
    ] {
        let error = function(input, output, body).expect_err(body);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn the_logistic_function_has_a_finite_gradient_however_it_is_written() {
    let spelled_out = "%one = stablehlo.constant dense<1.0> : !in
                       %n = stablehlo.negate %a : !in
                       %e = stablehlo.exponential %n : !in
                       %d = stablehlo.add %one, %e : !in
                       %r = stablehlo.divide %one, %d : !in";
    let inputs = inputs([-1000.0, 0.0, 1000.0, -INF], [0.0; 4]).with("grad_result", Tensor::filled(&[4], 1f32));
    for body in [spelled_out, "%r = stablehlo.logistic %a : !in"] {
        let program = function("f32", "f32", body).unwrap();
        let gradient = program.gradient(&[("a", None)], |_| Some((vec![4], DType::F64))).unwrap();
        assert_eq!(elements(&Engine::new().eval(&gradient, &inputs).unwrap()["grad_a"]), [0.0, 0.25, 0.0, 0.0]);
    }
}

#[test]
fn an_argument_may_be_called_inf() {
    let text = "!t = tensor<2xf64>\nfunc.func @f(%inf: !t) -> !t {
                %least = stablehlo.constant dense<0xFFF0000000000000> : !t
                %r = stablehlo.maximum %inf, %least : !t\nreturn %r : !t\n}";
    let inputs = Inputs::new().with("inf", Tensor::from_dense(&[2], vec![-3.0, -INF]).unwrap());
    let results = Engine::new().eval(&import_program("f", text, None).unwrap(), inputs).unwrap();
    assert_eq!(elements(&results["result"]), [-3.0, -INF]);
}
