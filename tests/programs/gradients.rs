//! Gradients of programs, against central differences.

use goalc::tensor::{DType, Engine, Inputs, Program, Tensor};
use num_complex::Complex64;

use crate::naive::{Case, Kind};
use crate::{eval_on_ranks, random_tensor};

type Named = Vec<(String, Tensor)>;

/// Parts from 0.5 to 1.5, away from every kink and branch cut, with the given tensor's signs and zeros.
fn generic(tensor: &Tensor, dtype: DType, rng: &mut fastrand::Rng) -> Tensor {
    let mut value = |old: f64| Complex64::new(0.5 + rng.f64(), 0.5 + rng.f64()) * old.clamp(-1.0, 1.0);
    let values = Vec::from_iter(tensor.to_dense().unwrap().into_iter().map(&mut value));
    Tensor::from_dense(tensor.shape(), values).unwrap().cast(dtype).unwrap()
}

fn inputs(named: &[(String, Tensor)]) -> Inputs {
    named.iter().fold(Inputs::new(), |inputs, (name, tensor)| inputs.with(name, tensor.clone()))
}

fn gradient(program: &Program, wanted: &[(&str, Option<&str>)], named: &Named) -> Program {
    let kind = |name: &str| named.iter().find(|known| known.0 == name).map(|(_, t)| (t.shape().to_vec(), t.dtype()));
    program.gradient(wanted, kind).unwrap_or_else(|error| panic!("{program}\n{error}"))
}

fn complex(tensor: &Tensor) -> Vec<Complex64> {
    tensor.to_dense().unwrap()
}

/// The inner product of two tensors as real vectors, and the sum of its terms' magnitudes.
fn inner(a: &Tensor, b: &Tensor) -> (f64, f64) {
    assert_eq!(a.shape(), b.shape());
    let terms = complex(a).into_iter().zip(complex(b)).map(|(a, b)| a.conj() * b);
    terms.fold((0.0, 0.0), |(sum, scale), term| (sum + term.re, scale + term.norm()))
}

/// Moves each input's nonzeros in a random direction. Returns the gradient program, and its inputs.
fn check(program: &Program, named: &Named, masked: bool, seed: u64) -> (Program, Named) {
    let (engine, rng) = (Engine::new(), &mut fastrand::Rng::with_seed(seed));
    let plan = engine.plan(program, &inputs(named)).unwrap();
    let results = engine.run(&plan, inputs(named)).unwrap();
    let mut weight = |result: &Tensor| generic(&Tensor::filled(result.shape(), 1.0), result.dtype(), rng);
    let seeds = Named::from_iter(results.iter().map(|(name, result)| (program.gradient_name(name), weight(result))));
    let wanted = Vec::from_iter(program.inputs().into_iter().map(|name| (name, masked.then_some(name))));
    let (derived, all) = (gradient(program, &wanted, named), [&named[..], &seeds].concat());
    let gradients = engine.eval(&derived, inputs(&all)).unwrap_or_else(|error| panic!("{derived}\n{error}"));

    for (name, tensor) in
        named.iter().filter(|(name, own)| own.dtype() != DType::I64 && program.inputs().contains(&name.as_str()))
    {
        let (direction, found) = (generic(tensor, tensor.dtype(), rng), &gradients[&program.gradient_name(name)]);
        let loss = |step: f64| {
            let moved = complex(tensor).into_iter().zip(complex(&direction)).map(|(x, dx)| x + step * dx).collect();
            let moved = Tensor::from_dense(tensor.shape(), moved).unwrap().cast(tensor.dtype()).unwrap();
            let results = engine.run(&plan, inputs(named).with(name, moved)).unwrap();
            let terms = results.iter().zip(&seeds).map(|((_, result), (_, weight))| inner(weight, result));
            terms.fold((0.0, 0.0), |all, term| (all.0 + term.0, all.1 + term.1))
        };
        let ((above, size), (below, _), (slope, scale)) = (loss(1e-7), loss(-1e-7), inner(found, &direction));
        let measured = (above - below) / 2e-7;
        let close = (measured - slope).abs() <= 1e-5 * scale + 1e-7 * size;
        assert!(close, "seed {seed}: the slope along {name} is {measured}, not {slope}\n{derived}");
        assert!(tensor.dtype().is_complex() || !found.dtype().is_complex(), "{name} of {derived}");
        let outside = complex(found).into_iter().zip(complex(tensor)).any(|(g, x)| x.norm() == 0.0 && g.norm() != 0.0);
        assert!(!(masked && outside), "seed {seed}: the gradient of {name} leaves its mask\n{derived}");
    }
    (derived, all)
}

fn positive(shapes: &[(&str, &[u64], DType)]) -> Named {
    let rng = &mut fastrand::Rng::with_seed(1);
    shapes.iter().map(|&(name, shape, dtype)| (name.into(), generic(&Tensor::filled(shape, 1.0), dtype, rng))).collect()
}

