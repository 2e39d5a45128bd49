//! Tiled tensors, with and without symmetry, against plain loops over their elements.

use std::path::Path;

use fastrand::Rng;
use goalc::tensor::{Context, DType, Form, Function, Label, Norm, ReadOptions, Symmetry, Tensor};
use num_complex::Complex64;

use crate::oracle::{DTYPES, contract, naive_einsum, nonzeros, on_threads};
use crate::structured::Structured;

fn dense(sample: &Structured) -> Tensor {
    let tensor = &sample.without_symmetry;
    Tensor::from_dense(tensor.shape(), sample.elements.clone()).unwrap().cast(tensor.dtype()).unwrap()
}

/// Labels 0 to 3 have one extent, and 4 and 5 another.
fn random_operand(rng: &mut Rng, dtype: DType) -> (Structured, Vec<Label>) {
    let mut labels = Vec::from_iter(0..6);
    rng.shuffle(&mut labels);
    labels.truncate(rng.usize(1..=4));
    (Structured::new(rng, &Vec::from_iter(labels.iter().map(|&label| if label < 4 { 5 } else { 3 })), dtype), labels)
}

fn symmetry(text: &str) -> Symmetry {
    text.parse().unwrap()
}

/// A matrix of blocks of whole numbers, each of which is there with some probability.
fn block_matrix(rng: &mut Rng, sizes: [&[u64]; 2], share: f64) -> Tensor {
    let keys = (0..sizes[0].len()).flat_map(|row| (0..sizes[1].len()).map(move |column| [row, column]));
    let block = |key: [usize; 2]| {
        let len = sizes[0][key[0]] * sizes[1][key[1]];
        (rng.f64() < share).then(|| (key, Vec::from_iter((0..len).map(|_| f64::from(rng.i32(1..=5))))))
    };
    Tensor::from_blocks(&sizes, &Vec::from_iter(keys.filter_map(block))).unwrap()
}

#[test]
fn products_agree_with_the_oracle() {
    let (mut symmetric, mut tiled) = (0, 0);
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let dtype = DTYPES[rng.usize(..DTYPES.len())];
        let ((a, a_labels), (b, mut b_labels)) = (random_operand(rng, dtype), random_operand(rng, dtype));
        let (x, mut y, mut plain_y) = (a.tensor(), b.tensor(), dense(&b));
        if seed % 4 == 0 {
            // A tensor times itself has more symmetry.
            let shift = rng.u32(..4);
            b_labels = a_labels.iter().map(|&label| if label < 4 { (label + shift) % 4 } else { label }).collect();
            (y, plain_y) = (x.clone(), dense(&a));
        }
        let holders = |label: &Label| usize::from(a_labels.contains(label)) + usize::from(b_labels.contains(label));
        let mut out = Vec::from_iter((0..6).filter(|label| rng.f64() < [0.0, 0.9, 0.2][holders(label)]));
        rng.shuffle(&mut out);

        let product = Context::new().contract((&x, &a_labels), (&y, &b_labels), &out).unwrap();
        let expected = naive_einsum(&[(&dense(&a), &a_labels), (&plain_y, &b_labels)], &out);
        assert_eq!(nonzeros(&product), expected, "seed {seed}: {a_labels:?} {b_labels:?} {out:?}");
        tiled += usize::from(product.form() == Form::Tiled);
        symmetric += usize::from(!product.symmetry().is_none());
    }
    assert!(tiled > 200 && symmetric > 60, "{tiled} results are tiled, and {symmetric} symmetric");
}

