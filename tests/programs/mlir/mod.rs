//! MLIR in and out, against stock MLIR and JAX where they are installed.

mod dialect;
mod export;
mod import;
mod types;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::own_file;

fn sample(name: &str) -> PathBuf {
    own_file("mlir/samples").join(name)
}

fn text_of(name: &str) -> String {
    std::fs::read_to_string(sample(name)).unwrap()
}

/// One release of MLIR's tools.
struct Stock {
    version: u32,
    root: PathBuf,
}

impl Stock {
    /// Debian's packages, or the folders that `GOALC_MLIR_19` and `GOALC_MLIR_22` name.
    fn installed() -> Vec<Self> {
        let find = |version: u32| {
            let root =
                std::env::var_os(format!("GOALC_MLIR_{version}")).unwrap_or(format!("/usr/lib/llvm-{version}").into());
            let stock = Self { version, root: root.into() };
            if stock.support_library().is_none() {
                assert_ne!(version, 19, "MLIR 19 is not installed");
                // Writing to the handle gets past the harness, which hides what passing tests print.
                let note = format!("skipped in part: MLIR {version} is not installed\n");
                std::io::stderr().write_all(note.as_bytes()).unwrap();
                return None;
            }
            Some(stock)
        };
        [19, 22].into_iter().filter_map(find).collect()
    }

    fn support_library(&self) -> Option<PathBuf> {
        let mut files = std::fs::read_dir(self.root.join("lib")).ok()?.map(|entry| entry.unwrap().path());
        files.find(|file| file.to_string_lossy().contains("libmlir_c_runner_utils.so") && file.exists())
    }

    fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(self.root.join("bin").join(tool));
        // Packages that were only unpacked keep their libraries beside them.
        let libraries =
            ["lib".into(), format!("../{}-linux-gnu", std::env::consts::ARCH)].map(|folder| self.root.join(folder));
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
        command
    }

    fn opt(&self, text: &str, arguments: &[&str]) -> Result<String, String> {
        pipe(self.command("mlir-opt").args(arguments), text)
    }

    /// Compiles with the sparsifier and runs `main` on these files.
    fn run(&self, text: &str, files: &[PathBuf]) -> Result<String, String> {
        let mut runner = self.command(if self.version < 20 { "mlir-cpu-runner" } else { "mlir-runner" });
        runner.arg("-entry-point-result=void").arg("-shared-libs").arg(self.support_library().unwrap());
        runner.envs(files.iter().enumerate().map(|(number, file)| (format!("TENSOR{number}"), file)));
        pipe(&mut runner, &self.opt(text, &["--sparsifier"])?)
    }
}

/// Standard output, or standard error on failure.
fn pipe(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let written = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() && written.is_ok() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
