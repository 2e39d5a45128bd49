//! The commands for simulating, drawing, formatting, converting and calibrating.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::corpus_folder::corpus;

/// The exit status, and the output or else the messages.
fn goalc(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_goalc"));
    let ended = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let text = if ended.status.success() { ended.stdout } else { ended.stderr };
    (ended.status.code().unwrap(), String::from_utf8(text).unwrap())
}

fn result(folder: &Path, arguments: &str) -> Value {
    let (status, text) = goalc(folder, &format!("{arguments} --json"));
    assert_eq!(status, 0, "{text}");
    serde_json::from_str(&text).unwrap()
}

#[test]
fn simulate_takes_loggops_parameters_in_both_models() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path();
    fs::write(at.join("ping.goal"), "num_ranks 2\nrank 0 {\nsend 101b to 1\n}\nrank 1 {\nrecv 101b from 0\n}\n")
        .unwrap();
    let flags = "-L 1000 -o 50 -g 0 -G 2 -O 0 -S 4096";
    let times = |model| result(at, &format!("simulate ping.goal --model {model} {flags}"));
    assert_eq!(times("loggopsim"), json!({ "finish": 2 * 50 + 1000 + 2 * 100, "per_rank": [50, 1300] }));
    assert_eq!(times("default")["finish"], 2 * 50 + 1000 + 2 * 101);
    assert_eq!(goalc(at, "simulate ping.goal --model loggopsim -G 0.5").0, 2);

    fs::write(at.join("stuck.goal"), "num_ranks 1\nrank 0 {\nrecv 8b from 0\n}\n").unwrap();
    for model in ["default", "loggopsim"] {
        let (status, text) = goalc(at, &format!("simulate stuck.goal --model {model}"));
        assert!(status == 1 && text.contains("stuck.goal:3:1"), "{text}");
    }
}

#[test]
fn fmt_checks_and_rewrites() {
    let folder = tempfile::tempdir().unwrap();
    let (at, file) = (folder.path(), folder.path().join("a.goal"));
    fs::write(&file, "// note\nlet  a=1").unwrap();
    let (status, text) = goalc(at, "fmt --check a.goal");
    assert!(status == 1 && text.contains("a.goal:2"), "{text}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "// note\nlet  a=1");
    assert_eq!((goalc(at, "fmt a.goal").0, goalc(at, "fmt --check a.goal").0), (0, 0));
    assert_eq!(fs::read_to_string(&file).unwrap(), "// note\nlet a = 1\n");

    fs::write(&file, b"// Tr\xe4ff\nlet  a=1").unwrap();
    assert_eq!(goalc(at, "fmt a.goal").0, 2);
    assert_eq!(fs::read(&file).unwrap(), b"// Tr\xe4ff\nlet  a=1");
}

#[test]
fn pictures_traces_and_classic_files_are_written() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path();
    let cases = [
        ("draw", "--compare -o", "a.svg", "bcast/chain, optimised"),
        ("draw", "-o", "a.dot", "digraph"),
        ("simulate", "--model loggopsim --trace", "a.json", "\"ph\":\"f\""),
        ("run", "--trace", "b.json", "\"ph\":\"f\""),
        ("convert", "--classic -o", "a.goal", "send 8192b to 1"),
    ];
    for (command, flags, file, content) in cases {
        result(at, &format!("{command} bcast/chain --ranks 3 {flags} {file}"));
        assert!(fs::read_to_string(at.join(file)).unwrap().contains(content), "{command} {flags}");
    }
    assert_eq!(goalc(at, "draw bcast/chain --ranks 3 -o a.png").0, 2);
}

#[test]
fn a_calibrated_machine_is_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let machine = result(folder.path(), "calibrate -o here.toml");
    assert_eq!(machine["hosts"], json!([0, 0]));
    let floor = machine["local"]["gap_per_byte"].as_f64().unwrap() * 8192.0;
    let predicted = result(folder.path(), "simulate bcast/chain --ranks 2 --machine here.toml");
    assert!(floor > 0.0 && predicted["finish"].as_f64().unwrap() >= 0.1 * floor);
    if cfg!(feature = "tensor") {
        let defaults = serde_json::to_value(goalc::model::Machine::default()).unwrap();
        for (key, default) in defaults["cpu"].as_object().unwrap() {
            assert_ne!(&machine["cpu"][key], default, "{key} was not measured");
        }
        assert_eq!(machine["gpu"], defaults["gpu"]);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn imported_msccl_schedules_of_the_corpus_run() {
    let corpus = corpus("msccl");
    let folder = tempfile::tempdir().unwrap();
    for name in crate::imports::MSCCL {
        fs::copy(corpus.join(format!("{name}.xml")), folder.path().join(format!("{name}.xml"))).unwrap();
        result(folder.path(), &format!("convert {name}.xml -o imported.goal"));
        assert_eq!(result(folder.path(), "run imported.goal")["verified"], true, "{name}");
    }
}
