//! `goalc eval`, `contract` and `plan`, as users run them.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::own_file;

/// `A` and `x` imply extents that are too small for `B`.
pub fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let files = [
        ("A.tns", "1 1 2\n2 2 3\n"),
        ("B.MTX", "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 2 1\n2 1 10\n3 3 5\n"),
        ("x.tns", "1 1\n2 2\n"),
        ("x.txt", "notes"),
        ("p.ein", "C[i,k] = A[i,j] * B[j,k]\ny[i] = C[i,k] * x[k]\n"),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    std::fs::copy(own_file("samples/chain.json"), folder.path().join("chain.json")).unwrap();
    folder
}

pub fn goalc(folder: &TempDir, line: &str) -> (i32, String, String) {
    let run = Command::new(env!("CARGO_BIN_EXE_goalc")).args(line.split(' ')).current_dir(folder).output().unwrap();
    (run.status.code().unwrap(), String::from_utf8(run.stdout).unwrap(), String::from_utf8(run.stderr).unwrap())
}

pub fn fields(folder: &TempDir, line: &str) -> Value {
    let (status, stdout, stderr) = goalc(folder, &format!("{line} --json"));
    assert_eq!(status, 0, "{line}: {stderr}");
    serde_json::from_str(&stdout).unwrap()
}

#[test]
#[cfg(feature = "mpi")]
fn processes_may_outnumber_entries() {
    let folder = folder();
    let mut job = crate::mpirun(9);
    let run = job.args(["eval", "p.ein", "--inputs", ".", "--json"]).current_dir(&folder).output().unwrap();
    let report: Value = serde_json::from_slice(&run.stdout).unwrap();
    assert_eq!((&report["outputs"]["y"]["nnz"], &report["outputs"]["y"]["sum"]), (&json!(2), &json!(34.0)));
}

#[test]
fn a_result_that_cannot_be_written_is_refused_before_the_run() {
    let folder = folder();
    std::fs::write(folder.path().join("wide.tns"), "1 1000000000 2\n").unwrap();
    std::fs::create_dir(folder.path().join("folder.tns")).unwrap();
    for (einsum, file, cause) in [
        ("ij,ik->ijk", "c.mtx", "a .mtx file cannot hold a tensor of order 3"),
        ("ij,ik->jk", "c.npy", "not enough memory: the dense tensor of an .npy file"),
        ("ij,ik->jk", "missing/c.tns", "cannot write missing/c.tns"),
        ("ij,ik->jk", "folder.tns", "cannot write folder.tns: is a directory"),
    ] {
        for ranks in [1, 3] {
            // The plan is saved just before the run.
            let line = format!("contract {einsum} wide.tns wide.tns -o {file} --save-plan plan.json --ranks {ranks}");
            let (status, _, stderr) = goalc(&folder, &line);
            assert!(status > 0 && stderr.contains(cause), "{line}: {stderr}");
            assert!(!folder.path().join("plan.json").exists(), "{line}");
        }
    }
}

#[test]
fn eval_finds_inputs_grows_implied_extents_and_writes_outputs() {
    let folder = folder();
    let report = fields(&folder, "eval p.ein --inputs . --threads 1");
    assert_eq!(report["outputs"].as_object().unwrap().len(), 1);
    assert_eq!((&report["outputs"]["y"]["sum"], &report["bytes_sent"]), (&json!(34.0), &json!(0)));
    assert!(["read", "compute", "write"].iter().all(|phase| report["seconds"][phase].is_f64()));
    assert!(report["multiply_adds"].as_u64().unwrap() >= 4);
    let report = fields(&folder, "eval p.ein A=A.tns B=B.MTX --output C=C.tns --no-fuse --drop 2.5");
    assert_eq!((&report["outputs"]["C"]["shape"], &report["outputs"]["C"]["nnz"]), (&json!([2, 3]), &json!(1)));
    let written = fields(&folder, "info C.tns");
    assert!(["shape", "nnz", "sum"].iter().all(|field| written[field] == report["outputs"]["C"][field]));
}

