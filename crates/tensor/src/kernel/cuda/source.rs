//! Writes the definitions that make `pass.cu` the kernel of one formula.
//!
//! They hold only small numbers and names of goalc's own. Extents, strides and a formula's constants are arguments, so
//! that one compiled kernel serves them all.

use std::fmt::Write;

use goalc_device::DeviceArray;
use goalc_device::compile::Module;

use super::kernels::PASS;
use super::lists::Indices;
use super::pass::{Array, Found};
use super::teams::Teams;
use crate::kernel::Comparison;
use crate::kernel::sweep::{Binary, Constant, Formula, Reduction, Step, Sweep};
use crate::{DType, Function};

/// The functions that `formulas.cuh` has for complex values.
const COMPLEX_FUNCTIONS: [Function; 8] = {
    use Function::*;
    [Abs, Relu, Nonzero, Conj, Real, Imag, IsNan, IsInf]
};

/// Whether a GPU can compute a formula in this type.
pub fn has_kernel(formula: &Formula, dtype: DType) -> bool {
    formula.steps.iter().all(|step| match *step {
        Step::Apply(function, _) if dtype.is_complex() => COMPLEX_FUNCTIONS.contains(&function),
        Step::Apply(function, _) => function.result_type(dtype) == dtype,
        Step::Binary(Binary::Power | Binary::Mod | Binary::Atan2, ..) => !dtype.is_complex(),
        _ => true,
    })
}

/// The bits of the value where no point takes part, and then of the formula's constants.
pub fn constants(sweep: &Sweep) -> impl Iterator<Item = u64> {
    let own =
        sweep.formula.steps.iter().filter_map(|step| if let Step::Constant(own) = step { Some(*own) } else { None });
    std::iter::once(sweep.otherwise).chain(own).map(|constant: Constant| match sweep.dtype {
        DType::I64 => constant.to::<i64>().cast_unsigned(),
        _ => constant.to::<f64>().to_bits(),
    })
}

/// Whether a NaN in any step of a sweep is certain to reach its result.
pub fn is_sum_of_products(sweep: &Sweep) -> bool {
    let is_plain = |step: &Step| matches!(step, Step::Operand(_) | Step::Constant(_) | Step::Binary(Binary::Times, ..));
    sweep.reduction == Reduction::Sum && sweep.formula.steps.len() > 1 && sweep.formula.steps.iter().all(is_plain)
}

/// `used` has for each array a bit for each sparse mode that it strides along.
pub fn definitions(
    sweep: &Sweep,
    arrays: &[Array],
    used: &[u64],
    teams: &Teams,
    [modes, kept, reduced]: [usize; 3],
) -> String {
    let (operands, mut text) = (arrays.len() - 1, String::with_capacity(1024));
    text.push_str(if teams.is_wide { "typedef u64 Offset;\n" } else { "typedef u32 Offset;\n" });
    let numbers = [
        ("OPERANDS", operands),
        ("CONDITIONS", sweep.conditions),
        ("CONSTANTS", constants(sweep).count() - 1),
        ("REDUCTION", sweep.reduction as usize),
        ("IS_INTEGER", (sweep.dtype == DType::I64).into()),
        ("MODES", modes),
        ("KEPT", kept),
        ("REDUCED", reduced),
        ("TARGET_MODES", used[operands] as usize),
        ("HAS_ROWS", teams.has_rows.into()),
        ("VECTOR", teams.vector),
        ("IS_VECTOR_REDUCED", teams.is_vector_reduced.into()),
        ("INNER_LANES", teams.inner_lanes),
        ("ENTRY_LANES", teams.entry_lanes),
        ("LOADS_AHEAD", teams.loads_ahead),
        ("IS_COMPENSATED", teams.is_compensated.into()),
        ("IS_OPTIMISTIC", teams.is_optimistic.into()),
        ("HAS_ROUNDS", (teams.rounds > 1).into()),
        ("REDUCED_ARRAYS", teams.reduced_arrays),
        ("REPAIRS", teams.repairs.into()),
    ];
    for (name, number) in numbers {
        text.extend(["#define ", name, " ", itoa::Buffer::new().format(number), "\n"]);
    }
    text.push_str("#define EACH_OPERAND(DO)");
    for (number, array) in arrays[..operands].iter().enumerate() {
        let found = match array.found {
            Found::Dense => "DENSE",
            Found::InOrder => "IN_ORDER",
            Found::Permuted(_) => "PERMUTED",
            Found::Searched(_) => "SEARCHED",
        };
        _ = write!(
            text,
            " DO({number}, {}, {found}, {}, {})",
            array.dtype.name(),
            used[number],
            teams.are_vectors[number]
        );
    }
    text.push_str("\n#define FORMULA");
    write_formula(&sweep.formula, &mut text);
    text
}

