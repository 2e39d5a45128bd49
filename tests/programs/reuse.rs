//! Results that are kept from one call to the next.

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Context, Engine, Inputs, Program, Ranks, Tensor};

use crate::naive::{Case, Kind};
use crate::random::check;
use crate::{elements, random_tensor};

const PROGRAM: &str = "M[i,k] = abs(sum(j: A[i,j] * B[j,k]))\ny[i] = M[i,k] * x[k]";
const SIDE: u64 = 200;

fn inputs() -> Inputs {
    let matrix = |seed| random_tensor(&[SIDE, SIDE], 1.0, seed);
    Inputs::new().with("A", matrix(1)).with("B", matrix(2)).with("x", random_tensor(&[SIDE], 1.0, 3))
}

#[test]
fn what_depends_only_on_unchanged_inputs_is_computed_twice_and_then_kept() {
    let (program, mut inputs, engine) = (Program::parse(PROGRAM).unwrap(), inputs(), Engine::new());
    let plan = engine.plan(&program, &inputs).unwrap();
    let repeats_product = |(seed, changed): (u64, &str)| {
        let shape: &[u64] = if changed == "x" { &[SIDE] } else { &[SIDE, SIDE] };
        inputs.insert(changed, random_tensor(shape, 1.0, seed));
        let results = engine.run(&plan, &inputs).unwrap();
        assert_eq!(elements(&results["y"]), elements(&Engine::new().eval(&program, &inputs).unwrap()["y"]));
        results.multiply_adds() > SIDE.pow(3)
    };
    let repeats = Vec::from_iter((10..).zip(["x", "x", "x", "x", "B", "x", "x"]).map(repeats_product));
    assert_eq!(repeats, [true, true, false, false, true, true, false]);

    // A clone shares what is kept, but that was computed under another threshold.
    assert!(engine.clone().drop_below(0.5).run(&plan, &inputs).unwrap().multiply_adds() > SIDE.pow(3));
}

#[test]
fn ranks_keep_such_results_too() {
    let (program, engine) = (Program::parse(PROGRAM).unwrap(), Engine::new());
    let repeats = Communicator::threads(3, &Options::default(), |world| {
        let (mut ranks, mut inputs, mut repeats) = (Ranks::new(world), inputs(), Vec::new());
        let mut on_ranks = engine.on(&mut ranks);
        let mut shares = on_ranks.share_out(&inputs)?;
        let plan = on_ranks.plan(&program, &shares)?;
        for (seed, changed) in (10..).zip(["x", "x", "x", "x", "B", "x", "x"]) {
            let tensor = random_tensor(if changed == "x" { &[SIDE] } else { &[SIDE, SIDE] }, 1.0, seed);
            inputs.insert(changed, tensor.clone());
            shares.retain(|(name, _)| name != changed);
            shares.extend(on_ranks.share_out(&Inputs::new().with(changed, tensor))?);
            let results = on_ranks.run(&plan, shares.clone())?;
            repeats.push(results.multiply_adds() > SIDE.pow(3));
            let (found, expected) = (on_ranks.gather(results)?, Engine::new().eval(&program, &inputs)?);
            let mut pairs = elements(&found["y"]).into_iter().zip(elements(&expected["y"]));
            assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-9));
        }
        Ok(repeats)
    });
    assert_eq!(repeats.unwrap(), [[true, true, false, false, true, true, false]; 3]);
}

#[test]
fn nothing_is_kept_if_no_input_changes_or_there_is_no_room() {
    let (program, mut inputs) = (Program::parse(PROGRAM).unwrap(), inputs());
    let (engine, plan) = (Engine::new(), Engine::new().plan(&program, &inputs).unwrap());
    assert!((0..4).all(|_| engine.run(&plan, &inputs).unwrap().multiply_adds() > SIDE.pow(3)));

    let engine = Engine::new().memory(plan.peak_bytes() * 4 / 3 + 1000);
    for seed in 0..4 {
        inputs.insert("x", random_tensor(&[SIDE], 1.0, seed));
        assert!(engine.run(&plan, &inputs).unwrap().multiply_adds() > SIDE.pow(3));
    }
}

#[test]
fn random_programs_stay_right_while_one_input_is_replaced_by_copies() {
    let mut skipping = 0;
    for seed in 0..60 {
        let case = Case::of_kind(seed, Kind::Structured);
        let (program, engine) = (Program::parse(&case.text).unwrap(), Engine::new());
        let (plan, mut inputs) = (engine.plan(&program, &case.inputs).unwrap(), case.inputs.clone());
        for _ in 0..3 {
            let name = program.inputs()[seed as usize % program.inputs().len()];
            let negated = |tensor: &Tensor| Context::new().negate(tensor).unwrap();
            let opposite = negated(case.inputs.get(name).unwrap());
            inputs.insert(name, negated(&opposite));
            skipping += check(seed, &case, engine.run(&plan, &inputs)).matches("kept from the last call").count();
        }
    }
    assert!(skipping > 10, "only {skipping} stages were skipped");
}