#[test]
fn every_other_operation_gives_what_it_does_on_a_dense_tensor() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let dtype = DTYPES[rng.usize(..DTYPES.len())];
        let (a, labels) = random_operand(rng, dtype);
        let shape = a.without_symmetry.shape().to_vec();
        let (b, cx) = (Structured::new(rng, &shape, dtype), Context::new());
        let functions = Vec::from_iter(Function::ALL.iter().map(|known| known.1).filter(|own| own.takes(DType::C128)));
        let (mode, function) = (rng.usize(..shape.len()), functions[rng.usize(..functions.len())]);
        let (end, kept) = (rng.u64(1..=shape[mode]), rng.usize(..=labels.len()));
        let mut modes = Vec::from_iter(0..shape.len());
        rng.shuffle(&mut modes);
        let results = |x: &Tensor, y: &Tensor| {
            let halves = [x.slice(mode, 0..end).unwrap(), x.slice(mode, end..shape[mode]).unwrap()];
            [
                x.permute(&modes),
                x.slice(mode, end / 2..end),
                Tensor::concatenate(&halves, mode),
                x.cast(DType::F64),
                x.clone().into_form(Form::Compressed),
                cx.sum(&[x.clone(), y.clone(), x.clone()]),
                cx.multiply(x, y),
                cx.divide(x, y),
                cx.scale(x, -0.5),
                cx.apply(function, x),
                cx.reduce((x, &labels), &labels[..kept]),
                cx.clone().drop_below(2.5).prune(x),
            ]
            .map(|result| result.unwrap().to_dense::<Complex64>().unwrap())
        };
        let (tiled, plain) = (a.tensor(), dense(&a));
        for (number, (got, wanted)) in results(&tiled, &b.tensor()).iter().zip(results(&plain, &dense(&b))).enumerate()
        {
            let is_same =
                |(x, y): (&Complex64, &Complex64)| x == y || (x - y).norm() < 1e-12 || x.is_nan() && y.is_nan();
            assert!(
                got.len() == wanted.len() && got.iter().zip(&wanted).all(is_same),
                "seed {seed}, operation {number}"
            );
        }
        assert_eq!(
            (tiled.nnz(), tiled.sum(), tiled.norm(Norm::Max)),
            (plain.nnz(), plain.sum(), plain.norm(Norm::Max))
        );

        let sizes = b.without_symmetry.block_sizes();
        let again = Tensor::from_blocks(&sizes, &tiled.to_blocks::<Complex64>(&sizes).unwrap()).unwrap();
        assert_eq!(again.to_dense::<Complex64>().unwrap(), a.elements, "seed {seed}");
    }
}

#[test]
fn large_tiles_and_many_small_ones_multiply_alike_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(1);
    let small = &[5, 13, 2, 23].repeat(6)[..];
    // The second case has more rows, columns and terms than one block takes, and is packed in two parts.
    for (rows, terms, other_terms, columns) in
        [(small, small, &[129, 129][..], small), (&[100, 7], &[700, 301], &[1000, 1], &[530, 9])]
    {
        let (a, b) = (block_matrix(rng, [rows, terms], 0.9), block_matrix(rng, [other_terms, columns], 0.9));
        let cx = Context::new();
        let b = cx.scale(&b, 0.1).unwrap();
        let [one, three] = [1, 3].map(|threads| on_threads(threads, || contract(&cx, "ij,jk->ik", &a, &b).unwrap()));
        assert!(one.form() == Form::Tiled && one.to_dense::<f64>().unwrap() == three.to_dense::<f64>().unwrap());
        let [a, b] = [a, b].map(|operand| operand.into_form(Form::Dense).unwrap());
        let error = cx.add(&one, &cx.scale(&contract(&cx, "ij,jk->ik", &a, &b).unwrap(), -1.0).unwrap()).unwrap();
        assert!(error.norm(Norm::Max) < 1e-13 * one.norm(Norm::Max));
    }
}

#[test]
fn tiny_tiles_combine_large_ones() {
    let rng = &mut Rng::with_seed(4);
    let (large, tiny) = (block_matrix(rng, [&[300, 400], &[1, 3, 2]], 0.8), block_matrix(rng, [&[4, 2], &[2, 1]], 0.8));
    let product = contract(&Context::new(), "ij,jk->ki", &large, &tiny).unwrap();
    assert_eq!(nonzeros(&product), naive_einsum(&[(&large, &[0, 1]), (&tiny, &[1, 2])], &[2, 0]));
}

