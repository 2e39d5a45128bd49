//! The GPU's kernels, against the oracles of the CPU's.

use std::collections::BTreeMap;

use goalc::ErrorKind;
use goalc::device::Gpu;
use goalc::tensor::{Assembly, Context, DType, Form, GpuEntries, GpuMatrix, Method, Tensor};
use rayon::prelude::*;

use crate::contraction::{LARGER, labelled, random_einsum};
use crate::oracle::*;

const METHODS: [Method; 4] = [Method::Automatic, Method::AsStored, Method::HashAccumulator, Method::Tiles];

/// The shape, the entries drawn, and the share of them that are crowded into one row, and into one coordinate.
const LISTS: [(&[u64], usize, f64, f64); 14] = [
    (&[5, 5], 0, 0.0, 0.0),
    (&[1], 1, 0.0, 0.0),
    (&[3, 1, 4], 31, 0.0, 0.0),
    (&[40, 50], 2048, 0.0, 0.0),
    (&[7], 70_000, 0.0, 0.0),
    (&[1000, 100], 64_000, 0.0, 0.0),
    (&[300, 5000], 100_000, 0.0, 0.0),
    (&[100_000, 100_000], 50_000, 0.0, 0.0),
    (&[2000, 3000], 90_000, 0.1, 0.1),
    (&[2000, 3000], 90_000, 0.004, 0.0),
    (&[3, 9, 70, 300], 50_000, 0.0, 0.2),
    (&[1 << 31, (1 << 32) - 1], 9000, 0.1, 0.1),
    (&[50, 1 << 30, 1 << 30, 1 << 30, 1 << 30, 2], 9000, 0.2, 0.2),
    (&[2; 40], 9000, 0.0, 0.3),
];

fn entries(gpu: &Gpu, shape: &[u64], indices: &[Vec<u32>], method: Assembly) -> GpuEntries {
    let indices: Vec<_> = indices.iter().map(|list| gpu.upload(list).unwrap()).collect();
    GpuEntries::new(gpu, shape, &indices).unwrap().method(method)
}

