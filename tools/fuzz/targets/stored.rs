//! Networks, both kinds of plan, machines and tunings. What is read is also used.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use goalc::collective::Tuning;
use goalc::lang::{Instance, Template};
use goalc::model::{Machine, simulate};
use goalc::tensor::{Engine, Inputs, Network, NetworkPlan, Program, Tensor};
use goalc_fuzz::{accepted, in_file, use_one_thread};

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |bytes: &[u8]| {
    let file = in_file(bytes);
    network(file);
    plan(file);
    machine(file);
    accepted(Tuning::open(file));
});

fn network(file: &Path) {
    let Some(network) = accepted(Network::read(file)) else { return };
    for steps in 0..6 {
        let chain = (0..steps).map(|step| [if step == 0 { 0 } else { steps + step }, step + 1]).collect();
        accepted(NetworkPlan::new(&network, chain, &[""; 0])).map(|plan| format!("{plan:#}"));
    }
}

/// The program and the shapes are those of the sample plans.
fn plan(file: &Path) {
    static PROGRAM: LazyLock<Program> =
        LazyLock::new(|| Program::parse("r[i,m] = A[i,j] * B[j,k] * C[k,l] * D[l,m]").unwrap());
    let shapes = [("A", [3, 6]), ("B", [6, 5]), ("C", [5, 6]), ("D", [6, 2])];
    let inputs = shapes.iter().fold(Inputs::new(), |all, (name, shape)| all.with(name, Tensor::filled(shape, 1.0)));
    let engine = Engine::new().memory(1 << 30);
    if let Some(plan) = accepted(engine.read_plan(file, &PROGRAM, &inputs)) {
        std::hint::black_box(plan.to_string());
        assert_eq!(engine.run(&plan, inputs).unwrap()["r"].to_dense::<f64>().unwrap(), [180.0; 6]);
    }
}

fn machine(file: &Path) {
    if let Some(machine) = accepted(Machine::open(file)) {
        let instance = Instance::new().hosts(machine.placement(3));
        let schedule = Template::open("allreduce/two_level").unwrap().instantiate(&instance).unwrap();
        // A topology may have another number of ranks.
        let outcome = simulate(&schedule, &machine);
        assert!(outcome.is_ok() || machine.ensure_ranks(3).is_err(), "{:?}", outcome.err());
    }
}
