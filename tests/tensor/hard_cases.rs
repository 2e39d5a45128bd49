//! Inputs on which sparse libraries are known to crash or answer wrongly.

use goalc::ErrorKind;
use goalc::tensor::{Context, DType, Form, Function, Tensor};
use num_complex::Complex64;

use crate::oracle::*;

/// The dense result of a product, which must be the same by every method and from every form.
fn on_every_path(einsum: &str, a: &Tensor, b: &Tensor) -> String {
    let mut results = Vec::new();
    for (method, a_form) in METHODS.into_iter().flat_map(|method| FORMS.map(|form| (method, form))) {
        for b_form in FORMS {
            let (a, b) = (a.clone().into_form(a_form).unwrap(), b.clone().into_form(b_form).unwrap());
            let result = contract(&Context::new().method(method), einsum, &a, &b).unwrap().to_dense::<f64>().unwrap();
            results.push(format!("{:?}", Vec::from_iter(result.iter().map(|value| value + 0.0))));
        }
    }
    results.dedup();
    assert_eq!(results.len(), 1, "{results:?}");
    results.remove(0)
}

#[test]
fn extents_may_multiply_to_more_than_64_bits() {
    let shape = [u64::MAX, 1 << 40, 1 << 33];
    let mut random = Random::new(0);
    let mut few = |extent: u64| (0..400).map(|_| extent - 1 - random.below(12) * (extent / 12)).collect::<Vec<_>>();
    let tensor = Tensor::from_coordinates(&shape, &slices(&shape.map(&mut few)), vec![1.0; 400]).unwrap();
    for einsum in ["abk,cdk->abcd", "akl,bkl->ab", "abc,abc->abc", "abc,adc->bd", "abc,abc->"] {
        let expected = joined_einsum(einsum, &tensor, &tensor);
        for method in METHODS {
            let result = contract(&Context::new().method(method), einsum, &tensor, &tensor).unwrap();
            assert!(nonzeros(&result) == expected, "{einsum}, {method:?}");
        }
    }
}

#[test]
fn counts_pass_32_bits() {
    let ones = Tensor::filled(&[1 << 17, 1 << 17], 1.0);
    assert_eq!((ones.nnz(), ones.sum().re), (1 << 34, 2f64.powi(34)));
    let entry = sparse(&[1 << 17, 1 << 17], &[(&[(1 << 17) - 1, 5], 3.0)]);
    assert_eq!(nonzeros(&Context::new().multiply(&entry, &ones).unwrap()), nonzeros(&entry));
}

#[test]
fn a_result_too_large_for_memory_is_refused_with_its_size() {
    let indices: Vec<u64> = (0..1 << 20).map(|index| index << 8).collect();
    let vector = Tensor::from_coordinates(&[1 << 30], &[&indices], vec![1.0; 1 << 20]).unwrap();
    let error = contract(&Context::new(), "i,j->ij", &vector, &vector).unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory && error.message().contains("1.1e12 entries needs about 16.00 TiB"),
        "{error}"
    );
    let error = Context::new().apply(Function::Exp, &Tensor::zeros(&[1 << 40, 1 << 40], DType::F64)).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.message().contains("9.7e24 bytes"), "{error}");
}

