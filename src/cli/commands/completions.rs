//! `goalc completions`: a shell's completion script, made from the definition of the command line.

use goalc::Result;

use crate::cli::process::output::{self, Output};

/// Print a script with which a shell completes goalc's subcommands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc completions bash > ~/.local/share/bash-completion/completions/goalc
  goalc completions zsh > ~/.zfunc/_goalc
  goalc completions fish > ~/.config/fish/completions/goalc.fish")]
pub struct Arguments {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments, mut command: clap::Command, output: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "goalc", &mut script);
    let script = String::from_utf8_lossy(&script);
    if output.json { output.result(&serde_json::json!({ "script": script }), "") } else { output::print(script) }
}
