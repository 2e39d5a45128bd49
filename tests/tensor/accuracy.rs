//! Long sums through every kernel. All terms are equal, which is the worst case for rounding and has an exact answer.

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Assembly, Context, DType, Engine, Entries, Form, Norm, Pattern, Ranks, Subscripts, Tensor};

use crate::oracle::{METHODS, slices};

/// A running sum of this many tenths is wrong by a thousand roundings and more.
const LONG: u64 = 60_000;
/// What a running sum of a few hundred equal terms can lose, in units of the type's epsilon.
const ROUNDINGS: f64 = 40.0;

/// Checks that every nonzero is the sum of `terms` tenths, and that there are `count` of them.
fn assert_tenths(result: &Tensor, count: u64, terms: u64, case: &str) {
    assert_tenths_within(ROUNDINGS, result, count, terms, case);
}

fn assert_tenths_within(most_roundings: f64, result: &Tensor, count: u64, terms: u64, case: &str) {
    let (tenth, epsilon) = match result.dtype() {
        DType::F32 | DType::C64 => (f64::from(0.1f32), f64::from(f32::EPSILON)),
        _ => (0.1, f64::EPSILON),
    };
    let values = result.to_coordinates::<f64>().unwrap().1;
    assert_eq!(values.len() as u64, count, "{case}");
    for value in values {
        let roundings = (value / (tenth * terms as f64) - 1.0).abs() / epsilon;
        assert!(roundings <= most_roundings, "{case}: {value} is off by {roundings} roundings in {}", result.dtype());
    }
}

fn full(shape: &[u64], value: f64, dtype: DType, form: Form) -> Tensor {
    let values = vec![value; shape.iter().product::<u64>() as usize];
    Tensor::from_dense(shape, values).unwrap().cast(dtype).unwrap().into_form(form).unwrap()
}

/// Runs an einsum whose first operand holds tenths and whose others hold ones, in every combination of forms.
pub fn check_einsum(context: &Context, einsum: &str, extents: &[(char, u64)], dtype: DType, roundings: f64) {
    let extent = |letter: char| extents.iter().find(|known| known.0 == letter).unwrap().1;
    let (inputs, output) = einsum.split_once("->").unwrap();
    let count: u64 = output.chars().map(extent).product();
    let terms = extents.iter().map(|known| known.1).product::<u64>() / count;
    let labels = Subscripts::parse(einsum).unwrap();
    for sparse_operands in 0..1 << labels.inputs.len().min(2) {
        let operand = |(number, letters): (usize, &str)| {
            let form = if sparse_operands >> number & 1 == 1 { Form::Coordinates } else { Form::Dense };
            full(&Vec::from_iter(letters.chars().map(extent)), if number == 0 { 0.1 } else { 1.0 }, dtype, form)
        };
        let tensors: Vec<Tensor> = inputs.split(',').enumerate().map(operand).collect();
        let operands: Vec<_> = tensors.iter().zip(labels.inputs.iter().map(Vec::as_slice)).collect();
        let result = match operands[..] {
            [only] => context.reduce(only, &labels.output),
            [a, b] => context.contract(a, b, &labels.output),
            _ => context.fused(operands[0], &operands[1..], &labels.output),
        };
        assert_tenths_within(roundings, &result.unwrap(), count, terms, &format!("{einsum} {tensors:?} {context:?}"));
    }
}

/// Einsums with long sums, in each role that a summed index can have.
pub const EINSUMS: &[(&str, &[(char, u64)])] = &[
    ("k->", &[('k', LONG)]),
    ("ik->i", &[('i', 3), ('k', LONG)]),
    ("ki->i", &[('i', 5), ('k', LONG)]),
    ("kil->i", &[('i', 2), ('k', LONG / 3), ('l', 3)]),
    ("k,k->", &[('k', LONG)]),
    ("ik,k->i", &[('i', 3), ('k', LONG)]),
    ("ki,k->i", &[('i', 5), ('k', LONG)]),
    ("kl,lk->", &[('k', 300), ('l', 200)]),
    ("ik,kj->ij", &[('i', 4), ('j', 5), ('k', LONG)]),
    ("ik,kj->ij", &[('i', 33), ('j', 32), ('k', 2_000)]),
    ("kil,kjl->ij", &[('i', 2), ('j', 2), ('k', LONG / 50), ('l', 50)]),
    ("i,ik,ik->i", &[('i', 3), ('k', LONG)]),
    ("i,ikj,k->ij", &[('i', 2), ('j', 16), ('k', LONG / 4)]),
    ("ik,kj,ij->ij", &[('i', 2), ('j', 4), ('k', LONG)]),
];

#[test]
fn every_kernel_keeps_long_sums_accurate() {
    for (number, (einsum, extents)) in EINSUMS.iter().enumerate() {
        let methods = if einsum.matches(',').count() == 1 { &METHODS[1..] } else { &METHODS[..1] };
        for (turn, &method) in methods.iter().enumerate() {
            let dtypes = [DType::F32, DType::F64, DType::C64];
            let dtypes = if turn == 0 { &dtypes[..] } else { &dtypes[(number + turn) % 2..][..1] };
            dtypes
                .iter()
                .for_each(|&dtype| check_einsum(&Context::new().method(method), einsum, extents, dtype, ROUNDINGS));
        }
    }
}

