//! The kernels for matrices and vectors, against loops over dense arrays. The matrices have hubs, empty rows, stored
//! zeros and infinities, and each program runs often enough for every kept form to be made.

use fastrand::Rng;
use goalc::tensor::{Context, Engine, Function, Inputs, Program, Tensor};

use crate::elements;

const SIZE: usize = 300;
const RUNS: usize = 7;

/// A tensor with stored zeros, and its elements. Every third is in no order, and every fourth has an infinity.
fn random(seed: u64, order: usize, value: fn(&mut Rng) -> f64) -> (Tensor, Vec<f64>) {
    let mut rng = Rng::with_seed(seed);
    let is_hub = |place: usize| order == 2 && (place / SIZE == 5 || place % SIZE == 9);
    let is_stored = |&place: &usize| place / SIZE != 7 && rng.f64() < if is_hub(place) { 0.95 } else { 0.02 };
    let mut places = Vec::from_iter((0..SIZE.pow(order as u32)).filter(is_stored));
    if seed.is_multiple_of(3) {
        rng.shuffle(&mut places);
    }
    let mut values = Vec::from_iter(places.iter().map(|_| value(&mut rng)));
    if seed.is_multiple_of(4) && !values.is_empty() {
        values[0] = f64::INFINITY;
    }
    let mut dense = vec![0.0; SIZE.pow(order as u32)];
    places.iter().zip(&values).for_each(|(&place, &value)| dense[place] = value);
    let indices = [SIZE, 1].map(|stride| Vec::from_iter(places.iter().map(|place| (place / stride % SIZE) as u32)));
    let indices = Vec::from_iter(indices[2 - order..].iter().map(Vec::as_slice));
    (Tensor::from_coordinates(&vec![SIZE as u64; order], &indices, values).unwrap(), dense)
}

fn small_integer(rng: &mut Rng) -> f64 {
    rng.i32(-3..4).into()
}

fn times(x: f64, y: f64) -> f64 {
    if x == 0.0 || y == 0.0 { 0.0 } else { x * y }
}

/// The results of one plan, run again and again.
fn runs(text: &str, inputs: &Inputs) -> Vec<Vec<f64>> {
    let engine = Engine::new();
    let plan = engine.plan(&Program::parse(text).unwrap(), inputs).unwrap();
    (0..RUNS).map(|_| elements(&engine.run(&plan, inputs).unwrap()["y"])).collect()
}

fn check(text: &str, inputs: &Inputs, order: u32, wanted: impl Fn(usize, usize) -> f64) {
    let wanted = Vec::from_iter((0..SIZE.pow(order)).map(|place| wanted(place / SIZE, place % SIZE)));
    for (run, got) in runs(text, inputs).iter().enumerate() {
        let wrong = got.iter().zip(&wanted).position(|(x, y)| x != y && !(x.is_nan() && y.is_nan()));
        assert_eq!(wrong.map(|place| (place, got[place], wanted[place])), None, "run {run} of {text}");
    }
}

fn sum(term: impl Fn(usize) -> f64) -> f64 {
    (0..SIZE).map(term).sum()
}

fn least(otherwise: f64, term: impl Fn(usize) -> Option<f64>) -> f64 {
    (0..SIZE).filter_map(term).reduce(f64::min).unwrap_or(otherwise)
}

#[test]
fn a_matrix_times_a_vector_in_each_semiring() {
    for seed in 0..6 {
        let ((matrix, a), (sparse, f)) = (random(seed, 2, small_integer), random(seed + 1, 1, small_integer));
        let x = Vec::from_iter((0..SIZE).map(|place| (place % 5) as f64 - 1.0));
        let dense = Tensor::from_dense(&[SIZE as u64], x.clone()).unwrap();
        for (vector, x) in [(dense, &x), (sparse, &f)] {
            let inputs = Inputs::new().with("A", matrix.clone()).with("x", vector);
            for (modes, strides) in [("j,k", [SIZE, 1]), ("k,j", [1, SIZE])] {
                let a = |j: usize, k: usize| a[j * strides[0] + k * strides[1]];
                let edge = |j: usize, k: usize| Some(a(j, k)).filter(|&value| value != 0.0);
                let check = |text: &str, wanted: &dyn Fn(usize) -> f64| {
                    check(&text.replace('A', &format!("A[{modes}]")), &inputs, 1, |_, j| wanted(j));
                };
                check("y[j] = A * x[k]", &|j| sum(|k| times(a(j, k), x[k])));
                check("y[j] = A", &|j| sum(|k| a(j, k)));
                check("y[j] = min(k: A where A else 9)", &|j| least(9.0, |k| edge(j, k)));
                check("y[j] = min(k: x[k] where A)", &|j| least(0.0, |k| edge(j, k).map(|_| x[k])));
                check("y[j] = min(k: x[k] + A where A else inf)", &|j| {
                    least(f64::INFINITY, |k| Some(edge(j, k)? + x[k]))
                });
                let both = |j: usize, k: usize| edge(j, k).filter(|_| x[k] != 0.0);
                check("y[j] = min(k: A + x[k] where A * x[k] else 9)", &|j| least(9.0, |k| Some(both(j, k)? + x[k])));
                check("y[j] = max(k: A * x[k] where A * x[k])", &|j| -least(0.0, |k| Some(-both(j, k)? * x[k])));
            }
        }
    }
}