#[test]
fn batches_of_tiles_multiply() {
    let rng = &mut Rng::with_seed(2);
    let [a, b] = [[3, 8, 8], [8, 3, 9]].map(|shape| Structured::new(rng, &shape, DType::F64));
    let (labels, out): ([&[Label]; 2], _) = ([&[0, 1, 2], &[2, 0, 3]], [1, 0, 3]);
    let product = Context::new().contract((&a.tensor(), labels[0]), (&b.tensor(), labels[1]), &out).unwrap();
    assert_eq!(product.form(), Form::Tiled);
    assert_eq!(nonzeros(&product), naive_einsum(&[(&dense(&a), labels[0]), (&dense(&b), labels[1])], &out));
}

#[test]
fn symmetry_saves_memory_and_multiply_adds() {
    let entry = |point: u64| {
        let [a, b, c, d] = [3, 2, 1, 0].map(|digit| (point / 32u64.pow(digit) % 32) as f64);
        (a - b) * (c - d)
    };
    let whole = Tensor::from_dense(&[32; 4], (0..1 << 20).map(entry).collect()).unwrap();
    let packed = whole.with_symmetry(&symmetry("abcd = -bacd = -abdc")).unwrap();
    // Each mode has two tiles, so each pair of modes keeps three of four.
    assert_eq!(packed.stored(), whole.stored() * 9 / 16);

    let (cx, thin) = (Context::new(), packed.slice(0, 0..1).unwrap().slice(1, 1..3).unwrap());
    let product = contract(&cx, "abcd,ijcd->abij", &packed, &thin).unwrap();
    assert_eq!((product.symmetry(), cx.multiply_adds()), (symmetry("abij = -baij"), 2 * whole.stored() * 9 / 16));
    let thin = thin.into_form(Form::Dense).unwrap();
    assert_eq!(nonzeros(&product), nonzeros(&contract(&cx, "abcd,ijcd->abij", &whole, &thin).unwrap()));
}

#[test]
fn blocks_are_found_in_arrays_and_lists_also_where_positions_alternate() {
    let rng = &mut Rng::with_seed(3);
    let blocks = block_matrix(rng, [&[7; 20], &[9; 20]], 0.2);
    let allowed = |point: u64| (point / 1600 + point / 40 % 40 + point % 40).is_multiple_of(2);
    let spins = Tensor::from_dense(&[40; 3], (0..64_000).map(|point| f64::from(allowed(point))).collect()).unwrap();
    for (tensor, form) in [blocks, spins].iter().flat_map(|x| [(x, Form::Dense), (x, Form::Coordinates)]) {
        let plain = tensor.clone().into_form(Form::Dense).unwrap().into_form(form).unwrap();
        let found = plain.into_form(Form::Tiled).unwrap();
        assert_eq!((found.form(), found.stored()), (Form::Tiled, tensor.nnz()), "{form:?}");
        assert_eq!(nonzeros(&found), nonzeros(tensor));
    }
    let scattered = Tensor::from_dense(&[90, 90], (0..8100).map(|_| f64::from(rng.f64() < 0.3)).collect()).unwrap();
    for form in [Form::Dense, Form::Coordinates] {
        assert_eq!(scattered.clone().into_form(form).unwrap().into_form(Form::Tiled).unwrap().form(), form);
    }
}

#[test]
fn long_sums_over_tiles_stay_accurate() {
    const BLOCKS: usize = 3000;
    let row = |value: f32| {
        let blocks = Vec::from_iter((0..BLOCKS).map(|block| ([0, block], [value; 2 * 100])));
        Tensor::from_blocks(&[vec![2], vec![100; BLOCKS]], &blocks).unwrap()
    };
    for (einsum, terms) in [("ik,jk->ij", 100 * BLOCKS), ("ik,ik->", 200 * BLOCKS)] {
        let sum = contract(&Context::new(), einsum, &row(0.1), &row(1.0)).unwrap().to_dense::<f64>().unwrap()[0];
        let roundings = (sum / (f64::from(0.1f32) * terms as f64) - 1.0).abs() / f64::from(f32::EPSILON);
        assert!(roundings < 20.0, "{einsum} is off by {roundings} roundings");
    }
}

