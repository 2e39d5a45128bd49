//! Exported plans, compiled and run by the stock sparsifier.

use std::fmt::Write;

use goalc::interop::mlir::{export_plan, import_program};
use goalc::tensor::{DType, Engine, Inputs, Program, Tensor};
use tempfile::TempDir;

use super::Stock;
use crate::naive::Case;
use crate::{elements, random_tensor};

type Shapes = &'static [(&'static str, &'static [u64], f64)];

/// Each program, with its inputs in order of name.
const KERNELS: [(&str, Shapes); 6] = [
    ("R[i,r] = T[i,j,k] * B[j,r] * C[k,r]", &[("B", &[30, 4], 1.0), ("C", &[20, 4], 1.0), ("T", &[40, 30, 20], 0.01)]),
    ("R[i,j] = A[i,j] * U[i,k] * V[j,k]", &[("A", &[60, 50], 0.02), ("U", &[60, 4], 1.0), ("V", &[50, 4], 1.0)]),
    ("R[i,k] = A[i,j] * B[j,k]", &[("A", &[60, 50], 0.02), ("B", &[50, 70], 0.02)]),
    ("R[k,i] = A[j,i] * B[j,k]", &[("A", &[50, 60], 0.02), ("B", &[50, 70], 0.02)]),
    (
        "R[K,i,a] = I[K,m,n] * C[m,i] * P[n,a]",
        &[("C", &[20, 6], 1.0), ("I", &[30, 20, 20], 0.05), ("P", &[20, 9], 1.0)],
    ),
    (
        "R[K,i,a] = I[K,m,n] * C[m,i] * P[n,a]",
        &[("C", &[20, 6], 0.05), ("I", &[30, 20, 20], 0.02), ("P", &[20, 9], 0.05)],
    ),
];

fn tensors(shapes: Shapes) -> Vec<(&'static str, Tensor)> {
    (0..).zip(shapes).map(|(seed, (name, shape, density))| (*name, random_tensor(shape, *density, seed))).collect()
}

fn inputs(tensors: &[(&str, Tensor)]) -> Inputs {
    tensors.iter().fold(Inputs::new(), |inputs, (name, tensor)| inputs.with(name, tensor.clone()))
}

/// With the header that MLIR needs, and a scalar as a vector.
fn as_tns(tensor: &Tensor) -> String {
    let tensor = if tensor.order() == 0 { Tensor::from_dense(&[1], elements(tensor)).unwrap() } else { tensor.clone() };
    let (indices, values) = tensor.to_coordinates::<f64>().unwrap();
    let mut text = format!(
        "{} {}\n{}\n",
        tensor.order(),
        values.len(),
        Vec::from_iter(tensor.shape().iter().map(u64::to_string)).join(" ")
    );
    for (entry, value) in values.iter().enumerate() {
        indices.iter().for_each(|mode| write!(text, "{} ", mode[entry] + 1).unwrap());
        writeln!(text, "{value}").unwrap();
    }
    text
}

fn agrees_under(stock: &Stock, program: &Program, tensors: &[(&str, Tensor)]) {
    let (engine, folder) = (Engine::new(), TempDir::new().unwrap());
    let plan = engine.plan(program, &inputs(tensors)).unwrap();
    let (text, results) = (export_plan(&plan, "main", true).unwrap(), engine.run(&plan, inputs(tensors)).unwrap());
    let names = tensors.iter().map(|input| input.0).chain(results.iter().map(|output| output.0));
    let files: Vec<_> = names.map(|name| folder.path().join(format!("{name}.tns"))).collect();
    tensors.iter().zip(&files).for_each(|((_, tensor), file)| std::fs::write(file, as_tns(tensor)).unwrap());
    stock.run(&text, &files).unwrap_or_else(|error| panic!("MLIR {}: {error}\n{program}\n{text}", stock.version));
    for ((name, wanted), file) in results.iter().zip(&files[tensors.len()..]) {
        let (got, wanted) = (elements(&Tensor::read(file).unwrap()), elements(wanted));
        // MLIR writes six digits.
        let close =
            got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs() + 1e-9);
        assert!(close, "MLIR {} gives another {name}: {got:?}, not {wanted:?}\n{program}\n{text}", stock.version);
    }
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn kernels_run_under_stock_mlir() {
    for stock in Stock::installed() {
        KERNELS
            .iter()
            .for_each(|(text, shapes)| agrees_under(&stock, &Program::parse(text).unwrap(), &tensors(shapes)));
    }
}