#[test]
#[ignore = "needs a GPU"]
fn assembly_agrees_with_a_sorted_map_and_gives_the_same_bits_by_every_method() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    for (seed, (shape, count, in_row, at_point)) in (0..).zip(LISTS) {
        let (mut random, mut sums) = (Random::new(seed), BTreeMap::<Vec<u32>, f64>::new());
        let (mut indices, values) =
            (vec![Vec::new(); shape.len()], Vec::from_iter((0..count).map(|_| random.fraction())));
        for value in &values {
            let draw = random.fraction();
            let fixed = if draw < at_point { shape.len() } else { usize::from(draw < at_point + in_row) };
            let index =
                |(mode, &extent): (usize, &u64)| if mode < fixed { extent / 2 } else { random.below(extent) } as u32;
            let at: Vec<u32> = shape.iter().enumerate().map(index).collect();
            indices.iter_mut().zip(&at).for_each(|(list, &index)| list.push(index));
            *sums.entry(at).or_default() += value;
        }
        let mut results = Vec::new();
        for method in [Assembly::MergeRows, Assembly::SortAndReduce] {
            for form in [Form::Coordinates, Form::Compressed].into_iter().take(if shape[0] < 1 << 20 { 2 } else { 1 }) {
                let (entries, values) = (entries(&gpu, shape, &indices, method), gpu.upload(&values).unwrap());
                let (pattern, (at_once, added)) =
                    (entries.pattern(form).unwrap(), entries.assemble(&values, form).unwrap());
                let mut expected: Vec<Vec<u32>> =
                    (0..shape.len()).map(|mode| sums.keys().map(|at| at[mode]).collect()).collect();
                if form == Form::Compressed {
                    expected[0] =
                        (0..=shape[0] as u32).map(|row| expected[0].partition_point(|&own| own < row) as u32).collect();
                }
                for found in [pattern.indices(), &at_once] {
                    let found: Vec<_> = found.iter().map(|list| gpu.download(list).unwrap()).collect();
                    assert!(found == expected, "{shape:?}, {method:?}, {form:?}");
                }
                let again = gpu.allocate(pattern.nnz()).unwrap();
                pattern.assemble(&values, &again).unwrap();
                results.extend([added, again].map(|sums| gpu.download(&sums).unwrap()));
            }
        }
        assert!(
            results[0].iter().zip(sums.values()).all(|(found, sum)| (found - sum).abs() <= 1e-12 * sum),
            "{shape:?}"
        );
        assert!(results.iter().all(|result| *result == results[0]), "{shape:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_index_out_of_range_is_refused_with_its_mode() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    for (shape, count) in [([900, 1, 900], 5000), ([2, 1, 2], 5000), ([1 << 31, 1 << 31, 1 << 31], 10)] {
        for (mode, method) in
            (0..3).flat_map(|mode| [Assembly::MergeRows, Assembly::SortAndReduce].map(|method| (mode, method)))
        {
            let mut indices = shape.map(|extent| Vec::from_iter((0..count).map(|entry| (entry * 7 % extent) as u32)));
            indices[mode][count as usize - 2] = shape[mode] as u32;
            let error = entries(&gpu, &shape, &indices, method).pattern(Form::Coordinates).err().unwrap();
            assert_eq!(error.message(), format!("an index in mode {mode} is outside its extent"));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn compressed_products_have_sorted_rows_in_every_bin() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    for width in [40, 3000, 60_000, 5_000_000] {
        let mut random = Random::new(width);
        let mut rows = |lengths: &[u64], width: u64| -> Vec<BTreeMap<u32, f32>> {
            let mut row = |len| (0..len).map(|_| (random.below(width) as u32, 1.0 + random.below(3) as f32)).collect();
            lengths.iter().map(|&len| row(len)).collect()
        };
        let b = rows(&Vec::from_iter((0..1500).map(|row| [0, 1, 3, 8, 30, 400][row % 6])), width);
        let a =
            rows(&[[1; 70].as_slice(), &[0, 2, 2, 3, 4, 6, 9, 15, 20, 40, 100, 300, 5000].repeat(4)].concat(), 1500);
        let flat = |rows: &[BTreeMap<u32, f32>]| -> (Vec<u32>, (Vec<u32>, Vec<f32>)) {
            let offsets = (0..=rows.len()).map(|end| rows[..end].iter().map(|row| row.len() as u32).sum());
            (offsets.collect(), rows.iter().flatten().unzip())
        };
        let matrix = |rows: &[BTreeMap<u32, f32>], width: u32| {
            let (offsets, (columns, values)) = flat(rows);
            let [offsets, columns] = [offsets, columns].map(|list| gpu.upload(&list).unwrap());
            GpuMatrix { width, offsets, columns, values: gpu.upload(&values).unwrap() }
        };
        let mut expected = vec![BTreeMap::new(); a.len()];
        for (row, sums) in a.iter().zip(&mut expected) {
            for (&inner, x) in row {
                b[inner as usize].iter().for_each(|(&column, y)| *sums.entry(column).or_default() += x * y);
            }
        }
        #[expect(unsafe_code)]
        // SAFETY: the rows come from sorted maps, with keys below the widths.
        let c = unsafe { matrix(&a, 1500).multiply(&matrix(&b, width as u32), &gpu) }.unwrap();
        let entries = (gpu.download(&c.columns).unwrap(), gpu.download(&c.values).unwrap());
        assert!((gpu.download(&c.offsets).unwrap(), entries) == flat(&expected), "width {width}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn random_products_agree_with_the_naive_einsum() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    let cases = std::env::var("GOALC_CASES").map_or(1500, |count| count.parse().unwrap());
    (0..cases).into_par_iter().for_each(|seed: u64| {
        let (mut operands, out) = random_einsum(&mut Random::new(seed), [2, 2, 1, 2, 3, 2, 6][seed as usize % 7]);
        let types = [DType::F32, DType::F64, DType::I64, DType::C64, DType::C128];
        let dtype = if operands.len() < 4 { types[seed as usize % 5] } else { DType::F64 };
        operands.iter_mut().for_each(|(tensor, _)| *tensor = tensor.cast(dtype).unwrap());
        let operands = labelled(&operands);
        let expected = naive_einsum(&operands, &out);
        for method in METHODS {
            let first = (&operands[0].0.to_gpu(&gpu).unwrap(), operands[0].1);
            let result = Context::new().method(method).on_gpu(&gpu).fused(first, &operands[1..], &out).unwrap();
            assert_eq!(nonzeros(&result), expected, "seed {seed}, {method:?}: {operands:?} -> {out:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn larger_products_agree_with_a_join_in_every_form() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    for (seed, (einsum, a_shape, a_count, b_shape, b_count)) in (0..).zip(LARGER) {
        let (mut random, dtype) = (Random::new(seed), [DType::F32, DType::F64][seed as usize % 2]);
        let (a, b) = (random.entries(a_shape, a_count, dtype), random.entries(b_shape, b_count, dtype));
        let expected = joined_einsum(einsum, &a, &b);
        let mixed = [[Form::Dense; 2], [Form::Compressed, Form::Dense], [Form::Dense, Form::Coordinates]];
        let paths = METHODS.map(|method| (method, [Form::Coordinates; 2]));
        for (method, forms) in paths.into_iter().chain(mixed.map(|forms| (Method::AsStored, forms))) {
            let (a, b) = (a.clone().into_form(forms[0]).unwrap(), b.clone().into_form(forms[1]).unwrap());
            let result = contract(&Context::new().method(method).on_gpu(&gpu), einsum, &a, &b).unwrap();
            assert!(nonzeros(&result) == expected, "{einsum}, {method:?}: {a:?} times {b:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn zero_annihilates_nan_and_infinity_on_every_path() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    let wild = Tensor::from_dense(&[2, 2], vec![f64::NAN, 2.0, 3.0, f64::INFINITY]).unwrap();
    let cancelled = sparse(&[2, 2], &[(&[1, 0], 1.0), (&[0, 0], 1.0), (&[0, 0], -1.0)]);
    let (opposite, infinity) = (Tensor::from_dense(&[2], vec![1.0, -1.0]).unwrap(), Tensor::scalar(f64::INFINITY));
    for (method, form) in METHODS.into_iter().flat_map(|method| FORMS.map(|form| (method, form))) {
        let shown = |einsum, a: &Tensor, b: &Tensor| {
            let result =
                contract(&Context::new().method(method).on_gpu(&gpu), einsum, a, &b.clone().into_form(form).unwrap());
            format!("{:?}", result.unwrap().to_dense::<f64>().unwrap())
        };
        assert_eq!(shown("ik,kj->ij", &wild, &cancelled), "[2.0, 0.0, inf, 0.0]");
        assert_eq!(shown(",i->", &infinity, &opposite), "[NaN]");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_result_too_large_for_the_gpu_is_refused() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    let (cx, vector) = (Context::new().on_gpu(&gpu), Tensor::from_dense(&[1 << 20], vec![1.0; 1 << 20]).unwrap());
    let error = contract(&cx, "i,j->ij", &vector, &vector).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.message().contains("on the GPU needs 8.0 TiB"), "{error}");
    assert_eq!(
        contract(&cx.clone().memory_limit(1 << 20), "i,i->i", &vector, &vector).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
    assert_eq!(contract(&cx, "i,i->", &vector, &vector).unwrap().sum().re, f64::from(1 << 20));
}

#[test]
#[ignore = "needs a GPU"]
fn long_sums_are_accurate() {
    /// What cuBLAS's running sums of 512 equal terms can lose, in units of the type's epsilon.
    const ROUNDINGS: f64 = 64.0;
    let gpu = goalc::device::Gpu::open(0).unwrap();
    let batched: (&str, &[(char, u64)]) = ("bik,bkj->bij", &[('b', 2), ('i', 8), ('j', 8), ('k', 20_000)]);
    let wide: (&str, &[(char, u64)]) = ("ki,kj->ij", &[('i', 7), ('j', 200), ('k', 3_000)]);
    for (einsum, extents) in crate::accuracy::EINSUMS.iter().chain([&batched, &wide]) {
        for (method, dtype) in METHODS.into_iter().flat_map(|method| [(method, DType::F32), (method, DType::F64)]) {
            crate::accuracy::check_einsum(
                &Context::new().method(method).on_gpu(&gpu),
                einsum,
                extents,
                dtype,
                ROUNDINGS,
            );
        }
    }
    let (duplicates, tenths) =
        (entries(&gpu, &[1], &[vec![0; 4_000_000]], Assembly::Automatic), vec![0.1f32; 4_000_000]);
    let (_, sums) = duplicates.assemble(&gpu.upload(&tenths).unwrap(), Form::Coordinates).unwrap();
    assert!((gpu.download(&sums).unwrap()[0] - 400_000.0).abs() < 0.1);
}

#[test]
#[ignore = "needs a GPU"]
fn infinities_and_nan_give_the_sum_of_the_terms_that_have_no_zero() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    crate::nonfinite::check_products(
        &METHODS.map(|method| Context::new().method(method).on_gpu(&gpu)),
        &[DType::F32, DType::F64],
    );
}
