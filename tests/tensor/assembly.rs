//! Assembly by every method, against a sorted map.

use std::collections::BTreeMap;

use goalc::tensor::{Assembly, DType, Entries, Form, Pattern, Tensor, TensorMap};

use crate::oracle::*;

/// With this band, runs of entries also share their row.
const NEIGHBOURS: u64 = 400;
/// A shape, the entries drawn, and how far the last index lies from the first.
const CASES: [(&[u64], usize, u64); 11] = [
    (&[3000, 70_000], 150_000, NEIGHBOURS),
    (&[200, 900], 150_000, NEIGHBOURS),
    (&[], 5, 1),
    (&[1000], 3000, 1000),
    (&[2000, 2000], 90_000, 20),
    (&[50, 5000], 90_000, 5000),
    (&[1 << 20, 1 << 20], 50_000, 1 << 20),
    (&[7, 300, 70_000], 40_000, 3),
    (&[1, 1, 5], 300, 5),
    (&[1 << 32, 1 << 32], 3000, 2),
    (&[3, u64::MAX, 1 << 50, 2], 3000, 2),
];

#[test]
fn every_method_adds_duplicates_in_their_order() {
    for (seed, (shape, count, band)) in (0..).zip(CASES) {
        let mut random = Random::new(seed);
        let mut indices: Vec<Vec<u64>> = shape.iter().map(|&n| (0..count).map(|_| random.below(n)).collect()).collect();
        if let [first, .., last] = &mut indices[..] {
            last.iter_mut()
                .zip(first)
                .for_each(|(last, first)| *last = (*first + random.below(band)) % shape[shape.len() - 1]);
        }
        if band == NEIGHBOURS {
            (1..count).filter(|entry| entry % 11 > 1).for_each(|entry| indices[0][entry] = indices[0][entry - 1]);
        }
        let values: Vec<f64> = (0..count).map(|_| random.fraction() + 0.1).collect();
        let mut sums = BTreeMap::<Vec<u64>, f64>::new();
        let mut map = TensorMap::<f64>::new(shape);
        for (entry, value) in values.iter().enumerate() {
            let at: Vec<u64> = indices.iter().map(|indices| indices[entry]).collect();
            *map.entry(&at).unwrap() += value;
            *sums.entry(at).or_default() += value;
        }
        let sorted_indices = (0..shape.len()).map(|mode| sums.keys().map(|at| at[mode]).collect()).collect();
        let expected = (sorted_indices, sums.values().copied().collect());
        let check =
            |tensor: Tensor, how: &str| assert!(tensor.to_coordinates::<f64>().unwrap() == expected, "{shape:?} {how}");

        for method in [Assembly::Automatic, Assembly::SortAndReduce, Assembly::MergeRows] {
            let assemble = || {
                Entries::new(shape, &slices(&indices), values.clone())?.assemble_as(FORMS[seed as usize % 2], method)
            };
            check(on_threads(1 + 2 * method as usize, assemble).unwrap(), &format!("{method:?}"));
        }
        check(map.to_tensor().unwrap().into_form(Form::Compressed).unwrap(), "hashed, then compressed");
        if !shape.is_empty() {
            check(Pattern::new(shape, &slices(&indices)).unwrap().assemble(&values).unwrap(), "by a pattern");
        }
    }
}

#[test]
fn indices_are_as_narrow_as_their_extents() {
    let bytes = |extent: u64| Random::new(0).entries(&[extent], 1, DType::F32).bytes() - 4;
    assert_eq!([256, 257, 1 << 16, (1 << 16) + 1, 1 << 32, (1 << 32) + 1].map(bytes), [1, 2, 2, 4, 4, 8]);
}

#[test]
fn wrong_arrays_are_refused() {
    let message =
        |indices: &[&[i64]]| Tensor::from_coordinates(&[3, 3], indices, vec![1.0; 2]).unwrap_err().to_string();
    assert_eq!(message(&[&[0, 3], &[0, 0]]), "the index of entry 1 in mode 0 is outside 0..3");
    assert_eq!(message(&[&[0, 0], &[-1, 0]]), "the index of entry 0 in mode 1 is outside 0..3");
    assert!(message(&[&[0, 0], &[0]]).contains("not [2, 1]"));
}

#[test]
fn compressed_rows_and_columns_in_any_order() {
    for seed in 0..24u64 {
        let (mut rng, mode) = (fastrand::Rng::with_seed(seed), usize::from(seed % 4 == 3));
        let (major, minor) = (rng.usize(1..1500), rng.usize(1..300));
        let (mut starts, mut indices) = (vec![0i32], Vec::<i32>::new());
        for _ in 0..major {
            let density = [0.0, 0.05, 0.9][rng.usize(..3)];
            indices.extend((0..minor as i32).filter(|_| rng.f64() < density));
            starts.push(indices.len() as i32);
        }
        // One duplicate, or one pair out of order.
        if let Some(place) = (indices.len() > 1 && seed % 3 > 0).then(|| rng.usize(1..indices.len())) {
            if seed % 3 == 1 { indices[place] = indices[place - 1] } else { indices.swap(place, place - 1) }
        }
        let values = Vec::from_iter(indices.iter().map(|_| f64::from(rng.i32(0..4))));
        let (shape, strides) = if mode == 0 { ([major, minor], [minor, 1]) } else { ([minor, major], [1, major]) };
        let mut wanted = vec![0.0; major * minor];
        for (outer, span) in starts.windows(2).enumerate() {
            for entry in span[0] as usize..span[1] as usize {
                wanted[outer * strides[0] + indices[entry] as usize * strides[1]] += values[entry];
            }
        }
        let entries = Entries::from_compressed(shape.map(|extent| extent as u64), mode, &starts, &indices, &values);
        let matrix = entries.unwrap().assemble().unwrap();
        assert!(matrix.to_dense::<f64>().unwrap() == wanted, "seed {seed}");
        assert_eq!(matrix.nnz() as usize, wanted.iter().filter(|&&value| value != 0.0).count(), "seed {seed}");
        let sums = goalc::tensor::Context::new().reduce((&matrix, &[0, 1]), &[0]).unwrap().to_dense::<f64>().unwrap();
        assert!(sums.into_iter().eq(wanted.chunks(shape[1]).map(|row| row.iter().sum::<f64>())), "seed {seed}");
    }
}

#[test]
fn malformed_compressed_arrays_are_refused() {
    for (starts, indices, cause) in [
        (&[0, 1][..], [0, 1], "2 index pointers do not fit"),
        (&[1, 1, 2], [0, 1], "must rise from 0"),
        (&[0, 2, 1], [0, 1], "must rise from 0"),
        (&[0, -1, 2], [0, 1], "must rise from 0"),
        (&[0, 1, 3], [0, 1], "must rise from 0"),
        (&[0, 1, 2], [0, -1], "entry 1 in mode 1 is outside 0..2"),
        (&[0, 1, 2], [2, 1], "entry 0 in mode 1 is outside 0..2"),
    ] {
        let error = Entries::from_compressed([2, 2], 0, starts, &indices, &[1.0, 2.0]).err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    }
}
