//! Seeded random programs against the naive interpreter.

use goalc::tensor::{Engine, Evaluation, Objective, Program};

use crate::naive::Case;
use crate::{advised_limit, elements, eval_on_ranks};

/// `GOALC_CASES` asks for a longer run.
pub fn cases() -> impl Iterator<Item = (u64, Case, Program)> {
    let count = std::env::var("GOALC_CASES").map_or(300, |count| count.parse().unwrap());
    (0..count).map(|seed| {
        let case = Case::new(seed);
        let mut program = Program::parse(&case.text).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        if seed % 4 == 0 {
            program = program.with_outputs(&case.assigned).unwrap();
        }
        (seed, case, program)
    })
}

pub fn check(seed: u64, case: &Case, results: goalc::Result<Evaluation>) -> String {
    let results = results.unwrap_or_else(|error| panic!("seed {seed}:\n{}{error}", case.text));
    let scale = case.arrays.values().flat_map(|array| &array.values).fold(1.0f64, |most, value| most.max(value.abs()));
    for (name, tensor) in results.iter() {
        let expected = &case.arrays[name];
        assert!(tensor.shape().iter().map(|&extent| extent as usize).eq(expected.shape.iter().copied()), "seed {seed}");
        for (got, wanted) in elements(tensor).into_iter().zip(&expected.values) {
            let close = (got - wanted).abs() <= 1e-9 * scale;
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
            explanations += &check(seed, &case, engine.eval(&program, &case.inputs));
        }
    }
    assert!(explanations.contains("in one pass") && explanations.contains(") where "), "the cases miss some steps");
}

#[test]
fn agree_at_the_least_memory_that_the_planner_names() {
    let mut looped = 0;
    for (seed, case, program) in cases() {
        let limit =
            Engine::new().memory(1).plan(&program, &case.inputs).map_or_else(|refusal| advised_limit(&refusal), |_| 1);
        let engine = Engine::new().memory(limit);
        assert!(engine.plan(&program, &case.inputs).unwrap().peak_bytes() <= limit);
        looped += usize::from(check(seed, &case, engine.eval(&program, &case.inputs)).contains(" for "));
    }
    assert!(looped > 50, "only {looped} cases had loops");
}

#[test]
fn agree_in_tiny_pieces() {
    let mut explanations = String::new();
    for (seed, case, program) in cases() {
        let plans = [6, 50, 400].map(|most| Engine::new().max_elements(most).plan(&program, &case.inputs));
        for plan in plans.into_iter().flatten().take(1) {
            explanations += &check(seed, &case, Engine::new().run(&plan, &case.inputs));
        }
    }
    assert!(explanations.matches("skip if").count() > 10 && explanations.matches(" for ").count() > 200);
}

#[test]
fn agree_on_1_to_9_ranks_whole_and_in_pieces() {
    for (seed, case, program) in cases().step_by(5) {
        let engines = [Engine::new().max_elements(200), Engine::new()];
        let engine = engines.iter().skip(seed as usize % 2).find(|engine| engine.plan(&program, &case.inputs).is_ok());
        check(seed, &case, eval_on_ranks(1 + seed as usize / 10 % 9, engine.unwrap(), &program, &case.inputs));
    }
}
