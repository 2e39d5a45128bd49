//! Seeded random programs against the naive interpreter.

use std::sync::LazyLock;

use goalc::tensor::{Engine, Evaluation, Inputs, Objective, Program};

use crate::naive::{Case, Kind};
use crate::{advised_limit, elements, eval_on_ranks, random_tensor};

/// `GOALC_CASES` asks for a longer run. The naive interpreter is slow, so all tests share its results.
pub fn cases() -> impl Iterator<Item = (u64, &'static Case, Program)> {
    static CASES: LazyLock<Vec<(u64, Case, Program)>> = LazyLock::new(|| generated().collect());
    CASES.iter().map(|(seed, case, program)| (*seed, case, program.clone()))
}

fn generated() -> impl Iterator<Item = (u64, Case, Program)> {
    let count = std::env::var("GOALC_CASES").map_or(300, |count| count.parse().unwrap());
    let plain = (0..count).map(|seed| (seed, Kind::Plain));
    let general =
        (count..count + count / 3).map(|seed| (seed, [Kind::General, Kind::NotFinite][seed as usize % 3 / 2]));
    plain.chain(general).map(|(seed, kind)| {
        let case = Case::of_kind(seed, kind);
        let mut program = Program::parse(&case.text).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        if seed % 4 == 0 {
            program = program.with_outputs(&case.assigned).unwrap();
        }
        (seed, case, program)
    })
}

pub fn check(seed: u64, case: &Case, results: goalc::Result<Evaluation>) -> String {
    let results = results.unwrap_or_else(|error| panic!("seed {seed}:\n{}{error}", case.text));
    let finite = case.arrays.values().flat_map(|array| &array.values).filter(|value| value.is_finite());
    let scale = finite.fold(1.0f64, |most, value| most.max(value.abs()));
    for (name, tensor) in results.iter() {
        let expected = &case.arrays[name];
        assert!(tensor.shape().iter().map(|&extent| extent as usize).eq(expected.shape.iter().copied()), "seed {seed}");
        for (got, wanted) in elements(tensor).into_iter().zip(&expected.values) {
            let close = (got - wanted).abs() <= 1e-9 * scale || got == *wanted || got.is_nan() && wanted.is_nan();
            assert!(close, "seed {seed}: {name} has {got}, not {wanted}\n{}{}", case.text, results.explain());
        }
    }
    results.explain()
}

#[test]
fn agree_fused_and_not() {
    let mut explanations = String::new();
    for (seed, case, program) in cases() {
        for engine in [Engine::new(), Engine::new().fuse(false), Engine::new().objective(Objective::Operations)] {
            explanations += &check(seed, case, engine.eval(&program, &case.inputs));
        }
    }
    assert!(explanations.contains("in one pass") && explanations.contains(") where "), "the cases miss some steps");
}

#[test]
fn ambiguous_brackets_are_refused_with_two_forms_that_parse() {
    let statements = Vec::from_iter((0..150).flat_map(|seed| Case::new(seed).ambiguous));
    assert!(statements.len() > 5);
    for statement in statements {
        let error = Program::parse(&statement).unwrap_err().to_string();
        let forms = Vec::from_iter(error.lines().filter_map(|line| Some(line.split_once("write: ")?.1)));
        assert!(error.contains("this bracket is ambiguous") && forms.len() == 2, "{error}");
        for form in forms {
            // Another bracket, or another index, may be ambiguous too.
            let refusal = Program::parse(&format!("r = {form}")).err();
            assert!(refusal.is_none_or(|error| error.message().contains("ambiguous")), "{form}");
        }
    }
}

#[test]
fn agree_at_the_least_memory_that_the_planner_names() {
    let mut looped = 0;
    for (seed, case, program) in cases() {
        let limit =
            Engine::new().memory(1).plan(&program, &case.inputs).map_or_else(|refusal| advised_limit(&refusal), |_| 1);
        let engine = Engine::new().memory(limit);
        let plan = engine.plan(&program, &case.inputs).unwrap();
        assert!(plan.peak_bytes() <= limit, "seed {seed}, in {limit} bytes:\n{}{plan}", case.text);
        looped += usize::from(check(seed, case, engine.eval(&program, &case.inputs)).contains(" for "));
    }
    assert!(looped > 50, "only {looped} cases had loops");
}

#[test]
fn agree_in_tiny_pieces() {
    let mut explanations = String::new();
    for (seed, case, program) in cases() {
        let plans = [6, 50, 400].map(|most| Engine::new().max_elements(most).plan(&program, &case.inputs));
        for plan in plans.into_iter().flatten().take(1) {
            explanations += &check(seed, case, Engine::new().run(&plan, &case.inputs));
        }
    }
    assert!(explanations.matches("skip if").count() > 10 && explanations.matches(" for ").count() > 200);
}

#[test]
fn large_operands_travel_in_stages_at_the_least_memory_that_ranks_name() {
    let mut explanations = String::new();
    for (text, shapes, density, ranks) in [
        ("C[i,k] = A[i,j] * B[j,k]", [&[420, 400][..], &[400, 380]], 1.0, 8),
        ("C[i,k] = A[i,j] * B[j,k]", [&[40, 6000], &[6000, 30]], 1.0, 3),
        ("C[i,j] = A[i,j] - A[j,i] + B[i]", [&[500, 500], &[500]], 1.0, 4),
        ("C[i,k] = A[i,j,l] * B[l,k,j]", [&[60, 300, 90], &[90, 50, 300]], 0.03, 6),
    ] {
        let [a, b] = [0, 1].map(|side| random_tensor(shapes[side], density, side as u64));
        let (program, inputs) = (Program::parse(text).unwrap(), Inputs::new().with("A", a).with("B", b));
        for engine in [0.0, 20.0].map(|least| Engine::new().fuse(false).drop_below(least)) {
            let expected = engine.eval(&program, &inputs).unwrap();
            let limit = advised_limit(&eval_on_ranks(ranks, &engine.clone().memory(1), &program, &inputs).unwrap_err());
            let results = eval_on_ranks(ranks, &engine.memory(limit), &program, &inputs).unwrap();
            assert!(elements(&results["C"]) == elements(&expected["C"]), "{text}\n{}", results.explain());
            explanations += &results.explain();
        }
    }
    let has = |words: &[&str]| explanations.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has(&["stages of the sum", "rounds"]) && has(&["elementwise", "stages"]), "{explanations}");
}

#[test]
fn agree_on_1_to_9_ranks_whole_and_in_pieces() {
    let mut runs_in_pieces = 0;
    for (seed, case, program) in cases().step_by(5) {
        let run = |engine: &Engine| eval_on_ranks(1 + seed as usize / 10 % 9, engine, &program, &case.inputs);
        let is_planned =
            |outcome: &goalc::Result<_>| !outcome.as_ref().is_err_and(|e| e.message().starts_with("no plan"));
        let in_pieces = (seed % 2 == 0).then(|| run(&Engine::new().max_elements(200))).filter(is_planned);
        runs_in_pieces += usize::from(in_pieces.is_some());
        check(seed, case, in_pieces.unwrap_or_else(|| run(&Engine::new())));
    }
    assert!(4 * runs_in_pieces >= cases().step_by(5).count(), "only {runs_in_pieces} ran in pieces");
}
