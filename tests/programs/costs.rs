//! The machine's table of costs reaches the kernels, the planner and the ranks.

use goalc::model::Machine;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Engine, Inputs, Program, Ranks};

use crate::{elements, random_tensor};

const SIDE: u64 = 200;

/// Machines on which a product of fairly full sparse matrices is far cheaper by GEMM, and far dearer.
fn machines() -> [Machine; 2] {
    [1e-6, 1e3].map(|gemm| {
        let mut machine = Machine::default();
        machine.cpu.gemm_multiply_add = gemm;
        (machine.cpu.scalar_multiply_add, machine.cpu.vector_multiply_add) = (5.0, 5.0);
        machine
    })
}

fn product() -> (Program, Inputs) {
    let [a, b] = [1, 2].map(|seed| random_tensor(&[SIDE, SIDE], 0.1, seed));
    (Program::parse("C[i,k] = A[i,j] * B[j,k]").unwrap(), Inputs::new().with("A", a).with("B", b))
}

#[test]
fn costs_choose_the_plan_and_the_kernel_but_not_the_result() {
    let (program, inputs) = product();
    let [dense, sparse] = machines().map(|machine| {
        let engine = Engine::new().machine(&machine);
        let plan = engine.plan(&program, &inputs).unwrap();
        (plan.multiply_adds(), engine.run(&plan, &inputs).unwrap())
    });
    assert_eq!((dense.0, dense.1.multiply_adds()), (SIDE.pow(3) as f64, SIDE.pow(3)));
    assert!(sparse.0 < dense.0 / 4.0 && sparse.1.multiply_adds() < SIDE.pow(3) / 4);
    assert_eq!(elements(&dense.1["C"]), elements(&sparse.1["C"]));
}

#[test]
fn ranks_take_the_costs_of_their_communicator() {
    let (program, inputs) = product();
    let [dense, sparse] = machines().map(|machine| {
        let mut options = Options::default();
        options.machine = Some(machine);
        let on_rank = |world: &Communicator| {
            let mut ranks = Ranks::new(world);
            let mut engine = Engine::new().on(&mut ranks);
            let inputs = engine.share_out(&inputs)?;
            let plan = engine.plan(&program, &inputs)?;
            Ok(engine.run(&plan, inputs)?.multiply_adds())
        };
        Communicator::threads(2, &options, on_rank).unwrap()[0]
    });
    assert!(sparse < dense / 4, "{sparse} and {dense}");
}
