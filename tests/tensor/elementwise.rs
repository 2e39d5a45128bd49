//! Elementwise operations, rearrangements and norms, against loops over all points.

use goalc::tensor::{Context, DType, Function, Label, Norm, Tensor};
use num_complex::Complex64;

use crate::oracle::*;

type Plain = fn(f64) -> f64;

fn dense(tensor: &Tensor) -> Vec<Complex64> {
    let entries = nonzeros(tensor);
    points(tensor.shape()).map(|point| entries.get(&point).copied().unwrap_or_default()).collect()
}

fn zipped(a: &Tensor, b: &Tensor, combine: impl Fn(Complex64, Complex64) -> Complex64) -> Vec<Complex64> {
    dense(a).into_iter().zip(dense(b)).map(|(x, y)| combine(x, y)).collect()
}

fn random_pairs() -> impl Iterator<Item = (Random, Tensor, Tensor)> {
    (0..400).map(|seed| {
        let mut random = Random::new(seed);
        let (shape, dtypes) = (random.shape(4), [random.pick(&DTYPES), random.pick(&DTYPES)]);
        let [a, b] = dtypes.map(|dtype| random.tensor(&shape, dtype));
        (random, a, b)
    })
}

#[test]
fn sums_products_and_scaling() {
    let cx = Context::new();
    for (_, a, b) in random_pairs() {
        assert_eq!(a.to_dense::<Complex64>().unwrap(), dense(&a));
        assert_eq!(dense(&cx.sum(&[a.clone(), b.clone(), a.clone()]).unwrap()), zipped(&a, &b, |x, y| x + y + x));
        assert_eq!(dense(&cx.multiply(&a, &b).unwrap()), zipped(&a, &b, |x, y| x * y));
        assert_eq!(dense(&cx.scale(&a, -0.5).unwrap()), zipped(&a, &a, |x, _| x * -0.5));
    }
}

#[test]
fn quotients_and_functions_do_not_depend_on_storage() {
    let functions: [(Function, Plain); 6] = [
        (Function::Abs, f64::abs),
        (Function::Cos, f64::cos),
        (Function::Tanh, f64::tanh),
        (Function::Log, f64::ln),
        (Function::Rsqrt, |x| 1.0 / x.sqrt()),
        (Function::Relu, |x| x.max(0.0)),
    ];
    let shown = |values: Vec<f64>| format!("{:?}", Vec::from_iter(values.iter().map(|value| value + 0.0)));
    let (cx, real) = (Context::new(), |tensor: &Tensor| tensor.to_dense::<f64>().unwrap());
    for (mut random, a, b) in random_pairs() {
        let (a, b) = (a.cast(random.pick(&[DType::I64, DType::F64])).unwrap(), b.cast(DType::I64).unwrap());
        let quotients = real(&a).into_iter().zip(real(&b)).map(|(x, y)| if x == 0.0 { 0.0 } else { x / y });
        assert_eq!(shown(real(&cx.divide(&a, &b).unwrap())), shown(quotients.collect()));
        let (function, plain) = random.pick(&functions);
        assert_eq!(shown(real(&cx.apply(function, &a).unwrap())), shown(real(&a).into_iter().map(plain).collect()));
    }
}

#[test]
fn the_exponential_is_within_an_ulp_of_the_systems_over_its_whole_range() {
    let special = [0.0, f64::INFINITY, f64::NEG_INFINITY, 709.78, 709.79, -745.0, -746.0, 1e-300, 1e300];
    let rng = &mut fastrand::Rng::with_seed(0);
    let random = (0..20_000).map(|count| (2.0 * rng.f64() - 1.0) * [1.0, 30.0, 760.0][count % 3]);
    let x = Vec::from_iter(special.into_iter().chain(random).chain([f64::NAN]));
    let found =
        Context::new().apply(Function::Exp, &Tensor::from_dense(&[x.len() as u64], x.clone()).unwrap()).unwrap();
    for (x, found) in x.into_iter().zip(found.to_dense::<f64>().unwrap()) {
        assert!(
            found.to_bits().abs_diff(x.exp().to_bits()) <= 1 || found.is_nan() && x.is_nan(),
            "exp({x}) is {found}"
        );
    }
}

