//! Steps that are fused row by row, against loops over dense arrays. The patterns have blocks, a hub, empty rows and
//! stored zeros, and the numbers of heads and features fill vectors wholly and in part.

use fastrand::Rng;
use goalc::tensor::{DType, Engine, Evaluation, Inputs, Program, Tensor};

use crate::elements;

const ROWS: usize = 120;
const COLUMNS: usize = 2500;
const FUSED: &str = "fused row by row";
const ATTENTION: &str = "
    score[i,j,h] = 0.5 * A[i,j] * Q[i,h,d] * K[j,h,d]
    top[i,h] = max(j: score[i,j,h] where A[i,j] else 7)
    weight[i,j,h] = (A[i,j] != 0) * exp(score[i,j,h] - top[i,h])
    total[i,h] = weight[i,j,h]
    y[i,h,f] = weight[i,j,h] * V[j,h,f] / total[i,h]";

/// A matrix, and its elements. Runs of up to 20 rows have the same columns.
fn matrix(seed: u64) -> (Tensor, Vec<f64>) {
    let (mut rng, mut dense) = (Rng::with_seed(seed), vec![0.0; ROWS * COLUMNS]);
    let (mut rows, mut columns, mut values, mut picked) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..ROWS {
        if row < 20 || [22, 25, 30, 50, 59, 60].contains(&row) || row > 76 {
            let density = if row == 3 { 0.9 } else { [0.0, 0.002, 0.01, 0.07][rng.usize(..4)] };
            picked = Vec::from_iter((0..COLUMNS).filter(|_| rng.f64() < density));
        }
        for &column in &picked {
            dense[row * COLUMNS + column] =
                f64::from(rng.i32(-i32::from(seed.is_multiple_of(2))..3) + (seed % 2) as i32);
            rows.push(row);
            columns.push(column);
            values.push(dense[row * COLUMNS + column]);
        }
    }
    (Tensor::from_coordinates(&[ROWS as u64, COLUMNS as u64], &[&rows, &columns], values).unwrap(), dense)
}

fn array(shape: &[usize], rng: &mut Rng) -> Vec<f64> {
    (0..shape.iter().product()).map(|_| f64::from(rng.i32(-8..9)) / 16.0).collect()
}

fn tensor(shape: &[usize], values: &[f64], dtype: DType) -> Tensor {
    let shape = Vec::from_iter(shape.iter().map(|&extent| extent as u64));
    Tensor::from_dense(&shape, values.to_vec()).unwrap().cast(dtype).unwrap()
}

fn times(x: f64, y: f64) -> f64 {
    if x == 0.0 || y == 0.0 { 0.0 } else { x * y }
}

fn assert_close(results: &Evaluation, name: &str, wanted: &[f64]) {
    let tolerance = if results[name].dtype() == DType::F32 { 1e-4 } else { 1e-11 };
    let got = elements(&results[name]);
    assert_eq!(got.len(), wanted.len());
    for (place, (&x, &y)) in got.iter().zip(wanted).enumerate() {
        let is_close =
            x == y || x.is_nan() && y.is_nan() || y.is_finite() && (x - y).abs() <= tolerance * (1.0 + y.abs());
        assert!(is_close, "{name} has {x} at {place}, not {y}\n{}", results.explain());
    }
}

fn on_threads(threads: usize, program: &Program, inputs: &Inputs) -> Evaluation {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    pool.install(|| Engine::new().eval(program, inputs).unwrap())
}

#[test]
fn attention_agrees_with_loops_and_has_the_same_bits_on_any_threads() {
    for (seed, (heads, depth, width)) in (0..).zip([(1, 3, 5), (4, 16, 16), (3, 37, 70), (5, 8, 33), (8, 2, 1)]) {
        let (mut rng, (graph, a)) = (Rng::with_seed(seed), matrix(seed));
        let shapes = [[ROWS, heads, depth], [COLUMNS, heads, depth], [COLUMNS, heads, width]];
        let [q, mut k, mut v] = shapes.map(|shape| array(&shape, &mut rng));
        if seed == 2 {
            (k[40 * heads * depth], v[7 * heads * width], v[9 * heads * width]) =
                (f64::INFINITY, f64::NAN, f64::INFINITY);
        }
        let (mut y, mut tops, mut weights) = (Vec::new(), Vec::new(), vec![0.0; ROWS * COLUMNS * heads]);
        for (i, h) in (0..ROWS).flat_map(|i| (0..heads).map(move |h| (i, h))) {
            let neighbours = Vec::from_iter((0..COLUMNS).filter(|j| a[i * COLUMNS + j] != 0.0));
            let term = |j: usize, d: usize| times(q[(i * heads + h) * depth + d], k[(j * heads + h) * depth + d]);
            let score = |&j: &usize| 0.5 * a[i * COLUMNS + j] * (0..depth).map(|d| term(j, d)).sum::<f64>();
            let top = neighbours.iter().map(score).reduce(f64::max).unwrap_or(7.0);
            let own = Vec::from_iter(neighbours.iter().map(|j| (*j, (score(j) - top).exp())));
            let total: f64 = own.iter().map(|own| own.1).sum();
            let sum = |f: usize| own.iter().map(|&(j, weight)| times(weight, v[(j * heads + h) * width + f])).sum();
            y.extend((0..width).map(sum).map(|sum: f64| if sum == 0.0 { 0.0 } else { sum / total }));
            own.iter().for_each(|&(j, weight)| weights[(i * COLUMNS + j) * heads + h] = weight);
            tops.push(top);
        }
        for dtype in [DType::F32, DType::F64] {
            let named = ["Q", "K", "V"].into_iter().zip(shapes).zip([&q, &k, &v]);
            let inputs = named
                .fold(Inputs::new().with("A", graph.cast(dtype).unwrap()), |inputs, ((name, shape), own)| {
                    inputs.with(name, tensor(&shape, own, dtype))
                });
            let program = Program::parse(ATTENTION).unwrap();
            let [alone, shared] = [1, 3].map(|threads| on_threads(threads, &program, &inputs));
            assert!(alone.explain().contains(FUSED), "{}", alone.explain());
            assert_close(&alone, "y", &y);
            let bits = |results: &Evaluation| Vec::from_iter(elements(&results["y"]).into_iter().map(f64::to_bits));
            assert!(bits(&alone) == bits(&shared));

            let kept = on_threads(2, &program.with_outputs(&["y", "top", "weight"]).unwrap(), &inputs);
            [("y", &y), ("top", &tops), ("weight", &weights)]
                .iter()
                .for_each(|(name, own)| assert_close(&kept, name, own));
        }
    }
}

