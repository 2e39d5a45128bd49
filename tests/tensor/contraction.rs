//! Products on every kernel path, against the oracles.

use goalc::tensor::{Context, DType, Form, Label, Method, Tensor};

use crate::oracle::*;

/// Operands with any labels, repeated ones included, and a result with any of them.
pub fn random_einsum(random: &mut Random, count: usize) -> (Vec<(Tensor, Vec<Label>)>, Vec<Label>) {
    let extents: Vec<u64> = (0..5).map(|_| random.pick(&[0, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 9, 17])).collect();
    let dtypes = [random.pick(&DTYPES), random.pick(&DTYPES)];
    let operand = |_| {
        let labels: Vec<Label> = (0..random.below(4) + random.below(2)).map(|_| random.below(5) as Label).collect();
        let (shape, dtype) =
            (Vec::from_iter(labels.iter().map(|&label| extents[label as usize])), random.pick(&dtypes));
        (random.tensor(&shape, dtype), labels)
    };
    let operands: Vec<_> = (0..count).map(operand).collect();
    let is_used = |label: &Label| operands.iter().any(|(_, labels)| labels.contains(label));
    let out = (0..5).filter(is_used).filter(|_| random.below(5) < 3).collect();
    (operands, random.shuffled(out))
}

pub fn labelled(operands: &[(Tensor, Vec<Label>)]) -> Vec<(&Tensor, &[Label])> {
    operands.iter().map(|(tensor, labels)| (tensor, &labels[..])).collect()
}

#[test]
fn random_pairs_agree_with_the_naive_einsum_by_every_method() {
    for seed in 0..1500 {
        let (operands, out) = random_einsum(&mut Random::new(seed), 2);
        let operands = labelled(&operands);
        let expected = naive_einsum(&operands, &out);
        for method in METHODS {
            let result = Context::new().method(method).contract(operands[0], operands[1], &out).unwrap();
            assert_eq!(nonzeros(&result), expected, "seed {seed}, {method:?}: {operands:?} -> {out:?}");
            assert_eq!(result.dtype(), operands[0].0.dtype().promote(operands[1].0.dtype()));
        }
    }
}

#[test]
fn random_fused_products_and_reductions_agree_with_the_naive_einsum() {
    for seed in 0..1000 {
        let (operands, out) = random_einsum(&mut Random::new(seed), 1 + seed as usize % 4);
        let operands = labelled(&operands);
        let result = Context::new().fused(operands[0], &operands[1..], &out).unwrap();
        assert_eq!(nonzeros(&result), naive_einsum(&operands, &out), "seed {seed}: {operands:?} -> {out:?}");
    }
}