#[test]
fn contract_takes_any_number_of_operands() {
    let folder = folder();
    for (arguments, sum) in
        [("ii B.MTX", 5.0), ("ij,jk->ki A.tns B.MTX", 32.0), ("ij,jk,k,l->il A.tns B.MTX x.tns x.tns", 102.0)]
    {
        assert_eq!(fields(&folder, &format!("contract {arguments}"))["outputs"]["result"]["sum"], sum, "{arguments}");
    }
}

#[test]
fn saved_plans_are_followed_and_explained() {
    let folder = folder();
    assert!(fields(&folder, "plan p.ein --inputs . -o p.json")["peak_bytes"].as_u64().unwrap() > 0);
    let (status, stdout, stderr) = goalc(&folder, "eval p.ein --inputs . --plan p.json --explain --repeat 2");
    assert!(status == 0 && stdout.contains("sum 34.0") && stderr.contains(" estimated, 2 actual"), "{stdout}{stderr}");
    let report = fields(&folder, "plan chain.json --max-elements 2^2 --seed 3 --threads 2 --time 0.05 -o n.json");
    assert!(report["path"].as_array().unwrap().len() == 3 && report["log2_largest"].as_f64().unwrap() <= 2.0);
    assert!(report["log10_multiply_adds"].is_f64() && report["sliced"][0].is_string());
    std::fs::write(folder.path().join("own.json"), r#"{"path": [[0, 1], [3, 2]], "sliced": ["j"]}"#).unwrap();
    let part = |slices: &str| {
        fields(&folder, &format!("contract ij,jk,k A.tns B.MTX x.tns --plan own.json --slices {slices}"))
    };
    assert_eq!(["0,2", "1..2"].map(|slices| part(slices)["outputs"]["result"]["sum"].clone()), [4.0, 30.0]);
}

#[test]
fn failures_have_their_status_and_cause() {
    let folder = folder();
    fields(&folder, "plan p.ein --inputs . -o p.json");
    for (line, status, cause) in [
        ("eval p.ein A=A.tns x=x.tns", 1, "p.ein:1:19"),
        ("eval p.ein --inputs . --memory 20B", 1, "would do"),
        ("eval p.ein --inputs . --output C --plan p.json", 1, "was made for another program"),
        ("eval p.ein --inputs . --output z", 2, "does not assign `z`"),
        ("eval p.ein --inputs . A=absent.tns", 2, "absent.tns"),
        ("eval p.ein --inputs . --memory plenty", 2, "--memory"),
        ("eval p.ein --inputs . --plan chain.json", 2, "is not a goalc program plan"),
        ("contract ij,jk A.tns", 2, "takes 2 operands, not 1"),
        ("plan p.json", 2, "is not a network"),
    ] {
        let (got, stdout, stderr) = goalc(&folder, line);
        assert!(got == status && stdout.is_empty() && stderr.contains(cause), "{line}: {got}, {stderr}");
    }
}

#[test]
fn an_ellipsis_stands_for_the_other_modes_of_each_file() {
    let folder = folder();
    std::fs::write(folder.path().join("T.tns"), "1 1 1 1\n2 1 2 10\n2 3 2 100\n").unwrap();
    for ranks in [1, 2] {
        let sum = |line: &str| fields(&folder, &format!("{line} --ranks {ranks}"))["outputs"]["result"]["sum"].clone();
        assert_eq!(sum("contract ...k,k->... T.tns x.tns"), 221.0);
        assert_eq!(sum("contract i...,i T.tns x.tns"), 221.0);
        assert_eq!(sum("contract ...,... A.tns x.tns"), 8.0);
    }
    let (status, _, stderr) = goalc(&folder, "contract ...k,k-> T.tns x.tns");
    assert!(status == 1 && stderr.contains("the result has no `...`"), "{stderr}");
}
