//! `goalc info` and `goalc convert`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// The exit status, and what was printed on either stream.
pub fn goalc(folder: &Path, arguments: &str) -> (i32, String) {
    let run =
        Command::new(env!("CARGO_BIN_EXE_goalc")).args(arguments.split(' ')).current_dir(folder).output().unwrap();
    (run.status.code().unwrap(), String::from_utf8([run.stdout, run.stderr].concat()).unwrap())
}

#[test]
fn a_converted_file_keeps_its_shape_and_figures() {
    let folder = tempfile::tempdir().unwrap();
    let text = "%%MatrixMarket matrix coordinate complex hermitian\n9 9 2\n1 1 2 0\n2 1 0 4\n";
    fs::write(folder.path().join("a.mtx"), text).unwrap();
    assert_eq!(goalc(folder.path(), "convert a.mtx -o b.tns.gz").0, 0);
    let info: Value = serde_json::from_str(&goalc(folder.path(), "info b.tns.gz --json --spy b.svg").1).unwrap();
    assert_eq!(info, json!({"shape": [9, 9], "dtype": "c128", "nnz": 3, "stored": 3, "sum": [2.0, 0.0], "norm": 6.0}));
    insta::assert_snapshot!(fs::read_to_string(folder.path().join("b.svg")).unwrap());
}

#[test]
fn options_and_refusals() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.tns"), "1 2 3 0.5\n").unwrap();
    let commands = [
        "info a.tns",
        "info a.tns --index-base 0 --dtype f32",
        "info a.tns --dtype i64",
        "info missing.tns",
        "convert a.tns -o a.mtx",
        "convert a.tns -o missing/a.npy",
    ];
    let transcript = commands.map(|command| {
        let (status, printed) = goalc(folder.path(), command);
        format!("$ goalc {command}\n{}\nstatus {status}", printed.split(" (os error").next().unwrap().trim_end())
    });
    insta::assert_snapshot!(transcript.join("\n\n"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn reading_options_may_be_given_for_one_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("pairs.txt", "0 1\n1 1\n"), ("table.csv", "1,2\n3,4\n"), ("mixed.tns", "1 0 10\n")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let product = "contract ij,jk,kl-> pairs.txt table.csv mixed.tns --json";
    let options = "--read-as ./table.csv=rows --read-as pairs.txt=edges --index-base mixed.tns=1,0";
    for ranks in [1, 2] {
        let (_, printed) = goalc(folder.path(), &format!("{product} {options} --ranks {ranks}"));
        let report: Value = serde_json::from_str(&printed).expect(&printed);
        assert_eq!(report["outputs"]["result"]["sum"], 60.0);
    }
    for (option, cause) in [("--index-base 0,1,1", "3 index bases"), ("--read-as absent=rows", "no file absent")] {
        let (status, printed) = goalc(folder.path(), &format!("info mixed.tns {option}"));
        assert!(status == 2 && printed.contains(cause), "{printed}");
    }
}

#[test]
fn a_sum_of_integers_is_reported_exactly() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("large.tns"), "1 -9007199254740993\n2 4\n3 -6\n").unwrap();
    for line in ["info large.tns", "contract i->i large.tns --ranks 3"] {
        let (_, printed) = goalc(folder.path(), line);
        assert!(printed.contains("sum -9007199254740995,"), "{printed}");
    }
    let report: Value = serde_json::from_str(&goalc(folder.path(), "info large.tns --json").1).unwrap();
    assert_eq!(report["sum"].as_i64(), Some(-9_007_199_254_740_995));
}
