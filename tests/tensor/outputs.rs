//! Where the command's outputs go: never over an input or each other, through links, and into open streams.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use crate::command::goalc;

const MATRIX: &str = "1 1 1.5\n2 3 2.5\n";

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("A.tns", MATRIX),
        ("two.ein", "a[i] = A[i,j]\nb[j] = A[i,j]\n"),
        ("s.goal", include_str!("../../examples/schedules/chain_bcast.goal")),
        ("m.toml", "version = 1\n"),
        ("t.toml", "version = 1\n"),
        ("net.json", include_str!("../programs/samples/chain.json")),
        ("d.npy", ""),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    fs::create_dir(folder.path().join("real")).unwrap();
    symlink("A.tns", folder.path().join("alias.tns")).unwrap();
    symlink("real/new.tns", folder.path().join("link.tns")).unwrap();
    folder
}

/// The names in a folder, and the contents of its files.
fn contents(folder: &Path) -> Vec<(std::path::PathBuf, Option<Vec<u8>>)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).ok())).collect();
    files.sort();
    files
}

#[test]
fn no_subcommand_overwrites_an_input_or_one_output_with_another() {
    let folder = folder();
    let before = contents(folder.path());
    let lines = [
        "eval two.ein A=A.tns -o a=o.tns -o b=o.tns",
        "eval two.ein A=A.tns -o a=o.tns -o b=real/../o.tns --ranks 2",
        "eval two.ein A=A.tns -o a=link.tns -o b=real/new.tns",
        "eval two.ein A=A.tns -o a=o.tns --save-plan o.tns",
        "eval two.ein A=A.tns --save-plan A.tns",
        "eval two.ein A=A.tns --save-plan two.ein",
        "eval two.ein --inputs . -o a=A.tns",
        "eval two.ein A=A.tns --machine m.toml --save-plan m.toml",
        "contract ij->ji A.tns -o alias.tns",
        "contract ij->ji A.tns --plan net.json --save-plan net.json",
        "info A.tns --spy ./A.tns",
        "convert alias.tns -o A.tns",
        "convert s.goal --ranks 2 -o s.goal",
        "convert s.goal --ranks 2 -o o.mlir --irdl o.mlir",
        "convert two.ein -o two.ein",
        "plan two.ein A=A.tns -o A.tns",
        "plan net.json -o net.json",
        "optimize s.goal --ranks 2 -o s.goal",
        "simulate s.goal --ranks 2 --trace s.goal",
        "draw s.goal --ranks 2 --machine m.toml --format svg -o m.toml",
        "run s.goal --ranks 2 --input data=d.npy -o data=d.npy",
        "run s.goal --ranks 2 -o data=o.npy --trace o.npy",
        "bench bcast --tuning t.toml --plot t.toml",
        "tune bcast --machine m.toml -o m.toml",
    ];
    for line in lines {
        let (status, printed) = goalc(folder.path(), line);
        assert!(status == 2 && printed.contains("would overwrite"), "{line}: {printed}");
        assert!(contents(folder.path()) == before, "{line}");
    }
    assert_eq!(goalc(folder.path(), "run s.goal --ranks 2 -o data=/dev/null --trace /dev/null").0, 0);
}

#[test]
fn a_link_is_written_through_even_before_its_target_exists() {
    for line in ["convert A.tns -o link.tns", "contract ij->ij A.tns -o link.tns --ranks 2"] {
        let folder = folder();
        assert_eq!(goalc(folder.path(), line).0, 0);
        assert!(folder.path().join("link.tns").is_symlink());
        assert!(fs::read_to_string(folder.path().join("real/new.tns")).unwrap().ends_with(MATRIX));
    }
    let folder = folder();
    symlink("loop.tns", folder.path().join("loop.tns")).unwrap();
    assert!(goalc(folder.path(), "convert A.tns -o loop.tns").1.contains("too many levels of symbolic links"));
}

#[test]
fn a_replaced_file_keeps_its_owner_and_permissions() {
    let folder = folder();
    let path = folder.path().join("o.tns");
    for line in ["convert A.tns -o o.tns", "contract ij->ij A.tns -o o.tns --ranks 2"] {
        fs::write(&path, "earlier").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        if chown(&path, Some(1234), Some(5678)).is_err() {
            eprintln!("skipped in part: only root can give a file to another owner");
        }
        let attributes = || path.metadata().map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
        let before = attributes();
        assert_eq!(goalc(folder.path(), line).0, 0);
        assert!(fs::read_to_string(&path).unwrap().ends_with(MATRIX));
        assert_eq!(attributes(), before);
    }
}

#[test]
fn standard_output_is_written_where_the_shell_left_it() {
    let folder = folder();
    symlink("/dev/stdout", folder.path().join("out.tns")).unwrap();
    let cases = [
        ("draw bcast/chain --ranks 2 --format dot -o /dev/stdout", "digraph", "wrote"),
        ("draw bcast/chain --ranks 2 --format dot -o /dev/fd/1", "digraph", "wrote"),
        ("contract ij->ij A.tns -o out.tns --ranks 2", MATRIX, "nonzeros"),
    ];
    for (line, written, reported) in cases {
        for appends in [true, false] {
            let log = tempfile::NamedTempFile::new().unwrap();
            let mut stdout = File::options().write(true).append(appends).open(&log).unwrap();
            stdout.write_all(b"earlier\n").unwrap();
            let mut command = Command::new(env!("CARGO_BIN_EXE_goalc"));
            assert!(command.args(line.split(' ')).current_dir(&folder).stdout(stdout).status().unwrap().success());
            let text = fs::read_to_string(&log).unwrap();
            let after_file = text.strip_prefix("earlier\n").and_then(|rest| rest.split_once(written));
            assert!(after_file.is_some_and(|(_, rest)| rest.contains(reported)), "{line}: {text}");
        }
    }
}
