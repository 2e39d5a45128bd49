//! Infinities and NaN through every kernel, against sums that are taken term by term.

use goalc::tensor::{Context, DType, Label, Subscripts, Tensor};
use num_complex::Complex64;

use crate::oracle::{FORMS, METHODS, Random, points};

const EINSUMS: [&str; 12] = [
    "ik,kj->ij",
    "ki,jk->ij",
    "bik,bkj->bij",
    "ik,k->i",
    "i,j->",
    "ai,ji->i",
    "aik,bkj->ij",
    "ij,ij->ij",
    "ij,kl->ik",
    "ij,ik,jk->ij",
    "ijk,jb,kb->ib",
    "ij,ja,ib->i",
];

/// Small whole numbers, zeros that are stored and zeros that are not, and a few or many values that are not finite.
fn tensor(random: &mut Random, shape: &[u64], dtype: DType) -> Tensor {
    let (zeros, wild) = (random.pick(&[0.0, 0.3, 0.9]), random.pick(&[0, 1, 1, 3, 40]));
    let signs: &[f64] = random.pick(&[&[1.0][..], &[1.0, -1.0]]);
    let mut part = |is_used: bool| match is_used && random.fraction() >= zeros {
        true => random.pick(signs) * random.pick(&[1.0, 2.0]),
        false => 0.0,
    };
    let mut values: Vec<_> = points(shape).map(|_| Complex64::new(part(true), part(dtype.is_complex()))).collect();
    for _ in 0..wild {
        let place = random.below(values.len() as u64) as usize;
        values[place].re = random.pick(&[f64::NAN, f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY]);
    }
    let tensor = match random.below(4) {
        0 => {
            let indices = Vec::from_iter((0..shape.len()).map(|mode| Vec::from_iter(points(shape).map(|at| at[mode]))));
            Tensor::from_coordinates(shape, &crate::oracle::slices(&indices), values).unwrap()
        }
        _ => Tensor::from_dense(shape, values).unwrap().into_form(random.pick(&FORMS)).unwrap(),
    };
    tensor.cast(dtype).unwrap()
}

/// Every element of the result. Real tensors are multiplied as real numbers, since `inf * (1 + 0i)` has a NaN part.
fn term_by_term(operands: &[(&Tensor, &[Label])], out: &[Label], extent: impl Fn(&Label) -> u64) -> Vec<Complex64> {
    let mut labels: Vec<Label> = operands.iter().flat_map(|(_, labels)| labels.iter().copied()).collect();
    labels.sort_unstable();
    labels.dedup();
    let arrays: Vec<Vec<Complex64>> = operands.iter().map(|(tensor, _)| tensor.to_dense().unwrap()).collect();
    let mut sums = vec![Complex64::ZERO; out.iter().map(&extent).product::<u64>() as usize];
    for point in points(&Vec::from_iter(labels.iter().map(&extent))) {
        let place = |own: &[Label]| {
            own.iter().fold(0, |place, label| place * extent(label) + point[labels.binary_search(label).unwrap()])
                as usize
        };
        let factors = operands.iter().zip(&arrays).map(|((_, own), array)| array[place(own)]);
        if factors.clone().all(|factor| factor != Complex64::ZERO) {
            let times = |a: Complex64, b: Complex64| {
                if operands[0].0.dtype().is_complex() { a * b } else { (a.re * b.re).into() }
            };
            sums[place(out)] += factors.reduce(times).unwrap();
        }
    }
    sums
}

/// Runs seeded products, each in the context that its number picks.
pub fn check_products(contexts: &[Context], dtypes: &[DType]) {
    let shown = |values: &[Complex64]| format!("{:?}", Vec::from_iter(values.iter().map(|z| (z.re + 0.0, z.im + 0.0))));
    for seed in 0..600 {
        let mut random = Random::new(seed);
        let (einsum, context, dtype) =
            (random.pick(&EINSUMS), &contexts[seed as usize % contexts.len()], random.pick(dtypes));
        let Subscripts { inputs, output, .. } = Subscripts::parse(einsum).unwrap();
        let sizes = if einsum.len() == 9 { [1, 3, 9, 36] } else { [1, 2, 5, 8] };
        let extents: Vec<u64> = (0..128).map(|_| random.pick(&sizes)).collect();
        let extent = |label: &Label| extents[*label as usize % extents.len()];
        let tensors = Vec::from_iter(
            inputs.iter().map(|own| tensor(&mut random, &Vec::from_iter(own.iter().map(extent)), dtype)),
        );
        let operands: Vec<_> = tensors.iter().zip(inputs.iter().map(Vec::as_slice)).collect();
        let found = match operands[..] {
            [a, b] => context.contract(a, b, &output),
            _ => context.fused(operands[0], &operands[1..], &output),
        };
        let (found, expected) = (found.unwrap().to_dense().unwrap(), term_by_term(&operands, &output, extent));
        assert_eq!(shown(&found), shown(&expected), "seed {seed}: {einsum} {tensors:?} {context:?}");
    }
}

#[test]
fn every_kernel_gives_the_sum_of_the_terms_that_have_no_zero() {
    check_products(
        &METHODS.map(|method| Context::new().method(method)),
        &[DType::F32, DType::F64, DType::F64, DType::C128],
    );
}

#[test]
fn a_value_that_is_not_finite_adds_few_multiply_adds() {
    let work = |einsum: &str, shape: &[u64], value: f64| {
        let mut values = vec![1.0; shape.iter().product::<u64>() as usize];
        let other = Tensor::from_dense(shape, values.clone()).unwrap();
        values[3] = value;
        let context = Context::new();
        crate::oracle::contract(&context, einsum, &Tensor::from_dense(shape, values).unwrap(), &other).unwrap();
        context.multiply_adds()
    };
    for (einsum, shape) in [("i,j->", &[100_000][..]), ("ai,ji->i", &[200, 200]), ("ij,jk->ik", &[100, 100])] {
        for value in [f64::NAN, f64::INFINITY] {
            assert!(work(einsum, shape, value) <= work(einsum, shape, 2.0) + 2, "{einsum} with {value}");
        }
    }
}