#[test]
fn every_function_and_form_of_index_real_and_complex() {
    let functions =
        "abs sqrt rsqrt exp log tanh relu nonzero conj real imag sigmoid sin cos tan atan sinh cosh asinh acosh \
                     expm1 log1p log2 log10 sign floor isnan"
            .split(' ');
    let calls = functions.map(|f| format!("y[i] = {f}(A[i,j] * x[j] + 3 - x[i] / 4) * A[j,k]"));
    let others = [
        "y[i] = A[i,j] + x[i] - 2; z = y[i] * y[i]",
        "y[i,j] = sum(k: x[i] / A[i,j] / (A[j,i] + x[k])) - 1 / x[j]",
        "y = A[i,i] * x[i] + A[j,j] + A[1,2] * x[0]",
        "y[i] = A[i in 1..3, i in 0..2] * x[i in 1..] + (A[0,j] + x[i in ..2])",
        "y[m0] = relu(real(A[m0,m1]) - 1) * abs(imag(conj(A[m1,m1]) * x[m0]) + x[2]) * real(x[k])",
        "y[i] = x[j] * (A[i,j] - sum(k: A[k,i] * A[k,j])) + exp(sum(i: x[i] * A[i,j] + 1) / 9) * x[i]",
        "y[i] = sum(j: x[i] * (A[i,j] + x[i])) / sum(j: A[i,j] * x[j])",
        "y = A[i,j] * (i < j) * (abs(x[j]) > 1) + x[i] * (i != 1) * not (-abs(x[i]) > -1)",
        "y[i] = abs(sqrt(c128(A[i,j] - 2)) * x[j]) + imag(log(c128(-x[i])))",
        "y[i] = asin(A[i,j] / 3) + acos(x[i] / 3) * atanh(A[j,i] / 3)",
        "y[i] = A[i,j] ** 2 + x[j] ** 3 * 2j - A[i,j] ** x[i] + 2 ** -x[i] + x[i] ** 0.5 + x[i] ** 1 + x[i] ** 0",
        "y[i] = prod(j: A[i,j] + x[j]) + prod(j: A[j,i] where i != j) + sum(j: A[i,j] where j < i else x[i] ** 2)",
        "const p[4] = [2, 0, 2, 1]; const q[4] = [0, 0, 1, 1]; y[e] = A[p[e], j] * x[j] + A[q[e], p[e]] * x[q[p[e]]]",
        "d_x[i] = x[i] * x[i]; ones3 = A[i,j]; grad_x[i] = d_x[i] * ones3 // a comment, and no end of line",
    ];
    for text in calls.chain(others.map(str::to_owned)) {
        for (a, x) in [(DType::F64, DType::F64), (DType::C128, DType::C128), (DType::F64, DType::C128)] {
            check(&Program::parse(&text).unwrap(), &positive(&[("A", &[3, 3], a), ("x", &[3], x)]), false, 0);
        }
    }
}

#[test]
fn forms_that_need_an_order() {
    for text in [
        "y[i] = max(j: A[i,j] * x[j]) - min(j, k: exp(A[j,k]) + x[i] where j != k)",
        "y[i] = min(j: x[j] + A[i,j] where (j < i) * A[j,i] else 2 * x[i]) + max(j: x[i] where A[i,j] > 1 else 3)",
        "s[i,j] = A[i,j] * x[j] * x[i]; w[i,j] = exp(s[i,j] - max(j: s[i,j])); y[i,j] = w[i,j] / sum(j: w[i,j])",
        "y[i] = maximum(A[i,j], x[j]) * minimum(x[i], 1) + mod(3 * A[i,j], x[i]) + atan2(A[j,i], x[j]) + erf(x[i])",
        "y[i,j] = A[i,j] * x[j] drop 0.9",
    ] {
        let named = positive(&[("A", &[3, 3], DType::F64), ("x", &[3], DType::F64)]);
        check(&Program::parse(text).unwrap(), &named, false, 0);
    }
}

#[test]
fn ties_share_a_gradient_and_a_zero_factor_has_one() {
    let slopes = |text: &str, x: [f64; 3]| {
        let x = Tensor::from_dense(&[3], x.to_vec()).unwrap();
        let named = Named::from([("x".into(), x), ("grad_y".into(), Tensor::scalar(1.0))]);
        let derived = gradient(&Program::parse(text).unwrap(), &[("x", None)], &named);
        crate::elements(&Engine::new().eval(&derived, inputs(&named)).unwrap()["grad_x"])
    };
    assert_eq!(slopes("y = max(i: x[i])", [4.0, 1.0, 4.0]), [0.5, 0.0, 0.5]);
    assert_eq!(slopes("y = minimum(x[i], 2)", [1.0, 2.0, 3.0]), [1.0, 0.5, 0.0]);
    assert_eq!(slopes("y = prod(i: x[i])", [2.0, 0.0, 3.0]), [0.0, 6.0, 0.0]);
    assert_eq!(slopes("y = prod(i: x[i])", [2.0, 0.0, 0.0]), [0.0; 3]);
}