#[test]
fn a_zero_within_a_tile_annihilates() {
    let a = Tensor::from_blocks(&[[2, 1], [2, 1]], &[([0, 0], vec![f64::INFINITY, 1.0, 0.0, 2.0])]).unwrap();
    let product = contract(&Context::new(), "ij,kj->ik", &a, &a).unwrap();
    assert_eq!(product.to_dense::<f64>().unwrap(), [f64::INFINITY, 2.0, 0.0, 2.0, 4.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn rounding_passes_for_symmetry_and_so_does_nan_on_both_sides() {
    for (elements, text) in [([1.0, 2.0, 2.0 + 1e-13, 0.0], "ij = ji"), ([0.0, f64::NAN, f64::NAN, 0.0], "ij = -ji")] {
        let tensor = Tensor::from_dense(&[2, 2], elements.to_vec()).unwrap().with_symmetry(&symmetry(text)).unwrap();
        assert_eq!(tensor.symmetry().to_string(), text);
    }
}

#[test]
fn wrong_blocks_and_symmetries_are_refused() {
    let matrix = |elements: [f64; 4]| Tensor::from_dense(&[2, 2], elements.to_vec()).unwrap();
    let impose = |tensor: Tensor, text: &str| text.parse().and_then(|symmetry| tensor.with_symmetry(&symmetry));
    let scattered = Tensor::from_coordinates(&[900, 900], &[&[3u32, 700, 5], &[700, 3, 8]], vec![1, 1, 4i64]).unwrap();
    let complex = Tensor::from_dense(&[1, 1], vec![Complex64::new(1.0, 2.0)]).unwrap();
    let errors = [
        impose(matrix([1.0, 2.0, 2.5, 0.0]), "ij = ji"),
        impose(matrix([1e-3, 2.0, -2.0, 0.0]), "ij = -ji"),
        impose(matrix([0.0, f64::NAN, 1.0, 0.0]), "ij = ji"),
        impose(scattered, "ij = ji"),
        impose(complex, "ij = conj(ji)"),
        impose(Tensor::filled(&[2, 3], 1.0), "ij = ji"),
        impose(Tensor::filled(&[2, 2], 1.0), "ijk = jik"),
        impose(Tensor::filled(&[2, 2], 1.0), "ij = jj"),
        impose(Tensor::filled(&[2, 2], 1.0), "i,j = j,i"),
        impose(Tensor::filled(&[2; 3], 1.0), "ijk = -jik = ikj"),
        impose(Tensor::filled(&[2; 7], 1.0), "abcdefg = bacdefg = bcdefga"),
        Tensor::from_blocks(&[[1, 2]], &[([1], [1.0])]),
        Tensor::from_blocks(&[[1, 2]], &[([2], [1.0])]),
        Tensor::from_blocks(&[[1, 2]], &[([0], [1.0]), ([0], [2.0])]),
        Tensor::from_blocks(&[[1, 0]], &[([0], [1.0])]),
        Tensor::from_blocks(&[[1, u64::MAX]], &[([0], [1.0])]),
        matrix([1.0; 4]).to_blocks::<f64>(&[[1, 1], [2, 1]]).map(|_| matrix([0.0; 4])),
    ];
    insta::assert_snapshot!(errors.map(|outcome| outcome.unwrap_err().message().to_owned()).join("\n"));
}

#[test]
fn tiles_and_symmetry_are_kept_in_files() {
    let folder = tempfile::tempdir().unwrap();
    for (seed, name) in (0..30).zip(["a.gtn", "a.gtn.gz", "a.tns"].into_iter().cycle()) {
        let (rng, path) = (&mut Rng::with_seed(seed), folder.path().join(name));
        let tensor = random_operand(rng, DTYPES[seed as usize % DTYPES.len()]).0.tensor();
        if tensor.nnz() > 0 || name != "a.tns" {
            tensor.write(&path).unwrap();
            let again = Tensor::read(&path).unwrap();
            assert_eq!(nonzeros(&again), nonzeros(&tensor), "seed {seed}");
            assert!(
                name == "a.tns" || (again.symmetry(), again.block_sizes()) == (tensor.symmetry(), tensor.block_sizes())
            );
        }
    }
}

#[test]
fn a_stored_tiled_tensor_opens_and_damage_to_it_is_noticed() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tensor/samples/version2.gtn");
    let tensor = Tensor::read(&sample).unwrap();
    assert_eq!(tensor.to_dense::<f64>().unwrap(), [0.0, 1.5, 2.0, -1.5, 0.0, 0.0, -2.0, 0.0, 0.0]);
    assert_eq!((tensor.symmetry(), tensor.stored()), (symmetry("ij = -ji"), 2));

    // The map has 14 numbers. With its checksum made to fit, a wrong one must still be refused.
    let (bytes, file) = (std::fs::read(&sample).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let map = bytes.len() - 4 * 15..bytes.len() - 4;
    for place in map.clone().step_by(4) {
        let mut damaged = bytes.clone();
        damaged[place] = 9;
        let mut checksum = flate2::Crc::new();
        checksum.update(&damaged[map.clone()]);
        damaged[map.end..].copy_from_slice(&checksum.sum().to_le_bytes());
        std::fs::write(&file, damaged).unwrap();
        assert!(Tensor::read(&file).unwrap_err().message().ends_with("its map of tiles is damaged"));
    }
}

#[test]
fn a_large_array_is_read_in_slabs_into_the_same_tiles() {
    let entry = |point: u64| {
        let [a, b, c] = [point / 10_000, point / 100 % 100, point % 100];
        if (a + b + c).is_multiple_of(2) { (a as f64 - c as f64) * (1 + b + a * c) as f64 } else { 0.0 }
    };
    let (mut elements, symmetry) = (Vec::from_iter((0..1_000_000).map(entry)), symmetry("abc = -cba"));
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str, elements: &[f64]| {
        let (array, path) = (Tensor::from_dense(&[100; 3], elements.to_vec()).unwrap(), folder.path().join(name));
        array.write(&path).unwrap();
        (ReadOptions::new().read_with_symmetry(path, &symmetry), array.with_symmetry(&symmetry))
    };
    for name in ["a.npy", "a.gtn"] {
        let (in_slabs, whole) = read(name, &elements);
        assert_eq!(in_slabs.as_ref().unwrap().stored(), whole.unwrap().stored());
        assert!(in_slabs.unwrap().to_dense::<f64>().unwrap() == elements);
    }
    // This entry lies in the second slab, in a block that is otherwise zero.
    elements[990_200] = 0.5;
    let message = read("b.npy", &elements).0.unwrap_err().message().to_owned();
    assert_eq!(message, "the tensor lacks its symmetry: [99, 2, 0] is 0.5, but -[0, 2, 99] is 0.0");
}

#[test]
fn dropping_skips_small_blocks_within_its_bound() {
    let block = |key: [usize; 2]| (key, [0.1f64.powi(key[0].abs_diff(key[1]) as i32); 25]);
    let a = Tensor::from_blocks(&[[5; 12]; 2], &Vec::from_iter((0..144).map(|at| block([at / 12, at % 12])))).unwrap();
    let (exact, dropping) = (Context::new(), Context::new().drop_below(1e-4));
    let [whole, screened] = [&exact, &dropping].map(|cx| contract(cx, "ij,jk->ik", &a, &a).unwrap());
    assert!(3 * dropping.multiply_adds() < 2 * exact.multiply_adds() && screened.stored() < whole.stored());
    for (wanted, got) in whole.to_dense::<f64>().unwrap().into_iter().zip(screened.to_dense::<f64>().unwrap()) {
        assert!((wanted - got).abs() < if got == 0.0 { 2e-4 } else { 1e-4 });
    }
}