#[test]
fn a_product_with_a_vector_has_the_same_bits_in_every_form() {
    for seed in 1..4 {
        let x =
            Tensor::from_dense(&[SIZE as u64], Vec::from_iter((0..SIZE).map(|place| (place as f64).sin()))).unwrap();
        let inputs = Inputs::new().with("A", random(seed, 2, Rng::f64).0).with("x", x);
        for text in ["y[i] = A[i,j] * x[j]", "y[j] = A[i,j] * x[i]", "y[j] = A[i,j]"] {
            let results = runs(text, &inputs);
            assert!(results.iter().all(|result| *result == results[0]), "{text}");
        }
    }
}

#[test]
fn two_or_three_matrices() {
    for seed in [1, 3, 4] {
        let [(m, mask), (a, left), (b, right)] = [0, 10, 20].map(|more| random(seed + more, 2, small_integer));
        let inputs = Inputs::new().with("M", m).with("A", a).with("B", b);
        let [m, a, b] = [&mask, &left, &right].map(|elements| move |i: usize, j: usize| elements[i * SIZE + j]);
        let product =
            Vec::from_iter((0..SIZE * SIZE).map(|place| sum(|k| times(a(place / SIZE, k), b(k, place % SIZE)))));
        check("y[i,j] = A[i,j] + B[j,i] - M[i,j]", &inputs, 2, |i, j| a(i, j) + b(j, i) - m(i, j));
        check("y[i,j] = A[i,j] * B[j,i]", &inputs, 2, |i, j| times(a(i, j), b(j, i)));
        check("y[i,j] = M[i,j] * A[i,k] * B[k,j]", &inputs, 2, |i, j| {
            if m(i, j) == 0.0 { 0.0 } else { sum(|k| times(m(i, j), times(a(i, k), b(k, j)))) }
        });
        check("y[i,j] = (not M[i,j]) * A[i,k] * B[k,j]", &inputs, 2, |i, j| {
            times(f64::from(m(i, j) == 0.0), product[i * SIZE + j])
        });
        let path = |i: usize, k: usize, j: usize| (a(i, k) != 0.0 && b(k, j) != 0.0).then(|| a(i, k) + b(k, j));
        for otherwise in [0.0, 9.0] {
            let text = format!("y[i,j] = min(k: A[i,k] + B[k,j] where A[i,k] * B[k,j] else {otherwise})");
            check(&text, &inputs, 2, |i, j| least(otherwise, |k| path(i, k, j)));
        }
    }
}

#[test]
fn a_kept_sparsity_serves_other_values() {
    let entries = || (0..SIZE).flat_map(|row| [0, 1, 17].map(|step| (row, (row + step) % SIZE)));
    let (rows, columns): (Vec<u32>, Vec<u32>) = entries().map(|(row, column)| (row as u32, column as u32)).unzip();
    let values = Vec::from_iter((0..rows.len()).map(|entry| (entry % 5) as f64 - 2.0));
    let matrix = Tensor::from_coordinates(&[SIZE as u64; 2], &[&rows, &columns], values).unwrap();
    // Sums that cancel in the first have values in the second, which shares its sparsity.
    for matrix in [matrix.clone(), Context::new().apply(Function::Abs, &matrix).unwrap()] {
        let (dense, inputs) = (elements(&matrix), Inputs::new().with("A", matrix));
        let a = |i: usize, j: usize| dense[i * SIZE + j];
        let terms = |i: usize, j: usize| [0, 1, 17].map(|step| (a(i, (i + step) % SIZE), a((i + step) % SIZE, j)));
        check("y[i,j] = A[i,k] * A[k,j]", &inputs, 2, |i, j| terms(i, j).iter().map(|(x, y)| x * y).sum());
        check(
            "B[i,j] = A[i,j] * A[i,j]; y[i,j] = min(k: B[i,k] + A[k,j] where B[i,k] * A[k,j])",
            &inputs,
            2,
            |i, j| {
                let present = terms(i, j).into_iter().filter(|(x, y)| x * y != 0.0);
                present.map(|(x, y)| x * x + y).reduce(f64::min).unwrap_or(0.0)
            },
        );
    }
}