/// Statements that define `value`, given the operands' values in `x`.
fn write_formula(formula: &Formula, text: &mut String) {
    let mut constants = 0;
    for (number, step) in formula.steps.iter().enumerate() {
        _ = write!(text, " T s{number} = ");
        _ = match *step {
            Step::Operand(operand) => write!(text, "x[{operand}];"),
            Step::Constant(_) => {
                constants += 1;
                write!(text, "constant(a, {constants});")
            }
            Step::Apply(function, x) => write!(text, "of_{}(s{x});", function.name()),
            Step::Binary(binary, x, y) => match binary {
                Binary::Plus => write!(text, "s{x} + s{y};"),
                Binary::Minus => write!(text, "s{x} - s{y};"),
                Binary::Times => write!(text, "multiply(s{x}, s{y});"),
                Binary::Over => write!(text, "over(s{x}, s{y});"),
                Binary::Power => write!(text, "power(s{x}, s{y});"),
                Binary::Maximum => write!(text, "maximum(s{x}, s{y});"),
                Binary::Minimum => write!(text, "minimum(s{x}, s{y});"),
                Binary::Mod => write!(text, "mod(s{x}, s{y});"),
                Binary::Atan2 => write!(text, "angle(s{x}, s{y});"),
                Binary::Compare(comparison) => write!(text, "compare<{}>(s{x}, s{y});", comparison.bits()),
            },
        };
    }
    _ = writeln!(text, " T value = s{};", formula.steps.len() - 1);
}

/// For tests without a GPU: a pass for each type, with every step that it has a kernel for.
pub fn samples() -> impl Iterator<Item = Module<'static>> {
    [DType::I64, DType::F32, DType::F64, DType::C64, DType::C128].into_iter().enumerate().map(|(number, dtype)| {
        use Binary::*;
        let binaries = [Plus, Minus, Times, Over, Power, Maximum, Minimum, Mod, Atan2, Compare(Comparison::LESS)];
        let all = Function::ALL
            .map(|(_, function)| Step::Apply(function, 0))
            .into_iter()
            .chain(binaries.map(|binary| Step::Binary(binary, 0, 1)));
        let own = all.filter(|&step| has_kernel(&Formula { steps: vec![step] }, dtype));
        let formula =
            Formula { steps: [Step::Operand(0), Step::Constant(Constant::ONE)].into_iter().chain(own).collect() };
        let sweep = Sweep { conditions: 1, reduction: Reduction::ALL[number % 4].1, ..Sweep::of(formula, dtype) };
        let array = |(dtype, found)| Array { values: DeviceArray::null(), dtype, found, block: 1 };
        let arrays =
            [(DType::C64, Found::Searched(Indices::null())), (DType::I64, Found::InOrder), (dtype, Found::Dense)]
                .map(array);
        let teams = Teams {
            has_rows: number % 2 == 0,
            is_wide: number == 1,
            vector: 16 / dtype.size(),
            are_vectors: vec![false; 2],
            inner_lanes: 2,
            entry_lanes: 1,
            loads_ahead: 2,
            is_compensated: number == 4,
            ..Teams::default()
        };
        PASS.of(dtype.name()).defining(definitions(&sweep, &arrays, &[1, 0, 0], &teams, [1, 2, 1]).leak())
    })
}