#[test]
fn gradients_have_gradients_and_outputs_may_feed_each_other() {
    let program = Program::parse("h[i] = tanh(A[i,j] * x[j]); y = h[i] * A[i,i] / x[i]").unwrap();
    let named = positive(&[("A", &[3, 3], DType::F64), ("x", &[3], DType::C128)]);
    let (first, named) = check(&program.with_outputs(&["h", "y"]).unwrap(), &named, false, 0);
    assert_eq!(check(&first, &named, false, 1).0.outputs().iter().filter(|name| name.starts_with("grad2_")).count(), 4);
}

/// `GOALC_CASES` asks for a longer run.
#[test]
fn random_programs() {
    let count = std::env::var("GOALC_CASES").map_or(60, |count| count.parse().unwrap());
    for seed in 0..count + count / 3 {
        let case = Case::of_kind(seed, if seed < count { Kind::Plain } else { Kind::General });
        let rng = &mut fastrand::Rng::with_seed(seed);
        let program = Program::parse(&case.text).unwrap();
        // Complex values have no order, and these functions have poles among them.
        let is_analytic = seed < count && !["tanh", "sigmoid", "<", ">"].iter().any(|word| case.text.contains(word));
        let tensor = |name: &str| {
            let (array, is_complex) = (&case.arrays[name], seed % 3 == 0 && rng.bool() && is_analytic);
            let shape = Vec::from_iter(array.shape.iter().map(|&extent| extent as u64));
            let tensor = Tensor::from_dense(&shape, array.values.clone()).unwrap();
            let varied = generic(&tensor, if is_complex { DType::C128 } else { DType::F64 }, rng);
            (name.to_owned(), if name.starts_with('P') { tensor.cast(DType::I64).unwrap() } else { varied })
        };
        check(&program, &program.inputs().into_iter().map(tensor).collect(), seed % 2 == 0, seed);
    }
}

#[test]
fn a_sparse_input_costs_its_entries_on_any_ranks() {
    let text = "N[i,j] = d[i] * A[i,j] * d[j]; Y[i,f] = N[i,j] * X[j,f]; loss = tanh(Y[i,f])";
    let shapes: [(&str, &[u64], f64); 4] =
        [("A", &[5000, 5000], 4e-4), ("d", &[5000], 1.0), ("X", &[5000, 4], 1.0), ("grad_loss", &[], 1.0)];
    let named = Named::from_iter(shapes.map(|(name, shape, density)| (name.into(), random_tensor(shape, density, 3))));
    let derived = gradient(&Program::parse(text).unwrap(), &[("A", Some("A")), ("d", None), ("X", None)], &named);
    let alone = Engine::new().eval(&derived, inputs(&named)).unwrap();
    assert!(alone["grad_A"].nnz() <= 10_000 && alone.multiply_adds() < 1_000_000, "{}", alone.explain());
    let together = eval_on_ranks(3, &Engine::new(), &derived, &inputs(&named)).unwrap();
    for (name, tensor) in alone.iter() {
        let (own, other) = (tensor.summary(), together[name].summary());
        assert!(own.norm > 0.0 && (own.norm - other.norm).abs() < 1e-9 * own.norm, "{name}");
    }
}

#[test]
fn the_slope_of_sigmoid_is_finite_and_accurate_far_from_zero() {
    let x = [-1000.0, -30.0, 0.0, 30.0, 1000.0f64];
    let named = Named::from([
        ("x".into(), Tensor::from_dense(&[5], x.to_vec()).unwrap()),
        ("grad_y".into(), Tensor::scalar(1.0)),
    ]);
    let derived = gradient(&Program::parse("y = sigmoid(x[i])").unwrap(), &[("x", None)], &named);
    let slopes = crate::elements(&Engine::new().eval(&derived, inputs(&named)).unwrap()["grad_x"]);
    let expected = x.map(|x| 0.25 / (x / 2.0).cosh().powi(2));
    assert!(slopes.iter().zip(expected).all(|(slope, wanted)| (slope - wanted).abs() <= 1e-14 * wanted), "{slopes:?}");
}

#[test]
fn only_inputs_have_gradients() {
    let program = Program::parse("h[i] = 2 * x[i]; y = h[i]").unwrap();
    let error = program.gradient(&[("h", None)], |_| Some((vec![2], DType::F64))).unwrap_err();
    assert_eq!(error.message(), "`h` is not an input of the outputs; those are: x");
}