#[test]
fn triangles_around_a_hub_cost_what_its_neighbours_do() {
    let nodes = 20_000u32;
    let (from, to): (Vec<u32>, Vec<u32>) =
        (1..nodes).flat_map(|node| [(0, node), (node, node % (nodes - 1) + 1)]).unzip();
    let both_ways = [[&from[..], &to].concat(), [&to[..], &from].concat()];
    let wheel =
        Tensor::from_coordinates(&[nodes.into(); 2], &[&both_ways[0], &both_ways[1]], vec![1.0; 2 * from.len()]);
    let program = Program::parse("y = A[i,j] * A[i,k] * A[k,j]").unwrap();
    let evaluation = Engine::new().eval(&program, Inputs::new().with("A", wheel.unwrap())).unwrap();
    assert_eq!(elements(&evaluation["y"]), [6.0 * f64::from(nodes - 1)]);
    assert_eq!(evaluation.multiply_adds(), 12 * u64::from(nodes - 1));
}

#[test]
fn a_sparse_vector_visits_only_its_own_rows() {
    let (matrix, a) = random(1, 2, |_| 1.0);
    let inputs = Inputs::new()
        .with("A", matrix)
        .with("f", Tensor::from_coordinates(&[SIZE as u64], &[&[3u32]], vec![2.0]).unwrap());
    let evaluation = Engine::new().eval(&Program::parse("y[j] = A[i,j] * f[i]").unwrap(), inputs).unwrap();
    assert_eq!(evaluation.multiply_adds() as f64, sum(|j| a[3 * SIZE + j]));
}

#[test]
fn a_long_sparse_vector_times_a_matrix() {
    for seed in [1, 3, 4] {
        let (matrix, a) = random(seed, 2, small_integer);
        let (places, x): (Vec<usize>, Vec<f64>) = (0..SIZE).step_by(2).map(|k| (k, (k % 7) as f64 - 2.0)).unzip();
        let vector = Tensor::from_coordinates(&[SIZE as u64], &[&places], x.clone()).unwrap();
        let wanted = |j: usize| places.iter().zip(&x).map(|(k, &x)| times(x, a[k * SIZE + j])).sum::<f64>();
        let wide = |tensor: &Tensor, shape: &[u64]| tensor.embed(shape, &vec![0; shape.len()]).unwrap();
        // In a longer vector these entries are too few to be made dense.
        let (vector, matrix) = (wide(&vector, &[4000]), wide(&matrix, &[4000, SIZE as u64]));
        check("y[j] = x[k] * A[k,j]", &Inputs::new().with("A", matrix).with("x", vector), 1, |_, j| wanted(j));
    }
}

#[test]
fn updates_of_a_dense_vector_leave_every_earlier_one_as_it_was() {
    const LEN: usize = 10_000;
    let (mut rng, mut wanted, mut held) = (Rng::with_seed(0), vec![1.0; LEN], Vec::new());
    let mut vector = Tensor::from_dense(&[LEN as u64], wanted.clone()).unwrap();
    for _ in 0..60 {
        let places = Vec::from_iter((0..rng.usize(1..20)).map(|_| rng.usize(..LEN)));
        let change = Tensor::from_coordinates(&[LEN as u64], &[&places], vec![2.0; places.len()]).unwrap();
        // Some versions are kept, and some are gone back to.
        held.extend((rng.f64() < 0.2).then(|| (vector.clone(), wanted.clone())));
        vector = Context::new().add(&vector, &change).unwrap();
        places.iter().for_each(|&place| wanted[place] += 2.0);
        assert!(elements(&vector) == wanted);
        if let Some(earlier) = held.last().filter(|_| rng.f64() < 0.1) {
            (vector, wanted) = earlier.clone();
        }
    }
    assert!(held.iter().all(|(vector, wanted)| elements(vector) == *wanted));
}