#[test]
fn a_result_that_fits_is_computed_although_its_terms_would_not() {
    let a = Random::new(0).entries(&[300, 3000], 9000, DType::F64);
    let expected = joined_einsum("ik,jk->ij", &a, &a);
    let within = |bytes: usize| contract(&Context::new().memory_limit(bytes as u64), "ik,jk->ij", &a, &a);
    assert!(nonzeros(&within(expected.len() * 13).unwrap()) == expected);
    assert_eq!(within(expected.len() * 6).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn empty_modes_scalars_and_diagonals() {
    let (square, vector) =
        (Tensor::from_dense(&[2, 2], vec![1.0, 2.0, 3.0, 4.0]).unwrap(), sparse(&[2], &[(&[1], 5.0)]));
    let hollow = Tensor::zeros(&[2, 0], DType::F64);
    assert_eq!(on_every_path("ik,jk->ij", &hollow, &hollow), "[0.0, 0.0, 0.0, 0.0]");
    assert_eq!(on_every_path("ij,ik->jk", &square, &hollow), "[]");
    assert_eq!(on_every_path("ij,j->i", &Tensor::zeros(&[2, 2], DType::F64), &vector), "[0.0, 0.0]");
    assert_eq!(on_every_path(",->", &Tensor::scalar(2.0), &Tensor::scalar(3.0)), "[6.0]");
    assert_eq!(on_every_path("ii,i->i", &square, &vector), "[0.0, 20.0]");
    assert_eq!(on_every_path("ii,->", &square, &Tensor::scalar(2.0)), "[10.0]");
    assert_eq!(on_every_path("bi,b->bi", &square, &vector), "[0.0, 0.0, 15.0, 20.0]");
}

#[test]
fn a_sparse_operand_times_a_dense_one_may_stay_sparse() {
    let a = sparse(&[1 << 50, 3], &[(&[1 << 49, 1], 2.0)]);
    let b = Tensor::from_dense(&[3, 2], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let expected = sparse(&[1 << 50, 2], &[(&[1 << 49, 0], 6.0), (&[1 << 49, 1], 8.0)]);
    assert_eq!(nonzeros(&contract(&Context::new(), "ik,kj->ij", &a, &b).unwrap()), nonzeros(&expected));
}

#[test]
fn duplicates_add_and_may_cancel() {
    let tensor = sparse(&[3], &[(&[2], 1.0), (&[0], 4.0), (&[2], 2.0), (&[0], -4.0)]);
    assert_eq!((tensor.nnz(), nonzeros(&tensor)), (1, Nonzeros::from([(vec![2], Complex64::from(3.0))])));
}

#[test]
fn zero_annihilates_nan_and_infinity_however_it_is_stored() {
    let wild = Tensor::from_dense(&[2, 2], vec![f64::NAN, 2.0, 3.0, f64::INFINITY]).unwrap();
    let absent = sparse(&[2, 2], &[(&[1, 0], 1.0)]);
    let cancelled = sparse(&[2, 2], &[(&[1, 0], 1.0), (&[0, 0], 1.0), (&[0, 0], -1.0)]);
    for zeros in [absent, cancelled] {
        assert_eq!(on_every_path("ik,kj->ij", &wild, &zeros), "[2.0, 0.0, inf, 0.0]");
        assert_eq!(on_every_path("ij,ij->ij", &zeros, &wild), "[0.0, 0.0, 3.0, 0.0]");
    }
    let opposite = Tensor::from_dense(&[2], vec![1.0, -1.0]).unwrap();
    assert_eq!(on_every_path("i,->", &opposite, &Tensor::scalar(f64::INFINITY)), "[NaN]");
}

#[test]
fn zero_annihilates_in_products_large_enough_for_gemm() {
    let mut wild = vec![1.0; 400];
    wild[0] = f64::NAN;
    let mask = Tensor::from_dense(&[20, 20], (0..400).map(|at| f64::from(at >= 20)).collect()).unwrap();
    let product = on_every_path("ik,kj->ij", &Tensor::from_dense(&[20, 20], wild).unwrap(), &mask);
    assert_eq!(product, format!("{:?}", [19.0; 400]));
}

#[test]
fn integers_are_exact_past_53_bits_and_wrap() {
    let a = Tensor::from_dense(&[2], vec![(1i64 << 60) + 1, i64::MAX]).unwrap();
    for form in [Form::Dense, Form::Coordinates] {
        let result = contract(&Context::new(), "i,->i", &a.clone().into_form(form).unwrap(), &Tensor::scalar(2i64));
        assert_eq!(result.unwrap().to_dense::<i64>().unwrap(), [(1 << 61) + 2, -2]);
    }
}