/// An einsum, and each operand's shape and entries.
type Case = (&'static str, &'static [u64], usize, &'static [u64], usize);

/// Operands that span several tasks, tiles and vector blocks.
pub const LARGER: [Case; 9] = [
    ("ik,kj->ij", &[700, 300], 6000, &[300, 900], 5000),
    ("ik,kj->ji", &[70, 60], 3000, &[60, 53], 3000),
    ("bik,bjk->bij", &[5, 40, 30], 3000, &[5, 37, 30], 3000),
    ("kab,kcd->cadb", &[200, 9, 11], 2000, &[200, 13, 7], 2500),
    ("ikl,jlk->ij", &[600, 20, 30], 9000, &[50, 30, 20], 9000),
    ("ik,kj->ij", &[40_000, 50], 40_000, &[50, 3], 100),
    ("ij,ij->ij", &[300, 300], 50_000, &[300, 300], 40_000),
    ("ij,j->i", &[3, 70_000], 50_000, &[70_000], 70_000),
    ("i,j->ij", &[300], 200, &[400], 200),
];

#[test]
fn larger_products_agree_with_a_join_in_every_form() {
    for (seed, (einsum, a_shape, a_count, b_shape, b_count)) in (0..).zip(LARGER) {
        let mut random = Random::new(seed);
        let dtype = DTYPES[seed as usize % DTYPES.len()];
        let (a, b) = (random.entries(a_shape, a_count, dtype), random.entries(b_shape, b_count, dtype));
        let expected = joined_einsum(einsum, &a, &b);
        let sparse_paths = METHODS.map(|method| (method, Form::Coordinates, Form::Coordinates));
        let dense_paths =
            [(Form::Dense, Form::Dense), (Form::Compressed, Form::Dense), (Form::Dense, Form::Coordinates)];
        for (method, a_form, b_form) in
            sparse_paths.into_iter().chain(dense_paths.map(|(a, b)| (Method::AsStored, a, b)))
        {
            let (a, b) = (a.clone().into_form(a_form).unwrap(), b.clone().into_form(b_form).unwrap());
            let result = contract(&Context::new().method(method), einsum, &a, &b).unwrap();
            assert!(nonzeros(&result) == expected, "{einsum}, {method:?}: {a:?} times {b:?}");
        }
    }
}

#[test]
fn results_have_the_same_bits_on_any_number_of_threads() {
    let squares: [Case; 3] = [
        ("ik,kj->ij", &[300, 1100], 300_000, &[1100, 260], 300_000),
        ("ik,kj->ij", &[40, 9000], 100_000, &[9000, 30], 100_000),
        ("ik,ik->", &[400, 500], 150_000, &[400, 500], 150_000),
    ];
    for (seed, (einsum, a_shape, a_count, b_shape, b_count)) in (0..).zip(LARGER.into_iter().chain(squares)) {
        let mut random = Random::new(seed);
        let mut inexact = |shape: &[u64], count: usize| {
            let indices: Vec<Vec<u64>> = shape.iter().map(|&n| (0..count).map(|_| random.below(n)).collect()).collect();
            (indices, Vec::from_iter((0..count).map(|_| random.fraction() - 0.5)))
        };
        let (a, b) = (inexact(a_shape, a_count), inexact(b_shape, b_count));
        for (method, form) in [(Method::Automatic, Form::Coordinates), (Method::AsStored, Form::Dense)] {
            let run = || {
                let a = Tensor::from_coordinates(a_shape, &slices(&a.0), a.1.clone()).unwrap();
                let b = Tensor::from_coordinates(b_shape, &slices(&b.0), b.1.clone()).unwrap().into_form(form).unwrap();
                [a.clone(), a.into_form(form).unwrap()].map(|a| {
                    let result = contract(&Context::new().method(method), einsum, &a, &b).unwrap();
                    (result.to_coordinates::<f64>().unwrap(), result.summary())
                })
            };
            let alone = on_threads(1, run);
            assert!([2, 7].into_iter().all(|threads| on_threads(threads, run) == alone), "{einsum}, {method:?}");
        }
    }
}

#[test]
fn dropping_discards_finished_sums_and_not_their_terms() {
    let mut random = Random::new(1);
    let (a, b) = (random.entries(&[40, 50], 900, DType::F64), random.entries(&[50, 60], 900, DType::F64));
    let mut expected = joined_einsum("ik,kj->ij", &a, &b);
    let all = expected.len();
    expected.retain(|_, value| value.norm() >= 10.0);
    assert!((1..all).contains(&expected.len()));
    for (method, form) in METHODS.into_iter().flat_map(|method| FORMS.map(|form| (method, form))) {
        let cx = Context::new().method(method).drop_below(10.0);
        let result = contract(&cx, "ik,kj->ij", &a, &b.clone().into_form(form).unwrap()).unwrap();
        assert_eq!(nonzeros(&result), expected, "{method:?}, {form:?}");
    }
}

#[test]
fn multiply_adds_are_counted_as_executed() {
    let (a, b) =
        (sparse(&[2, 3], &[(&[0, 0], 1.0), (&[1, 2], 2.0)]), Tensor::from_dense(&[3, 4], vec![1.0; 12]).unwrap());
    for (form, expected) in [(Form::Coordinates, 2 * 4), (Form::Dense, 2 * 3 * 4)] {
        let cx = Context::new().method(Method::AsStored);
        contract(&cx, "ik,kj->ij", &a.clone().into_form(form).unwrap(), &b).unwrap();
        assert_eq!(cx.multiply_adds(), expected);
    }
}

#[test]
fn the_engine_broadcasts_as_numpy_does() {
    let batch = Tensor::from_dense(&[2, 1, 2], vec![1i64, 2, 3, 4]).unwrap();
    let rows = Tensor::from_dense(&[3, 2], vec![1i64, 0, 0, 1, 10, 10]).unwrap();
    for einsum in ["...k,...k", "b...k,...k->b...", "bik,ik->bi"] {
        let product = goalc::tensor::Engine::new().einsum(einsum, &[&batch, &rows]).unwrap();
        assert_eq!((product.shape(), product.to_dense::<i64>().unwrap()), (&[2, 3][..], vec![1, 2, 30, 3, 4, 70]));
    }
}

#[test]
fn wrong_einsums_name_their_cause() {
    let matrix = Tensor::zeros(&[2, 3], DType::F64);
    let message = |einsum| contract(&Context::new(), einsum, &matrix, &matrix).unwrap_err().to_string();
    insta::assert_snapshot!(["ij,jk->ik", "ijk,kl->l", "ij,ij->k", "ij,ij->ii", "i1,ij"].map(message).join("\n"));
}
