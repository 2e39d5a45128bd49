//! Functions in linalg and StableHLO.

use std::process::Command;

use goalc::interop::mlir::import_program;
use goalc::tensor::{Context, DType, Engine, Function, Inputs, Program, Tensor};
use tempfile::TempDir;

use super::{Stock, sample, text_of};
use crate::command::{fields, goalc};
use crate::{elements, own_file};

fn dense(shape: &[u64], values: &[f64]) -> Tensor {
    Tensor::from_dense(shape, values.to_vec()).unwrap()
}

/// A file, its inputs, and its results end to end.
type Sample = (&'static str, Vec<(&'static str, Tensor)>, Vec<f64>);

fn samples() -> Vec<Sample> {
    let [a, b, x] = ["a.mtx", "b.mtx", "x.tns"].map(|name| Tensor::read(sample(name)).unwrap());
    let u = dense(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let (square, wide) = (dense(&[2, 2], &[1.0, -1.0, 2.0, 0.5]), dense(&[2, 3], &[1.0, 0.0, 2.0, -1.0, 3.0, 1.0]));
    let layer = vec![
        ("x", dense(&[2, 3, 2], &Vec::from_iter((0..12).map(f64::from)))),
        ("w", square.clone()),
        ("bias", dense(&[1, 2], &[2.0, -6.0])),
    ];
    let activations = [1.0, 0.0, 1.0, 0.0, 1.0, 4.5, 1.0, 9.5, 1.0, 14.5, 1.0, 19.5];
    vec![
        (
            "spgemm.mlir",
            vec![("a", a.clone()), ("b", b.clone())],
            vec![0.0, 19.0, 16.0, 18.0, 0.0, 0.0, 0.0, 20.0, 0.0],
        ),
        ("mttkrp.mlir", vec![("x", x), ("u", u.clone()), ("v", square)], vec![21.0, 4.0, 33.0, -4.0]),
        (
            "sddmm.mlir",
            vec![("s", a.clone()), ("u", u), ("v", wide)],
            vec![-1.0, 0.0, 8.0, 0.0, 36.0, 0.0, -4.0, 0.0, 0.0],
        ),
        ("chain.mlir", vec![("a", a), ("b", b), ("x", dense(&[3], &[1.0, 2.0, 3.0]))], vec![86.0, 18.0, 40.0]),
        ("reshaped.mlir", layer, [&activations[..], &[103.0, 204.5, 303.0, 443.5]].concat()),
    ]
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn samples_give_their_results_in_every_form_that_mlir_prints() {
    let forms: [&[&str]; 3] = [
        &["--mlir-print-debuginfo"],
        &["--mlir-print-op-generic"],
        &["--linalg-generalize-named-ops", "--mlir-print-op-generic", "--mlir-print-local-scope"],
    ];
    let stocks = Stock::installed();
    for (name, tensors, expected) in samples() {
        let text = text_of(name);
        let printed = stocks.iter().flat_map(|stock| forms.map(|form| stock.opt(&text, form).unwrap()));
        let typed = [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n").replace("  ", "\t\u{a0}"))];
        // MLIR's printer renames the arguments.
        let mut inputs = Inputs::new();
        for (number, (name, tensor)) in tensors.into_iter().enumerate() {
            inputs = inputs.with(name, tensor.clone()).with(&format!("arg{number}"), tensor);
        }
        for text in printed.chain(typed) {
            let results = import_program(name, &text, None).and_then(|program| Engine::new().eval(&program, &inputs));
            let results = results.unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(Vec::from_iter(results.iter().flat_map(|(_, tensor)| elements(tensor))), expected, "{text}");
        }
    }
}

#[test]
fn imported_programs_are_short_and_plain() {
    let programs = samples()
        .into_iter()
        .map(|(name, ..)| format!("// {name}\n{}", import_program(name, &text_of(name), None).unwrap()));
    insta::assert_snapshot!(Vec::from_iter(programs).join("\n"));
}

#[test]
fn the_command_converts_and_runs_samples() {
    for (name, tensors, expected) in samples().into_iter().take(4) {
        let folder = TempDir::new().unwrap();
        std::fs::copy(sample(name), folder.path().join("f.mlir")).unwrap();
        tensors.iter().for_each(|(name, tensor)| tensor.write(folder.path().join(format!("{name}.tns"))).unwrap());
        fields(&folder, "convert f.mlir -o f.ein");
        for program in ["f.mlir", "f.mlir --ranks 4", "f.ein"] {
            fields(&folder, &format!("eval {program} --inputs . --output result=r.npy"));
            assert_eq!(elements(&Tensor::read(folder.path().join("r.npy")).unwrap()), expected, "{name}: {program}");
        }
        if name == "chain.mlir" {
            let (_, plan, _) = goalc(&folder, "plan f.mlir --inputs . --function chain");
            let step =
                |first: &str, second: &str| plan.lines().position(|line| line.contains(first) && line.contains(second));
            assert!(step("b[", "x[").unwrap() < step("a[", "result[").unwrap(), "{plan}");
        }
    }
}

/// The real parts, then the imaginary ones.
fn parts(tensor: &Tensor) -> Vec<f64> {
    let part = |function| elements(&Context::new().apply(function, tensor).unwrap());
    [part(Function::Real), part(Function::Imag)].concat()
}

fn agree(got: &Tensor, wanted: &Tensor) -> bool {
    let close = |(got, wanted_value): (f64, f64)| {
        let is_single = matches!(wanted.dtype(), DType::F32 | DType::C64);
        let tolerance = if is_single && wanted_value.is_finite() { 1e-6 * wanted_value.abs() } else { 1e-12 };
        got == wanted_value || got.is_nan() && wanted_value.is_nan() || (got - wanted_value).abs() < tolerance
    };
    parts(got).into_iter().zip(parts(wanted)).all(close)
}

#[test]
#[ignore = "needs JAX, which tools/test installs"]
fn what_jax_lowers_gives_what_jax_computes() {
    let python = || Command::new(std::env::var_os("GOALC_PYTHON").unwrap_or("python3".into()));
    let folder = TempDir::new().unwrap();
    assert!(python().arg(own_file("mlir/lower_with_jax.py")).arg(folder.path()).status().unwrap().success());
    let cases: Vec<_> = std::fs::read_dir(&folder).unwrap().map(|case| case.unwrap().path()).collect();
    assert_eq!(cases.len(), 22);
    for case in cases {
        let text = std::fs::read_to_string(case.join("function.mlir")).unwrap();
        let program = import_program("function.mlir", &text, None).unwrap_or_else(|error| panic!("{error}"));
        let read = |name: &str| {
            let file = ["tns", "npy"].map(|ending| case.join(name).with_extension(ending));
            let file = file.iter().find(|file| file.exists()).unwrap();
            (name.to_owned(), goalc::tensor::ReadOptions::new().read(file).unwrap())
        };
        let inputs = Inputs::assemble(&program, program.inputs().into_iter().map(read).collect()).unwrap();
        for (number, (name, got)) in Engine::new().eval(&program, inputs).unwrap().iter().enumerate() {
            let wanted = Tensor::read(case.join(format!("expected{number}.npy"))).unwrap();
            assert_eq!((got.shape(), got.dtype()), (wanted.shape(), wanted.dtype()), "{name} of\n{program}");
            assert!(agree(got, &wanted), "{name} is {:?}, not {:?}, in\n{program}", parts(got), parts(&wanted));
        }
    }
}

fn function(body: &str) -> goalc::Result<Program> {
    let text = format!("!t = tensor<2x2xf64>\nfunc.func @f(%a: !t) -> !t {{\n  {body}\n  return %r : !t\n}}");
    import_program("f.mlir", &text, None)
}

#[test]
fn anything_else_is_refused_with_its_name_and_line() {
    let generic = |map: &str, body: &str| {
        let maps = format!("indexing_maps = [affine_map<(i, j, k) -> ({map})>, affine_map<(i, j, k) -> (i, k)>]");
        format!(
            "%r = linalg.generic {{{maps}}}\n  ins(%a : !t) outs(%a : !t) {{\n  ^bb0(%x: f64, %sum: f64):\n  {body}\n  linalg.yield %y : f64 }} -> !t"
        )
    };
    let bodies = [
        "%r = stablehlo.cbrt %a : !t".to_owned(),
        "%unused = \"other.effect\"(%a) : (!t) -> !t\n  %r = stablehlo.abs %a : !t".to_owned(),
        "scf.for %i = %a to %a step %a { }".to_owned(),
        generic("i, j", "%y = arith.mulf %sum, %x : f64"),
        generic("i, j", "%y = arith.addf %x, %x : f64"),
        generic("i, j", "%y = math.cbrt %x : f64"),
        generic("i, j + k", "%y = arith.addf %sum, %x : f64"),
        "%r = stablehlo.reduce(%a init: %a) applies stablehlo.subtract across dimensions = [0] : (!t, !t) -> !t"
            .to_owned(),
        "%r = stablehlo.convert %a : (!t) -> tensor<2x2xi32>".to_owned(),
        "%r = stablehlo.transpose %a, dims = [0, 0] : (!t) -> !t".to_owned(),
        "%r = stablehlo.reshape %a : (!t) -> tensor<5xf64>".to_owned(),
        "%r = stablehlo.add %a, %b : !t".to_owned(),
        "%r = call @f(%a) : (!t) -> !t".to_owned(),
        "%r = stablehlo.abs (%a : !t".to_owned(),
        format!("%r = stablehlo.abs {}", "[".repeat(100_000)),
    ];
    insta::assert_snapshot!(bodies.map(|body| function(&body).unwrap_err().to_string()).join("\n\n"));
}

#[test]
fn linalg_and_tensor_reduce_by_maxima_and_rearrange() {
    let value = |body: &str| {
        let inputs = Inputs::new().with("a", Tensor::from_dense(&[2, 2], vec![1.0, -2.0, 0.0, 3.0]).unwrap());
        Engine::new().eval(&function(body).unwrap(), inputs).unwrap()["result"].to_dense::<f64>().unwrap()
    };
    let maps = ["i, j", "j, k", "i, k"].map(|map| format!("affine_map<(i, j, k) -> ({map})>")).join(", ");
    let max_plus = format!(
        "%r = linalg.generic {{indexing_maps = [{maps}]}} ins(%a, %a : !t, !t) outs(%a : !t) {{
        ^bb0(%x: f64, %y: f64, %most: f64):
          %s = arith.addf %x, %y : f64
          %m = arith.maximumf %most, %s : f64
          linalg.yield %m : f64 }} -> !t"
    );
    assert_eq!(value(&max_plus), [2.0, 1.0, 3.0, 6.0]);
    let rearranged = "%c = tensor.concat dim(0) %a, %a : (!t, !t) -> tensor<4x2xf64>
        %r = tensor.extract_slice %c[1, 0] [2, 2] [2, 1] : tensor<4x2xf64> to !t";
    assert_eq!(value(rearranged), [0.0, 3.0, 0.0, 3.0]);
    let softmax = value("%r = linalg.softmax dimension(1) ins(%a : !t) outs(%a : !t) -> !t");
    let wanted = [-3f64, 3.0, 3.0, -3.0].map(|exponent| 1.0 / (1.0 + exponent.exp()));
    assert!(softmax.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-15), "{softmax:?}");
}

#[test]
fn a_function_is_chosen_by_name_where_there_are_several() {
    let text = text_of("spgemm.mlir") + &text_of("reshaped.mlir");
    assert!(
        import_program("f", &text, None)
            .unwrap_err()
            .message()
            .ends_with("choose with --function from: spgemm main layer")
    );
    assert_eq!(import_program("f", &text, Some("layer")).unwrap().outputs(), ["result0", "result1"]);
}

#[test]
fn a_value_that_is_used_twice_again_and_again_keeps_the_program_short() {
    let steps = (1..200).map(|step| format!("%{step} = stablehlo.add %{0}, %{0} : !t\n", step - 1));
    let program =
        function(&format!("%0 = stablehlo.abs %a : !t\n{}%r = stablehlo.abs %199 : !t", String::from_iter(steps)))
            .unwrap();
    let results = Engine::new().eval(&program, Inputs::new().with("a", Tensor::filled(&[2, 2], 1.0))).unwrap();
    assert!(program.to_string().len() < 20_000 && elements(&results["result"]) == [2f64.powi(199); 4]);
}