#[test]
fn complex_parts() {
    let z = Tensor::scalar(Complex64::new(3.0, -4.0));
    let of = |function| Context::new().apply(function, &z).map(|result| (result.dtype(), result.sum())).unwrap();
    assert_eq!(of(Function::Abs), (DType::F64, 5.0.into()));
    assert_eq!(of(Function::Imag), (DType::F64, (-4.0).into()));
    assert_eq!(of(Function::Conj), (DType::C128, Complex64::new(3.0, 4.0)));
}

#[test]
fn slices_join_to_the_whole() {
    for (mut random, a, b) in random_pairs().filter(|(_, a, _)| a.order() > 0) {
        let mode = random.below(a.order() as u64) as usize;
        let (extent, mut origin) = (a.shape()[mode], vec![0; a.order()]);
        origin[mode] = random.below(extent + 1);
        let (head, tail) = (a.slice(mode, 0..origin[mode]).unwrap(), a.slice(mode, origin[mode]..extent).unwrap());
        let in_tail = without_zeros(nonzeros(&a).into_iter().filter(|(at, _)| at[mode] >= origin[mode]));
        assert_eq!(nonzeros(&tail.embed(a.shape(), &origin).unwrap()), in_tail);
        assert_eq!(nonzeros(&Tensor::concatenate(&[head, tail.clone()], mode).unwrap()), nonzeros(&a));

        let (mut sum, before) = (b.clone(), nonzeros(&b));
        Context::new().add_block(&mut sum, &origin, &tail).unwrap();
        assert_eq!(dense(&sum), zipped(&b, &tail.embed(a.shape(), &origin).unwrap(), |x, y| x + y));
        assert_eq!(nonzeros(&b), before, "a clone must not change");
    }
}

#[test]
fn broadcasts_repeat() {
    for (mut random, a, _) in random_pairs() {
        let labels: Vec<Label> = (0..a.order() as Label).collect();
        let out = random.shuffled([&labels[..], &[9]].concat());
        let shape: Vec<u64> = out.iter().map(|&label| a.shape().get(label as usize).map_or(3, |&n| n)).collect();
        let expected = naive_einsum(&[(&a, &labels), (&Tensor::filled(&[3], 1i64), &[9])], &out);
        let result = Context::new().broadcast((&a, &labels), &out, &shape).unwrap();
        assert_eq!((nonzeros(&result), result.nnz()), (expected.clone(), expected.len() as u64));
    }
}

#[test]
fn sums_and_norms() {
    for (_, a, _) in random_pairs() {
        let magnitudes = || dense(&a).into_iter().map(Complex64::norm);
        let close = |x: f64, y: f64| assert!((x - y).abs() <= 1e-12 * y, "{x} is not {y}");
        assert_eq!(a.sum(), dense(&a).into_iter().sum());
        close(a.norm(Norm::One), magnitudes().sum());
        close(a.norm(Norm::Max), magnitudes().fold(0.0, f64::max));
        close(a.norm(Norm::Frobenius), magnitudes().map(|x| x * x).sum::<f64>().sqrt());
    }
    for scale in [2f64.powi(-600), 2f64.powi(600)] {
        assert_eq!(
            Tensor::from_dense(&[2], vec![3.0 * scale, 4.0 * scale]).unwrap().norm(Norm::Frobenius),
            5.0 * scale
        );
    }
}

#[test]
fn the_exponential_of_single_precision_is_within_an_ulp() {
    let arguments =
        Vec::from_iter((0..=u32::MAX).step_by(40_009).map(f32::from_bits).chain([88.72, -103.9, f32::INFINITY]));
    let tensor = Tensor::from_dense(&[arguments.len() as u64], arguments.clone()).unwrap();
    let results = Context::new().apply(Function::Exp, &tensor).unwrap().to_dense::<f32>().unwrap();
    for (x, y) in arguments.into_iter().zip(results) {
        let exact = f64::from(x).exp();
        let is_close = f64::from(y.next_down()) <= exact && exact <= f64::from(y.next_up());
        assert!(is_close || x.is_nan() && y.is_nan(), "exp({x}) is not {y}");
    }
}
