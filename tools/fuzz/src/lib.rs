//! What the targets share.

use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;

use goalc::lang::{Instance, Template};
use goalc::schedule::Schedule;
use goalc::tensor::{Engine, Inputs, Program, ReadOptions, Tensor};
use tempfile::NamedTempFile;

/// Keeps the tensor engine on the thread whose coverage is measured.
pub fn use_one_thread() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

/// A refusal is a right answer, if it can be shown.
pub fn accepted<T>(result: goalc::Result<T>) -> Option<T> {
    result.map_err(|error| black_box(error.to_string())).ok()
}

pub fn in_file(bytes: &[u8]) -> &'static Path {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), bytes).unwrap();
    FILE.path()
}

/// A right schedule must read back from its own text as the same, right, schedule.
pub fn check_and_reprint(schedule: &Schedule) {
    if accepted(goalc::check::check(schedule)).is_some() {
        let text = schedule.to_string();
        let again = Template::parse("printed", &*text).unwrap().instantiate(&Instance::new()).unwrap();
        assert_eq!(again.to_string(), text);
        goalc::check::check(&again).unwrap();
    }
}

pub fn read_tensor(bytes: &[u8], options: ReadOptions) {
    let entries = accepted(options.read(in_file(bytes)));
    if let Some(tensor) = entries.and_then(|entries| accepted(entries.assemble())) {
        assert!(tensor.nnz() <= tensor.stored());
    }
}

/// Plans and runs a program, if inputs of one small extent suit it.
pub fn evaluate(program: &Program) {
    let text = program.to_string();
    let order = |name: &str| {
        let subscripts = text.split_once(&format!("{name}[")).and_then(|(_, rest)| rest.split(']').next());
        subscripts.map_or(0, |subscripts| subscripts.split_terminator(',').count().min(6))
    };
    let mut inputs = Inputs::new();
    program.inputs().iter().for_each(|name| inputs.insert(name, Tensor::filled(&vec![3; order(name)], 2.0)));
    let engine = Engine::new().memory(1 << 20);
    if let Some(plan) = accepted(engine.plan(program, &inputs)).filter(|plan| plan.seconds() < 1e-3) {
        accepted(engine.run(&plan, inputs));
    }
}