#[test]
fn a_sum_of_ones_passes_the_largest_integer_that_f32_can_count_to() {
    let ones = Tensor::filled(&[20_000_000], 1f32);
    assert_eq!(Context::new().reduce((&ones, &[0]), &[]).unwrap().to_dense::<f32>().unwrap(), [2e7]);
}

/// Each row of the second operand has one of many long columns, and one short column of its own.
#[test]
fn long_columns_are_summed_accurately_among_short_ones() {
    for (long_columns, terms) in [(1, LONG), (300, 1_000)] {
        let depth = long_columns * terms;
        let inners: Vec<u64> = (0..depth).chain(0..depth).collect();
        let columns: Vec<u64> =
            (0..depth).map(|k| k % long_columns).chain((0..depth).map(|k| long_columns + k)).collect();
        let shape = [depth, long_columns + depth];
        let b = Tensor::from_coordinates(&shape, &slices(&[inners, columns]), vec![1f32; 2 * depth as usize]).unwrap();
        let a = full(&[2, depth], 0.1, DType::F32, Form::Coordinates);
        for method in [METHODS[2], METHODS[3], METHODS[4]] {
            let product = Context::new().method(method).contract((&a, &[0, 1]), (&b, &[1, 2]), &[0, 2]).unwrap();
            let case = format!("{method:?}");
            assert_tenths(&product.slice(1, 0..long_columns).unwrap(), 2 * long_columns, terms, &case);
            assert_tenths(&product.slice(1, long_columns..shape[1]).unwrap(), 2 * depth, 1, &case);
        }
    }
}

#[test]
fn every_assembly_adds_many_duplicates_accurately_and_alike() {
    for rows_alternate in [false, true] {
        let row = |entry: u64| if rows_alternate { entry % 200 } else { entry / 2_000 };
        let entries = 0..400_000;
        let indices = [entries.clone().map(row).collect(), entries.map(|entry| entry / 200 % 2).collect::<Vec<u64>>()];
        let values = vec![0.1f32; indices[0].len()];
        let expected = Pattern::new(&[200, 2], &slices(&indices)).unwrap().assemble(&values).unwrap();
        assert_tenths(&expected, 400, 1_000, "a pattern");
        for method in [Assembly::Automatic, Assembly::SortAndReduce, Assembly::MergeRows] {
            let sums = Entries::new(&[200, 2], &slices(&indices), values.clone())
                .unwrap()
                .assemble_as(Form::Coordinates, method)
                .unwrap();
            assert_eq!(sums.to_dense::<f32>().unwrap(), expected.to_dense::<f32>().unwrap(), "{method:?}");
        }
    }
}

#[test]
fn summaries_and_sums_of_many_tensors_are_accurate() {
    let tenths = full(&[LONG], 0.1, DType::F64, Form::Coordinates);
    assert_tenths(&Tensor::scalar(tenths.sum().re), 1, LONG, "the sum");
    assert_tenths(&Tensor::scalar(tenths.norm(Norm::One)), 1, LONG, "the 1-norm");
    assert_tenths(&Tensor::scalar(tenths.norm(Norm::Frobenius).powi(2) * 10.0), 1, LONG, "the 2-norm");
    let terms = vec![full(&[2], 0.1, DType::F32, Form::Dense); 5_000];
    assert_tenths(&Context::new().sum(&terms).unwrap(), 2, 5_000, "a sum of tensors");
}

#[test]
fn a_sum_over_many_slices_is_accurate() {
    let program = goalc::tensor::Program::parse("s[j] = relu(x[i] * y[j])").unwrap();
    for form in [Form::Dense, Form::Coordinates] {
        let inputs = goalc::tensor::Inputs::new()
            .with("x", full(&[5_000], 0.1, DType::F32, form))
            .with("y", full(&[2], 1.0, DType::F32, form));
        let engine = Engine::new().max_elements(2);
        let results = engine.run(&engine.plan(&program, &inputs).unwrap(), &inputs).unwrap();
        assert_tenths(&results["s"], 2, 5_000, "slices");
    }
}

#[test]
fn a_sum_over_ranks_is_accurate() {
    let tenths = full(&[LONG], 0.1, DType::F32, Form::Coordinates);
    let sums = Communicator::threads(3, &Options::default(), |world| {
        let mut ranks = Ranks::new(world);
        let own: Vec<u64> = (world.rank() as u64..LONG).step_by(3).collect();
        let spread = ranks.assemble(Entries::new(tenths.shape(), &[&own], vec![0.1f32; own.len()])?)?;
        let ones = ranks.assemble(Entries::new(tenths.shape(), &[&own], vec![1f32; own.len()])?)?;
        let dot = ranks.contract((&spread, &[0]), (&ones, &[0]), &[])?;
        ranks.gather(&dot)
    });
    assert_tenths(&sums.unwrap()[0], 1, LONG, "ranks");
}
