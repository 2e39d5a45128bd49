//! Tensor programs: the language, the planners, the engine and their commands.

mod chains;
mod command;
mod corpus;
#[path = "../support/corpus.rs"]
mod corpus_folder;
mod costs;
mod examples;
#[cfg(feature = "cuda")]
mod gpu;
mod gradients;
mod graphs;
mod language;
mod limits;
mod memory;
mod mlir;
mod naive;
mod networks;
mod numbers;
#[cfg(feature = "cuda")]
mod on_gpu;
mod plans;
mod random;
mod reuse;
mod saved;
mod stored;
#[path = "../support/structured.rs"]
mod structured;
mod symmetry;

use std::path::PathBuf;
use std::process::Command;

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Engine, Evaluation, Inputs, Program, Ranks, Tensor};

fn own_file(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Small integers, so that sums are exact in any order, at about this share of the positions.
fn random_tensor(shape: &[u64], density: f64, seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let count = shape.iter().map(|&extent| extent as f64).product::<f64>() * density;
    let values: Vec<f64> = (0..count.ceil() as usize).map(|_| [-2.0, -1.0, 1.0, 2.0, 3.0][rng.usize(..5)]).collect();
    if density == 1.0 {
        return Tensor::from_dense(shape, values).unwrap();
    }
    let indices: Vec<Vec<u64>> =
        shape.iter().map(|&extent| values.iter().map(|_| rng.u64(..extent)).collect()).collect();
    Tensor::from_coordinates(shape, &Vec::from_iter(indices.iter().map(Vec::as_slice)), values).unwrap()
}

fn elements(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dense().unwrap()
}

/// Runs a program on so many ranks, as threads, and gathers its results.
fn eval_on_ranks(count: usize, engine: &Engine, program: &Program, inputs: &Inputs) -> goalc::Result<Evaluation> {
    let on_rank = |world: &Communicator| {
        let mut ranks = Ranks::new(world);
        let mut engine = engine.on(&mut ranks);
        let inputs = engine.share_out(inputs)?;
        let plan = engine.plan(program, &inputs)?;
        engine.run(&plan, inputs).and_then(|results| engine.gather(results))
    };
    Communicator::threads(count, &Options::default(), on_rank).map(|mut all| all.swap_remove(0))
}

/// All of 1 to 9 ranks under `GOALC_THOROUGH`, and otherwise a sample.
fn rank_counts(sample: &[usize]) -> Vec<usize> {
    if std::env::var_os("GOALC_THOROUGH").is_some() { (1..=9).collect() } else { sample.to_vec() }
}

/// The command on so many MPI processes.
fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    let allowed = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    command.envs(allowed.map(|name| (name, "1"))).args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_goalc")]);
    command
}

/// The limit that a refusal says would do.
fn advised_limit(refusal: &goalc::Error) -> u64 {
    let advice = refusal.message().split_once("a limit of ").unwrap_or_else(|| panic!("no advice in: {refusal}")).1;
    advice.trim_end_matches(" would do").parse::<bytesize::ByteSize>().unwrap().as_u64()
}