#[test]
fn kernels_stay_sparse_and_import_again() {
    for (text, shapes) in KERNELS {
        let (engine, inputs) = (Engine::new(), inputs(&tensors(shapes)));
        let plan = engine.plan(&Program::parse(text).unwrap(), &inputs).unwrap();
        let exported = export_plan(&plan, "kernel", true).unwrap();
        assert!(exported.contains("#sparse_tensor.encoding"), "{exported}");
        let again = engine.eval(&import_program("kernel.mlir", &exported, None).unwrap(), &inputs).unwrap();
        assert_eq!(elements(&again["result"]), elements(&engine.run(&plan, &inputs).unwrap()["R"]), "{exported}");
    }
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn constants_and_mixed_types_run_under_stock_mlir() {
    let text = "const S[6, 2, 3] = identity; const w[2, 3] = [1, 2, 3, 4, 5, 1e-7]; const ones[2] = 1
                R[i,k] = abs(c[n] * S[n,i,j] * w[i,j] / 4) * ones[k] + real(conj(c[n]) * f[n] * z[n]) + nonzero(n[m])";
    let typed = |seed, density, dtype| random_tensor(&[6], density, seed).cast(dtype).unwrap();
    let tensors =
        [("c", typed(0, 0.3, DType::F64)), ("f", typed(1, 1.0, DType::F32)), ("n", typed(2, 0.3, DType::I64))];
    let program = Program::parse(&text.replace("z[n]", "n[n]")).unwrap();
    Stock::installed().iter().for_each(|stock| agrees_under(stock, &program, &tensors));
    let complex = inputs(&tensors).with("z", typed(3, 0.3, DType::C64));
    let exported =
        export_plan(&Engine::new().plan(&Program::parse(text).unwrap(), &complex).unwrap(), "f", false).unwrap();
    Stock::installed().iter().for_each(|stock| drop(stock.opt(&exported, &["--sparsifier"]).unwrap()));
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn comparisons_and_conversions_run_under_stock_mlir_and_import_again() {
    let text = "R[i,j] = (A[i,j] >= 2) + 2 * (A[i,j] < x[j]) + 4 * not (A[i,j] > A[j,i]) + 8 * (i < j) * (n[i] != 1)
                S[i] = sigmoid(x[i]) * (x[i] < inf) + f32(x[i] / 3) * (n[i] <= 0) + not x[i]";
    let tensors = [
        ("A", random_tensor(&[12, 12], 0.05, 0)),
        ("n", random_tensor(&[12], 1.0, 1).cast(DType::I64).unwrap()),
        ("x", random_tensor(&[12], 1.0, 2)),
    ];
    let (program, engine, inputs) = (Program::parse(text).unwrap(), Engine::new(), inputs(&tensors));
    Stock::installed().iter().for_each(|stock| agrees_under(stock, &program, &tensors));
    let plan = engine.plan(&program.with_outputs(&["R"]).unwrap(), &inputs).unwrap();
    let again = import_program("f.mlir", &export_plan(&plan, "f", false).unwrap(), None).unwrap();
    let (again, direct) = (engine.eval(&again, &inputs).unwrap(), engine.run(&plan, &inputs).unwrap());
    assert_eq!(elements(&again["result"]), elements(&direct["R"]));
}

/// MLIR replaces such a step by its operand or by a constant, which must then not be freed as if it were new.
#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn steps_that_change_nothing_run_under_stock_mlir() {
    let text = "const ones[6] = 1; const listed[6] = [1, 1, 1, 1, 1, 1]; const w[2, 3] = [1, 2, 3, 4, 5, 6]
                a[i] = abs(x[i]) * ones[i]; b[i] = relu(x[i]) * listed[i]; c[i] = abs(s[i]) * ones[i]
                d[i] = conj(abs(n[i])) + 0 * n[i]; e[i] = real(relu(n[i])) * n[i]; f[i] = 1.00000000001 * abs(h[i])
                R[i] = tanh(a[i]) + tanh(b[i]) + tanh(c[i]) + tanh(d[i]) + tanh(e[i]) + tanh(f[i])
                S[k,j] = w[j,k]; T[j,k] = exp(w[j,k]) / ones[0]";
    let typed = |seed, density, dtype| random_tensor(&[6], density, seed).cast(dtype).unwrap();
    let tensors = [
        ("h", typed(0, 1.0, DType::F32)),
        ("n", typed(1, 1.0, DType::I64)),
        ("s", typed(2, 0.1, DType::F64)),
        ("x", typed(3, 1.0, DType::F64)),
    ];
    Stock::installed().iter().for_each(|stock| agrees_under(stock, &Program::parse(text).unwrap(), &tensors));
}

/// `GOALC_CASES` asks for a longer run.
#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn random_programs_run_under_stock_mlir() {
    let count = std::env::var("GOALC_CASES").map_or(4, |count| count.parse().unwrap());
    for (stock, case) in
        Stock::installed().iter().flat_map(|stock| (0..count).map(move |seed| (stock, Case::new(seed))))
    {
        let program = Program::parse(&case.text).unwrap();
        let needed = case.arrays.iter().filter(|(name, _)| program.inputs().contains(&name.as_str()));
        let shape = |array: &crate::naive::Array| Vec::from_iter(array.shape.iter().map(|&extent| extent as u64));
        let tensors = needed
            .map(|(name, array)| (name.as_str(), Tensor::from_dense(&shape(array), array.values.clone()).unwrap()));
        agrees_under(stock, &program, &Vec::from_iter(tensors));
    }
}
