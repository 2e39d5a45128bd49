//! The commands and examples in the manual do what it says.
//!
//! Its Python blocks are run by `tools/python/tests/test_examples.py`, and its C block by `tools/mpi/test`.

pub mod folder;
mod runtime;
mod rust;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use clap::error::ErrorKind::{InvalidSubcommand, UnknownArgument};
use goalc::check::check;
use goalc::interop::mlir;
use goalc::lang::{Instance, Template};
use goalc::tensor::Program;

use crate::command::GOALC;

fn pages() -> Vec<String> {
    let within = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = vec![PathBuf::from("README.md")];
    paths.extend(within("docs").filter(|path| path.extension().is_some_and(|ending| ending == "md")));
    paths.extend(within("examples").map(|path| path.join("README.md")).filter(|path| path.exists()));
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// The fenced blocks of one language.
fn blocks(language: &str) -> Vec<String> {
    let (pages, start) = (pages(), format!("{language}\n"));
    let fenced = pages.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    let blocks: Vec<_> = fenced.filter_map(|block| block.strip_prefix(&start)).map(str::to_owned).collect();
    assert!(!blocks.is_empty(), "no page has a block of {language}");
    blocks
}

fn goalc(folder: &Path, arguments: &[String]) -> (bool, String) {
    let Output { status, stdout, stderr } = Command::new(GOALC).current_dir(folder).args(arguments).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

/// Parses a shell's line if it has goalc in it, and runs it unless it says why not.
pub fn try_line(folder: &Path, line: &str) {
    let words = shlex::split(line).unwrap_or_default();
    let is_program = |at: &usize| {
        let is_launched = ["mpirun", "srun", "tools/netbed"].contains(&words[0].as_str());
        words[*at].rsplit('/').next() == Some("goalc") && (*at == 0 || is_launched)
    };
    let Some(start) = (0..words.len()).find(is_program) else { return };
    let mut arguments = Vec::new();
    for word in words[start + 1..].iter().take_while(|word| !["|", ">"].contains(&word.as_str())) {
        arguments.push(word.replace("*/*", "allreduce/ring"));
    }
    let parsed = goalc::cli::command().try_get_matches_from(words[start..=start].iter().chain(&arguments));
    parsed.map(drop).unwrap_or_else(|mistake| panic!("{line}: {mistake}"));
    let obstacle = match line {
        _ if start > 0 => "it needs a cluster",
        _ if line.contains("--device cuda") => "it needs a GPU",
        _ if arguments[0] == "calibrate" => "it measures the machine for seconds",
        _ => {
            let (has_succeeded, printed) = goalc(folder, &arguments);
            return assert!(has_succeeded, "{line}: {printed}");
        }
    };
    eprintln!("parsed but skipped, as {obstacle}: {}", line.trim());
}

#[test]
fn its_commands_run() {
    let folder = folder::prepared();
    for page in pages() {
        for (place, piece) in page.replace("\\\n", " ").split("```").enumerate() {
            let is_command =
                |line: &&str| if place % 2 == 1 { piece.starts_with("sh\n") } else { line.starts_with("    ") };
            piece.lines().filter(is_command).for_each(|line| try_line(folder.path(), line));
        }
    }
}

#[test]
fn its_transcripts_are_what_is_printed() {
    let folder = folder::prepared();
    for transcript in blocks("console").iter().flat_map(|block| block.split("$ goalc ").skip(1)) {
        let (line, shown) = transcript.split_once('\n').unwrap();
        let (has_succeeded, printed) = goalc(folder.path(), &shlex::split(line).unwrap());
        assert_eq!(has_succeeded, !shown.starts_with("error"), "{line}: {printed}");
        assert!(shown.lines().all(|line| line == "..." || printed.lines().any(|found| found == line)), "{printed}");
    }
}

/// These have placeholders, so only their subcommands and options can be checked.
#[test]
fn the_commands_in_its_sentences_and_tables_exist() {
    for page in pages() {
        let spans = page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        for span in spans.filter(|span| span.starts_with("goalc ")) {
            let kind =
                goalc::cli::command().try_get_matches_from(span.split_whitespace()).err().map(|error| error.kind());
            assert!(!matches!(kind, Some(InvalidSubcommand | UnknownArgument)), "{span}");
        }
    }
}

#[test]
fn its_schedules_and_programs_pass_their_checks() {
    for text in blocks("goal") {
        let schedule = Template::parse("the manual", &text).unwrap().instantiate(&Instance::new().ranks(5)).unwrap();
        assert_eq!(check(&schedule).unwrap().implements.is_some(), text.contains("implements"));
    }
    blocks("ein").iter().for_each(|text| drop(Program::parse(text).unwrap()));
    blocks("mlir").iter().for_each(|text| drop(mlir::import_schedule("the manual", text).unwrap()));
}
