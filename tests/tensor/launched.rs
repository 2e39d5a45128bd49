//! `goalc contract` and `goalc eval` on several ranks: as threads and, in a build with MPI, under `mpirun`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use goalc::tensor::{Context, DType, Tensor};
use serde_json::Value;

use crate::command::goalc;
use crate::corpus_folder::corpus;
use crate::oracle::*;

const GOALC: &str = env!("CARGO_BIN_EXE_goalc");

/// Runs a command in each way of starting ranks, in a folder of its own with copies of some files.
fn launches(ranks: usize, inputs: &Path, arguments: &str) -> impl Iterator<Item = (tempfile::TempDir, Output)> {
    let mut threads = Command::new(GOALC);
    threads.args(arguments.split(' ')).arg(format!("--ranks={ranks}"));
    let mut processes = Command::new("mpirun");
    processes.args(["-n", &ranks.to_string(), GOALC]).args(arguments.split(' '));
    processes.envs(
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
            .map(|name| (name, "1")),
    );
    [threads].into_iter().chain(cfg!(feature = "mpi").then_some(processes)).map(move |mut command| {
        let folder = tempfile::tempdir().unwrap();
        for file in inputs.read_dir().unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let output = command.current_dir(folder.path()).output().unwrap();
        (folder, output)
    })
}

fn fields(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn schedules(folder: &Path) -> Vec<String> {
    folder
        .join("goal")
        .read_dir()
        .unwrap()
        .map(|file| format!("goal/{}", file.unwrap().file_name().display()))
        .collect()
}

fn matrix() -> (tempfile::TempDir, Tensor) {
    let (inputs, a) = (tempfile::tempdir().unwrap(), Random::new(0).entries(&[700, 700], 20_000, DType::F64));
    a.write(inputs.path().join("a.mtx")).unwrap();
    (inputs, contract(&Context::new(), "ij,jk->ik", &a, &a).unwrap())
}

#[test]
fn a_product_is_written_and_its_schedules_pass_the_checks() {
    let (inputs, expected) = matrix();
    for (ranks, option) in [(2, "--no-optimize"), (5, "--repeat=1")] {
        let arguments = format!("contract ij,jk->ik a.mtx a.mtx -o c.tns --json --emit-goal goal {option}");
        for (folder, output) in launches(ranks, inputs.path(), &arguments) {
            assert!(fields(&output)["bytes_sent"].as_u64() > Some(8 * 19_000));
            assert!(nonzeros(&Tensor::read(folder.path().join("c.tns")).unwrap()) == nonzeros(&expected));
            assert!(schedules(folder.path()).iter().any(|name| name.ends_with("multiply.goal")));
            for name in schedules(folder.path()) {
                let (status, printed) = goalc(folder.path(), &format!("check {name}"));
                assert_eq!(status, 0, "{printed}");
            }
        }
    }
}

#[test]
fn a_forecast_on_one_thread_ends_although_its_ranks_share_out_work() {
    let inputs = tempfile::tempdir().unwrap();
    Tensor::from_dense(&[1000, 600], vec![1.0; 600_000]).unwrap().write(inputs.path().join("a.npy")).unwrap();
    let (status, printed) = goalc(inputs.path(), "contract ij,ij->i a.npy a.npy --plan-ranks 2 --threads 1 --json");
    assert!(status == 0 && printed.contains("forecast"), "{printed}");
}

#[test]
fn schedules_for_a_larger_machine_can_be_simulated() {
    let (inputs, _) = matrix();
    // Few ranks really run as threads, and many are only foreseen.
    for ranks in [24, 100] {
        let (status, printed) = goalc(
            inputs.path(),
            &format!("contract ij,jk->ik a.mtx a.mtx --emit-goal goal --plan-ranks {ranks} --json"),
        );
        assert_eq!(status, 0, "{printed}");
        let forecast = serde_json::from_str::<Value>(&printed).unwrap()["seconds"]["forecast"].as_f64().unwrap();
        let simulate = |name: &String| {
            serde_json::from_str::<Value>(&goalc(inputs.path(), &format!("simulate {name} --json")).1).unwrap()
        };
        let (names, mut seconds) = (schedules(inputs.path()), 0.0);
        assert!(names.iter().any(|name| name.ends_with("/0001-multiply.goal")), "{names:?}");
        for simulated in names.iter().map(simulate) {
            assert_eq!(simulated["per_rank"].as_array().unwrap().len(), ranks);
            seconds += simulated["finish"].as_f64().unwrap() / 1e9;
        }
        assert!(
            ["announce", "multiply", "round"].iter().all(|kind| names.iter().any(|name| name.contains(kind))),
            "{names:?}"
        );
        assert!((seconds..2.0 * seconds).contains(&forecast), "{seconds}, {forecast}");
        fs::remove_dir_all(inputs.path().join("goal")).unwrap();
    }
}

#[test]
fn a_run_reports_its_control_traffic_writes_a_trace_and_takes_a_schedule() {
    let (inputs, _) = matrix();
    let text = goalc::lang::library().find(|(name, _)| *name == "tensor/multiply").unwrap().1;
    fs::write(inputs.path().join("mine.goal"), text).unwrap();
    fs::write(
        inputs.path().join("wrong.goal"),
        text.replace("held[place(p)..place(p) + counts[p]] to", "held[..counts[p]] to"),
    )
    .unwrap();
    let arguments =
        "contract ij,jk->ik a.mtx a.mtx --json --repeat 2 --trace t.json --schedule tensor/multiply=mine.goal";
    for (folder, output) in launches(3, inputs.path(), arguments) {
        let [bytes, rounds, again] = ["control_bytes", "control_rounds", "control_rounds_by_repeat"]
            .map(|name| fields(&output)[name].as_u64().unwrap());
        assert!(bytes > 0 && (1..=4).contains(&rounds) && again == 1, "{}", fields(&output));
        let trace: Value = serde_json::from_slice(&fs::read(folder.path().join("t.json")).unwrap()).unwrap();
        let kernels = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "kernel");
        assert_eq!(std::collections::BTreeSet::from_iter(kernels.map(|event| event["pid"].as_u64())).len(), 3);
    }
    for (folder, output) in
        launches(3, inputs.path(), "contract ij,jk->ik a.mtx a.mtx -o c.tns --schedule tensor/multiply=wrong.goal")
    {
        let printed = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), printed.matches("wrong.goal cannot stand in").count()),
            (Some(1), 1),
            "{printed}"
        );
        assert!(!folder.path().join("c.tns").exists());
    }
}

