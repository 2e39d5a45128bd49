//! What the command tells a newcomer.

use std::process::Command;

use crate::command::{GOALC, refusal};
use crate::manual::{folder, try_line};

#[test]
fn each_subcommand_has_examples_that_work() {
    let (folder, command) = (folder::prepared(), goalc::cli::command());
    for subcommand in command.get_subcommands() {
        let (name, help) = (subcommand.get_name(), subcommand.get_after_help().unwrap_or_default().to_string());
        let examples = help.split_once(':').map_or("", |(_, examples)| examples.trim());
        assert!(examples.starts_with(&format!("goalc {name}")), "{name} has no example that runs anywhere");
        examples.lines().for_each(|line| try_line(folder.path(), line));
    }
}

#[test]
fn shells_learn_the_subcommands_and_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Command::new(GOALC).args(["completions", shell]).output().unwrap().stdout;
        let script = String::from_utf8(script).unwrap();
        assert!(script.contains("contract") && script.contains("no-shared-memory"), "{shell}");
    }
}

#[test]
fn files_in_the_wrong_place_are_named_as_such() {
    let folder = folder::prepared();
    let mistakes = [
        "check A.mtx",
        "check ring --ranks 2",
        "run mp2.ein",
        "run f.mlir",
        "run allreduce/ring --ranks 2 --output dst=sums.mtx",
        "optimize mine.goal --ranks 2 -o fast.mlir",
        "fmt mp2.ein",
        "info mine.goal",
        "convert A.mtx B.tns",
        "convert A.mtx -o A.goal",
        "contract A.mtx B.mtx ij,jk->ik",
        "contract ij->i mp2.ein --ranks 2",
        "contract ij->i A.mtx --memory lots",
        "contract ij->i A.mtx --machine water",
        "eval A.mtx",
        "eval triangles.ein A.mtx",
        "eval triangles.ein A=A.mtx -o t.npy",
    ];
    let transcript = mistakes.map(|line| {
        let message = refusal(Command::new(GOALC).current_dir(&folder).args(line.split(' ')).output().unwrap(), 2);
        format!("$ goalc {line}\n{}", message.lines().next().unwrap())
    });
    insta::assert_snapshot!(transcript.join("\n"));
}