#[test]
fn a_softmax_is_fused_along_rows_and_is_right_along_columns() {
    let text = "top[i] = max(j: A[i,j] where A[i,j]); w[i,j] = (A[i,j] != 0) * exp(A[i,j] - top[i] + b[j])
                total[i] = log(sum(j: w[i,j]) + 1); y[i,j] = w[i,j] * total[i]";
    for seed in 0..2 {
        let (graph, a) = matrix(seed);
        for (is_transposed, [height, width], strides) in
            [(false, [ROWS, COLUMNS], [COLUMNS, 1]), (true, [COLUMNS, ROWS], [1, COLUMNS])]
        {
            let b = array(&[width], &mut Rng::with_seed(seed));
            let of_row = |i: usize| {
                let row = Vec::from_iter((0..width).map(|j| a[i * strides[0] + j * strides[1]]));
                let top = row.iter().copied().filter(|&value| value != 0.0).fold(f64::NEG_INFINITY, f64::max);
                let w =
                    Vec::from_iter(row.iter().zip(&b).map(|(a, b)| if *a == 0.0 { 0.0 } else { (a - top + b).exp() }));
                let total = w.iter().sum::<f64>().ln_1p();
                w.into_iter().map(move |w| w * total)
            };
            let graph = if is_transposed { graph.permute(&[1, 0]).unwrap() } else { graph.clone() };
            let inputs = Inputs::new().with("A", graph).with("b", tensor(&[width], &b, DType::F64));
            let results = on_threads(2, &Program::parse(text).unwrap(), &inputs);
            assert_eq!(results.explain().contains(FUSED), !is_transposed, "{}", results.explain());
            assert_close(&results, "y", &Vec::from_iter((0..height).flat_map(of_row)));
        }
    }
}

#[test]
fn a_matrix_times_any_number_of_columns() {
    for (seed, width) in (0..).zip([8, 15, 32, 77, 130]) {
        let (graph, a) = matrix(seed);
        let mut x = array(&[COLUMNS, width], &mut Rng::with_seed(seed));
        x[5 * width + 1] = if seed % 2 == 0 { f64::INFINITY } else { 1.0 };
        let of_row = |row: &[f64]| {
            let entries = Vec::from_iter(row.iter().enumerate().filter(|(_, a)| **a != 0.0));
            Vec::from_iter((0..width).map(|f| entries.iter().map(|&(j, a)| a * x[j * width + f]).sum::<f64>()))
        };
        for dtype in [DType::F32, DType::F64] {
            let inputs =
                Inputs::new().with("A", graph.cast(dtype).unwrap()).with("X", tensor(&[COLUMNS, width], &x, dtype));
            let results = on_threads(2, &Program::parse("y[i,f] = A[i,j] * X[j,f]").unwrap(), &inputs);
            assert_close(&results, "y", &Vec::from_iter(a.chunks(COLUMNS).flat_map(of_row)));
        }
    }
}

#[test]
fn a_complemented_mask_never_holds_the_whole_product() {
    const SIZE: usize = 3000;
    let band = |reach: usize| {
        let near = |i: usize| (i.saturating_sub(reach)..SIZE.min(i + reach + 1)).map(move |j| (i, j));
        let (rows, columns): (Vec<usize>, Vec<usize>) = (0..SIZE).flat_map(near).unzip();
        Tensor::from_coordinates(&[SIZE as u64; 2], &[&rows, &columns], vec![1.0; rows.len()]).unwrap()
    };
    let inputs = Inputs::new().with("A", band(4)).with("M", band(7));
    for text in ["y[i,j] = (not M[i,j]) * A[i,k] * A[k,j]", "y[j,i] = A[k,i] * A[j,k] * (M[j,i] == 0)"] {
        let results = on_threads(2, &Program::parse(text).unwrap(), &inputs);
        assert!(results.explain().contains(FUSED), "{}", results.explain());
        // Only the nodes at a distance of 8 are left, and one path leads to each.
        let (indices, values) = results["y"].to_coordinates::<f64>().unwrap();
        assert!(indices[0].iter().zip(&indices[1]).all(|(i, j)| i.abs_diff(*j) == 8));
        assert_eq!((values, results["y"].stored()), (vec![1.0; 2 * (SIZE - 8)], 2 * (SIZE as u64 - 8)));
    }
}