#[test]
fn a_bad_line_in_one_share_ends_the_job_with_one_message_and_no_file() {
    let inputs = tempfile::tempdir().unwrap();
    fs::write(inputs.path().join("a.tns"), "1 1 1\n".repeat(900) + "1 1 one\n").unwrap();
    for (folder, output) in launches(3, inputs.path(), "contract ij,jk->ik a.tns a.tns -o c.tns") {
        let printed = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), printed.matches("a.tns: line 901: `one` is not a number").count()),
            (Some(2), 1),
            "{printed}"
        );
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn four_ranks_share_the_square_of_a_stiffness_matrix_from_the_corpus() {
    let learning = corpus("learning");
    let inputs = tempfile::tempdir().unwrap();
    fs::copy(learning.join("bcsstk13.mtx.gz"), inputs.path().join("K.mtx.gz")).unwrap();
    let expected: Value = serde_json::from_slice(&fs::read(learning.join("expected.json")).unwrap()).unwrap();
    let expected = |field: &str| expected["bcsstk13"]["Square"][field].as_f64().unwrap();
    for (_, output) in launches(4, inputs.path(), "contract ij,jk->ik K.mtx.gz K.mtx.gz --json") {
        let fields = fields(&output);
        for field in ["sum", "norm"] {
            assert!(
                (fields["outputs"]["result"][field].as_f64().unwrap() - expected(field)).abs()
                    <= 1e-10 * expected("norm")
            );
        }
        let is_fair = |work: &Value| 2 * work.as_u64().unwrap() <= fields["multiply_adds"].as_u64().unwrap();
        assert!(fields["multiply_adds_by_rank"].as_array().unwrap().iter().all(is_fair), "{fields}");
    }
}
